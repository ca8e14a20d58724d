"""What a step of training costs on this env and this machine."""

import contextlib
import statistics
from time import perf_counter

from covey.autotune.space import FIXED, USUAL
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.notices import collecting
from covey.experiment.site import new_backend
from covey.placement.machine import is_local_mode
from covey.rl.sampling.sampler import Resources
from covey.rl.trainer import Trainer
from covey.rllib.algorithms.ppo import OPTIONS
from covey.rllib.validation import settings_from

LARGEST_BATCH = 2048


def seconds_per_step(base: Config, seconds: float) -> float:
    """Trains the usual config for about `seconds`. A fast env gets a real batch, and a slow one a small batch only."""
    deadline, batch = perf_counter() + seconds, USUAL["sgd_minibatch_size"]
    cost = _timed(base, batch, perf_counter())
    while batch < LARGEST_BATCH and 8 * batch * cost < seconds:
        batch *= 2
    return _timed(base, batch, deadline) if batch > USUAL["sgd_minibatch_size"] else cost


def _timed(base: Config, batch: int, deadline: float) -> float:
    settings, _ = settings_from(OPTIONS, FIXED | USUAL | base | {"train_batch_size": batch, "seed": 0})
    costs: list[float] = []
    # Its notices are left to the trials, to which they apply.
    with (
        collecting(),
        contextlib.closing(
            Trainer(OPTIONS.spec, settings, Resources(1, None if is_local_mode() else new_backend))
        ) as trainer,
    ):
        if len(trainer.sampler.agents) > 1:
            raise ConfigError(
                "covey auto takes envs of one agent. It would rank by the sum of all agents' returns, which says "
                "nothing where they compete. Use covey tune, with self_play or a metric by policy if they do."
            )
        while not costs or perf_counter() < deadline:
            iteration = trainer.iterate()
            costs.append(sum(iteration.seconds.values()) / iteration.env_steps)
    return statistics.fmean(costs[1:] or costs)
