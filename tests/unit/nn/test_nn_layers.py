"""Layers against torch's with the same weights, in value and gradient, on every back end."""

import numpy as np
import pytest
import torch
from array_support import IN_FLOAT32, assert_matches_torch, double, holding
from torch.nn import functional

from covey import array as xp
from covey import nn
from covey.array.cpu.backend import CpuBackend
from covey.array.torch_backend import TorchBackend


def randomised(twin):
    """In float64, with values that float32 can hold."""
    rng = np.random.default_rng(1)
    for name, tensor in twin.double().state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(double(np.float32(rng.uniform(0.2 if "var" in name else -0.6, 0.6, tensor.shape))))
    return twin


def paired(layer, twin):
    """Each variable with torch's tensor of the same name."""
    tensors = randomised(twin).state_dict(keep_vars=True)
    assert layer.variables().keys() == tensors.keys() - {"num_batches_tracked"}
    return {variable: tensors[name] for name, variable in layer.variables().items()}


@pytest.mark.parametrize(
    ("layer", "twin", "shape"),
    [
        (nn.Dense(5, 33), torch.nn.Linear(5, 33), (17, 5)),
        (nn.Dense(40, 2), torch.nn.Linear(40, 2), (1, 40)),
        (nn.LayerNorm(20, 0.01), torch.nn.LayerNorm(20, 0.01), (7, 3, 20)),
        (
            nn.Conv2d(3, 5, (3, 2), (2, 1), ((1, 1), (2, 2))),
            torch.nn.Conv2d(3, 5, (3, 2), (2, 1), (1, 2)),
            (6, 3, 7, 5),
        ),
        (nn.Conv2d(1, 17, (4, 4)), torch.nn.Conv2d(1, 17, 4), (1, 1, 4, 4)),
        (nn.Conv2d(3, 1, (1, 1)), torch.nn.Conv2d(3, 1, 1), (2, 3, 4, 4)),
        (nn.BatchNorm(4), torch.nn.BatchNorm2d(4).eval(), (6, 4, 3, 2)),
    ],
)
def test_a_layer_matches_torchs(layer, twin, shape):
    assert_matches_torch(layer, twin, shape, weights=paired(layer, twin))


def test_an_embedding_matches_torchs():
    layer, twin, indices = nn.Embedding(7, 5), torch.nn.Embedding(7, 5), np.arange(38).reshape(19, 2) % 6
    weights = paired(layer, twin)
    assert_matches_torch(lambda: layer(xp.asarray(indices)), lambda: twin(torch.from_numpy(indices)), weights=weights)


def test_a_residual_block_matches_its_parts_in_torch():
    parts = {"norm": torch.nn.LayerNorm(6), "widen": torch.nn.Linear(6, 24), "narrow": torch.nn.Linear(24, 6)}
    layer, twin = nn.Residual(6), torch.nn.ModuleDict(parts)
    weights = paired(layer, twin)
    assert_matches_torch(layer, lambda x: x + twin.narrow(twin.widen(twin.norm(x)).relu()), (9, 6), weights=weights)


@pytest.mark.parametrize(
    ("twin_kind", "shape"), [(torch.nn.BatchNorm1d, (19, 4)), (torch.nn.BatchNorm2d, (1, 4, 3, 2))]
)
def test_batch_norm_in_training_matches_torchs(twin_kind, shape):
    layer, twin = nn.BatchNorm(4), twin_kind(4, momentum=0)

    def in_training(x):
        with nn.tracing(), nn.training():
            return layer(x)

    assert_matches_torch(in_training, twin, shape, weights=paired(layer, twin))


@pytest.mark.parametrize("kind", [CpuBackend, TorchBackend])
def test_batch_norms_running_statistics_follow_every_call_in_training(kind):
    layer, twin, rng = nn.BatchNorm(4, momentum=0.3), torch.nn.BatchNorm1d(4, momentum=0.3), np.random.default_rng(0)
    backend = holding({x: tensor.detach().numpy() for x, tensor in paired(layer, twin).items()}, kind)
    first, second = (xp.Input(np.zeros((rows, 4), np.float32)) for rows in (19, 2))
    with nn.tracing() as trace:
        with nn.training():
            layer(first), layer(second)
        output, afterwards = np.zeros((19, 4), np.float32), layer(first)
    assert trace.couples_rows
    program = backend.compile(xp.Graph([(output, afterwards)], assignments=trace.updates))
    for _ in range(3):
        for x in (first, second):
            x.source[:] = rng.normal(2, 3, x.shape)
            twin.train()(double(x.source))
        program()
    np.testing.assert_allclose(output, twin.eval()(double(first.source)).detach(), atol=1e-5)
    np.testing.assert_allclose(backend.read(layer.running_mean), twin.running_mean, rtol=1e-5)
    np.testing.assert_allclose(backend.read(layer.running_var), twin.running_var, rtol=1e-5)


def test_batch_norm_takes_one_row_by_its_running_statistics():
    with nn.tracing() as trace, nn.training():
        nn.BatchNorm(4)(xp.zeros((1, 4)))
    assert not trace.updates and not trace.couples_rows


@pytest.mark.parametrize(("name", "parts"), [("LSTM", 2), ("GRU", 1)])
@pytest.mark.parametrize(("steps", "width", "state_rows", "share"), [(1, 1, 1, 0), (4, 5, 5, 0.3), (3, 17, 51, 0.3)])
def test_a_recurrent_layer_matches_torchs_with_restarts(name, parts, steps, width, state_rows, share):
    layer, twin = getattr(nn, name)(3, 6), getattr(torch.nn, name)(3, 6)
    restarts = np.random.default_rng(0).random((steps, width)) < share

    def ours(x, *state):
        outputs, last = layer(x, state, steps, xp.asarray(restarts.ravel()) if share else None)
        return [outputs, *last]

    def step_by_step(x, *state):
        given = torch.stack(state).reshape(parts, -1, width, 6).expand(-1, steps, -1, -1)
        outputs, carried = [], given[:, 0]
        for step, rows in enumerate(x.reshape(steps, 1, width, 3)):
            before = given[:, step].where(torch.from_numpy(restarts[step, :, None]), carried)
            output, after = twin(rows, before if parts == 1 else tuple(before[:, None]))
            carried = after if parts == 1 else torch.cat(after)
            outputs.append(output[0])
        return [torch.cat(outputs), *carried]

    shapes = [(steps * width, 3), *[(state_rows, 6)] * parts]
    assert_matches_torch(ours, step_by_step, *shapes, weights=paired(layer, twin))


@pytest.mark.parametrize("mask_shape", [None, (6, 5), (6, 3, 5)])
def test_attention_matches_torchs(mask_shape):
    layer = nn.Attention(8, 2)
    twin = torch.nn.ModuleDict({name: torch.nn.Linear(8, 8) for name in ("query", "key", "value", "output")})
    allowed = np.ones((6, 5), bool) if mask_shape is None else np.random.default_rng(0).random(mask_shape) < 0.6
    allowed[..., 2] = True

    def in_torch(x, context):
        attention, inputs = torch.nn.MultiheadAttention(8, 2, batch_first=True), (twin.query, twin.key, twin.value)
        tensors = {f"in_proj_{name}": torch.cat([getattr(one, name) for one in inputs]) for name in ("weight", "bias")}
        tensors |= {"out_proj.weight": twin.output.weight, "out_proj.bias": twin.output.bias}
        hidden = torch.from_numpy(~allowed).reshape(6, -1, 5).expand(6, 3, 5).repeat_interleave(2, 0)
        return torch.func.functional_call(attention, tensors, (x, context, context), {"attn_mask": hidden})[0]

    mask = None if mask_shape is None else xp.asarray(allowed)
    weights = paired(layer, twin)
    assert_matches_torch(lambda x, context: layer(x, context, mask), in_torch, (6, 3, 8), (6, 5, 8), weights=weights)


def test_an_item_that_may_attend_to_nothing_gets_the_output_bias():
    layer = nn.Attention(4, 2)
    weights = {
        x: (torch.arange(x.size).reshape(x.shape) / 8).double().requires_grad_() for x in layer.variables().values()
    }
    bias, nothing = weights[layer.output.bias], xp.zeros((2, 3))
    assert_matches_torch(lambda x: layer(x, mask=nothing), lambda x: bias.expand(2, 3, 4), (2, 3, 4), weights=weights)


@pytest.mark.parametrize("run", IN_FLOAT32)
def test_a_noisy_layer_adds_factorised_noise_only_with_a_seed(run):
    layer, rng = nn.NoisyDense(5, 3), np.random.default_rng(0)
    values = {x: rng.standard_normal(x.shape, np.float32) for x in layer.variables().values()}
    x = rng.standard_normal((7, 5), np.float32)
    with nn.tracing(xp.asarray(4)):
        noisy = layer(xp.Input(x))
    with nn.tracing(xp.asarray(4)):
        noise = nn.normal((8,))
    plain, noisy, noise = run([layer(xp.Input(x)), noisy, noise], values)
    of_inputs, of_units = np.split(np.sign(noise) * np.sqrt(abs(noise)), [5])
    weight = values[layer.weight] + values[layer.weight_sigma] * np.outer(of_units, of_inputs)
    bias = values[layer.bias] + values[layer.bias_sigma] * of_units
    np.testing.assert_allclose(noisy, x @ weight.T + bias, atol=1e-5)
    np.testing.assert_allclose(plain, x @ values[layer.weight].T + values[layer.bias], atol=1e-5)


def test_the_losses_match_torchs():
    def ours(x, targets):
        return [nn.huber(x, 0.5), nn.huber(x, np.inf), nn.tanh_cross_entropy(x, targets)]

    def in_torch(x, targets):
        cross_entropy = functional.binary_cross_entropy_with_logits(2 * x, (1 + targets) / 2, reduction="none")
        return [functional.huber_loss(x, 0 * x, "none", 0.5), x * x / 2, cross_entropy]

    assert_matches_torch(ours, in_torch, np.linspace(-4, 4, 33), np.linspace(1, -1, 33))


@pytest.mark.parametrize("limit", [0.5, 100])
def test_gradients_are_clipped_as_torch_clips_them(limit):
    twins = [torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (3, 20)]
    for twin in twins:
        twin.grad = torch.arange(len(twin)).double()
    torch.nn.utils.clip_grad_norm_(twins, limit)
    gradients = [xp.arange(3), xp.arange(20)]
    scale = nn.clipping_scale(xp.norm(gradients), limit)
    assert_matches_torch(lambda: [one * scale for one in gradients], lambda: [twin.grad for twin in twins])


def test_a_module_names_its_variables_after_its_attributes():
    module = nn.Module()
    module.scale, module.hidden, module.heads = xp.Variable(()), [nn.Dense(2, 3), xp.relu], (nn.Embedding(2, 2),)
    module._borrowed, module.width = nn.Dense(2, 3), 3
    assert list(module.variables()) == ["scale", "hidden0.weight", "hidden0.bias", "heads0.weight"]
    values = module.initial_values(np.random.default_rng(0))
    assert (values["hidden0.weight"].dtype, values["hidden0.weight"].shape) == (np.float32, (3, 2))
    assert values["hidden0.weight"].all() and not values["hidden0.bias"].any()
