"""Which of the user's files stay off the cluster: those that git ignores, and those that Ray is told to."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

GITIGNORE, RAYIGNORE = ".gitignore", ".rayignore"


class _Line:
    """One pattern. pathspec's also match all that is inside a folder, where git asks only about the entry itself."""

    def __init__(self, text: str) -> None:
        self.ignores = not text.startswith("!")
        self._is_for_folders = text.rstrip().endswith("/")
        bare = text.rstrip().removesuffix("/")
        self._is_a_name = "/" not in bare.removeprefix("!").removeprefix("**/")
        self._has_any_depth = "**" in bare
        if self._is_for_folders:
            text = bare
        self._patterns = [one for one in GitIgnoreSpec.from_lines([text]).patterns if one.include is not None]

    def names(self, relative: str, is_folder: bool) -> bool:
        if self._is_for_folders and not is_folder:
            return False
        parent, _, name = relative.rpartition("/")
        if self._is_a_name:
            return self._matches(name)
        return self._matches(relative) and (self._has_any_depth or not (parent and self._matches(parent)))

    def _matches(self, path: str) -> bool:
        return any(pattern.match_file(path) for pattern in self._patterns)


@dataclass(frozen=True)
class _Patterns:
    folder: Path  # which they are relative to
    source: str  # for messages
    lines: tuple[_Line, ...]

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """True if they ignore it, False if a "!" pattern takes it back, and None if they do not name it."""
        relative = path.relative_to(self.folder).as_posix()
        return next((line.ignores for line in reversed(self.lines) if line.names(relative, is_folder)), None)

    def sparing(self, root: Path) -> "_Patterns":
        """Without the lines that ignore `root`, such as a "*" in a home folder."""
        relative = root.relative_to(self.folder).as_posix()
        if relative == ".":
            return self
        lines = (line for line in self.lines if not (line.ignores and line.names(relative, is_folder=True)))
        return replace(self, lines=tuple(lines))


@dataclass(frozen=True)
class IgnoreRules:
    """The patterns that apply in one folder, innermost first. Ray's go before git's, so they can take a file back."""

    uses_git: bool
    excludes: _Patterns
    of_git: tuple[_Patterns, ...] = ()
    of_ray: tuple[_Patterns, ...] = ()

    @classmethod
    def above(cls, root: Path, excludes: Sequence[str]) -> "IgnoreRules":
        """Those of the repository that `root` lies in, and the `excludes` of a runtime_env."""
        given = _Patterns(root, "runtime_env's excludes", _parsed(excludes))
        uses_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
        top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
        found: list[_Patterns] = []
        if top and uses_git:
            for folder in root.parents:
                if folder.is_relative_to(top):
                    found += _read(folder, GITIGNORE)
            found += _read(top, ".git/info/exclude")
        return cls(uses_git, given, tuple(patterns.sparing(root) for patterns in found))

    def inside(self, folder: Path) -> "IgnoreRules":
        """These, and those that `folder` adds."""
        of_git = self.of_git
        if self.uses_git:
            of_git = _read(folder, GITIGNORE) + of_git
        return replace(self, of_git=of_git, of_ray=_read(folder, RAYIGNORE) + self.of_ray)

    def why_ignored(self, path: Path, is_folder: bool) -> str | None:
        """A clause with the cause and the fix, or None if it is sent."""
        for patterns in (self.excludes, *self.of_ray, *self.of_git):
            verdict = patterns.verdict(path, is_folder)
            if verdict is None:
                continue
            if not verdict:
                return None
            fix = "take it out there"
            if patterns in self.of_git:
                fix = f"add the line '!/{path.name}' to {path.with_name(RAYIGNORE)}"
            return f"it is named in {patterns.source}. To send it, {fix}"
        return None


def _read(folder: Path, name: str) -> tuple[_Patterns, ...]:
    """Those of a file, or none if it is not there."""
    file = folder / name
    if not file.is_file():
        return ()
    text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    return (_Patterns(folder, str(file), _parsed(text.splitlines())),)


def _parsed(texts: Iterable[str]) -> tuple[_Line, ...]:
    lines = []
    for text in texts:
        if text.strip() and not text.startswith("#"):
            with contextlib.suppress(ValueError, re.error):  # git too passes over what is no pattern
                lines.append(_Line(text))
    return tuple(lines)
