"""`covey auto` against a mark, and against its own first config trained for the whole budget: `make bench-auto`."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import covey
from covey import tune
from covey.autotune.steering import SECONDS, STEPS
from covey.evaluation.evaluate import VERDICT_SEED
from covey.report.text import interval_text, value_text
from covey.store.experiment import StoredExperiment

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
# The budget, and RL Baselines3 Zoo's score for PPO or the heuristic.
TASKS = {
    "CartPole-v1": (60, 500),
    "Acrobot-v1": (60, -73.5),
    "Pendulum-v1": (60, -172),
    "battery:Battery": (240, "battery:rule"),
    "call_centre:CallCentre": (240, "call_centre:rule"),
    "job_shop:JobShop": (240, "job_shop:rule"),
}


def first_config(result, budget, storage):
    """Its last checkpoint, as someone without covey auto would take it."""
    config = next(StoredExperiment(result.path).trials[0].history())["config"]
    config = {key: value for key, value in config.items() if key in result.config and "evaluation" not in key}
    config |= {SECONDS: 1, STEPS: 1}
    return tune.run(
        result.algorithm, config=config, time_budget_s=budget, storage_path=storage, verbose=0
    ).best_checkpoint.path


def measure(env, repeats, with_first):
    (budget, mark), first = TASKS[env], None
    rule = mark if isinstance(mark, str) else None
    with tempfile.TemporaryDirectory() as storage:
        for _ in range(repeats):
            began = time.monotonic()
            result = covey.auto(env, budget, baseline=rule, warm_start=False, storage_path=storage, verbose=0)
            took, found = time.monotonic() - began, result.evaluation
            steps = max(trial.latest["timesteps_total"] for trial in StoredExperiment(result.path).trials.values())
            cells = [env, f"{took:.0f} of {budget} s", f"{steps:,}", interval_text(found.means["return"]), str(mark)]
            if rule:
                gap = interval_text(found.differences["return"], is_signed=True)
                cells[-1] = f"{value_text(found.baseline_means['return'].value)}: {gap}"
            if with_first:
                first = first or first_config(result, budget, storage)
                rival = covey.evaluate(result.checkpoint, first, seed=VERDICT_SEED)
                cells.append(interval_text(rival.differences["return"], is_signed=True))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(TASKS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the first config out")
    arguments = parser.parse_args()
    print("| Env | Took | Steps | Return | The mark, and the lead over it | The lead over the first config |")
    for name in arguments.only or TASKS:
        measure(name, arguments.repeats, not arguments.alone)
