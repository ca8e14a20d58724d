"""The algorithms, under RLlib's names."""

from covey.compat.ray import ray_names

__getattr__ = ray_names.fallback(__name__)
