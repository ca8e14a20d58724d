"""Where a CompiledEnv stops being Python. Importing this loads no Numba."""

from covey.envs.adapter import BaseAdapter
from covey.rl.kernel_cache import ensure_compiled


def compile_if_asked(env: BaseAdapter) -> None:
    if env.is_compiled:
        ensure_compiled()
        from covey.rl.env_compiler import compile_env

        compile_env(env.unwrapped)
