"""An RLModule of RLlib's new API stack, from its folder and those of the env runner's connectors."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.nested import Config
from covey.compat.importing import networks
from covey.compat.importing.networks import Layer, Stack, StateDict, activation_named
from covey.compat.importing.pickles import attributes, code_of, is_from, short_name
from covey.compat.importing.spaces import described, described_actions, unpickled_space
from covey.compat.importing.trained import Filter, Network, RefusedError, TrainedPolicy
from covey.compat.ray.checkpoints import shared
from covey.envs.spaces import SpaceData, value_count

ARGUMENTS = "class_and_ctor_args.pkl"
_ALGORITHMS = "ppo", "appo", "impala", "dqn", "sac"
# Those that only batch, convert or sample, and those that the config's options stand for.
_USUAL_CONNECTORS = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("AgentToModuleMapping", "BatchIndividualItems", "NumpyToTensor", "GetActions", "TensorToNumpy"),
    *("UnBatchToIndividualItems", "ModuleToAgentUnmapping", "RemoveSingleTsTimeRankFromBatch"),
    *("NormalizeAndClipActions", "ListifyDataForVectorEnv"),
}
_FLATTEN, _FILTER = "FlattenObservations", "MeanStdFilter"


@dataclass(frozen=True)
class Connectors:
    """What happens to an observation before a module gets it."""

    original_space: SpaceData | None = None  # if a connector changes it
    is_flattened: bool = False
    filter_state: dict[str, Any] | None = None


def read_connectors(runner: Path, config: Config, has_agents: bool) -> Connectors:
    for side in ("env_to_module", "module_to_env"):
        if not config.get(f"add_default_connectors_to_{side}_pipeline", True):
            raise RefusedError(f"it has add_default_connectors_to_{side}_pipeline=False")
    if (runner_class := config.get("env_runner_cls")) and not is_from(runner_class, "ray.rllib"):
        raise RefusedError(f"it has an env runner of its own, {code_of(runner_class)}")
    if config.get("module_to_env_connector"):
        raise RefusedError("it has a module_to_env_connector")
    if not config.get("env_to_module_connector"):
        return Connectors()

    folder = runner / "env_to_module_connector"
    arguments, keywords = shared.read_file(folder / ARGUMENTS)["ctor_args_and_kwargs"]
    found = {}
    for kind, _, options in keywords["connectors"]:
        name = short_name(kind)
        if not is_from(kind, "ray.rllib") or name not in {*_USUAL_CONNECTORS, _FLATTEN, _FILTER} or name in found:
            raise RefusedError(f"it has the connector {name}")
        found[name] = options
    original_space = filter_state = None
    if any(found.get(_FLATTEN, {}).get(option) for option in ("keys_to_remove", "agent_ids")):
        raise RefusedError(f"its {_FLATTEN} has keys_to_remove or agent_ids")
    if _FILTER in found:
        if has_agents:
            raise RefusedError(f"its {_FILTER} has statistics for each agent, and covey's are for each policy")
        if _FLATTEN in found and list(found).index(_FILTER) < list(found).index(_FLATTEN):
            raise RefusedError(f"its {_FILTER} comes before its {_FLATTEN}")
        filter_state = shared.read_file(folder / _FILTER / "state.pkl")[None]
    if _FLATTEN in found or _FILTER in found:
        original_space = _original_space(arguments[0], has_agents)
    return Connectors(original_space, _FLATTEN in found, filter_state)


def _original_space(stored: Any, has_agents: bool) -> SpaceData:
    each = attributes(stored)["spaces"].values() if has_agents else [stored]
    first, *others = (described(unpickled_space(space)) for space in each)
    if any(other != first for other in others):
        raise RefusedError(
            f"it has {_FLATTEN} for agents with different spaces, and only code says whose policy is which"
        )
    return first


def read_module(folder: Path, config: Config, connectors: Connectors, squash_mean: bool) -> TrainedPolicy | None:
    """None for a module without weights, which is a script."""
    about, stored = shared.read_file(folder / ARGUMENTS), shared.read_file(folder / "module_state.pkl")
    if not stored:
        return None
    keywords = about["ctor_args_and_kwargs"][1]
    for code in filter(None, (about["class"], keywords.get("catalog_class"))):
        if not any(is_from(code, f"ray.rllib.algorithms.{name}") for name in _ALGORITHMS):
            raise RefusedError(f"its network is made by {code_of(code)}, and not by one of RLlib's default modules")
    model = attributes(keywords["model_config"])
    if model.get("fcnet_use_layernorm") or model.get("head_fcnet_use_layernorm"):
        raise RefusedError("its network has layer norms")
    seen = described(unpickled_space(keywords["observation_space"]))
    observations = connectors.original_space or seen
    if value_count(observations) != value_count(seen):
        raise RefusedError(f"its {_FLATTEN} gives {value_count(seen)} numbers, and covey {value_count(observations)}")
    actions = described_actions(unpickled_space(keywords["action_space"]))
    shared.require_scalable(actions, config)

    weights = StateDict({name: own for name, own in stored.items() if not name.endswith("log_std_clip_param_const")})
    weights.drop("_old_", "_target_", "target_")
    layers = _Layers(weights, model, seen)
    if is_from(about["class"], "ray.rllib.algorithms.dqn"):
        network = _q_network(layers)
    elif is_from(about["class"], "ray.rllib.algorithms.sac"):
        _require_squashed(actions, config, squash_mean)
        network = _soft_actor(layers, actions, config)
    else:
        network = _policy_with_value(layers, actions)
    weights.require_all_taken()
    own_filter: Filter | None = None
    if state := connectors.filter_state:
        own_filter = shared.read_filter(
            state, state["running_stats"][0], seen if connectors.is_flattened else observations
        )
    return TrainedPolicy(
        observations, actions, network, config["normalize_actions"], config["clip_actions"], own_filter
    )


@dataclass(frozen=True)
class _Layers:
    weights: StateDict
    model: Config
    space: SpaceData

    def head(self, name: str) -> list[Layer]:
        return self.weights.layers(f"{name}.net.mlp.#") or [self.weights.layer(name)]

    def encoder(self, name: str) -> Stack:
        """Its head is yet to be set."""
        weights, stack = self.weights, Stack(head=Layer(np.zeros((0, 0)), np.zeros(0)))
        if weights.has(f"{name}.lstm."):
            stack, name = replace(stack, lstm=weights.lstm(f"{name}.lstm")), f"{name}.tokenizer"
        if convolutions := weights.layers(f"{name}.net.0.cnn.#"):
            return shared.with_convolutions(stack, convolutions, self.model, self.space, "same")
        activation = activation_named(self.model.get("fcnet_activation", "tanh"))
        return replace(stack, hidden=weights.layers(f"{name}.net.mlp.#"), activation=activation)

    def joined(self, encoder: Stack, head: list[Layer]) -> Stack:
        stack = replace(encoder, post=head[:-1], head=head[-1])
        if stack.post:
            if stack.lstm:
                raise RefusedError("it has head_fcnet_hiddens after an LSTM")
            stack = replace(stack, post_activation=activation_named(self.model.get("head_fcnet_activation", "relu")))
        if not stack.convolutions:
            return stack
        channels = len(stack.convolutions[-1].bias)  # RLlib flattens with them last, and covey with them first
        return stack.with_first_dense(
            lambda layer: layer.with_inputs(np.arange(layer.weight.shape[1]).reshape(-1, channels).T.ravel())
        )


def _policy_with_value(layers: _Layers, actions: SpaceData) -> Network:
    weights = layers.weights
    is_shared = weights.has("encoder.encoder.")
    encoder = layers.encoder("encoder.encoder" if is_shared else "encoder.actor_encoder")
    log_std = weights.take("pi.log_std") if weights.has("pi.log_std") else None
    *hidden, head = layers.head("pi")
    policy = layers.joined(encoder, [*hidden, shared.in_coveys_order(head, actions, log_std is not None)])
    value = layers.joined(encoder if is_shared else layers.encoder("encoder.critic_encoder"), layers.head("vf"))
    return networks.policy_with_value(policy, value, is_shared, log_std)


def _q_network(layers: _Layers) -> Network:
    encoder, atoms = layers.encoder("encoder"), shared.atoms_of(layers.model)
    if encoder.lstm:
        raise RefusedError("it is a DQN with an LSTM, and covey's has its memory beside the other layers")
    advantage = layers.joined(encoder, layers.head("af"))
    if not layers.weights.has("vf."):
        return networks.q_network(advantage, atoms=atoms)
    if atoms or advantage.post_activation != "relu":
        raise RefusedError("it is a dueling DQN with num_atoms, or with a head_fcnet_activation other than relu")
    value = layers.joined(encoder, layers.head("vf"))
    return networks.q_network(replace(advantage, post=()), advantage.post, [*value.post, value.head])


def _require_squashed(actions: SpaceData, config: Config, squash_mean: bool) -> None:
    if actions["kind"] != "Box":
        return
    if not config["normalize_actions"]:
        raise RefusedError("it is a SAC with normalize_actions=False")
    if not squash_mean:
        raise RefusedError(
            "it is a SAC of RLlib's new stack, whose greedy action leaves out the tanh that its other actions go "
            "through. covey's has it. To accept that, use covey import --squash-mean"
        )


def _soft_actor(layers: _Layers, actions: SpaceData, config: Config) -> Network:
    weights = layers.weights
    actor = layers.joined(layers.encoder("pi_encoder"), layers.head("pi"))
    if actor.lstm:
        raise RefusedError("it is a SAC with an LSTM, and covey's has its memory beside the other layers")
    critics = [
        layers.joined(layers.encoder(f"{name}_encoder"), layers.head(name))
        for name in ("qf", "qf_twin")
        if weights.has(f"{name}_encoder.net.mlp.")
    ]
    weights.drop("qf")  # in later releases, critics of continuous actions have a stream for the action
    # The module has no temperature, and the learner does not save its own.
    return networks.soft_actor(actor, critics, math.log(config.get("initial_alpha") or 1.0))
