"""Where a CompiledEnv stops being Python. Importing this loads no Numba."""

from covey.array.cpu.kernel_cache import ensure_compiled
from covey.envs.adapter import BaseAdapter
from covey.rl.kernels import ACTING


def compile_if_asked(env: BaseAdapter) -> None:
    if env.is_compiled:
        ensure_compiled(ACTING)
        from covey.rl.env_compiler import compile_env

        compile_env(env.unwrapped)
