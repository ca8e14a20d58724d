"""Dividing a time budget between training, selection and the verdict. Pure arithmetic."""

import datetime
import re
from dataclasses import dataclass

from covey.common.errors import ConfigError
from covey.common.wording import brief, duration

ROUNDS, LONGEST_ITERATION = 12, 15.0
SELECTION_SHARE, VERDICT_SHARE = 0.1, 0.04  # of the budget
FEWEST_EPISODES, MOST_EPISODES, ENDLESS_EPISODE = 3, 200, 1000
CLOSING_SECONDS, HURRIED_SECONDS = 3.0, 3.0  # for the report, and for the verdict after Ctrl-C
# Guesses: what a round and an episode cost beside their steps, and an agent's step in selection and in the verdict.
ROUND_SECONDS, EPISODE_SECONDS, SELECTING_SECONDS, JUDGING_SECONDS = 0.2, 5e-4, 8e-6, 5e-5
WORTH_PROCESSES_SECONDS = 5.0  # of a round's evaluation, since its processes start anew in each round
LEAST_FADE = 0.03
_UNITS = {"h": 3600, "m": 60, "s": 1}


def as_seconds(budget: str | float | datetime.timedelta) -> float:
    """From seconds, a timedelta, or text such as "90s", "10m" or "1h30m"."""
    text = str(budget.total_seconds() if isinstance(budget, datetime.timedelta) else budget).lower().replace(" ", "")
    text = text.replace("min", "m") + ("s" if text[-1:].isdigit() and not re.search("[hm]", text) else "")
    parts = re.findall(r"(\d+(?:\.\d*)?)([hms])", text)
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != text or not seconds:
        raise ConfigError(f"The budget must be a time such as 90s, 10m or 1h30m; got {brief(budget)}.")
    return seconds


def survey_seconds(seconds: float) -> float:
    return min(max(seconds / 100, 0.3), 30)


@dataclass(frozen=True)
class Division:
    training_seconds: float
    interval: int  # iterations in a round
    iteration_seconds: float  # in the first round
    selecting: int  # episodes after each round
    episodes: int  # of the verdict
    episode_seconds: float  # of each of those
    longest_episode: int


def divide(
    seconds: float, spent: float, step_seconds: float, episode_steps: float, agents: int, players: int
) -> Division:
    """`spent` has gone into starting up. `episode_steps` is 0 if none has ended. `players` each play the verdict."""
    steps = int(episode_steps) or ENDLESS_EPISODE
    selected, judged = (
        steps * (step_seconds + agents * own) + EPISODE_SECONDS for own in (SELECTING_SECONDS, JUDGING_SECONDS)
    )
    least = spent + CLOSING_SECONDS + FEWEST_EPISODES * (players * judged + 6 * selected) + 3
    if seconds < least:
        raise ConfigError(
            f"The budget is too small: starting up took {duration(spent)}, and an episode takes {duration(selected)}. "
            f"Allow {duration(1.2 * least + 5)} or more."
        )
    episodes = _count(VERDICT_SHARE * seconds / players / judged)
    left = seconds - spent - CLOSING_SECONDS - players * episodes * judged
    selecting = _count(SELECTION_SHARE * left / ROUNDS / selected)
    overhead = selecting * selected + ROUND_SECONDS
    interval = int(_round_seconds(left, overhead) / LONGEST_ITERATION) + 1
    each = iteration_seconds(left, left, overhead, interval)
    training = left * interval * each / (interval * each + overhead)
    return Division(training, interval, round(each, 2), selecting, episodes, judged, steps)


def _count(episodes: float) -> int:
    return int(min(max(episodes, FEWEST_EPISODES), MOST_EPISODES))


def _round_seconds(total: float, overhead: float) -> float:
    """Where a round's end costs much, such as starting samplers again, there are fewer."""
    return max(total / ROUNDS, min(10 * overhead, total / 3), 5 * overhead)


def iteration_seconds(left: float, total: float, overhead: float, interval: int) -> float:
    """So that whole rounds fill what is `left`. `overhead` is what a round takes beside its training."""
    rounds = max(1, round(left / _round_seconds(total, overhead)))
    return max(0.05, (left / rounds - overhead) / interval)


def fade(progress: float) -> float:
    return round(min(1.0, max(LEAST_FADE, 1.25 * (1 - progress))), 3)


def is_used_up(left: float, overhead: float) -> bool:
    return left < 1.5 * overhead + 0.5
