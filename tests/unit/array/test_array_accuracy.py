"""The CPU back end's own functions, over the whole range of float32."""

import numpy as np
import pytest

from covey import array as xp
from covey.array.cpu.backend import CpuBackend

LEAST_NORMAL = np.finfo(np.float32).tiny
REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "tanh", "floor", "sqrt")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
MOST_ULPS = {"exp": 1.5, "expm1": 2.5, "log": 3, "tanh": 7, "sigmoid": 3, "floor": 0, "sqrt": 0.5}


def computed(name, x):
    y = np.empty_like(x)
    CpuBackend([]).compile(xp.Graph([(y, getattr(xp, name)(xp.Input(x)))]))()
    return y


def exact(name, x):
    with np.errstate(all="ignore"):
        values = REFERENCES[name](x.astype(np.float64))
        return values, values.astype(np.float32)


@pytest.mark.parametrize("gap", [30_011, pytest.param(503, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", REFERENCES)
def test_the_error_is_a_few_ulps(name, gap):
    sizes = np.arange(0x00800000, 0x7F800000, gap, np.uint32).view(np.float32)
    x = np.concatenate([sizes, -sizes, np.linspace(-100, 100, 40_001, dtype=np.float32)])
    found, (wanted, rounded) = computed(name, x), exact(name, x)
    is_finite, is_tiny = np.isfinite(rounded), abs(wanted) < 3 * LEAST_NORMAL
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert (abs(found[is_tiny]) <= 3 * LEAST_NORMAL).all()  # next to the denormal numbers, a result may be 0
    rest = is_finite & ~is_tiny
    assert (abs(found[rest] - wanted[rest]) / np.spacing(abs(rounded[rest]))).max() <= MOST_ULPS[name]


@pytest.mark.parametrize("name", REFERENCES)
def test_special_values_give_what_numpy_gives(name):
    x = np.array([np.inf, -np.inf, np.nan, -np.nan, 0, -0.0, -1000, -3e38], np.float32)
    np.testing.assert_array_equal(computed(name, x), exact(name, x)[1])


def test_the_logarithm_of_one_is_zero():
    assert computed("log", np.ones(1, np.float32)) == 0


def test_tanh_and_sigmoid_reach_their_limits_and_stay_within_them():
    x = np.linspace(-100, 100, 200_001, dtype=np.float32)
    for name, limits in {"tanh": (-1, 1), "sigmoid": (0, 1)}.items():
        y = computed(name, x)
        assert (y.min(), y.max()) == limits
