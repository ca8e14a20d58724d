"""Stored files stay readable, and reading them runs nothing."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from safetensors.numpy import load_file
from support import assert_unbroken, tiny, weights, write
from toy_envs import Spot

import covey
from covey import tune
from covey.common.nested import unflatten
from covey.rl import migration
from covey.store import values

STORED = Path(__file__).parent / "version_1"


@pytest.fixture
def version_1():
    """A grid of two trials on CartPole, the second of them interrupted."""
    return Path(shutil.copytree(STORED / "grid", "copy"))


def test_version_1_opens_whole(version_1):
    expected = json.loads((STORED / "grid.json").read_text())
    results = tune.Tuner.restore(version_1).get_results()
    assert [result.status for result in results] == ["TERMINATED", "INTERRUPTED"]
    for result, facts in zip(results, expected, strict=True):
        assert result.evaluated_params == facts["parameters"]
        assert result.metrics_dataframe["episode_reward_mean"].tolist() == facts["rewards"]
        assert [Path(checkpoint).name for checkpoint, _ in result.best_checkpoints] == facts["checkpoints"]
        policy = covey.load_policy(result.checkpoint)
        assert policy.act_batch(facts["observations"]) == facts["actions"]
        np.testing.assert_allclose(list(map(policy.value, facts["observations"])), facts["values"], atol=1e-5)


def test_version_1_resumes_and_extends(version_1, local_mode):
    for result in tune.Tuner.restore(version_1).fit():
        assert_unbroken(result.path, 2)
    for result in tune.Tuner.restore(version_1, stop={"training_iteration": 3}).fit():
        assert_unbroken(result.path, 3)
    assert covey.PPO.from_checkpoint(result.checkpoint).train()["training_iteration"] == 4


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def test_a_newer_format_is_refused_clearly(version_1):
    checkpoint = next(version_1.glob("*/checkpoint_*"))
    for path in (version_1 / "experiment.json", checkpoint / "covey_checkpoint.json"):
        edit(path, lambda content: content.update(format_version=4))
    for open_it in (lambda: tune.Tuner.restore(version_1), lambda: covey.load_policy(checkpoint)):
        with pytest.raises(covey.StorageError, match=r"format version 4.*up to version 3. Upgrade covey"):
            open_it()


def test_opening_runs_no_pickle(version_1, monkeypatch):
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    result = tune.ExperimentAnalysis(version_1).best_trial
    assert covey.PPO.from_checkpoint(result.checkpoint).compute_single_action(np.zeros(4)) in (0, 1)
    assert load_file(Path(result.checkpoint, "state.safetensors"))["learner/weights/policy.head.weight"].shape == (2, 4)


@pytest.mark.parametrize(
    "planted",
    [
        {"env": "trap.Env"},
        {"env": "trap:Env-v0"},
        {"env": {"$code": "trap:Env"}},
        {"env": {"$code": "os:system"}},
        {"env": {"grid_search": ["CartPole-v1", "trap.Env"]}},
        {"callbacks": ["trap.Callbacks"]},
        {"callbacks_class": "trap.Callbacks"},
        {"evaluation_config": {"env": "trap.Env"}},
        {"evaluation_config": {"grid_search": [{"env": "trap.Env"}]}},
        {"lr": {"$computed": {"function": {"$code": "os:abort"}}}},
    ],
    ids=str,
)
def test_nothing_that_a_stored_file_names_is_imported(version_1, planted, monkeypatch, local_mode):
    monkeypatch.syspath_prepend(Path(write("trap.py", "open('sprung', 'w')")).parent.absolute())
    entries = [json.loads(line) for line in (version_1 / "journal.jsonl").read_text().splitlines()]
    for entry in entries:
        if entry["event"] == "run_started":
            entry["settings"]["space"] |= planted
    (version_1 / "journal.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert len(tune.Tuner.restore(version_1).get_results()) == 2
    with pytest.raises(covey.ConfigError, match="never loaded on a stored file's word"):
        tune.Tuner.restore(version_1).fit()
    assert not Path("sprung").exists()


def test_a_checkpoints_env_is_imported_only_when_the_caller_names_it(monkeypatch):
    write("trap.py", "open('sprung', 'w')\nfrom toy_envs import Toy as Env")
    monkeypatch.syspath_prepend(Path.cwd())
    path = tiny("trap.Env").build().save()
    del sys.modules["trap"]
    Path("sprung").unlink()
    algorithm = covey.PPO.from_checkpoint(path)
    with pytest.raises(covey.ConfigError, match="--import trap"):
        algorithm.train()
    assert "--import trap" in invoke("eval", path, code=1)
    assert not Path("sprung").exists()
    assert covey.PPO.from_checkpoint(path, env="trap.Env").train()["episode_len_mean"] == 5
    del sys.modules["trap"]


def test_a_journal_cannot_lead_outside_its_folder(version_1):
    journal = version_1 / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"folder": "checkpoint_000001"', '"folder": "../../precious"'))
    with pytest.raises(covey.StorageError, match="not inside it"):
        tune.Tuner.restore(version_1)


def test_values_come_back_as_they_were():
    value = {
        "a": (1, [2.5, None]),
        3: Path("x/y"),
        "$b": np.float32(2),
        "inf": float("inf"),
        "s": tune.choice([tune.randn()]),
    }
    restored = values.decode(json.loads(json.dumps(values.encode(value))))
    assert restored == value
    assert type(restored["$b"]) is np.float32
    array = values.decode(values.encode(np.eye(2, dtype=np.int8)))
    assert (array.tolist(), array.dtype) == ([[1, 0], [0, 1]], np.int8)
    assert values.decode(values.encode([Path, object()])) == [
        values.Code("pathlib:Path"),
        values.Code("builtins:object()"),
    ]


@pytest.mark.parametrize(("learner", "is_flattened"), [("native", True), ("auto", False)])
def test_a_run_of_version_2_on_the_native_learner_keeps_its_images_flattened(learner, is_flattened):
    config = tiny(Spot, learner=learner)
    for stored in (config.to_dict(), {"learner": learner}):
        kept = migration.kept_defaults("PPO", {"rules_version": 2}, stored)
        assert (kept.get("model/conv_filters") == []) == is_flattened
    assert "policy.image0.conv0.weight" in weights(config.build())
    reopened = config.update_from_dict(unflatten(kept)).build()
    assert ("policy.hidden0.weight" in weights(reopened)) == is_flattened
