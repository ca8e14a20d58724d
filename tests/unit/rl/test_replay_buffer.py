"""The replay buffer against transitions worked out by hand, and its checkpoints."""

import collections
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from replay_streams import EPISODES, Stream, reward
from support import policy_trainer, same_bits, small, trained, weights
from toy_envs import Counting, Spot

import covey
from covey.rl.data import moments
from covey.rl.data.replay_buffer import Drawing, ReplayBuffer, RowShape
from covey.rl.kernels.layout import DISCOUNT, ERROR, REWARD, WEIGHT


def drawn(buffer, times=1, beta=0.4, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(times):
        batch = buffer.draw(rng, None, beta)
        yield from zip(*batch.observations.tolist(), batch.actions.tolist(), batch.facts.T.tolist(), strict=True)


@settings(max_examples=150)
@given(st.lists(EPISODES, min_size=1, max_size=3), st.data())
def test_every_row_that_is_drawn_is_what_happened(plans, data):
    frames, n, steps, rounds = (data.draw(st.integers(1, most)) for most in (3, 4, 5, 30))
    capacity, alpha = data.draw(st.sampled_from([25, 40, 1000])), data.draw(st.sampled_from([None, 0.6]))
    streams = [Stream(number, plan) for number, plan in enumerate(plans)]
    buffer = ReplayBuffer(capacity, RowShape(3, 1, frames), Drawing(500, 0.5, (n, n), alpha=alpha))
    for _ in range(rounds):
        buffer.add([stream.fragment(steps) for stream in streams])
    seen = set()
    for now, later, action, facts in drawn(buffer, 8 if capacity == 1000 else 1):
        number, episode, step = map(int, now[-3:])
        if (number, episode, step) in seen:
            continue
        seen.add((number, episode, step))
        stream = streams[number]
        length, is_terminated = stream.plan(episode)
        end = min(step + n, length if episode < stream.episode else stream.step)

        def stack(newest):
            return [x for back in range(frames - 1, -1, -1) for x in (number, episode, max(0, newest - back))]  # noqa: B023

        assert (now, action) == (stack(step), [step % 3])
        assert facts[REWARD] == sum(0.5 ** (at - step) * reward(number, episode, at) for at in range(step, end))
        if end == length and is_terminated:
            assert facts[DISCOUNT] == 0
        else:
            assert (later, facts[DISCOUNT]) == (stack(end), 0.5 ** (end - step))
    assert len(buffer) <= capacity
    if capacity == 1000:
        assert len(seen) >= 0.99 * rounds * steps * len(streams)


def test_a_stream_that_does_not_go_on_where_it_was_cut_is_not_joined_to_it():
    buffer = ReplayBuffer(99, RowShape(3, 1), Drawing(200, 0.5, (3, 3)))
    buffer.add([Stream(0, [(9, True)]).fragment(2)])
    other = Stream(1, [(9, True)])
    other.fragment(2)
    buffer.add([other.fragment(2)])
    assert {(now[0], now[2], later[0], later[2]) for now, later, *_ in drawn(buffer)} == {
        *((0, step, 0, 2) for step in (0, 1)),
        *((1, step, 1, 4) for step in (2, 3)),
    }


def test_a_range_of_steps_is_drawn_from_evenly():
    buffer = ReplayBuffer(999, RowShape(3, 1), Drawing(3000, 1, (2, 4)))
    buffer.add([Stream(0, [(999, True)]).fragment(900)])
    counts = collections.Counter(later[2] - now[2] for now, later, *_ in drawn(buffer))
    assert [counts[steps] for steps in (2, 3, 4)] == pytest.approx([1000] * 3, rel=0.1)


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_equal_rows_are_drawn_equally_often(alpha):
    buffer = ReplayBuffer(50, RowShape(3, 1), Drawing(3000, 0.5, alpha=alpha))
    buffer.add([Stream(0, [(1, False)]).fragment(3)])
    assert sorted(collections.Counter(now[1] for now, *_ in drawn(buffer)).values()) == pytest.approx(
        [1000] * 3, rel=0.1
    )


def test_rows_are_drawn_and_weighted_by_priority_and_a_new_one_enters_at_the_highest():
    stream, buffer = (
        Stream(0, [(99, True)]),
        ReplayBuffer(100, RowShape(3, 1), Drawing(20_000, 0.5, alpha=0.5, epsilon=0)),
    )
    buffer.add([stream.fragment(40)])
    batch = buffer.draw(np.random.default_rng(0), None, 0.4)
    batch.facts[ERROR] = -((batch.observations[0, :, 2] + 11) ** 2)
    buffer.reprioritise()
    buffer.add([stream.fragment(1)])
    priorities, rows = np.array([*range(11, 51), 50]), list(drawn(buffer, 5))
    shares = np.bincount([int(now[2]) for now, *_ in rows]) / len(rows)
    np.testing.assert_allclose(shares, priorities / priorities.sum(), rtol=0.12)
    found = {int(now[2]): facts[WEIGHT] for now, _, _, facts in rows}
    np.testing.assert_allclose([found[step] for step in range(41)], (priorities / 11) ** -0.4, rtol=1e-5)


def test_exact_weights_give_every_row_the_same_expected_weight():
    buffer = ReplayBuffer(50, RowShape(3, 1), Drawing(4000, 0.9, alpha=1.0, has_exact_weights=True))
    buffer.add([Stream(0, [(99, True)]).fragment(8)])
    batch = buffer.draw(np.random.default_rng(0), None, 0.4)
    batch.facts[ERROR] = batch.observations[0, :, 2] + 1
    buffer.reprioritise()
    batch = buffer.draw(np.random.default_rng(1), None, 0.4)
    steps = batch.observations[0, :, 2]
    chances = ((steps + 1) / 36 + 1 / 8) / 2
    np.testing.assert_allclose(batch.facts[WEIGHT] * chances, 1 / 8, rtol=1e-5)
    np.testing.assert_allclose(np.bincount(steps.astype(int), batch.facts[WEIGHT]) / 4000, 1 / 8, rtol=0.25)


def test_rows_are_kept_raw_and_filtered_and_clipped_when_drawn():
    buffer = ReplayBuffer(50, RowShape(3, 1, mask=slice(2, 3)), Drawing(50, 0.5, reward_clip=0))
    buffer.add([Stream(5, [(9, True)]).fragment(4)])
    statistics = moments.of(np.array([[0.0, 0, 0], [10, 2, 4]]))
    batch = buffer.draw(np.random.default_rng(0), statistics, 0)
    steps = batch.masks[:, :, 0]
    assert set(steps[1] - steps[0]) == set(batch.facts[REWARD]) == {1}
    np.testing.assert_allclose(batch.observations[:, :, 2], (steps - 2) / 8**0.5, atol=1e-6)


def test_workers_give_the_buffer_each_episodes_own_last_observation_and_rewards():
    env_config = {"length": 3, "truncates": True}
    config = small(
        "DQN", env=Counting, env_config=env_config, n_step=3, gamma=0.5, rollout_fragment_length=4, num_workers=2
    )
    algorithm = config.training(observation_filter="MeanStdFilter", timesteps_per_iteration=48).build()
    algorithm.train()
    rows = list(drawn(policy_trainer(algorithm).buffer, 30))
    assert len({tuple(now) for now, *_ in rows}) == 24
    for (step, episode), later, _, facts in rows:
        expected = sum(0.5 ** (at - step - 1) * at for at in range(int(step) + 1, 4)) * 100 ** (episode % 2)
        assert (later, facts[REWARD], facts[DISCOUNT]) == ([3, episode], expected, 0.5 ** (3 - step))


def filling(steps, **options):
    return small("DQN", learning_starts=10**9, updates_per_step=1e-3, timesteps_per_iteration=steps, **options).build()


def segments(checkpoint):
    return {path.stat().st_ino: path.stat().st_size for path in Path(checkpoint).glob("segments/*")}


def test_a_later_checkpoint_adds_only_new_rows_and_each_is_whole_alone():
    algorithm = filling(40_000, buffer_size=100_000, prioritized_replay=False)
    saved = [(algorithm.train(), algorithm.save())[1] for _ in range(3)]
    first, second, third = map(segments, saved)
    assert sum(size for inode, size in third.items() if inode not in second) < 40_000 * 36 + 2 * 2**18
    assert len(first.keys() & third.keys()) >= 2
    alone = shutil.copytree(saved[2], "alone")
    for folder in saved:
        shutil.rmtree(folder)
    expected = list(drawn(policy_trainer(algorithm).buffer, 50))
    for path in (alone, algorithm.save()):
        assert list(drawn(policy_trainer(covey.DQN.from_checkpoint(path)).buffer, 50)) == expected


@pytest.mark.thorough
def test_segments_are_written_again_without_hard_links_or_if_one_was_altered(monkeypatch):
    algorithm = filling(20_000, buffer_size=50_000)
    algorithm.train()
    first = algorithm.save("first")
    os.truncate(max(Path(first).glob("segments/*"), key=lambda path: path.stat().st_size), 100)
    covey.load_policy(first)
    with pytest.raises(covey.StorageError, match="fails its checksum"):
        covey.DQN.from_checkpoint(first)
    covey.DQN.from_checkpoint(algorithm.save("second"))
    monkeypatch.setattr("os.link", lambda *paths: os.stat("/no such file"))  # noqa: PTH116
    assert len(policy_trainer(covey.DQN.from_checkpoint(algorithm.save("third"))).buffer) > 20_000


def test_frames_are_stored_once_and_saving_makes_no_second_copy():
    algorithm = filling(6000, env=Spot, env_config={"length": 100}, buffer_size=10_000, model={"framestack": 4})
    algorithm.train()
    tracemalloc.start()
    size = sum(segments(algorithm.save()).values())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 < size / (6000 * 24 * 24 * 3) < 1.03
    policy = sum(weight.nbytes for weight in weights(algorithm).values())
    assert peak < size / 5 + 13 * policy


@pytest.mark.parametrize(
    "changes",
    [{"buffer_size": 50}, {"prioritized_replay": False}, {"prioritized_replay_alpha": 0.2}, {"num_workers": 3}],
    ids=str,
)
def test_a_buffer_is_restored_under_other_settings(changes):
    algorithm = small("DQN").build()
    algorithm.train(), algorithm.train()
    restored = covey.DQN.from_checkpoint(algorithm.save(), **changes)
    assert restored.config["buffer_size"] == changes.get("buffer_size", 2000)
    assert len(policy_trainer(restored).buffer) == changes.get("buffer_size", len(policy_trainer(algorithm).buffer))
    assert restored.train()["info"]["num_updates"] > 88 + 20


def test_without_a_stored_buffer_that_is_said_and_learning_waits_for_new_steps(capsys):
    config = small("DQN", store_buffer_in_checkpoints=False)
    algorithm = config.build()
    assert "starts with an empty replay buffer" in capsys.readouterr().err
    assert algorithm.train()["info"]["num_updates"] == 24
    assert not segments(path := algorithm.save())
    assert covey.DQN.from_checkpoint(path).train()["info"]["num_updates"] == 48
    assert "has no replay buffer" in capsys.readouterr().err
    assert same_bits(weights(algorithm), trained(small("DQN"), 1)[0])
