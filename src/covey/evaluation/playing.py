"""Episodes that each have a seed of their own, so that any two players meet the same ones."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from covey.common.global_random import GlobalRandom
from covey.envs.agents.adapter import ONLY_AGENT, AgentsEnv
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.batch.episodes import InfoMetrics
from covey.envs.batch.protocol import EpisodeSummary
from covey.evaluation.players import Players
from covey.report.evaluation import LABELS, LENGTH, RETURN, Row

FEWEST_EPISODES = 3  # that are played however late it is


class Played(NamedTuple):
    rows: list[Row]
    summaries: list[EpisodeSummary]
    beginnings: list[int]  # a checksum of each one's first observations
    cut: int  # how many had not ended at the limit


def play(
    env: AgentsEnv,
    players: Players,
    label: str,
    seeds: Sequence[int],
    limit: int,
    info_metrics: Any = True,
    seconds: float = math.inf,
    show: Callable[[], None] = lambda: None,
    may_cut: bool = False,
) -> Played:
    """No episode begins after `seconds`, but for the first few. With `may_cut`, play ends then even in mid-episode."""
    game, deadline, cut = Game(0, players.seat, [InfoMetrics(info_metrics)]), time.monotonic() + seconds, 0
    game.attach(env, None)
    rows, summaries, beginnings, limit = [], [], [], min(limit, env.time_limit or limit)
    for number, seed in enumerate(seeds):
        if number >= (1 if may_cut else FEWEST_EPISODES) and time.monotonic() > deadline:
            break
        players.begin(number, seed)
        with GlobalRandom(np.random.SeedSequence(seed)), faults_located(game):
            game.begin_episode(seed, None)
            beginnings.append(_checksum([seat.observation for seat in game.due]))
            while not game.is_over and game.length < limit:
                show()
                for seat in game.due:
                    seat.action = players.action(seat)
                game.step()
                if may_cut and time.monotonic() > deadline:
                    break
            show()
            summaries.append(summary := game.summary())
        row: Row = {
            "player": label,
            "episode": number,
            "seed": seed,
            RETURN: players.own_return(summary),
            LENGTH: game.length,
        }
        for name, value in (summary.extras or {})["custom_metrics"].items():
            name = name.removeprefix(f"{ONLY_AGENT}/")
            row |= (
                {f"info/{name}" if name in (*LABELS, RETURN, LENGTH) else name: value} if math.isfinite(value) else {}
            )
        rows.append(row)
        cut += not game.is_over
    return Played(rows, summaries, beginnings, cut)


def _checksum(observations: Any) -> int:
    with np.printoptions(threshold=10_000):
        return zlib.crc32(repr(observations).encode())
