"""How `covey.auto` trains on a slow simulator: SAC or DQN as they come, with the updates that fit beside it."""

import contextlib
import dataclasses
from time import thread_time
from typing import NamedTuple

import numpy as np

from covey.algorithms import DQN, SAC
from covey.algorithms.base import Job, config_of
from covey.autotune.survey import Survey
from covey.backends.aside import Aside
from covey.common import notices
from covey.common.errors import CoveyError
from covey.common.nested import Config
from covey.experiment.site import new_backend
from covey.rl.off_policy.trainer import OffPolicyTrainer
from covey.rl.policy.description import PolicySpaces
from covey.rl.sampling.resources import Resources
from covey.trials.catalogue import spec_named
from covey.trials.configs import settings_from

MOST_UPDATES_PER_STEP = {SAC: 8, DQN: 2}  # with more, DQN learns the luck in its buffer
SHARE_IN_TURN = 0.25  # of the simulator's time, that learning may add where nothing is free
TIMED_SECONDS, PATIENCE_SECONDS = 0.1, 60.0


class Pace(NamedTuple):
    copies: int
    updates_per_step: float
    step_seconds: float  # with its updates


def _policy_spaces(env: Survey) -> list[PolicySpaces]:
    return [PolicySpaces(observed, acted) for observed, acted in env.cast.spaces.values() if observed and acted]


def algorithm_for(env: Survey) -> DQN | SAC | None:
    """The first that takes the spaces of all the env's agents."""
    for algorithm in (DQN(), SAC()) if (all_spaces := _policy_spaces(env)) else ():
        spec = algorithm._algorithm_spec()
        settings = settings_from(spec, config_of(algorithm, Job(1, 1, False)))
        try:
            with notices.collecting():
                for spaces in all_spaces:
                    spec.describe_policy(settings, spaces)
        except CoveyError:
            continue
        return algorithm
    return None


def pace_for(env: Survey, algorithm: DQN | SAC, cpus: int) -> Pace:
    """Fresh steps come first: as many copies as the learner keeps up with. The time that is still free buys updates."""
    updating, default_rate = env.update_seconds * len(env.cast.spaces), algorithm.updates_per_step
    most = env.most_copies(cpus if env.findings.waits else cpus - 1)  # the learner needs one
    copies = max(1, min(most, int(env.step_seconds / (default_rate * updating))))
    sampling = env.step_seconds / copies
    overlaps = cpus > 1 or env.findings.waits
    free = sampling if cpus > 1 else sampling * (1 - env.findings.cpu_share if overlaps else SHARE_IN_TURN)
    rate = max(default_rate, min(round(free / updating, 1), MOST_UPDATES_PER_STEP[type(algorithm)]))
    return Pace(copies, rate, max(sampling, rate * updating) if overlaps else sampling + rate * updating)


def config_for(algorithm: DQN | SAC, pace: Pace, job: Job) -> Config:
    """A small budget shortens the wait before learning, and the buffer is no larger than it could come to need."""
    algorithm = dataclasses.replace(
        algorithm,
        decay=False,  # the rounds lower the learning rates, by the time that is left
        envs=pace.copies,
        updates_per_step=pace.updates_per_step,
        warmup_steps=min(algorithm.warmup_steps, max(50, job.steps // 10)),
        buffer_steps=min(algorithm.buffer_steps, max(10_000, 10 * job.steps)),
    )
    config = config_of(algorithm, job)
    if isinstance(algorithm, SAC):  # the rounds know the rates under these names
        config["actor_lr"] = config["optimization"].pop("actor_learning_rate")
        config["critic_lr"] = config["optimization"].pop("critic_learning_rate")
    return config


def with_timed_update(env: Survey) -> Survey:
    """In another process, since it takes the kernels. If that fails, the guess stands, and the trial will say why."""
    if algorithm := algorithm_for(env):
        asked = algorithm._algorithm_spec().name, config_of(algorithm, Job(1, 1, False)), _policy_spaces(env)[0]
        with contextlib.suppress(CoveyError), Aside(new_backend(), _UpdateTimer) as timer:
            return dataclasses.replace(env, update_seconds=timer.ask(PATIENCE_SECONDS, "seconds", *asked))
    return env


class _UpdateTimer:
    def seconds(self, name: str, config: Config, spaces: PolicySpaces) -> float:
        """Of CPU time, which other work on the machine hardly changes. What the batch holds does not matter."""
        spec, rng = spec_named(name), np.random.default_rng(0)
        settings = settings_from(spec, config | {"seed": 0})
        trainer = spec.new_trainer(settings, spec.describe_policy(settings, spaces), Resources(1, None))
        assert isinstance(trainer, OffPolicyTrainer)
        learner, batch = trainer.learner, trainer.buffer.batch
        batch.masks[:] = 1

        def update() -> None:
            learner.update(batch, rng)
            learner.update_target(trainer.settings.tau)

        for _ in range(4):  # the first ones compile their programs
            update()
        updates, started = 0, thread_time()
        while thread_time() - started < TIMED_SECONDS:
            update()
            updates += 1
        return (thread_time() - started) / updates

    def close(self) -> None:
        pass
