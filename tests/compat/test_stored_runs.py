"""What each release stored opens whole, and goes on to where that release took it."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import stored_code
from safetensors.numpy import load_file
from stored_scripts import SCRIPTS, outcome, played, weights, weights_in
from support import assert_unbroken
from tiers import thorough_except

import covey
from covey import tune
from covey.report.confirmation import CheckpointConfirmation
from covey.rllib.algorithms import Algorithm
from covey.tune.registry import get_trainable_cls

TOLERANCE = 1e-4  # tight enough that a run fails without Adam's moments, or with another loss
RUNS = [(version, name) for version, scripts in SCRIPTS.items() for name in scripts]

pytestmark = pytest.mark.usefixtures("local_mode")


@functools.cache
def expected(version):
    return json.loads(Path(__file__).with_name(f"version_{version}").joinpath("expected.json").read_text())


def cases_by(ways, wanted=lambda version, name: True, one_in=1):
    """Every run goes on in each way. `make test` takes `one_in` so many runs, and the ways in turn."""
    names = [run for run in RUNS if wanted(*run)]
    every = [(*case, way) for case in names for way in ways]
    usual = [(*case, ways[at % len(ways)]) for at, case in enumerate(names[::one_in])]
    return pytest.mark.parametrize(("version", "name", "way"), thorough_except(usual, every))


def is_one_algorithm(version, name):
    return expected(version)[name]["play"] and name not in ("pbt", "optuna", "confirmation")


def unpacked(version, name):
    """The folder to look at, which for a confirmation is inside its search."""
    if name in SCRIPTS[version]:
        SCRIPTS[version][name].arguments()  # as its script does, this imports the code that it names
    shutil.unpack_archive(Path(__file__).with_name(f"version_{version}") / f"{name}.zip", name)
    return Path(name, "confirmation") if name == "confirmation" else Path(name)


def assert_same_outcome(found, stored):
    for trial, facts in zip(found, stored, strict=True):
        assert trial["scores"] == pytest.approx(facts["scores"], abs=1e-2)
        assert set(trial["checkpoints"]) >= set(facts["checkpoints"])  # later releases keep the best evaluated too
        assert [trial[key] for key in ("status", "parameters", "lineage")] == [
            facts[key] for key in ("status", "parameters", "lineage")
        ]


def assert_same_weights(found, version, name, trial):
    stored = load_file(Path(__file__).with_name(f"version_{version}") / f"{name}.safetensors")
    wanted = {key.partition("/")[2]: array for key, array in stored.items() if key.startswith(f"{trial}/")}
    assert found.keys() == wanted.keys()
    for key, array in wanted.items():
        np.testing.assert_allclose(found[key], array, 0, TOLERANCE, err_msg=key)


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_it_opens_whole_and_acts_as_it_did(version, name, capsys):
    folder, facts = unpacked(version, name), expected(version)[name]
    assert outcome(folder) == facts["stored"]
    env = SCRIPTS[version][name].arguments()["config"].get("env")
    for trial, steps in zip(tune.ExperimentAnalysis(folder).trials, facts["play"], strict=False):
        np.testing.assert_allclose(played(trial.checkpoint, env), steps, atol=1e-5)
    assert "covey:" not in capsys.readouterr().err


@cases_by(["its script", "its folder"])
def test_it_resumes_to_the_same_end(version, name, way, capsys):
    folder, script, facts = unpacked(version, name), SCRIPTS[version][name], expected(version)[name]
    if way == "its folder":
        trainable = script.arguments().get("run_or_experiment")
        tune.Tuner.restore(folder, trainable, verbose=0, trusted=name == "pickled_object").fit()
    elif name == "confirmation":
        verdict = script.run(name, ".", resume=True).confirm(2, 2, verbose=0).verdict
        assert verdict.startswith(facts["verdict"])
    else:
        script.run(name, ".", resume=True)
    found = outcome(folder)
    assert [trial["status"] for trial in found] == ["TERMINATED"] * len(facts["finished"])
    for trial, stored in zip(found, facts["stored"], strict=False):
        assert trial["scores"][: len(stored["scores"])] == stored["scores"]
    if not script.has_other_rules:
        # What Optuna suggests next depends on its own release.
        compared = len(facts["stored"]) if name == "optuna" else len(found)
        if name == "post_layers":  # its second trial had not begun, and torch no longer draws such a network's weights
            compared = 1
        assert_same_outcome(found[:compared], facts["finished"][:compared])
        for at, last in enumerate(weights(folder)[:compared]):
            assert_same_weights(last, version, name, at)
    for trial, ended in zip(tune.ExperimentAnalysis(folder).trials, found, strict=True):
        assert_unbroken(trial.path, len(ended["scores"]))
    assert "could not be restored" not in capsys.readouterr().err


@cases_by(["from_checkpoint", "restore"], is_one_algorithm, one_in=6)
def test_its_checkpoint_trains_on_alone_also_through_a_new_one(version, name, way):
    trial = tune.ExperimentAnalysis(unpacked(version, name)).trials[0]
    arguments = SCRIPTS[version][name].arguments()

    def opened(checkpoint):
        if way == "from_checkpoint":
            return Algorithm.from_checkpoint(checkpoint)
        config = arguments["config"]
        config = config | {"seed": 0} if isinstance(config, dict) else config.copy().update_from_dict({"seed": 0})
        algorithm = get_trainable_cls(arguments.get("run_or_experiment", "PPO"))(config)
        algorithm.restore(checkpoint)
        return algorithm

    algorithm = opened(trial.checkpoint)
    algorithm.train()
    algorithm = opened(algorithm.save())
    while algorithm.iteration < 5:
        algorithm.train()
    assert_same_weights(weights_in(algorithm.save()), version, name, 0)


def test_optuna_gets_its_study_back():
    from covey.tune.search.optuna import OptunaSearch

    searcher, first = OptunaSearch(seed=0), expected(1)["optuna"]["stored"][0]
    tune.Tuner.restore(unpacked(1, "optuna"), search_alg=searcher, verbose=0).fit()
    assert len(searcher.study.trials) == 3
    assert (searcher.study.trials[0].params, searcher.study.trials[0].value) == (
        first["parameters"],
        first["scores"][-1],
    )


def test_the_confirmation_of_an_old_search_keeps_its_network():
    tune.Tuner.restore(unpacked(1, "post_layers"), verbose=0).fit().confirm(1, 2, verbose=0)
    for folder in ("post_layers", "post_layers/confirmation"):
        for trial in tune.ExperimentAnalysis(folder).trials:
            state = json.loads(Path(trial.checkpoint, "state.json").read_text())
            described = state.get("policies", {}).get("default_policy", {}).get("description")
            body = described["body"] if described else state["blueprint"]["design"]
            assert body["post_activation"] == "relu"


def test_a_run_of_auto_opens_whole_and_gives_its_verdict_again():
    folder, facts = unpacked(2, "auto"), expected(2)["auto"]
    assert outcome(folder) == facts["stored"]
    for given in (folder, folder / "best_policy"):
        np.testing.assert_allclose(played(given, stored_code.Cart), facts["play"], atol=1e-5)
    assert CheckpointConfirmation(folder / "confirmation").evaluation.means["return"].value == facts["return"]


@pytest.mark.system  # it goes by the clock
def test_a_run_of_auto_goes_on():
    folder, stored = unpacked(2, "auto"), expected(2)["auto"]["stored"]
    rule = stored_code.towards_goal
    found = covey.auto(stored_code.Cart, "6s", baseline=rule, name="auto", storage_path=".", resume=True, verbose=0)
    scores = outcome(folder)[0]["scores"]
    assert len(scores) > len(stored[0]["scores"])
    assert scores[: len(stored[0]["scores"])] == stored[0]["scores"]
    assert found.evaluation.means["return"].value > -5  # random play gets -11
