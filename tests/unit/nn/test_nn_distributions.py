"""Distributions against torch's, in value and gradient, on every back end."""

import numpy as np
import pytest
import torch
from array_support import IN_FLOAT32, assert_matches_torch
from torch.distributions import Categorical, Independent, Normal, TanhTransform, TransformedDistribution, kl_divergence

from covey import array as xp
from covey import nn
from covey.nn import distributions

ROWS = 19, 4
OPTIONS = np.random.default_rng(1).integers(4, size=(19, 1))
CHOSEN = torch.from_numpy(OPTIONS[:, 0])
SMALL, OTHER_SMALL = np.random.default_rng(2).uniform(-0.7, 0.7, (2, *ROWS))


def gaussian(means, log_stds):
    return Independent(Normal(means, log_stds.exp()), 1)


@pytest.mark.parametrize("is_masked", [False, True])
def test_categorical_matches_torchs(is_masked):
    allowed = (np.random.default_rng(0).random(ROWS) < 0.5) | (np.arange(4) == OPTIONS) | (not is_masked)
    mask = xp.asarray(allowed if is_masked else np.zeros((19, 0)))

    def ours(logits, other):
        p = nn.Categorical(logits, mask)
        return [p.probabilities, p.log_probability(xp.asarray(OPTIONS)), p.entropy(), p.kl(nn.Categorical(other, mask))]

    def in_torch(*logits):
        p, q = (Categorical(logits=one.where(torch.from_numpy(allowed), -500)) for one in logits)
        return [p.probs, p.log_prob(CHOSEN), p.entropy(), kl_divergence(p, q)]

    assert_matches_torch(ours, in_torch, ROWS, ROWS)


@pytest.mark.parametrize("log_stds", [SMALL, SMALL[0], SMALL[:, :1], SMALL[0, 0]], ids=np.shape)
def test_gaussian_matches_torchs_with_a_result_for_each_row(log_stds):
    def ours(means, log_stds, other_means, other_log_stds, x):
        p = nn.Gaussian(means, log_stds)
        return [p.log_probability(x), p.entropy(), p.kl(nn.Gaussian(other_means, other_log_stds)), *p.sample(x)]

    def in_torch(means, log_stds, other_means, other_log_stds, x):
        p, drawn = gaussian(means, log_stds), means + log_stds.exp() * x
        divergence = kl_divergence(p, gaussian(other_means, other_log_stds))
        return [p.log_prob(x), p.entropy(), divergence, drawn, p.log_prob(drawn)]

    assert_matches_torch(ours, in_torch, ROWS, log_stds, ROWS, OTHER_SMALL, ROWS)


def test_squashed_gaussian_matches_torchs_but_for_its_epsilon(monkeypatch):
    monkeypatch.setattr(distributions, "SQUASH_EPSILON", 0)

    def ours(means, log_stds, x):
        p = nn.SquashedGaussian(means, log_stds)
        return [p.log_probability(x), *p.sample(x), p.kl(nn.SquashedGaussian(x, means))]

    def in_torch(means, log_stds, x):
        p, q = (TransformedDistribution(gaussian(*pair), TanhTransform()) for pair in ((means, log_stds), (x, means)))
        drawn = (means + log_stds.exp() * x).tanh()
        return [p.log_prob(x), drawn, p.log_prob(drawn), kl_divergence(p, q)]

    assert_matches_torch(ours, in_torch, SMALL, OTHER_SMALL, SMALL[::-1])


@pytest.mark.parametrize("run", IN_FLOAT32)
def test_squashed_gaussian_stays_finite_at_its_bounds(run):
    means = xp.Variable((2, 1))
    p = nn.SquashedGaussian(means, xp.zeros((1,)))
    actions, of_sample = p.sample(xp.zeros((2, 1)))
    total = xp.sum(of_sample + p.log_probability(actions))
    found = run([actions, total, *xp.gradients(total, [means])], {means: np.array([[50], [-50]])})
    assert found[0].tolist() == [[1], [-1]]
    assert all(np.isfinite(one).all() for one in found)


def test_a_joint_distribution_adds_up_its_parts():
    def ours(logits, means, log_stds, x):
        p = nn.Joint([nn.Categorical(logits), nn.Gaussian(means, log_stds)])
        q = nn.Joint([nn.Categorical(means), nn.Gaussian(logits, log_stds)])
        return [p.log_probability(xp.concat([xp.asarray(OPTIONS), x], 1)), p.entropy(), p.kl(q)]

    def in_torch(logits, means, log_stds, x):
        choice, values = Categorical(logits=logits), gaussian(means, log_stds)
        total = kl_divergence(choice, Categorical(logits=means)) + kl_divergence(values, gaussian(logits, log_stds))
        return [choice.log_prob(CHOSEN) + values.log_prob(x), choice.entropy() + values.entropy(), total]

    assert_matches_torch(ours, in_torch, ROWS, ROWS, SMALL[0], ROWS)


def test_pick_keeps_the_later_axes():
    assert_matches_torch(lambda x: nn.pick(x, xp.asarray(OPTIONS)), lambda x: x[torch.arange(19), CHOSEN], (19, 4, 7))
