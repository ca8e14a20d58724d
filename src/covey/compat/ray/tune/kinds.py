"""From whatever is given as a trainable to the kind of trial that the loop runs."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.spelled import Spellings
from covey.common.wording import brief
from covey.compat.ray.air.session import Reporter
from covey.compat.ray.ray_names.placeholder import refuse_placeholders
from covey.compat.ray.tune.registry import get_trainable_cls
from covey.compat.ray.tune.resources import as_amounts
from covey.compat.ray.tune.trainable import Trainable
from covey.compat.ray.tune.trainees import ClassTrainee, FunctionTrainee
from covey.experiment.protocol import Description, TrialKind
from covey.placement.demand import Demand


@dataclass(frozen=True)
class Wrapped:
    """A trainable with what `with_resources` and `with_parameters` added."""

    inner: Any
    resources: Any = None
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, config: Config, **kwargs: Any) -> Any:
        return self.inner(config, **self.parameters, **kwargs)


def wrapped(trainable: Any) -> Wrapped:
    refuse_placeholders(trainable)
    found = get_trainable_cls(trainable) if isinstance(trainable, str) else trainable
    return found if isinstance(found, Wrapped) else Wrapped(found)


def with_resources(trainable: Any, resources: Any) -> Wrapped:
    """`resources` is a dict such as {"cpu": 2, "gpu": 0.5}, a PlacementGroupFactory, or a function of the config."""
    return dataclasses.replace(wrapped(trainable), resources=as_amounts(resources))


def with_parameters(trainable: Any, **kwargs: Any) -> Wrapped:
    """Pass objects to a function, or to a class's `setup`, without putting them in the config."""
    inner = wrapped(trainable)
    return dataclasses.replace(inner, parameters={**inner.parameters, **kwargs})


def adapted_space(trainable: Wrapped, space: Any) -> Any:
    """An algorithm may have been given the config of another."""
    adapt = getattr(trainable.inner, "_adapt_config", None)
    return adapt(space) if adapt else space


def trial_kind(trainable: Wrapped, spellings: Spellings) -> TrialKind:
    """`spellings` are those of the search space, which may have come from a config object."""
    inner, parameters = trainable.inner, trainable.parameters
    if inspect.isclass(inner) and issubclass(inner, Trainable):
        _require_signature(f"{inner.__name__}.setup", inner.setup, (None, {}), parameters)
        kind = TrialKind(
            inner.__name__,
            functools.partial(ClassTrainee, inner, parameters),
            functools.partial(_describe_class, inner),
            saves_on_request=inner.save_checkpoint is not Trainable.save_checkpoint,
            parameters=parameters,
            spellings=spellings,
        )
        return inner._refine_kind(kind)
    if inspect.isclass(inner) or not callable(inner):
        raise ConfigError(
            "The trainable must be an algorithm's name, config.algo_class, a function of the config, or a subclass of "
            f"tune.Trainable; got {brief(inner)}."
        )
    name = getattr(getattr(inner, "func", inner), "__name__", type(inner).__name__).strip("<>")
    if inspect.iscoroutinefunction(inner):
        raise ConfigError(f"{name} is async. Tune a plain function that calls asyncio.run on it.")
    if list(inspect.signature(inner).parameters)[1:2] == ["reporter"]:
        parameters = {"reporter": Reporter(), **parameters}
    from_covey = {"checkpoint_dir": None} if "checkpoint_dir" in inspect.signature(inner).parameters else {}
    _require_signature(name, inner, ({},), {**from_covey, **parameters})
    return TrialKind(
        name,
        functools.partial(FunctionTrainee, inner, parameters),
        ends_by_itself=True,
        parameters={**getattr(inner, "keywords", {}), **trainable.parameters},
        spellings=spellings,
    )


def _require_signature(name: str, function: Any, args: tuple[Any, ...], parameters: Mapping[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*args, **parameters)
    except TypeError as error:
        raise ConfigError(
            f"{name}{inspect.signature(function)} cannot be called with the config"
            f"{''.join(f', {key}=' for key in parameters)}: {error}. Its first argument takes the config, and "
            "tune.with_parameters supplies the others."
        ) from None


def _describe_class(cls: type[Trainable], config: Config) -> Description:
    request = as_amounts(cls.default_resource_request(config))
    return Description(Demand().with_explicit(request, "default_resource_request") if request else Demand())
