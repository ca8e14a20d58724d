"""RLlib's stock connectors, as the options that do the same."""

import inspect
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief
from covey.compat.ray import ray_names


class _Connector:
    options: Config


class FlattenObservations(_Connector):
    """Built-in networks always see flat rows, so this matters only to an RLModule."""

    def __init__(self, *spaces: Any, multi_agent: bool = False, **named_spaces: Any) -> None:
        if named_spaces.get("keys_to_remove"):
            raise OptionError("FlattenObservations takes no keys_to_remove here. Wrap the env.")
        self.options = {"flattens": "some" if named_spaces.get("agent_ids") else True}


class MeanStdFilter(_Connector):
    def __init__(
        self,
        *,
        multi_agent: bool = False,
        de_mean_to_zero: bool = True,
        de_std_to_one: bool = True,
        clip_by_value: float | None = 10.0,
        update_stats: bool = True,
    ) -> None:
        if not (de_mean_to_zero and de_std_to_one and update_stats):
            raise OptionError("MeanStdFilter always shifts, scales and learns here. Leave those arguments out.")
        self.options = {"observation_filter": "MeanStdFilter", "observation_clip": clip_by_value}


class PrevActionsPrevRewards(_Connector):
    def __init__(
        self, *spaces: Any, multi_agent: bool = False, n_prev_actions: int = 1, n_prev_rewards: int = 1, **named: Any
    ) -> None:
        if max(n_prev_actions, n_prev_rewards) > 1:
            raise OptionError("A policy sees one previous action and reward. For more, wrap the env, or use an LSTM.")
        self.options = {"lstm_use_prev_action": bool(n_prev_actions), "lstm_use_prev_reward": bool(n_prev_rewards)}


class FrameStacking(_Connector):
    def __init__(self, *spaces: Any, num_frames: int = 1, multi_agent: bool = False, **named_spaces: Any) -> None:
        self.options = {"framestack": num_frames}


class _Anything:
    """Stands for the env and the spaces that a factory is given, which the stock connectors do not need."""

    def __getattr__(self, name: str) -> "_Anything":
        return self

    def __getitem__(self, key: Any) -> "_Anything":
        return self


def plain_connectors(option: str, factory: Any) -> Any:
    """The options that a factory's connectors stand for. Unlike the factory, they can be stored."""
    if not callable(factory):
        return factory
    needed = [p for p in inspect.signature(factory).parameters.values() if p.default is p.empty]
    made = factory(*(_Anything() for p in needed if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)))
    options: Config = {}
    for connector in made if isinstance(made, list | tuple) else [made] if made else []:
        if not (isinstance(connector, _Connector) and type(connector).__module__ == __name__):
            raise OptionError(
                f"{option} makes {brief(connector)}, and covey runs no connector of yours. Wrap the env.", option
            )
        options |= connector.options
    return options


__getattr__ = ray_names.fallback(__name__)
