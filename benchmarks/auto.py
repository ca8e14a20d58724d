"""`covey auto` with no hints, against a published score or a tuned rule on each of twelve envs: `make bench-auto`.

A mark is matched if the 95% interval of the return reaches it, and beaten if the whole interval is above it. Against a
rule, that is the interval of the lead on the same episodes. A policy that misses a constraint matches nothing.
"""

import argparse
import contextlib
import decimal
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import released_source

import covey
from covey.report.text import interval_text, value_text
from covey.store.experiment import StoredExperiment

HEADINGS = "Env", "Took", "Chose", "Steps", "Return", "Mark", "Lead over the rule", "Constraints", "Outcome"


def print_row(cells):
    print("| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |", flush=True)


def steps_of(result):
    """Those that the result states, or else those of the trial that got furthest."""
    if hasattr(result, "steps"):
        return result.steps
    return max(trial.latest.get("timesteps_total", 0) for trial in StoredExperiment(result.path).trials.values())


def outcome_of(estimate, mark, rounding=0.0):
    if estimate.high - estimate.low == float("inf"):  # too few episodes for an interval, which would reach any mark
        return "matched" if estimate.value >= mark - rounding else "missed"
    if estimate.low > mark + rounding:
        return "beaten"
    return "matched" if estimate.high >= mark - rounding else "missed"


def against_mark(task, result):
    """The mark's value, the lead over a rule, and the outcome."""
    found = result.evaluation
    if task.score:
        rounding = 10.0 ** decimal.Decimal(task.score).as_tuple().exponent / 2
        return task.score, "", outcome_of(found.means["return"], float(task.score), rounding)
    if not task.is_rule_given:
        same = {"seed": found.episodes[0]["seed"], "episodes": len(found.episodes)}
        found = covey.evaluate(result.checkpoint, task.rule, **same)
    lead = found.differences["return"]
    return value_text(found.baseline_means["return"].value), interval_text(lead, is_signed=True), outcome_of(lead, 0)


def measure(name, task, arguments, storage):
    """The cells of the task's row, after its name."""
    given = {"constraints": list(task.constraints)}
    if task.rule and task.is_rule_given:
        given |= {"baseline": task.rule, "warm_start": not arguments.no_warm_start}
    folder, began = f"{name}_{time.strftime('%Y-%m-%d_%H-%M-%S')}", time.monotonic()
    try:
        result = covey.auto(
            task.env, arguments.budget, name=folder, storage_path=storage, verbose=arguments.verbose, **given
        )
    except Exception as error:
        first_line = f"{type(error).__name__}: {error}".splitlines()[0]
        return [f"{time.monotonic() - began:.0f} s", first_line, "", "", task.score or task.source, "", "", "failed"]
    took, findings = time.monotonic() - began, result.evaluation.findings
    mark, lead, outcome = against_mark(task, result)
    if any(finding.outcome == "misses" for finding in findings):
        outcome = "missed"
    limits = [f"`{one.constraint}`: {one.outcome}, at {interval_text(one.estimate)}" for one in findings]
    return [
        f"{took:.0f} s",
        getattr(result, "recipe", result.algorithm),  # a recipe begins with the algorithm
        f"{steps_of(result):,}",
        interval_text(result.evaluation.means["return"]),
        f"{mark}, by {task.source}",
        lead,
        "; ".join(limits),
        outcome,
    ]


def parsed_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="NAME", help="some of the envs, by the names of their rows")
    parser.add_argument("--budget", type=float, default=240, help="in seconds, for each env")
    parser.add_argument("--held-out", action="store_true", help="the four held-out envs, instead of the other eight")
    parser.add_argument("--no-warm-start", action="store_true", help="a rule is a baseline, but is not copied")
    parser.add_argument("--keep", metavar="DIR", help="leave the runs' folders here")
    parser.add_argument("--release", metavar="COMMIT", help="run the covey of this commit or checkout")
    parser.add_argument("--verbose", type=int, default=0, help="as for covey.auto")
    return parser.parse_args()


def main():
    arguments = parsed_arguments()
    if arguments.release:
        paths = [released_source(arguments.release), *filter(None, [os.environ.get("PYTHONPATH")])]
        command = [sys.executable, *sys.argv, "--release="]  # the last one counts
        sys.exit(subprocess.call(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}))
    tasks = importlib.import_module("auto_held_out" if arguments.held_out else "auto_tasks").TASKS
    unknown = [name for name in arguments.only if name not in tasks]
    if unknown:
        sys.exit(f"There is no env {unknown[0]!r}. There are {', '.join(tasks)}.")
    print(f"With {arguments.budget:g} s for each env, and the covey in {Path(covey.__file__).parent}:\n")
    print_row(HEADINGS)
    print("|" + "---|" * len(HEADINGS))
    outcomes = []
    with contextlib.nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as storage:
        for name in arguments.only or tasks:
            cells = measure(name, tasks[name], arguments, storage)
            print_row([name + " (held out)" * arguments.held_out, *cells])
            outcomes.append(cells[-1])
    print(f"\nMatched or beaten: {outcomes.count('matched') + outcomes.count('beaten')} of {len(outcomes)}.")


if __name__ == "__main__":
    main()
