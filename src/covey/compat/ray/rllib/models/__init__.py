"""RLlib's classes for models, and the adapters that make covey's modules of them."""

from covey.compat.ray import ray_names

__getattr__ = ray_names.fallback(__name__)
