"""A search that goes on from a saved searcher, a ConfigSpace for TuneBOHB, and a metric without a mode."""

import json
import pickle
from pathlib import Path

import pytest

from covey import tune
from covey.common.errors import ConfigError, StorageError
from covey.tune.schedulers import ASHAScheduler
from covey.tune.search import BayesOptSearch, ConcurrencyLimiter, HyperOptSearch, OptunaSearch, Searcher, TuneBOHB

pytestmark = pytest.mark.usefixtures("local_mode")
SPACE = {"x": tune.uniform(-2, 2), "inner": {"y": tune.loguniform(0.1, 2)}}
GOAL = {"metric": "loss", "mode": "min"}
SEARCHERS = [
    pytest.param(lambda: OptunaSearch(seed=0), 11, id="optuna"),
    pytest.param(lambda: HyperOptSearch(None, n_initial_points=3, random_state_seed=0), 4, marks=pytest.mark.thorough),
    pytest.param(lambda: BayesOptSearch(random_search_steps=3), 4, marks=pytest.mark.thorough),
]


def bowl(config):
    return {"loss": (config["x"] - 1) ** 2}


def search(searcher, samples, function=bowl, **options):
    return tune.run(function, search_alg=searcher, num_samples=samples, max_concurrent_trials=1, verbose=0, **options)


def xs(analysis):
    return [trial.config["x"] for trial in analysis.trials]


@pytest.mark.parametrize(("make", "samples"), SEARCHERS)
def test_a_restored_searcher_suggests_what_an_unbroken_one_would(make, samples):
    """The split lies past the random start, so the suggestions depend on the restored scores."""
    whole = xs(search(make(), samples + 2, config=SPACE, **GOAL))
    first, second = ConcurrencyLimiter(make(), 1), make()
    search(first, samples, config=SPACE, **GOAL)
    first.save("searcher.pkl")
    second.restore("searcher.pkl")
    assert xs(search(second, 2)) == pytest.approx(whole[samples:])  # it brings its space and its goal
    assert len(second.get_state()["evaluated"]) == samples + 2


def test_a_runs_folder_restores_its_searcher_and_a_resume_counts_nothing_twice():
    points = [{"x": 0.5, "inner": {"y": 1.0}}]
    first = search(OptunaSearch(points_to_evaluate=points), 2, config=SPACE, **GOAL)
    searcher = OptunaSearch(points_to_evaluate=points)
    searcher.restore_from_dir(first.experiment_path)
    second = search(searcher, 1, name="second")
    assert xs(second) != [0.5]
    searcher = OptunaSearch(points_to_evaluate=points)
    searcher.restore_from_dir(second.experiment_path)
    resumed = search(searcher, 2, name="second", resume=True)
    assert [trial.params["x"] for trial in searcher.study.trials] == xs(first) + xs(resumed)


def test_a_folder_restores_the_results_that_came_after_the_searchers_file():
    first = search(OptunaSearch(), 1, config=SPACE, name="longer", **GOAL)
    (file,) = Path(first.experiment_path).glob("searcher-state-*")
    stale = file.read_bytes()
    longer = search(OptunaSearch(), 2, config=SPACE, name="longer", resume=True, **GOAL)
    file.write_bytes(stale)
    (searcher := OptunaSearch()).restore_from_dir(file.parent)
    scores = [point["score"] for point in searcher.get_state()["evaluated"]]
    assert scores == [trial.last_result["loss"] for trial in longer.trials]


def test_earlier_results_that_do_not_fit_are_not_taken_in_silence(capsys):
    searcher = OptunaSearch()
    for x in (0.5, 5):
        searcher.add_evaluated_point({"x": x, "epochs": 3}, x)
    search(searcher, 1, config={"x": tune.uniform(0, 1)}, **GOAL)
    assert (searcher.study.trials[0].params, len(searcher.study.trials)) == ({"x": 0.5}, 2)
    assert "leaves out 1 earlier result of 2" in "".join(capsys.readouterr())
    searcher.set_state(searcher.get_state())
    with pytest.raises(ConfigError, match="has no value for z"):
        search(searcher, 1, config={"z": tune.uniform(0, 1)}, **GOAL)
    with pytest.raises(ConfigError, match="scores are of loss, but this run searches by accuracy"):
        search(searcher, 1, metric="accuracy", mode="max")
    Path("rays.pkl").write_bytes(pickle.dumps({"_space": None}))
    with pytest.raises(StorageError, match="Ray's files are pickles"):
        searcher.restore("rays.pkl")


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["classes", "nested", "defined"])
def test_points_that_json_cannot_tell_are_restored_too(kind):
    from hyperopt import hp

    nested = {"x": hp.uniform("x", 0, 1), "net": hp.choice("net", [{"wide": hp.uniform("w", 0, 1)}, {"deep": 2}])}
    make, config = {
        "classes": (OptunaSearch, {"x": tune.uniform(0, 1), "kind": tune.choice([int, float])}),
        "nested": (lambda: HyperOptSearch(nested), {}),
        "defined": (lambda: OptunaSearch(lambda trial: {"x": 10 ** trial.suggest_float("x", -2, -1)}), {}),
    }[kind]
    folder = search(make(), 4, config=config, **GOAL).experiment_path
    (searcher := make()).restore_from_dir(folder)
    search(searcher, 1, config=config)
    assert len(searcher._known) == 4


def test_a_searcher_of_the_users_is_saved_by_its_own_methods():
    class Counting(Searcher):
        count = 0

        def suggest(self, trial_id):
            self.count += 1
            return {"x": self.count}

    class Saved(Counting):
        def save(self, checkpoint_path):
            Path(checkpoint_path).write_text(json.dumps(self.count))

        def restore(self, checkpoint_path):
            self.count = json.loads(Path(checkpoint_path).read_text())

    with pytest.raises(ConfigError, match="Counting does not define save"):
        Counting().save("file")
    first, searcher = search(Saved(), 2, **GOAL), Saved()
    searcher.restore_from_dir(first.experiment_path)
    assert xs(search(searcher, 1, **GOAL)) == [3]
    (told := OptunaSearch()).add_evaluated_trials(first, "loss")
    assert [point["score"] for point in told.get_state()["evaluated"]] == [0, 1]


@pytest.mark.thorough
@pytest.mark.parametrize("has_conditions", [False, True])
def test_every_suggestion_is_valid_in_its_config_space(has_conditions):
    import ConfigSpace as cs

    space = cs.ConfigurationSpace({"x": (0.0, 2.0), "layers": (1, 2), "solver": ["sgd", "adam"], "fixed": "same"})
    space.add(cs.Float("lr", (1e-6, 1), log=True), cs.OrdinalHyperparameter("width", [8, 16]))
    if has_conditions:
        space.add(cs.EqualsCondition(space["lr"], space["solver"], "sgd"))
        wide, deep = cs.LessThanCondition(space["width"], space["lr"], 1e-3), space["layers"]
        space.add(cs.OrConjunction(wide, cs.EqualsCondition(space["width"], deep, 2)))
    configs = [trial.config for trial in search(TuneBOHB(space, seed=0, **GOAL), 14).trials]
    for config in configs:
        cs.Configuration(space, json.loads(json.dumps(config))).check_valid_configuration()
    assert {config["layers"] for config in configs} == {1, 2}
    assert {"lr" in config for config in configs} == {True, not has_conditions}
    assert min(config.get("lr", 1) for config in configs) < 1e-3
    space.add(cs.ForbiddenEqualsClause(space["solver"], "adam"))
    with pytest.raises(ConfigError, match="no forbidden clause"):
        TuneBOHB(space)


def test_a_metric_without_a_mode_runs_and_no_direction_is_guessed():
    def tuner(**options):
        settings = tune.TuneConfig(metric="loss", **options)
        space = {"x": tune.grid_search([1, 3])}
        return tune.Tuner(bowl, param_space=space, tune_config=settings, run_config=tune.RunConfig(verbose=0))

    assert "none is picked" in str(tuner().plan())
    results = tuner().fit()
    assert [results.get_best_result(mode=mode).config["x"] for mode in ("min", "max")] == [1, 3]
    for needs_one in (results.get_best_result, results.confirm, tuner(scheduler="asha").fit):
        with pytest.raises(ConfigError, match="No mode says whether a higher or a lower loss is better"):
            needs_one()
    with pytest.raises(ConfigError, match="need a metric and a mode"):
        tuner(constraints="cost <= 1")
    assert "loss is lowest" in str(tuner(scheduler=ASHAScheduler(mode="min")).plan())
