"""`covey run`: Python itself runs the project, with `import ray` redirected."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from covey.common.errors import ConfigError
from covey.common.installed_ray import redirecting

RAYS_STORAGE = "~/ray_results"  # scripts look for their results there


def run(arguments: list[str]) -> NoReturn:
    """`arguments` are Python's: a script or `-m module`, and then the script's own."""
    if arguments[0] == "-m" and not arguments[1:]:
        raise ConfigError("-m needs a module's name, as in: covey run -m my_project.train")
    if not arguments[0].startswith("-") and not Path(arguments[0]).exists():
        raise ConfigError(f"There is no script {arguments[0]}. Give a .py file, or -m and a module's name.")
    if Path(arguments[0]).suffix.lower() in (".yaml", ".yml", ".json", ".toml"):
        raise ConfigError(f"covey run takes a Python script. For an experiment file, use: covey tune {arguments[0]}")
    storage = {"COVEY_STORAGE_PATH": os.environ.get("RAY_AIR_LOCAL_CACHE_DIR") or RAYS_STORAGE}
    command, environ = [sys.executable, *arguments], storage | dict(os.environ) | redirecting(os.environ)
    if sys.platform == "win32":  # where exec would give the prompt back at once
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        sys.exit(subprocess.call(command, env=environ))
    os.execve(sys.executable, command, environ)
