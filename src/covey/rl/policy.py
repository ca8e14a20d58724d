"""A trained policy that acts in the caller's process. It needs NumPy alone: no env, no compiler, no worker."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Floats
from covey.common.errors import EnvError
from covey.envs.observations import BadValueError
from covey.envs.spaces import gymnasium_space
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.store.checkpoints import locate_checkpoint, read_manifest
from covey.store.state import STATE, State, read_state

_ACTIVATIONS: dict[str, Any] = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0), "linear": lambda x: x}


class Policy:
    """Observations go in as the env gives them, and actions come out as the env takes them."""

    def __init__(
        self, blueprint: Blueprint, weights: Mapping[str, Floats], filter_moments: Doubles, seed: Any = None
    ) -> None:
        self._blueprint, self.weights = blueprint, dict(weights)
        self._mean, self._divisor = filter_moments[moments.MEAN], moments.divisor(filter_moments)
        self._encoder, self._decode = blueprint.new_encoder(), blueprint.new_decoder()
        self._rng = np.random.default_rng(seed)

    @functools.cached_property
    def observation_space(self) -> Any:
        return gymnasium_space(self._blueprint.observation_space)

    @functools.cached_property
    def action_space(self) -> Any:
        return gymnasium_space(self._blueprint.action_space)

    def act(self, observation: Any, explore: bool = False) -> Any:
        """The most probable action, or with `explore` one drawn as in training."""
        return self.act_batch([observation], explore)[0]

    def act_batch(self, observations: Iterable[Any], explore: bool = False) -> list[Any]:
        return list(self._decode(self._choose(self._encode(observations), explore)))

    def value(self, observation: Any) -> float:
        """The critic's estimate of the discounted return, on the scale of the rewards that it learned from."""
        return float(self._head("value", self._encode([observation]))[0, 0])

    def _encode(self, observations: Iterable[Any]) -> Floats:
        try:
            rows = [self._encoder.encode(observation) for observation in observations]
            for row in rows:
                self._encoder.require_usable(row)
        except BadValueError as error:
            raise EnvError(
                f"The policy cannot act: {error}. Pass one observation as the env returns it (reset() returns a "
                "pair, whose first item is the observation)."
            ) from None
        return np.array(rows, np.float32).reshape(-1, self._encoder.size)

    def _head(self, tower: str, raw: Floats) -> Floats:
        blueprint, weights, x = self._blueprint, self.weights, raw
        if blueprint.filters_observations:
            clip = blueprint.observation_clip
            x = ((raw - self._mean) / self._divisor).clip(-clip, clip).astype(np.float32)
        trunk = "shared" if blueprint.architecture.shared else tower
        for depth in range(len(blueprint.architecture.hidden)):
            x = x @ weights[f"{trunk}.hidden{depth}.weight"].T + weights[f"{trunk}.hidden{depth}.bias"]
            x = _ACTIVATIONS[blueprint.architecture.activation](x)
        x = x @ weights[f"{tower}.head.weight"].T + weights[f"{tower}.head.bias"]
        if tower == "policy" and "policy.log_std" in weights:
            x = np.hstack([x, np.tile(weights["policy.log_std"], (len(x), 1))])
        return x

    def _choose(self, raw: Floats, explore: bool) -> Floats:
        shape, masks, head = self._blueprint.actions, raw[:, self._encoder.mask], self._head("policy", raw)
        logits, means, log_stds = np.split(head, [sum(shape.choices), sum(shape.choices) + shape.continuous], axis=1)
        if explore:
            logits += self._rng.gumbel(size=logits.shape)
            clip = self._blueprint.log_std_clip
            means = means + np.exp(log_stds.clip(-clip, clip)) * self._rng.standard_normal(means.shape)
        if masks.shape[1]:
            logits = np.where(masks != 0, logits, -np.inf)
        ends = np.cumsum(shape.choices, dtype=int)
        picks = [logits[:, end - size : end].argmax(axis=1) for size, end in zip(shape.choices, ends, strict=True)]
        return np.column_stack([*picks, means]).astype(np.float32)


def read_checkpoint(checkpoint: str | os.PathLike[str]) -> tuple[State, dict[str, Any]]:
    """A PPO checkpoint's state and manifest."""
    folder = locate_checkpoint(checkpoint, holding=STATE)
    manifest = read_manifest(folder)
    return read_state(folder), manifest


def load_policy(checkpoint: str | os.PathLike[str], seed: int | None = None) -> Policy:
    """The policy in a checkpoint, or in the newest one of a trial's folder. `seed` is for `explore=True`."""
    state, _ = read_checkpoint(checkpoint)
    return Policy(Blueprint.from_data(state["blueprint"]), state["learner"]["weights"], state["filter"], seed)
