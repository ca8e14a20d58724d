"""The user's own folders, packed for nodes that share no file system with the driver.

Ray's `working_dir` is fixed when a driver joins, before the results folder and the experiment's file are known.
"""

import hashlib
import io
import json
import os
import shutil
import site
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from covey.common.errors import ConfigError
from covey.common.wording import counted, listed

LARGEST_FILE, LARGEST_TOTAL, MOST_FILES = 10 * 2**20, 100 * 2**20, 20_000
IMPORT_PATH = ".import-path.json"
# A folder that holds one of these is an environment or a result, and is not sent.
_NOT_THE_USERS = ("pyvenv.cfg", "conda-meta", "experiment.json", "covey_checkpoint.json")


@dataclass(frozen=True)
class CodeBundle:
    archive: bytes
    summary: str
    too_large: tuple[str, ...]


def _import_folders() -> list[Path]:
    """The folders on the import path that hold neither Python's modules nor installed ones."""
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    libraries = [Path(folder).resolve() for folder in (*installed, *site.getsitepackages(), site.getusersitepackages())]
    own = Path(__file__).resolve().parents[3]
    found = [Path(entry).resolve() for entry in sys.path]
    found = [
        path
        for path in found
        if path.is_dir()
        and not path.is_relative_to(own / "covey")
        and path != own
        and not any(map(path.is_relative_to, libraries))
    ]
    return list(dict.fromkeys(found))


def _files(root: Path, excluded: Sequence[Path]) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        is_skipped = here != root and (
            here.resolve() in excluded or any(n in names or n in folders for n in _NOT_THE_USERS)
        )
        if is_skipped or here.resolve() in seen:
            folders.clear()
            continue
        seen.add(here.resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("__pycache__", "node_modules"))
        found = (here / name for name in sorted(names) if name[0] != ".")
        yield from (
            path for path in found if path.is_file() and os.access(path, os.R_OK) and path.resolve() not in excluded
        )


def pack(results: Sequence[Path]) -> CodeBundle:
    """Hidden files, virtual environments, results and Ray's token stay behind."""
    wanted, buffer = [Path.cwd().resolve(), *_import_folders()], io.BytesIO()
    roots = list(dict.fromkeys(wanted))
    outermost = [root for root in roots if not any(root != other and root.is_relative_to(other) for other in roots)]
    excluded = [Path(path).resolve() for path in (*results, os.environ.get("RAY_AUTH_TOKEN_PATH")) if path]
    places: dict[Path, str] = {}
    total, count, too_large, sources = 0, 0, list[str](), dict[str, None]()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for number, top in enumerate(outermost):
            places |= {r: f"{number}/{r.relative_to(top).as_posix()}" for r in roots if r.is_relative_to(top)}
            for path in _files(top, excluded):
                if (size := path.stat().st_size) > LARGEST_FILE:
                    too_large.append(str(path))
                    continue
                total, count, sources[str(top)] = total + size, count + 1, None
                if total > LARGEST_TOTAL or count > MOST_FILES:
                    raise ConfigError(
                        f"{top} would be sent to the nodes, but holds over {MOST_FILES:,} files or "
                        f"{LARGEST_TOTAL // 2**20} MiB. Run from a folder with only your code, or choose what is sent "
                        "with covey.init(address, runtime_env={'working_dir': ..., 'excludes': [...]})."
                    )
                archive.write(path, f"{number}/{path.relative_to(top).as_posix()}")
        archive.writestr(zipfile.ZipInfo(IMPORT_PATH), json.dumps([places[folder] for folder in wanted]))
    summary = f"{counted(count, 'file')} ({total / 2**10:,.0f} KiB) from {listed(sources)}" if count else "no files"
    return CodeBundle(buffer.getvalue(), summary, tuple(too_large))


def unpack(archive: bytes, cache: Path) -> tuple[Path, list[Path]]:
    """Once for each node. Returns where the archive is kept, and the current folder followed by the import path."""
    folder = cache / hashlib.sha256(archive).hexdigest()[:20]
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=cache))
        (partial / ".zip").write_bytes(archive)
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            for member in opened.infolist():
                Path(opened.extract(member, partial)).chmod(member.external_attr >> 16 & 0o777 | 0o600)
        try:
            partial.rename(folder)
        except OSError:  # another process was quicker
            shutil.rmtree(partial)
    paths = [folder / place for place in json.loads((folder / IMPORT_PATH).read_bytes())]
    paths[0].mkdir(parents=True, exist_ok=True)
    return folder / ".zip", paths
