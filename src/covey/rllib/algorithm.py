"""An algorithm as an object that users build, train, save and act with."""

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
from covey.rl.checkpoint import Stored, read_checkpoint
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.policy import policy as core_policy
from covey.rl.sampling.sampler import Resources
from covey.rl.streams import draw_seed
from covey.rl.trainer import Trainer
from covey.rl.with_torch import has_torch
from covey.rllib import description, names, results
from covey.rllib.callbacks.callbacks import Hooks, callback_classes, overrides
from covey.rllib.callbacks.observer import WORKER_HOOKS, CallbackObserver
from covey.rllib.config import AlgorithmConfig, as_dict
from covey.rllib.first_rules import under_first_rules
from covey.rllib.option_table import OptionTable, is_same
from covey.rllib.policy.policy import Policy
from covey.rllib.validation import settings_from
from covey.rllib.workers import WorkerSet
from covey.store import values
from covey.store.checkpoints import locate_checkpoint
from covey.store.state import STATE, write_state
from covey.store.trial_logs import TrialLogs
from covey.tune import stored_code
from covey.tune.resources import PlacementGroupFactory
from covey.tune.trainable import SavedPath, Trainable

_MODEL_KEYS = "model", "policy_model_config", "q_model_config"
_GROUPS = "replay_buffer_config", "exploration_config", "optimization"


class Algorithm(Trainable):
    """`config` is a config object or a dict. It holds no CPU while idle; `stop()` closes its envs.

    A bare one, or a subclass of the user's, trains PPO.
    """

    _algorithm_name = "PPO"
    _stored_config: Config | None = None  # as a checkpoint had it, until its code has been found
    _changes: Config
    _awaits_checkpoint = False
    _rules_version = CURRENT_RULES  # of the run that its weights come from

    def __init__(
        self, config: AlgorithmConfig | Config | None = None, env: Any = None, logger_creator: Any = None
    ) -> None:
        if isinstance(config, AlgorithmConfig) and config._algorithm_name != self._algorithm_name:
            other = config._algorithm_name
            raise ConfigError(
                f"{type(self).__name__} cannot take the config of {other}. Use {other}, or config.build()."
            )
        table = self._table()
        written = as_dict(config if config is not None else {})
        given = table.spellings_in(written).applied_to(table.with_covey_keys(written))
        given |= {} if env is None else {"env": env}
        given |= {} if logger_creator is None else {"logger_creator": logger_creator}
        given["seed"] = draw_seed() if given.get("seed") is None else given["seed"]
        self._running: Trainer | None = None
        self._policy: core_policy.Policy | None = None
        self._logs: TrialLogs | None = None
        super().__init__(given)

    @classmethod
    def _table(cls) -> OptionTable:
        table: OptionTable = names.options_of(cls._algorithm_name)
        return table

    def setup(self, config: Any) -> None:
        self._configure(config)
        if self._stored_config is not None:
            self._hooks = Hooks([])
            return
        described = description.describe(self._table(), config)
        pass_on(described.notices)
        if self._trial is None:
            pass_on([Notice(described.suspicion)] if described.suspicion else [])
            require_feasible(current_machine(), described.demand)
        self._hooks = Hooks(callback_classes(self._settings.callbacks))
        self._awaits_checkpoint = bool(self._trial and self._trial.restore_from)
        if not self._awaits_checkpoint:  # else envs made now would only be made again
            self._start(None)
            self._announce()

    def _configure(self, config: Config) -> None:
        self._settings = settings_from(self._table(), config)[0]
        self.config = names.config_class(self._algorithm_name).from_dict(config)
        self.config.freeze()
        if self._trial and self._trial.is_guarded:
            self._settings = dataclasses.replace(self._settings, isolate_workers=True)

    def _announce(self) -> None:
        """What this hook does to the envs must last, so it waits for a checkpoint that is about to replace them."""
        self._awaits_checkpoint = False
        self._hooks.call("on_algorithm_init", algorithm=self, metrics_logger=None)

    def _start(self, stored: Stored | None) -> Trainer:
        self._running = Trainer(self._table().spec, self._settings, self._resources(), stored)
        weakref.finalize(self, self._running.close)  # also when Python exits
        return self._running

    def _resources(self) -> Resources:
        classes = [] if self._stored_config else callback_classes(self._settings.callbacks)
        observes = any(overrides(cls, hook) for cls in classes for hook in WORKER_HOOKS)
        return Resources(
            cpus=max(1, self._trial.grant.cpus) if self._trial else current_machine().cpus,
            make_backend=None if is_local_mode() else new_backend,
            observer=functools.partial(CallbackObserver, classes) if observes else None,
            remote_cpus=self._trial.grant.remote_cpus if self._trial else {},
            gpus=self._trial.grant.gpus
            if self._trial
            else description.gpus_of(self._settings)
            if current_machine().gpus
            else 0,
        )

    @property
    def _trainer(self) -> Trainer:
        return self._running or self._start(None)

    def _with_envs(self) -> Trainer:
        """An algorithm from a checkpoint can act without its env's code. For anything more, that must be found."""
        if self._stored_config is not None:
            config = stored_code.restored_config(self._stored_config, self._changes)
            stored_code.require_loaded(config, self._changes)
            if self._rules_version == FIRST_RULES:
                config = under_first_rules(config, config)
            self._stored_config = None
            self._configure(config)
            self._hooks = Hooks(callback_classes(self._settings.callbacks))
            self._trainer.use_envs_of(self._settings, self._resources())
            self._announce()
        elif self._awaits_checkpoint:  # a resumed function built this one, and did not restore it
            self._announce()
        return self._trainer

    @classmethod
    def from_checkpoint(cls, checkpoint: str | os.PathLike[str], **changes: Any) -> Self:
        """The algorithm as it was saved, with any options in `changes`, such as `env=`, replaced.

        It can act at once. No env is made and no process started until it trains or evaluates.
        """
        state = read_checkpoint(checkpoint).state
        if state["algorithm"] not in names.ALGORITHMS:
            raise StorageError(f"{checkpoint} is a checkpoint of {state['algorithm']}. Upgrade covey to open it.")
        kind = names.algorithm_class(state["algorithm"]) if cls is Algorithm else cls
        kind._require_own(state["algorithm"])
        algorithm: Self = kind.__new__(kind)
        algorithm._stored_config, given = state["config"], kind._table().with_covey_keys(changes)
        algorithm._changes = kind._with_stored_rest(given, state["config"])
        if state["config"].get("learner") == "torch" and "learner" not in changes and not has_torch():
            notify("This checkpoint has learner='torch', but torch is not installed, so the native learner takes over.")
            algorithm._changes["learner"] = "auto"
        networks = {key: value for key, value in state["config"].items() if key in _MODEL_KEYS}
        model = stored_code.restored_config(networks, algorithm._changes)
        stored_code.require_loaded(model, algorithm._changes)  # of all its code, acting needs only this
        algorithm.__init__(values.decode(state["config"]) | algorithm._changes | model)  # type: ignore[misc]
        algorithm.restore(checkpoint)
        return algorithm

    @classmethod
    def _require_own(cls, name: str) -> None:
        if name != cls._algorithm_name:
            raise ConfigError(
                f"This checkpoint is {name}'s, not {cls._algorithm_name}'s. Use Algorithm.from_checkpoint."
            )

    @classmethod
    def _with_stored_rest(cls, changes: Config, stored: Config) -> Config:
        """A change to one option of a group, such as the buffer's capacity, leaves the others as they were."""
        groups = [key for key in changes if key in _GROUPS and "type" not in changes[key]]
        return changes | {key: values.decode(stored[key]) | changes[key] for key in groups}

    @classmethod
    def get_default_config(cls) -> Any:
        return names.config_class(cls._algorithm_name)(cls)

    @classmethod
    def default_resource_request(cls, config: AlgorithmConfig | Config) -> PlacementGroupFactory:
        """What Ray would reserve for one trial. This only computes: it sets nothing."""
        misplaced = [key for key in ("cpu", "gpu") if key in config]
        aside = f" ({' and '.join(map(repr, misplaced))} are not config keys)" if misplaced else ""
        notify(
            f"default_resource_request only returns what a config asks for, and sets nothing{aside}"
            ". To set a trial's share, pass resources_per_trial={'cpu': 1, 'gpu': 0} to tune.run, or use "
            "tune.with_resources. A trial needs only 1 CPU, however many workers it has."
        )
        settings, _ = settings_from(cls._table(), {key: value for key, value in config.items() if key not in misplaced})
        learner = {"CPU": settings.num_cpus_for_driver, "GPU": settings.num_gpus}
        worker = {"CPU": settings.num_cpus_per_worker, "GPU": settings.num_gpus_per_worker}
        workers = settings.num_workers + settings.evaluation_num_workers
        return PlacementGroupFactory([learner, *[worker | settings.custom_resources_per_worker] * workers])

    @classmethod
    def _refine_kind(cls, kind: TrialKind) -> TrialKind:
        is_subclass = cls not in (Algorithm, names.algorithm_class(cls._algorithm_name))
        return description.as_algorithm_kind(kind, cls._table(), is_subclass)

    def step(self) -> Metrics:
        trainer, self._policy = self._with_envs(), None
        if trainer.evaluates_next:
            self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=None)
        iteration = trainer.iterate()
        self._policy = None
        evaluation = (
            trainer.last_evaluation if trainer.settings.always_attach_evaluation_results else iteration.evaluation
        )
        result = results.iteration_result(
            self._table(), iteration, trainer.counters, trainer.settings, evaluation, trainer.sampler.processes
        )
        if iteration.evaluation is not None:
            self._evaluation_ended(result["evaluation"])
        return result

    def train(self) -> Metrics:
        """One iteration: sample, learn, and evaluate if that is due."""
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
        trainer = self._with_envs()
        self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=None)
        episodes = trainer.evaluate()
        metrics = results.episode_metrics(episodes, len(episodes), trainer.settings)
        return self._evaluation_ended(metrics)

    def _evaluation_ended(self, metrics: Metrics) -> Metrics:
        in_both_forms = metrics | {"evaluation": metrics}
        self._hooks.call("on_evaluate_end", algorithm=self, evaluation_metrics=in_both_forms, metrics_logger=None)
        metrics |= {key: value for key, value in in_both_forms.items() if key != "evaluation"}
        return in_both_forms

    def _current_policy(self, policy_id: str = DEFAULT_POLICY) -> core_policy.Policy:
        if policy_id != DEFAULT_POLICY:
            raise ConfigError(f"There is one policy, {DEFAULT_POLICY!r}; got {policy_id!r}.")
        self._policy = self._policy or self._trainer.policy(policy_id)
        return self._policy

    def compute_single_action(
        self,
        observation: Any,
        state: Any = None,
        *,
        explore: bool | None = None,
        policy_id: str = DEFAULT_POLICY,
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

    def get_policy(self, policy_id: str = DEFAULT_POLICY) -> Policy:
        self._current_policy(policy_id)
        return Policy(self._current_policy, self._settings.explore, self.set_weights)

    def get_module(self, module_id: str = DEFAULT_POLICY) -> Any:
        raise ConfigError("covey has no RLModule. Act with compute_single_action(observation, explore=False).")

    def get_weights(self) -> dict[str, dict[str, Floats]]:
        """Copies, by policy id and name. A layer's weight has the shape (units, inputs)."""
        return {name: policy.learner.get_weights() for name, policy in self._trainer.policies.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self._trainer.policies[DEFAULT_POLICY].learner.set_weights(weights.get(DEFAULT_POLICY, weights))
        self._policy = None

    @property
    def workers(self) -> WorkerSet:
        return WorkerSet(lambda: self._with_envs().sampler.sampling)

    @property
    def evaluation_workers(self) -> WorkerSet:
        return WorkerSet(lambda: self._with_envs().sampler.evaluation)

    env_runner_group, eval_env_runner_group = workers, evaluation_workers

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        ours = {"config": values.encode(self.config.to_dict()), "rules_version": self._rules_version}
        write_state(Path(checkpoint_dir), self._trainer.save(Path(checkpoint_dir)) | ours)

    def save_to_path(self, path: str | os.PathLike[str] | None = None) -> SavedPath:
        saved = super().save_to_path(path)
        self._trainer.note_saved(Path(saved))
        return saved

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
        if returned == "dict" and type(self).load_checkpoint is Algorithm.load_checkpoint:
            raise StorageError(
                f"{folder} holds a pickle, and an algorithm loads none. Restore it with the class that saved it."
            )
        return super()._checkpoint_argument(folder, returned)

    def load_checkpoint(self, checkpoint: Any) -> None:
        state = (stored := read_checkpoint(checkpoint)).state
        self._require_own(state["algorithm"])
        self._rules_version = state["rules_version"]
        if self._rules_version == FIRST_RULES:
            self._follow_first_rules(values.decode(state["config"]))
        if self._running:
            self._running.load(stored)
        else:
            self._start(stored)
        self._policy = None

    def _follow_first_rules(self, stored: Config) -> None:
        """So that the script which wrote a checkpoint can restore it."""
        config = self.config._as_dict()
        pinned = spellings_of(config).applied_to(under_first_rules(config, stored))
        if not all(is_same(value, config[key]) for key, value in pinned.items()):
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
