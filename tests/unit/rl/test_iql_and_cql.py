"""IQL and CQL on logs whose answers are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import policy_trainer, recorded, small
from tiers import thorough
from toy_envs import Copy, Masked

import covey
from covey import nn
from covey.algorithms import CQL, DQN, IQL, PPO, SAC
from covey.rl.kernels.layout import DISCOUNT, KEY, REWARD, WEIGHT

pytestmark = pytest.mark.usefixtures("local_mode")

GAMMA, END = 0.8, 3
# By state and action. Action 0 pays at once and ends the episode, and action 1 leads on to a larger reward.
FOLLOWING, REWARDS = np.array([[END, 1], [END, 2], [END, END]]), np.array([[1.0, 0], [1, 0], [0, 5]])
SHARES = np.array([0.6, 0.4])  # of the actions, in every state
NETWORK = nn.MLP(32, activation="relu")


def table(**columns):
    rows = np.column_stack([np.broadcast_to(own, len(columns["action"])) for own in columns.values()])
    np.savetxt("log.csv", rows, "%.12g", ",", header=",".join(columns), comments="")
    return "log.csv"


def env_with(observations, actions):
    class Spaces(gymnasium.Env):
        observation_space, action_space = spaces.Box(-np.inf, np.inf, (observations,)), actions

        def reset(self, *, seed=None, options=None):
            return np.zeros(observations, np.float32), {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    return Spaces


def fitted(kind, env, updates, **settings):
    algorithm = kind(**{"network": NETWORK, "learning_rate": 0.01, "target_rate": 0.2} | settings)
    return covey.fit(algorithm, env, steps=256 * updates, seed=0, verbose=0)


def seen(state):
    return 5000.0 + 300 * state


def chain(kind, scale=1.0, offset=0.0, **settings):
    """A policy from a log that has each step of the chain in exact proportion. `offset` is added to every value."""
    states, actions = np.repeat([0, 1, 2], 5), np.tile([0, 0, 0, 1, 1], 3)
    ends = FOLLOWING[states, actions] == END
    rewards = scale * REWARDS[states, actions] + offset * np.where(ends, 1, 1 - GAMMA)
    outcomes = {"reward": rewards, "terminated": ends, "truncated": ~ends, "next_obs": seen(FOLLOWING[states, actions])}
    data = table(episode=np.arange(15), obs=seen(states), action=actions, **outcomes)
    options = {"data": data, "gamma": GAMMA, "held_out": 0, "weight_penalty": 0}
    return fitted(kind, env_with(1, spaces.Discrete(2)), 600, **options, **settings).policy


OBSERVATIONS = seen(np.arange(3))[:, None]


@pytest.mark.parametrize(
    ("expectile", "scale", "offset"), [(0.9, 1e6, -3e8), thorough(0.5, 1, 0), thorough(0.7, 1e-9, 0)]
)
def test_iql_finds_each_states_expectile_and_the_best_actions_at_any_scale(expectile, scale, offset):
    values = np.zeros(END + 1)
    for state in (2, 1, 0):
        q_values = REWARDS[state] + GAMMA * values[FOLLOWING[state]]
        values[state] = np.average(
            q_values, weights=SHARES * np.where(q_values == max(q_values), expectile, 1 - expectile)
        )
    policy = chain(IQL, scale, offset, expectile=expectile)
    assert (policy.value_batch(OBSERVATIONS) - offset) / scale == pytest.approx(values[:END], abs=0.06)
    assert policy.act_batch(OBSERVATIONS)[1:] == [1, 1]


@pytest.mark.thorough
def test_with_a_beta_of_0_iql_copies_the_log():
    assert chain(IQL, beta=0).probabilities_batch(OBSERVATIONS) == pytest.approx(np.tile(SHARES, (3, 1)), abs=0.03)


@pytest.mark.parametrize("conservatism", [thorough(0), 0.5])
def test_cql_finds_the_papers_fixed_point(conservatism):
    """Each value is its target less conservatism * (the soft maximum's share / the log's share - 1), in the unit."""
    policy = chain(CQL, 1000, conservatism=conservatism)
    unit, q_values = policy.weights["value_unit"][0] / 1000, np.zeros((END + 1, 2))
    for _ in range(500):
        soft = np.exp(q_values[:END] / unit)
        penalty = conservatism * unit * (soft / soft.sum(1, keepdims=True) / SHARES - 1)
        q_values[:END] += 0.2 * (REWARDS + GAMMA * q_values.max(1)[FOLLOWING] - penalty - q_values[:END])
    assert policy.q_values_batch(OBSERVATIONS) / 1000 == pytest.approx(q_values[:END], abs=0.06)


def test_a_batch_is_the_logs_steps_and_its_weights_undo_the_frequent_draws_of_a_rare_reward():
    rows = np.arange(400)
    rewards = np.where(rows % 100 == 7, 50.0, 0.0)
    data = table(episode=rows // 10, obs=rows, action=rows % 2, reward=rewards, terminated=rows % 10 == 9)
    env = env_with(1, spaces.Discrete(2))
    config = small("IQL", env=env, input=data, train_batch_size=20_000, model={"framestack": 3}, isolate_workers=False)
    trainer = policy_trainer(config.build())
    batch = trainer._draw()
    before, after = np.rint(batch.observations * rows.std(ddof=1) + rows.mean()).astype(int)
    drawn, goes_on = before[:, 2], before[:, 2] % 10 != 9
    assert (before == np.maximum(drawn[:, None] - [2, 1, 0], drawn[:, None] // 10 * 10)).all()
    assert (after == np.column_stack([before[:, 1:], drawn + 1]))[goes_on].all()
    assert (batch.actions[:, 0] == drawn % 2).all()
    assert batch.facts[DISCOUNT] == pytest.approx(0.99 * goes_on)
    centre = trainer.learner.get_variable("value_centre")
    assert batch.facts[REWARD] + (1 - 0.99 * goes_on) * centre == pytest.approx(rewards[drawn], abs=1e-4)

    learned = rows[trainer.data.facts[:, KEY] >= 0.2]
    assert set(drawn) == set(learned) and len(learned) < 380
    share = np.mean(rewards[learned] > 0)
    assert np.mean(rewards[drawn] > 0) > 5 * share > 0
    assert np.mean(batch.facts[WEIGHT] * (rewards[drawn] > 0)) == pytest.approx(share, rel=0.1)


@pytest.mark.parametrize("kind", [IQL, thorough(CQL)])
def test_it_learns_within_an_action_mask(kind):
    policy = fitted(kind, None, 150, data=recorded(Masked, episodes=60), gamma=0.5).policy
    env = Masked({})
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        assert policy.act(observation) == 10 + np.flatnonzero(observation["action_mask"])[-1]


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [IQL, CQL])
def test_the_luck_in_a_short_log_of_single_decisions_is_not_learned(kind):
    """Action 2 mostly pays well, but is the worst on average."""
    rng = np.random.default_rng(0)
    contexts, actions = rng.normal(size=(1500, 4)), rng.integers(3, size=1500)
    rewards = np.where(actions == 2, np.where(rng.random(1500) < 0.2, -12, 2), rng.normal(contexts[:, 0] * actions))
    columns = {f"obs_{number}": column for number, column in enumerate(contexts.T)}
    data = table(**columns, action=actions, reward=rewards, terminated=1)
    fresh, means = rng.normal(size=(1000, 4)), []
    for penalty in (1, 0):
        settings = {"data": data, "network": nn.MLP(64, 64, activation="relu"), "learning_rate": 1e-3}
        policy = fitted(kind, env_with(4, spaces.Discrete(3)), 2000, weight_penalty=penalty, **settings).policy
        chosen = np.array(policy.act_batch(fresh))
        means.append(np.mean(np.where(chosen == 2, -0.8, fresh[:, 0] * chosen)))
    assert means[0] > max(0.1, means[1] + 0.1)  # the log has -0.27, and the best policy 0.4


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [IQL, CQL])
def test_one_long_run_has_no_end_to_its_values(kind):
    """Action 1 costs 1 now and pays 3 at the next step, so taking it for ever is worth 2 a step."""
    actions = np.random.default_rng(0).integers(2, size=3001)
    data = table(episode=0, obs=actions[:-1], action=actions[1:], reward=3 * actions[:-1] - actions[1:], terminated=0)
    settings = {"expectile": 0.99} if kind is IQL else {"conservatism": 0.001}
    policy = fitted(kind, env_with(1, spaces.Discrete(2)), 1500, data=data, gamma=0.9, **settings).policy
    assert policy.act_batch([[0], [1]]) == [1, 1]
    assert policy.value_batch([[0], [1]]) == pytest.approx([17, 20], abs=0.5)


@pytest.mark.parametrize("bounds", [thorough(np.inf), 1e6])
def test_iql_improves_on_amounts_that_fill_a_sliver_of_their_bounds(bounds):
    rng = np.random.default_rng(0)
    contexts, amounts = rng.uniform(-1, 1, 1000), rng.normal(500, 20, 1000)
    data = table(obs=contexts, action=amounts, reward=-abs(amounts - 500 - 20 * contexts), terminated=1)
    policy = fitted(IQL, env_with(1, spaces.Box(-bounds, bounds, (1,))), 400, data=data).policy
    assert np.ravel(policy.act_batch([[-0.8], [0.8]])) == pytest.approx([484, 516], abs=4)


def test_values_that_would_grow_without_end_are_refused():
    data = table(episode=0, obs=np.arange(9), action=np.arange(9) % 2, reward=1, terminated=0)
    config = small("IQL", env=env_with(1, spaces.Discrete(2)), input=data, gamma=1, isolate_workers=False)
    with pytest.raises(covey.ConfigError, match="Set gamma below 1"):
        config.build()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "pupil", "is_continuous"), [(IQL, PPO, False), (IQL, SAC, True), (CQL, DQN, False), (CQL, SAC, True)]
)
def test_its_run_is_a_warm_start(kind, pupil, is_continuous):
    env_config = {"continuous": is_continuous, "length": 1}
    run = fitted(kind, None, 400, data=recorded(Copy, env_config, episodes=500))
    warm = covey.fit(pupil(), Copy, env_config=env_config, steps=1, seed=0, warm_start=run.path, verbose=0)
    assert np.ravel(warm.policy.act_batch([[-0.7, 0], [0.7, 0]])) == pytest.approx([0, 1], abs=0.3)
