"""A checkpoint's policy in its env, and a baseline in its place."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from covey.common import limits
from covey.common.arguments import whole_number
from covey.common.global_random import GlobalRandom
from covey.common.nested import Config, merged
from covey.common.wording import counted
from covey.envs import provenance
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.source import EnvContext
from covey.envs.spaces import gymnasium_space
from covey.evaluation import video
from covey.evaluation.players import Player, Players, find_player, name_of
from covey.evaluation.playing import Played, play
from covey.report.evaluation import LABELS, Evaluation
from covey.report.screen import Lines
from covey.report.winner import winning_checkpoint
from covey.rl.checkpoint import Stored, read_checkpoint
from covey.rl.settings import Settings
from covey.rllib.absent import algorithm_name
from covey.rllib.names import options_of
from covey.rllib.options import OF_AGENTS
from covey.rllib.validation import settings_from
from covey.store.experiment import StoredExperiment
from covey.store.values import plain
from covey.tune import stored_code

VERDICT_SEED = 10**9  # of a verdict's first episode, apart from those that users try by hand


@dataclass(frozen=True)
class Conditions:
    """What a policy and its baseline are both played under."""

    env: Any = None
    env_config: Mapping[str, Any] | None = None
    episodes: int = 100
    seed: int = 0
    explore: bool = False
    max_steps: int | None = None
    policy_id: str | None = None
    opponent: Any = None
    video: Path | None = None
    seconds: float = math.inf  # for the policy's episodes
    known: Config = dataclasses.field(default_factory=dict)  # options whose code the caller has at hand


def evaluate(
    policy: str | os.PathLike[str],
    baseline: Any = None,
    *,
    episodes: int = 100,
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    seed: int = 0,
    explore: bool = False,
    max_steps: int | None = None,
    policy_id: str | None = None,
    opponent: Any = None,
) -> Evaluation:
    """Play a checkpoint, or an experiment's winner. Print the result to read it.

    `baseline` is a function, "module:function", a checkpoint or "random", and plays the same episodes. Episode n has
    the seed `seed + n`. `env_config` is merged into the one that training evaluated under.
    """
    return evaluated(
        policy, baseline, Conditions(env, env_config, episodes, seed, explore, max_steps, policy_id, opponent)
    )


def evaluated(policy: str | os.PathLike[str], baseline: Any, how: Conditions) -> Evaluation:
    first = whole_number("seed", how.seed, 0)
    seeds = range(first, first + whole_number("episodes", how.episodes, 1, limits.STEPS))
    if how.video:
        video.require_writable(how.video)
    folder, why = winning_checkpoint(policy)
    stored, other = read_checkpoint(folder), None if baseline is None else find_player(baseline, "baseline")
    settings = _settings(stored, how)
    limit, kpis = how.max_steps, settings.info_metrics or True

    def played(substitute: Player | None, count: int) -> tuple[Played, Lines]:
        with _env(settings, bool(how.video)) as env, contextlib.ExitStack() as stack:
            players = Players(env, stored, substitute, how.policy_id, how.opponent, how.explore)
            show = (
                stack.enter_context(video.recording(env, how.video)) if how.video and not substitute else lambda: None
            )
            label, seconds = ("baseline", math.inf) if substitute else ("policy", how.seconds)
            most = limit or env.time_limit or settings.evaluation_max_episode_steps
            found = play(env, players, label, seeds[:count], most, kpis, seconds, show)
            cut = f"{counted(found.cut, 'episode')} of the {label} had not ended after {most:,} steps."
            cut += " --max-steps sets that."
            lines = [] if substitute else players.lines(found.summaries) + _about_env(stored, settings, env)
            return found, lines + ([("Note", cut)] if found.cut else [])

    own, remarks = played(None, len(seeds))
    theirs, further = played(other, len(own.rows)) if other else (Played([], [], [], 0), [])
    remarks = [*([("Played", why)] if why else []), *remarks, *further, *_about_episodes(own, theirs, settings)]
    what = "policies" if len(stored.state["policies"]) > 1 and not how.policy_id else "policy"
    count = counted(len(own.rows), "exploring episode" if how.explore else "greedy episode")
    evaluation = Evaluation(
        f"{settings.find_env().name}: {count} of the {what} at iteration {stored.manifest['iteration']}",
        str(stored.folder),
        plain(settings.env_config),
        own.rows,
        name_of(other) if other else None,
        theirs.rows,
        remarks=remarks + ([("Video", str(how.video))] if how.video else []),
    )
    if why:
        goal = StoredExperiment(policy).settings
        evaluation.judge_by(goal["ranking"], goal.get("constraints", ()))
    return evaluation


def _settings(stored: Stored, how: Conditions) -> Settings:
    """With the env that is to be played."""
    state, known = (
        stored.state,
        {key: value for key, value in how.known.items() if key in ("env", "env_config", "model")},
    )
    changes = {"callbacks": None, "warm_start": None, "input_allow_pickle": False, "custom_evaluation_function": None}
    changes |= known | ({"env": how.env} if how.env else {})
    config = stored_code.restored_config(_without_agents(state["config"]), changes)
    stored_code.require_loaded(config, changes)
    settings, _ = settings_from(options_of(algorithm_name(state["algorithm"])), config)
    settings = settings if how.env else settings.for_evaluation
    return dataclasses.replace(settings, env_config=merged(settings.env_config, dict(how.env_config or {})))


def _without_agents(config: Config) -> Config:
    """Playing needs neither the mapping nor the scripts, which are code."""
    kept = {key: value for key, value in config.items() if key != "multiagent"}
    if isinstance(evaluation := config.get("evaluation_config"), dict):
        kept["evaluation_config"] = {k: v for k, v in evaluation.items() if k != "multiagent" and k not in OF_AGENTS}
    return kept


@contextlib.contextmanager
def _env(settings: Settings, renders: bool) -> Iterator[AgentsEnv]:
    """A new one for each player, since an env may carry something from one episode into the next."""
    source = settings.find_env()
    shown = {"render_mode": "rgb_array"} if renders and video.takes_render_mode(source) else {}
    with GlobalRandom(np.random.SeedSequence(0)):
        context = EnvContext(settings.env_config | shown, settings.worker_indices[0], 0, settings.num_workers)
        env = source.make_with_agents(context)
    with contextlib.closing(env):
        yield env


def _about_env(stored: Stored, settings: Settings, env: AgentsEnv) -> list[tuple[str, str]]:
    now = provenance.of_env(env.unwrapped) | {"files": provenance.file_digests(settings.env_config)}
    notes = [provenance.changes(stored.state.get("provenance", {}), now)]
    acted = env.cast.spaces.get(ONLY_AGENT, (None, None))[1] if len(stored.state["policies"]) == 1 else None
    if acted and (trained := stored.description(stored.policy_name(None)).action_space) != acted:
        notes.append(
            "The policy gives actions for {}, but this env takes {}.".format(*map(gymnasium_space, (trained, acted)))
        )
    return [("Note", note) for note in notes if note]


def _about_episodes(own: Played, theirs: Played, settings: Settings) -> list[tuple[str, str]]:
    lines, outcomes = [], {repr([value for name, value in row.items() if name not in LABELS]) for row in own.rows}
    if len(own.rows[0]) > len(LABELS) + 2 and not isinstance(settings.info_metrics, dict):
        lines.append(("KPIs", "A KPI is an episode's last value in info. info_metrics can sum or average one"))
    if len(own.rows) > 2 and len(outcomes) == len(set(own.beginnings)) == 1:
        lines.append(("Note", "All episodes were alike, so they are one episode, and the intervals say nothing."))
    if theirs.rows and own.beginnings != theirs.beginnings:
        text = "The two met different episodes, which widens the intervals. Draw from the seed that reset() is given."
        lines.append(("Note", text))
    return lines
