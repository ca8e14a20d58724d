"""Batches in hindsight against the env's own rules, and what hindsight refuses."""

import gymnasium
import numpy as np
import pytest
from support import policy_trainer, small
from toy_envs import Toy
from toy_goals import OneAtATime, Walk

import covey
from covey.rl.data import moments
from covey.rl.kernels.layout import DISCOUNT, MEAN, NEXT, REWARD, WEIGHT

ROWS = 200


def sampled(env=Walk, env_config=(), **options):
    """A trainer that has some episodes, and has not learned."""
    usual = {"hindsight_share": 0.75, "learning_starts": 10**6, "timesteps_per_iteration": 120, "gamma": 0.5}
    usual |= {"env": env, "env_config": {"size": 4, **dict(env_config)}, "train_batch_size": ROWS, "n_step": 1}
    algorithm = small("DQN", **usual | options).build()
    algorithm.train()
    return policy_trainer(algorithm)


def later_cells(buffer, place):
    rows, links = buffer.ring[:2]
    while links[place, NEXT]:
        place += links[place, NEXT]
        yield rows[place, :2].tolist()


@pytest.mark.parametrize("env", [Walk, OneAtATime])
@pytest.mark.parametrize("ends", [False, True])
def test_a_changed_row_is_a_step_towards_what_its_episode_went_on_to_reach(env, ends):
    trainer = sampled(env, {"ends": ends}, model={"framestack": 2})
    stored = trainer.buffer.ring[0].copy()
    batch = trainer._draw(None, 0.4)
    assert np.array_equal(trainer.buffer.ring[0], stored)
    frames, changed = batch.observations.reshape(2, ROWS, 2, 4), 0
    for row, place in enumerate(trainer.buffer.places):
        goal, later = frames[0, row, 0, 2:].tolist(), list(later_cells(trainer.buffer, place))
        assert (frames[:, row, :, 2:] == goal).all()
        if row >= 0.75 * ROWS or not later:
            assert goal == stored[place, 2:4].tolist() and batch.facts[REWARD, row] == stored[place, -1]
            continue
        assert goal in later
        assert batch.facts[REWARD, row] == (0 if later[0] == goal else -1)
        assert batch.facts[DISCOUNT, row] == (0 if ends and later[0] == goal else 0.5)
        changed += goal != later[0]
    assert changed > ROWS / 5


def test_goals_of_categories_reach_compute_reward_as_the_env_gave_them():
    batch = sampled(env_config={"as_categories": True})._draw(None, 0.4)
    achieved, desired = np.split(batch.observations[1], 2, axis=1)
    assert np.array_equal(batch.facts[REWARD], -1.0 * (achieved != desired).any(axis=1))
    assert 20 < np.count_nonzero(batch.facts[REWARD]) < ROWS - 20


def test_a_goal_that_never_changes_is_on_the_scale_of_those_in_its_place():
    trainer = sampled(env_config={"goal": (3, 3)}, observation_filter="MeanStdFilter", rollout_fragment_length=8)
    seen = trainer.buffer.ring[0][: len(trainer.buffer)][trainer.buffer.ring[1][: len(trainer.buffer), NEXT] > 0]
    both = np.vstack([seen[:, :2], seen[:, 2:4]])
    assert trainer.filter_moments[MEAN] == pytest.approx(np.tile(both.mean(axis=0), 2))
    assert moments.divisor(trainer.filter_moments) == pytest.approx(np.tile(both.std(axis=0), 2), rel=0.01)
    batch = trainer._draw(trainer.filter_moments, 0.4)
    achieved, desired = np.split(batch.observations[1], 2, axis=1)
    assert np.array_equal(batch.facts[REWARD] == 0, np.isclose(achieved, desired, atol=1e-6).all(axis=1))


def test_under_memory_a_sequence_has_one_goal():
    trainer = sampled(env_config={"ends": True}, model={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4})
    batch = trainer._draw(None, 0.4)
    inputs, positions, steps = batch.sequences
    goals = inputs.reshape(steps, -1, inputs.shape[1])[:, :, 2:4]
    assert (goals == goals[0]).all()
    assert np.array_equal(inputs[positions.astype(int), :4], batch.observations)
    goes_on = trainer.buffer.places != trainer.buffer.next_places
    is_there = (batch.observations[1, :, :2] == batch.observations[1, :, 2:]).all(axis=1)
    assert np.array_equal(batch.facts[REWARD, goes_on], is_there[goes_on] - 1.0)
    # What a last step has earned under another goal is not known.
    is_unknown = ~goes_on & (np.arange(ROWS) % goals.shape[1] < round(0.75 * goals.shape[1]))
    assert is_unknown.any() and np.array_equal(batch.facts[WEIGHT] == 0, is_unknown)


class Unrewarding(Walk):
    compute_reward = None

    def step(self, action):
        return self.observe(), 0.0, False, False, {}


class NeedsInfo(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["bonus"]

    step = Unrewarding.step


def doubled(config):
    return gymnasium.wrappers.TransformReward(Walk(**config), lambda reward: 2 * reward)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Toy, {}, "needs a goal env, whose observation is a Dict with an 'achieved_goal'"),
        (Unrewarding, {}, r"needs the method compute_reward\(achieved_goal, desired_goal, info\), and Unrewarding"),
        (NeedsInfo, {}, "compute_reward raised KeyError: 'bonus'. For hindsight it must follow from the two goals"),
        (doubled, {}, "compute_reward gives -1 for a step that the env rewarded with -2"),
        (Walk, {"n_step": 3}, "hindsight needs an n_step of 1"),
        (Walk, {"num_atoms": 11}, "not those in hindsight"),
    ],
)
def test_what_hindsight_cannot_do_is_refused_before_the_first_update(env, options, message):
    with pytest.raises(covey.CoveyError, match=message):
        sampled(env, **options)._draw(None, 0.4)
