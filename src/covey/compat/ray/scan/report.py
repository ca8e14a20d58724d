"""All of a project's findings, and their text."""

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from covey.common.wording import counted, listed
from covey.compat.ray.scan import names, subclasses
from covey.compat.ray.scan.findings import Finding, Verdict
from covey.compat.ray.scan.objects import Objects
from covey.compat.ray.scan.options import Options
from covey.compat.ray.scan.origins import Origins
from covey.compat.ray.scan.reach import branches_not_taken, unreached
from covey.compat.ray.scan.sources import Project, read_project
from covey.report.screen import PlainScreen

_HEADINGS = {
    Verdict.WORKS: "Works",
    Verdict.UNUSED: "Missing, but only imported or named, so it stops nothing",
    Verdict.DIFFERS: "Differs",
    Verdict.MISSING: "Missing, and stops the run when it is reached",
}


@dataclass(frozen=True, order=True)
class Line:
    file: Path
    number: int
    subject: str
    verdict: Verdict
    advice: str


def _findings(origins: Origins) -> Iterator[Finding]:
    objects, project = Objects(origins), origins.project
    options = Options(objects)
    yield from names.imports(objects)
    for node in sorted(project.parents, key=lambda node: not isinstance(node, ast.Call)):
        match node:
            case ast.Call():
                yield from (*names.arguments(objects, node), *options.in_call(node))
            case ast.Name():
                yield from names.use_of_name(objects, node)
            case ast.Attribute():
                yield from (*names.use_of_name(objects, node), *names.member(objects, node))
                yield from options.in_attribute(node)
            case ast.ClassDef():
                yield from subclasses.overrides(objects, node)
            case ast.Dict():
                yield from options.in_dict(node)
            case ast.Assign([target], value):
                yield from options.in_assignment(target, value)


def lines_of(project: Project) -> list[Line]:
    origins, files = Origins(project), {source.tree: path for path, source in project.sources.items()}
    idle, idle_by_default = unreached(project, set()), unreached(project, branches_not_taken(origins))
    lines = {Line(path, 1, "this file", Verdict.MISSING, why) for path, why in _unread(project)}
    for found in _findings(origins):
        *around, tree = found.node, *project.ancestors(found.node)
        line = Line(files[tree], found.node.lineno, found.subject, found.verdict, found.advice)  # type: ignore[attr-defined,index]
        if line.verdict is Verdict.MISSING and not idle.isdisjoint(around):
            line = replace(line, verdict=Verdict.UNUSED)
        elif line.verdict is Verdict.MISSING and not idle_by_default.isdisjoint(around):
            advice = f"It is missing, but the default arguments do not reach it. {line.advice}"
            line = replace(line, verdict=Verdict.DIFFERS, advice=advice)
        lines.add(line)
    needed = {line.subject for line in lines if line.verdict in (Verdict.MISSING, Verdict.DIFFERS)}
    return sorted(
        line for line in lines if line.verdict in (Verdict.MISSING, Verdict.DIFFERS) or line.subject not in needed
    )


def _unread(project: Project) -> Iterator[tuple[Path, str]]:
    """In a folder, one that is broken matters only if it has to do with Ray."""
    for path, reason in project.unread.items():
        if not (project.is_folder and path.is_file()) or b"ray" in path.read_bytes().replace(b".", b" ").split():
            yield path, f"It cannot be read as Python: {reason}."


def _place(line: Line) -> str:
    with contextlib.suppress(ValueError):
        return f"{line.file.relative_to(Path.cwd())}:{line.number}"
    return f"{line.file}:{line.number}"


def _section(lines: list[Line], everything: bool) -> Iterator[str]:
    """What has the same advice stands together."""
    if lines[0].verdict in (Verdict.WORKS, Verdict.UNUSED) and not everything:
        first = {line.subject: line for line in reversed(lines)}
        width = max(len(_place(line)) for line in first.values())
        yield from (f"  {_place(line):<{width}}  {line.subject}" for line in sorted(first.values()))
        return
    width = max(len(_place(line)) for line in lines)
    by_advice: dict[str, list[Line]] = {}
    for line in lines:
        by_advice.setdefault(line.advice, []).append(line)
    for advice, own in by_advice.items():
        yield from (f"  {_place(line):<{width}}  {line.subject}" for line in own)
        yield from [f"      {advice}"] if advice else ()


def show(path: Path, everything: bool) -> int:
    """Returns the exit status."""
    project, screen = read_project(path), PlainScreen()
    lines = lines_of(project)
    by_verdict = {verdict: [line for line in lines if line.verdict is verdict] for verdict in _HEADINGS}
    for verdict, own in by_verdict.items():
        if own:
            screen.say("\n".join([_HEADINGS[verdict], *_section(own, everything), ""]))
    read, stops = counted(len(project.sources), "file"), [line.subject for line in by_verdict[Verdict.MISSING]]
    if stops:
        screen.say(f"Read {read}. covey run would stop at {listed(dict.fromkeys(stops), most=3)}.")
    else:
        screen.say(f"Read {read}. " + ("Nothing in the source stops covey run." if lines else "None of it uses Ray."))
    return int(bool(stops))
