import itertools
import math
import random

import numpy as np
import optuna
import pytest
from support import tiny
from toy_trainables import CtrlC, Grower

import covey
from covey import tune
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler
from covey.tune.search import BasicVariantGenerator, ConcurrencyLimiter, Searcher
from covey.tune.search.optuna import OptunaSearch

SPACE = {"x": tune.uniform(-10, 10), "inner": {"y": tune.uniform(-10, 10)}}


def bowl(config):
    return {"loss": (config["x"] - 3) ** 2 + (config["inner"]["y"] + 2) ** 2}


def run(searcher, samples, trainable=bowl, **options):
    np.random.seed(0)
    defaults = {"config": SPACE, "metric": "loss", "mode": "min", "verbose": 0, "raise_on_failed_trial": False}
    return tune.run(trainable, search_alg=searcher, num_samples=samples, **defaults | options)


def configs(analysis):
    return [trial.config for trial in analysis.trials]


def test_tpe_closes_in_where_random_search_does_not(local_mode):
    searcher = OptunaSearch()
    late = [np.median([t.metrics["loss"] for t in run(s, 60).trials[40:]]) for s in (searcher, "random")]
    assert late[0] < late[1] / 4
    assert searcher.study.best_params == pytest.approx({"x": 3, "inner/y": -2}, abs=1.5)


def test_failed_and_nan_trials_steer_the_search_away(local_mode):
    def cliff(config):
        if config["x"] < -4:
            raise RuntimeError("fell")
        return {"loss": math.nan} if config["x"] < 2 else bowl(config)

    analysis = run(OptunaSearch(), 60, cliff)
    assert sum(config["x"] < 2 for config in configs(analysis)[30:]) < 10  # at random, 18
    assert analysis.best_result["loss"] < 3


def test_every_kind_of_space_reaches_the_trial_as_it_was_written(local_mode):
    space = {
        "whole": tune.randint(1, 4),
        "stepped": tune.quniform(0.1, 0.5, 0.2),
        "log": tune.qlograndint(10, 1000, 10),
        "layers": tune.choice([[8], [8, 8]]),
        "function": tune.choice([math.sin, math.cos]),
        "derived": tune.sample_from(lambda spec: 2 * spec.config.whole),
    }
    found = configs(run(OptunaSearch(), 30, lambda config: {"loss": 0}, config=space))
    assert {config["whole"] for config in found} == {1, 2, 3}
    assert {config["stepped"] for config in found} == {0.2, 0.4}
    assert {config["function"] for config in found} == {math.sin, math.cos}
    assert all(c["log"] % 10 == 0 and c["layers"] in ([8], [8, 8]) and c["derived"] == 2 * c["whole"] for c in found)


def test_optunas_own_samplers_and_spaces(local_mode):
    grid = optuna.samplers.GridSampler({"x": [1.0, 3.0], "inner/y": [-2.0]})
    assert sorted(t.metrics["loss"] for t in run(OptunaSearch(sampler=grid), 2).trials) == [0, 4]
    distributions = {"x": optuna.distributions.IntDistribution(3, 3), "inner": {"y": tune.choice([-2])}}
    assert run(OptunaSearch(distributions), 1, config={}).best_result["loss"] == 0

    def define_by_run(trial):
        return {"inner": {"y": -trial.suggest_int("x", 2, 2)}}

    assert configs(run(OptunaSearch(define_by_run), 1, config={})) == [{"x": 2, "inner": {"y": -2}}]


def test_points_come_first_and_known_rewards_are_not_run_again(local_mode):
    points = [{"x": 3, "inner": {"y": -2}}, {"x": 1}]
    first, second, _ = configs(run(OptunaSearch(points_to_evaluate=points), 3))
    assert (first, second["x"]) == (points[0], 1)
    searcher = OptunaSearch(points_to_evaluate=points[:1], evaluated_rewards=[-5])
    assert points[0] not in configs(run(searcher, 2))
    assert (searcher.study.best_value, len(searcher.study.trials)) == (-5, 3)


def test_basic_points_count_as_samples_and_leave_other_grids_open(local_mode):
    space = {"a": tune.grid_search([1, 2]), "b": tune.uniform(0, 1)}
    searcher = BasicVariantGenerator([{"a": 7, "b": 7}, {"b": 9}], constant_grid_search=True, random_state=3)
    found = configs(run(searcher, 4, lambda config: {"loss": 0}, config=space))
    assert [config["a"] for config in found] == [7, 1, 2, 1, 2, 1, 2]
    b = [config["b"] for config in found]
    assert (b[:3], b[3], b[5]) == ([7, 9, 9], b[4], b[6])
    assert b[3] != b[5]


def test_a_point_may_use_another_spelling_of_an_option(local_mode):
    searcher = BasicVariantGenerator([{"num_epochs": 3, "model/fcnet_hiddens": [4]}])
    (trial,) = tune.run("PPO", config=tiny(), search_alg=searcher, stop={"training_iteration": 1}, verbose=0).trials
    assert (trial.config["num_sgd_iter"], trial.config["model"]["fcnet_hiddens"]) == (3, [4])


class Walker(Searcher):
    """Steps from the best point so far, and notes how many suggestions were open."""

    def __init__(self, most=1000):
        super().__init__()
        self.most, self.open, self.were_open, self.best, self.results = most, {}, [], (math.inf, 0.0), 0

    def suggest(self, trial_id):
        if len(self.were_open) == self.most:
            return Searcher.FINISHED
        self.were_open.append(len(self.open))
        self.open[trial_id] = self.best[1] + random.uniform(-1, 1)
        return {"x": self.open[trial_id], "inner/y": -2}

    def on_trial_result(self, trial_id, result):
        self.results += 1

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.best = min(self.best, (result[self.metric], self.open.pop(trial_id)))


@pytest.mark.system
def test_a_custom_searcher_is_asked_only_when_a_trial_can_start():
    analysis = run(walker := Walker(most=30), -1)
    assert (len(analysis.trials), walker.results, max(walker.were_open), walker.open) == (30, 30, 1, {})
    assert analysis.best_result["loss"] < 0.1


@pytest.mark.system
def test_the_limiter_holds_suggestions_back():
    covey.init(num_cpus=3)
    run(ConcurrencyLimiter(walker := Walker(), 2), 8)
    assert max(walker.were_open) == 1
    run(ConcurrencyLimiter(walker := Walker(), 2, batch=True), 8)
    assert walker.were_open == [0, 1] * 4


@pytest.mark.parametrize("make", [OptunaSearch, Walker])
def test_a_resumed_search_suggests_what_an_unbroken_one_does(make, local_mode):
    whole = configs(run(make(), 16))
    for _ in range(6):
        broken = run(make(), 16, name="broken", resume="AUTO", callbacks=[CtrlC(4)])
    assert configs(broken) == whole


def test_optuna_resumes_from_the_folder_alone_and_keeps_choices_of_code(local_mode):
    space = SPACE | {"sign": tune.choice([lambda: 1, lambda: -1])}

    def signed(config):
        tune.report(loss=0)
        tune.report(loss=config["sign"]())

    whole = run(OptunaSearch(), 8, signed, config=space)
    broken = run(OptunaSearch(), 8, signed, config=space, callbacks=[CtrlC(7)])
    resumed = tune.Tuner.restore(broken.experiment_path, signed, param_space=space, verbose=0).fit()
    assert [result.metrics["loss"] for result in resumed] == [trial.metrics["loss"] for trial in whole.trials]


def test_a_searcher_that_cannot_repeat_itself_is_not_told_of_points_that_it_did_not_suggest(local_mode, capsys):
    class Unseeded(Searcher):
        def __init__(self):
            self.told = []

        def suggest(self, trial_id):
            return {"x": np.random.default_rng().random()}

        def on_trial_complete(self, trial_id, result=None, error=False):
            self.told.append(error)

    run(Unseeded(), 5, name="again", callbacks=[CtrlC(3)])
    assert len(run(searcher := Unseeded(), 5, name="again", resume=True).trials) == 5
    assert searcher.told == [True] * 3 + [False] * 2
    assert "does not repeat its earlier suggestions" in capsys.readouterr().err


@pytest.mark.parametrize("scheduler", [ASHAScheduler(), HyperBandScheduler()])
@pytest.mark.system
def test_a_limited_searcher_and_a_scheduler_do_not_wait_for_each_other(scheduler):
    searcher = OptunaSearch()
    options = {
        "config": {"rate": tune.uniform(0, 1)},
        "metric": "score",
        "mode": "max",
        "stop": {"training_iteration": 9},
    }
    analysis = run(ConcurrencyLimiter(searcher, 3), 12, Grower, scheduler=scheduler, **options)
    assert sorted(t.value for t in searcher.study.trials) == sorted(t.metrics["score"] for t in analysis.trials)
    assert len({trial.metrics["training_iteration"] for trial in analysis.trials}) > 1


def test_a_searcher_without_end_stops_at_the_time_budget(local_mode):
    analysis = run(OptunaSearch(), -1, time_budget_s=0.5)
    assert {trial.status for trial in analysis.trials} == {"TERMINATED"}


def test_a_searcher_that_stays_silent_ends_the_run(local_mode, capsys):
    class Silent(Searcher):
        def suggest(self, trial_id):
            return None

    assert run(Silent(), 3).trials == []
    assert "suggests nothing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "space", "message"),
    [
        (OptunaSearch, {"x": tune.grid_search([1, 2])}, "Use tune.choice instead"),
        (OptunaSearch, {"x": tune.randn()}, "cannot search x, which is a randn"),
        (OptunaSearch, {"x": 1}, "nothing to search"),
        (lambda: OptunaSearch(SPACE), SPACE, "has its own space"),
        (lambda: OptunaSearch(points_to_evaluate=[{"x": 11}]), SPACE, "outside its search space"),
        (lambda: OptunaSearch(points_to_evaluate=[{"z": 1}]), SPACE, "sets z, but only"),
        (lambda: OptunaSearch(metric=["a", "b"]), SPACE, "one metric"),
        (lambda: "nevergrad", SPACE, "There are .*optuna"),
        (object, SPACE, "search_alg must be"),
    ],
)
def test_what_cannot_be_searched_is_refused_before_the_start(make, space, message, tmp_path):
    with pytest.raises(covey.ConfigError, match=message):
        run(make(), 2, config=space)
    assert not (tmp_path / "results").exists()


@pytest.mark.system
def test_a_change_of_capacity_does_not_make_a_searcher_run_ahead_of_max_concurrent_trials(monkeypatch):
    from covey.experiment import site
    from covey.placement.machine import Machine

    capacities = itertools.chain([Machine(2, 2**33)], itertools.repeat(Machine(4, 2**33)))
    monkeypatch.setattr(site._ThisMachine, "capacity", lambda self: next(capacities))
    walker = Walker()
    options = {"metric": "loss", "mode": "min", "num_samples": 4, "max_concurrent_trials": 1}
    tune.run(lambda config: {"loss": config["x"]}, search_alg=walker, **options)
    assert walker.were_open == [0, 0, 0, 0]
