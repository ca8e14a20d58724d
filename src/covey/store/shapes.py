"""What each stored JSON file must hold. This loads pydantic, so import it only to read one."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from annotated_types import Ge, Len
from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from covey.store import values
from covey.store.files import DamagedError


def _decodable(stored: Any) -> Any:
    try:
        values.decode(stored)
    except (LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"it is no stored value ({error!r})") from None
    return stored


def _a_config(stored: Any) -> Any:
    if not isinstance(values.decode(_decodable(stored)), dict):
        raise ValueError("it is no config")
    return stored


Whole = Annotated[int, Ge(0)]
Count = Annotated[int, Ge(1)]
Mode = Literal["max", "min"]
Value = Annotated[Any, AfterValidator(_decodable)]
Config = Annotated[dict[str, Any], AfterValidator(_a_config)]


def _shape(name: str, /, **fields: Any) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]


_NAMED: Any = _shape("Chooser", type=Value)
_CHOOSER: Any = Annotated[_NAMED, AfterValidator(_a_config)] | None
_LEADER: Any = _shape("Leader", trial_id=str, score=float, parameters=Config)
_SETTINGS = _shape(
    "Settings",
    trainable=str,
    space=Config,
    search_seed=Whole,
    num_samples=int,
    total=Count | None,
    metric=str | None,
    mode=Mode | None,
    ranking=Annotated[list[str], Len(2, 2)] | None,
    thresholds=dict[str, float],
    stoppers=list[str],
    constraints=NotRequired[list[str]],
    imports=NotRequired[list[str] | None],
    time_budget_seconds=float | None,
    most_at_once=Count | None,
    max_failures=int,
    fail_fast=bool,
    reuse_processes=bool,
    resources=Value,
    start_from=str | None,
    checkpoints=_shape(
        "Checkpoints",
        frequency=Whole,
        keep=Count | None,
        score_key=str | None,
        score_mode=Mode,
        recovery_seconds=float | bool | None,
        order_is_open=NotRequired[bool],
        by_age=NotRequired[bool],
    ),
    uploads=NotRequired[
        _shape("Uploads", period_seconds=float, on_checkpoint=bool, patience_seconds=float, with_artifacts=bool)
    ],
    limits=NotRequired[dict[str, float]],
    num_seeds=NotRequired[Count],
    constant_grid=NotRequired[bool],
    most_open=NotRequired[Count | None],
    opens_in_batches=NotRequired[bool],
    points=NotRequired[list[Config]],
    scheduler=NotRequired[_CHOOSER],
    searcher=NotRequired[_CHOOSER],
    leaders=NotRequired[list[_LEADER]],
    kept_defaults=NotRequired[dict[str, Any]],
    is_built_in=NotRequired[bool],
    fingerprints=NotRequired[dict[str, str]],
    files=NotRequired[dict[str, str]],
    spellings=NotRequired[_shape("Spellings", keys=dict[str, str], written=dict[str, str])],
)
_TRIAL_EVENTS: dict[str, dict[str, Any]] = {
    "trial_created": {
        **dict.fromkeys(("id", "name", "folder"), str),
        **dict.fromkeys(("config", "parameters"), Config),
        "group": NotRequired[Whole],
    },
    "trial_started": {"iteration": Whole, "cpus": float, "node": NotRequired[str]},
    "checkpoint_saved": {
        "merit": NotRequired[list[float]],
        "folder": str,
        "iteration": Whole,
        "score": float | None,
        **dict.fromkeys(("is_recovery", "is_complete"), bool | int),
    },
    "checkpoint_dropped": {"folder": str},
    "trial_failed": {"counts": bool, "guard": bool},
    "trial_ended": {
        "status": Literal["TERMINATED", "ERROR", "INTERRUPTED"],
        "reason": str,
        "failure": _shape("Failure", kind=str, message=str, details=str) | None,
        "is_complete": bool | int,
        "by_scheduler": NotRequired[bool],
        "iteration": NotRequired[Whole],
    },
    "trial_judged": {"at": float, "value": float, "shortfall": NotRequired[float]},
    "trial_exploited": {
        **dict.fromkeys(("iteration", "origin"), Whole),
        **dict.fromkeys(("donor", "donor_iteration"), NotRequired[Whole]),
        **dict.fromkeys(("config", "parameters"), Config),
        "at": float,
        "folder": NotRequired[str],
    },
    "trial_reopened": {"failures": NotRequired[Whole]},
    "trial_paused": {},
    "exploit_skipped": {},
}
_EVENTS: dict[str, dict[str, Any]] = {
    "run_started": {"settings": _SETTINGS},
    "run_ended_by_rule": {"reason": str},
    "suggested": {"group": Whole, "values": Config, "options": dict[str, Whole]},
    "searcher_primed": {"earlier": list[_shape("Evaluated", values=Config, score=float | None, terms=Config | None)]},  # type: ignore[misc]
    "searcher_told": {"group": Whole, "value": float | None},
    **{event: {"trial": Whole, **fields} for event, fields in _TRIAL_EVENTS.items()},
}
_ARRAYS = dict[str, np.ndarray]
_EPISODES = list[Annotated[list[Any], Len(3, 4)]]
_GENERATOR = _shape("Generator", bit_generator=Literal["PCG64"], state=_shape("Words", state=int, inc=int))
_EVALUATOR: Any = _shape("Evaluator", env=Any)
_WORKER: Any = _shape(
    "Worker", rng=_GENERATOR, globals=np.ndarray, uses_globals=Any, restarts=Whole, slots=list[dict[str, Any]]
)
_POLICY: Any = _shape(
    "Policy",
    learner=_shape("Learner", weights=_ARRAYS, adam_first=_ARRAYS, adam_second=_ARRAYS, adam_steps=Whole | list[Whole]),
    exploration=dict[str, float],
    filter=np.ndarray,
    rng=_GENERATOR,
    steps_trained=Whole,
    held_until=NotRequired[Whole],
    kl_coeff=NotRequired[float],
    reward_scale=NotRequired[_shape("RewardScale", moments=np.ndarray, carried=np.ndarray)],
)
_FRAGMENT: Any = _shape(
    "Fragment",
    **dict.fromkeys(
        ("records", "rewards", "endings", "spans", "truncated_observations", "last_observations"), np.ndarray
    ),
    moments=Any,
)
_PENDING: Any = _shape("Pending", fragments=dict[str, list[_FRAGMENT]], steps=Whole)
_VERSION: Any = _shape("Version", iteration=Whole, weights=_ARRAYS, filter=np.ndarray, exploration=list[float])
_FIELDS: dict[str, dict[str, Any]] = {
    "header": {"created": float, "name": str, "id": str, "settings": _SETTINGS, "horizon": NotRequired[float | None]},
    "manifest": {
        "iteration": Whole,
        "seconds": float,
        "sha256": dict[str, str],
        "bytes": NotRequired[dict[str, Whole]],
        **dict.fromkeys(("totals", "metrics"), NotRequired[dict[str, float | int | bool]]),
        "returned": NotRequired[str],
    },
    "algorithm": {
        "algorithm": str,
        "config": Annotated[_shape("Options", model=Value), AfterValidator(_a_config)],
        "policies": dict[str, _POLICY],
        "counters": dict[
            Literal["iterations", "batches", "env_steps", "agent_steps", "episodes", "evaluations", "restarts"], Whole
        ],
        "seats": NotRequired[dict[str, dict[str, Whole]]],
        **dict.fromkeys(("trained", "scripts"), NotRequired[list[str]]),
        "self_play": NotRequired[_shape("SelfPlay", versions=list[_VERSION], scores=dict[str, Any])],
        "pending": NotRequired[list[_PENDING]],
        "policy_changes": NotRequired[Config],
        "recent_episodes": _EPISODES,
        "last_evaluation": _EPISODES | None,
        "workers": _shape("Workers", sampling=NotRequired[list[_WORKER]], evaluation=NotRequired[list[_EVALUATOR]]),
        "kept_defaults": dict[str, Any],
    },
    "entry": {"event": str, "time": float},
    **{event: {"time": float, **fields} for event, fields in _EVENTS.items()},
}


@functools.cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    shape = _shape(kind, **_FIELDS[kind])
    shape.__pydantic_config__ = ConfigDict(strict=True, extra="allow", arbitrary_types_allowed=True)
    return TypeAdapter(shape)


def require_shape(kind: str, content: Any, where: Path | str) -> None:
    try:
        _adapter(kind).validate_python(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "/".join(map(str, problem["loc"]))
        raise DamagedError(f"{where} is damaged: its {place} is not as covey writes it ({problem['msg']}).") from None


def require_entry(entry: dict[str, Any], where: str) -> None:
    event = entry.get("event")
    require_shape(event if isinstance(event, str) and event in _EVENTS else "entry", entry, where)
