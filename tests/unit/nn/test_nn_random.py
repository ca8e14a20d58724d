"""Random numbers within graphs, and fresh weights."""

from statistics import NormalDist

import numpy as np
import pytest
from array_support import bits, on_cpu, on_numpy, on_torch

from covey import array as xp
from covey import nn
from covey.nn import initializers

SHAPE, COUNT = (200, 100), 20_000
ERROR = 4 / COUNT**0.5  # four standard errors, for values with a variance of 1


def drawn(seed, *draws, run=on_cpu):
    with nn.tracing(xp.asarray(seed)), nn.training():
        return run([draw(SHAPE) for draw in draws], {})


def dropped(shape):
    return nn.dropout(xp.zeros(shape) + 1, 0.25)


@pytest.mark.parametrize("seed", [0, 1, 2**24 - 2])
def test_uniform_numbers_are_even_and_unrelated_across_places_calls_and_seeds(seed):
    first, second = (one.ravel() for one in drawn(seed, nn.uniform, nn.uniform))
    assert 0 < first.min() < first.max() < 1
    assert abs(np.sort(first) - np.linspace(0, 1, COUNT)).max() < 2 / COUNT**0.5  # Kolmogorov's test
    others = [second, np.roll(first, 1), np.roll(first, 100), drawn(seed + 1, nn.uniform)[0].ravel()]
    assert abs(np.corrcoef([first, *others])[0, 1:]).max() < ERROR


def test_normal_numbers_are_the_quantiles_of_uniform_ones():
    (shares,), (values,) = drawn(3, nn.uniform), drawn(3, nn.normal)
    np.testing.assert_allclose(values.ravel(), [*map(NormalDist().inv_cdf, shares.ravel().tolist())], atol=5e-4)
    assert abs(values.mean()) < ERROR and abs(values.std() - 1) < ERROR


def test_dropout_drops_its_share_and_keeps_the_mean():
    (values,) = drawn(5, dropped)
    assert set(np.unique(values)) == {0, np.float32(4 / 3)}
    assert abs((values == 0).mean() - 0.25) < ERROR / 2


def test_dropout_does_nothing_outside_training():
    x = xp.zeros(SHAPE)
    with nn.tracing(xp.asarray(0)):
        with nn.training():
            assert nn.dropout(x, 0) is x
        assert nn.dropout(x, 0.5) is x
    assert nn.dropout(x, 0.5) is x


@pytest.mark.parametrize("run", [on_torch, on_numpy])
def test_every_back_end_draws_the_same_numbers(run):
    found, expected = (drawn(7, nn.uniform, dropped, nn.normal, run=one) for one in (run, on_cpu))
    assert bits(found[:2]) == bits(expected[:2])
    np.testing.assert_allclose(found[2], expected[2], atol=2e-6)


def fresh(initializer, shape):
    """With a row for each unit."""
    values = initializer(shape, np.random.default_rng(0))
    assert values.shape == shape
    return values.reshape(shape[0], -1)


@pytest.mark.parametrize("shape", [(32, 64), (64, 4), (1, 5), (6, 3, 2, 2)])
def test_initial_weights_have_the_stated_norms(shape):
    np.testing.assert_allclose(np.linalg.norm(fresh(initializers.normalized(0.01), shape), axis=1), 0.01)
    matrix = fresh(initializers.orthogonal(2), shape)
    products = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(products, 4 * np.eye(min(matrix.shape)), atol=1e-12)


@pytest.mark.parametrize(
    ("initializer", "shape", "deviation"),
    [
        (initializers.xavier, SHAPE, (2 / 300) ** 0.5),
        (initializers.xavier, (50, 25, 4, 4), (2 / (75 * 16)) ** 0.5),
        (initializers.uniform(3), SHAPE, 3**0.5),
        (initializers.normal(0.1), SHAPE, 0.1),
    ],
)
def test_initial_weights_have_the_stated_spread(initializer, shape, deviation):
    values = fresh(initializer, shape) / deviation
    assert abs(values.mean()) < ERROR and abs(values.std() - 1) < ERROR
