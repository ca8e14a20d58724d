"""A function that a callback makes, such as a new policy_mapping_fn, by its name and the data that it holds.

No code is stored. The function is made again from the callback's own method, which the caller has brought.
"""

import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any

from covey.store import values
from covey.store.state import State


def _inner_code(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _inner_code(constant)


def _nested_in(callback: object) -> Iterator[tuple[str, types.CodeType, dict[str, Any]]]:
    """Each function inside its methods: a name that tells two lambdas apart, its code, and its globals."""
    for base in type(callback).__mro__:
        for method in vars(base).values():
            if inspect.isfunction(method := getattr(method, "__func__", method)):
                for place, code in enumerate(_inner_code(method.__code__)):
                    yield f"{code.co_qualname} {place} {' '.join(code.co_freevars)}", code, method.__globals__


def as_data(function: Any, callbacks: Sequence[object]) -> State | None:
    """None unless one of `callbacks` made it, and it holds only that callback and plain data."""
    for at, callback in enumerate(callbacks if inspect.isfunction(function) or inspect.ismethod(function) else ()):
        if inspect.ismethod(function) and type(function.__self__).__qualname__ == type(callback).__qualname__:
            return {"callback": at, "method": function.__name__}
        for name, code, _ in _nested_in(callback) if inspect.isfunction(function) else ():
            if code == function.__code__:  # by value, since it may have come from another process
                cells = [cell.cell_contents for cell in function.__closure__ or ()]
                own = [at for at, held in enumerate(cells) if type(held).__qualname__ == type(callback).__qualname__]
                held = [None if at in own else value for at, value in enumerate(cells)]
                data = values.encode([held, function.__defaults__, function.__kwdefaults__])
                if not values.code_in(data):
                    return {"callback": at, "function": name, "own": own, "held": values.decode(data)}
    return None


def from_data(data: State, callbacks: Sequence[object]) -> Any:
    """None if the callbacks no longer have it."""
    if data["callback"] >= len(callbacks):
        return None
    callback = callbacks[data["callback"]]
    if "method" in data:
        return None if data["method"].startswith("__") else getattr(callback, data["method"], None)
    for name, code, scope in _nested_in(callback):
        if name == data["function"]:
            held, defaults, keyword_defaults = data["held"]
            cells = tuple(types.CellType(callback if at in data["own"] else value) for at, value in enumerate(held))
            function = types.FunctionType(code, scope, code.co_name, defaults, cells)
            function.__kwdefaults__ = keyword_defaults
            return function
    return None
