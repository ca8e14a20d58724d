"""Folders in which a command looks for the user's modules.

One joins the import path only once the user names a module in it. Python and libraries try many optional imports, so
merely standing in a folder from elsewhere would run its files.
"""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from covey.common.errors import ConfigError
from covey.common.notices import notify

_offered: list[Path] = []
_importing: list[list[Callable[[], None]]] = []  # for each import under way, what waits for its end


class _TrainingBegan(BaseException):
    """No `except Exception` of the script's must catch it."""


def offer(folder: Path) -> None:
    _offered.append(folder.absolute())


def make_importable(module_name: str) -> None:
    top = module_name.partition(".")[0]
    homes = [folder for folder in _offered if top.isidentifier() and PathFinder.find_spec(top, [str(folder)])]
    if homes and not _is_importable(top):
        trust(homes[0])


def make_file_importable(file: Path) -> None:
    """One that is not found here may still be on the import path, as in a worker."""
    places = [file.expanduser(), *(folder / file for folder in _offered)]
    if found := next((place for place in places if place.is_file()), None):
        trust(found.parent)
        spec = importlib.util.find_spec(file.stem) if file.stem not in sys.modules else sys.modules[file.stem].__spec__
        if spec and not (spec.origin and Path(spec.origin).is_file() and found.samefile(spec.origin)):
            raise ConfigError(f"Python has another module called {file.stem} ({spec.origin}). Rename {file}.")
    elif not _is_importable(file.stem):
        raise ConfigError(f"There is no file {file.absolute()}.")


def import_definitions(name: str) -> ModuleType:
    """A script that lacks a __main__ guard is run only as far as the line where it would begin to train."""
    if name in sys.modules or "." in name or not ((spec := importlib.util.find_spec(name)) and spec.loader):
        return importlib.import_module(name)
    if spec.submodule_search_locations is not None or not str(spec.origin).endswith(".py"):
        return importlib.import_module(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    arguments, sys.argv = sys.argv, [str(spec.origin)]  # its own parser must not see our flags
    _importing.append(waiting := list[Callable[[], None]]())
    try:
        spec.loader.exec_module(module)
    except _TrainingBegan:
        import cloudpickle

        waiting.clear()
        cloudpickle.register_pickle_by_value(module)  # or each worker's import would begin to train
        notify(f"{spec.origin} trains when it is imported, so it was run only up to there.")
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.argv = arguments
        _importing.pop()
    for action in waiting:
        unless_cut_short(action)
    return module


def unless_cut_short(action: Callable[[], None]) -> None:
    """What a script sets up for its own run must not hold for the command that imports it."""
    if _importing:
        _importing[-1].append(action)
    else:
        action()


def stop_if_imported() -> None:
    if _importing:
        raise _TrainingBegan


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
