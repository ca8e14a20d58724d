"""An edit to anything that a compiled env's functions use takes effect."""

import types

import pytest
from gymnasium import spaces

import covey
from covey.envs.compiled.functions import Copies
from covey.rl import env_compiler

HEAD = "import collections, enum, math, numba, numba.extending, numpy as np, types\n"
FUNCTIONS = """
def reset(state, parameters, rng, observation):
    observation[0] = 0
def step(state, action, parameters, rng, observation):
    observation[0] = 0
    return {reward}, True, False
"""
# Definitions with a number in the place of VALUE, and an expression that gives that number.
TRANSPARENT = {
    "constant": ("PAY = VALUE", "PAY"),
    "helper": ("def pay(): return VALUE", "pay()"),
    "njit": ("@numba.njit\ndef pay(): return VALUE", "pay()"),
    "cfunc": ("@numba.cfunc('f8()')\ndef pay(): return VALUE", "pay()"),
    "jitable": ("@numba.extending.register_jitable\ndef pay(): return VALUE", "pay()"),
    "closure": ("def paying(amount): return lambda: amount\npay = paying(VALUE)", "pay()"),
    "default": ("AMOUNT = VALUE\ndef pay(amount=AMOUNT): return amount", "pay()"),
    "keyword default": ("AMOUNT = VALUE\ndef pay(*, amount=AMOUNT): return amount", "pay()"),
    "module": ("rules = types.ModuleType('rules')\nrules.PAY = VALUE", "rules.PAY"),
    "array": ("TABLE = np.zeros(5000)\nTABLE[2500] = VALUE", "TABLE[2500]"),
    "record": ("ROW = np.zeros(1, [('pay', float, 5000)])[0]\nROW['pay'][2500] = VALUE", "ROW['pay'][2500]"),
    "enum": ("class Pay(enum.IntEnum):\n LOW = 2\n HIGH = 5\n NOW = VALUE", "Pay.NOW.value"),
    "named tuple": ("Deal = collections.namedtuple('Deal', 'pay', defaults=[VALUE])", "Deal().pay"),
}
OPAQUE = {
    "vectorize": ("@numba.vectorize\ndef pay(units): return VALUE * units", "pay(1.0)"),
    "guvectorize": (
        "@numba.guvectorize('(n)->(n)')\ndef pay(units, paid): paid[0] = VALUE\n"
        "def paid(): row = np.zeros(1); pay(row, row); return row[0]",
        "paid()",
    ),
    "jitclass": (
        "@numba.experimental.jitclass([])\nclass Till:\n def __init__(self): pass\n def pay(self): return VALUE",
        "Till().pay()",
    ),
}


def module_of(definitions, reward, value):
    module = types.ModuleType("shop")
    source = HEAD + definitions.replace("VALUE", str(value)) + FUNCTIONS.format(reward=reward)
    exec(compile(source, "shop.py", "exec"), vars(module))
    return module


def copies_of(module):
    copies = Copies(lambda function, options: function)
    copies.of(module.step)
    return copies


def compiled_reward(module):
    env = covey.CompiledEnv(module.reset, module.step, spaces.Box(0, 1, (1,)), spaces.Discrete(2), {"x": int})
    env_compiler.compile_env(env)
    env.reset()
    return env.step(0)[1]


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(env_compiler, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(env_compiler, "_loaded", {})
    return lambda: list(tmp_path.glob("env-*"))


@pytest.mark.parametrize("kind", TRANSPARENT)
def test_the_digest_follows_an_edit_and_nothing_else(kind):
    first, again, edited = (copies_of(module_of(*TRANSPARENT[kind], value)) for value in (2, 2, 5))
    assert first.digest == again.digest != edited.digest
    assert not first.opaque


@pytest.mark.parametrize("kind", OPAQUE)
def test_what_cannot_be_looked_into_is_known_as_such(kind):
    assert copies_of(module_of(*OPAQUE[kind], 2)).opaque


@pytest.mark.parametrize(
    "kind",
    ["vectorize", *(pytest.param(kind, marks=pytest.mark.thorough) for kind in ("guvectorize", "jitclass", "cfunc"))],
)
def test_an_edit_to_a_helper_that_numba_has_decorated_takes_effect(kind, cache):
    assert [compiled_reward(module_of(*(OPAQUE | TRANSPARENT)[kind], value)) for value in (2, 5)] == [2, 5]
    assert len(cache()) == (0 if kind in OPAQUE else 2)


def test_nothing_is_cached_once_a_library_function_has_a_users_overload(cache):
    module = module_of("@numba.extending.overload(math.perm)\ndef perm(n): return lambda n: VALUE", "math.perm(2)", 2)
    try:
        assert compiled_reward(module) == 2
        assert not cache()
    finally:  # or no later test's env would be cached
        module.perm.__module__ = "numba"
