"""How `covey.auto` sizes an algorithm that replays its steps: as it comes, with the updates that fit the budget."""

import contextlib
import dataclasses
from time import thread_time
from typing import NamedTuple

import numpy as np

from covey.algorithms import DQN
from covey.algorithms.off_policy import OffPolicyAlgorithm
from covey.autotune.fixed import AlgorithmClass
from covey.autotune.needs import Recipe
from covey.autotune.survey import Survey
from covey.autotune.terms import Contender, Start, Terms, policy_spaces, trial_config, untimed_copies
from covey.backends.aside import Aside
from covey.common.errors import CoveyError
from covey.common.nested import Config
from covey.experiment.site import new_backend
from covey.rl.data.discounts import gamma_for
from covey.rl.off_policy.trainer import OffPolicyTrainer
from covey.rl.policy.description import PolicySpaces
from covey.rl.sampling.resources import Resources
from covey.trials.catalogue import spec_named
from covey.trials.configs import settings_from

MOST_UPDATES_PER_STEP, MOST_FOR_DQN = 8, 2  # with more, DQN learns the luck in its buffer
UNTIMED_UPDATES = 40_000  # that a small budget of steps is raised towards
SHARE_IN_TURN = 0.25  # of the simulator's time, that learning may add where nothing is free
TIMED_SECONDS, PATIENCE_SECONDS = 0.1, 60.0


class Pace(NamedTuple):
    copies: int
    updates_per_step: float
    step_seconds: float  # with its updates


def pace_for(env: Survey, algorithm_class: AlgorithmClass, terms: Terms) -> Pace:
    """Fresh steps come first: as many copies as the learner keeps up with. The time that is still free buys updates."""
    assert issubclass(algorithm_class, OffPolicyAlgorithm)
    least_rate, most_rate = (
        algorithm_class.updates_per_step,
        MOST_FOR_DQN if algorithm_class is DQN else MOST_UPDATES_PER_STEP,
    )
    if "updates_per_step" in terms.fixed.settings:
        least_rate = most_rate = terms.fixed.settings["updates_per_step"]
    if not terms.is_timed:
        rate = max(least_rate, min(round(UNTIMED_UPDATES / terms.steps, 1), most_rate / 2))
        return Pace(untimed_copies(env, terms.steps), rate, env.step_seconds)
    cpus, updating = terms.cpus, env.update_seconds * len(env.cast.spaces)
    most = env.most_copies(cpus if env.findings.waits else cpus - 1)  # the learner needs one
    copies = max(1, min(most, int(env.step_seconds / (least_rate * updating))))
    sampling = env.step_seconds / copies
    overlaps = cpus > 1 or env.findings.waits
    free = sampling if cpus > 1 else sampling * (1 - env.findings.cpu_share if overlaps else SHARE_IN_TURN)
    rate = max(least_rate, min(round(free / updating, 1), most_rate))
    return Pace(copies, rate, max(sampling, rate * updating) if overlaps else sampling + rate * updating)


def contender(algorithm_class: AlgorithmClass, env: Survey, terms: Terms, recipe: Recipe, pace: Pace) -> Contender:
    """A small budget shortens the wait before learning, and the buffer is no larger than it could come to need."""
    assert issubclass(algorithm_class, OffPolicyAlgorithm)
    steps, gamma = min(terms.seconds / max(pace.step_seconds, 1e-9), terms.steps), algorithm_class.gamma
    workers = terms.fixed.workers or (pace.copies if env.findings.not_in_threads or not terms.is_timed else 1)
    if "hindsight" in recipe.settings and env.episode_steps:  # a goal lies within its episode
        gamma = min(gamma, max(0.9, round(1 - 1 / env.episode_steps, 3)))
    chosen = recipe.settings | {
        "gamma": gamma_for(gamma, env.mean_duration),
        "envs": max(1, pace.copies // workers) * workers,
        "updates_per_step": pace.updates_per_step,
        "warmup_steps": min(algorithm_class.warmup_steps, max(50, int(steps / 10))),
        "buffer_steps": min(algorithm_class.buffer_steps, max(10_000, int(10 * steps))),
    }
    algorithm = terms.fixed.applied_to(algorithm_class, chosen)
    config = trial_config(algorithm, steps, workers, terms)
    if "optimization" in config:  # the rounds know the rates under these names
        config["actor_lr"] = config["optimization"].pop("actor_learning_rate")
        config["critic_lr"] = config["optimization"].pop("critic_learning_rate")
    return Contender(recipe.name_for(algorithm_class.__name__), config, steps)


def with_timed_update(env: Survey, start: Start) -> Survey:
    """In another process, since it takes the kernels. If that fails, the guess stands, and the trial will say why."""
    config = {key: value for key, value in start.config.items() if key not in ("hindsight_share", "self_play")}
    for spaces in policy_spaces(env)[:1]:
        with contextlib.suppress(CoveyError), Aside(new_backend(), _UpdateTimer) as timer:
            seconds = timer.ask(PATIENCE_SECONDS, "seconds", start.algorithm, config, spaces)
            return dataclasses.replace(env, update_seconds=seconds)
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
