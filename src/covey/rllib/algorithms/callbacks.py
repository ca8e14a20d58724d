"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.callbacks.callbacks import DefaultCallbacks, MultiCallbacks, make_multi_callbacks

__all__ = ["DefaultCallbacks", "MultiCallbacks", "make_multi_callbacks"]

__getattr__ = ray_names.fallback(__name__)
