"""What an env is like, as far as that decides how to train on it."""

import collections
import contextlib
import statistics
from dataclasses import dataclass

from covey.common import notices
from covey.envs.agents.adapter import Cast
from covey.envs.probe import Probe
from covey.envs.scripted import RANDOM, Script
from covey.envs.source import EnvContext, EnvSource
from covey.evaluation.players import Player, Players
from covey.evaluation.playing import Played, play
from covey.report.evaluation import LABELS, LENGTH
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.settings import Settings

MOST_EPISODES = 20
FIRST_SEED = 2**30  # of episodes that serve only as a look


@dataclass(frozen=True)
class Survey:
    cast: Cast
    step_seconds: float  # of the env alone
    episode_steps: float  # as many as are to be expected
    has_limit: bool  # whether episodes are known to end
    is_zero_sum: bool
    shares_process: bool  # whether several of them can
    is_vector: bool
    figures: dict[str, float]  # the means of the return and the KPIs, under the baseline or else under random play


def _played(source: EnvSource, player: Player, seconds: float) -> tuple[Played, Cast, int | None]:
    with contextlib.closing(source.make_with_agents(EnvContext(source.config, 1, 0, 1))) as env:
        seeds, players = range(FIRST_SEED, FIRST_SEED + MOST_EPISODES), Players(env, None, player)
        played = play(env, players, "", seeds, Settings.evaluation_max_episode_steps, True, seconds, may_cut=True)
        return played, env.cast, env.time_limit


def survey(source: EnvSource, baseline: Player | None, seconds: float) -> Survey:
    """It plays for about `seconds`."""
    with notices.collecting():  # they are left to the trials, to which they apply
        findings = Probe(source, 2, Settings.action_mask_key, Settings.sample_timeout_s, prepare=compile_if_asked).run(
            True
        )
        played, cast, time_limit = _played(source, baseline or Script(RANDOM), seconds)
    whole = played.rows[: max(1, len(played.rows) - played.cut)]
    values: dict[str, list[float]] = collections.defaultdict(list)
    for name, value in (item for row in whole for item in row.items() if item[0] not in LABELS):
        values[name].append(value)
    # Whether one agent's gain is another's loss.
    stakes = sum(abs(total) for episode in played.summaries for _, _, total in episode.agents)
    is_zero_sum = len(cast.spaces) > 1 and sum(abs(episode.total_reward) for episode in played.summaries) < 0.1 * stakes
    has_ended = played.cut < len(played.rows)
    return Survey(
        cast,
        findings.seconds_per_step,
        (max(values[LENGTH]) if has_ended else 0) if not time_limit or (baseline and has_ended) else time_limit,
        bool(has_ended or time_limit),
        is_zero_sum,
        not findings.conflict,
        findings.is_vector,
        {name: statistics.fmean(own) for name, own in values.items()},
    )
