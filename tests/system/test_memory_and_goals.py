"""Whole runs with memory and with hindsight, alone and with other features."""

import dataclasses
import functools

import numpy as np
import onnxruntime
import pytest
import toy_agents
from gymnasium import spaces
from own_code import fit
from support import same_bits, saved_weights
from tiers import thorough
from toy_envs import Masked, Recall
from toy_goals import Reach, Walk

import covey
from covey import nn
from covey.algorithms import A2C, DQN, PPO, SAC, TD3

SMALL = {"network": nn.MLP(32, activation="relu"), "memory": 16, "learning_rate": 0.003}
REPLAY = SMALL | {"batch_size": 32, "warmup_steps": 200, "sequence_steps": 4, "burn_in_steps": 4}
FOR_GOALS = {"network": nn.MLP(64, 64, activation="relu"), "batch_size": 64, "hindsight": True, "gamma": 0.9}


class SteeredRecall(Recall):
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reward(self, action):
        return (self.t == 5) * (1 - abs(float(action[0]) - (self.sign - 0.5)))


def mean_return(run):
    return np.mean([episode["return"] for episode in run.evaluate(episodes=40).episodes])


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (PPO(**SMALL, batch_steps=200), Recall),
        (DQN(**REPLAY, memory_cell="mingru"), Recall),
        (TD3(**REPLAY), SteeredRecall),
        thorough(A2C(**SMALL, batch_steps=10, envs=2, decay=False), Recall),
        thorough(SAC(**REPLAY, memory_cell="lstm", prioritized=True), Recall),
        thorough(SAC(**REPLAY), SteeredRecall),
    ],
)
def test_it_recalls_what_only_the_first_step_shows(algorithm, env, local_mode):
    assert mean_return(fit(algorithm, env, steps=4000)) > 0.85  # without memory, the most is 0.5


def test_agents_remember_apart_and_masks_hold(local_mode, tmp_path):
    policy = fit(DQN(**REPLAY), toy_agents.Cues, steps=2000, env_config={"delay": 1}).policy
    for agent, cue in (("left", 1), ("right", -1)):
        policy.act([cue, 0], agent_id=agent)
    assert [policy.act([0, 1], agent_id=agent) for agent in ("left", "right")] == [1, 0]
    fit(SAC(**REPLAY), Masked, steps=500)
    assert not (tmp_path / "masked-action").exists()


class Remembering:
    def reset(self):
        self.sign = None

    def __call__(self, observation):
        self.sign = int(observation[0] > 0) if self.sign is None else self.sign
        return self.sign


@pytest.mark.parametrize("algorithm", [PPO(**SMALL, batch_steps=200), thorough(DQN(**REPLAY)), thorough(SAC(**REPLAY))])
def test_a_warm_start_copies_a_teacher_that_remembers(algorithm, local_mode):
    assert mean_return(fit(algorithm, Recall, steps=2000, warm_start=Remembering())) == 1


@pytest.mark.parametrize(
    ("algorithm", "env", "least"),
    [
        (DQN(**FOR_GOALS, updates_per_step=1), Walk, -10),
        thorough(SAC(**FOR_GOALS), Reach, 10_000),
        thorough(TD3(**FOR_GOALS), Reach, 10_000),
    ],
)
def test_hindsight_reaches_goals_that_plain_replay_does_not(algorithm, env, least, local_mode):
    plain = dataclasses.replace(algorithm, hindsight=False)
    assert mean_return(fit(algorithm, env, steps=8000)) > least > mean_return(fit(plain, env, steps=8000))


def test_memory_with_hindsight_resumes_to_the_bit_and_exports(local_mode):
    algorithm = DQN(**REPLAY, hindsight=True, prioritized=True, envs=2, exploration_steps=500, buffer_steps=700)
    train = functools.partial(fit, algorithm, Walk, steps=2000, workers=2, env_config={"size": 4, "ends": True})
    whole = train()
    train(name="parts", callbacks=[lambda progress: progress.iteration == 1])
    assert same_bits(saved_weights(train(name="parts", resume=True).checkpoint), saved_weights(whole.checkpoint))

    policy, rng = covey.load_policy(whole.path), np.random.default_rng(0)
    policy.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    states = {"state.0": np.zeros((8, 16), np.float32), "state.1": np.zeros((8, 5), np.float32)}
    for cells, goals in rng.integers(4, size=(4, 2, 8, 2)):
        seen = {"observation.achieved_goal": cells, "observation.desired_goal": goals}
        actions, *after = session.run(["action", "next_state.0", "next_state.1"], seen | states)
        states = dict(zip(states, after, strict=True))
        observations = [{"achieved_goal": cell, "desired_goal": goal} for cell, goal in zip(cells, goals, strict=True)]
        assert actions.tolist() == policy.act_batch(observations)
