"""Steps that take uneven times: from the env's info to each learner's discounts."""

import gymnasium as gym
import numpy as np
import pytest
from replay_streams import Stream, reward
from support import policy_trainer, small
from toy_durations import Clocked, CompiledClocked, Rota

from covey import ConfigError, EnvError
from covey.common import notices
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.rl.data.discounts import horizon_problem
from covey.rl.data.replay_buffer import Drawing, ReplayBuffer, RowShape
from covey.rl.kernels.layout import DISCOUNT, REWARD
from covey.rl.kernels.returns import vtrace
from covey.rl.off_policy.return_range import ReturnRange
from covey.rl.policy_gradient.advantages import Experience, RewardScale, generalised

# Three stretches, which end in each of the three ways. Times count from each stretch's start.
ENDINGS = np.uint8([CONTINUES, CONTINUES, TERMINATED, CONTINUES, TRUNCATED, CONTINUES, CONTINUES, CUT])
DURATIONS, REWARDS = np.array([2, 0, 1.5, 0.25, 3, 1, 4, 0.5]), np.array([1.0, -2, 3, 4, 5, -6, 7, 8])
FINAL_VALUES = np.float32([10, -20])


def present_values(gamma):
    """Each reward, and each stretch's final value, discounted by the time at which it comes."""
    values = []
    for rows, last in zip(np.split(np.arange(8), [3, 5]), (0, *FINAL_VALUES), strict=True):
        times, amounts = np.cumsum([0, *DURATIONS[rows]]), np.array([*REWARDS[rows], last])
        values += [(gamma ** (times[at:] - times[at]) * amounts[at:]).sum() for at in range(len(rows))]
    return values


def experience():
    nothing, spans = np.zeros((8, 0), np.float32), np.array([[8, 0, 0]])
    return Experience(*[nothing] * 4, REWARDS, ENDINGS, spans, nothing, nothing, durations=DURATIONS)


def test_gae_and_vtrace_discount_by_the_time_that_has_passed():
    values, found = np.arange(8, dtype=np.float32), np.empty((2, 8))
    np.testing.assert_allclose(generalised(experience(), FINAL_VALUES, values, 0.7, 1.0).targets, present_values(0.7))
    vtrace(REWARDS, values, ENDINGS, FINAL_VALUES, np.zeros(8), experience().discounts(0.7), 1.0, 1.0, *found)
    np.testing.assert_allclose(found[1], present_values(0.7))


def test_the_scale_and_the_range_of_returns_follow_the_durations():
    ones, endings = np.ones(8), np.zeros(8, np.uint8)
    timed = experience()._replace(endings=endings, durations=np.full(8, 3.0))
    np.testing.assert_allclose(
        RewardScale().scaled(ones, timed, 0.5), RewardScale().scaled(ones, timed._replace(durations=None), 0.125)
    )
    returns = ReturnRange(0.5)
    returns.add(ones, endings, timed.spans, timed.durations)
    assert returns.highest == pytest.approx((1 - 0.125**8) / (1 - 0.125))


def test_replay_discounts_each_of_n_steps_by_its_own_time_also_after_a_restore(tmp_path):
    def new_buffer():
        return ReplayBuffer(20, RowShape(3, 1), Drawing(200, 0.9, steps=(3, 3)))

    buffer, stream = new_buffer(), Stream(0, [(100, False)])
    buffer.add([stream.fragment(12)])  # without durations, so each of these takes 1
    buffer.draw(np.random.default_rng(0), None, 0.0)
    buffer.add([stream.fragment(12)._replace(durations=np.arange(12) / 2)])  # the ring wraps around
    times = np.cumsum([0, *[1] * 12, *np.arange(12) / 2])
    restored = new_buffer()
    restored.load(buffer.save(tmp_path), tmp_path)
    for own in (buffer, restored):
        batch = own.draw(np.random.default_rng(1), None, 0.0)
        starts, ends = batch.observations[:, :, 2].astype(int)
        assert set(starts) == set(range(5, 24))
        sums = [
            sum(0.9 ** (times[step] - times[start]) * reward(0, 0, step) for step in range(start, end))
            for start, end in zip(starts, ends, strict=True)
        ]
        np.testing.assert_allclose(batch.facts[REWARD], sums, rtol=1e-6)
        np.testing.assert_allclose(batch.facts[DISCOUNT], 0.9 ** (times[ends] - times[starts]), rtol=1e-6)


class Crashing(Clocked):
    def step(self, action):
        if self.np_random.random() < 0.03:
            raise RuntimeError("broken")
        return super().step(action)


@pytest.mark.parametrize(
    "options",
    [
        {"env": lambda config: gym.wrappers.RecordEpisodeStatistics(Clocked())},
        {"env": Crashing, "crashed_episodes": "drop"},
        {"env": lambda config: gym.vector.SyncVectorEnv([Clocked] * 2)},
        {"env": lambda config: gym.vector.SyncVectorEnv([Clocked] * 2, autoreset_mode="SameStep")},
        {"env": Rota},
        pytest.param({"env": CompiledClocked}, marks=pytest.mark.system),
    ],
    ids=["wrapped", "crashing", "vector", "vector of the same step", "agents", "compiled"],
)
def test_each_row_has_the_time_until_its_agents_next_decision(options, monkeypatch):
    algorithm = small("PPO", num_workers=0, num_envs_per_worker=2, train_batch_size=64, **options).build()
    fragments = []
    monkeypatch.setattr(policy_trainer(algorithm), "learn", lambda own, *steps: fragments.extend(own))
    algorithm.train(), algorithm.train(), algorithm.stop()
    durations = np.concatenate([fragment.durations for fragment in fragments])
    assert len(set(durations)) > 5
    np.testing.assert_array_equal(durations, np.concatenate([fragment.rewards for fragment in fragments]))


@pytest.mark.parametrize(
    ("info", "message"),
    [({}, "info lacks it"), ({"hours": -1}, "is -1, not a finite"), ({"hours": np.nan}, "is nan, not a finite")],
)
def test_a_duration_that_is_missing_or_no_time_is_refused(info, message):
    class Wrong(Clocked):
        def step(self, action):
            return *super().step(action)[:4], info

    with pytest.raises(EnvError, match=f"Wrong.*step 1 of episode 1.*{message}"):
        small("PPO", env=Wrong, num_workers=0).build().train()


def test_agents_that_disagree_on_a_steps_duration_are_refused():
    class Quarrel(Rota):
        def step(self, actions):
            return *super().step(actions)[:4], {"a": {"hours": 1}, "b": {"hours": 2}}

    with pytest.raises(EnvError, match=r"infos give \[1.0, 2.0\]"):
        small("PPO", env=Quarrel, num_workers=0).build().train()


def test_a_horizon_of_few_decisions_is_pointed_out_with_a_gamma_that_would_suit():
    assert "only about 1.1 decisions ahead. For about 100, set gamma=0.9999665" in horizon_problem(
        0.99, np.full(9, 300)
    )
    assert "about 994,992 decisions" in horizon_problem(0.99, np.full(9, 1e-4))
    assert not horizon_problem(0.9999665, np.full(9, 300))
    assert not horizon_problem(0.5, np.ones(9))  # the durations are not to blame
    algorithm = small("PPO", env=Clocked, gamma=0.3, num_workers=0, train_batch_size=256).build()
    with notices.collecting() as heard:
        algorithm.train()
    assert [notice.topic for notice in heard] == ["horizon"]


@pytest.mark.system
def test_marwil_discounts_a_data_set_by_its_durations_in_any_order_of_rows(tmp_path):
    header = "episode,t,obs,action,reward,step_duration,terminated\n"
    (tmp_path / "log.csv").write_text(header + "0,2,1,0,4,9,1\n0,0,1,0,1,2,0\n0,1,1,1,2,0.5,0\n")
    algorithm = small("MARWIL", env=Clocked, input="log.csv", gamma=0.9).build()
    algorithm.train()
    assert policy_trainer(algorithm).data.facts[:, 1] == pytest.approx(
        [1 + 0.81 * 2 + 0.9**2.5 * 4, 2 + 0.9**0.5 * 4, 4]
    )
    (tmp_path / "log.csv").write_text(header + "0,0,1,0,1,-2,1\n")
    with pytest.raises(ConfigError, match=r"step_duration.*-2 is below 0"):
        small("MARWIL", env=Clocked, input="log.csv").build().train()
