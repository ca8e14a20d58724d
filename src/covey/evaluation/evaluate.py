"""A checkpoint's policy in its env, and a baseline in its place."""

import collections
import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey.common import limits, secrets
from covey.common.arguments import whole_number
from covey.common.errors import ConfigError
from covey.common.nested import Config, merged
from covey.common.wording import counted, listed
from covey.envs import provenance
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.batch.crashes import counted_returns
from covey.envs.http.env import HTTP_ENV
from covey.envs.source import EnvContext
from covey.envs.spaces import gymnasium_space
from covey.evaluation import video
from covey.evaluation.behaviour import Watcher, behaviour_in
from covey.evaluation.diagnosing import curve_behind, evaluation_symptoms
from covey.evaluation.figures import Figures, wanted_info
from covey.evaluation.goal import Goal, asked_goal, checked_reductions
from covey.evaluation.players import Player, Players, find_player, name_of
from covey.evaluation.playing import Played, PlayedEpisode, Playing, ReplaceableEnv, TimeLimit
from covey.evaluation.recording import Recording
from covey.report.evaluation import ERROR, RETURN, Evaluation, Row
from covey.report.screen import Lines
from covey.report.text import shortened, value_text
from covey.report.winner import winning_checkpoint
from covey.rl.checkpoint import Stored, read_checkpoint
from covey.rl.settings import Settings
from covey.store.checkpoints import existing_path
from covey.store.experiment import StoredExperiment, is_experiment
from covey.store.values import encode, plain
from covey.trials import stored_code
from covey.trials.typed import typed

VERDICT_SEED = 10**9  # of a verdict's first episode, apart from those that users try by hand
# Playing needs only these settings, so the code of any other need not be at hand.
_OF_ENV = (
    *("env", "env_config", "horizon", "atari_preprocessing", "allow_normalizing_wrappers", "vectorize", "num_workers"),
    *("info_metrics", "evaluation_max_episode_steps", "recreate_failed_workers"),
)
_OF_EVALUATION = "env", "env_config", "horizon", "info_metrics"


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
    time_limit: TimeLimit = dataclasses.field(default_factory=TimeLimit)  # for both players' episodes
    policy_share: float = 0.5  # of that time, if there is a baseline
    known: Config = dataclasses.field(default_factory=dict)  # options whose code the caller has at hand
    goal: Goal | None = None  # in the place of the experiment's
    info_metrics: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The keys that the env's info is known to have. With them, the goal has been checked before, and is not refused.
    checked_keys: Sequence[str] | None = None
    is_for_report: bool = True  # whether what the policy does is recorded too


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
    metric: str | None = None,
    mode: str | None = None,
    constraints: Sequence[str] | str = (),
    info_metrics: Mapping[str, str] | None = None,
) -> Evaluation:
    """Play a trained policy, alone or beside a baseline. Print the result to read it.

    Args:
        policy: A checkpoint's folder, or a run's, which stands for its winner.
        baseline: A function, "module:function", a checkpoint or "random". It plays the same episodes.
        episodes: How many to play.
        env: Another env than the one that it was trained on.
        env_config: Changes to the one that training evaluated under.
        seed: Of the first episode. Each further one has the next.
        explore: Whether it draws its actions as in training, and does not take the most probable.
        max_steps: Episodes are cut after this many.
        policy_id: Which of a checkpoint's policies is judged.
        opponent: Who plays the other agents, or a dict that gives the scripts of training by their names.
        metric: What to judge by, such as "sum(cost)", in the place of the run's metric.
        mode: "max" or "min", for that metric.
        constraints: Such as "sum(cost) <= 10", in the place of the run's.
        info_metrics: What a bare name from the env's info stands for, as in {"cost": "sum"}.
    """
    how = Conditions(env, env_config, episodes, seed, explore, max_steps, policy_id, opponent, is_for_report=False)
    goal, reductions = asked_goal(metric, mode, constraints), checked_reductions(info_metrics)
    return evaluated(policy, baseline, dataclasses.replace(how, goal=goal, info_metrics=reductions))


def evaluated(policy: str | os.PathLike[str], baseline: Any, how: Conditions) -> Evaluation:
    secrets.note(how.env_config or {})
    first = whole_number("seed", how.seed, 0)
    seeds = range(first, first + whole_number("episodes", how.episodes, 1, limits.STEPS))
    if how.max_steps is not None:
        whole_number("max_steps", how.max_steps, 1)
    if how.video:
        video.require_writable(how.video)
    folder, why = winning_checkpoint(policy)
    stored, other = read_checkpoint(folder), None if baseline is None else find_player(baseline, "baseline")
    settings, trained_info = _settings(stored, how)
    wanted, names = wanted_info(trained_info, settings.info_metrics, how.info_metrics), _names_in(how.goal)
    if how.checked_keys is not None:  # the goal is all that was asked for
        wanted = wanted_info(how.info_metrics)

    limit = how.time_limit
    is_same_env = _is_same_env(stored, settings, how)
    recording = Recording(stored, how.policy_id, is_same_env, how.explore)
    own_limit = limit.part(how.policy_share) if other else limit
    played, remarks = _play(stored, settings, None, seeds, own_limit, how, recording.note_choice)
    ours, theirs = played.episodes, []
    caveats = _about_endings(played, "policy")
    if other:
        same_seeds = [episode.seed for episode in ours]
        baseline_played, _ = _play(stored, settings, other, same_seeds, limit.after(played.seconds), how)
        theirs = baseline_played.episodes
        caveats += _about_endings(baseline_played, "baseline")
    figures = Figures(ours + theirs, wanted, names, how.checked_keys or ())
    if how.checked_keys is None:
        figures.require_usable(names)
    rows = [figures.row("policy", episode) for episode in ours] + [figures.row("baseline", one) for one in theirs]
    caveats += _count_crashes(rows)

    what = "policies" if len(stored.state["policies"]) > 1 and not how.policy_id else "policy"
    count = counted(len(ours), "exploring episode" if how.explore else "greedy episode")
    remarks = [*([("Played", why)] if why else []), *remarks, *_about_episodes(ours, theirs)]
    evaluation = Evaluation(
        f"{settings.find_env().name}: {count} of the {what} at iteration {stored.manifest['iteration']}",
        str(stored.folder),
        plain(settings.env_config),
        rows[: len(ours)],
        name_of(other) if other else None,
        rows[len(ours) :],
        remarks=remarks + ([("Video", str(how.video))] if how.video else []),
        measures={name: str(measure) for name, measure in figures.measures.items()},
        doubts=figures.doubts(),
        caveats=caveats,
        plays=recording.plays(),
        is_like_training=is_same_env and not how.explore,
    )
    if evaluation.plays:
        evaluation.symptoms = evaluation_symptoms(evaluation, curve_behind(stored))
    if why:
        given = existing_path(policy)
        experiment = StoredExperiment(given if is_experiment(given) else given.parent).settings
        evaluation.judge_by(experiment["ranking"], experiment.get("constraints", ()))
    if how.goal and how.goal.metric:
        evaluation.metric, evaluation.mode = how.goal.metric, how.goal.mode
    if how.goal and how.goal.constraints:
        evaluation.constraints = list(map(str, how.goal.constraints))
    evaluation.behaviour = behaviour_in(evaluation, played.watcher, baseline_played.watcher if other else None)
    return evaluation


def _is_same_env(stored: Stored, settings: Settings, how: Conditions) -> bool:
    """Whether `settings` make the env as training's own episodes had it."""
    trained = stored.state["config"]
    if how.env or _part(trained.get("evaluation_config"), ("env", "horizon")):
        return False
    return bool(encode(settings.env_config) == (trained.get("env_config") or {}))


def _names_in(goal: Goal | None) -> list[str]:
    return goal.names if goal else []


def _play(
    stored: Stored,
    settings: Settings,
    substitute: Player | None,
    seeds: Sequence[int],
    limit: TimeLimit,
    how: Conditions,
    note_choice: Callable[[Seat], None] = lambda seat: None,
) -> tuple[Played, Lines]:
    """Each player gets a new env, since an env may carry something from one episode into the next."""
    recording = None if substitute else how.video
    source = settings.find_env()
    shown = {"render_mode": "rgb_array"} if recording and video.takes_render_mode(source) else {}
    context = EnvContext(settings.env_config | shown, settings.worker_indices[0], 0, settings.num_workers)
    with contextlib.closing(ReplaceableEnv(source, context)) as envs, contextlib.ExitStack() as stack:
        players = Players(envs.env, stored, substitute, how.policy_id, how.opponent, how.explore, how.known)
        most_steps = how.max_steps or envs.env.time_limit or settings.evaluation_max_episode_steps
        if recording:
            show = stack.enter_context(video.recording(envs.env, recording))
            playing = Playing(players, most_steps, show=show, note_choice=note_choice)
        else:
            new_env = envs.replace if settings.recreate_failed_workers else None
            playing = Playing(players, most_steps, new_env, note_choice=note_choice)
        watcher = Watcher(samples_steps=not substitute) if how.is_for_report else None
        played = playing.play(seeds, limit, watcher=watcher)
        if not played.episodes:
            raise ConfigError(f"The policy had no seat in {counted(played.absent, 'episode')}. Play more of them.")
        summaries = [episode.summary for episode in played.episodes]
        return played, players.lines(summaries) + _about_env(stored, settings, envs.env)


def _about_endings(played: Played, player: str) -> list[str]:
    sentences = []
    lengths = [episode.summary.length for episode in played.episodes if episode.is_cut]
    if lengths:
        sentences.append(
            f"{counted(len(lengths), 'episode')} of the {player} had not ended after {max(lengths):,} steps, and "
            "counted as far as that. --max-steps sets the limit, and a time budget may lower it."
        )
    if played.abandoned_steps:
        steps = counted(played.abandoned_steps, "step")
        sentences.append(f"The time ran out {steps} into a further episode of the {player}, which is not counted.")
    if played.absent:
        sentences.append(f"The {player} had no seat in {counted(played.absent, 'other episode')}.")
    return sentences


def _count_crashes(rows: list[Row]) -> list[str]:
    """Give each episode in which the env raised a return below all others, as training does, and say so."""
    crashed = [row for row in rows if ERROR in row]
    if not crashed:
        return []
    returns = counted_returns([row[RETURN] for row in rows], [ERROR in row for row in rows])
    for row, value in zip(rows, returns, strict=True):
        row[RETURN] = value
    players = collections.Counter(row["player"] for row in crashed)
    where = listed(f"{counted(count, 'episode')} of the {player}" for player, count in players.items())
    error = shortened(crashed[0][ERROR], 200)
    return [f"The env raised in {where} ({error}). Each counts with a return of {value_text(crashed[0][RETURN])}."]


def training_settings(stored: Stored, how: Conditions) -> Settings:
    """Those of a checkpoint's settings that make its env."""
    config = _part(stored.state["config"], _OF_ENV)
    config["evaluation_config"] = _part(stored.state["config"].get("evaluation_config"), _OF_EVALUATION)
    given = {"env_config": how.env_config, "evaluation_config": {"env_config": how.env_config}}
    changes = _part(how.known, ("env", "env_config"))
    if how.env:
        changes["env"] = how.env
        if config.get("env") == HTTP_ENV:  # whose env_config is the server's
            changes["env_config"] = {}
    if not (config.get("env") or changes.get("env")):
        raise ConfigError(
            "This policy was trained on a log, without an env. Give an env to play (env=, or --env), or estimate its "
            "return from a log (covey.estimate, or --data LOG)."
        )
    config = stored_code.restored_config(stored_code.with_secrets_from(config, given), changes)
    stored_code.require_loaded(config, changes)
    return typed(Settings, config)


def _settings(stored: Stored, how: Conditions) -> tuple[Settings, Any]:
    """With the env that is to be played. Training's `info_metrics` come too, since evaluation's may replace them."""
    settings = training_settings(stored, how)
    played = settings.for_evaluation
    if how.env:
        played = dataclasses.replace(settings, info_metrics=played.info_metrics)
    env_config = merged(played.env_config, dict(how.env_config or {}))
    return dataclasses.replace(played, env_config=env_config), settings.info_metrics


def _part(config: Config | None, keys: Sequence[str]) -> Config:
    """The values of those keys that are set."""
    return {key: value for key, value in (config or {}).items() if key in keys and value is not None}


def _about_env(stored: Stored, settings: Settings, env: AgentsEnv) -> list[tuple[str, str]]:
    now = provenance.of_env(env.unwrapped) | {"files": provenance.file_digests(settings.env_config)}
    notes = [provenance.changes(stored.state.get("provenance", {}), now)]
    acted = env.cast.spaces.get(ONLY_AGENT, (None, None))[1] if len(stored.state["policies"]) == 1 else None
    if acted and (trained := stored.description(stored.policy_name(None))).action_space != acted:
        text = "The policy gives actions for {}, but this env takes {}."
        if trained.pointers:
            text = "The policy trained with the actions {}, and this env takes {}."
        notes.append(text.format(*map(gymnasium_space, (trained.action_space, acted))))
    return [("Note", note) for note in notes if note]


def _about_episodes(ours: list[PlayedEpisode], theirs: list[PlayedEpisode]) -> list[tuple[str, str]]:
    lines = []
    outcomes = {(one.beginning, one.score, one.summary.length, repr(one.info.metrics())) for one in ours}
    if len(ours) > 2 and len(outcomes) == 1:
        lines.append(("Note", "All episodes were alike. If the env draws nothing at random, they are one episode."))
    beginnings = {episode.seed: episode.beginning for episode in ours if not episode.error}
    if any(beginnings.get(one.seed, one.beginning) != one.beginning for one in theirs if not one.error):
        text = "The two met different episodes, which widens the intervals. Draw from the seed that reset() is given."
        lines.append(("Note", text))
    return lines
