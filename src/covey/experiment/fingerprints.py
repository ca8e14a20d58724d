"""Checksums of the data that a run is given but does not store, by which a resume knows that it is the same."""

import argparse
import contextlib
import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import types
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import numpy as np

from covey.backends.references import Reference
from covey.common import secrets
from covey.common.authorship import is_users_class

DEEPEST = 8  # objects within objects
_PRINTABLE = (type(None), bool, int, float, complex, range, slice, enum.Enum, Decimal, Fraction, PurePath, np.generic)
_DATES = (datetime.date, datetime.time, datetime.timedelta)


def fingerprint(value: Any) -> str:
    """Code counts by its name alone, so that it may be edited. So do handles, such as a connection or a network."""
    digest = hashlib.sha256()
    for part in _parts(value, set()):
        digest.update(part.encode(errors="surrogatepass") if isinstance(part, str) else part)
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def _parts(value: Any, holders: set[int]) -> Iterator[Any]:
    """`holders` are the ids of the objects that `value` lies within."""
    if isinstance(value, str):
        yield repr(secrets.masked(value))
    elif isinstance(value, _PRINTABLE + _DATES):
        yield repr(value)
    elif id(value) in holders or len(holders) > DEEPEST:
        yield "..."
    elif _is_array(value):
        yield from _array_parts(value, holders | {id(value)})
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    else:
        yield getattr(value, "__qualname__", None) or type(value).__qualname__
        for item in _contents(value):
            yield from _parts(item, holders | {id(value)})


def _library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | bytes | bytearray):
        return True
    return _library_of(value) in ("pandas", "polars", "pyarrow", "torch", "scipy", "xarray") and hasattr(value, "shape")


def _array_parts(value: Any, holders: set[int]) -> Iterator[Any]:
    if isinstance(value, bytes | bytearray):
        yield secrets.masked(repr(value)) if len(value) < 10_000 else value
        return
    if _library_of(value) == "pandas":
        yield repr(list(getattr(value, "columns", ())))
        yield from _array_parts(np.asarray(getattr(value, "index", ())), holders)
        for _, column in value.items() if value.ndim == 2 else [(None, value)]:
            yield from _array_parts(np.asarray(column), holders)
    elif _library_of(value) == "torch":
        yield from _array_parts(value.detach().cpu().double().to_dense().numpy(), holders)
    elif hasattr(value, "tocoo"):  # a sparse matrix
        yield from _parts([value.shape, *value.nonzero(), value.tocoo().data], holders)
    elif (array := np.asarray(value)).dtype.hasobject:
        yield from _parts(array.tolist(), set())
    else:
        yield f"{array.dtype} {array.shape}"
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _contents(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Reference):
        return [value.value()]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value):  # other things that it has captured may be counters or logs
        held = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                held.append(cell.cell_contents)
        return [item for item in held if _is_array(item)]
    if inspect.ismethod(value):
        return [value.__self__]
    if _library_of(value) == "gymnasium" and hasattr(value, "sample"):  # a space
        return [repr(value), getattr(value, "low", None), getattr(value, "high", None)]
    if inspect.isclass(value) or hasattr(value, "state_dict"):  # a network's weights come from the checkpoint
        return []
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare]
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, types.SimpleNamespace | argparse.Namespace) or is_users_class(type(value)):
        return [{name: item for name, item in attributes.items() if _is_array(item) or not name.startswith("_")}]
    # Of a library's object, such as a data set or its loader, only the data.
    return [item for name, item in attributes.items() if _is_array(item) or name in ("dataset", "tensors", "indices")]
