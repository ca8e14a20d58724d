"""The names of `covey.algorithms` and `covey.fit`, as a dialect that experiments can be written in."""

import contextlib
import dataclasses
import re

from covey.algorithms import Algorithm, CustomAlgorithm
from covey.algorithms.base import Job, config_of
from covey.common.errors import ConfigError, CoveyError, OptionError
from covey.common.nested import Config, merged
from covey.common.wording import listed
from covey.experiment.protocol import TrialKind
from covey.report.text import RESULT_KEYS
from covey.rl.checkpoint import KEPT_NETWORK
from covey.rl.settings import Settings
from covey.trials.catalogue import ALGORITHMS
from covey.trials.dialect import ADJUSTABLE, Dialect
from covey.trials.kind import algorithm_kind
from covey.trials.plain_settings import from_data, require_sound_class, setting_names
from covey.trials.preview import Preview

PLANNED_STEPS = "planned_steps"  # the run's `steps`, which some defaults follow from
RAMP_SHARE = 0.25  # of those, over which constraints tighten
ITERATION_STEPS = "min_sample_timesteps_per_iteration"
# A config has these beside the algorithm's settings.
_OF_RUN = frozenset(
    {
        *("env", "env_config", "horizon", "seed", "num_workers", "warm_start", "multiagent", "info_metrics"),
        *("evaluation_interval", "evaluation_duration", "evaluation_config", "evaluation_same_episodes"),
        *("evaluation_num_workers", "num_gpus", "constraints", PLANNED_STEPS, ITERATION_STEPS),
        *("correct", "correct_scale", "estimate_interval", KEPT_NETWORK),
    }
)
NETWORK_SETTINGS = frozenset(
    {
        *("network", "frames", "normalize_observations", "memory", "memory_cell", "dueling", "atoms", "batch_norm"),
        *("keep_fields", "drop_fields", "embed_grids"),
    }
)
# The settings that decide which weights there are, or what a checkpoint holds for each step.
_SHAPING = NETWORK_SETTINGS | {"extra_loss", "info_keys", "data"}

_STATISTICS = {
    "vf_loss": "value_loss",
    "vf_explained_var": "explained_variance",
    "grad_gnorm": "gradient_norm",
    "cur_lr": "learning_rate",
    "cur_clip_param": "clip",
    "cur_epsilon": "epsilon",
    "entropy_coeff": "entropy_weight",
    "alpha_value": "temperature",
    "alpha_loss": "temperature_loss",
}
_OF_UNUSED_OPTIONS = "vf_loss_unclipped", "vf_clipped_share", "cur_kl_coeff", "log_alpha_value"
# For messages: what the settings' own names are called here, besides those that an algorithm lists.
_WORDS = {
    **{key: name for name, key in RESULT_KEYS.items()},
    "evaluation/episode_reward_mean": "evaluation return",
    "evaluation/episode_len_mean": "evaluation length",
    "num_workers": "workers",
    "num_envs_per_worker": "envs",
    "num_gpus": "gpus",
    "num_samples": "trials",
    "fcnet_hiddens": "network",
    "actor_hiddens": "network",
    "critic_hiddens": "network",
    "fcnet_activation": "the network's activation",
    "observation_filter": "normalize_observations",
    "framestack": "frames",
    "input_read_schema": "columns",
    "lstm_cell_size": "memory",
    "use_lstm": "memory",
    "critic_lr": "learning_rate",
    "policy_mapping_fn": "Agents.policies",
    "centralized_critic": "central_critic",
    "evaluation_config's env_config": "eval_env_config",
    "environment(horizon=...)": "the argument horizon",
    "a longer evaluation_interval, or evaluating in parallel,": "a larger evaluate_every",
    "more envs per worker": "more envs",
    "Resume with the one that it began with": "Keep its Search, and set the interval above if steps has changed",
    "results.confirm()": "run.confirm()",
    "resume='AUTO'": "resume=True",
}


def result_key(name: str) -> str:
    """The key in a trial's results for a name such as "steps" or "return"."""
    return RESULT_KEYS.get(name, name)


class PlainDialect(Dialect):
    def __init__(self, algorithm_class: type[Algorithm]) -> None:
        require_sound_class(algorithm_class)
        super().__init__(algorithm_class._algorithm_spec())
        self._class, self._names = algorithm_class, setting_names(algorithm_class)
        if taken := [name for name in self._names if name in _OF_RUN]:
            raise ConfigError(f"{listed(taken)} belongs to the run. Give {algorithm_class.__name__}'s another name.")
        if issubclass(algorithm_class, CustomAlgorithm) and self.spec.name in ALGORITHMS:
            raise ConfigError(f"Stored runs go by an algorithm's name, and {self.spec.name} is taken. Rename yours.")
        self.statistic_names = {key: (name,) for key, name in _STATISTICS.items()} | dict.fromkeys(
            _OF_UNUSED_OPTIONS, ()
        )
        self.adjustable = ADJUSTABLE | {PLANNED_STEPS, ITERATION_STEPS}
        self.immutable = _SHAPING
        # An ordinary word, such as "capacity", may stand in a message for something else.
        paths = {path.rpartition("/")[2]: name for name, path in algorithm_class._paths.items()}
        self._words = _WORDS | {key: name for key, name in paths.items() if "_" in key or key == "lr"}

    def algorithm(self, config: Config) -> Algorithm:
        """The one that a trial with this config trains."""
        return from_data(self._class, {name: config[name] for name in self._names if name in config})

    def translated(self, config: Config) -> Config:
        job = Job(config[PLANNED_STEPS], config["num_workers"], config.get("warm_start") is not None)
        of_run = {key: value for key, value in config.items() if key not in (*self._names, PLANNED_STEPS)}
        if self.spec.defaults.learns_from_data and job.workers == 1:
            of_run["num_workers"] = 0  # or the default would be reported as a setting without effect
        if config.get("constraints"):
            of_run["constraint_ramp_steps"] = max(1, int(RAMP_SHARE * job.steps))
        kept_network = of_run.pop(KEPT_NETWORK, {})
        return merged(config_of(self.algorithm(config), job), kept_network) | of_run

    def settings(self, config: Config) -> tuple[Settings, list[str]]:
        try:
            settings, notices = super().settings(config)
        except OptionError as error:
            raise OptionError(self.reworded(str(error)), self._words.get(error.option, error.option)) from None
        if settings.info_keys and not (settings.extra_loss or issubclass(self._class, CustomAlgorithm)):
            notices.append("info_keys has no effect, since there is no extra_loss.")
        return settings, notices

    def essentials(self, space: Config) -> Config:
        """A setting at None counts as left out, which it is in a run from before it was added."""
        return {key: value for key, value in space.items() if not (key in self._names and value is None)}

    def with_possible_envs(self, config: Config, preview: Preview) -> Config:
        """The default number of `envs` gives way to an env that allows one instance. Any other is refused later."""
        if config.get("envs") == self._class.envs > 1 and config.get("env") is not None:
            with contextlib.suppress(CoveyError):  # the plan says what is wrong
                if preview.allows_one_instance(self.settings(config)[0]):
                    return config | {"envs": 1}
        return config

    def asked_for(self, request: str) -> str:
        return ""  # Ray's trials reserve CPUs, and the plan tells its users what became of that

    def reworded(self, text: str) -> str:
        """Words within quotes, or within a path, are the user's own."""
        names = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True)))
        return re.sub(rf"(?<![\w'\"/\\.-])({names})(?![\w'\"/\\-]|\.\w)", lambda match: self._words[match[1]], text)


def kind_of(algorithm_class: type[Algorithm]) -> TrialKind:
    dialect, preview = PlainDialect(algorithm_class), Preview()
    kind = algorithm_kind(dialect, preview)
    return dataclasses.replace(
        kind,
        complete=lambda config, seed: dialect.with_possible_envs(kind.complete(config, seed), preview),
        algorithm_class=algorithm_class,
        is_built_in=not issubclass(algorithm_class, CustomAlgorithm),
        columns=dict(kind.columns) | {"episode_reward_mean": "return"},
        imports=lambda space: kind.imports(space | _as_users_code(algorithm_class)),
    )


def _as_users_code(algorithm_class: type[Algorithm]) -> Config:
    """An entry for a config, if a command has to import the class."""
    return {} if algorithm_class.__module__.startswith("covey.") else {"algorithm": algorithm_class}
