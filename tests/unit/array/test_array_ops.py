"""Each op's value and gradient on every back end, against plain torch code in float64."""

import ast
import inspect

import numpy as np
import pytest
import torch
from array_support import IN_FLOAT32, RUNNERS, assert_agree, assert_matches_torch, double, on_cpu, on_torch
from torch.nn import functional

from covey import array as xp
from covey.array import autodiff, core, functions, ops
from covey.array.cpu.layout import ELEMENTWISE
from covey.array.graph import in_order

ROWS = 19, 5
POSITIVE = np.random.default_rng(1).uniform(0.2, 3, ROWS)
TIED = np.random.default_rng(2).integers(-2, 3, ROWS)
OTHER_TIED = np.random.default_rng(3).integers(-2, 3, ROWS)
PLACES = np.random.default_rng(4).integers(5, size=(19, 7))
INDICES = torch.from_numpy(PLACES)


def same(function, *arguments):
    """Operators and indices are spelled alike in torch."""
    return function, function, *arguments


def truth(function, *arguments):
    return function, lambda *tensors: function(*tensors).double(), *arguments


CASES = {
    "add": same(lambda a, b: a + b + 2, ROWS, (5,)),
    "subtract": same(lambda a, b: 2 - a - b, (19, 1), (1, 5)),
    "multiply": same(lambda a, b: 3 * a * b * 1, ROWS, ()),
    "divide": same(lambda a, b: a / b + 2 / b, ROWS, POSITIVE),
    "negative": same(lambda x: -x, ROWS),
    "abs": same(abs, TIED),
    "powers": same(lambda x: [x**power for power in (-3, -1, 0, 0.5, 1, 1.7, 2, 3.0, 6)], POSITIVE),
    "comparisons": (
        lambda a, b: [a < b, a <= b, a > b, a >= b, a == b, a != b, 0 < a],  # noqa: SIM300
        lambda a, b: [x.double() for x in (a < b, a <= b, a > b, a >= b, a == b, a != b, a > 0)],
        TIED,
        OTHER_TIED,
    ),
    "logic": truth(lambda a, b: (True & (a > 0) & ~(b > 0)) | (False | (a < b)), TIED, OTHER_TIED),
    **{
        name: (getattr(xp, name), getattr(torch, name), ROWS)
        for name in ("exp", "expm1", "square", "floor", "tanh", "sigmoid", "sum", "mean", "max", "min")
    },
    "log": (xp.log, torch.log, POSITIVE),
    "sqrt": (xp.sqrt, torch.sqrt, POSITIVE),
    "relu": (xp.relu, torch.relu, TIED),
    "sign": (xp.sign, torch.sign, TIED),
    "minimum": (xp.minimum, lambda a, b: a.where(a <= b, b), TIED, OTHER_TIED),
    "maximum": (xp.maximum, lambda a, b: a.where(a >= b, b), TIED, OTHER_TIED),
    "clip": (lambda x: xp.clip(x, -1, 1), lambda x: x.clamp(-1, 1), TIED),
    "where": (xp.where, lambda c, a, b: a.where(c != 0, b), TIED, ROWS, (5,)),
    "lerp": (xp.lerp, torch.lerp, ROWS, (5,), (19, 1)),
    "stop_gradient": (lambda x: x * xp.stop_gradient(x), lambda x: x * x.detach(), ROWS),
    "softplus": (xp.softplus, lambda x: torch.logaddexp(x, 0 * x), 60 * TIED + OTHER_TIED),
    "sum over axes": (lambda x: xp.sum(x, (0, -1), True), lambda x: x.sum((0, -1), True), (19, 3, 5)),
    "sum of one repeated row": (
        lambda x: xp.sum(xp.broadcast_to(x, (1, 2, 4, 17)), 3),
        lambda x: x.expand(1, 2, 4, 17).sum(3),
        (1, 4, 1),
    ),
    "sum of nothing": (lambda x: xp.sum(x, 1), lambda x: x.sum(1), (3, 0)),
    "max with ties": (lambda x: [xp.max(x, 0), xp.min(x, 1)], lambda x: [x.amax(0), x.amin(1)], TIED),
    "argmax": (lambda x: [xp.argmax(x), xp.argmax(x, 0, True)], lambda x: [x.argmax(1), x.argmax(0, True)], TIED),
    "softmax": (lambda x: xp.softmax(x + 50, 0), lambda x: x.softmax(0), ROWS),
    "log_softmax": (xp.log_softmax, lambda x: x.log_softmax(-1), 100 * TIED),
    "standardize": (xp.standardize, lambda x: functional.layer_norm(x, (5,)), ROWS),
    "norm": (lambda a, b: xp.norm([a, b]), lambda a, b: torch.cat([a.flatten(), b]).norm(), ROWS, (3,)),
    "reshape": same(lambda x: x.mT.reshape(19, -1), ROWS),
    "permute": (lambda x: xp.permute_dims(x, (2, 0, 1)), lambda x: x.permute(2, 0, 1), (6, 3, 5)),
    "broadcast": (lambda x: xp.broadcast_to(x, (3, 19, 5)), lambda x: x.expand(3, 19, 5), (19, 1)),
    "index": same(lambda x: [x[-1], x[2:9, None, 1:], x[4:12, 2], x[..., ::2], x[1::3], x[5:2]], ROWS),
    "rows": same(list, (3, 5)),
    "windows": (lambda x: xp.windows(x, 0, 4, 3), lambda x: x.unfold(0, 4, 3), ROWS),
    "concat": (lambda a, b: xp.concat([a, b, a], -1), lambda a, b: torch.cat([a, b, a], -1), ROWS, (19, 2)),
    "stack": (lambda a, b: xp.stack([a, b], -1), lambda a, b: torch.stack([a, b], -1), ROWS, ROWS),
    "split": (lambda x: xp.split(x, [2, 0, 3]), lambda x: x.split([2, 0, 3], -1), ROWS),
    "pad": (lambda x: xp.pad(x, 1, 2, 1), lambda x: functional.pad(x, (2, 1)), ROWS),
    "matmul": same(lambda a, b: a @ b, ROWS, (5, 70)),
    "matmul of vectors": same(lambda a, b, v: [a @ v, v @ b, v @ v], ROWS, (2, 5, 3), (5,)),
    "matmul of stacks": same(lambda a, b: a @ b, (6, 1, 3, 5), (2, 5, 4)),
    "long matmul": (lambda a, b: xp.relu(a @ b + 1), lambda a, b: (a @ b + 1).relu(), (9, 600), (600, 7)),
    "einsum of scalars": (lambda a, b: xp.einsum(",->", a, b), torch.mul, (), ()),
    "linear": (xp.linear, functional.linear, (19, 2, 5), (7, 5), (7,)),
    "conv2d": (
        lambda x, w, b: xp.conv2d(x, w, b, (2, 1), ((1, 2), (0, 1))),
        lambda x, w, b: functional.conv2d(functional.pad(x, (0, 1, 1, 2)), w, b, (2, 1)),
        *((5, 3, 7, 6), (4, 3, 3, 2), (4,)),
    ),
    "gather": (lambda x: xp.take_along_axis(x, xp.asarray(PLACES)), lambda x: x.gather(1, INDICES), ROWS),
    "scatter_add": (
        lambda x: xp.scatter_add(x, xp.asarray(PLACES), ROWS),
        lambda x: x.new_zeros(ROWS).scatter_add(1, INDICES, x),
        PLACES.shape,
    ),
    "one_hot": (lambda: xp.one_hot(xp.asarray(PLACES), 5), lambda: functional.one_hot(INDICES, 5).double()),
}
TESTED_APART = {"input", "unpack_bytes", "hashed_uniform", "call_torch", "result", "torch_gradient", "autograd"}


@pytest.mark.parametrize("name", CASES)
def test_an_ops_value_and_gradient_match_torch(name):
    assert_matches_torch(*CASES[name])


def declared_ops():
    """The names that the source makes arrays with."""
    for module in (core, ops, functions, autodiff):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            is_maker = isinstance(node, ast.Call) and ast.unparse(node.func) in ("Array", "elementwise", "_reduced")
            if is_maker and isinstance(node.args[0], ast.Constant):
                yield node.args[0].value


def test_every_primitive_op_has_a_case():
    covered = set(TESTED_APART)
    for function, _, *arguments in CASES.values():
        variables = [xp.Variable(one if isinstance(one, tuple) else one.shape) for one in arguments]
        results = function(*variables)
        for result in [results] if isinstance(results, xp.Array) else results:
            covered |= {x.op for x in in_order([result, *xp.gradients(xp.sum(result), variables)])}
    assert {"contract", "max", "tanh_gradient"} < set(declared_ops())
    only_in_the_kernel = {
        "identity",
        "product_plus",
        "adam",
        "adam_step_size",
        "adam_epsilon",
    }  # the tests of graphs cover those
    assert {*declared_ops(), *ELEMENTWISE} - covered == only_in_the_kernel


def test_bytes_are_unpacked_beside_floats_whatever_float_they_would_spell():
    rows = np.zeros((64, 3), np.float32)
    rows[:, 0] = np.arange(64)
    raw = rows.view(np.uint8)[:, 4:]
    raw[:, :4], raw[:, 4:] = np.arange(256).reshape(64, 4), (1, 0, 128, 127)  # the second is a signalling NaN
    x = xp.Input(rows)
    unpacked = xp.unpack_bytes(x[:, 1:], 7)
    expected = double(raw[:, :7])
    assert_agree([unpacked, unpacked + x[:, :1]], {}, [expected, expected + double(rows[:, :1])], IN_FLOAT32)
    for run in RUNNERS.keys() - IN_FLOAT32.keys():
        with pytest.raises(ValueError, match="only in float32"):
            run([unpacked], {})


@pytest.mark.parametrize("run", RUNNERS)
def test_hashed_uniform_matches_pythons_integers(run):
    def mixed(x):
        for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
            x = (x ^ x >> shift) * factor % 2**32
        return x ^ x >> 15

    numbers = [0, 1, 2, 12345, 2**23, 2**24 - 1]
    expected = [[mixed(mixed(mixed(seed + 0x3C6EF372) ^ index) ^ seed) >> 9 for index in numbers] for seed in numbers]
    (found,) = run([xp.hashed_uniform(xp.asarray(numbers)[:, None], xp.asarray(numbers))], {})
    np.testing.assert_array_equal(found, (np.array(expected) + 0.5) / 2**23)


@pytest.mark.parametrize("run", IN_FLOAT32)
def test_an_index_out_of_range_gives_nan(run):
    indices = xp.asarray([2, 3, -1, np.nan, 1e30, 0])
    picked = xp.take_along_axis(xp.asarray([10, 11, 12]), indices)
    picked, added = run([picked, xp.scatter_add(xp.arange(6), indices, (3,))], {})
    np.testing.assert_array_equal(picked, [12, *[np.nan] * 4, 10])
    assert np.isnan(added).any()


@pytest.mark.parametrize("run", IN_FLOAT32)
def test_nan_passes_through_every_op_that_chooses(run):
    x = xp.asarray(np.where(np.eye(20), np.nan, 1))
    results = [xp.max(x, 0), xp.max(x, 1), xp.min(x), xp.relu(x @ x), xp.sum(xp.relu(x), 0)]
    for choose in (xp.minimum, xp.maximum):
        results += [xp.sum(choose(x, 0), 1), xp.sum(choose(0, x), 1)]
    assert all(np.isnan(found).all() for found in run(results, {}))


@pytest.mark.parametrize("run", IN_FLOAT32)
def test_the_two_zeros_are_different_constants(run):
    assert run([1 / xp.asarray(0.0), 1 / xp.asarray(-0.0)], {}) == [np.inf, -np.inf]


def test_only_the_torch_back_end_calls_torch_and_gradients_flow_through_the_call():
    x, values = xp.Variable((4,)), np.arange(4, dtype=np.float32)
    (y,) = xp.call_torch(lambda tensor: [tensor.sin()], [2 * x], [(4,)])
    results = [y, *xp.gradients(xp.sum(y), [x])]
    np.testing.assert_allclose(on_torch(results, {x: values}), [np.sin(2 * values), 2 * np.cos(2 * values)], atol=1e-6)
    with pytest.raises(xp.TracingError, match="only the torch back end"):
        on_cpu(results, {x: values})
