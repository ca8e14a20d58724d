"""Python values, as RLlib stores them, turned into Arrow columns.

A nested value becomes a column for each of its parts, under a heading such as `obs.speed` or `actions.0`.
"""

import base64
import importlib
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError

Column = Any  # an array of Arrow's, which has no type annotations
_LZ4_IN_BASE64 = "BCJNG"
_PICKLE_HEADERS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def needed(module: str) -> Any:
    """Import a module of the extra `offline`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"This data set needs {module.split('.')[0]}. Run: pip install 'covey[offline]'") from None


def is_packed(value: object) -> bool:
    """Whether it is a pickle: compressed and in base64 by RLlib, or left as it is by Ray Data."""
    if isinstance(value, bytes):
        return value.startswith((_LZ4_IN_BASE64.encode(), *_PICKLE_HEADERS))
    return isinstance(value, str) and value.startswith(_LZ4_IN_BASE64)


def unpacked(value: Any, what: str, allows_pickle: bool) -> Any:
    """The value itself, unless it is packed. `what` names it in an error."""
    if not is_packed(value):
        return value
    if not allows_pickle:
        raise ConfigError(
            f"{what} is one of RLlib's packed columns. Those are pickles, and loading one runs any code in it. If you "
            "trust the files, set offline_data(input_allow_pickle=True)."
        )
    lz4 = needed("lz4.frame")
    try:
        if value[:2] not in _PICKLE_HEADERS:
            value = lz4.decompress(base64.b64decode(value))
        return pickle.loads(value)
    except Exception as error:  # a damaged pickle can raise anything
        raise ConfigError(f"{what} cannot be unpacked: {error}") from None


def as_column(values: Any) -> Column:
    """From an array of numbers with a row for each step."""
    arrow = needed("pyarrow")
    array = np.asarray(values)
    if array.ndim == 1:
        return arrow.array(array)
    flat = array.reshape(len(array), -1)
    return arrow.FixedSizeListArray.from_arrays(arrow.array(flat.ravel()), flat.shape[1])


def _as_numbers(values: Any) -> np.ndarray | None:
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    if array.dtype.kind in "biuf":
        return array
    return None


def columns_of_steps(heading: str, values: Sequence[Any] | np.ndarray) -> dict[str, Column]:
    """From a value for each step. What is missing or misshapen is kept, so that the check can name its step."""
    numbers = _as_numbers(values)
    if numbers is not None:
        return {heading: as_column(numbers)}
    first = next((value for value in values if value is not None), None)
    keys: Sequence[Any] = ()
    if isinstance(first, Mapping):
        keys = list(first)
    elif isinstance(first, list | tuple) and _has_unlike_parts(first):
        keys = range(len(first))
    columns: dict[str, Column] = {}
    for key in keys:
        columns |= columns_of_steps(f"{heading}.{key}", [_part(value, key) for value in values])
    return columns or {heading: _irregular_column(values)}


def _has_unlike_parts(value: Sequence[Any]) -> bool:
    return _as_numbers(value) is None and any(isinstance(part, Mapping | list | tuple | np.ndarray) for part in value)


def _part(value: Any, key: Any) -> Any:
    try:
        return value[key]
    except (LookupError, TypeError):
        return None


def _irregular_column(values: Sequence[Any] | np.ndarray) -> Column:
    arrow = needed("pyarrow")
    plain = [value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values]
    try:
        return arrow.array(plain)
    except (arrow.ArrowException, OverflowError):
        return arrow.array([None if value is None else str(value) for value in plain], arrow.string())
