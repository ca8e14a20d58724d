"""RLlib's ExternalEnv."""

import threading

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from in_process import execute, invoke
from support import QUICK, policy_trainer, small, write

import covey
from covey.rl.kernels.layout import REWARD
from covey.rllib.env.external_env import ExternalEnv


class Signs(ExternalEnv):
    """An episode has three numbers. Each pays 1, in two parts, if the action says whether it is positive."""

    runs = unwound = 0

    def __init__(self, config):
        super().__init__(Discrete(2), Box(-1, 1, (1,)))
        self.config, self.rng = config, np.random.default_rng(config.worker_index)

    def run(self):
        Signs.runs += 1
        try:
            for _ in range(self.config.get("threads", 1) - 1):
                threading.Thread(target=self.play, daemon=True).start()
            self.play()
        finally:
            Signs.unwound += 1

    def play(self):
        while True:
            episodes = [self.start_episode() for _ in range(self.config.get("interleaved", 1))]
            for episode in 3 * episodes:
                number = self.rng.uniform(-1, 1, 1).astype(np.float32)
                is_right = self.get_action(episode, number) == (number[0] > 0)
                self.log_returns(episode, 0.25 * is_right), self.log_returns(episode, 0.75 * is_right)
            for episode in episodes:
                self.end_episode(episode, number)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")  # pytest minds SystemExit
@pytest.mark.parametrize("env_config", [{"interleaved": 4}, {"threads": 3}])
def test_it_learns_from_episodes_that_are_open_at_once_and_ends_its_threads(env_config, local_mode):
    Signs.runs = Signs.unwound = 0
    algorithm = small("PPO", env=Signs, env_config=env_config, num_workers=2, gamma=0, **QUICK["PPO"]).build()
    results = [algorithm.train() for _ in range(12)]
    assert (results[-1]["episode_len_mean"], results[-1]["episode_reward_max"]) == (3, 3)
    assert results[-1]["episode_reward_mean"] > 2.6
    algorithm.stop()
    assert (Signs.runs, Signs.unwound) == (2, 2)  # no throw-away env was run


def test_a_script_for_ray_trains_evaluates_and_resumes_under_a_horizon(local_mode):
    source = """
import gymnasium as gym
from covey.rllib.algorithms.ppo import PPOConfig
from covey.rllib.env import ExternalEnv
from covey.tune.registry import register_env

class Serving(ExternalEnv):
    def __init__(self, env):
        ExternalEnv.__init__(self, env.action_space, env.observation_space)
        self.env = env

    def run(self):
        while True:
            episode, (observation, _), is_over = self.start_episode(), self.env.reset(seed=0), False
            for _ in range(6):
                observation, reward, *_ = self.env.step(self.get_action(episode, observation))
                self.log_returns(episode, reward)
            self.end_episode(episode, observation)

register_env("serving", lambda config: Serving(gym.make("CartPole-v1")))
config = PPOConfig().environment("serving").training(train_batch_size=120, sgd_minibatch_size=60, num_sgd_iter=1)
config = config.rollouts(num_rollout_workers=1, horizon=4).evaluation(evaluation_interval=1, evaluation_duration=4)
algorithm = config.build()
algorithm.train()
algorithm.restore(algorithm.save())
result = algorithm.train()
print([sorted(set(part["hist_stats"]["episode_reward"])) for part in (result, result["evaluation"])])
algorithm.stop()
"""
    assert execute(source).strip().endswith("[[2.0, 4.0], [2.0, 4.0]]")
    scanned = invoke("scan", write("a.py", source.replace("covey.", "ray.")))
    assert "log_action needs" in scanned


class Logging(ExternalEnv):
    """It takes an action of its own, which is also its reward."""

    def __init__(self, config):
        super().__init__(Box(0, 10, (1,)), Box(0, 1, (1,)))

    def run(self):
        while True:
            episode = self.start_episode()
            for amount in (1.0, 7.5, 10.0):
                self.log_action(episode, [0.5], [amount])
                self.log_returns(episode, amount)
            self.end_episode(episode, [0.5])


def test_replay_learns_from_logged_actions_and_the_others_refuse_them(local_mode):
    algorithm = small("SAC", env=Logging).build()
    algorithm.train()
    batch = policy_trainer(algorithm).buffer.batch
    assert set(batch.facts[REWARD]) == {1, 7.5, 10}
    np.testing.assert_allclose(5 + 5 * batch.actions[:, 0], batch.facts[REWARD], rtol=1e-6)
    with pytest.raises(covey.ConfigError, match="would not show what a policy does"):
        algorithm.evaluate()
    with pytest.raises(covey.ConfigError, match=r"log_action\). Only DQN"):
        small("PPO", env=Logging).build().train()


def decide(env, observation=(0.5,), reward=0.0):
    env.start_episode("one")
    for _ in range(2):
        env.get_action("one", observation)
        env.log_returns("one", reward)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (decide, r"run\(\) has returned"),
        (lambda env: decide(env) or 1 / 0, r"run\(\) raised ZeroDivisionError"),
        (lambda env: decide(env, reward=np.nan), "reward is nan"),
        (lambda env: decide(env, observation=[np.nan]), "observation.*nan"),
        (lambda env: env.get_action("other", [0.5]), "no open episode 'other'"),
        (lambda env: [env.start_episode("one") for _ in range(2)], "already open"),
        (lambda env: env.start_episode(training_enabled=False), "training_enabled=False is not supported"),
    ],
)
def test_a_fault_in_run_fails_the_training_by_name(run, message, local_mode):
    faulty = type("Faulty", (Signs,), {"run": run})
    with pytest.raises(covey.CoveyError, match=message):
        small("PPO", env=faulty, num_workers=0).build().train()


def test_evaluation_refuses_episodes_that_are_open_at_once(local_mode):
    algorithm = small("PPO", env=Signs, env_config={"interleaved": 2}, num_workers=0).build()
    with pytest.raises(covey.ConfigError, match="several episodes open at once"):
        algorithm.evaluate()
