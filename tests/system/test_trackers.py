"""MLflow and W&B, with the real libraries and no server outside."""

import json
import socket
import time
from pathlib import Path

import pytest
from loopback_servers import answering, free_port
from support import tiny
from toy_trainables import CtrlC, Grower

from covey import ConfigError, StorageError, tune
from covey.air.integrations.mlflow import MLflowLoggerCallback, setup_mlflow
from covey.air.integrations.wandb import WandbLoggerCallback
from covey.common import inherited
from covey.tune.trackers import base, mlflow

pytestmark = [pytest.mark.usefixtures("local_mode"), pytest.mark.system]


def grow(tracker, iterations=3, trainable=Grower, **options):
    options = {"config": {"rate": 1}, "verbose": 0, "callbacks": [tracker]} | options
    return tune.run(trainable, "a", stop={"training_iteration": iterations}, **options).trials


@pytest.fixture
def client(monkeypatch):
    """Of MLflow's plain folder, which is quicker to set up than a database."""
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return MlflowClient(Path("mlruns").absolute().as_uri())


def runs_of(client):
    return client.search_runs([client.get_experiment_by_name("a").experiment_id])


@pytest.mark.parametrize("uri", ["file:{}/mlruns", pytest.param("sqlite:///{}/mlflow.db", marks=pytest.mark.thorough)])
def test_a_resumed_trial_continues_its_mlflow_run(uri, client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # setup_mlflow sets it
    uri = uri.format(tmp_path)
    options = {"config": tiny(lr=tune.grid_search([0.01, 0.02])), "stop": {"training_iteration": 4}, "verbose": 0}
    tune.run("PPO", "a", **options, callbacks=[MLflowLoggerCallback(uri, tags={"mine": "yes"}), CtrlC(2)])
    trials = tune.run("PPO", "a", **options, callbacks=[MLflowLoggerCallback(uri)], resume=True).trials
    client = type(client)(uri)
    runs = client.search_runs([client.get_experiment_by_name("a").experiment_id], order_by=["params.lr"])
    assert [(run.data.params["lr"], run.info.status) for run in runs] == [("0.01", "FINISHED"), ("0.02", "FINISHED")]
    assert runs[0].data.tags["mine"] == "yes"
    for run, trial in zip(runs, trials, strict=True):
        history = sorted(
            (one.step, one.value) for one in client.get_metric_history(run.info.run_id, "episode_reward_mean")
        )
        assert history == list(zip((128, 256, 384, 512), trial.metrics_dataframe["episode_reward_mean"], strict=True))

    def own(config):
        setup_mlflow(config, uri, experiment_name="own").log_metric("twice", 2 * config["x"])

    tune.run(own, config={"x": tune.grid_search([1, 2])}, verbose=0)
    runs = client.search_runs([client.get_experiment_by_name("own").experiment_id], order_by=["params.x"])
    assert [(run.data.metrics["twice"], run.info.status) for run in runs] == [(2, "FINISHED"), (4, "FINISHED")]


def test_a_tracker_that_is_down_is_never_waited_for_in_training(monkeypatch, capsys):
    monkeypatch.setattr(mlflow, "CHECK_SECONDS", 0.1)
    monkeypatch.setattr(base, "PATIENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", port := free_port())):  # it never answers
        tracker = MLflowLoggerCallback(f"http://127.0.0.1:{port}")
        (trial,) = tune.run(Grower, config={"rate": 1}, stop={"training_iteration": 50}, callbacks=[tracker]).trials
        assert trial.last_result["training_iteration"] == 50
        assert "MLflow lacks some results" in "".join(capsys.readouterr())
        tracker._send = lambda *arguments: None


def test_every_name_reaches_mlflow_under_a_key_of_its_own(client):
    values = {name: at for at, name in enumerate(["a/./b", "c@1", "c#1", "c_1", "d///e", "f/.", "../g", "h" * 300])}
    grow(MLflowLoggerCallback("mlruns", tags={"number": 1}), 1, lambda config: values, config=values)
    (run,) = runs_of(client)
    assert sorted(map(int, run.data.params.values())) == list(values.values())
    assert {key: run.data.metrics[key] for key in run.data.params} == {k: int(v) for k, v in run.data.params.items()}
    assert run.data.metrics["c_1"] == values["c_1"]


def test_slow_artifacts_all_arrive(client, monkeypatch):
    upload = type(client).log_artifact

    def slowly(self, run_id, path, *rest):
        time.sleep(1.5 if path.endswith("score") else 0)
        upload(self, run_id, path, *rest)

    monkeypatch.setattr(base, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(type(client), "log_artifact", slowly)
    grow(MLflowLoggerCallback("mlruns", save_artifact=True), num_samples=2)
    assert [run.info.status for run in runs_of(client)] == ["FINISHED"] * 2
    assert len(list(Path("mlruns").rglob("checkpoint_000003/score"))) == 2


def test_what_mlflow_will_never_take_is_an_error_before_anything_is_written(client, monkeypatch):
    client.delete_experiment(client.create_experiment("gone"))
    with pytest.raises(ConfigError, match="'gone' was deleted"):
        grow(MLflowLoggerCallback("mlruns", experiment_name="gone"))
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    with pytest.raises(ConfigError, match="MLFLOW_ALLOW_FILE_STORE"):
        grow(MLflowLoggerCallback("other"))
    for status in (401, 403, 404):
        with answering(status) as address, pytest.raises(ConfigError, match=str(status)):
            grow(MLflowLoggerCallback(address))
    assert not Path("results").exists()


def test_a_server_error_or_a_closed_port_is_an_outage(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with answering(503) as address:
        for uri in (address, f"http://127.0.0.1:{free_port()}"):
            tracker = MLflowLoggerCallback(uri)
            tracker.setup()
            with pytest.raises(Exception, match="API request") as failure:
                tracker._probe()
            assert tracker._is_outage(failure.value)


def test_an_artifact_store_that_refuses_stops_the_run_at_its_start(client):
    Path("file").touch()
    client.create_experiment("a", str(Path("file/artifacts").absolute()))
    with pytest.raises(ConfigError, match="MLflow refuses"):
        grow(MLflowLoggerCallback("mlruns", save_artifact=True), iterations=10**9)


def test_a_later_refusal_raises_at_the_end_and_a_resume_sends_the_rest(client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(client), "set_terminated", lambda *arguments: client.get_run("0" * 32))
        with pytest.raises(StorageError, match="MLflow refuses"):
            grow(MLflowLoggerCallback("mlruns"), num_samples=2)
    assert [run.info.status for run in runs_of(client)] == ["RUNNING"] * 2
    grow(MLflowLoggerCallback("mlruns"), num_samples=2, resume=True)
    assert [run.info.status for run in runs_of(client)] == ["FINISHED"] * 2
    assert [len(client.get_metric_history(run.info.run_id, "score")) for run in runs_of(client)] == [3, 3]


@pytest.fixture
def wandb(monkeypatch):
    """It reads its settings once for a session, and may write to the home folder."""
    import wandb

    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    monkeypatch.setenv("NETRC", str(Path("home/netrc").absolute()))
    monkeypatch.setenv("WANDB_API_KEY", "")
    monkeypatch.setattr(inherited, "snapshots", list(inherited.snapshots))
    yield wandb
    wandb.teardown()


def records_of_wandb(file):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = Path(file).read_bytes(), 7, b""
    while at + 7 <= len(data):  # LevelDB's log format, in blocks of 32 KiB
        if (left := 2**15 - at % 2**15) < 7:
            at += left
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        message, at = message + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(message)
            message = b""


def test_wandb_gets_each_result_under_the_trials_id_and_no_key_is_stored(wandb, capsys, monkeypatch):
    from covey.air.callbacks.wandb import WandbLoggerCallback as older
    from covey.tune.integration.wandb import WandbLoggerCallback as oldest

    assert older is oldest is WandbLoggerCallback
    config = {"rate": 2, "wandb": {"api_key": "5ec2e7" * 6 + "5ec2"}, "inner": {"private": "unlisted"}}
    config["password"] = "5ec2e7word"
    monkeypatch.setattr("sys.argv", ["train.py", "--login", config["password"]])
    tracker = WandbLoggerCallback("mine", excludes=["inner/private"], upload_checkpoints=True, upload_timeout=600)
    grow(tracker, 5, config=config, callbacks=[tracker, CtrlC(2)], verbose=1)
    (trial,) = grow(tracker, 5, config=config, resume=True)
    files = sorted(Path("results").rglob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{trial.trial_id}.wandb"}
    records = [record for file in files for record in records_of_wandb(file)]
    rows = [{one.key or one.nested_key[0]: json.loads(one.value_json) for one in r.history.item} for r in records]
    assert {row["_step"]: row["score"] for row in rows if row} == dict(enumerate(trial.metrics_dataframe["score"], 1))
    assert len({record.artifact.digest for record in records if record.artifact.type == "model"}) == 2
    assert not any(b"unlisted" in file.read_bytes() for file in files)
    assert "5ec2e7" not in "".join(capsys.readouterr())
    stored = [path for path in Path("results").rglob("*") if path.is_file()]
    assert [path.name for path in stored if b"5ec2e7" in path.read_bytes()] == ["secrets.json"]


@pytest.mark.thorough
def test_what_a_trial_logs_to_wandb_itself_is_kept_beside_the_loggers_run(wandb):
    from covey.tune.integration.wandb import WandbLogger, wandb_mixin

    @wandb_mixin
    def train(config):
        import wandb

        for step in (100, 200):
            wandb.log({"score": -step}, step=step)
            tune.report(score=step)

    (trial,) = tune.run(train, config={"wandb": {"project": "mine"}}, loggers=[WandbLogger], verbose=0).trials
    scores = {}
    for file in Path().rglob("offline-run-*/*.wandb"):
        items = [item for record in records_of_wandb(file) for item in record.history.item]
        scores[file.stem] = [json.loads(one.value_json) for one in items if "score" in (one.key, *one.nested_key)]
    assert scores == {f"run-{trial.trial_id}": [100, 200], f"run-{trial.trial_id}-own": [-100, -200]}


def test_a_slow_wandb_is_waited_for(wandb, monkeypatch, capsys):
    finish, finished = wandb.Run.finish, []

    def slowly(run, **options):
        time.sleep(1)
        finished.append(finish(run, **options))

    monkeypatch.setattr(base, "PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(wandb.Run, "finish", slowly)
    grow(WandbLoggerCallback("mine"))
    assert len(finished) == 1
    assert "lacks" not in capsys.readouterr().err


def test_what_wandb_will_never_take_is_an_error_before_anything_is_written(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    for options, message in [
        ({"entiti": "me"}, "You probably mean 'entity'"),
        ({"project": "a/b"}, "Invalid project name"),
        ({"mode": "offlin"}, "offline"),
        ({"api_key_file": "missing"}, "Cannot read the api_key_file"),
        ({}, "No W&B API key"),
    ]:
        with pytest.raises(ConfigError, match=message):
            grow(WandbLoggerCallback(**options))
    assert not Path("results").exists()


def test_a_key_that_wandb_refuses_stops_the_run_at_its_start(wandb, monkeypatch):
    with answering(401) as address:
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_BASE_URL", address)
        with pytest.raises(ConfigError, match="W&B refuses"):
            grow(WandbLoggerCallback("mine", api_key="a" * 40), iterations=10**9)


@pytest.mark.thorough
def test_a_wandb_server_that_is_down_is_an_outage(wandb, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "online")
    tracker = WandbLoggerCallback("mine", api_key="a" * 40, settings={"init_timeout": 1}, upload_timeout=6)
    grow(tracker)
    assert "W&B lacks some results: CommError" in capsys.readouterr().err
    tracker._send = lambda *arguments: None
    tracker._thread.join()
