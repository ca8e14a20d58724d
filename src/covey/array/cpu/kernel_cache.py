"""Where compiled kernels are kept, and compiling them once before any worker needs them."""

import functools
import gc
import getpass
import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import platformdirs

from covey.common.errors import ConfigError, CoveyError, StorageError
from covey.placement.machine import current_machine
from covey.store.lock import Lock

INTERPRETER = "covey.array.cpu.interpreter"
# What kernels are made of, with the constants that are compiled into them.
SOURCES = (
    *(f"array/cpu/{name}.py" for name in ("jit", "simd", "calls", "team", "layout", "interpreter")),
    *(f"array/cpu/{name}.py" for name in ("elementwise", "reductions", "matrix", "copies")),
    *("array/hashing.py", "nn/traces.py", "nn/distributions.py", "rl/kernels/*.py"),
    *("envs/batch/protocol.py", "envs/batch/compiled_batch.py", "envs/compiled/buffers.py"),
)
NO_JIT = "NUMBA_DISABLE_JIT is set, but covey's kernels exist only as compiled code. Unset it for this run."
MOST_COMPILERS = 4  # each takes a second to start, and about 200 MB

to_compile: list[Any] | None = None  # in a compiling process, kernels wait here instead of being loaded on import


@functools.cache
def cache_folder() -> Path:
    """A writable folder outside the install, named after the kernels' sources.

    Numba notices a change only in a kernel's own file, not in those it calls, so each revision gets a folder.
    """
    numba = importlib.util.find_spec("numba")
    package = Path(__file__).parents[2]
    sources = [path for pattern in SOURCES for path in sorted(package.glob(pattern))]
    sources.append(Path(str(numba and numba.origin)).resolve())
    stamps = [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in sources]
    name = "kernels-" + hashlib.sha256(repr((sys.version, stamps)).encode()).hexdigest()[:16]
    preferred = Path(os.environ.get("COVEY_CACHE_DIR") or platformdirs.user_cache_dir("covey"))
    if _is_own_writable_folder(preferred / name):
        return preferred / name
    fallback = Path(tempfile.gettempdir()) / f"covey-{os.getuid() if hasattr(os, 'getuid') else getpass.getuser()}"
    if _is_own_writable_folder(fallback) and _is_own_writable_folder(fallback / name):
        return fallback / name
    raise StorageError(f"Cannot keep compiled code in {preferred}. Set COVEY_CACHE_DIR to a folder you can write.")


def _is_own_writable_folder(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The cache holds machine code, so another user's folder is never trusted.
        return os.access(folder, os.W_OK) and (not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid())
    except OSError:
        return False


def load_kernels(*modules: str) -> None:
    for module in (INTERPRETER, *modules):
        importlib.import_module(module)


@functools.cache
def ensure_compiled(*modules: str) -> None:
    """Those of `modules`, and the interpreter, unless this machine has them. Numba stays out of this process."""
    if os.environ.get("NUMBA_DISABLE_JIT", "0").strip() not in ("", "0"):
        raise ConfigError(NO_JIT)
    # Machines that share a home folder may differ in CPU, so each leaves its own mark.
    machine = hashlib.sha256(platform.node().encode()).hexdigest()[:12]
    marks = {module: cache_folder() / f"ready-{machine}-{module}" for module in (INTERPRETER, *modules)}
    if all(mark.exists() for mark in marks.values()):
        return
    with Lock(cache_folder() / "compiling.lock"):
        if all(mark.exists() for mark in marks.values()):
            return
        _announce()
        _compile(modules)
        for mark in marks.values():
            mark.touch()


@functools.cache
def _announce() -> None:
    print(f"Compiling covey's kernels for this machine, once (kept in {cache_folder()}) ...", file=sys.stderr)


def _compile(modules: tuple[str, ...]) -> None:
    code = (
        f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as own; own.compile_some(sys.argv[1], {modules!r})"
    )
    with tempfile.TemporaryDirectory(dir=cache_folder()) as claims, ThreadPoolExecutor(MOST_COMPILERS) as pool:
        command = [sys.executable, "-c", code, claims, *sys.path]
        run = functools.partial(subprocess.run, capture_output=True, errors="replace", check=False)
        for done in pool.map(run, [command] * min(MOST_COMPILERS, max(1, int(current_machine().cpus)))):
            if done.returncode:
                raise CoveyError(
                    f"Numba could not compile the kernels. Try `pip install -U numba`.\n{done.stderr[-3000:]}"
                )


def compile_some(claims: str, modules: tuple[str, ...]) -> None:
    """Those that no other process has claimed, the longest first. This ends the process."""
    global to_compile
    gc.disable()  # it would take a tenth of the time
    to_compile = []
    load_kernels(*modules)
    for kernel in sorted(to_compile, key=lambda kernel: -len(kernel.function.__code__.co_code)):
        try:
            Path(claims, kernel.name).touch(exist_ok=False)
        except FileExistsError:
            continue
        kernel.load()
    os._exit(0)  # freeing what Numba has built takes half a second
