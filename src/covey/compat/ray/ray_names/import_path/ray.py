"""What `import ray` finds under `covey run`."""

from covey.compat.ray.ray_names import redirect

redirect.install()
