"""The bodies of requests and of answers."""

import json
import math
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from covey.common import limits
from covey.common.wording import brief, listed

PROTOCOL = 1
# The status of each error. Clients tell errors apart by these names.
STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "unknown_path": 404,
    "unknown_episode": 404,
    "wrong_method": 405,
    "wrong_step": 409,
    "stopped": 410,
    "too_large": 413,
    "not_json": 415,
    "bad_value": 422,
    "too_many_episodes": 429,
    "server_error": 500,
}


class Answer(NamedTuple):
    status: int
    body: bytes


def answer(content: dict[str, Any], status: int = 200) -> Answer:
    return Answer(status, json.dumps(content, allow_nan=False, default=lambda array: array.tolist()).encode())


def refusal(error: str, message: str) -> Answer:
    return answer({"error": error, "message": message}, STATUSES[error])


class RefusedError(Exception):
    def __init__(self, error: str, message: str) -> None:
        self.answer = refusal(error, message)


class Request(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")  # a misspelt `terminated` must not pass for False


class Start(Request):
    observation: Any
    info: dict[str, Any] = {}


class Step(Request):
    episode: str
    step: int
    reward: float | None  # JavaScript writes NaN as null, and either costs the episode
    observation: Any = None
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = {}
    duration: float | None = None


class Abandon(Request):
    episode: str


Kind = TypeVar("Kind", bound=Request)


def parsed(kind: type[Kind], body: bytes) -> Kind:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
    field = brief(problem["loc"][0]) if problem["loc"] else "The body"
    fields = listed(kind.model_fields, most=len(kind.model_fields))
    raise RefusedError("bad_request", f"{field}: {problem['msg']}. Send a JSON object with the fields {fields}.")


def bad_value_in(request: Start | Step) -> str:
    """What is wrong with its values, or nothing. Only the policy can tell whether an observation fits."""
    if isinstance(request, Start):
        return _bad_number(request.info, "info")
    if request.observation is None and not request.terminated:
        return "observation is missing, which only a terminated episode's may be"
    if "duration" in request.model_fields_set and (problem := _bad_number(request.duration, "duration")):
        return problem
    if (request.duration or 0) < 0:
        return f"duration is {request.duration:g}, but time cannot run backwards"
    return _bad_number(request.reward, "reward") or _bad_number(request.info, "info")


def _bad_number(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return next(filter(None, (_bad_number(item, f"{name}[{brief(key)}]") for key, item in items)), "")
    if value is None:
        return f"{name} is null, which is how some languages write NaN"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{name} is {value}"
    if isinstance(value, int | float) and abs(value) > limits.CLIENT_NUMBER:
        return f"the size of {name} is over the limit of {limits.CLIENT_NUMBER:g}"
    return ""
