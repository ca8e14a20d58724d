"""A warm start copies its teacher, and fits the critic before the policy moves."""

import numpy as np
import pytest
from gymnasium import Env
from gymnasium.spaces import Box
from support import comparable, policy_trainer, recorded, same_bits, small, trained, weights
from toy_agents import Cues, Nim, perfect_nim
from toy_envs import Constant, Copy

import covey
from covey import ConfigError
from covey.rl.checkpoint import read_checkpoint
from covey.rl.data import moments
from covey.rl.warm_start.likeness import difference
from covey.rllib.algorithms import Algorithm

pytestmark = pytest.mark.usefixtures("local_mode")
SHORT = {"warm_start_steps": 300, "warm_start_critic_steps": 256}
SEEN = [[-0.7, 0], [0.7, 0]]


def contrary(observation, env):
    """What the env pays least for, so that nothing but the teacher can have taught it."""
    choice = int(observation[0] < 0)
    return choice if hasattr(env.action_space, "n") else np.float32([0.2 + 0.6 * choice])


def warm(name, is_continuous, teacher=contrary, env=Copy, env_config=(), **options):
    env_config = {"continuous": is_continuous, **dict(env_config)}
    return small(name, env=env, env_config=env_config, warm_start=teacher, **SHORT | options)


def actions(algorithm):
    return np.ravel([algorithm.compute_single_action(np.float32(seen), explore=False) for seen in SEEN])


KINDS = [("PPO", False), ("PPO", True), ("DQN", False), ("SAC", False), ("SAC", True), ("TD3", True)]


@pytest.mark.parametrize(("name", "is_continuous"), KINDS)
def test_it_starts_as_its_teacher_and_holds_the_policy_while_the_critic_learns(name, is_continuous):
    algorithm = warm(name, is_continuous, gamma=0.5).build()
    assert actions(algorithm) == pytest.approx([0.8, 0.2] if is_continuous else [1, 0], abs=0.1)
    start = weights(algorithm)

    def moved():
        return {key.split(".")[0] for key, weight in weights(algorithm).items() if (weight != start[key]).any()}

    while algorithm.train()["timesteps_total"] < 256:
        pass
    assert moved() == ({"value"} if name in ("PPO", "DQN") else {"q0", "q1"})
    algorithm.train(), algorithm.train()
    assert "policy" in moved()


@pytest.mark.parametrize("shares", [False, True])
def test_the_critic_is_right_when_the_policy_is_let_go(shares):
    model = {"vf_share_layers": shares, "fcnet_hiddens": [64]}
    options = {"gamma": 0.5, "warm_start_critic_steps": 12_800, "model": model}
    algorithm = warm("PPO", False, lambda observation: 1, Constant, {"length": 1, "truncates": True}, **options).build()
    while algorithm.train()["timesteps_total"] < 12_800:
        pass
    policy = covey.load_policy(algorithm.save())
    assert policy.value([1, 1]) == pytest.approx(2, abs=0.2)
    assert np.mean([policy.act([1, 1], explore=True) for _ in range(200)]) > 0.95


def test_a_data_set_and_a_checkpoint_of_any_network_can_teach():
    data = recorded(Copy, {"continuous": True}, f"{__name__}:contrary", 60)
    first = warm("TD3", True, data, observation_filter="MeanStdFilter").build()
    path = first.save()
    assert same_bits(weights(warm("TD3", True, path, observation_filter="MeanStdFilter").build()), weights(first))
    for algorithm in (first, warm("PPO", True, path, model={"framestack": 2}).build()):
        policy = covey.load_policy(algorithm.save())
        assert np.ravel(policy.act_batch(SEEN)) == pytest.approx([0.8, 0.2], abs=0.15)
    with pytest.raises(ConfigError, match="checkpoint's action space"):
        warm("PPO", False, path).build()


@pytest.mark.parametrize(
    ("name", "env"), [("APPO", "CartPole-v1"), ("DQN", "covey/CartPole-v1"), ("SAC", "covey/Pendulum-v1")]
)
def test_a_resume_is_exact_and_needs_no_teacher(name, env):
    teacher = (lambda seen: seen[2:]) if name == "SAC" else lambda seen: int(seen[2] > 0)
    config = small(name, env=env, warm_start=teacher, warm_start_steps=200, warm_start_critic_steps=100)
    expected_weights, expected = trained(config, 5)
    path, results = config.build().save(), []
    for _ in range(5):
        algorithm = Algorithm.from_checkpoint(path)
        results.append(algorithm.train())
        path = algorithm.save()
    assert same_bits(weights(algorithm), expected_weights)
    assert list(map(comparable, results)) == list(map(comparable, expected))


def test_each_agents_policy_copies_its_own_part_under_its_mask():
    def by_side(observation, agent_id):
        return int((observation[0] > 0) == (agent_id == "left"))

    path = warm("PPO", False, by_side, Cues, policy_mapping_fn="agent_id").build().save()
    found = [covey.load_policy(path, policy_id=side).act_batch([[-1, 0], [1, 0]]) for side in ("left", "right")]
    assert found == [[0, 1], [1, 0]]
    policy = covey.load_policy(small("PPO", env=Nim, warm_start=perfect_nim, self_play=True, **SHORT).build().save())
    assert [policy.act(sticks, info={"action_mask": [0, 1, sticks > 1]}) for sticks in (1, 2, 4, 7)] == [1, 2, 1, 1]


@pytest.mark.thorough
def test_a_teacher_that_cannot_be_copied_is_pointed_out(capsys):
    warm("PPO", False, lambda observation, env: env.action_space.sample(), warm_start_steps=3000).build()
    assert "The warm start agrees with only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("teacher", "options", "message"),
    [
        (3, {}, "must be a function, a data set or a checkpoint"),
        ("no_such:rule", {}, "needs the module 'no_such'"),
        ("logs.csv", {}, "'logs.csv', which is not found"),
        (lambda observation: 7, {}, r"warm_start \(<lambda>\) returned 7: action is not in Discrete\(2\)"),
        (lambda observation: 1 / 0, {}, r"warm_start \(<lambda>\) raised ZeroDivisionError"),
        (contrary, {"model": {"use_lstm": True, "lstm_use_prev_reward": True}}, "sees the previous reward"),
    ],
)
def test_what_cannot_teach_is_explained(teacher, options, message):
    with pytest.raises(covey.CoveyError, match=message):
        warm("PPO", False, teacher, **options).build()


@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_both_learners_pull_a_warm_actor_towards_the_actions_taken(name):
    first = warm(name, True, warm_start_critic_steps=64).build()
    for _ in range(4):
        first.train()
    path, slopes = first.save(), {}
    for learner, is_pulled in (("native", True), ("torch", True), ("native", False)):
        algorithm = Algorithm.from_checkpoint(path, learner=learner)
        policy = policy_trainer(algorithm)
        if not is_pulled:
            policy.learner.set_pull(0, 0)
        policy.learner.set_rates(*[0.0] * (4 if name == "SAC" else 2))
        rng = np.random.default_rng(0)
        for _ in range(60):
            policy.learner.update(policy.buffer.draw(rng, None, 0.4), rng)
        slopes[learner, is_pulled] = policy.learner.save()["adam_first"]["policy.head.weight"]
    np.testing.assert_allclose(slopes["native", True], slopes["torch", True], atol=1e-5)
    assert np.abs(slopes["native", True] - slopes["native", False]).max() > 1e-3


def test_a_vector_env_can_be_taught_in():
    options = {"vectorize": True, "num_envs_per_worker": 2, "warm_start": lambda seen: int(seen[2] > 0)}
    policy = covey.load_policy(small("PPO", **options, **SHORT).build().save())
    assert policy.act_batch([[0, 0, -0.1, 0], [0, 0, 0.1, 0]]) == [0, 1]


@pytest.mark.parametrize("name", ["PPO", "TD3"])
def test_the_filter_keeps_the_teachers_mean_and_spread(name):
    algorithm = warm(name, True, observation_filter="MeanStdFilter").build()
    start = policy_trainer(algorithm).filter_moments.copy()
    algorithm.train(), algorithm.train()
    later = policy_trainer(algorithm).filter_moments
    assert moments.divisor(later) == pytest.approx(moments.divisor(start), rel=1e-9)
    assert later[1] == pytest.approx(start[1], abs=1e-9)


def test_settled_moments_withstand_outliers_except_where_nothing_varied():
    values = np.array([[1.0, 5], [2, 5], [6, 5]])
    later = moments.merged(moments.settled(moments.of(values)), moments.of(np.array([[1e3, 9.0]])))
    assert moments.divisor(later) == pytest.approx([values[:, 0].std(ddof=1), 2])


class Valve(Env):
    def __init__(self, config):
        self.action_space = Box(0, config.get("most", 10), (1,))
        self.observation_space = config.get("observed", Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.random(self.observation_space.shape, np.float32), 0.0, True, False, {}


def valve(teacher, name="PPO", **options):
    return small(name, env=Valve, warm_start=teacher, warm_start_steps=200, **options).build()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("PPO", {"env_config": {"most": 30}}),
        ("TD3", {"env_config": {"most": 30}}),
        ("PPO", {"normalize_actions": False}),
        ("PPO", {"observation_clip": 0.5}),
        ("PPO", {"model": {"fcnet_activation": "relu"}}),
    ],
)
def test_a_pupil_in_which_the_weights_would_mean_something_else_copies_the_play(name, changes):
    teacher = valve(lambda seen: 2 + 6 * seen, name, observation_filter="MeanStdFilter")
    pupil = valve(teacher.save(), name, observation_filter="MeanStdFilter", **changes)
    assert not same_bits(weights(pupil), weights(teacher))
    taught, played = (
        [one.compute_single_action([x], explore=False)[0] for x in (0.4, 0.6)] for one in (teacher, pupil)
    )
    assert played == pytest.approx(taught, abs=0.8)


def test_other_observation_bounds_keep_the_weights_and_another_layout_is_refused():
    teacher = valve(None)
    path = teacher.save()
    assert same_bits(weights(valve(path, env_config={"observed": Box(-5, 5, (1,))}, seed=1)), weights(teacher))
    with pytest.raises(ConfigError, match=r"checkpoint's observation space is Box.*a function that converts"):
        valve(path, env_config={"observed": Box(0, 1, (1, 1))})


def test_a_network_with_a_state_names_what_rules_its_checkpoint_out():
    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_reward": True}
    with pytest.raises(ConfigError, match="has another action_space"):
        valve(valve(None, model=model).save(), model=model, env_config={"most": 30})


def test_a_custom_model_is_copied_only_under_the_same_config():
    def pupil(teacher, sign):
        return valve(teacher, model={"custom_model": Signed, "custom_model_config": {"sign": sign}})

    from torch import nn

    class Signed(nn.Module):
        def __init__(self, observation_space, num_outputs, sign):
            super().__init__()
            self.sign, self.layer = sign, nn.Linear(1, num_outputs + 1)

        def forward(self, observation):
            outputs = self.sign * self.layer(observation)
            return outputs[:, :-1], outputs[:, -1]

    first = pupil(None, 1)
    taught = read_checkpoint(first.save()).description("default_policy")
    assert difference(taught, policy_trainer(first).description) == ""
    assert difference(taught, policy_trainer(pupil(None, -1)).description) == "custom_model_config"


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_a_restore_into_other_action_bounds_is_refused_and_names_the_warm_start(name):
    path = valve(None, name).save()
    with pytest.raises(ConfigError, match=r"action_space is Box\(0.0, 10.0.*other amounts.*warm_start="):
        valve(None, name, env_config={"most": 100}).restore(path)
    with pytest.raises(ConfigError, match="other amounts"):
        Algorithm.from_checkpoint(path, env_config={"most": 100}).train()


def test_a_restore_follows_bounds_that_change_no_amount():
    changed = {"most": 100, "observed": Box(-5, 5, (1,))}
    first, second = (valve(None, normalize_actions=False, env_config=own) for own in ({}, changed))
    first.train()
    second.restore(first.save())
    assert second.compute_single_action([1], explore=False) == first.compute_single_action([1], explore=False)
    with pytest.raises(ConfigError, match="observation_space is Box"):
        valve(None, normalize_actions=False, env_config={"observed": Box(0, 1, (1, 1))}).restore(first.save())


class FlakyValve(Valve):
    def __init__(self, config):
        super().__init__(config)
        self.failure = config["failure"]

    def step(self, action):
        if np.ndim(action) and self.np_random.random() < self.failure:
            raise ConnectionError("the plant does not answer")
        return super().step(action)


def test_an_env_that_raises_while_the_teacher_plays_is_replaced(capsys):
    def taught(failure, **options):
        return small(
            "PPO", env=FlakyValve, env_config={"failure": failure}, warm_start=lambda seen: [8], **SHORT | options
        )

    assert taught(0.2).build().compute_single_action([0.5], explore=False) == pytest.approx(8, abs=0.3)
    assert "A new env takes over" in capsys.readouterr().err
    for config in (taught(1), taught(0.2, recreate_failed_workers=False)):
        with pytest.raises(ConnectionError, match="the plant does not answer"):
            config.build()
