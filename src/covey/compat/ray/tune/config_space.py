"""A `ConfigurationSpace` of the package ConfigSpace, as a space for Optuna."""

from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.wording import brief, listed
from covey.search.searchers.optuna import suggested_value
from covey.search.spaces import Choice, Range


def is_config_space(space: Any) -> bool:
    return any(cls.__name__ == "ConfigurationSpace" for cls in type(space).__mro__)


def from_config_space(space: Any) -> "Config | Conditional":
    if not hasattr(space, "parent_conditions_of"):
        raise ConfigError("TuneBOHB needs a newer ConfigSpace. Run: pip install 'ConfigSpace>=1'")
    if space.forbidden_clauses:
        raise ConfigError(
            f"TuneBOHB takes no forbidden clause, such as {space.forbidden_clauses[0]}. Write it as a condition, or "
            "let the trial report a bad score for that combination."
        )
    with_priors = [name for name, parameter in space.items() if _has_prior(parameter)]
    if with_priors:
        notify(f"The priors of {listed(with_priors)} have no effect: TuneBOHB starts evenly within their bounds.")
    domains = {name: _domain(parameter) for name, parameter in space.items()}
    return Conditional(space, domains) if space.conditions else domains


def _has_prior(parameter: Any) -> bool:
    weights = getattr(parameter, "weights", None)
    return type(parameter).__name__.startswith(("Normal", "Beta")) or (weights is not None and len(set(weights)) > 1)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _domain(parameter: Any) -> Range | Choice:
    from ConfigSpace import hyperparameters as kinds

    if isinstance(parameter, kinds.CategoricalHyperparameter):
        return Choice([_plain(value) for value in parameter.choices])
    if isinstance(parameter, kinds.OrdinalHyperparameter):
        return Choice([_plain(value) for value in parameter.sequence])
    if isinstance(parameter, kinds.Constant):
        return Choice([_plain(parameter.value)])
    if isinstance(parameter, kinds.IntegerHyperparameter):  # unlike randint's, its upper bound is a possible value
        return Range(float(parameter.lower), float(parameter.upper), 1.0, bool(parameter.log), is_integer=True)
    if isinstance(parameter, kinds.FloatHyperparameter):
        return Range(float(parameter.lower), float(parameter.upper), is_log=bool(parameter.log))
    raise ConfigError(f"TuneBOHB cannot search {brief(parameter)}.")


class Conditional:
    """A define-by-run space. As in ConfigSpace, a config lacks the parameters whose conditions do not hold."""

    def __init__(self, space: Any, domains: dict[str, Range | Choice]) -> None:
        self._space, self._domains = space, domains

    def __call__(self, trial: Any) -> Config:
        from ConfigSpace.types import NotSet

        config: Config = {}
        for name, domain in self._domains.items():  # parents come before their children
            so_far = dict.fromkeys(self._domains, NotSet) | config
            if all(condition.satisfied_by_value(so_far) for condition in self._space.parent_conditions_of[name]):
                config[name] = suggested_value(trial, name, domain)
        return config
