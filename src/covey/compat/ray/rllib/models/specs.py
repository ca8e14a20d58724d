"""RLModuleSpec and its kin, and their plain form, which can be stored, compared and searched over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from covey.common.errors import OptionError
from covey.common.wording import brief
from covey.compat.ray import ray_names
from covey.compat.ray.ray_names.placeholder import Placeholder
from covey.search.spaces import Domain, is_grid

REFUSED_FIELDS = {
    "catalog_class": "Subclass TorchRLModule, and build its layers with torch.nn",
    "load_state_path": "After building, call get_module().set_state(RLModule.from_checkpoint(...).get_state())",
    "learner_only": "Each module belongs to a policy that acts",
}


class RandomRLModule:
    """As a `module_class`, it plays at random, within any action mask."""


@dataclass
class RLModuleSpec:
    """Without a `module_class`, `model_config` describes the built-in network. The spaces are always the env's."""

    module_class: Any = None
    observation_space: Any = None
    action_space: Any = None
    inference_only: bool = False
    learner_only: bool = False
    model_config: Any = None
    catalog_class: Any = None
    load_state_path: str | None = None
    model_config_dict: Any = None

    @classmethod
    def from_module(cls, module: Any) -> "RLModuleSpec":
        if type(module).__module__.startswith("covey."):
            return cls(model_config=module.model_config or None)
        return cls(type(module), model_config=module.model_config)

    def build(self) -> Any:
        from covey.compat.ray.rllib.models.adapters import new_module

        if not self.module_class:
            raise OptionError("Only a spec with a module_class builds by itself. Use algorithm.get_module().")
        config = self.model_config or self.model_config_dict or {}
        return new_module(self.module_class, self.observation_space, self.action_space, config)


@dataclass(kw_only=True)
class MultiRLModuleSpec:
    """Specs by id, or one for all. `module_specs` is the older name."""

    rl_module_specs: Any = field(default_factory=dict)
    module_specs: Any = None
    multi_rl_module_class: Any = None
    model_config: Any = None

    def __post_init__(self) -> None:
        self.rl_module_specs = self.module_specs = self.rl_module_specs or self.module_specs or {}


def plain_module_spec(spec: Any) -> Any:
    """A dict with `module_class` and `model_config`, or else with such dicts by id under `modules`."""
    if spec is None or isinstance(spec, Domain) or (isinstance(spec, Mapping) and not is_grid(spec)):
        return spec
    if is_grid(spec):
        return {"grid_search": list(map(plain_module_spec, spec["grid_search"]))}
    if isinstance(spec, MultiRLModuleSpec):
        if spec.multi_rl_module_class and not spec.multi_rl_module_class.__module__.startswith("covey."):
            raise OptionError(
                "covey runs no MultiRLModule of yours: policies share no layers. Share one policy instead."
            )
        if not isinstance(spec.rl_module_specs, Mapping):
            return plain_module_spec(spec.rl_module_specs)
        return {"modules": {str(name): plain_module_spec(own) for name, own in spec.rl_module_specs.items()}}
    if not isinstance(spec, RLModuleSpec):
        raise OptionError(f"rl_module_spec must be an RLModuleSpec or a MultiRLModuleSpec; got {brief(spec)}.")
    for name, instead in REFUSED_FIELDS.items():
        if getattr(spec, name) and not is_stock(getattr(spec, name)):
            raise OptionError(f"An RLModuleSpec's {name} is not supported. {instead}.", "rl_module_spec")
    module_class = None if is_stock(spec.module_class) else spec.module_class
    return {"module_class": module_class, "model_config": dict(spec.model_config or spec.model_config_dict or {})}


def checked_module_spec(spec: Any) -> dict[str, Any]:
    """A user may have written the plain form by hand."""
    kinds = {"module_class": object, "model_config": Mapping, "modules": Mapping, "written": object}
    if not isinstance(spec := spec or {}, Mapping) or not all(
        key in kinds and isinstance(value, kinds[key]) for key, value in spec.items()
    ):
        raise OptionError(
            f"rl_module_spec must be an RLModuleSpec or a MultiRLModuleSpec; got {brief(spec)}.", "rl_module_spec"
        )
    if "modules" in spec:
        return {**spec, "modules": {name: checked_module_spec(own) for name, own in spec["modules"].items()}}
    return dict(spec)


def is_stock(given: Any) -> bool:
    """RLlib's own module or catalog for an algorithm stands for the built-in network."""
    is_ours = isinstance(given, Placeholder) or (isinstance(given, type) and given.__module__.startswith("covey."))
    name = given.__name__.rpartition(".")[2] if is_ours else ""
    return name.removeprefix("Default").startswith(("PPO", "DQN", "SAC")) and name.endswith(
        ("TorchRLModule", "Catalog")
    )


__getattr__ = ray_names.fallback(__name__)
