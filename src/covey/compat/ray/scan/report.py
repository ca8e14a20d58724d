"""All of a project's findings, and their text."""

import ast
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from covey.common.wording import counted, listed
from covey.compat.ray.scan import built, names, subclasses, unseen
from covey.compat.ray.scan.findings import Finding, Verdict
from covey.compat.ray.scan.objects import Objects
from covey.compat.ray.scan.options import Options
from covey.compat.ray.scan.origins import Definition, Origins
from covey.compat.ray.scan.reach import skipped_parts, unreached
from covey.compat.ray.scan.sources import Project, read_project
from covey.report.screen import PlainScreen

RUNS, STOPS, CANNOT_TELL = 0, 1, 3  # the exit statuses. 2 is for wrong flags
_EXPLAINED = Verdict.DIFFERS, Verdict.UNSEEN, Verdict.MISSING
_HEADINGS = {
    Verdict.WORKS: "Works",
    Verdict.UNUSED: "Missing, but only imported or named, so it stops nothing",
    Verdict.DIFFERS: "Differs",
    Verdict.UNSEEN: "Could not be seen",
    Verdict.MISSING: "Missing, and stops the run when it is reached",
}


@dataclass(frozen=True, order=True)
class Line:
    file: Path
    number: int
    subject: str
    verdict: Verdict
    advice: str


def _findings(objects: Objects, options: Options) -> Iterator[Finding]:
    """Calls come first, since they show which dicts are configs."""
    calls = [node for node in objects.origins.nodes if isinstance(node, ast.Call)]
    yield from names.imports(objects)
    for call in calls:
        for found in (*names.arguments(objects, call), *options.in_call(call), *unseen.in_call(objects, call)):
            yield replace(found, needs=(*found.needs, call))
    for node in objects.origins.nodes:
        for found in _in_node(objects, options, node):
            yield replace(found, needs=(*found.needs, node))


def _in_node(objects: Objects, options: Options, node: ast.AST) -> Iterator[Finding]:
    match node:
        case ast.Call():
            yield from (*options.in_update(node), *built.search_spaces(objects, node))
        case ast.Name():
            yield from names.use_of_name(objects, node)
        case ast.Attribute():
            yield from (*names.use_of_name(objects, node), *names.member(objects, node))
            yield from options.in_attribute(node)
        case ast.Subscript():
            yield from options.in_lookup(node)
        case ast.ClassDef():
            yield from subclasses.overrides(objects, node)
        case ast.Dict():
            yield from options.in_dict(node)
        case ast.Assign([target], value):
            yield from (*options.in_assignment(target, value), *built.late_change(objects, target))


def _places(project: Project, nodes: Iterable[ast.AST]) -> set[ast.AST]:
    """The nodes, and all that is around them."""
    return {place for node in nodes for place in (node, *project.ancestors(node))}


def _never_called(origins: Origins, findings: list[Finding], launches: list[ast.Call]) -> list[Definition]:
    """If the script has no entry point, its definitions that use Ray. Some other code is meant to call those."""
    project, idle = origins.project, unreached(origins, set())
    if project.is_folder or any(idle.isdisjoint(_places(project, [call])) for call in launches):
        return []
    statements = [one for source in project.sources.values() if source.is_entry for one in source.tree.body]
    has_main = any(isinstance(one, ast.If) and "__main__" in ast.unparse(one.test) for one in statements)
    if has_main and not launches:
        return []
    with_ray = _places(project, (found.node for found in findings))
    definitions = [one for one in statements if isinstance(one, Definition) and one in idle]
    return [one for one in definitions if one in with_ray or (launches and not has_main)]


def lines_of(project: Project) -> list[Line]:
    origins = Origins(project)
    objects = Objects(origins)
    options = Options(objects)
    findings = list(_findings(objects, options))
    never_called = _never_called(origins, findings, options.launches)
    if never_called:
        defined = listed([one.name for one in never_called], "or", most=3)
        advice = f"Nothing in the file calls {defined}. Scan the script that does, or the whole folder."
        findings.append(Finding(project.parents[never_called[0]], "the entry point", Verdict.UNSEEN, advice))
    launches_elsewhere = bool(findings) and not (options.launches or never_called or project.is_folder)
    findings += unseen.absent_modules(origins, launches_elsewhere)

    skipped = skipped_parts(origins)
    idle = unreached(origins, skipped.always, never_called)
    idle_by_default = unreached(origins, skipped.always | skipped.by_default, never_called)
    perhaps_idle = unreached(origins, skipped.always | skipped.by_default | skipped.perhaps)
    lines = {Line(path, 1, "this file", Verdict.MISSING, why) for path, why in _unread(project)}
    for found in findings:
        verdict, advice, places = found.verdict, found.advice, _places(project, (found.node, *found.needs))
        if verdict is Verdict.UNSEEN and places & idle_by_default:
            continue
        if verdict is Verdict.MISSING and places & idle:
            verdict = Verdict.UNUSED
        elif verdict is Verdict.MISSING and places & idle_by_default:
            verdict, advice = Verdict.DIFFERS, f"It is missing, but the default arguments do not reach it. {advice}"
        elif verdict is Verdict.MISSING and places & perhaps_idle:
            verdict, advice = Verdict.UNSEEN, f"It is missing, and only a run shows whether it is reached. {advice}"
        file, number = project.file_around(found.node), getattr(found.node, "lineno", 1)
        lines.add(Line(file, number, found.subject, verdict, advice))
    needed = {line.subject for line in lines if line.verdict in _EXPLAINED}
    return sorted(line for line in lines if line.verdict in _EXPLAINED or line.subject not in needed)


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
    read = counted(len(set(project.files.values())), "file")
    stops, not_seen = ({line.subject: None for line in by_verdict[one]} for one in (Verdict.MISSING, Verdict.UNSEEN))
    if stops:
        screen.say(f"Read {read}. Stops: covey run would stop at {listed(stops, most=3)}.")
        return STOPS
    if not_seen:
        screen.say(f"Read {read}. Cannot tell: see above for {listed(not_seen, most=3)}.")
        return CANNOT_TELL
    screen.say(f"Read {read}. " + ("Runs: nothing in the source stops covey run." if lines else "None of it uses Ray."))
    return RUNS
