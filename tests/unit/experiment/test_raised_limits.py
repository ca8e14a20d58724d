"""A trial that a limit ended goes on when a resume raises that limit."""

import time
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from support import assert_unbroken, rows_of, write
from tiers import thorough
from toy_trainables import Grower

from covey import tune
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, PopulationBasedTraining
from covey.tune.stopper import MaximumIterationStopper, TimeoutStopper

pytestmark = pytest.mark.usefixtures("local_mode")


class Stalls(Grower):
    """Its second iteration outlasts any small budget, once."""

    def step(self):
        if self.iteration == 1 and not Path("stalled").exists():
            Path("stalled").touch()
            time.sleep(0.6)
        return super().step()


def run(trainable=Stalls, **options):
    options = {"stop": {"training_iteration": 5}, "num_samples": 2, "verbose": 0} | options
    return tune.run(trainable, "run", config={"rate": 1}, resume="AUTO", metric="score", mode="max", **options)


def assert_all_reach(analysis, iterations):
    assert [trial.metrics["score"] for trial in analysis.trials] == [iterations] * 2
    for trial in analysis.trials:
        assert_unbroken(trial.path, iterations)


@pytest.mark.parametrize("more", [100, None])
def test_more_time_trains_on_and_the_same_time_says_why_not(more, capsys):
    cut = run(time_budget_s=0.5).trials[0].metrics["score"]
    assert cut < 5
    assert run(time_budget_s=0.5).trials[0].metrics["score"] == cut
    assert "To go on, raise it" in capsys.readouterr().err
    assert_all_reach(run(time_budget_s=more), 5)


@pytest.mark.parametrize(
    "scheduler",
    [
        thorough(ASHAScheduler(reduction_factor=2)),
        HyperBandScheduler(reduction_factor=2),
        PopulationBasedTraining(
            "training_iteration", perturbation_interval=2, hyperparam_mutations={"rate": [1, 2, 3, 4]}, synch=True
        ),
    ],
    ids=lambda scheduler: type(scheduler).__name__,
)
def test_wherever_the_time_ran_out_more_of_it_ends_as_if_it_had_not(scheduler, monkeypatch):
    class Clock(tune.Callback):
        """An hour passes with each result."""

        now, strftime = 0, time.strftime

        def on_trial_result(self, **info):
            Clock.now += 1

        monotonic = staticmethod(lambda: time.monotonic() + 3600 * Clock.now)

    def scores(name, hours):
        np.random.seed(0)
        Clock.now = 0
        options = {"stop": {"training_iteration": 5}, "metric": "score", "mode": "max", "resume": "AUTO", "verbose": 0}
        options |= {"scheduler": scheduler, "time_budget_s": 3600 * hours, "callbacks": [Clock()]}
        analysis = tune.run(Grower, name, config={"rate": tune.grid_search([3, 1, 4, 2, 1.5])}, **options)
        return [[row["score"] for row in rows_of(trial.path)] for trial in analysis.trials]

    monkeypatch.setattr("covey.experiment.run.time", Clock)
    expected = scores("whole", 100)
    for hours in range(1, sum(map(len, expected)) - 1):
        assert scores(f"cut{hours}", hours) != expected
        assert scores(f"cut{hours}", 100) == expected, hours


def test_restore_takes_more_time():
    path = run(time_budget_s=0.5).experiment_path
    assert [result.metrics["score"] for result in tune.Tuner.restore(path, Stalls, time_budget_s=100).fit()] == [5, 5]


def test_the_command_takes_more_time():
    text = (
        "a: {run: PPO, env: CartPole-v1, time_budget_s: 0.001, stop: {training_iteration: 2}, config: {num_epochs: 1}}"
    )
    invoke("tune", write("a.yaml", text))
    invoke("resume", "results/a", "--time-budget-s", 100)
    assert_unbroken(next(Path("results/a").glob("PPO*")), 2)


def test_a_longer_timeout_stopper_trains_on():
    assert run(stop=[TimeoutStopper(0.5), MaximumIterationStopper(5)]).trials[0].metrics["score"] < 5
    assert_all_reach(run(stop=[TimeoutStopper(100), MaximumIterationStopper(5)]), 5)


@pytest.mark.parametrize(
    "limit",
    [
        lambda n: {"stop": {"score": n}},
        lambda n: {"stop": MaximumIterationStopper(n)},
        lambda n: {"stop": lambda trial_id, result: result["score"] >= n},
        lambda n: {"stop": None, "scheduler": ASHAScheduler(max_t=n, grace_period=3)},
    ],
    ids=["dict", "stopper", "function", "max_t"],
)
def test_a_higher_rule_trains_on_and_the_same_one_does_not(limit):
    for iterations in (3, 3, 6):
        assert_all_reach(run(Grower, **limit(iterations)), iterations)


def test_more_failures_give_a_failed_trial_another_try():
    class FailsTwice(Grower):
        def step(self):
            if (count := len(list(Path(self.logdir).glob("failed-*")))) < 2:
                Path(self.logdir, f"failed-{count}").touch()
                raise RuntimeError("not yet")
            return super().step()

    for _ in range(2):
        assert {trial.status for trial in run(FailsTwice, raise_on_failed_trial=False).trials} == {"ERROR"}
    assert_all_reach(run(FailsTwice, max_failures=2), 5)
