"""Private copies of a user's functions and of the helpers that they call, and a digest of all that they depend on."""

import dis
import enum
import hashlib
import inspect
import linecache
import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey.common.errors import EnvError

# Numba has its own versions of what these hold. Functions from anywhere else are compiled like the env's.
LIBRARIES = ("numpy", "numba", "math", "cmath", "operator", "builtins", "functools", "heapq")
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, slice, range)


def at_line(file: str, line: int) -> str:
    linecache.checkcache(file)  # it may have been edited and imported again
    return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


def _place_of(instruction: dis.Instruction, code: types.CodeType) -> str:
    return at_line(code.co_filename, (instruction.positions and instruction.positions.lineno) or code.co_firstlineno)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if isinstance(inner, types.CodeType) else ()


class Copies:
    """`compiled` takes a function and Numba's options, and gives what compiled code can call, without compiling yet."""

    def __init__(self, compiled: Callable[[Any, dict[str, Any]], Any]) -> None:
        self._compiled, self._hash = compiled, hashlib.sha256()
        self._done: dict[Any, Any] = {}
        self.functions: list[Any] = []
        self.with_signatures: list[tuple[Any, list[Any]]] = []  # copies whose types were declared, callees first
        self.opaque: list[Any] = []  # with any of these, the digest holds only within this process

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def note_opaque(self, value: Any) -> None:
        """For what cannot be looked into, such as a jitclass: an edit to it would go unnoticed by another process."""
        self.opaque.append(value)
        self.note("opaque", id(value), os.getpid())

    def where_used(self, attribute: str) -> str:
        for code in (code for function in self.functions for code in _codes(function.__code__)):
            for instruction in dis.get_instructions(code):
                if instruction.opname in ("LOAD_ATTR", "STORE_ATTR") and instruction.argval == attribute:
                    return _place_of(instruction, code)
        return ""

    def of(self, given: Any) -> Any:
        """A copy of a plain function, or of one that its author has compiled, which would check nothing."""
        if given in self._done:
            self.note("again", list(self._done).index(given))
            return self._done[given]
        function = _python_function(given)
        code, cells = function.__code__, tuple(types.CellType() for _ in function.__closure__ or ())
        names = list(dict.fromkeys(name for own in _codes(code) for name in own.co_names))
        copy = types.FunctionType(code, {"__builtins__": __builtins__, "__name__": __name__}, closure=cells)
        copy.__defaults__ = self._value(function.__defaults__, names)
        copy.__kwdefaults__ = {
            name: self._value(value, names) for name, value in (function.__kwdefaults__ or {}).items()
        }
        options, signatures = _declared(given)
        self.note(options, list(map(str, signatures)), list(copy.__kwdefaults__))
        compiled = self._compiled(copy, options)
        self._done[given] = self._done[compiled] = compiled  # a copy needs no copy of its own
        self.functions.append(copy)
        closed = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
        for own in _codes(code):
            constants = [value for value in own.co_consts if not isinstance(value, types.CodeType)]
            self.note(own.co_code, own.co_names, own.co_varnames, constants, own.co_filename, [*own.co_lines()])
            for name in _variables(own, function.__globals__ | closed):
                if name in function.__globals__ and name not in copy.__globals__:
                    self.note(name)
                    copy.__globals__[name] = self._value(function.__globals__[name], names)
        for cell, value in zip(cells, closed.values(), strict=True):
            cell.cell_contents = self._value(value, names)
        if signatures:
            self.with_signatures.append((compiled, signatures))
        return compiled

    def _value(self, value: Any, attributes: list[str]) -> Any:
        """Note a value that a function uses, and return what its copy is to use. It reads only these `attributes`."""
        if inspect.ismodule(value):
            return self._module(value, attributes)
        if _is_from_library(value):
            self.note(getattr(value, "__module__", ""), value.__name__)
        elif inspect.isfunction(_python_function(value)):
            return self.of(value)
        elif isinstance(value, tuple):
            self.note(len(value), getattr(value, "_fields", ()))
            items = [self._value(item, attributes) for item in value]
            if any(item is not old for item, old in zip(items, value, strict=True)):
                return getattr(value, "_make", tuple)(items)
        else:
            self._note_constant(value, attributes)
        return value

    def _module(self, module: types.ModuleType, attributes: list[str]) -> types.ModuleType:
        self.note(module.__name__, getattr(module, "__version__", ""))
        used = {name: vars(module)[name] for name in attributes if name in vars(module)}
        if is_library(module.__name__):
            self.note({name: value for name, value in used.items() if isinstance(value, int | float)})
            return module
        copy = types.ModuleType(module.__name__)
        for name, value in used.items():
            self.note(name)
            setattr(copy, name, self._value(value, [other for other in attributes if other != name]))
        return copy

    def _note_constant(self, value: Any, attributes: list[str]) -> None:
        if isinstance(value, np.ndarray | np.generic):
            self.note(type(value), value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, enum.Enum):
            self.note(value.name)
            self._note_constant(type(value), attributes)
        elif isinstance(value, enum.EnumMeta):
            members: dict[str, enum.Enum] = dict(value.__members__)
            self.note(value.__mro__, list(members))
            self._value(tuple(member.value for member in members.values()), attributes)
        elif type(value) in _PLAIN or isinstance(value, np.dtype) or _is_numba_type(value):
            self.note(value)
        elif inspect.isclass(value) and issubclass(value, BaseException):
            self.note(value.__mro__)
        elif inspect.isclass(value) and hasattr(value, "_field_defaults"):  # a named tuple
            self.note(value, inspect.getattr_static(value, "_fields"))
            self._value(tuple(value._field_defaults.items()), attributes)
        else:
            self.note_opaque(value)


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _is_from_library(value: Any) -> bool:
    """Whether a library offers this very object. What its decorators make of a user's code only seems to be its own."""
    name, home = getattr(value, "__name__", None), getattr(value, "__module__", None)
    if not (callable(value) and isinstance(name, str)):
        return False
    homes = (str(home), *LIBRARIES) if is_library(home) else LIBRARIES
    return any(getattr(sys.modules.get(module), "__dict__", {}).get(name) is value for module in homes)


def _is_numba_type(value: Any) -> bool:
    return type(value).__module__ == "numba.core.types.scalars"


def _python_function(value: Any) -> Any:
    """What @njit or @cfunc was given. Anything else is returned as it is."""
    if not type(value).__module__.startswith("numba."):
        return value
    return getattr(value, "py_func", None) or getattr(value, "_pyfunc", value)


def _declared(function: Any) -> tuple[dict[str, Any], list[Any]]:
    """Those of @njit's options that decide a result, and its signatures if it was given any."""
    if not hasattr(function, "targetoptions"):
        return {}, []
    options = {"error_model": function.targetoptions.get("error_model", "python"), "locals": dict(function.locals)}
    if function._can_compile:
        return options, []
    return options, list(function.nopython_signatures)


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
