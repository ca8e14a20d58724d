"""Simulators that own their loop, as envs."""

import random
import threading
import traceback

import greenlet
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env

import covey
from covey.common import notices
from covey.envs.observations import BadValueError


def simulation(function):
    spaces = {"observation_space": Box(0, 99, (1,)), "action_space": Discrete(3)}
    return type("Model", (covey.Simulation,), spaces | {"simulate": function})()


def seen(number):
    return np.float32([number])


@pytest.mark.parametrize("is_cut", [False, True])
def test_each_step_has_the_reward_time_and_info_that_followed_its_action(is_cut):
    log = []

    def model(self, agent):
        log.append(agent.act(seen(1), 100.0, time=5, info={"queue": 1}))
        log.append(agent.act(seen(2), 10.0, time=7.5, info={"queue": 2}))
        if is_cut:
            agent.truncate(seen(3), 1.0, time=7.5, info={"queue": 3})
        else:
            agent.terminate(1.0, time=7.5, info={"queue": 3})
        log.append("after the end")

    env = simulation(model)
    assert env.reset() == (1, {"queue": 1})
    assert env.step(2) == (2, 110.0, False, False, {"queue": 2, "step_duration": 2.5})
    assert env.step(0) == (3 if is_cut else 2, 1.0, not is_cut, is_cut, {"queue": 3, "step_duration": 0.0})
    assert log == [2, 0, "after the end"]
    with pytest.raises(covey.EnvError, match="no episode in progress"):
        env.step(0)
    assert env.play(lambda observation: int(observation[0])) == 111
    assert log[3:] == [1, 2, "after the end"]


def queue(self, agent):
    """Several SimPy processes ask at the same instants, and shrug off all errors."""

    def customer():
        while True:
            yield self.env.timeout(self.np_random.integers(2))
            try:
                agent.act(seen(self.np_random.uniform(0, 99)), random.random() * 0, time=self.env.now)
            except Exception:
                self.swallowed = True

    self.env, self.has_cleaned_up = simpy.Environment(), False
    try:
        for _ in range(3):
            self.env.process(customer())
        self.env.run(until=10)
        agent.truncate(seen(0), 0.0, time=self.env.now)
    finally:
        self.cleanups = getattr(self, "cleanups", 0) + 1
        self.np_random.random(), random.random(), np.random.random()


def test_it_passes_gymnasiums_checks():
    check_env(simulation(queue), skip_render_check=True)


def test_an_abandoned_episode_is_unwound_and_leaves_no_trace_on_the_next():
    env, threads = simulation(queue), threading.active_count()
    env.reset(seed=1), env.step(0)
    own, others = env.np_random.bit_generator.state, (random.getstate(), np.random.get_state())
    first = env.reset()[0], random.random(), np.random.random()
    assert env.cleanups == 1
    env.close()
    assert (env.cleanups, threading.active_count(), hasattr(env, "swallowed")) == (2, threads, False)

    fresh = simulation(queue)
    fresh.np_random.bit_generator.state = own
    random.setstate(others[0]), np.random.set_state(others[1])
    assert (fresh.reset()[0], random.random(), np.random.random()) == first


def test_a_loop_that_catches_everything_cannot_hang_a_close():
    def model(self, agent):
        while True:
            try:  # noqa: SIM105
                agent.act(seen(0))
            except BaseException:
                pass

    env = simulation(model)
    env.reset()
    with notices.collecting() as heard:
        env.close()
    assert "bare `except`" in heard[0].text


def test_an_exception_comes_out_of_step_with_the_users_line():
    def model(self, agent):
        return 1 / agent.act(seen(0))

    env = simulation(model)
    env.reset()
    with pytest.raises(ZeroDivisionError) as raised:
        env.step(0)
    assert traceback.extract_tb(raised.tb)[-1].line == "return 1 / agent.act(seen(0))"
    assert env.reset()[0] == 0


def test_a_simulator_may_ask_from_greenlets_of_its_own():
    def model(self, agent):
        self.actions = [greenlet.greenlet(agent.act).switch(seen(number)) for number in (1, 2)]
        agent.terminate(0.0)

    env = simulation(model)
    env.reset()  # this episode is abandoned inside such a greenlet
    assert env.play(lambda observation: int(observation[0])) == 0
    assert env.actions == [1, 2]


def test_episodes_without_a_decision_are_left_out_unless_all_are_so():
    def model(self, agent):
        self.runs += 1
        if self.runs == 3:
            agent.act(seen(self.runs))
        agent.terminate(5.0)

    env = simulation(model)
    env.runs = 0
    with notices.collecting() as heard:
        assert env.reset()[0] == 3
        with pytest.raises(covey.EnvError, match=r"100 times in a row without calling agent.act"):
            env.reset()
    assert "without a decision" in heard[0].text


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (lambda agent: None, "returned without ending its episode"),
        (lambda agent: agent.terminate(0.0), "only some calls"),
        (lambda agent: agent.terminate(0.0, time=1), "gone back from 2 to 1"),
        (lambda agent: agent.terminate(0.0, time=np.nan), "not a finite number"),
        (lambda agent: agent.terminate(np.nan, time=3), "reward is nan"),
        (lambda agent: agent.terminate(0.0, time=3, info={"step_duration": 1}), "which `time` sets"),
        (lambda agent: [agent.terminate(0.0, time=3), agent.act(seen(0), time=3)], "again after terminate"),
    ],
)
def test_a_slip_is_refused_even_if_the_model_catches_errors(rest, message):
    def model(self, agent):
        agent.act(seen(0), time=2)
        try:  # noqa: SIM105
            rest(agent)
        except Exception:
            pass

    with pytest.raises(BadValueError, match=message):
        simulation(model).play("random")


def test_metadata_of_its_own_does_not_switch_the_durations_off():
    class Drawn(covey.Simulation):
        metadata = {"render_modes": ["ansi"]}  # noqa: RUF012

    assert Drawn.metadata == {"render_modes": ["ansi"], "duration_key": "step_duration"}
    env = Drawn()
    env.metadata = {}
    with pytest.raises(covey.EnvError, match="replaced its metadata"):
        env.reset()
