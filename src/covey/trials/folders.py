"""Loading from a folder that holds more than one checkpoint. Every way in takes the one that `evaluate` scores."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.nested import Config
from covey.common.notices import notify
from covey.rl.checkpoint import read_checkpoint, stored_policy
from covey.rl.policy.policy import Policy
from covey.store.checkpoints import checkpoints_after, existing_path, read_facts
from covey.store.names import HEADER, MANIFEST


def chosen_checkpoint(given: str | os.PathLike[str]) -> Path:
    """For an experiment's folder its winner, and for a trial's folder its best checkpoint. Else `given` itself."""
    folder = existing_path(given)
    if not ((folder / HEADER).is_file() or (folder.parent / HEADER).is_file()):
        return folder
    from covey.report.winner import winning_checkpoint  # here, since a served policy has no need of reports

    return winning_checkpoint(folder)[0]


def checkpoint_to_train_on(given: str | os.PathLike[str]) -> Path:
    """As `chosen_checkpoint`. It says so if the trial had trained further, since that work is then not built on."""
    chosen = chosen_checkpoint(given)
    if chosen != existing_path(given) and (chosen / MANIFEST).is_file():
        for newest in checkpoints_after(chosen.parent, read_facts(chosen)["iteration"])[-1:]:
            notify(f"Going on from {chosen.name}, which scored best. To go on from the newest, give {newest}.")
    return chosen


def with_chosen_teacher(config: Config) -> Config:
    """`config`, with a checkpoint in the place of a run's folder under `warm_start`."""
    teacher = config.get("warm_start")
    if isinstance(teacher, str | os.PathLike) and os.path.isdir(folder := Path(teacher).expanduser()):  # noqa: PTH112
        chosen = chosen_checkpoint(folder)
        if chosen != folder.absolute():
            return config | {"warm_start": str(chosen)}
    return config


def load_policy(
    checkpoint: str | os.PathLike[str],
    seed: int | None = None,
    *,
    policy_id: Any = None,
    custom_model: Any = None,
    custom_model_config: Mapping[str, Any] | None = None,
) -> Policy:
    """Load a trained policy, which acts in this process and makes no env.

    Args:
        checkpoint: A checkpoint's folder. A run's folder stands for its winner, a trial's for its best checkpoint, and
            any other for the last one that was saved in it.
        seed: For the draws of `act(observation, explore=True)`.
        policy_id: Which policy, if the checkpoint has several.
        custom_model: The class of a torch module, unless it can be found by its name among the loaded modules.
        custom_model_config: That module's arguments, in the place of the stored ones.
    """
    stored = read_checkpoint(chosen_checkpoint(checkpoint))
    return stored_policy(stored, stored.policy_name(policy_id), seed, custom_model, custom_model_config)
