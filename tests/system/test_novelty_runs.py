"""Whole runs of PPO with a novelty bonus."""

import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
import toy_agents
import toy_envs
import toy_lists
from gymnasium import spaces
from own_code import Telling, fit
from support import same_bits, saved_policy, saved_weights
from tiers import thorough, thorough_except

import covey
from covey import nn, search
from covey.algorithms import PPO
from covey.rl.algorithms import ppo

PLAIN = PPO(network=nn.MLP(16, 16), batch_steps=200, envs=4, epochs=2)
CURIOUS = dataclasses.replace(PLAIN, novelty=[(0, 1)])


def position(place, stride):
    return stride * np.array([np.cos(place / 4.5), np.sin(place / 4.5)], np.float32)


class Corridor(gymnasium.Env):
    """Only its far end pays. One of three actions leads there, and the others lead back.

    It is bent into a circle, since a fresh critic's slope alone would lead along a straight one.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, config):
        self.prize, self.stride = config.get("prize", 1.0), config.get("stride", 1.0)

    def reset(self, *, seed=None, options=None):
        self.place = self.time = 0
        return position(0, self.stride), {}

    def step(self, action):
        self.place, self.time = max(0, self.place + (1 if action == 0 else -1)), self.time + 1
        has_won = self.place == 25
        return position(self.place, self.stride), self.prize * has_won, has_won, self.time == 40 and not has_won, {}


@pytest.mark.parametrize(("prize", "stride"), [(1e-6, 1e6), (1e6, 1e-6), thorough(1, 1)])
def test_it_finds_a_far_reward_at_any_scale_and_ends_on_the_best_policy(prize, stride, local_mode):
    run = fit(PPO(novelty=True), Corridor, steps=30_000, env_config={"prize": prize, "stride": stride})
    first, last = run.history[0], run.history[-1]
    assert first.mean_return == 0 and first.statistics["novelty_bonus"] > 0
    assert [first.statistics["novelty_weight"], last.statistics["novelty_weight"]] == [1, 0]
    assert run.evaluate(episodes=1).episodes[0]["length"] == 25
    assert run.policy.value(position(20, stride)) == pytest.approx(prize * 0.99**4, rel=0.1)


def test_plain_ppo_does_not_find_it(local_mode):
    run = fit(PPO(), Corridor, steps=30_000)
    assert not any(progress.mean_return for progress in run.history)
    assert "novelty_bonus" not in run.history[-1].statistics


def test_the_scale_of_rewards_does_not_change_what_the_bonus_counts_for(local_mode):
    class Scaled(toy_envs.Sign):
        def reward(self, action):
            return self.config["scale"] * super().reward(action)

    def probabilities(algorithm, scale):
        policy = fit(algorithm, Scaled, steps=4000, env_config={"scale": scale}).policy
        return policy.probabilities([0.5, 0])[1]

    # Here the bonus is only noise, so a heavy one hides what the reward teaches.
    heavy = dataclasses.replace(PLAIN, novelty=[(0, 100)], decay=False)
    assert probabilities(dataclasses.replace(heavy, novelty=[(0, 1)]), 1e-4) > 0.7
    assert probabilities(heavy, 1e4) < 0.7


def test_at_a_weight_of_0_it_changes_no_bit(local_mode):
    idle, plain = fit(dataclasses.replace(PLAIN, novelty=[(0, 0)])), fit(PLAIN)
    assert same_bits(saved_weights(idle.checkpoint), saved_weights(plain.checkpoint))


LONG = {"env_config": {"length": 70, "truncates": True}}  # its episodes run across fragments
COMBINATIONS = {
    "memory and frames": (dataclasses.replace(CURIOUS, memory=8, frames=2), Telling, LONG | {"workers": 2}),
    "images": (dataclasses.replace(CURIOUS, epochs=1), toy_envs.SpotAndSwitch, LONG),
    "lists": (dataclasses.replace(CURIOUS, network=nn.Sets(picks="jobs", options_before=1)), toy_lists.Jobs, {}),
    "masks": (CURIOUS, toy_envs.Masked, LONG),
    "agents": (CURIOUS, toy_agents.Crowd, {"workers": 2}),
    "a central critic": (CURIOUS, toy_agents.Crowd, {"agents": covey.Agents(central_critic=True)}),
    "constraints": (CURIOUS, Telling, LONG | {"constraints": "sum(action) <= 60", "evaluate_every": 1000}),
    "a warm start": (CURIOUS, Telling, LONG | {"warm_start": lambda observation: 0, "steps": 13_000}),
}


@pytest.mark.parametrize("name", thorough_except(["memory and frames", "agents"], COMBINATIONS))
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(name, local_mode):
    algorithm, env, arguments = COMBINATIONS[name]
    arguments = {"steps": 2000} | arguments
    train = functools.partial(fit, algorithm, env, **arguments)
    whole = train()
    assert whole.history[-1].statistics["novelty_bonus"] > 0
    train(name="parts", callbacks=[lambda progress: progress.iteration == len(whole.history) - 1])
    resumed = train(name="parts", resume=True)
    assert same_bits(saved_weights(resumed.checkpoint), saved_weights(whole.checkpoint))
    assert [one.statistics for one in resumed.history] == [one.statistics for one in whole.history]


@pytest.mark.thorough
def test_placement_changes_no_bit():
    train = functools.partial(fit, CURIOUS, Telling, workers=2, **LONG)
    in_a_trial_process = train()
    covey.init(num_cpus=1, local_mode=True)
    assert same_bits(saved_weights(train().checkpoint), saved_weights(in_a_trial_process.checkpoint))


def test_a_copy_takes_the_donors_bonus_but_not_its_episodes(local_mode):
    donor, own = (saved_policy(fit(CURIOUS, Telling, seed=seed, **LONG).checkpoint) for seed in (1, 2))
    copy = ppo.copied(donor, own, True)["novelty"]
    assert len(donor["novelty"]["episodes"]) == 4 and not copy["episodes"]
    assert same_bits(copy["critic"]["variables"], donor["novelty"]["critic"]["variables"])


def test_pbt_copies_between_trials_with_and_without_it(local_mode):
    algorithm = dataclasses.replace(PLAIN, novelty=search.grid([0, 1.0]), learning_rate=search.grid([1e-9, 0.01]))
    run = fit(algorithm, toy_envs.Sign, steps=3000, search=covey.Search(scheduler="pbt", interval=1000))
    assert any(step.donor is not None for trial in run.trials for step in trial._record.lineage)
    assert not any(trial.error for trial in run.trials)
