"""What the plan and the summary say about PPO."""

import dataclasses
import functools
import math
import shutil
import sys
from pathlib import Path

from covey.common.nested import Config, Metrics
from covey.common.notices import Notice
from covey.common.spelled import Spellings
from covey.common.wording import counted, listed
from covey.envs import registry
from covey.envs.images import images_in
from covey.envs.source import env_name, split_path
from covey.envs.spaces import SpaceData, value_count
from covey.experiment.protocol import Description, TrialKind
from covey.placement.demand import Demand, Grant
from covey.rl import custom_model
from covey.rl.arrangement import process_slots
from covey.rl.design import Design
from covey.rl.kernel_cache import ensure_compiled
from covey.rl.learner_choice import choose, require_torch
from covey.rl.ppo import copied
from covey.rl.settings import PPOSettings
from covey.rl.sizes import least_memory
from covey.rllib import options, spellings
from covey.rllib.callbacks.callbacks import callback_classes
from covey.rllib.first_rules import under_first_rules
from covey.rllib.preview import Preview
from covey.rllib.results import result_keys
from covey.rllib.validation import settings_from
from covey.store.state import read_state, write_state
from covey.tune.stored_code import import_flags

PROCESS_MEMORY = 170 * 2**20  # of a process that has loaded the kernels, before its envs and batches
LEAST_PROCESS_MEMORY = 50 * 2**20  # the part of that which processes cannot share
TORCH_MEMORY = 300 * 2**20
ROW_MEMORY = 1024  # a guess at one step of a batch, without its images
BATCH_COPIES = 4  # the worker's records, its fragment, the joined fragments and the learner's batch
CONVOLUTION_THREADS = 8  # as many as a CNN on the CPU is offered, if they are spare


def as_ppo_kind(kind: TrialKind, is_subclass: bool) -> TrialKind:
    return dataclasses.replace(
        kind,
        describe=functools.partial(describe, is_subclass=is_subclass, preview=Preview()),
        complete=_completed,
        prepare=ensure_compiled,
        default_metric="episode_reward_mean",
        columns={"timesteps_total": "steps", "episode_reward_mean": "reward", "evaluation/episode_reward_mean": "eval"},
        closing_lines=_closing_lines,
        resume_flags=kind.resume_flags if is_subclass else import_flags,
        essentials=spellings.chosen_options,
        adjustable=options.ADJUSTABLE,
        immutable=frozenset({"model", "vf_share_layers", "observation_filter", "action_mask_key"}),
        spellings=Spellings(options.SPELLINGS.keys, kind.spellings.written),
        under_first_rules=under_first_rules,
        inherit=_inherit,
    )


def _inherit(own: Path, donor: Path, folder: Path, trial: int) -> None:
    shutil.copytree(donor, folder, dirs_exist_ok=True)  # a subclass may have added files
    ours, theirs = read_state(own), read_state(donor)
    has_same_env = all(ours["config"].get(key) == theirs["config"].get(key) for key in ("env", "env_config", "horizon"))
    write_state(folder, copied(theirs, ours, trial, has_same_env))


def _completed(config: Config, seed: int) -> Config:
    if config.get("seed") is None:
        config = config | {"seed": seed}
    if isinstance(env := config.get("env"), str) and split_path(env)[0] == "__main__":
        # Workers have another __main__, so the object must travel in the name's place.
        config = config | {"env": getattr(sys.modules["__main__"], split_path(env)[1], env)}
    return config


def describe(config: Config, is_subclass: bool = False, preview: Preview | None = None) -> Description:
    settings, notices = settings_from(config)
    source = settings.find_env()
    if settings.model.custom_model:
        require_torch("custom_model")
        custom_model.find(settings.model.custom_model, settings.model.custom_model_config)
    # Setting isolate_workers spares a costly simulator every extra start.
    may_make = settings.isolate_workers is None
    space, is_own = preview.observation_space(source, settings.num_workers, may_make) if preview else (None, False)
    images = images_in(space, settings.action_mask_key, bool(settings.model.conv_filters)) if space else []
    design = Design.of(settings, space) if space and images else None
    may_differ = space is None and settings.convolves_images and not settings.model.beyond_mlp
    is_torch = choose(settings, bool(images), settings.num_gpus).is_torch
    if settings.evaluation_config.keys() & {"env", "env_config"}:
        settings.for_evaluation.find_env()
    has_user_code = bool(callback_classes(settings.callbacks)) or is_subclass
    framework = str(config.get("framework") or config.get("framework_str") or "torch").lower()
    tensorflow = "" if framework == "torch" else f". framework={framework!r} is accepted, but TensorFlow is not used"
    aside = ". Images, if the env turns out to show any, need torch" * may_differ + tensorflow
    atari = (
        {"Env": "84x84 grey frames, one in four, as Gymnasium's AtariPreprocessing makes them"}
        if source.is_atari
        else {}
    )
    batches = math.ceil(settings.least_iteration_steps / settings.batch_steps)
    return Description(
        demand=demand_of(settings, is_torch, design, space if is_own else None),
        subject=env_name(settings.env),
        notices=tuple(map(Notice, notices)),
        suspicion=_unused_registration(settings),
        facts=lambda demand: {"Learner": f"{choose(settings, bool(images), demand.gpus)}{aside}", **atari},
        explain_grant=functools.partial(_explain_grant, settings),
        result_keys=result_keys(bool(settings.evaluation_interval), bool(settings.info_metrics), has_user_code),
        steps_per_iteration=batches * settings.batch_steps,
        steps_are_exact=settings.batch_mode == "truncate_episodes" and not settings.min_time_s_per_iteration,
        periodic={"evaluation": settings.evaluation_interval} if settings.evaluation_interval else {},
        can_be_guarded=settings.isolate_workers is None and settings.recreate_failed_workers,
    )


def _unused_registration(settings: PPOSettings) -> str:
    registered = list(registry.creators)
    if not registered or settings.env in registered or settings.evaluation_config.get("env") in registered:
        return ""
    return (
        f"{listed(registered, most=3)} {'is' if len(registered) == 1 else 'are'} registered, but "
        f"{env_name(settings.env)} is trained. If that is a slip, set environment(env={registered[0]!r})."
    )


def gpus_of(settings: PPOSettings) -> float:
    """Rounded, since shares such as 0.0001 and 3 x 0.3333 are meant to make one device."""
    workers = settings.num_workers + settings.evaluation_num_workers
    return round(settings.num_gpus + workers * settings.num_gpus_per_worker, 9)


def demand_of(
    settings: PPOSettings, is_torch: bool = False, design: Design | None = None, space: SpaceData | None = None
) -> Demand:
    """Ray needs a CPU for every worker. Here those are only what a trial could put to use."""
    workers, each = settings.num_workers + settings.evaluation_num_workers, settings.num_cpus_per_worker
    terms = [f"{settings.num_cpus_for_driver:g} for the learner"]
    for count, noun in (
        (settings.num_workers, "rollout worker"),
        (settings.evaluation_num_workers, "evaluation worker"),
    ):
        terms += [f"{counted(count, noun)} x {each:g}"] * bool(count)
    asked = f"{counted(settings.num_cpus_for_driver + workers * each, 'CPU')} ({' + '.join(terms)})"
    gpus = gpus_of(settings)
    gpu_origin = f"num_gpus={settings.num_gpus:g}"
    if settings.num_gpus_per_worker:
        gpu_origin += f" + {counted(workers, 'worker')} x num_gpus_per_worker={settings.num_gpus_per_worker:g}"
    custom = {name: workers * amount for name, amount in settings.custom_resources_per_worker.items()}
    origins = {name: f"{counted(workers, 'worker')} x custom_resources_per_worker" for name in custom}

    samplers, evaluators = len(settings.worker_indices), len(settings.evaluation_worker_indices)
    evaluators *= bool(settings.evaluation_interval)
    at_once = samplers + evaluators if settings.evaluation_parallel_to_training else max(samplers, evaluators)
    processes = 1 + (samplers + evaluators) * bool(settings.isolate_workers)
    process_memory = PROCESS_MEMORY + TORCH_MEMORY * is_torch
    image_bytes = 4 * design.frames * sum(image.words for image in design.images) if design else 0
    threads = CONVOLUTION_THREADS * bool(image_bytes and not settings.num_gpus)
    images = design.images if design and space else ()
    vector_size = value_count(space) - sum(math.prod(image.shape) for image in images) if space else 1
    least = least_memory(settings, vector_size, sum(image.words for image in images))
    batch_memory = settings.batch_steps * (ROW_MEMORY + BATCH_COPIES * image_bytes)
    isolated = f"{processes - 1:,} processes (isolate_workers)"
    return Demand(
        gpus=gpus,
        custom=custom,
        useful_cpus=max(math.ceil(at_once * each), threads),
        roaming_cpus=0 if settings.num_gpus_per_worker or custom else math.ceil(samplers * each),
        expected_memory=processes * process_memory + max(batch_memory, sum(least.values())),
        least_memory=least,
        least_roaming_memory={isolated: (processes - 1) * LEAST_PROCESS_MEMORY},
        memory_per_spare_cpu=0 if settings.isolate_workers else process_memory,
        asked=asked + f" and {counted(gpus, 'GPU')} ({gpu_origin})" * bool(gpus),
        origins={"gpu": gpu_origin, **origins},
    )


def _explain_grant(settings: PPOSettings, grant: Grant) -> str:
    workers = settings.num_workers + settings.evaluation_num_workers
    slots = process_slots(settings, grant.cpus + sum(grant.afield.values()))
    if settings.isolate_workers:
        return "Each worker has a process of its own"
    if workers < 2:
        return ""
    if slots == 1:
        return f"Its {workers} workers take turns in one process, with the same result as on more CPUs"
    return (
        f"Its {workers} workers are spread over up to {min(slots, workers)} processes if the env is slow enough to gain"
    )


def _closing_lines(latest: Metrics, checkpoint: Path | None) -> dict[str, str]:
    lines = {"Load": f"covey.load_policy({str(checkpoint)!r}).act(observation)"} if checkpoint else {}
    shares = {part: latest.get(f"time_share/{part}", 0.0) for part in ("env", "inference", "learning", "evaluation")}
    bottleneck = max(shares, key=shares.__getitem__)
    advice = {
        "env": "a faster step() would help, and a slow one gains from more workers and CPUs",
        "inference": "more envs per worker would help",
        "learning": "fewer epochs (num_sgd_iter) or a smaller network would help",
        "evaluation": "a longer evaluation_interval, or evaluating in parallel, would help",
    }[bottleneck]
    spent = ", ".join(f"{share:.0%} {part}" for part, share in shares.items() if share)
    return lines | {"Time": f"{spent}. The bottleneck is {'the env' if bottleneck == 'env' else bottleneck}: {advice}"}
