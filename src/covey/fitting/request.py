"""What `covey.fit` is asked to do, checked and turned into an experiment."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey import nn
from covey.algorithms import BC, Algorithm
from covey.algorithms.off_policy import OffPolicyAlgorithm
from covey.common.arguments import whole_number
from covey.common.errors import ConfigError, OptionError
from covey.common.measures import parse_measure
from covey.common.nested import Config, copy_containers
from covey.common.wording import brief
from covey.envs.http.env import HTTP_ENV, HttpEnv, env_config_of
from covey.evaluation.goal import Goal, asked_goal
from covey.experiment.launch import Launch
from covey.experiment.reopening import Resumption
from covey.experiment.spec import ExperimentSpec, search_seed_for
from covey.fitting import http_request
from covey.fitting.kept_network import with_kept_network
from covey.fitting.options import Agents, Search, agents_config
from covey.fitting.searching import STEPS, scheduler_interval, search_fields
from covey.report.evaluation import LENGTH, RETURN
from covey.rl.checkpoint import loaded_network_code
from covey.search.constraints import EVALUATION
from covey.search.stoppers import Stopper
from covey.search.stopping import StopRules
from covey.search.variants import variables
from covey.store import values
from covey.store.experiment import StoredExperiment, earlier_runs
from covey.store.files import safe_name
from covey.store.remote import storage_folder
from covey.trials.correcting import measured_scale
from covey.trials.plain_dialect import ITERATION_STEPS, PLANNED_STEPS, PlainDialect, kind_of, result_key
from covey.trials.plain_settings import as_data
from covey.trials.resuming import resumed

FEWEST_ITERATION_STEPS, MOST_ITERATIONS = 1000, 1000
USUAL_ESTIMATES = 4  # in a search on a log
USUAL_EVALUATIONS = 25  # in a run with constraints


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `covey.fit` that an experiment file can give too."""

    algorithm: Algorithm
    steps: int
    env: Any = None
    seed: int | None = None
    env_config: Mapping[str, Any] | None = None
    horizon: int | None = None
    workers: int = 1
    gpus: float = 0
    evaluate_every: int | None = None
    evaluation_episodes: int | None = None
    eval_env_config: Mapping[str, Any] | None = None
    metric: str | None = None
    mode: str | None = None
    constraints: Sequence[str] | str = ()
    measures: Sequence[str] = ()
    search: Search | None = None
    agents: Agents | None = None
    warm_start: Any = None
    correct: Any = None
    name: str | None = None
    storage_path: str | os.PathLike[str] | None = None
    resume: bool = False


def launch_for(request: Request, stoppers: Sequence[Stopper] = ()) -> Launch:
    _require_kinds(request)
    if isinstance(request.env, HttpEnv):
        http_request.require_no_own_env(request.algorithm, request.evaluate_every, request.env_config)
        request = dataclasses.replace(request, env=HTTP_ENV, env_config=env_config_of(request.env))
        spec = http_request.adapted(_spec_for(request, stoppers))
    else:
        spec = _spec_for(request, stoppers)
    if request.correct is not None:
        spec = _with_correction(spec, request)
    if not request.resume:
        return Launch(spec)
    try:
        return resumed(spec, Resumption(errored=True), may_start_anew=True)
    except ConfigError as error:
        raise ConfigError(spec.kind.reworded(str(error))) from None


def _spec_for(request: Request, stoppers: Sequence[Stopper]) -> ExperimentSpec:
    steps = whole_number("steps", request.steps, 1)
    kind, goal = kind_of(type(request.algorithm)), _checked_goal(request)
    constraints = list(map(str, goal.constraints))
    can_play = request.env not in (None, HTTP_ENV)
    if constraints and request.evaluate_every is None and can_play and not _is_self_play(request):
        # A limit is for the policy as it will be deployed, which only an evaluation shows.
        request = dataclasses.replace(request, evaluate_every=max(FEWEST_ITERATION_STEPS, steps // USUAL_EVALUATIONS))
    estimates = _estimate_config(request, steps)
    if estimates:
        request = dataclasses.replace(request, evaluate_every=None)
    space = copy_containers(as_data(request.algorithm) | _run_config(request, steps) | estimates)
    if constraints:
        space["constraints"] = constraints
    _require_loadable(request.algorithm.network, space["network"])
    space = with_kept_network(request.algorithm, space)
    if _learns_from_data(request.algorithm):
        kind, _ = kind.for_space(kind, space | {"input": True})
    kind, space = kind.for_space(kind, space)
    seed = search_seed_for(request.seed)
    goal_fields = _goal_fields(request, goal)
    return ExperimentSpec(
        kind,
        space,
        storage_folder(request.storage_path),
        seed,
        None if request.name is None else str(request.name),
        stop=StopRules({STEPS: steps}, tuple(stoppers)),
        judges_checkpoints=bool(constraints) and goal_fields.get("metric", "").startswith(EVALUATION),
        **goal_fields,
        **search_fields(request.search or Search(), space, kind, steps, seed),
    )


def _with_correction(spec: ExperimentSpec, request: Request) -> ExperimentSpec:
    """All trials share the scale that is measured in the first one's env."""
    options = {"correct": request.correct, "correct_scale": [1.0], "warm_start_critic_steps": 0}
    settings, _ = PlainDialect(type(request.algorithm)).settings(spec.variant(0).config | options)
    scale = _stored_scale(spec, request.correct) if request.resume else None
    options["correct_scale"] = scale or measured_scale(settings.find_env(), request.correct)
    return dataclasses.replace(spec, space=spec.space | options)


def _stored_scale(spec: ExperimentSpec, rule: Any) -> list[float] | None:
    """That of an earlier run of this rule and env, since an env that ignores its seed would measure differently."""
    wanted = values.encode({"correct": rule} | {key: spec.space[key] for key in ("env", "env_config", "horizon")})
    for folder in earlier_runs(spec.storage, safe_name(spec.name or spec.kind.name, 100), is_dated=not spec.name):
        space = StoredExperiment(folder).settings["space"]
        if all(space.get(key) == value for key, value in wanted.items()):
            return list(space["correct_scale"])
    return None


def _learns_from_data(algorithm: Algorithm) -> bool:
    """Whether it takes no steps in an env."""
    return getattr(algorithm, "data", None) is not None and not isinstance(algorithm, OffPolicyAlgorithm)


def _require_kinds(request: Request) -> None:
    algorithm = request.algorithm
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        raise ConfigError(f"covey.fit takes an algorithm with its settings. Write {algorithm.__name__}().")
    if not isinstance(algorithm, Algorithm):
        raise ConfigError(
            f"covey.fit takes one of covey.algorithms, as in covey.algorithms.PPO(); got {brief(algorithm)}. The "
            "classes covey.PPO and covey.PPOConfig are RLlib's, and go with covey.tune."
        )
    for name, wanted in (("search", Search), ("agents", Agents), ("env_config", Mapping), ("eval_env_config", Mapping)):
        given = getattr(request, name)
        if given is not None and not isinstance(given, wanted):
            what = "dict" if wanted is Mapping else f"covey.{wanted.__name__}"
            raise OptionError(f"{name} must be a {what}; got {brief(given)}.", name)
    if request.env is None and isinstance(algorithm, OffPolicyAlgorithm) and algorithm.data is not None:
        raise OptionError(
            f"{type(algorithm).__name__} starts from its data and goes on in an env, but there is none. Give one, or "
            "learn from the log alone with IQL or CQL.",
            "env",
        )
    if request.env is None and not _learns_from_data(algorithm):
        raise OptionError("There is no env. Give a Gymnasium id, an env's class, or a function that makes one.", "env")


def _require_loadable(given: object, as_stored: object) -> None:
    """A checkpoint holds only the names of a network's code, which must be enough to find it again."""
    if isinstance(given, nn.Module):  # the plan says what is wrong with an instance
        return
    for code in values.code_in(values.encode(as_stored)):
        try:
            loaded_network_code(code)
        except ConfigError:
            raise OptionError(
                f"network holds {code}, which a loaded policy could not find again by its name. Define classes and "
                "functions at the top level of a module, script or notebook, and give them plain values as options.",
                "network",
            ) from None


def _run_config(request: Request, steps: int) -> Config:
    config: Config = {
        "env": request.env,
        "env_config": dict(request.env_config or {}),
        "horizon": request.horizon,
        "seed": request.seed,
        "num_workers": whole_number("workers", request.workers, 1),
        "num_gpus": request.gpus,
        "warm_start": request.warm_start,
        PLANNED_STEPS: steps,
        ITERATION_STEPS: max(min(FEWEST_ITERATION_STEPS, steps), steps // MOST_ITERATIONS),
    }
    if request.measures:
        config["info_metrics"] = checked_measures(request.measures)
    if request.agents is not None:
        config["multiagent"] = agents_config(request.agents)
    return config | _evaluation_config(request, steps)


def checked_measures(measures: Sequence[str] | str) -> list[str]:
    names = [measures] if isinstance(measures, str) else list(measures)
    for name in names:
        _require_measure(name, "measures")
    return names


def _require_measure(name: str, option: str) -> None:
    if not (isinstance(name, str) and parse_measure(name)):
        raise OptionError(
            f"{name!r} does not say how the values of an episode's steps become one. For a number in the env's info, "
            f"write sum({name}), mean({name}), max({name}), min({name}) or last({name}).",
            option,
        )


def _evaluation_config(request: Request, steps: int) -> Config:
    """Every iteration ends with an evaluation, so that the last weights have one too."""
    if request.evaluate_every is None:
        for name in ("evaluation_episodes", "eval_env_config"):
            if getattr(request, name) is not None:
                raise OptionError(f"{name} needs evaluate_every, the steps between two evaluations.", name)
        return {}
    episodes = 20 if request.evaluation_episodes is None else request.evaluation_episodes
    config: Config = {
        ITERATION_STEPS: min(whole_number("evaluate_every", request.evaluate_every, 1), steps),
        "evaluation_interval": 1,
        "evaluation_duration": whole_number("evaluation_episodes", episodes, 1),
        "evaluation_same_episodes": True,
        "evaluation_config": {"explore": False},
    }
    if request.eval_env_config:
        config["evaluation_config"]["env_config"] = dict(request.eval_env_config)
    if request.workers > 1:
        config["evaluation_num_workers"] = request.workers
    return config


def _estimate_config(request: Request, steps: int) -> Config:
    """Where no env judges what is learned from a log, estimates do. A search needs them, unless it only imitates."""
    algorithm, search = request.algorithm, request.search or Search()
    if not _learns_from_data(algorithm):
        return {}
    if request.evaluate_every is None:
        is_search = any(variables(as_data(algorithm))) or search.seeds != 1
        if type(algorithm) is BC or not is_search or request.agents is not None or request.metric is not None:
            return {}
        every = scheduler_interval(search, steps) if search.scheduler else math.ceil(steps / USUAL_ESTIMATES)
    elif request.env is None:
        every = whole_number("evaluate_every", request.evaluate_every, 1)
    else:
        return {}
    for name in ("evaluation_episodes", "eval_env_config", "metric"):
        if getattr(request, name) is not None:
            raise OptionError(f"{name} needs an env to play, and evaluate_every.", name)
    return {ITERATION_STEPS: min(every, steps), "estimate_interval": 1}


def _is_self_play(request: Request) -> bool:
    return request.agents is not None and request.agents.self_play


def _checked_goal(request: Request) -> Goal:
    goal = asked_goal(request.metric, request.mode, request.constraints)
    for name in goal.names:
        if name not in (RETURN, LENGTH):
            _require_measure(name, "metric" if name == goal.metric else "constraints")
    return goal


def _goal_fields(request: Request, goal: Goal) -> dict[str, Any]:
    """Without a metric or an evaluation, the kind of run says what ranks its trials."""
    constraints = [str(dataclasses.replace(rule, name=result_key(rule.name))) for rule in goal.constraints]
    if goal.metric is None and (_is_self_play(request) or request.evaluate_every is None):
        return {"constraints": constraints}
    stage = "" if request.evaluate_every is None else EVALUATION
    return {"metric": stage + result_key(goal.metric or RETURN), "mode": goal.mode, "constraints": constraints}
