"""Runs arrays on each back end, and compares them with plain torch code in float64."""

from unittest import mock

import numpy as np
import torch

from covey import array as xp
from covey.array import numpy_backend, torch_backend
from covey.array.cpu import schedule
from covey.array.cpu.backend import CpuBackend

GUARD = np.float32(-12345)


def holding(values, kind=CpuBackend, **options):
    """A back end with these values of its variables. On the CPU back end, their padding is NaN."""
    backend = kind(values, **options)
    if kind is CpuBackend:
        backend.flat[:] = np.nan
    for variable, value in values.items():
        backend.write(variable, value)
    return backend


def compiled_with_scratch(backend, graph):
    """A CPU program, and the memory in which it keeps intermediate results."""
    sizes, allocate = [], schedule.allocate

    def allocate_and_note(stages):
        sizes.append(allocate(stages))
        return sizes[-1]

    with mock.patch.object(schedule, "allocate", allocate_and_note):
        program = backend.compile(graph)
    return program, program._scratch[: sizes[0] // 4]


def strided(shape, rng):
    """A view in any order, with gaps, and perhaps backwards. Its base holds GUARD."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    margin = int(rng.integers(2))
    base = np.full([3, *(shape[axis] * abs(steps[axis]) + 2 * margin for axis in order)], GUARD)
    index = [slice(margin, margin + shape[axis] * abs(steps[axis])) for axis in order]
    view = base[(1, *index, ...)][(*[slice(None, None, steps[axis]) for axis in order], ...)]
    return view.transpose(np.argsort(order))


def on_cpu(results, values, seed=0, **options):
    """It also checks that no padding leaks into a result, and that nothing around an output is written."""
    rng, backend = np.random.default_rng(seed), holding(values, **options)
    outputs = [strided(x.shape, rng) for x in results]
    program, scratch = compiled_with_scratch(backend, xp.Graph(list(zip(outputs, results, strict=True))))
    runs = []
    for poison in (np.nan, 3e38):
        scratch[:] = poison
        backend.threads.wake()
        assert program() == 0
        runs.append([output.copy() for output in outputs])
        for output in outputs:
            output[...] = GUARD
            assert (output.base == GUARD).all()
    assert bits(runs[0]) == bits(runs[1])
    return runs[0]


def on_torch(results, values):
    outputs = [np.zeros(x.shape, np.float32) for x in results]
    assert (
        holding(values, torch_backend.TorchBackend).compile(xp.Graph(list(zip(outputs, results, strict=True))))() == 0
    )
    return outputs


def on_numpy(results, values):
    return numpy_backend.Evaluator(results)(values)


def on_numpy_in_float64(results, values):
    return numpy_backend.Evaluator(results, np.float64)(values)


def on_torch_in_float64(results, values):
    evaluate = torch_backend.Evaluator(results, dtype=torch.float64)
    given = {leaf: double(leaf.source if isinstance(leaf, xp.Input) else values[leaf]) for leaf in evaluate.leaves}
    return [result.detach().numpy() for result in evaluate(given)]


IN_FLOAT32 = {on_cpu: 1e-4, on_torch: 1e-4, on_numpy: 1e-4}  # with the error that each may have
RUNNERS = {**IN_FLOAT32, on_numpy_in_float64: 1e-10, on_torch_in_float64: 1e-10}


def double(values):
    return torch.from_numpy(np.array(values, np.float64))


def bits(arrays):
    return [array.tobytes() for array in arrays]


def assert_agree(results, values, expected, runners=RUNNERS):
    """An error counts as a share of the largest expected value of that result, or of 1."""
    for run, tolerance in runners.items():
        for at, (found, tensor) in enumerate(zip(run(results, values), expected, strict=True)):
            wanted = tensor.detach().numpy()
            assert found.shape == wanted.shape, f"result {at} {run.__name__}"
            error = np.abs(found - wanted).max(initial=0)
            assert error <= tolerance * np.abs(wanted).max(initial=1), f"result {at} {run.__name__}"


def with_gradients(results, expected, tensors, rng):
    """Both lists, followed by the gradients of one random sum of them all. `tensors` has each source's twin."""
    loss, reference = xp.asarray(0.0), torch.zeros((), dtype=torch.float64, requires_grad=True)
    for result, tensor in zip(results, expected, strict=True):
        assert result.shape == tensor.shape
        weights = np.asarray(rng.standard_normal(result.shape))
        loss, reference = loss + xp.sum(result * weights), reference + (tensor * double(weights)).sum()
    gradients = torch.autograd.grad(reference, list(tensors.values()), materialize_grads=True) if tensors else []
    return [*results, *xp.gradients(loss, list(tensors))], [*expected, *gradients]


def assert_matches_torch(function, reference, *arguments, weights=None):
    """In value and in every gradient. An argument is an array, or the shape of a random one.

    `weights` has a tensor for each other variable that `function` uses.
    """
    rng = np.random.default_rng(0)
    arrays = [np.float32(rng.standard_normal(one) if isinstance(one, tuple) else one) for one in arguments]
    tensors = {xp.Variable(array.shape): double(array).requires_grad_() for array in arrays}
    results, expected = function(*tensors), reference(*tensors.values())
    if isinstance(results, xp.Array):
        results, expected = [results], [expected]
    tensors |= weights or {}
    values = {variable: tensor.detach().numpy() for variable, tensor in tensors.items()}
    sources = {variable: tensor for variable, tensor in tensors.items() if tensor.requires_grad}
    results, expected = with_gradients(results, expected, sources, rng)
    assert_agree(results, values, expected)
