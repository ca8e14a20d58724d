"""Folders in which a command looks for the user's modules.

One joins the import path only once the user names a module in it. Python and libraries try many optional imports, so
merely standing in a folder from elsewhere would run its files.
"""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from covey.common.errors import ConfigError

_offered: list[Path] = []


def offer(folder: Path) -> None:
    _offered.append(folder.absolute())


def make_importable(module_name: str) -> None:
    top = module_name.partition(".")[0]
    homes = [folder for folder in _offered if top.isidentifier() and PathFinder.find_spec(top, [str(folder)])]
    if homes and not _is_importable(top):
        trust(homes[0])


def trust(home: Path) -> None:
    """With the offered folders above it, since a module may import from its project's root."""
    home = home.absolute()
    for folder in [*(folder for folder in _offered if home.is_relative_to(folder)), home]:
        if str(folder) not in sys.path and folder.is_dir():
            _refuse_stand_ins(folder)
            sys.path.append(str(folder))


def _is_importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _refuse_stand_ins(folder: Path) -> None:
    for name in {path.name.partition(".")[0] for path in folder.iterdir()} & sys.stdlib_module_names:
        if (spec := PathFinder.find_spec(name, [str(folder)])) and spec.origin and not _is_importable(name):
            raise ConfigError(
                f"Python would run {spec.origin} in the place of its own module {name}, which this system lacks. "
                "Rename or remove that file."
            )
