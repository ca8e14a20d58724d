"""IMPALA, under RLlib's names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import gradient_options
from covey.compat.ray.rllib.algorithm import Algorithm
from covey.compat.ray.rllib.config import AlgorithmConfig
from covey.compat.ray.rllib.option_table import OptionTable
from covey.compat.ray.rllib.options import Unsupported
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms import impala

__all__ = ["DEFAULT_CONFIG", "IMPALA", "IMPALAConfig", "Impala", "ImpalaConfig", "ImpalaTorchPolicy", "ImpalaTrainer"]

TRAINING = {
    **gradient_options.ON_POLICY,
    **gradient_options.EPOCHS,
    **dict.fromkeys(("vtrace", "vtrace_clip_rho_threshold", "vtrace_clip_pg_rho_threshold"), ()),
    "max_lag_kl": (),
}
OPTIONS = OptionTable(
    impala.IMPALA,
    {"training": TRAINING},
    inert=(
        gradient_options.QUEUES,
        Unsupported({"vtrace_drop_last_ts": True}, "a fragment's last step bootstraps from the observation after it"),
        Unsupported({"shuffle_batch_per_epoch": False}, "rows are shuffled whenever there are minibatches"),
        Unsupported(
            {"decay": 0.99, "momentum": 0.0, "epsilon": 0.1, "replay_buffer_num_slots": 0, "_lr_vf": 0.0005},
            "it belongs to an option that is not in use",
        ),
    ),
    refused=(
        gradient_options.OTHER_EXPLORATION,
        Unsupported({"opt_type": "adam", "_separate_vf_optimizer": False}, "all weights share one Adam optimiser"),
        Unsupported({"replay_proportion": 0.0}, "old batches are not replayed; raise num_sgd_iter"),
        Unsupported({"after_train_step": None}, "use the callback on_train_result"),
    ),
    new_statistics={
        **gradient_options.NEW_STATISTICS,
        "policy_loss": ("policy_loss", "pi_loss", "mean_pi_loss"),
        "vf_loss": ("vf_loss", "mean_vf_loss"),
    },
)


class IMPALAConfig(AlgorithmConfig):
    _algorithm_name = "IMPALA"


class IMPALA(Algorithm):
    """Learns while its workers sample, and corrects for their lag with V-trace."""

    _algorithm_name = "IMPALA"


Impala = ImpalaTrainer = IMPALA
ImpalaConfig = IMPALAConfig
ImpalaTorchPolicy = built_in("IMPALA", "ImpalaTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
