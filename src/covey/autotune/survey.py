"""What an env is like, as far as that decides how to train on it."""

import contextlib
import dataclasses
import statistics
from dataclasses import dataclass

from covey.autotune.budget import LONGEST_EPISODE, Costs
from covey.autotune.step_budget import LONGEST_SHARE, SURVEY_SHARE
from covey.autotune.traits import Traits
from covey.common import notices
from covey.envs.agents.adapter import Cast
from covey.envs.probe import Findings, Probe
from covey.envs.scripted import RANDOM, Script
from covey.envs.source import EnvContext, EnvSource
from covey.evaluation.players import Player, Players
from covey.evaluation.playing import Played, PlayedEpisode, Playing, ReplaceableEnv, TimeLimit
from covey.experiment.site import new_backend
from covey.placement.layout import waiting_slots
from covey.placement.machine import is_local_mode
from covey.report.evaluation import LENGTH, RETURN
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.sampling.copies import tried_apart
from covey.rl.settings import Settings

MOST_EPISODES = 20
FEWEST_GAMES = 6  # of several agents, since a draw does not show that they are rivals
FIRST_SEED = 2**30  # of episodes that serve only as a look
GUESSED_UPDATE_SECONDS = 1e-3
MOST_WAITING = 8  # copies of a simulator, which may each be a large program
BRIEF_SECONDS = 1.0  # in a shorter look, one pause of the machine can make a fast env seem slow
PLAYING_SECONDS = 5e-4  # at most, of what playing in Python adds to a step


@dataclass(frozen=True)
class Survey:
    cast: Cast
    step_seconds: float  # of the env alone
    acting_seconds: float  # of the player, for each step
    time_limit: int | None
    is_zero_sum: bool
    findings: Findings
    episodes: list[PlayedEpisode]  # of the baseline, or else of random play
    steps: int = 0  # that playing those took
    update_seconds: float = GUESSED_UPDATE_SECONDS  # of a replay algorithm's gradient step
    traits: Traits = dataclasses.field(default_factory=Traits)

    def most_copies(self, cpus: int) -> int:
        """That can step at the same time."""
        if self.findings.only_one:
            return 1
        return max(cpus, min(MOST_WAITING, waiting_slots(cpus, self.findings.cpu_share)))

    @property
    def whole_episodes(self) -> list[PlayedEpisode]:
        return [episode for episode in self.episodes if not (episode.is_cut or episode.error)]

    @property
    def longest_seen(self) -> int:
        return max(episode.summary.length for episode in self.whole_episodes or self.episodes)

    @property
    def episode_steps(self) -> int:
        """As many as a trained policy's are expected to have, or 0 if nothing tells."""
        return self.time_limit or (self.longest_seen if self.whole_episodes else 0)

    @property
    def has_limit(self) -> bool:
        """Whether episodes are known to end."""
        return bool(self.episode_steps)

    @property
    def figures(self) -> dict[str, float]:
        """The mean return and length."""
        episodes = self.whole_episodes or self.episodes
        return {
            RETURN: statistics.fmean(episode.score for episode in episodes),
            LENGTH: statistics.fmean(episode.summary.length for episode in episodes),
        }

    @property
    def mean_duration(self) -> float:
        """Of a step, in the env's unit of time. It is 1 if the env gives no durations, or if no time has passed."""
        time = sum(episode.time for episode in self.episodes)
        return time / sum(episode.summary.length for episode in self.episodes) if time else 1.0

    def costs(self, has_baseline: bool, meets_baseline: bool) -> Costs:
        baseline_seconds = self.acting_seconds if has_baseline else None
        has_ended, agents = bool(self.whole_episodes), len(self.cast.spaces)
        return Costs(
            self.step_seconds, agents, self.longest_seen, has_ended, self.time_limit, baseline_seconds, meets_baseline
        )


def _played(
    source: EnvSource, player: Player, limit: TimeLimit, budget_steps: int | None
) -> tuple[Played, Cast, int | None]:
    with contextlib.closing(ReplaceableEnv(source, EnvContext(source.config, 1, 0, 1))) as envs:
        most_steps, seeds = envs.env.time_limit or LONGEST_EPISODE, range(FIRST_SEED, FIRST_SEED + MOST_EPISODES)
        if budget_steps:
            most_steps = min(most_steps, int(LONGEST_SHARE * budget_steps))
        playing = Playing(Players(envs.env, None, player), most_steps, envs.replace)
        fewest = FEWEST_GAMES if len(envs.env.cast.spaces) > 1 else 1
        if budget_steps:  # the first ones tell how many more it can pay for
            played = playing.play(seeds[:fewest], limit, fewest)
            seeds = seeds[fewest : int(fewest * SURVEY_SHARE * budget_steps / max(1, played.steps))]
            fewest = 0
        played = playing.play(seeds, limit, fewest)
        return played, envs.env.cast, envs.env.time_limit


def _step_seconds(played: Played) -> float:
    return played.env_seconds / max(1, played.steps)


def survey(
    source: EnvSource, baseline: Player | None, seconds: float, patience: float = 0.0, budget_steps: int | None = None
) -> Survey:
    """It plays for about `seconds`, and for up to `patience` seconds if it takes that to see whole episodes.

    It also keeps to a small share of any `budget_steps`.
    """
    with notices.collecting():  # they are left to the trials, to which they apply
        probe = Probe(source, 2, Settings.action_mask_key, Settings.sample_timeout_s, prepare=compile_if_asked)
        findings = probe.run(True)
        if is_local_mode():  # where nothing waits side by side, and no env can be kept apart
            findings = dataclasses.replace(findings, cpu_share=1.0, only_one=findings.conflict)
        else:
            findings = tried_apart(probe, findings, new_backend, wants_threads=True)
        player, limit = baseline or Script(RANDOM), TimeLimit(seconds, max(seconds, patience))
        played, cast, time_limit = _played(source, player, limit, budget_steps)
        # The probe times a few first steps as training takes them, and so misses slow resets and slow later steps.
        plausible = 1.5 * findings.seconds_per_step + PLAYING_SECONDS * len(cast.spaces)
        overall = _step_seconds(played)
        if overall > plausible and played.seconds < BRIEF_SECONDS and not budget_steps:
            overall = min(overall, _step_seconds(_played(source, player, limit, None)[0]))
    step_seconds = overall if overall > plausible else findings.seconds_per_step
    acting_seconds = (played.seconds - played.env_seconds) / max(1, played.steps - 1)
    # Whether one agent's gain is another's loss.
    summaries = [episode.summary for episode in played.episodes]
    stakes = sum(abs(total) for summary in summaries for _, _, total in summary.agents)
    is_zero_sum = len(cast.spaces) > 1 and sum(abs(summary.total_reward) for summary in summaries) < 0.1 * stakes
    return Survey(
        cast,
        step_seconds,
        acting_seconds,
        time_limit,
        is_zero_sum,
        findings,
        played.episodes,
        played.steps,
    )
