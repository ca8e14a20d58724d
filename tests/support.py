"""Helpers that several test files use."""

import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil

from covey import PPOConfig
from covey.array.cpu.kernel_cache import ensure_compiled
from covey.rl.checkpoint import read_checkpoint
from covey.rl.kernels import ACTING, ENV_STEPS, GOALS, LOGS, ROUNDS, SEQUENCES
from covey.rllib.names import ALGORITHMS, config_class, options_of

TESTS = Path(__file__).parent
ROOT = TESTS.parent
IS_WINDOWS = sys.platform == "win32"

TINY = {
    "train_batch_size": 128,
    "sgd_minibatch_size": 64,
    "num_sgd_iter": 2,
    "model": {"fcnet_hiddens": [16]},
    "seed": 0,
}


def tiny(env="CartPole-v1", **options):
    return PPOConfig.from_dict(TINY | {"env": env}).update_from_dict(options)


_REPLAY = {"train_batch_size": 16, "learning_starts": 40, "timesteps_per_iteration": 64, "buffer_size": 2000, "seed": 0}
_ACTOR_AND_CRITIC = {"actor_hiddens": [16], "critic_hiddens": [16], "exploration_config": {"random_timesteps": 30}}
_CARTPOLE = {"env": "CartPole-v1", "model": {"fcnet_hiddens": [16]}, "seed": 0}
_OF_VTRACE = {"train_batch_size": 32, "rollout_fragment_length": 8, "timesteps_per_iteration": 96}
# A3C and PG are A2C with other defaults, and SimpleQ is DQN with others.
SMALL = {
    "PPO": TINY | {"env": "CartPole-v1"},
    "DQN": _REPLAY | {"env": "CartPole-v1", "model": {"fcnet_hiddens": [16]}, "hiddens": [8]},
    "SAC": _REPLAY | {"env": "Pendulum-v1", "model": {"fcnet_hiddens": [16]}},
    "TD3": _REPLAY | {"env": "Pendulum-v1", **_ACTOR_AND_CRITIC},
    "DDPG": _REPLAY | {"env": "Pendulum-v1", **_ACTOR_AND_CRITIC},
    "APEX": _REPLAY | _CARTPOLE | {"hiddens": [8], "num_workers": 2, "rollout_fragment_length": 4, "n_step": 1},
    "A2C": _CARTPOLE | {"timesteps_per_iteration": 64},
    **dict.fromkeys(("IMPALA", "APPO"), _CARTPOLE | _OF_VTRACE),
    **dict.fromkeys(("BC", "MARWIL"), _CARTPOLE | {"train_batch_size": 64}),
    **dict.fromkeys(("IQL", "CQL"), _CARTPOLE | {"train_batch_size": 32, "timesteps_per_iteration": 64}),
}
SMALL["APEX"] |= {"updates_per_step": 0.5}
WITH_REPLAY, FROM_DATA = ("DQN", "SAC", "TD3", "DDPG", "APEX"), ("BC", "MARWIL", "IQL", "CQL")
# Each algorithm with each kind of action that it takes.
CASES = [("PPO", False), ("PPO", True), ("DQN", False), ("SAC", False), ("SAC", True), ("TD3", True), ("DDPG", True)]
CASES += [("APEX", False), ("A2C", False), ("IMPALA", False), ("IMPALA", True), ("APPO", True), ("MARWIL", False)]
CASES += [("IQL", False), ("IQL", True), ("CQL", False), ("CQL", True)]
QUICK = {
    "PPO": {"lr": 0.01, "num_sgd_iter": 10},
    "DQN": {"lr": 0.01, "target_network_update_freq": 20, "epsilon": 0.3},
    "SAC": {"actor_lr": 0.01, "critic_lr": 0.01, "alpha_lr": 0.05, "tau": 0.1, "initial_alpha": 0.01},
    **{name: {"actor_lr": 0.003, "critic_lr": 0.01, "tau": 0.1} for name in ("TD3", "DDPG")},
    "APEX": {"lr": 0.01, "target_network_update_freq": 20},
    **{name: {"lr": 0.01, "timesteps_per_iteration": 256} for name in ("A2C", "IMPALA", "APPO")},
    **{name: {"lr": 0.01, "timesteps_per_iteration": 1024} for name in FROM_DATA},
}
QUICK["MARWIL"] |= {"moving_average_sqd_adv_norm_start": 0.01}


def small(algorithm, **options):
    """A config of any algorithm whose iterations take milliseconds. One that needs data gets random play."""
    config = config_class(algorithm).from_dict(SMALL[algorithm]).update_from_dict(options)
    if algorithm in FROM_DATA and config["input"] is None:
        config["input"] = recorded(config.env, config.env_config, episodes=100 if config.env_config else 5)
    return config


def recorded(env, env_config=(), policy="random", episodes=5):
    from covey.cli.record import record  # here, since many short-lived processes import this module

    folder = Path(tempfile.mkdtemp(dir="."))
    record(env, dict(env_config), policy, episodes, folder, 0, False, None)
    return str(folder)


def learning_options(name, is_continuous):
    """For 25 iterations to solve a probe."""
    options = QUICK[name] | ({"timesteps_per_iteration": 128} if name in WITH_REPLAY else {})
    if name == "IMPALA" and is_continuous:
        options |= {"lr": 0.002, "timesteps_per_iteration": 512}  # nothing clips its steps
    if name in ("TD3", "DDPG"):
        options["exploration_config"] = {"random_timesteps": 2000}
    return options | ({"target_entropy": -9 if is_continuous else 0.01} if name == "SAC" else {})


def saved_policy(checkpoint):
    return read_checkpoint(checkpoint).state["policies"]["default_policy"]


def policy_trainer(algorithm):
    return algorithm._trainer.policies["default_policy"]


def weights(algorithm):
    return algorithm.get_weights()["default_policy"]


def saved_weights(checkpoint):
    return saved_policy(checkpoint)["learner"]["weights"]


def same_bits(first, second):
    return first.keys() == second.keys() and all(first[name].tobytes() == second[name].tobytes() for name in first)


def trained(config, iterations):
    """The last weights, and every result."""
    algorithm = config.build()
    try:
        results = [algorithm.train() for _ in range(iterations)]
        return algorithm.get_weights().get("default_policy"), results
    finally:
        algorithm.stop()


def comparable(result):
    varying = ("time", "date", "pid", "iterations_since_restore", "trial_id", "num_sampler_processes", "config", "done")
    return json.dumps({key: value for key, value in result.items() if not key.startswith(varying)}, sort_keys=True)


def rows_of(trial_folder):
    return [json.loads(line) for line in Path(trial_folder, "result.json").read_text().splitlines()]


def scalars(trial_folder, key):
    """(step, value) pairs as TensorBoard's own reader sees them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(trial_folder), size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
    return [(event.step, event.value) for event in events.Scalars(f"ray/tune/{key}")]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(text), encoding="utf-8")
    return name


def python(*arguments, code=0, **options):
    """Run Python to its end, and return all that it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=200, **options
    )
    output = done.stdout.decode(errors="replace").replace("\r\n", "\n") if IS_WINDOWS else done.stdout.decode()
    assert done.returncode == code, output
    return output


def script(source, *arguments, code=0):
    return python(write("script.py", source), *arguments, code=code)


def command(*arguments, code=0):
    output = python("-m", "covey", *arguments, code=code)
    assert "src/covey" not in output.replace("\\", "/"), output
    return output


_PRESS = """
import ctypes, signal, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
for number in (signal.SIGINT, signal.SIGBREAK):
    signal.signal(number, lambda *_: None)
assert kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


class Background:
    """A Python process in a session of its own, as a terminal or a job scheduler would start it."""

    def __init__(self, *arguments, through=()):
        self._log = Path(f"output-{time.monotonic_ns()}.txt")
        with self._log.open("wb") as log:
            apart = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
            command = map(str, [*through, sys.executable, *arguments])
            self.process = subprocess.Popen(list(command), stdout=log, stderr=log, **apart)
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def until(self, condition, seconds=120):
        def check():
            is_running = self.process.poll() is None
            found = condition()
            assert found or is_running, self.output
            return found

        return wait_until(check, seconds)

    def finish(self, code=0, seconds=120):
        assert self.process.wait(seconds) == code, self.output
        return self.output

    def press(self, key="C"):
        """Ctrl and that key in its terminal. Only Windows has "Break"."""
        if IS_WINDOWS:
            python("-c", _PRESS, self.pid, ["C", "Break"].index(key))
        else:
            os.killpg(self.pid, signal.SIGINT)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def is_alive(process):
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def results_written(least=1):
    """The trial folders under results/ that hold at least so many results."""
    return [p.parent for p in Path("results").glob("*/*/result.json") if p.read_bytes().count(b"\n") >= least]


def assert_unbroken(folder, iterations):
    expected = list(range(1, iterations + 1))
    assert [row["training_iteration"] for row in rows_of(folder)] == expected
    with Path(folder, "progress.csv").open() as file:
        assert [int(row["training_iteration"]) for row in csv.DictReader(file)] == expected
    assert [step for step, _ in scalars(folder, "done")] == [
        row.get("timesteps_total", row["training_iteration"]) for row in rows_of(folder)
    ]


def compile_everything():
    modules = (module for name in ALGORITHMS for module in options_of(name).spec.kernels)
    ensure_compiled(*dict.fromkeys(modules), ACTING, ENV_STEPS, GOALS, LOGS, ROUNDS, SEQUENCES)
