"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.policy.policy import Policy, PolicySpec

__all__ = ["Policy", "PolicySpec"]

__getattr__ = ray_names.fallback(__name__)
