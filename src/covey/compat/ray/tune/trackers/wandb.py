"""Weights & Biases: one run for each trial, under the trial's id, which a resumed trial continues."""

import collections
import contextlib
import functools
import inspect
import os
import re
import sys
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from covey.common import inherited
from covey.common.arguments import positive_number, without_effect
from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics, flatten
from covey.common.notices import notify
from covey.common.secrets import masked
from covey.compat.ray.air import session
from covey.compat.ray.air.result import Result
from covey.compat.ray.tune.logger import Logger
from covey.compat.ray.tune.trackers.base import (
    Tracker,
    decorated,
    is_network_failure,
    numbers_in,
    reason_of,
    require_library,
)
from covey.store.values import plain

KEY_VARIABLE = "WANDB_API_KEY"
PROBE_SECONDS = 10.0
INERT_ARGUMENTS = dict.fromkeys(("video_kwargs", "image_kwargs"), "only the numbers in a result are logged")
_BOOKKEEPING = "done", "should_checkpoint", "pid"
_WITHOUT_SERVER = "offline", "dryrun", "disabled"


def _use_key(api_key: str | None, api_key_file: str | None) -> None:
    if api_key_file and not api_key:
        try:
            api_key = Path(api_key_file).expanduser().read_text(encoding="utf-8").strip()
        except OSError as error:
            raise ConfigError(f"Cannot read the api_key_file {api_key_file}: {error.strerror}.") from None
    if api_key:
        os.environ[KEY_VARIABLE] = api_key


def with_key_in_environment(config: Config) -> Config:
    """Scripts for Ray 1.x put their key in the config, which is stored and printed. Workers get the variable."""
    for holder in (config, config.get("logger_config")):
        if isinstance(holder, dict) and isinstance(holder.get("wandb"), dict) and "api_key" in holder["wandb"]:
            _use_key(holder["wandb"].pop("api_key"), None)
            if _key_for_workers not in inherited.snapshots:
                inherited.snapshots.append(_key_for_workers)
    return config


def _key_for_workers() -> inherited.Step:
    """Those on a cluster do not inherit the driver's environment."""
    return functools.partial(_use_key, os.environ.get(KEY_VARIABLE), None)


def _init(defaults: dict[str, Any], given: dict[str, Any]) -> Any:
    import wandb

    from_environment = {"project": os.environ.get("WANDB_PROJECT_NAME"), "group": os.environ.get("WANDB_GROUP_NAME")}
    chosen = {key: value for key, value in (*from_environment.items(), *given.items()) if value is not None}
    arguments: dict[str, Any] = {"resume": "allow"} | defaults | chosen
    for name in ("name", "notes", "tags"):
        arguments[name] = plain(arguments.get(name))
    return wandb.init(**arguments)


class WandbLoggerCallback(Tracker):
    """A result's step is its iteration. Other arguments go to `wandb.init`.

    The end of a run waits for uploads as long as the server answers, or else for `upload_timeout` seconds.
    """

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
        upload_timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        require_library("wandb", type(self).__name__)
        super().__init__()
        _use_key(api_key, api_key_file)
        self.project, self.group, self.kwargs = project, group, kwargs
        self.excludes = [excludes] if isinstance(excludes, str) else list(excludes or ())
        self.log_config, self.upload_checkpoints = log_config, upload_checkpoints or save_checkpoints
        if upload_timeout is not None:
            self._most_seconds_at_end = positive_number("upload_timeout", upload_timeout)
        self._runs: dict[Result, Any] = {}

    def _settings(self) -> Any:
        import wandb

        # Several runs share the driver, so none may take over its output.
        chosen: Config = {"console": "off", "silent": True}
        if self._most_seconds_at_end:
            chosen |= {"finish_timeout": self._most_seconds_at_end, "finish_timeout_raises": True}
        if any(masked(argument) != argument for argument in sys.argv):  # W&B would record the command line
            chosen |= {"x_disable_meta": True}
        given = self.kwargs.get("settings") or {}
        if isinstance(given, wandb.Settings):
            given = {name: getattr(given, name) for name in given.model_fields_set}
        return wandb.Settings(**chosen | given)

    def _setting(self, name: str) -> Any:
        """As given to this callback, or else as W&B has it from the environment and its own files."""
        import wandb

        own = self._settings()
        return self.kwargs.get(name) or getattr(own if name in own.model_fields_set else wandb.setup().settings, name)

    def _check_usable(self) -> None:
        import wandb

        accepted = inspect.signature(wandb.init).parameters
        others = {name: value for name, value in self.kwargs.items() if name not in accepted}
        for text in without_effect(type(self).__name__, others, INERT_ARGUMENTS, accepted):
            notify(text)
        try:
            wandb.Settings(project=self.project, mode=self._setting("mode"))
            needs_key = self._setting("mode") not in _WITHOUT_SERVER and not self._setting("api_key")
            # Without this, W&B would ask for a key from the thread that sends results.
            has_no_key = needs_key and wandb.run is None and not wandb.login(prompt=False, verify=False)
        except (wandb.Error, ValueError, TypeError) as error:
            raise ConfigError(f"W&B cannot be used with these settings: {reason_of(error)}.") from None
        if has_no_key:
            raise ConfigError(
                f"No W&B API key was found. Run `wandb login`, set {KEY_VARIABLE}, or give the callback api_key or "
                "api_key_file. To log without an account, set WANDB_MODE=offline."
            )

    def _probe(self) -> None:
        if self._setting("mode") in _WITHOUT_SERVER:
            return
        try:
            urllib.request.urlopen(self._setting("base_url"), timeout=PROBE_SECONDS).close()
        except urllib.error.HTTPError as error:
            if error.code >= 500:
                raise

    def _is_outage(self, error: Exception) -> bool:
        """W&B's own service retries what may pass, and reports a timeout once it gives up."""
        import wandb

        if isinstance(error, wandb.errors.CommError) and not isinstance(error, wandb.errors.AuthenticationError):
            return bool(re.search(r"(?i)timed? ?out|deadline|connection re|unreachable|giving up", str(error)))
        return is_network_failure(error)

    def _is_wanted(self, key: str) -> bool:
        return not any(key == name or key.startswith(f"{name}/") for name in (*self.excludes, *_BOOKKEEPING))

    def _wanted(self, config: Config, prefix: str = "") -> Config:
        """Without what `excludes` names, at any depth."""
        wanted: Config = {}
        for key, value in config.items():
            path = f"{prefix}{key}"
            if self._is_wanted(path) and f"config/{path}" not in self.excludes:
                wanted[key] = self._wanted(value, f"{path}/") if isinstance(value, dict) else value
        return wanted

    def _begin(self, trial: Result) -> Any:
        import wandb

        defaults: Config = {"id": trial.trial_id, "name": str(trial), "group": trial.experiment_dir_name}
        defaults |= {"config": self._wanted(plain(trial.config)), "dir": trial.path}
        given = {name: value for name, value in self.kwargs.items() if name not in INERT_ARGUMENTS}
        # No run may become `wandb.run`, since several share the driver.
        given |= {"project": self.project, "group": self.group, "settings": self._settings(), "reinit": "create_new"}
        try:
            return _init(defaults, given)
        except Exception:
            # W&B's service holds on to the id of a run that failed to start, and would refuse every further try.
            with contextlib.suppress(Exception):
                wandb.setup().assert_service().inform_finish(given.get("id", trial.trial_id))
            raise

    def _send(self, trial: Result, results: collections.deque[Metrics], ending: str | None) -> bool:
        if trial not in self._runs:
            self._runs[trial] = self._begin(trial)
        run = self._runs[trial]
        while results:
            result = results[0]
            if result["training_iteration"] >= run.step:  # a resumed run has the earlier ones
                logged = numbers_in(result)
                if self.log_config:
                    logged |= flatten(self._wanted(plain(result.get("config", {}))), "config/")
                wanted = {key: value for key, value in logged.items() if self._is_wanted(key)}
                run.log(wanted, step=result["training_iteration"], commit=True)
            results.popleft()
            self._patience.note_progress()
        if ending:
            run.config.update(self._wanted(plain(trial.config)), allow_val_change=True)
            if self.upload_checkpoints:
                self._upload_checkpoints(run, trial)
            del self._runs[trial]
            with self._patience.transfer(_size(Path(trial.path, "wandb"))):
                run.finish(exit_code=int(ending != Result.TERMINATED))
        return False

    def _upload_checkpoints(self, run: Any, trial: Result) -> None:
        """Those that were kept, as versions of one artifact. The newest comes last, and so is "latest"."""
        for saved in list(trial._record.checkpoints):
            with self._patience.transfer(_size(saved.path)):
                artifact = run.log_artifact(str(saved.path), name=f"checkpoint_{trial.trial_id}", type="model")
                if self._setting("mode") not in _WITHOUT_SERVER:
                    artifact.wait()  # which raises if the upload fails
            self._patience.note_progress()


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):  # W&B's own files come and go
            size += path.stat().st_size
    return size


class WandbLogger(Logger):
    """For `tune.run(loggers=...)`, with the callback's arguments under the config's "wandb"."""

    def _init(self) -> None:
        given = self.config.get("wandb") or (self.config.get("logger_config") or {}).get("wandb") or {}
        self._callback = WandbLoggerCallback(**given)
        self._callback.setup()
        assert self.trial is not None
        self._trial = self.trial
        self._callback.log_trial_start(self._trial)

    def on_result(self, result: Metrics) -> None:
        self._callback.log_trial_result(0, self._trial, result)
        self._callback.on_step_end(0, [self._trial])

    def close(self) -> None:
        self._callback.log_trial_end(self._trial, bool(self._trial.error))
        self._callback.on_experiment_end([self._trial])


def _is_logged_by_driver() -> bool:
    folder = session.get_trial_dir()
    return folder is not None and WandbLoggerCallback.marker_in(folder).exists()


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
    if names["id"] == session.get_trial_id() and _is_logged_by_driver():
        # W&B lets only one process write to a run, and would drop the steps of whichever is behind.
        names = {"id": f"{names['id']}-own", "name": f"{names['name']}-own"}
        notify("W&B's logger has each trial's run, so what a trial logs itself goes to a second run, named ...-own.")
    run = _init(
        names | {"group": session.get_experiment_name(), "config": plain(config), "reinit": "finish_previous"}, given
    )
    session.at_trial_end(run.finish)
    return run


def wandb_mixin(function: Callable[..., Any]) -> Callable[..., Any]:
    return decorated(function, setup_wandb)
