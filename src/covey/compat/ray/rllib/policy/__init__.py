"""Ray's path for these names."""

from covey.compat.ray import ray_names
from covey.compat.ray.rllib.policy.policy import Policy, PolicySpec

__all__ = ["Policy", "PolicySpec"]

__getattr__ = ray_names.fallback(__name__)
