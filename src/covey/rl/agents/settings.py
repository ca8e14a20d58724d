"""Which policies there are, and which agents they play."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval

from covey.envs.spaces import SpaceData

AgentMapping = Callable[[Any, Any, Any], str]  # from an agent, its episode and the worker to a policy's name


@dataclass(frozen=True)
class Role:
    """A policy as it is asked for. Spaces that are given come before the env's."""

    script: Any = None  # a Script, if it is no network
    observation_space: SpaceData | None = None
    action_space: SpaceData | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of the algorithm's settings


@dataclass(frozen=True)
class SelfPlaySettings:
    pool_size: Annotated[int, Ge(1)] = 10
    interval: Annotated[int, Ge(1)] = 5  # iterations between the versions that join the pool
    latest_share: Annotated[float, Interval(ge=0, le=1)] = 0.5  # of episodes, in which it plays all seats itself
    opponents: Any = None  # Scripts by name, which it is rated against
    games: Annotated[int, Ge(1)] = 100  # against each of those
    rating_interval: Annotated[int, Ge(1)] = 1


@dataclass(frozen=True)
class MultiAgentSettings:
    policies: Any = None  # Roles by name. Without them, there is one for each name that the mapping gives
    policy_mapping_fn: Any = None  # an AgentMapping
    policies_to_train: Any = None  # names, or a function that takes one
    count_steps_by: Literal["env_steps", "agent_steps"] = "env_steps"
    centralized_critic: bool = False
    self_play: Any = None  # SelfPlaySettings
    spaces: Any = (None, None)  # for the agents that the env gives none

    @property
    def roles(self) -> Mapping[str, Role]:
        return self.policies or {}

    @property
    def needs_agents(self) -> bool:
        """Whether even a Gymnasium env must be played as one that has agents."""
        return bool(self.policies or self.policy_mapping_fn or self.centralized_critic or self.self_play)

    def is_trained(self, name: str) -> bool:
        if (role := self.roles.get(name)) and role.script:
            return False
        wanted = self.policies_to_train
        return wanted is None or bool(wanted(name) if callable(wanted) else name in wanted)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.self_play and self.policy_mapping_fn:
            yield "self_play", "self_play seats the agents itself. Leave policy_mapping_fn out."
        if self.self_play and (len(self.roles) > 1 or any(role.script for role in self.roles.values())):
            yield "self_play", "self_play trains one policy. Give others as self_play={'opponents': {name: function}}."
        if self.roles and all(role.script for role in self.roles.values()):
            yield "policies", "All policies are scripts, so there is nothing to train. Add one without a policy_class."
