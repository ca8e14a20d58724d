"""Distributions of actions. An action is a row of numbers, and each method gives one result for each row."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Protocol, Self

from covey import array as xp
from covey.array import Array

MASKED = -1e30  # the score of an option that is not allowed. Unlike -inf, it can be added and multiplied by 0
FORBIDDEN = -1e29  # a score below this was MASKED, whatever has been added to it since
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
SQUASH_EPSILON = 1e-6  # keeps the logarithm of tanh's slope finite


def masked(scores: Array, mask: Array | None) -> Array:
    """The scores of the options whose mask is not 0. A mask without columns allows all."""
    if mask is None or not mask.shape[-1]:
        return scores
    return xp.where(mask, scores, MASKED)


class Distribution(Protocol):
    """A distribution of actions for each row of a batch."""

    def log_probability(self, actions: Array) -> Array:
        """The logarithm of each row's probability, or density, of its action."""

    def entropy(self) -> Array:
        """The entropy of each row's distribution."""

    def kl(self, other: Self) -> Array:
        """The Kullback-Leibler divergence of `other` from this one."""


class Categorical:
    """One choice. An action is the index of its option, in one column."""

    width = 1

    def __init__(self, logits: Array, mask: Array | None = None) -> None:
        self.log_probabilities = xp.log_softmax(masked(logits, mask))
        self.probabilities = xp.exp(self.log_probabilities)

    def mean_of(self, values: Array) -> Array:
        """The expectation of a value for each option."""
        return xp.sum(self.probabilities * values, -1)

    def log_probability(self, actions: Array) -> Array:
        return pick(self.log_probabilities, actions)

    def entropy(self) -> Array:
        return -self.mean_of(self.log_probabilities)

    def kl(self, other: Self) -> Array:
        return self.mean_of(self.log_probabilities - other.log_probabilities)


def pick(scores: Array, options: Array) -> Array:
    """Each row's score for its option. `scores` is (rows, options, ...), and `options` is (rows, 1)."""
    is_picked = options == xp.arange(scores.shape[1])
    return xp.sum(xp.where(is_picked.reshape(*is_picked.shape, *[1] * (scores.ndim - 2)), scores, 0), 1)


class Gaussian:
    """Independent normal values, one in each column. Rows or columns may share their `log_stds`."""

    def __init__(self, means: Array, log_stds: Array) -> None:
        log_stds = xp.broadcast_to(log_stds, (*log_stds.shape[:-1], means.shape[-1]))
        self.means, self.log_stds, self.width = means, log_stds, means.shape[-1]
        self._precisions = xp.exp(-log_stds)

    def sample(self, noise: Array) -> tuple[Array, Array]:
        """Actions from standard normal noise, and their log-probabilities. Gradients flow through both."""
        return self.means + xp.exp(self.log_stds) * noise, self._log_density(noise)

    def _log_density(self, noise: Array) -> Array:
        return -xp.sum(0.5 * xp.square(noise) + HALF_LOG_TWO_PI + self.log_stds, -1)

    def log_probability(self, actions: Array) -> Array:
        return self._log_density((actions - self.means) * self._precisions)

    def entropy(self) -> Array:
        return xp.broadcast_to(xp.sum(self.log_stds + (0.5 + HALF_LOG_TWO_PI), -1), self.means.shape[:-1])

    def kl(self, other: Self) -> Array:
        widening = other.log_stds - self.log_stds
        shift = (other.means - self.means) * other._precisions
        return xp.sum(widening + 0.5 * (xp.expm1(-2 * widening) + xp.square(shift)), -1)


class SquashedGaussian(Gaussian):
    """A Gaussian whose draws go through tanh (Haarnoja et al. 2018). Its entropy has no closed form."""

    def sample(self, noise: Array) -> tuple[Array, Array]:
        drawn, log_probabilities = super().sample(noise)
        return xp.tanh(drawn), log_probabilities - self._log_slope(drawn)

    def log_probability(self, actions: Array) -> Array:
        actions = xp.clip(actions, SQUASH_EPSILON - 1, 1 - SQUASH_EPSILON)
        drawn = 0.5 * xp.log((1 + actions) / (1 - actions))
        return super().log_probability(drawn) - self._log_slope(drawn)

    def entropy(self) -> Array:
        raise NotImplementedError("A squashed Gaussian's entropy has no closed form. Use -log_probability of a sample.")

    @staticmethod
    def _log_slope(drawn: Array) -> Array:
        """Of tanh. In float32, 1 - tanh(x)² would keep hardly a digit where tanh is flat."""
        share = xp.sigmoid(-2 * abs(drawn))
        return xp.sum(xp.log(4 * share * (1 - share) + SQUASH_EPSILON), -1)


class Joint:
    """Independent parts, whose columns stand side by side in an action."""

    def __init__(self, parts: Sequence[Categorical | Gaussian]) -> None:
        self.parts = parts

    def log_probability(self, actions: Array) -> Array:
        columns = xp.split(actions, [part.width for part in self.parts])
        return _total([part.log_probability(own) for part, own in zip(self.parts, columns, strict=True)])

    def entropy(self) -> Array:
        return _total([part.entropy() for part in self.parts])

    def kl(self, other: Self) -> Array:
        return _total([ours.kl(theirs) for ours, theirs in zip(self.parts, other.parts, strict=True)])  # type: ignore[arg-type]


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, terms)
