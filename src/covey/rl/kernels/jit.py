"""The decorators that compile kernels."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from covey.common.errors import ConfigError
from covey.rl.kernel_cache import NO_JIT, cache_folder

if numba.config.DISABLE_JIT:
    raise ConfigError(NO_JIT)

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Without its runtime Numba cannot allocate, and counts no references when arrays are sliced or passed on.
# There is no fast-math either: every sum keeps its written order, so results repeat to the bit.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """A kernel that only other kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """An inner kernel that runs once per row, where passing its arrays would cost more than its work."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def entry(signature: str) -> Callable[[Function], Function]:
    """A kernel that Python calls. It is compiled, or loaded from the cache, on import."""

    def compile_now(function: Function) -> Function:
        users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
        compiled = functools.partial(numba.njit(signature, cache=True, **_OPTIONS), function)
        try:
            return cast(Function, compiled())
        except Exception:  # unpickling a damaged file can raise anything; any other error comes again
            for path in cache_folder().glob(f"*/*.{function.__name__}-*.nb[ci]"):
                path.unlink(missing_ok=True)
            return cast(Function, compiled())
        finally:
            numba.config.CACHE_DIR = users_cache

    return compile_now


def bound(kernel: Callable[..., Result], *arguments: Any) -> Callable[..., Result]:
    """An entry kernel with its first arguments. Numba's check of every type at every call is done once, here."""
    (compiled,) = cast(Any, kernel).overloads.values()
    for argument, expected in zip(arguments, compiled.signature.args, strict=False):
        assert not isinstance(expected, numba.types.Array) or numba.typeof(argument) == expected, expected
    return functools.partial(compiled.entry_point, *arguments)
