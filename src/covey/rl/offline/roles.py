"""The roles that a table's columns have: their names, their usual headings, and how a user gives them."""

import ast
import csv
import functools
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief, listed, suggestion

Schema = Mapping[str, str | list[str] | None]

# By RLlib's name for a role: the headings that stand for it.
ROLES = {
    "obs": ("obs", "observation", "observations", "state", "states"),
    "new_obs": ("new_obs", "next_obs", "next_observation", "next_observations", "next_state"),
    "actions": ("action", "actions"),
    "rewards": ("reward", "rewards"),
    "durations": ("step_duration", "step_durations"),
    "action_prob": ("action_prob", "action_probability", "propensity", "propensity_score", "pscore"),
    "action_logp": ("action_logp", "action_log_prob", "log_prob", "logprob", "logp", "log_probability"),
    "terminateds": ("terminated", "terminateds", "termination", "terminations", "terminal", "terminals"),
    "truncateds": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
    "dones": ("done", "dones"),
    "eps_id": ("episode", "episode_id", "eps_id"),
    "t": ("t", "step", "timestep"),
    "agent_id": ("agent", "agent_id"),
    "module_id": ("policy_id", "module_id"),
}
PLAIN_ROLES = {
    "observation": "obs",
    "category": "category",  # columns of the observation whose numbers are codes
    "action": "actions",
    "choice": "choice",  # columns of the action, with their kind
    "amount": "amount",
    "reward": "rewards",
    "episode": "eps_id",
    "step": "t",
    "time": "t",
    "rows": "rows",
    "ends": "ends",
    "terminated": "terminateds",
    "truncated": "truncateds",
    "done": "dones",
    "next_observation": "new_obs",
    "duration": "durations",
    "probability": "action_prob",
    "log_probability": "action_logp",
    "agent": "agent_id",
    "policy": "module_id",
    "ignore": "ignore",
}
INDEPENDENT, ONE_RUN, FINAL, CUT = "independent", "one_run", "final", "cut"
# These name no column. They say how rows are related, and how episodes end, where no column does.
STATEMENTS = {"rows": (INDEPENDENT, ONE_RUN), "ends": (FINAL, CUT)}
_UNUSED_ROLES = ("infos", "agent_index", "unroll_id")  # RLlib's schema has them too
_TAKE_SEVERAL = ("obs", "category", "actions", "choice", "amount", "t", "new_obs", "ignore")


@functools.lru_cache(2**16)
def plain_name(heading: object) -> str:
    """'Obs[0]', 'obs.0' and 'OBS 0' are one name."""
    return "_".join(re.findall(r"[^\W\d_]+|\d+", unicodedata.normalize("NFC", str(heading)).lower()))


def plain_role(role: str) -> str:
    return next(plain for plain, own in PLAIN_ROLES.items() if own == role)


def named(schema: Schema, role: str) -> list[str]:
    """The headings that it gives for a role."""
    given = schema.get(role) or []
    return [given] if isinstance(given, str) else list(given)


def setting(**roles: str | Sequence[str] | None) -> str:
    """For a message. The names of `covey.fit` and of the command line take its place there."""
    return f"input_read_schema={roles!r}"


def _role(name: object) -> str:
    key = plain_name(name)
    if key in ROLES:
        return key
    role = PLAIN_ROLES.get(key) or PLAIN_ROLES.get(re.sub("ies$", "y", key).removesuffix("s"))
    if not role:
        raise ConfigError(
            f"input_read_schema has no {name!r}.{suggestion(name, [*PLAIN_ROLES, *ROLES])} It takes "
            f"{listed(PLAIN_ROLES, most=len(PLAIN_ROLES))}."
        )
    return role


def _checked_value(name: str, role: str, given: Any) -> str | list[str] | None:
    if role in STATEMENTS:
        if given is not None and plain_name(given) not in STATEMENTS[role]:
            words = listed(map(repr, STATEMENTS[role]), "or")
            raise ConfigError(f"In input_read_schema, {role} is {words}; got {brief(given)}.")
        return given and plain_name(given)
    if given is None or isinstance(given, str):
        return given
    if not isinstance(given, list | tuple) or not all(isinstance(heading, str) for heading in given):
        raise ConfigError(f"In input_read_schema, {name} takes a heading or a list of them; got {brief(given)}.")
    if len(given) > 2 and role == "t":
        raise ConfigError(f"In input_read_schema, {name} is one column, or a date and a time; got {brief(given)}.")
    if len(given) > 1 and role not in _TAKE_SEVERAL:
        raise ConfigError(f"In input_read_schema, {name} must be one column; got {brief(given)}.")
    return list(given)


def schema_of(given: Mapping[str, Any]) -> Schema:
    """What a user has given, under RLlib's names for the roles that it has."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"input_read_schema is a dict, as in {{'action': 'valve'}}; got {brief(given)}.")
    schema: dict[str, str | list[str] | None] = {}
    names: dict[str, str] = {}
    for name, value in given.items():
        if name in _UNUSED_ROLES:
            continue
        role = _role(name)
        if names.setdefault(role, name) != name:
            raise ConfigError(f"input_read_schema has {names[role]!r} and {name!r}, which are one role. Keep one.")
        schema[role] = _checked_value(name, role, value)
    with_kinds = named(schema, "choice") + named(schema, "amount")
    if with_kinds:
        by_name = {plain_name(heading): heading for heading in named(schema, "actions") + with_kinds}
        schema["actions"] = list(by_name.values())
    of_episodes = ("terminateds", "truncateds", "dones", "ends", "new_obs") if schema.get("rows") == INDEPENDENT else ()
    for role in ("eps_id", *of_episodes):
        if schema.get("rows") and schema.get(role):
            raise ConfigError(f"In input_read_schema, rows={schema['rows']!r} rules out {names[role]!r}. Keep one.")
    _require_one_role_each(schema)
    return schema


def _require_one_role_each(schema: Schema) -> None:
    rivals = [("choice", "amount"), ("obs", "actions"), ("obs", "rewards"), ("action_prob", "action_logp")]
    rivals += [("ignore", role) for role in schema if role not in ("ignore", *STATEMENTS)]
    for first, second in rivals:
        for heading in set(named(schema, first)).intersection(named(schema, second)):
            raise ConfigError(
                f"input_read_schema gives {heading!r} the roles {plain_role(first)} and {plain_role(second)}. Keep one."
            )


def parse_columns(flags: Sequence[str]) -> dict[str, str | list[str] | None]:
    """The `columns` that a command's `--column ROLE=HEADING` flags stand for.

    Several headings have commas between them, or a flag each. With no heading, no column has the role.
    """
    by_role: dict[str, list[str]] = {}
    for flag in flags:
        role, equals, text = flag.partition("=")
        if not equals:
            raise ConfigError(f"--column takes ROLE=HEADING, as in --column action=valve; got {brief(flag)}.")
        cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
        by_role.setdefault(role.strip(), []).extend(cell.strip() for cell in cells if cell.strip())
    columns = {role: own[0] if len(own) == 1 else own or None for role, own in by_role.items()}
    try:
        schema_of(columns)
    except ConfigError as error:
        raise ConfigError(as_flags(str(error))) from None
    return columns


def as_flags(message: str) -> str:
    """A message about `columns`, in the words of the command line."""

    def flags(match: re.Match[str]) -> str:
        try:
            roles = ast.literal_eval(match[1])
        except (SyntaxError, ValueError):
            return match[0]
        words = []
        for role in roles:
            cells = ['"' + own.replace('"', '""') + '"' if {",", '"'} & set(own) else own for own in named(roles, role)]
            words.append("--column " + shlex.quote(f"{role}={','.join(cells)}"))
        return " ".join(words)

    return re.sub(r"\b(?:columns|input_read_schema)=(\{.*?\})", flags, message).replace("input_read_schema", "--column")
