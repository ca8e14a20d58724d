"""Train reinforcement-learning agents and tune their hyperparameters."""

import importlib
import os

__version__ = "0.4.0"

# OpenMP reads this once, as torch is imported. Threads that spin while they wait are many times slower on a busy CPU.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

TYPE_CHECKING = False  # `python -m covey` must import nothing before it has put the import path right

if TYPE_CHECKING:
    from typing import Any

    from covey import air, algorithms, array, nn, rllib, search, train, tune
    from covey.autotune.run import auto
    from covey.backends.ray_core import get_actor, kill, remote, wait
    from covey.backends.references import get, put
    from covey.common.errors import (
        ConfigError,
        CoveyError,
        DivergenceError,
        EnvError,
        ResourceError,
        StorageError,
        TuneError,
    )
    from covey.compat.importing.checkpoints import import_checkpoint
    from covey.compat.ray.rllib.algorithms.a2c import A2C, A2CConfig
    from covey.compat.ray.rllib.algorithms.apex_dqn import ApexDQN, ApexDQNConfig
    from covey.compat.ray.rllib.algorithms.appo import APPO, APPOConfig
    from covey.compat.ray.rllib.algorithms.bc import BC, BCConfig
    from covey.compat.ray.rllib.algorithms.cql import CQL, CQLConfig
    from covey.compat.ray.rllib.algorithms.ddpg import DDPG, DDPGConfig
    from covey.compat.ray.rllib.algorithms.dqn import DQN, DQNConfig
    from covey.compat.ray.rllib.algorithms.impala import IMPALA, IMPALAConfig
    from covey.compat.ray.rllib.algorithms.iql import IQL, IQLConfig
    from covey.compat.ray.rllib.algorithms.marwil import MARWIL, MARWILConfig
    from covey.compat.ray.rllib.algorithms.ppo import PPO, PPOConfig
    from covey.compat.ray.rllib.algorithms.sac import SAC, SACConfig
    from covey.compat.ray.rllib.algorithms.td3 import TD3, TD3Config
    from covey.envs.compiled.env import CompiledEnv
    from covey.envs.http.env import HttpEnv
    from covey.envs.registry import register_env
    from covey.envs.simulation import Simulation, SimulationAgent
    from covey.evaluation.estimating import estimate
    from covey.evaluation.evaluate import evaluate
    from covey.fitting.fit import fit
    from covey.fitting.options import Agents, Search
    from covey.fitting.progress import Progress
    from covey.fitting.run import Run, Trial, load_run
    from covey.rl.policy.policy import Policy
    from covey.runtime import available_resources, cluster_resources, get_gpu_ids, init, is_initialized, shutdown
    from covey.serving import PolicyServer, serve
    from covey.trials.folders import load_policy

__all__ = [
    "A2C",
    "APPO",
    "BC",
    "CQL",
    "DDPG",
    "DQN",
    "IMPALA",
    "IQL",
    "MARWIL",
    "PPO",
    "SAC",
    "TD3",
    "A2CConfig",
    "APPOConfig",
    "Agents",
    "ApexDQN",
    "ApexDQNConfig",
    "BCConfig",
    "CQLConfig",
    "CompiledEnv",
    "ConfigError",
    "CoveyError",
    "DDPGConfig",
    "DQNConfig",
    "DivergenceError",
    "EnvError",
    "HttpEnv",
    "IMPALAConfig",
    "IQLConfig",
    "MARWILConfig",
    "PPOConfig",
    "Policy",
    "PolicyServer",
    "Progress",
    "ResourceError",
    "Run",
    "SACConfig",
    "Search",
    "Simulation",
    "SimulationAgent",
    "StorageError",
    "TD3Config",
    "Trial",
    "TuneError",
    "air",
    "algorithms",
    "array",
    "auto",
    "available_resources",
    "cluster_resources",
    "estimate",
    "evaluate",
    "fit",
    "get",
    "get_actor",
    "get_gpu_ids",
    "import_checkpoint",
    "init",
    "is_initialized",
    "kill",
    "load_policy",
    "load_run",
    "nn",
    "put",
    "register_env",
    "remote",
    "rllib",
    "search",
    "serve",
    "shutdown",
    "train",
    "tune",
    "wait",
]

_ALGORITHMS = "PPO", "DQN", "SAC", "TD3", "DDPG", "APPO", "IMPALA", "A2C", "BC", "MARWIL", "CQL", "IQL"
_HOMES = {
    "autotune.run": ["auto"],
    "common.errors": [name for name in __all__ if name.endswith("Error")],
    "compat.importing.checkpoints": ["import_checkpoint"],
    "envs.compiled.env": ["CompiledEnv"],
    "envs.http.env": ["HttpEnv"],
    "envs.registry": ["register_env"],
    "envs.simulation": ["Simulation", "SimulationAgent"],
    "evaluation.estimating": ["estimate"],
    "evaluation.evaluate": ["evaluate"],
    "fitting.fit": ["fit"],
    "fitting.options": ["Agents", "Search"],
    "fitting.progress": ["Progress"],
    "fitting.run": ["Run", "Trial", "load_run"],
    "serving": ["PolicyServer", "serve"],
    "trials.folders": ["load_policy"],
    "rl.policy.policy": ["Policy"],
    **{f"rllib.algorithms.{name.lower()}": [name, f"{name}Config"] for name in _ALGORITHMS},
    "rllib.algorithms.apex_dqn": ["ApexDQN", "ApexDQNConfig"],
    "runtime": ["available_resources", "cluster_resources", "init", "is_initialized", "shutdown", "get_gpu_ids"],
    "backends.references": ["get", "put"],
    "backends.ray_core": ["get_actor", "kill", "remote", "wait"],
}


def __getattr__(name: str) -> "Any":
    """Everything is imported when first used, which keeps `import covey` and the start of a worker quick."""
    if name in ("algorithms", "array", "nn", "search", "air", "rllib", "train", "tune"):
        return importlib.import_module(f"covey.{name}")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"covey.{module}"), name)
    raise AttributeError(f"module 'covey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
