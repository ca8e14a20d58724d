"""Experiment files: a mapping from each experiment's name to its keys, which are those of `covey.fit` or RLlib's."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.cli import plain_file, typed_values
from covey.cli.document import Document, KeyPath, Unquoted, read_document
from covey.common import limits, secrets
from covey.common.arguments import whole_number
from covey.common.errors import ConfigError, CoveyError, OptionError
from covey.common.nested import Config
from covey.common.wording import brief, suggestion
from covey.compat.ray import tune
from covey.compat.ray.air.config import FailureConfig, RunConfig
from covey.compat.ray.rllib import names
from covey.compat.ray.rllib.class_paths import names_class
from covey.compat.ray.rllib.option_table import MODEL_KEYS, disagreement
from covey.compat.ray.rllib.policy_forms import SPEC_FIELDS
from covey.compat.ray.tune.resuming import launch_for
from covey.compat.ray.tune.translate import experiment_spec
from covey.compat.ray.tune.tune import merged_checkpoint_config
from covey.experiment.launch import Launch
from covey.experiment.plan import Plan
from covey.rl.agents.settings import SelfPlaySettings
from covey.search.spaces import is_grid
from covey.trials.results import SAMPLED_KEYS, TRAINED_KEYS

SPACES = (
    "choice",
    "uniform",
    "quniform",
    "loguniform",
    "qloguniform",
    "randint",
    "qrandint",
    "lograndint",
    "qlograndint",
    "randn",
    "qrandn",
)
_TUNE_KEYS = (
    "metric",
    "mode",
    "constraints",
    "num_samples",
    "num_seeds",
    "max_concurrent_trials",
    "time_budget_s",
    "reuse_actors",
)
_CHECKPOINT_KEYS = {
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_at_end": "checkpoint_at_end",
    "keep_checkpoints_num": "num_to_keep",
    "checkpoint_score_attr": "checkpoint_score_attribute",
}
KEYS = (
    *("run", "env", "config", "stop", "resources_per_trial", "restore", "storage_path", "local_dir"),
    *("max_failures", "fail_fast", "checkpoint_config", *_CHECKPOINT_KEYS, *_TUNE_KEYS),
    *("scheduler", "search_alg", "confirm"),
)
_TABLES = [names.options_of(name) for name in names.ALGORITHMS]
_OPTION_KEYS = {name: table.key_of(name) for table in _TABLES for name in (*table.keys, *table.paths)}
_GROUPS = {
    key: inner
    for table in _TABLES
    for key, inner in table.default_config().items()
    if table.merges(key) and key != "env_config"
}
_KNOWN_KEYS = frozenset(
    {*KEYS, *_OPTION_KEYS, *MODEL_KEYS, *SAMPLED_KEYS, *TRAINED_KEYS, "training_iteration", "episode_reward_mean"}
    | {*SPEC_FIELDS, *vars(SelfPlaySettings())}
    | {name for table in _TABLES for key in _GROUPS for name in table.default_config().get(key, ())}
)
# What stands under these keys is not covey's to interpret.
_USERS_OWN_KEYS = frozenset({"env_config", "eval_env_config", "custom_model_config", "options"})
# Under these keys, text is text even if it looks like a number.
_NAME_KEYS = frozenset(
    {
        *("run", "env", "restore", "storage_path", "local_dir", "metric", "checkpoint_score_attr", "action_mask_key"),
        *("input", "input_", "input_read_schema", "paths", "warm_start", "info_metrics"),
        *("prefill_from", "estimate_data"),
        *("policy_mapping_fn", "policies_to_train", "algorithm", "data", "columns", "info_keys", "time_budget"),
    }
)
_FRACTION_KEYS = re.compile(
    r"gamma|(gae_)?lambda_?|target_rate|tau|(\w+_)?epsilon|(\w+_)?prioritized_replay_(alpha|beta)"
)


@dataclass(frozen=True)
class Flags:
    """What the command line sets, in the place of what the file says."""

    storage_path: Path | str | None = None
    env: str | None = None
    stop: dict[str, float] = field(default_factory=dict)
    checkpoint_freq: int | None = None
    resume: bool = False


@dataclass(frozen=True)
class FileLaunch(Launch):
    confirm: dict[str, int] | None = None  # `top` and `num_seeds`

    @functools.cached_property
    def plan(self) -> Plan:
        plan = super().plan
        if self.confirm:
            plan.add("Then", "the best {top} are trained again on {num_seeds} new seeds".format(**self.confirm))
        return plan


def read_launches(path: Path, flags: Flags) -> list[FileLaunch]:
    """Every experiment in the file, checked."""
    if path.suffix == ".py":
        raise ConfigError(f"{path} is a Python file. Run it with python; covey tune takes YAML or JSON.")
    document = read_document(path)
    experiments = document.content
    secrets.note(experiments)
    if not isinstance(experiments, dict) or not experiments:
        raise document.error(
            "there is no experiment here. Begin with a name, and indent run, env and stop under it.", None
        )
    is_nameless = any(
        str(key).lower() in ("run", "env", "algorithm") and not isinstance(v, dict) for key, v in experiments.items()
    )
    launches = []
    for name, entry in ({path.stem: experiments} if is_nameless else experiments).items():
        root = () if is_nameless else (name,)
        if not isinstance(entry, dict):
            raise document.error(f"{name} must hold an experiment's keys; got {brief(entry)}.", document.line_of(root))
        if plain_file.is_plain(entry):
            entry = _Interpreter(document, root, entry).interpreted(entry, ())
            with _located(document, root):
                launches.append(_plain_launch(str(name), entry, flags))
                launches[-1].plan  # noqa: B018 (planning is what checks it)
            continue
        entry = _in_usual_case(_Interpreter(document, root, entry).interpreted(entry, ()))
        for key in entry:
            if key not in KEYS:
                hint = " It belongs under config." if key in _OPTION_KEYS else suggestion(key, KEYS)
                raise document.error(f"an experiment has no key {key!r}.{hint}", document.line_of((*root, key)))
        with _located(document, root):
            launches.append(_launch(str(name), entry, flags))
            launches[-1].plan  # noqa: B018 (planning is what checks it)
    return launches


@contextlib.contextmanager
def _located(document: Document, root: KeyPath) -> Iterator[None]:
    """Add the file and the line to an error: that of the key which it names, or else the experiment's."""
    try:
        yield
    except CoveyError as error:
        first_sentence = str(error).split(". ")[0]
        named = [getattr(error, "option", ""), first_sentence.split()[0], *re.findall(r"'([^']+)'", first_sentence)[:1]]
        lines = {
            _OPTION_KEYS.get(path[-1], str(path[-1]).lower()): line
            for path, line in reversed(document.lines.items())
            if path[: len(root)] == root and "env_config" not in path[:-1]
        }
        line = next(
            filter(None, (lines.get(_OPTION_KEYS.get(name, str(name).lower())) for name in named)),
            document.line_of(root),
        )
        error.args = document.error(str(error), line).args
        raise


class _Interpreter:
    """Turns one experiment's values into numbers, truths, text and search spaces, by the keys that they stand under."""

    def __init__(self, document: Document, root: KeyPath, entry: Config) -> None:
        self._document = document
        self._root = root
        trainable = next((value for key, value in entry.items() if _usual(key) == "run"), None)
        self._runs_algorithm = bool(names.known_name(str(trainable)))
        self._is_plain = plain_file.is_plain(entry)
        self._class_arguments: set[KeyPath] = set()  # the mappings whose keys go to a class of the user's

    def interpreted(self, value: Any, path: KeyPath, is_bound: bool = False) -> Any:
        """`is_bound` is true inside a range such as `uniform`, where only numbers can stand."""
        if isinstance(value, list):
            return [self.interpreted(item, (*path, at), is_bound) for at, item in enumerate(value)]
        if isinstance(value, dict):
            is_bound = is_bound or (len(value) == 1 and next(iter(value)) in (*SPACES[1:], "log_uniform", "integers"))
            if path[-1:] == ("policy_mapping_fn",) and names_class(value):
                self._class_arguments.add(path)
            value = {key: self.interpreted(item, (*path, key), is_bound) for key, item in value.items()}
        try:
            if isinstance(value, dict):
                return plain_file.as_range(value) if self._is_plain else _as_space(value)
            if isinstance(value, str) and is_bound:
                return _option(value, path)
            if isinstance(value, str):
                return self._scalar(value, path)
        except (ValueError, TypeError) as error:
            raise self._document.error(str(error), self._document.line_of((*self._root, *path))) from None
        return value

    def _scalar(self, value: str, path: KeyPath) -> typed_values.Scalar:
        text = str(value)
        is_quoted = not isinstance(value, Unquoted)
        keys = [key.lower() if self._is_plain else _usual(key) for key in path if isinstance(key, str)]
        if _USERS_OWN_KEYS.intersection(keys) or any(path[: len(own)] == own for own in self._class_arguments):
            return text if is_quoted else typed_values.users_own(text)
        if keys[:1] == ["config"] and not self._runs_algorithm:
            return _quoted_number(text) if is_quoted else typed_values.users_own(text)
        if keys[:1] == ["stop"]:
            return typed_values.stop_threshold(keys[-1], text.strip())
        if _NAME_KEYS.intersection(keys) and keys[:2] != ["env", "http"]:
            return text if is_quoted else typed_values.name(text)
        return _option(text, path)


def _option(text: str, path: KeyPath) -> typed_values.Scalar:
    is_step_of_schedule = len(path) > 2 and path[-1] == 0 and isinstance(path[-2], int)
    if any(_FRACTION_KEYS.fullmatch(str(_usual(key))) for key in path) and not is_step_of_schedule:
        return typed_values.fraction(text.strip())
    return typed_values.option(text.strip())


def _quoted_number(text: str) -> typed_values.Scalar:
    """Quoted text in the config of the user's own trainable. It stays text where leaving the quotes out is refused."""
    try:
        return typed_values.users_own(text)
    except ValueError:
        return text


def _usual(key: Any) -> Any:
    return key.lower() if isinstance(key, str) and key.lower() in _KNOWN_KEYS else key


def _in_usual_case(entry: Config) -> Config:
    """For covey's own words. A key that is there in two cases stays, and is refused as unknown."""

    def lowered(given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        renamed = {key if _usual(key) in given else _usual(key): value for key, value in given.items()}
        renamed = renamed if len(renamed) == len(given) else given
        return {key: lowered(value) if key in (*_GROUPS, "self_play") else value for key, value in renamed.items()}

    entry = dict(lowered(entry))
    if isinstance(entry.get("mode"), str):
        entry["mode"] = entry["mode"].lower()
    if names.known_name(str(entry.get("run"))):  # the keys of another trainable are its own
        entry |= {key: lowered(entry[key]) for key in ("config", "stop") if key in entry}
    return entry


def _as_space(mapping: Config) -> Any:
    if is_grid(mapping) and len(mapping) == 1:
        return tune.grid_search(mapping["grid_search"])
    name, arguments = next(iter(mapping.items()), ("", ()))
    if name == "sample_from":
        raise ConfigError("sample_from needs a function, and a file holds no code. Use it from Python.")
    if len(mapping) != 1 or name not in SPACES:
        return mapping
    make = getattr(tune, name)
    try:
        if name == "choice":
            return make(arguments)
        return make(**arguments) if isinstance(arguments, dict) else make(*arguments)
    except TypeError:
        parameters = make.__code__.co_varnames[: make.__code__.co_argcount]
        raise ConfigError(
            f"{name} takes [{', '.join(n for n in parameters if n != 'base')}]; got {brief(arguments)}."
        ) from None


def _plain_launch(name: str, given: Config, flags: Flags) -> FileLaunch:
    entry = plain_file.known_keys(given, plain_file.KEYS, "an experiment with an algorithm")
    if flags.checkpoint_freq is not None or flags.stop.keys() - {"steps"}:
        raise ConfigError("An experiment with an algorithm takes no --checkpoint-freq, and only --stop steps=N.")
    from_flags = {"env": flags.env, "storage_path": flags.storage_path, **flags.stop}
    entry |= {key: value for key, value in from_flags.items() if value is not None}
    launch = plain_file.plain_launch(name, entry, flags.resume)
    return FileLaunch(launch.spec, launch.folder, launch.resumption, _confirm_settings(entry.get("confirm")))


def _launch(name: str, entry: Config, flags: Flags) -> FileLaunch:
    if not entry.get("run"):
        raise ConfigError(f"{name} does not say what to run. Add `run: PPO`.")
    config = entry.get("config") or {}
    if not isinstance(config, dict):
        raise ConfigError(f"config must be a mapping of options; got {brief(config)}.")
    if "env" in entry and "env" in config and config["env"] != entry["env"]:
        raise disagreement("config's env", config["env"], "env", entry["env"])
    if env := flags.env or entry.get("env"):
        config = config | {"env": env}
    for key in ("checkpoint_config", "stop"):
        if not isinstance(entry.get(key) or {}, dict):
            raise ConfigError(f"{key} must be a mapping; got {brief(entry[key])}.")
    checkpoints = merged_checkpoint_config(
        entry.get("checkpoint_config"), {n: entry.get(k) for k, n in _CHECKPOINT_KEYS.items()}
    )
    if flags.checkpoint_freq is not None:
        checkpoints = dataclasses.replace(checkpoints, checkpoint_frequency=flags.checkpoint_freq)
    folders = {key: str(entry[key]) for key in ("storage_path", "local_dir") if entry.get(key) is not None}
    run = RunConfig(
        name,
        stop=flags.stop or entry.get("stop"),
        checkpoint_config=checkpoints,
        failure_config=FailureConfig(entry.get("max_failures", 0), entry.get("fail_fast", False)),
        **({"storage_path": flags.storage_path} if flags.storage_path else folders),
    )
    trainable = str(entry["run"])
    if (resources := entry.get("resources_per_trial")) is not None:
        trainable = tune.with_resources(trainable, resources)  # type: ignore[assignment]
    search = tune.TuneConfig(
        scheduler=_chooser("scheduler", entry.get("scheduler"), tune.create_scheduler),
        search_alg=_chooser("search_alg", entry.get("search_alg"), tune.create_searcher),
        **{key: entry[key] for key in _TUNE_KEYS if key in entry},
    )
    spec = experiment_spec(trainable, config, search, run, "resources_per_trial", entry.get("restore"))
    if entry.get("confirm") and not spec.ranking:
        raise ConfigError("confirm trains the best trials again, so it needs a metric and a mode.")
    launch = launch_for(spec, flags.resume and "AUTO")
    return FileLaunch(launch.spec, launch.folder, launch.resumption, _confirm_settings(entry.get("confirm")))


def _chooser(key: str, given: Any, create: Callable[..., Any]) -> Any:
    if given is None or isinstance(given, str):
        return given
    if not isinstance(given, dict) or "type" not in given:
        example = "asha, grace_period: 5" if key == "scheduler" else "optuna, seed: 1"
        raise ConfigError(f"{key} must be a name, or a mapping such as {{type: {example}}}; got {brief(given)}.")
    try:
        return create(given["type"], **{str(name): value for name, value in given.items() if name != "type"})
    except ConfigError as error:
        raise OptionError(str(error), key) from None


def _confirm_settings(given: Any) -> dict[str, int] | None:
    if given is None or given is False:
        return None
    settings = {"top": 3, "num_seeds": 5} | ({} if given is True else given if isinstance(given, dict) else {"": 0})
    if len(settings) > 2:
        raise ConfigError(f"confirm must be true, or a mapping with top and num_seeds; got {brief(given)}.")
    least, most = {"top": 1, "num_seeds": 2}, {"top": limits.TRIALS, "num_seeds": limits.SEEDS}
    return {name: whole_number(f"confirm: {name}", value, least[name], most[name]) for name, value in settings.items()}
