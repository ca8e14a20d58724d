"""The package `ray` under `covey run`: Tune, RLlib, AIR and Train are covey's, and the rest is the real Ray.

Ray's own code imports itself as `ray` too, so there is one module for both. Ray's `__init__` runs in it when Ray Core
is first needed, which for most scripts is never.
"""

import importlib
import importlib.metadata
import sys
import threading
import types
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from covey.common.installed_ray import ray_folder, ray_spec
from covey.compat.ray.ray_names import modules, table

NEWEST_VERSION = "2.61.0"  # what scripts that look at `ray.__version__` are told where Ray is not installed
_loading = threading.RLock()


class _RayPackage(types.ModuleType):
    _has_core = False

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            return next((found.version for found in importlib.metadata.distributions(name="ray")), NEWEST_VERSION)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in table.PACKAGES:
            return importlib.import_module(f"ray.{name}")
        if not self._has_core and ray_spec():
            self._load_core()
            return getattr(self, name)
        if self._has_core and table.is_former_core(name):
            return importlib.import_module(f"ray.{name}")
        if self._has_core:
            raise AttributeError(f"module 'ray' has no attribute {name!r}")
        return modules.value_of("ray", name)

    def _load_core(self) -> None:
        with _loading:
            if not self._has_core:
                self._has_core = True
                assert self.__spec__ and self.__spec__.loader
                self.__spec__.loader.exec_module(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("ray",)


class _ByCaller:
    """A function such as `ray.init`: covey's for a script, and Ray's for Ray itself and for covey's use of it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._insiders = tuple(filter(None, (ray_folder(), Path(__file__).parents[3] / "backends")))

    def _is_insider(self, caller: types.FrameType) -> bool:
        file = Path(caller.f_globals.get("__file__") or "")
        return any(map(file.is_relative_to, self._insiders)) and "examples" not in file.parts[-6:]

    def __get__(self, package: _RayPackage, owner: type) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_globals.get("__name__", "").startswith("importlib"):
            caller = caller.f_back
        if (self._name, caller.f_globals.get("__name__")) == ("init", "ray._private.auto_init_hook"):
            return importlib.import_module("covey.backends.ray_core").start
        if self._is_insider(caller):
            package._load_core()
            return vars(package)[self._name]
        return vars(self).get("replacement") or modules.value_of("ray", self._name)

    def __set__(self, package: _RayPackage, value: Any) -> None:
        if self._is_insider(sys._getframe(1)):  # Ray wraps its own functions as it loads
            vars(package)[self._name] = value
        else:  # a project's tests put a mock there
            self.replacement = value


class _CoreLoader:
    """Ray's `__init__` must run before any module of Core, and imports most of them itself."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        del sys.modules[module.__name__]
        sys.modules["ray"]._load_core()
        importlib.import_module(module.__name__)


class _Finder:
    def find_spec(self, fullname: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        root, package, *_ = (*fullname.split("."), "")
        if root != "ray" or not package:
            return None
        if package in table.PACKAGES or not (path and (spec := PathFinder.find_spec(fullname, path))):
            return modules.spec_for(fullname) if _may_stand_in(fullname) else None
        return spec if sys.modules["ray"]._has_core else ModuleSpec(fullname, _CoreLoader())  # type: ignore[arg-type]


def _may_stand_in(full_name: str) -> bool:
    """Within an installed Ray Core, what is not there is an ImportError, which Ray's own code may count on."""
    path = full_name.removeprefix("ray.")
    return path.partition(".")[0] in table.PACKAGES or not ray_spec() or table.is_former_core(path)


def install() -> None:
    package, spec = _RayPackage("ray"), ray_spec() or ModuleSpec("ray", None, is_package=True)
    vars(package).update(__spec__=spec, __path__=spec.submodule_search_locations, __package__="ray")
    vars(package).update({"__file__": spec.origin, "__loader__": spec.loader} if spec.origin else {})
    for name in table.entries_of(""):
        setattr(_RayPackage, name, _ByCaller(name))
    sys.modules["ray"] = package
    sys.meta_path.insert(0, _Finder())
