"""Reading a pickle without running it. Arrays and containers come back, and all else as inert stand-ins.

No name in a pickle is ever imported. NumPy's own unpickling is not used either, since it trusts the state it is given.
"""

import io
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, ClassVar

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import StorageError
from covey.store.values import Code

_STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class StandIn:
    """What a pickle would have made by calling something. A subclass stands for the class or function it names."""

    code: ClassVar[Code]
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "StandIn":
        made = super().__new__(cls)
        made.arguments, made.items = arguments, {}
        return made

    def __call__(self, *arguments: Any) -> "StandIn":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    add = append


def _named(module: str, name: str) -> type[StandIn]:
    return type("StandIn", (StandIn,), {"code": Code(f"{module}:{name}")})


def code_of(value: Any) -> Code | None:
    """The name of a class or a function, or of an object's class. None for plain data."""
    is_stand_in = isinstance(value, StandIn) or (isinstance(value, type) and issubclass(value, StandIn))
    return value.code if is_stand_in else None


def short_name(value: Any) -> str:
    """Without its module. A text is taken for a dotted name."""
    return re.split("[.:]", str(code_of(value) or value))[-1]


def is_from(value: Any, package: str) -> bool:
    return str(code_of(value)).startswith((f"{package}.", f"{package}:"))


def attributes(value: Any) -> dict[str, Any]:
    """Those of an object. A dict stands for itself."""
    state = value.state if isinstance(value, StandIn) else value
    return state if isinstance(state, dict) else {}


class _Mapping(dict[Any, Any]):
    """In the place of an OrderedDict, whose attributes are dropped."""

    def __setstate__(self, state: Any) -> None:
        pass


# cloudpickle stores the classes and functions of a script whole. Only their names are kept.


def _class_by_value(metaclass: Any, name: str, bases: Any, members: dict[str, Any], *rest: Any) -> type[StandIn]:
    return _named(members.get("__module__", "__main__"), name)


def _function_by_value(*parts: Any) -> type[StandIn]:
    return _named("__main__", "<function>")


def _name_function(function: Any, state: tuple[Any, dict[str, Any]]) -> None:
    if str(code_of(function)) == "__main__:<function>":
        function.code = Code(f"{state[1]['__module__']}:{state[1]['__qualname__']}")


def _first(value: Any, *rest: Any) -> Any:
    return value


_OF_CLOUDPICKLE: dict[str, Callable[..., Any]] = {
    "_make_skeleton_class": _class_by_value,
    "_class_setstate": _first,
    "_make_function": _function_by_value,
    "_function_setstate": _name_function,
}
_CONTAINERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): _Mapping,
    ("collections", "defaultdict"): lambda *factory: {},
    ("builtins", "set"): set,
    ("builtins", "frozenset"): frozenset,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, read_storage: Callable[[str], bytes] | None) -> None:
        super().__init__(io.BytesIO(pickled))
        self._read_storage = read_storage

    def find_class(self, module: str, name: str) -> Any:
        found = _OF_CLOUDPICKLE.get(name) if "cloudpickle" in module else _CONTAINERS.get((module, name))
        if found is None:
            return _named(module, name)
        return lambda *arguments: found(*arguments)  # a pickle can set attributes, so it gets nothing that is shared

    def persistent_load(self, reference: Any) -> Array:
        """torch keeps the numbers of its tensors beside the pickle."""
        _, kind, key, *_ = reference
        if self._read_storage is None or short_name(kind) not in _STORAGES:
            raise ValueError(f"it has a tensor in a {short_name(kind)}")
        return np.frombuffer(self._read_storage(key), _STORAGES[short_name(kind)])


def read_pickle(pickled: bytes, source: object, read_storage: Callable[[str], bytes] | None = None) -> Any:
    """`source` names the file in an error."""
    try:
        return _with_arrays(_Unpickler(pickled, read_storage).load(), {})
    except Exception as error:  # a damaged pickle can raise almost anything
        raise StorageError(f"{source} is damaged, or is no pickle that covey can read: {error!r}.") from None


def read_torch_file(data: bytes, source: object) -> Any:
    """What `torch.save` wrote, with arrays for its tensors."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        main = next(PurePosixPath(name) for name in archive.namelist() if name.endswith("/data.pkl"))
        return read_pickle(archive.read(str(main)), source, lambda key: archive.read(f"{main.parent}/data/{key}"))


def _with_arrays(value: Any, done: dict[int, tuple[Any, Any]]) -> Any:
    """Replace the stand-ins of arrays, at any depth. `done` has each object that was seen, and what it became."""
    if not isinstance(value, dict | list | tuple | StandIn):
        return value
    if id(value) in done:
        return done[id(value)][1]
    done[id(value)] = value, value
    if isinstance(value, dict):
        value.update({key: _with_arrays(item, done) for key, item in value.items()})
    elif isinstance(value, list):
        value[:] = [_with_arrays(item, done) for item in value]
    elif isinstance(value, tuple):
        done[id(value)] = value, tuple(_with_arrays(item, done) for item in value)
    else:
        value.arguments, value.state, value.items = _with_arrays((value.arguments, value.state, value.items), done)
        done[id(value)] = value, _as_numbers(value)
    return done[id(value)][1]


def _as_numbers(made: StandIn) -> Any:
    """A type of numbers, a number or an array, if it stands for one. An array of objects stays a stand-in."""
    name, arguments = short_name(made), made.arguments
    if is_from(made, "torch") and name == "_rebuild_tensor_v2":
        return _tensor(*arguments[:4])
    if not is_from(made, "numpy"):
        return made
    if name == "dtype" and re.fullmatch(r"[biuf]\d", arguments[0]):
        return np.dtype(arguments[0]).newbyteorder(made.state[1])
    if name == "scalar" and isinstance(arguments[0], np.dtype):
        return np.frombuffer(arguments[1], arguments[0])[0].item()
    if name == "_frombuffer" and isinstance(arguments[1], np.dtype):
        data, dtype, shape, order, *axes = arguments
        if order == "K":  # the shape is then that of its memory
            return np.frombuffer(data, dtype).reshape(shape).transpose(*axes)
        return np.frombuffer(data, dtype).reshape(shape, order=order)
    if name == "_reconstruct" and isinstance(made.state[2], np.dtype):
        _, shape, dtype, is_fortran, data = made.state
        return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
    return made


def _tensor(storage: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """NumPy checks that the view lies within the storage."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])
