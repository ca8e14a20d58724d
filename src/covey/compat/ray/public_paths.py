"""Loads `tune`, `rllib`, `air` and `train` from this folder under their public names, such as `covey.tune`.

Stored runs and pickles name a class by its module, so a module's `__name__` is its public path. The path of its file,
`covey.compat.ray.tune`, which covey's own imports and the type checker use, is a second name for the same module.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from covey.compat.ray import lacking

PACKAGES = ("tune", "rllib", "air", "train")  # those that covey stands in for. The rest of Ray is Ray Core
_PREFIX = "covey.compat.ray."


class _AliasLoader:
    """Puts the module with the public name in the place of the empty one that Python has made."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        del sys.modules[name]  # a package imports itself by this name as it loads, and must not get the empty module
        sys.modules[name] = importlib.import_module("covey." + name.removeprefix(_PREFIX))


class _PublicLoader(SourceFileLoader):
    """Once a module has run, its classes refuse by name what Ray's have and they lack."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        lacking.guard_classes(module)


class _Finder:
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root, package, *inner = (*fullname.split("."), "")
        if root == "covey" and package in PACKAGES:
            spec = PathFinder.find_spec(fullname, path if inner[0] else [str(Path(__file__).parent)])
            if spec and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _PublicLoader(fullname, spec.loader.path)
            return spec
        if fullname.startswith(_PREFIX) and fullname.removeprefix(_PREFIX).partition(".")[0] in PACKAGES:
            return ModuleSpec(fullname, _AliasLoader())  # type: ignore[arg-type]
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def replace_stub(name: str) -> None:
    """Load the real package in the place of a stub such as `covey/tune.py`, which is being imported."""
    del sys.modules[name]
    importlib.import_module(name)
