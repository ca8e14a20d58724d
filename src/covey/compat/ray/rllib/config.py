"""What the configs of all algorithms share."""

import copy
import operator
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from covey.common.errors import ConfigError
from covey.common.nested import Config, copy_containers, is_same, merged
from covey.common.notices import notify
from covey.common.spelled import Spellings, spellings_of
from covey.compat.ray.lacking import LackingError, LackingKeyError
from covey.compat.ray.rllib import built_config, names
from covey.compat.ray.rllib.absent import refuse_own_training
from covey.compat.ray.rllib.dialect import dialect_of
from covey.compat.ray.rllib.option_table import OptionTable, disagreement, require_supported
from covey.compat.ray.rllib.options import OF_AGENTS
from covey.compat.ray.rllib.validation import settings_from
from covey.search.spaces import is_grid

_UNSET: Any = object()


class AlgorithmConfig:
    """An algorithm's options, in any of RLlib's spellings. docs/from-ray.md lists them. A bare one is PPO's.

    Builder methods change the object and return it. Options can also be read and set as attributes or items.
    Any value may be a search space, for a Tuner to fill in.
    """

    _algorithm_name = "PPO"
    _values: Config
    _spellings: dict[str, str]  # the name that a builder was given for each key
    _written: dict[str, str]  # the last name of each key that was not the key itself
    _chosen: frozenset[str] = frozenset()  # the slash paths that have been set, if only to their defaults
    _is_frozen: bool
    _is_built: bool = False  # whether it is the `config` of an algorithm

    def __init__(self, algo_class: Any = None) -> None:
        refuse_own_training(type(self))
        if type(self) is AlgorithmConfig and hasattr(algo_class, "_algorithm_name"):
            vars(self)["_algorithm_name"] = algo_class._algorithm_name
        vars(self).update(
            _values=self._table.default_config(), _spellings={}, _written={}, _is_frozen=False, _algo_class=algo_class
        )

    @property
    def _table(self) -> OptionTable:
        table: OptionTable = names.options_of(self._algorithm_name)
        return table

    def _set(self, given: Mapping[str, Any]) -> Self:
        if self._is_frozen:
            raise ConfigError("This config is frozen. Change a copy of it: config.copy(copy_frozen=False).")
        changes = self._table.with_covey_keys(given)
        for key, value in changes.items():
            require_supported(key, value, self._table.all_refused)
        vars(self)["_written"] = self._written | dict(self._table.spellings_in(given).written)
        vars(self)["_chosen"] = self._chosen | dialect_of(self._table).chosen(changes)
        for key, value in changes.items():
            old = self._values.get(key)
            merges = self._table.merges(key) and isinstance(value, Mapping | None) and type(old) is dict
            if merges and key == "exploration_config":  # as in RLlib, another type starts afresh
                merges = is_same((value or {}).get("type", old.get("type")), old.get("type"))  # type: ignore[union-attr]
            if merges and not is_grid(value) and not is_grid(old):
                join = operator.or_ if key == "multiagent" else merged  # new policies replace the old
                value = join(old, value or {})  # type: ignore[arg-type]
            self._values[key] = copy_containers(value)
        return self

    def _build_on(self, given: Mapping[str, Any]) -> Self:
        written = {self._table.key_of(name): name for name in given}
        for key, name in written.items():
            earlier = self._spellings.get(key, name)
            if earlier != name and not self._table.merges(key) and not is_same(self._values[key], given[name]):
                raise disagreement(earlier, self._values[key], name, given[name])
        self._set(given)
        self._spellings.update(written)
        return self

    def environment(self, env: Any = _UNSET, **options: Any) -> Self:
        """`env` is a Gymnasium id, a registered name, a class, a function that makes one, or a dotted path."""
        return self._build_on(options if env is _UNSET else {"env": env, **options})

    def framework(self, framework: Any = _UNSET, **options: Any) -> Self:
        """Accepted for Ray's sake. The learner is chosen by the network, or by training(learner=)."""
        return self._build_on(options if framework is _UNSET else {"framework": framework, **options})

    def callbacks(self, callbacks_class: Any = None, **hooks: Any) -> Self:
        """A DefaultCallbacks subclass or a list of them, or plain functions by hook name."""
        from covey.compat.ray.rllib.callbacks.callbacks import from_functions

        classes = [callbacks_class, from_functions(hooks)] if hooks else [callbacks_class]
        classes = [cls for item in classes for cls in (item if isinstance(item, list | tuple) else [item]) if cls]
        return self._set({"callbacks": classes if len(classes) > 1 else next(iter(classes), None)})

    def training(self, **options: Any) -> Self:
        """Set options by keyword. Those left out keep their values, and dicts are merged."""
        return self._build_on(options)

    def rl_module(self, **options: Any) -> Self:
        """An RLModule of the user's gets the keys of `model_config` that were written, and none of covey's defaults."""
        written = {name for key in ("model_config", "model_config_dict") for name in options.get(key) or ()}
        vars(self)["_model_keys"] = sorted({*vars(self).get("_model_keys", ()), *written})
        if (spec := self._build_on(options)._values["rl_module_spec"]) and self._model_keys and not is_grid(spec):
            spec["written"] = self._model_keys
        return self

    rollouts = env_runners = evaluation = resources = learners = reporting = debugging = exploration = training
    fault_tolerance = api_stack = multi_agent = offline_data = training
    checkpointing = experimental = python_environment = training

    def is_multi_agent(self) -> bool:
        """Whether it names policies or maps agents. The env is not looked at."""
        return any(self[name] for name in ("policies", "policy_mapping_fn", "self_play", "centralized_critic"))

    @property
    def total_train_batch_size(self) -> Any:
        return self["train_batch_size"]

    @property
    def algo_class(self) -> Any:
        return vars(self)["_algo_class"] or names.algorithm_class(self._algorithm_name)

    def build(self, env: Any = None, logger_creator: Any = None, use_copy: bool = True) -> Any:
        """An algorithm with its own copy of these options. It holds no CPU while it is idle."""
        return self.algo_class(self, env, logger_creator)

    build_algo = build

    def validate(self) -> None:
        settings_from(self._table, self._as_dict())

    def to_dict(self) -> Config:
        """A copy of every option, under RLlib's dict keys. If others were used here, it answers to those too."""
        return self._as_dict() if self._written else copy_containers(self._values)

    def _as_dict(self) -> Config:
        return Spellings(self._table.spellings.keys, self._written).applied_to(copy_containers(self._values))

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any]) -> Self:
        return cls().update_from_dict(config_dict)

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        return self._set(as_dict(config_dict))

    @classmethod
    def overrides(cls, **options: Any) -> Config:
        """Checked options for `evaluation_config`."""
        names.options_of(cls._algorithm_name).with_covey_keys(options)
        return options

    def copy(self, copy_frozen: bool | None = None) -> Self:
        clone = copy.copy(self)
        is_frozen = self._is_frozen if copy_frozen is None else copy_frozen
        vars(clone).update(_values=copy_containers(self._values), _spellings={}, _is_frozen=is_frozen, _is_built=False)
        return clone

    def freeze(self) -> None:
        vars(self)["_is_frozen"] = True

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise LackingKeyError(self._table.no_such_option(name))
        table, key = self._table, self._table.key_of(name)
        if key in table.paths and key not in self._values:
            parent, _, leaf = table.paths[key].partition("/")
            return (self._values[parent] or {}).get(leaf, OF_AGENTS.get(leaf))
        return self._values[key] if key in self._values else (table.all_inert | table.all_refused)[key].defaults[key]

    def _as_built(self) -> Self:
        """A frozen copy, in which items can still be set, as in every RLlib."""
        clone = self.copy(copy_frozen=True)
        vars(clone)["_is_built"] = True
        return clone

    def __setitem__(self, name: str, value: Any) -> None:
        if not self._is_built:
            self._set({name: value})
            return
        changed = self.copy(copy_frozen=False)._set({name: value})
        if is_same(changed[name], self[name]):
            return
        if not built_config.is_read_once(self._table, name):
            raise ConfigError(built_config.late_change(name, is_harmless=False))
        notify(built_config.late_change(name, is_harmless=True))
        vars(self).update(_values=changed._values, _chosen=changed._chosen)

    def __setattr__(self, name: str, value: Any) -> None:
        self._set({name: value})

    def __getattr__(self, name: str) -> Any:
        try:
            return self[self._table.key_of(name)]
        except ConfigError as error:
            raise LackingError(str(error)) from None

    def __contains__(self, name: object) -> bool:
        try:
            return bool(self._table.key_of(name))
        except ConfigError:
            return False

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    pop = get  # as in RLlib, it removes nothing

    def keys(self) -> KeysView[str]:
        return self._values.keys()

    def values(self) -> ValuesView[Any]:
        return self._values.values()

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __repr__(self) -> str:
        return f"{self._algorithm_name}Config.from_dict({self._table.chosen_options(self._values)})"


def as_dict(config: "AlgorithmConfig | Mapping[str, Any]") -> Config:
    """It remembers the names that its options were written in."""
    if isinstance(config, AlgorithmConfig):
        return config._as_dict()
    return spellings_of(config).applied_to(dict(config.items()))
