"""A policy of RLlib's old API stack, from its policy_state.pkl."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from covey.common.nested import Config, merged
from covey.compat.importing import networks
from covey.compat.importing.networks import Layer, Stack, StateDict, activation_named
from covey.compat.importing.pickles import attributes, code_of, short_name
from covey.compat.importing.spaces import described, described_actions
from covey.compat.importing.trained import Filter, Network, RefusedError, TrainedPolicy
from covey.compat.ray.checkpoints import shared
from covey.envs.actions import action_shape
from covey.envs.spaces import SpaceData, box_bounds, leaves, value_count

# By the name of a policy's class.
ALGORITHMS = {
    "PPOTorchPolicy": "PPO",
    "A3CTorchPolicy": "A2C",
    "PGTorchPolicy": "PG",
    "ImpalaTorchPolicy": "IMPALA",
    "APPOTorchPolicy": "APPO",
    "DQNTorchPolicy": "DQN",
    "SACTorchPolicy": "SAC",
    "DDPGTorchPolicy": "DDPG",
}
_FILTERS = "MeanStdObservationFilterAgentConnector", "ConcurrentMeanStdObservationFilterAgentConnector"
_CONNECTORS = {
    *("ObsPreprocessorConnector", "ClipRewardAgentConnector", "StateBufferConnector", "ViewRequirementAgentConnector"),
    *("ConvertToNumpyConnector", "NormalizeActionsConnector", "ClipActionsConnector", "ImmutableActionsConnector"),
    *_FILTERS,
}
_OWN_CODE = "custom_model", "custom_action_dist", "custom_preprocessor", "use_attention"
RAM_SHAPE = [128]  # RLlib takes any Box of this shape for an Atari's memory, and scales it


def algorithm_of(state: dict[str, Any]) -> str:
    config, name = shared.options_of(state["policy_spec"]["config"]), state["policy_spec"]["policy_class"]
    if (framework := config.get("framework") or config.get("framework_str")) != "torch":
        raise RefusedError(f"it has framework={framework!r}, and only torch's networks are read")
    if not (isinstance(name, str) and name in ALGORITHMS):
        raise RefusedError(f"its policy class is {code_of(name) or name}")
    return ALGORITHMS[name]


def read_policy(state: dict[str, Any], workers_filter: Any) -> TrainedPolicy:
    """`workers_filter` is the policy's among the algorithm's state, if that is at hand."""
    spec, algorithm = state["policy_spec"], algorithm_of(state)
    config = shared.options_of(spec["config"])
    for key in ("model", "policy_model_config", "q_model_config"):
        for name in _OWN_CODE:
            if value := (config.get(key) or {}).get(name):
                raise RefusedError(f"its {key} has {name}={code_of(value) or value}")
    if (config.get("multiagent") or config).get("observation_fn"):
        raise RefusedError("it has an observation_fn")
    connectors = {name: own for _, pipeline in state.get("connector_configs", {}).values() for name, own in pipeline}
    for name in connectors.keys() - _CONNECTORS:
        raise RefusedError(f"it has the connector {name}")

    observations = _observation_space(spec["observation_space"])
    actions = described_actions(_space(spec["action_space"]))
    shared.require_scalable(actions, config)
    weights = StateDict(state["weights"])
    network = _READERS.get(algorithm, _policy_with_value)(weights, config, observations, actions)
    weights.require_all_taken()
    own_filter = _filter(config, connectors, workers_filter, observations)
    return TrainedPolicy(
        observations, actions, network, config["normalize_actions"], config["clip_actions"], own_filter
    )


def _space(stored: dict[str, Any]) -> spaces.Space[Any]:
    match stored["space"]:
        case dict():  # some are wrapped once more
            return _space(stored["space"])
        case "box":
            low, high = shared.stored_array(stored["low"]), shared.stored_array(stored["high"])
            return spaces.Box(low, high, dtype=np.dtype(stored["dtype"]).type)
        case "discrete":
            return spaces.Discrete(stored["n"], start=stored.get("start", 0))
        case "multi-discrete":
            return spaces.MultiDiscrete(shared.stored_array(stored["nvec"]), np.dtype(stored["dtype"]).type)
        case "multi-binary":
            return spaces.MultiBinary(stored["n"])
        case "tuple":
            return spaces.Tuple(map(_space, stored["spaces"]))
        case "dict":
            if list(stored["spaces"]) != sorted(stored["spaces"]):
                raise RefusedError("it has a Dict space with unsorted keys, whose order in RLlib depends on the env")
            return spaces.Dict({key: _space(part) for key, part in stored["spaces"].items()})
    raise RefusedError(f"it has a space of the kind {stored['space']}")


def _observation_space(stored: dict[str, Any]) -> SpaceData:
    processed = described(_space(stored))
    original = described(_space(stored["original_space"])) if "original_space" in stored else processed
    has_ram = any(leaf.get("shape") == RAM_SHAPE for _, leaf in leaves(original))
    if has_ram or value_count(original) != value_count(processed):
        raise RefusedError("its observations have the shape of an Atari's, so they went through RLlib's preprocessor")
    return original


def _filter(config: Config, connectors: dict[str, Any], workers_filter: Any, space: SpaceData) -> Filter | None:
    """A checkpoint may hold it twice. In some releases, only one of the two follows the workers."""
    kind = config.get("observation_filter", "NoFilter")
    if kind not in ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter"):
        raise RefusedError(f"its observation_filter is {code_of(kind) or kind}")
    copies = [connectors[name] for name in _FILTERS if name in connectors]
    if short_name(workers_filter).endswith("MeanStdFilter"):
        copies.append(attributes(workers_filter) | {"running_stats": [attributes(workers_filter)["running_stats"]]})
    if not copies:
        if kind != "NoFilter":
            raise RefusedError("its observation filter is not in this folder. Give the whole algorithm's checkpoint")
        return None
    if any(copy["no_preprocessor"] for copy in copies):
        raise RefusedError("it has an observation filter together with _disable_preprocessor_api")
    fullest = max(copies, key=lambda copy: attributes(copy["running_stats"][0])["num_pushes"])
    return shared.read_filter(fullest, fullest["running_stats"][0], space)


def _dense(layers: list[Layer], head: Layer, model: Config) -> Stack:
    """A FullyConnectedNetwork has one activation for both of its lists of layers."""
    count = len(model["fcnet_hiddens"])
    activation = activation_named(model["fcnet_activation" if count else "post_fcnet_activation"])
    return Stack(
        hidden=layers[:count], post=layers[count:], head=head, activation=activation, post_activation=activation
    )


def _stack(weights: StateDict, prefix: str, head: Layer, model: Config, space: SpaceData) -> Stack:
    if weights.has(f"{prefix}_convs."):
        return _convolved(_convolutions(weights, f"{prefix}_convs"), head, model, space)
    return _dense(weights.layers(f"{prefix}_hidden_layers.#._model.0"), head, model)


def _convolutions(weights: StateDict, name: str) -> list[Layer]:
    """Those that are padded come second in their modules, and all but the last are."""
    return weights.layers(f"{name}.#._model.1") + weights.layers(f"{name}.#._model.0")


def _convolved(layers: list[Layer], head: Layer, model: Config, space: SpaceData) -> Stack:
    if model.get("post_fcnet_hiddens"):
        raise RefusedError("it has post_fcnet_hiddens after its convolutions")
    stack = Stack(head=Layer(head.weight.reshape(len(head.bias), -1), head.bias))
    return shared.with_convolutions(stack, layers, model, space, "valid")


def _output_layer(weights: StateDict, name: str) -> Layer:
    """A VisionNetwork's is a convolution of one pixel, behind a padding of none."""
    return weights.layer(f"{name}._model.1" if weights.has(f"{name}._model.1") else f"{name}._model.0")


def _policy_with_value(weights: StateDict, config: Config, observations: SpaceData, actions: SpaceData) -> Network:
    model = config["model"]
    if model["no_final_linear"]:
        raise RefusedError("its model has no_final_linear")
    log_std = weights.take("_append_free_log_std.log_std") if model["free_log_std"] else None
    head = _output_layer(weights, "_logits_branch" if model["use_lstm"] else "_logits")
    policy = _stack(weights, "", shared.in_coveys_order(head, actions, log_std is not None), model, observations)
    is_shared = model["use_lstm"] or not weights.has("_value_branch_separate.")
    if is_shared:
        value = replace(policy, head=weights.layer("_value_branch._model.0"))
        weights.drop("_value_branch_separate.")
    elif policy.convolutions:
        *layers, value_head = _convolutions(weights, "_value_branch_separate")
        value = _convolved(layers, value_head, model, observations)
    else:
        layers = weights.layers("_value_branch_separate.#._model.0")
        value = _dense(layers, weights.layer("_value_branch._model.0"), model)
    if is_shared:  # all of its dense layers are
        policy, value = (replace(own, hidden=[*own.hidden, *own.post], post=()) for own in (policy, value))
    if not model["use_lstm"]:
        return networks.policy_with_value(policy, value, is_shared, log_std)
    policy = replace(policy, lstm=_lstm(weights, model, actions))
    network = networks.policy_with_value(policy, value, True, log_std)
    previous = {name: bool(model[name]) for name in ("lstm_use_prev_action", "lstm_use_prev_reward")}
    return network._replace(options=merged(network.options, {"model": previous}))


def _lstm(weights: StateDict, model: Config, actions: SpaceData) -> dict[str, Any]:
    """At an episode's start, RLlib takes option 0 for the previous action, and covey none. The bias makes up for it."""
    lstm = weights.lstm("lstm")
    if not model["lstm_use_prev_action"]:
        return lstm
    if actions["kind"] not in ("Discrete", "MultiDiscrete"):
        raise RefusedError(f"it has lstm_use_prev_action with {actions['kind']} actions")
    choices, inputs = action_shape(actions).choices, lstm["weight_ih_l0"]
    start = inputs.shape[1] - bool(model["lstm_use_prev_reward"]) - sum(choices)
    for options in choices:
        first = inputs[:, start].copy()
        lstm["bias_ih_l0"] += first
        inputs[:, start : start + options] -= first[:, None]
        start += options
    return lstm


def _q_network(weights: StateDict, config: Config, observations: SpaceData, actions: SpaceData) -> Network:
    if config["noisy"]:
        raise RefusedError("it has noisy=True, with which RLlib's greedy actions are random too")
    weights.drop("_value_branch")
    if not config["hiddens"]:
        head = _output_layer(weights, "_logits")
        if config["dueling"]:  # both streams are then the outputs themselves
            head = Layer(*(2 * part - part.mean(axis=0) for part in head))
        return networks.q_network(_stack(weights, "", head, config["model"], observations))
    stream = weights.layers("advantage_module.dueling_A_#._model.0")
    body = _stack(weights, "", weights.layer("advantage_module.A._model.0"), config["model"], observations)
    value_stream = weights.layers("value_module.dueling_V_#._model.0")
    if config["dueling"]:
        value_stream.append(weights.layer("value_module.V._model.0"))
    return networks.q_network(body, stream, value_stream, shared.atoms_of(config))


def _soft_actor(weights: StateDict, config: Config, observations: SpaceData, actions: SpaceData) -> Network:
    if actions["kind"] == "Box" and (config.get("use_beta_distribution") or not config["normalize_actions"]):
        raise RefusedError(
            "it has _use_beta_distribution or normalize_actions=False, so tanh does not bound its actions"
        )

    def stack(name: str, key: str) -> Stack:
        weights.drop(f"{name}._value_branch")
        model = config["model"] | config[key]
        if model["no_final_linear"] or model["free_log_std"]:
            raise RefusedError(f"its {key} has no_final_linear or free_log_std")
        return _stack(weights, f"{name}.", _output_layer(weights, f"{name}._logits"), model, observations)

    actor = stack("action_model", "policy_model_config")
    critics = [stack(name, "q_model_config") for name in ("q_net", "twin_q_net") if weights.has(f"{name}._logits.")]
    weights.drop("q_net.", "twin_q_net.", "target_entropy")  # critics for several fields have a network for each
    return networks.soft_actor(actor, critics, weights.take("log_alpha").item())


def _deterministic_actor(weights: StateDict, config: Config, observations: SpaceData, actions: SpaceData) -> Network:
    """RLlib's actor gives actions within the env's bounds, and its critics take those. covey's take -1 to 1."""
    low, high = box_bounds(actions)
    if config["normalize_actions"] and not ((low == -1).all() and (high == 1).all()):
        raise RefusedError("it has normalize_actions, with which RLlib's DDPG and TD3 scale an action twice")
    if config["use_state_preprocessor"]:
        raise RefusedError("it has use_state_preprocessor")
    weights.drop("policy_model.action_out_squashed.")
    actor = Stack(
        hidden=weights.layers("policy_model.action_#._model.0"),
        head=weights.layer("policy_model.action_out._model.0"),
        activation=activation_named(config["actor_hidden_activation"]),
    )

    def for_unit_actions(layer: Layer) -> Layer:
        of_observation, of_action = np.split(layer.weight, [-math.prod(actions["shape"])], axis=1)
        weight = np.hstack([of_observation, of_action * (high - low) / 2])
        return Layer(weight.astype(np.float32), (layer.bias + of_action @ (high + low) / 2).astype(np.float32))

    critics = [
        Stack(
            hidden=weights.layers(f"{name}_model.{name}_hidden_#._model.0"),
            head=weights.layer(f"{name}_model.{name}_out._model.0"),
            activation=activation_named(config["critic_hidden_activation"]),
        ).with_first_dense(for_unit_actions)
        for name in (("q", "twin_q") if config["twin_q"] else ("q",))
    ]
    return networks.deterministic_actor(actor, critics)


_READERS = {"DQN": _q_network, "SAC": _soft_actor, "DDPG": _deterministic_actor}
