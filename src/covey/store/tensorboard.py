"""TensorBoard event files with Ray's tags. Each result is one event, written at once.

The few protobuf fields are encoded here. tensorboardX would import torch wherever that is installed, which takes
longer than a small trial does.
"""

import functools
import struct
import time
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from covey.common.nested import Metrics, as_number
from covey.store import files

PATTERN = "events.out.tfevents.*.covey"
TAG_PREFIX = "ray/tune/"
_LEFT_OUT = frozenset({"pid", "timestamp", "time_total_s", "training_iteration"})
_HISTOGRAM_BINS = 30
_LARGEST = float(np.finfo(np.float32).max)
_pack_float = struct.Struct("<f").pack


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _nested(field: int, content: bytes | str) -> bytes:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return bytes([field << 3 | 2]) + _varint(len(data)) + data


def _double(field: int, value: float) -> bytes:
    return struct.pack("<Bd", field << 3 | 1, value)


@functools.lru_cache(maxsize=4096)
def _scalar_prefix(key: str) -> bytes:
    """Summary.value{tag, simple_value}, up to the value's four bytes."""
    return _nested(1, _nested(1, TAG_PREFIX + key) + bytes([2 << 3 | 5]) + bytes(4))[:-4]


def _histogram(key: str, values: list[float]) -> bytes:
    """Summary.value{tag, histo{min, max, num, sum, sum_squares, bucket_limit, bucket}}."""
    numbers = np.array(values, np.float64)
    low, high = float(numbers.min()), float(numbers.max())
    if not -_LARGEST < low <= high < _LARGEST:
        return b""
    bins = _HISTOGRAM_BINS if high > low else 1
    places = np.minimum(((numbers - low) / ((high - low) or 1) * bins).astype(np.int64), bins - 1)
    totals = (low, high, len(numbers), numbers.sum(), (numbers * numbers).sum())
    histogram = b"".join(_double(field, total) for field, total in enumerate(totals, 1))
    histogram += _nested(6, (low + (high - low) / bins * np.arange(1, bins + 1)).astype("<f8").tobytes())
    histogram += _nested(7, np.bincount(places, minlength=bins).astype("<f8").tobytes())
    return _nested(1, _nested(1, TAG_PREFIX + key) + _nested(5, histogram))


def _hyperparameters(parameters: dict[str, Any]) -> bytes:
    """Summary.value{tag, metadata{plugin_data{name, HParamsPluginData{session_start_info{hparams}}}}}."""
    entries = b""
    for name, value in parameters.items():
        is_number = type(value) in (int, float) and abs(value) < _LARGEST
        entries += _nested(1, _nested(1, name) + _nested(2, _double(2, value) if is_number else _nested(3, str(value))))
    metadata = _nested(1, _nested(1, "hparams") + _nested(2, _nested(3, entries)))
    return _nested(1, _nested(1, "_hparams_/session_start_info") + _nested(9, metadata))


def _with_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class EventFile:
    def __init__(self, folder: Path, parameters: dict[str, Any]) -> None:
        self._path = folder / PATTERN.replace("*", str(int(time.time())))
        self.reopen()
        self._write(time.time(), _nested(3, "brain.Event:2"))
        if parameters:
            self._write(time.time(), _nested(5, _hyperparameters(parameters)))

    def reopen(self) -> None:
        self._file = files.open_to_append(self._path)

    def _write(self, wall_time: float, fields: bytes) -> None:
        event = _double(1, wall_time) + fields
        files.append(self._file, _with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))

    def add_result(self, flat: Metrics) -> None:
        values = []
        for key, value in flat.items():
            if type(value) in (float, int, bool):
                if abs(value) < _LARGEST and key not in _LEFT_OUT:  # which NaN is not
                    values.append(_scalar_prefix(key) + _pack_float(value))
            elif type(value) is list and value and set(map(type, value)) <= {float, int}:
                values.append(_histogram(key, value))
        steps = as_number(flat.get("timesteps_total"))
        step = int(steps) if 0 <= steps < 2**63 else flat["training_iteration"]
        self._write(
            flat.get("timestamp") or time.time(), bytes([2 << 3]) + _varint(step) + _nested(5, b"".join(values))
        )

    def close(self) -> None:
        self._file.close()


def count_results(folder: Path) -> int:
    """The whole events that have a step, which comes right after the time."""
    count = 0
    for path in folder.glob(PATTERN):
        data, start = path.read_bytes(), 0
        while (end := start + 16 + int.from_bytes(data[start : start + 8], "little")) <= len(data):
            count, start = count + (data[start + 21 : start + 22] == bytes([2 << 3])), end
    return count
