"""Ray's path for these names."""

from covey import ray_names
from covey.envs.source import EnvContext

__all__ = ["EnvContext"]

__getattr__ = ray_names.fallback(__name__)
