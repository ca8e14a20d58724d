"""What a forward pass can change besides its results: buffers, attributes and random generators."""

import collections
import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
_DEPTH = 4  # of the objects within an attribute that are looked into


@contextlib.contextmanager
def preserved(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards the module has its buffers, attributes and mode back, and torch's generator its state."""
    tables: list[dict[str, Any]] = [
        table for part in module.modules() for table in (vars(part), part._buffers, part._parameters)
    ]
    copies = [dict(table) for table in tables]
    buffers = [(buffer, buffer.detach().clone()) for buffer in module.buffers()]
    generator = torch.get_rng_state()
    try:
        yield
    finally:
        torch.set_rng_state(generator)
        for table, copy in zip(tables, copies, strict=True):
            for name in set(table.keys()) - set(copy):
                del table[name]
            for name, value in copy.items():  # the tables of TorchScript modules have no `update`
                table[name] = value
        for buffer, values in buffers:
            if buffer.grad_fn is not None:  # it was updated in place from a trained value
                buffer.detach_()
            buffer.data.copy_(values)


@contextlib.contextmanager
def preserved_weights(module: torch.nn.Module) -> Iterator[None]:
    """Afterwards the module's parameters have their values back, bit for bit."""
    weights = [(weight, weight.detach().clone()) for weight in module.parameters()]
    try:
        yield
    finally:
        for weight, values in weights:
            weight.data.copy_(values)


@contextlib.contextmanager
def preserved_generators() -> Iterator[None]:
    """Afterwards the global generators of NumPy and Python have their states back."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def attributes(module: torch.nn.Module) -> dict[str, object]:
    """The plain attributes by dotted name, as values that can be compared. All tensors count as equal."""
    return {
        f"{prefix}.{name}".lstrip("."): _described(value, _DEPTH)
        for prefix, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in _TORCHS_OWN
    }


def generator_states(module: torch.nn.Module) -> list[object]:
    """Those of NumPy's and Python's global generators, and of generators in the files of the module's classes."""
    files = {type(part).__module__: None for part in module.modules()}
    found = [value for name in files for value in getattr(sys.modules.get(name), "__dict__", {}).values()]
    states = [np.random.get_state(), *(value for value in found if issubclass(type(value), _GENERATORS))]
    return [random.getstate(), *(_described(state, _DEPTH) for state in states)]


def _described(value: object, depth: int) -> object:
    if isinstance(value, bool | int | float | str | bytes | np.generic | None):
        return repr(value)  # so that NaN equals itself
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.Generator):
        return _described(value.bit_generator.state, _DEPTH)
    if isinstance(value, np.random.RandomState):
        return _described(value.get_state(), _DEPTH)
    if not depth or isinstance(value, Tensor) or callable(value):
        return None
    if isinstance(value, dict):
        return {key: _described(part, depth - 1) for key, part in value.items()}
    if isinstance(value, list | tuple | set | collections.deque):
        return [_described(part, depth - 1) for part in value]
    return _described(getattr(value, "__dict__", None), depth - 1)
