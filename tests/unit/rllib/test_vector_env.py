"""RLlib's VectorEnv, in its older and its newer signatures."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from support import comparable, same_bits, small, tiny, trained, weights

import covey
from covey.common.errors import CoveyError
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.env.vector_env import VectorEnv

pytestmark = pytest.mark.usefixtures("local_mode")


class Old(VectorEnv):
    """Env i pays i + 1 a step, for i + 2 steps. Only the first one's end is a time limit."""

    def __init__(self, config):
        super().__init__(Tuple([Box(0, 9, (1,)), Discrete(9)]), Discrete(2), config.get("size", 2))

    def vector_reset(self):
        self.steps = [0] * self.num_envs
        return [self.shown(index) for index in range(self.num_envs)]

    def shown(self, index):
        return np.full(1, self.steps[index], np.float32), index

    def reset_at(self, index):
        self.steps[index] = 0
        return self.shown(index)

    def vector_step(self, actions):
        assert type(actions) is list
        self.steps = [steps + 1 for steps in self.steps]
        envs = range(self.num_envs)
        infos = [{"TimeLimit.truncated": not index} for index in envs]
        return [*map(self.shown, envs)], [i + 1 for i in envs], [self.steps[i] == i + 2 for i in envs], infos

    def get_state(self):
        return self.steps

    def set_state(self, state):
        self.steps = state


class New(Old):
    def vector_reset(self, *, seeds=None, options=None):
        assert len(seeds) == self.num_envs
        return super().vector_reset(), [{}] * self.num_envs

    def reset_at(self, index=None, *, seed=None, options=None):
        return super().reset_at(index), {}

    def vector_step(self, actions):
        observations, rewards, dones, _ = super().vector_step(actions)
        return observations, rewards, [False, *dones[1:]], [dones[0]] + [False] * len(dones[1:]), [{}] * len(dones)


class Single(gymnasium.Env):
    """What one env of those is by itself."""

    observation_space, action_space = Tuple([Box(0, 9, (1,)), Discrete(9)]), Discrete(2)

    def __init__(self, config):
        self.index = config.vector_index

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return (np.zeros(1, np.float32), self.index), {}

    def step(self, action):
        self.steps += 1
        done, observation = self.steps == self.index + 2, (np.full(1, self.steps, np.float32), self.index)
        return observation, self.index + 1, done and self.index > 0, done and not self.index, {}


@pytest.mark.parametrize("env", [Old, New])
@pytest.mark.parametrize("options", [pytest.param({}, marks=pytest.mark.thorough), {"horizon": 2}])
def test_it_trains_as_its_envs_do_one_by_one(env, options):
    expected, (single,) = trained(tiny(Single, num_envs_per_worker=2, **options), 1)
    found, (result,) = trained(tiny(env, **options), 1)  # whose size no option gives
    assert same_bits(found, expected)
    assert result["hist_stats"] == single["hist_stats"]


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["DQN", "IMPALA"])
def test_a_vector_of_its_own_size_resumes_evaluates_and_acts(algorithm):
    first = small(algorithm, env=Old, env_config={"size": 3}, num_workers=2, evaluation_interval=1).build()
    assert first.train()["evaluation"]["episode_reward_mean"] == 2
    saved, expected = first.save("saved"), first.train()
    second = type(first).from_checkpoint(saved)
    assert comparable(second.train()) == comparable(expected)
    assert same_bits(weights(first), weights(second))
    assert set(expected["hist_stats"]["episode_reward"]) == {2, 6, 12}
    assert second.compute_single_action((np.zeros(1), 2)) in (0, 1)
    assert covey.evaluate(saved, episodes=2).means["return"].value == 2
    first.stop()
    second.stop()


def test_callbacks_and_foreach_env_get_the_sub_environments():
    class Note(DefaultCallbacks):
        def on_episode_end(self, *, episode, base_env, env_index, **others):
            assert base_env.vector_env.num_envs == 3
            env = base_env.get_sub_environments()[env_index]
            episode.custom_metrics[f"gravity_{env_index}"] = env.unwrapped.gravity

    def make_env(index):
        env = gymnasium.make("CartPole-v1", max_episode_steps=10)
        env.unwrapped.gravity = index
        return gymnasium.wrappers.TransformObservation(env, lambda x: {"x": x}, Dict(x=env.observation_space))

    config = tiny(lambda config: VectorEnv.vectorize_gym_envs(make_env, [make_env(0)], 3), callbacks=Note)
    algorithm = config.update_from_dict({"num_workers": 0}).build()
    metrics = algorithm.train()["custom_metrics"]
    assert [metrics[f"gravity_{index}_mean"] for index in range(3)] == [0, 1, 2]
    assert algorithm.workers.foreach_env(lambda env: env.unwrapped.gravity) == [[0, 1, 2]]
    assert same_bits(weights(algorithm), trained(config, 1)[0])  # so the seed reaches each env
    algorithm.stop()


@pytest.mark.thorough
def test_faults_are_named():
    class Short(Old):
        def vector_step(self, actions):
            return [], [], [], []

    with pytest.raises(CoveyError, match=r"vector_step\(\) returned \[\] instead of a list of 2 observations"):
        trained(tiny(Short), 1)
    with pytest.raises(CoveyError, match=r"have the sizes \[1, 2\]"):
        tiny(lambda config: Old({"size": config.worker_index})).build()
