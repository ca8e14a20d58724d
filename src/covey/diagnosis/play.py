"""What a policy did and saw in some episodes, as a few figures. They come from a sample of its steps."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.envs.actions import UNBOUNDED, discrete_options
from covey.envs.fields import field_text
from covey.envs.observations import value_at
from covey.envs.spaces import FieldPath, SpaceData, box_bounds, leaf_shape, leaves

SAMPLED_STEPS = 512
NEAR = 0.01  # as a share of a continuous action's range
ALIKE = 0.05  # as a share of its usual value
FAR_DEVIATIONS = 4.0  # at most a sixteenth of any data lies further from its mean
FAR_DEVIATIONS_IN_SAME_ENV = 10.0  # where good play may stay in states that training seldom reached
LEAST_UNFAMILIAR_SHARE = 0.25
LONGEST_ACTION_TEXT = 60


class Familiar(NamedTuple):
    """What training saw of one field of the observation. A discrete value has a column for each option."""

    leaf: SpaceData
    mean: Doubles
    deviation: Doubles


@dataclass(frozen=True)
class Play:
    """One policy's steps in an evaluation."""

    policy: str  # its name, where several played
    steps: int
    usual_action: str  # the commonest one
    usual_share: float  # of the steps that took it, or one near it
    never_varied: bool  # whether every step took that action, although the observations changed
    bound_share: float  # of the continuous values that have bounds, those that lay at one
    unfamiliar: list[str]  # a clause for each field that often lay outside what training saw, the worst first


class PlayRecorder:
    """`familiar` has the fields that training has kept statistics of."""

    def __init__(self, action_space: SpaceData, familiar: Mapping[FieldPath, Familiar], is_same_env: bool) -> None:
        self._leaves, self._familiar = dict(leaves(action_space)), familiar
        self._far = FAR_DEVIATIONS_IN_SAME_ENV if is_same_env else FAR_DEVIATIONS
        self._random = random.Random(0)
        self._sample: list[tuple[Doubles, list[Array]]] = []
        self.steps = 0
        self._first_action, self._first_observation = b"", ""
        self._action_has_varied = self._observation_has_varied = False

    def note(self, observation: Any, action: Any) -> None:
        self.steps += 1
        if not self._action_has_varied:  # this is of every step, since one rare action can be the whole skill
            self._compare_with_first(observation, action)
        # Reservoir sampling, since a stride could fall in step with a policy that alternates.
        place = self.steps - 1 if self.steps <= SAMPLED_STEPS else self._random.randrange(self.steps)
        if place < SAMPLED_STEPS:
            fields = [np.array(value_at(observation, path), np.float32).ravel() for path in self._familiar]
            self._sample[place : place + 1] = [(self._flat(action), fields)]

    def _flat(self, action: Any) -> Doubles:
        return np.concatenate([np.asarray(value_at(action, path), np.float64).ravel() for path in self._leaves])

    def _compare_with_first(self, observation: Any, action: Any) -> None:
        if self.steps == 1:
            self._first_action, self._first_observation = self._flat(action).tobytes(), repr(observation)
            return
        self._action_has_varied = self._flat(action).tobytes() != self._first_action
        if not self._observation_has_varied and self.steps & (self.steps - 1) == 0:  # seldom, since repr is slow
            self._observation_has_varied = repr(observation) != self._first_observation

    def play(self, policy: str = "") -> Play:
        actions = np.array([action for action, _ in self._sample])
        low, high, is_continuous = _ranges(self._leaves)
        is_bounded = is_continuous & (np.abs(low) < UNBOUNDED) & (np.abs(high) < UNBOUNDED) & (low < high)
        near = np.zeros(len(low))
        near[is_bounded] = NEAR * (high[is_bounded] - low[is_bounded])
        usual = np.quantile(actions, 0.5, axis=0, method="lower")  # the commonest, wherever one has a majority
        # Bounds may be far wider than any sensible action.
        alike = np.minimum(near, np.maximum(ALIKE * np.abs(usual), 2 * NEAR))
        has_a_choice = bool((low < high).any())
        is_usual = (np.abs(actions - usual) <= alike).all(axis=1)
        is_steady = not self._action_has_varied or bool(is_continuous.all() and is_usual.all())
        is_at_bound = ((actions <= low + near) | (actions >= high - near))[:, is_bounded]
        return Play(
            policy,
            self.steps,
            _action_text(usual),
            float(is_usual.mean()) if has_a_choice else 0.0,
            has_a_choice and self._observation_has_varied and is_steady,
            float(is_at_bound.mean()) if is_bounded.any() else 0.0,
            self._unfamiliar(),
        )

    def _unfamiliar(self) -> list[str]:
        found: list[tuple[float, str]] = []
        for position, (path, familiar) in enumerate(self._familiar.items()):
            values = np.array([fields[position] for _, fields in self._sample], np.float64)
            if "n" in familiar.leaf:
                found += _unseen_options(path, familiar, values)
            else:
                found += _far_values(path, familiar, values, self._far)
        return [clause for _, clause in sorted(found, key=lambda one: -one[0])]


def _ranges(action_leaves: Mapping[FieldPath, SpaceData]) -> tuple[Doubles, Doubles, Array]:
    """For each number of an action: its lowest, its highest, and whether it is continuous."""
    parts = []
    for leaf in action_leaves.values():
        if options := discrete_options(leaf):
            count, lowest = (part.ravel().astype(np.float64) for part in options)
            parts.append([lowest, lowest + count - 1, np.zeros(len(count))])
        else:
            parts.append([*box_bounds(leaf), np.ones(math.prod(leaf["shape"]))])
    low, high, is_continuous = np.hstack(parts)
    return low, high, is_continuous != 0


def _action_text(action: Doubles) -> str:
    text = ", ".join(f"{value:.0f}" if value.is_integer() else f"{value:.3g}" for value in action.tolist())
    if len(text) > LONGEST_ACTION_TEXT:
        text = text[:LONGEST_ACTION_TEXT].rpartition(",")[0] + ", ..."
    return text if len(action) == 1 else f"[{text}]"


def _element(path: FieldPath, leaf: SpaceData, index: int) -> str:
    shape = leaf_shape(leaf)
    return field_text(path) + (str([int(at) for at in np.unravel_index(index, shape)]) if shape else "")


def _far_values(path: FieldPath, familiar: Familiar, values: Doubles, deviations: float) -> list[tuple[float, str]]:
    """The field's worst number, with the share of steps in which it was far out, if that share is large."""
    rounding = 1e-5 * np.abs(familiar.mean) + 1e-9
    is_far = np.abs(values - familiar.mean) > deviations * familiar.deviation + rounding
    shares = is_far.mean(axis=0)
    if not shares.size or shares.max() < LEAST_UNFAMILIAR_SHARE:
        return []
    worst = int(shares.argmax())
    typical = np.quantile(values[is_far[:, worst], worst], 0.5, method="lower")
    in_training = f"was always {familiar.mean[worst]:.4g}"
    if familiar.deviation[worst] > rounding[worst]:
        in_training = f"had a mean of {familiar.mean[worst]:.4g} and a spread of {familiar.deviation[worst]:.2g}"
    name = _element(path, familiar.leaf, worst)
    clause = f"{name} is around {typical:.4g} in {shares[worst]:.0%} of the steps, and {in_training} in training"
    return [(float(shares[worst]), clause)]


def _unseen_options(path: FieldPath, familiar: Familiar, values: Doubles) -> list[tuple[float, str]]:
    """Likewise for a discrete field, whose options are unfamiliar only if training never met them."""
    sizes, starts = np.ravel(familiar.leaf["n"]), np.ravel(familiar.leaf["start"])
    columns = (values - starts).astype(np.int64) + np.cumsum(sizes) - sizes
    is_unseen = familiar.mean[columns] == 0
    shares = is_unseen.mean(axis=0)
    if shares.max() < LEAST_UNFAMILIAR_SHARE:
        return []
    worst = int(shares.argmax())
    name, example = _element(path, familiar.leaf, worst), values[is_unseen[:, worst], worst][0]
    clause = f"in {shares[worst]:.0%} of the steps, {name} has a value that it never had in training, such as"
    return [(float(shares[worst]), f"{clause} {example:.0f}")]
