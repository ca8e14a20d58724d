"""Whichever file of a folder is short, missing or altered, a resume is whole or says what is gone."""

import errno
import itertools
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from support import assert_unbroken, python, rows_of, same_bits, saved_weights, tiny
from tiers import thorough, thorough_except
from toy_trainables import CtrlC, Grower

import covey
from covey import StorageError, tune
from covey.array.cpu.kernel_cache import cache_folder
from covey.common import notices
from covey.store.experiment import ExperimentWriter, StoredExperiment
from covey.store.state import read_state, write_state
from covey.tune.schedulers import HyperBandScheduler, PopulationBasedTraining

pytestmark = pytest.mark.usefixtures("local_mode")

DAMAGES = {
    "cut short": lambda path, rng: os.truncate(path, rng.randrange(1, path.stat().st_size - 1)),
    "emptied": lambda path, rng: os.truncate(path, 0),
    "missing": lambda path, rng: path.unlink(),
}


def grid(name, iterations, **options):
    config = tiny(lr=tune.grid_search([1e-3, 1e-2]), num_workers=0, train_batch_size=64, num_sgd_iter=1)
    stop = {"training_iteration": iterations}
    return tune.run("PPO", name, config=config, stop=stop, checkpoint_freq=2, verbose=0, **options)


def fresh_copy(folder):
    shutil.rmtree("copy", ignore_errors=True)
    notices._printed.clear()
    return Path(shutil.copytree(folder, "copy")).absolute()


def contents(folder, pattern):
    return {path.read_bytes() for path in Path(folder).rglob(pattern) if "inherited" not in str(path)}


@pytest.mark.parametrize(
    ("case", "damage"),
    thorough_except(
        [("finished", "missing"), ("taken further", "cut short"), ("interrupted", "emptied")],
        list(itertools.product(["finished", "taken further", "interrupted"], DAMAGES)),
    ),
)
def test_any_one_file_may_be_damaged(case, damage, capsys):
    end, rng = 4 if case == "finished" else 6, random.Random(0)
    expected = [saved_weights(trial.checkpoint) for trial in grid("reference", end).trials]
    stored = grid("stored", *((6,) if case == "interrupted" else (4,)), callbacks=[CtrlC(9)]).experiment_path
    files = sorted(path.relative_to(stored) for path in Path(stored).rglob("*") if path.is_file())
    assert len(files) > 20
    for name in files:
        folder = fresh_copy(stored)
        if (folder / name).stat().st_size < 3:
            continue
        DAMAGES[damage](folder / name, rng)
        weights_before = contents(folder, "*.safetensors")
        capsys.readouterr()
        try:
            results, said = tune.Tuner.restore(folder, stop={"training_iteration": end}).fit(), ""
        except StorageError as error:
            results, said = [], str(error)
            assert name.name == "experiment.json"
            assert name.name in said
        is_said = name.name in "".join(capsys.readouterr()).replace("\n", "")
        assert weights_before <= contents(folder, "*.safetensors"), name
        for result, weights in zip(results, expected, strict=not said):
            assert (result.status, result.metrics["training_iteration"]) == ("TERMINATED", end), name
            if not (is_said and name.name == "result.json"):
                assert_unbroken(result.path, end)
                assert json.loads(Path(result.path, "params.json").read_text())["lr"] == result.config["lr"]
            if not (is_said and folder / name.parent == Path(result.checkpoint)):  # a finished trial's last one
                assert same_bits(saved_weights(result.checkpoint), weights), name


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


def test_checkpoints_that_the_journal_lacks_are_used_and_nothing_is_trained_again():
    analysis = grid("stored", 4)
    before = [rows_of(trial.path) for trial in analysis.trials]
    keep_lines(Path(analysis.experiment_path, "journal.jsonl"), 3)
    output = invoke("resume", analysis.experiment_path)
    assert "is cut short" in output
    assert "It is intact, and is used" in output
    assert [rows_of(trial.path) for trial in analysis.trials] == before


SCHEDULERS = {
    "none": None,
    "hyperband": HyperBandScheduler(reduction_factor=2),
    "pbt": PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations={"rate": [1, 2, 3, 4]}, synch=True
    ),
}


@pytest.mark.parametrize(
    ("name", "checkpoint_freq"),
    thorough_except([("none", 1), ("hyperband", 0), ("pbt", 0)], list(itertools.product(SCHEDULERS, [0, 1]))),
)
def test_a_journal_cut_at_any_line_ends_the_same_and_deletes_no_last_checkpoint(name, checkpoint_freq, capsys):
    def scores(results):
        return [[row["score"] for row in rows_of(result.path)] for result in results]

    np.random.seed(0)
    options = {"config": {"rate": tune.grid_search([1, 3, 2, 4])}, "metric": "score", "mode": "max", "verbose": 0}
    analysis = tune.run(
        Grower, scheduler=SCHEDULERS[name], stop={"training_iteration": 4}, checkpoint_freq=checkpoint_freq, **options
    )
    for count in range(len(Path(analysis.experiment_path, "journal.jsonl").read_bytes().splitlines())):
        folder = fresh_copy(analysis.experiment_path)
        keep_lines(folder / "journal.jsonl", count)
        last = [(trial / "checkpoint_000004") for trial in folder.iterdir()]
        inodes = {(path / "score").stat().st_ino: (path / "score").read_text() for path in last if path.exists()}
        results, said = tune.Tuner.restore(folder, Grower).fit(), "".join(capsys.readouterr())
        assert [len(row) for row in scores(results)] == [len(row) for row in scores(analysis.trials)], count
        if (
            "donor cannot be copied" not in said and "from its own state" not in said
        ):  # the part that is lost dropped it
            assert scores(results) == scores(analysis.trials), count
        assert inodes.items() <= {path.stat().st_ino: path.read_text() for path in folder.rglob("score")}.items()


def wrong_shapes(content, rng):
    """The whole of it, and some of its parts, each replaced by a value of another type, or left out."""
    yield from ([], 5, None, {}, {"format_version": 2})
    places, pending = [], [(content, ())]
    while pending:
        value, path = pending.pop()
        if isinstance(value, dict) and len(path) < 2:
            places += [(*path, key) for key in value]
            pending += [(inner, (*path, key)) for key, inner in value.items() if key not in ("config", "metrics")]
    for path in rng.sample(places, min(len(places), 25)):
        changed = branch = json.loads(json.dumps(content))
        for key in path[:-1]:
            branch = branch[key]
        old = branch.pop(path[-1])
        if other := rng.choice([(), *((new,) for new in ([1], "x", 5, {"x": 1}, None) if type(new) is not type(old))]):
            branch[path[-1]] = other[0]
        yield changed


@pytest.mark.parametrize("name", ["experiment.json", "journal.jsonl", thorough("result.json"), "covey_checkpoint.json"])
def test_json_of_the_wrong_shape_gives_no_raw_error(name):
    stored, rng, refused = grid("stored", 2).experiment_path, random.Random(0), 0
    path = min(Path(stored).rglob(name)).relative_to(stored)
    text = Path(stored, path).read_text()
    lines = text.splitlines() if name in ("journal.jsonl", "result.json") else [text]
    for at, line in enumerate(lines[:6]):
        for changed in wrong_shapes(json.loads(line), rng):
            folder = fresh_copy(stored)
            (folder / path).write_text("\n".join([*lines[:at], json.dumps(changed), *lines[at + 1 :], ""]))
            try:
                tuner = tune.Tuner.restore(folder, stop={"training_iteration": 3})
                for result in tuner.get_results():
                    result.checkpoint and covey.load_policy(result.checkpoint)
                tuner.fit()
            except covey.CoveyError:
                refused += 1
    assert refused


def test_an_altered_iteration_in_a_manifest_is_noticed(capsys):
    trial = grid("stored", 4).trials[0]
    manifest = Path(trial.checkpoint, "covey_checkpoint.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"iteration": 0}))
    with pytest.raises(StorageError, match="has been altered"):
        covey.PPO.from_checkpoint(trial.checkpoint)
    grid("stored", 8, resume=True)
    assert "has been altered" in capsys.readouterr().err
    assert_unbroken(trial.path, 8)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_trial_that_deletes_its_folder_harms_no_other(is_local):
    def objective(config):
        for iteration in range(3):
            if config["deletes"] and iteration == 1:
                shutil.rmtree(tune.get_trial_dir())
            tune.report({"score": 1}, checkpoint=tune.Checkpoint.from_dict({}))

    covey.init(num_cpus=2, local_mode=is_local)
    space = {"deletes": tune.grid_search([True, False])}
    first, second = tune.run(objective, config=space, raise_on_failed_trial=False).trials
    assert first.status == "ERROR"
    assert_unbroken(second.path, 3)


def test_no_room_for_a_functions_checkpoint_stops_the_run_and_a_resume_finishes(monkeypatch):
    class Large:
        def __reduce__(self):
            if not Path("room").exists():
                raise OSError(errno.ENOSPC, "No space left on device")
            return int, ()

    def objective(config):
        tune.report({"score": 1}, checkpoint=tune.Checkpoint.from_dict({"model": Large()}))

    with pytest.raises(StorageError, match="No space left"):
        tune.run(objective, "full", num_samples=3)
    Path("room").touch()
    assert [trial.status for trial in tune.run(objective, "full", num_samples=3, resume=True).trials] == [
        "TERMINATED"
    ] * 3


@pytest.mark.skipif(os.name != "posix", reason="imitates a POSIX network mount")
def test_a_mount_without_file_locks_or_folder_syncs_works_and_still_admits_one_driver(monkeypatch):
    def sync(descriptor, real=os.fsync):
        if Path(f"/dev/fd/{descriptor}").is_dir():
            raise OSError(errno.EINVAL, "Invalid argument")
        real(descriptor)

    def lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("os.fsync", sync)
    monkeypatch.setattr("fcntl.flock", lock)
    analysis = grid("mounted", 2)
    assert_unbroken(analysis.trials[0].path, 2)
    folder = Path(analysis.experiment_path)
    driver = ExperimentWriter(folder)
    assert StoredExperiment(folder).is_live
    with pytest.raises(StorageError, match="Another process"):
        ExperimentWriter(folder)
    driver.close()
    assert not StoredExperiment(folder).is_live


@pytest.mark.thorough
def test_a_truncated_kernel_is_compiled_again(monkeypatch):
    copy = Path(shutil.copytree(cache_folder(), Path("cache", cache_folder().name)))
    halves = {kernel: kernel.stat().st_size // 2 for kernel in copy.rglob("acting.act-*.nbc")}  # of any checkout
    for kernel, half in halves.items():
        os.truncate(kernel, half)
    monkeypatch.setenv("COVEY_CACHE_DIR", str(copy.parent.absolute()))
    assert python("-c", "from support import *; print(trained(tiny(), 1)[1][0]['timesteps_total'])").endswith("128\n")
    assert any(kernel.stat().st_size > half for kernel, half in halves.items())


def test_a_state_is_read_back_as_it_was_written(tmp_path):
    arrays = [np.full(2, n) for n in range(6)]
    state = {"a/b": arrays[0], "a": {"b": arrays[1]}, "ids": {0: arrays[2], "0": arrays[3], (1, "x"): 1, None: (2,)}}
    state |= {"__metadata__": arrays[4], "user": {"$tensor": "a/b"}, "list": [arrays[5]], "list/0": np.zeros(())}
    write_state(tmp_path, state)
    assert repr(read_state(tmp_path)) == repr(state)
