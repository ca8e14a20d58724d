"""A class or function of the user's with its keyword arguments, as a dict that a config can store and search over."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from covey.common.errors import OptionError
from covey.common.wording import brief

Recipe = Mapping[str, Any]  # "code", and its "options"


def recipe_of(given: Any, option: str) -> dict[str, Any]:
    """`given` is a class or a function, one with keywords from `functools.partial`, or a recipe already."""
    if isinstance(given, Mapping) and "code" in given:
        code, options = given["code"], given.get("options", {})
    elif isinstance(given, functools.partial) and not given.args:
        code, options = given.func, given.keywords
    else:
        code, options = given, {}
    if not callable(code):
        raise OptionError(f"{option} must be a class or a function of yours; got {brief(code)}.", option)
    return {"code": code, "options": dict(options)}


def with_options(given: Any, option: str) -> Callable[..., Any]:
    """The code of a recipe, with its options filled in."""
    recipe = recipe_of(given, option)
    return functools.partial(recipe["code"], **recipe["options"])
