"""Ray's interface: Tune, RLlib, AIR and Train, the table of Ray's names, and `covey scan`."""

from covey.compat.ray import public_paths

public_paths.install()
