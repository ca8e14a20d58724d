"""Where Windows or macOS differ. `make test-windows` runs these against Windows' own rules for open files."""

import csv
import os
import stat
import sys
import threading
from pathlib import Path

import pytest
from support import IS_WINDOWS, command, small, write

import covey
from covey import tune
from covey.common import windows
from covey.report.summary import quoted
from covey.store import checkpoints, files
from covey.store.progress_csv import ProgressFile


def test_a_file_is_replaced_once_its_reader_has_closed_it():
    path = Path(write("report.html", "old"))
    with path.open() as reader:
        threading.Timer(0.2, reader.close).start()
        with files.replacing(path) as file:
            file.write("new")
    assert path.read_text() == "new"


def test_a_checkpoint_appears_once_a_scanner_has_closed_its_file():
    def fill(folder):
        threading.Timer(0.2, Path(write(folder / "weights", "1")).open().close).start()  # noqa: SIM115

    checkpoints.write_checkpoint(Path("saved"), fill, {})
    assert Path("saved/weights").read_text() == "1"


@pytest.mark.skipif(not IS_WINDOWS, reason="only Windows refuses")
def test_a_file_that_stays_open_is_named_and_kept(monkeypatch):
    monkeypatch.setattr(files, "IN_USE_PAUSES", (0.01,))
    path = Path(write("report.html", "old"))
    refused = pytest.raises(covey.StorageError, match=r"report\.html is open in another program")
    with path.open(), refused, files.replacing(path) as file:
        file.write("new")
    assert ([*Path().iterdir()], path.read_text()) == ([path], "old")


def test_progress_gains_a_column_while_it_is_being_read():
    progress = ProgressFile(Path())
    progress.add_result({"a": 1})
    with Path("progress.csv").open():
        progress.add_result({"a": 2, "b": 3})
    progress.close()
    with Path("progress.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["a", "b"], ["1", ""], ["2", "3"]]


def test_checkpoints_with_a_read_only_file_are_saved_and_dropped(local_mode):
    Path(write("model/weights", "1")).chmod(stat.S_IREAD)
    model = Path("model").absolute()

    def train(config):
        for score in range(3):
            tune.report({"score": score}, checkpoint=tune.Checkpoint.from_directory(model))

    (trial,) = tune.run(train, keep_checkpoints_num=1, verbose=0).trials
    assert [path.parent.name for path in Path(trial.path).glob("*/weights")] == ["checkpoint_000003"]


@pytest.mark.skipif(IS_WINDOWS, reason="imitates macOS")
def test_macos_flushes_the_drive_before_and_after_a_checkpoint_is_renamed(monkeypatch):
    flushes = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", lambda _, request: flushes.append((request, Path("saved").exists())))
        checkpoints.write_checkpoint(Path("saved"), lambda folder: write(folder / "weights", "1"), {})
    assert flushes == [(51, False), (51, True)]


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_paths_too_long_for_windows_are_refused_at_once(algorithm, local_mode, monkeypatch):
    def run(name):
        return tune.run(algorithm, name=name, config=small(algorithm), stop={"training_iteration": 1}, verbose=0)

    monkeypatch.setattr(windows, "longest_path", lambda: None)
    longest = max(len(str(path)) for path in Path(run("a").experiment_path).rglob("checkpoint_*/**/*"))
    longest += len("..replaced")
    monkeypatch.setattr(windows, "longest_path", lambda: longest)
    run("b")
    with pytest.raises(covey.ConfigError, match="1 character longer than Windows allows"):
        run("cc")
    assert not Path("results/cc").exists()


@pytest.mark.parametrize("text", ["R&D", "my runs", "a(1);b", "x^y"])
def test_a_printed_path_survives_the_shell(text):
    Path(text).mkdir()
    assert os.system(f"rmdir {quoted(text)}") == 0
    assert not [*Path().iterdir()]


@pytest.mark.system
def test_a_narrow_console_gets_escapes_and_the_files_get_the_text(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp437")
    write(
        "grid.yaml",
        "強化: {run: PPO, env: CartPole-v1, stop: {training_iteration: 1}, config: {train_batch_size: 128}}",
    )
    assert "\\u5f37" in command("tune", "grid.yaml")
    assert "\\u5f37" in command("status", "results/強化")
    assert "\\u5f37" in command("report", "results/強化")
    assert "強化" in Path("results/強化/report.html").read_text(encoding="utf-8")
