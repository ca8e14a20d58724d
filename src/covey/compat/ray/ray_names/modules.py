"""Ray's modules, made from the table as they are imported, under `ray.` and under `covey.`."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from covey.common.installed_ray import ray_folder
from covey.compat.ray.ray_names import table
from covey.compat.ray.ray_names.placeholder import ConstantPlaceholder, Placeholder


class RayModule(Placeholder):
    """Ray has moved its names between modules, so each is found by its name, under any path that the table allows."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [name for name, entry in table.entries_of(self._path).items() if not entry.needs and name != "*"]
        if name.startswith(("__", "_ipython", "_repr")):
            raise AttributeError(name)
        found = value_of(self.__name__, name, self._instead)
        setattr(self, name, found)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__name__, self._instead)


class RayConstant(ConstantPlaceholder, RayModule):
    pass


def value_of(module: str, name: str, instead: str = "") -> Any:
    if name.islower() and _borrowed_file(f"{module}.{name}"):
        return importlib.import_module(f"{module}.{name}")
    return from_table(module, name, instead)


def from_table(module: str, name: str, instead: str = "") -> Any:
    path, full_name = module.partition(".")[2], f"{module}.{name}"
    if not (entry := table.find(path, name)):
        return _placeholder(full_name, instead)
    if not entry.home:
        return entry.value
    if entry.needs and not any(map(importlib.util.find_spec, entry.needs.split())):
        return RayModule(full_name, f"It needs {entry.needs.split()[0]}. Run: pip install {entry.needs.split()[0]}")
    home = importlib.import_module(entry.home)
    return home if entry.attribute == "." else getattr(home, entry.attribute)


def _placeholder(full_name: str, instead: str = "") -> Any:
    name = full_name.rpartition(".")[2]
    if name.endswith(("Error", "Exception")):  # `except` takes only a class, and nothing here raises this one
        return type(name, (Exception,), {})
    return (RayConstant if name.isupper() and "_" in name else RayModule)(full_name, instead)


def attribute_of_own(module: str, name: str) -> Any:
    """For covey's own modules, where a name that the table lacks is an AttributeError as usual."""
    if name == "__path__":
        return []
    if table.find(module.partition(".")[2], name):
        return value_of(module, name)
    if name in table.submodules():
        return importlib.import_module(f"{module}.{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _borrowed_file(full_name: str) -> ModuleSpec | None:
    root, *parents, _ = full_name.split(".")
    if root == "ray" and table.is_borrowed(full_name.removeprefix("ray.")) and (folder := ray_folder()):
        spec = PathFinder.find_spec(full_name, [str(Path(folder, *parents))])
        return spec if spec and spec.loader else None
    return None


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        parent, _, name = module.__name__.rpartition(".")
        earlier = vars(sys.modules[parent]).get(name)
        sys.modules[module.__name__] = made = earlier if type(earlier) is RayModule else _placeholder(module.__name__)
        made.__spec__ = module.__spec__


def spec_for(full_name: str) -> ModuleSpec:
    return _borrowed_file(full_name) or ModuleSpec(full_name, _Loader(), is_package=True)  # type: ignore[arg-type]


class LastFinder:
    """For `covey.tune.anything` and the like, once Python has found no such file."""

    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        root, package, *rest = (*fullname.split("."), "")
        return spec_for(fullname) if root == "covey" and package in table.PACKAGES and rest[0] else None


sys.meta_path.append(LastFinder())
