"""Building an ONNX graph one operation at a time. Values are their names."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 10  # onnxruntime runs these from 1.18 on
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2


def _type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxGraph:
    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "policy", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="covey",
        )
        self._graph, self._numbers = self._model.graph, itertools.count()
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _type(dtype), ["batch", *shape]))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        shaped = self.reshape(value, shape)
        self._graph.node.append(helper.make_node("Cast", [shaped], [name], to=_type(dtype)))
        self._graph.output.append(helper.make_tensor_value_info(name, _type(dtype), ["batch", *shape]))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{kind.lower()}_{next(self._numbers)}"
        self._graph.node.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def look_up(self, value: str, **table: Any) -> str:
        """`table` has the attributes of ONNX's LabelEncoder, such as keys_strings and values_int64s."""
        if all(opset.domain != ML_DOMAIN for opset in self._model.opset_import):
            self._model.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_OPSET))
        return self.op("LabelEncoder", value, domain=ML_DOMAIN, **table)

    def note(self, key: str, text: str) -> None:
        """Add to the model's metadata."""
        self._model.metadata_props.add(key=key, value=text)

    def constant(self, value: Any) -> str:
        """Equal constants are stored once."""
        values = np.asarray(value)
        key = values.dtype.str, values.shape, values.tobytes()
        if key not in self._constants:
            self._constants[key] = f"constant_{next(self._numbers)}"
            self._graph.initializer.append(numpy_helper.from_array(values, self._constants[key]))
        return self._constants[key]

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_type(dtype))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        """`shape` is that of one item of the batch."""
        return self.op("Reshape", value, np.array([-1, *shape], np.int64))

    def columns(self, value: str, start: int, stop: int, axis: int = 1) -> str:
        return self.op("Slice", value, *np.array([[start], [stop], [axis]], np.int64))

    def one_hot(self, indices: str, sizes: Sequence[int]) -> str:
        """From a column for each choice to a column for each option."""
        spread = self.op("Gather", indices, np.repeat(np.arange(len(sizes), dtype=np.int64), sizes), axis=-1)
        options = np.concatenate([np.arange(size, dtype=np.int64) for size in sizes])
        return self.cast(self.op("Equal", spread, options), np.float32)

    def include(self, model: onnx.ModelProto, inputs: Sequence[str]) -> list[str]:
        """Feed `inputs` to another model, and return its outputs."""
        part = onnx.compose.add_prefix(model, f"network_{next(self._numbers)}/")
        for ours, theirs in zip(inputs, part.graph.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [ours], [theirs.name]))
        for node in part.graph.node:
            del node.metadata_props[:]  # which holds paths of the machine that exported it
        self._graph.node.extend(part.graph.node)
        self._graph.initializer.extend(part.graph.initializer)
        self._model.functions.extend(part.functions)
        domains = {opset.domain for opset in self._model.opset_import}
        self._model.opset_import.extend(opset for opset in part.opset_import if opset.domain not in domains)
        return [output.name for output in part.graph.output]

    def finished(self) -> onnx.ModelProto:
        onnx.checker.check_model(self._model)
        return self._model
