"""The arguments of `covey.fit` that have several parts: how to search, and who plays which agent."""

import dataclasses
import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief
from covey.trials.agents import OWN_NAME


@dataclass(frozen=True, kw_only=True)
class Search:
    """How `covey.fit` searches over the settings that are ranges.

    Attributes:
        trials: How many sets of values are drawn. Each is combined with every point of any grid. By default that is
            16 where there is something to draw, and else 1.
        seeds: How many seeds each set of values is trained on. They are ranked by their mean.
        scheduler: With "asha", the worse trials stop early. With "pbt", they copy the better ones and vary their
            values, in the settings that are ranges and do not shape the network.
        interval: The steps between PBT's comparisons, or before ASHA's first. By default, a tenth of `steps`.
        searcher: With "optuna", later trials are drawn near the best so far. That needs the package optuna.
        at_once: The most trials that run at the same time. By default, as many as the machine has room for.
        time_budget: When the whole search ends, in seconds or as text such as "1h30m".
    """

    trials: int | None = None
    seeds: int = 1
    scheduler: Literal["asha", "pbt"] | None = None
    interval: int | None = None
    searcher: Literal["random", "optuna"] = "random"
    at_once: int | None = None
    time_budget: float | str | datetime.timedelta | None = None


@dataclass(frozen=True, kw_only=True)
class Agents:
    """Who plays the agents of an env that has several, such as one of PettingZoo's.

    Attributes:
        policies: "shared" trains one policy for all agents, and "separate" trains one for each. A dict such as
            `{"red_*": "red", "blue_*": "blue"}` gives each agent the policy of the first pattern that fits its name.
        scripts: The policies in that dict which are not trained, by name. Each is "random", a function from an
            observation to an action, or a loaded policy.
        central_critic: Whether the critic sees the env's `state()`, or else every agent's observation (MAPPO).
        self_play: Whether one policy plays against itself and its past versions, and is ranked by its rating.
        opponents: What self-play's rating is measured against, by name. By default, random play.
    """

    policies: Literal["shared", "separate"] | Mapping[str, str] = "shared"
    scripts: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    central_critic: bool = False
    self_play: bool = False
    opponents: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def agents_config(agents: Agents) -> Config:
    """What a trial's config holds under "multiagent"."""
    config: Config = {"centralized_critic": agents.central_critic}
    named = list(agents.policies.values()) if isinstance(agents.policies, Mapping) else []
    if isinstance(agents.policies, Mapping):
        config["policy_mapping_fn"] = dict(agents.policies)
        config["policies"] = {name: {} for name in named}
    elif agents.policies == "separate":
        config["policy_mapping_fn"] = OWN_NAME
    elif agents.policies != "shared":
        raise OptionError(f"policies must be 'shared', 'separate' or a dict; got {brief(agents.policies)}.", "policies")
    for name, script in agents.scripts.items():
        if name not in named:
            raise OptionError(
                f"scripts names {name!r}, which plays no agent. Give it one, as in policies={{'agent_1': {name!r}, "
                "'*': 'learner'}.",
                "scripts",
            )
        config["policies"][name] = {"policy_class": script}
    if agents.self_play:
        config["self_play"] = {"opponents": dict(agents.opponents)}
    elif agents.opponents:
        raise OptionError("opponents rate a policy in self-play. Set self_play=True, or use scripts.", "opponents")
    return config
