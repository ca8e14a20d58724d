"""One way to call an env, whichever generation of the Gym API it follows."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.common.wording import brief
from covey.envs.changes import EnvChanges
from covey.envs.durations import duration_key
from covey.envs.observations import BadValueError
from covey.envs.snapshot import Snapshots
from covey.envs.spaces import SpaceData, observation_data, require_moderate, space_data

Step = tuple[Any, Any, Any, Any, Any]


def reset_parameters(env: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(env.reset).parameters
    except (AttributeError, TypeError, ValueError):
        return {}


def has_env_methods(env: Any) -> bool:
    """Those of Gymnasium, or of RLlib's VectorEnv."""
    return (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "vector_step")


def takes_seed(env: Any) -> bool:
    parameters = reset_parameters(env)
    return "seed" in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


class BaseAdapter:
    """`env` is the user's object, and `inner` the one that is called."""

    never_terminates = False  # whether whoever steps it takes every end for a truncation, so that returns go on

    def __init__(self, env: Any, name: str, time_limit: int | None, inner: Any) -> None:
        self.env, self.name, self.time_limit, self.inner = env, name, time_limit, inner
        self.unwrapped = getattr(inner, "unwrapped", inner)
        # A wrapper of Gymnasium's passes its arguments on to the env inside it.
        called = (inner, self.unwrapped) if inner is env and not hasattr(type(env), "get_action_space") else (inner,)
        self._takes_seed = all(map(takes_seed, called))
        needed = [p.name for one in called for p in reset_parameters(one).values() if p.default is p.empty]
        self._reset_arguments = {name: None for name in ("seed", "options") if name in needed}
        self.changes = EnvChanges(env, name, follows_task=not self.is_compiled)  # whose parameters are kept apart
        self.duration_key = duration_key(name, *(getattr(layer, "metadata", None) for layer in (env, self.unwrapped)))

    @property
    def is_compiled(self) -> bool:
        module = sys.modules.get("covey.envs.compiled.env")  # importing it would import Gymnasium
        return bool(module and isinstance(self.unwrapped, module.CompiledEnv))

    @property
    def sub_envs(self) -> list[Any]:
        """The user's objects that callbacks and `foreach_env` get."""
        return [self.env]

    def new_snapshots(self) -> Snapshots:
        return Snapshots(self.unwrapped)

    def _reset(self, seed: int | None) -> Any:
        if self._takes_seed:
            return self.inner.reset(**self._reset_arguments | ({} if seed is None else {"seed": seed}))
        if seed is not None:
            self._seed_by_other_means(seed)
        return self.inner.reset()

    def _seed_by_other_means(self, seed: int) -> None:
        self._notice_old_api()
        if callable(getattr(self.inner, "seed", None)):
            self.inner.seed(seed)
        elif hasattr(self.unwrapped, "_np_random"):
            import numpy as np

            self.unwrapped.np_random = np.random.default_rng(seed)

    def _notice_old_api(self) -> None:
        notify(
            f"{self.name} follows the old Gym API, and was adapted. An episode counts as cut short by a time limit "
            "only if its last info has 'TimeLimit.truncated'."
        )

    def close(self) -> None:
        self._close(self.env)

    def _close(self, env: Any) -> None:
        try:
            if hasattr(env, "close"):
                env.close()
        except Exception as error:
            notify(f"{self.name}.close() raised {type(error).__name__}: {error}", topic="close")


class AdaptedEnv(BaseAdapter):
    """`step` is the env's own method once that has proved to follow Gymnasium, so adapting then costs nothing.

    Whoever steps the env also applies `time_limit`.
    """

    space_prefix = ""

    def __init__(self, env: Any, name: str, time_limit: int | None) -> None:
        super().__init__(env, name, time_limit, env)
        try:
            if not has_env_methods(env):
                raise EnvError(f"Making {name} gave {brief(env)}, which has no reset() and step(). Return the env.")
            observed, acted = (self.space_prefix + role for role in ("observation_space", "action_space"))
            self.observation_space: SpaceData = observation_data(getattr(env, observed, None), observed)
            self.action_space: SpaceData = space_data(getattr(env, acted, None), acted)
            require_moderate(self.observation_space, "observation_space")
            require_moderate(self.action_space, "action_space")
        except EnvError:
            self.close()
            raise
        self.step: Callable[[Any], Step] = self._first_step
        parts = self.observation_space["parts"] if self.observation_space["kind"] == "Tuple" else []
        self._observation_is_like_a_pair = len(parts) == 2 and parts[1]["kind"] == "Dict"

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        returned = self._reset(seed)
        is_pair = type(returned) is tuple and len(returned) == 2 and isinstance(returned[1], dict | None)
        if is_pair and (self._takes_seed or not self._observation_is_like_a_pair):
            return returned  # type: ignore[no-any-return]
        self._notice_old_api()
        return returned, {}

    def _first_step(self, action: Any) -> Step:
        returned = self.env.step(action)
        if not isinstance(returned, tuple | list) or len(returned) not in (4, 5):
            raise BadValueError(
                f"step() returned {brief(returned)} instead of (observation, reward, terminated, truncated, info)"
            )
        if isinstance(returned[2], dict):
            raise BadValueError(
                "step() returned dicts by agent, but the env is no subclass of MultiAgentEnv (see docs/multi-agent.md)"
            )
        if len(returned) == 5:
            self.step = self.env.step
            return tuple(returned)
        self._notice_old_api()
        self.step = lambda action: _with_two_endings(*self.env.step(action))
        return _with_two_endings(*returned)


def _with_two_endings(observation: Any, reward: Any, done: Any, info: Any) -> Step:
    truncated = bool(done and info and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not truncated, truncated, info
