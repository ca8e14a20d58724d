"""Reading the zip file that a Stable-Baselines3 model's `save` wrote."""

import base64
import contextlib
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from covey.common.arrays import Array
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.compat.importing import networks
from covey.compat.importing.networks import Layer, Stack, StateDict
from covey.compat.importing.pickles import attributes, code_of, is_from, read_pickle, read_torch_file, short_name
from covey.compat.importing.spaces import described, described_actions, unpickled_space
from covey.compat.importing.trained import Filter, Network, RefusedError, Trained, TrainedPolicy
from covey.envs.adapter import AdaptedEnv
from covey.envs.images import Image
from covey.envs.source import EnvContext, find_env
from covey.envs.spaces import SpaceData, space_text, without_bounds
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.data.moments import SETTLED_COUNT

_PACKAGE = "stable_baselines3"
_NATURE_STEPS = (4, "valid"), (2, "valid"), (1, "valid")
# The policy_kwargs that the weights show, that are checked here, or that have no part in acting.
_KNOWN_KEYWORDS = {
    *("net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs", "normalize_images"),
    *("share_features_extractor", "n_critics", "optimizer_class", "optimizer_kwargs", "ortho_init", "log_std_init"),
    *("full_std", "use_expln", "clip_mean"),
}


class _Model:
    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "parameters" in names:
                raise RefusedError("it is from Stable-Baselines 2, whose networks are TensorFlow's")
            if not {"data", "policy.pth"} <= set(names):
                raise ConfigError(f"{path} is no Stable-Baselines3 model. If it holds a checkpoint, unpack it first.")
            self._data = json.loads(archive.read("data"))
            self.version = archive.read("_stable_baselines3_version").decode()
            self.weights = StateDict(read_torch_file(archive.read("policy.pth"), path))
            self.variables = read_torch_file(archive.read("pytorch_variables.pth"), path)
        self.keywords = self.get("policy_kwargs") or {}
        self.observations = unpickled_space(self.get("observation_space"))
        self.actions = unpickled_space(self.get("action_space"))

    def get(self, name: str) -> Any:
        value = self._data.get(name)
        if isinstance(value, dict) and ":serialized:" in value:
            return read_pickle(base64.b64decode(value[":serialized:"]), self._path)
        return value

    def has(self, name: str) -> bool:
        return self._data.get(name) is not None


def read_model(path: Path, vec_normalize: Path | None, env: Any, env_config: Mapping[str, Any]) -> Trained:
    model = _Model(path)
    algorithm = _algorithm(model)
    _require_known_options(model)
    if vec_normalize is None and _was_normalized(model):
        raise RefusedError(
            "it was trained behind a VecNormalize, whose statistics are not in this file. Give the file that "
            "VecNormalize.save wrote, as --vec-normalize FILE or vec_normalize="
        )
    normalizer = {} if vec_normalize is None else _read_normalizer(vec_normalize)
    reward_unit = 1.0
    if normalizer.get("norm_reward"):
        reward_unit = math.sqrt(attributes(normalizer["ret_rms"])["var"] + normalizer["epsilon"])
    network = _READERS[algorithm](model, reward_unit)
    model.weights.require_all_taken()

    observations, actions = described(model.observations), described_actions(model.actions)
    has_image = "conv_filters" in network.options["model"]
    if env is not None:
        observations = _as_in_env(observations, actions, has_image, env, env_config)
    elif has_image:
        raise RefusedError("it does not say whether the env's images have their channels first or last. Give the env")
    is_squashed = algorithm in ("SAC", "TD3", "DDPG")
    is_clipped = isinstance(model.actions, spaces.Box) and not is_squashed
    own_filter = _filter(normalizer, model.observations) if normalizer.get("norm_obs") else None
    policy = TrainedPolicy(observations, actions, network, not is_clipped, is_clipped, own_filter)
    remarks = []
    if vec_normalize is None and model.has("buffer_size"):
        remarks.append(f"A {algorithm} does not record a VecNormalize. If it had one, import it again with that file.")
    return Trained(
        f"Stable-Baselines3 {model.version}",
        algorithm,
        {DEFAULT_POLICY: policy},
        _learning_options(model, algorithm),
        env_steps=model.get("num_timesteps"),
        remarks=tuple(remarks),
    )


def _was_normalized(model: _Model) -> bool:
    """PPO and A2C keep an original observation only behind a VecNormalize. The others always do.

    For those, it shows only where the network's last observation is out of bounds and the original is not.
    """
    original, seen = model.get("_last_original_obs"), model.get("_last_obs")
    if original is None or not model.has("buffer_size"):
        return original is not None
    for key, part in _fields(model.observations).items():
        before, after = (original, seen) if key is None else (original[key], seen[key])
        if isinstance(part, spaces.Box) and _is_within(before, part) and not _is_within(after, part):
            return True
    return False


def _is_within(observations: Array, box: spaces.Box) -> bool:
    return bool(((box.low <= observations) & (observations <= box.high)).all())


def _algorithm(model: _Model) -> str:
    policy_class = model.get("policy_class")
    match str(code_of(policy_class)).partition(":")[0]:
        case "stable_baselines3.common.policies":
            return "PPO" if model.has("batch_size") else "A2C"
        case "stable_baselines3.dqn.policies":
            return "DQN"
        case "stable_baselines3.sac.policies":
            return "SAC"
        case "stable_baselines3.td3.policies":
            return "DDPG" if model.keywords.get("n_critics") == 1 else "TD3"
    raise RefusedError(f"its policy is {code_of(policy_class)}, which is not one of Stable-Baselines3's own")


def _require_known_options(model: _Model) -> None:
    if model.get("use_sde"):
        raise RefusedError("it has use_sde, and covey has no state-dependent exploration")
    for name, value in model.keywords.items():
        if name not in _KNOWN_KEYWORDS and value not in (False, None):
            raise RefusedError(f"its policy_kwargs has {name}")
    extractor = model.keywords.get("features_extractor_class")
    if extractor is not None and not is_from(extractor, _PACKAGE):
        raise RefusedError(f"it has a features extractor of its own, {code_of(extractor)}")


def _as_in_env(
    observations: SpaceData, actions: SpaceData, has_image: bool, env: Any, env_config: Mapping[str, Any]
) -> SpaceData:
    """The observation space as the env has it. Stable-Baselines3 stores an image's with the channels first."""
    with contextlib.closing(find_env(env, dict(env_config)).make(EnvContext(dict(env_config)))) as made:
        if not isinstance(made, AdaptedEnv):
            raise ConfigError("This env has several agents. Import the model without it.")
        seen, done = made.observation_space, made.action_space
    if has_image:
        channels, *size = observations["shape"]
        is_last = seen.get("shape") == [*size, channels]
        observations = observations | {"shape": [*size, channels]} if is_last else observations
        if Image((), tuple(observations["shape"]), True, 1.0).has_channels_last != is_last:
            raise RefusedError(
                f"it has images of the shape {observations['shape']}, in which covey finds other channels"
            )
    if without_bounds(seen) != without_bounds(observations):
        ours, theirs = space_text(observations), space_text(seen)
    elif without_bounds(done) != without_bounds(actions) or not _have_same_bounds(done, actions):
        ours, theirs = space_text(actions), space_text(done)
    else:
        return observations
    raise RefusedError(f"it was trained on {ours}, and the env has {theirs}. Give the env with the wrappers it had")


def _have_same_bounds(first: SpaceData, second: SpaceData) -> bool:
    return all(np.allclose(first.get(side, 0), second.get(side, 0)) for side in ("low", "high"))


def _fields(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def _is_image(space: spaces.Space[Any]) -> bool:
    """Whether Stable-Baselines3 divides it by 255."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3 and space.dtype == np.uint8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def _stack(model: _Model, extractor: str, dense: list[Layer], head: Layer, default_activation: str) -> Stack:
    """`extractor` begins the names of the weights that come before `dense`."""
    activation = networks.activation_named(model.keywords.get("activation_fn", default_activation))
    if convolutions := model.weights.layers(f"{extractor}.cnn.#"):
        if not (_is_image(model.observations) and model.keywords.get("normalize_images", True)):
            raise RefusedError("its CnnPolicy has normalize_images=False, or images that are not bytes")
        features = model.weights.layers(f"{extractor}.linear.#")
        return Stack(convolutions, features, dense, head=head, steps=_NATURE_STEPS, post_activation=activation)
    if any(map(_is_image, _fields(model.observations).values())):
        raise RefusedError("it has an image among other fields, or in an MlpPolicy")
    return Stack(hidden=dense, head=head, activation=activation).with_first_dense(
        lambda layer: layer.with_inputs(_sorted_columns(model.observations, layer.weight.shape[1]))
    )


def _sorted_columns(space: spaces.Space[Any], width: int) -> Array:
    """covey lays a Dict's fields out by their sorted keys. A critic's last columns, for the action, stay."""
    columns, start = {}, 0
    for key, part in _fields(space).items():
        columns[key] = range(start, start + spaces.flatdim(part))
        start = columns[key].stop
    return np.array([*(column for key in sorted(columns) for column in columns[key]), *range(start, width)])


def _policy_with_value(model: _Model, reward_unit: float) -> Network:
    weights, head = model.weights, model.weights.layer("action_net")
    if isinstance(model.actions, spaces.MultiBinary):  # one logit for each switch becomes a choice of off and on
        head = Layer(*(np.stack([0 * part, part], 1).reshape(-1, *part.shape[1:]) for part in head))
    value_head = weights.layer("value_net").scaled(reward_unit)
    policy = _stack(model, "pi_features_extractor", weights.layers("mlp_extractor.policy_net.#"), head, "tanh")
    value = _stack(model, "vf_features_extractor", weights.layers("mlp_extractor.value_net.#"), value_head, "tanh")
    if policy.convolutions:
        weights.drop("features_extractor.")  # another name of the policy's
    is_shared = bool(policy.convolutions) and model.keywords.get("share_features_extractor", True)
    log_std = weights.take("log_std") if weights.has("log_std") else None
    return networks.policy_with_value(policy, value, is_shared, log_std)


def _q_network(model: _Model, reward_unit: float) -> Network:
    model.weights.drop("q_net_target.")
    *dense, head = model.weights.layers("q_net.q_net.#")
    return networks.q_network(_stack(model, "q_net.features_extractor", dense, head.scaled(reward_unit), "relu"))


def _critics(model: _Model, actor: Stack, reward_unit: float) -> list[Stack]:
    """None for images, which have a dense layer of their own before the action joins them."""
    critics: list[Stack] = []
    while not actor.convolutions and (layers := model.weights.layers(f"critic.qf{len(critics)}.#")):
        critics.append(_stack(model, "critic.features_extractor", layers[:-1], layers[-1].scaled(reward_unit), "relu"))
    model.weights.drop("critic.", "critic_target.", "actor_target.")
    return critics


def _soft_actor(model: _Model, reward_unit: float) -> Network:
    means, log_stds = model.weights.layer("actor.mu"), model.weights.layer("actor.log_std")
    head = Layer(np.concatenate([means.weight, log_stds.weight]), np.concatenate([means.bias, log_stds.bias]))
    actor = _stack(model, "actor.features_extractor", model.weights.layers("actor.latent_pi.#"), head, "relu")
    if "log_ent_coef" in model.variables:
        log_alpha = model.variables["log_ent_coef"].item()
    else:
        log_alpha = math.log(max(model.variables["ent_coef_tensor"].item(), 1e-8))
    return networks.soft_actor(actor, _critics(model, actor, reward_unit), log_alpha + math.log(reward_unit))


def _deterministic_actor(model: _Model, reward_unit: float) -> Network:
    *dense, head = model.weights.layers("actor.mu.#")
    actor = _stack(model, "actor.features_extractor", dense, head, "relu")
    if actor.convolutions and actor.post_activation == actor.activation:
        actor = replace(actor, hidden=[*actor.hidden, *actor.post], post=())
    return networks.deterministic_actor(actor, _critics(model, actor, reward_unit))


_READERS = {
    "PPO": _policy_with_value,
    "A2C": _policy_with_value,
    "DQN": _q_network,
    "SAC": _soft_actor,
    "TD3": _deterministic_actor,
    "DDPG": _deterministic_actor,
}


def _read_normalizer(path: Path) -> dict[str, Any]:
    normalizer = read_pickle(path.read_bytes(), path)
    if not (is_from(normalizer, _PACKAGE) and short_name(normalizer) == "VecNormalize"):
        raise RefusedError(f"its normaliser {path} holds {code_of(normalizer) or 'data'}, and no VecNormalize")
    return attributes(normalizer)


def _filter(normalizer: dict[str, Any], space: spaces.Space[Any]) -> Filter:
    if without_bounds(described(unpickled_space(normalizer["observation_space"]))) != without_bounds(described(space)):
        raise RefusedError("its VecNormalize file is for other observations than the model's")
    statistics, clip = normalizer["obs_rms"], normalizer["clip_obs"]
    statistics = statistics if isinstance(statistics, dict) else {None: statistics}
    columns = []
    for key, part in sorted(_fields(space).items()):
        ones = np.ones(spaces.flatdim(part))
        if _is_image(part):
            raise RefusedError("its VecNormalize scales images")
        if key in statistics:
            own = attributes(statistics[key])
            columns.append(
                [own["count"] * ones, np.ravel(own["mean"]), np.sqrt(np.ravel(own["var"]) + normalizer["epsilon"])]
            )
        elif (np.abs([part.low, part.high]).max() if isinstance(part, spaces.Box) else 1) <= clip:
            columns.append([SETTLED_COUNT * ones, 0 * ones, ones])
        else:
            raise RefusedError(f"its VecNormalize leaves the field {key!r} out, which covey would clip at {clip:g} too")
    count, mean, divisor = np.hstack(columns)
    return Filter(count, mean, divisor, clip if math.isfinite(clip) else None)


def _learning_options(model: _Model, algorithm: str) -> Config:
    rate, envs = model.get("learning_rate"), model.get("n_envs")
    options: Config = {"gamma": model.get("gamma"), "num_workers": 0, "num_envs_per_worker": envs}
    options |= {"lr": rate, "actor_lr": rate, "critic_lr": rate}
    if algorithm == "SAC":
        options["optimization"] = {f"{part}_learning_rate": rate for part in ("actor", "critic", "entropy")}
    if algorithm not in ("PPO", "A2C"):
        options |= {"train_batch_size": model.get("batch_size"), "tau": model.get("tau")}
        if algorithm == "DQN":
            options["target_network_update_freq"] = model.get("target_update_interval")
        return options
    options |= {"lambda": model.get("gae_lambda"), "train_batch_size": model.get("n_steps") * envs}
    options |= {"entropy_coeff": model.get("ent_coef"), "vf_loss_coeff": model.get("vf_coef")}
    if algorithm == "PPO":
        clip = attributes(attributes(model.get("clip_range")).get("value_schedule")).get("val", "a function")
        options |= {"sgd_minibatch_size": model.get("batch_size"), "num_sgd_iter": model.get("n_epochs")}
        options |= {"clip_param": clip, "kl_coeff": 0.0, "grad_clip": model.get("max_grad_norm")}
    return options
