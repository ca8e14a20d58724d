"""Hindsight replay (Andrychowicz et al. 2017): a step is learned from as if it had aimed at what it led to."""

import contextlib
import functools
import importlib
from collections.abc import Callable

import numpy as np

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.common.errors import EnvError
from covey.common.global_random import GlobalRandom
from covey.envs import goals
from covey.envs.source import EnvContext
from covey.rl.data import moments
from covey.rl.data.replay_buffer import ReplayBuffer, bound
from covey.rl.kernels import GOALS
from covey.rl.kernels.layout import DISCOUNT, MEAN, REWARD, WEIGHT
from covey.rl.off_policy.settings import OffPolicySettings
from covey.rl.policy.description import PolicyDescription

FURTHEST_GOAL = 256  # steps ahead, which bounds the work for an episode that never ends
TOLERATED_STEPS = 2  # of a batch, whose reward may differ. Rounding can move a goal across a threshold


class Hindsight:
    """It changes the goals in the batches that `buffer` has drawn. The buffer's own rows stay as they are."""

    def __init__(self, settings: OffPolicySettings, description: PolicyDescription, buffer: ReplayBuffer) -> None:
        self._settings, self._description, self._buffer = settings, description, buffer
        self._space = goals.goal_space(description.observation_space)
        self._achieved, self._desired = (_columns(description, path) for path in (goals.ACHIEVED, goals.DESIRED))
        self._reward, self._terminated = _functions(settings)
        # Under memory, all the rows of a sequence get one goal.
        rows, sequences = settings.train_batch_size, buffer.batch.sequences
        self._groups = len(sequences.inputs) // sequences.steps if sequences else rows
        self._changed = min(max(round(settings.hindsight_share * self._groups), 1), self._groups)
        self._group_of_row = np.arange(rows) % self._groups
        self._uniforms, self._goal_places = np.zeros(self._changed), np.zeros(self._changed, np.int64)

    @functools.cached_property
    def _find_goals(self) -> Callable[[], None]:
        ensure_compiled(GOALS)
        own = self._buffer.ring[1], self._buffer.places, FURTHEST_GOAL, self._uniforms, self._goal_places
        return bound(importlib.import_module(GOALS).later_places, *own)

    def with_one_scale(self, filter_moments: Doubles) -> Doubles:
        """Both goals get the statistics of the two together, since one is shown in the place of the other."""
        pooled = moments.merged(filter_moments[:, self._achieved], filter_moments[:, self._desired])
        pooled[np.arange(len(pooled)) != MEAN] /= 2
        shared = filter_moments.copy()
        shared[:, self._achieved] = shared[:, self._desired] = pooled
        return shared

    def relabel(self, rng: np.random.Generator, filter_moments: Doubles | None) -> None:
        buffer, facts = self._buffer, self._buffer.batch.facts
        stored = buffer.ring[0]
        rng.random(out=self._uniforms)
        self._find_goals()
        new_goals = stored[self._goal_places, self._achieved]

        # Nothing is kept of what a terminating step achieved, so it has no reward under another goal.
        goes_on = buffer.next_places != buffer.places
        is_changed = self._group_of_row < self._changed
        if buffer.batch.sequences:
            facts[WEIGHT, is_changed & ~goes_on] = 0
        else:
            is_changed &= goes_on
        rows = np.flatnonzero(is_changed)
        desired = stored[buffer.places, self._desired]
        desired[rows] = new_goals[self._group_of_row[rows]]
        pairs = [goals.as_given(self._space, part) for part in (stored[buffer.next_places, self._achieved], desired)]
        rewards = self._settings.clipped(self._reward(*pairs))
        self._require_the_envs_rewards(rewards, goes_on & ~is_changed)
        facts[REWARD, rows] = rewards[rows]
        if self._terminated:
            facts[DISCOUNT, rows] *= self._terminated(*(part[rows] for part in pairs)) == 0
        self._show(self._filtered(new_goals, filter_moments), rows)

    def _require_the_envs_rewards(self, computed: Doubles, has_own_goal: Array) -> None:
        given = self._buffer.batch.facts[REWARD]
        differs = has_own_goal & (abs(computed - given) > 1e-4 * (1 + abs(given)))
        if differs.any() and len(set(self._buffer.places[differs].tolist())) > TOLERATED_STEPS:
            row = differs.argmax()
            raise EnvError(
                f"{self._reward.name} gives {computed[row]:g} for a step that the env rewarded with {given[row]:g}. "
                "hindsight needs them to agree, so compute every reward there, and let no wrapper change it."
            )

    def _filtered(self, new_goals: Floats, filter_moments: Doubles | None) -> Array:
        if filter_moments is None:
            return new_goals
        own, clip = filter_moments[:, self._desired], self._description.observation_clip
        filtered: Array = ((new_goals - own[MEAN]) / moments.divisor(own)).clip(-clip, clip)
        return filtered

    def _show(self, new_goals: Array, rows: Ints) -> None:
        """In every stacked frame of those rows, and of their sequences."""
        batch, width = self._buffer.batch, self._description.layout.frame_width
        for frame in range(self._description.body.frames):
            columns = slice(frame * width + self._desired.start, frame * width + self._desired.stop)
            batch.observations[:, rows, columns] = new_goals[self._group_of_row[rows]]
            if batch.sequences:
                by_step = batch.sequences.inputs.reshape(batch.sequences.steps, self._groups, -1)
                by_step[:, : self._changed, columns] = new_goals


def _columns(description: PolicyDescription, path: tuple[str]) -> slice:
    columns = description.columns.get(path)
    if columns is None or columns.stop > description.vector_size:
        raise EnvError(
            f"hindsight needs {path[0]} among the plain numbers that the network sees, but it is dropped, or is taken "
            "for an image. Keep the field, and give it as a flat Box."
        )
    return columns


def _functions(settings: OffPolicySettings) -> tuple[goals.GoalFunction, goals.GoalFunction | None]:
    """Of an env that is made for them alone, and closed at once."""
    source = settings.find_env()
    context = EnvContext(source.config, 0, 0, settings.num_workers, num_envs=settings.num_envs_per_worker)
    with GlobalRandom(np.random.SeedSequence(0)), contextlib.closing(source.make(context)) as made:
        reward = goals.goal_function(made.env, source.name, "compute_reward")
        terminated = goals.goal_function(made.env, source.name, "compute_terminated")
    if reward is None:
        raise EnvError(
            f"hindsight needs the method compute_reward(achieved_goal, desired_goal, info), and {source.name} has "
            "none. Add it, and call it from step() too."
        )
    return reward, terminated
