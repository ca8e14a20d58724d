"""Whether a node has the packages that this driver has."""

import importlib.metadata
from collections.abc import Callable, Mapping

from covey.common.wording import listed

REQUIRED = ("covey", "cloudpickle", "numpy", "gymnasium", "numba")
COMPARED = (*REQUIRED, "torch")

Versions = Mapping[str, str | None]


def version_reader() -> Callable[[], Versions]:
    """A nested function travels by value, so it also runs on a node that lacks covey."""
    names = COMPARED

    def versions() -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for name in names:
            try:
                found[name] = importlib.metadata.version(name)
            except importlib.metadata.PackageNotFoundError:
                found[name] = None
        return found

    return versions


def objection(ours: Versions, theirs: Versions) -> str:
    """Why the node cannot run trials, if it cannot."""
    if missing := [name for name in REQUIRED if ours[name] and not theirs[name]]:
        return f"it lacks {listed(missing)}. Install {'it' if len(missing) == 1 else 'them'} where `ray start` runs"
    for name, parts in (("covey", None), ("cloudpickle", 1), ("numpy", 1)):  # pickles do not cross major releases
        if ours[name] and str(ours[name]).split(".")[:parts] != str(theirs[name]).split(".")[:parts]:
            return f"it has {name} {theirs[name]}, and this driver {ours[name]}. Install the same on both"
    return ""


def differences(ours: Versions, theirs: Versions) -> str:
    other = [name for name in COMPARED if ours[name] and ours[name] != theirs[name]]
    found = [f"{name} {theirs[name]} (here {ours[name]})" if theirs[name] else f"no {name}" for name in other]
    return listed(found) if found else ""
