"""`covey.auto` without an env: search a log's policies, and judge the winner on episodes that had no part in that."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from covey import search
from covey.algorithms import CQL, IQL, Algorithm
from covey.autotune.fixed import settings_to_fix, stands_for
from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.wording import brief, counted, duration
from covey.experiment.launch import Launch
from covey.experiment.site import current_capacity
from covey.fitting.fit import run_to_its_end
from covey.fitting.options import Search
from covey.fitting.request import Request, launch_for
from covey.fitting.run import Run
from covey.placement.demand import Grant
from covey.report.estimate import WORSE, LogEstimate
from covey.report.screen import open_screen
from covey.rl.estimates.estimator import FEWEST_EPISODES
from covey.rl.offline.settings import USUAL_HELD_OUT
from covey.rl.policy.policy import Policy
from covey.rl.trainer import Trainer
from covey.store.experiment import dated
from covey.store.files import safe_name
from covey.trials.plain_dialect import PlainDialect
from covey.trials.plain_settings import setting_names
from covey.trials.trainee import granted

# From plain imitation to far from the log. How far is safe depends on the log, and only an estimate can say.
CANDIDATES: dict[type[Algorithm], list[Config]] = {
    IQL: [
        {"beta": 0.0, "expectile": 0.7, "gamma": 0.99},
        {"beta": 1.0, "expectile": 0.7, "gamma": 0.99},
        {"beta": 3.0, "expectile": 0.7, "gamma": 0.99},
        {"beta": 10.0, "expectile": 0.7, "gamma": 0.99},
        {"beta": 3.0, "expectile": 0.9, "gamma": 0.9},
    ],
    CQL: [
        {"conservatism": 3.0, "gamma": 0.99},
        {"conservatism": 1.0, "gamma": 0.99},
        {"conservatism": 0.3, "gamma": 0.99},
        {"conservatism": 0.1, "gamma": 0.99},
        {"conservatism": 0.3, "gamma": 0.9},
    ],
}
OF_LATER_STEPS = "expectile", "gamma"  # single decisions have no use for these
EPOCHS = 30
FEWEST_STEPS, MOST_STEPS = 1_000_000, 4_000_000  # of a trial. Values take that long to travel through an episode
FEWEST_STEPS_FOR_SINGLE_DECISIONS = 300_000
PROBE_STEPS = 10_000
TRAINING_SHARE = 0.6  # of a time budget. The rest is for reading the log and for the estimates


@dataclass(frozen=True)
class LogResult:
    """What `covey.auto` has made of a log.

    Attributes:
        run: The search, with all its trials.
        estimate: The winner's return beside the log's, on episodes that had no part in training or choosing it.
        report: One HTML file about both.
    """

    run: Run
    estimate: LogEstimate
    report: Path

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self.run.path

    @property
    def checkpoint(self) -> Path:
        """The folder of the winning weights."""
        return self.run.checkpoint

    @property
    def policy(self) -> Policy:
        """The winner. It takes a table's row as a dict, by the log's own headings."""
        return self.run.policy


class _Probe(NamedTuple):
    rows: int
    episodes: int
    horizon: int
    steps_per_second: float


def _algorithm_class(given: object) -> type[Algorithm]:
    if given is None:
        return IQL
    for one in CANDIDATES:
        if stands_for(given, one):
            return one
    raise OptionError(
        f"From a log, covey.auto can train IQL or CQL; got {brief(given)}. For any other, use covey.fit.", "algorithm"
    )


def _probe(algorithm: Algorithm) -> _Probe:
    """Read the log, which also checks it, and time a little training."""
    config = launch_for(Request(algorithm=algorithm, steps=PROBE_STEPS, seed=0)).spec.variant(0).config
    dialect = PlainDialect(type(algorithm))
    settings, _ = dialect.settings(config)
    with contextlib.closing(Trainer(dialect.spec, settings, granted(Grant(cpus=1)))) as trainer:
        if len(trainer.policies) > 1:
            raise ConfigError("From a log, covey.auto trains one agent only. For several, use covey.fit.")
        trainer.iterate()  # the first loads the kernels
        iteration = trainer.iterate()
        (policy,) = trainer.policies.values()
        log, speed = policy.log, iteration.env_steps / iteration.seconds["learning"]
        assert log
        return _Probe(log.steps.count, log.episodes, log.horizon, speed)


def _candidates(algorithm_class: type[Algorithm], left_out: Collection[str]) -> list[Config]:
    candidates: list[Config] = []
    for whole in CANDIDATES[algorithm_class]:
        candidate = {key: value for key, value in whole.items() if key not in left_out}
        if candidate not in candidates:
            candidates.append(candidate)
    return candidates


def _steps_of_a_trial(probe: _Probe, trials: int, steps: int | None, seconds: float | None) -> int:
    fewest = FEWEST_STEPS if probe.horizon > 1 else FEWEST_STEPS_FOR_SINGLE_DECISIONS
    own = min(max(EPOCHS * probe.rows, fewest), MOST_STEPS) if steps is None else steps // trials
    if seconds is not None:
        turns = math.ceil(trials / max(1, sum(node.cpus for node in current_capacity().nodes)))
        own = min(own, int(TRAINING_SHARE * seconds / turns * probe.steps_per_second))
    if own < PROBE_STEPS:
        raise ConfigError(f"That budget gives each trial under {PROBE_STEPS:,} steps. Raise it.")
    return own


def auto_from_log(
    data: str | os.PathLike[str],
    columns: Mapping[str, Any] | None,
    algorithm: object,
    network: object,
    settings: Mapping[str, Any] | None,
    *,
    seconds: float | None,
    steps: int | None,
    seed: int | None,
    name: str | None,
    storage_path: str | os.PathLike[str] | None,
    verbose: int,
) -> LogResult:
    began = time.monotonic()
    chosen, fixed = settings_to_fix(algorithm, network, settings)
    algorithm_class = _algorithm_class(chosen)
    fixed = {key: value for key, value in fixed.items() if key != "data" or os.fspath(value) != os.fspath(data)}
    for key in fixed:
        if key == "data" or (key == "columns" and columns):
            raise OptionError(f"{key} is given twice. Keep one.", key)
        if key not in setting_names(algorithm_class):
            raise OptionError(f"{key!r} is no setting of {algorithm_class.__name__}.", "settings")
    if fixed.get("held_out") == 0:
        raise OptionError("covey.auto judges its policy on held-out episodes. Leave held_out above 0.", "settings")
    fixed = {"data": data, "columns": columns} | fixed

    probe = _probe(algorithm_class(**fixed))
    if probe.episodes * fixed.get("held_out", USUAL_HELD_OUT) < FEWEST_EPISODES:
        notify(f"The log has {counted(probe.episodes, 'episode')}, which may be too few for a verdict.")
    left = None if seconds is None else round(seconds - (time.monotonic() - began))
    candidates = _candidates(algorithm_class, [*fixed, *(OF_LATER_STEPS if probe.horizon == 1 else ())])
    searched: Config = {key: search.choice(sorted({one[key] for one in candidates})) for key in candidates[0]}
    launch = launch_for(
        Request(
            algorithm=algorithm_class(**fixed, **searched),
            steps=_steps_of_a_trial(probe, len(candidates), steps, left),
            seed=seed,
            search=Search(trials=len(candidates), time_budget=left),
            name=name or dated(f"auto_{safe_name(Path(data).stem)}"),
            storage_path=storage_path,
        )
    )
    run = run_to_its_end(Launch(dataclasses.replace(launch.spec, points=candidates)), verbose)
    result = LogResult(run, run.estimate(), run.report())
    if verbose:
        lines = [
            *(line for line in result.estimate.lines() if line[0] != "Policy"),
            ("Report", str(result.report)),
        ]
        open_screen().block(f"Done in {duration(time.monotonic() - began)}", lines)
    elif result.estimate.outcome == WORSE:
        notify(result.estimate.verdict)
    return result
