"""Dicts that users' trainables save. Unpickling can run code, so of other people's only the data is read."""

import contextlib
import hmac
import io
import os
import pickle
from pathlib import Path
from typing import Any

from covey.common import identity
from covey.common.errors import StorageError
from covey.store.checkpoints import read_facts
from covey.store.names import default_storage

PICKLED_DICT, SIGNATURE = "checkpoint.pkl", "checkpoint.signature"
TRUST_VARIABLE = "COVEY_TRUST_CHECKPOINTS"

trusted_folders: set[Path] = set()  # of runs that the user has vouched for

_ARRAYS = {"multiarray": {"_reconstruct", "scalar"}, "numeric": {"_frombuffer"}}
_DATA = {
    "builtins": {"bool", "bytearray", "bytes", "complex", "dict", "float", "frozenset", "int", "list"}
    | {"range", "set", "slice", "str", "tuple"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "numpy": {"dtype", "ndarray"},
    **{f"numpy.{core}.{module}": names for core in ("core", "_core") for module, names in _ARRAYS.items()},
    "torch": {"Size", "device"},
    "torch._utils": {"_rebuild_parameter", "_rebuild_tensor_v2", "_rebuild_tensor_v3"},
}


def write_dict(folder: Path, data: dict[str, Any]) -> None:
    import cloudpickle

    pickled = cloudpickle.dumps(data)
    (folder / PICKLED_DICT).write_bytes(pickled)
    (folder / SIGNATURE).write_text(identity.signature(pickled), encoding="ascii")


def read_dict(folder: Path, trusted: bool = False) -> dict[str, Any]:
    pickled = (folder / PICKLED_DICT).read_bytes()
    if trusted or is_trusted(folder) or _is_own(folder, pickled):
        unpickler = pickle.Unpickler(io.BytesIO(pickled))
    else:
        unpickler = _DataUnpickler(pickled, folder)
    data: dict[str, Any] = unpickler.load()
    return data


def is_trusted(folder: Path) -> bool:
    return os.environ.get(TRUST_VARIABLE) == "1" or any(folder.is_relative_to(run) for run in trusted_folders)


def _is_own(folder: Path, pickled: bytes) -> bool:
    if (folder / SIGNATURE).is_file():
        return hmac.compare_digest((folder / SIGNATURE).read_bytes(), identity.signature(pickled).encode())
    # Format versions 1 and 2 had no signatures, so only its place can tell. Downloads lie under "remote".
    results = default_storage()
    with contextlib.suppress(StorageError):
        is_among_own = folder.is_relative_to(results) and not folder.is_relative_to(results / "remote")
        return is_among_own and read_facts(folder)["format_version"] < 3
    return False


class _DataUnpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, folder: Path) -> None:
        super().__init__(io.BytesIO(pickled))
        self._folder = folder

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _load_storage  # torch's own would unpickle those bytes without a limit
        if name in _DATA.get(module, ()):
            return super().find_class(module, name)
        raise StorageError(
            f"{self._folder} holds {module}.{name}, and loading that could run any code. It was not written under "
            "your account on this machine, so only values, arrays and tensors are loaded from it. If you trust it, "
            f"pass trusted=True to to_dict or Tuner.restore, or set {TRUST_VARIABLE}=1."
        )


def _load_storage(data: bytes) -> Any:
    import importlib

    return importlib.import_module("torch").load(io.BytesIO(data), weights_only=True)
