"""Private copies of a user's functions and of the helpers that they call, and a digest of all that they depend on."""

import dis
import enum
import hashlib
import inspect
import linecache
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.common.errors import EnvError

# Numba has its own versions of what these hold. Functions from anywhere else are compiled like the env's.
LIBRARIES = ("numpy", "numba", "math", "cmath", "operator", "builtins", "functools", "heapq")


def at_line(file: str, line: int) -> str:
    return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


def _place_of(instruction: dis.Instruction, code: types.CodeType) -> str:
    return at_line(code.co_filename, (instruction.positions and instruction.positions.lineno) or code.co_firstlineno)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if isinstance(inner, types.CodeType) else ()


class Copies:
    """`compiled` makes a function into one that compiled code can call. It must not compile it yet."""

    def __init__(self, compiled: Callable[[Any], Any]) -> None:
        self._compiled, self._hash = compiled, hashlib.sha256()
        self._done: dict[Any, Any] = {}
        self.functions: list[Any] = []

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def where_used(self, attribute: str) -> str:
        for code in (code for function in self.functions for code in _codes(function.__code__)):
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_ATTR", "STORE_ATTR") and instruction.argval == attribute:
                    return _place_of(instruction, code)
        return ""

    def of(self, function: Any) -> Any:
        function = getattr(function, "py_func", function)  # one that its author has compiled would check no index
        if function in self._done:
            self.note("again", list(self._done).index(function))
            return self._done[function]
        code, cells = function.__code__, tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(code, {"__builtins__": __builtins__, "__name__": __name__}, closure=cells)
        copy.__defaults__, self._done[function] = function.__defaults__, self._compiled(copy)
        self.functions.append(copy)
        names = list(dict.fromkeys(name for own in _codes(code) for name in own.co_names))
        closed = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
        for own in _codes(code):
            constants = [value for value in own.co_consts if not isinstance(value, types.CodeType)]
            self.note(own.co_code, own.co_names, own.co_varnames, constants, own.co_filename, [*own.co_lines()])
            for name in _variables(own, function.__globals__ | closed):
                if name in function.__globals__ and name not in copy.__globals__:
                    copy.__globals__[name] = self._value(function.__globals__[name], names)
        for cell, value in zip(cells, closed.values(), strict=True):
            cell.cell_contents = self._value(value, names)
        self._value(function.__defaults__, names)
        return self._done[function]

    def _value(self, value: Any, attributes: list[str]) -> Any:
        if hasattr(value, "py_func") or (inspect.isfunction(value) and not _is_library(value.__module__)):
            return self.of(value)
        if inspect.ismodule(value):
            self.note(value.__name__, getattr(value, "__version__", ""))
            if _is_library(value.__name__):
                return value
            module = types.ModuleType(value.__name__)
            for name in (name for name in attributes if name in vars(value)):
                setattr(module, name, self._value(vars(value)[name], [other for other in attributes if other != name]))
            return module
        if isinstance(value, np.ndarray):
            self.note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, tuple):
            self.note(len(value), getattr(value, "_fields", ()))
            for item in value:
                self._value(item, attributes)
        elif isinstance(value, enum.EnumMeta):
            self.note(list(value))
        elif callable(value):
            self.note(getattr(value, "__module__", ""), getattr(value, "__name__", ""), getattr(value, "_fields", ()))
        else:
            self.note(value)
        return value


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _variables(code: types.CodeType, scope: dict[str, Any]) -> Iterator[str]:
    """The global names that it reads. Raises at the use of a global generator, which no seed or checkpoint reaches."""
    found: Any = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            found = scope.get(instruction.argval)
            yield from [instruction.argval] * (instruction.opname == "LOAD_GLOBAL")
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(found):
            found = getattr(found, instruction.argval, None)
        elif instruction.opname != "EXTENDED_ARG":
            found = None
        generators = random.Random, np.random.RandomState, np.random.Generator
        is_generator = isinstance(found, generators) or isinstance(getattr(found, "__self__", None), generators)
        if is_generator or found is random or found is np.random:
            raise EnvError(
                f"{code.co_name}() draws from a global generator, which compiled code cannot seed or save. Use the "
                f"`rng` that reset and step are given, as in rng.normal().{_place_of(instruction, code)}"
            )
