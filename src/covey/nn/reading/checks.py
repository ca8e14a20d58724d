"""Decides whether a module's reading can be trusted, from what its passes do and by comparing the numbers."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from covey import array as xp
from covey.array.numpy_backend import Evaluator
from covey.nn import traces
from covey.nn.reading import state
from covey.nn.reading.errors import Unreadable
from covey.nn.reading.memory import require_exact
from covey.nn.reading.reader import SEED, Forward, Reader, Reading, resized
from covey.nn.reading.recorder import OpMode, Options

Example = Sequence[Tensor]
Values = NDArray[Any]

_TOLERANCE = 2e-4  # of a result, as a share of the largest in its tensor
_GRADIENT_TOLERANCE = 2e-3  # of a gradient, as a share of its norm
_MASKED = 1e6  # larger values are taken for masked scores, and set no scale for the others


def passes_on(examples: Sequence[Example], trains: bool) -> list[tuple[Example, bool]]:
    """Each example with each mode to run it in. A single row is not trained on, since batch norm refuses that."""
    trained = [example for example in examples if trains and len(example[0]) > 1]
    return [(example, False) for example in examples] + [(example, True) for example in trained]


def run_plainly(forward: Forward, example: Example, is_training: bool) -> list[Tensor]:
    return list(forward([tensor.detach().clone() for tensor in example], is_training))


def check(reader: Reader, forward: Forward, examples: Sequence[Example], trains: bool) -> bool:
    """Raises Unreadable unless the readings match the module. Returns whether training couples the rows."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in reader.module.modules()):
        raise Unreadable("it uses TorchScript")
    _check_variables(reader, trains)
    largest = max(examples, key=lambda example: len(example[0]))
    for is_training in sorted({False, trains}):
        _check_side_effects(reader, forward, largest, is_training, trains)

    is_coupled = False
    for example, is_training in passes_on(examples, trains):
        # Read on other values than are compared, so that any that got into the graph as constants show.
        stand_ins = [resized(other.flip(0), tensor.shape) for other, tensor in zip(largest, example, strict=True)]
        reading = reader.read_alone(forward, stand_ins, is_training)
        is_coupled |= reading.couples_rows
        _Comparison(reader, forward, reading, example, is_training, trains).check()

    if _depends_on_batch(reader, forward, largest, is_training=False):
        raise Unreadable("its result for a row depends on the rest of the batch in eval mode")
    return is_coupled or (trains and _depends_on_batch(reader, forward, largest, is_training=True))


def _check_variables(reader: Reader, trains: bool) -> None:
    addresses = set()
    for variable, name in reader.names.items():
        tensor = variable.tensor
        if tensor.dtype != torch.float32 and (tensor.is_floating_point() or tensor.is_complex()):
            raise Unreadable(f"its {name} is {tensor.dtype}, and not float32")
        if tensor.device.type != "cpu":
            raise Unreadable(f"its {name} is on {tensor.device}")
        if tensor.numel() and tensor.data_ptr() in addresses:
            raise Unreadable(f"its {name} shares memory with another tensor")
        addresses.add(tensor.data_ptr())
        try:
            require_exact(tensor)
        except Unreadable:
            raise Unreadable(f"its {name} has whole numbers that are too large for float32") from None
        if trains and (tensor._backward_hooks or tensor._post_accumulate_grad_hooks):
            raise Unreadable(f"its {name} has a backward hook")
    if trains and any(
        any(part._get_backward_hooks()) or part._get_backward_pre_hooks() for part in reader.module.modules()
    ):
        raise Unreadable("it has a backward hook")


def _check_side_effects(reader: Reader, forward: Forward, example: Example, is_training: bool, trains: bool) -> None:
    """A graph runs none of the module's Python, so a pass must leave nothing that grows, or that the next one reads."""
    module, printed = reader.module, io.StringIO()

    def require_same_reading() -> None:
        reader.put_back_variables()
        if reader.digest(reader.read_alone(forward, example, is_training)) != first:
            raise Unreadable("its forward pass changes from one call to the next")

    with state.preserved(module):
        generators = state.generator_states(module)
        first = reader.digest(reader.read_alone(forward, example, is_training))
        if state.generator_states(module) != generators:
            raise Unreadable("it draws random numbers from NumPy or Python")
        run_plainly(forward, example, is_training)
        before = state.attributes(module)
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            run_plainly(forward, example, is_training)
        if printed.getvalue():
            raise Unreadable("it prints in its forward pass")
        for name, value in state.attributes(module).items():
            if before.get(name) != value:
                raise Unreadable(f"its forward pass changes its attribute {name}")
        require_same_reading()
        if trains:  # the other mode may set a flag, or clear a cache
            run_plainly(forward, example, not is_training)
            require_same_reading()


def _depends_on_batch(reader: Reader, forward: Forward, example: Example, is_training: bool) -> bool:
    """Finds what no op shows: the batch's size, or a row's position, used as a number."""
    rows = min(map(len, example))
    with state.preserved(reader.module), OpMode(_without_drops):
        together = run_plainly(forward, example, is_training)
        alone = run_plainly(forward, [tensor[-(len(tensor) // rows) :] for tensor in example], is_training)
    for part, whole in zip(alone, together, strict=True):
        # A module may squeeze away the axis of a single row.
        last = whole.detach().numpy().ravel()[whole.numel() - part.numel() :]
        if not _is_close(part.detach().numpy().ravel(), last, _scale_of(whole.detach().numpy())):
            return True
    return False


class _Comparison:
    """A reading against the module on one example: results, buffers and gradients."""

    def __init__(
        self, reader: Reader, forward: Forward, reading: Reading, example: Example, is_training: bool, trains: bool
    ) -> None:
        self._reader, self._forward, self._reading, self._example = reader, forward, reading, example
        self._is_training, self._trains = is_training, trains
        self._rng = np.random.default_rng(0)
        self._factors = [self._rng.standard_normal(y.shape).astype(np.float32) for y in reading.outputs]
        self._weights = [variable for variable in reader.names if variable.is_trained]
        self._buffers = [variable for variable in reader.names if not variable.is_trained]
        results = [*reading.outputs, *(reading.updates.get(buffer, buffer) for buffer in self._buffers)]
        self._results = Evaluator(results)
        if trains:
            terms = [xp.sum(y * factor) for y, factor in zip(reading.outputs, self._factors, strict=True)]
            self._gradients = Evaluator(xp.gradients(sum(terms, xp.asarray(0.0)), [*reading.inputs, *self._weights]))

    def check(self) -> None:
        self._compare(is_perturbed=False)
        # Rounding can put a value on the other side of a kink, such as ReLU's. That does not recur with other weights.
        if self._compare(is_perturbed=True) and (name := self._compare(is_perturbed=True)):
            raise Unreadable(f"its gradient for {name} differs from that of its reading")

    def _compare(self, is_perturbed: bool) -> str:
        """Raises if the results differ. With perturbed weights, it returns the name of a gradient that differs."""
        with state.preserved(self._reader.module), state.preserved_weights(self._reader.module):
            if is_perturbed:
                self._perturb()
            given: dict[Any, Values] = {v: v.tensor.detach().numpy().copy() for v in self._reader.names}
            given |= {x: tensor.detach().numpy() for x, tensor in zip(self._reading.inputs, self._example, strict=True)}
            inputs = [tensor.detach().requires_grad_(self._trains) for tensor in self._example]
            with traces.tracing(xp.asarray(SEED)), OpMode(_with_our_masks):
                outputs = self._forward([tensor.clone() for tensor in inputs], self._is_training)

            tensors = self._reader.tensors()
            names = ["result"] * len(outputs) + [self._reader.names[buffer] for buffer in self._buffers]
            expected = [tensor.detach().numpy() for tensor in (*outputs, *map(tensors.__getitem__, self._buffers))]
            for name, ours, theirs in zip(names, self._results(given), expected, strict=True):
                if not _is_close(ours, theirs, _scale_of(theirs)):
                    raise Unreadable(f"its {name} differs from that of its reading")
            if not (self._trains and is_perturbed):
                return ""
            return self._differing_gradient(self._gradients(given), inputs, outputs)

    def _perturb(self) -> None:
        """Layers that start at zero, or at one, would hide what comes before them."""
        for variable in self._reader.names:
            if isinstance(variable.tensor, torch.nn.Parameter) and variable.is_trained and variable.size:
                values = variable.tensor.detach().numpy()
                spread = 0.1 * (float(np.abs(values).mean()) or 1)
                values += spread * self._rng.standard_normal(values.shape, np.float32)

    def _differing_gradient(self, found: Sequence[Values], inputs: Example, outputs: Sequence[Tensor]) -> str:
        terms = [(y * torch.from_numpy(factor)).sum() for y, factor in zip(outputs, self._factors, strict=True)]
        loss, sources = torch.stack(terms).sum(), [*inputs, *(weight.tensor for weight in self._weights)]
        _require_torchs_gradients(loss)
        expected = [np.zeros(tuple(source.shape), np.float32) for source in sources]
        if loss.requires_grad:
            expected = [tensor.numpy() for tensor in torch.autograd.grad(loss, sources, materialize_grads=True)]
        # Where torch's is not finite, as for the log of a mask, there is nothing to agree with.
        pairs = [(a[np.isfinite(b)], b[np.isfinite(b)].astype(float)) for a, b in zip(found, expected, strict=True)]
        norms = [_norm(theirs) for _, theirs in pairs]
        noise = 1e-5 * max([norm for norm in norms if norm < _MASKED], default=0)  # in gradients that cancel out
        names = ["its input"] * len(inputs) + [self._reader.names[weight] for weight in self._weights]
        for name, (ours, theirs), norm in zip(names, pairs, norms, strict=True):
            if not _norm(ours - theirs) <= _GRADIENT_TOLERANCE * norm + noise:
                return name
        return ""


def _without_drops(op: Any, args: Sequence[Any], options: Options) -> Any:
    """Runs an op, but lets dropout keep every value."""
    return args[0].fill_(1) if op is torch.ops.aten.bernoulli_.float else op(*args, **options)


def _with_our_masks(op: Any, args: Sequence[Any], options: Options) -> Any:
    """Runs an op, but gives dropout the mask that the reading draws."""
    if op is not torch.ops.aten.bernoulli_.float:
        return op(*args, **options)
    mask, kept_share = args[0], args[1] if len(args) > 1 else 0.5
    (is_dropped,) = Evaluator([traces.uniform(tuple(mask.shape)) < 1 - kept_share])({})
    return mask.copy_(torch.from_numpy(1 - is_dropped))


def _require_torchs_gradients(loss: Tensor) -> None:
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            raise Unreadable(f"it uses the autograd Function {type(node).__name__.removesuffix('Backward')}")
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]


def _norm(values: Values) -> float:
    return float(np.sqrt(np.square(values).sum()))


def _scale_of(values: Values) -> float:
    sizes = np.abs(values.astype(float))
    return float(sizes[sizes < _MASKED].max(initial=0))


def _is_close(ours: Values, theirs: Values, scale: float) -> bool:
    if ours.shape != theirs.shape:
        return False
    return np.allclose(ours.astype(float), theirs, _TOLERANCE, _TOLERANCE * scale + 1e-6, equal_nan=True)
