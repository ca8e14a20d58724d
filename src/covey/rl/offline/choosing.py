"""Choosing actions for a log: a share of them at random, and each with the probability that it had.

A function may make its own noise, and so may a noisy network. A probability is then the one given that noise, which
importance sampling can use as long as the random share leaves every action a chance. Without a share, none is given.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array, Floats
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape, action_decoder, action_row, action_shape, policy_rows, random_row
from covey.envs.agents.masks import mask_in
from covey.envs.observations import BadValueError
from covey.envs.scripted import CheckedPlayer, Script
from covey.rl.policy.heads import Chooser, allowed_options
from covey.rl.policy.policy import Policy


class Choice(NamedTuple):
    action: Any  # as the env takes it
    probability: float | None


def checked_share(value: Any, option: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f"{option} must be a number from 0 to 1, such as 0.2 for one action in five; got {value!r}.")
    return float(value)


def script_has_probabilities(script: Script, random_share: float) -> bool:
    """Whether the probabilities of a function's discrete actions are known."""
    return script.is_random or random_share > 0


def policy_has_probabilities(policy: Policy, explore: bool, random_share: float) -> bool:
    if policy._trained.actions.continuous:
        return False
    return random_share > 0 or not (explore and policy._inference.network.explores_by_itself)


def _places(shape: ActionShape, row: Array) -> Array:
    """Where an action's options lie among those of all its choices."""
    sizes = np.array(shape.choices, int)
    places: Array = np.cumsum(sizes) - sizes + row[: len(sizes)].astype(int)
    return places


def _uniform_probability(shape: ActionShape, allowed: Array, row: Array) -> float:
    """The probability with which `random_row` gives the row. An empty `allowed` allows all."""
    if not len(allowed):
        return 1 / math.prod(shape.choices)
    if not allowed[_places(shape, row)].all():
        return 0.0
    parts = np.split(allowed, np.cumsum(shape.choices)[:-1])
    return 1 / math.prod(int(np.count_nonzero(part)) for part in parts)


class ScriptChoices:
    def __init__(self, player: CheckedPlayer, mask_key: str | None, share: float, rng: np.random.Generator) -> None:
        self._player, self._mask_key, self._share, self._rng = player, mask_key, share, rng
        self._space = player.spaces[1]
        self._shape, self._decode = action_shape(self._space), action_decoder(self._space)
        self._has_probabilities = not self._shape.continuous and script_has_probabilities(player.script, share)

    def choose(self, observation: Any, reward: float, agent: Any, info: Any) -> Choice:
        proposed = self._player.row(observation, reward, info)  # at every step, since a script may have a memory
        action = self._player.action(proposed)
        if not (self._share or self._has_probabilities):
            return Choice(action, None)
        allowed = self._allowed(observation, info)
        if self._share and self._rng.random() < self._share:
            action = next(iter(self._decode(random_row(self._shape, allowed, self._rng)[None])))
        if not self._has_probabilities:
            return Choice(action, None)
        taken = action_row(self._space, action)
        uniform = _uniform_probability(self._shape, allowed, taken)
        if self._player.script.is_random:
            return Choice(action, uniform)
        return Choice(action, self._share * uniform + (1 - self._share) * np.array_equal(taken, proposed))

    def _allowed(self, observation: Any, info: Any) -> Array:
        mask = mask_in(self._mask_key, observation)
        mask = mask_in(self._mask_key, info) if mask is None else mask
        allowed: Array = np.ravel(() if mask is None else mask) != 0
        if len(allowed) not in (0, options := sum(self._shape.choices)):
            raise BadValueError(f"the action mask has {len(allowed)} entries for {options} options")
        return allowed


class PolicyChoices(Chooser):
    """It takes the place of the policy's own chooser, so that a memory holds the action that was really taken."""

    def __init__(self, policy: Policy, explore: bool, share: float, rng: np.random.Generator) -> None:
        own = policy._choose
        super().__init__(own._head, own.actions, own._exploration, own._rng)
        self._policy, self._explore, self._share, self._share_rng = policy, explore, share, rng
        self.has_probabilities = policy_has_probabilities(policy, explore, share)
        self._probability: float | None = None
        self._random_action: Any = None
        policy._choose = self

    def choose(self, observation: Any, reward: float, agent: Any, info: Any) -> Choice:
        action = self._policy.act(observation, self._explore, reward, agent_id=agent, info=info)
        if self._random_action is not None and self._policy._trained.correction:
            action = self._random_action  # the policy has taken it for an amount to add to its rule's
        return Choice(action, self._probability)

    def __call__(self, outputs: Floats, masks: Floats, explore: bool) -> Floats:
        rows, self._random_action = super().__call__(outputs, masks, explore), None
        if not (self._share or self.has_probabilities):
            return rows
        proposed, allowed = rows[0], self._allowed(outputs, masks)
        if self._share and self._share_rng.random() < self._share:
            rows = self._random_rows(allowed)
        if self.has_probabilities:
            if explore:
                shares = self.probabilities(outputs, masks)[0, _places(self.actions, rows[0])]
                own = float(shares.prod(dtype=np.float64))
            else:
                own = float(np.array_equal(rows[0], proposed))
            uniform = _uniform_probability(self.actions, allowed, rows[0])
            self._probability = self._share * uniform + (1 - self._share) * own
        return rows

    def _allowed(self, outputs: Floats, masks: Floats) -> Array:
        logits = outputs[:, : sum(self.actions.choices)]
        if self._policy._inference.network.has_own_distribution:  # its outputs rule out all but what it has drawn
            logits = np.zeros_like(logits)
        allowed: Array = allowed_options(logits, masks)[0]
        return allowed

    def _random_rows(self, allowed: Array) -> Floats:
        description = self._policy._description
        space, rows = description.action_space, random_row(self.actions, allowed, self._share_rng)[None]
        self._random_action = next(iter(action_decoder(space)(rows)))
        return policy_rows(space, description.normalize_actions, action_row(space, self._random_action)[None])
