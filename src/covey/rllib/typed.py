"""Options as users write them, as settings of the right types."""

import contextlib
import functools
import math
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np

from covey.common.nested import Config
from covey.common.wording import brief, figure, listed
from covey.rl.settings import ModelSettings, PPOSettings
from covey.rllib.spellings import OptionError
from covey.search.spaces import Domain, is_grid

# Their values are the user's own, and are passed on untouched.
_OPAQUE = frozenset(
    {
        "env",
        "env_config",
        "callbacks",
        "evaluation_config",
        "action_mask_key",
        "info_metrics",
        "custom_model",
        "custom_model_config",
    }
)
_SCHEDULE = "a schedule such as [[0, 0.001], [100_000, 0]]"
_FORMS = {
    **dict.fromkeys(("lr", "clip_param", "entropy_coeff"), f"a number, 0 or more, or {_SCHEDULE}"),
    **dict.fromkeys(("lr_schedule", "entropy_coeff_schedule"), _SCHEDULE),
    **dict.fromkeys(("fcnet_hiddens", "post_fcnet_hiddens"), "a list of whole numbers above 0, such as [64, 64]"),
    "conv_filters": "a list of [channels, kernel, stride], such as [[16, [8, 8], 4], [32, 4, 2, 'valid']]",
}
# By the type of pydantic's error, whose context fills them in.
_RULES = {
    **dict.fromkeys(("int_type", "int_parsing", "int_parsing_size", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
    "finite_number": "finite",
    "string_type": "text",
    "dict_type": "a dict",
    "literal_error": "{expected}",
    "greater_than": "greater than {gt}",
    "greater_than_equal": "greater than or equal to {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "less than or equal to {le}",
}


@functools.cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(PPOSettings)


@functools.cache
def _words() -> dict[str, str]:
    """Those that settings choose from, by their lower case."""

    def inside(hint: Any) -> Iterator[str]:
        for part in typing.get_args(hint):
            yield from [part] if isinstance(part, str) else inside(part)

    hints = [hint for cls in (PPOSettings, ModelSettings) for hint in typing.get_type_hints(cls).values()]
    return {word.lower(): word for hint in hints for word in inside(hint)}


def _as_meant(value: Any) -> Any:
    """NumPy's numbers as Python's, "1e6" as a number too, and "ReLU" as "relu"."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_meant(item) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _OPAQUE else _as_meant(item) for key, item in value.items()}
    if isinstance(value, str) and value[-1:].isdigit():
        with contextlib.suppress(ValueError):
            return int(value) if value.isdigit() else float(value)
    return _words().get(value.lower(), value) if isinstance(value, str) else value


def typed(given: Config) -> PPOSettings:
    from pydantic import ValidationError

    values = _as_meant(given)
    try:
        settings: PPOSettings = _adapter().validate_python(values)
    except ValidationError as error:
        raise _explained(error.errors(), values) from None
    for holder, own in ((settings, values), (settings.model, values.get("model", {}))):
        for key, value in own.items():
            if isinstance(value, bool) and not isinstance(getattr(holder, key), bool) and key not in _OPAQUE:
                raise OptionError(f"{key} must be a number; got {value}.", key)
    return settings


def _explained(problems: list[Any], values: Config) -> OptionError:
    path = problems[0]["loc"][: 1 + (problems[0]["loc"][0] == "model")]
    name, value = path[-1], functools.reduce(lambda parent, key: parent[key], path, values)
    if isinstance(value, Domain) or is_grid(value):
        return OptionError(f"{name} is a search space, which only a Tuner or tune.run can use. Give one value.", name)
    rules = dict.fromkeys(_rule(problem) for problem in problems if problem["loc"][: len(path)] == path)
    return OptionError(
        f"{name.rstrip('_')} must be {_FORMS.get(name) or listed(rules, 'or')}; got {brief(value)}.", name
    )


def _rule(problem: Any) -> str:
    context = problem.get("ctx", {})
    if context.get("lt") == math.inf:
        return "finite"
    facts = {name: figure(fact) if isinstance(fact, float) else fact for name, fact in context.items()}
    return _RULES.get(problem["type"], "of another kind").format_map(facts)
