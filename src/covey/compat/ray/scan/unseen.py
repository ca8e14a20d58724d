"""What the scan cannot see: the parts of a config that only a run makes, and code that it has not read."""

import ast
import importlib.util
from collections.abc import Iterator

from covey.common.wording import listed
from covey.compat.ray.scan.data_files import Opaque
from covey.compat.ray.scan.findings import Finding, unseen
from covey.compat.ray.scan.objects import Objects
from covey.compat.ray.scan.origins import Origins


def in_options(objects: Objects, node: ast.expr, subject: str, depth: int = 5) -> Iterator[Finding]:
    """For an expression that gives a dict of options: each source of its keys that is not written out."""
    origins = objects.origins
    if not origins.of(node):  # as for a name that comes from `import *`
        yield unseen(node, subject, why_unknown(origins, node))
    for origin in origins.of(node) if depth else ():
        inner: list[ast.expr] = []
        match origin:
            case ast.Dict(keys, values):
                inner = [value for key, value in zip(keys, values, strict=True) if key is None]
                if not all(origins.is_written_out(key) for key in keys if key):
                    yield unseen(node, subject, "Some of their names are computed at run time.")
            case ast.List(items) | ast.Tuple(items):
                inner = items
            case ast.Call(ast.Name("dict"), arguments, keywords):
                inner = [*arguments, *(keyword.value for keyword in keywords if not keyword.arg)]
            case ast.Constant():
                pass
            case ast.arg() if origins.arguments_for(origin):
                pass  # those are among the origins too
            case ast.AST() if not _is_from_covey(objects, origin):
                yield unseen(node, subject, why_unknown(origins, origin))
        for part in inner:
            yield from in_options(objects, part, subject, depth - 1)


def _is_from_covey(objects: Objects, node: ast.AST, depth: int = 6) -> bool:
    """Such as a config object, or the config of a result. What went into it has been judged there."""
    if objects.of(node):
        return True
    match node:
        case ast.Attribute(holder) | ast.Subscript(holder) | ast.Call(holder) if depth:
            inner = [one for one in objects.origins.of(holder) if isinstance(one, ast.expr) and one is not node]
            return bool(objects.of(holder)) or any(_is_from_covey(objects, one, depth - 1) for one in inner[:3])
    return False


def unread_file(origins: Origins, node: object, depth: int = 6) -> str | None:
    """Why the file that a value is taken from was not read, if it is from one."""
    if not isinstance(node, ast.AST) or not depth:
        return None
    if node in origins.files.unread:
        return origins.files.unread[node]
    holder = node.func if isinstance(node, ast.Call) else getattr(node, "value", None)
    if not isinstance(holder, ast.expr):
        return None
    return next(filter(None, (unread_file(origins, one, depth - 1) for one in origins.of(holder)[:3])), None)


def why_unknown(origins: Origins, origin: ast.AST) -> str:
    if reason := unread_file(origins, origin):
        return reason
    match origin:
        case ast.arg(name):
            return f"They come from the parameter {name!r}, and no call in the source shows its value."
        case ast.alias(name):
            return f"They come from {name!r}, which is imported from outside the project's files."
        case Opaque():
            return "They are made by a YAML tag."
    text = ast.unparse(origin).partition("\n")[0]
    return f"They come from `{text if len(text) < 70 else text[:67] + '...'}`, which only a run can compute."


def in_call(objects: Objects, call: ast.Call) -> Iterator[Finding]:
    """Code that is picked by name at run time."""
    origins = objects.origins
    match call:
        case ast.Call(ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"), [name, *_]):
            if not _is_seen_or_foreign(origins, name):
                yield unseen(call, "a module that is imported by name", "Scan that module too, or the whole folder.")
        case ast.Call(ast.Name("getattr"), [holder, name, *_]) if origins.imported_name(holder):
            if not origins.is_written_out(name):
                yield unseen(call, f"a name in {origins.imported_name(holder)}", "It is chosen at run time.")


def _is_seen_or_foreign(origins: Origins, name: ast.expr) -> bool:
    """Whether each module that it may name is neither Ray's nor an unread one of the project's."""
    texts, project = origins.texts(name), origins.project
    if not origins.is_written_out(name) or any(text.startswith(("ray.", ".")) for text in texts):
        return False
    source = project.sources.get(project.file_around(name))
    files = [project.file_of(source, text) for text in texts if source]
    return all(file is None or file in project.sources for file in files)


def absent_modules(origins: Origins, launches_elsewhere: bool) -> Iterator[Finding]:
    """The project's own that are not there. If no launch is in sight, any module that is not installed may hold it."""
    absent = {}
    for statement, name in origins.foreign_imports:
        if name.startswith("."):
            yield unseen(statement, f"the module {name}", "It is one of the project's, and is not there.")
        elif launches_elsewhere and not _is_installed(name.partition(".")[0]):
            absent[name.partition(".")[0]] = statement
    if absent:
        advice = f"Nothing that was read starts training. That may be in {listed(absent, 'or', 3)}, which is not there."
        yield unseen(next(iter(absent.values())), "where training starts", advice)


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None  # for a name without a dot, this imports nothing
    except ValueError:
        return True  # it is loaded, and has no spec
