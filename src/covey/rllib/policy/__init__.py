"""Ray's path for these names."""

from covey.rllib.policy.policy import Policy, PolicySpec

__all__ = ["Policy", "PolicySpec"]
