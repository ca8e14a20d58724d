"""Saving an episode in progress, and getting back to it by playing its actions again.

Pickling the env would not do: Box2D and MuJoCo envs pickle only their constructor's arguments.
"""

from collections.abc import Callable
from typing import Any

from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.envs.random_play import as_reward
from covey.rl.kernels.acting import fold
from covey.rl.lane import Lane
from covey.store import values
from covey.store.state import State


def _stored(lane: Lane, snapshot: Any) -> Any:
    stored = values.encode(snapshot)
    if code := values.code_in(stored):
        notify(
            f"{lane.env.name}.get_state() returned a {code[0]}, which is not saved. Return numbers, text, and "
            f"lists, dicts or NumPy arrays (of up to {values.LARGEST_ARRAY:,} values) of them."
        )
        return None
    return stored


def save_env(lane: Lane) -> Any:
    """What the env carries into its next episode."""
    return lane.snapshots and _stored(lane, lane.snapshots.take())


def restore_env(lane: Lane, saved: Any) -> None:
    if lane.snapshots and saved:
        lane.snapshots.restore(values.decode(saved))


def save_lane(lane: Lane) -> State:
    return {
        "seed": lane.origin["seed"],
        "globals": lane.origin["globals"],
        "env_before_reset": _stored(lane, lane.origin["env"]),
        "env": save_env(lane),
        "actions": lane.actions_so_far(),
        "checksum": _checksum(lane),
        "episodes_begun": lane.episodes_begun,
        "memory": lane.actor.save_memory(lane.index),
    }


def _checksum(lane: Lane) -> str:
    return f"{fold(lane.actor.digests[lane.index], lane.row):x} {lane.total_reward.hex()}"


def restore_lane(lane: Lane, saved: State, global_random: GlobalRandom, feed: Callable[[], None]) -> str:
    """Bring a lane whose env is new back to `saved`. Returns why that failed, or nothing."""
    problem = "it is longer than max_replay_steps" if saved["actions"] is None else ""
    if problem or saved["env_before_reset"]:
        with global_random:
            lane.begin_episode(0, lambda: None)  # some envs make their generators only when first seeded
    if not problem:
        if saved["globals"] is not None:
            global_random.load(saved["globals"])
        with global_random:
            problem = _replay(lane, saved, feed)
    restore_env(lane, saved["env"])
    return problem


def _replay(lane: Lane, saved: State, feed: Callable[[], None]) -> str:
    actor, differs = lane.actor, "the env gave other observations or rewards when its actions were replayed"
    restore_env(lane, saved["env_before_reset"])
    lane.episodes_begun = saved["episodes_begun"] - 1
    lane.begin_episode(saved["seed"], lambda: saved["globals"])
    for action in actor.decode(saved["actions"]):
        feed()
        actor.fold_current(lane.index)
        observation, reward, terminated, truncated, info = lane.env.step(action)
        if terminated or truncated:
            return differs
        lane.length += 1
        lane.total_reward += as_reward(reward)
        actor.encoder.write(observation, lane.row)
        if lane.observers:
            lane.observe_step(action, observation, as_reward(reward), info)
    lane.earlier_actions = [saved["actions"]]
    if saved.get("memory") is not None:  # older weights made it, so replaying cannot
        actor.load_memory(lane.index, saved["memory"])
    return "" if _checksum(lane) == saved["checksum"] else differs
