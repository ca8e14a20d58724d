"""Whether the log has tried an action at an observation, or at ones that are alike."""

import numpy as np

from covey.common.arrays import Array, Doubles, Ints
from covey.rl.estimates.sample import Actions, Sample, standardised

TREES, LEAF = 24, 25
BINS = 8  # of a continuous action's logged range
LEAST_SHARE = 0.02  # of what random play would give an option
CERTAIN = 0.9999  # a logged probability that leaves no room for another action
FIXED_RULE = 0.03  # of a continuous action's variance. If no more is left unexplained, nothing was explored
SAME_AMOUNT = 0.01  # of the logged range


class Coverage:
    """A forest learns how the log's policy chose each part of its action. Continuous parts are put into bins."""

    def __init__(self, sample: Sample) -> None:
        self._sample, amounts = sample, sample.actions.amounts
        self._least, self._most = amounts.min(axis=0), amounts.max(axis=0)
        self._is_certain = sample.probabilities >= CERTAIN
        self._chances: list[Doubles] = []  # for each part, as (steps, options)
        self._follows_rule = np.zeros(amounts.shape[1], bool)
        if not (sample.is_tabular or self._is_certain.all()):
            self._learn_behaviour()

    def _options(self, actions: Actions) -> Ints:
        """A column for each part. An amount outside the logged range has the option -1."""
        span = self._most - self._least
        inside = np.abs(actions.amounts - actions.amounts.clip(self._least, self._most)) <= SAME_AMOUNT * span
        bins = ((actions.amounts - self._least) / np.where(span > 0, span, 1) * BINS).clip(0, BINS - 1)
        return np.hstack([actions.choices, np.where(inside, bins.astype(np.int64), -1)])

    def _learn_behaviour(self) -> None:
        from sklearn.ensemble import ExtraTreesClassifier

        sample = self._sample
        for options in self._options(sample.actions).T:
            forest = ExtraTreesClassifier(TREES, min_samples_leaf=LEAF, max_features=1.0, random_state=0)
            forest.fit(sample.observations, options)
            chances = np.zeros((len(sample), options.max() + 2), np.float32)  # the last is for all that are not logged
            chances[:, forest.classes_] = forest.predict_proba(sample.observations)
            self._chances.append(chances * len(forest.classes_))
        for part, amounts in enumerate(sample.actions.amounts.T):
            self._follows_rule[part] = self._unexplained_share(amounts) <= FIXED_RULE

    def _unexplained_share(self, amounts: Doubles) -> float:
        """Of their variance, by the observation, on episodes that the model has not seen."""
        from sklearn.ensemble import ExtraTreesRegressor
        from sklearn.linear_model import Ridge

        observations, amounts = standardised(self._sample.observations), standardised(amounts)
        is_fitted = self._sample.episodes % 4 != 0
        linear = Ridge().fit(observations[is_fitted], amounts[is_fitted])
        inputs = np.column_stack([observations, linear.predict(observations)])
        forest = ExtraTreesRegressor(TREES, min_samples_leaf=3, random_state=0)
        forest.fit(inputs[is_fitted], amounts[is_fitted])
        return float(np.mean((forest.predict(inputs[~is_fitted]) - amounts[~is_fitted]) ** 2))

    def is_tried(self, actions: Actions) -> Array:
        """For each step of the sample. A table has its own exact answer, so there this is always true."""
        logged, steps = self._sample.actions, np.arange(len(self._sample))
        if self._sample.is_tabular:
            return np.ones(len(steps), bool)
        is_near = np.abs(actions.amounts - logged.amounts) <= SAME_AMOUNT * (self._most - self._least)
        is_same = (actions.choices == logged.choices).all(axis=1) & is_near.all(axis=1)
        is_likely = ~self._is_certain & is_near[:, self._follows_rule].all(axis=1)
        for chances, options in zip(self._chances, self._options(actions).T, strict=False):
            is_likely &= chances[steps, options.clip(max=chances.shape[1] - 1)] >= LEAST_SHARE
        is_tried: Array = is_same | is_likely
        return is_tried
