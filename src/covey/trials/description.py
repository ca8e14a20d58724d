"""What the plan and the summary say about an algorithm."""

import dataclasses
import functools
import math
from collections.abc import Iterator

from covey.common.nested import Config
from covey.common.notices import Notice
from covey.common.wording import counted, listed
from covey.envs import atari, registry
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.probe import NOT_TRIED, Findings
from covey.envs.source import env_name
from covey.experiment.protocol import Description
from covey.placement.demand import Demand, Grant
from covey.placement.machine import is_local_mode
from covey.rl.agents.lineup import Lineup
from covey.rl.limits.limit import Limit
from covey.rl.offline.source import DataSource
from covey.rl.sampling.layout import PROCESS_MEMORY, process_slots, require_one_copy
from covey.rl.settings import Settings
from covey.rl.warm_start import teacher
from covey.store.segments import PATH_LENGTH
from covey.trials import http_runs
from covey.trials.correcting import loadable_rule
from covey.trials.dialect import Dialect
from covey.trials.planned_policies import PlannedPolicies
from covey.trials.preview import Preview, Seen
from covey.trials.results import result_keys

LEAST_PROCESS_MEMORY = 50 * 2**20  # the part of a process's memory that processes cannot share
TORCH_MEMORY = 300 * 2**20
ROW_MEMORY = 1024  # a guess at one step of a batch, without its images
BATCH_COPIES = 4  # the worker's records, its fragment, the joined fragments and the learner's batch
CONVOLUTION_THREADS = 8  # as many as a CNN on the CPU is offered, if they are spare


def describe(dialect: Dialect, config: Config, preview: Preview | None = None) -> Description:
    settings, notices = dialect.settings(config)
    clients = http_runs.checked_clients(settings) if settings.has_clients else None
    source = None if settings.env is None and settings.learns_from_data else settings.find_env()
    data = DataSource(settings) if settings.learns_from_data else None
    # Setting isolate_workers spares a costly simulator every extra start.
    may_make = settings.isolate_workers is None and not clients
    needs_sizes = settings.keeps_raw_observations or any(model.custom_model for model in settings.models)
    seen = preview.spaces(source, settings, may_make, needs_sizes) if preview and source else Seen()
    findings = seen.findings or Findings(0.0)
    if findings.only_one:
        require_one_copy(settings, findings.only_one)
    if clients:
        seen = Seen(*clients.spaces, is_own=True)
    if data and not source:
        cast = data.seating(Lineup(settings.multiagent)).cast
        seen = Seen() if data.has_agents(cast) else Seen(*cast.spaces[ONLY_AGENT], is_own=True)
    policies = PlannedPolicies(dialect.spec, settings, seen)
    if preview and source and may_make:
        preview.require_files(source, "env_config")
    if settings.evaluation_config.keys() & {"env", "env_config"}:
        evaluated = settings.for_evaluation.find_env()
        if preview and may_make:
            preview.require_files(evaluated, "evaluation_config's env_config")
    aside = dialect.remark_on_learner(config)
    facts = policies.facts() | dialect.facts(config, settings)
    if data:
        facts["Data"] = f"{data.data}. A step is a row drawn from it, {settings.train_batch_size:,} for each update"
    elif settings.data_set is not None:
        facts["Data"] = f"{DataSource(settings).data}, which fills the replay buffer before the first step"
    facts |= data.facts() if data else {}
    if any(settings.held_out_shares):
        facts["Held out"] = _held_out_text(*settings.held_out_shares)
    if data and data.for_estimates:
        facts["Judged"] = f"by estimates from {data.for_estimates}"
    if clients:
        facts["Clients"] = http_runs.summary(clients)
    if settings.constraints:
        facts["Limits"] = _limits_text(settings)
    if settings.warm_start is not None:
        facts["Starts"] = teacher.summary(teacher.find_teacher(settings), settings)
    if settings.correct is not None:
        facts["Starts"] = f"as {loadable_rule(settings.correct).__name__}, and learns what to add to that rule's action"
    if source and source.is_atari:
        facts["Env"] = atari.summary(source.config)
    if is_vector := seen.is_vector or settings.vectorize:
        facts["Vector"] = (
            f"each worker steps its {counted(seen.own_size or settings.num_envs_per_worker, 'env')} in one call. A "
            "resume starts new episodes, unless the env has get_state() and set_state()"
        )
    has_user_code = dialect.runs_users_hooks(config, settings)
    facts |= _about_copies(settings, findings, has_user_code)
    features = (
        bool(settings.evaluation_interval),
        bool(settings.estimates_every),
        bool(settings.info_metrics or settings.for_evaluation.info_metrics),
        has_user_code,
    )
    trains_on_each_step = not (settings.keeps_raw_observations or settings.samples_while_learning)
    counts_env_steps = settings.multiagent.count_steps_by == "env_steps" or policies.expected.has_several is False
    has_known_steps = counts_env_steps and not is_vector and settings.has_known_iteration_steps
    demand = demand_of(settings, policies.is_torch, policies.image_words, policies.least_memory())
    if findings.only_one:
        demand = dataclasses.replace(demand, exclusive=env_name(settings.env), roaming_cpus=0)
    elif findings.waits:
        demand = _with_waiting_workers(demand, settings)
    intervals = {"evaluation": settings.evaluation_interval, "an estimate": settings.estimates_every}
    return Description(
        demand=dataclasses.replace(demand, asked=dialect.asked_for(demand.asked)),
        subject="clients" if clients else env_name(settings.env) if source else "data",
        notices=tuple(map(Notice, notices)),
        suspicion=_unused_registration(settings),
        facts=lambda demand: {"Learner": f"{policies.learners(demand.gpus)}{aside}", **facts},
        explain_grant=functools.partial(_explain_grant, settings, findings.waits),
        result_keys=dialect.result_keys(
            config, result_keys(dialect, trains_on_each_step, *features, policies.expected)
        ),
        steps_per_iteration=settings.iteration_steps if has_known_steps else None,
        steps_are_exact=settings.batch_mode == "truncate_episodes"
        and not (settings.min_time_s_per_iteration or is_vector),
        steps_before_learning=_steps_before_learning(settings),
        longest_file=PATH_LENGTH if getattr(settings, "store_buffer_in_checkpoints", 0) else Description.longest_file,
        periodic={what: interval for what, interval in intervals.items() if interval},
        scored_every=_scored_every(settings),
        unseen_keys=_unseen_keys(settings, preview if may_make else None) if source else (),
        why_alone=http_runs.WHY_ALONE if clients else "",
        can_be_guarded=may_make and settings.recreate_failed_workers,
    )


def _held_out_text(for_verdict: float, for_ranking: float) -> str:
    parts = [f"{for_verdict:.0%} of the episodes, for an estimate of the finished policy"] if for_verdict else []
    if for_ranking:
        parts.append(f"{for_ranking:.0%} {'more' if parts else 'of the episodes'}, for the estimates that rank trials")
    return ", and ".join(parts)


def _steps_before_learning(settings: Settings) -> int:
    if settings.data_set is not None:  # a log's steps count too
        return 0
    return getattr(settings, "num_steps_sampled_before_learning_starts", 0)


def _about_copies(settings: Settings, findings: Findings, has_user_code: bool) -> dict[str, str]:
    facts = {}
    if findings.only_one:
        facts["Copies"] = (
            f"one, since {findings.only_one}. Trials take turns. For each evaluation the env is closed and made anew, "
            "and then the training episode is played again up to where it was"
        )
    if findings.waits:
        facts["Waits"] = ". ".join([f"a step {findings.pace}", *_side_by_side(settings, findings, has_user_code)])
    return facts


def _side_by_side(settings: Settings, findings: Findings, has_user_code: bool) -> Iterator[str]:
    workers, envs = len(settings.worker_indices), settings.num_envs_per_worker
    if workers > 1:
        yield f"The {workers} workers wait side by side, in more processes than there are CPUs if need be"
    if envs == 1 or findings.is_vector:
        return
    whose = f"Each worker's {envs} copies" if workers > 1 else f"The {envs} copies"
    if findings.not_in_threads == NOT_TRIED:  # an earlier trial of the search has one copy
        yield f"{whose} wait side by side in threads, if that proves safe"
    elif findings.not_in_threads:
        yield (
            f"{whose} take turns, and do not step in threads, since {findings.not_in_threads}. With a worker for each "
            f"(num_workers={settings.envs}), they would wait side by side"
        )
    else:
        yield f"{whose} wait side by side in threads{', unless callbacks watch their episodes' * has_user_code}"


def _with_waiting_workers(demand: Demand, settings: Settings) -> Demand:
    """They get processes without getting CPUs."""
    processes = len(settings.worker_indices) + max(1, settings.evaluation_num_workers) - 2
    memory = demand.expected_memory + processes * demand.memory_per_spare_cpu
    return dataclasses.replace(demand, expected_memory=memory, memory_per_spare_cpu=0)


def _limits_text(settings: Settings) -> str:
    steering = settings.steering_limits
    others = [limit for limit in map(Limit.of, settings.constraints) if limit not in steering]
    parts = []
    if steering:
        parts.append(f"{listed(map(str, steering))} {'steers' if len(steering) == 1 else 'steer'} training")
    if others:
        parts.append(f"{listed(map(str, others))} only {'selects' if len(others) == 1 else 'select'} among the results")
    return "; ".join(parts)


def _unseen_keys(settings: Settings, preview: Preview | None) -> tuple[str, ...]:
    """The keys that constraints need in the envs' info, where that cannot be told before training."""
    measures = (Limit.of(text).measure for text in settings.constraints)
    keys = tuple(dict.fromkeys(measure.key for measure in measures if measure))
    if not (keys and preview):
        return keys
    sources = settings.find_env(), settings.for_evaluation.find_env()
    return tuple(key for source in sources for key in preview.unseen_keys(source, settings.action_mask_key, keys))


def _scored_every(settings: Settings) -> int:
    """An evaluation beside training is of weights that are gone by the iteration's end."""
    if self_play := settings.multiagent.self_play:
        return int(self_play.rating_interval)
    return 0 if settings.evaluation_parallel_to_training else settings.evaluation_interval or 0


def _unused_registration(settings: Settings) -> str:
    registered = list(registry.creators)
    if not registered or settings.env in (None, *registered) or settings.evaluation_config.get("env") in registered:
        return ""
    return (
        f"{listed(registered, most=3)} {'is' if len(registered) == 1 else 'are'} registered, but "
        f"{env_name(settings.env)} is trained. If that is a slip, set environment(env={registered[0]!r})."
    )


def gpus_of(settings: Settings) -> float:
    """Rounded, since shares such as 0.0001 and 3 x 0.3333 are meant to make one device."""
    workers = settings.num_workers + settings.evaluation_num_workers
    return round(settings.num_gpus + workers * settings.num_gpus_per_worker, 9)


def demand_of(settings: Settings, is_torch: bool, image_words: int, least: dict[str, int]) -> Demand:
    """Ray needs a CPU for every worker. Here those are only what a trial could put to use."""
    workers, each = settings.num_workers + settings.evaluation_num_workers, settings.num_cpus_per_worker
    terms = [f"{settings.num_cpus_for_driver:g} for the learner"]
    for count, noun in (
        (settings.num_workers, "rollout worker"),
        (settings.evaluation_num_workers, "evaluation worker"),
    ):
        if count:
            terms.append(f"{counted(count, noun)} x {each:g}")
    asked = f"{counted(settings.num_cpus_for_driver + workers * each, 'CPU')} ({' + '.join(terms)})"
    gpus = gpus_of(settings)
    gpu_origin = f"num_gpus={settings.num_gpus:g}"
    if settings.num_gpus_per_worker:
        gpu_origin += f" + {counted(workers, 'worker')} x num_gpus_per_worker={settings.num_gpus_per_worker:g}"
    custom = {name: workers * amount for name, amount in settings.custom_resources_per_worker.items()}
    origins = {name: f"{counted(workers, 'worker')} x custom_resources_per_worker" for name in custom}

    samplers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    evaluators = evaluators if settings.evaluation_interval else 0
    at_once = samplers + evaluators if settings.evaluation_parallel_to_training else max(samplers, evaluators)
    learner_apart = settings.samples_while_learning
    processes = 1 + samplers + evaluators if settings.isolate_workers else 1
    loads_torch = is_torch or any(model.custom_model for model in settings.models)
    process_memory = PROCESS_MEMORY + (TORCH_MEMORY if loads_torch else 0)
    threads = CONVOLUTION_THREADS if image_words and not settings.num_gpus else 0
    batch_memory = settings.batch_steps * (ROW_MEMORY + BATCH_COPIES * 4 * settings.model.frames * image_words)
    isolated = f"{processes - 1:,} processes (isolate_workers)"
    return Demand(
        gpus=gpus,
        custom=custom,
        useful_cpus=max(math.ceil(at_once * each) + learner_apart, threads),
        roaming_cpus=0
        if settings.num_gpus_per_worker or custom or settings.learns_from_data
        else math.ceil(samplers * each),
        borrows_cpus=not is_torch,
        expected_memory=processes * process_memory + max(batch_memory, sum(least.values())),
        least_memory=least,
        least_roaming_memory={isolated: (processes - 1) * LEAST_PROCESS_MEMORY},
        memory_per_spare_cpu=0 if settings.isolate_workers else process_memory,
        asked=f"{asked} and {counted(gpus, 'GPU')} ({gpu_origin})" if gpus else asked,
        origins={"gpu": gpu_origin, **origins},
    )


def _explain_grant(settings: Settings, waits: bool, grant: Grant) -> str:
    workers = settings.num_workers + settings.evaluation_num_workers
    slots = process_slots(settings, grant.cpus + sum(grant.remote_cpus.values()))
    if is_local_mode():
        slots = 1
    elif settings.isolate_workers:
        return "Each worker has a process of its own"
    elif waits:
        return ""  # the line on its waiting says where its copies are
    if settings.samples_while_learning and slots > 1:
        return "Sampling runs beside learning, in other processes, if it takes long enough to gain"
    if workers < 2:
        return ""
    if slots == 1:
        return f"Its {workers} workers take turns in one process, with the same result as on more CPUs"
    return (
        f"Its {workers} workers are spread over up to {min(slots, workers)} processes if the env is slow enough to gain"
    )
