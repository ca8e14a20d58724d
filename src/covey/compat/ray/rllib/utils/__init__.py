"""One of Ray's module paths."""

from covey.compat.ray import ray_names

__getattr__ = ray_names.fallback(__name__)
