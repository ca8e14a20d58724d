"""Runs a forward pass, and builds an array for each tensor that it computes."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._python_dispatch import TorchDispatchMode

from covey import array as xp
from covey.array import Array
from covey.nn.reading import elementwise, layers, reductions, sequences, shapes
from covey.nn.reading.errors import Unreadable, Unsupported
from covey.nn.reading.memory import Memory, View, require_exact

Options = Mapping[str, Any]
Handler = Callable[[Any, Sequence[Any], Options], Any]

_RULES = elementwise.RULES | shapes.RULES | reductions.RULES | layers.RULES
_FUNCTIONS = reductions.FUNCTIONS | layers.FUNCTIONS | sequences.FUNCTIONS
_TAKE_MASKS = {"index", "index_put", *sequences.ATTENTIONS}
_COPIES = {"_to_copy", "copy", "fill"}
_EMPTY = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
_USE_ONLY_SHAPES = {*_EMPTY, "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_TAKE_VALUES_OUT = {
    *("item", "tolist", "numpy", "data_ptr", "storage", "untyped_storage", "apply_", "map_", "equal", "allclose"),
    *("__bool__", "__int__", "__float__", "__index__", "__contains__", "__array__", "__dlpack__"),
    *("__repr__", "__format__", "__reduce_ex__", "__deepcopy__"),
}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}  # they copy lists of tensors by no op
_DETACH = {"detach", "detach_", "__get__"}  # the last for `.data`
_TYPES = {torch.float32, torch.float64, torch.int32, torch.int64, torch.bool}
_LIBRARIES = Path(torch.__file__).parent, Path(__file__).parents[2]


class OpMode(TorchDispatchMode):
    """Hands each ATen op to a handler, which runs it."""

    def __init__(self, handler: Handler) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handler = handler

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Options | None = None) -> Any:
        return self._handler(func, args, kwargs or {})


class _FunctionMode(TorchFunctionMode):
    """Hands each call of a Python function or method of torch to a handler, which runs it."""

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Options | None = None) -> Any:
        return self._handler(func, args, kwargs or {})


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part)


class Recorder:
    """Each op also runs in torch, which settles its shape and type, and computes what is constant."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._function: Any = None  # the call of the module's code that is under way
        self._is_busy = False  # with an op's own work, which is no part of the pass
        self._refusal: Unreadable | None = None

    def run(self, forward: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
        had_fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # transformers look at a mask's values to choose it
        try:
            with torch.enable_grad(), _FunctionMode(self._on_function), OpMode(self._on_op):
                return forward()
        finally:
            torch.backends.mha.set_fastpath_enabled(had_fast_path)
            if self._refusal:  # even if the module has caught it
                raise self._refusal

    def _on_function(self, function: Any, args: Sequence[Any], options: Options) -> Any:
        if self._is_busy:
            return function(*args, **options)
        self._function, name = function, getattr(function, "__name__", "")
        if name in _FUNCTIONS:
            return self._guarded(self._record_function, function, args, options)
        if name in _TAKE_VALUES_OUT or name in _CONSTRUCTORS or name in ("register_hook", "__set__"):
            self._guarded(self._screen, function, args, options)
        return function(*args, **options)

    def _on_op(self, op: Any, args: Sequence[Any], options: Options) -> Any:
        if self._is_busy:
            return op(*args, **options)
        return self._guarded(self._record_op, op, args, options)

    def _guarded(self, handler: Handler, function: Any, args: Sequence[Any], options: Options) -> Any:
        """Turns any failure into a refusal that names the module's call and its line."""
        self._is_busy = True
        try:
            return handler(function, args, options)
        except Exception as error:
            reason = str(error)
            if not isinstance(error, Unreadable):
                detail = reason if isinstance(error, Unsupported) else "in a form that cannot be read"
                reason = f"it uses {self._name(function)} {detail}".strip()
            self._refusal = self._refusal or Unreadable(reason + _users_line())
            raise self._refusal from error
        finally:
            self._is_busy = False

    def _name(self, function: Any) -> str:
        return str(resolve_name(self._function) or getattr(self._function, "__name__", function))

    def _is_traced(self, *values: object) -> bool:
        traced = [self._memory.is_traced(tensor) for tensor in tensors_in(values)]  # each may be refused
        return any(traced)

    def _screen(self, function: Any, args: Sequence[Any], options: Options) -> None:
        """Refuses calls that do their work by no op."""
        name, given = function.__name__, [*args, *options.values()]
        if name == "register_hook":
            raise Unreadable("it has a backward hook")
        if name == "__set__":
            raise Unreadable("it sets a tensor's .data or another of its attributes")
        if name in _CONSTRUCTORS:
            given = [value for value in given if not isinstance(value, Tensor)]
        if self._is_traced(given):
            raise _values_leave(name)

    def _record_function(self, function: Any, args: Sequence[Any], options: Options) -> Any:
        name = function.__name__
        if "out" in options:
            raise Unsupported("with out=")
        if (
            name not in layers.DROPOUTS
            and name not in sequences.FUNCTIONS
            and not self._is_traced(args, *options.values())
        ):
            return self._folded(function(*args, **options))
        if options.get("inplace"):
            self._memory.require_writable(args[0])
        arrays = self._applied(_FUNCTIONS[name], name, args, options)
        result = function(*args, **options)
        if args and result is args[0]:  # dropout that works in place, or drops nothing
            if options.get("inplace") and options.get("training"):
                self._memory.write(result, _fitted(arrays, result))
        else:
            self._add(result, arrays)
        return result

    def _record_op(self, op: Any, args: Sequence[Any], options: Options) -> Any:
        name = op.overloadpacket.__name__
        is_in_place = name.endswith("_") and not name.endswith("__")
        name = name.removesuffix("_")
        if op.namespace != "aten":
            raise Unsupported
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Unsupported("to draw random numbers")
        if op._schema.is_mutable and not is_in_place:
            raise Unsupported("with out=")
        if name == "lift_fresh":
            self._memory.require_unshared(args[0])
            return self._folded(op(*args))
        if name in _USE_ONLY_SHAPES:
            result = op(*args, **options)
            return self._folded(result.zero_() if name in _EMPTY else result)
        if name in shapes.VIEWS or op.is_view:
            return self._record_view(op, name, args, options)

        # Batch norm writes to its running statistics, though its schema does not say so.
        written = args[3:5] if name == "native_batch_norm" and args[5] else args[: int(is_in_place)]
        for tensor in tensors_in(written):
            self._memory.require_writable(tensor)
        if not self._is_traced(args, *options.values()):
            result = op(*args, **options)
            return result if is_in_place else self._folded(result)
        if name == "_local_scalar_dense":
            raise _values_leave(self._name(op))
        if name == "_is_all_true":
            raise Unreadable("it checks a tensor's values, as torch.distributions does without validate_args=False")
        if name not in _RULES:
            raise Unsupported
        if name.startswith("bitwise") and any(tensor.dtype != torch.bool for tensor in tensors_in(args)):
            raise Unsupported("on whole numbers")

        arrays = self._applied(_RULES[name], name, args, options)
        result = op(*args, **options)
        if name == "native_batch_norm":
            arrays, statistics = arrays
            for tensor, value in zip(tensors_in(written), statistics, strict=True):
                self._memory.write(tensor, xp.stop_gradient(value))
        elif name in _COPIES or name == "add":
            arrays = _cast(arrays, result, args)
        if is_in_place:
            self._memory.write(args[0], _fitted(arrays, result))
        else:
            self._add(result, arrays)
        return result

    def _record_view(self, op: Any, name: str, args: Sequence[Any], options: Options) -> Any:
        base, has_gradient = args[0], torch.is_grad_enabled()
        is_traced = self._memory.is_traced(base)
        if name == "detach" and not is_traced and getattr(self._function, "__name__", "") not in _DETACH:
            name = "alias"  # factories such as torch.zeros detach their result, yet what is written to it has gradients
        if op._schema.is_mutable:  # such as squeeze_
            self._memory.require_reshapable(base)

        def parts(x: Array) -> list[Array]:
            if name not in shapes.VIEWS or op is torch.ops.aten.view.dtype:
                raise Unsupported
            found = _listed(shapes.VIEWS[name](x, *args[1:], **options))
            return found if has_gradient else [xp.stop_gradient(part) for part in found]

        def view_of(position: int) -> View:
            return lambda x: parts(x)[position]

        arrays = parts(self._memory.read(base)) if is_traced and self._memory.is_known(base) else None
        result = op(*args, **options)
        for position, tensor in enumerate(tensors_in(result)):
            self._memory.add_view(tensor, base, view_of(position), arrays[position] if arrays else None)
        return result

    def _applied(self, rule: elementwise.Rule, name: str, args: Sequence[Any], options: Options) -> Any:
        def converted(value: Any, is_index: bool) -> Any:
            if isinstance(value, list | tuple):
                return [converted(part, name in _TAKE_MASKS) for part in value]
            if not isinstance(value, Tensor):
                return value
            array = self._memory.read(value)
            return shapes.Mask(array) if is_index and value.dtype in (torch.bool, torch.uint8) else array

        is_attention = name in sequences.ATTENTIONS
        named = {key: converted(value, is_attention) for key, value in options.items()}
        return rule(*[converted(value, is_attention) for value in args], **named)

    def _folded(self, result: Any) -> Any:
        for tensor in tensors_in(result):
            self._memory.add(tensor, None)
        return result

    def _add(self, result: Any, arrays: Any) -> None:
        found = _listed(arrays)
        for position, tensor in enumerate(tensors_in(result)):
            if position < len(found):
                self._memory.add(tensor, _fitted(found[position], tensor))
            else:
                self._memory.add_unknown(tensor)


def _listed(arrays: Any) -> list[Array]:
    return [arrays] if isinstance(arrays, Array) else list(arrays)


def _cast(x: Array, result: Tensor, args: Sequence[Any]) -> Array:
    """`x`, rounded as torch does for the type of the result."""
    if result.dtype == torch.bool:
        return x != 0
    if not result.is_floating_point() and any(tensor.is_floating_point() for tensor in tensors_in(args)):
        return elementwise.truncated(x)
    return x


def _fitted(arrays: Any, tensor: Tensor) -> Array:
    if tensor.dtype not in _TYPES:
        raise Unsupported(f"on {tensor.dtype}")
    require_exact(tensor)
    x = xp.broadcast_to(arrays, tuple(tensor.shape))
    return x if torch.is_grad_enabled() and tensor.is_floating_point() else xp.stop_gradient(x)


def _values_leave(call: str) -> Unreadable:
    if call.endswith("__bool__"):
        return Unreadable("it branches on a tensor's values")
    return Unreadable(f"it takes a tensor's values out of torch, with {call.strip('_')}")


def _users_line() -> str:
    """The innermost line of the forward pass that is neither torch's nor covey's."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not Recorder.run.__code__:
        path = Path(frame.f_code.co_filename)
        if not any(path.is_relative_to(folder) for folder in _LIBRARIES):
            return f" ({path.name}, line {frame.f_lineno})"
        frame = frame.f_back
    return ""
