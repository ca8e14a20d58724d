"""Saving an episode in progress, and getting back to it by playing its actions again.

Pickling the env would not do: Box2D and MuJoCo envs pickle only their constructor's arguments.
"""

from collections.abc import Callable
from typing import Any

from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.envs.batch.slot import BaseSlot
from covey.envs.snapshot import RestoreError
from covey.store import live_state, values
from covey.store.state import State

DIFFERS = "the env gave other observations or rewards when its actions were replayed"


def _stored(slot: BaseSlot[Any], snapshot: Any) -> Any:
    stored = values.encode(snapshot)
    code = values.code_in(stored)
    if not code:
        return stored
    large = live_state.capture_value(
        snapshot
    )  # which also takes large arrays, sets, tensors and the user's own classes
    if live_state.is_whole(large):
        return {"large": large}
    notify(
        f"{slot.env.name}.get_state() returned a {code[0]}, which is not saved, so a resume will not be exact. Return "
        "numbers, text and arrays, or lists, sets and dicts of them."
    )
    return None


def save_env(slot: BaseSlot[Any]) -> Any:
    """What the env carries into its next episode."""
    return slot.snapshots and _stored(slot, slot.snapshots.take())


def restore_env(slot: BaseSlot[Any], saved: Any) -> None:
    if slot.snapshots and saved:
        is_large = "large" in saved
        slot.snapshots.restore(live_state.restore_value(saved["large"], None) if is_large else values.decode(saved))


def save_slot(slot: BaseSlot[Any]) -> State:
    return {
        "seed": slot.origin["seed"],
        "globals": slot.origin["globals"],
        "env_before_reset": _stored(slot, slot.origin["env"]),
        "env": save_env(slot),
        "episodes_begun": slot.episodes_begun,
    }


def restore_slot(
    slot: BaseSlot[Any],
    saved: State,
    global_random: GlobalRandom,
    replay: Callable[[], str] | None,
    feed_watchdog: Callable[[], None],
) -> str:
    """Bring a slot whose env is new back to `saved`. This, like `replay`, returns why that failed, or nothing."""
    problem = "it is longer than max_replay_steps"
    if replay is None or saved["env_before_reset"]:
        with global_random:
            slot.begin_episode(0, None)  # some envs make their generators only when first seeded
    if replay is not None:
        if saved["globals"] is not None:
            global_random.load(saved["globals"])
        with global_random:
            slot.env.changes.replay_reset()
            if slot.snapshots:
                slot.snapshots.before_replayed_step = feed_watchdog
            try:
                restore_env(slot, saved["env_before_reset"])
            except RestoreError as error:
                return str(error)
            slot.episodes_begun = saved["episodes_begun"] - 1
            slot.begin_episode(saved["seed"], saved["globals"])
            problem = replay()
    restore_env(slot, saved["env"])
    return problem


def restore_copy(slot: BaseSlot[Any], saved: Any, global_random: GlobalRandom) -> str:
    """For an env whose `get_state` gives all of it."""
    with global_random:
        slot.begin_episode(0, None)
    restore_env(slot, saved)
    return "" if saved else "its state was not saved"
