"""What a warm start copies: a script, a data set or a checkpoint."""

import os
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.scripted import Script
from covey.rl.checkpoint import Stored, read_checkpoint
from covey.rl.offline.data_set import DataSet, is_file_name
from covey.rl.settings import Settings
from covey.store.state import STATE

Teacher = Script | DataSet | Stored


def is_checkpoint(given: Any) -> bool:
    """Or the folder of a trial or a run."""
    if not isinstance(given, str | os.PathLike):
        return False
    folder = Path(given).expanduser()
    return folder.is_dir() and any(
        next(folder.glob(name), None) for name in (STATE, "params.json", "*/params.json", f"*/{STATE}")
    )


def _is_another_librarys(path: Path) -> bool:
    return (path.suffix == ".zip" and path.is_file()) or (path / "algorithm_state.pkl").is_file()


def find_teacher(settings: Settings) -> Teacher:
    given = settings.warm_start
    if is_checkpoint(given):
        return read_checkpoint(given)
    if isinstance(given, str | os.PathLike) and _is_another_librarys(Path(given).expanduser()):
        raise ConfigError(f"If {given} is RLlib's or Stable-Baselines3's checkpoint, convert it with covey import.")
    is_code = isinstance(given, str) and ("." in given or ":" in given) and not is_file_name(given)
    if isinstance(given, str | os.PathLike | list | tuple) and not is_code:
        return DataSet.of(given, settings, "warm_start")
    if not (is_code or callable(given) or hasattr(given, "act")):
        raise ConfigError(f"warm_start must be a function, a data set or a checkpoint; got {brief(given)}.")
    return Script.of(given, "warm_start")


def summary(teacher: Teacher, settings: Settings) -> str:
    """For the plan."""
    if isinstance(teacher, Stored):
        source = f"the weights in {teacher.folder}, or a copy of its play if they would play otherwise here"
    elif isinstance(teacher, DataSet):
        source = f"a copy of the actions in {teacher}"
    else:
        source = f"a copy of {teacher}, which first plays {settings.warm_start_steps:,} steps that no stop rule counts"
    held = settings.warm_start_critic_steps
    return f"from {source}" + (f". For {held:,} steps of learning, only the critic moves" if held else "")
