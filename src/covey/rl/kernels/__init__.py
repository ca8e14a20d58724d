"""The compiled code around networks: acting, replay and returns. Importing this file loads no Numba."""

ACTING, ENV_STEPS, ROUNDS = (f"{__name__}.{name}" for name in ("acting", "env_steps", "rounds"))
GOALS, LOGS, SEQUENCES = (f"{__name__}.{name}" for name in ("goals", "logs", "sequences"))  # compiled when needed
