"""Averages of the nearest logged steps, for observations that do not recur.

The weights are those of local maximum entropy (Arroyo and Ortiz 2006): they favour the nearest steps, and their centre
is the step in question. So whatever is linear nearby is averaged without bias.
"""

from typing import Any

import numpy as np

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.rl.estimates.averages import Weights, joint_choices
from covey.rl.estimates.sample import Actions, Sample, standardised

NEIGHBOURS = 20
MOST_FEATURES = 12  # of the observation
LOCALITY = 3.0  # the log of the ratio between the weights of a step at no distance and of one at the mean distance
SLACK = 0.002  # how far the centre may miss, where the neighbours do not surround the step
NEWTON_STEPS = 6
LONGEST_STEP = 3.0  # as a standard deviation of the change in the weights' logs
NEGLIGIBLE = 0.003  # a weight
FOLDS = 8  # of the episodes
NEAR_ENOUGH = 0.5  # how much further a neighbour may be than the true one, which speeds up the search
LOOKS_AHEAD = (1, 4, 16)  # steps
TREES, LEAF = 16, 20
LEAST_IMPORTANCE = 1e-4


def feature_scales(sample: Sample) -> Doubles:
    """What each number of the observation and each continuous action counts for in a distance.

    A forest says how much each tells of the rewards that follow.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    inputs = np.hstack([sample.observations, sample.actions.amounts, sample.actions.choices], dtype=np.float32)
    returns = standardised(np.column_stack([sample.sums_ahead(steps) for steps in LOOKS_AHEAD]))
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF, max_features=1.0, random_state=0).fit(inputs, returns)
    width, amounts = sample.observations.shape[1], sample.actions.amounts.shape[1]
    scales = np.sqrt(forest.feature_importances_[: width + amounts] + LEAST_IMPORTANCE)
    scales[width:] = scales[width:].clip(min=scales.max() / 2)  # what the actions do is the question
    scales[np.argsort(-scales[:width], kind="stable")[MOST_FEATURES:]] = 0
    spread = inputs[:, : width + amounts].std(axis=0, dtype=np.float64)
    result: Doubles = scales / np.linalg.norm(scales) / np.where(spread > 0, spread, 1)
    return result


class Neighbours:
    """Of the `fitted` steps that have the same discrete action.

    They come from other episodes. A step's own would lead back to it, and would flatter the residuals.
    """

    def __init__(self, sample: Sample, fitted: Array, scales: Doubles) -> None:
        from scipy.sparse import diags_array
        from scipy.spatial import KDTree

        self._sample, self._scales, self.fitted = sample, scales, fitted
        self._folds = sample.episodes % FOLDS
        self._centre = np.append(sample.observations[0], sample.actions.amounts[0])  # squares then keep their digits
        points, joint = self._points(sample.actions), joint_choices(sample.actions, sample.actions)
        self._logged_points = points
        self._observed = np.count_nonzero(scales[: sample.observations.shape[1]])  # the features before the actions
        self._trees: dict[tuple[int, int], tuple[Ints, KDTree]] = {}
        for choice in np.unique(joint[fitted]).tolist():
            same = np.flatnonzero(fitted & (joint == choice))
            for fold in range(FOLDS):
                members = same[self._folds[same] != fold]
                if len(members):
                    self._trees[choice, fold] = members, KDTree(points[members])
        others = self._weights_of(sample.actions, np.ones(len(sample), bool))
        is_alone = others.sum(axis=1) == 0
        self._own = (others + diags_array(is_alone.astype(np.float64))).tocsr()
        self.sizes: Doubles = 1 / self._own.multiply(self._own).sum(axis=1)
        observed = sample.observations * scales[: sample.observations.shape[1]]
        self.moves: Doubles = np.linalg.norm(np.roll(observed, -1, axis=0) - observed, axis=1) * sample.goes_on

    def _points(self, actions: Actions) -> Doubles:
        numbers = np.hstack([self._sample.observations, actions.amounts], dtype=np.float64)
        points: Doubles = ((numbers - self._centre) * self._scales)[:, self._scales > 0]
        return points

    def _weights_of(self, actions: Actions, is_wanted: Array) -> Any:
        """A sparse matrix, whose other rows are empty."""
        from scipy.sparse import csr_array

        points, joint = self._points(actions), joint_choices(actions, self._sample.actions)
        columns = np.zeros((len(points), NEIGHBOURS), np.int32)
        weights = np.zeros(columns.shape)
        for (choice, fold), (members, tree) in self._trees.items():
            rows, count = np.flatnonzero(is_wanted & (joint == choice) & (self._folds == fold)), min(NEIGHBOURS, tree.n)
            if len(rows):
                nearest = tree.query(points[rows], count, eps=NEAR_ENOUGH)[1].reshape(len(rows), count)
                columns[rows, :count] = members[nearest]
                weights[rows, :count] = centred_weights(tree.data[nearest] - points[rows, None])
        starts = np.arange(len(points) + 1, dtype=np.int32) * NEIGHBOURS
        matrix = csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(points), len(points)))
        matrix.eliminate_zeros()
        return matrix

    def weights(self, actions: Actions) -> Weights:
        is_same = actions.equals(self._sample.actions)
        matrix = (self._own.multiply(is_same[:, None]) + self._weights_of(actions, ~is_same)).tocsr()
        points, logged = self._points(actions), self._logged_points
        centres = matrix @ logged
        squares = matrix @ (logged**2).sum(axis=1) + (points * (points - 2 * centres)).sum(axis=1)
        return Weights((matrix,), matrix.sum(axis=1) > 0, squares.clip(min=0), (centres - points)[:, : self._observed])

    def residuals(self, targets: Doubles) -> Doubles:
        residuals: Doubles = (targets - self._own @ targets) * self.fitted
        return residuals


def centred_weights(offsets: Doubles) -> Doubles:
    """From (steps, neighbours, features) offsets, by Newton's method on the dual of the entropy."""
    squares = (offsets**2).sum(axis=2)
    unit = squares.mean(axis=1, keepdims=True).clip(min=1e-24)
    scaled = (offsets / np.sqrt(unit)[:, :, None]).astype(np.float32)
    logits = (-LOCALITY * squares / unit).astype(np.float32)
    tilt = np.zeros((len(offsets), offsets.shape[2], 1), np.float32)
    slack = SLACK * np.eye(offsets.shape[2], dtype=np.float32)
    for _ in range(NEWTON_STEPS):
        weighted = (scaled * _softmax(logits)[:, :, None]).transpose(0, 2, 1)
        centre = weighted.sum(axis=2, keepdims=True)
        covariance = weighted @ scaled - centre * centre.transpose(0, 2, 1)
        step = -np.linalg.solve(covariance + slack, centre + SLACK * tilt)
        change = (scaled @ step)[:, :, 0]
        damping = 1 / np.maximum(1, change.std(axis=1, keepdims=True) / LONGEST_STEP)
        tilt, logits = tilt + damping[:, :, None] * step, logits + damping * change
    weights = _softmax(logits).astype(np.float64)
    weights[weights < NEGLIGIBLE] = 0
    result: Doubles = weights / weights.sum(axis=1, keepdims=True)
    return result


def _softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    result: Floats = powers / powers.sum(axis=1, keepdims=True)
    return result
