"""The base class of things that train in steps and can be saved between them."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics, copy_containers
from covey.common.notices import notify
from covey.common.spelled import spellings_of
from covey.compat.ray import ray_names
from covey.compat.ray.air.checkpoint import Checkpoint
from covey.compat.ray.air.session import get_trial_resources
from covey.compat.ray.result_dict import as_result_dict
from covey.experiment.progress import Progress
from covey.experiment.protocol import TrialKind
from covey.experiment.runner import current_trial
from covey.store.checkpoints import checkpoint_name, locate_checkpoint, read_manifest, write_checkpoint
from covey.store.experiment import dated
from covey.store.files import inside, on_disk, safe_name
from covey.store.names import default_storage
from covey.store.pickles import write_dict

_OLDER_METHODS = {  # of Ray 0.8
    "_setup": "setup",
    "_train": "step",
    "_save": "save_checkpoint",
    "_restore": "load_checkpoint",
    "_stop": "cleanup",
}


class SavedPath(str):
    """A checkpoint's path. Newer Ray returns an object with `.checkpoint` from `save`, so this has that too."""

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self)


class Trainable:
    """Override `setup` and `step`, and to be resumable also `save_checkpoint` and `load_checkpoint`."""

    _setup_parameters: Mapping[str, Any] = {}  # from `with_parameters`

    def __init_subclass__(cls) -> None:
        for old, new in _OLDER_METHODS.items():
            if old in vars(cls) and new not in vars(cls) and getattr(cls, new) is getattr(Trainable, new):
                setattr(cls, new, lambda self, *args, old=old: getattr(self, old)(*args))

    def __init__(self, config: Config | None = None, logger_creator: Any = None) -> None:
        self.config: Any = config if config is not None else {}
        self._trial = current_trial()
        self._progress = Progress(self.trial_id)
        self._logger = logger_creator(self.config) if logger_creator and not self._trial else None
        if logger_creator and self._trial:
            notify("logger_creator has no effect in a trial, whose logs are the run's. Pass a LoggerCallback to it.")
        self._logdir = self._own_logdir()
        self.setup(spellings_of(config).applied_to(copy_containers(self.config)), **self._setup_parameters)

    def _own_logdir(self) -> Path | None:
        return self._trial.folder if self._trial else Path(self._logger.logdir) if self._logger else None

    def setup(self, config: Any) -> None:
        pass

    def step(self) -> Metrics:
        """One iteration. Returns its metrics, with "done": True to end the trial."""
        raise ConfigError(f"{type(self).__name__} must define step(), which returns a dict of metrics.")

    def save_checkpoint(self, checkpoint_dir: str) -> Any:
        """Write files into the folder and return nothing or a path in it, or return a dict, which is pickled."""
        raise ConfigError(f"{type(self).__name__} cannot be saved: it does not define save_checkpoint().")

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Gets what `save_checkpoint` returned, or else the folder."""
        raise ConfigError(f"{type(self).__name__} cannot be restored: it does not define load_checkpoint().")

    def reset_config(self, new_config: Config) -> bool:
        """Never called: every trial gets a new object, also in a process that is reused."""
        return False

    def cleanup(self) -> None:
        pass

    @classmethod
    def default_resource_request(cls, config: Config) -> Any:
        """Override this to say what a trial needs, as `with_resources` would."""
        return None

    @classmethod
    def _refine_kind(cls, kind: TrialKind) -> TrialKind:
        """Algorithms know more about their trials than can be seen of any class."""
        return kind

    @property
    def iteration(self) -> int:
        """How many are complete."""
        return self._progress.iteration

    training_iteration = iteration

    @property
    def trial_id(self) -> str:
        return self._trial.trial_id if self._trial else "default"

    @property
    def trial_name(self) -> str:
        return self._trial.name if self._trial else "default"

    @property
    def trial_resources(self) -> Any:
        return get_trial_resources()

    @property
    def logdir(self) -> str:
        """The trial's folder. Outside a trial, a new folder in the default storage."""
        if self._logdir is None:
            folder = default_storage() / f"{dated(safe_name(self._logdir_stem()))}-{os.urandom(3).hex()}"
            folder.mkdir(parents=True, exist_ok=True)
            self._logdir = folder
        return str(self._logdir)

    def _logdir_stem(self) -> str:
        return type(self).__name__

    def get_config(self) -> Any:
        return self.config

    def train(self) -> Metrics:
        """One `step`, with iteration counts and times added to its result."""
        started = time.perf_counter()
        metrics = self.step()
        result = self._progress.stamp(metrics, time.perf_counter() - started) | {"config": self._result_config()}
        if hasattr(self, "_algorithm_name"):  # the keys of any other result are the user's own
            result = as_result_dict(result)
        self._conclude(result)
        if self._logger:
            self._logger.on_result(result)
        return result

    def _conclude(self, result: Metrics) -> None:
        """The last change to a result before it is logged."""

    def _result_config(self) -> Any:
        return self.config

    def save(self, checkpoint_dir: str | os.PathLike[str] | None = None) -> SavedPath:
        """Save to checkpoint_NNNNNN in `checkpoint_dir`, or else in `logdir`."""
        return self.save_to_path(Path(checkpoint_dir or self.logdir) / checkpoint_name(self.iteration))

    def save_to_path(self, path: str | os.PathLike[str] | None = None) -> SavedPath:
        """Save to exactly this folder, which must be new, empty, or an earlier checkpoint."""
        if path is None:
            return self.save()
        folder, facts = Path(on_disk(os.fspath(path))).expanduser().absolute(), self._progress.facts()

        def fill(partial: Path) -> None:
            returned = self.save_checkpoint(str(partial))
            if isinstance(returned, dict):
                write_dict(partial, returned)
                facts["returned"] = "dict"
            elif returned is not None and Path(returned).absolute() != partial:
                if not Path(returned).absolute().is_relative_to(partial):
                    raise ConfigError(f"save_checkpoint returned {returned}, which is outside the folder it was given.")
                facts["returned"] = f"./{Path(returned).absolute().relative_to(partial).as_posix()}"

        write_checkpoint(folder, fill, facts)
        return SavedPath(folder)

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        folder = locate_checkpoint(checkpoint_path)
        manifest = read_manifest(folder, skip_segments=True)  # they are checked as they are read
        self.load_checkpoint(self._checkpoint_argument(folder, manifest.get("returned")))
        self._progress.restore(manifest)

    restore_from_path = restore

    def _checkpoint_argument(self, folder: Path, returned: str | None) -> Any:
        if returned == "dict":
            return Checkpoint(folder).to_dict()
        return str(inside(folder, returned) if returned else folder)

    def stop(self) -> None:
        if self._logger:
            self._logger.close()
        self.cleanup()


__getattr__ = ray_names.fallback(__name__)
