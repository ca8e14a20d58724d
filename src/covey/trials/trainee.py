"""An algorithm's trial, in the process that runs it."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from covey.common.nested import Config
from covey.experiment.progress import Progress
from covey.experiment.protocol import Step, TrialContext
from covey.experiment.runner import lent_cpus
from covey.experiment.site import new_backend
from covey.placement.demand import Grant
from covey.placement.machine import is_local_mode
from covey.rl.checkpoint import KEPT_NETWORK, Stored, read_checkpoint
from covey.rl.sampling.recipe import UserObserver
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.rl.trainer import Trainer
from covey.store import values
from covey.store.checkpoints import write_checkpoint
from covey.store.state import State, write_state
from covey.trials.dialect import Dialect
from covey.trials.results import iteration_result

_UNKNOWN_TO_WORKERS = frozenset(
    {
        *("lr", "actor_lr", "critic_lr", "optimization", "entropy_coeff", "gamma", "lambda", "clip_param", "novelty"),
        *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
        *("evaluation_duration", "evaluation_max_episode_steps"),
    }
)


def granted(grant: Grant, observer: Callable[[Any], UserObserver] | None = None) -> Resources:
    """What a trainer may use of the machine, given its trial's share."""
    return Resources(
        cpus=max(1, grant.cpus),
        make_backend=None if is_local_mode() else new_backend,
        observer=observer,
        gpus=grant.gpus,
        remote_cpus=grant.remote_cpus,
        lent_cpus=lent_cpus,
        has_one_instance=bool(grant.exclusive),
    )


def _streams(workers: State) -> list[State]:
    """The state of each training worker's generator, which tells one saved moment from any other."""
    return [worker["rng"] for worker in workers.get("sampling", [])]


class AlgorithmTrainee:
    def __init__(self, dialect: Dialect, config: Config, context: TrialContext) -> None:
        self._dialect = dialect
        self._saved_streams: list[State] | None = None
        settings, stored = self._take_up(config, context)
        self._trainer = Trainer(dialect.spec, settings, granted(context.grant), stored)

    def _take_up(self, config: Config, context: TrialContext) -> tuple[Settings, Stored | None]:
        self._config = self._dialect.full_config(config)
        self._kept_network = config.get(KEPT_NETWORK)
        settings, _ = self._dialect.settings(config)
        if context.is_guarded:
            settings = dataclasses.replace(settings, isolate_workers=True)
        self._progress = Progress(context.trial_id)
        self._kept_defaults: Config = {}
        stored = None
        if context.restore_from:
            stored = read_checkpoint(context.restore_from)
            self._progress.restore(stored.manifest)
            self._kept_defaults = stored.state["kept_defaults"]
        return settings, stored

    def go_on(self, config: Config, context: TrialContext) -> None:
        """Its envs stay in mid-episode where they can, which saves starting them and replaying their steps."""
        before = self._config
        settings, stored = self._take_up(config, context)
        changed = {key for key, value in self._config.items() if values.encode(value) != values.encode(before.get(key))}
        if stored and changed <= _UNKNOWN_TO_WORKERS and _streams(stored.state["workers"]) == self._saved_streams:
            self._trainer.load(stored, settings, keeps_workers=True)
        else:
            self._trainer.close()
            self._trainer = Trainer(self._dialect.spec, settings, granted(context.grant), stored)

    def step(self) -> Step:
        trainer, started = self._trainer, time.perf_counter()
        iteration = trainer.iterate()
        result = iteration_result(
            self._dialect,
            iteration,
            trainer.counters,
            trainer.settings,
            iteration.evaluation,
            trainer.sampler.processes,
        )
        return Step(self._progress.stamp(result, time.perf_counter() - started))

    def save(self, folder: Path) -> None:
        about = {"config": values.encode(self._config), "kept_defaults": self._kept_defaults}
        if self._kept_network:
            about[KEPT_NETWORK] = self._kept_network

        def fill(partial: Path) -> None:
            state = self._trainer.save(partial)
            self._saved_streams = _streams(state["workers"])
            write_state(partial, state | about)

        write_checkpoint(folder, fill, self._progress.facts())
        self._trainer.note_saved(folder)

    def close(self) -> None:
        self._trainer.close()
