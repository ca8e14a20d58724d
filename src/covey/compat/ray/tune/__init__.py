"""Hyperparameter tuning, under Ray Tune's names."""

from covey.common.errors import TuneError
from covey.compat.ray import lacking, ray_names
from covey.compat.ray.air import Checkpoint, CheckpointConfig, FailureConfig, Result, RunConfig, SyncConfig
from covey.compat.ray.air.session import (
    checkpoint_dir,
    get_checkpoint,
    get_context,
    get_trial_dir,
    get_trial_id,
    get_trial_name,
    get_trial_resources,
    report,
)
from covey.compat.ray.tune import logger, registry, schedulers, search, stopper
from covey.compat.ray.tune.analysis import ExperimentAnalysis
from covey.compat.ray.tune.callback import Callback
from covey.compat.ray.tune.experiment import Experiment
from covey.compat.ray.tune.kinds import with_parameters, with_resources
from covey.compat.ray.tune.progress_reporter import CLIReporter, JupyterNotebookReporter, ProgressReporter
from covey.compat.ray.tune.registry import register_env, register_trainable
from covey.compat.ray.tune.resources import PlacementGroupFactory
from covey.compat.ray.tune.result_grid import ResultGrid
from covey.compat.ray.tune.search import create_searcher
from covey.compat.ray.tune.trainable import Trainable
from covey.compat.ray.tune.tune import run, run_experiments
from covey.compat.ray.tune.tune_config import TuneConfig
from covey.compat.ray.tune.tuner import Tuner
from covey.report.confirmation import Confirmation
from covey.search import spaces as _spaces
from covey.search.catalogue import create_scheduler
from covey.search.spaces import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    qlograndint,
    qloguniform,
    qrandint,
    qrandn,
    quniform,
    randint,
    randn,
    sample_from,
    uniform,
)
from covey.search.stoppers import Stopper

__all__ = [
    "CLIReporter",
    "Callback",
    "Checkpoint",
    "CheckpointConfig",
    "Confirmation",
    "Experiment",
    "ExperimentAnalysis",
    "FailureConfig",
    "JupyterNotebookReporter",
    "PlacementGroupFactory",
    "ProgressReporter",
    "Result",
    "ResultGrid",
    "RunConfig",
    "Stopper",
    "SyncConfig",
    "Trainable",
    "TuneConfig",
    "TuneError",
    "Tuner",
    "checkpoint_dir",
    "choice",
    "create_scheduler",
    "create_searcher",
    "get_checkpoint",
    "get_context",
    "get_trial_dir",
    "get_trial_id",
    "get_trial_name",
    "get_trial_resources",
    "grid_search",
    "logger",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "register_env",
    "register_trainable",
    "registry",
    "report",
    "run",
    "run_experiments",
    "sample_from",
    "schedulers",
    "search",
    "stopper",
    "uniform",
    "with_parameters",
    "with_resources",
]

for _domain in (_spaces.Range, _spaces.Normal, _spaces.Choice, _spaces.Computed):  # what `uniform` and the like return
    lacking.guard(_domain)

__getattr__ = ray_names.fallback(__name__)
