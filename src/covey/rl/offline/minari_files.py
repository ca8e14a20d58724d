"""Minari's data sets, in any of its storage formats."""

import functools
import json
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import ConfigError, EnvError
from covey.envs.fields import numeric_part
from covey.envs.spaces import SpaceData, leaves, observation_data, space_data
from covey.rl.offline.columns import as_column, needed
from covey.rl.offline.rllib_files import unequal_lengths
from covey.rl.offline.table import Reading, Rows, Writer


def minari_folder(path: Path) -> Path | None:
    """The folder that holds the episodes, if `path` is one of Minari's data sets or that folder."""
    for folder in (path / "data", path):
        metadata = folder / "metadata.json"
        if metadata.is_file() and b"minari_version" in metadata.read_bytes():
            return folder
        if (folder / "main_data.hdf5").is_file() and not metadata.exists():
            raise ConfigError(f"{folder} has no metadata.json, as from Minari before 0.5. Download a newer version.")
    return None


def _require_known_env(path: Path, metadata: dict[str, Any]) -> None:
    """Minari makes the env where a data set does not store its spaces, and so would run any code that it names."""
    from gymnasium import registry

    if "observation_space" in metadata and "action_space" in metadata:
        return
    spec = json.loads(metadata["env_spec"])
    is_registered = spec["id"] in registry and registry[spec["id"]].entry_point == spec["entry_point"]
    wrappers = [wrapper["entry_point"] for wrapper in spec.get("additional_wrappers", ())]
    if not is_registered or not all(wrapper.startswith("gymnasium.wrappers.") for wrapper in wrappers):
        raise ConfigError(
            f"{path} does not store its spaces, and Minari would run {spec['entry_point']!r} to find them. That is "
            f"done only for a registered env in Gymnasium's own wrappers. Import the package that has {spec['id']!r}."
        )


def _opened(path: Path) -> Any:
    minari = needed("minari")
    try:
        _require_known_env(path, json.loads((path / "metadata.json").read_bytes()))
        return minari.MinariDataset(path)
    except ConfigError:
        raise
    except Exception as error:  # Minari checks its metadata with assertions and look-ups
        raise ConfigError(f"Minari cannot open {path}: {type(error).__name__}: {error}") from None


def _spaces(path: Path, data: Any) -> tuple[SpaceData, SpaceData]:
    try:
        observed = observation_data(data.observation_space, "observation_space")
        return observed, space_data(data.action_space, "action_space")
    except EnvError as error:
        problem = str(error).partition(". ")[0].removeprefix("The env's ")
        raise ConfigError(f"{path}: its {problem}, which no policy takes. Write it again without that.") from None


def minari_spaces(path: Path) -> tuple[SpaceData, SpaceData]:
    return _spaces(path, _opened(path))


def minari_rows(reading: Reading) -> Iterator[Rows]:
    data = _opened(reading.path)
    observed, acted = _spaces(reading.path, data)
    for position, index in enumerate(data.episode_indices):
        where = f"{reading.path}, episode {index}"
        try:
            episode = data[position]
            steps = len(episode.rewards)
            if not steps:
                continue
            observations, actions = (
                _joined(numeric_part(observed), episode.observations),
                _joined(acted, episode.actions),
            )
        except Exception as error:  # from h5py, Arrow or Pillow, by the format
            raise ConfigError(f"{where} cannot be read: {type(error).__name__}: {error}") from None
        if not len(observations) - 1 == len(actions) == steps:
            raise ConfigError(f"{where}: {unequal_lengths(len(observations), len(actions), steps)}")
        if not len(episode.terminations) == len(episode.truncations) == steps:
            raise ConfigError(f"{where}: it needs a termination and a truncation for each of its {steps:,} steps.")
        columns = {
            "obs": as_column(observations[:-1]),
            "new_obs": as_column(observations[1:]),
            "actions": as_column(actions),
            "rewards": as_column(episode.rewards),
            "terminateds": as_column(episode.terminations),
            "truncateds": as_column(episode.truncations),
            "eps_id": np.full(steps, index),
        }
        table = needed("pyarrow").table(columns)
        yield Rows(table, reading, np.arange(1, steps + 1), Writer.RECORDER, f"episode {index}")


def _joined(space: SpaceData, values: Any) -> Array:
    parts = (np.asarray(functools.reduce(operator.getitem, path, values)) for path, _ in leaves(space))
    return np.hstack([part.reshape(len(part), -1) for part in parts])
