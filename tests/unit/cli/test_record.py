"""`covey record` keeps what has been played, however it ends."""

import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pyarrow.parquet
import pytest
from data_sets import built, steps_of
from gymnasium import spaces
from support import recorded, write

from covey import ConfigError, EnvError
from covey.cli.record import record
from covey.rl.offline import growing_file


class Tank(gymnasium.Env):
    """Its episodes have three steps, and each reset calls `on_reset` with the number of those before it."""

    action_space = spaces.Discrete(2)

    def __init__(self, config):
        self.observation_space = config.get("space", spaces.Box(0, 10, (1,)))
        self.level = np.full(self.observation_space.shape, config.get("level", 1.0))
        self.on_reset, self.episodes, self.steps = config.get("on_reset", int), 0, 0

    def reset(self, *, seed=None, options=None):
        self.on_reset(self.episodes)
        self.steps = 0
        return self.level, {}

    def step(self, action):
        self.steps += 1
        self.episodes += self.steps == 3
        return self.level, 1.0, self.steps == 3, False, {}


def episodes_in(folder):
    return sorted(pyarrow.parquet.read_table(folder)["episode"].to_pylist())


def steps_of_episodes(count):
    return np.repeat(np.arange(count), 3).tolist()


@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float16])
@pytest.mark.parametrize("level", [0.7, 300.0])
def test_it_holds_what_training_sees(dtype, level):
    data = recorded(Tank, {"space": spaces.Box(0, 10, (1,), dtype), "level": level}, episodes=1)
    assert steps_of(built(data, None, None))[0, 0] == np.float32(level)


def test_fractions_in_an_image_of_bytes_are_refused():
    with pytest.raises(EnvError, match=r"holds 0\.75, which is no uint8"):
        recorded(Tank, {"space": spaces.Box(0, 255, (2, 2), np.uint8), "level": 0.75})


def test_every_finished_episode_is_on_disk_before_the_next_begins(monkeypatch):
    monkeypatch.setattr(growing_file, "PART_BYTES", 400)

    def look(finished):
        if finished:
            assert episodes_in("logs") == steps_of_episodes(finished)
        if finished == 11:
            assert built("logs", None, None)._trainer.policies["default_policy"].data.count == 33
            assert len(list(Path("logs").rglob("*.parquet"))) > 2

    record(Tank, {"on_reset": look, "api_key": "very-secret-key"}, "random", 12, Path("logs"), 0, False, None)
    (file,) = Path("logs").iterdir()
    assert episodes_in(file) == steps_of_episodes(12)
    assert b"very-secret-key" not in file.read_bytes()
    with pytest.raises(ConfigError, match="give another --seed"):
        record(Tank, {}, "random", 1, Path("logs"), 0, False, None)


@pytest.mark.parametrize("name", [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)])
def test_a_signal_leaves_one_file(name, monkeypatch, capsys):
    monkeypatch.setattr(growing_file, "PART_BYTES", 400)
    number = signal.Signals[name]
    earlier = signal.signal(number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL)
    config = {"on_reset": lambda finished: finished == 7 and signal.raise_signal(number)}
    try:
        with pytest.raises((KeyboardInterrupt, SystemExit)) as ending:
            record(Tank, config, "random", 50, Path("logs"), 0, False, None)
    finally:
        signal.signal(number, earlier)
    assert name == "SIGINT" or ending.value.code == 128 + number
    (file,) = Path("logs").iterdir()
    assert episodes_in(file) == steps_of_episodes(7)
    assert "keeps the 7 episodes" in capsys.readouterr().err


def test_an_error_keeps_the_episodes_before_it():
    with pytest.raises(EnvError, match="ZeroDivisionError"):
        record(Tank, {"on_reset": lambda finished: 1 / (finished - 4)}, "random", 50, Path("logs"), 0, False, None)
    assert episodes_in("logs/episodes-seed0.parquet") == steps_of_episodes(4)


@pytest.mark.system
def test_so_does_the_death_of_the_process():
    write(
        "dying.py",
        """
        import os, gymnasium
        class Dying(gymnasium.Wrapper):
            def __init__(self):
                super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=3))
                self.finished = 0
            def step(self, action):
                if self.finished == 5:
                    os._exit(9)
                outcome = super().step(action)
                self.finished += outcome[3]
                return outcome
        """,
    )
    command = [sys.executable, "-m", "covey", "record", "dying.py:Dying", "--policy", "random", "--out", "logs"]
    assert subprocess.run(command, check=False).returncode == 9
    assert episodes_in("logs/episodes-seed0.parquet") == steps_of_episodes(5)
