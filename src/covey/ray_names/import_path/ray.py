"""What `import ray` finds under `covey run`."""

from covey.ray_names import redirect

redirect.install()
