"""Verdicts on what a project's classes override."""

import ast
from collections.abc import Iterator

from covey.compat.ray.rllib import absent, own_steps
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.callbacks.batch_uses import stored_columns
from covey.compat.ray.rllib.callbacks.callbacks import REFUSED_HOOKS, DefaultCallbacks, no_such_hook
from covey.compat.ray.rllib.callbacks.trajectories import FIXED, FIXED_FOR_LOSSES, ONLY_THESE_CHANGE
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.models.options import REFUSED_METHODS
from covey.compat.ray.rllib.policy.policy import NetworkPolicy
from covey.compat.ray.rllib.policy.sample_batch import Columns
from covey.compat.ray.scan.findings import Finding, differs, missing
from covey.compat.ray.scan.objects import Objects
from covey.search.schedulers.base import FIFOScheduler, TrialScheduler


def overrides(objects: Objects, definition: ast.ClassDef) -> Iterator[Finding]:
    bases = {above for base in objects.bases(definition) for above in base.__mro__}
    named = {base.__name__ for base in bases if base.__module__.startswith("covey.")}  # some need torch
    if "MultiRLModule" in named:
        yield missing(definition, definition.name, "covey runs no MultiRLModule of yours. Share one policy instead.")
    if NetworkPolicy in bases:
        yield missing(definition, definition.name, absent.NO_OWN_TRAINING)
    for method in definition.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        name, subject = method.name, f"{definition.name}.{method.name}"
        if bases & {Algorithm, AlgorithmConfig} and name in absent.OWN_TRAINING:
            yield missing(method, subject, absent.NO_OWN_TRAINING)
        elif Algorithm in bases and name == "training_step" and ".training_step" not in ast.unparse(definition):
            yield missing(method, subject, own_steps.MUST_CALL_BUILT_IN)
        elif "TorchModelV2" in named and name in REFUSED_METHODS:
            yield missing(method, subject, REFUSED_METHODS[name])
        elif DefaultCallbacks in bases and name in REFUSED_HOOKS and not _is_empty(method):
            yield missing(method, subject, no_such_hook(name))
        elif DefaultCallbacks in bases and name == "on_postprocess_trajectory":
            yield from _changes_of_batch(method, subject)
        elif "TorchModelV2" in named and name == "custom_loss":
            yield differs(method, subject, "It runs on torch, and is refused by algorithms with a replay buffer.")
        elif TrialScheduler in bases and name == "on_trial_result":
            is_built_in = any(
                base.judge is not FIFOScheduler.judge for base in bases if issubclass(base, TrialScheduler)
            )
            if is_built_in or ".PAUSE" in ast.unparse(method):
                yield missing(method, subject, "A scheduler of yours derives from FIFOScheduler, and pauses no trial.")
        elif TrialScheduler in bases and name == "choose_trial_to_run":
            yield differs(method, subject, "It has no effect: trials start in their order.")


def _is_empty(method: ast.FunctionDef) -> bool:
    values = (getattr(line, "value", line) for line in method.body)
    return all(isinstance(value, ast.Pass | ast.Constant | None) for value in values)


def _changes_of_batch(method: ast.FunctionDef, subject: str) -> Iterator[Finding]:
    stored = stored_columns(method)
    if stored & {*FIXED, *FIXED_FOR_LOSSES}:
        yield missing(method, subject, ONLY_THESE_CHANGE)
    elif Columns.REWARDS in stored:
        yield differs(method, subject, "As in RLlib, new rewards count for PPO and A2C only through new advantages.")
