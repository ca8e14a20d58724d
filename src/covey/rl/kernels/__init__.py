"""The compiled code around networks: acting, replay and returns. Importing this file loads no Numba."""

ACTING, ENV_STEPS, ROUNDS, SEQUENCES = (f"{__name__}.{name}" for name in ("acting", "env_steps", "rounds", "sequences"))
