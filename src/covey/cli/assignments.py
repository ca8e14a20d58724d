"""Flags of the form KEY=VALUE. A value is written as it would be in an experiment file."""

import re
from typing import Any

from covey.cli import typed_values
from covey.cli.document import Unquoted, parse_document
from covey.common import secrets
from covey.common.errors import ConfigError

_ANOTHER_ASSIGNMENT = re.compile(r"[^=,;\s]*[,;\s]\s*([A-Za-z_]\w*)=")


def read_assignments(flag: str, given: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in given:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise ConfigError(f"{flag} takes KEY=VALUE; got {assignment!r}.")
        secrets.note({key: text})
        if key in values:
            raise ConfigError(f"{flag} sets {key} twice. Keep one, or give a list, as in '{key}=[1, 2]'.")
        try:
            values[key] = _value(flag, key, text)
        except ValueError as error:
            advice = ""
            if "in quotes" in str(error):
                advice = f" A shell removes one pair of quotes, so type \"{key}='...'\"."
            raise ConfigError(secrets.masked(f"{flag} {key}: {error}{advice}")) from None
    secrets.note(values)
    return values


def _value(flag: str, key: str, text: str) -> Any:
    if len(text) > 1 and text[0] in "'\"" and text[-1] == text[0]:
        return text[1:-1]
    if text.startswith(("[", "{")):
        return _interpreted(parse_document(text).content)
    another = _ANOTHER_ASSIGNMENT.match(text)
    if another:
        raise ValueError(f"it also seems to set {another[1]}. Repeat {flag} for each key, or put text in quotes.")
    if flag == "--stop":
        return typed_values.stop_threshold(key, text)
    return typed_values.users_own(text)


def _interpreted(value: Any) -> Any:
    if isinstance(value, list):
        return [_interpreted(item) for item in value]
    if isinstance(value, dict):
        return {key: _interpreted(item) for key, item in value.items()}
    if isinstance(value, Unquoted):
        return typed_values.users_own(str(value))
    return value
