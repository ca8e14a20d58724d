"""One use of a name or an option of Ray's, with covey's verdict on it."""

import ast
import enum
from dataclasses import dataclass


class Verdict(enum.StrEnum):
    WORKS = "works"
    DIFFERS = "differs"
    UNUSED = "unused"  # covey lacks it, and the run does not need it
    UNSEEN = "unseen"  # only a run can tell
    MISSING = "missing"


@dataclass(frozen=True)
class Finding:
    node: ast.AST
    subject: str
    verdict: Verdict = Verdict.WORKS
    advice: str = ""
    needs: tuple[ast.AST, ...] = ()  # other places that a run must reach for it to matter


def missing(node: ast.AST, subject: str, advice: str) -> Finding:
    return Finding(node, subject, Verdict.MISSING, advice)


def unseen(node: ast.AST, subject: str, advice: str) -> Finding:
    return Finding(node, subject, Verdict.UNSEEN, advice)


def differs(node: ast.AST, subject: str, advice: str) -> Finding:
    return Finding(node, subject, Verdict.DIFFERS, advice)
