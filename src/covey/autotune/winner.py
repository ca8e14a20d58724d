"""What `covey.auto` leaves for its user."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from covey.common.nested import Config
from covey.report.confirmation import Confirmation
from covey.store import files, values

POLICY, SETTINGS = "best_policy", "best_config.yaml"


@dataclass(frozen=True)
class AutoResult:
    path: Path  # the experiment's folder
    confirmation: Confirmation
    config: Config  # the winner's at its start, without a seed
    changes: list[Config]  # to it along the way, each after the iteration under "at"
    checkpoint: Path  # of the winner's best run on a new seed
    config_file: Path
    report: Path


def keep_policy(checkpoint: Path, folder: Path) -> Path:
    partial = shutil.copytree(checkpoint, folder / f".{POLICY}.partial")
    return Path(partial).rename(folder / POLICY)


def write_settings(config: Config, changes: list[Config], trial_steps: int, folder: Path) -> Path:
    """An env that was given as a class or a function is written as its import path."""
    from ruamel.yaml import YAML

    options = values.plain(config)
    experiment = {"run": "PPO", "env": options.pop("env"), "stop": {"timesteps_total": trial_steps}, "config": options}
    experiment |= {"scheduler": {"type": "replay", "changes": values.plain(changes)}} if changes else {}
    writer = YAML()
    writer.default_flow_style = False
    with files.replacing(folder / SETTINGS) as file:
        file.write("# The settings that covey auto confirmed. Train them again with covey tune and this file.\n")
        writer.dump({f"{folder.name}_best": experiment}, file)
    return folder / SETTINGS
