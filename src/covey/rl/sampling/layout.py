"""Where a trial's workers live, decided once from its CPUs and a probe of the env."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from covey.common.errors import CoveyError, EnvError
from covey.common.notices import notify
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import Cast
from covey.envs.agents.random_play import Declare
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.observations import ObservationEncoder
from covey.envs.probe import Findings, Probe
from covey.envs.random_play import NewEncoder
from covey.envs.source import EnvSource
from covey.envs.spaces import SpaceData
from covey.placement.layout import processes_beside_learner, worthwhile_processes
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.policy.body import Body
from covey.rl.policy.description import PolicyDescription, PolicySpaces
from covey.rl.policy.heads import Head
from covey.rl.sampling.pool import PoolLayout
from covey.rl.settings import Settings

LEAST_REMOTE_SECONDS = 200e-6  # of a step. Samplers on other nodes take seconds to start, and messages are slower
GUESSED_FLOP_PER_SECOND = 4e10  # of the native learner on one CPU
GUESSED_STEP_SECONDS = 5e-6  # what acting and recording add to a step


@dataclass(frozen=True)
class ProcessLayout:
    sampling: PoolLayout
    evaluation: PoolLayout


def process_slots(settings: Settings, cpus: float) -> int:
    """How many workers `cpus` can keep busy at once."""
    if not settings.num_cpus_per_worker:
        return len(settings.worker_indices) + len(settings.evaluation_worker_indices)
    return max(1, math.floor(cpus / settings.num_cpus_per_worker + 1e-9))


def lay_out(
    settings: Settings, cpus: float, remote_cpus: Mapping[str, int], may_start_processes: bool, evaluates_first: bool
) -> ProcessLayout:
    workers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    slots, threads = process_slots(settings, cpus), max(1, math.floor(min(cpus, settings.num_cpus_per_worker)))
    if not may_start_processes:
        if settings.isolate_workers:
            notify("isolate_workers has no effect in local mode, where everything shares the caller's process.")
        return ProcessLayout(PoolLayout(), PoolLayout())

    findings, isolates_evaluation = Findings(0.0), False
    could_spread = (slots > 1 or remote_cpus) and (max(workers, evaluators) > 1 or settings.samples_while_learning)
    if settings.isolate_workers is None or (could_spread and not settings.isolate_workers):
        findings, isolates_evaluation = _probed(settings, evaluates_first)
    is_slow = settings.isolate_workers or findings.seconds_per_step >= LEAST_REMOTE_SECONDS
    nodes = [node for node, spare in remote_cpus.items() if is_slow for _ in range(process_slots(settings, spare))]

    def sampling(processes: int, here: int, includes_own: bool) -> PoolLayout:
        elsewhere = tuple(nodes[: max(0, processes - here)])
        return PoolLayout(processes, includes_own, threads, elsewhere, min(1, settings.num_cpus_per_worker))

    if findings.conflict or settings.isolate_workers:
        return ProcessLayout(sampling(workers, slots, False), PoolLayout(evaluators, False, threads))

    # Training leaves a CPU to an evaluation that runs beside it.
    overlaps = bool(settings.evaluation_interval and settings.evaluation_parallel_to_training and slots > 1)
    steps, seconds, here = settings.batch_steps, findings.seconds_per_step, slots - 1 if overlaps else slots
    samplers, includes_own = worthwhile_processes(workers, steps / workers, seconds, here + len(nodes)), True
    if settings.samples_while_learning:
        each = steps / workers * (seconds + GUESSED_STEP_SECONDS)
        learning = math.inf if settings.model.has_unknown_work else settings.batch_flop / GUESSED_FLOP_PER_SECOND
        if apart := processes_beside_learner(workers, each, learning, samplers, here + len(nodes) - 1):
            samplers, includes_own, here = apart, False, here - 1
    left = slots - min(samplers, here) - (not includes_own) if overlaps else slots
    others = worthwhile_processes(evaluators, settings.iteration_steps / evaluators, seconds, left)
    evaluation = (
        PoolLayout(evaluators, False, threads) if isolates_evaluation else PoolLayout(others, not overlaps, threads)
    )
    return ProcessLayout(sampling(samplers, here, includes_own), evaluation)


def _probed(settings: Settings, evaluates_first: bool) -> tuple[Findings, bool]:
    """Of the training env, and whether another env for evaluation must be kept apart.

    Both are probed before either starts, since a throw-away env could disturb a live one. If the one that is not
    needed yet cannot be made, it is kept apart, and fails when it is needed.
    """
    checks, rest = (
        settings.isolate_workers is None,
        (settings.action_mask_key, settings.sample_timeout_s, _declaring(settings), compile_if_asked),
    )
    new_encoder = _policys_encoder(settings)
    training = Probe(settings.find_env(), settings.num_workers, *rest, settings.num_envs_per_worker, new_encoder)
    has_other_env = bool(settings.evaluation_config.keys() & {"env", "env_config"})
    try:
        findings = training.run(checks)
    except EnvError as error:
        if evaluates_first and has_other_env:
            return Findings(0.0, str(error)), True
        raise
    if findings.conflict:
        _explain(settings, training.source, findings)
    if findings.conflict or not (checks and has_other_env):
        return findings, False
    evaluation = Probe(settings.for_evaluation.find_env(), settings.evaluation_num_workers, *rest, 1, new_encoder)
    try:
        others = evaluation.run(checks)
    except CoveyError:
        return findings, True
    if conflict := others.conflict or training.conflict_with(evaluation, findings, others):
        notify(f"The env for evaluation cannot share a process: {conflict}. Each of its workers gets its own.")
    return findings, bool(conflict)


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
