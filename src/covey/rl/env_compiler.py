"""Compiling a CompiledEnv's functions, once for each version of them."""

import contextlib
import functools
import hashlib
import inspect
import pickle
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import compiler, serialize, sigutils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import builtin_registry

from covey.array.cpu.calls import Call
from covey.array.cpu.kernel_cache import cache_folder
from covey.common.errors import CoveyError, EnvError
from covey.envs.compiled.env import RETURNS, CompiledEnv, Core
from covey.envs.compiled.functions import Copies, at_line, is_library
from covey.rl.env_checks.pipeline import CheckingCompiler

MOST_REASON_LINES = 3
_loaded: dict[str, tuple[list[Any], Copies]] = {}  # the copies keep alive what a key knows only by its id


def _jit(function: Any, options: dict[str, Any]) -> Any:
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(boundscheck=True, pipeline_class=CheckingCompiler, **wrappers, **options)(function)


def compile_env(env: CompiledEnv) -> None:
    env._core.set_compiler(_calls)
    env._core.calls()


def _calls(core: Core) -> tuple[Call, Call]:
    of_reset = core.state, core.parameters, core.rng, core.observation.array
    of_step = core.state, core.action.array, *of_reset[1:], core.outcome
    signatures = [tuple(map(_type_of, arguments)) for arguments in (of_reset, of_step)]
    copies = Copies(_jit)
    reset, step = map(copies.of, core.functions.values())
    recorded = copies.of(_recording(step, core.action.is_one_number))
    copies.note(list(map(str, signatures[1])), core.parameters._fields, core.action.is_one_number)
    copies.note(cpu_target.target_context.codegen().magic_tuple(), np.__version__, numba.config.BOUNDSCHECK)
    copies.note(_compiler_digest())
    for overload in _foreign_overloads():
        copies.note_opaque(overload)
    key = copies.digest[:24]
    if key not in _loaded:
        for function in copies.functions:  # or the linker could take another version's code for theirs
            function.__qualname__ = f"{function.__name__}_{key}"
        compile_now = functools.partial(_compiled, core, copies, reset, step, recorded, signatures)
        results = compile_now() if copies.opaque else _cached(key, compile_now)
        _loaded[key] = results, copies
    compiled_reset, compiled_step = _loaded[key][0]
    return Call.of_compiled(compiled_reset, of_reset), Call.of_compiled(compiled_step, of_step)


@functools.cache
def _compiler_digest() -> str:
    """Of the files that decide what code an env's functions become."""
    here = Path(__file__)
    files = [here, *sorted(here.with_name("env_checks").glob("*.py")), Path(inspect.getfile(Copies))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _foreign_overloads() -> list[Any]:
    """What others have taught Numba with @overload and its kin. It can change what any library call compiles to."""
    found = []
    for template in (*builtin_registry.functions, *builtin_registry.attributes):
        overload = getattr(template, "_overload_func", None)
        home = getattr(overload, "__module__", None) or "numba"  # those that Numba generates have no module
        if home.partition(".")[0] in ("numba", "covey"):
            continue
        is_for_users_function = inspect.isfunction(template.key) and not is_library(template.key.__module__)
        if not is_for_users_function:  # of those, the Python body is compiled instead
            found.append(overload)
    return found


def _type_of(value: Any) -> Any:
    return numba.typeof(value[0] if isinstance(value, np.ndarray) and value.dtype.names is not None else value)


def _recording(step: Any, is_one_number: bool) -> Callable[..., None]:
    def record(state: Any, action: Any, parameters: Any, rng: Any, observation: Any, outcome: Any) -> None:
        outcome[0], outcome[1], outcome[2] = step(state, action, parameters, rng, observation)

    def record_one(state: Any, action: Any, parameters: Any, rng: Any, observation: Any, outcome: Any) -> None:
        outcome[0], outcome[1], outcome[2] = step(state, action[0], parameters, rng, observation)

    return record_one if is_one_number else record


def _compiled(
    core: Core, copies: Copies, reset: Any, step: Any, recorded: Any, signatures: list[tuple[Any, ...]]
) -> list[Any]:
    state, action, *others, _ = signatures[1]
    compile_one = functools.partial(_compile_one, copies)
    for helper, declared in copies.with_signatures:
        for signature in declared:
            compile_one(helper, signature)
        helper.disable_compile()
    of_reset = compile_one(reset, signatures[0])
    returned = compile_one(
        step, (state, action.dtype if core.action.is_one_number else action, *others)
    ).signature.return_type
    is_triple = isinstance(returned, types.BaseTuple) and len(returned) == 3
    is_right = {
        "reset": of_reset.signature.return_type == types.none,
        "step": is_triple and all(isinstance(one, types.Float | types.Integer | types.Boolean) for one in returned),
    }
    for role, function in (("reset", reset), ("step", step)):
        if not is_right[role]:
            code = function.py_func.__code__
            raise EnvError(f"A CompiledEnv's {role} {RETURNS[role]}.{at_line(code.co_filename, code.co_firstlineno)}")
    return [of_reset, compile_one(recorded, signatures[1])]


def _compile_one(copies: Copies, function: Any, signature: Any) -> Any:
    try:
        function.compile(signature)
    except CoveyError:
        raise
    except KeyError as error:  # which is all that Numba says of a field that does not exist
        raise EnvError(f"There is no field {error}. Declare it in `state`.{copies.where_used(error.args[0])}") from None
    except Exception as error:  # not all that Numba raises is of its own classes
        raise EnvError(_shortened(re.sub(r"\x1b\[\d+m", "", str(error)), function.py_func.__code__)) from None
    arguments, _ = sigutils.normalize_signature(signature)
    return function.overloads[arguments]._replace(type_annotation=None, entry_point=function)  # which owns its code


def _shortened(report: str, code: Any) -> str:
    """Numba's report goes from the innermost call outwards, and lists every overload that it has tried."""
    places = [(file, int(line)) for file, line in re.findall(r'File "(.+)", line (\d+)', report)]
    own = (place for place in places if not Path(place[0]).resolve().is_relative_to(Path(numba.__path__[0]).resolve()))
    lines = [line.strip() for line in report.splitlines() if line.strip() and not line.startswith("Failed in")]
    ends = (at for at, line in enumerate(lines) if line.startswith(("File ", "During", "There are", "Raised", "Numba")))
    reason = " ".join(lines[: min(next(ends, MOST_REASON_LINES), MOST_REASON_LINES) or 1])
    reason = re.sub(r"Function\(<(?:built-in )?\w+ (\w+)[^>]*>\)", r"\1", reason)
    reason = re.sub(r"Record\(.*?;\d+;(True|False)\)", "the record", reason)
    return (
        f"{code.co_name}() cannot be compiled: {reason[:400]}"
        f"{at_line(*next(own, (code.co_filename, code.co_firstlineno)))}\n"
        "It may use numbers, NumPy arrays, tuples, loops, math, and functions that do the same."
    )


def _cached(key: str, compile_now: Callable[[], list[Any]]) -> list[Any]:
    """Numba's own cache notices no change in a helper or a constant."""
    path, context = cache_folder() / f"env-{key}.nbc", cpu_target.target_context
    context.refresh()
    try:
        return [compiler.CompileResult._rebuild(context, *parts) for parts in pickle.loads(path.read_bytes())]
    except Exception:  # unpickling a damaged file can raise anything
        results = compile_now()
    if not any(result.library.has_dynamic_globals for result in results):  # such as a large global array's address
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(serialize.dumps([result._reduce() for result in results]))
        with contextlib.suppress(PermissionError):  # on Windows, while another process reads its own copy
            Path(file.name).replace(path)
    return results
