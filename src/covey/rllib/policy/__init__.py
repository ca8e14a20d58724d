"""Ray's path for these names."""

from covey.rllib.policy.policy import Policy

__all__ = ["Policy"]
