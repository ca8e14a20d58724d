"""The parts of a recipe that the user has fixed. `covey.auto` chooses the rest."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.algorithms import A2C, APPO, DDPG, DQN, IMPALA, PPO, SAC, TD3, Algorithm
from covey.algorithms.base import AlgorithmWithMemory, given_settings
from covey.common.arguments import whole_number
from covey.common.errors import OptionError
from covey.common.nested import flatten
from covey.common.wording import brief, listed, suggestion
from covey.search.spaces import Domain, is_grid
from covey.store.values import plain
from covey.trials.plain_settings import as_data, from_data, setting_names

AlgorithmClass = type[AlgorithmWithMemory]
CHOSEN_AMONG: tuple[AlgorithmClass, ...] = PPO, DQN, SAC
_BY_NAME: dict[str, AlgorithmClass] = {one.__name__: one for one in (PPO, A2C, IMPALA, APPO, DQN, SAC, TD3, DDPG)}


@dataclass(frozen=True)
class Fixed:
    algorithms: tuple[AlgorithmClass, ...] = CHOSEN_AMONG  # those that remain
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    workers: int | None = None

    def as_data(self) -> dict[str, Any]:
        """Plain values, with None for what is left open."""
        algorithm = self.algorithms[0].__name__ if len(self.algorithms) == 1 else None
        settings = as_data(self.algorithms[0](**self.settings))
        return {name: plain(settings[name]) for name in self.settings} | {
            "algorithm": algorithm,
            "workers": self.workers,
        }

    def applied_to(self, algorithm_class: AlgorithmClass, chosen: Mapping[str, Any]) -> Algorithm:
        """The algorithm with what was chosen for it, and over that with the user's settings."""
        return from_data(algorithm_class, as_data(algorithm_class(**{**chosen, **self.settings})))


def settings_to_fix(
    algorithm: object, network: object, settings: Mapping[str, Any] | None
) -> tuple[object, dict[str, Any]]:
    """The algorithm as a name or a class, if one is given, and the settings from all three arguments."""
    if settings is not None and not isinstance(settings, Mapping):
        raise OptionError(f"settings must be a dict such as {{'gamma': 0.9}}; got {brief(settings)}.", "settings")
    parts = [dict(settings or {})]
    if network is not None:
        parts.append({"network": network})
    if isinstance(algorithm, Algorithm):
        parts.append(given_settings(algorithm))
        algorithm = type(algorithm)
    together: dict[str, Any] = {}
    for part in parts:
        if twice := sorted(part.keys() & together.keys()):
            raise OptionError(f"{listed(twice)} is given twice. Keep one.", twice[0])
        together |= part
    for name, value in together.items():
        if any(isinstance(one, Domain) for one in flatten({name: value}).values()) or is_grid(value):
            raise OptionError(f"covey.auto takes one value for {name}. To search a range, use covey.fit.", name)
    return algorithm, together


def fixed_from(algorithm: object, network: object, settings: Mapping[str, Any] | None, workers: int | None) -> Fixed:
    """From the arguments of `covey.auto`."""
    algorithm, together = settings_to_fix(algorithm, network, settings)
    candidates = CHOSEN_AMONG if algorithm is None else (_algorithm_class(algorithm),)
    if workers is not None:
        workers = whole_number("workers", workers, 1)
    remaining = _those_with(list(together), candidates)
    checked = from_data(remaining[0], as_data(remaining[0](**together)))
    return Fixed(remaining, {name: getattr(checked, name) for name in together}, workers)


def stands_for(given: object, algorithm_class: type[Algorithm]) -> bool:
    """Whether it is that class, or its name in any letter case."""
    return given is algorithm_class or (isinstance(given, str) and given.upper() == algorithm_class.__name__)


def _algorithm_class(given: object) -> AlgorithmClass:
    for one in _BY_NAME.values():
        if stands_for(given, one):
            return one
    raise OptionError(
        f"covey.auto can train {listed(_BY_NAME, 'or', len(_BY_NAME))} from covey.algorithms; got {brief(given)}. "
        "For any other, use covey.fit.",
        "algorithm",
    )


def _those_with(names: list[str], candidates: tuple[AlgorithmClass, ...]) -> tuple[AlgorithmClass, ...]:
    known = list(dict.fromkeys(name for one in candidates for name in setting_names(one)))
    for name in names:
        if name not in known:
            owners = [label for label, one in _BY_NAME.items() if name in setting_names(one)]
            hint = f" It belongs to {listed(owners)}." if owners else suggestion(name, known)
            whose = listed((one.__name__ for one in candidates), "or")
            raise OptionError(f"{name!r} is no setting of {whose}.{hint}", "settings")
    remaining = tuple(one for one in candidates if set(names) <= set(setting_names(one)))
    if not remaining:
        raise OptionError(f"No one algorithm has all the settings {listed(names)}. Leave some out.", "settings")
    return remaining
