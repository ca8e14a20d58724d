"""Uploads and downloads, with a store on disk that counts what travels and can be slow, silent or stubborn."""

import collections
import io
import threading
import time
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem
from support import small
from toy_trainables import Grower

from covey import StorageError, tune
from covey.common.patience import Patience
from covey.experiment.spec import UploadRules
from covey.experiment.uploading import upload_additions
from covey.store import remote
from covey.store.checkpoints import read_manifest
from covey.store.names import SECRETS

pytestmark = pytest.mark.usefixtures("local_mode")


class Store(LocalFileSystem):
    """As in pyarrow's S3, a file is sent when it is closed."""

    cachable = False

    def __init__(self):
        super().__init__()
        self.read_names, self.written_names = [], []
        self.before_write = self.before_read = self.before_delete = self.before_copy = lambda name: None

    def _open(self, path, mode="rb", **options):
        if "r" in mode:
            self.before_read(Path(path).name)
            self.read_names.append(Path(path).name)
            return super()._open(path, mode, **options)
        return _SentOnClose(self, Path(path))

    def rm(self, path, *arguments, **options):
        self.before_delete(path)
        super().rm(path, *arguments, **options)

    def cp_file(self, source, target, **options):
        self.before_copy(source)
        super().cp_file(source, target, **options)


class _SentOnClose(io.BytesIO):
    def __init__(self, store, path):
        super().__init__()
        self.store, self.path = store, path

    def close(self):
        if not self.closed:
            content = self.getvalue()
            super().close()
            self.store.before_write(self.path.name)
            self.path.write_bytes(content)
            self.store.written_names.append(self.path.name)


@pytest.fixture
def store():
    return Store()


def run(store, trainable=Grower, iterations=2, sync=None, **options):
    options = {"config": {"rate": 1}, "verbose": 0, "sync_config": tune.SyncConfig(**sync or {})} | options
    where = {"storage_path": str(Path("store").absolute()), "storage_filesystem": store}
    return tune.run(trainable, "a", stop={"training_iteration": iterations}, **where, **options)


def fetched(store, monkeypatch, machine="second"):
    monkeypatch.setenv("COVEY_STORAGE_PATH", str(Path(machine).absolute()))
    monkeypatch.setattr(remote, "_known", {})
    return remote.local_copy(str(Path("store/a").absolute()), store)


def whole_checkpoints(experiment):
    return [read_manifest(path)["iteration"] for path in sorted(Path(experiment).glob("*/checkpoint_*"))]


def fail(*arguments):
    raise PermissionError("not allowed")


def test_a_slow_store_is_waited_for_while_it_answers(store):
    class Large(Grower):
        def save_checkpoint(self, folder):
            Path(folder, "weights").write_bytes(bytes(10**6))

    store.before_write = lambda name: time.sleep(2.5 if name == "weights" else 0)
    run(store, Large, sync={"sync_timeout": 1})
    assert whole_checkpoints("store/a") == [2]


@pytest.mark.parametrize("trouble", ["refuses", "is silent"])
def test_results_that_do_not_arrive_are_an_error_and_a_resume_sends_them(trouble, store):
    released = threading.Event()

    def hold(name):
        if name == "score":
            store.before_read = lambda name: released.wait()
            released.wait()
            fail()

    store.before_write = hold if trouble == "is silent" else lambda name: name == "score" and fail()
    for resume in (False, True):
        store.before_read = lambda name: None
        with pytest.raises(StorageError, match="Resume the run here"):
            run(store, sync={"sync_timeout": 0.3}, resume=resume)
    released.set()
    run(Store(), resume=True)
    assert whole_checkpoints("store/a") == [2]


def test_a_transfer_that_is_stuck_is_given_up_although_the_server_answers():
    answers = []
    patience = Patience(0.2, lambda: answers.append(True))
    with patience.transfer(1000):
        while patience.lasts():
            time.sleep(0.01)
    assert answers


def test_a_store_that_allows_no_deletion_still_gets_everything(store, capsys):
    run(store, keep_checkpoints_num=1)
    store.before_delete = fail
    run(store, iterations=3, keep_checkpoints_num=1, resume=True)
    assert whole_checkpoints("store/a") == [2, 3]
    assert "dropped files stay there" in capsys.readouterr().err


def test_a_run_that_is_taken_over_at_its_end_says_so(store):
    class Rival(tune.Callback):
        def on_experiment_end(self, **info):
            Path("store/a/driver.txt").write_text("another")

    with pytest.raises(StorageError, match="Another run has resumed"):
        run(store, callbacks=[Rival()])


def segments_among(names):
    return collections.Counter(name for name in names if name.endswith(".segment"))


def run_with_buffer(store, iterations=4, **options):
    config = small("DQN", buffer_size=10**5, num_envs_per_worker=50, timesteps_per_iteration=10_000)
    config = config.update_from_dict({"learning_starts": 10**6})
    return run(store, "DQN", iterations, config=config, checkpoint_freq=1, **options)


@pytest.mark.thorough
def test_a_segment_travels_once_each_way_and_takes_its_room_once(store, monkeypatch):
    run_with_buffer(store)
    held = segments_among(path.name for path in Path("store").rglob("*"))
    assert max(held.values()) > 1
    assert segments_among(store.written_names) == dict.fromkeys(held, 1)

    store.written_names.clear()
    run_with_buffer(store, resume=True)
    assert not {"covey_checkpoint.json", "state.json", *held} & set(store.written_names)

    copy = fetched(store, monkeypatch)
    assert segments_among(store.read_names) == dict.fromkeys(held, 1)
    assert len({path.stat().st_ino for path in copy.rglob("*.segment")}) == len(held)
    assert whole_checkpoints(copy) == [1, 2, 3, 4]

    most_shared = held.most_common(1)[0][0]
    min(Path("store").rglob(most_shared)).write_bytes(b"cut off")
    assert whole_checkpoints(fetched(store, monkeypatch, "third")) == [1, 2, 3, 4]
    run_with_buffer(store, resume=True)
    assert whole_checkpoints("store/a") == [1, 2, 3, 4]


@pytest.mark.thorough
def test_a_store_that_cannot_copy_is_sent_the_segments(store):
    store.before_copy = fail
    run_with_buffer(store)
    assert whole_checkpoints("store/a") == [1, 2, 3, 4]


class Littering(Grower):
    def setup(self, config):
        super().setup(config)
        Path(self.logdir, "own.txt").write_text("mine")


@pytest.mark.parametrize("with_artifacts", [None, False])
def test_secrets_stay_behind_and_so_do_artifacts_if_asked(with_artifacts, store):
    folder = Path(run(store, Littering, sync={"sync_artifacts": with_artifacts}).trials[0].path).parent
    (folder / "confirmation").mkdir()
    for name in (SECRETS, f"confirmation/{SECRETS}", "confirmation/experiment.json", "verdict.json"):
        (folder / name).write_text("{}")
    upload_additions(folder, UploadRules(with_artifacts=with_artifacts is None))
    names = {path.name for path in Path("store").rglob("*")}
    assert {"verdict.json", "result.json", "score"} <= names
    assert SECRETS not in names
    assert ("own.txt" in names) == (with_artifacts is None)


def test_a_copy_that_is_set_aside_leaves_its_secrets_to_the_new_one(store):
    folder = Path(run(store).trials[0].path).parent
    (folder / SECRETS).write_text("{}")
    with (folder / "journal.jsonl").open("a") as journal:
        journal.write('{"event": "scheduler_idle", "time": 0}\n')
    Path("store/a/driver.txt").write_text("another")
    remote.local_copy(str(Path("store/a").absolute()), store)
    assert (folder.with_name("set_aside_a") / SECRETS).exists()
    assert (folder / SECRETS).read_text() == "{}"
