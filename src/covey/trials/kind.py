"""An algorithm as the kind of trial that an experiment runs."""

import dataclasses
import functools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.common.nested import Config
from covey.envs.source import split_path
from covey.experiment.protocol import TrialKind
from covey.rl.algorithm import AlgorithmSpec
from covey.rl.checkpoint import read_trainer_state
from covey.rl.kernels import ACTING
from covey.rl.population import copied
from covey.search.spaces import is_grid
from covey.store.segments import copy_checkpoint
from covey.store.state import write_state
from covey.trials.agent_results import RATING
from covey.trials.catalogue import ALGORITHMS, spec_named
from covey.trials.closing_lines import closing_lines
from covey.trials.description import describe
from covey.trials.dialect import Dialect
from covey.trials.estimate_results import COVERAGE, ESTIMATED_RETURN, SCORE
from covey.trials.folders import with_chosen_teacher
from covey.trials.kept_defaults import KeptDefaults
from covey.trials.measuring import with_measures
from covey.trials.preview import Preview
from covey.trials.results import LIKELIHOOD
from covey.trials.stored_code import needed_imports
from covey.trials.trainee import AlgorithmTrainee


def algorithm_kind(dialect: Dialect, preview: Preview | None = None) -> TrialKind:
    spec = dialect.spec
    return TrialKind(
        spec.name,
        functools.partial(AlgorithmTrainee, dialect),
        describe=functools.partial(describe, dialect, preview=preview or Preview()),
        complete=_completed,
        prepare=functools.partial(ensure_compiled, ACTING, *spec.kernels),
        saves_on_request=True,
        is_built_in=True,
        default_metric="episode_reward_mean",
        columns={"timesteps_total": "steps", "episode_reward_mean": "reward", "evaluation/episode_reward_mean": "eval"},
        closing_lines=functools.partial(closing_lines, spec.learning_advice),
        imports=needed_imports,
        essentials=dialect.essentials,
        adjustable=dialect.adjustable,
        adjustable_until={"env_config": "", "evaluation_config": "evaluation/"},
        immutable=dialect.immutable,
        spellings=dialect.spellings,
        inherit=functools.partial(_inherit, spec),
        measure=with_measures,
        defaults=KeptDefaults(dialect),
        for_space=for_space,
        reworded=dialect.reworded,
    )


def for_space(kind: TrialKind, space: Config) -> tuple[TrialKind, Config]:
    """A zero-sum return says nothing of progress, so self-play is ranked by its rating, and data by an estimate."""
    group = space["multiagent"] if isinstance(space.get("multiagent"), dict) else {}
    self_play: Any = space.get("self_play", group.get("self_play"))
    cases = self_play["grid_search"] if is_grid(self_play) else getattr(self_play, "categories", [self_play])
    if isinstance(cases, Iterable) and all(case is True or isinstance(case, dict) for case in cases):
        columns = {
            "timesteps_total": "steps",
            RATING: "rating",
            "self_play/win_rate": "won",
            "self_play/loss_rate": "lost",
        }
        kind = dataclasses.replace(kind, default_metric=RATING, columns=columns)
    data = space.get("input", space.get("input_"))
    if isinstance(data, dict) and data.get("sampler"):  # RLlib's mixture of the env and some files
        data = None
    if data not in (None, "sampler") and not callable(data):  # then no episode is sampled. A function makes a server
        reward = "evaluation/episode_reward_mean"
        columns = {"timesteps_total": "steps", LIKELIHOOD: "log-likelihood", reward: "eval"}
        # DQN and its like have no likelihood. The summary then says how to get a score.
        metric = SCORE if kind.name in ALGORITHMS and LIKELIHOOD not in spec_named(kind.name).statistics else LIKELIHOOD
        if space.get("estimate_interval"):
            columns |= {ESTIMATED_RETURN: "estimate", COVERAGE: "coverage", SCORE: "score"}
            metric = SCORE
        if space.get("evaluation_interval"):
            metric = reward
        kind = dataclasses.replace(kind, default_metric=metric, columns=columns)
    return kind, space


def _inherit(spec: AlgorithmSpec, own: Path, donor: Path, folder: Path, trial: int) -> None:
    copy_checkpoint(donor, folder)  # with its replay buffer, and any files that a subclass has added
    ours, theirs = read_trainer_state(own), read_trainer_state(donor)
    has_same_env = all(ours["config"].get(key) == theirs["config"].get(key) for key in ("env", "env_config", "horizon"))
    write_state(folder, copied(spec, theirs, ours, trial, has_same_env))


def _completed(config: Config, seed: int) -> Config:
    config = with_chosen_teacher(config)
    if config.get("seed") is None:
        config = config | {"seed": seed}
    if isinstance(env := config.get("env"), str) and split_path(env)[0] == "__main__":
        # Workers have another __main__, so the object must travel in the name's place.
        config = config | {"env": getattr(sys.modules["__main__"], split_path(env)[1], env)}
    return config
