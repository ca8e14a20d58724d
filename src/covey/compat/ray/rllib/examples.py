"""The few envs of RLlib's examples that scripts import, for where Ray is not installed."""

from typing import Any

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.env.multi_agent_env import make_multi_agent
from covey.compat.ray.rllib.policy.policy import RandomPolicy

__all__ = ["MultiAgentCartPole", "MultiAgentMountainCar", "MultiAgentPendulum", "RandomPolicy"]


def _named(name: str, env_id: str) -> Any:
    return type(name, (make_multi_agent(env_id),), {"__module__": __name__})


MultiAgentCartPole = _named("MultiAgentCartPole", "CartPole-v1")
MultiAgentMountainCar = _named("MultiAgentMountainCar", "MountainCarContinuous-v0")
MultiAgentPendulum = _named("MultiAgentPendulum", "Pendulum-v1")

__getattr__ = ray_names.fallback(__name__)
