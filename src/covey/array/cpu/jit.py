"""The decorators that compile kernels."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, sigutils, types
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

from covey.array.cpu import kernel_cache
from covey.common.errors import ConfigError

if numba.config.DISABLE_JIT:
    raise ConfigError(kernel_cache.NO_JIT)

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
POINTER = "CPointer(f4)"  # in a signature. Other kernels may give an array for it

# Without its runtime Numba cannot allocate, and counts no references when arrays are sliced or passed on.
# There is no fast-math either: every sum keeps its written order, so results repeat to the bit.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "boundscheck": False,
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}


def inlined(function: Function) -> Function:
    """It is compiled into each kernel that calls it: for work that costs less than passing its arrays would."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Reads a kernel without first importing all of Numba's compiler and SciPy's BLAS, which takes half a second.

    A finished kernel needs none of that, and a compilation imports it by itself.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _dispatcher(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = _KernelCache(function)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def cached(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Compile it, or load it from the cache. Returns Numba's result for that signature."""
    users_cache, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(kernel_cache.cache_folder())
    compiled = functools.partial(_dispatcher, function, signature, options)
    try:
        try:
            dispatcher = compiled()
        except Exception as error:  # unpickling a damaged file can raise anything; any other error comes again
            stored = [*kernel_cache.cache_folder().glob(f"*/*.{function.__name__}-*.nb[ci]")]
            if not stored or isinstance(error, numba.core.errors.NumbaError):
                raise
            for path in stored:
                path.unlink(missing_ok=True)
            dispatcher = compiled()
    finally:
        numba.config.CACHE_DIR = users_cache
    (result,) = dispatcher.overloads.values()
    return result._replace(type_annotation=dispatcher)  # its machine code lives as long as the dispatcher


def address_of(compiled: Any) -> int:
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def data_of(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Code for the pointer to an array's first value. A pointer stays as it is."""
    return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value


class Kernel:
    """It is compiled once, on its own. Other kernels call it through its address, so they can be compiled in any order.

    Numba would copy it into each of them, and optimise it again.
    """

    def __init__(self, function: Callable[..., Any], signature: str, is_for_python: bool) -> None:
        self.function, self._is_for_python = function, is_for_python
        self.name = f"{function.__module__}.{function.__name__}"
        self.argument_types, self.result_type = sigutils.normalize_signature(signature)
        self.address = ctypes.c_void_p()
        binding.add_symbol(self.name, ctypes.addressof(self.address))
        self._call = self._new_call()
        if kernel_cache.to_compile is None:
            self.load()
        else:
            kernel_cache.to_compile.append(self)

    @property
    def _numba_type_(self) -> Any:
        return cpu_target.typing_context.resolve_value_type(self._call)

    def load(self) -> None:
        signature = self.result_type(*self.argument_types)
        self.compiled = cached(self.function, signature, no_cpython_wrapper=not self._is_for_python, **_OPTIONS)
        self.address.value = address_of(self.compiled)

    def __call__(self, *arguments: Any) -> Any:
        assert self._is_for_python, self.name
        return self.compiled.type_annotation(*arguments)

    def emit_address(self, context: Any, builder: Any) -> Any:
        kind = context.call_conv.get_function_type(self.result_type, self.argument_types).as_pointer()
        return builder.load(builder.module.globals.get(self.name) or ir.GlobalVariable(builder.module, kind, self.name))

    def emit_arguments(
        self, context: Any, builder: Any, given_types: Any, given: Any, skipped: int = 0
    ) -> Iterator[Any]:
        for value, kind, wanted in zip(given, given_types, self.argument_types[skipped:], strict=True):
            assert not isinstance(wanted, types.Array) or kind == wanted, (self.name, kind, wanted)
            is_pointer = isinstance(wanted, types.CPointer)
            yield data_of(context, builder, kind, value) if is_pointer else context.cast(builder, value, kind, wanted)

    def _new_call(self) -> Any:
        def define(typing_context: Any, *given_types: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                arguments = [
                    *self.emit_arguments(context, builder, given_types, cgutils.unpack_tuple(builder, packed[0]))
                ]
                function = self.emit_address(context, builder)
                _, result = context.call_conv.call_function(
                    builder, function, self.result_type, self.argument_types, arguments
                )
                return result

            return self.result_type(StarArgTuple.from_types(given_types)), generate

        return intrinsic(define)


def entry(signature: str) -> Callable[[Function], Function]:
    """A kernel that Python calls. It is compiled, or loaded from the cache, on import."""
    return functools.partial(Kernel, signature=signature, is_for_python=True)  # type: ignore[return-value]


def shared(signature: Any) -> Callable[[Function], Function]:
    """Like an entry, but only for other kernels, and for a `Call`."""
    return functools.partial(Kernel, signature=signature, is_for_python=False)  # type: ignore[return-value]


def fits(array: Any, kind: Any) -> bool:
    """A twentieth of the cost of asking Numba."""
    return bool(array.flags.c_contiguous and array.ndim == kind.ndim and array.dtype == kind.dtype.name)


def bound(kernel: Callable[..., Result], *arguments: Any) -> Callable[..., Result]:
    """An entry kernel with its first arguments. Numba's check of every type at every call is done once, here."""
    own = cast(Kernel, kernel)
    for argument, expected in zip(arguments, own.argument_types, strict=False):
        assert not isinstance(expected, types.Array) or fits(argument, expected), expected
    return functools.partial(own.compiled.entry_point, *arguments)
