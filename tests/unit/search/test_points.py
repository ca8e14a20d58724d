"""A searcher's first points run as they were given, or are refused."""

from pathlib import Path

import pytest
from toy_trainables import CtrlC

from covey import ConfigError, tune
from covey.search.searchers.bayesopt import BayesOptSearch
from covey.search.searchers.hyperopt import HyperOptSearch
from covey.tune.search.optuna import OptunaSearch

pytestmark = pytest.mark.usefixtures("local_mode")


def configs(searcher, config=None, num_samples=1, **options):
    options |= {"metric": "loss", "mode": "min", "verbose": 0, "num_samples": num_samples}
    analysis = tune.run(lambda config: {"loss": config["x"]}, search_alg=searcher, config=config, **options)
    return [trial.config for trial in analysis.trials]


def defined(trial):
    if trial.suggest_categorical("kind", ["a", "b"]) == "b":
        trial.suggest_float("only_b", 0, 1)
    trial.suggest_float("overridden", 0, 1)
    return {"x": 10 ** trial.suggest_float("x", 0, 2), "fixed": 3, "overridden": 0.5}


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"fixed": 4}, "fixed=4, but the search space would make that 3"),
        ({"overridden": 0.1}, "overridden=0.1, but the search space would make that 0.5"),
        ({"kind": "a", "only_b": 0.1}, "sets only_b, but for that point"),
        ({"x": 5}, "x=5, which is outside"),
        ({"kind": "c"}, "'c' not in"),
    ],
)
def test_a_point_that_a_define_by_run_space_would_not_use_is_refused(point, message):
    with pytest.raises(ConfigError, match=message):
        configs(OptunaSearch(defined, points_to_evaluate=[point]))
    assert not Path("results").exists()


def test_a_define_by_run_point_is_in_the_terms_of_its_parameters():
    point = {"kind": "b", "only_b": 0.25, "x": 2, "fixed": 3}
    assert configs(OptunaSearch(defined, points_to_evaluate=[point])) == [point | {"x": 100, "overridden": 0.5}]


def test_a_resume_gives_optuna_its_own_parameters_and_not_what_the_space_made_of_them():
    whole, resumed = OptunaSearch(defined, seed=1), OptunaSearch(defined, seed=1)
    expected = configs(whole, num_samples=5)
    configs(OptunaSearch(defined, seed=1), num_samples=5, name="a", callbacks=[CtrlC(3)])
    assert configs(resumed, num_samples=5, name="a", resume=True) == expected
    assert [(t.params, t.value) for t in resumed.study.trials] == [(t.params, t.value) for t in whole.study.trials]


@pytest.mark.parametrize("searcher", [OptunaSearch, HyperOptSearch, BayesOptSearch])
def test_every_searcher_runs_a_point_as_given_or_refuses_it(searcher, capsys):
    space, point = {"x": tune.uniform(0, 1), "n": tune.qloguniform(10, 1000, 10), "c": 3}, {"x": 0.3, "n": 20, "c": 3}
    assert configs(searcher(points_to_evaluate=[point, point]), space) == [pytest.approx(point)]
    assert "leaves out 1 point" in capsys.readouterr().err
    for change in ({"c": 4}, {"unknown": 1}, {"x": 2}, {"n": 14}):
        with pytest.raises(ConfigError, match=f"points_to_evaluate (has|sets) {next(iter(change))}"):
            configs(searcher(points_to_evaluate=[point | change]), space)


def test_a_constant_in_a_searchers_own_space_reaches_the_trial():
    from hyperopt import hp

    for searcher in (
        BayesOptSearch({"x": (0, 1), "c": 3}, points_to_evaluate=[{"x": 0.5}]),
        HyperOptSearch({"x": hp.uniform("x", 0, 1), "c": 3}, points_to_evaluate=[{"x": 0.5}]),
    ):
        assert configs(searcher) == [{"x": 0.5, "c": 3}]


def test_a_known_reward_needs_a_whole_point():
    searcher = OptunaSearch(points_to_evaluate=[{"x": 0.5}], evaluated_rewards=[1])
    with pytest.raises(ConfigError, match="lacks y"):
        configs(searcher, {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)})
