"""Ray's path for these names."""

from covey.envs.source import EnvContext

__all__ = ["EnvContext"]
