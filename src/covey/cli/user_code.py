"""The user's modules, as the command line names them."""

import sys
from collections.abc import Iterable
from pathlib import Path

from covey.common import user_modules
from covey.common.errors import ConfigError
from covey.trials import stored_code


def import_modules(names: Iterable[str]) -> None:
    """Each is a module's name or a .py file."""
    user_modules.offer(Path.cwd())
    for name in names:
        module = name
        if name.endswith(".py"):
            module = Path(name).stem
            user_modules.make_file_importable(Path(name))
        else:
            user_modules.make_importable(module)
        try:
            imported = user_modules.import_definitions(module)
        except (Exception, SystemExit) as error:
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
