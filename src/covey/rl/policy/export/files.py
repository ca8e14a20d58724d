"""Writing an ONNX file, and describing one."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from covey.common.arrays import Doubles, Floats
from covey.common.errors import ConfigError
from covey.rl.policy.description import PolicyDescription
from covey.store.files import replacement


def write_model(
    path: Path, description: PolicyDescription, weights: Mapping[str, Floats], filter_moments: Doubles
) -> None:
    if path.suffix.lower() != ".onnx":
        raise ConfigError(f"The exported file's name must end in .onnx; got {path}.")
    if not importlib.util.find_spec("onnx"):
        raise ConfigError("Exporting needs more packages. Run: pip install onnx (the extra covey[onnx])")
    from covey.rl.policy.export.policy_graph import policy_model

    content = policy_model(description, weights, filter_moments).SerializeToString()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacement(path) as partial:
        partial.write_bytes(content)


def signature(path: Path) -> list[tuple[str, str]]:
    """A line for each input and output of a written model."""
    import onnx

    from covey.rl.policy.export.log_graph import COLUMNS_KEY

    model = onnx.load(path)
    graph, lines = model.graph, []
    for heading, found in (("Takes", graph.input), ("Gives", graph.output)):
        for position, value in enumerate(found):
            tensor = value.type.tensor_type
            shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
            is_text = tensor.elem_type == onnx.TensorProto.STRING
            dtype = "string" if is_text else onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            lines.append(("" if position else heading, f"{value.name}: {dtype} ({shape})"))
    return lines + [("Columns", entry.value) for entry in model.metadata_props if entry.key == COLUMNS_KEY]
