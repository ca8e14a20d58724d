"""Experiments in a bucket of a real S3 server. Another machine is another folder for the local copy."""

import contextlib
import os
from pathlib import Path

import boto3
import pytest
from loopback_servers import Relay, python_server
from support import Background, assert_unbroken, command, same_bits, small, tiny, trained, write
from toy_trainables import Grower

import covey
from covey import StorageError, tune
from covey.store import remote

pytestmark = pytest.mark.xdist_group("s3")
SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        contextlib.chdir(tmp_path_factory.mktemp("s3")),
        python_server("-m", "moto.server", "-H", "127.0.0.1", "-p") as port,
    ):
        yield port


@pytest.fixture
def bucket(server, monkeypatch):
    with Relay(server) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
        monkeypatch.setattr(remote, "_known", {})
        made = boto3.resource("s3", endpoint_url=f"http://127.0.0.1:{server}").create_bucket(Bucket=os.urandom(6).hex())
        made.relay, made.address = relay, f"s3://{made.name}/runs?region=us-east-1"
        made.names = lambda: [stored.key for stored in made.objects.all()]
        made.run = f"s3://{made.name}/runs/a?region=us-east-1"
        yield made


def on_another_machine(monkeypatch, name):
    monkeypatch.setenv("COVEY_STORAGE_PATH", str(Path(name).absolute()))
    monkeypatch.setattr(remote, "_known", {})


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_killed_run_goes_on_elsewhere_from_the_bucket_alone(algorithm, bucket, monkeypatch):
    source = f"""
        import time
        from support import small
        from covey import tune

        class Pause(tune.Callback):
            def on_trial_result(self, **about):
                time.sleep(0.3)

        tune.run({algorithm!r}, "a", config=small({algorithm!r}), storage_path={bucket.address!r}, checkpoint_freq=1,
                 keep_checkpoints_num=2, stop={{"training_iteration": 10_000}}, callbacks=[Pause()])
    """
    with Background(write("first.py", source)) as first:
        first.until(lambda: "runs/a/journal.jsonl" in bucket.names() and b"checkpoint_saved" in journal(bucket))
    on_another_machine(monkeypatch, "second")
    done = tune.ExperimentAnalysis(bucket.run).trials[0].last_result["training_iteration"]
    (result,) = tune.Tuner.restore(bucket.run, stop={"training_iteration": done + 3}).fit()
    assert result.metrics["iterations_since_restore"] < done + 3
    assert_unbroken(result.path, done + 3)
    on_another_machine(monkeypatch, "third")
    assert same_bits(covey.load_policy(bucket.run).weights, trained(small(algorithm), done + 3)[0])
    assert sum(key.endswith("/covey_checkpoint.json") for key in bucket.names()) == 2
    on_another_machine(monkeypatch, "fourth")
    assert "TERMINATED" in command("status", bucket.run)
    assert "report.html" in command("report", bucket.run)


def journal(bucket):
    return bucket.Object("runs/a/journal.jsonl").get()["Body"].read()


class Outage(tune.Callback):
    """From the second result until the run says so."""

    def __init__(self, relay, capsys, heals):
        self.relay, self.capsys, self.heals, self.noticed = relay, capsys, heals, False

    def on_trial_result(self, result, **about):
        self.noticed |= "not reaching" in "".join(self.capsys.readouterr())
        self.relay.is_cut = result["training_iteration"] >= 2 and not (self.noticed and self.heals)

    def stop(self, trial_id, result):
        return self.noticed


@pytest.mark.parametrize("heals", [True, False])
def test_an_outage_stops_nothing_and_loses_nothing(heals, bucket, capsys, monkeypatch):
    outage, sync = (
        Outage(bucket.relay, capsys, heals),
        tune.SyncConfig(sync_period=0.1, sync_timeout=20 if heals else 1),
    )
    options = {"config": tiny(), "storage_path": bucket.address, "sync_config": sync}
    (trial,) = tune.run("PPO", "a", **options, callbacks=[outage], stop=outage.stop).trials
    last = trial.last_result["training_iteration"]
    if not heals:
        assert "Resume the run here to send them" in "".join(capsys.readouterr())
        bucket.relay.is_cut = False
        command("resume", bucket.run, "--stop", f"training_iteration={last}")
    on_another_machine(monkeypatch, "second")
    assert_unbroken(tune.ExperimentAnalysis(bucket.run).trials[0].path, last)


def test_credentials_reach_no_file_and_no_output(bucket, capsys):
    address = bucket.address.replace("s3://", f"s3://someone:{SECRET}@")
    tune.run(Grower, "a", config={"rate": 1}, storage_path=address, stop={"training_iteration": 1})
    bucket.relay.is_cut = True
    with pytest.raises(StorageError) as failure:
        tune.run(Grower, "b", config={"rate": 1}, storage_path=address)
    stored = [one.get()["Body"].read() for one in bucket.objects.all()]
    assert len(stored) > 5
    local = [str(path).encode() + path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    texts = "".join([*capsys.readouterr(), str(failure.value), *bucket.names()]).encode()
    assert not any(SECRET.encode() in content for content in (*stored, *local, texts))


def test_another_machine_takes_no_name_that_the_bucket_has(bucket, monkeypatch, local_mode):
    for machine in ("first", "second"):
        on_another_machine(monkeypatch, machine)
        tune.run(Grower, "a", config={"rate": 1}, upload_dir=bucket.address, stop={"training_iteration": 1}, verbose=0)
    assert sum(key.endswith("journal.jsonl") for key in bucket.names()) == 2


def test_any_file_system_of_fsspec_serves(monkeypatch, local_mode):
    import fsspec

    where = {"storage_filesystem": fsspec.filesystem("memory")}
    tune.run(Grower, "a", config={"rate": 1}, storage_path="/runs", stop={"training_iteration": 2}, **where)
    on_another_machine(monkeypatch, "second")
    assert tune.Tuner.can_restore("/runs/a", **where)
    (result,) = tune.Tuner.restore("/runs/a", Grower, stop={"training_iteration": 4}, **where).fit()
    assert_unbroken(result.path, 4)
