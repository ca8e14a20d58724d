"""The novelty bonus, against plain loops and values that can be worked out by hand."""

import dataclasses
import math

import numpy as np
import pytest
from gymnasium import spaces

from covey import nn
from covey.algorithms import PPO
from covey.algorithms.base import Job, config_of
from covey.common.errors import OptionError
from covey.common.notices import collecting
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.envs.spaces import observation_data, space_data
from covey.rl.algorithms import ppo
from covey.rl.novelty import episodes
from covey.rl.novelty.bonus import NoveltyBonus
from covey.rl.novelty.critic import BonusCritic
from covey.rl.novelty.embedding import Embedding
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy_gradient.advantages import Experience
from covey.trials.configs import settings_from
from covey.trials.plain_settings import from_data


def settings_of(algorithm):
    return settings_from(ppo.PPO, config_of(algorithm, Job(1000, 1, False)))


def described(space, **settings):
    seen = PolicySpaces(observation_data(space, "observation_space"), space_data(spaces.Discrete(2), "action_space"))
    return ppo.PPO.describe_policy(settings_of(PPO(**settings)), seen)


def numbers(count):
    return spaces.Box(-np.inf, np.inf, (count,))


def embedded(description, rows):
    embedding = Embedding(description, np.random.default_rng(0))
    embedding.observe(np.asarray(rows, np.float32))
    return embedding(np.asarray(rows, np.float32))


def walk(places, endings, finals):
    """One env's steps along a line, from the beginning of an episode."""
    observations, final_observations = (np.array(own, np.float32).reshape(-1, 1) for own in (places, finals))
    nothing, spans = observations[:, :0], np.array([[len(places), 0, 0]])
    rewards, endings = np.zeros(len(places)), np.array(endings, np.uint8)
    return Experience(observations, nothing, nothing, nothing, rewards, endings, spans, final_observations, nothing)


def test_distances_are_those_of_a_plain_loop_over_each_episode(monkeypatch):
    monkeypatch.setattr(episodes, "REMEMBERED_STEPS", 6)
    rng, memory = np.random.default_rng(0), episodes.EpisodeMemory()
    visited = {stream: [] for stream in (0, 3, 4)}
    for _ in range(30):
        points, next_points, endings, spans, expected = [], [], [], [], []
        for stream in map(int, rng.choice(list(visited), 4)):  # some have two spans, and some have none
            if rng.random() < 0.1:  # the env crashed, and its episode was dropped
                visited[stream] = []
            rows = int(rng.integers(9))
            spans.append((rows, len(visited[stream]), stream))
            for row in range(rows):
                point, next_point = rng.standard_normal((2, 3)).astype(np.float32)
                visited[stream].append(point)
                expected.append(min(math.dist(next_point, other) for other in visited[stream][-6:]))
                ending = rng.choice([CUT if row == rows - 1 else CONTINUES, TERMINATED, TRUNCATED], p=[0.9, 0.05, 0.05])
                if ending in (TERMINATED, TRUNCATED):
                    visited[stream] = []
                points.append(point)
                next_points.append(next_point)
                endings.append(ending)
        found = memory.distances(np.array(points), np.array(next_points), np.array(endings), np.array(spans))
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_points_do_not_depend_on_units_and_constants_count_for_nothing():
    rows = np.random.default_rng(0).uniform(-1, 1, (300, 3)) * [1, 1, 0]
    expected = np.column_stack([(rows[:, :2] - rows[:, :2].mean(axis=0)) / rows[:, :2].std(axis=0, ddof=1), rows[:, 2]])
    for in_other_units in (rows, rows * [1e-4, 1e20, 1] + [0, 1e21, 7]):
        np.testing.assert_allclose(embedded(described(numbers(3)), in_other_units), expected, atol=2e-3)


def test_only_the_newest_frame_counts():
    description = described(numbers(2), frames=3, memory=4)
    rows = np.random.default_rng(0).standard_normal((50, description.input_width + 5))  # with a central critic's state
    assert np.array_equal(embedded(description, rows), embedded(described(numbers(2)), rows[:, 4:6]))


def test_images_are_compared_by_their_pixels():
    space = spaces.Dict({"picture": spaces.Box(0, 255, (17, 17), np.uint8), "level": numbers(1)})
    description, rng = described(space), np.random.default_rng(0)
    assert description.body.images
    first, last = rng.uniform(0, 255, (2, 17, 17))
    shares = np.linspace(0, 1, 200)
    pictures = [((1 - share) * first + share * last).astype(np.uint8) for share in shares]
    encoder = description.new_encoder()
    points = embedded(description, [encoder.encode({"picture": picture, "level": [1]}) for picture in pictures])
    distances = np.linalg.norm(points - points[0], axis=1)
    np.testing.assert_allclose(distances / distances[-1], shares, atol=0.08)


def test_a_list_in_another_order_is_the_same_point():
    description = described(spaces.Sequence(numbers(2), stack=True), network=nn.Sets(longest=4))
    lists = [[[1, 5], [2, 3], [0, 4]], [[0, 4], [1, 5], [2, 3]], [[1, 5], [2, 3], [0, 9]], [[1, 5], [2, 3]]]
    lists += [[[0, 0]], np.zeros((0, 2))]
    points = embedded(description, [description.new_encoder().encode(np.float32(rows)) for rows in lists])
    assert np.array_equal(points[0], points[1])
    assert len(np.unique(points, axis=0)) == len(lists) - 1


def test_a_bonus_is_0_for_a_known_place_and_a_half_at_the_mean_distance():
    bonus = NoveltyBonus(described(numbers(1)), seed=0)
    # The steps lead 1, 0, 3, nowhere, 4 and 2 away from their episode's earlier places, which is 2 on average.
    endings = [CONTINUES, CONTINUES, CONTINUES, TERMINATED, TRUNCATED, CUT]
    bonus.advantages(walk([0, 1, 0, 4, 0, 3], endings, [4, 1]), 0.5)
    expected = (1 / 3 + 0 + 3 / 5 + 4 / 6 + 1 / 2) / 5
    assert bonus.take_statistics() == pytest.approx({"novelty_bonus": expected, "novelty_weight": 0.5})


def test_advantages_favour_the_new_place_and_have_the_spread_of_the_weight():
    bonus = NoveltyBonus(described(numbers(1)), seed=0)
    advantages = bonus.advantages(walk([0, 0, 0, 0], [TRUNCATED] * 4, [5, 0, 5, 0]), 3.0)
    assert advantages == pytest.approx([3, -3, 3, -3])


@pytest.mark.parametrize(
    ("rewards", "weight"), [([-1, -1, -1, -1], 4), ([0, 1e-9, 0, -5], 2.5), ([0, 1, 0, 1], 1), ([9, 9, 9, 9], 1)]
)
def test_the_weight_falls_to_a_quarter_as_episodes_come_to_be_paid(rewards, weight):
    bonus = NoveltyBonus(described(numbers(1)), seed=0)
    experience = walk([0, 1, 0, 0], [CONTINUES, TERMINATED, CONTINUES, TRUNCATED], [3])
    advantages = bonus.advantages(experience._replace(rewards=np.array(rewards, float)), 4.0)
    assert bonus.take_statistics()["novelty_weight"] == pytest.approx(weight)
    assert advantages.std() == pytest.approx(weight)


@pytest.mark.parametrize("stride", [0, 1])
def test_where_all_steps_are_equally_new_nothing_is_gained_by_lasting_longer(stride):
    bonus, lengths = NoveltyBonus(described(numbers(1)), seed=0), [2, 9, 1, 20]
    places = [stride * step for length in lengths for step in range(length)]
    endings = [TERMINATED if step == length - 1 else CONTINUES for length in lengths for step in range(length)]
    assert bonus.advantages(walk(places, endings, []), 1.0) == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(("ending", "is_idle"), [(TERMINATED, True), (TRUNCATED, False)])
def test_it_says_so_if_no_step_leads_anywhere_new(ending, is_idle, monkeypatch):
    monkeypatch.setattr("covey.rl.novelty.bonus.WINDOW_ROWS", 2)
    experience = walk([0, 1], [ending] * 2, [] if is_idle else [0, 2])
    with collecting() as notices:
        advantages = NoveltyBonus(described(numbers(1)), seed=0).advantages(experience, 1.0)
    assert advantages.any() != is_idle
    assert ["no effect" in notice.text for notice in notices] == [True] * is_idle


def test_the_critic_fits_its_targets():
    rng = np.random.default_rng(0)
    critic, points = BonusCritic(2, rng), rng.uniform(-1, 1, (300, 2)).astype(np.float32)
    targets = 3.0 * points[:, 0] - points[:, 1] + 1
    for _ in range(40):
        critic.fit(points, targets, rng)
    assert np.abs(critic.values(points) - targets).mean() < 0.1


@pytest.mark.parametrize(
    ("novelty", "weight"),
    [(True, [(0, 1), (500, 0)]), (0.3, [(0, 0.3), (500, 0)]), ([(0, 2)], [(0, 2)]), (False, 0), (0, 0)],
)
def test_a_number_fades_over_half_the_run_and_a_schedule_is_kept(novelty, weight):
    algorithm = from_data(PPO, {"novelty": novelty})
    assert settings_of(algorithm).novelty == weight
    assert settings_of(dataclasses.replace(algorithm, decay=False)).novelty == weight


@pytest.mark.parametrize("novelty", [-1, math.nan, math.inf, "rnd", [], [(10, 1), (5, 0)]])
def test_a_bad_weight_is_refused(novelty):
    with pytest.raises(OptionError, match="novelty"):
        settings_of(from_data(PPO, {"novelty": novelty}))
