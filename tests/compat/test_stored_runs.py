"""What the first release stored opens whole, and goes on to where that release took it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from stored_scripts import SCRIPTS, Script, outcome, played, weights
from support import assert_unbroken

import covey
from covey import tune

STORED = Path(__file__).parent / "version_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
PPO_RUNS = [name for name in SCRIPTS if EXPECTED[name]["play"]]
TORCH_TOLERANCE = 1e-4  # tight enough that every torch run fails without Adam's moments

pytestmark = pytest.mark.usefixtures("local_mode")


def unpacked(name):
    """The folder to look at, which for a confirmation is inside its search."""
    SCRIPTS[name].arguments()  # as its script does, this imports the code that it names
    shutil.unpack_archive(STORED / f"{name}.zip", name)
    return Path(name, "confirmation") if name == "confirmation" else Path(name)


def assert_same_outcome(found, expected, script: Script):
    if script.uses_torch:
        expected = [trial | {"scores": pytest.approx(trial["scores"], abs=1e-2)} for trial in expected]
    assert found == expected


def assert_same_weights(found, name, trial):
    stored = load_file(STORED / f"{name}.safetensors")
    expected = {key.partition("/")[2]: array for key, array in stored.items() if key.startswith(f"{trial}/")}
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, 0, TORCH_TOLERANCE if SCRIPTS[name].uses_torch else 0)


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_opens_whole_and_acts_as_it_did(name, capsys):
    folder = unpacked(name)
    assert outcome(folder) == EXPECTED[name]["stored"]
    env = SCRIPTS[name].arguments()["config"].get("env")
    for trial, steps in zip(tune.ExperimentAnalysis(folder).trials, EXPECTED[name]["play"], strict=False):
        np.testing.assert_allclose(played(trial.checkpoint, env), steps, atol=1e-5)
    assert "covey:" not in capsys.readouterr().err


@pytest.mark.parametrize("way", ["its script", "its folder"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_it_resumes_to_the_same_end(name, way, capsys):
    folder, script, expected = unpacked(name), SCRIPTS[name], EXPECTED[name]["finished"]
    if way == "its folder":
        tune.Tuner.restore(folder, script.arguments().get("run_or_experiment"), verbose=0).fit()
    elif name == "confirmation":
        verdict = script.run(name, ".", resume=True).confirm(2, 2, verbose=0).verdict
        assert verdict.startswith(EXPECTED[name]["verdict"])
    else:
        script.run(name, ".", resume=True)
    found = outcome(folder)
    assert len(found) == len(expected)
    # What Optuna suggests next depends on its own release.
    compared = len(EXPECTED[name]["stored"]) if name == "optuna" else len(expected)
    assert_same_outcome(found[:compared], expected[:compared], script)
    for at, last in enumerate(weights(folder)[:compared]):
        assert_same_weights(last, name, at)
    for trial, facts in zip(tune.ExperimentAnalysis(folder).trials, expected, strict=True):
        assert_unbroken(trial.path, len(facts["scores"]))
    assert "could not be restored" not in capsys.readouterr().err


@pytest.mark.parametrize("way", ["from_checkpoint", "restore"])
@pytest.mark.parametrize("name", [name for name in PPO_RUNS if name not in ("pbt", "optuna", "confirmation")])
def test_its_checkpoint_trains_on_alone_also_through_a_new_one(name, way):
    trial = tune.ExperimentAnalysis(unpacked(name)).trials[0]

    def opened(checkpoint):
        if way == "from_checkpoint":
            return covey.PPO.from_checkpoint(checkpoint)
        algorithm = covey.PPO(dict(SCRIPTS[name].arguments()["config"].items()) | {"seed": 0})
        algorithm.restore(checkpoint)
        return algorithm

    algorithm = opened(trial.checkpoint)
    algorithm.train()
    algorithm = opened(algorithm.save())
    while algorithm.iteration < 5:
        algorithm.train()
    assert_same_weights(algorithm.get_weights()["default_policy"], name, 0)


def test_optuna_gets_its_study_back():
    from covey.tune.search.optuna import OptunaSearch

    searcher, first = OptunaSearch(seed=0), EXPECTED["optuna"]["stored"][0]
    tune.Tuner.restore(unpacked("optuna"), search_alg=searcher, verbose=0).fit()
    assert len(searcher.study.trials) == 3
    assert (searcher.study.trials[0].params, searcher.study.trials[0].value) == (
        first["parameters"],
        first["scores"][-1],
    )


def test_the_confirmation_of_an_old_search_keeps_its_network():
    tune.Tuner.restore(unpacked("post_layers"), verbose=0).fit().confirm(1, 2, verbose=0)
    for folder in ("post_layers", "post_layers/confirmation"):
        for trial in tune.ExperimentAnalysis(folder).trials:
            state = json.loads(Path(trial.checkpoint, "state.json").read_text())
            described = state.get("policies", {}).get("default_policy", {}).get("description")
            body = described["body"] if described else state["blueprint"]["design"]
            assert body["post_activation"] == "relu"
