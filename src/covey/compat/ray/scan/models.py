"""Verdicts on a model's options that a run refuses together, or under some algorithms."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.scan.findings import Finding, Verdict
from covey.compat.ray.scan.origins import UNKNOWN, Origins

_NOT_WITH_ATTENTION = {
    "custom_model": "It cannot go around a custom_model. Use use_lstm, or attend in the model.",
    "use_lstm": "It cannot go together with use_lstm. Leave one out.",
}
_NO_LOSS_WITH_REPLAY = "It runs only in an algorithm without a replay buffer. See docs/own-mathematics.md for others."


def conflicts(
    origins: Origins, entries: Iterable[tuple[str, ast.expr]], tables: Sequence[OptionTable]
) -> Iterator[Finding]:
    """`entries` are of the dicts that a model's options may be, and `tables` of the algorithms that may get them."""
    chosen = [(name, value) for name, value in entries if _is_on(origins, value)]
    has_replay = all(table.spec.networks_like != "PPO" for table in tables)
    for name, value in chosen:
        if name == "use_attention" and origins.literal(value) is not UNKNOWN:
            for other, given in chosen:
                if other in _NOT_WITH_ATTENTION and _holder(origins, given) is _holder(origins, value):
                    yield Finding(value, name, Verdict.MISSING, _NOT_WITH_ATTENTION[other])
        elif name == "custom_model" and has_replay:
            classes = _model_classes(origins, value)
            if classes and all(_defines_loss(origins, cls) for cls in classes):
                yield Finding(value, f"{classes[0].name}.custom_loss", Verdict.MISSING, _NO_LOSS_WITH_REPLAY)


def _is_on(origins: Origins, value: ast.expr) -> bool:
    """Whether each value that it may have is a class or a true constant."""
    values = origins.values(value)
    return bool(values) and all(
        isinstance(one, ast.ClassDef) or (isinstance(one, ast.Constant) and one.value) for one in values
    )


def _holder(origins: Origins, value: ast.expr) -> ast.AST:
    """The dict, or the call of `dict`, in which a value is written."""
    parent = origins.project.parents[value]
    return origins.project.parents[parent] if isinstance(parent, ast.keyword) else parent


def _model_classes(origins: Origins, value: ast.expr) -> list[ast.ClassDef]:
    """Those that it is, or that are registered under it."""
    found, names = list(origins.of(value)), set(origins.texts(value))
    for node in origins.nodes:
        match node:
            case ast.Call(ast.Attribute(attr="register_custom_model"), [name, model]):
                if names.intersection(origins.texts(name)):
                    found += origins.of(model)
    return [one for one in found if isinstance(one, ast.ClassDef)]


def _defines_loss(origins: Origins, cls: ast.ClassDef, depth: int = 8) -> bool:
    if any(isinstance(method, ast.FunctionDef) and method.name == "custom_loss" for method in cls.body):
        return True
    bases = [one for base in cls.bases for one in origins.of(base) if isinstance(one, ast.ClassDef)]
    return depth > 0 and any(_defines_loss(origins, base, depth - 1) for base in bases)
