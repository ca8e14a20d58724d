"""Ray's path for these names."""

from covey import ray_names
from covey.rllib.callbacks.callbacks import DefaultCallbacks, MultiCallbacks

__all__ = ["DefaultCallbacks", "MultiCallbacks"]

__getattr__ = ray_names.fallback(__name__)
