"""A trained policy that acts in the caller's process. It makes no env, and an MLP needs NumPy alone."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.errors import ConfigError, EnvError
from covey.envs.observations import BadValueError
from covey.envs.spaces import gymnasium_space
from covey.rl import custom_model as custom_models
from covey.rl import moments
from covey.rl.blueprint import Blueprint
from covey.rl.learner_choice import require_torch
from covey.rl.memory import Memory
from covey.store import values
from covey.store.checkpoints import locate_checkpoint, read_manifest
from covey.store.files import DamagedError
from covey.store.state import ARRAYS, STATE, State, read_state

if TYPE_CHECKING:
    from covey.rl.with_torch.inference import Inference

_ACTIVATIONS: dict[str, Any] = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0), "linear": lambda x: x}


class Policy:
    """Observations go in as the env gives them, and actions come out as the env takes them.

    One that `has_memory` keeps it from call to call, so `reset` it when an episode begins.
    """

    def __init__(
        self, blueprint: Blueprint, weights: Mapping[str, Floats], filter_moments: Doubles, seed: Any = None
    ) -> None:
        self._blueprint, self.weights, self._filter_moments = blueprint, dict(weights), filter_moments
        self._mean, self._divisor = filter_moments[moments.MEAN], moments.divisor(filter_moments)
        self._encoder, self._decode = blueprint.new_encoder(), blueprint.new_decoder()
        self._rng = np.random.default_rng(seed)
        self._memory: Memory | None = None
        self._inference: Inference | None = None
        if blueprint.design:
            require_torch(f"This policy ({blueprint.design})")
            from covey.rl.with_torch import inference

            self._inference = inference.Inference(blueprint).load(weights)

    @functools.cached_property
    def observation_space(self) -> Any:
        return gymnasium_space(self._blueprint.observation_space)

    @functools.cached_property
    def action_space(self) -> Any:
        return gymnasium_space(self._blueprint.action_space)

    @property
    def has_memory(self) -> bool:
        """Whether an action depends on earlier steps: through an LSTM, or stacked frames."""
        return bool(self._blueprint.design and self._blueprint.layout.has_memory)

    def reset(self, env: int | None = None) -> None:
        """Forget the episode so far. `env` is a place in the batch of `act_batch`; without it, all are forgotten."""
        if env is None:
            self._memory = None
        elif self._memory:
            self._memory.forget(env)

    def act(self, observation: Any, explore: bool = False, reward: float | None = None) -> Any:
        """The most probable action, or with `explore` one drawn as in training.

        `reward` is the one that came with the observation. Only a policy with lstm_use_prev_reward needs it.
        """
        return self.act_batch([observation], explore, None if reward is None else [reward])[0]

    def act_batch(
        self, observations: Iterable[Any], explore: bool = False, rewards: Sequence[float] | None = None
    ) -> list[Any]:
        raw = self._encode(observations)
        return self._act(raw, self._kept_memory(len(raw)), explore, rewards)[0]

    def value(self, observation: Any) -> float:
        """The critic's estimate of the discounted return, on the scale of the rewards that it learned from."""
        frames = self._filtered(self._encode([observation]))
        if self._inference and (memory := self._kept_memory(1)):
            return float(self._inference(memory.next_rows(slice(None), frames), with_values=True)[1][0])
        return float(self._head("value", frames)[0, 0])

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model that maps a batch of raw observations to the greedy actions."""
        from covey.rl.export import write_model

        write_model(Path(path), self._blueprint, self.weights, self._filter_moments)

    def _replace_weights(self, weights: Mapping[str, Floats]) -> None:
        if self._inference:
            self._inference.load(self.weights | dict(weights))
        self.weights.update(weights)

    def _new_memory(self, envs: int) -> Memory | None:
        return Memory(self._blueprint.layout, self._blueprint.actions, envs) if self._inference else None

    def _kept_memory(self, envs: int) -> Memory | None:
        if not (self._memory and self.has_memory):
            self._memory = self._new_memory(envs)
        elif len(self._memory.rows) != envs:
            raise ConfigError(
                f"This policy remembers {len(self._memory.rows)} episodes, and got {envs} observations. Give one for "
                "each, or call reset() first."
            )
        return self._memory

    def _act(
        self, raw: Floats, memory: Memory | None, explore: bool, rewards: Sequence[float] | None
    ) -> tuple[list[Any], Floats | None]:
        """The actions, and the values where they come with them."""
        frames = self._filtered(raw)
        if not (self._inference and memory):
            return list(self._decode(self._choose(self._head("policy", frames), raw, explore))), None
        if self._blueprint.design and self._blueprint.design.sees_reward and not memory.is_fresh.all():
            if rewards is None or len(rewards) != len(raw):
                raise ConfigError("This policy has lstm_use_prev_reward, so give it each observation's reward too.")
            for env in np.flatnonzero(~memory.is_fresh).tolist():
                memory.note_reward(env, rewards[env])
        rows = memory.next_rows(slice(None), frames)
        heads, estimates, state = self._inference(rows, with_values=memory is not self._memory)
        chosen = self._choose(heads, raw, explore)
        memory.remember(slice(None), rows, chosen, state)
        return list(self._decode(chosen)), estimates

    def _initial_state(self) -> list[Array]:
        memory = self._new_memory(1)
        return memory.as_state() if memory else []

    def _step(
        self, observation: Any, state: Sequence[Any] | None, explore: bool, reward: float | None
    ) -> tuple[Any, list[Array], float]:
        """The action, the next state and the value, for callers that keep the state themselves."""
        if memory := self._new_memory(1):
            memory.take_state(state if state is not None else [])
        (action,), estimates = self._act(
            self._encode([observation]), memory, explore, None if reward is None else [reward]
        )
        return (
            action,
            memory.as_state() if memory else [],
            self.value(observation) if estimates is None else float(estimates[0]),
        )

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
        return np.array(rows, np.float32).reshape(-1, self._encoder.width)

    def _filtered(self, raw: Floats) -> Floats:
        if not self._blueprint.filters_observations:
            return raw
        frames, size, clip = raw.copy(), self._encoder.size, self._blueprint.observation_clip
        frames[:, :size] = ((raw[:, :size] - self._mean) / self._divisor).clip(-clip, clip)
        return frames

    def _head(self, tower: str, x: Floats) -> Floats:
        blueprint, weights = self._blueprint, self.weights
        trunk = "shared" if blueprint.architecture.shared else tower
        for depth in range(len(blueprint.architecture.hidden)):
            x = x @ weights[f"{trunk}.hidden{depth}.weight"].T + weights[f"{trunk}.hidden{depth}.bias"]
            x = _ACTIVATIONS[blueprint.architecture.activation](x)
        x = x @ weights[f"{tower}.head.weight"].T + weights[f"{tower}.head.bias"]
        if tower == "policy" and "policy.log_std" in weights:
            x = np.hstack([x, np.tile(weights["policy.log_std"], (len(x), 1))])
        return x

    def _choose(self, head: Floats, raw: Floats, explore: bool) -> Floats:
        shape, masks = self._blueprint.actions, raw[:, self._encoder.mask]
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
    from covey.store.shapes import require_shape

    folder = locate_checkpoint(checkpoint, holding=STATE)
    manifest = read_manifest(folder)
    if not manifest["sha256"].keys() >= {STATE, ARRAYS}:
        raise DamagedError(f"{folder} is damaged: its manifest has no checksums for {STATE} and {ARRAYS}.")
    state = read_state(folder)
    require_shape("ppo", state, folder / STATE)
    try:
        Blueprint.from_data(state["blueprint"]).new_encoder()
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedError(
            f"{folder / STATE} is damaged: its blueprint is not as covey writes it ({error!r})."
        ) from None
    return state, manifest


def load_policy(
    checkpoint: str | os.PathLike[str],
    seed: int | None = None,
    *,
    custom_model: Any = None,
    custom_model_config: Mapping[str, Any] | None = None,
) -> Policy:
    """The policy in a checkpoint, or in the newest one of a trial's folder. `seed` is for `explore=True`.

    A custom model's class is found by its name among the loaded modules, unless it is given.
    """
    state, _ = read_checkpoint(checkpoint)
    blueprint = Blueprint.from_data(state["blueprint"])
    if blueprint.design and blueprint.design.is_custom:
        require_torch("This policy's custom model")
        stored = state["blueprint"]["design"]
        if custom_model_config is None:
            custom_model_config = values.decode(stored["custom_config"], custom_models.require_loaded)
        given = custom_model or custom_models.require_loaded(values.Code(stored["custom"]["$code"]))
        found = {"custom": custom_models.find(given, custom_model_config), "custom_config": custom_model_config}
        blueprint = dataclasses.replace(blueprint, design=dataclasses.replace(blueprint.design, **found))
    elif custom_model or custom_model_config:
        raise ConfigError("This checkpoint has a built-in network. Leave custom_model and custom_model_config out.")
    return Policy(blueprint, state["learner"]["weights"], state["filter"], seed)
