"""Which checkpoints stay when only some are kept."""

import json
from pathlib import Path

import pytest
from in_process import invoke
from support import assert_unbroken, write

from covey import ConfigError, tune
from covey.tune.schedulers import ASHAScheduler
from covey.tune.search.optuna import OptunaSearch

pytestmark = pytest.mark.usefixtures("local_mode")
LOSSES = 5, 1, 9, 4, 6, 0.5, 12, 7
MIN_LOSS = {"metric": "loss", "mode": "min"}


class Scripted(tune.Trainable):
    def step(self):
        loss = LOSSES[self.iteration]
        return {"loss": loss, "val_loss": loss, "gain": loss, "accuracy": -loss}

    def save_checkpoint(self, folder):
        Path(folder, "state").write_text("some")

    def load_checkpoint(self, folder):
        pass


def kept(iterations=5, order=None, keep=1, attribute="loss", **options):
    """The losses at the checkpoints that are on disk in the end."""
    options |= {"checkpoint_config": tune.CheckpointConfig(checkpoint_score_order=order)} if order else {}
    options |= {"checkpoint_freq": 1, "keep_checkpoints_num": keep, "checkpoint_score_attr": attribute}
    (trial,) = tune.run(Scripted, "a", stop={"training_iteration": iterations}, **{"verbose": 0} | options).trials
    return on_disk(trial.path)


def on_disk(folder):
    return [LOSSES[int(path.name[-6:]) - 1] for path in sorted(Path(folder).glob("checkpoint_*"))]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (MIN_LOSS, [1, 6]),
        ({"mode": "min"}, [1, 6]),
        ({"scheduler": ASHAScheduler(**MIN_LOSS)}, [1, 6]),
        ({"metric": "accuracy", "mode": "max", "scheduler": ASHAScheduler(**MIN_LOSS)}, [1, 6]),
        ({"search_alg": OptunaSearch(**MIN_LOSS), "config": {"x": tune.uniform(0, 1)}}, [1, 6]),
        (MIN_LOSS | {"attribute": "accuracy"}, [1, 6]),
        (MIN_LOSS | {"attribute": "min-val_loss"}, [1, 6]),
        (MIN_LOSS | {"order": "max"}, [9, 6]),
        ({"metric": "loss", "mode": "max"}, [9, 6]),
        ({"attribute": "gain"}, [9, 6]),
        (MIN_LOSS | {"attribute": None, "keep": 2}, [1, 4, 6]),
        ({"attribute": None, "keep": 2}, [4, 6]),
    ],
)
def test_an_order_that_is_left_open_follows_the_mode(options, expected):
    assert kept(**options) == expected


def test_an_experiment_file_keeps_the_lowest_and_its_plan_says_so():
    write(
        "scripted.py",
        "import covey, test_retention\ncovey.tune.register_trainable('Scripted', test_retention.Scripted)",
    )
    rules = "checkpoint_freq: 1, keep_checkpoints_num: 1, checkpoint_score_attr: loss, stop: {training_iteration: 5}"
    write("a.yaml", f"a: {{run: Scripted, metric: loss, mode: min, {rules}}}")
    assert "best by loss (lowest)" in " ".join(invoke("tune", "a.yaml", "--import", "scripted").split())
    assert on_disk(next(Path("results/a").glob("Scripted*"))) == [1, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "whether a lower or a higher loss"),
        (MIN_LOSS | {"attribute": "val_loss"}, "'min-val_loss'"),
        ({"attribute": "min-loss", "order": "max"}, "contradicts"),
    ],
)
def test_an_order_in_doubt_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        kept(**options)
    assert not Path("results").exists()


@pytest.mark.parametrize("attribute", ["loss", None])
def test_a_resume_goes_on_in_the_same_order(attribute):
    kept(attribute=attribute, **MIN_LOSS)
    (result,) = tune.Tuner.restore("results/a", Scripted, stop={"training_iteration": 8}, verbose=0).fit()
    assert on_disk(result.path) == [0.5, 7]


@pytest.mark.parametrize(("order", "expected"), [("min", [0.5, 7]), (None, [12, 7])])
def test_a_stored_order_holds_until_the_user_gives_another(order, expected):
    kept(order="max", **MIN_LOSS)
    assert kept(8, order, resume=True, **MIN_LOSS) == expected


def test_checkpoints_are_scored_again_when_a_resume_begins_to_drop_some():
    kept(4, keep=None, attribute=None, **MIN_LOSS)
    assert kept(5, resume=True, **MIN_LOSS) == [1, 6]


def test_a_rewind_past_a_damaged_checkpoint_reports_no_lost_results(capsys):
    kept(4, keep=None, attribute=None)
    (newest,) = Path("results/a").glob("*/checkpoint_000004")
    (newest / "state").write_text("damaged")
    kept(6, keep=None, attribute=None, resume=True, verbose=1)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "goes on from the checkpoint before it" in said
    assert "cut short" not in said
    assert_unbroken(newest.parent, 6)
    assert json.loads((newest.parent / "result.json").read_text().splitlines()[3])["loss"] == 4
