"""Running commands and scripts in the test's own process, which spares starting Python."""

import contextlib
import importlib
import io
import os
import runpy
import sys
import textwrap
from pathlib import Path

import pytest

import covey
from covey.cli.main import main
from covey.common import notices, user_modules
from covey.envs import probe, registry
from covey.placement import machine
from covey.rllib.models import catalog
from covey.store import remote
from covey.trials import stored_code
from covey.tune import registry as tune_registry

TESTS = Path(__file__).parent


@contextlib.contextmanager
def _as_a_new_process():
    """Hide what earlier code has registered or been told, and afterwards forget what the block adds to that.

    The modules that the block imports from the current folder are forgotten too.
    """
    folder, modules = Path.cwd(), set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "creators", {})
        patch.setattr(catalog, "_registered", {})
        patch.setattr(tune_registry, "_trainables", {})
        patch.setattr(stored_code, "vouched_for", {"__main__"})
        patch.setattr(user_modules, "_offered", [])
        patch.setattr(remote, "_known", {})
        patch.setattr(notices, "_printed", set())
        patch.setattr(probe, "_has_met_conflict", False)
        patch.setattr(machine, "overrides", machine.overrides)
        patch.setattr(sys, "path", list(sys.path))
        try:
            yield
        finally:
            _forget_modules(set(sys.modules) - modules, folder)


def _forget_modules(names, folder):
    for name in names:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")  # some modules make up any attribute
        if isinstance(file, str) and file.startswith(str(folder)):
            del sys.modules[name]


@contextlib.contextmanager
def working_in(folder, local_mode=False):
    """The surroundings of every test: results go to `folder`, and two CPUs are assumed whatever the machine has.

    A fixture that several tests share runs outside those of any test, so it enters this itself.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COVEY_STORAGE_PATH", str(folder / "results"))
        patch.setenv("PYTHONPATH", os.pathsep.join([str(TESTS), str(folder)]))
        patch.chdir(folder)
        # No test can tell whether data has reached the disk, and waiting for that leaves a core idle.
        patch.setattr(os, "fsync", lambda descriptor: None)
        with _as_a_new_process():
            covey.init(num_cpus=2, num_gpus=0, local_mode=local_mode)
            try:
                yield folder
            finally:
                covey.shutdown()


def _output_of(program, arguments, code):
    printed = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="\n", write_through=True)
    status = 0
    with pytest.MonkeyPatch.context() as patch, _as_a_new_process():
        patch.setattr(sys, "argv", [str(argument) for argument in arguments])
        patch.setattr(sys, "stdout", printed)
        patch.setattr(sys, "stderr", printed)
        patch.chdir(Path.cwd())
        # A real process would find the test's folder through PYTHONPATH.
        sys.path += os.environ.get("PYTHONPATH", "").split(os.pathsep)
        importlib.invalidate_caches()
        try:
            program()
        except SystemExit as leaving:
            status = leaving.code or 0
    output = printed.buffer.getvalue().decode()
    assert status == code, output
    return output


def invoke(*arguments, code=0):
    """Run `covey ARGUMENTS`, check its exit status, and return all that it printed.

    With the `local_mode` fixture its trials run in this process too. Unlike a new process, it sees the modules that
    the test has imported. `covey run` replaces its process, so it needs `support.command`.
    """
    assert arguments[:1] != ("run",), "covey run needs a process of its own"
    main_module = vars(sys.modules["__main__"])
    names_in_main = set(main_module)
    try:
        output = _output_of(main, ["covey", *arguments], code)
    finally:
        for name in set(main_module) - names_in_main:  # --import puts a script's classes there
            del main_module[name]
    assert "src/covey" not in output.replace("\\", "/"), output
    return output


def execute(source, *arguments, code=0):
    """Run `source` as the main script, check its exit status, and return all that it printed."""
    file = Path("script.py").absolute()
    file.write_text(textwrap.dedent(source), encoding="utf-8")
    return _output_of(lambda: runpy.run_path(str(file), run_name="__main__"), [file, *arguments], code)
