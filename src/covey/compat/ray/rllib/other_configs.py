"""A config that was made for one algorithm and is given to another, or to a subclass with its own defaults."""

from collections.abc import Mapping
from typing import Any

from covey.common.nested import Config, is_same, merged
from covey.common.notices import notify
from covey.common.wording import brief, listed
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.config import AlgorithmConfig, as_dict
from covey.compat.ray.rllib.option_table import OptionTable
from covey.search.spaces import is_grid


def config_for(table: OptionTable, config: Any) -> Any:
    """`config` itself, unless it is another algorithm's config object or the `to_dict()` of one."""
    if isinstance(config, AlgorithmConfig) and config._table is not table:
        given = as_dict(config)
        if type(config) is AlgorithmConfig and not vars(config)["_algo_class"]:  # it names no algorithm
            chosen = config._table.chosen_options(given)
            return {key: given[key] for key in config._chosen if key in given} | chosen
        return _carried_over(config._table, table, given)
    if isinstance(config, Mapping) and not all(map(table.knows, config)):
        source = _source_of(config)
        if source is not None and source is not table:
            return _carried_over(source, table, dict(config))
    return config


def over_defaults(table: OptionTable, defaults: Any, config: Any) -> Any:
    """A dict is laid over a subclass's defaults. A config object has a value for every option already."""
    if not isinstance(config, Mapping | None):
        return config
    own = table.chosen_options(as_dict(config_for(table, defaults)))
    written = as_dict(config or {})
    given = table.with_covey_keys(written)
    for key in own.keys() & given.keys():
        if table.merges(key) and isinstance(given[key], dict) and "type" not in given[key] and not is_grid(given[key]):
            given[key] = merged(own[key], given[key])
    return table.spellings_in(written).applied_to(own | given)


def _source_of(config: Mapping[str, Any]) -> OptionTable | None:
    """The algorithm that has exactly these options. Of several, the one whose defaults are nearest."""
    tables = [names.options_of(name) for name in names.ALGORITHMS]
    fitting = [one for one in tables if one.default_config().keys() <= config.keys() and all(map(one.knows, config))]
    return min(fitting, key=lambda one: len(one.chosen_options(dict(config))), default=None)


def _carried_over(source: OptionTable, target: OptionTable, config: Config) -> Config:
    """As in RLlib, `target` takes each option that it has, also one that is at the default of `source`."""
    given, chosen = source.with_covey_keys(config), source.chosen_options(config)
    defaults, ours, theirs = target.default_config(), target.spec.name, source.spec.name
    carried: Config = {}
    inherited, idle = [], []
    for key, value in given.items():
        if key in chosen:
            if target.knows(key):
                carried[key] = value
            else:
                idle.append(key)
        elif key in defaults and _is_plain(value) and not is_same(value, defaults[key]):
            carried[key] = value
            inherited.append(f"{key}={brief(value)}")
    text = f"{ours} trains here, although the config was made for {theirs}."
    if inherited:
        text += f" As in RLlib, it takes {theirs}'s defaults {listed(inherited, most=len(inherited))}."
    if idle:
        text += f" It has no use for {listed(idle, most=len(idle))}."
    notify(f"{text} To train {theirs}, use config.algo_class or config.build().")
    return carried


def _is_plain(default: Any) -> bool:
    """None, "auto" and the groups of options mean something else to each algorithm."""
    return not (default is None or isinstance(default, dict) or is_same(default, "auto"))
