"""A stored run goes on with the defaults that it began with, also when its script is run again with today's."""

from covey.common.nested import Config, flatten, is_same
from covey.common.notices import notify
from covey.common.wording import listed
from covey.experiment.protocol import Defaults
from covey.rl import migration
from covey.search.paths import MISSING, KeyPath, path_in, replaced, value_at
from covey.search.spaces import is_grid
from covey.store import values
from covey.trials.dialect import Dialect


class KeptDefaults(Defaults):
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect

    def kept_by(self, settings: Config) -> Config:
        if "kept_defaults" in settings:
            return dict(settings["kept_defaults"])
        space = self._dialect.translated(values.decode(settings["space"]))
        return migration.kept_defaults(self._dialect.spec.name, settings, space)

    def keep_in_space(self, space: Config, kept: Config) -> Config:
        if not kept:
            return space
        chosen = self._dialect.chosen(self._dialect.translated(space))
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
        today = flatten(self._dialect.default_config()) | flatten(self._dialect.translated(config))
        return {name: value for name, value in kept.items() if not is_same(value, today.get(name, MISSING))}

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
        spelling = self._dialect.spellings.key_of
        for key in config:
            if spelling(key) == name:
                return (key,)
        return path_in(config, name, spelling)
