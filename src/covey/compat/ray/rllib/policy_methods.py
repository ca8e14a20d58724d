"""The methods of an algorithm that act with its policies, and that read, set, add and remove them."""

import abc
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.notices import notify
from covey.common.wording import listed, suggestion
from covey.compat.ray.rllib.models.options import policy_for
from covey.compat.ray.rllib.models.specs import plain_module_spec
from covey.compat.ray.rllib.policy.policy import NetworkPolicy, Policy, PolicySpec, ScriptPolicy, as_torch
from covey.compat.ray.rllib.policy.single_step import SingleStep, note_timestep, single_step
from covey.compat.ray.rllib.policy_changes import PolicyChanges
from covey.compat.ray.rllib.policy_forms import in_plain_form, plain_spec
from covey.envs.scripted import Surroundings
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.kernels.layout import COUNT
from covey.rl.policy import policy as core
from covey.rl.settings import Settings
from covey.rl.trainer import Trainer
from covey.trials.policy_classes import PolicyClassScript


class PolicyMethods(abc.ABC):
    config: Any
    _config_in_force: Any  # frozen, whereas the user may write into `config`
    _settings: Settings
    _policies: dict[str, core.Policy]  # copies to act with, until the weights change
    _lent: dict[str, Any]  # torch models that the user holds. They follow training, and training follows their changes
    _policy_changes: PolicyChanges
    _lacking: dict[str, str]  # code that a checkpoint named, and what to say if it is not brought again

    @property
    @abc.abstractmethod
    def _trainer(self) -> Trainer: ...

    @abc.abstractmethod
    def _with_envs(self) -> Trainer: ...

    @abc.abstractmethod
    def _change_policies(self, changes: PolicyChanges, removed: Collection[str] = ()) -> None: ...

    @abc.abstractmethod
    def _export_policy(self, name: str, folder: Path) -> None: ...

    def _network(self, policy_id: Any) -> str:
        name, names = str(policy_id), self._trainer.policies
        role = self._settings.multiagent.roles.get(name)
        if role and role.script:
            raise ConfigError(f"The policy {name!r} is a script, and has no network. Call it yourself.")
        if role and name not in names:  # a checkpoint lacked it
            self._with_envs().start_workers()
        if name == DEFAULT_POLICY and len(names) == 1:
            return next(iter(names))
        if name not in names:
            raise ConfigError(
                f"There is no policy {name!r}.{suggestion(name, names)} "
                f"Give {listed(map(repr, names), 'or')} as policy_id."
            )
        return name

    def _current_policy(self, policy_id: Any = DEFAULT_POLICY) -> core.Policy:
        self._take_changes()
        if policy_id not in self._policies:
            self._policies[policy_id] = self._trainer.policy(self._network(policy_id))
        return self._policies[policy_id]

    def _lend(self, name: str) -> Any:
        if name not in self._lent:
            self._lent[name] = as_torch(self._trainer.policy(name))
        return self._lent[name]

    def _take_changes(self) -> None:
        changed = {name: weights for name, lent in self._lent.items() if (weights := lent.changed_weights())}
        for name, weights in changed.items():
            self._trainer.policies[name].learner.set_weights(weights)
        if changed:
            self._note_new_weights()

    def _note_new_weights(self) -> None:
        self._policies.clear()
        self._lent = {name: lent for name, lent in self._lent.items() if name in self._trainer.policies}
        for name, lent in self._lent.items():
            lent.follow(self._trainer.policy(name))

    def _explores(self, policy_id: Any, explore: bool | None) -> bool:
        return self._trainer.policies[self._network(policy_id)].settings.explore if explore is None else explore

    def compute_single_action(
        self,
        observation: Any = None,
        state: Any = None,
        *,
        explore: bool | None = None,
        policy_id: str = DEFAULT_POLICY,
        full_fetch: bool = False,
        prev_action: Any = None,
        prev_reward: Any = None,
        unsquash_action: bool | None = None,
        clip_action: bool | None = None,
        info: Any = None,
        input_dict: Mapping[str, Any] | None = None,
        timestep: int | None = None,
        episode: Any = None,
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
    ) -> Any:
        """An action that is ready for the env. As in RLlib it explores, unless `explore` or the config says not to.

        With `state` or `full_fetch`, it returns (action, state, extras). A policy with memory needs `state`, which
        also carries the previous action. `input_dict` gives the same inputs under a sample batch's keys.
        """
        self._require_trained_scale(unsquash_action, clip_action)
        self._require_trained_scale(unsquash_actions, clip_actions)  # their names in older releases
        note_timestep(timestep)
        given = SingleStep(observation, state, prev_action, prev_reward, info)
        observation, state, prev_action, prev_reward, info = single_step(given, input_dict)
        is_script = self._script(policy_id) is not None
        if is_script or state or full_fetch or self._current_policy(policy_id).has_memory:
            policy = self.get_policy(policy_id)
            returned = policy.compute_single_action(
                observation, state, explore=explore, prev_action=prev_action, prev_reward=prev_reward, info=info
            )
            return returned[0] if is_script and not (state or full_fetch) else returned
        return self._current_policy(policy_id).act(observation, self._explores(policy_id, explore), info=info)

    compute_action = compute_single_action

    def _require_trained_scale(self, unsquashes: bool | None, clips: bool | None) -> None:
        settings = self._settings
        is_clipped = settings.clip_actions or settings.normalize_actions
        if unsquashes not in (None, settings.normalize_actions) or (clips and not is_clipped):
            raise ConfigError(
                "Actions are scaled and clipped as in training. Leave unsquash_action and clip_action out."
            )

    def compute_actions(
        self,
        observations: Mapping[Any, Any],
        state: Any = None,
        *,
        explore: bool | None = None,
        policy_id: str = DEFAULT_POLICY,
        full_fetch: bool = False,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Any = None,
        timestep: int | None = None,
        episodes: Any = None,
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
    ) -> Any:
        """An action for each value of a dict of observations. With `full_fetch`, (actions, state, extras).

        A policy with memory is refused, and no other network looks at the previous action or reward.
        """
        self._require_trained_scale(unsquash_actions, clip_actions)
        note_timestep(timestep)
        is_script = self._script(policy_id) is not None
        if is_script and any(one is not None for one in (state, prev_action, prev_reward, info)):
            raise ConfigError("A script gets only observations here. Call compute_single_action for each agent.")
        actions, state, extras = self.get_policy(policy_id).compute_actions(observations.values(), explore=explore)
        by_key = dict(zip(observations, actions, strict=True))
        return (by_key, state, extras) if full_fetch else by_key

    def _script(self, policy_id: Any) -> Any:
        return role.script if (role := self._settings.multiagent.roles.get(str(policy_id))) else None

    def get_policy(self, policy_id: str = DEFAULT_POLICY) -> Policy:
        if self._script(policy_id):
            trainer = self._with_envs()
            role, spaces = self._settings.multiagent.roles[str(policy_id)], trainer.spaces_for_script(str(policy_id))
            around = Surroundings(*spaces, self._settings.action_mask_key, trainer.acting_rng)
            return (
                role.script.instance(around)
                if isinstance(role.script, PolicyClassScript)
                else ScriptPolicy(role.script, around)
            )
        name = self._network(policy_id)
        current, set_weights = functools.partial(self._current_policy, name), functools.partial(self._set_weights, name)
        lend, export = functools.partial(self._lend, name), functools.partial(self._export_policy, name)
        return NetworkPolicy(current, self._explores(name, None), set_weights, lend, self._config_in_force, export)

    def get_module(self, module_id: str = DEFAULT_POLICY) -> Any:
        """An RLModule: the user's own, or one around the built-in network. It follows training."""
        lent = self._lend(self._network(module_id))  # which says so if torch is missing
        from covey.compat.ray.rllib.models.rl_module import as_module

        return as_module(lent)

    def add_module(
        self,
        module_id: Any,
        module_spec: Any,
        *,
        config_overrides: Config | None = None,
        new_agent_to_module_mapping_fn: Any = None,
        new_should_module_be_updated: Any = None,
        add_to_learners: bool = True,
        add_to_env_runners: bool = True,
        add_to_eval_env_runners: bool = True,
    ) -> None:
        """`add_policy`, in the new API stack's words."""
        if not (add_to_learners and add_to_env_runners):
            raise ConfigError("A module is added everywhere. To freeze it, give new_should_module_be_updated.")
        spec = policy_for({"config": config_overrides or {}}, plain_module_spec(module_spec))
        self.add_policy(
            module_id,
            spec.get("policy_class"),
            config=spec["config"],
            policy_mapping_fn=new_agent_to_module_mapping_fn,
            policies_to_train=new_should_module_be_updated,
            evaluation_workers=add_to_eval_env_runners,
        )

    def remove_module(
        self, module_id: Any, *, new_agent_to_module_mapping_fn: Any = None, new_should_module_be_updated: Any = None
    ) -> None:
        self.remove_policy(
            module_id, policy_mapping_fn=new_agent_to_module_mapping_fn, policies_to_train=new_should_module_be_updated
        )

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Only modules' states, as self-play callbacks copy them. For the rest there is `restore`."""
        modules: Any = state
        for key in ("learner_group", "learner", "rl_module"):
            if set(modules) != {key}:
                raise ConfigError(
                    "set_state takes only {'learner_group': {'learner': {'rl_module': ...}}}. Use restore."
                )
            modules = modules[key]
        for name, own in modules.items():
            self.get_module(name).set_state(own)
        self._take_changes()

    def export_policy_model(self, export_dir: str, policy_id: str = DEFAULT_POLICY, onnx: int | None = None) -> None:
        cast(NetworkPolicy, self.get_policy(self._network(policy_id))).export_model(export_dir, onnx)

    def export_policy_checkpoint(self, export_dir: str, policy_id: str = DEFAULT_POLICY) -> None:
        cast(NetworkPolicy, self.get_policy(self._network(policy_id))).export_checkpoint(export_dir)

    def get_weights(self, policies: Iterable[Any] | None = None) -> dict[str, dict[str, Floats]]:
        """Copies, by policy id and name. A layer's weight has the shape (units, inputs)."""
        self._take_changes()
        wanted = [policies] if isinstance(policies, str) else self._trainer.policies if policies is None else policies
        trainers = {
            name: self._trainer.policies[name] for name in (self._network(n) for n in wanted if not self._script(n))
        }
        return {name: core.Weights(own.learner.get_weights(), own.filter_moments) for name, own in trainers.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """By policy id. Those left out stay as they are."""
        by_policy = (
            weights if all(isinstance(own, Mapping | None) for own in weights.values()) else {DEFAULT_POLICY: weights}
        )
        for name, own in by_policy.items():
            if not self._script(name):
                self._set_weights(self._network(name), own)

    def _set_weights(self, name: str, weights: Mapping[str, Floats]) -> None:
        """Weights fit the observation filter that they were trained behind, so one that comes with them is taken."""
        policy, moments = self._trainer.policies[name], getattr(weights, "filter_moments", None)
        self._take_changes()
        policy.learner.set_weights(weights)
        if policy.description.filters_observations:
            if moments is not None:
                policy.filter_moments = moments.copy()
            elif not policy.filter_moments[COUNT].any():
                notify(f"The policy {name!r} got weights without their observation filter. Use set_state(get_state()).")
        self._note_new_weights()

    def add_policy(
        self,
        policy_id: Any,
        policy_cls: Any = None,
        policy: Policy | None = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        config: Any = None,
        policy_state: Mapping[str, Any] | None = None,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        evaluation_workers: bool = True,
    ) -> Policy:
        """With fresh weights, or a copy of `policy`'s or `policy_state`. `policy_cls` may also be a script."""
        name, trainer = str(policy_id), self._started("add_policy")
        if name in trainer.policies or self._script(name):
            raise ConfigError(f"There is already a policy {name!r}. Choose another id, or remove_policy it first.")
        if isinstance(policy, NetworkPolicy):
            observation_space, action_space = (
                observation_space or policy.raw_observation_space,
                action_space or policy.action_space,
            )
            policy_state = policy_state or policy.get_state()
            config = self._own_config(policy) if config is None else config
        elif policy is not None:
            policy_cls = type(policy)
        spec = plain_spec(name, PolicySpec(policy_cls, observation_space, action_space, config))
        before = self._policy_changes
        self._apply({**self._unnamed(), name: spec}, None, policy_mapping_fn, policies_to_train, evaluation_workers)
        added = self.get_policy(name)
        try:
            if policy_state:
                added.set_state(policy_state)
        except ConfigError:
            self._change_policies(before, [name])
            raise
        return added

    def _own_config(self, policy: NetworkPolicy) -> Any:
        name = next((name for name in self._trainer.policies if self._policies.get(name) is policy._current()), None)
        return (self.config.policies or {}).get(name, {}).get("config")

    def remove_policy(
        self,
        policy_id: Any = DEFAULT_POLICY,
        *,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        evaluation_workers: bool = True,
    ) -> None:
        """Episodes in which it is playing are begun afresh."""
        name = str(policy_id) if self._script(policy_id) else self._network(policy_id)
        if list(self._trainer.policies) == [name]:
            raise ConfigError(f"{name!r} is the only network, and cannot be removed.")
        self._apply(self._unnamed(), name, policy_mapping_fn, policies_to_train, evaluation_workers)

    def set_policy_mapping_fn(self, policy_mapping_fn: Any) -> None:
        """It applies to the agents that appear from now on."""
        self._started("set_policy_mapping_fn")
        self._apply(self._unnamed(), None, policy_mapping_fn, None, True)

    def set_is_policy_to_train(self, policies_to_train: Any) -> None:
        """Ids, or a function of one."""
        self._started("set_is_policy_to_train")
        self._apply(self._unnamed(), None, None, policies_to_train, True)

    def _take_requests(self, requests: Config, is_evaluation: bool = False) -> None:
        """What a function has asked of a worker holds for all of them."""
        if is_evaluation and "policy_mapping_fn" in requests:
            self._change_policies(replace(self._policy_changes, evaluation_mapping=requests["policy_mapping_fn"]))
            self._lacking.pop("evaluation_mapping", None)
        elif not is_evaluation:
            self._started("A worker's set_policy_mapping_fn")
            self._apply(
                self._unnamed(), None, requests.get("policy_mapping_fn"), requests.get("policies_to_train"), False
            )

    def _started(self, caller: str) -> Trainer:
        (trainer := self._with_envs()).start_workers()
        if not trainer.sampler.agents:
            raise ConfigError(f"{caller} needs an env of several agents, or a config that names its `policies`.")
        return trainer

    def _unnamed(self) -> Config:
        """Specs for the policies that there are, although the config does not list them."""
        return {name: {} for name in self._trainer.policies if name not in (self.config.policies or {})}

    def _apply(self, added: Config, removed: str | None, mapping: Any, trained: Any, in_evaluation_too: bool) -> None:
        old = self._policy_changes
        given = in_plain_form({"policy_mapping_fn": mapping, "policies_to_train": trained})
        options = {key: value for key, value in given.items() if value is not None}
        evaluation_mapping = old.evaluation_mapping
        if mapping and not in_evaluation_too and "policy_mapping_fn" not in self._settings.evaluation_config:
            evaluation_mapping = self.config.policy_mapping_fn
        changes = PolicyChanges(
            {name: spec for name, spec in (old.added | added).items() if name != removed},
            tuple(dict.fromkeys([*old.removed, removed])) if removed else old.removed,
            old.options | options,
            evaluation_mapping,
        )
        self._change_policies(changes, [removed] if removed else [])
        for name in (*added, *options):
            self._lacking.pop(name, None)
