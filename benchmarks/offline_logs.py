"""The logs that `offline.py` learns from. Each is made once, in the folder that it is given."""

import sys
import tempfile
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401 (it registers its envs)
import numpy as np
import pyarrow as arrow
from pyarrow import parquet

import covey
from covey.algorithms import SAC

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

DOOR_KEY, LANDER = "minigrid:MiniGrid-DoorKey-5x5-v0", "LunarLanderContinuous-v3"
RANDOM_SHARE = 0.2
HALF_TRAINED = 50  # the mean return of the lander's last episodes. Random play gets -200, and a trained policy 280


class Logging(gymnasium.Wrapper):
    """It adds each step to `rows`."""

    def __init__(self, env, rows):
        super().__init__(env)
        self._rows, self._episode, self._step, self._observation = rows, -1, 0, None

    def reset(self, **how):
        self._observation, info = super().reset(**how)
        self._episode, self._step = self._episode + 1, 0
        return self._observation, info

    def step(self, action):
        following, reward, terminated, truncated, info = super().step(action)
        self._rows.append(
            {"episode": self._episode, "t": self._step, "obs": self._observation.tolist(), "action": action.tolist()}
            | {"reward": float(reward), "terminated": bool(terminated), "truncated": bool(truncated)}
            | {"next_obs": following.tolist()}
        )
        self._observation, self._step = following, self._step + 1
        return following, reward, terminated, truncated, info


_lander_rows = []


def logging_lander():
    return Logging(gymnasium.make(LANDER), _lander_rows)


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


def _recorded(folder, env, policy, episodes):
    from covey.cli.record import record

    if not folder.exists():
        record(env, {}, policy, episodes, folder, 0, False, None)
    return folder


def door_key(folder):
    """Random play."""
    return _recorded(folder / "doorkey", DOOR_KEY, "random", 300)


def noisy_battery(folder, weeks=300):
    return _recorded(folder / f"battery-{weeks}", "battery:PlainBattery", "offline_logs:detuned_with_noise", weeks)


def lander_replay(folder):
    """Every whole episode of a run of SAC, until it is half trained."""
    path = folder / "lander.parquet"
    if path.exists():
        return path

    def is_half_trained(progress):
        first = _lander_rows[-1]["episode"] - 10
        rewards = [row["reward"] for row in _lander_rows if first <= row["episode"] < first + 10]
        return first >= 0 and sum(rewards) / 10 >= HALF_TRAINED

    with tempfile.TemporaryDirectory() as runs:
        how = {"steps": 200_000, "seed": 0, "callbacks": [is_half_trained], "storage_path": runs, "verbose": 0}
        covey.fit(SAC(updates_per_step=0.25), logging_lander, **how)
    start = max(number for number, row in enumerate(_lander_rows) if row["episode"] == row["t"] == 0)
    rows = _lander_rows[start:]  # the steps before those were checks of the env
    parquet.write_table(arrow.Table.from_pylist([row for row in rows if row["episode"] < rows[-1]["episode"]]), path)
    return path
