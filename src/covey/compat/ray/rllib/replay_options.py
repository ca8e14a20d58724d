"""The options of the algorithms that have a replay buffer."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from covey.common.errors import OptionError
from covey.common.nested import Config, is_same
from covey.common.wording import brief, listed
from covey.compat.ray.rllib import data_options
from covey.compat.ray.rllib.option_table import by_name, disagreement, drop_unsupported
from covey.compat.ray.rllib.options import Unsupported

STARTS = "num_steps_sampled_before_learning_starts"
TRAINING: Mapping[str, tuple[str, ...]] = {
    "replay_buffer_config": (),
    "store_buffer_in_checkpoints": (),
    STARTS: ("learning_starts",),
    "n_step": (),
    "training_intensity": (),
    "updates_per_step": (),
    "target_network_update_freq": (),
    "tau": (),
    "normalize_values": (),
    "hindsight_share": (),
    "learn_while_sampling": (),
}
OFFLINE_DATA = {**data_options.OFFLINE_DATA, "prefill_from": ()}
NESTED = {"buffer_size": "replay_buffer_config/capacity"} | {
    name: f"replay_buffer_config/{name}"
    for name in (
        *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta", "prioritized_replay_eps"),
        *("final_prioritized_replay_beta", "prioritized_replay_beta_annealing_timesteps"),
    )
}
INERT = (
    Unsupported(
        {
            "num_sgd_iter": 1,
            "num_epochs": 1,
            "minibatch_size": None,
            "sgd_minibatch_size": None,
            "shuffle_batch_per_epoch": False,
        },
        "each update is one step on train_batch_size rows; see updates_per_step",
    ),
)
REFUSED = (
    Unsupported({"before_learn_on_batch": None}, "an update runs no code of yours; wrap the env to change rewards"),
    Unsupported({"worker_side_prioritization": False}, "new rows enter at the highest priority so far"),
    Unsupported(
        {"replay_sequence_length": 1, "burn_in_len": 0, "storage_unit": "timesteps"},
        "under use_lstm, sequences have max_seq_len steps, after replay_buffer_config's replay_burn_in",
    ),
)
NEW_STATISTICS: Mapping[str, tuple[str, ...]] = {
    "mean_q": ("qf_mean",),
    "min_q": ("qf_min",),
    "max_q": ("qf_max",),
    "mean_absolute_td_error": ("td_error_mean",),
}

UNIFORM, PRIORITISED = "MultiAgentReplayBuffer", "MultiAgentPrioritizedReplayBuffer"
_BUFFERS = {
    f"{agents}{priorities}{episodes}ReplayBuffer".lower(): bool(priorities)
    for agents in ("", "MultiAgent")
    for priorities in ("", "Prioritized")
    for episodes in ("", "Episode")
}
_SHORT_NAMES = {"alpha": "prioritized_replay_alpha", "beta": "prioritized_replay_beta"}
_UNSET = (None, -1)  # the second is how Ray marks a key that it no longer reads
# By the type of exploration: the keys that it reads, besides "type".
_NOISE_KEYS = "random_timesteps", "initial_scale", "final_scale", "scale_timesteps"
_EXPLORATION_KEYS: dict[str, Iterable[str]] = {
    "epsilongreedy": ("initial_epsilon", "final_epsilon", "warmup_timesteps", "epsilon_timesteps"),
    "perworkerepsilongreedy": (),
    "softq": ("temperature",),
    "gaussiannoise": (*_NOISE_KEYS, "stddev"),
    "ornsteinuhlenbecknoise": (*_NOISE_KEYS, "ou_base_scale", "ou_theta", "ou_sigma"),
}


def shown_defaults(defaults: Any) -> Config:
    """A buffer's type stands for `prioritized_replay`, and an exploration shows only the keys that it reads."""
    replay, exploration = dataclasses.asdict(defaults.replay_buffer_config), vars(defaults.exploration_config)
    read = _EXPLORATION_KEYS.get(exploration["type"].lower(), exploration)
    return {
        "replay_buffer_config": {"type": PRIORITISED if replay.pop("prioritized_replay") else UNIFORM, **replay},
        "exploration_config": {key: value for key, value in exploration.items() if key == "type" or key in read},
        "input": data_options.SAMPLER,
        **data_options.SHOWN_DEFAULTS,
    }


def translate(defaults: Any, given: Config) -> Iterator[str]:
    replay, usual = given["replay_buffer_config"], defaults.replay_buffer_config
    for name in ("_enable_replay_buffer_api", "no_local_replay_buffer"):  # about where Ray keeps its buffer
        replay.pop(name, None)
    drop_unsupported(replay, {}, by_name(REFUSED))
    for short, name in _SHORT_NAMES.items():
        _move(replay, short, replay, name, getattr(usual, name))
    _move(replay, "learning_starts", given, STARTS, defaults.num_steps_sampled_before_learning_starts)
    kind, switch = replay.pop("type", None), replay.pop("prioritized_replay", None)
    by_type = usual.prioritized_replay if kind is None else _BUFFERS.get(str(getattr(kind, "__name__", kind)).lower())
    if by_type is None:
        raise OptionError(
            f"replay_buffer_config's type must be {listed([UNIFORM, PRIORITISED], 'or')}, or their like for one agent "
            f"or for episodes; got {brief(kind)}.",
            "type",
        )
    if switch not in _UNSET and by_type not in (usual.prioritized_replay, switch):
        raise disagreement("replay_buffer_config's type", kind, "prioritized_replay", switch)
    replay["prioritized_replay"] = by_type if switch in _UNSET else switch
    yield from _translate_exploration(defaults.exploration_config, given)
    yield from data_options.translate_for_replay(given)


def _move(source: Config, other: str, target: Config, name: str, default: Any) -> None:
    if (value := source.pop(other, None)) not in _UNSET:
        if not any(is_same(target.get(name, default), allowed) for allowed in (default, value)):
            raise disagreement(name, target[name], other, value)
        target[name] = value


def _translate_exploration(usual: Any, given: Config) -> Iterator[str]:
    """As in RLlib, another type than the algorithm's starts from that type's own defaults."""
    written = given["exploration_config"]
    kind = written.get("type", usual.type)
    word = str(kind).lower()
    if word != usual.type.lower():
        if word != "epsilongreedy":  # Ape-X's settings hold that type's defaults, and DQN has its own
            usual = type(usual)()
        given["exploration_config"] = vars(usual) | written
    read = set(_EXPLORATION_KEYS.get(word, vars(usual))) | {"type"}
    for name in written:
        if name in vars(usual) and name not in read and not is_same(written[name], getattr(usual, name)):
            yield f"exploration_config's {name} has no effect on {kind}."
