"""Some episodes of a log, taken into memory to estimate what a policy would earn."""

import math

import numpy as np

from covey.common.arrays import Floats, Ints
from covey.envs.actions import clipped_rows
from covey.rl.data.log import Log
from covey.rl.estimates.estimator import Estimator
from covey.rl.estimates.figures import Estimates
from covey.rl.estimates.sample import Actions, Sample
from covey.rl.kernels.layout import DURATION, KEY, NEXT_ROW, OWN_REWARD, POSITION, PROBABILITY
from covey.rl.offline.columns import needed
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.policy import Policy

VERDICT_STEPS, RANKING_STEPS = 200_000, 30_000
MOST_BACKUPS = 40_000_000  # the steps times the horizon, which the time grows with
MOST_NUMBERS = 2**24  # in all observations
CHUNK_ROWS = 2048


def policy_obstacle(description: PolicyDescription) -> str:
    """Why the return of such a policy cannot be estimated from any log."""
    if description.layout.states or description.body.sees_action or description.body.sees_reward:
        return "it has memory, so what it would do depends on steps that the log did not take"
    if description.correction:
        return "it corrects a rule, whose actions the log does not hold"
    if description.state_size:
        return "it is one of several agents"
    return ""


def _rows_of_episodes(log: Log, first_rows: Ints) -> Ints:
    """In order, one episode after the other."""
    table = np.full((len(first_rows), log.horizon), -1)
    episodes, rows = np.arange(len(first_rows)), first_rows
    for time in range(log.horizon):
        table[episodes, time] = rows
        rows = log.steps.facts[rows, NEXT_ROW].astype(np.int64)
        episodes, rows = episodes[rows >= 0], rows[rows >= 0]
    return table[table >= 0]


class LoggedEpisodes:
    """Those whose keys are from `low` to below `high`. If they have more than `most_steps`, those with the least keys.

    Attributes:
        available: How many have such keys.
    """

    def __init__(self, log: Log, description: PolicyDescription, low: float, high: float, most_steps: int) -> None:
        steps, self._description = log.steps, description
        self.available = sum(map(len, log.first_rows(low, high)))
        width = description.body.frames * steps.frame_width
        most_steps = min(most_steps, MOST_BACKUPS // log.horizon, MOST_NUMBERS // width)
        keys = log.least_keys(low, high, max(1, most_steps * log.episodes // steps.count))
        self._estimator: Estimator | None = None
        self._obstacle = "no episode is held out"
        if not len(keys):
            return
        first_rows = np.concatenate(list(log.first_rows(low, np.nextafter(keys[-1], 1))))
        rows = _rows_of_episodes(log, first_rows[np.argsort(steps.facts[first_rows, KEY], kind="stable")])
        facts, self._frames = steps.facts[rows], steps.frames(rows, description.body.frames)
        sample = Sample(
            self._frames.reshape(len(rows), -1),
            self._actions(steps.actions(rows)),
            facts[:, OWN_REWARD],
            facts[:, PROBABILITY],
            facts[:, POSITION].astype(np.int64) % log.stretch,
            has_images=any(image.words for image in description.body.images),
        )
        if log.is_cut_up and np.ptp(facts[:, DURATION]):
            self._obstacle = "the steps of a long run differ in duration, so a number of them is no fixed time"
            return
        if not sample.is_tabular:
            needed("sklearn")
        self._estimator = Estimator(sample)

    def _actions(self, rows: Floats) -> Actions:
        description = self._description
        if description.normalize_actions or description.clip_actions:  # as the env gets them
            rows = clipped_rows(description.action_space, description.normalize_actions, rows)
        return Actions.of(rows, len(description.actions.choices))

    def estimate(self, policy: Policy) -> Estimates:
        """Of its greedy actions."""
        if self._estimator is None:
            return Estimates.none(self._obstacle)
        chunks = np.array_split(self._frames, math.ceil(len(self._frames) / CHUNK_ROWS))
        return self._estimator.estimate(self._actions(np.concatenate(list(map(policy._greedy_rows, chunks)))))
