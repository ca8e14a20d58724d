"""What the user's code sets on envs, and what callbacks in workers remember, survives a resume and a restart."""

import os
import threading
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import comparable, same_bits, tiny, weights

from covey import tune
from covey.envs.attributes import Fingerprint
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.env import MultiAgentEnv


class Course(gymnasium.Env):
    """Its settings show in rewards and observations. Its task hides in a closure, as it would in a simulator."""

    observation_space, action_space = Box(-1e6, 1e6, (1,)), Discrete(2)

    def __init__(self, config=None):
        self.config, self.price, self.bonus = dict(config or {}), 1.0, 0.0
        self.parts = [SimpleNamespace(weights=np.ones(2))]
        self.alias = self.parts[0].weights
        self.track, self.next_track = (lambda: 0), None
        self.set_task(0)

    def get_task(self):
        return self._task()

    def set_task(self, task):
        self._task = lambda: task

    def order_track(self, number):
        self.next_track = number

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.next_track is not None:
            number, self.next_track = self.next_track, None
            self.track = lambda: number
        self.time, self.position = 0, self.np_random.random()
        return np.array([self.position], np.float32), {}

    def step(self, action):
        self.time += 1
        if self.price > 1 and self.config.get("fault") and not Path("has failed").exists():
            Path("has failed").touch()
            if self.config["fault"] == "exit":
                os._exit(3)
            raise RuntimeError("it broke")
        reward = self.price + self.bonus + self.get_task() + self.alias.sum() + self.track()
        self.position += 0.01 * reward * action
        return np.array([self.position], np.float32), reward, self.time == self.config.get("length", 50), False, {}


class Pair(Course, MultiAgentEnv):
    def reset(self, *, seed=None, options=None):
        return dict.fromkeys("ab", super().reset(seed=seed)[0]), {}

    def step(self, actions):
        seen, reward, is_over, _, _ = super().step(actions["a"])
        return dict.fromkeys("ab", seen), dict.fromkeys("ab", reward), {"__all__": is_over}, {}, {}


def wrapped(config):
    return gymnasium.wrappers.OrderEnforcing(Course(config))


def course(env=Course, **options):
    return tiny(env, **{"num_workers": 0, "num_envs_per_worker": 2, "isolate_workers": False} | options)


def assert_resumes_exactly(config, capsys, between=lambda algorithm: None):
    first = config.build()
    for _ in range(3):
        first.train()
        between(first)
    resumed = config.build()
    resumed.restore(first.save())
    for _ in range(2):
        assert comparable(first.train()) == comparable(resumed.train())
    assert same_bits(weights(first), weights(resumed))
    assert "restored" not in (said := capsys.readouterr().err) and "not be exact" not in said


def next_task(result, env, context):
    return env.get_task() + 1


@pytest.mark.parametrize("env", [Course, wrapped, Pair])
@pytest.mark.parametrize("length", [50, 1000])
def test_a_task_that_changes_in_mid_episode(env, length, capsys):
    assert_resumes_exactly(course(env, env_task_fn=next_task, env_config={"length": length}), capsys)


def raise_price(env):
    env.unwrapped.price *= 2


def scale_weights(env):
    env.unwrapped.parts[0].weights *= 2


def lengthen(env):
    env.unwrapped.config["length"] = env.unwrapped.config.get("length", 50) + 7


@pytest.mark.parametrize("env", [wrapped, Pair])
@pytest.mark.parametrize("change", [raise_price, scale_weights, lengthen, lambda env: env.unwrapped.order_track(5)])
def test_what_foreach_env_sets(env, change, capsys):
    def between(algorithm):
        algorithm.workers.foreach_env(change)
        algorithm.evaluation_workers.foreach_env(change)

    assert_resumes_exactly(course(env, evaluation_interval=1, evaluation_duration=1), capsys, between)


class Adapting(DefaultCallbacks):
    def __init__(self):
        self.episodes, self.steps, self.lock = 0, 0, threading.Lock()

    def on_episode_start(self, *, episode, base_env, env_index, **kwargs):
        self.episodes += 1
        episode.user_data["number"] = self.episodes
        base_env.get_sub_environments()[env_index].price = float(self.episodes)
        base_env.get_sub_environments()[env_index].track = lambda: 1

    def on_episode_step(self, *, env, **kwargs):
        self.steps += 1
        env.bonus = float(self.steps // 37)

    def on_episode_end(self, *, episode, worker, **kwargs):
        worker.ended = getattr(worker, "ended", 0) + 1
        episode.custom_metrics |= {"number": episode.user_data["number"], "ended": worker.ended}
        for env in worker.envs:
            env.alias += 1


@pytest.mark.parametrize("env", [Course, Pair])
def test_callbacks_in_workers(env, capsys):
    assert_resumes_exactly(course(env, callbacks=Adapting, evaluation_interval=1, evaluation_duration=1), capsys)


class Curriculum(DefaultCallbacks):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        algorithm.workers.foreach_env(raise_price)
        algorithm.workers.foreach_env(lambda env: setattr(env, "bonus", 1.0))

    def on_train_result(self, *, algorithm, **kwargs):
        algorithm.workers.foreach_env(lambda env: setattr(env, "bonus", env.bonus + 1))


def test_on_algorithm_init_does_not_undo_a_resume(local_mode):
    def last_return(name, iterations):
        stop = {"training_iteration": iterations}
        found = tune.run("PPO", name, config=course(callbacks=Curriculum), stop=stop, resume="AUTO", verbose=0)
        return found.trials[0].last_result["hist_stats"]["episode_reward"]

    last_return("stopped", 1)
    assert last_return("stopped", 3) == last_return("whole", 3)


def test_a_resume_says_what_it_could_not_keep(capsys):
    first, resumed = course().build(), course().build()
    first.train()
    first.workers.foreach_env(lambda env: setattr(env, "track", lambda: 3))
    first.workers.foreach_env(lambda env: setattr(env, "api_key", "for-no-checkpoint"))
    resumed.restore(saved := first.save())
    resumed.train()
    assert "for-no-checkpoint" not in Path(saved, "state.json").read_text()
    assert "may not be exact: foreach_env or a callback had set api_key and track on Course" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["raise", pytest.param("exit", marks=pytest.mark.system)])
def test_a_restarted_env_keeps_what_was_set(fault):
    algorithm = course(env_config={"fault": fault}, isolate_workers=fault == "exit").build()
    algorithm.workers.foreach_env(raise_price)
    assert algorithm.train()["num_crashed_episodes"] == 1
    assert algorithm.workers.foreach_env(lambda env: env.price) == [[2, 2]]
    algorithm.stop()


def test_a_vector_env_keeps_what_was_set():
    config = course(lambda config: gymnasium.vector.SyncVectorEnv([Course, Course]))
    first, resumed = config.build(), config.build()
    first.train()
    first.workers.foreach_env(lambda vector: vector.set_attr("price", [2.0, 3.0]))
    resumed.restore(first.save())
    assert resumed.workers.foreach_env(lambda vector: vector.get_attr("price")) == [[(2, 3)]]


def test_a_large_state_of_an_env_is_kept():
    class Stocked(Course):
        stock = np.zeros(200_000)

        def reset(self, *, seed=None, options=None):
            self.stock = self.stock + 1
            return super().reset(seed=seed)

        def get_state(self):
            return self.stock

        def set_state(self, state):
            self.stock = state

    first, resumed = course(Stocked).build(), course(Stocked).build()
    first.train()
    resumed.restore(first.save())
    assert resumed.workers.foreach_env(lambda env: env.stock[-1]) == [[2, 2]]


def test_only_what_has_changed_is_found():
    env = wrapped({"sizes": {"small": 1}})
    env.unwrapped.odd = [float("nan"), np.zeros(3)]
    env.unwrapped.itself = env
    before = Fingerprint(env)
    env.action_space.sample()
    env.unwrapped.price = 1.0
    assert before.changes() == {}
    env.unwrapped.config["sizes"]["large"] = 2
    env.unwrapped.parts = []
    assert before.changes() == {
        ("env", "config", "sizes"): True,
        ("env", "parts"): False,
    }
