"""Where a trial's workers live, decided once from its CPUs and a probe of the env."""

import math
from dataclasses import dataclass

from covey.common.errors import EnvError
from covey.common.notices import notify
from covey.envs.probe import Findings, probe
from covey.envs.source import EnvSource
from covey.placement.layout import worthwhile_processes
from covey.rl.pool import PoolLayout
from covey.rl.settings import PPOSettings


@dataclass(frozen=True)
class Arrangement:
    sampling: PoolLayout
    evaluation: PoolLayout


def process_slots(settings: PPOSettings, cpus: float) -> int:
    """How many workers `cpus` can keep busy at once."""
    if not settings.num_cpus_per_worker:
        return len(settings.worker_indices) + len(settings.evaluation_worker_indices)
    return max(1, math.floor(cpus / settings.num_cpus_per_worker + 1e-9))


def arrange(settings: PPOSettings, source: EnvSource, cpus: float, may_start_processes: bool) -> Arrangement:
    workers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    slots, threads = process_slots(settings, cpus), max(1, math.floor(min(cpus, settings.num_cpus_per_worker)))
    if not may_start_processes:
        if settings.isolate_workers:
            notify("isolate_workers has no effect in local mode, where everything shares the caller's process.")
        return Arrangement(PoolLayout(), PoolLayout())

    findings = Findings(0.0)
    could_spread = slots > 1 and max(workers, evaluators) > 1
    if settings.isolate_workers is None or (could_spread and not settings.isolate_workers):
        checks = settings.isolate_workers is None
        findings = probe(source, settings.num_workers, settings.action_mask_key, checks, settings.sample_timeout_s)
    if findings.conflict:
        _explain(settings, source, findings)
    if findings.conflict or settings.isolate_workers:
        return Arrangement(PoolLayout(workers, False, threads), PoolLayout(evaluators, False, threads))

    # Training leaves a CPU to an evaluation that runs beside it.
    overlaps = bool(settings.evaluation_interval and settings.evaluation_parallel_to_training and slots > 1)
    steps, seconds = settings.batch_steps, findings.seconds_per_step
    samplers = worthwhile_processes(workers, steps / workers, seconds, slots - overlaps)
    others = worthwhile_processes(evaluators, steps / evaluators, seconds, slots - samplers * overlaps)
    return Arrangement(PoolLayout(samplers, True, threads), PoolLayout(others, not overlaps, threads))


def _explain(settings: PPOSettings, source: EnvSource, findings: Findings) -> None:
    cause = f"Two {source.name} envs cannot share a process: {findings.conflict}."
    if settings.num_envs_per_worker > 1:
        raise EnvError(
            f"{cause} Set num_envs_per_worker=1 and use more workers; each then gets a process. To skip this check, "
            "set rollouts(isolate_workers=False)."
        )
    notify(f"{cause} Each worker gets its own (isolate_workers=True).", topic="isolated")
