"""A stored run goes on with the defaults that it began with, also when its script is run again with today's."""

from covey.common.nested import Config, flatten
from covey.common.notices import notify
from covey.common.wording import listed
from covey.experiment.protocol import Defaults
from covey.rl import migration
from covey.rllib.core.rl_module.default_model_config import without_implied
from covey.rllib.option_table import OptionTable, is_same
from covey.search.paths import MISSING, KeyPath, path_in, replaced, value_at
from covey.search.spaces import is_grid
from covey.store import values


class KeptDefaults(Defaults):
    def __init__(self, table: OptionTable) -> None:
        self._table = table

    def kept_by(self, settings: Config) -> Config:
        space = self._table.with_covey_keys(values.decode(settings["space"]))
        return migration.kept_defaults(self._table.spec.name, settings, space)

    def keep_in_space(self, space: Config, kept: Config) -> Config:
        if not kept:
            return space
        chosen = self.chosen(self._table.with_covey_keys(space))
        return self.replace(space, {name: value for name, value in kept.items() if name not in chosen})

    def fill_in(self, config: Config, kept: Config) -> Config:
        lacking = {name: value for name, value in kept.items() if value_at(config, self._path(config, name)) is MISSING}
        return self.replace(config, lacking)

    def tell(self, space: Config, kept: Config) -> None:
        if changed := [f"{name}={value!r}" for name, value in self.differences(space, kept).items()]:
            notify(f"This run goes on with {listed(changed)}, as it began. A new run would get today's defaults.")

    def differences(self, config: Config, kept: Config) -> Config:
        """Those of `kept` that a new run with `config` would not have."""
        if not kept:
            return {}
        today = flatten(self._table.default_config()) | flatten(self._table.with_covey_keys(config))
        return {name: value for name, value in kept.items() if not is_same(value, today.get(name, MISSING))}

    def chosen(self, config: Config) -> frozenset[str]:
        """The slash paths that the user has set in a config with covey's keys."""
        defaults = self._table.default_config()
        given = flatten({key: without_implied(value) for key, value in config.items()})
        if 2 * len(config) <= len(defaults):
            return frozenset(given)
        # This came from to_dict(), so only another value shows a choice. DefaultModelConfig may have turned a switch.
        defaults = flatten(defaults)
        return frozenset(
            name for name, value in given.items() if type(value) is not bool and not is_same(value, defaults.get(name))
        )

    def replace(self, config: Config, kept: Config) -> Config:
        """`config` with the values of `kept`. Where it or its group is searched, each trial is filled in later."""
        for name, value in kept.items():
            path = self._path(config, name)
            group = value_at(config, path[:-1])
            is_searched = is_grid(group) or is_grid(value_at(config, path))
            if not is_searched and (group is MISSING or isinstance(group, dict | None)):
                config = replaced(config, path, value)
        return config

    def _path(self, config: Config, name: str) -> KeyPath:
        """Where `config` has the option, which for one in a group may be at the top level under another name."""
        spelling = self._table.spellings.key_of
        for key in config:
            if spelling(key) == name:
                return (key,)
        return path_in(config, name, spelling)
