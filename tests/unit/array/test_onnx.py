"""Exported arrays, run by onnxruntime, against the NumPy evaluator."""

import importlib.util
import inspect
import re
from collections import Counter

import numpy as np
import pytest

from covey import array as xp
from covey import nn
from covey.array import core, functions, numpy_backend, ops
from covey.array.graph import in_order
from covey.common.errors import ConfigError

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

from covey.array.onnx_backend import EXAMPLE_ROWS, add_arrays, example_rows  # noqa: E402
from covey.array.onnx_graph import OnnxGraph  # noqa: E402

BATCHES = (1, 2, 7)
ROW = (3, 4)
TABLE = np.arange(20.0).reshape(4, 5) / 10 - 1


def traced(function, shapes, rows):
    inputs = [xp.Input(np.zeros((rows, *shape), np.float32)) for shape in shapes]
    results = function(*inputs)
    return inputs, results if isinstance(results, list) else [results]


def export(function, shapes, weights=(), rows=EXAMPLE_ROWS):
    graph, (inputs, results) = OnnxGraph(), traced(function, shapes, rows)
    names = {x: graph.input(f"x{at}", np.float32, x.shape[1:]) for at, x in enumerate(inputs)}
    for at, name in enumerate(add_arrays(graph, results, names | dict(weights), rows=rows)):
        graph.output(f"y{at}", name, np.float32, results[at].shape[1:])
    return graph.finished()


def run(model, values):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, {f"x{at}": x for at, x in enumerate(batch)}) for batch in values]


def drawn(shapes):
    """Rounded, so that comparisons meet ties."""
    rng = np.random.default_rng(0)
    return [[rng.normal(size=(rows, *shape)).round(1).astype(np.float32) for shape in shapes] for rows in BATCHES]


def check(function, shapes, *modules, rows=EXAMPLE_ROWS):
    """Returns how often the model has each ONNX op."""
    rng = np.random.default_rng(1)
    weights = {x: rng.uniform(0.1, 0.5, x.shape) for module in modules for x in module.variables().values()}
    weights = {x: values * rng.choice([-1, 1], x.shape) if x.is_trained else values for x, values in weights.items()}
    model, batches = export(function, shapes, weights, rows), drawn(shapes)
    for batch, found in zip(batches, run(model, batches), strict=True):
        inputs, results = traced(function, shapes, len(batch[0]))
        expected = numpy_backend.Evaluator(results)(weights | dict(zip(inputs, batch, strict=True)))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    return Counter(node.op_type for node in model.graph.node)


def places(x):
    """Whole numbers, of which some are no index of an axis of 3 or 4."""
    return xp.floor(2 * x + 1)


CASES = {
    "arithmetic": lambda a, b: [a + b, a - 1, a * b[:, :1], a / (abs(b) + 1), -a, a**2, xp.lerp(a, b, 0.3)],
    "functions": lambda a, b: [f(a) for f in (xp.exp, xp.log, xp.sqrt, xp.floor, xp.tanh, xp.sigmoid, xp.relu)],
    "expm1": lambda a, b: [xp.expm1(5 * a), xp.expm1(a * 1e-6) * 1e6],
    "limits": lambda a, b: [xp.minimum(a, b), xp.maximum(a, 0.2), xp.clip(a, -1, 1), xp.softplus(a), xp.sign(a)],
    "comparisons": lambda a, b: [a < b, a <= b, a == b, a != b, (a > 0) & (b > 0), (a > 0) | b, ~a, (a < b)[:, 1]],
    "where": lambda a, b: [xp.where(a, b, 2), xp.where(a < b, a, nn.MASKED), xp.where(TABLE[0, :4] < -0.85, a, b)],
    "unchanged": lambda a, b: [a, xp.stop_gradient(b)],
    "layout": lambda a, b: [a.mT, a.reshape(-1, 2).reshape(-1, 12), a[:, 1:, ::2], xp.stack([a, b], 2)],
    "batch last": lambda a, b: xp.permute_dims(xp.permute_dims(a, (1, 2, 0))[1:] + b[:, 0, 0], (2, 0, 1)),
    "whole batches": lambda a, b: xp.tanh(xp.concat([a, b, a]))[len(a) : 2 * len(a)],
    "broadcast": lambda a, b: [xp.broadcast_to(a[:, :1], a.shape), xp.zeros(a.shape), xp.pad(a, 2, 1, 2)],
    "constant rows": lambda a, b: xp.asarray(np.tile(TABLE, (len(a), 1, 1))),
    "windows": lambda a, b: [xp.windows(a, 1, 2, 1), xp.windows(a, 2, 2, 2)],
    "reductions": lambda a, b: [xp.sum(a, (1, 2)), xp.max(a, 1), xp.min(a, -1, True), xp.mean(a, 1), xp.argmax(a)],
    "softmax": lambda a, b: [xp.softmax(a), xp.softmax(a, 1), xp.log_softmax(a, -2), xp.standardize(a)],
    "norm": lambda a, b: a * xp.norm([xp.asarray(TABLE)]),
    "products": lambda a, b: [a @ b.mT, a @ TABLE, a @ TABLE[:, 0], TABLE.T @ a.mT],
    "einsum": lambda a, b: [xp.einsum(f"bij,{rest}", a, b) for rest in ("bij->b", "bij->bji", "bkl->bkjil")],
    "nothing to sum": lambda a, b: [a[..., :0] @ TABLE[:0], xp.linear(a[:, 0, :0], xp.asarray(TABLE[:, :0])) + 1],
    "gather": lambda a, b: [
        xp.take_along_axis(a, places(b)),
        xp.take_along_axis(a, places(b[:, :2, :1]), 1),
        xp.take_along_axis(a, xp.asarray([[[2, 0]]])),
        xp.take_along_axis(xp.asarray(TABLE[:1]), places(b[:, 0])),
        xp.one_hot(places(b), 3),
    ],
    "scatter_add": lambda a, b: [
        xp.scatter_add(a, abs(places(b)), (len(a), 3, 5)),
        xp.scatter_add(a[..., :1], places(b), (len(a), 6, 1), 1),
        xp.scatter_add(a, abs(places(b)), (len(a), 1, 9)),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_ops(name):
    assert "Einsum" not in check(CASES[name], [ROW, ROW])


def test_every_forward_op_has_a_case():
    source = "".join(map(inspect.getsource, (core, ops, functions)))
    known = {*re.findall(r'(?:Array|elementwise|_reduced)\(\s*"(\w+)"', source), *numpy_backend._ELEMENTWISE}
    assert {"contract", "max", "lerp"} < known
    covered = {x.op for case in CASES.values() for x in in_order(traced(case, [ROW, ROW], 2)[1])}
    missing = {op for op in known - covered if not op.endswith("gradient")}
    assert missing == {"hashed_uniform", "unpack_bytes", "call_torch", "result"}  # the last two are tested below


def test_comparisons_are_not_cast_back_and_forth():
    counts = check(lambda a, b: xp.where(((a < b) & (a != 0) | (b > 1))[:, :1], a, b), [ROW, ROW])
    assert counts["Cast"] == 1  # the output's


def test_dense_layers_with_norms():
    first, block, norm, last = nn.NoisyDense(4, 8), nn.Residual(8), nn.BatchNorm(8), nn.Dense(8, 2)
    counts = check(lambda x: last(norm(block(xp.tanh(first(x))))), [(4,)], first, block, norm, last)
    assert (counts["Gemm"], counts["Transpose"], counts["Sqrt"]) == (4, 0, 1)


def test_convolution():
    conv, dense = nn.Conv2d(2, 3, (3, 2), (2, 1), ((1, 0), (2, 1))), nn.Dense(3 * 3 * 7, 2)
    counts = check(lambda x: dense(xp.relu(conv(x)).reshape(len(x), -1)), [(2, 6, 5)], conv, dense)
    assert (counts["Conv"], counts["Gather"], counts["Concat"]) == (1, 0, 0)


@pytest.mark.parametrize(("kind", "parts"), [(nn.LSTM, 2), (nn.GRU, 1)])
@pytest.mark.parametrize("steps", [1, 3])
def test_recurrent_layers(kind, parts, steps):
    layer = kind(4, 5)

    def network(x, *state):
        return layer(xp.permute_dims(x, (1, 0, 2)).reshape(-1, 4), state, steps)[1]

    check(network, [(steps, 4), *[(5,)] * parts], layer)


def test_attention_over_embeddings():
    embedding, attention = nn.Embedding(9, 6), nn.Attention(6, 2)
    counts = check(lambda x, m: attention(embedding(abs(places(x))), mask=m > 0), [(4,), (4,)], embedding, attention)
    assert (counts["Softmax"], counts["Gather"], counts["MatMul"]) == (1, 1, 6)


def test_a_layer_as_wide_as_the_example_batch_needs_other_rows():
    wide = nn.Dense(4, 2 * EXAMPLE_ROWS)
    with pytest.raises(ConfigError, match=f"multiple of {EXAMPLE_ROWS}"):
        check(wide, [(4,)], wide)
    check(wide, [(4,)], wide, rows=example_rows(wide.weight.shape))
    assert example_rows([0, 64]) == EXAMPLE_ROWS
    assert example_rows(range(EXAMPLE_ROWS, 68)) == 71


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + xp.arange(len(x))[:, None], "differs from row to row"),
        (lambda x: x - x[:1], "slice along the batch"),
        (lambda x: x - xp.mean(x, 0), "combines the rows"),
        (lambda x: x @ x.mT, "pairs the rows"),
        (lambda x: xp.concat([x, xp.zeros((1, 4))]), "joins a fixed number"),
        (lambda x: xp.take_along_axis(x, x, 0), "gather along the batch"),
        (lambda x: xp.hashed_uniform(x, 1), "no op hashed_uniform"),
        (lambda x: x * xp.Variable((4,)), "value for every variable"),
    ],
)
def test_what_cannot_be_exported_names_its_cause(function, cause):
    with pytest.raises(ConfigError, match=cause):
        export(function, [(4,)])


@pytest.mark.thorough
def test_a_torch_call_needs_onnxscript(monkeypatch):
    pytest.importorskip("torch")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name != "onnxscript" and find_spec(name, *rest)
    )
    with pytest.raises(ConfigError, match=r"pip install onnxscript \(the extra covey\[onnx\]\)"):
        export(lambda x: xp.call_torch(lambda t: [t], [x], [x.shape]), [(4,)])


@pytest.mark.thorough
def test_torch_calls():
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    first = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.Mish()).eval()
    lstm = torch.nn.LSTM(6, 3, batch_first=True).eval()

    def second(x, unused, state):
        outputs, (_, cell) = lstm(x[:, None], (state[None], state[None]))
        return [outputs[:, 0], cell[0].argmax(-1)]

    def network(x, state):
        (hidden,) = xp.call_torch(lambda t: [first(t)], [x], [(len(x), 6)], [xp.Variable((6, 4))])
        return xp.call_torch(second, [2 * hidden, x[:, :0], state], [state.shape, (len(x),)])

    shapes = [(4,), (3,)]
    batches = drawn(shapes)
    for (x, state), found in zip(batches, run(export(network, shapes), batches), strict=True):
        expected = second(2 * first(torch.tensor(x)), None, torch.tensor(state))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("function", [lambda t: [t if t.sum() > 0 else -t], lambda t: [t.reshape(EXAMPLE_ROWS, 4)]])
def test_a_torch_call_that_torch_cannot_export(function):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    with pytest.raises(ConfigError, match=r"(?s)torch cannot export this model.*any batch size"):
        export(lambda x: xp.call_torch(function, [x], [x.shape]), [(4,)])
