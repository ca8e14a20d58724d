"""SAC, under RLlib's names."""

from collections.abc import Iterator

from covey.common.nested import Config
from covey.compat.ray import ray_names
from covey.compat.ray.rllib import replay_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms import sac
from covey.trials.configs import shared_with_critics

__all__ = ["DEFAULT_CONFIG", "SAC", "SACConfig", "SACTorchPolicy", "SACTrainer"]

_DEFAULTS = sac.SAC.defaults  # the name `sac` is lost once a script imports Ray's `sac.sac`


def _translate(given: Config) -> Iterator[str]:
    """`model` holds for the policy and the critics, where their own dicts say nothing. A custom one is the policy."""
    shared = shared_with_critics(given["model"])
    given["model"] |= given.pop("policy_model_config")
    given["q_model_config"] = shared | given["q_model_config"]
    return replay_options.translate(_DEFAULTS, given)


OPTIONS = OptionTable(
    sac.SAC,
    {
        "training": {
            **replay_options.TRAINING,
            **dict.fromkeys(("twin_q", "initial_alpha", "target_entropy", "use_huber", "huber_threshold"), ()),
            **dict.fromkeys(("critic_batch_norm", "policy_delay"), ()),
            "policy_model_config": ("policy_model",),
            "q_model_config": ("Q_model",),
            "optimization": ("optimization_config",),
        },
        "exploration": {"exploration_config": ()},
        "offline_data": replay_options.OFFLINE_DATA,
    },
    {
        **replay_options.NESTED,
        "actor_lr": "optimization/actor_learning_rate",
        "critic_lr": "optimization/critic_learning_rate",
        "alpha_lr": "optimization/entropy_learning_rate",
    },
    (
        *replay_options.INERT,
        Unsupported({"lr": None, "lr_schedule": None}, "the learning rates are actor_lr, critic_lr and alpha_lr"),
        Unsupported({"use_state_preprocessor": -1}, "each network has its own convolutions"),
    ),
    (
        *replay_options.REFUSED,
        Unsupported(
            {"_deterministic_loss": False, "_use_beta_distribution": False}, "the policy is a squashed Gaussian"
        ),
    ),
    replay_options.shown_defaults(_DEFAULTS) | {"policy_model_config": {}, "q_model_config": {}},
    _translate,
    ("twin_q", "critic_batch_norm", "policy_model_config", "q_model_config"),
    {
        **replay_options.NEW_STATISTICS,
        "actor_loss": ("actor_loss", "policy_loss"),
        "first_critic_loss": ("qf_loss",),
        "twin_critic_loss": ("qf_twin_loss",),
        "mean_log_probability": ("logps",),
    },
)


class SACConfig(AlgorithmConfig):
    _algorithm_name = "SAC"


class SAC(Algorithm):
    """Learns a stochastic policy and its critics from a replay buffer."""

    _algorithm_name = "SAC"


SACTrainer = SAC
SACTorchPolicy = built_in("SAC", "SACTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
