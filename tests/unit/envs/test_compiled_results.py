"""A compiled env gives what its functions give as Python, or raises what they raise, or refuses."""

import functools
import math
import re
import textwrap
import warnings

import numpy as np
import pytest
from gymnasium import spaces

import covey
from covey.envs.compiled.twin import Twin
from covey.rl.env_compiler import compile_env

# Each case sets `result`. It starts from n = 3, x = -1.0, row = [1, 2, 3], whole = [0, 1, 5] and a grid of 2 by 3.
SAME = [
    "result = 2 ** n + (-2) ** n + 2.0 ** -n + x ** 3 + 2 ** 62 // 2 ** (57 + n)",
    "result = -7 // n + -7 % n + 7.5 % x + 7.5 // x + (n << 60 >> 59) + abs(-n)",
    "result = int(x * 2.5) + round(x * 2.5) + math.floor(x / 2) + math.ceil(x / 2) + np.int8(x)",
    "result = max(1.0, math.sqrt(x * math.nan)) + math.exp(x * math.inf) + 1 / math.log(math.inf)",
    "result = np.isnan(np.sqrt(x)) * 1 + np.isinf(np.log(x + 1))",
    "result = (x < 0) + (x > 0)",
    "result = np.uint64(n) * np.uint64(2 ** 63 - 1) >> np.uint64(60)",
    "result = row[-n] + row.flat[n - 1] + row[whole[:2]].sum() + row[row > 1].sum() + grid[1, whole[:2]].sum()",
    "state.row = whole; result = row.sum()",
    "state.row = grid.ravel()[::2]; result = row.sum()",
    "row[1:] += row[:-1]; result = row[2]",
    "grid[:, 0] += grid[:, 1]; state.row += grid[0]; result = grid.sum() + row.sum()",
    "row[1:] = row[:-1]; result = row[2]",
    "if n > 0:\n    late = 4\nresult = late",
    "result = sum([item * 2 for item in range(n)])",
    "result = rng.normal(x, n) + rng.poisson(n) + rng.uniform(x, 1) + rng.binomial(n, 0.5)",
]
RAISING = {
    "result = int(math.sqrt(x))": ValueError,
    "result = int(np.sqrt(x))": ValueError,
    "result = int(x * math.inf)": OverflowError,
    "result = round(x * math.nan)": ValueError,
    "result = math.floor(x * math.inf)": OverflowError,
    "state.n = x * math.nan": ValueError,
    "whole[0] = x * math.inf": OverflowError,
    "small = np.zeros(1, np.uint8); small[0] = int(n) * 100; result = small[0]": OverflowError,
    "result = math.log(x + 1)": ValueError,
    "result = math.log10(x)": ValueError,
    "result = math.acos(x * 2)": ValueError,
    "result = math.sin(x * math.inf)": ValueError,
    "result = math.pow(x, 0.5)": ValueError,
    "result = math.exp(x * -1000)": OverflowError,
    "result = min(1.0, 1 / (x + 1))": ZeroDivisionError,
    "result = (x + 1) / (x + 1)": ZeroDivisionError,
    "result = 1 // (n - 3)": ZeroDivisionError,
    "result = 1 % (n - 3)": ZeroDivisionError,
    "result = x % (n - 3)": ZeroDivisionError,
    "result = state.row[n]": IndexError,
    "result = row[-n - 1]": IndexError,
    "result = state.grid[0, n]": IndexError,
    "result = state.grid[0][n]": IndexError,
    "result = parameters.table[n]": IndexError,
    "result = (1, 2)[n]": IndexError,
    "items = [n, n]; result = items[n]": IndexError,
    "items = [n, n]; items[n] = 0; result = items[0]": IndexError,
    "result = row.flat[n]": IndexError,
    "row.flat[n] = 0": IndexError,
    "result = row[whole].sum()": IndexError,
    "row[whole] = 0.0": IndexError,
    "result = grid[1, whole].sum()": IndexError,
    "result = grid[n, whole[:2]].sum()": IndexError,
    "result = row[row[1:] > 1].sum()": IndexError,
    "state.row = row[:2]": ValueError,
    "row += row[:2]": ValueError,
    "if n > 5:\n    early = 4\nresult = early": UnboundLocalError,
    "for last in range(n - 3):\n    pass\nresult = last": UnboundLocalError,
    "result = rng.normal(0, x)": ValueError,
    "result = rng.exponential(scale=x)": ValueError,
    "result = rng.binomial(n, 1.5)": ValueError,
    "result = rng.poisson(x * math.nan)": ValueError,
    "result = rng.uniform(0, x)": ValueError,
}
REFUSED = {
    "result = 2 ** -int(n)": "negative power",
    "result = int(n) ** -1": "negative power",
    "result = pow(2, -int(n))": "negative power",
    "result = (whole ** -1).sum()": "negative power",
    "result = np.power(2, -n)": "negative power",
    "result = int(n) ** 40": "grown past",
    "result = int(n) * 2 ** 62": "grown past",
    "result = int(n) + (2 ** 63 - 1)": "grown past",
    "result = -int(n) - (2 ** 63 - 1)": "grown past",
    "result = int(n) * 0x9E3779B97F4A7C15 % 7": "grown past",
    "result = int(n) << 62": "grown past",
    "result = np.uint8(n) - np.uint8(4)": "grown past",
    "result = 1 << 22 * int(n)": "0 to 63 bits",
    "result = int(x * 1e30)": "out of range for int64",
    "result = abs(float(x) ** 0.5)": "no finite result",
    "result = min(1, 10.0 ** (int(n) * 400))": "no finite result",
    "result = (x < 0) + (n > 0)": "two truth values",
    "result = row.flat[-n]": "cannot be negative",
}
CASES = [*SAME, *RAISING, *REFUSED]
# Operations on whole arrays take several times as long to compile as all the rest.
ON_ARRAYS = [case for case in CASES if re.search(r"sum\(|:\]|:2\]|\[whole\]|zeros|items", case)]
ON_NUMBERS = [case for case in CASES if case not in ON_ARRAYS]
SOURCE = """\
def reset(state, parameters, rng, observation):
    state.n, state.x, observation[0] = 3, -1.0, 0
    for column in range(3):
        state.row[column], state.whole[column] = column + 1, (0, 1, 5)[column]
        state.grid[0, column], state.grid[1, column] = column, 10 * column

def step(state, action, parameters, rng, observation):
    n, x, row, whole, grid = state.n, state.x, state.row, state.whole, state.grid
    result = observation[0] = 0.0
{cases}
    return result, False, False
"""


def env_of(cases, **helpers):
    """An env whose action picks the case, so that it is compiled only once."""
    branches = [f"    if action == {at}:\n{textwrap.indent(case, ' ' * 8)}" for at, case in enumerate(cases)]
    scope = {"math": math, "np": np, "__name__": "cases", **helpers}
    exec(compile(SOURCE.format(cases="\n".join(branches)), "cases.py", "exec"), scope)
    state = {"n": int, "x": float, "row": (float, 3), "whole": (int, 3), "grid": (float, 2, 3)}
    observed, acted = spaces.Box(0, 1, (1,)), spaces.Discrete(len(cases))
    return covey.CompiledEnv(scope["reset"], scope["step"], observed, acted, state, {"table": [1.0, 2.0]})


@functools.cache
def played(is_on_arrays, is_compiled):
    env = env_of(ON_ARRAYS if is_on_arrays else ON_NUMBERS)
    if is_compiled:
        compile_env(env)
    return env


def group_of(case):
    return ON_ARRAYS if case in ON_ARRAYS else ON_NUMBERS


def reward(case, is_compiled):
    env = played(case in ON_ARRAYS, is_compiled)
    env.reset(seed=0)
    with warnings.catch_warnings(action="ignore"):
        return env.step(group_of(case).index(case))[1]


def each(cases):
    marked = [pytest.param(case, marks=[pytest.mark.thorough] * (case in ON_ARRAYS)) for case in cases]
    return pytest.mark.parametrize("case", marked)


@each(SAME)
def test_it_gives_pythons_result(case):
    assert reward(case, is_compiled=True) == reward(case, is_compiled=False)


@each(RAISING)
def test_it_raises_pythons_error(case):
    for is_compiled in (False, True):
        with pytest.raises(RAISING[case]):
            reward(case, is_compiled)


@each(REFUSED)
def test_what_it_cannot_compute_as_python_does_is_refused_at_its_line(case):
    with pytest.raises(covey.EnvError, match=REFUSED[case]) as raised:
        reward(case, is_compiled=True)
    earlier = group_of(case)[: group_of(case).index(case)]
    line = 11 + sum(2 + one.count("\n") for one in earlier)
    assert f'File "cases.py", line {line}' in str(raised.value)


@pytest.mark.filterwarnings("ignore:.*First-class function")
def test_a_helper_that_its_author_compiled_keeps_its_types_and_is_checked_too():
    import numba

    helpers = {"half": numba.njit("int64(float64)")(lambda x: x / 2), "at": numba.njit(lambda row, n: row[n])}
    env = env_of(["result = half(3.0)", "result = pair[0](row, n)"], pair=(helpers["at"],), **helpers)
    compile_env(env)
    env.reset()
    assert env.step(0)[1] == 1
    with pytest.raises(IndexError):
        env.step(1)


def test_a_twin_in_python_finds_a_difference_in_hidden_state_but_not_rounding_that_grows():
    # Python's ~True is -2, and Numba's is False.
    env = env_of(["state.x = 3.9 * abs(x) * (1 - abs(x)) % 1 + 0.01", "grid[1, 2] = ~bool(n)"])
    compile_env(env)
    twin = Twin(env._core, "Mine")
    env.reset(seed=0)
    for _ in range(100):
        twin._python.state["x"] += 1e-9
        env.step(0)
    with pytest.raises(
        covey.EnvError, match=r"At step 101, with action 1, state.grid\[1, 2\] is 0 when .* -2 in Python"
    ):
        env.step(1)
