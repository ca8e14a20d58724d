"""`covey auto` as a whole process, against its budget and a target score.

Usage: python benchmarks/auto.py [ENV ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from covey.report.confirmation import interval_text, latest_confirmation
from covey.store.experiment import StoredExperiment

TARGETS = {"CartPole-v1": (60, 475), "Pendulum-v1": (300, -250), "LunarLander-v3": (1200, 200)}

if __name__ == "__main__":
    print(
        "| Env | Budget | Took | Steps a trial | Configs | In tuning | Confirmed | Seeds | Target |\n"
        + "|---" * 9
        + "|"
    )
    for env in sys.argv[1:] or TARGETS:
        budget, target = TARGETS[env]
        with tempfile.TemporaryDirectory() as storage:
            started = time.monotonic()
            arguments = ["auto", env, "--budget", f"{budget}s", "--name", "run", "--storage-path", storage, "--quiet"]
            subprocess.run([sys.executable, "-m", "covey", *arguments], check=True, stdout=sys.stderr)
            took, stored = time.monotonic() - started, StoredExperiment(Path(storage, "run"))
            best, steps = latest_confirmation(stored).best, stored.settings["thresholds"]["timesteps_total"]
        print(
            f"| {env} | {budget} s | {took:.0f} s | {steps:,.0f} | {len(stored.trials)} | {best.tuning_score:.0f} "
            f"| {interval_text(best.score)} | {best.score.count} "
            f"| {target}: {'met' if best.score.value >= target and took <= 1.1 * budget else 'MISSED'} |",
            flush=True,
        )
