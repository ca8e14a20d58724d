"""Torch modules that are read into graphs must compute what torch does, or else be refused with a reason."""

import copy
import math
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from covey import array as xp
from covey.array.cpu.backend import CpuBackend
from covey.array.numpy_backend import Evaluator
from covey.nn import traces
from covey.nn.reading import elementwise
from covey.nn.torch_module import TorchModule

WIDTH = 12
RNG = np.random.default_rng(0)


class Net(nn.Module):
    """A dense layer, and then `function` of the module and that layer's result."""

    def __init__(self, function, **parts):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.function = nn.Linear(WIDTH, WIDTH), function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)
        for part in self.modules():
            getattr(part, "reset_parameters", lambda: None)()
            getattr(part, "_reset_parameters", lambda: None)()

    def forward(self, x):
        return self.function(self, self.first(x))


def of(function):
    return Net(lambda m, x: function(x))


def layers(*parts, shape=(WIDTH,)):
    return Net(lambda m, x: m.body(x.view(-1, *shape)), body=nn.Sequential(*parts))


def forward_of(module):
    def forward(tensors, is_training):
        module.train(is_training)
        results = module(*tensors)
        return [y.float() for y in (results if isinstance(results, list | tuple) else [results])]

    return forward


def rows(count):
    return 2 * torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(count))


def attempt(module, trains=True, counts=(1, 5)):
    wrapped = TorchModule(module)
    return wrapped, wrapped.try_reading(forward_of(module), [[rows(count)] for count in counts], trains)


def read(module):
    wrapped, reason = attempt(module)
    assert (reason, wrapped.is_read) == ("", True)
    return wrapped


def traced(wrapped, x, is_training):
    forward = forward_of(wrapped.module)
    shapes = [tuple(y.shape) for y in forward_of(copy.deepcopy(wrapped.module))([x.clone()], is_training)]
    source = xp.Input(x.numpy())
    with traces.tracing(xp.asarray(3.0)) as trace:
        trace.is_training = is_training
        return source, wrapped(forward, [source], shapes), trace


def on_both_back_ends(wrapped, arrays):
    values = {variable: variable.initial(RNG) for variable in wrapped.variables().values()}
    backend = CpuBackend(values)
    for variable, value in values.items():
        backend.write(variable, value)
    compiled = [np.zeros(x.shape, np.float32) for x in arrays]
    backend.compile(xp.Graph(list(zip(compiled, arrays, strict=True))))()
    return Evaluator(arrays)(values), compiled


def assert_matches_torch(wrapped, x, is_training=True):
    """Results, gradients and buffers, for a batch size that the reading has not seen."""
    source, outputs, trace = traced(wrapped, x, is_training)
    module, x = copy.deepcopy(wrapped.module), x.clone().requires_grad_()
    expected = forward_of(module)([x.clone()], is_training)
    factors = [torch.randn(y.shape, generator=torch.Generator().manual_seed(1)) for y in expected]
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    loss = sum((y * factor).sum() for y, factor in zip(expected, factors, strict=True))
    expected += [*torch.autograd.grad(loss, [x, *weights.values()], materialize_grads=True), *module.buffers()]

    variables = wrapped.variables()
    loss = sum(xp.sum(y * factor.numpy()) for y, factor in zip(outputs, factors, strict=True))
    arrays = [*outputs, *xp.gradients(loss, [source, *(variables[name] for name in weights)])]
    arrays += [trace.updates.get(variables[name], variables[name]) for name, _ in module.named_buffers()]
    for found in on_both_back_ends(wrapped, arrays):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=2e-4, atol=2e-4)
    return trace


def items(x):
    return x.view(-1, 3, 4)


def in_place(x):
    y = x.clone()
    left, whole = y[:, :4], y.view(-1, 3, 4)
    y[:, 2:6] *= x[:, 6:10]
    whole.transpose(1, 2)[:, 0] = 3.0
    y += 1
    y[x > 1] = -2
    y[:, [1, 7]] = 0.5
    filled = torch.empty(len(x), 3, 4)
    seen_early = filled[:, 1]
    for step in range(3):
        filled[:, step] = left.tanh() * step
    return left, whole, F.relu(y * 2, inplace=True), filled, seen_early, (x * 2).unsqueeze_(1)


def without_gradient(m, x):
    with torch.no_grad():
        scale, view = m.first(x).sigmoid(), x[:, :1]
    return x * scale + view, x + (x.round() - x).detach(), x * m.first.bias.data, x * m.first.bias.detach()


def picks(x):
    best = x.argmax(1, keepdim=True)
    return (
        x.gather(1, best),
        x[torch.arange(len(x)), best[:, 0]],
        items(x)[torch.arange(len(x)), x[:, :3].argmin(1) - 3],
        items(x)[:, [0, 2], [1, 3]],
        x[:, [3, -1, 3]] + x.index_select(1, torch.tensor([0, 5, 2])),
        x[:, torch.arange(WIDTH) % 3 == 0],
        F.one_hot(best[:, 0], WIDTH) * x + torch.zeros_like(x).scatter_(1, best, 1.0),
    )


def running_mean(m, x):
    if m.training:
        with torch.no_grad():
            m.mean.mul_(0.9).add_(x.mean(0), alpha=0.1)
            m.count += len(x)
        m.square = 0.9 * m.square + 0.1 * x.detach().square().mean(0)
    return (x - m.mean) / m.square.sqrt()


def recurrent(m, x):
    outputs, state = m.rnn(items(x))
    return outputs, *(part.transpose(0, 1) for part in (state if isinstance(state, tuple) else [state]))


def hidden_keys(x):
    return (x[:, :3] > 0) & torch.tensor([False, True, True])


def encoder(dropout):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, dropout, batch_first=True), 1)


ACTIVATIONS = [
    *(nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.ELU(0.7), nn.LeakyReLU(0.2), nn.GELU(), nn.GELU("tanh"), nn.SiLU()),
    *(nn.SELU(), nn.CELU(2), nn.Softplus(), nn.Softplus(2, 1), nn.Mish(), nn.Hardtanh(), nn.ReLU6(), nn.PReLU()),
    *(nn.Hardswish(), nn.Hardsigmoid(), nn.LogSigmoid(), nn.Softsign(), nn.GLU(), nn.Softmax(1), nn.LogSoftmax(1)),
]
IMAGE = (1, 3, 4)
READABLE = {
    "activations": lambda: Net(lambda m, x: [f(3 * x) for f in m.all], all=nn.ModuleList(ACTIVATIONS)),
    "norms": lambda: layers(nn.LayerNorm(4), nn.RMSNorm(4), nn.GroupNorm(1, 3), nn.LayerNorm((3, 4)), shape=(3, 4)),
    "conv2d": lambda: layers(
        nn.Conv2d(1, 4, 2, padding=(2, 1)),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2, 1, 1),
        nn.ZeroPad2d((1, 0, 0, 1)),
        nn.Conv2d(4, 2, 3, (2, 1), groups=2),
        nn.AvgPool2d(2, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((2, 4)),
        nn.Flatten(),
        shape=IMAGE,
    ),
    "conv1d": lambda: layers(
        nn.Conv1d(2, 3, 3, padding="same"),
        nn.MaxPool1d(2, 1),
        nn.AvgPool1d(2, 1),
        nn.AdaptiveMaxPool1d(3),
        shape=(2, 6),
    ),
    "tied pools": lambda: of(
        lambda x: [F.max_pool2d((x - x.detach()).view(-1, *IMAGE), 2), (x - x.detach()).max(1)[0]]
    ),
    "global pool": lambda: layers(nn.Conv2d(1, 4, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), shape=IMAGE),
    "embedding": lambda: Net(lambda m, x: m.table((2 * x).long().clamp(-2, 2) + 2), table=nn.Embedding(5, 3, 2)),
    "lstm": lambda: Net(recurrent, rnn=nn.LSTM(4, 5, 2, batch_first=True)),
    "gru": lambda: Net(recurrent, rnn=nn.GRU(4, 5, bias=False, batch_first=True, bidirectional=True)),
    "time first": lambda: Net(lambda m, x: m.rnn(items(x).transpose(0, 1))[0][-1], rnn=nn.GRU(4, 5)),
    "cells": lambda: Net(lambda m, x: m.a(x, (m.b(x), x[:, :5])), a=nn.LSTMCell(WIDTH, 5), b=nn.GRUCell(WIDTH, 5)),
    "attention": lambda: Net(
        lambda m, x: m.heads(items(x), items(x), items(x), hidden_keys(x), attn_mask=torch.ones(3, 3).triu(1).bool()),
        heads=nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "dot products": lambda: of(
        lambda x: [
            F.scaled_dot_product_attention(items(x), items(x), items(x), is_causal=True),
            F.scaled_dot_product_attention(items(x), items(x), items(x), x[:, None, :3] > 0.5),
        ]
    ),
    "transformer": lambda: Net(lambda m, x: m.body(items(x), src_key_padding_mask=hidden_keys(x)), body=encoder(0.0)),
    "shapes": lambda: of(
        lambda x: [
            torch.cat(x.chunk(5, 1)[::-1], 1) + torch.stack(x.split([6, 6], 1), 2).flatten(1),
            items(x).permute(0, 2, 1).reshape(-1, WIDTH)[:, 1::2].unsqueeze(1).expand(-1, 2, -1),
            x[:, None].squeeze(1).repeat(1, 2).flip(1) + x.repeat_interleave(2, 1),
            sum(items(x).unbind(1)) + x.reshape(-1, 4).tanh().view(-1, 3, 4).tril()[:, -1],
            torch.cat([x, -x]).relu().chunk(2)[1],
        ]
    ),
    "products": lambda: Net(
        lambda m, x: [
            items(x) @ m.w + torch.matmul(items(x), m.w.T),
            torch.bmm(items(x), items(x).mT),
            torch.einsum("bij,jk,blk->bil", items(x), m.w, items(x)),
            torch.einsum("...ij,...ik", items(x), items(x)),
            torch.addmm(m.w[0], x[:, :4], m.w, beta=2),
        ],
        w=nn.Parameter(torch.linspace(-1, 1, 16).view(4, 4)),
    ),
    "reductions": lambda: of(
        lambda x: [
            x.sum(1) + x.mean(-1) + x.amax(1) + x.min(1).values + x.std(1) + x.var(1, unbiased=False) + x.logsumexp(1),
            F.normalize(x) + x.cumsum(1) + (0 * x).norm(dim=1, keepdim=True),
            (x > 2).any(1) | (x > -2).all(1),
        ]
    ),
    "arithmetic": lambda: of(
        lambda x: [
            (1 - x) ** 3 / (2 + x.abs()) + x.relu() ** 1.5 + 2**x + x.sign() * x.abs().log1p() + x.erf(),
            torch.where((x > 0) ^ (x < 1), x, 0.5).masked_fill(x.abs() < 0.2, 7) + torch.min(x, x.flip(1)),
            torch.max(x, x.detach())
            + x.clamp(-1, 1)
            + x.double().exp().float()
            + x.long() // 2
            + x % 2
            + x.int().bool(),
            torch.nan_to_num(x.detach().log(), 1.0),
        ]
    ),
    "action mask": lambda: of(lambda x: (x + (x > -0.3).float().log().clamp(min=-3.4e38)).log_softmax(1).exp()),
    "weight norm": lambda: layers(nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, 3))),
    "picks": lambda: of(picks),
    "in place": lambda: of(in_place),
    "no gradient": lambda: Net(without_gradient),
    "stash": lambda: Net(lambda m, x: setattr(m, "kept", {"x": x.detach()}) or m.kept["x"] + x),
}
COUPLING = {
    "batch norm": lambda: layers(nn.BatchNorm1d(WIDTH), nn.Tanh(), nn.BatchNorm1d(WIDTH, affine=False)),
    "batch norm 2d": lambda: layers(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), shape=IMAGE),
    "running mean": lambda: Net(running_mean, mean=torch.zeros(WIDTH), square=torch.ones(WIDTH), count=torch.tensor(0)),
    "batch size": lambda: Net(lambda m, x: x / len(x) if m.training else x),
    "mean": lambda: Net(lambda m, x: x - x.mean(0) if m.training else x),
}


@pytest.mark.parametrize("name", READABLE)
def test_a_reading_matches_torch_and_keeps_rows_apart(name):
    assert not assert_matches_torch(read(READABLE[name]()), rows(7)).couples_rows


@pytest.mark.thorough
@pytest.mark.parametrize("count", [1, 3, 4, 40])
@pytest.mark.parametrize("name", [*READABLE, *COUPLING])
def test_a_reading_matches_torch_in_eval_mode(name, count):
    assert_matches_torch(read((READABLE | COUPLING)[name]()), rows(count), is_training=False)


@pytest.mark.parametrize("name", COUPLING)
def test_batch_statistics_couple_rows_only_in_training(name):
    wrapped = read(COUPLING[name]())
    assert assert_matches_torch(wrapped, rows(7)).couples_rows
    assert not assert_matches_torch(wrapped, rows(7), is_training=False).couples_rows


def test_a_second_pass_goes_on_from_the_buffers_of_the_first():
    wrapped = read(layers(nn.BatchNorm1d(WIDTH)))
    module, batches = copy.deepcopy(wrapped.module), [rows(4), rows(6)]
    with traces.tracing() as trace, traces.training():
        for x in batches:
            wrapped(forward_of(wrapped.module), [xp.Input(x.numpy())], [tuple(x.shape)])
            module(x)
    for found in on_both_back_ends(wrapped, list(trace.updates.values())):
        for ours, theirs in zip(found, module.buffers(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers(nn.Dropout(0.3), nn.Conv2d(1, 3, 1), nn.Dropout2d(0.5), nn.Dropout(0.1, True), shape=IMAGE),
        lambda: Net(recurrent, rnn=nn.LSTM(4, 5, 2, batch_first=True, dropout=0.4)),
        lambda: Net(lambda m, x: m.body(items(x)), body=encoder(0.2)),
    ],
)
def test_dropout_draws_only_in_training(make):
    wrapped = read(make())
    assert not assert_matches_torch(wrapped, rows(7), is_training=False).draws
    trace = traced(wrapped, rows(7), is_training=True)[2]
    assert trace.draws and not trace.couples_rows


def test_dropout_drops_its_share_and_scales_the_rest():
    wrapped = read(Net(lambda m, x: F.dropout(torch.ones_like(x), 0.25, m.training)))
    for (found,) in on_both_back_ends(wrapped, traced(wrapped, rows(300), is_training=True)[1]):
        assert np.unique(found) == pytest.approx([0, 4 / 3])
        assert found.mean() == pytest.approx(1, abs=0.04)


def test_gelu_is_as_accurate_as_float32():
    x = torch.linspace(-30, 30, 6001, dtype=torch.float64)
    (found,) = Evaluator([elementwise.RULES["gelu"](xp.asarray(x.numpy()))], np.float64)({})
    np.testing.assert_allclose(found, F.gelu(x), atol=5e-7)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def counting(m, x):
    m.calls += m.training
    return x


def remembering(m, x):
    before, m.last = getattr(m, "last", 0), x.detach().mean()
    return x + before


def caching(m, x):
    if m.training:
        m.cache = None
        return x * m.first.bias
    if m.cache is None:
        m.cache = m.first.bias.detach().clone()
    return x * m.cache


def catching(x):
    try:
        return x * x.max().item()
    except Exception:
        return x


def clamped_behind_autograd(x):
    y = x * 2
    y.data.clamp_(-1, 1)
    return y


def changed(module, change):
    change(module)
    return module


OUTSIDE = torch.ones(WIDTH, requires_grad=True)
REFUSED = [
    (lambda: of(lambda x: torch.fft.rfft(x).real), "it uses torch.fft.rfft (test_reading.py, line "),
    (lambda: of(lambda x: x if x.sum() > 0 else -x), "it branches on a tensor's values (test_reading.py, line "),
    (lambda: of(lambda x: torch.distributions.Normal(x, 1.0, validate_args=True).mean), "validate_args=False"),
    (lambda: of(catching), "out of torch, with item"),
    (lambda: of(lambda x: torch.from_numpy(x.detach().numpy())), "out of torch, with numpy"),
    (lambda: of(lambda x: x + torch.tensor([x.detach()[0, 0]])), "out of torch, with tensor"),
    (lambda: Net(lambda m, x: x * float(m.scale), scale=torch.tensor(2.0)), "out of torch, with float"),
    (lambda: of(lambda x: x + x[x > 0].sum()), "with a mask"),
    (lambda: of(lambda x: x + torch.randn_like(x)), "torch.randn_like to draw random numbers"),
    (lambda: of(lambda x: x * (np.random.rand() < 2)), "random numbers from NumPy or Python"),
    (lambda: of(lambda x: x * (random.random() < 2)), "random numbers from NumPy or Python"),
    (lambda: Net(lambda m, x: x * (m.rng.random() < 2), rng=np.random.default_rng(0)), "its attribute rng"),
    (lambda: Net(counting, calls=0), "changes its attribute calls"),
    (lambda: Net(lambda m, x: m.seen.append(x.detach()) or x, seen=[]), "changes its attribute seen"),
    (lambda: Net(remembering), "from one call to the next"),
    (lambda: changed(Net(caching, cache=None), lambda m: m.eval()(rows(1))), "from one call to the next"),
    (lambda: of(lambda x: print("step") or x), "it prints"),
    (lambda: of(F.dropout), "dropout in eval mode"),
    (lambda: of(lambda x: x.clamp(max=x.mean() + 100)), "mixes the rows"),
    (lambda: of(lambda x: x.T.reshape(x.shape)), "mixes the rows"),
    (lambda: of(lambda x: x + x[0]), "mixes the rows"),
    (lambda: Net(lambda m, x: m.rnn(items(x))[0], rnn=nn.GRU(4, 5)), "mixes the rows"),
    (lambda: of(lambda x: x / len(x)), "depends on the rest of the batch"),
    (lambda: Net(lambda m, x: x + m.steps.add_(1), steps=torch.tensor(0)), "it changes steps in eval mode"),
    (lambda: Net(lambda m, x: x + m.first.bias.data.mul_(0.5)), "it changes a parameter"),
    (lambda: Net(lambda m, x: x + m.kept[0].add_(1), kept=[torch.zeros(1)]), "not in its state dict"),
    (lambda: of(lambda x: x * OUTSIDE), "a trained tensor that is not in its state dict"),
    (lambda: changed(Net(lambda m, x: x + m.b), lambda m: setattr(m, "b", m.first.bias.data)), "a second tensor"),
    (lambda: of(Reverse.apply), "the autograd Function Reverse"),
    (lambda: of(lambda x: x.register_hook(torch.neg) and x), "backward hook"),
    (lambda: changed(of(abs), lambda m: m.first.bias.register_hook(torch.neg)), "first.bias has a backward hook"),
    (lambda: changed(of(abs), lambda m: m.register_full_backward_hook(lambda *_: None)), "backward hook"),
    (lambda: of(clamped_behind_autograd), "its gradient for"),
    (lambda: of(lambda x: x[:, ::2].zero_() + x[:, 1::2]), "in place, on a slice with a step"),
    (lambda: of(lambda x: x.half().float()), "on torch.float16"),
    (lambda: of(lambda x: x.long() & 1), "on whole numbers"),
    (lambda: Net(lambda m, x: x, w=nn.Parameter(torch.ones(1).double())), "its w is torch.float64"),
    (lambda: Net(lambda m, x: x, seed=torch.tensor(2**24 + 1)), "its seed has whole numbers that are too large"),
    (lambda: layers(nn.Conv2d(1, 1, 2, dilation=2), shape=IMAGE), "dilated"),
    (lambda: of(lambda x: F.max_pool2d(items(x), 2, return_indices=True)), "indices of max pooling"),
]


@pytest.mark.parametrize(("make", "expected"), REFUSED, ids=[expected[:30] for _, expected in REFUSED])
def test_a_refusal_says_why(make, expected):
    wrapped, reason = attempt(make())
    assert expected in reason
    assert not wrapped.is_read


def test_a_wrong_rule_shows_behind_a_layer_of_zeros(monkeypatch):
    monkeypatch.setattr(xp, "standardize", lambda x, axes, epsilon: x)
    module = layers(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2, bias=False))
    nn.init.zeros_(module.body[1].weight)
    assert attempt(module, trains=False)[1] == "its result differs from that of its reading"


def test_what_only_training_does_is_not_checked_for_acting():
    module = Net(lambda m, x: Reverse.apply(x + torch.randn_like(x) if m.training else x))
    assert attempt(module, trains=False)[1] == ""


def test_the_modules_own_error_is_passed_on():
    with pytest.raises(ZeroDivisionError):
        attempt(Net(lambda m, x: x * (1 / (not m.training))))


def test_reading_leaves_the_module_and_the_generators_as_they_were():
    module = Net(
        lambda m, x: setattr(m, "kept", m.body(x)) or m.kept, body=nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Dropout())
    )
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    wrapped = read(module)
    wrapped.signature(forward_of(module), [rows(1)])
    with traces.tracing(xp.asarray(0.0)), traces.training():
        wrapped(forward_of(module), [xp.zeros((3, WIDTH))], [(3, WIDTH)])
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    assert torch.equal(torch.get_rng_state(), generator)
    assert module.training and not hasattr(module, "kept") and module.first.weight.grad is None


def test_the_signature_follows_python_values_and_not_weights():
    module = Net(
        lambda m, x: m.drop(x) * m.scale + m.table[0], scale=2.0, table=[torch.zeros(WIDTH)], drop=nn.Dropout()
    )
    wrapped = read(module)

    def signature():
        return wrapped.signature(forward_of(module), [rows(2)])

    seen = {signature()}
    nn.init.ones_(module.first.weight)
    assert signature() in seen
    module.scale = math.pi
    seen.add(signature())
    module.table[0][3] = 1
    seen.add(signature())
    module.drop.p = 0.1
    assert len(seen | {signature()}) == 4


def test_a_pass_that_cannot_be_read_for_a_later_batch_size_raises():
    wrapped = read(of(lambda x: x.sin() if len(x) > 6 else x))
    with pytest.raises(xp.TracingError, match=r"it uses torch\.Tensor\.sin"):
        traced(wrapped, rows(7), is_training=False)
