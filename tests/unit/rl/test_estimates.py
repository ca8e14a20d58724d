"""Estimates from a log, against values that are known exactly or by simulation."""

import dataclasses

import numpy as np
import pytest
from toy_logs import Problem, as_actions, drawn_case, judged_cases, stock_log, stock_rule

from covey.rl.estimates.estimator import Estimator
from covey.rl.estimates.figures import DOUBLY_ROBUST, FITTED_Q, IMPORTANCE_SAMPLING, METHODS
from covey.rl.estimates.neighbours import centred_weights
from covey.rl.estimates.sample import Actions, Sample


def estimated(sample, choices):
    """For the policy that makes these choices in the states."""
    return Estimator(sample).estimate(as_actions(np.asarray(choices)[sample.observations[:, 0].astype(int)]))


def holds(interval, truth):
    return interval.low <= truth <= interval.high


def small_problem(horizon=3):
    moves = np.random.default_rng(0).dirichlet(np.ones(4), (3, 2))
    return Problem(np.full(3, 1 / 3), moves, np.array([[0.0, 1.0], [2.0, 0.5], [-1.0, 1.0]]), 0.5, horizon)


def single_decisions(observations, actions, rewards, probabilities=np.nan):
    count = len(rewards)
    return Sample(np.float32(observations), actions, rewards, np.zeros(count) + probabilities, np.zeros(count, int))


def random_actions(rng, options, count, choices, amounts):
    return Actions(rng.integers(options, size=(count, choices)), rng.random((count, amounts)) * (options - 1))


def test_every_method_finds_the_true_return_from_a_large_log():
    problem, chances, policy = small_problem(), np.tile([0.7, 0.3], (3, 1)), [1, 0, 1]
    found = estimated(problem.log(chances, 20_000, np.random.default_rng(1)), policy)
    truth = problem.value(problem.greedy(policy))
    assert tuple(found.methods) == METHODS and found.coverage == 1
    assert found.log.value == pytest.approx(problem.value(chances), abs=0.04)
    for own in found.methods.values():
        assert holds(own.policy, truth) and own.policy.high - own.policy.low < 0.25
        assert holds(own.gain, truth - problem.value(chances))


def test_intervals_hold_their_values_and_no_worse_policy_is_called_better():
    cases = judged_cases(range(60))
    given = [case for case in cases if case.estimates.methods]
    assert 30 < len(given) < 60
    assert np.mean([case.holds(FITTED_Q) for case in given]) >= 0.9
    assert not any(case.is_called_better and case.gain < 0 for case in given)
    assert sum(case.is_called_better for case in given) >= 10


def test_an_action_that_a_fixed_rule_never_tried_gets_no_number():
    problem = small_problem()
    sample = problem.log(problem.greedy([0, 0, 0]), 300, np.random.default_rng(1))
    other, same = estimated(sample, [1, 0, 1]), estimated(sample, [0, 0, 0])
    assert not other.methods and "has not tried" in other.obstacle and other.coverage < 0.7
    assert same.methods[FITTED_Q].gain == pytest.approx((0, 0, 0))
    assert other.cautious < same.cautious


def test_a_long_horizon_is_valued_as_exactly_as_a_short_one():
    problem = small_problem(horizon=150)
    problem.moves = np.dstack([np.random.default_rng(0).dirichlet(np.ones(3), (3, 2)), np.zeros((3, 2, 1))])
    found = estimated(problem.log(np.full((3, 2), 0.5), 100, np.random.default_rng(1)), [1, 0, 1])
    own = found.methods[FITTED_Q].policy
    assert holds(own, problem.value(problem.greedy([1, 0, 1]))) and own.high - own.low < 0.05 * own.value
    assert "are worth 0" in found.left_out[IMPORTANCE_SAMPLING]


def test_a_payoff_at_the_last_step_is_counted_once():
    times, rng = np.tile(np.arange(8), 400), np.random.default_rng(0)
    choices = rng.integers(2, size=len(times))
    rewards = np.where(times == 7, 10.0 * choices, -0.1 * choices)
    sample = Sample(np.zeros((len(times), 1), np.float32), as_actions(choices), rewards, times * np.nan, times)
    found = estimated(sample, [1]).methods[FITTED_Q].policy
    assert holds(found, 9.3) and found.high - found.low < 1.5


def test_probabilities_that_do_not_fit_the_actions_are_not_used():
    sample = small_problem().log(np.tile([0.8, 0.2], (3, 1)), 2000, np.random.default_rng(1))
    found = estimated(dataclasses.replace(sample, probabilities=np.full(len(sample), 0.5)), [1, 1, 1])
    assert list(found.methods) == [FITTED_Q] and "do not fit" in found.left_out[DOUBLY_ROBUST]


def test_probabilities_undo_a_cause_that_the_observation_lacks():
    rng = np.random.default_rng(0)
    is_sick = rng.random(20_000) < 0.5
    chance = np.where(is_sick, 0.9, 0.1)
    is_treated = rng.random(len(chance)) < chance
    rewards = 1.0 * is_treated - 3.0 * is_sick
    probabilities = np.where(is_treated, chance, 1 - chance)
    found = estimated(single_decisions(np.zeros((20_000, 1)), as_actions(is_treated), rewards, probabilities), [1])
    values = {method: own.policy.value for method, own in found.methods.items()}
    assert values == pytest.approx({DOUBLY_ROBUST: -0.5, FITTED_Q: -1.7, IMPORTANCE_SAMPLING: -0.5}, abs=0.1)


def test_too_few_episodes_get_no_number():
    found = estimated(small_problem().log(np.full((3, 2), 0.5), 9, np.random.default_rng(1)), [1, 0, 1])
    assert not found.is_usable and "needs 10 episodes" in found.obstacle


def test_a_log_in_which_no_reward_has_come_yet_gets_no_number():
    sample = small_problem().log(np.full((3, 2), 0.5), 50, np.random.default_rng(1))
    assert "earned the same" in estimated(dataclasses.replace(sample, rewards=0 * sample.rewards), [1, 0, 1]).obstacle


@pytest.mark.thorough
@pytest.mark.filterwarnings("error")
def test_any_small_log_gives_finite_figures_or_a_reason():
    for rng in map(np.random.default_rng, range(100)):
        lengths = rng.integers(1, rng.choice([2, 3, 5, 30]), rng.choice([10, 11, 40]))
        lengths[0] += rng.choice([0, 1, 20])
        times = np.concatenate(list(map(np.arange, lengths)))
        observations = rng.normal(size=(len(times), rng.choice([1, 3, 20]))).round(rng.choice([-1, 0, 5]))
        shape = len(times), *[(1, 0), (2, 0), (0, 1), (1, 2)][rng.integers(4)]
        logged, chance = random_actions(rng, rng.choice([1, 2, 9]), *shape), rng.choice([np.nan, 0.5, 1])
        sample = Sample(np.float32(observations), logged, rng.normal(size=len(times)), 0 * times + chance, times)
        estimator = Estimator(sample)
        for found in map(estimator.estimate, (logged, random_actions(rng, 3, *shape))):
            assert np.isfinite([found.cautious, found.coverage]).all() and bool(found.obstacle) != bool(found.methods)
            assert all(own.policy.low <= own.policy.value <= own.policy.high for own in found.methods.values())


def test_weights_of_neighbours_are_centred_on_their_step():
    offsets = np.random.default_rng(0).normal(0.3, 1, (200, 20, 2))
    weights = centred_weights(offsets)
    assert (weights >= 0).all() and weights.sum(axis=1) == pytest.approx(1)
    assert np.median(np.abs((weights[:, :, None] * offsets).sum(axis=1))) < 0.02 < np.abs(offsets.mean(axis=1)).mean()


@pytest.mark.parametrize("logs", [1, pytest.param(20, marks=pytest.mark.thorough)])
def test_continuous_observations_give_the_simulated_return(logs):
    levels = -4, 0, 2, 4
    truths = [stock_log(level, 0, 4000, seed=0).rewards.sum() / 4000 for level in levels]
    found = []
    for seed in range(1, logs + 1):
        estimator = Estimator(sample := stock_log(2, 0.4, 400, seed))
        for level in levels:
            found.append(estimator.estimate(as_actions(stock_rule(level, sample.observations))).methods[FITTED_Q])
    assert np.mean([holds(own.policy, truth) for own, truth in zip(found, truths * logs, strict=True)]) >= 0.9
    assert found[0].gain.high < 0 < found[2].gain.low


def test_a_fixed_rule_says_nothing_of_another_where_observations_are_continuous():
    sample = stock_log(2, 0, 200, seed=0)
    found = Estimator(sample).estimate(as_actions(stock_rule(9, sample.observations)))
    assert not found.methods and "has not tried" in found.obstacle


@pytest.mark.parametrize("spread", [0.0, 0.4])
def test_a_continuous_action_is_judged_only_if_the_log_varied_it(spread):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(3000, 2))
    best = 0.3 * np.tanh(observations[:, :1])
    amounts = -0.3 * best + rng.normal(0, spread, best.shape)
    rewards = observations[:, 1] - ((amounts - best) ** 2)[:, 0] + rng.normal(0, 0.1, 3000)
    sample = single_decisions(observations, Actions.of(amounts, 0), rewards)
    found = Estimator(sample).estimate(Actions.of(best, 0))
    if spread:
        gain = found.methods[FITTED_Q].gain
        assert holds(gain, np.mean((amounts - best) ** 2)) and gain.low > 0
    else:
        assert "has not tried" in found.obstacle


def test_a_log_whose_steps_are_too_far_apart_to_follow_gets_no_number():
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(40, 1, 8)) + rng.normal(0, 0.02, (40, 50, 8)).cumsum(axis=1)
    observations, times = np.float32(observations.reshape(-1, 8)), np.tile(np.arange(50), 40)
    actions = as_actions(rng.integers(2, size=len(times)))
    sample = Sample(observations, actions, observations.sum(axis=1).astype(float), times * np.nan, times)
    assert "too far apart" in Estimator(sample).estimate(as_actions(np.ones(len(times)))).obstacle


def test_a_policy_that_drains_a_tank_below_any_logged_level_gets_no_number():
    rng, level, steps = np.random.default_rng(0), np.full(100, 0.6), []
    for _ in range(40):
        pumps = np.where(rng.random(100) < 0.2, rng.integers(2, size=100), level < 0.6)
        steps.append(np.column_stack([level, pumps]))
        level = level + 0.1 * pumps - rng.uniform(0.03, 0.07, 100)
    levels, pumps = np.stack(steps, axis=1).reshape(-1, 2).T
    times = np.tile(np.arange(40), 100)
    estimator = Estimator(Sample(np.float32(levels[:, None]), as_actions(pumps), -pumps, times * np.nan, times))
    assert not estimator.estimate(as_actions(0 * pumps)).methods
    assert estimator.estimate(as_actions(levels < 0.55)).methods[FITTED_Q].gain.low > 0


def test_the_units_of_rewards_and_observations_do_not_matter():
    _, table, _, policy = drawn_case(3)
    stock = stock_log(2, 0.4, 60, seed=0)
    for sample, choices in [
        (table, policy[table.observations[:, 0].astype(int)]),
        (stock, stock_rule(4, stock.observations)),
    ]:
        scaled = dataclasses.replace(sample, rewards=1024 * sample.rewards, observations=sample.observations / 64)
        usual, other = (Estimator(one).estimate(as_actions(choices)) for one in (sample, scaled))
        assert other.cautious == pytest.approx(1024 * usual.cautious, rel=1e-3)
