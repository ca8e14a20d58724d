"""Policies under RLlib's method names."""

import functools
import importlib
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common.arrays import Array, Floats
from covey.common.errors import ConfigError
from covey.compat.importing.checkpoints import in_coveys_format
from covey.compat.ray import ray_names
from covey.compat.ray.checkpoints.reading import POLICY_STATE
from covey.compat.ray.ray_names import built_classes
from covey.compat.ray.rllib.absent import NO_OWN_TRAINING
from covey.compat.ray.rllib.policy import likelihoods
from covey.compat.ray.rllib.policy.single_step import SingleStep, note_timestep, single_step
from covey.compat.ray.rllib.stand_ins import attention_state
from covey.compat.ray.rllib.utils.arrays import convert_to_numpy
from covey.compat.ray.rllib.utils.spaces import unbatch
from covey.envs.agents.masks import OBSERVATION
from covey.envs.scripted import CheckedPlayer, Script, Surroundings
from covey.envs.spaces import gymnasium_space
from covey.rl.checkpoint import Stored, read_checkpoint, stored_policy
from covey.rl.policy import policy as core
from covey.rl.policy.policy import Weights
from covey.rl.with_torch import require_torch
from covey.store.checkpoints import write_checkpoint
from covey.store.files import on_disk
from covey.store.state import write_state
from covey.trials.folders import chosen_checkpoint
from covey.trials.policy_classes import single_action

__all__ = ["Policy", "PolicySpec"]


@dataclass
class PolicySpec:
    """What is left out comes from the algorithm and the env. `config` overrides the algorithm's options."""

    policy_class: Any = None
    observation_space: Any = None
    action_space: Any = None
    config: Any = None


class Policy:
    """For a scripted policy, subclass it and define `compute_actions`. Its actions go to the env as they are."""

    observation_space: Any = None
    action_space: Any = None
    model = exploration = None

    def __init__(self, observation_space: Any = None, action_space: Any = None, config: Any = None) -> None:
        self.observation_space, self.action_space, self.config = observation_space, action_space, config or {}
        self.action_space_struct, self.view_requirements = action_space, dict[str, Any]()

    @staticmethod
    def from_checkpoint(checkpoint: str | os.PathLike[str], policy_ids: Any = None) -> Any:
        """As in RLlib: a dict by id, or one policy for CHECKPOINT/policies/ID and for an exported one."""
        if (path := Path(checkpoint)).parent.name == "policies" and not path.exists():
            return Policy.from_checkpoint(path.parent.parent, [path.name])[path.name]
        stored = read_checkpoint(chosen_checkpoint(in_coveys_format(checkpoint)))
        is_single = "exported_policy" in stored.manifest or (path / POLICY_STATE).is_file()
        if is_single and not policy_ids:
            return _loaded(stored, stored.policy_name(None))
        names = map(stored.policy_name, policy_ids or stored.state["policies"])
        return {name: _loaded(stored, name) for name in names}

    def _create_exploration(self) -> None:
        """Scripted policies for RLlib call this. They explore as they see fit."""

    def get_weights(self) -> dict[str, Floats]:
        return {}

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {"weights": self.get_weights()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])

    def is_recurrent(self) -> bool:
        return False

    def get_initial_state(self) -> list[Array]:
        return []

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        """(actions, next states, extras), for a batch of observations."""
        raise ConfigError(f"{type(self).__name__} must define compute_actions.")

    def compute_actions_from_input_dict(self, input_dict: Mapping[str, Any], explore: bool | None = None) -> Any:
        return self.compute_actions(unbatch(input_dict["obs"]), explore=explore)

    def compute_single_action(
        self,
        obs: Any = None,
        state: Sequence[Any] | None = None,
        *,
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: float | None = None,
        info: Any = None,
        input_dict: Mapping[str, Any] | None = None,
        timestep: int | None = None,
        episode: Any = None,
    ) -> tuple[Any, list[Array], dict[str, Any]]:
        """(action, next state, extras)."""
        note_timestep(timestep)
        step = single_step(SingleStep(obs, state, prev_action, prev_reward, info), input_dict)
        return single_action(self, step.observation, step.state or [], step.prev_action, step.prev_reward, step.info)


class RandomPolicy(Policy):
    """In training, it keeps to action masks."""

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        return [self.action_space.sample() for _ in obs_batch], [], {}


class NetworkPolicy(Policy):
    """From `Algorithm.get_policy()`, it follows the algorithm's weights. Actions are ready for the env."""

    with_updates: Any = classmethod(built_classes.with_updates)

    def __init__(
        self,
        current: Callable[[], core.Policy],
        explore: bool,
        set_weights: Callable[[Mapping[str, Floats]], None],
        as_torch: Callable[[], Any],
        config: Any = None,
        export: Callable[[Path], None] | None = None,
    ) -> None:
        self._export = export
        self._current, self._explore, self._set_weights, self._as_torch = current, explore, set_weights, as_torch
        self.config = config or {}

    @classmethod
    def of(
        cls, policy: core.Policy, config: Any = None, export: Callable[[Path], None] | None = None
    ) -> "NetworkPolicy":
        lent = functools.cache(lambda: as_torch(policy))
        return cls(lambda: policy, True, policy._replace_weights, lent, config, export)

    def export_checkpoint(self, export_dir: str | os.PathLike[str]) -> None:
        """The whole algorithm's checkpoint, from which `Policy.from_checkpoint` and `load_policy` take this policy."""
        if not self._export:
            raise ConfigError("This policy is a worker's copy. Export algorithm.get_policy(), as in on_train_result.")
        self._export(Path(on_disk(os.fspath(export_dir))).expanduser().absolute())

    @property
    def model(self) -> Any:  # type: ignore[override]
        """A TorchModelV2: the user's own, or one around the built-in network."""
        return self._as_torch().model

    def export_model(self, export_dir: str | os.PathLike[str], onnx: int | None = None) -> None:
        """model.onnx, as `covey export` writes it, or else the model's state dict as model.pt."""
        Path(export_dir).mkdir(parents=True, exist_ok=True)
        if onnx:
            self._current().export(Path(export_dir, "model.onnx"))
        else:
            importlib.import_module("torch").save(self.model.state_dict(), Path(export_dir, "model.pt"))

    @property
    def observation_space(self) -> Any:
        return self._current().observation_space

    @property
    def raw_observation_space(self) -> Any:
        """Without a mask that comes in info."""
        space = self.observation_space
        return space[OBSERVATION] if self._current()._description.mask_in_info else space

    @property
    def action_space(self) -> Any:
        return self._current().action_space

    def get_weights(self) -> dict[str, Floats]:
        policy = self._current()
        return Weights({name: weight.copy() for name, weight in policy.weights.items()}, policy._filter_moments)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        self._set_weights(weights)

    def get_state(self) -> dict[str, Any]:
        """A copy of its weights and of its observation filter."""
        return {"weights": dict(self.get_weights()), "filter": self._current()._filter_moments.copy()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._set_weights(Weights(state["weights"], state.get("filter")))

    def is_recurrent(self) -> bool:
        return self._current().has_memory

    def get_initial_state(self) -> list[Array]:
        return self._current()._initial_state()

    def compute_single_action(
        self,
        obs: Any = None,
        state: Sequence[Any] | None = None,
        *,
        explore: bool | None = None,
        prev_action: Any = None,
        prev_reward: float | None = None,
        info: Any = None,
        input_dict: Mapping[str, Any] | None = None,
        timestep: int | None = None,
        episode: Any = None,
    ) -> tuple[Any, list[Array], dict[str, Any]]:
        """Where the previous action is an input, the state carries it."""
        note_timestep(timestep)
        obs, state, _, prev_reward, info = single_step(
            SingleStep(obs, state, prev_action, prev_reward, info), input_dict
        )
        explores = self._explore if explore is None else explore
        policy = self._current()
        windows = attention_state(policy._description.body, state)
        decision, state = policy._step(obs, windows or state, explores, prev_reward, info)
        if windows:  # the caller appends each layer's newest row to its matrix
            state = [part[-policy._description.body.memory_size :] for part in state]
        extras = likelihoods.extras(policy, decision.assessment, decision.rows, explores)
        first = {name: column[0] if column.ndim > 1 else float(column[0]) for name, column in extras.items()}
        return decision.actions[0], state, first

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self.is_recurrent():
            raise ConfigError("This policy has memory. Use compute_single_action with a state for each episode.")
        policy, observations = self._current(), _each(obs_batch)
        if not observations:
            return [], [], {}
        explores = self._explore if kwargs.get("explore") is None else kwargs["explore"]
        decision = policy._decide(observations, explores)
        return decision.actions, [], likelihoods.extras(policy, decision.assessment, decision.rows, explores)

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = False,
        in_training: bool = True,
    ) -> Any:
        """Of the env's actions, as this policy gives them, or with `actions_normalized` of those from -1 to 1.

        As in RLlib the result is a tensor, if the script uses torch.
        """
        if self.is_recurrent():
            raise ConfigError("This policy has memory. Take action_logp from compute_single_action's extras instead.")
        policy = self._current()
        seen = policy._looked_at(_each(obs_batch), with_values=policy._description.head.kind == "q_values")
        logs = likelihoods.log_likelihoods(policy, seen, _each(actions), actions_normalized)
        return sys.modules["torch"].from_numpy(logs.copy()) if "torch" in sys.modules else logs


def _each(batch: Any) -> list[Any]:
    """The items of a batch, which may be a tensor, or a dict of columns."""
    if isinstance(batch, Mapping):
        return unbatch(convert_to_numpy(batch, reduce_type=False))
    return list(batch.detach().cpu().numpy() if hasattr(batch, "detach") else batch)


def _loaded(stored: Stored, name: str) -> NetworkPolicy:
    policy = stored_policy(stored, name)

    def fill(folder: Path) -> None:
        shutil.copytree(stored.folder, folder, dirs_exist_ok=True)
        own = stored.state["policies"][name]
        own = own | {"learner": own["learner"] | {"weights": dict(policy.weights)}, "filter": policy._filter_moments}
        write_state(folder, stored.state | {"policies": stored.state["policies"] | {name: own}})

    facts = stored.manifest | {"exported_policy": name}
    return NetworkPolicy.of(policy, export=lambda folder: write_checkpoint(folder, fill, facts))


def as_torch(policy: core.Policy) -> Any:
    require_torch("A policy's model or module")
    from covey.compat.ray.rllib.models.torch_policy import TorchPolicy

    return TorchPolicy(policy)


class ScriptPolicy(Policy):
    """A function that plays as a policy, outside any env."""

    def __init__(self, script: Script, around: Surroundings) -> None:
        super().__init__(
            around.observation_space and gymnasium_space(around.observation_space), gymnasium_space(around.action_space)
        )
        self._player = CheckedPlayer(script, around, "policy")

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        return [self.compute_single_action(observation)[0] for observation in obs_batch], [], {}

    def compute_single_action(
        self, obs: Any = None, state: Any = None, **others: Any
    ) -> tuple[Any, list[Array], dict[str, Any]]:
        player = self._player
        given = SingleStep(obs, state, others.get("prev_action"), others.get("prev_reward"), others.get("info"))
        step = single_step(given, others.get("input_dict"))
        return player.action(player.row(step.observation, step.prev_reward or 0.0, step.info or {})), [], {}


def built_in(algorithm: str, name: str) -> type[Policy]:
    """A class that, as a policy_class, stands for an algorithm's own network."""

    @functools.wraps(NetworkPolicy.__init__)
    def refuse(self: Policy, *arguments: Any, **keywords: Any) -> None:
        raise ConfigError(f"{type(self).__name__} cannot be made: {NO_OWN_TRAINING}")

    members = {"algorithm": algorithm, "__module__": f"covey.rllib.algorithms.{algorithm.lower()}", "__init__": refuse}
    return type(name, (NetworkPolicy,), members)


__getattr__ = ray_names.fallback(__name__)
