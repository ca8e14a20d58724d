"""The few of RLlib's examples that scripts import. They answer under each path that they have had."""

import sys
from typing import Any

from covey.rllib.env.multi_agent_env import make_multi_agent
from covey.rllib.policy.policy import RandomPolicy

__all__ = ["MultiAgentCartPole", "MultiAgentMountainCar", "MultiAgentPendulum", "RandomPolicy"]
__path__: list[str] = []


def _named(name: str, env_id: str) -> Any:
    return type(name, (make_multi_agent(env_id),), {"__module__": __name__})


MultiAgentCartPole = _named("MultiAgentCartPole", "CartPole-v1")
MultiAgentMountainCar = _named("MultiAgentMountainCar", "MountainCarContinuous-v0")
MultiAgentPendulum = _named("MultiAgentPendulum", "Pendulum-v1")

for _path in (
    "env.multi_agent",
    "envs.classes.multi_agent",
    "policy.random_policy",
    "_old_api_stack.policy.random_policy",
):
    while _path:
        sys.modules[f"{__name__}.{_path}"], _path = sys.modules[__name__], _path.rpartition(".")[0]
