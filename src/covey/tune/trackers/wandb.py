"""Weights & Biases: one run for each trial, under the trial's id, which a resumed trial continues."""

import collections
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from covey.air import session
from covey.air.result import Result
from covey.common.nested import Config, Metrics, flatten
from covey.store.values import plain
from covey.tune.logger import Logger
from covey.tune.trackers.base import Tracker, decorated, numbers_in, require_library

KEY_VARIABLE = "WANDB_API_KEY"
_BOOKKEEPING = "done", "should_checkpoint", "pid"


def _use_key(api_key: str | None, api_key_file: str | None) -> None:
    if key := api_key or (api_key_file and Path(api_key_file).expanduser().read_text(encoding="utf-8").strip()):
        os.environ[KEY_VARIABLE] = key


def with_key_in_environment(config: Config) -> Config:
    """Scripts for Ray 1.x put their key in the config, which is stored and printed. Workers inherit the variable."""
    for holder in (config, config.get("logger_config")):
        if isinstance(holder, dict) and isinstance(holder.get("wandb"), dict):
            _use_key(holder["wandb"].pop("api_key", None), None)
    return config


def _init(defaults: dict[str, Any], given: dict[str, Any]) -> Any:
    import wandb

    from_environment = {"project": os.environ.get("WANDB_PROJECT_NAME"), "group": os.environ.get("WANDB_GROUP_NAME")}
    chosen = {key: value for key, value in (*from_environment.items(), *given.items()) if value is not None}
    arguments: dict[str, Any] = {"resume": "allow"} | defaults | chosen
    return wandb.init(**arguments)


class WandbLoggerCallback(Tracker):
    """A result's step is its iteration. Other arguments go to `wandb.init`."""

    _name = "W&B"

    def __init__(
        self,
        project: str | None = None,
        group: str | None = None,
        api_key_file: str | None = None,
        api_key: str | None = None,
        excludes: Sequence[str] | None = None,
        log_config: bool = False,
        upload_checkpoints: bool = False,
        save_checkpoints: bool = False,
        **kwargs: Any,
    ) -> None:
        require_library("wandb", type(self).__name__)
        super().__init__()
        _use_key(api_key, api_key_file)
        self.project, self.group, self.excludes, self.kwargs = project, group, [*(excludes or ())], kwargs
        self.log_config, self.upload_checkpoints = log_config, upload_checkpoints or save_checkpoints
        self._runs: dict[Result, Any] = {}

    def _is_wanted(self, key: str) -> bool:
        return not any(key == name or key.startswith(f"{name}/") for name in (*self.excludes, *_BOOKKEEPING))

    def _begin(self, trial: Result) -> Any:
        import wandb

        config = {key: value for key, value in plain(trial.config).items() if self._is_wanted(key)}
        defaults: Config = {"id": trial.trial_id, "name": str(trial), "group": trial.experiment_dir_name}
        # Several runs share the driver, so none may take over its output or become `wandb.run`.
        defaults |= {"config": config, "settings": wandb.Settings(console="off", silent=True), "dir": trial.path}
        return _init(defaults, self.kwargs | {"project": self.project, "group": self.group, "reinit": "create_new"})

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> None:
        run = self._runs[trial] = self._runs.get(trial) or self._begin(trial)
        while results:
            result = results[0]
            if result["training_iteration"] >= run.step:  # a resumed run has the earlier ones
                logged = numbers_in(result) | (
                    flatten(plain(result.get("config", {})), "config/") if self.log_config else {}
                )
                wanted = {key: value for key, value in logged.items() if self._is_wanted(key)}
                run.log(wanted, step=result["training_iteration"], commit=True)
            results.popleft()
            self._progress_at = time.monotonic()
        if ending:
            run.config.update(
                {k: v for k, v in plain(trial.config).items() if self._is_wanted(k)}, allow_val_change=True
            )
            if self.upload_checkpoints and trial.checkpoint:
                run.log_artifact(trial.checkpoint.path, name=f"checkpoint_{trial.trial_id}", type="model")
            run.finish(exit_code=int(ending != Result.TERMINATED))
            del self._runs[trial]


class WandbLogger(Logger):
    """For `tune.run(loggers=...)`, with the callback's arguments under the config's "wandb"."""

    def _init(self) -> None:
        given = self.config.get("wandb") or (self.config.get("logger_config") or {}).get("wandb") or {}
        self._callback = WandbLoggerCallback(**given)
        assert self.trial is not None
        self._trial = self.trial
        self._callback.log_trial_start(self._trial)

    def on_result(self, result: Metrics) -> None:
        self._callback.log_trial_result(0, self._trial, result)

    def close(self) -> None:
        self._callback.log_trial_end(self._trial, bool(self._trial.error))
        self._callback.on_experiment_end([self._trial])


def setup_wandb(
    config: Config | None = None,
    api_key: str | None = None,
    api_key_file: str | None = None,
    rank_zero_only: bool = True,
    **kwargs: Any,
) -> Any:
    """Start this trial's run, or continue it, and return it. Calls to that are the trial's own."""
    require_library("wandb", "setup_wandb")
    config = dict(config or {})
    given = {**config.pop("wandb", {}), **kwargs}
    _use_key(given.pop("api_key", api_key), given.pop("api_key_file", api_key_file))
    names = {
        "id": given.pop("trial_id", session.get_trial_id()),
        "name": given.pop("trial_name", session.get_trial_name()),
    }
    run = _init(
        names | {"group": session.get_experiment_name(), "config": plain(config), "reinit": "finish_previous"}, given
    )
    session.at_trial_end(run.finish)
    return run


def wandb_mixin(function: Callable[..., Any]) -> Callable[..., Any]:
    return decorated(function, setup_wandb)
