"""no_done_at_end and soft_horizon, against returns that can be worked out by hand."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv
from support import comparable, same_bits, small, tiny, weights

import covey
from covey.common import notices
from covey.common.errors import CoveyError
from covey.rl.policy_gradient.trainer import OnPolicyTrainer
from covey.rllib.env import MultiAgentEnv
from covey.rllib.env.external_env import ExternalEnv
from covey.rllib.env.multi_agent_env import make_multi_agent
from covey.rllib.env.vector_env import VectorEnv

pytestmark = pytest.mark.usefixtures("local_mode")
SPACES = Box(-np.inf, np.inf, (1,)), Discrete(2)


class Counter(gymnasium.Env):
    """It shows its steps since the reset, and pays that number. "end" is the step at which it is terminated."""

    observation_space, action_space = SPACES

    def __init__(self, config=None):
        self.end = (config or {}).get("end")

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), float(self.steps), self.steps == self.end, False, {}


class Counters(MultiAgentEnv):
    observation_space, action_space = SPACES

    def __init__(self, config=None):
        self.counter = Counter(config)

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys("ab", self.counter.reset()[0]), {}

    def step(self, actions):
        observation, reward, done, _, _ = self.counter.step(None)
        return dict.fromkeys("ab", observation), dict.fromkeys("ab", reward), {"a": done, "__all__": done}, {}, {}


def vector(config):
    return VectorEnv.vectorize_gym_envs(lambda index: Counter(config), num_envs=1)


class External(ExternalEnv):
    def __init__(self, config):
        super().__init__(*SPACES[::-1])
        self.counter = Counter(config)

    def run(self):
        while True:
            episode, done, (observation, _) = self.start_episode(), False, self.counter.reset()
            while not done:
                observation, reward, done, _, _ = self.counter.step(self.get_action(episode, observation))
                self.log_returns(episode, reward)
            self.end_episode(episode, observation)


def future_value(steps):
    return 100.0 + steps


@pytest.fixture
def first_batch(monkeypatch):
    """Trains on six steps, with a critic that says `future_value`. Gives (observation, value target) for each row."""
    rows, original = [], OnPolicyTrainer._generalised

    def generalised(self, experience, values):
        estimates = original(self, experience, values)
        rows.extend(zip(experience.observations[:, 0].tolist(), estimates.targets.tolist(), strict=True))
        return estimates

    monkeypatch.setattr(OnPolicyTrainer, "_values", lambda self, seen: future_value(seen[:, 0]))
    monkeypatch.setattr(OnPolicyTrainer, "_generalised", generalised)

    def train(env, **options):
        algorithm = small("A2C", env=env, num_workers=0, gamma=0.5, **options)
        algorithm = algorithm.training(train_batch_size=6, rollout_fragment_length=6, timesteps_per_iteration=6).build()
        result = algorithm.train()
        algorithm.stop()
        return sorted(rows), result

    return train


def targets(first, last, goes_on):
    """Of an episode from the observation `first` to `last`."""
    value = future_value(last) if goes_on else 0.0
    for steps in reversed(range(first, last)):
        value = steps + 1 + 0.5 * value
        yield steps, pytest.approx(value)


CUT, ENDED = True, False


@pytest.mark.parametrize("env", [Counter, Counters, vector, External])
@pytest.mark.parametrize(
    ("options", "episodes"),
    [
        ({"env_config": {"end": 3}}, [(0, 3, ENDED)] * 2),
        ({"env_config": {"end": 3}, "no_done_at_end": True}, [(0, 3, CUT)] * 2),
        ({"horizon": 3, "soft_horizon": True}, [(0, 3, CUT), (3, 6, CUT)]),
        ({"horizon": 3, "soft_horizon": True, "env_config": {"end": 3}}, [(0, 3, ENDED)] * 2),
        ({"horizon": 2, "soft_horizon": True, "env_config": {"end": 4}}, [(0, 2, CUT), (2, 4, ENDED), (0, 2, CUT)]),
        (
            {"horizon": 2, "soft_horizon": True, "no_done_at_end": True, "env_config": {"end": 4}},
            [(0, 2, CUT), (2, 4, CUT), (0, 2, CUT)],
        ),
    ],
)
def test_value_targets_follow_how_episodes_end(env, options, episodes, first_batch):
    rows, result = first_batch(env, **options)
    agents = 2 if env is Counters else 1
    expected = [row for episode in episodes * agents for row in targets(*episode)]
    assert rows == sorted(expected, key=lambda row: row[0])
    returns = [agents * sum(range(first + 1, last + 1)) for first, last, _ in episodes]
    assert result["hist_stats"]["episode_reward"] == returns


def test_the_envs_own_time_limit_still_resets_it():
    gymnasium.register("LimitedCounter-v0", Counter, max_episode_steps=5)
    config = tiny("LimitedCounter-v0", num_workers=0, horizon=2, soft_horizon=True, evaluation_duration=4)
    algorithm = config.build()
    assert algorithm.train()["hist_stats"]["episode_reward"][:6] == [3, 7, 5] * 2
    assert [algorithm.evaluate()["hist_stats"]["episode_reward"] for _ in range(2)] == [[3, 7, 5, 3]] * 2
    algorithm.stop()


@pytest.mark.thorough
def test_q_values_go_on_past_the_end():
    class OneStep(Counter):
        def step(self, action):
            return np.zeros(1, np.float32), 1.0, True, False, {}

    options = {"gamma": 0.5, "lr": 0.02, "target_network_update_freq": 10, "timesteps_per_iteration": 800}
    algorithm = small("DQN", env=OneStep, no_done_at_end=True, **options).build()
    algorithm.train()
    assert covey.load_policy(algorithm.save("saved")).q_values(np.zeros(1)) == pytest.approx([2, 2], abs=0.1)
    algorithm.stop()


class Turns(AECEnv):
    """Each move pays both players 1."""

    metadata, possible_agents = {}, ("a", "b")

    def observation_space(self, agent):
        return SPACES[0]

    def action_space(self, agent):
        return SPACES[1]

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.infos = ["a", "b"], "a", {"a": {}, "b": {}}
        self.rewards, self._cumulative_rewards = {"a": 1, "b": 1}, {"a": 0, "b": 0}
        self.terminations = self.truncations = {"a": False, "b": False}

    def step(self, action):
        self._cumulative_rewards[self.agent_selection] = 0
        self._accumulate_rewards()
        self.agent_selection = "b" if self.agent_selection == "a" else "a"


@pytest.mark.parametrize("horizon", [pytest.param(1, marks=pytest.mark.thorough), 3])
def test_an_agent_between_its_turns_is_paid_once(horizon):
    algorithm = tiny(Turns, num_workers=0, horizon=horizon, soft_horizon=True).build()
    assert set(algorithm.train()["hist_stats"]["episode_reward"]) == {2 * horizon}
    algorithm.stop()


class Walk(Counter):
    """It depends on every action, and on NumPy's global generator."""

    def reset(self, *, seed=None, options=None):
        self.place = np.random.normal(size=1)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = 0.99 * self.place + action - np.random.random()
        return self.place.astype(np.float32), -abs(self.place.item()), False, False, {}


class SavedWalk(Walk):
    def get_state(self):
        return self.place

    def set_state(self, state):
        self.place = state


def resumed(config):
    """Whether a resumed run is the same as an unbroken one, and its notices."""
    first = config.build()
    first.train()
    saved, expected = first.save("saved"), first.train()
    with notices.collecting() as told:
        second = type(first).from_checkpoint(saved, env=config.env)
        is_same = comparable(second.train()) == comparable(expected) and same_bits(weights(first), weights(second))
    first.stop()
    second.stop()
    return is_same, " ".join(notice.text for notice in told)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (Walk, {"horizon": 8}),
        pytest.param(SavedWalk, {"horizon": 10, "max_replay_steps": 20}, marks=pytest.mark.thorough),
        pytest.param("Pendulum-v1", {"horizon": 7, "num_envs_per_worker": 2}, marks=pytest.mark.thorough),
        pytest.param(
            make_multi_agent("CartPole-v1"), {"horizon": 5, "env_config": {"num_agents": 2}}, marks=pytest.mark.thorough
        ),
    ],
)
def test_a_resume_under_a_soft_horizon_is_exact(env, options):
    is_same, told = resumed(tiny(env, soft_horizon=True, no_done_at_end=True, evaluation_interval=1, **options))
    assert is_same
    assert "could not be restored" not in told


@pytest.mark.thorough
def test_a_resume_says_when_the_env_has_run_too_long_to_replay():
    is_same, told = resumed(tiny(Walk, horizon=8, soft_horizon=True, max_replay_steps=20))
    assert not is_same
    assert "more than max_replay_steps without a reset" in told


def test_where_the_options_cannot_apply_that_is_said():
    with notices.collecting() as told:
        tiny(Counter, soft_horizon=True).build().stop()
    assert "soft_horizon has no effect, since there is no horizon." in [notice.text for notice in told]
    with pytest.raises(CoveyError, match="soft_horizon cannot end"):
        tiny(lambda config: gymnasium.vector.SyncVectorEnv([Counter]), horizon=3, soft_horizon=True).build()
