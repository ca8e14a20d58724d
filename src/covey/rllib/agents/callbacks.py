"""Ray's path for these names."""

from covey.rllib.callbacks.callbacks import DefaultCallbacks, MultiCallbacks

__all__ = ["DefaultCallbacks", "MultiCallbacks"]
