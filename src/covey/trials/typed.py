"""Options as users write them, as settings of the right types."""

import contextlib
import dataclasses
import functools
import math
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from covey.common.errors import OptionError
from covey.common.nested import Config
from covey.common.wording import brief, figure, listed
from covey.search.spaces import Domain, is_grid

Kind = TypeVar("Kind")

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
        *("keep_fields", "drop_fields", "set_picks", "set_masks"),
        *("network", "extra_loss", "reshape_rewards", "info_keys", "constraints", "algorithm"),
        *("warm_start", "correct", "input", "input_read_schema", "observation_space", "action_space"),
        *("prefill_from", "estimate_data"),
        *("policies", "policy_mapping_fn", "policies_to_train", "self_play", "opponents", "spaces"),
    }
)
_SCHEDULE = "a schedule such as [[0, 0.001], [100_000, 0]]"
_SCHEDULED = (
    *("learning_rate", "entropy_weight", "clip"),
    *("lr", "clip_param", "entropy_coeff", "actor_lr", "critic_lr"),
    *("actor_learning_rate", "critic_learning_rate", "entropy_learning_rate"),
)
_LAYERS = "fcnet_hiddens", "post_fcnet_hiddens", "hiddens", "actor_hiddens", "critic_hiddens"
_FORMS = {
    "input_read_schema": "a column's name, or a list of them, for each role, as in {'actions': 'valve'}",
    "epsilon": "a number from 0 to 1, or a schedule such as [[0, 1], [10_000, 0.05]]",
    "novelty": f"True, False, a weight of 0 or more, or {_SCHEDULE}",
    "n_step": "a whole number above 0, or a pair of them",
    **dict.fromkeys(_SCHEDULED, f"a number, 0 or more, or {_SCHEDULE}"),
    **dict.fromkeys(("lr_schedule", "entropy_coeff_schedule"), _SCHEDULE),
    **dict.fromkeys(_LAYERS, "a list of whole numbers above 0, such as [64, 64]"),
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
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


@functools.cache
def _words(kind: type) -> dict[str, str]:
    """Those that its settings choose from, by their lower case."""

    def inside(hint: Any) -> Iterator[str]:
        for part in typing.get_type_hints(hint).values() if dataclasses.is_dataclass(hint) else typing.get_args(hint):
            yield from [part] if isinstance(part, str) else inside(part)

    return {word.lower(): word for word in inside(kind)}


def _as_meant(value: Any, words: dict[str, str]) -> Any:
    """NumPy's numbers as Python's, "1e6" as a number too, and "ReLU" as "relu"."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_meant(item, words) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _OPAQUE else _as_meant(item, words) for key, item in value.items()}
    if isinstance(value, str) and value[-1:].isdigit():
        with contextlib.suppress(ValueError):
            return int(value) if value.isdigit() else float(value)
    return words.get(value.lower(), value) if isinstance(value, str) else value


def typed(kind: type[Kind], given: Config) -> Kind:
    from pydantic import ValidationError

    cached: type = kind
    values = _as_meant(given, _words(cached))
    try:
        settings: Kind = _adapter(cached).validate_python(values)
    except ValidationError as error:
        raise _explained(error.errors(), values, kind()) from None
    _refuse_switches(settings, values)
    return settings


def _refuse_switches(holder: object, values: Config) -> None:
    """pydantic would take True for the number 1."""
    for key, value in values.items():
        if dataclasses.is_dataclass(inner := getattr(holder, key)) and key not in _OPAQUE:
            _refuse_switches(inner, value)
        elif isinstance(value, bool) and not isinstance(inner, bool) and key not in _OPAQUE:
            raise OptionError(f"{key} must be a number; got {value}.", key)


def _explained(problems: list[Any], values: Config, defaults: object) -> OptionError:
    place = problems[0]["loc"]
    path = place[:2] if dataclasses.is_dataclass(getattr(defaults, place[0])) else place[:1]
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
