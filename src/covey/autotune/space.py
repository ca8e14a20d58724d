"""The settings that `covey.auto` starts from and tries. They follow from spaces and costs, and from nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from covey.autotune.survey import Survey
from covey.common.nested import Config
from covey.envs.actions import action_shape, continuous_spread
from covey.envs.images import images_in
from covey.envs.spaces import value_count
from covey.rl.data.discounts import gamma_for
from covey.rl.settings import Settings

MOST_TRIALS, ENVS = 8, 16
STEPS_FOR_BREADTH = 1_000_000  # that each trial must get, before a slow env's CPUs are parted among several
STEPS_FOR_PPO = 150_000  # with fewer, replay makes more of each
# Guesses, which size the first round.
STEP_SECONDS, AGENT_SECONDS, EPOCH_SECONDS, UPDATE_SECONDS, WEIGHT_SECONDS = 3e-6, 15e-6, 1.2e-6, 1e-3, 2.5e-10


@dataclass(frozen=True)
class Start:
    algorithm: str
    config: Config
    trials: int  # that train side by side
    steps: float  # that each is expected to take
    reason: str
    has_tanh_rival: bool = False
    mean_duration: float = 1.0  # of a step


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
    alone, pooled = (seconds / (sampling / share + epochs * epoch) for share in (1, cpus))
    trials = min(cpus, MOST_TRIALS)
    if pooled > 1.3 * alone:
        trials = int(_clamped(alone * cpus / STEPS_FOR_BREADTH, 1, trials))
    workers = cpus // trials if pooled > 1.3 * alone else 1
    steps = seconds / (sampling / workers + epochs * epoch)

    shared: Config = {"num_workers": workers, "observation_filter": "MeanStdFilter", "observation_clip": 10}
    shared |= {"gamma": 0.99, "metrics_num_episodes_for_smoothing": 20} | _of_agents(env)
    is_bounded = all(not math.isnan(continuous_spread(acted, True).sum()) for _, acted in spaces)
    algorithm = "PPO"
    if steps < STEPS_FOR_PPO and sampling > max(epochs * epoch, UPDATE_SECONDS / 2) and spaces and not has_images:
        if all(shape.width == len(shape.choices) == 1 for shape in shapes):
            algorithm = "DQN"
        elif is_bounded and not any(shape.choices for shape in shapes):
            algorithm = "TD3" if is_warm else "SAC"  # SAC's entropy would pull a good start apart
    if algorithm != "PPO":
        rate = _clamped(sampling / workers / UPDATE_SECONDS / agents * (4 if algorithm == "DQN" else 1), 0.25, 2)
        steps = seconds / (sampling / workers + rate * agents * UPDATE_SECONDS / (4 if algorithm == "DQN" else 1))
        reason = f"the budget holds only about {steps:,.0f} steps, so each is replayed"
        return Start(algorithm, shared | _with_replay(algorithm, steps, rate, width, is_warm), 1, steps, reason)

    # Many envs make a batch varied, but each must still get through some episodes.
    envs = _power_of_two(steps / 50 / (env.episode_steps or 1000) / workers, 1, max(1, ENVS // workers))
    batch = _power_of_two(steps / 300, 256, 1024 if has_images else 16_384)
    config: Config = shared | {
        "num_envs_per_worker": envs if env.shares_process or env.is_vector else 1,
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
    return Start("PPO", config, trials, steps, reason, has_tanh_rival)


def _of_agents(env: Survey) -> Config:
    if len({repr(spaces) for spaces in env.cast.spaces.values()}) > 1:
        return {"policy_mapping_fn": "agent_id"}
    return {"self_play": {}} if env.is_zero_sum else {}


def _with_replay(algorithm: str, steps: float, rate: float, width: int, is_warm: bool) -> Config:
    first_steps, layers = int(_clamped(steps / 20, 50, 2000)), [2 * width] * 2
    config: Config = {
        "train_batch_size": 128,
        "updates_per_step": round(rate, 2),
        "rollout_fragment_length": 8,
        "n_step": 3,
        "num_steps_sampled_before_learning_starts": first_steps,
        "replay_buffer_config": {"capacity": int(_clamped(10 * steps, 10_000, 1e6)), "prioritized_replay": False},
    }
    model = {"fcnet_hiddens": layers, "fcnet_activation": "relu"}
    if algorithm == "DQN":
        exploring = (
            {} if is_warm else {"exploration_config": {"epsilon_timesteps": int(steps / 5), "final_epsilon": 0.05}}
        )
        return (
            config
            | exploring
            | {"lr": 1e-3, "model": model, "hiddens": [], "target_network_update_freq": 0, "tau": 0.02}
        )
    config |= {"actor_lr": 3e-4 if is_warm else 1e-3, "critic_lr": 1e-3, "tau": 0.02, "use_huber": False, "gamma": 0.98}
    if algorithm == "TD3":
        return config | {"actor_hiddens": layers, "critic_hiddens": layers}
    return config | {"model": model, "alpha_lr": 3e-3, "exploration_config": {"random_timesteps": first_steps}}


FADING = "lr", "actor_lr", "entropy_coeff"  # these fall to nearly 0 as the budget is used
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
