"""The parts of training under limits: costs of steps, multipliers, and what the learners make of them."""

import numpy as np
import pytest
from replay_streams import Stream
from support import policy_trainer, small
from toy_agents import Nim
from toy_envs import Constant

import covey
from covey.envs.agents.masks import OBSERVATION
from covey.envs.batch.episodes import Episode
from covey.envs.batch.protocol import EpisodeSummary
from covey.rl.algorithms.ppo import PPOSettings
from covey.rl.data.replay_buffer import Drawing, ReplayBuffer, RowShape
from covey.rl.kernels.layout import REWARD
from covey.rl.limits.limit import Limit
from covey.rl.limits.multiplier import LARGEST_WEIGHT
from covey.rl.limits.steering import Steering
from covey.rl.limits.step_costs import CostMeter


def costs_for(text, values):
    meter, episode, costs = CostMeter([Limit.of(text)]), Episode(0, 0, None, {}, None), []
    meter.begin(episode)
    for value in values:
        episode.add_step(0, None, 0.0, {} if value is None else {"x": value})
        costs += meter.costs_of_step(episode)
    return costs


@pytest.mark.parametrize(
    ("text", "values", "costs"),
    [
        ("sum(x) <= 9", [2, None, 5], [2, 0, 5]),
        ("sum(x) >= 9", [2, None, 5], [-2, 0, -5]),
        ("mean(x) <= 3", [2, None, 5], [-1, 0, 2]),
        ("last(x) <= 3", [2, 6, None, 5], [-1, 4, 0, -1]),
        ("last(x) <= 25%", [None, None, True], [0, 0, 0.75]),
        ("max(x) <= 3", [2, 6, 1, 7], [-1, 4, 0, 1]),
        ("min(x) >= 3", [2, 6, 1, 7], [1, 0, 1, 0]),
        ("length <= 3", [None, None], [1, 1]),
    ],
)
def test_a_step_is_charged_its_part_of_the_figure(text, values, costs):
    assert costs_for(text, values) == costs


def test_a_cost_that_is_not_finite_is_refused():
    with pytest.raises(covey.EnvError, match=r"sum\(x\) <= 1 needs finite numbers"):
        costs_for("sum(x) <= 1", [1.0, np.nan])


def steered(bound, size=1.0, shift=0.0, greedy_gap=0.0, noise=0.5):
    """The costs and weights of a mock policy, whose cost drifts to 10 / (1 + weight). Deployed, it has a gap more."""
    constraint = f"sum(x) <= {size * bound + shift}"
    steering = Steering(PPOSettings(constraints=(constraint,), train_batch_size=1024, num_workers=0))
    rng, cost, history = np.random.default_rng(0), 10.0, []

    def episodes(values):
        return [EpisodeSummary(0.0, 100, {"custom_metrics": {"sum(x)": size * x + shift}}) for x in values]

    for turn in range(400):
        cost += 0.1 * (10 / (1 + steering.weights[0]) - cost)
        steering.note_training(episodes(cost + noise * rng.standard_normal(10)), 1000 * turn)
        if turn % 10 == 9:
            steering.note_evaluation(episodes([cost + greedy_gap] * 5))
        history.append((cost, steering.weights[0]))
    return np.array(history)


@pytest.mark.parametrize("gap", [0.0, 1.5, -1.0])
def test_the_multiplier_brings_the_deployed_cost_to_its_limit(gap):
    cost, weight = steered(4, greedy_gap=gap)[200:].mean(axis=0)
    assert cost + gap == pytest.approx(4, abs=0.1) and weight == pytest.approx(10 / (4 - gap) - 1, rel=0.1)


def test_the_multiplier_minds_neither_the_size_nor_the_origin_of_a_cost():
    usual = steered(4)
    np.testing.assert_allclose(steered(4, size=1e-9), usual, atol=1e-6)
    np.testing.assert_allclose(steered(4, size=1e6, shift=-3e9), usual, atol=1e-6)


def test_a_slack_limit_has_no_weight_and_one_out_of_reach_has_a_bounded_one():
    assert not steered(12)[:, 1].any()
    assert steered(-1)[-1, 1] == pytest.approx(LARGEST_WEIGHT)


def test_a_limit_tightens_over_its_ramp():
    assert 6 < steered(4)[25, 0] < 9.5  # the ramp takes 50 turns


def after_events(bound, counts):
    """The steering after batches of 100 episodes, with so many events in each."""
    steering = Steering(PPOSettings(constraints=(f"last(x) <= {bound}",), train_batch_size=1000, num_workers=0))
    for count in counts:
        episodes = [EpisodeSummary(0.0, 10, {"custom_metrics": {"last(x)": float(at < count)}}) for at in range(100)]
        steering.note_training(episodes, 10**6)
    return steering


def test_a_policy_is_saturated_only_while_it_lacks_episodes_without_the_event_that_it_had_and_needs():
    slid, never_better = after_events(0.5, [80] + [100] * 8), after_events(0.5, [100] * 9)
    assert slid.saturations[0] > 0.9 and slid.weights[0] > 10 * never_better.weights[0]
    assert never_better.saturations == after_events(0.5, [80] + [100] * 8 + [70] * 3).saturations == [0]
    for slack in (after_events(0.5, [0] * 20 + [1, 0, 30]), after_events(1, [20, 60] + [100] * 8)):
        assert slack.saturations == [0] and slack.weights[0] == 0


def test_a_replayed_cost_is_summed_over_the_same_steps_as_the_reward():
    stream = Stream(0, [(5, True), (4, False), (1, True)])
    buffer = ReplayBuffer(30, RowShape(3, 3, cost_columns=2), Drawing(200, 0.5, (1, 4)))
    for _ in range(12):
        fragment = stream.fragment(3)
        costs = fragment.rewards[:, None] * [2, -1]
        buffer.add([fragment._replace(records=np.hstack([fragment.records, costs], dtype=np.float32))])
    batch = buffer.draw(np.random.default_rng(0), None, 0.0)
    assert len(set(batch.facts[REWARD])) > 20
    np.testing.assert_allclose(batch.actions[:, 1:], batch.facts[REWARD][:, None] * [2, -1], rtol=1e-6)
    np.testing.assert_array_equal(buffer.costs(1), -buffer.rewards())


class Costly(Constant):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"large": 3e4, "small": 2e-5}


@pytest.mark.parametrize(("truncates", "steps_to_come"), [(False, 1), (True, 2)])
def test_ppos_cost_critics_learn_the_discounted_cost_at_any_size(truncates, steps_to_come):
    options = {"env_config": {"length": 1, "truncates": truncates}, "gamma": 0.5, "lr": 0.01}
    algorithm = small("PPO", env=Costly, constraints=["sum(large) <= 1", "sum(small) >= 1"], **options).build()
    for _ in range(25):
        algorithm.train()
    learned = policy_trainer(algorithm).learner.cost_values(np.ones((1, 2), np.float32))
    np.testing.assert_allclose(learned[0], steps_to_come * np.array([3e4, -2e-5]), rtol=0.05)


def test_an_agents_row_has_the_costs_of_all_agents_until_it_next_acts(monkeypatch):
    algorithm = small("PPO", env=Nim, constraints=["length <= 3"], train_batch_size=70).build()
    trainer, fragments = policy_trainer(algorithm), []
    monkeypatch.setattr(trainer, "learn", lambda own, *steps: fragments.extend(own))
    algorithm.train()
    algorithm.train()
    seen = trainer.description.columns[OBSERVATION,]
    sticks = np.concatenate([fragment.records[:, seen].argmax(axis=1) for fragment in fragments])
    taken = np.concatenate([fragment.records[:, -1] for fragment in fragments])
    costs = np.concatenate([fragment.costs[:, 0] for fragment in fragments])
    assert len(costs) > 100  # each step costs 1, and after any move but the last the other player takes one too
    np.testing.assert_array_equal(costs, np.where(taken == sticks, 1, 2))
