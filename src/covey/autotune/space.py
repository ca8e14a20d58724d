"""The settings that `covey.auto` starts from and tries. They follow from spaces and costs, and from nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from covey.algorithms import DQN, SAC
from covey.algorithms.base import Job
from covey.autotune import replay
from covey.autotune.survey import Survey
from covey.common.nested import Config
from covey.envs.actions import action_shape
from covey.envs.images import images_in
from covey.envs.spaces import value_count
from covey.rl.data.discounts import gamma_for
from covey.rl.settings import Settings

MOST_TRIALS, ENVS = 8, 16
STEPS_FOR_BREADTH = 1_000_000  # that each trial must get, before a slow env's CPUs are parted among several
STEPS_FOR_PPO = 150_000  # with fewer, replay makes more of each
LEAST_REPLAYED_SECONDS, SLOW_SECONDS = 5e-4, 5e-3  # of a step: for replay to pay with few steps, and with any number
# Guesses, which size the first round.
STEP_SECONDS, AGENT_SECONDS, EPOCH_SECONDS, WEIGHT_SECONDS = 3e-6, 15e-6, 1.2e-6, 2.5e-10


@dataclass(frozen=True)
class Start:
    algorithm: str
    config: Config
    trials: int  # that train side by side
    steps: float  # that each is expected to take
    reason: str
    has_tanh_rival: bool = False
    mean_duration: float = 1.0  # of a step
    evaluators: int = 1  # workers that could play at the same time after each round


def _clamped(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


def _power_of_two(value: float, least: int, most: int) -> int:
    return int(2 ** round(math.log2(_clamped(value, least, most))))


def start_for(env: Survey, seconds: float, cpus: int, is_warm: bool) -> Start:
    """Its gamma is for the env's unit of time."""
    start = _start_by_steps(env, seconds, cpus, is_warm)
    config = start.config | {"gamma": gamma_for(start.config["gamma"], env.mean_duration)}
    return replace(start, config=config, mean_duration=env.mean_duration)


def _start_by_steps(env: Survey, seconds: float, cpus: int, is_warm: bool) -> Start:
    spaces = [(observed, acted) for observed, acted in env.cast.spaces.values() if observed and acted]
    agents, shapes = len(env.cast.spaces), [action_shape(acted) for _, acted in spaces]
    inputs = max((value_count(observed) for observed, _ in spaces), default=1)
    has_images = any(images_in(observed, Settings.action_mask_key) for observed, _ in spaces)
    sampling = env.step_seconds + (STEP_SECONDS if agents == 1 else agents * AGENT_SECONDS)
    width = 64 if inputs <= 32 and max((shape.outputs for shape in shapes), default=1) <= 32 else 128
    epoch = agents * (1e-3 if has_images else max(EPOCH_SECONDS, WEIGHT_SECONDS * width * (inputs + width)))
    epochs = int(_clamped(sampling / epoch, 4, 10))
    found = env.findings
    env_cpus = 1 if found.only_one else cpus
    alone, pooled = (seconds / (sampling / share + epochs * epoch) for share in (1, env_cpus))
    trials = min(env_cpus, MOST_TRIALS)
    if pooled > 1.3 * alone:
        trials = int(_clamped(alone * env_cpus / STEPS_FOR_BREADTH, 1, trials))
    workers = copies = env_cpus // trials if pooled > 1.3 * alone else 1
    if found.waits:
        trials, copies = 1, env.most_copies(cpus)
        workers = copies if found.not_in_threads else 1
    steps = seconds / (sampling / copies + epochs * epoch)

    shared: Config = {"metrics_num_episodes_for_smoothing": 20} | _of_agents(env)
    has_few_steps = steps < STEPS_FOR_PPO and sampling > max(epochs * epoch, LEAST_REPLAYED_SECONDS)
    is_slow = sampling > SLOW_SECONDS and sampling / copies > 2 * LEAST_REPLAYED_SECONDS
    if (has_few_steps or is_slow) and not has_images and (algorithm := replay.algorithm_for(env)):
        return _with_replay(algorithm, env, seconds, cpus, is_warm, shared)

    # Many envs make a batch varied, but each must still get through some episodes.
    envs = _power_of_two(steps / 50 / (env.episode_steps or 1000) / workers, 1, max(1, ENVS // workers))
    batch = _power_of_two(steps / 300, 256, 1024 if has_images else 16_384)
    if found.waits and not found.is_vector:
        envs = copies // workers
    elif found.conflict and not found.is_vector:
        envs = 1
    config: Config = shared | {
        "num_workers": workers,
        "num_envs_per_worker": envs,
        "observation_filter": "MeanStdFilter",
        "observation_clip": 10,
        "gamma": 0.99,
        "train_batch_size": batch,
        "sgd_minibatch_size": _power_of_two(agents * batch / 32, 64, min(batch, 512)),
        "num_sgd_iter": epochs,
        "lr": 3e-4 if is_warm or has_images else 1e-3,
        "lambda": 0.9,
        "entropy_coeff": 0.01 if any(shape.choices for shape in shapes) and not is_warm else 0.001,
        "clip_param": 0.2,
        "kl_coeff": 0,
        "vf_loss_coeff": 0.5,
        "adam_epsilon": 1e-5,
        "model": {"fcnet_hiddens": [width] * 2, "initializer": "orthogonal", "free_log_std": True},
    }
    # ReLU fits thresholds and limits far better, but may stop exploring before it has found a rare reward.
    has_tanh_rival = trials > 1 and not (is_warm or has_images or "self_play" in config)
    config["model"]["fcnet_activation"] = "relu" if has_tanh_rival or is_warm else "tanh"
    reason = f"the budget holds about {float(f'{steps:.2g}'):,.0f} steps"
    return Start("PPO", config, trials, steps, reason, has_tanh_rival, evaluators=copies)


def _of_agents(env: Survey) -> Config:
    if len({repr(spaces) for spaces in env.cast.spaces.values()}) > 1:
        return {"policy_mapping_fn": "agent_id"}
    return {"self_play": {}} if env.is_zero_sum else {}


def _with_replay(algorithm: DQN | SAC, env: Survey, seconds: float, cpus: int, is_warm: bool, shared: Config) -> Start:
    pace = replay.pace_for(env, algorithm, cpus)
    steps, workers = seconds / pace.step_seconds, pace.copies if env.findings.not_in_threads else 1
    config = replay.config_for(algorithm, pace, Job(int(steps), workers, is_warm)) | shared | {"num_workers": workers}
    reason = (
        f"the budget holds only about {float(f'{steps:.2g}'):,.0f} steps, so each is replayed. A step takes "
        f"{1000 * env.step_seconds:,.1f} ms and an update {1000 * env.update_seconds:,.1f} ms, so with "
        f"{pace.copies} {'copy' if pace.copies == 1 else 'copies'} of the env, updates_per_step is "
        f"{pace.updates_per_step:g}"
    )
    return Start(type(algorithm).__name__, config, 1, steps, reason, evaluators=env.most_copies(cpus))


FADING = "lr", "actor_lr", "critic_lr", "entropy_coeff"  # these fall to nearly 0 as the budget is used
STEERED = (*FADING, "gamma", "lambda", "clip_param")
TANH_TRIAL = 1  # if there is one, it trains apart at first


def _scaled(key: str, factor: float, least: float, most: float) -> Callable[[Config], Config]:
    return lambda values: {key: _clamped(values[key] * factor, least, most)}


def _horizon(key: str, factor: float, least: float, most: float) -> Callable[[Config], Config]:
    return lambda values: {key: round(_clamped(1 - (1 - values[key]) / factor, least, most), 4)}


# What a rival changes in the leader's values, in turn. None lowers the exploration, which would always win at first.
VARIATIONS = (
    _horizon("lambda", 1 / 2, 0.6, 0.98),
    _scaled("lr", 2, 1e-4, 4e-3),
    _horizon("gamma", 1 / 3, 0.9, 0.999),
    _horizon("gamma", 3, 0.9, 0.999),
    _scaled("lr", 1 / 2, 1e-4, 4e-3),
    _horizon("lambda", 2, 0.6, 0.98),
    _scaled("entropy_coeff", 3, 1e-4, 0.03),
)


def varied(values: Config, variation: int, mean_duration: float) -> Config:
    """`values` with one of the `VARIATIONS`, which take gamma to be the discount of a step."""
    of_step = round(values["gamma"] ** mean_duration, 4)
    changes = VARIATIONS[variation](values | {"gamma": of_step})
    if (discount := changes.pop("gamma", of_step)) != of_step:
        changes["gamma"] = gamma_for(discount, mean_duration)
    return values | changes


def first_points(start: Start, first: Config) -> list[Config]:
    """What each trial begins with. `first` has the first trial's values."""
    if not start.has_tanh_rival:
        return [first, *(varied(first, number, start.mean_duration) for number in range(start.trials - 1))]
    first = first | {"model": start.config["model"]}
    tanh = first | {"model": first["model"] | {"fcnet_activation": "tanh"}}
    return [first, tanh, *(varied(first, number, start.mean_duration) for number in range(start.trials - 2))]
