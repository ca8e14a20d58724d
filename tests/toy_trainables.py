"""A score that grows by `rate` each iteration, as a class and as functions."""

import json
import os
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
            os.kill(os.getpid(), signal.SIGINT)
