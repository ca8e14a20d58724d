"""Whether `import ray` is being redirected to covey, and where the real Ray is."""

import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

REDIRECTING_FOLDER = str(Path(__file__).parents[1] / "compat/ray/ray_names/import_path")  # it holds a module `ray`


def is_redirected() -> bool:
    return REDIRECTING_FOLDER in sys.path


def redirect_this_process() -> None:
    if not is_redirected():
        sys.path.insert(0, REDIRECTING_FOLDER)
        os.environ.update(redirecting(os.environ))


def redirecting(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables under which a new Python process is redirected."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [REDIRECTING_FOLDER, environ.get("PYTHONPATH")]))}


def ray_spec() -> ModuleSpec | None:
    spec = PathFinder.find_spec("ray", [entry for entry in sys.path if entry != REDIRECTING_FOLDER])
    return spec if spec and spec.origin and spec.submodule_search_locations else None


def ray_folder() -> Path | None:
    return Path(str(spec.origin)).parent if (spec := ray_spec()) else None
