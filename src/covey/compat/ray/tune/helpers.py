"""Small names of Ray Tune's that scripts import."""

import enum
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from covey.backends.references import get as get_pinned_object
from covey.backends.references import put as pin_in_object_store
from covey.common.errors import TuneError
from covey.common.nested import Config
from covey.compat.ray.tune.resources import PlacementGroupFactory
from covey.search.paths import path_in
from covey.search.spaces import Choice as Categorical
from covey.search.spaces import Domain, Range
from covey.search.variants import Variants
from covey.store.names import default_storage

__all__ = ["Categorical", "Domain", "get_pinned_object", "pin_in_object_store"]

DEFAULT_RESULTS_DIR = str(default_storage())


class Verbosity(enum.IntEnum):
    V0_MINIMAL, V1_EXPERIMENT, V2_TRIAL_NORM, V3_TRIAL_DETAILS = range(4)


class ExportFormat:
    CHECKPOINT, MODEL, ONNX, H5 = "checkpoint", "model", "onnx", "h5"


class _KindOfRange(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Range) and value.is_integer == (cls is Integer)

    def __call__(cls, lower: float, upper: float) -> Range:
        return Range(lower, upper - 1, 1, is_integer=True) if cls is Integer else Range(lower, upper)


class Float(metaclass=_KindOfRange):
    pass


class Integer(metaclass=_KindOfRange):
    pass


def function(func: Callable[..., Any]) -> Callable[..., Any]:
    """Ray 0.x called any function in a config, unless it was wrapped in this."""
    return func


def Resources(cpu: float = 0, gpu: float = 0, extra_cpu: float = 0, extra_gpu: float = 0) -> PlacementGroupFactory:
    return PlacementGroupFactory([{"CPU": cpu, "GPU": gpu}, {"CPU": extra_cpu, "GPU": extra_gpu}])


def date_str() -> str:
    return time.strftime("%Y-%m-%d_%H-%M-%S")


def generate_variants(unresolved_spec: Config) -> Iterator[tuple[dict[tuple[Any, ...], Any], Config]]:
    """The searched values by path, and the config, for each point of the grid."""
    import numpy as np

    variants = Variants(unresolved_spec, 1, int(np.random.randint(2**31, dtype=np.int64)))
    for variant in (variants.make(number, {}) for number in range(variants.grid_size)):
        yield {path_in(variant.config, name): value for name, value in variant.parameters.items()}, variant.config


def validate_save_restore(trainable_cls: Any, config: Config | None = None, num_gpus: int = 0, **how: Any) -> bool:
    """Trains three iterations, and checks that another instance goes on from their checkpoint."""
    first, second = trainable_cls(config), trainable_cls(config)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(3):
            first.train()
        second.restore(first.save(folder))
        iteration = second.train()["training_iteration"]
    first.stop()
    second.stop()
    if iteration != 4:
        raise TuneError(f"{trainable_cls.__name__} went on at iteration {iteration} from a checkpoint of iteration 3.")
    return True
