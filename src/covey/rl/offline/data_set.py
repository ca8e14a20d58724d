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
from covey.rl.offline.columns import needed
from covey.rl.offline.inference import Inferred, infer
from covey.rl.offline.minari_files import minari_folder, minari_rows, minari_spaces
from covey.rl.offline.roles import Schema, schema_of, setting
from covey.rl.offline.table import Reading, Rows
from covey.rl.policy.log_format import LogFormat
from covey.rl.settings import Settings

_COMPRESSED = ".gz", ".bz2", ".zst"
KEPT_INFERENCES = 8
_inferences: dict[str, Inferred] = {}  # a plan asks for each trial, and a trainer several times


def _suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()


def _in_folder(folder: Path) -> list[Path]:
    """Notes in a text file may lie beside the data."""
    found = [path for path in sorted(folder.rglob("*")) if _suffix(path) in files.READERS.keys() - {".txt"}]
    found = [path for path in found if not any(part[0] in "._~" for part in path.relative_to(folder).parts)]
    minari = [path.parent for path in found if path.match("data/metadata.json") and minari_folder(path.parent)]
    if minari:
        return minari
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
    if minari := minari_folder(path if path.exists() else minari_root / path):
        return [minari]
    if path.is_dir():
        found = _in_folder(path)
        if found:
            return found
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


def _recorded_facts(path: Path) -> dict[str, Any]:
    """What a recording says of itself. Any other file says nothing."""
    if path.is_dir() or files.READERS[_suffix(path)] is not files.parquet_rows:
        return {}
    with files.open_parquet(path) as file:
        facts: dict[str, Any] = json.loads((file.schema_arrow.metadata or {}).get(files.RECORDED, "{}"))
    return facts


def recorded_format(path: Path) -> LogFormat | None:
    """That of the served policy which wrote the file, if it has one."""
    stored = _recorded_facts(path).get("log_format")
    return LogFormat.from_stored(stored) if stored else None


def _declared_by(path: Path, name: str) -> Cast | None:
    if path.is_dir():
        return Cast(name, {ONLY_AGENT: minari_spaces(path)}, frozenset(), None)
    facts = _recorded_facts(path)
    if not facts:
        return None
    spaces = {agent: (observed, acted) for agent, observed, acted in facts["spaces"]}
    return Cast(name, spaces, frozenset(facts["info_keys"]), None)


@dataclass(frozen=True)
class DataSet:
    paths: tuple[Path, ...]
    settings: Settings
    schema: Schema

    @classmethod
    def of(cls, given: Any, settings: Settings, option: str) -> "DataSet":
        needed("pyarrow")
        schema = schema_of(settings.input_read_schema)
        several = given if isinstance(given, list | tuple) and given else [given]
        return cls(tuple(dict.fromkeys(path for one in several for path in _expanded(one, option))), settings, schema)

    def __str__(self) -> str:
        first = self.paths[0]
        if first.is_dir() and len(self.paths) == 1:
            return f"the Minari data set in {first.parent}"
        if first.is_dir():
            return f"{len(self.paths):,} Minari data sets in {first.parent.parent}"
        return str(first) if len(self.paths) == 1 else f"{counted(len(self.paths), 'file')} in {first.parent}"

    def rows(self, table_schema: Schema | None = None) -> Iterator[Rows]:
        """`table_schema` takes the place of the user's for all files but recordings."""
        for path in self.paths:
            allows_pickle = self.settings.input_allow_pickle
            if path.is_dir():
                chunks = minari_rows(Reading(path, {}, allows_pickle, files.CHUNK_BYTES))
            else:
                reader, schema = files.READERS[_suffix(path)], self.schema
                if table_schema is not None:
                    schema = {} if _recorded_facts(path) else table_schema
                chunks = reader(Reading(path, schema, allows_pickle, files.CHUNK_BYTES, reader))
            yield from filter(len, chunks)

    @functools.cached_property
    def declared(self) -> Cast | None:
        """The agents and spaces of its first file, if that is a recording or Minari's."""
        return _declared_by(self.paths[0], str(self))

    @property
    def declared_format(self) -> LogFormat | None:
        return recorded_format(self.paths[0])

    def inferred(self) -> Inferred:
        """The spaces and roles that its table shows."""
        files_now = [(path.absolute(), path.stat().st_mtime_ns, path.stat().st_size) for path in self.paths]
        key = repr((files_now, self.schema, self.settings.action_mask_key, self.settings.input_allow_pickle))
        if key not in _inferences:
            if len(_inferences) >= KEPT_INFERENCES:
                _inferences.clear()
            _inferences[key] = infer(self.rows(), self.settings.action_mask_key, str(self))
        return _inferences[key]

    def require_outcomes(self) -> None:
        """Raise unless its table has rewards, and says which row follows which."""
        inferred = self.inferred()
        if not inferred.log_format.roles["rewards"]:
            raise ConfigError(self.lacking_reward(str(self)))
        if inferred.episodes_doubt:
            raise ConfigError(inferred.episodes_doubt)

    @staticmethod
    def lacking_reward(file: str) -> str:
        return (
            f"{file} has no column 'reward'. Add it, or name it, as in {setting(reward='profit')}. Without one, BC can "
            "copy its actions."
        )

    def declarations(self) -> Iterator[Cast]:
        """Those of each of its files, if the first has any."""
        if self.declared:
            yield self.declared
            yield from filter(None, (_declared_by(path, str(path)) for path in self.paths[1:]))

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
        policies, agents = self._policies_and_agents()
        if policies:
            names = list(self.settings.multiagent.roles or policies)
            return Cast(str(self), dict.fromkeys(in_order(names), given), frozenset(), None), by_own_name
        ids = [int(name) if name.isdecimal() else name for name in agents] or [ONLY_AGENT]
        return Cast(str(self), dict.fromkeys(in_order(ids), given), frozenset(), None), None

    def _policies_and_agents(self) -> tuple[set[str], set[str]]:
        """The names in the data, if the config is for several agents. An agent may first appear in the last row."""
        policies: set[str] = set()
        agents: set[str] = set()
        if not self.settings.multiagent.needs_agents:
            return policies, agents
        for rows in self.rows():
            for names, role in ((policies, "module_id"), (agents, "agent_id")):
                labels = rows.labels(role)
                if labels is not None:
                    names.update(labels)
            if not agents and not policies:
                break
            if policies and self.settings.multiagent.roles:
                break
        return policies, agents
