"""A function of torch tensors as an ONNX model, by torch's own exporter."""

import contextlib
import importlib.util
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence

import onnx
import torch
from torch import Tensor

from covey.array.core import Shape
from covey.array.onnx_graph import OPSET
from covey.common.errors import ConfigError


class _Call(torch.nn.Module):
    """The tensors that the function uses by itself become the model's constants."""

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self._function = function

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        return [result.float() for result in self._function(*inputs)]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _cannot_export(cause: str) -> ConfigError:
    return ConfigError(
        f"torch cannot export this model: {cause}\nIts forward must work for any batch size, and must not branch on "
        "the values of tensors."
    )


def exported(
    function: Callable[..., Sequence[Tensor]], shapes: Sequence[Shape], batch_axes: Sequence[int | None]
) -> onnx.ModelProto:
    """The model takes float32 inputs of these shapes, with any size along the batch axis of each that has one."""
    if not importlib.util.find_spec("onnxscript"):
        raise ConfigError(
            "Exporting this torch module needs another package. Run: pip install onnxscript (the extra covey[onnx])"
        )
    examples = [torch.zeros(shape) for shape in shapes]
    dynamic = [{} if axis is None else {axis: torch.export.Dim.DYNAMIC} for axis in batch_axes]
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                _Call(function).eval(), (examples,), dynamic_shapes=(dynamic,), opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise _cannot_export(str(error.__cause__ or error).strip().splitlines()[0]) from None
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    for value, axis in zip(model.graph.input, batch_axes, strict=True):
        if axis is not None and value.type.tensor_type.shape.dim[axis].HasField("dim_value"):
            raise _cannot_export("it fixes the size of the batch.")
    return model
