"""The logs that `offline.py` learns from. Each is made once, in the folder that it is given."""

import sys
import tempfile
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
import pyarrow as arrow
from pyarrow import parquet

import covey
from covey.algorithms import PPO
from covey.cli.record import record

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import battery
import water_tower

DOOR_KEY, LANDER = "minigrid:MiniGrid-DoorKey-5x5-v0", "LunarLanderContinuous-v3"
BATTERY, TOWER, tuned = battery.PlainBattery, water_tower.WaterTower, battery.rule
RANDOM_SHARE = 0.2
HALF_TRAINED = 40  # the mean return of the lander's last episodes. Random play gets -200, and a trained policy 280


class LoggingLander(gymnasium.Wrapper):
    """All copies add each whole episode's steps to `episodes`."""

    episodes: ClassVar[list] = []

    def __init__(self):
        super().__init__(gymnasium.make(LANDER))

    def reset(self, **how):
        self._observation, info = super().reset(**how)
        self._rows = []
        return self._observation, info

    def step(self, action):
        following, reward, terminated, truncated, info = super().step(action)
        ending = {"terminated": bool(terminated), "truncated": bool(truncated), "next_obs": following}
        self._rows.append({"obs": self._observation, "action": action.copy(), "reward": float(reward), **ending})
        self._observation = following
        if terminated or truncated:
            self.episodes.append(self._rows)
        return following, reward, terminated, truncated, info


def detuned(observation):
    """The battery's rule, with each of its four numbers set wrong."""
    charge, price, load = observation[0], (observation[3] + 2.5) / 10, observation[4]
    if load < 0:
        power = -load if price <= 0.22 else 0
    elif price < 0.24:
        power = max(0, 10 * (0.8 - charge))
    else:
        power = -load if price > 0.3 else 0
    return np.float32([power / 3]).clip(-1, 1)


def detuned_with_noise(observation):
    if np.random.random() < RANDOM_SHARE:
        return np.random.uniform(-1, 1, 1).astype(np.float32)
    return detuned(observation)


def half_full(observation):
    """A rule for the water tower that takes no notice of the price."""
    return int(observation[0] < 0.5)


def half_full_with_noise(observation):
    if np.random.random() < RANDOM_SHARE:
        return np.random.randint(2)
    return half_full(observation)


def _recorded(folder, env, policy, episodes):
    if not folder.exists():
        record(env, {}, policy, episodes, folder, 0, False, None)
    return folder


def door_key(folder):
    """Random play."""
    return _recorded(folder / "doorkey", DOOR_KEY, "random", 300)


def noisy_battery(folder):
    return _recorded(folder / "battery-300", "battery:PlainBattery", "offline_logs:detuned_with_noise", 300)


def noisy_tower(folder):
    return _recorded(folder / "tower", "water_tower:WaterTower", "offline_logs:half_full_with_noise", 200)


def lander_replay(folder):
    """Every whole episode of a run of PPO, until it is half trained."""
    path = folder / "lander.parquet"
    if path.exists():
        return path
    with tempfile.TemporaryDirectory() as runs:
        how = {"steps": 500_000, "seed": 0, "storage_path": runs, "verbose": 0}
        covey.fit(PPO(), LoggingLander, callbacks=[lambda progress: progress.mean_return >= HALF_TRAINED], **how)
    rows = [{"episode": number, **row} for number, episode in enumerate(LoggingLander.episodes) for row in episode]
    parquet.write_table(arrow.Table.from_pylist(rows), path)
    return path
