"""MLflow and W&B, with the real libraries and no server outside."""

import json
from pathlib import Path

import pytest
from covey.air.integrations.mlflow import MLflowLoggerCallback, setup_mlflow
from loopback_servers import free_port
from support import script, tiny
from toy_trainables import CtrlC, Grower

from covey import tune
from covey.tune.trackers import base

pytestmark = pytest.mark.usefixtures("local_mode")


def test_a_resumed_trial_continues_its_mlflow_run(tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    options = {"config": tiny(lr=tune.grid_search([0.01, 0.02])), "stop": {"training_iteration": 4}, "verbose": 0}
    tune.run("PPO", "a", **options, callbacks=[MLflowLoggerCallback(uri, tags={"mine": "yes"}), CtrlC(2)])
    trials = tune.run("PPO", "a", **options, callbacks=[MLflowLoggerCallback(uri)], resume=True).trials
    client = mlflow.MlflowClient(uri)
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
    import socket

    monkeypatch.setattr(base, "PATIENCE_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", port := free_port())):  # it never answers
        tracker = MLflowLoggerCallback(f"http://127.0.0.1:{port}")
        (trial,) = tune.run(Grower, config={"rate": 1}, stop={"training_iteration": 50}, callbacks=[tracker]).trials
        assert trial.last_result["training_iteration"] == 50
        assert "MLflow lacks some results" in "".join(capsys.readouterr())
        tracker._send = lambda *arguments: None


def logged_by_wandb(file):
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = Path(file).read_bytes(), 7, b""
    while at + 7 <= len(data):  # LevelDB's log format, in blocks of 32 KiB
        if (left := 2**15 - at % 2**15) < 7:
            at += left
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        message, at = message + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            items, message = Record.FromString(message).history.item, b""
            yield {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_gets_each_result_under_the_trials_id_and_no_key_is_stored():
    output = script("""
        import covey
        from covey import tune
        from covey.air.callbacks.wandb import WandbLoggerCallback
        from covey.air.integrations.wandb import WandbLoggerCallback as newest
        from covey.tune.integration.wandb import WandbLoggerCallback as oldest
        from toy_trainables import CtrlC, Grower

        assert newest is oldest is WandbLoggerCallback
        covey.init(local_mode=True)
        config = {"rate": 2, "wandb": {"api_key": "5ec2e7" * 6 + "5ec2"}}
        options = {"config": config, "stop": {"training_iteration": 5}}
        tune.run(Grower, "a", **options, callbacks=[WandbLoggerCallback("mine"), CtrlC(2)])
        tune.run(Grower, "a", **options, callbacks=[WandbLoggerCallback("mine")], resume=True)
    """)
    (trial,) = tune.ExperimentAnalysis("results/a").trials
    files = sorted(Path("results").rglob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{trial.trial_id}.wandb"}
    logged = {row["_step"]: row["score"] for file in files for row in logged_by_wandb(file) if row}
    assert logged == dict(enumerate(trial.metrics_dataframe["score"], 1))
    assert "5ec2e7" not in output
    assert [path for path in Path("results").rglob("*") if path.is_file() and b"5ec2e7" in path.read_bytes()] == []
