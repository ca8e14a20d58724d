"""The dicts of defaults that scripts for Ray 1.x begin their configs with."""

from covey.common.nested import Config, copy_containers, merged
from covey.compat.ray.rllib import names, options
from covey.compat.ray.rllib.models.options import RAYS_DEFAULTS
from covey.compat.ray.rllib.old_defaults import with_old_keys
from covey.compat.ray.rllib.option_table import by_name

_TABLE = names.options_of("PPO")
_OF_PPO = _TABLE.default_config()
MODEL_DEFAULTS = RAYS_DEFAULTS | _OF_PPO["model"] | {"vf_share_layers": True}
# Only where all algorithms agree, so that a config which starts from these keeps its own algorithm's defaults.
_COMMON: Config = {
    key: _OF_PPO[key]
    for group in options.SUPPORTED.values()
    for key in group
    if all(names.options_of(name).default_config()[key] == _OF_PPO[key] for name in names.ALGORITHMS)
} | {"model": {}}


def _with_old_keys(config: Config) -> Config:
    return with_old_keys(config, MODEL_DEFAULTS, _TABLE.spellings.keys, by_name(options.INERT + options.REFUSED))


COMMON_CONFIG = _with_old_keys(copy_containers(_COMMON))


def with_common_config(extra_config: Config) -> Config:
    return _with_old_keys(merged(copy_containers(COMMON_CONFIG), extra_config))
