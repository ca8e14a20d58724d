"""DQN on actions of several choices, where the best option of one depends on the others."""

import dataclasses
import itertools

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from own_code import fit
from support import same_bits, saved_weights
from tiers import thorough
from toy_envs import Toy

import covey
from covey import nn
from covey.algorithms import DQN

pytestmark = pytest.mark.usefixtures("local_mode")
CHOICES = 3, 3, 2
SMALL = nn.MLP(32, activation="relu")
QUICK = DQN(network=SMALL, learning_rate=5e-3, batch_size=64, warmup_steps=200, final_epsilon=0.3, gamma=0.5)
ACTIONS = list(itertools.product(*map(range, CHOICES)))
MASKS = np.int8([[1, 1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1, 0]])
# The climbing game (Claus and Boutilier 1998): on average, each part of the best pair is the worst of its choice.
PAYS = np.array([[11, -30, 0], [-30, 7, 6], [0, 0, 5]])


def pay(action):
    first, second, third = action
    return float(PAYS[first, second] + 3 * (third == (first == second)))


def allowed(mask):
    parts = np.split(mask, np.cumsum(CHOICES)[:-1])
    return [action for action in ACTIONS if all(part[option] for part, option in zip(parts, action, strict=True))]


class Climbing(Toy):
    """Each step is the same game, under one of three masks."""

    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(8), "scale": spaces.Box(0, 1e6, (1,))})
    action_space = spaces.MultiDiscrete(CHOICES)

    def observe(self):
        return seen(MASKS[self.np_random.integers(len(MASKS))])

    def reward(self, action):
        assert tuple(action) in allowed(self.last["action_mask"])
        return self.config.get("scale", 1) * pay(action)


def seen(mask):
    return {"action_mask": mask, "scale": np.float32([1000])}


@pytest.mark.parametrize(
    ("changes", "scale"), [({}, 1), thorough({"double": False, "dueling": False}, 1e4), thorough({"frames": 2}, 1e-3)]
)
def test_it_finds_the_best_combination_that_the_mask_allows_and_its_value(changes, scale):
    algorithm = dataclasses.replace(QUICK, return_steps=1, **changes)
    policy = fit(algorithm, Climbing, steps=4000, env_config={"scale": scale, "length": 500, "truncates": True}).policy
    best = [max(allowed(mask), key=pay) for mask in MASKS]
    assert [tuple(action) for action in policy.act_batch(map(seen, MASKS))] == best
    to_come = np.mean([pay(action) for action in best])  # which a gamma of a half makes the worth of all later steps
    values = policy.value_batch(map(seen, MASKS)) / scale
    assert values == pytest.approx([pay(action) + to_come for action in best], rel=0.05)
    of_choices = np.split(policy.q_values_batch(map(seen, MASKS)) / scale, np.cumsum(CHOICES)[:-1], axis=1)
    assert all(np.allclose(own.max(axis=1), values) for own in of_choices)
    # Under the first mask, the best action is (0, 0, 1). Advantage learning must leave no trace in the others' values.
    others = [pay((first, *max(ACTIONS[6 * first : 6 * first + 6], key=pay)[1:])) for first in range(3)]
    others += [max(pay((0, second, third)) for third in range(2)) for second in range(3)] + [pay((0, 0, 0)), 14]
    assert np.hstack(of_choices)[0] == pytest.approx(np.add(others, to_come), abs=1.5)


def test_it_resumes_exactly_and_exports_what_it_plays():
    whole = fit(QUICK, Climbing, steps=2000)
    fit(QUICK, Climbing, steps=2000, name="parts", callbacks=[lambda progress: True])
    resumed = fit(QUICK, Climbing, steps=2000, name="parts", resume=True)
    assert same_bits(saved_weights(whole.checkpoint), saved_weights(resumed.checkpoint))
    whole.policy.export("policy.onnx")
    inputs = {"observation.action_mask": MASKS, "observation.scale": np.full((3, 1), 1000, np.float32)}
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    assert exported.tolist() == np.array(whole.policy.act_batch(map(seen, MASKS))).tolist()


@pytest.mark.thorough
def test_a_warm_start_copies_a_rule_under_each_mask():
    def rule(observation):
        return np.array(min(allowed(observation["action_mask"]), key=pay))

    policy = fit(QUICK, Climbing, steps=100, warm_start=rule).policy
    assert all((policy.act(seen(mask)) == rule(seen(mask))).all() for mask in MASKS)


def test_atoms_are_refused():
    with pytest.raises(covey.ConfigError, match="With several choices in an action, DQN does not take atoms"):
        fit(DQN(atoms=11), Climbing, steps=100)
