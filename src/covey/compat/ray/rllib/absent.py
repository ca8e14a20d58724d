"""Algorithms that covey lacks, RLlib's or the user's, refused by name."""

from collections.abc import Iterable

from covey.common.errors import ConfigError
from covey.common.wording import listed, suggestion
from covey.compat.ray.rllib.names import ALGORITHMS, known_name

OTHER_ALGORITHMS = frozenset(
    (
        *(
            "alphazero",
            "alphastar",
            "apex_ddpg",
            "ars",
            "banditlints",
            "banditlinucb",
            "crr",
            "ddppo",
            "dreamer",
        ),
        *("dreamerv3", "dt", "es", "maddpg", "maml", "mbmpo", "qmix", "r2d2", "rnnsac"),
        *("slateq", "tqc"),
    )
)


def is_other_algorithm(name: str) -> bool:
    return name.lower().removeprefix("contrib/") in OTHER_ALGORITHMS


def other_algorithm(name: str) -> str:
    return f"{name.upper()} is not available. covey has {listed(ALGORITHMS, most=len(ALGORITHMS))}."


def algorithm_name(name: str, registered: Iterable[str] = ()) -> str:
    if is_other_algorithm(name):
        raise ConfigError(other_algorithm(name))
    if not (known := known_name(name)):
        raise ConfigError(
            f"No trainable is called {name!r}.{suggestion(name, [*ALGORITHMS, *registered])} Give "
            f"{listed(map(repr, ALGORITHMS), 'or', len(ALGORITHMS))}, or a name from tune.register_trainable."
        )
    return known


# What a subclass of an algorithm may define for RLlib. Nothing here would call it.
OWN_TRAINING = (
    "execution_plan",
    "get_default_policy_class",
    "get_default_learner_class",
    "get_default_rl_module_spec",
)
WRITE_AN_ALGORITHM = "docs/own-mathematics.md shows how to add a term to a loss, and how to write an algorithm."
NO_OWN_TRAINING = f"covey runs no policy class or learner that is built on RLlib's own. {WRITE_AN_ALGORITHM}"


def refuse_own_training(cls: type) -> None:
    for name in OWN_TRAINING:
        if hasattr(cls, name):
            raise ConfigError(f"{cls.__name__} defines {name}. {NO_OWN_TRAINING}")
