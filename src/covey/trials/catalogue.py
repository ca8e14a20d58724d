"""The built-in algorithms, by the names that experiments and checkpoints store."""

import importlib

from covey.common.errors import StorageError
from covey.rl.algorithm import AlgorithmSpec

_MODULES = {
    "PPO": "ppo",
    "DQN": "dqn",
    "SAC": "sac",
    "TD3": "td3",
    "DDPG": "td3",
    "APPO": "impala",
    "IMPALA": "impala",
    "SimpleQ": "dqn",
    "APEX": "apex",
    "A2C": "a2c",
    "A3C": "a2c",
    "PG": "a2c",
    "BC": "marwil",
    "MARWIL": "marwil",
    "IQL": "iql",
    "CQL": "cql",
}
ALGORITHMS = tuple(_MODULES)


def spec_named(name: str) -> AlgorithmSpec:
    if name not in _MODULES:
        raise StorageError(f"This covey has no algorithm {name!r}. Upgrade covey to open what that has stored.")
    spec: AlgorithmSpec = getattr(importlib.import_module(f"covey.rl.algorithms.{_MODULES[name]}"), name)
    return spec
