"""Where a trial's workers live, decided once from its CPUs and a probe of the env."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from covey.common.errors import CoveyError, EnvError, OptionError
from covey.common.notices import notify
from covey.common.wording import listed
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import Cast
from covey.envs.agents.random_play import Declare
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.observations import ObservationEncoder
from covey.envs.probe import Findings, Probe
from covey.envs.random_play import NewEncoder
from covey.envs.source import EnvSource, env_name
from covey.envs.spaces import SpaceData
from covey.placement.layout import (
    LEAST_GAIN_SECONDS,
    WAITING_GAIN_SECONDS,
    processes_beside_learner,
    waiting_slots,
    worthwhile_processes,
)
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Head
from covey.rl.sampling.copies import tried_apart
from covey.rl.sampling.pool import PoolLayout
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings

PROCESS_MEMORY = 170 * 2**20  # of a process that has loaded the kernels, before its envs and batches
LEAST_REMOTE_SECONDS = 200e-6  # of a step. Samplers on other nodes take seconds to start, and messages are slower
GUESSED_FLOP_PER_SECOND = 4e10  # of the native learner on one CPU
GUESSED_STEP_SECONDS = 5e-6  # what acting and recording add to a step


@dataclass(frozen=True)
class ProcessLayout:
    sampling: PoolLayout
    evaluation: PoolLayout
    steps_in_threads: bool = False  # whether the envs of a worker that samples wait side by side
    has_one_instance: bool = False  # then whoever needs the env must first have it closed by whoever has it
    waiting_share: float = 0.0  # of a step's time
    samplers_are_idle: bool = False  # for most of the time, so that the learner's threads may have their CPUs


def process_slots(settings: Settings, cpus: float) -> int:
    """How many workers `cpus` can keep busy at once."""
    if not settings.num_cpus_per_worker:
        return len(settings.worker_indices) + len(settings.evaluation_worker_indices)
    return max(1, math.floor(cpus / settings.num_cpus_per_worker + 1e-9))


def lay_out(settings: Settings, around: Resources, evaluates_first: bool) -> ProcessLayout:
    if settings.has_clients:  # there is no env to probe, and the server stays beside the learner
        return ProcessLayout(PoolLayout(), PoolLayout())
    if around.has_one_instance:
        require_one_copy(settings, "")
    if not around.make_backend:
        if settings.isolate_workers:
            notify("isolate_workers has no effect in local mode, where everything shares the caller's process.")
        return ProcessLayout(PoolLayout(), PoolLayout(), has_one_instance=around.has_one_instance)

    workers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    findings, isolates_evaluation = Findings(0.0), False
    has_spare_cpus = process_slots(settings, around.cpus) > 1 or around.remote_cpus
    could_spread = has_spare_cpus and (max(workers, evaluators) > 1 or settings.samples_while_learning)
    if around.has_one_instance:
        if settings.samples_while_learning and not settings.isolate_workers:
            findings = probe_for(settings).run(check_sharing=False)
    elif settings.isolate_workers is None or (could_spread and not settings.isolate_workers):
        findings, isolates_evaluation = _probed(settings, around, evaluates_first)
    if findings.only_one:  # with no second instance, nothing is left to conflict with
        findings = dataclasses.replace(findings, conflict="")
    layout = _spread(settings, around, findings, isolates_evaluation)
    return dataclasses.replace(
        layout,
        steps_in_threads=not findings.not_in_threads,
        has_one_instance=around.has_one_instance or bool(findings.only_one),
        waiting_share=1 - findings.cpu_share,
    )


def _spread(settings: Settings, around: Resources, findings: Findings, isolates_evaluation: bool) -> ProcessLayout:
    workers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    slots, threads = (
        process_slots(settings, around.cpus),
        max(1, math.floor(min(around.cpus, settings.num_cpus_per_worker))),
    )
    least_gain, with_cpus = LEAST_GAIN_SECONDS, slots
    if findings.waits:
        affordable = psutil.virtual_memory().available // (2 * PROCESS_MEMORY)
        slots, least_gain = max(slots, min(waiting_slots(slots, findings.cpu_share), affordable)), WAITING_GAIN_SECONDS
    is_slow = settings.isolate_workers or findings.seconds_per_step >= LEAST_REMOTE_SECONDS
    spare_cpus = around.remote_cpus if is_slow else {}
    nodes = [node for node, spare in spare_cpus.items() for _ in range(process_slots(settings, spare))]

    def sampling(processes: int, here: int, includes_own: bool) -> PoolLayout:
        here = max(here - (slots - with_cpus), includes_own)  # CPUs on other nodes are used before any is shared
        elsewhere = tuple(nodes[: max(0, processes - here)])
        return PoolLayout(processes, includes_own, threads, elsewhere, min(1, settings.num_cpus_per_worker))

    if findings.conflict or settings.isolate_workers:
        pools = sampling(workers, slots, False), PoolLayout(evaluators, False, threads)
        return ProcessLayout(*pools, samplers_are_idle=findings.waits)

    # Training leaves a CPU to an evaluation that runs beside it.
    overlaps = bool(settings.evaluation_interval and settings.evaluation_parallel_to_training and slots > 1)
    steps, seconds, here = settings.batch_steps / workers, findings.seconds_per_step, slots - 1 if overlaps else slots
    if not findings.not_in_threads:
        steps /= settings.num_envs_per_worker
    samplers, includes_own = worthwhile_processes(workers, steps, seconds, here + len(nodes), least_gain), True
    are_idle, each = findings.waits, steps * (seconds + GUESSED_STEP_SECONDS)
    is_fast = findings.is_compiled or workers * each < LEAST_GAIN_SECONDS
    if settings.always_overlaps or (settings.samples_while_learning and not is_fast):
        learning = math.inf if settings.model.has_unknown_work else settings.batch_flop / GUESSED_FLOP_PER_SECOND
        if apart := processes_beside_learner(workers, each, learning, samplers, here + len(nodes) - 1):
            samplers, includes_own, here = apart, False, here - 1
        are_idle |= not settings.always_overlaps and workers * each < learning / 2
    left = slots - min(samplers, here) - (not includes_own) if overlaps else slots
    others = worthwhile_processes(evaluators, settings.iteration_steps / evaluators, seconds, left, least_gain)
    evaluation = (
        PoolLayout(evaluators, False, threads) if isolates_evaluation else PoolLayout(others, not overlaps, threads)
    )
    return ProcessLayout(sampling(samplers, here, includes_own), evaluation, samplers_are_idle=are_idle)


def probe_for(settings: Settings, is_evaluation: bool = False) -> Probe:
    source, workers, envs = settings.find_env(), settings.num_workers, settings.num_envs_per_worker
    if is_evaluation:
        source, workers, envs = settings.for_evaluation.find_env(), settings.evaluation_num_workers, 1
    playing = settings.action_mask_key, settings.sample_timeout_s, _declaring(settings), compile_if_asked
    return Probe(source, workers, *playing, envs, _policys_encoder(settings))


def _probed(settings: Settings, around: Resources, evaluates_first: bool) -> tuple[Findings, bool]:
    """Of the training env, and whether another env for evaluation must be kept apart.

    Both are probed before either starts, since a throw-away env could disturb a live one. If the one that is not
    needed yet cannot be made, it is kept apart, and fails when it is needed.
    """
    assert around.make_backend is not None
    checks, training = settings.isolate_workers is None, probe_for(settings)
    has_other_env = bool(settings.evaluation_config.keys() & {"env", "env_config"})
    try:
        findings = training.run(checks)
    except EnvError as error:
        if evaluates_first and has_other_env:
            return Findings(0.0, str(error)), True
        raise
    # A callback may change one env between the steps of two others.
    wants_threads = checks and settings.num_envs_per_worker > 1 and not around.observer
    findings = tried_apart(training, findings, around.make_backend, wants_threads)
    if findings.only_one:
        require_one_copy(settings, findings.only_one)
    elif findings.conflict:
        _explain(settings, training.source, findings)
    if findings.conflict or not (checks and has_other_env):
        return findings, False
    evaluation = probe_for(settings, is_evaluation=True)
    try:
        others = evaluation.run(checks)
    except CoveyError:
        return findings, True
    if conflict := others.conflict or training.conflict_with(evaluation, findings, others):
        notify(f"The env for evaluation cannot share a process: {conflict}. Each of its workers gets its own.")
    return findings, bool(conflict)


def require_one_copy(settings: Settings, why: str) -> None:
    """For an env that allows one instance."""
    asked = {"num_workers": settings.num_workers, "num_envs_per_worker": settings.num_envs_per_worker}
    if settings.num_workers <= 1:
        asked["evaluation_num_workers"] = settings.evaluation_num_workers
    if too_many := [name for name, count in asked.items() if count > 1]:
        raise OptionError(
            f"{env_name(settings.env)} allows only one instance at a time{f' ({why})' if why else ''}, so its copies "
            f"cannot exist. Set {listed(f'{name}=1' for name in too_many)}.",
            too_many[0],
        )


def _policys_encoder(settings: Settings) -> NewEncoder | None:
    """Without it, random play would read dropped fields and padding, and pick rows that are not there."""
    model = settings.model
    if not (model.use_sets or model.drop_fields or model.keep_fields is not None):
        return None

    def new_encoder(observed: SpaceData, acted: SpaceData) -> ObservationEncoder:
        try:
            body = Body.of(settings, model, observed)
            return PolicyDescription.of(settings, PolicySpaces(observed, acted), body, Head()).new_encoder()
        except CoveyError:  # the agent may have a script or settings of its own. If not, its worker says so
            return CheckingEncoder(observed, settings.action_mask_key, action_shape(acted).choices)

    return new_encoder


def _declaring(settings: Settings) -> Callable[[Cast], Declare]:
    return lambda cast: Seating(Lineup(settings.multiagent), cast, settings.action_mask_key).declared


def _explain(settings: Settings, source: EnvSource, findings: Findings) -> None:
    cause = f"Two {source.name} envs cannot share a process: {findings.conflict}."
    if settings.num_envs_per_worker > 1 and not findings.is_vector:
        raise EnvError(
            f"{cause} Set num_envs_per_worker=1 and use more workers; each then gets a process. To skip this check, "
            "set rollouts(isolate_workers=False)."
        )
    notify(f"{cause} Each worker gets its own (isolate_workers=True).", topic="isolated")
