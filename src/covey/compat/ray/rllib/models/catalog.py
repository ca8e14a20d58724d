"""Models and action distributions by name."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

from covey.backends.local import pack
from covey.common import inherited
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.compat.ray import ray_names
from covey.trials import stored_code

# By kind and name. In a worker, one is unpickled when it is first needed, since that imports torch.
_registered: dict[tuple[str, str], Any] = {}


def registered(kind: str, name: Any) -> Any:
    """`kind` is the model option that names it. Anything that is not a registered name comes back as it is."""
    found = _registered.get((kind, name), name) if isinstance(name, str) else name
    if isinstance(found, bytes):
        found = _registered[kind, name] = pickle.loads(found)
    return found


def _register(kind: str, name: str, given: Any) -> None:
    if not (isinstance(name, str) and callable(given)):
        raise ConfigError(f"A {kind} is registered with a name and a class; got {brief(name)} and {brief(given)}.")
    _registered[kind, name] = given
    stored_code.registered_names.add(name)


def _snapshot() -> Callable[[], None]:
    return functools.partial(
        _install, {key: own if isinstance(own, bytes) else pack(own) for key, own in _registered.items()}
    )


def _install(packed: dict[tuple[str, str], bytes]) -> None:
    _registered.update(packed)
    stored_code.registered_names.update(name for _, name in packed)


inherited.snapshots.append(_snapshot)


class ModelCatalog:
    @staticmethod
    def register_custom_model(model_name: str, model_class: type) -> None:
        _register("custom_model", model_name, model_class)

    @staticmethod
    def register_custom_action_dist(action_dist_name: str, action_dist_class: type) -> None:
        _register("custom_action_dist", action_dist_name, action_dist_class)

    @staticmethod
    def register_custom_preprocessor(preprocessor_name: str, preprocessor_class: type) -> None:
        """A config that names it is refused."""

    @staticmethod
    def get_preprocessor_for_space(observation_space: Any, options: Any = None) -> Any:
        from covey.compat.ray.rllib.models.preprocessors import Preprocessor

        return Preprocessor(observation_space)

    @staticmethod
    def get_model_v2(
        obs_space: Any,
        action_space: Any,
        num_outputs: int | None,
        model_config: dict[str, Any],
        framework: str = "torch",
        name: str = "default_model",
        **model_kwargs: Any,
    ) -> Any:
        """The model that `model_config` describes, as one of a custom model's parts."""
        from covey.compat.ray.rllib.models.networks import build

        model_class = registered("custom_model", model_config.get("custom_model"))
        return build(model_class, obs_space, action_space, num_outputs, model_config, name, model_kwargs)


__getattr__ = ray_names.fallback(__name__)
