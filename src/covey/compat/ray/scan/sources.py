"""A project's files, parsed. Nothing in them is run."""

import ast
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from covey.common.errors import ConfigError
from covey.common.installed_ray import ray_folder
from covey.compat.ray.ray_names import table

_NOT_SOURCE = "__pycache__", "node_modules", "site-packages", "build"


@dataclass(eq=False)
class Source:
    path: Path
    tree: ast.Module
    is_entry: bool  # it may be run as a script


@dataclass
class Project:
    is_folder: bool
    roots: list[Path]  # where absolute imports are looked for
    sources: dict[Path, Source] = field(default_factory=dict)
    unread: dict[Path, str] = field(default_factory=dict)  # with the reason
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)
    files: dict[ast.AST, Path] = field(default_factory=dict)  # by the root of each module and each data file
    _found: dict[tuple[Path, str, int], Path | None] = field(default_factory=dict)

    def add(self, path: Path, is_entry: bool = False) -> None:
        if path in self.sources or path in self.unread:
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError, OSError, RecursionError) as error:
            self.unread[path] = str(error).replace("<unknown>, ", "")
            return
        self.sources[path], self.files[tree] = Source(path, tree, is_entry), path
        self.parents |= {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}

    def add_data(self, path: Path, tree: ast.expr, loader: ast.Call) -> None:
        """A data file hangs below the call that loads it, since a run reaches it only through that."""
        self.files[tree], self.parents[tree] = path, loader
        waiting: list[ast.AST] = [tree]
        while waiting:
            node = waiting.pop()
            children = [child for child in ast.iter_child_nodes(node) if child not in self.parents]
            self.parents |= dict.fromkeys(children, node)
            waiting += children

    def file_around(self, node: ast.AST) -> Path:
        return next(self.files[one] for one in (node, *self.ancestors(node)) if one in self.files)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def file_of(self, importer: Source, module: str, level: int = 0) -> Path | None:
        """That of one of the project's modules, or of one that an installed Ray lends, such as an example."""
        key = importer.path.parent, module, level
        if key not in self._found:
            self._found[key] = self._look_for(importer, module, level)
        return self._found[key]

    def _look_for(self, importer: Source, module: str, level: int) -> Path | None:
        roots = list(importer.path.parents[level - 1 : level]) if level else [*self.roots, importer.path.parent]
        if not level and module.partition(".")[0] == "ray":
            folder = ray_folder()
            roots = [folder.parent] if folder and table.is_borrowed(module.removeprefix("ray.")) else []
        stems = [root.joinpath(*filter(None, module.split("."))) for root in roots]
        files = (file for stem in stems for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"))
        return next(filter(Path.is_file, files), None)

    def _imported_files(self, source: Source) -> Iterator[Path | None]:
        for node in ast.walk(source.tree):
            match node:
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
                ):
                    yield self.file_of(source, name)
            if isinstance(node, ast.Import | ast.ImportFrom):
                start, level = getattr(node, "module", None), getattr(node, "level", 0)
                for alias in node.names:
                    parts = ".".join(filter(None, [start, alias.name])).split(".")
                    for count in range(0 if level else 1, len(parts) + 1):
                        yield self.file_of(source, ".".join(parts[:count]), level)

    def follow_imports(self) -> None:
        followed: set[Source] = set()
        while waiting := [source for source in self.sources.values() if source not in followed]:
            followed.update(waiting)
            for file in [file for source in waiting for file in self._imported_files(source) if file]:
                self.add(file)


def read_project(path: Path) -> Project:
    """A folder's files, or a script with what it imports."""
    given, path = path, path.expanduser().resolve()
    if not path.exists():
        raise ConfigError(f"There is no {given}. Give a project's folder, or the script that starts it.")
    if path.suffix == ".ipynb":
        raise ConfigError(f"{given} is a notebook. Scan what this makes of it: jupyter nbconvert --to script {given}")
    folder = path if path.is_dir() else path.parent
    top = next((above for above in (folder, *folder.parents) if not (above / "__init__.py").exists()), folder)
    project = Project(path.is_dir(), [folder, top, folder / "src", Path.cwd(), Path.cwd() / "src"])
    files = sorted(_python_files(path)) if path.is_dir() else [path]
    if not files:
        raise ConfigError(f"{given} holds no .py file.")
    for file in files:
        project.add(file, is_entry=True)
    project.follow_imports()
    return project


def _python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _NOT_SOURCE]
        if "pyvenv.cfg" in files:
            folders.clear()
        yield from (Path(parent, name) for name in files if name.endswith(".py"))
