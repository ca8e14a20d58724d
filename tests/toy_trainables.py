"""A score that grows by `rate` each iteration, as a class and as functions."""

import json
import signal
import tempfile
from pathlib import Path

from covey import tune


class Grower(tune.Trainable):
    def setup(self, config):
        self.score = 0.0

    def step(self):
        self.score += self.config["rate"]
        return {"score": self.score, "rate_used": self.config["rate"]}

    def save_checkpoint(self, folder):
        Path(folder, "score").write_text(repr(self.score))

    def load_checkpoint(self, folder):
        self.score = float(Path(folder, "score").read_text())


def grow(config):
    start = tune.get_checkpoint()
    score = json.loads(Path(start, "score").read_text()) if start else 0.0
    while True:
        score += config["rate"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "score").write_text(json.dumps(score))
            tune.report({"score": score, "rate_used": config["rate"]}, checkpoint=folder)


def grow_unsaved(config):
    for iteration in range(1, 1000):
        tune.report(score=iteration * config["rate"], rate_used=config["rate"])


class CtrlC(tune.Callback):
    """Interrupts the run after so many results."""

    def __init__(self, results):
        self.left = results

    def on_trial_result(self, **info):
        self.left -= 1
        if not self.left:
            signal.raise_signal(signal.SIGINT)


class Counter(tune.Trainable):
    def setup(self, config, start=0):
        self.count = start

    def step(self):
        self.count += 1
        return {"count": self.count, "done": self.count == self.config.get("last"), "timesteps_this_iter": 10}

    def save_checkpoint(self, checkpoint_dir):
        form = self.config.get("form", "dict")
        Path(checkpoint_dir, "count").write_text(str(self.count))
        return {
            "dict": {"count": self.count},
            "file": str(Path(checkpoint_dir, "count")),
            "folder": checkpoint_dir,
            "none": None,
        }[form]

    def load_checkpoint(self, checkpoint):
        form = self.config.get("form", "dict")
        self.count = (
            checkpoint["count"]
            if form == "dict"
            else int(Path(checkpoint, "" if form == "file" else "count").read_text())
        )
