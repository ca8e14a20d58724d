"""Stand-ins for RLlib's local worker and learner group, which pass each call on to the algorithm."""

import functools
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.compat.ray.rllib.env.base_env import BaseEnv
from covey.envs.source import EnvContext

OF_ALGORITHM = "config", "get_policy", "get_weights", "set_weights", "set_policy_mapping_fn", "set_is_policy_to_train"


class LocalWorker:
    """RLlib's worker beside the learner. Its policies are the algorithm's."""

    worker_index = 0

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    @property
    def policy_map(self) -> dict[str, Any]:
        algorithm = self._algorithm
        return {
            name: algorithm.get_policy(name)
            for name in {**algorithm._trainer.policies, **algorithm._settings.multiagent.roles}
        }

    @property
    def module(self) -> Any:
        modules = {name: self._algorithm.get_module(name) for name in self._algorithm._trainer.policies}
        return modules if self._algorithm._trainer.sampler.agents else next(iter(modules.values()))

    def new_env(self, env_config: Config) -> Any:
        self._algorithm._with_envs()
        return self._algorithm._settings.find_env().make(EnvContext(env_config)).env

    @functools.cached_property
    def env(self) -> Any:
        """As in RLlib, it is the one that trains only if there are no other workers."""
        if self._algorithm._settings.num_workers:
            return self.new_env(self._algorithm._settings.env_config)
        if not self._algorithm._with_envs().sampler.sampling.only_group:
            raise ConfigError("The env is in another process. Reach it with algorithm.workers.foreach_env(function).")
        return self._algorithm.workers.foreach_env(lambda env: env)[0][0]

    def __getattr__(self, name: str) -> Any:
        if name in OF_ALGORITHM:
            return getattr(self._algorithm, name)
        raise AttributeError(f"The local worker has no {name}. Use the algorithm, or algorithm.workers.foreach_worker.")


class LocalEnvRunner:
    """The local worker under the new API stack's name, where its env is a vector of one."""

    def __init__(self, worker: LocalWorker) -> None:
        self.worker = worker

    @property
    def envs(self) -> list[Any]:
        return [self.worker.env]

    @property
    def env(self) -> Any:
        return BaseEnv(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.worker, name)


class LearnerGroup:
    """There is one learner, and scripts reach for its weights."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    def get_weights(self, module_ids: Any = None) -> dict[str, Any]:
        return {
            name: self._algorithm.get_module(name).get_state() for name in module_ids or self._algorithm.get_weights()
        }

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.set_state({"learner": {"rl_module": weights}})

    def set_state(self, state: dict[str, Any]) -> None:
        self._algorithm.set_state({"learner_group": state})
