"""The user's own folders, packed for nodes that share no file system with the driver.

Ray's `working_dir` is fixed when a driver joins, before the results folder and the experiment's file are known.
"""

import hashlib
import io
import json
import os
import re
import shutil
import site
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from covey.common.errors import ConfigError
from covey.common.wording import counted, listed
from covey.store.names import HEADER, MANIFEST, is_secrets_file

LARGEST_FILE, LARGEST_TOTAL, MOST_FILES = 10 * 2**20, 100 * 2**20, 20_000
IMPORT_PATH = ".import-path.json"
# A folder that holds one of these is an environment or a result, and is not sent.
_NOT_THE_USERS = ("pyvenv.cfg", "conda-meta", HEADER, MANIFEST)
_NEVER_NEEDED = ("__pycache__", "node_modules", ".git")
_NOT_FOUND = re.compile(
    r"(?i)no such|not ?found|not exist|n't exist|no module|(cannot|not|to) (open|import|find|load|read)"
)
_BY_HAND = "Put it on every node, or give covey.init a runtime_env with a working_dir that holds it"


@dataclass(frozen=True)
class LeftBehind:
    """A file or folder that a trial may miss on its node."""

    path: Path
    why: str  # a clause with the cause and the fix
    kind: Literal["ignored", "hidden", "large"]


@dataclass(frozen=True)
class CodeBundle:
    archive: bytes
    summary: str
    left_behind: tuple[LeftBehind, ...]

    def paths(self, kind: str) -> list[Path]:
        return [one.path for one in self.left_behind if one.kind == kind]


def missed_files(left_behind: Sequence[LeftBehind], message: str) -> list[str]:
    """A sentence for each file that was not sent, and that an error's message says is missing."""
    if not _NOT_FOUND.search(message):
        return []
    modules = re.findall(r"(?:No module named|cannot import name) '([\w.]+)'", message)
    module_names = {part for module in modules for part in module.split(".")}
    missed = []
    for one in left_behind:
        name = one.path.name
        is_module = name.partition(".")[0] in module_names and one.path.suffix in ("", ".py", ".so", ".pyd")
        # A bare word, such as "data", counts only as a quoted name or as part of a path.
        edge = r"[^\w.-]|^|\.?$" if "." in name else r"""['"/\\]"""
        is_named = re.search(rf"(?:{edge}){re.escape(name)}(?:{edge})|(?:^|\s){re.escape(name)}[/\\]", message)
        if is_module or is_named:
            missed.append(f"{one.path} was not sent to the nodes, since {one.why}.")
    return missed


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


def _files(root: Path, results: Sequence[Path], excludes: Sequence[str]) -> Iterator[Path | LeftBehind]:
    from covey.backends.cluster.ignore_rules import IgnoreRules

    seen = set()
    rules_above = {root: IgnoreRules.above(root, excludes)}
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        rules = rules_above.pop(here).inside(here)
        if here.resolve() in seen:  # through a link
            folders.clear()
            continue
        seen.add(here.resolve())
        entries = sorted(folders + names)
        folders.clear()
        for name in entries:
            path = here / name
            if name in _NEVER_NEEDED or not os.access(path, os.R_OK) or path.resolve() in results:
                continue
            is_folder = path.is_dir()
            if is_secrets_file(path.resolve()) or (is_folder and _is_not_the_users(path)):
                continue
            if name.startswith("."):
                yield LeftBehind(path, f"it is hidden. {_BY_HAND}", "hidden")
            elif why := rules.why_ignored(path, is_folder):
                yield LeftBehind(path, why, "ignored")
            elif is_folder:
                folders.append(name)
                rules_above[path] = rules
            elif path.is_file() and path.stat().st_size > LARGEST_FILE:
                yield LeftBehind(path, f"it is over {LARGEST_FILE // 2**20} MiB. {_BY_HAND}", "large")
            elif path.is_file():
                yield path


def _is_not_the_users(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _NOT_THE_USERS)


def pack(results: Sequence[Path], excludes: Sequence[str] = ()) -> CodeBundle:
    """Hidden and ignored files, virtual environments, results and Ray's token stay behind.

    `excludes` are further patterns, as in a .gitignore.
    """
    wanted, buffer = [Path.cwd().resolve(), *_import_folders()], io.BytesIO()
    roots = list(dict.fromkeys(wanted))
    outermost = [root for root in roots if not any(root != other and root.is_relative_to(other) for other in roots)]
    excluded = [Path(path).resolve() for path in (*results, os.environ.get("RAY_AUTH_TOKEN_PATH")) if path]
    places: dict[Path, str] = {}
    total, count, left_behind, sources = 0, 0, list[LeftBehind](), dict[str, None]()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for number, top in enumerate(outermost):
            places |= {r: f"{number}/{r.relative_to(top).as_posix()}" for r in roots if r.is_relative_to(top)}
            for path in _files(top, excluded, excludes):
                if isinstance(path, LeftBehind):
                    left_behind.append(path)
                    continue
                total, count, sources[str(top)] = total + path.stat().st_size, count + 1, None
                if total > LARGEST_TOTAL or count > MOST_FILES:
                    raise ConfigError(
                        f"{top} would be sent to the nodes, but holds over {MOST_FILES:,} files or "
                        f"{LARGEST_TOTAL // 2**20} MiB. Run from a folder with only your code, or name what the nodes "
                        "do not need in a .gitignore or a .rayignore."
                    )
                archive.write(path, f"{number}/{path.relative_to(top).as_posix()}")
        archive.writestr(zipfile.ZipInfo(IMPORT_PATH), json.dumps([places[folder] for folder in wanted]))
    summary = f"{counted(count, 'file')} ({total / 2**10:,.0f} KiB) from {listed(sources)}" if count else "no files"
    return CodeBundle(buffer.getvalue(), summary, tuple(left_behind))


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
