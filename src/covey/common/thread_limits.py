"""The limits that a user has put on threads. They hold in this process, and in those that it starts."""

import os
import sys

LIBRARY_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# In a worker the libraries' variables are covey's own, so the user's limits travel in these.
INHERITED, INHERITED_FOR_TORCH = "COVEY_THREAD_LIMIT", "COVEY_TORCH_THREAD_LIMIT"
NO_LIMIT = 2**20


def _read(variable: str) -> int:
    """OpenMP also takes a list, whose first number is for the outermost threads."""
    text = os.environ.get(variable, "").partition(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    return NO_LIMIT


def users_limit() -> int:
    """The OMP_NUM_THREADS that the user's own process has."""
    if INHERITED in os.environ:
        return _read(INHERITED)
    return _read("OMP_NUM_THREADS")


def torch_limit() -> int:
    """The most threads that covey may have torch use. That is never more than torch was set to."""
    limit = _read(INHERITED_FOR_TORCH)
    torch = sys.modules.get("torch")
    if torch is not None and hasattr(torch, "get_num_threads"):  # another thread may still be importing it
        return min(limit, int(torch.get_num_threads()))
    return limit


def worker_variables(threads: int, keeps_limits: bool) -> dict[str, str]:
    """For a process that has so many CPUs. Without `keeps_limits`, this process's own are not taken for the user's."""
    if not keeps_limits:
        unlimited = dict.fromkeys((INHERITED, INHERITED_FOR_TORCH), str(NO_LIMIT))
        return dict.fromkeys(LIBRARY_VARIABLES, str(threads)) | unlimited
    variables = {name: str(min(threads, users_limit(), _read(name))) for name in LIBRARY_VARIABLES}
    return variables | {INHERITED: str(users_limit()), INHERITED_FOR_TORCH: str(torch_limit())}
