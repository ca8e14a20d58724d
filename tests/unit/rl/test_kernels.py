"""The compiled networks against NumPy in float64."""

import os

import numpy as np
import pytest
from support import python, write

from covey.rl.kernels.layout import PANEL, UNITS, aligned_zeros
from covey.rl.kernels.simd import HAS_AVX512
from covey.rl.policy.dense import Block, DenseNetwork, Layer, Tower
from covey.rl.policy_gradient.kernels.update import predict
from covey.rl.threads import new_team


def dense(hidden, activation, inputs, outputs):
    layers = [Layer((Block(f"policy.hidden{depth}", units),), activation) for depth, units in enumerate(hidden)]
    return DenseNetwork({"policy": Tower(inputs, [*layers, Layer((Block("policy.head", outputs),))])})


def heads(network, parameters, inputs):
    out = np.empty((len(inputs), network.tables["policy"][-1, UNITS]), np.float32)
    predict(
        new_team(1), network.tables["policy"], parameters, inputs.ravel(), aligned_zeros(network.activations_size), out
    )
    return out


def random_network(hidden, activation, inputs, outputs):
    network = dense(hidden, activation, inputs, outputs)
    rng = np.random.default_rng(0)
    shapes = network.named(aligned_zeros(network.size))
    return network, {name: rng.normal(0, w.shape[-1] ** -0.5, w.shape).astype("f4") for name, w in shapes.items()}


@pytest.mark.parametrize("hidden", [(), (1,), (17, 64), (256, 130, 48)])
@pytest.mark.parametrize("rows", [1, 2, 7, 13, 129, 300])
def test_forward_pass_matches_numpy(hidden, rows):
    network, named = random_network(hidden, "tanh", 5, 19)
    x = inputs = np.random.default_rng(1).standard_normal((rows, 5), np.float32)
    for depth in range(len(hidden)):
        x = np.tanh(x.astype("f8") @ named[f"policy.hidden{depth}.weight"].T + named[f"policy.hidden{depth}.bias"])
    expected = x @ named["policy.head.weight"].T + named["policy.head.bias"]
    np.testing.assert_allclose(heads(network, network.flat(named), inputs), expected, atol=5e-6)


def test_a_rows_bits_do_not_depend_on_its_batch():
    network, named = random_network((256, 72), "tanh", 11, 3)
    parameters, inputs = network.flat(named), np.random.default_rng(1).standard_normal((150, 11), np.float32)
    alone = np.concatenate([heads(network, parameters, inputs[row : row + 1]) for row in range(150)])
    for rows in (2, 5, 18, 36, 150):
        assert heads(network, parameters, inputs[:rows]).tobytes() == alone[:rows].tobytes()


def test_tanh_is_accurate_bounded_and_keeps_nan():
    network, named = random_network((1,), "tanh", 1, 1)
    named = {name: np.full_like(weight, name.endswith("weight")) for name, weight in named.items()}
    x = np.concatenate([np.linspace(-12, 12, 200_001), [1e-20, 1e30, -1e30, np.nan]]).astype("f4")
    y = heads(network, network.flat(named), x[:, None])[:, 0]
    np.testing.assert_allclose(y, np.tanh(x.astype("f8")), rtol=6e-7)
    assert np.nanmax(np.abs(y)) == 1


@pytest.mark.parametrize("scheme", ["normc", "orthogonal"])
def test_initial_weights_have_the_stated_norms(scheme):
    network = dense((64, 32), "tanh", 4, 3)
    named = network.named(network.initial(scheme, np.random.default_rng(0)))
    hidden, head = named["policy.hidden1.weight"], named["policy.head.weight"]
    np.testing.assert_allclose(np.linalg.norm(head, axis=1), 0.01, rtol=1e-5)
    assert not named["policy.hidden1.bias"].any()
    if scheme == "orthogonal":
        np.testing.assert_allclose(hidden @ hidden.T, 2 * np.eye(32), atol=1e-5)
        first = named["policy.hidden0.weight"]
        np.testing.assert_allclose(first.T @ first, 2 * np.eye(4), atol=1e-5)
    else:
        np.testing.assert_allclose(np.linalg.norm(hidden, axis=1), 1, rtol=1e-5)


needs_avx512 = pytest.mark.skipif(not HAS_AVX512, reason="every other test already runs on the narrower tiles here")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "COVEY_CACHE_DIR": "cache"}
PRODUCTS = """
    import numpy as np
    from covey.rl.kernels.jit import entry
    from covey.rl.kernels.layout import aligned_zeros
    from covey.rl.kernels.matrix import product
    from covey.rl.kernels.simd import HAS_AVX512

    @entry("void(f4[::1], f4[::1], f4[::1], f4[::1], i8, i8, i8)")
    def multiply(out, a, b, start, rows, depth, width):
        product(out, a, depth, 1, b, start, 0, rows, depth, width, width, False)

    def aligned(array):
        copy = aligned_zeros(array.size)
        copy[:] = array.ravel()
        return copy

    assert not HAS_AVX512
    given = np.load("given.npz")
    a, b, start = given["a"], given["b"], given["start"]
    out = aligned_zeros(len(a) * len(start))
    multiply(out, aligned(a), aligned(b), aligned(start), len(a), *b.shape)
    np.save("out.npy", out.reshape(len(a), -1))
"""


@needs_avx512
@pytest.mark.system
def test_the_tiles_for_narrower_vectors_multiply_and_add_in_the_same_order():
    """15 rows and a panel and a half of columns need every shape of tile."""
    rng, width = np.random.default_rng(0), PANEL + PANEL // 2
    a, b, start = (rng.standard_normal(shape, np.float32) for shape in ((15, 20), (20, width), width))
    np.savez("given.npz", a=a, b=b, start=start)
    python(write("multiply.py", PRODUCTS), env=os.environ | AVX2)
    expected = start
    for column, row in zip(a.T.astype(np.float64), b.astype(np.float64), strict=True):
        expected = (expected + np.outer(column, row)).astype(np.float32)  # one rounding, as in a fused multiply-add
    assert np.load("out.npy").tobytes() == expected.tobytes()


@needs_avx512
@pytest.mark.system
@pytest.mark.thorough
def test_training_on_the_tiles_for_narrower_vectors_gives_the_same_bits():
    write(
        "train.py",
        """
        import hashlib
        from support import tiny, trained
        from covey.rl.kernels.simd import HAS_AVX512
        weights, _ = trained(tiny(model={"fcnet_hiddens": [128, 80]}, sgd_minibatch_size=45, num_envs_per_worker=3), 2)
        print(HAS_AVX512, hashlib.sha256(b"".join(w.tobytes() for w in weights.values())).hexdigest())
        """,
    )
    wide, narrow = (python("train.py", env=os.environ | changes).split()[-2:] for changes in ({}, AVX2))
    assert (wide[0], narrow[0]) == ("True", "False")
    assert wide[1] == narrow[1]
