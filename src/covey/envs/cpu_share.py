"""How much of an env's time is computing, and how much is waiting for a socket, a device or a timer."""

import contextlib
from collections.abc import Callable
from time import perf_counter, process_time

import psutil

LEAST_SECONDS = 0.2  # other processes' CPU times come in ticks of about 10 ms


def cpu_share(step: Callable[[], object]) -> float:
    """The share of a CPU that calls of `step` keep busy, in this process and in those that it has started."""
    process, steps = psutil.Process(), 0
    of_children, pauses = _cpu_seconds_of_children(process), process.num_ctx_switches().voluntary
    own, started = process_time(), perf_counter()
    while perf_counter() - started < LEAST_SECONDS:
        step()
        steps += 1
    own, seconds = process_time() - own, perf_counter() - started
    # On a crowded machine, a step that only computes also takes longer than its CPU time. But it never pauses itself.
    if process.num_ctx_switches().voluntary - pauses < steps / 2:
        return 1.0
    return min(1.0, (own + max(0.0, _cpu_seconds_of_children(process) - of_children)) / seconds)


def _cpu_seconds_of_children(process: psutil.Process) -> float:
    """At any depth, and with those that have ended, where the system tells."""
    times = process.cpu_times()
    seconds: float = times.children_user + times.children_system
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
