"""The covey command."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from in_process import invoke
from support import ROOT, TESTS, command, python, rows_of, write

from covey.array.cpu.kernel_cache import cache_folder

TWO = """
    first:
      run: PPO
      env: Mine
      stop: {training_iteration: 2}
      config: &small
        train_batch_size: 128
        num_sgd_iter: 1
        lr: {grid_search: [1e-4, 1e-3]}
    second:
      run: PPO
      env: toy_envs.Toy
      stop: {timesteps_total: 1e2}
      config:
        <<: *small
        lr: 1e-3
        env_config: {length: 7}
"""
MODULE = """
    import covey, toy_envs
    covey.register_env("Mine", toy_envs.Sign)
"""


def test_plan_tune_status_eval_and_resume(local_mode):
    write("two.yaml", TWO), write("code/my_envs.py", MODULE)
    flags = "--import", "code/my_envs.py", "--storage-path", "mes résultats"
    assert invoke("plan", "two.yaml", *flags).count("Plan for PPO") == 2
    assert not Path("mes résultats").exists()

    output = invoke("tune", "two.yaml", *flags)
    assert "first: 2 finished" in output
    assert "second: 1 finished" in output
    assert "training_iteration >= 2" in invoke("status", "mes résultats/first")

    (second,) = Path("mes résultats/second").glob("PPO*")
    assert "pass --import toy_envs" in command("eval", second, code=1)  # this process has imported it
    assert "mean 7 " in invoke("eval", second, "--import", "toy_envs", "--episodes", "3")
    assert "mean 2 " in invoke("eval", second, "--env", "toy_envs.Toy", "--env-config", "length=2")

    assert "The stored config names 'Mine'" in invoke("resume", "mes résultats/first", code=1)
    invoke("resume", "mes résultats/first", "--import", "code/my_envs.py", "--stop", "training_iteration=3")
    invoke("resume", "mes résultats/first", "--env", "toy_envs.Sign", "--stop", "training_iteration=4")
    assert [len(rows_of(trial)) for trial in Path("mes résultats/first").glob("PPO*")] == [4, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "missing.yaml"], "missing.yaml: No such file"),
        (["tune", "two.yaml"], "two.yaml, line 2: No env is called 'Mine'"),
        (["plan", "gpu.yaml", "--num-gpus", "0"], "needs 1 GPU (num_gpus=1)"),
        (["tune", "gpu.yaml", "--num-gpus", "1", "--storage-path", "two.yaml"], "Cannot store results in"),
        (["tune", "two.yaml", "--import", "nothing"], "--import nothing: it is not found"),
        (["tune", "two.yaml", "--stop", "5"], "--stop takes KEY=VALUE"),
        (["eval", "."], "is not a checkpoint"),
        (["resume", "."], "is not an experiment's folder"),
        (
            ["check", "toy_envs.Masked", "--env-config", "empty_at=2"],
            "step 2 of episode 1: the action mask allows no action",
        ),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message, local_mode):
    write("two.yaml", TWO), write("gpu.yaml", "a: {run: PPO, env: CartPole-v1, config: {num_gpus: 1}}")
    output = invoke(*arguments, code=1)
    assert message in output
    assert "Traceback" not in output


def test_check_reports_an_env_that_hangs():
    output = invoke("check", "toy_envs.Faulty", "--env-config", "how=hang", "--timeout", "0.5", code=1)
    assert "outlasted sample_timeout_s" in output
    assert "Traceback" not in output


def test_a_failed_trial_shows_the_users_traceback_and_the_exit_is_not_zero(local_mode):
    write("bad.yaml", "a: {run: PPO, env: toy_envs.Faulty, config: {env_config: {how: raise, episode: 1}}}")
    output = invoke("tune", "bad.yaml", code=1)
    assert 'raise RuntimeError("the simulator fell over")' in output


def test_check_describes_an_env(local_mode):
    output = invoke("check", "toy_envs.Masked", "--env-config", "length=4")
    assert "Discrete(5, start=10), under an action mask" in output
    assert "as 7 inputs" in output
    assert "mean 4.0 steps, from 4 to 4" in output
    assert 1.6 < float(re.search(r"Return +mean ([\d.]+)", output)[1]) < 2.4
    assert "microseconds" in output
    assert not Path("masked-action").exists()
    assert "disturbed the first" in invoke("check", "toy_envs.ModuleState")
    assert "No episode ended" in invoke("check", "toy_envs.Toy", "--env-config", "length=null", "--seconds", "0.1")
    assert "outside its declared bounds" in invoke("check", write("wide.py", WIDE).replace(".py", ".Wide"))


WIDE = """
    import toy_envs
    class Wide(toy_envs.Toy):
        def observe(self):
            return 2 * super().observe()
"""


@pytest.fixture
def environ(tmp_path):
    """For a Python that imports covey from a newly built wheel, which is unpacked in site/."""
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), "site", "zip")
    variables = os.environ | {
        "PYTHONPATH": "site",
        "PYTHONDONTWRITEBYTECODE": "1",
        "COVEY_CACHE_DIR": str(tmp_path / "cache"),
    }
    assert str(tmp_path) in python("-c", "import covey; print(covey.__file__)", env=variables)
    return variables


def files_in(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {path for path in paths if "__pycache__" not in path.parts and not path.name.startswith(".")}


def test_a_built_wheel_holds_every_file_and_plans_outside_the_checkout(environ):
    assert files_in(Path("site/covey")) == files_in(ROOT / "src/covey")
    assert "Plan for PPO" in python("-m", "covey", "plan", ROOT / "examples/cartpole_grid.yaml", env=environ)


def test_a_new_process_reads_its_kernels_from_the_cache():
    def stamps():
        return {path: path.stat().st_mtime_ns for path in cache_folder().glob("*/*.nbc")}

    before = stamps()
    output = python("-c", "import sys, support; support.tiny().build().train(); print(*sys.modules)")
    assert "Compiling" not in output
    assert not {"numba.np.arraymath", "scipy.linalg"} & set(output.split()), "only a compilation needs these"
    assert before
    assert stamps() == before


@pytest.mark.thorough
def test_a_built_wheel_compiles_once_and_writes_nothing_into_its_install(environ):
    before = sorted(Path("site").rglob("*"))
    tune = "-m", "covey", "tune", ROOT / "examples/cartpole_grid.yaml", "--stop", "training_iteration=1"
    first = python(*tune, env=environ)
    compiled = {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.nbc")}
    second = python(*tune, env=environ)
    assert (first.count("Compiling covey's kernels"), second.count("Compiling")) == (1, 0)
    assert "4 finished" in second
    assert compiled
    assert compiled == {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.nbc")}
    assert sorted(Path("site").rglob("*")) == before


def test_importing_covey_loads_nothing_heavy():
    loaded = python("-c", "import sys; from covey import PPOConfig, tune; print(*sys.modules)").split()
    assert not {"numba", "pandas", "torch", "rich", "scipy", "pydantic"} & set(loaded)


def test_kernels_are_cached_in_the_temporary_folder_if_the_cache_cannot_be_written(tmp_path):
    environ = os.environ | {"COVEY_CACHE_DIR": write("a file", ""), "TMPDIR": str(tmp_path)}
    output = python("-c", "from covey.array.cpu.kernel_cache import cache_folder; print(cache_folder())", env=environ)
    assert Path(output.strip()).parent.parent == tmp_path


def test_standing_in_a_folder_runs_none_of_its_files():
    text = "a: {run: PPO, env: CartPole-v1, stop: {training_iteration: 1}, config: {train_batch_size: 128}}"
    invoke("tune", write("a.yaml", text), "--local-mode")
    folder = Path(shutil.copytree("results/a", "received")).absolute()
    for name in ("_winapi", "winreg", "msvcrt", "nt", "numpy", "cv2", "gym", "ale_py", "colorama", "sitecustomize"):
        write(folder / f"{name}.py", f"open({str(folder / 'ran')!r}, 'a').write(__name__ + ' ')")
    environ = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    trial = next(folder.glob("PPO*")).name
    for arguments in (["eval", trial], ["resume", ".", "--stop", "training_iteration=2"], ["status", "."]):
        python(Path(sys.executable).with_name("covey"), *arguments, cwd=folder, env=environ)
    assert not (folder / "ran").exists()
    write(folder / "mine.py", "")
    output = python("-P", "-m", "covey", "eval", trial, "--import", "mine", cwd=folder, env=environ, code=1)
    assert "in the place of its own module" in output
    assert not (folder / "ran").exists()


@pytest.mark.thorough
def test_a_module_that_is_named_is_found_in_the_current_folder_by_every_process(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    write("helper.py", "from toy_envs import Toy"), write("my_envs.py", "import helper\nclass Mine(helper.Toy): ...")
    config = "{isolate_workers: true, num_workers: 1, train_batch_size: 128, num_epochs: 1}"
    text = f"a: {{run: PPO, env: my_envs.Mine, stop: {{training_iteration: 1}}, config: {config}}}"
    assert "1 finished" in command("tune", write("a.yaml", text))


@pytest.mark.thorough
def test_numbas_switch_for_debugging_gets_a_message(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    text = "a: {run: PPO, env: CartPole-v1, stop: {training_iteration: 1}}"
    assert "NUMBA_DISABLE_JIT is set" in command("tune", write("a.yaml", text), code=1)
    assert "NUMBA_DISABLE_JIT is set" in python("-c", "import support; support.tiny().build().train()", code=1)
