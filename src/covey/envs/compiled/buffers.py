"""The memory that an env's functions work on. Every number takes one 8-byte word, so kernels need no types."""

import collections
import keyword
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.common.errors import EnvError
from covey.common.wording import brief, suggestion
from covey.envs.actions import box_scaling, discrete_options
from covey.envs.observations import LARGEST, BadValueError
from covey.envs.spaces import SpaceData, leaf_shape, leaves

# Columns of the tables that tell kernels how an action row becomes an action, and an observation a row.
WORD, IS_CHOICE, IS_SINGLE, SCALE, CENTRE, LOW, HIGH = range(7)
COLUMN, OPTIONS, IS_WHOLE, LOWEST, HIGHEST = range(5)

Field = tuple[Any, tuple[int, ...]]  # a dtype and a shape
_KINDS = {float: np.float64, int: np.int64, bool: np.bool_}


class Fields:
    """A record as compiled code sees it. NumPy's own would take names such as `size` for its attributes."""

    __slots__ = ("__record",)

    def __init__(self, record: Array) -> None:
        object.__setattr__(self, "_Fields__record", record)

    def __getattr__(self, name: str) -> Any:
        return self[name]

    def __getitem__(self, name: str) -> Any:
        return self.__column(name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self.__column(name)[0] = value

    __setitem__ = __setattr__

    def __column(self, name: str) -> Array:
        if name not in (names := self.__record.dtype.names or ()):
            raise AttributeError(f"There is no field {name!r}.{suggestion(name, names)}")
        column: Array = self.__record[name]
        return column

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (self.__record,)

    def __repr__(self) -> str:
        return ", ".join(f"{name}={self[name]}" for name in self.__record.dtype.names or ())


def _require_names(role: str, names: Any) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name) or name.startswith("_"):
            raise EnvError(f"{name!r} in a CompiledEnv's {role} must be a Python name that does not begin with '_'.")


def _record(fields: Mapping[str, Field]) -> Array:
    ends = np.cumsum([0, *(8 * math.prod(shape) for _, shape in fields.values())]).tolist()
    layout = {"names": list(fields), "formats": list(fields.values()), "offsets": ends[:-1]}
    return np.zeros(1, np.dtype(layout | {"itemsize": max(8, ends[-1]), "aligned": True}))  # type: ignore[call-overload]


def state_record(state: Mapping[str, Any]) -> Array:
    _require_names("state", state)
    fields = {}
    for name, declared in state.items():
        kind, *sizes = declared if isinstance(declared, tuple) and declared else (declared,)
        shape = tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple) else tuple(sizes)
        is_shape = all(isinstance(size, int | np.integer) and size > 0 for size in shape)
        if not (isinstance(kind, type) and kind in _KINDS and is_shape):
            raise EnvError(
                f"state[{name!r}] is {brief(declared)}. Give its type, float, int or bool, or for an array its type "
                "and sizes, as in (float, 3). reset gives it its value."
            )
        fields[name] = _KINDS[kind], tuple(map(int, shape))
    return _record(fields)


def parameter_tuple(parameters: Mapping[str, Any]) -> Any:
    """Numbers, and arrays that cannot be written to. All are 64 bits wide, so Python and compiled code round alike."""
    _require_names("parameters", parameters)
    values = []
    for name, given in parameters.items():
        try:
            array = np.asarray(given)
            array = np.array(
                array, {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}[array.dtype.kind], order="C"
            )
        except (KeyError, ValueError):
            raise EnvError(
                f"parameters[{name!r}] is {brief(given)}. It must be a number or an array of them."
            ) from None
        array.flags.writeable = False
        values.append(array if array.ndim else array.item())
    return collections.namedtuple("Parameters", list(parameters))(*values)


class Buffer:
    """The value of a space: an array, or for a Dict a record. An observation is floats throughout."""

    def __init__(self, space: SpaceData, role: str) -> None:
        self._role, self._is_dict = role, space["kind"] == "Dict"
        self._leaves = [(str(path[0]) if path else "", leaf) for path, leaf in leaves(space)]
        if space["kind"] == "Tuple" or any("parts" in part for part in space.get("parts", ())):
            raise EnvError(f"A CompiledEnv's {role}_space cannot hold a Tuple or a Dict in a Dict. Use one flat Dict.")
        if any(leaf.get("dtype") == "float16" for _, leaf in self._leaves):
            raise EnvError(f"A CompiledEnv's {role}_space cannot be float16. Use float32.")
        _require_names(f"{role}_space", space.get("keys", ()))
        is_whole = {key: role == "action" and _dtype(leaf).kind != "f" for key, leaf in self._leaves}
        fields = {key: (np.int64 if is_whole[key] else np.float64, leaf_shape(leaf)) for key, leaf in self._leaves}
        self.array: Array = _record(fields) if self._is_dict else np.zeros(fields[""][1] or 1, fields[""][0])
        is_vector = space["kind"] == "Box" and self.array.size and space["shape"] and "float" in space["dtype"]
        self._vector_dtype = space["dtype"] if is_vector else None
        self.is_one_number = role == "action" and not (self._is_dict or fields[""][1])

    @property
    def argument(self) -> Any:
        """What a function gets while it runs as Python."""
        return Fields(self.array) if self._is_dict else self.array[0] if self.is_one_number else self.array

    def _parts(self) -> Iterator[tuple[Any, SpaceData, Array]]:
        for key, leaf in self._leaves:
            yield key, leaf, (self.array[key] if self._is_dict else self.array).reshape(leaf_shape(leaf))

    def _name(self, key: str, values: Array, at: int) -> str:
        index = str([int(one) for one in np.unravel_index(at, values.shape)]) if values.shape else ""
        return self._role + (f".{key}{index}" if key else index or "[0]")

    def clear(self) -> None:
        self.array.view(np.float64)[...] = math.nan

    def write(self, action: Any) -> None:
        if self.is_one_number and isinstance(action, int | np.integer):
            self.array[0] = action
            return
        for key, _, values in self._parts():
            values[...] = np.reshape(action[key] if self._is_dict else action, values.shape)

    def read(self) -> Any:
        """An observation, as the space has it."""
        if self._vector_dtype and np.abs(self.array).max() <= LARGEST:
            return self.array.astype(self._vector_dtype)
        parts = {}
        for key, leaf, values in self._parts():
            if not (is_finite := np.abs(values) <= LARGEST).all():
                at = int(is_finite.argmin())
                advice = (
                    ", or was not written (reset and step must write each value in place, as in observation[:] = ...)"
                )
                raise BadValueError(
                    f"{self._name(key, values, at)} is {values.flat[at]}{advice * math.isnan(values.flat[at])}"
                )
            with np.errstate(invalid="ignore"):
                parts[key] = values.astype(dtype := _dtype(leaf))
            if dtype.kind != "f" and (differs := parts[key] != values).any():
                at = int(differs.argmax())
                raise BadValueError(
                    f"{self._name(key, values, at)} is {values.flat[at]:g}, but its space holds {dtype}"
                )
            parts[key] = parts[key][()] if leaf["kind"] == "Discrete" else parts[key]
        return parts if self._is_dict else parts[""]

    def action_table(self, rescale: bool, clip: bool) -> Doubles:
        """A row for each column of an action row: the choices, and then the continuous values."""
        choices: list[tuple[float, ...]] = []
        continuous: list[tuple[float, ...]] = []
        for _, leaf in self._leaves:
            first = len(choices) + len(continuous)
            if options := discrete_options(leaf):
                choices += [(word, True, False, 1, low, 0, 0) for word, low in enumerate(options[1].flat, first)]
            else:
                scalings = enumerate(zip(*box_scaling(leaf, rescale, clip), strict=True), first)
                continuous += [(word, False, leaf["dtype"] == "float32", *scaling) for word, scaling in scalings]
        return np.array(choices + continuous, np.float64)

    def observation_table(self) -> Doubles:
        """A row for each word. One with options is one-hot."""
        table: list[tuple[float, ...]] = []
        column = 0
        for _, leaf in self._leaves:
            dtype = _dtype(leaf)
            span = (-LARGEST, LARGEST) if dtype.kind == "f" else (0, 1) if dtype.kind == "b" else _range(dtype)
            for at in range(math.prod(leaf_shape(leaf))):
                options, start = (int(np.ravel(leaf[key])[at]) for key in ("n", "start")) if "n" in leaf else (0, 0)
                table.append((column, options, dtype.kind != "f", *((start, start + options - 1) if options else span)))
                column += options or 1
        return np.array(table, np.float64)


def _range(dtype: Any) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _dtype(leaf: SpaceData) -> np.dtype[Any]:
    return np.dtype(leaf.get("dtype", np.int8 if leaf["kind"] == "MultiBinary" else np.int64))
