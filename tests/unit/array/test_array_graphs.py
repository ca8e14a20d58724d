"""What one run of a graph does to variables and outputs, on both back ends."""

import numpy as np
import pytest
import torch
from array_support import double, holding, strided

from covey import array as xp
from covey import nn
from covey.array.cpu.backend import CpuBackend
from covey.array.torch_backend import TorchBackend

on_both = pytest.mark.parametrize("kind", [CpuBackend, TorchBackend])


def new_input(shape=(), value=0):
    return xp.Input(np.full(shape, value, np.float32))


def moments_of(adam):
    return {moment: np.zeros(moment.shape) for moment in (*adam.first_moments.values(), *adam.second_moments.values())}


@on_both
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_failed_check_stops_every_change_and_says_which_it_was(kind, bad):
    weight, counter, terms, output = xp.Variable((3,)), xp.Variable(()), new_input((3,)), np.zeros(3, np.float32)
    adam = nn.Adam([weight])
    values = {weight: np.ones(3), counter: np.zeros(())} | moments_of(adam)
    backend = holding(values, kind)
    checks, step = [terms[0], 2 * terms[1], terms[2]], adam.step({weight: 2 * weight}, 1, 0.5)
    program = backend.compile(xp.Graph([(output, weight)], checks, {counter: counter + 1}, [step]))
    for first in (2, 1, 0):
        terms.source[first] = bad
        assert program() == 1 + first
    assert not output.any()
    assert all((backend.read(variable) == value).all() for variable, value in values.items())

    terms.source[:] = 0
    assert program() == 0
    np.testing.assert_allclose(
        [*output, *backend.read(weight), backend.read(counter)], [1, 1, 1, 0.5, 0.5, 0.5, 1], 1e-5
    )


@on_both
@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 17), (20, 20), (0, 3), (5, 2, 3, 3)])
def test_assignments_and_outputs_read_the_old_values(kind, shape):
    a, b, c, d = (xp.Variable(shape) for _ in range(4))
    rng, output = np.random.default_rng(0), np.zeros(shape, np.float32)
    values = {x: np.asarray(rng.standard_normal(shape), np.float32) for x in (a, b, c, d)}
    backend = holding(values, kind)
    backend.compile(xp.Graph([(output, a)], assignments={a: b, b: a, c: a + b, d: xp.asarray(7)}))()
    expected = [values[a], values[b], values[a], values[a] + values[b], np.full(shape, 7)]
    np.testing.assert_array_equal([output, *map(backend.read, (a, b, c, d))], expected)


@on_both
def test_a_variable_can_be_assigned_a_view_of_itself(kind):
    x, values = xp.Variable((20, 20)), np.arange(400).reshape(20, 20)
    backend = holding({x: values}, kind)
    backend.compile(xp.Graph(assignments={x: x.mT}))()
    np.testing.assert_array_equal(backend.read(x), values.T)


@on_both
def test_an_output_may_overwrite_an_input_that_others_still_read(kind):
    state, count, before, kept = new_input((2, 3), 5), new_input((), 1), np.zeros((2, 3), np.float32), xp.Variable(())
    backend = holding({kept: np.zeros(())}, kind)
    outputs = [(state.source, state + 1), (count.source, count + 1), (before, state)]
    program = backend.compile(xp.Graph(outputs, assignments={kept: count}))
    for run in range(2):
        program()
        assert (state.source == 6 + run).all()
        assert (before == 5 + run).all()
        assert backend.read(kept) == 1 + run


@on_both
def test_one_byte_can_be_checked_and_assigned(kind):
    byte, kept = xp.unpack_bytes(xp.Input(np.full(4, 255, np.uint8).view(np.float32)), 1)[0], xp.Variable(())
    backend = holding({kept: np.zeros(())}, kind)
    assert backend.compile(xp.Graph(checks=[byte], assignments={kept: byte}))() == 0
    assert backend.read(kept) == 255


@on_both
@pytest.mark.parametrize(("betas", "decay"), [((0.9, 0.999), 0.0), ((0.5, 0.9), 0.3), ((0.0, 0.5), 0.01)])
def test_adam_follows_torchs_adamw(kind, betas, decay):
    rng = np.random.default_rng(0)
    weights = [xp.Variable(shape) for shape in [(), (1,), (2, 33), (17, 5), (6, 2, 3, 3), (3, 1, 2, 2), (128, 3)]]
    units = {weights[2]: np.array([[4.0], [0.25]]), weights[3]: np.array(8.0)}
    gradients = {weight: xp.Input(strided(weight.shape, rng)) for weight in weights}
    values = {weight: np.asarray(rng.standard_normal(weight.shape), np.float32) for weight in weights}
    adam, (number, rate, scale) = nn.Adam(weights, betas, decay), (new_input() for _ in range(3))
    backend = holding(values | moments_of(adam), kind)
    step = adam.step(gradients, number, rate, 1e-2, scale, {weight: xp.asarray(unit) for weight, unit in units.items()})
    program = backend.compile(xp.Graph(adam_steps=[step]))

    twins = {weight: double(value / units.get(weight, 1)).requires_grad_() for weight, value in values.items()}
    reference = torch.optim.AdamW(twins.values(), betas=betas, eps=1e-2, weight_decay=decay)
    for count in range(1, 61):
        number.source[...], rate.source[...], scale.source[...] = count, 0.05 / count**0.5, rng.choice([1, 0.3])
        reference.param_groups[0]["lr"] = float(rate.source)
        for weight, gradient in gradients.items():
            gradient.source[...] = rng.standard_normal(weight.shape)
            twins[weight].grad = double(gradient.source * scale.source)
        assert program() == 0
        reference.step()
    for weight, twin in twins.items():
        np.testing.assert_allclose(backend.read(weight), twin.detach().numpy() * units.get(weight, 1), atol=2e-5)
        for moments, name in ((adam.first_moments, "exp_avg"), (adam.second_moments, "exp_avg_sq")):
            np.testing.assert_allclose(backend.read(moments[weight]), reference.state[twin][name], atol=1e-5)


@on_both
def test_steps_and_assignments_do_not_see_each_other(kind):
    """Each weight's gradient is the other weight itself, and one step would turn its sign."""
    a, b, target = (xp.Variable((3,)) for _ in range(3))
    adam = nn.Adam([a, b])
    backend = holding({a: np.ones(3), b: np.ones(3), target: np.zeros(3)} | moments_of(adam), kind)
    steps = [adam.step({a: b}, 1, 3), adam.step({b: a}, 1, 3)]
    backend.compile(xp.Graph(assignments={target: a}, adam_steps=steps))()
    np.testing.assert_allclose([backend.read(x)[0] for x in (a, b, target)], [-2, -2, 1], 1e-4)


@on_both
def test_a_variable_is_read_as_a_copy_in_its_own_type(kind):
    counts = xp.Variable((2,), is_trained=False, dtype=np.int64)
    backend = holding({counts: np.array([3, 4])}, kind)
    backend.read(counts)[:] = 0
    assert (backend.read(counts).dtype, backend.read(counts).tolist()) == (np.int64, [3, 4])


@on_both
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (xp.Graph([(np.zeros(5, np.float32), xp.arange(3))]), "do not broadcast"),
        (xp.Graph([(np.zeros(3, np.float32), xp.zeros((2, 3)))]), "cannot be broadcast"),
        (xp.Graph([(np.zeros(3, np.uint8), xp.arange(3))]), "writable float32"),
        (xp.Graph([(np.frombuffer(bytes(12), np.float32), xp.arange(3))]), "writable float32"),
        (xp.Graph(assignments={xp.Variable((5,)): xp.arange(3)}), "do not broadcast"),
        (xp.Graph(checks=[xp.arange(3)]), "must be a scalar"),
    ],
)
def test_a_graph_whose_parts_do_not_fit_is_refused(kind, graph, message):
    with pytest.raises(xp.TracingError, match=message):
        kind(graph.assignments).compile(graph)


def test_a_program_can_work_on_the_start_of_another_back_ends_variables():
    weight, count, later, output = xp.Variable((5, 3)), xp.Variable(()), xp.Variable((9,)), np.zeros(5, np.float32)
    own = holding({weight: np.ones((5, 3)), count: np.zeros(())})
    other = holding({weight: np.full((5, 3), 2), count: np.full((), 10), later: np.ones(9)})
    program = own.compile(xp.Graph([(output, xp.sum(weight, 1))], assignments={count: count + 1}))
    for flat, expected in [(other.start_up_to(count), (6, 0, 11)), (own.flat, (3, 1, 11)), (own.flat, (3, 2, 11))]:
        program.use_variables_in(flat)
        program()
        assert (output[4], own.read(count), other.read(count)) == expected
    assert (other.read(later) == 1).all()


@pytest.mark.parametrize("check", [0, np.nan])
def test_denormal_numbers_count_as_zero_only_during_a_run(check):
    tiny, output = new_input((1,), 1e-30), np.ones(1, np.float32)
    CpuBackend([]).compile(xp.Graph([(output, tiny * 1e-10)], [xp.asarray(check)]))()
    assert output.view(np.uint32).any() == np.isnan(check)
    assert (tiny.source * np.float32(1e-10)).view(np.uint32).all()


@pytest.mark.parametrize("is_enabled", [False, True])
def test_the_torch_back_end_differentiates_in_either_grad_mode_and_keeps_it(is_enabled):
    x, output = xp.Variable((2,)), np.zeros(2, np.float32)
    graph = xp.Graph([(output, *xp.gradients(xp.sum(x * x), [x]))])
    with torch.set_grad_enabled(is_enabled):
        holding({x: np.array([1, 2])}, TorchBackend).compile(graph)()
        assert torch.is_grad_enabled() == is_enabled
    assert output.tolist() == [2, 4]
