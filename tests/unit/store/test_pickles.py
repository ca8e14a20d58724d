"""Of a pickled dict that somebody else wrote, only data loads."""

import collections
import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import covey
from covey import tune
from covey.common import identity
from covey.store import pickles

pytestmark = pytest.mark.usefixtures("local_mode")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


class Keeper(tune.Trainable):
    def step(self):
        return {"score": 1}

    def save_checkpoint(self, folder):
        return {"trap": Trap()}

    def load_checkpoint(self, checkpoint):
        pass


@pytest.fixture
def as_somebody_else(monkeypatch):
    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(identity, "borrowed", [b"another key"])
            return function(*arguments, **options)

    return call


def test_values_arrays_and_tensors_load(as_somebody_else):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 3)
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimiser.step()
    plain = {"step": np.int64(3), "seen": {1, 2}, "recent": collections.deque([1.5], 4), "optimiser": None}
    data = plain | {"array": np.eye(2), "layer": layer.state_dict(), "adam": optimiser.state_dict()}
    loaded = as_somebody_else(tune.Checkpoint.from_dict, data).to_dict()
    assert {key: loaded[key] for key in plain} == plain
    assert loaded["array"].tolist() == [[1, 0], [0, 1]]
    assert torch.equal(loaded["layer"]["weight"], layer.weight)
    assert torch.equal(loaded["adam"]["state"][0]["exp_avg"], torch.full((3, 2), 0.1))


def test_code_hidden_in_a_tensors_bytes_or_in_an_array_does_not_run(as_somebody_else):
    torch = pytest.importorskip("torch")

    class Disguised:
        def __reduce__(self):
            torch.save(Trap(), hidden := io.BytesIO(), _use_new_zipfile_serialization=False)
            return torch.storage._load_from_bytes, (hidden.getvalue(),)

    for value in (Disguised(), np.array([Trap()])):
        with pytest.raises((covey.StorageError, pickle.UnpicklingError)):
            as_somebody_else(tune.Checkpoint.from_dict, {"x": value}).to_dict()
    assert not Path("sprung").exists()


@pytest.mark.parametrize("signature", ["theirs", "none"])
def test_no_way_in_runs_their_code_until_it_is_trusted(as_somebody_else, signature, monkeypatch):
    as_somebody_else(tune.run, Keeper, name="theirs", stop={"training_iteration": 1}, verbose=0)
    if signature == "none":  # which, in a checkpoint of an earlier version, nobody could tell from one's own
        monkeypatch.setattr(pickles, "SIGNATURE", "absent")
    saved = next(Path(shutil.copytree("results/theirs", "received")).glob("*/checkpoint_*"))
    further = {"stop": {"training_iteration": 2}, "verbose": 0}
    for way_in in (tune.Checkpoint(saved).to_dict, lambda: Keeper().restore(saved)):
        with pytest.raises(covey.StorageError, match=r"mkdir.*trusted=True"):
            way_in()
    assert tune.run(Keeper, restore=saved, raise_on_failed_trial=False, **further).trials[0].error
    assert tune.Tuner.restore("received", Keeper, **further).fit().errors
    assert not Path("sprung").exists()
    assert not tune.Tuner.restore("received", Keeper, resume_errored=True, trusted=True, **further).fit().errors
    assert Path("sprung").exists()


def test_ones_own_loads_also_after_a_move():
    found = tune.run(Keeper, stop={"training_iteration": 1}, verbose=0)
    tune.Checkpoint(shutil.move(found.trials[0].checkpoint, "moved")).to_dict()
    assert Path("sprung").exists()


def test_a_script_resumes_its_own_run_on_another_machine(as_somebody_else):
    as_somebody_else(tune.run, Keeper, name="e", stop={"training_iteration": 1}, verbose=0)
    found = tune.run(Keeper, name="e", stop={"training_iteration": 2}, verbose=0, resume=True)
    assert found.trials[0].last_result["training_iteration"] == 2
