"""A checkpoint's policy, judged by a log and without an env."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from covey.common.errors import ConfigError
from covey.common.wording import counted
from covey.report import estimate as report
from covey.report.estimate import LogEstimate
from covey.report.winner import winning_checkpoint
from covey.rl.checkpoint import Stored, read_checkpoint, stored_policy
from covey.rl.data.log import Division, Log
from covey.rl.estimates.episodes import VERDICT_STEPS, LoggedEpisodes, policy_obstacle
from covey.rl.estimates.figures import Estimates, Interval
from covey.rl.offline.logs import read_steps
from covey.search.statistics import Estimate
from covey.store import values
from covey.store.checkpoints import existing_path
from covey.store.experiment import is_experiment

LEARNED_FROM_ALL = (
    "This policy has learned from all the episodes of this log, which would flatter it. Train it with held_out=0.2, or "
    "give a log of other episodes."
)


def estimate(
    policy: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    columns: Mapping[str, str | list[str] | None] | None = None,
) -> LogEstimate:
    """Estimate what a trained policy would earn, from a log of what another did. Print the result to read it.

    Args:
        policy: A checkpoint's folder, or a run's, which stands for its winner.
        data: A data set with rewards. If the policy was trained on it, only the held-out episodes are used.
        columns: A table's headings by their roles, where they are not those of the policy's own log.
    """
    folder, why = winning_checkpoint(policy)
    stored = read_checkpoint(folder)
    if len(stored.state["policies"]) > 1 or any(len(agents) > 1 for agents in stored.seats.values()):
        raise ConfigError("A return is estimated from a log for one agent only. Evaluate these policies in their env.")
    name = stored.policy_name(None)
    description, state = stored.description(name), stored.state["policies"][name]
    if obstacle := policy_obstacle(description):
        raise ConfigError(f"No log can judge this policy: {obstacle}. Evaluate it in its env.")
    loaded, division = stored_policy(stored, name), Division(**state["division"]) if "division" in state else None
    if not (columns or description.log_format):  # one with a format knows its log's headings by itself
        columns = values.decode(stored.state["config"].get("input_read_schema"))
    steps = read_steps(description, data, columns)
    log = Log(steps, division.stretch if division else None)

    if division and log.shares_episodes_with(division):
        last_key, which = division.for_verdict, "held out from training and from the search"
    elif division or not _may_know_log(stored, state):
        last_key, which = 1.0, "all new to the policy"
    elif state.get("data") == [steps.count, steps.checksum]:
        raise ConfigError(LEARNED_FROM_ALL)
    else:
        last_key, which = 1.0, "which the policy may have learned from"
    if not last_key:
        raise ConfigError(LEARNED_FROM_ALL)
    episodes = LoggedEpisodes(log, description, 0, last_key, VERDICT_STEPS)
    found = episodes.estimate(loaded)
    remarks = [("Episodes", _about_episodes(found, episodes.available, log, which))]
    if why:
        remarks.append(("Policy", why))
    title = f"{Path(data).name}: an estimate for the greedy policy at iteration {stored.manifest['iteration']}"
    return _as_report(found, title, stored.folder, remarks)


def keep_for_report(found: LogEstimate, policy: str | os.PathLike[str]) -> None:
    """If `policy` is a run's folder."""
    folder = existing_path(policy)
    if is_experiment(folder) and os.access(folder, os.W_OK):
        found.write(folder / report.FILE)


def _may_know_log(stored: Stored, state: Mapping[str, Any]) -> bool:
    """Of a policy whose checkpoint does not say which episodes it has learned from."""
    config = stored.state["config"]
    return "data" in state or isinstance(config.get("warm_start"), str) or config.get("input") not in (None, "sampler")


def _about_episodes(found: Estimates, available: int, log: Log, which: str) -> str:
    if log.is_cut_up:
        text = f"{available:,} stretches of {log.stretch:,} steps, {which}. Each counts as an episode"
    elif log.horizon == 1:
        text = f"{counted(available, 'single decision')}, {which}"
    else:
        text = f"{counted(available, 'episode')} of up to {log.horizon:,} steps, {which}"
    if 0 < found.episodes < available:
        text += f". A random {found.episodes:,} were used, to limit the time and the memory"
    return f"It rests on {text}."


def _as_report(found: Estimates, title: str, checkpoint: Path, remarks: list[tuple[str, str]]) -> LogEstimate:
    def as_estimate(interval: Interval, method: str) -> Estimate:
        return Estimate(*interval, found.episodes, method)

    return LogEstimate(
        title=title,
        checkpoint=str(checkpoint),
        episodes=found.episodes,
        horizon=found.horizon,
        log_return=as_estimate(found.log, "mean") if found.is_usable else None,
        returns={method: as_estimate(own.policy, method) for method, own in found.methods.items()},
        gains={method: as_estimate(own.gain, method) for method, own in found.methods.items()},
        coverage=found.coverage if found.is_usable else None,
        obstacle=found.obstacle,
        left_out=found.left_out,
        unfinished=found.unfinished,
        later_reward=found.later_reward,
        remarks=remarks,
    )
