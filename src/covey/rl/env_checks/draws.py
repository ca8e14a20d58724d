"""Checks of the arguments of a random generator's methods. NumPy raises for these, and Numba draws something."""

import itertools
from typing import NamedTuple

from covey.rl.env_checks.line import DOUBLE, Line, Operand


class Bound(NamedTuple):
    argument: str
    relation: str  # which must hold
    limit: float


def _at_least_zero(*arguments: str) -> list[Bound]:
    return [Bound(argument, ">=", 0) for argument in arguments]


def _positive(*arguments: str) -> list[Bound]:
    return [Bound(argument, ">", 0) for argument in arguments]


# Each method's arguments in order, and their bounds.
_METHODS = {
    "beta": ("a b", _positive("a", "b")),
    "binomial": ("n p", [*_at_least_zero("n", "p"), Bound("p", "<=", 1)]),
    "chisquare": ("df", _positive("df")),
    "exponential": ("scale", _at_least_zero("scale")),
    "f": ("dfnum dfden", _positive("dfnum", "dfden")),
    "gamma": ("shape scale", _at_least_zero("shape", "scale")),
    "geometric": ("p", [*_positive("p"), Bound("p", "<=", 1)]),
    "laplace": ("loc scale", _at_least_zero("scale")),
    "logistic": ("loc scale", _at_least_zero("scale")),
    "lognormal": ("mean sigma", _at_least_zero("sigma")),
    "negative_binomial": ("n p", [*_positive("n", "p"), Bound("p", "<=", 1)]),
    "normal": ("loc scale", _at_least_zero("scale")),
    "pareto": ("a", _positive("a")),
    "poisson": ("lam", _at_least_zero("lam")),
    "power": ("a", _positive("a")),
    "rayleigh": ("scale", _at_least_zero("scale")),
    "standard_gamma": ("shape", _at_least_zero("shape")),
    "standard_t": ("df", _positive("df")),
    "triangular": ("left mode right", []),
    "uniform": ("low high", []),
    "wald": ("mean scale", _positive("mean", "scale")),
    "weibull": ("a", _at_least_zero("a")),
    "zipf": ("a", [Bound("a", ">", 1)]),
}
_WITH_RISING_ARGUMENTS = ("triangular", "uniform")


def check_draw(line: Line, method: str, arguments: list[Operand], keywords: dict[str, Operand]) -> None:
    """Before a call such as rng.normal(0, scale)."""
    if method not in _METHODS:
        return
    names, bounds = _METHODS[method]
    operands = dict(zip(names.split(), arguments, strict=False)) | keywords
    given = {name: line.as_double(operand) for name, operand in operands.items() if operand.is_number}
    for argument, relation, limit in bounds:
        if argument in given:
            holds = line.builder.fcmp_ordered(relation, given[argument], DOUBLE(limit))
            line.raise_if(line.builder.not_(holds), ValueError, f"{method}() needs {argument} {relation} {limit}")
    if method in _WITH_RISING_ARGUMENTS:
        for lower, upper in itertools.pairwise(names.split()):
            if lower in given and upper in given:
                holds = line.builder.fcmp_ordered("<=", given[lower], given[upper])
                line.raise_if(line.builder.not_(holds), ValueError, f"{method}() needs {lower} <= {upper}")
