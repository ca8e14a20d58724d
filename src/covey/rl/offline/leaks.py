"""Columns that may tell what was known only after a decision. A policy that saw them would fail without them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.common.wording import listed
from covey.rl.offline.roles import plain_name

LEAST_ROWS = 30  # fewer may fit by chance
MOST_WIDTH = 300  # of the values that are compared with each other
MOST_PAIRS = 500
EXACT = 0.999  # of a variance, which leaves room for rounding

IDS, LATER, OF_ACTION = "ids", "later values", "about the action"

_PAST = frozenset({"prev", "previous", "last", "lag", "prior", "past", "yesterday", "before"})
_BY_WORD = {
    LATER: {"next", "future", "tomorrow"},
    "outcomes": {"reward", "rewards", "outcome", "advantage", "advantages", "rtg"},
    OF_ACTION: {"action", "actions", "propensity", "logit", "logits", "logp"},
    "notes": {"note", "notes", "comment", "comments", "remark", "remarks", "info", "infos"},
}
_RETURNS = ("return", "returns", "episode_return", "return_to_go", "returns_to_go", "discounted_return", "total_return")
_ID_NAMES = (
    "index",
    "idx",
    "row",
    "no",
    "nr",
    "level_0",
    "index_level_0",
    "run",
    "session",
    "trial",
    "trajectory",
    "seed",
)
_ID_WORDS = frozenset({"id", "uuid", "guid", "unnamed", "episode"})
_END_WORDS = frozenset({"done", "end", "ended", "final", "finished", "terminal", "terminated", "truncated", "last"})


def _words(heading: str) -> list[str]:
    """Those of 'CustomerID' too."""
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)).split("_")


def is_about_the_past(heading: str) -> bool:
    return bool(_PAST.intersection(_words(heading)))


def may_mark_ends(heading: str) -> bool:
    words = _words(heading)
    return bool(_END_WORDS.intersection(words)) and ("last" not in words or set(words) <= {"is", "last", "step"})


def later_headings(heading: str) -> list[str]:
    """The plain names that a column's value after the step may have."""
    name = plain_name(heading)
    return [f"next_{name}", f"{name}_next", f"new_{name}", f"{name}_new", f"{name}_after"]


def reason_in_heading(heading: str, others: list[str]) -> str:
    """Why a column of this heading is no part of the observation, or nothing."""
    name, words = plain_name(heading), _words(heading)
    if not name or name in _ID_NAMES or _ID_WORDS.intersection(words):
        return IDS
    if any(name in later_headings(other) for other in others) or words[-1] == "after":
        return LATER
    if is_about_the_past(heading):
        return ""
    if name in _RETURNS:
        return "outcomes"
    return next((reason for reason, telling in _BY_WORD.items() if telling.intersection(words)), "")


@dataclass(frozen=True)
class Sample:
    """A log's first rows, in the order of their episodes and steps. A category has a value for each label."""

    observed: Mapping[str, Doubles]  # by heading, with a row for each step
    actions: Doubles
    rewards: Doubles | None
    followed: Ints  # the rows after which the next one goes on with the episode
    episodes: Ints | None


def _unexplained(inputs: Doubles, targets: Doubles) -> float:
    """The share of the targets' variance that no linear function of the inputs gives. 1 where that cannot be told."""
    if len(inputs) < LEAST_ROWS + 2 * inputs.shape[1] or not np.ptp(targets, axis=0).any():
        return 1.0
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    spreads = inputs.std(axis=0)
    inputs = inputs / np.where(spreads, spreads, 1)
    weights = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ targets, rcond=1e-12)[0]
    return float(np.square(targets - inputs @ weights).sum() / np.square(targets).sum())


def _gives(inputs: Doubles, targets: Doubles) -> bool:
    return _unexplained(inputs, targets) < 1 - EXACT


def _sums_rewards(values: Doubles, sample: Sample) -> bool:
    """Whether it is a total that includes its own step's reward: so far, still to come, or of the whole episode."""
    rewards, rows = sample.rewards, sample.followed
    if rewards is None or values.shape[1] != 1 or len(rows) < LEAST_ROWS:
        return False
    both = np.hstack([values[rows], values[rows + 1]])
    if _gives(both, rewards[rows + 1]):
        return True
    # A balance before the step gives the reward with the next one too, but that rises by it.
    is_rising = np.dot(both[:, 1] - both[:, 0], rewards[rows] - rewards[rows].mean()) > 0
    if _gives(both, rewards[rows]) and not is_rising:
        return True
    if sample.episodes is None or np.ptp(both, axis=1).any() or not np.ptp(values):
        return False
    totals = np.bincount(sample.episodes, rewards)[sample.episodes]
    return bool(np.isclose(totals, values[:, 0], rtol=1e-3, atol=1e-2)[totals != 0].sum() > 0.8 * np.sum(totals != 0))


def _later_values(sample: Sample) -> Iterator[tuple[str, str]]:
    """Pairs of a column, and the one whose value in the next row it holds."""
    rows = sample.followed[:MOST_PAIRS]
    if len(rows) < LEAST_ROWS:
        return
    for heading, values in sample.observed.items():
        for other, earlier in sample.observed.items():
            if other == heading or values.shape != earlier.shape or is_about_the_past(other):
                continue
            moves: Array = (earlier[rows] != earlier[rows + 1]).any(axis=1)
            is_same = (values[rows] == earlier[rows + 1]).all(axis=1)
            if moves.sum() >= LEAST_ROWS and is_same.mean() > 0.95 and is_same[moves].mean() > 0.9:
                yield heading, other


def doubts(sample: Sample) -> Iterator[tuple[list[str], str]]:
    """Columns whose values look like an outcome, each time with what shows that."""
    rewards = sample.rewards
    for heading, values in sample.observed.items():
        if _gives(values, sample.actions) and _gives(sample.actions, values):
            yield [heading], "it says the same as the action"
        elif rewards is not None and (_gives(values, rewards) or _gives(values, (rewards != 0) * 1.0)):
            yield [heading], "the reward follows from it"
        elif _sums_rewards(values, sample):
            yield [heading], "it is a sum of rewards that includes the row's own"
    if sum(values.shape[1] for values in sample.observed.values()) > MOST_WIDTH:
        return
    for heading, other in _later_values(sample):
        yield [heading], f"it holds what {other!r} is in the next row"

    def gives_reward(headings: list[str]) -> bool:
        inputs = np.hstack([sample.actions, *(sample.observed[heading] for heading in headings)])
        return rewards is not None and _unexplained(inputs, rewards) < 1e-5

    needed = list(sample.observed)
    if gives_reward(needed) and not gives_reward([]):
        for heading in sample.observed:
            if gives_reward(fewer := [other for other in needed if other != heading]):
                needed = fewer
        yield needed, f"the reward is a weighted sum of {listed(map(repr, needed))}, at most with the action"
