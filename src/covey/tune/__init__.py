"""Hyperparameter tuning, under Ray Tune's names."""

from covey import ray_names
from covey.air import Checkpoint, CheckpointConfig, FailureConfig, Result, RunConfig, SyncConfig
from covey.air.session import (
    checkpoint_dir,
    get_checkpoint,
    get_context,
    get_trial_dir,
    get_trial_id,
    get_trial_name,
    get_trial_resources,
    report,
)
from covey.common.errors import TuneError
from covey.report.confirmation import Confirmation
from covey.search.catalogue import create_scheduler, create_searcher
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
from covey.tune import logger, registry, schedulers, search, stopper
from covey.tune.analysis import ExperimentAnalysis
from covey.tune.callback import Callback
from covey.tune.experiment import Experiment
from covey.tune.kinds import with_parameters, with_resources
from covey.tune.progress_reporter import CLIReporter, JupyterNotebookReporter, ProgressReporter
from covey.tune.registry import register_env, register_trainable
from covey.tune.resources import PlacementGroupFactory
from covey.tune.result_grid import ResultGrid
from covey.tune.trainable import Trainable
from covey.tune.tune import run, run_experiments
from covey.tune.tune_config import TuneConfig
from covey.tune.tuner import Tuner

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

__getattr__ = ray_names.fallback(__name__)
