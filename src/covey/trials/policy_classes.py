"""Scripts that are classes with `compute_actions`, as RLlib's are. Stored runs name them, and evaluation plays them.

They see Discrete, Dict and Tuple observations flattened.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.envs.observations import ObservationEncoder
from covey.envs.scripted import Player, Script, Surroundings, draw_from
from covey.envs.spaces import gymnasium_space


class _Flattened(np.ndarray):
    """One observation, or a batch of one. It also answers to the keys of a Dict."""

    raw: Any = None

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.raw[key] if self.ndim == 1 else np.asarray(self.raw[key])[None]
        found = self.view(np.ndarray)[key]
        return _flattened(found, self.raw) if self.ndim == 2 and isinstance(key, int) else found

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))


def _flattened(values: Any, raw: Any) -> Any:
    if not isinstance(raw, Mapping):
        return values
    view = values.view(_Flattened)
    view.raw = raw
    return view


@functools.cache
def _accepted(compute_actions: Callable[..., Any]) -> tuple[list[str], bool]:
    """Its names for what comes after the observations, and whether it takes any other."""
    parameters = list(inspect.signature(compute_actions).parameters.values())[2:]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters)


def single_action(
    policy: Any, observation: Any, state: Sequence[Any], action: Any, reward: float | None, info: Any
) -> tuple[Any, list[Any], dict[str, Any]]:
    encode = getattr(getattr(policy, "observation_space", None), "_encode", np.asarray)
    offered = {
        "state_batches": [np.asarray(part)[None] for part in state],
        "prev_action_batch": np.array([0])
        if action is None
        else [action]
        if isinstance(action, dict | tuple)
        else np.array([action]),
        "prev_reward_batch": np.array([reward or 0.0]),
        "info_batch": [info],
    }
    names, takes_any = _accepted(type(policy).compute_actions)
    given = dict.fromkeys(name for name in names if name in ("episodes", "explore", "timestep"))
    given |= {name: value for name, value in offered.items() if takes_any or name in names}
    returned = policy.compute_actions(_flattened(encode(observation)[None], observation), **given)
    if not (isinstance(returned, tuple) and len(returned) == 3):
        raise ConfigError(f"{type(policy).__name__}.compute_actions must return (actions, [], {{}}).")
    actions, states, extras = returned
    action = {key: part[0] for key, part in actions.items()} if isinstance(actions, dict) else actions[0]
    return action, [part[0] for part in states or ()], extras


@dataclass(frozen=True)
class PolicyClassScript(Script):
    config: Mapping[str, Any] = field(default_factory=dict)

    def instance(self, around: Surroundings) -> Any:
        from gymnasium import spaces

        observed: Any = around.observation_space and gymnasium_space(around.observation_space)
        if around.observation_space and not isinstance(observed, spaces.Box):
            encoder, original = ObservationEncoder(around.observation_space), observed
            observed = spaces.Box(-np.inf, np.inf, (encoder.width,), np.float32)
            observed.original_space, observed._encode = original, encoder.encode
        acted = gymnasium_space(around.action_space)
        draw_from(acted, around.rng)
        policy = self.code(observed, acted, dict(self.config))
        for name, space in (("observation_space", observed), ("action_space", acted)):
            if getattr(policy, name, None) is None:  # its constructor did not call the base's
                setattr(policy, name, space)
        return policy

    def new_player(self, around: Surroundings) -> Player:
        return _ClassPlayer(self.instance(around))


class _ClassPlayer:
    has_memory = False

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def begin(self, env: Any, agent: Any) -> None:
        self._state, self._action = self._policy.get_initial_state(), None
        self.has_memory = bool(len(self._state)) or hasattr(self._policy, "reset")
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def act(self, observation: Any, reward: float, info: Any) -> Any:
        self._action, self._state, _ = single_action(self._policy, observation, self._state, self._action, reward, info)
        return self._action
