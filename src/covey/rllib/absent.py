"""What RLlib has and covey does not, refused by name."""

from collections.abc import Iterable
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import listed, suggestion
from covey.rllib.names import ALGORITHMS

OTHER_ALGORITHMS = frozenset(
    [
        "a2c",
        "a3c",
        "alphazero",
        "apex",
        "appo",
        "ars",
        "bc",
        "cql",
        "crr",
        "ddppo",
        "dreamer",
        "dreamerv3",
        "es",
        "impala",
        "iql",
        "maddpg",
        "maml",
        "marwil",
        "mbmpo",
        "pg",
        "qmix",
        "r2d2",
        "simpleq",
        "simple_q",
        "slateq",
        "tqc",
    ]
)


def _other_algorithm(name: str) -> str:
    return f"{name.upper()} is not available. covey has {listed(ALGORITHMS)}."


def algorithm_name(name: str, registered: Iterable[str] = ()) -> str:
    if name.lower() in OTHER_ALGORITHMS:
        raise ConfigError(_other_algorithm(name))
    if name.strip().upper() not in ALGORITHMS:
        raise ConfigError(
            f"No trainable is called {name!r}.{suggestion(name, [*ALGORITHMS, *registered])} Give "
            f"{listed(map(repr, ALGORITHMS), 'or')}, or a name from tune.register_trainable."
        )
    return name.strip().upper()


class AbsentModules:
    """The last finder that Python asks. It finds nothing, but says why a module of RLlib's is not here."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        package, _, name = fullname.rpartition(".")
        if package in ("covey.rllib.algorithms", "covey.rllib.agents") and name in OTHER_ALGORITHMS:
            raise ImportError(_other_algorithm(name))
        if fullname in (
            "covey.rllib.models",
            "covey.rllib.core.rl_module.apis",
            "covey.rllib.core.rl_module.torch",
            "covey.rllib.core.rl_module.rl_module",
        ):
            from covey.rl.policy.custom_model import CONTRACT

            raise ImportError(f"covey has no TorchModelV2, RLModule or ModelCatalog. {CONTRACT}")
