"""The user's modules, as the command line names them."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path

from covey.common.errors import ConfigError
from covey.tune import stored_code


def search_in(*folders: Path) -> None:
    """Find modules in these folders too, as `python script.py` would beside the script."""
    for folder in folders:
        if str(folder.absolute()) not in sys.path:
            sys.path.append(str(folder.absolute()))


def import_modules(names: Iterable[str]) -> None:
    """Each is a module's name or a .py file."""
    search_in(Path.cwd())
    for name in names:
        module = name
        if name.endswith(".py"):
            search_in(Path(name).parent)
            module = Path(name).stem
        try:
            imported = importlib.import_module(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                raise ConfigError(
                    f"--import {name}: it is not found. Run from its folder, or give its .py file."
                ) from None
            raise ConfigError(f"--import {name} raised {type(error).__name__}: {error}") from error
        stored_code.vouched_for.add(module)
        # A script's classes were stored as `__main__`'s, which is now this command.
        for attribute, value in vars(imported).items():
            if isinstance(value, type) and value.__module__ == module:
                vars(sys.modules["__main__"]).setdefault(attribute, value)
