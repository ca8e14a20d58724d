"""Verdicts on Ray's names, on the members of its classes, and on the arguments of calls."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from covey import runtime
from covey.common.installed_ray import ray_spec
from covey.common.wording import suggestion
from covey.compat.ray import lacking, tune
from covey.compat.ray.ray_names import built_classes, table
from covey.compat.ray.ray_names.placeholder import ConstantPlaceholder, Placeholder
from covey.compat.ray.rllib.models.specs import REFUSED_FIELDS, RLModuleSpec, is_stock
from covey.compat.ray.rllib.names import known_name
from covey.compat.ray.rllib.utils.annotations import override
from covey.compat.ray.scan import unseen
from covey.compat.ray.scan.findings import Finding, Verdict, differs, missing
from covey.compat.ray.scan.objects import Objects, lacks_member, ray_value
from covey.search.searchers.optuna import ONE_METRIC, OptunaSearch

_IN_TYPES = "Type", "Optional", "Union", "List", "Dict", "Tuple", "Callable", "Sequence", "type", "list", "dict"
_WITH_RAY = "It is Ray Core's own, or another of Ray's libraries, and runs in the installed Ray."


def _verdict_on(node: ast.AST, dotted: str) -> Finding:
    name, value, rest = ray_value(dotted)
    module, _, last = (path := name.partition(".")[2]).rpartition(".")
    if isinstance(value, Placeholder):
        is_core = path.partition(".")[0] not in table.PACKAGES and not table.is_former_core(path)
        if path in table.PACKAGES or (known_name(last) and last.islower()):
            return Finding(node, name)
        if is_core and ray_spec() and not path.startswith("util.client"):
            return differs(node, name, _WITH_RAY)
        return missing(node, name, value._instead or table.advice(path))
    if rest and (inspect.isclass(value) or inspect.ismodule(value)) and not hasattr(value, rest[0]):
        return missing(node, f"{name}.{rest[0]}", _lacks(value, rest[0]))
    if rest[:1] == [built_classes.UPDATER]:
        return missing(node, f"{name}.{rest[0]}", built_classes.advice(name))
    entry = table.find(module, last)
    return differs(node, name, f"{entry.differs}.") if entry and entry.differs else Finding(node, name)


def _lacks(holder: Any, name: str) -> str:
    if inspect.isclass(holder) and name in lacking.rays_members(holder):
        return f"Ray's has it, but covey's does not. {lacking.advice(holder, name)}"
    public = [member for member in dir(holder) if not member.startswith("_") and hasattr(holder, member)]
    return f"covey's has no such member.{suggestion(name, public) or ' docs/from-ray.md says what there is.'}"


def imports(objects: Objects) -> Iterator[Finding]:
    """Any name can be imported."""
    for alias, dotted in objects.origins.imports.items():
        found = _verdict_on(alias, dotted)
        if not dotted.rpartition(".")[2].islower() or found.verdict is not Verdict.MISSING:  # else perhaps a module
            is_idle = found.verdict is Verdict.MISSING
            yield Finding(alias, found.subject, Verdict.UNUSED if is_idle else Verdict.WORKS, found.advice * is_idle)


def use_of_name(objects: Objects, node: ast.Name | ast.Attribute) -> Iterator[Finding]:
    parent = objects.origins.project.parents[node]
    dotted = objects.origins.imported_name(node)
    if not dotted or isinstance(parent, ast.Attribute) or not isinstance(node.ctx, ast.Load):
        return
    found = _verdict_on(node, dotted)
    if found.verdict is Verdict.MISSING and _stands_for_ours(ray_value(dotted)[1], node, parent):
        yield differs(node, found.subject, "It stands for covey's own.")
    elif found.verdict is Verdict.MISSING and _is_only_named(objects, node, dotted):
        yield Finding(node, found.subject, Verdict.UNUSED, found.advice)
    else:
        yield found


def _stands_for_ours(value: Any, node: ast.AST, parent: ast.AST) -> bool:
    """RLlib's own module in a spec, or its class as the type of a buffer or an exploration."""
    if isinstance(parent, ast.Dict):
        keys = [ast.unparse(key) for key, item in zip(parent.keys, parent.values, strict=True) if key and item is node]
        return keys == ["'type'"] and bool(re.search("replay_buffer|exploration", getattr(value, "__name__", "")))
    return isinstance(parent, ast.keyword) and is_stock(value)


def _is_only_named(objects: Objects, node: ast.AST, dotted: str) -> bool:
    """As in a type hint, where a placeholder does as well."""
    start = node
    for above in objects.origins.project.ancestors(node):
        match above:
            case ast.arg(annotation=hint) | ast.AnnAssign(annotation=hint) | ast.FunctionDef(returns=hint) if (
                hint is node
            ):
                return True
            case ast.Subscript(ast.Name(name) | ast.Attribute(attr=name), inside) if inside is node:
                return name in _IN_TYPES
            case ast.Call(ast.Name("isinstance" | "issubclass")):
                return table.is_tensorflow(dotted)
            case ast.Call(ast.Name("print")) | ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()]):
                value = ray_value(dotted)[1]  # a constant refuses even these
                is_harmless = isinstance(value, Placeholder) and not isinstance(value, ConstantPlaceholder)
                return is_harmless and above is objects.origins.project.parents[start]
            case ast.Call(function):
                return function is not node and any(one is override for one in objects.of(function))
        node = above
    return False


def member(objects: Objects, node: ast.Attribute) -> Iterator[Finding]:
    """Of an object whose class is known. A config's are its options."""
    origins, name = objects.origins, node.attr
    if not isinstance(node.ctx, ast.Load) or name in origins.assigned_attributes or name in objects.asked_for:
        return
    classes = objects.instances(node.value)
    if not origins.imported_name(node):  # a class that a variable holds
        classes += [one for one in objects.of(node.value) if inspect.isclass(one) and lacking.rays_members(one)]
    # An override of a method that covey lacks is never called by covey, so its call of the base's stops nothing.
    is_own = name in objects.own_members
    if ast.unparse(node.value) == "super()":
        is_own = any(getattr(above, "name", "") == name for above in origins.project.ancestors(node))
    if not classes and not is_own:
        bases = list(objects.bases_of_instance(node.value))
        classes = bases if any(name in lacking.rays_members(base) for base in bases) else []
    if classes and all(lacks_member(cls, name) for cls in classes):
        yield missing(node, f"{lacking.shown_name(classes[0])}.{name}", _lacks(classes[0], name))


def arguments(objects: Objects, call: ast.Call) -> Iterator[Finding]:
    match call.func:
        case ast.Attribute(attr="remote") if not ray_spec() and "ray" in objects.origins.imports.values():
            yield missing(call, ".remote()", "Tasks and actors are Ray Core's own. Run: pip install 'covey[ray]'")
    for called in objects.of(call.func):
        is_ours = not isinstance(called, Placeholder) and str(getattr(called, "__module__", "")).startswith("covey.")
        if not (is_ours and (inspect.isclass(called) or inspect.isroutine(called))):
            continue
        yield from _keywords(objects, call, called)
        for keyword in call.keywords if _checks_keywords(called) else ():
            if not keyword.arg:
                yield from unseen.in_options(objects, keyword.value, f"the arguments of {called.__name__}")
        addresses = [*call.args[:1], *(value for name, value in objects.origins.keywords(call) if name == "address")]
        if called is runtime.init and any(
            text.startswith("ray://") for one in addresses for text in objects.origins.texts(one)
        ):
            yield missing(call, "ray://", table.advice("util.client"))


def _checks_keywords(called: Any) -> bool:
    """Others take any, as `tune.report` does. A config's builder methods are judged with its options."""
    if called in (tune.Experiment, tune.run_experiments):
        return True
    try:
        parameters = inspect.signature(called).parameters
    except ValueError:
        return False
    return "others" in parameters or not any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def _keywords(objects: Objects, call: ast.Call, called: Any) -> Iterator[Finding]:
    """A function that takes `**others` has them in its module's tables."""
    if called in (tune.Experiment, tune.run_experiments):
        yield from (
            found
            for found in _keywords(objects, call, tune.run)
            if not found.subject.endswith(
                tuple(f"({name}=)" for name in ("run", "repeat", "trial_resources", "concurrent", "experiments"))
            )
        )
        return
    try:
        parameters = inspect.signature(called).parameters
    except ValueError:
        return
    home = vars(sys.modules[called.__module__])
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    inert = home.get("INERT_ARGUMENTS", {}) if takes_any and "others" in parameters else {}
    known = [*parameters, *(home.get("CORE_ARGUMENTS", ()) if inert else ())]
    if takes_any and not inert:
        return
    for name, value in objects.origins.keywords(call):
        subject = f"{called.__name__}({name}=)"
        if name in inert:
            yield differs(value, subject, f"It has no effect: {inert[name]}.")
        elif instead := _refusal(objects, called, name, value):
            yield missing(value, subject, instead)
        elif name in known:
            yield Finding(value, subject)
        else:
            yield missing(
                value, subject, f"covey's takes no such argument.{suggestion(name, known) or ' Leave it out.'}"
            )


def _refusal(objects: Objects, called: Any, name: str, value: ast.expr) -> str | None:
    """For an argument that is taken, but not with this value."""
    if called is RLModuleSpec and name in REFUSED_FIELDS:
        is_harmless = not objects.origins.literal(value) or any(map(is_stock, objects.of(value)))
        return None if is_harmless else f"{REFUSED_FIELDS[name]}."
    if (
        inspect.isclass(called)
        and issubclass(called, OptunaSearch)
        and name == "metric"
        and any(isinstance(one, ast.List) for one in objects.origins.of(value))
    ):
        return ONE_METRIC
    return None
