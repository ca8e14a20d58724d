import numpy as np
import pytest

from covey.diagnosis.causes import that_apply
from covey.diagnosis.curve_symptoms import curve_symptoms, no_progress
from covey.diagnosis.learning_curve import LearningCurve
from covey.diagnosis.play import PlayRecorder
from covey.diagnosis.symptom import Symptom

RISE = np.linspace(0, 10, 10)
PEAK = [*RISE, *[10] * 5, *[2] * 5]


def curve_of(means, spread=1.0, seed=0, explained=0.5, greedy=None, **others):
    """Each iteration has 1,000 steps and 20 new episodes, after older ones that must not count again."""
    rng, results = np.random.default_rng(seed), []
    for iteration, mean in enumerate(means, 1):
        result = episodes([1e6] * 5 + rng.normal(mean, spread, 20).tolist(), 20) | others
        result |= {"training_iteration": iteration, "timesteps_total": 1000 * iteration}
        result["info"] = {"learner": {"default_policy": {"learner_stats": {"vf_explained_var": explained}}}}
        if greedy is not None:
            result["evaluation"] = episodes([greedy] * 5, 5)
        results.append(result)
    return LearningCurve.of(results)


def episodes(returns, new):
    return {
        "hist_stats": {"episode_reward": returns, "episode_lengths": [50] * len(returns)},
        "episodes_this_iter": new,
    }


def names(curve):
    return [symptom.name for symptom in curve_symptoms(curve)]


def test_noise_is_taken_neither_for_learning_nor_for_a_collapse():
    for seed in range(30):
        flat, plateau = curve_of([5] * 50, seed=seed), curve_of([*RISE, *[10] * 10], spread=4, seed=seed)
        assert no_progress(flat) and not names(flat)
        assert plateau.has_learned and not names(plateau)


def test_a_run_is_given_time_before_it_is_said_to_make_no_progress():
    assert not no_progress(curve_of([5] * 49))


def test_a_game_whose_total_is_always_zero_has_not_failed_to_learn():
    def game(least, most):
        returns = {"mean": 0, "min": least, "max": most}
        return curve_of([0] * 20, 0, **{f"policy_reward_{name}": {"shared": one} for name, one in returns.items()})

    assert game(0, 0).has_failed_to_learn and not game(-1, 1).has_failed_to_learn


def test_a_reward_that_training_often_had_is_not_called_unseen():
    unseen = [Symptom("reward never seen", "", "")]
    assert that_apply(unseen, False, True, curve_of([0] * 20, spread=0)) == unseen
    assert not that_apply(unseen, False, True, curve_of([0] * 20))


def test_a_slow_rise_is_learning():
    assert curve_of(np.linspace(0, 1, 20)).has_learned


@pytest.mark.parametrize(
    ("means", "others", "expected"),
    [
        (PEAK, {}, ["collapse"]),
        (np.array(PEAK) - 1000, {}, ["collapse"]),
        ([*RISE, *[10] * 5, *[7] * 5], {}, []),
        ([*RISE, 2, 2, *[10] * 8], {}, []),  # it has recovered
        (PEAK, {"config": {"constraints": ["sum(cost) <= 1"]}}, []),
        (PEAK, {"self_play": {}}, []),
        ([10] * 10 + [2] * 10, {"config": {"warm_start": "rule"}}, ["collapse"]),
        ([10] * 20, {"config": {"warm_start": "rule"}, "explained": 0.01}, []),
        ([5] * 20, {"explained": 0.01}, ["useless critic"]),
        ([5] * 20, {"explained": -1.0, "spread": 0}, []),
        ([*RISE, *[10] * 10], {"explained": 0.01}, []),
        ([*RISE, *[10] * 10], {"greedy": 2}, ["greedy gap"]),
        ([*RISE, *[10] * 10], {"greedy": 7}, []),
        ([0, 10, 10, 10, 2, 2], {}, []),  # too few steps
    ],
)
def test_what_a_curve_shows(means, others, expected):
    assert names(curve_of(means, **others)) == expected


@pytest.mark.parametrize(
    ("actions", "share", "never_varied"),
    [([1] * 5000, 1, True), ([0, 1] * 2500, 0.5, False), ([1] * 4999 + [0], 1, False)],
)
def test_a_sample_of_play_misses_neither_an_alternation_nor_one_rare_action(actions, share, never_varied):
    recorder = PlayRecorder({"kind": "Discrete", "n": 2, "start": 0}, {}, is_same_env=True)
    for step, action in enumerate(actions):
        recorder.note(step, action)
    play = recorder.play()
    assert play.usual_share == pytest.approx(share, abs=0.06) and play.never_varied == never_varied
