"""RLlib's names for an algorithm's settings, as a dialect that experiments can be written in."""

import dataclasses
import functools

from covey.common.nested import Config, flatten, is_same
from covey.common.spelled import Spellings
from covey.compat.ray.rllib import estimators, options, stand_ins
from covey.compat.ray.rllib.callbacks.callbacks import callback_classes
from covey.compat.ray.rllib.core.rl_module.default_model_config import without_implied
from covey.compat.ray.rllib.departures import departures_fact
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.policy_forms import in_plain_form
from covey.compat.ray.rllib.validation import settings_from
from covey.experiment.protocol import TrialKind
from covey.experiment.result_keys import ResultKeys
from covey.rl.settings import Settings
from covey.trials.dialect import ADJUSTABLE, Dialect
from covey.trials.kind import algorithm_kind, for_space


class RayDialect(Dialect):
    def __init__(self, table: OptionTable, is_subclass: bool = False) -> None:
        super().__init__(table.spec)
        self._table, self._is_subclass = table, is_subclass
        self.spellings, self.statistic_names = table.spellings, table.new_statistics
        self.adjustable = ADJUSTABLE | {"store_buffer_in_checkpoints"} & table.keys.keys()
        self.immutable |= {*options.OF_MODELS, "vf_share_layers", *table.shape_keys}

    def translated(self, config: Config) -> Config:
        return self._table.with_covey_keys(config)

    def default_config(self) -> Config:
        return self._table.default_config()

    def settings(self, config: Config) -> tuple[Settings, list[str]]:
        return settings_from(self._table, config)

    def essentials(self, space: Config) -> Config:
        return self._table.chosen_options(space)

    def chosen(self, config: Config) -> frozenset[str]:
        defaults = self._table.default_config()
        given = flatten({key: without_implied(value) for key, value in config.items()})
        if 2 * len(config) <= len(defaults):
            return frozenset(given)
        # This came from to_dict(), so only another value shows a choice. DefaultModelConfig may have turned a switch.
        defaults = flatten(defaults)
        return frozenset(
            name for name, value in given.items() if type(value) is not bool and not is_same(value, defaults.get(name))
        )

    def facts(self, config: Config, settings: Settings) -> dict[str, str]:
        return stand_ins.facts(self.translated(config), settings) | departures_fact(self.spec.name, settings)

    def result_keys(self, config: Config, usual: ResultKeys) -> ResultKeys:
        return estimators.with_result_keys(usual, self.translated(config))

    def remark_on_learner(self, config: Config) -> str:
        framework = str(config.get("framework") or config.get("framework_str") or "torch").lower()
        if framework == "torch":
            return ""
        return f". framework={framework!r} is accepted, but TensorFlow is not used"

    def runs_users_hooks(self, config: Config, settings: Settings) -> bool:
        evaluates_itself = self.translated(config).get("custom_evaluation_function")
        models = [settings.model, *(settings.of_policy(name).model for name in settings.multiagent.roles)]
        has_metrics = any(model.custom_model_config.get("runs_losses") for model in models)
        return bool(callback_classes(settings.callbacks) or evaluates_itself or has_metrics or self._is_subclass)


@functools.cache
def dialect_of(table: OptionTable, is_subclass: bool = False) -> RayDialect:
    return RayDialect(table, is_subclass)


def as_algorithm_kind(kind: TrialKind, table: OptionTable, is_subclass: bool) -> TrialKind:
    """`kind` is that of an `Algorithm` class, which runs each trial."""
    core = algorithm_kind(dialect_of(table, is_subclass))
    return dataclasses.replace(
        core,
        name=kind.name if is_subclass else core.name,
        create=kind.create,
        parameters=kind.parameters,
        is_built_in=not is_subclass,
        imports=kind.imports if is_subclass else core.imports,
        spellings=Spellings(table.spellings.keys, kind.spellings.written),
        for_space=_for_space,
    )


def _for_space(kind: TrialKind, space: Config) -> tuple[TrialKind, Config]:
    space = in_plain_form(space)
    if "multiagent" in space:
        space["multiagent"] = in_plain_form(space["multiagent"])
    if not space.get(estimators.OPTION):
        return for_space(kind, space)
    as_translated = {"estimate_interval": True} | ({} if estimators.plays_env(space) else {"evaluation_interval": None})
    return for_space(kind, space | as_translated)[0], space
