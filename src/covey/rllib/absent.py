"""What RLlib has and covey does not, refused by name."""

from collections.abc import Iterable
from typing import Any

from covey.common.errors import ConfigError, EnvError
from covey.common.wording import suggestion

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
        "ddpg",
        "ddppo",
        "dqn",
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
        "sac",
        "simpleq",
        "simple_q",
        "slateq",
        "td3",
        "tqc",
    ]
)
MULTI_AGENT = "covey trains one agent for now, so multi-agent training is not supported"


def _other_algorithm(name: str) -> str:
    return f"{name.upper()} is not available: PPO is covey's only algorithm for now."


def require_ppo(name: str, registered: Iterable[str] = ()) -> None:
    if name.lower() in OTHER_ALGORITHMS:
        raise ConfigError(_other_algorithm(name))
    if name.strip().upper() != "PPO":
        raise ConfigError(
            f"No trainable is called {name!r}.{suggestion(name, ['PPO', *registered])} Give 'PPO', or a name from "
            "tune.register_trainable."
        )


class MultiAgentEnv:
    def __init_subclass__(cls, **kwargs: Any) -> None:
        raise EnvError(f"{cls.__name__} is a MultiAgentEnv, but {MULTI_AGENT}. Subclass gymnasium.Env instead.")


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
            from covey.rl.custom_model import CONTRACT

            raise ImportError(f"covey has no TorchModelV2, RLModule or ModelCatalog. {CONTRACT}")
