"""A policy's return beside the log's own, with intervals, or the reason why the log cannot tell."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Doubles
from covey.common.wording import counted
from covey.rl.estimates.averages import Table
from covey.rl.estimates.coverage import Coverage
from covey.rl.estimates.figures import DOUBLY_ROBUST, FITTED_Q, IMPORTANCE_SAMPLING, ByMethod, Estimates, Interval
from covey.rl.estimates.fitted_q import Fitted, FittedQ
from covey.rl.estimates.importance import Importance
from covey.rl.estimates.neighbours import Neighbours, feature_scales
from covey.rl.estimates.sample import Actions, Sample

MOST_BLUR, MOST_PULL = 1.0, 0.1
MOST_UNFINISHED = 0.05  # of the policy's episodes
LEAST_COVERAGE = 0.9
FEWEST_EPISODES = 10
FEWEST_EFFECTIVE_EPISODES = 40
LEVEL = 0.95


@dataclass(frozen=True)
class _Uncertain:
    """A value with its sources of error."""

    value: float
    influence: Doubles  # of each episode
    variance: float = 0.0  # besides that
    loss: float = 0.0  # the most that it may be too high by, through errors that more episodes would not cancel
    gain: float = 0.0

    def interval(self) -> Interval:
        from scipy.special import stdtrit

        count, squares = len(self.influence), self.influence**2
        variance = float(squares.sum()) * count / (count - 1) + self.variance
        # Satterthwaite's degrees of freedom are few where a few episodes make up most of the variance.
        unsteadiness = float(((squares - squares.mean()) ** 2).sum())
        freedom = min(count - 1, 2 * variance**2 / unsteadiness) if unsteadiness else count - 1
        reach = float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(variance)
        return Interval(self.value, self.value - reach - self.loss, self.value + reach + self.gain)


def _fitting_obstacle(fit: Fitted) -> str:
    if fit.blur > MOST_BLUR:
        return (
            f"where it plays, the log's steps lie too far apart to follow it ({fit.blur:.1f} times as far as one step "
            "moves)"
        )
    if fit.pull > MOST_PULL:
        return "it keeps heading for observations beyond those in the log, where anything may happen"
    return ""


class Estimator:
    """It learns what it can from the `sample` once, so that each further policy costs little."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        returns = sample.by_episode(sample.rewards)
        self._log = _Uncertain(float(returns.mean()), (returns - returns.mean()) / len(returns))

    @functools.cached_property
    def _coverage(self) -> Coverage:
        return Coverage(self.sample)

    @functools.cached_property
    def _model(self) -> FittedQ:
        sample = self.sample
        if sample.is_tabular:
            return FittedQ(sample, functools.partial(Table, sample))
        return FittedQ(sample, functools.partial(Neighbours, sample, scales=feature_scales(sample)))

    @functools.cached_property
    def _fit_of_log(self) -> Fitted:
        return self._model.evaluate(self.sample.actions, np.ones(len(self.sample), bool))

    @property
    def obstacle(self) -> str:
        """Why nothing can be estimated from this sample, whatever the policy."""
        sample = self.sample
        if sample.episode_count < FEWEST_EPISODES:
            return f"an estimate needs {FEWEST_EPISODES} episodes, and has {counted(sample.episode_count, 'episode')}"
        if not np.ptp(sample.rewards) and not np.ptp(sample.by_episode(sample.rewards)):
            return "every step and episode earned the same, so nothing shows what an action changes"
        if sample.has_images and not sample.is_tabular:
            return "the observations hold images that rarely recur, and no model of those is fitted"
        return ""

    def estimate(self, actions: Actions) -> Estimates:
        """Of the policy that takes these `actions` at the sample's observations."""
        about = self.sample.episode_count, self.sample.horizon
        if self.obstacle:
            return Estimates.none(self.obstacle, *about)
        fit = self._model.evaluate(actions, self._coverage.is_tried(actions))
        coverage = float(np.clip(1 - fit.untried_steps / fit.steps, 0, 1))
        gains, left_out = {FITTED_Q: self._fitted_gain(fit)}, {}
        importance = Importance(self.sample, actions, fit.is_known)
        if reason := self._weighting_obstacle(importance):
            left_out = dict.fromkeys((DOUBLY_ROBUST, IMPORTANCE_SAMPLING), reason)
        else:
            doubly_robust, weighted = self._weighted_gains(importance, fit)
            gains = {DOUBLY_ROBUST: doubly_robust, **gains, IMPORTANCE_SAMPLING: weighted}
        best = next(iter(gains.values())).interval()
        known = *about, self._log.interval(), coverage, self._log.value + (best.value + best.low) / 2

        if coverage < LEAST_COVERAGE:
            share = f"{math.ceil(100 * (1 - coverage) - 1e-6)}%"
            return Estimates(*known, f"at {share} of its steps, it takes an action that the log has not tried there")
        if reason := _fitting_obstacle(fit):
            del gains[FITTED_Q]
            left_out[FITTED_Q] = reason
            if not gains:
                return Estimates(*known, left_out[FITTED_Q])
        methods = {name: ByMethod(self._plus_log(gain).interval(), gain.interval()) for name, gain in gains.items()}
        if self.sample.has_time_limit or fit.last_share < self._fit_of_log.last_share + MOST_UNFINISHED:
            return Estimates(*known, "", methods, left_out)
        return Estimates(*known, "", methods, left_out, fit.last_share, fit.last_reward / fit.last_share)

    def _plus_log(self, gain: _Uncertain) -> _Uncertain:
        log = self._log
        return _Uncertain(log.value + gain.value, log.influence + gain.influence, gain.variance, gain.loss, gain.gain)

    def _influence(self, fit: Fitted) -> Doubles:
        sample = self.sample
        return sample.by_episode(fit.residuals) + (fit.first_values - fit.value) / sample.episode_count

    def _fitted_gain(self, fit: Fitted) -> _Uncertain:
        """The model values the log's actions too, so that the errors that it makes for both cancel."""
        of_log = self._fit_of_log
        gain, exposure = fit.value - of_log.value, fit.exposure - of_log.exposure
        too_high, too_low = fit.loss, fit.gain
        if not self.sample.is_tabular:
            # A correction may be wrong by its own size, and the model's error for the log need not be the policy's.
            strain = max(fit.blur / MOST_BLUR, fit.pull / MOST_PULL)
            bias = abs(fit.correction - of_log.correction) + abs(gain) * min(1.0, strain**2 / 2)
            error_for_log = of_log.value - self._log.value
            too_high, too_low = too_high + bias + max(0, -error_for_log), too_low + bias + max(0, error_for_log)
        influence = self._influence(fit) - self._influence(of_log)
        return _Uncertain(gain, influence, float(exposure @ exposure), too_high, too_low)

    def _weighting_obstacle(self, importance: Importance) -> str:
        """Why the methods that need probabilities cannot be used."""
        is_missing = np.isnan(self.sample.probabilities)
        if self.sample.actions.amounts.size:
            return "the actions are continuous"
        if is_missing.any():
            return "the log has no probabilities" if is_missing.all() else "some steps have no probability"
        if not importance.fits_the_log:
            return (
                "the logged probabilities do not fit the logged actions: weights that should average 1 average "
                f"{importance.mean_ratio:.2f}"
            )
        if (effective := importance.effective_episodes) < FEWEST_EFFECTIVE_EPISODES:
            return (
                f"the episodes that follow the policy to their end are worth {int(effective)}, and "
                f"{FEWEST_EFFECTIVE_EPISODES} are needed"
            )
        return ""

    def _weighted_gains(self, importance: Importance, fit: Fitted) -> list[_Uncertain]:
        """Doubly robust, and by importance sampling alone."""
        sample, start = self.sample, float(fit.first_values.mean())
        correction, influence = importance.weighted_sum(fit.errors)
        doubly_robust = start + correction, influence + (fit.first_values - start) / sample.episode_count
        variance = float(fit.exposure @ fit.exposure) if sample.is_tabular else 0.0
        return [
            _Uncertain(value - self._log.value, influence - self._log.influence, variance, fit.loss, fit.gain)
            for value, influence in (doubly_robust, importance.weighted_sum(sample.rewards))
        ]
