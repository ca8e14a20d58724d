"""SimpleQ, a model's view_requirements, and an observation_filter of the user's."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from support import SMALL, comparable, same_bits, small, tiny, trained, weights

import covey
from covey.common.errors import ConfigError
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.simple_q import SimpleQConfig
from covey.rllib.models.filters import Filter, MeanStdFilter
from covey.rllib.models.model_v2 import TorchModelV2
from covey.rllib.models.networks import FullyConnectedNetwork
from covey.rllib.policy.view_requirement import ViewRequirement

pytestmark = pytest.mark.usefixtures("local_mode")


def test_simple_q_is_dqn_without_its_additions():
    options = {key: value for key, value in SMALL["DQN"].items() if key != "hiddens"}
    plain = small("DQN", double_q=False, dueling=False, hiddens=[], prioritized_replay=False)
    algorithm = SimpleQConfig.from_dict(options).build()
    algorithm.train()
    assert same_bits(weights(algorithm), trained(plain, 1)[0])
    assert type(Algorithm.from_checkpoint(algorithm.save("saved"))).__name__ == "SimpleQ"
    algorithm.stop()


def test_algorithms_that_covey_lacks_can_be_imported_and_listed():
    from covey.rllib.agents import ars
    from covey.rllib.algorithms.es import ES

    trainers = {"ARS": (ars.ARSTrainer, ars.DEFAULT_CONFIG), "ES": (ES, None)}
    with pytest.raises(ConfigError, match="ARSTrainer"):
        trainers["ARS"][0](config={})


class Echo(gymnasium.Env):
    """Its observation is the step's number, from 1, and all its actions so far as digits. Step n pays 10 n."""

    observation_space, action_space = Box(0, np.inf, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.shown = np.array([1, 0], np.float32)
        return self.shown, {}

    def step(self, action):
        step, digits = self.shown
        self.shown = np.array([step + 1, 3 * digits + action], np.float32)
        return self.shown, 10 * step, False, step == 7, {}


class Windows(TorchModelV2, torch.nn.Module):
    """With "check", it compares each view with what the present observation says of the past."""

    rows_checked = 0

    def __init__(self, obs_space, action_space, num_outputs, model_config, name, views=None, check=False):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        self.layer, self.check = torch.nn.Linear(13, num_outputs + 1), check
        self.view_requirements["last_obs"] = ViewRequirement("obs", shift="-2:0", space=obs_space)
        self.view_requirements["last_actions"] = ViewRequirement("actions", shift="-3:-1")
        self.view_requirements["some_rewards"] = ViewRequirement("rewards", shift=[-4, -2, -1])
        self.view_requirements["prev_actions"] = ViewRequirement("actions", shift=-2)
        self.view_requirements.update({key: ViewRequirement(**own) for key, own in (views or {}).items()})

    def forward(self, input_dict, state, seq_lens):
        views = [input_dict[key] for key in ("last_obs", "last_actions", "some_rewards", "prev_actions")]
        if self.check and Windows.is_playing:
            self.compare(input_dict["obs"], *views)
        self.outputs = self.layer(torch.cat([view.float().reshape(view.shape[0], -1) for view in views], 1) / 100)
        return self.outputs[:, 1:], []

    def compare(self, observations, *views):
        rows = observations.long().tolist()
        for before, (step, digits), *found in zip([None, *rows], rows, *views, strict=False):
            if [step, digits] != before:  # else the row only pads a sequence
                seen = [[step - lag, digits // 3**lag] if lag < step else [0, 0] for lag in (2, 1, 0)]
                actions = [digits // 3**lag % 3 for lag in (2, 1, 0)]
                rewards = [10 * max(0, step - lag) for lag in (4, 2, 1)]
                assert [view.tolist() for view in found] == [seen, actions, rewards, actions[1]]
                Windows.rows_checked += 1

    def value_function(self):
        return self.outputs[:, 0]


def test_views_hold_the_earlier_steps_in_acting_and_in_learning(monkeypatch):
    monkeypatch.setattr(Windows, "is_playing", False, raising=False)
    model = {"custom_model": Windows, "custom_model_config": {"check": True}, "max_seq_len": 3}
    algorithm = tiny(Echo, model=model, learner="torch", train_batch_size=32, sgd_minibatch_size=32).build()
    algorithm.train()  # which first runs it on made-up rows
    Windows.is_playing, Windows.rows_checked = True, 0
    algorithm.train()
    assert Windows.rows_checked >= 2 * 32
    env, state, reward = Echo(), algorithm.get_policy().get_initial_state(), 0.0
    observation, before = env.reset()[0], Windows.rows_checked
    for _ in range(6):
        action, state, _ = algorithm.compute_single_action(observation, state, prev_reward=reward)
        observation, reward, *_ = env.step(action)
    assert Windows.rows_checked >= before + 6
    algorithm.stop()


@pytest.mark.thorough
def test_views_resume_and_evaluate_in_compiled_code():
    first = tiny(Echo, model={"custom_model": Windows}, evaluation_interval=1, learner="native").build()
    first.train()
    saved, expected = first.save("saved"), first.train()
    second = Algorithm.from_checkpoint(saved)
    assert comparable(second.train()) == comparable(expected)
    assert covey.evaluate(saved, episodes=2).means["return"].value == 280
    first.stop()
    second.stop()


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"data_col": "obs", "shift": 1}, "with a shift of 1"),
        ({"data_col": "rewards"}, "with a shift of 0"),
        ({"data_col": "infos"}, "the column 'infos'"),
        ({"data_col": "obs", "shift": "-1"}, "has the shift '-1'"),
        ({"data_col": "obs", "batch_repeat_value": 4}, "batch_repeat_value"),
    ],
)
def test_other_views_are_refused_by_name(view, message):
    with pytest.raises(ConfigError, match=rf"Windows.view_requirements\['odd'\] .*{message}"):
        tiny(Echo, model={"custom_model": Windows, "custom_model_config": {"views": {"odd": view}}}).build()


def test_views_are_refused_with_a_replay_buffer():
    with pytest.raises(ConfigError, match=r"view_requirements.*PPO"):
        small("DQN", env=Echo, model={"custom_model": Windows}).build()


class Squash(Filter):
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, x, update=True):
        x -= x.mean()  # in place, and of one observation
        return np.tanh(self.scale * x)


def squashed(name):
    def make(config):
        env = gymnasium.make(name)
        return gymnasium.wrappers.TransformObservation(env, lambda x: Squash(3)(x.copy()), None)

    return make


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC"])
def test_a_filter_of_the_users_does_what_a_wrapper_would_and_stays_with_the_policy(name):
    options = {"model": {"fcnet_hiddens": [16], "fcnet_activation": "elu"}, "num_workers": 2, "horizon": 8}
    options |= {"evaluation_duration": 1, "train_batch_size": 16, "sgd_minibatch_size": 16}
    if name != "PPO":
        options |= {"learning_starts": 16, "timesteps_per_iteration": 24}
    wrapped = small(name, env=squashed(SMALL[name]["env"]), learner="torch", **options).build()
    filtered = small(name, observation_filter=lambda shape: Squash(3), evaluation_interval=1, **options).build()
    assert filtered.train()["hist_stats"] == wrapped.train()["hist_stats"]
    assert same_bits(weights(filtered), weights(wrapped))
    saved, loaded = filtered.save("saved"), Algorithm.from_checkpoint("saved")
    policy, size = covey.load_policy(saved), filtered.get_policy().observation_space.shape
    for raw in np.random.default_rng(0).normal(size=(10, *size)).astype(np.float32):
        expected = pytest.approx(wrapped.compute_single_action(Squash(3)(raw.copy()), explore=False), abs=1e-5)
        assert loaded.compute_single_action(raw, explore=False) == expected
        assert policy.act(raw) == expected
    assert comparable(loaded.train()) == comparable(filtered.train())
    for algorithm in (wrapped, filtered, loaded):
        algorithm.stop()


def test_the_model_sees_filtered_observations_in_acting_and_in_learning():
    seen = []

    class Noting(FullyConnectedNetwork):
        def forward(self, input_dict, state, seq_lens):
            seen.extend(input_dict["obs"][:, 0].tolist())
            return super().forward(input_dict, state, seq_lens)

    model = {"custom_model": Noting, "fcnet_hiddens": [4]}
    options = {"train_batch_size": 16, "sgd_minibatch_size": 16, "learner": "torch"}
    algorithm = tiny(Echo, model=model, observation_filter=lambda shape: np.negative, **options).build()
    algorithm.train()
    seen.clear()
    algorithm.train()
    algorithm.compute_single_action(np.array([20, 0]))
    assert set(seen) - {0} == {-20, *range(-8, 0)}
    algorithm.stop()


@pytest.mark.thorough
def test_rllibs_own_filter_is_coveys():
    expected, _ = trained(tiny(observation_filter="MeanStdFilter", observation_clip=1), 2)
    assert same_bits(trained(tiny(observation_filter=lambda shape: MeanStdFilter(shape, clip=1)), 2)[0], expected)


class Running(Filter):
    def __init__(self, shape):
        self.total = np.zeros(shape)

    def __call__(self, x, update=True):
        self.total += x
        return x


@pytest.mark.parametrize(
    ("name", "factory", "message"),
    [
        ("PPO", Running, "Running changes its own total"),
        ("PPO", lambda shape: lambda x: x + np.random.random(), "gives one observation different results"),
        ("PPO", lambda shape: lambda x: x[:2], r"turned the shape \(4,\) into \(2,\)"),
        ("TD3", lambda shape: Squash(1), "cannot reach the critics of TD3"),
    ],
)
def test_filters_that_could_mislead_are_refused(name, factory, message):
    with pytest.raises(ConfigError, match=message):
        small(name, observation_filter=factory).build()
