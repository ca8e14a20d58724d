"""Lists the public members of Ray's classes for which covey has a counterpart, from Ray's source. Ray is not run.

    pip download --no-deps --only-binary=:all: --python-version 3.9 ray==1.13.0     # and likewise 2.3.1
    python tests/ray_members.py ray-1.13.0-*.whl ray-2.3.1-*.whl

This rewrites compat/ray/members.toml from those wheels and the installed Ray. With --check it only says what that file
misses, and exits with 1 if there is anything.
"""

import argparse
import ast
import collections
import enum
import functools
import importlib
import re
import sys
import textwrap
import warnings
import zipfile
from pathlib import Path

from covey.common.installed_ray import ray_folder
from covey.compat.ray import lacking
from covey.compat.ray.ray_names import table

FILE = Path(lacking.__file__).with_name("members.toml")
HEADER = """\
# The public members of Ray's classes in releases 1.13, 2.3.1 and 2.61, by the class of covey's that stands for them.
# What a base class lists is not repeated. tests/ray_members.py writes this file.
"""
WORKERS = "RolloutWorker SingleAgentEnvRunner MultiAgentEnvRunner"
# The objects that covey hands out, where the table of names does not lead from Ray's class to theirs.
HANDED_OUT = {
    "covey.rllib.policy.policy.NetworkPolicy": (
        "TorchPolicy TorchPolicyV2 PPOTorchPolicy APPOTorchPolicy TargetNetworkMixin ComputeTDErrorMixin"
    ),
    "covey.rllib.local_worker.LocalWorker": WORKERS,
    "covey.rllib.local_worker.LocalEnvRunner": WORKERS,
    "covey.rllib.local_worker.LearnerGroup": "LearnerGroup",
    "covey.rllib.worker_view.WorkerView": WORKERS,
    "covey.rllib.worker_view._Sampled": "SingleAgentEpisode MultiAgentEpisode",
    "covey.rllib.env.base_env.BaseEnv": "VectorEnvWrapper _VectorEnvToBaseEnv MultiAgentEnvWrapper",
    "covey.search.spaces.Range": "Float Integer",
    "covey.search.spaces.Normal": "Float",
    "covey.search.spaces.Computed": "Function",
    "covey.air.session._Context": "TrainContext TuneContext",
    "covey.air.session.Session": "_TrainSession Session",
    "covey.air.session.Reporter": "StatusReporter _StatusReporter",
    "covey.tune.trainable.SavedPath": "_TrainingResult Checkpoint",
}


def read_modules(package):
    """The text of each module of Tune, RLlib, AIR and Train by its path without "ray.". `package` is Ray's folder."""
    modules, waiting = {}, [(package / name, name) for name in table.PACKAGES if (package / name).exists()]
    while waiting:
        folder, path = waiting.pop()
        for item in folder.iterdir():
            if item.is_dir() and item.name not in ("tests", "examples", "tuned_examples", "__pycache__"):
                waiting.append((item, f"{path}.{item.name}"))
            elif item.name.endswith(".py"):
                modules[f"{path}.{item.name[:-3]}".removesuffix(".__init__")] = item.read_text(encoding="utf-8")
    return modules


def own_members(definition):
    """Its methods, its class attributes, and what its methods set on `self`."""
    names = set()
    for statement in definition.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(statement.name)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            names.update(node.id for node in ast.walk(statement) if is_stored(node, ast.Name))
        if isinstance(statement, ast.FunctionDef):
            stores = [node for node in ast.walk(statement) if is_stored(node, ast.Attribute)]
            names.update(node.attr for node in stores if ast.unparse(node.value) == "self")
    return {name for name in names if not name.startswith("_")}


def is_stored(node, kind):
    return isinstance(node, kind) and isinstance(node.ctx, ast.Store)


class Release:
    def __init__(self, package):
        self.modules = read_modules(package)
        self.homes = collections.defaultdict(list)  # the modules that define a class of each name
        for path, text in self.modules.items():
            for name in re.findall(r"^class (\w+)", text, re.MULTILINE):
                self.homes[name].append(path)
        self.members = functools.cache(self._members)
        self.tree = functools.cache(self._tree)

    def _tree(self, path):
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self.modules[path])

    def _members(self, path, name):
        """With those of its bases within Ray. The name may be one that the module imports."""
        for node in self.tree(path).body if path in self.modules else ():
            if isinstance(node, ast.ClassDef) and node.name == name:
                bases = [base.id for base in node.bases if isinstance(base, ast.Name) and base.id != name]
                return own_members(node).union(*(self.members(path, base) for base in bases))
        for node in self.tree(path).body if path in self.modules else ():
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("ray."):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return self.members(node.module.removeprefix("ray."), alias.name)
        return set()

    def counterparts(self):
        """Each class of covey's, with the module and the name of a class of Ray's for which it stands."""
        for name, paths in self.homes.items():
            for path in paths:
                entry = table.find(path, name)
                if entry and entry.home.startswith("covey"):
                    cls = getattr(importlib.import_module(entry.home), entry.attribute)
                    if can_hold_stand_ins(cls):
                        yield cls, path, name
        for ours, theirs in HANDED_OUT.items():
            module, _, attribute = ours.rpartition(".")
            for name in theirs.split():
                for path in self.homes.get(name, ()):
                    yield getattr(importlib.import_module(module), attribute), path, name


def can_hold_stand_ins(cls):
    """A protocol is only a type hint, and an enum's attributes are its values."""
    return isinstance(cls, type) and not issubclass(cls, enum.Enum) and not getattr(cls, "_is_protocol", False)


def members_by_class(packages):
    found = collections.defaultdict(set)
    for release in map(Release, packages):
        for cls, path, name in release.counterparts():
            found[cls] |= release.members(path, name)
    return found


def unrefused(found):
    """The members that covey's classes neither define nor refuse by name."""
    for cls, names in found.items():
        for name in sorted(names):
            try:
                getattr(cls, name)
            except lacking.LackingError:
                pass
            except AttributeError:
                yield f"{lacking.path_of(cls)}.{name}"


def as_toml(found):
    rows = [HEADER]
    for cls in sorted(found, key=lacking.path_of):
        names = found[cls].difference(*(found.get(base, ()) for base in cls.__mro__[1:]))
        if names:
            rows.append(f"\"{lacking.path_of(cls)}\" = '''\n{textwrap.fill(' '.join(sorted(names)), 117)}'''")
    return "\n".join(rows) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheels", nargs="+", type=Path)
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    found = members_by_class([*(zipfile.Path(wheel, "ray/") for wheel in arguments.wheels), Path(ray_folder())])
    print(f"{len(found)} classes stand for Ray's, which have {sum(map(len, found.values()))} public members.")
    if not arguments.check:
        FILE.write_text(as_toml(found), encoding="utf-8")
    elif missed := list(unrefused(found)):
        sys.exit("These are neither defined nor refused by name:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
