"""`covey auto` against a clock that moves only when the env or the rule says that it took time."""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import covey
import covey.autotune.run
from covey.autotune import budget, space
from covey.autotune.course import Course
from covey.autotune.pacing import Pacing
from covey.autotune.steering import Steering
from covey.autotune.watching import Watcher
from covey.store import remote
from covey.store.experiment import StoredExperiment

pytestmark = pytest.mark.usefixtures("local_mode")


class Clock:
    now, steps = 0.0, 0

    @classmethod
    def read(cls):
        cls.now += 1e-7
        return cls.now


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    import covey.rllib.algorithms.ppo

    fake = SimpleNamespace(**vars(time) | {"monotonic": Clock.read, "perf_counter": Clock.read})
    for name, module in list(sys.modules.items()):
        if name.startswith(
            ("covey.autotune", "covey.evaluation", "covey.rl.", "covey.envs", "covey.experiment", "covey.diagnosis")
        ):
            if vars(module).get("time") is time:
                monkeypatch.setattr(module, "time", fake)
            if vars(module).get("perf_counter") is time.perf_counter:
                monkeypatch.setattr(module, "perf_counter", Clock.read)
    monkeypatch.setattr(Clock, "now", 0.0)
    monkeypatch.setattr(Clock, "steps", 0)
    # The report takes real time, and none on this clock.
    monkeypatch.setattr(covey.autotune.judging, "write_report", lambda stored: stored.folder)
    monkeypatch.setattr("covey.autotune.watching.load_charts", lambda: None)
    monkeypatch.setattr(space, "STEPS_FOR_PPO", 0)  # replay would take longer to test
    monkeypatch.setattr(space, "SLOW_SECONDS", float("inf"))


class Plant(gymnasium.Env):
    """Its episodes have `length` steps, and `later` ones once all its instances have taken 1,000 together."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, step=0.01, length=60, later=None, reset=0.0):
        self.step_seconds, self.reset_seconds, self.length, self.later = step, reset, length, later or length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        Clock.now += self.reset_seconds
        self.left = self.length if Clock.steps < 1000 else self.later
        return np.zeros(1, "f"), {}

    def step(self, action):
        Clock.now, Clock.steps, self.left = Clock.now + self.step_seconds, Clock.steps + 1, self.left - 1
        return np.zeros(1, "f"), float(action), self.left == 0, False, {"cost": 1.0}


def planner(seconds):
    def plan(observation):
        Clock.now += seconds
        return 1

    return plan


@pytest.mark.parametrize(
    ("env_config", "options"),
    [
        pytest.param({}, {}, id="slow env"),
        pytest.param({"length": 10}, {"baseline": planner(0.05)}, id="slow rule"),
        pytest.param({"length": 2}, {"baseline": planner(0.5)}, id="rule too slow to copy"),
        pytest.param({"length": 2, "later": 100}, {}, id="episodes lengthen"),
        pytest.param({"length": 2, "later": 10**9}, {}, id="episodes stop ending"),
        pytest.param({"length": 2, "later": 10**9}, {"horizon": 200}, id="episodes reach their limit"),
        pytest.param({"length": 5}, {"horizon": 10**5}, id="a limit that is never reached"),
        pytest.param({"length": 10, "step": 0.001, "reset": 0.2}, {}, id="slow reset"),
        pytest.param({"length": 10}, {"eval_env_config": {"length": 200}}, id="longer held-out episodes"),
    ],
)
def test_the_budget_is_used_and_kept(env_config, options):
    result = covey.auto(Plant, 60, env_config=env_config, verbose=0, **options)
    assert 48 < Clock.now <= 60
    assert len(result.evaluation.episodes) >= 2
    (trial,) = StoredExperiment(result.path).trials.values()
    assert sum(trial.values("timers/sample_time_ms").values()) > 24_000


def test_a_sum_is_what_auto_ranks_and_judges_by():
    goal = {
        "constraints": ["cost <= 2.5", "max(cost) <= 2"],
        "info_metrics": {"cost": "sum"},
        "name": "a",
        "verbose": 0,
    }
    result = covey.auto(Plant, 40, env_config={"length": 5}, metric="mean(cost)", mode="min", **goal)
    assert [finding.estimate.value for finding in result.evaluation.findings] == [5, 1]
    assert "It misses cost <= 2.5 with 5" in result.evaluation.verdict
    assert result.evaluation.means["cost"].value == 5
    (trial,) = StoredExperiment(result.path).trials.values()
    assert trial.checkpoints[-1].merit == pytest.approx((-1, 0, -1))
    with pytest.raises(covey.ConfigError, match="cannot go on with 'length'"):
        covey.auto(Plant, 10, metric="length", resume=True, **goal)
    assert "as sum(cost)" in covey.auto(Plant, 10, resume=True, name="a", verbose=0).evaluation.verdict


@pytest.mark.parametrize(
    ("length", "message"),
    [(150, "an episode of 150 steps took 1.5 s"), (10**6, r"no episode had ended after 20\d steps, which took 2")],
)
def test_a_refusal_quotes_what_was_measured(length, message):
    with pytest.raises(covey.ConfigError, match=message):
        covey.auto(Plant, 20, env_config={"length": length})


class Bet(gymnasium.Env):
    """Safe pays 1. Risky pays 3, or -50 one time in ten."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, scale, step, amounts):
        self.scale, self.step_seconds = scale, step
        self.action_space = gymnasium.spaces.Box(0, 1, (1,)) if amounts else gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, "f"), {}

    def step(self, action):
        Clock.now += self.step_seconds
        stake, risky = float(np.ravel(action)[0]), -50 if self.np_random.random() < 0.1 else 3
        return np.ones(1, "f"), self.scale * (stake * risky + 1 - stake), True, False, {}


@pytest.mark.thorough
@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("algorithm", "step", "amounts"),
    [("PPO", 4e-4, False), ("PPO", 4e-4, True), ("DQN", 0.01, False), ("SAC", 0.01, True)],
)
def test_auto_declines_a_bet_that_usually_wins_and_loses_on_average(monkeypatch, algorithm, step, amounts, scale):
    monkeypatch.setattr(space, "STEPS_FOR_PPO", 150_000)
    settings = {"scale": scale, "step": step, "amounts": amounts}
    result = covey.auto(Bet, 15 if algorithm == "PPO" else 40, env_config=settings, verbose=0)
    assert result.algorithm == algorithm
    assert np.ravel(covey.load_policy(result.checkpoint).act([1.0]))[0] < 0.25


def test_a_store_gets_the_verdict_and_another_machine_goes_on_from_it(monkeypatch):
    from pyarrow import fs

    store, connect = Path("store").absolute(), remote.connect
    store.mkdir()
    monkeypatch.setattr(remote, "connect", lambda address, *_: connect(store.as_posix(), fs.LocalFileSystem()))
    options = {"env_config": {"length": 5}, "storage_path": "mock://store", "name": "a", "verbose": 0}
    covey.auto(Plant, 20, **options)
    before = (store / "a/confirmation/evaluation.json").read_text()
    assert covey.load_policy(store / "a/best_policy").act([0.0]) in (0, 1)

    monkeypatch.setenv("COVEY_STORAGE_PATH", str(Path("second").absolute()))
    assert covey.auto(Plant, 20, resume=True, **options).path.is_relative_to(Path("second").absolute())
    assert (store / "a/confirmation/evaluation.json").read_text() != before


def test_compiling_counts_against_the_budget_but_never_gets_it_refused(monkeypatch, capsys):
    def compile_slowly(*kernels):
        Clock.now += 25

    monkeypatch.setattr(covey.autotune.opening, "ensure_compiled", compile_slowly)
    covey.auto(Plant, 20, env_config={"length": 5})
    assert "longer, to make up for compiling" in capsys.readouterr().out
    assert Clock.now < 25 + 20
    Clock.now = 0.0
    covey.auto(Plant, 50, env_config={"length": 5}, name="within")
    assert Clock.now <= 50


def test_a_round_is_given_up_when_it_would_eat_the_verdicts_time(monkeypatch):
    stops = []
    course = Course(100, 1, 200, 0.02, None, {})
    steering = Steering(course, ("evaluation/episode_reward_mean", "max"), [], Pacing(course))
    watcher = Watcher(steering, None, 0, "return", "")
    trial = SimpleNamespace(checkpoints=[SimpleNamespace(merit=(0, 1), iteration=1)], latest={"episode_reward_mean": 1})
    store = SimpleNamespace(trials={0: trial})
    watcher._run = SimpleNamespace(
        halt=None, running=[], store=store, stop=lambda *_, is_urgent: stops.append(Clock.now)
    )
    while not stops:
        Clock.now += 0.25
        watcher.on_tick()
    assert 100 - budget.CLOSING_SECONDS - 4 < stops[0] < 100 - 3
