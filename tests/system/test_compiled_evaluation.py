"""`covey.evaluate` runs a compiled env's functions compiled."""

import gymnasium
import pytest

import covey
from covey.algorithms import PPO
from covey.envs.compiled import env as compiled


def test_no_function_runs_as_python_and_the_episodes_are_gymnasiums(local_mode, tmp_path, monkeypatch):
    run = covey.fit(PPO(), "covey/CartPole-v1", steps=1000, seed=1, storage_path=tmp_path, verbose=0)
    monkeypatch.setattr(compiled, "_dividing_as_compiled", lambda: pytest.fail("a function ran as Python"))
    evaluation = run.evaluate("random", episodes=3, seed=5)
    env = gymnasium.make("CartPole-v1")
    for seed, row in enumerate(evaluation.episodes, 5):
        (observation, _), length, is_over = env.reset(seed=seed), 0, False
        while not is_over:
            observation, _, terminated, truncated, _ = env.step(run.policy.act(observation))
            length, is_over = length + 1, terminated or truncated
        assert row["return"] == length
