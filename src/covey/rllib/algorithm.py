"""PPO as an object that users build, train, save and act with."""

import dataclasses
import functools
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from covey.common.arrays import Floats
from covey.common.errors import ConfigError, StorageError
from covey.common.nested import Config, Metrics, flatten
from covey.common.notices import Notice, notify, pass_on
from covey.common.rules import CURRENT_RULES, FIRST_RULES
from covey.common.spelled import spellings_of
from covey.envs.source import env_name
from covey.experiment.protocol import TrialKind
from covey.experiment.site import new_backend
from covey.placement.feasibility import require_feasible
from covey.placement.machine import current_machine, is_local_mode
from covey.rl import policy as core_policy
from covey.rl import ppo as core
from covey.rl.learner_choice import has_torch
from covey.rl.streams import draw_seed
from covey.rl.workforce import Surroundings
from covey.rllib import description, results, spellings
from covey.rllib.callbacks.callbacks import Hooks, callback_classes, overrides
from covey.rllib.callbacks.observer import WORKER_HOOKS, CallbackObserver
from covey.rllib.config import PPOConfig, as_dict
from covey.rllib.first_rules import under_first_rules
from covey.rllib.policy.policy import Policy
from covey.rllib.results import POLICY_ID
from covey.rllib.validation import settings_from
from covey.rllib.workers import WorkerSet
from covey.store import values
from covey.store.checkpoints import locate_checkpoint
from covey.store.state import STATE, State, write_state
from covey.store.trial_logs import TrialLogs
from covey.tune import stored_code
from covey.tune.resources import PlacementGroupFactory
from covey.tune.trainable import Trainable


class PPO(Trainable):
    """`config` is a PPOConfig or a dict. It holds no CPU while idle; `stop()` closes its envs."""

    _stored_config: Config | None = None  # as a checkpoint had it, until its code has been found
    _changes: Config
    _awaits_checkpoint = False
    _rules_version = CURRENT_RULES  # of the run that its weights come from

    def __init__(self, config: PPOConfig | Config | None = None, env: Any = None, logger_creator: Any = None) -> None:
        written = as_dict(config if config is not None else {})
        given = spellings.spellings_in(written).applied_to(spellings.with_covey_keys(written))
        given |= {} if env is None else {"env": env}
        given |= {} if logger_creator is None else {"logger_creator": logger_creator}
        given["seed"] = draw_seed() if given.get("seed") is None else given["seed"]
        self._running: core.PPO | None = None
        self._policy: core_policy.Policy | None = None
        self._logs: TrialLogs | None = None
        super().__init__(given)

    def setup(self, config: Any) -> None:
        self._configure(config)
        if self._stored_config is not None:
            self._hooks = Hooks([])
            return
        described = description.describe(config)
        pass_on(described.notices)
        if self._trial is None:
            pass_on([Notice(described.suspicion)] * bool(described.suspicion))
            require_feasible(current_machine(), described.demand)
        self._hooks = Hooks(callback_classes(self._settings.callbacks))
        self._awaits_checkpoint = bool(self._trial and self._trial.restore_from)
        if not self._awaits_checkpoint:  # else envs made now would only be made again
            self._start(None)
            self._announce()

    def _configure(self, config: Config) -> None:
        self._settings, self.config = settings_from(config)[0], PPOConfig.from_dict(config)
        self.config.freeze()
        if self._trial and self._trial.is_guarded:
            self._settings = dataclasses.replace(self._settings, isolate_workers=True)

    def _announce(self) -> None:
        """What this hook does to the envs must last, so it waits for a checkpoint that is about to replace them."""
        self._awaits_checkpoint = False
        self._hooks.call("on_algorithm_init", algorithm=self, metrics_logger=None)

    def _start(self, state: State | None) -> core.PPO:
        self._running = core.PPO(self._settings, self._surroundings(), state)
        weakref.finalize(self, self._running.close)  # also when Python exits
        return self._running

    def _surroundings(self) -> Surroundings:
        classes = [] if self._stored_config else callback_classes(self._settings.callbacks)
        observes = any(overrides(cls, hook) for cls in classes for hook in WORKER_HOOKS)
        return Surroundings(
            cpus=max(1, self._trial.grant.cpus) if self._trial else current_machine().cpus,
            make_backend=None if is_local_mode() else new_backend,
            observer=functools.partial(CallbackObserver, classes) if observes else None,
            afield=self._trial.grant.afield if self._trial else {},
            gpus=self._trial.grant.gpus
            if self._trial
            else description.gpus_of(self._settings)
            if current_machine().gpus
            else 0,
        )

    @property
    def _ppo(self) -> core.PPO:
        return self._running or self._start(None)

    def _with_envs(self) -> core.PPO:
        """An algorithm from a checkpoint can act without its env's code. For anything more, that must be found."""
        if self._stored_config is not None:
            config = stored_code.restored_config(self._stored_config, self._changes)
            stored_code.require_loaded(config, self._changes)
            if self._rules_version == FIRST_RULES:
                config = under_first_rules(config, config)
            state, self._stored_config = self._state(), None
            self._configure(config)
            self._hooks = Hooks(callback_classes(self._settings.callbacks))
            self._start(state)
            self._announce()
        elif self._awaits_checkpoint:  # a resumed function built this one, and did not restore it
            self._announce()
        return self._ppo

    @classmethod
    def from_checkpoint(cls, checkpoint: str | os.PathLike[str], **changes: Any) -> Self:
        """The algorithm as it was saved, with any options in `changes`, such as `env=`, replaced.

        It can act at once. No env is made and no process started until it trains or evaluates.
        """
        state, _ = core_policy.read_checkpoint(checkpoint)
        algorithm = cls.__new__(cls)
        algorithm._stored_config, algorithm._changes = state["config"], spellings.with_covey_keys(changes)
        if state["config"].get("learner") == "torch" and "learner" not in changes and not has_torch():
            notify("This checkpoint has learner='torch', but torch is not installed, so the native learner takes over.")
            algorithm._changes["learner"] = "auto"
        model = stored_code.restored_config({"model": state["config"]["model"]}, algorithm._changes)
        stored_code.require_loaded(model, algorithm._changes)  # of all its code, acting needs only this
        algorithm.__init__(values.decode(state["config"]) | model)  # type: ignore[misc]
        algorithm.restore(checkpoint)
        return algorithm

    @classmethod
    def get_default_config(cls) -> PPOConfig:
        return PPOConfig(cls)

    @classmethod
    def default_resource_request(cls, config: PPOConfig | Config) -> PlacementGroupFactory:
        """What Ray would reserve for one trial. This only computes: it sets nothing."""
        misplaced = [key for key in ("cpu", "gpu") if key in config]
        notify(
            "default_resource_request only returns what a config asks for, and sets nothing"
            + f" ({' and '.join(map(repr, misplaced))} are not config keys)" * bool(misplaced)
            + ". To set a trial's share, pass resources_per_trial={'cpu': 1, 'gpu': 0} to tune.run, or use "
            "tune.with_resources. A trial needs only 1 CPU, however many workers it has."
        )
        settings, _ = settings_from({key: value for key, value in config.items() if key not in misplaced})
        learner = {"CPU": settings.num_cpus_for_driver, "GPU": settings.num_gpus}
        worker = {"CPU": settings.num_cpus_per_worker, "GPU": settings.num_gpus_per_worker}
        workers = settings.num_workers + settings.evaluation_num_workers
        return PlacementGroupFactory([learner, *[worker | settings.custom_resources_per_worker] * workers])

    @classmethod
    def _refine_kind(cls, kind: TrialKind) -> TrialKind:
        return description.as_ppo_kind(kind, is_subclass=cls is not PPO)

    def step(self) -> Metrics:
        ppo, self._policy = self._with_envs(), None
        if ppo.evaluates_next:
            self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=None)
        iteration = ppo.iterate()
        self._policy = None
        evaluation = ppo.last_evaluation if ppo.settings.always_attach_evaluation_results else iteration.evaluation
        result = results.iteration_result(iteration, ppo.counters, ppo.settings, evaluation, ppo.workforce.processes)
        if iteration.evaluation is not None:
            self._evaluation_ended(result["evaluation"])
        return result

    def train(self) -> Metrics:
        """One iteration: sample a batch, learn from it, and evaluate if that is due."""
        result = super().train()
        self._hooks.call("on_train_result", algorithm=self, trainer=self, result=result, metrics_logger=None)
        self._progress.last_result = result
        if self._trial is None:
            self._log(result)
        return result

    def _result_config(self) -> Config:
        config: Config = self.config._as_dict()
        return config

    def _logdir_stem(self) -> str:
        return f"{type(self).__name__}_{env_name(self._settings.env)}"

    def _log(self, result: Metrics) -> None:
        """Outside a run nobody else writes the trial's files."""
        try:
            self._logs = self._logs or TrialLogs(Path(self.logdir), result["config"], {}, self.iteration - 1)
            plain = values.plain_metrics(result)
            self._logs.add_result(plain, flatten(plain))
        except OSError as error:
            notify(f"Results are not being logged: {error}. Set COVEY_STORAGE_PATH to a folder with room.", "logging")

    def evaluate(self) -> Metrics:
        """Evaluate now. The metrics are at the top level, and also under "evaluation", as older RLlib has them."""
        ppo = self._with_envs()
        self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=None)
        episodes = ppo.evaluate()
        metrics = results.episode_metrics(episodes, len(episodes), ppo.settings)
        return self._evaluation_ended(metrics)

    def _evaluation_ended(self, metrics: Metrics) -> Metrics:
        in_both_forms = metrics | {"evaluation": metrics}
        self._hooks.call("on_evaluate_end", algorithm=self, evaluation_metrics=in_both_forms, metrics_logger=None)
        metrics |= {key: value for key, value in in_both_forms.items() if key != "evaluation"}
        return in_both_forms

    def _current_policy(self, policy_id: str = POLICY_ID) -> core_policy.Policy:
        if policy_id != POLICY_ID:
            raise ConfigError(f"There is one policy, {POLICY_ID!r}; got {policy_id!r}.")
        self._policy = self._policy or self._ppo.policy()
        return self._policy

    def compute_single_action(
        self,
        observation: Any,
        state: Any = None,
        *,
        explore: bool | None = None,
        policy_id: str = POLICY_ID,
        full_fetch: bool = False,
        prev_action: Any = None,
        prev_reward: Any = None,
        unsquash_action: bool | None = None,
        clip_action: bool | None = None,
    ) -> Any:
        """An action that is ready for the env. As in RLlib it explores, unless `explore` or the config says not to.

        With `state` or `full_fetch`, it returns (action, state, extras). A policy with memory needs `state`, which
        also carries the previous action.
        """
        if unsquash_action not in (None, self._settings.normalize_actions) or (
            clip_action and not (self._settings.clip_actions or self._settings.normalize_actions)
        ):
            raise ConfigError(
                "Actions are scaled and clipped as in training. Leave unsquash_action and clip_action out."
            )
        if state or full_fetch or self._current_policy(policy_id).has_memory:
            policy = self.get_policy(policy_id)
            return policy.compute_single_action(observation, state, explore=explore, prev_reward=prev_reward)
        return self._current_policy(policy_id).act(observation, self._settings.explore if explore is None else explore)

    compute_action = compute_single_action

    def compute_actions(self, observations: Mapping[Any, Any], *, explore: bool | None = None) -> dict[Any, Any]:
        """An action for each value of a dict of observations."""
        if self._current_policy().has_memory:
            raise ConfigError("This policy has memory. Use compute_single_action with a state for each episode.")
        explores = self._settings.explore if explore is None else explore
        return dict(zip(observations, self._current_policy().act_batch(observations.values(), explores), strict=True))

    def get_policy(self, policy_id: str = POLICY_ID) -> Policy:
        self._current_policy(policy_id)
        return Policy(self._current_policy, self._settings.explore, self.set_weights)

    def get_module(self, module_id: str = POLICY_ID) -> Any:
        raise ConfigError("covey has no RLModule. Act with compute_single_action(observation, explore=False).")

    def get_weights(self) -> dict[str, dict[str, Floats]]:
        """Copies, by policy id and name. A layer's weight has the shape (units, inputs)."""
        return {POLICY_ID: self._ppo.learner.get_weights()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._ppo.learner.set_weights(weights.get(POLICY_ID, weights))
        self._policy = None

    @property
    def workers(self) -> WorkerSet:
        return WorkerSet(lambda: self._with_envs().workforce.sampling)

    @property
    def evaluation_workers(self) -> WorkerSet:
        return WorkerSet(lambda: self._with_envs().workforce.evaluation)

    env_runner_group, eval_env_runner_group = workers, evaluation_workers

    def _state(self) -> State:
        return self._ppo.save() | {"config": values.encode(self.config.to_dict()), "rules_version": self._rules_version}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        write_state(Path(checkpoint_dir), self._state())

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        """Take on a checkpoint's weights, optimiser, counters and episodes. This algorithm's options stay."""
        super().restore(locate_checkpoint(checkpoint_path, holding=STATE))
        self._close_logs()
        self._logdir = self._trial.folder if self._trial else None  # the old one may hold later iterations
        if self._awaits_checkpoint:
            self._announce()
        self._hooks.call("on_checkpoint_loaded", algorithm=self)

    restore_from_path = restore

    def _checkpoint_argument(self, folder: Path, returned: str | None) -> Any:
        if returned == "dict" and type(self).load_checkpoint is PPO.load_checkpoint:
            raise StorageError(f"{folder} holds a pickle, and PPO loads none. Restore it with the class that saved it.")
        return super()._checkpoint_argument(folder, returned)

    def load_checkpoint(self, checkpoint: Any) -> None:
        state, _ = core_policy.read_checkpoint(checkpoint)
        self._rules_version = state.get("rules_version", FIRST_RULES)
        if self._rules_version == FIRST_RULES:
            self._follow_first_rules(values.decode(state["config"]))
        if self._running:
            self._running.load(state)
        else:
            self._start(state)
        self._policy = None

    def _follow_first_rules(self, stored: Config) -> None:
        """So that the script which wrote a checkpoint can restore it."""
        config = self.config._as_dict()
        pinned = spellings_of(config).applied_to(under_first_rules(config, stored))
        if not all(spellings.is_same(value, config[key]) for key, value in pinned.items()):
            self._configure(pinned)
            if self._running:
                self._running.close()
                self._running = None

    def _close_logs(self) -> None:
        if self._logs:
            self._logs.close()
            self._logs = None

    def cleanup(self) -> None:
        self._close_logs()
        if self._running:
            self._running.close()


Algorithm = PPO
