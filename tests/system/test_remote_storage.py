"""Experiments in a bucket of a real S3 server. Another machine is another folder for the local copy."""

import contextlib
import os
import time
from pathlib import Path

import boto3
import pytest
from in_process import invoke
from loopback_servers import Relay, python_server
from support import Background, assert_unbroken, same_bits, small, tiny, trained, write
from toy_trainables import Grower

import covey
from covey import StorageError, tune
from covey.store import remote
from covey.store.checkpoints import read_manifest

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.system, pytest.mark.usefixtures("local_mode")]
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


@pytest.mark.parametrize("algorithm", [pytest.param("PPO", marks=pytest.mark.thorough), "DQN"])
def test_a_killed_run_goes_on_elsewhere_from_the_bucket_alone(algorithm, bucket, monkeypatch):
    source = f"""
        import time
        from support import small
        from covey import init, tune

        init(local_mode=True)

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
    last = tune.ExperimentAnalysis(bucket.run).get_last_checkpoint()
    assert same_bits(covey.load_policy(last).weights, trained(small(algorithm), done + 3)[0])
    assert sum(key.endswith("/covey_checkpoint.json") for key in bucket.names()) == 2
    on_another_machine(monkeypatch, "fourth")
    assert "TERMINATED" in invoke("status", bucket.run)
    assert "report.html" in invoke("report", bucket.run)


def journal(bucket):
    return bucket.Object("runs/a/journal.jsonl").get()["Body"].read()


class Outage(tune.Callback):
    """From the second result until the run says so."""

    def __init__(self, relay, capsys, heals):
        self.relay, self.capsys, self.heals, self.noticed = relay, capsys, heals, False

    def on_trial_result(self, result, **about):
        self.last = result["training_iteration"]
        time.sleep(0.05)  # the client's retries take seconds, which need not be spent on training
        self.noticed |= "not reaching" in "".join(self.capsys.readouterr())
        self.relay.is_cut = result["training_iteration"] >= 2 and not (self.noticed and self.heals)

    def stop(self, trial_id, result):
        return self.noticed


@pytest.mark.parametrize("heals", [pytest.param(True, marks=pytest.mark.thorough), False])
def test_an_outage_stops_nothing_and_loses_nothing(heals, bucket, capsys, monkeypatch):
    outage, sync = (
        Outage(bucket.relay, capsys, heals),
        tune.SyncConfig(sync_period=0.1, sync_timeout=20 if heals else 1),
    )
    options = {"config": tiny(), "storage_path": bucket.address, "sync_config": sync}
    with contextlib.nullcontext() if heals else pytest.raises(StorageError, match="Resume the run here to send them"):
        tune.run("PPO", "a", **options, callbacks=[outage], stop=outage.stop)
    last = outage.last
    if not heals:
        bucket.relay.is_cut = False
        invoke("resume", bucket.run, "--stop", f"training_iteration={last}")
    on_another_machine(monkeypatch, "second")
    assert_unbroken(tune.ExperimentAnalysis(bucket.run).trials[0].path, last)


@pytest.mark.thorough
def test_the_last_checkpoint_arrives_over_a_slow_link(bucket, monkeypatch):
    class Large(Grower):
        def save_checkpoint(self, folder):
            Path(folder, "weights").write_bytes(bytes(25 * 10**5))

    bucket.relay.bytes_per_second = 4 * 10**5  # so that it outlasts both sync_timeout and the client's own 3 s
    options = {"storage_path": bucket.address, "sync_config": tune.SyncConfig(sync_timeout=2)}
    tune.run(Large, "a", config={"rate": 1}, stop={"training_iteration": 1}, **options)
    bucket.relay.bytes_per_second = None
    on_another_machine(monkeypatch, "second")
    assert read_manifest(Path(tune.ExperimentAnalysis(bucket.run).trials[0].checkpoint.path))["iteration"] == 1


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


def test_another_machine_takes_no_name_that_the_bucket_has(bucket, monkeypatch):
    for machine in ("first", "second"):
        on_another_machine(monkeypatch, machine)
        tune.run(Grower, "a", config={"rate": 1}, upload_dir=bucket.address, stop={"training_iteration": 1}, verbose=0)
    assert sum(key.endswith("journal.jsonl") for key in bucket.names()) == 2


def test_any_file_system_of_fsspec_serves(monkeypatch):
    import fsspec

    where = {"storage_filesystem": fsspec.filesystem("memory")}
    tune.run(Grower, "a", config={"rate": 1}, storage_path="/runs", stop={"training_iteration": 2}, **where)
    on_another_machine(monkeypatch, "second")
    assert tune.Tuner.can_restore("/runs/a", **where)
    (result,) = tune.Tuner.restore("/runs/a", Grower, stop={"training_iteration": 4}, **where).fit()
    assert_unbroken(result.path, 4)
