"""APPO, under RLlib's names."""

import dataclasses

from covey.compat.ray import ray_names
from covey.compat.ray.rllib import gradient_options
from covey.compat.ray.rllib.algorithms import impala
from covey.compat.ray.rllib.policy.policy import built_in
from covey.rl.algorithms.impala import APPO as SPEC

__all__ = ["APPO", "DEFAULT_CONFIG", "APPOConfig", "APPOTorchPolicy", "APPOTrainer"]

_OF_TARGET = {
    "target_network_update_freq": ("target_update_frequency",),
    **dict.fromkeys(("tau", "target_worker_clipping"), ()),
    **dict.fromkeys(("circular_buffer_num_batches", "circular_buffer_iterations_per_batch"), ()),
}
OPTIONS = dataclasses.replace(
    impala.OPTIONS,
    spec=SPEC,
    supported={"training": {**impala.TRAINING, **gradient_options.CLIPPING, **_OF_TARGET}},
    new_statistics=gradient_options.NEW_STATISTICS,
)


class APPOConfig(impala.IMPALAConfig):
    _algorithm_name = "APPO"


class APPO(impala.IMPALA):
    """IMPALA with PPO's clipped ratio."""

    _algorithm_name = "APPO"


APPOTrainer = APPO
APPOTorchPolicy = built_in("APPO", "APPOTorchPolicy")
DEFAULT_CONFIG = OPTIONS.old_defaults()

__getattr__ = ray_names.fallback(__name__)
