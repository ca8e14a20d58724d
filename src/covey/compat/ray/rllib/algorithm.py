"""An algorithm as an object that users build, train, save and act with."""

import collections
import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from covey.common import user_modules
from covey.common.errors import ConfigError, OptionError, StorageError
from covey.common.nested import Config, Metrics
from covey.common.notices import Notice, notify, pass_on
from covey.common.spelled import spellings_of
from covey.common.wording import brief
from covey.compat.importing.checkpoints import in_coveys_format
from covey.compat.ray.ray_names import built_classes
from covey.compat.ray.rllib import built_config, estimators, kept_network, names, own_steps, resources, stored_config
from covey.compat.ray.rllib.absent import refuse_own_training
from covey.compat.ray.rllib.callbacks.callbacks import Hooks, callback_classes
from covey.compat.ray.rllib.callbacks.metrics_logger import MetricsLogger
from covey.compat.ray.rllib.callbacks.observer import WORKER_HOOKS, CallbackObserver
from covey.compat.ray.rllib.config import AlgorithmConfig, as_dict
from covey.compat.ray.rllib.dialect import as_algorithm_kind, dialect_of
from covey.compat.ray.rllib.env import tasks
from covey.compat.ray.rllib.local_worker import LearnerGroup, LocalEnvRunner, LocalWorker
from covey.compat.ray.rllib.old_defaults import old_action_scale
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.other_configs import config_for, over_defaults
from covey.compat.ray.rllib.policy_changes import CallbackMemory, PolicyChanges
from covey.compat.ray.rllib.policy_methods import PolicyMethods
from covey.compat.ray.rllib.result_log import ResultLog
from covey.compat.ray.rllib.validation import settings_from
from covey.compat.ray.rllib.worker_view import WorkerConfig
from covey.compat.ray.rllib.workers import WorkerSet
from covey.compat.ray.tune.resources import PlacementGroupFactory
from covey.compat.ray.tune.trainable import SavedPath, Trainable
from covey.envs.source import env_name
from covey.experiment.protocol import TrialKind
from covey.placement.feasibility import require_feasible
from covey.placement.machine import current_machine
from covey.rl.checkpoint import KEPT_NETWORK, Stored, read_checkpoint
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.rl.streams import draw_seed
from covey.rl.trainer import Trainer
from covey.store import values
from covey.store.checkpoints import locate_checkpoint, write_checkpoint
from covey.store.secrets_file import take_secrets
from covey.store.state import STATE, State, write_state
from covey.trials import description, results
from covey.trials.folders import checkpoint_to_train_on, chosen_checkpoint, with_chosen_teacher
from covey.trials.kept_defaults import KeptDefaults
from covey.trials.trainee import granted


class _OldDefaults:
    """The class attribute under which Ray 0.8 and 1.x kept an algorithm's DEFAULT_CONFIG."""

    def __get__(self, algorithm: object, cls: type["Algorithm"]) -> Config:
        return cls._table().old_defaults()


class Algorithm(PolicyMethods, Trainable):
    """`config` is a config object or a dict. It holds no CPU while idle; `stop()` closes its envs.

    A bare one, or a subclass of the user's, trains PPO.
    """

    _algorithm_name = "PPO"
    _stored_config: Config | None = None  # as a checkpoint had it, until its code has been found
    _changes: Config = MappingProxyType({})  # type: ignore[assignment]
    _awaits_checkpoint = False
    _refusal = ""  # why it can be built but not used
    _restored_config: Config | None = None  # of the last checkpoint that it has loaded

    def __init__(
        self, config: AlgorithmConfig | Config | None = None, env: Any = None, logger_creator: Any = None
    ) -> None:
        config = self._adapt_config(config)
        refuse_own_training(type(self))
        own_steps.require_call_of_built_in(type(self))
        table = self._table()
        written = as_dict(config if config is not None else {})
        given = table.spellings_in(written).applied_to(table.with_covey_keys(written))
        given |= {} if env is None else {"env": env}
        given |= old_action_scale(table.spec.networks_like, given)
        given = with_chosen_teacher(given)
        take_secrets(given)
        logger_creator = given.pop("logger_creator", None) or logger_creator
        if given.get("seed") is None:
            given["seed"] = draw_seed()
        self._chosen = config._chosen if isinstance(config, AlgorithmConfig) else dialect_of(table).chosen(given)
        self._kept_defaults: Config = {}  # those of a checkpoint that have changed since its run began
        self._kept_network: Config = {}  # the options that an imported checkpoint's weights need
        self._running: Trainer | None = None
        self._policies, self._policy_changes, self._lacking = {}, PolicyChanges(), {}
        self._lent, self._tasks, self.metrics = {}, dict[str, Any](), MetricsLogger()
        self._stored_changes: State = {}  # of a checkpoint, with the callbacks' memory
        self._result_log = ResultLog()
        self._counters: dict[str, Any] = collections.defaultdict(int)  # for subclasses, as in RLlib
        self._built_in_results: list[Metrics] = []  # of the last two calls of the built-in training step
        super().__init__(given, logger_creator)

    @classmethod
    def _table(cls) -> OptionTable:
        table: OptionTable = names.options_of(cls._algorithm_name)
        return table

    def setup(self, config: Any) -> None:
        if switches := built_config.searched_switches(self._table(), config):
            self._configure({key: value for key, value in config.items() if key not in switches})
            self.config = names.config_class(self._algorithm_name).from_dict(config)._as_built()
            self._make_hooks(None)
            self._refusal = built_config.undecided(switches)
            notify(self._refusal)
            return
        self._configure(config)
        if self._stored_config is not None:
            self._make_hooks(None)
            return
        described = description.describe(dialect_of(self._table()), config)
        pass_on(described.notices)
        if self._trial is None:
            pass_on([Notice(described.suspicion)] if described.suspicion else [])
            require_feasible(current_machine(), described.demand)
        self._make_hooks(self._settings.callbacks)
        self._awaits_checkpoint = bool(self._trial and self._trial.restore_from)
        if not self._awaits_checkpoint:  # else envs made now would only be made again
            self._start(None)
            self._announce()

    def _configure(self, config: Config) -> None:
        config_class, self._base_config = names.config_class(self._algorithm_name), config
        changed = self._policy_changes.applied_to(config)
        self._settings, self._config_in_force = self._settings_of(changed)[0], config_class.from_dict(changed)
        self._config_in_force.freeze()
        self.config = self._config_in_force._as_built()

    def _settings_of(self, config: Config) -> tuple[Settings, list[str]]:
        settings, notices = settings_from(self._table(), config)
        is_guarded = self._trial and self._trial.is_guarded
        return dataclasses.replace(settings, isolate_workers=True) if is_guarded else settings, notices

    def _make_hooks(self, callbacks: Any) -> None:
        self._hooks = Hooks(callback_classes(callbacks))
        self._callback_memory = CallbackMemory(self._hooks.instances)

    def _take_stored_changes(self) -> None:
        stored, has_code = self._stored_changes, self._stored_config is None
        self._policy_changes, self._lacking = PolicyChanges(), {}
        if "callbacks" in stored:
            self._callback_memory.load(stored["callbacks"])
        if "policy_changes" in stored:
            found, lacking = PolicyChanges.from_stored(
                stored["policy_changes"], self._hooks.instances if has_code else None
            )
            given = self._changes.get("multiagent", {})
            self._policy_changes, self._lacking = (
                found.without(given),
                {k: v for k, v in lacking.items() if k not in given},
            )

    def _announce(self) -> None:
        """What this hook does to the envs must last, so it waits for a checkpoint that is about to replace them."""
        self._awaits_checkpoint = False
        if not self._hooks.has("on_algorithm_init"):
            return
        with (
            self._callback_memory.setting_up(self._stored_changes.get("callbacks", [])),
            self._trainer.sampler.setting_up(self._has_restored_config()),
        ):
            self._hooks.call("on_algorithm_init", algorithm=self, metrics_logger=self.metrics)

    def _has_restored_config(self) -> bool:
        """Whether a checkpoint has been restored whose config is this one, apart from what a resume may change."""
        if self._restored_config is None:
            return False
        return stored_config.is_same(self._restored_config, self._config_in_force.to_dict())

    def _start(self, stored: Stored | None) -> Trainer:
        if self._refusal:
            raise OptionError(self._refusal)
        self._running = Trainer(self._table().spec, self._settings, self._resources(), stored)
        weakref.finalize(self, self._running.close)  # also when Python exits
        return self._running

    def _resources(self) -> Resources:
        classes = [] if self._stored_config else callback_classes(self._settings.callbacks)
        observer, revises = None, self._hooks.may_change_batches
        if any(map(self._hooks.has, WORKER_HOOKS)) or self.config.env_task_fn:
            observer = functools.partial(CallbackObserver, classes, self._for_workers(), self._tasks, revises)
        if self._trial:
            given = granted(self._trial.grant, observer)
        else:
            given = resources.whole_machine(self._settings, observer)
        return dataclasses.replace(given, shares_critics=revises)

    @property
    def _trainer(self) -> Trainer:
        return self._running or self._start(None)

    def _with_envs(self) -> Trainer:
        """An algorithm from a checkpoint can act without its env's code. For anything more, that must be found."""
        if self._stored_config is not None:
            config = stored_config.with_code(self._stored_config, self._changes)
            self._stored_config = None
            self._make_hooks(config.get("callbacks"))
            self._take_stored_changes()
            self._configure(config)
            self._trainer.use_envs_of(self._settings, self._resources())
            self._announce()
        elif self._awaits_checkpoint:  # a resumed function built this one, and did not restore it
            self._announce()
        return self._trainer

    @classmethod
    def from_checkpoint(cls, checkpoint: str | os.PathLike[str], policy_ids: Any = None, **changes: Any) -> Self:
        """The algorithm as it was saved, with any options in `changes`, such as `env=`, replaced.

        It can act at once. No env is made and no process started until it trains or evaluates. With `policy_ids`,
        the other policies are removed.
        """
        stored = read_checkpoint(chosen_checkpoint(in_coveys_format(checkpoint)))
        state = stored.state
        if state["algorithm"] not in names.ALGORITHMS:
            raise StorageError(f"{checkpoint} is a checkpoint of {state['algorithm']}. Upgrade covey to open it.")
        kind = names.algorithm_class(state["algorithm"]) if cls is Algorithm else cls
        kind._require_own(state["algorithm"])
        algorithm: Self = kind.__new__(kind)
        algorithm._stored_config = state["config"]
        algorithm._changes = stored_config.changes_to(state["config"], kind._table().with_covey_keys(changes))
        algorithm.__init__(stored_config.enough_to_act(state["config"], algorithm._changes))  # type: ignore[misc]
        algorithm._chosen = frozenset(state["kept_defaults"])  # its config has them already, unless they were changed
        algorithm.restore(stored.folder)
        if policy_ids is not None:
            kept = set(map(stored.policy_name, policy_ids))
            for name in state["policies"]:
                if name not in kept:
                    algorithm.remove_policy(name)
        return algorithm

    @classmethod
    def _require_own(cls, name: str) -> None:
        if name != cls._algorithm_name:
            raise ConfigError(
                f"This checkpoint is {name}'s, not {cls._algorithm_name}'s. Use Algorithm.from_checkpoint."
            )

    @classmethod
    def get_default_config(cls) -> Any:
        return names.config_class(cls._algorithm_name)(cls)

    _default_config = _OldDefaults()
    with_updates: Any = classmethod(built_classes.with_updates)

    @classmethod
    def _adapt_config(cls, config: Any) -> Any:
        """It may be another algorithm's, and a subclass may have defaults of its own."""
        config = config_for(cls._table(), config)
        for ancestor in cls.__mro__[: cls.__mro__.index(Algorithm)]:
            if "_default_config" in vars(ancestor):
                return over_defaults(cls._table(), cls._default_config, config)
            if "get_default_config" in vars(ancestor):
                return over_defaults(cls._table(), cls.get_default_config(), config)
        return config

    @classmethod
    def default_resource_request(cls, config: AlgorithmConfig | Config) -> PlacementGroupFactory:
        """What Ray would reserve for one trial. This only computes: it sets nothing."""
        return resources.rays_request(cls._table(), config)

    @classmethod
    def _refine_kind(cls, kind: TrialKind) -> TrialKind:
        refuse_own_training(cls)
        own_steps.require_call_of_built_in(cls)
        is_subclass = cls not in (Algorithm, names.algorithm_class(cls._algorithm_name))
        return as_algorithm_kind(kind, cls._table(), is_subclass)

    def _ready(self) -> Trainer:
        trainer = self._with_envs()
        while self._lacking:  # by now, the user's code has had its chance to bring it
            notify(self._lacking.popitem()[1])
        self._take_changes()
        self._policies.clear()
        return trainer

    def step(self) -> Metrics:
        user_modules.stop_if_imported()
        has_own_step = type(self).training_step is not Algorithm.training_step
        evaluates_after = self._ready().evaluates_next and bool(has_own_step or self.config.custom_evaluation_function)
        result = self._take_own_step() if has_own_step else self._iterate(may_evaluate=not evaluates_after)
        if evaluates_after:
            result["evaluation"] = self.evaluate()["evaluation"]
        return result

    def training_step(self) -> Metrics:
        """Sample and learn for one iteration, and return the learners' statistics by policy.

        A subclass may add work around it. What that returns becomes the result's `info/learner`.
        """
        result = self._iterate(may_evaluate=False)
        self._built_in_results = [*self._built_in_results[-1:], result]
        self._counters.update(result["counters"])
        statistics: Metrics = result["info"]["learner"]
        return statistics

    def _take_own_step(self) -> Metrics:
        if notice := own_steps.pace_notice(type(self), self._settings):
            notify(notice)
        self._built_in_results = []
        returned, name = self.training_step(), f"{type(self).__name__}.training_step"
        if len(self._built_in_results) != 1:
            fault = "ran the built-in one more than once" if self._built_in_results else "did not run the built-in one"
            raise ConfigError(f"{name} {fault}. {own_steps.MUST_CALL_BUILT_IN}")
        if not isinstance(returned, Mapping | None):
            raise ConfigError(f"{name} must return a dict of results, or None; got {brief(returned)}.")
        result = self._built_in_results.pop()
        if returned is not None:
            result["info"]["learner"] = dict(returned)
        for group in ("info", "counters"):
            result[group] |= self._counters
        return result

    def _iterate(self, may_evaluate: bool) -> Metrics:
        trainer = self._ready()
        reports_estimates = trainer.estimates_next and bool(self.config.get(estimators.OPTION))
        if (trainer.evaluates_next and may_evaluate) or reports_estimates:
            self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=self.metrics)
        iteration = trainer.iterate(may_evaluate)
        self._note_new_weights()
        self.metrics.take_from(iteration.episodes, ("env_runners",))
        evaluation = (
            trainer.last_evaluation if trainer.settings.always_attach_evaluation_results else iteration.evaluation
        )
        result = results.iteration_result(
            dialect_of(self._table()),
            iteration,
            trainer.counters,
            trainer.settings,
            evaluation,
            trainer.sampler.processes,
        )
        if iteration.estimates and reports_estimates:
            result.setdefault("evaluation", {}).update(estimators.metrics(self._base_config, iteration.estimates))
        if iteration.evaluation is not None:
            self.metrics.take_from(iteration.evaluation, ("evaluation", "env_runners"))
        if iteration.evaluation is not None or reports_estimates:
            self._evaluation_ended(result["evaluation"])
        return result

    def _conclude(self, result: Metrics) -> None:
        self._hooks.call("on_train_result", algorithm=self, trainer=self, result=result, metrics_logger=self.metrics)
        if result["iterations_since_restore"] == 1:
            self._callback_memory.save()  # a state that cannot be stored must not wait for the first checkpoint
        self.metrics.add_to(result)
        self._set_tasks(result)
        self._progress.last_result = result
        if not (self._trial or self._logger):
            self._result_log.add(result, self.iteration, lambda: self.logdir)

    def _result_config(self) -> Config:
        config: Config = self._config_in_force._as_dict()
        return config

    def _logdir_stem(self) -> str:
        return f"{type(self).__name__}_{env_name(self._settings.env or 'data')}"

    def evaluate(self) -> Metrics:
        """Evaluate now. The metrics are at the top level, and also under "evaluation", as older RLlib has them."""
        trainer = self._ready()
        self._hooks.call("on_evaluate_start", algorithm=self, metrics_logger=self.metrics)
        if function := self.config.custom_evaluation_function:
            returned = function(self, self.evaluation_workers)
            trainer.counters.evaluations += 1
            metrics = returned[0] if isinstance(returned, tuple) else returned  # the new API stack adds step counts
            if not isinstance(metrics, dict):
                raise ConfigError(f"custom_evaluation_function must return a dict of metrics; got {brief(returned)}.")
            return self._evaluation_ended(results.under_both_names(metrics))
        metrics = {}
        if estimators.plays_env(self._base_config):
            episodes = trainer.evaluate()
            metrics = results.episode_metrics(episodes, len(episodes), trainer.settings, trainer.agents_report())
        if self.config.get(estimators.OPTION):
            metrics |= estimators.metrics(self._base_config, trainer.estimate())
        return self._evaluation_ended(metrics)

    def _evaluation_ended(self, metrics: Metrics) -> Metrics:
        in_both_forms = metrics | {"evaluation": metrics}
        self._hooks.call(
            "on_evaluate_end", algorithm=self, evaluation_metrics=in_both_forms, metrics_logger=self.metrics
        )
        metrics |= {key: value for key, value in in_both_forms.items() if key != "evaluation"}
        return in_both_forms

    def _change_policies(self, changes: PolicyChanges, removed: Collection[str] = ()) -> None:
        self._take_changes()
        config = changes.applied_to(self._base_config)
        settings, notices = self._settings_of(config)
        self._trainer.adopt(settings, removed)
        self._policy_changes = changes
        self._configure(self._base_config)
        self._note_new_weights()
        for notice in notices:
            notify(notice)

    def _for_workers(self) -> WorkerConfig:
        """The config for workers, without what they have in another form and what may not travel."""
        left_out = "env", "callbacks", "custom_evaluation_function"
        options = self._config_in_force.items()
        kept = {key: value for key, value in options if key not in left_out or isinstance(value, str)}
        return WorkerConfig(self._algorithm_name, kept)

    def _set_tasks(self, result: Metrics) -> None:
        if function := self.config.env_task_fn:
            for own in self.workers.foreach_worker(functools.partial(tasks.update, function, result)):
                self._tasks.update(own)

    @property
    def workers(self) -> WorkerSet:
        return WorkerSet(self, is_evaluation=False)

    @property
    def evaluation_workers(self) -> WorkerSet:
        return WorkerSet(self, is_evaluation=True)

    @property
    def learner_group(self) -> LearnerGroup:
        return LearnerGroup(self)

    @functools.cached_property
    def env_runner(self) -> LocalEnvRunner:
        return LocalEnvRunner(LocalWorker(self))

    @property
    def env_creator(self) -> Callable[[Config], Any]:
        return lambda env_config: self.env_runner.new_env(env_config)

    env_runner_group, eval_env_runner_group = workers, evaluation_workers

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        config = self.config.from_dict(self._base_config) if self._policy_changes else self._config_in_force
        ours = {"config": values.encode(config.to_dict()), "kept_defaults": self._kept_defaults}
        if self._kept_network:
            ours[KEPT_NETWORK] = self._kept_network
        logged = self.metrics.save()
        if logged:
            ours["metrics"] = logged
        if self._counters:
            ours["own_counters"] = values.encode(dict(self._counters))
        encoded_tasks = values.encode(self._tasks)
        if encoded_tasks and not values.code_in(encoded_tasks):
            ours["tasks"] = encoded_tasks
        self._take_changes()
        if self._stored_config is not None:  # without its code it has not trained, so they are as they were
            ours |= self._stored_changes
        elif self._hooks.instances:
            ours["callbacks"] = self._callback_memory.save()
        if self._policy_changes:
            ours["policy_changes"] = self._policy_changes.stored(self._hooks.instances)
            if self._stored_config is not None:
                ours["policy_changes"]["closures"] = self._stored_changes.get("policy_changes", {}).get("closures", {})
        write_state(Path(checkpoint_dir), self._trainer.save(Path(checkpoint_dir)) | ours)

    def save_to_path(self, path: str | os.PathLike[str] | None = None) -> SavedPath:
        saved = super().save_to_path(path)
        self._trainer.note_saved(Path(saved))
        return saved

    def _export_policy(self, name: str, folder: Path) -> None:
        facts = self._progress.facts() | {"exported_policy": name}
        write_checkpoint(folder, lambda partial: Algorithm.save_checkpoint(self, str(partial)), facts)

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        """Take on a checkpoint's weights, optimiser, counters and episodes. This algorithm's options stay."""
        folder = checkpoint_to_train_on(in_coveys_format(checkpoint_path))
        super().restore(locate_checkpoint(folder, holding=STATE))
        self._result_log.close()
        self._logdir = self._own_logdir()  # the old one may hold later iterations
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
        state = (stored := read_checkpoint(in_coveys_format(checkpoint))).state
        self._require_own(state["algorithm"])
        self._restored_config = state["config"]
        self._keep_defaults(state["kept_defaults"])
        self._keep_network(stored)
        self.metrics.load(state.get("metrics", []))
        self._counters = collections.defaultdict(int, values.decode(state.get("own_counters", {})))
        self._tasks.clear()  # in place, since workers that are yet to start are told it
        self._tasks.update(values.decode(state.get("tasks", {})))
        had_changes = bool(self._policy_changes)
        self._stored_changes = {key: state[key] for key in ("policy_changes", "callbacks") if key in state}
        self._take_stored_changes()
        if had_changes or self._policy_changes:
            self._configure(self._base_config)
        if self._running:
            self._running.load(stored, self._settings)
        else:
            self._start(stored)
        self._note_new_weights()

    def _keep_defaults(self, kept: Config) -> None:
        """Options that were left alone take the defaults that a checkpoint's run began with."""
        defaults, config = KeptDefaults(dialect_of(self._table())), self._base_config
        differing = defaults.differences(config, kept).keys()
        chosen = self._chosen & differing
        self._kept_defaults = {name: value for name, value in kept.items() if name not in chosen}
        if differing - chosen:
            defaults.tell(config, self._kept_defaults)
            self._start_over(defaults.replace(config, self._kept_defaults))

    def _keep_network(self, stored: Stored) -> None:
        self._kept_network = stored.state.get(KEPT_NETWORK, {})
        if self._kept_network and (option := kept_network.difference(self._table().spec, self._settings, stored)):
            notify(f"The checkpoint's imported weights need another {option} than this config gives, so it takes that.")
            self._start_over(kept_network.with_network(self._base_config, self._kept_network))

    def _start_over(self, config: Config) -> None:
        self._configure(spellings_of(self._base_config).applied_to(config))
        if self._running:
            self._running.close()
            self._running = None

    def cleanup(self) -> None:
        self._result_log.close()
        if self._running:
            self._running.close()
