"""Which array each tensor of a forward pass stands for, also after writes in place and through views."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from covey import array as xp
from covey.array import Array, Variable
from covey.nn.reading.errors import Unreadable, Unsupported
from covey.nn.reading.shapes import along

View = Callable[[Array], Array]
WHOLE_NUMBERS = 2**24  # float32 holds all of them up to this one
_UNKNOWN = Array("unknown", (), ())


@dataclass
class _Block:
    """The memory of one tensor, which its views share."""

    tensor: Tensor
    array: Array | None  # None while the values depend on no input or variable, so that the tensor itself has them
    refusal: str = ""  # why it may not be written to
    is_variable: bool = False


@dataclass
class _Entry:
    tensor: Tensor  # kept alive, so that no other takes its id
    block: _Block
    view: View = lambda x: x  # from the block's array to the tensor's
    source: Array | None = None  # the block's array, as it was when `array` was made from it
    array: Array | None = None


class Memory:
    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def add(self, tensor: Tensor, array: Array | None) -> None:
        """A tensor with memory of its own. Without an array it is a constant."""
        self._entries[id(tensor)] = _Entry(tensor, _Block(tensor, array))

    def add_variable(self, tensor: Tensor, variable: Variable, array: Array) -> None:
        refusal = "it changes a parameter in its forward pass" if variable.is_trained else ""
        self._entries[id(tensor)] = _Entry(tensor, _Block(tensor, array, refusal, is_variable=True))

    def add_unknown(self, tensor: Tensor) -> None:
        """A further result of an op, which its rule leaves out. That matters only if it is read."""
        self._entries[id(tensor)] = _Entry(tensor, _Block(tensor, _UNKNOWN))

    def is_known(self, tensor: Tensor) -> bool:
        return self._entry(tensor).block.array is not _UNKNOWN

    def add_view(self, tensor: Tensor, base: Tensor, view: View, array: Array | None = None) -> None:
        """`array` is the view's result for the base as it is now, where that is known."""
        parent = self._entry(base)
        source = None if array is None else parent.block.array
        self._entries[id(tensor)] = _Entry(tensor, parent.block, lambda x: view(parent.view(x)), source, array)

    def _entry(self, tensor: Tensor) -> _Entry:
        if id(tensor) not in self._entries:
            if tensor.requires_grad:
                raise Unreadable("it uses a trained tensor that is not in its state dict")
            self.require_unshared(tensor)
            block = _Block(tensor, None, "it changes a tensor that is not in its state dict")
            self._entries[id(tensor)] = _Entry(tensor, block)
        return self._entries[id(tensor)]

    def require_unshared(self, tensor: Tensor) -> None:
        """A view that was made before the pass would count as a constant, though its values change."""
        address = tensor.untyped_storage().data_ptr()
        for entry in self._entries.values():
            if address and entry.block.array is not None and entry.tensor.untyped_storage().data_ptr() == address:
                raise Unreadable("it keeps a second tensor on the memory of a parameter or a buffer")

    def is_traced(self, tensor: Tensor) -> bool:
        """Whether its values depend on an input or a variable."""
        return self._entry(tensor).block.array is not None

    def read(self, tensor: Tensor) -> Array:
        entry = self._entry(tensor)
        if entry.block.array is None:
            return _constant(tensor)
        if entry.block.array is _UNKNOWN:
            raise Unreadable("it uses a layer's further results, such as the indices of max pooling")
        if entry.array is None or entry.source is not entry.block.array:
            entry.source, entry.array = entry.block.array, entry.view(entry.block.array)
        return entry.array

    def require_writable(self, tensor: Tensor) -> None:
        if refusal := self._entry(tensor).block.refusal:
            raise Unreadable(refusal)

    def require_reshapable(self, tensor: Tensor) -> None:
        """Before an op such as `squeeze_`, which changes the shape of the tensor object itself."""
        block = self._entry(tensor).block
        if block.tensor is tensor:
            if block.refusal or block.is_variable:
                raise Unsupported("on a tensor that it keeps")
            block.tensor = tensor.detach()  # keeps the shape that the block's views start from

    def write(self, tensor: Tensor, value: Array) -> None:
        entry = self._entry(tensor)
        whole = _constant(entry.block.tensor) if entry.block.array is None else entry.block.array
        # The view of a stand-in shows the steps that lead from the block to the tensor.
        start = Array("input", (), whole.shape)
        entry.block.array = _written(entry.view(start), start, whole, value)


def _replayed(step: Array, start: Array, whole: Array) -> Array:
    """`step`, with `whole` in the place of `start`."""
    if step is start:
        return whole
    return Array(step.op, (_replayed(step.inputs[0], start, whole),), step.shape, step.options)


def _written(step: Array, start: Array, whole: Array, value: Array) -> Array:
    """`whole`, with `value` in the part that the views from `start` to `step` show."""
    while step is not start:
        source = step.inputs[0]
        if step.op == "reshape":
            value = xp.reshape(value, source.shape)
        elif step.op == "permute":
            value = xp.permute_dims(value, np.argsort(step.options).tolist())
        elif step.op == "slice":
            axis, first, stop = step.options
            old = _replayed(source, start, whole)
            value = xp.concat([along(old, axis, 0, first), value, along(old, axis, stop)], axis)
        elif step.op != "stop_gradient":
            raise Unsupported("in place, on a slice with a step or on an expanded tensor")
        step = source
    return value


def require_exact(tensor: Tensor) -> None:
    """Arrays hold whole numbers as floats."""
    if tensor.dtype in (torch.int32, torch.int64) and tensor.numel() and int(tensor.abs().max()) > WHOLE_NUMBERS:
        raise Unreadable("it has whole numbers that are too large for float32")


def _constant(tensor: Tensor) -> Array:
    require_exact(tensor)
    values = tensor.detach().numpy()
    if values.size > 1 and (values == values.flat[0]).all() and values.dtype != bool:
        return xp.broadcast_to(xp.asarray(float(values.flat[0])), values.shape)
    return xp.asarray(values)
