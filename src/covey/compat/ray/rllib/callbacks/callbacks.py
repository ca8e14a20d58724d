"""Hooks into episodes and iterations."""

import difflib
import dis
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from covey.common import user_modules
from covey.common.errors import ConfigError, CoveyError
from covey.common.wording import brief, listed, suggestion
from covey.compat.ray import lacking, ray_names
from covey.compat.ray.rllib.callbacks.batch_uses import only_reads
from covey.envs.agents.episode import AgentsEpisode

__all__ = ["DefaultCallbacks", "MultiCallbacks", "RLlibCallback", "make_multi_callbacks"]

lacking.guard(AgentsEpisode)  # the hooks are handed episodes, which are the core's


class DefaultCallbacks:
    """Override any hook, and name the arguments that you use, under either generation's names.

    The episode hooks run in the workers, each of which has an instance of its own. They are offered `episode`,
    `env`, `base_env`, `env_index`, `worker` or `env_runner`, and `metrics_logger`. The others run beside the algorithm.
    """

    def __init__(self, legacy_callbacks_dict: None = None) -> None:
        if legacy_callbacks_dict:
            raise ConfigError("Give a dict of functions as the config's callbacks, and not to a class.")

    def on_algorithm_init(self, *, algorithm: Any = None, **kwargs: Any) -> None:
        pass

    def on_checkpoint_loaded(self, *, algorithm: Any = None, **kwargs: Any) -> None:
        pass

    def on_train_result(self, *, algorithm: Any = None, result: Any = None, **kwargs: Any) -> None:
        """`result` may be changed. `algorithm.workers.foreach_env(f)` reaches the envs."""

    def on_evaluate_start(self, *, algorithm: Any = None, **kwargs: Any) -> None:
        pass

    def on_evaluate_end(self, *, algorithm: Any = None, evaluation_metrics: Any = None, **kwargs: Any) -> None:
        pass

    def on_sub_environment_created(self, *, sub_environment: Any = None, **kwargs: Any) -> None:
        pass

    def on_environment_created(self, *, env: Any = None, **kwargs: Any) -> None:
        pass

    def on_episode_created(self, *, episode: Any = None, **kwargs: Any) -> None:
        """Just before `on_episode_start`."""

    def on_postprocess_trajectory(self, *, episode: Any = None, postprocessed_batch: Any = None, **kwargs: Any) -> None:
        """For each agent, just before `on_episode_end`. One that changes its batch also runs where a fragment ends."""

    def on_episode_start(self, *, episode: Any = None, **kwargs: Any) -> None:
        pass

    def on_episode_step(self, *, episode: Any = None, **kwargs: Any) -> None:
        pass

    def on_episode_end(self, *, episode: Any = None, **kwargs: Any) -> None:
        pass


RLlibCallback = DefaultCallbacks
HOOKS = tuple(name for name in vars(DefaultCallbacks) if name.startswith("on_"))
REFUSED_HOOKS = (
    "on_create_policy",
    "on_env_runners_recreated",
    "on_learn_on_batch",
    "on_sample_end",
    "on_workers_recreated",
)


def make_multi_callbacks(callback_class_list: Sequence[type[DefaultCallbacks]]) -> list[type[DefaultCallbacks]]:
    """A list of classes serves wherever one class does."""
    return list(callback_class_list)


MultiCallbacks = make_multi_callbacks


def from_functions(hooks: Mapping[str, Any]) -> type[DefaultCallbacks]:
    for name in hooks.keys() - HOOKS:
        raise ConfigError(no_such_hook(name))
    return type("Callbacks", (DefaultCallbacks,), {name: staticmethod(f) for name, f in hooks.items() if f is not None})


def no_such_hook(name: str) -> str:
    hint = "" if name in REFUSED_HOOKS else suggestion(name, HOOKS)
    return f"The callback {name} is not supported.{hint or f' These are: {listed(HOOKS, most=len(HOOKS))}.'}"


def callback_classes(given: Any) -> list[Callable[[], Any]]:
    """Classes, and anything else that makes an instance when it is called."""
    if given is None or given is DefaultCallbacks:
        return []
    if isinstance(given, list | tuple):
        return [cls for item in given for cls in callback_classes(item)]
    if isinstance(given, Mapping):  # in Ray 0.8, each function takes one dict
        return [from_functions({name: own and functools.partial(_with_dict, own) for name, own in given.items()})]
    maker = _imported(given) if isinstance(given, str) else given
    if inspect.isclass(cls := getattr(maker, "func", maker)):
        _require_hooks(cls)
    elif not callable(maker):
        raise ConfigError(
            f"callbacks takes a subclass of DefaultCallbacks, not an instance of one; got {brief(given)}."
        )
    return [maker]


def _with_dict(function: Callable[[Any], None], **offered: Any) -> None:
    function(offered | {"post_batch": offered.get("postprocessed_batch")})


def _require_hooks(cls: type) -> None:
    if not issubclass(cls, DefaultCallbacks):
        raise ConfigError(f"callbacks takes a subclass of DefaultCallbacks, or what makes one; got {cls.__name__}.")
    for name in filter(functools.partial(lacking.is_defined, cls), dir(cls)):
        is_refused = name in REFUSED_HOOKS and not _is_empty(getattr(cls, name))
        if is_refused or (name.startswith("on_") and name not in (*HOOKS, *REFUSED_HOOKS) and _is_slip(name)):
            raise ConfigError(f"{cls.__name__}: {no_such_hook(name)}")


def _is_empty(hook: Any) -> bool:
    """Scripts often hold every hook, with `pass` in most."""
    idle = {"RESUME", "NOP", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST"}
    return inspect.isfunction(hook) and all(step.opname in idle for step in dis.get_instructions(hook))


def _instances(makers: Sequence[Callable[[], Any]]) -> Iterator[DefaultCallbacks]:
    for maker in makers:
        if isinstance(made := maker(), list | type):
            yield from _instances(callback_classes(made))
        else:
            _require_hooks(type(made))
            yield made


def _is_slip(name: str) -> bool:
    return bool(difflib.get_close_matches(name, HOOKS, cutoff=0.9))


def _imported(path: str) -> Any:
    module, _, name = path.replace(":", ".").rpartition(".")
    user_modules.make_importable(module)
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ConfigError(f"callbacks={path!r} is not found ({error}). Write it as 'module.ClassName'.") from None


class Hooks:
    """Instances of the user's classes, and the hooks that they override."""

    def __init__(self, makers: Sequence[Callable[[], Any]]) -> None:
        self.instances = list(_instances(makers))
        self._callers = {
            name: [_caller(getattr(instance, name)) for instance in self.instances if overrides(type(instance), name)]
            for name in HOOKS
        }

    def has(self, name: str) -> bool:
        return bool(self._callers[name])

    @functools.cached_property
    def may_change_batches(self) -> bool:
        name = "on_postprocess_trajectory"
        return not all(only_reads(getattr(own, name)) for own in self.instances if overrides(type(own), name))

    def call(self, name: str, **offered: Any) -> None:
        for caller in self._callers[name]:
            try:
                caller(offered)
            except CoveyError:
                raise
            except Exception as error:  # as covey's own error, it is not taken for a fault of the env
                raise CoveyError(f"The callback {name} raised {type(error).__name__}: {error}") from error


def overrides(cls: type[DefaultCallbacks], name: str) -> bool:
    return getattr(cls, name) is not getattr(DefaultCallbacks, name)


def _caller(hook: Callable[..., None]) -> Callable[[dict[str, Any]], None]:
    parameters = inspect.signature(hook).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return lambda offered: hook(**offered)
    return lambda offered: hook(**{name: offered[name] for name in parameters if name in offered})


__getattr__ = ray_names.fallback(__name__)
