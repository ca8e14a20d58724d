"""Fitted Q evaluation (Le et al. 2019) over a finite horizon, with what each episode adds to its error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.rl.estimates.averages import Averager, Weights
from covey.rl.estimates.sample import Actions, Sample

SHORT = 3  # steps
FEWEST_LAST_STEPS = 5
LARGER = 3  # times the earlier rewards
SURPRISE = 1e-3  # the p-value at which the last step's rewards are taken to be of another kind
MOST_NEW_STATES = 0.25
PERIODS = 40  # of a longer horizon. Within one, a step's residual is taken to stay the same
HARMLESS_DRIFT = 0.5  # standard deviations of the observations, over an episode
RARE = 1  # percent of the steps


@dataclass
class Fitted:
    """Of a policy's return."""

    first_values: Doubles  # of each episode's first observation
    errors: Doubles  # of each step, at its own time: its reward and the next value, less the value of its observation
    is_known: Array  # whether the policy's own action was valued at each step, at its own time
    residuals: Doubles  # of each step, times its weight in the value
    exposure: Doubles  # for each step: the value's error if its average had one more outcome of the usual spread
    steps: float = 0.0  # in an episode. The next six are sums over those
    untried_steps: float = 0.0  # at which the policy's action is not known, and the log's stands for it
    loss: float = 0.0  # the most that those may take from the value
    gain: float = 0.0
    squared_distances: float = 0.0  # to the logged steps that stand for the policy's
    offsets: Doubles | float = 0.0  # to their centres
    moves: float = 0.0
    last_share: float = 0.0  # of the episodes, which reach the horizon
    last_reward: float = 0.0  # what that step adds to the value

    @property
    def correction(self) -> float:
        """Where averaging flattens a peak, the residuals there are positive. In a table it is 0."""
        return float(self.residuals.sum())

    @property
    def value(self) -> float:
        return float(self.first_values.mean()) + self.correction

    @property
    def _move(self) -> float:
        """Each average shifts the state. That matters little beside a larger move, or if it adds up to little."""
        later_steps = self.steps - 1
        if later_steps < np.finfo(np.float32).eps:
            return math.inf
        return max(self.moves / later_steps, HARMLESS_DRIFT / math.sqrt(later_steps))

    @property
    def blur(self) -> float:
        """How far the logged steps that stand for the policy's are from them, in lengths of a step's own move."""
        return math.sqrt(self.squared_distances / self.steps) / self._move

    @property
    def pull(self) -> float:
        """How far they lie to one side, in the same unit. A policy that leaves the log behind is thus pulled back."""
        return float(np.linalg.norm(self.offsets)) / self.steps / self._move


class _Stage(NamedTuple):
    """How the steps in some period are valued."""

    averager: Averager
    weights: Weights
    is_known: Array


def last_step_differs(sample: Sample) -> bool:
    """Whether the last step of the longest episodes needs a model of its own, as a final payoff does."""
    from scipy.stats import ks_2samp

    if sample.horizon <= SHORT:
        return True
    is_last = sample.times == sample.horizon - 1
    if is_last.sum() < FEWEST_LAST_STEPS:
        return False
    if sample.is_tabular and np.mean(~np.isin(sample.states[is_last], sample.states[~is_last])) > MOST_NEW_STATES:
        return True  # the observation shows the time
    last, earlier = sample.rewards[is_last], sample.rewards[~is_last]
    if np.mean(last**2) > LARGER**2 * np.mean(earlier**2):
        return True
    return bool(ks_2samp(last, sample.rewards[sample.times == sample.horizon - 2], method="asymp").pvalue < SURPRISE)


class FittedQ:
    """What an action leads to is learned from all steps, whatever their time.

    An episode ends where the log's ends. Only the horizon's last step does not show whether it would have gone on.
    """

    def __init__(self, sample: Sample, new_averager: Callable[[Array], Averager]) -> None:
        self._sample, last = sample, sample.horizon - 1
        parts = [sample.times < last] if last else []
        if last_step_differs(sample):
            parts.append(sample.times == last)
        self._averagers = [new_averager(fitted) for fitted in parts]
        earlier = np.array_split(np.arange(last), min(last, PERIODS)) if last else []
        self._periods = [*earlier, np.array([last])]

    def _stages(self, actions: Actions, is_tried: Array) -> list[_Stage]:
        """One for each period."""
        stages, logged = [], self._sample.actions
        for averager in self._averagers:
            weights = averager.weights(actions.where(is_tried, logged))
            is_known = is_tried & weights.is_known
            if not weights.is_known.all():
                weights = averager.weights(actions.where(is_known, logged))
            stages.append(_Stage(averager, weights, is_known))
        return [stages[0]] * (len(self._periods) - 1) + [stages[-1]]

    def _play(self, stages: list[_Stage]) -> list[Doubles]:
        """For each period, how often the policy meets each step's observation in an episode."""
        sample, visits = self._sample, []
        shares = (sample.times == 0) / sample.episode_count
        for times, stage in zip(self._periods, stages, strict=True):
            visits.append(np.zeros(len(sample)))
            for _ in times:
                visits[-1] += shares
                shares = np.roll(stage.weights.spread(shares) * sample.goes_on, 1)
        return visits

    def evaluate(self, actions: Actions, is_tried: Array) -> Fitted:
        """Of the policy that takes `actions` at the sample's observations, where those were tried."""
        sample, stages = self._sample, self._stages(actions, is_tried)
        values, errors, residuals, exposure = np.zeros((4, len(sample)))
        fit = Fitted(np.zeros(0), errors, np.zeros(len(sample), bool), residuals, exposure)
        for times, stage, visits in reversed(list(zip(self._periods, stages, self._play(stages), strict=True))):
            for time in reversed(times):
                targets = sample.rewards + sample.of_next_step(values)
                values = stage.weights.average(targets)
                now = sample.rows_by_time[time]
                fit.errors[now], fit.is_known[now] = targets[now] - values[now], stage.is_known[now]
                if time == sample.horizon - 1:
                    fit.last_share, fit.last_reward = float(visits.sum()), float(visits @ values)
                if time == times[len(times) // 2]:
                    self._add_errors(fit, stage, visits, targets)
                    self._add_stakes(fit, stage.is_known, visits, targets, values)
        fit.first_values = values[sample.times == 0]
        return fit

    def _add_errors(self, fit: Fitted, stage: _Stage, visits: Doubles, targets: Doubles) -> None:
        averager = stage.averager
        weights, residuals = stage.weights.spread(visits), averager.residuals(targets)
        fit.residuals += weights * residuals
        fit.exposure += weights * np.sqrt(np.mean(residuals[averager.fitted] ** 2) / averager.sizes)
        fit.steps += float(visits.sum())
        fit.squared_distances += float(visits @ stage.weights.squared_distances)
        fit.offsets += visits @ stage.weights.offsets
        fit.moves += float(weights @ averager.moves)

    def _add_stakes(self, fit: Fitted, is_known: Array, visits: Doubles, targets: Doubles, values: Doubles) -> None:
        """What the actions that are not known may lose and gain, in one period.

        In a table they may turn out as any step of the log did. Elsewhere, similar actions are known, and they may
        surprise as much as all but the rarest steps did.
        """
        untried = visits[~is_known]
        if not untried.any():
            return
        if self._sample.is_tabular:
            least, most = targets.min() - values[~is_known], targets.max() - values[~is_known]
        else:
            least, most = np.percentile(targets - values, [RARE, 100 - RARE])
        fit.untried_steps += float(untried.sum())
        fit.loss += max(0.0, -float((untried * least).sum()))
        fit.gain += max(0.0, float((untried * most).sum()))
