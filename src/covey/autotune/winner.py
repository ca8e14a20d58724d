"""What `covey.auto` leaves for its user."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from covey.autotune.course import EPISODE_STEPS, EPISODES, SECONDS, STEPS
from covey.autotune.leaders import CLEARLY, Candidate, ancestry, noise_between
from covey.autotune.variations import NOVELTY, STEERED
from covey.common.nested import Config, Metrics, as_number, flatten
from covey.diagnosis.symptom import Symptom
from covey.report.confirmation import POLICY, Confirmation
from covey.report.evaluation import Evaluation
from covey.report.text import value_text
from covey.store import files, values
from covey.store.experiment import StoredExperiment

SETTINGS = "best_config.yaml"


@dataclass(frozen=True)
class AutoResult:
    path: Path  # the experiment's folder
    confirmation: Confirmation
    config: Config  # the winner's at its start, without a seed
    changes: list[Config]  # to it along the way, each after the iteration under "at"
    checkpoint: Path
    config_file: Path
    report: Path
    algorithm: str
    evaluation: Evaluation  # on episodes that the selection never saw
    recipe: str  # in words, such as "PPO with memory"
    steps: int  # of training, that went into the winner's weights
    symptoms: list[Symptom]  # that say why it has not learned more


def descent(stored: StoredExperiment, winner: Candidate) -> list[Metrics]:
    """The results of the iterations that made its weights, in order."""
    history = {trial: {row["training_iteration"]: row for row in trial.history()} for trial in stored.trials.values()}
    return [history[trial][iteration] for trial, iteration in ancestry(stored, winner)][::-1]


def timetable(results: list[Metrics], config: Config) -> tuple[Config, list[Config]]:
    """`config` is that of the trial in which it began.

    Its iterations are given in steps, so that the clock plays no part when it is trained again.
    """
    changing = [key for key in (*STEERED, NOVELTY) if config.get(key)]
    steps = [
        {key: row["config"][key] for key in changing} | {STEPS: row["num_env_steps_sampled_this_iter"]}
        for row in results
    ]
    first = {key: value for key, value in config.items() if key not in ("seed", SECONDS)} | steps[0]
    first |= {key: value for key, value in results[-1]["config"].items() if key in (EPISODES, EPISODE_STEPS)}
    return first, [{"at": at} | own for at, own in enumerate(steps) if at]


def outlook(results: list[Metrics], metric: str, sign: int, label: str, is_healthy: bool) -> str:
    """Whether the curve was still rising. The gain of the next doubling is taken to shrink as the last one did."""
    scored = [row for row in results if math.isfinite(as_number(flatten(row, skip="config").get(metric)))]
    if len(scored) < 4:
        return "There were too few rounds to tell whether a longer budget would help."

    def score_of(row: Metrics) -> float:
        return sign * as_number(flatten(row, skip="config")[metric])

    # The best so far, or the recovery from a dip would pass for a rise.
    marks = [max(scored[: round(len(scored) * share)], key=score_of) for share in (0.25, 0.5, 0.75)] + scored[-1:]
    quarter, half, late, end = map(score_of, marks)
    if end - half <= CLEARLY * noise_between(marks[3], marks[1], metric) or end - late < 0.1 * (end - half):
        if not is_healthy:
            return "It had stopped improving. Look into the symptoms before you give it a longer budget."
        return "The curve had levelled off, so a longer budget should add little."
    gain = (end - half) * min(1.0, (end - half) / max(half - quarter, 1e-300))
    return (
        f"The curve was still rising: {label} improved by {value_text(float(f'{end - half:.2g}'))} in the second half. "
        f"As much training again should add very roughly {value_text(float(f'{gain:.1g}'))}."
    )


def keep_policy(checkpoint: Path, folder: Path) -> Path:
    partial = folder / f".{POLICY}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(checkpoint, partial)
    shutil.rmtree(folder / POLICY, ignore_errors=True)
    files.move(partial, folder / POLICY)
    return folder / POLICY


def write_settings(algorithm: str, config: Config, changes: list[Config], folder: Path) -> Path:
    """An env that was given as a class or a function is written as its import path."""
    from ruamel.yaml import YAML

    options, stop = values.plain(config), {"training_iteration": changes[-1]["at"] + 1 if changes else 1}
    experiment = {"run": algorithm, "env": options.pop("env"), "stop": stop, "config": options}
    experiment |= {"scheduler": {"type": "replay", "changes": values.plain(changes)}} if changes else {}
    writer = YAML()
    writer.default_flow_style = None
    with files.replacing(folder / SETTINGS) as file:
        file.write("# How covey auto trained its winner. Train that again with covey tune and this file.\n")
        writer.dump({f"{folder.name}_best": experiment}, file)
    return folder / SETTINGS
