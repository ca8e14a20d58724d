"""RLlib's attention network and its Curiosity, as covey's own memory and novelty bonus. The plan says what differs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import ConfigError, OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import brief, listed, suggestion
from covey.rl.policy.body import Body
from covey.rl.settings import Settings

ATTENTION_DEFAULTS: Config = {
    "attention_dim": 64,
    "attention_num_heads": 1,
    "attention_num_transformer_units": 1,
    "attention_memory_inference": 50,
    "attention_use_n_prev_actions": 0,
    "attention_use_n_prev_rewards": 0,
}
_SIZES = {
    "attention_dim": "lstm_cell_size",
    "attention_num_heads": "memory_heads",
    "attention_num_transformer_units": "memory_layers",
    "attention_memory_inference": "memory_window",
}
SAMPLING = {"type": "StochasticSampling"}
_OF_CURIOSITYS_NETWORKS = (
    *("feature_dim", "feature_net_config", "inverse_net_hiddens", "inverse_net_activation"),
    *("forward_net_hiddens", "forward_net_activation", "beta", "lr"),
)


def apply_attention(model: Config) -> Iterator[str]:
    """Changes a built-in network's options, and yields notices."""
    given = {name: model.pop(name, default) for name, default in ATTENTION_DEFAULTS.items()}
    if not model.pop("use_attention", False):
        for name, default in ATTENTION_DEFAULTS.items():
            if not is_same(given[name], default):
                yield f"{name} has no effect, since use_attention is off."
        return
    if model.get("use_lstm"):
        raise OptionError("use_attention and use_lstm cannot go together. Leave one out.", "use_attention")
    if model.get("custom_model"):
        raise OptionError(
            "use_attention cannot go around a custom_model. Use use_lstm, or attend in the model.", "use_attention"
        )
    model |= {"use_lstm": True, "memory_cell": "attention"}
    for theirs, ours in _SIZES.items():
        model[ours] = _count(theirs, given[theirs], least=1)
    for name in ("action", "reward"):  # the window holds the earlier ones
        theirs = f"attention_use_n_prev_{name}s"
        model[f"lstm_use_prev_{name}"] = bool(_count(theirs, given[theirs], least=0))
    if is_same(model.get("attention_memory_training"), model["memory_window"]):
        del model["attention_memory_training"]


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise OptionError(f"{name} must be a whole number of {least} or more; got {brief(value)}.", name)
    return int(value)


def attention_state(body: Body, state: Any) -> list[Array] | None:
    """Scripts for RLlib keep a matrix of earlier steps for each layer. None if `state` is not of that kind."""
    if not (body.attention and state and all(np.ndim(part) == 2 for part in state)):
        return None
    width, (window, layers, _) = body.memory_size, body.attention
    if body.sees_action or body.sees_reward or body.frames > 1:
        raise ConfigError(
            "This policy's state also holds earlier actions or frames. Begin with get_policy().get_initial_state(), "
            "and pass on the state that comes back with each action as it is."
        )
    if len(state) != layers or any(len(part) < window or np.shape(part)[1] != width for part in state):
        raise ConfigError(f"The state must be a list of {layers} arrays, each of the shape {(window, width)}.")
    return [np.pad(np.asarray(part, np.float32)[-window:], ((1, 0), (0, 0))).ravel() for part in state]


def _type_of(exploration: Any) -> str:
    kind = exploration.get("type") if isinstance(exploration, Mapping) else None
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def _is_curiosity(exploration: Any) -> bool:
    return _type_of(exploration) == "Curiosity"


def apply_exploration(given: Config) -> Iterator[str]:
    """PPO's. It changes the options, and yields notices."""
    own = given.pop("exploration_config")
    if not own or (own.keys() == {"type"} and _type_of(own) == SAMPLING["type"]):
        return
    if not _is_curiosity(own):
        raise OptionError(
            f"exploration_config={brief(own)} is not supported: PPO explores by sampling its policy (see "
            "entropy_coeff), and may add Curiosity.",
            "exploration_config",
        )
    known = "type", "eta", "sub_exploration", "framework", *_OF_CURIOSITYS_NETWORKS
    for name in own.keys() - known:
        raise OptionError(f"Curiosity has no option {name!r}.{suggestion(name, known)}", "exploration_config")
    if _type_of(own.get("sub_exploration")) not in ("None", SAMPLING["type"]):
        raise OptionError("Curiosity's sub_exploration must be StochasticSampling.", "exploration_config")
    if given.get("novelty"):
        raise OptionError("Curiosity stands for novelty. Give one of them.", "novelty")
    eta = own.get("eta", 1.0)
    if not isinstance(eta, int | float | np.number) or not eta >= 0:
        raise OptionError(f"Curiosity's eta must be a number of 0 or more; got {brief(eta)}.", "exploration_config")
    given["novelty"] = float(eta)
    if idle := [name for name in _OF_CURIOSITYS_NETWORKS if name in own]:
        yield f"Curiosity's {listed(idle, most=len(idle))}: no effect, since covey's bonus trains no such networks."


def facts(config: Config, settings: Settings) -> dict[str, str]:
    """`config` has covey's keys."""
    found = {}
    if (config.get("model") or {}).get("use_attention"):
        found["Attention"] = (
            f"covey's own, over the last {settings.model.memory_window} steps. Unlike RLlib's GTrXL, it has no gates "
            "and learns its positions"
        )
    if _is_curiosity(config.get("exploration_config")):
        found["Curiosity"] = (
            "runs as the novelty bonus, and not as RLlib's learned prediction error. eta is its weight, and at 1 it "
            "counts as much as the reward"
        )
    return found
