"""From whatever a user gives as a data set to its files, and to the spaces that those declare."""

import functools
import glob
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief, counted, listed, suggestion
from covey.envs.agents.adapter import ONLY_AGENT, Cast, in_order
from covey.rl.agents.mappings import by_own_name
from covey.rl.offline import files
from covey.rl.offline.table import ROLES, Rows, needed
from covey.rl.settings import Settings

RECORDED = b"covey"  # the key of a recording's spaces in Parquet's metadata
_COMPRESSED = ".gz", ".bz2", ".zst"


def _suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def _minari_folder(path: Path) -> Path | None:
    found = (folder for folder in (path / "data", path) if (folder / "metadata.json").is_file())
    return next((folder for folder in found if b"minari_version" in (folder / "metadata.json").read_bytes()), None)


def _in_folder(folder: Path) -> list[Path]:
    """Notes in a text file may lie beside the data."""
    found = [path for path in sorted(folder.rglob("*")) if _suffix(path) in files.READERS.keys() - {".txt"}]
    found = [path for path in found if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    if len(kinds := {files.READERS[_suffix(path)]: _suffix(path) for path in found}) > 1:
        example = folder / f"*{next(iter(kinds.values()))}"
        raise ConfigError(f"{folder} holds files of the kinds {listed(kinds.values())}. Pick some, as in '{example}'.")
    return found


def _expanded(given: Any, option: str) -> list[Path]:
    if not isinstance(given, str | os.PathLike) or not (text := os.fspath(given).removeprefix("local://")):
        raise ConfigError(f"{option} must be a file, a folder, a pattern or a Minari id; got {brief(given)}.")
    if "://" in text:
        raise ConfigError(f"{option} is {text!r}, but data sets are read from this machine. Copy it here.")
    path = Path(text).expanduser()
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets")
    if minari := _minari_folder(path if path.exists() else minari_root / path):
        return [minari]
    if path.is_dir():
        found = _in_folder(path)
    else:
        found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not found:
        beside = [str(path.with_name(other.name)) for other in path.parent.glob("*")] if path.name else []
        why = "holds no CSV, Parquet or JSON file."
        if not path.is_dir():
            why = f"is not found from {Path.cwd()}.{suggestion(text, beside) or ' For a Minari id, download it first.'}"
        raise ConfigError(f"{option} is {text!r}, which {why}")
    for other in (other for other in found if _suffix(other) not in files.READERS or other.is_dir()):
        raise ConfigError(
            f"{other} is of no kind that covey reads: {listed(files.READERS, 'or')}. Unpack or convert it."
        )
    return found


def is_file_name(text: str) -> bool:
    """And not the path of a function."""
    if ".py:" in text:
        return False
    return _suffix(Path(text)) in files.READERS or any(mark in text for mark in "/\\*") or Path(text).exists()


@dataclass(frozen=True)
class DataSet:
    paths: tuple[Path, ...]
    settings: Settings

    @classmethod
    def of(cls, given: Any, settings: Settings, option: str) -> "DataSet":
        needed("pyarrow")
        for role in settings.input_read_schema.keys() - ROLES.keys():
            raise ConfigError(
                f"input_read_schema has no {role!r}.{suggestion(role, ROLES)} It takes {listed(ROLES, most=20)}."
            )
        several = given if isinstance(given, list | tuple) and given else [given]
        return cls(tuple(dict.fromkeys(path for one in several for path in _expanded(one, option))), settings)

    def __str__(self) -> str:
        first = self.paths[0]
        if first.is_dir():
            return f"the Minari data set in {first.parent}"
        return str(first) if len(self.paths) == 1 else f"{counted(len(self.paths), 'file')} in {first.parent}"

    def rows(self) -> Iterator[Rows]:
        for path in self.paths:
            read = files.minari_rows if path.is_dir() else files.READERS[_suffix(path)]
            yield from filter(len, read(path, self.settings.input_read_schema, self.settings.input_allow_pickle))

    @functools.cached_property
    def declared(self) -> Cast | None:
        """The agents and spaces of its first file, if that is a recording or Minari's."""
        first = self.paths[0]
        if first.is_dir():
            return Cast(str(self), {ONLY_AGENT: files.minari_spaces(first)}, frozenset(), None)
        if files.READERS[_suffix(first)] is not files.parquet_rows:
            return None
        with files.open_parquet(first) as file:
            if not (stored := (file.schema_arrow.metadata or {}).get(RECORDED)):
                return None
        facts = json.loads(stored)
        spaces = {agent: (observed, acted) for agent, observed, acted in facts["spaces"]}
        return Cast(str(self), spaces, frozenset(facts["info_keys"]), None)

    def without_env(self, given: tuple[Any, Any]) -> tuple[Cast, Any]:
        """The agents that stand in for an env's, with the `given` spaces, and a mapping where the data has its own."""
        if cast := self.declared:
            spaces = {agent: (given[0] or own[0], given[1] or own[1]) for agent, own in cast.spaces.items()}
            return Cast(cast.env_name, spaces, cast.info_keys, None), None
        roles = self.settings.multiagent.roles.values()
        if not (all(given) or (roles and all(role.script or role.action_space for role in roles))):
            raise ConfigError(
                f"{self} does not say what its spaces are. Give the env, or environment(observation_space=..., "
                "action_space=...)."
            )
        policies = agents = None
        if self.settings.multiagent.needs_agents and (first := next(self.rows(), None)):
            policies, agents = first.labels("module_id"), first.labels("agent_id")
        names = [ONLY_AGENT] if agents is None else [int(name) if name.isdigit() else name for name in set(agents)]
        if policies is not None:
            names = list(self.settings.multiagent.roles or set(policies))
        cast = Cast(str(self), dict.fromkeys(in_order(names), given), frozenset(), None)
        return cast, None if policies is None else by_own_name
