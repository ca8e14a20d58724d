"""One step of a torch model as ONNX, by torch's own exporter."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.envs.actions import ActionShape
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.export.graph import OPSET
from covey.rl.with_torch.custom import certain_outputs, own_distribution, with_own_greedy_pass
from covey.rl.with_torch.inference import Inference
from covey.rl.with_torch.inputs import Inputs, Unpacker

EXAMPLE_ROWS = 5  # the exporter would take a batch of 1 to be fixed


class _Step(nn.Module):
    """Takes the parts of `Inputs` that are not empty, in their order."""

    def __init__(self, model: nn.Module, example: Inputs, actions: ActionShape) -> None:
        super().__init__()
        self._actions = actions
        self.model, self._images, self._states = model, len(example.images), len(example.state)
        self._has_vector, self._has_previous = bool(example.vector.numel()), bool(example.previous.numel())

    def forward(self, parts: list[Tensor]) -> list[Tensor]:
        rest, nothing = iter(parts), torch.zeros(parts[0].shape[0], 0)
        vector = next(rest) if self._has_vector else nothing
        images = [next(rest) for _ in range(self._images)]
        previous = next(rest) if self._has_previous else nothing
        heads, _, state = self.model(Inputs(vector, images, previous, list(rest)), with_values=False)
        if distribution := own_distribution(self.model):
            heads = certain_outputs(distribution(heads).mode(), self._actions)
        return [heads, *state]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def traced(description: PolicyDescription, weights: Mapping[str, Floats]) -> Any:
    example = Unpacker(description)(torch.zeros(EXAMPLE_ROWS, description.input_width))
    tensors = (example.vector, *example.images, example.previous, *example.state)
    parts = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors if tensor.numel()]
    step = _Step(Inference(description).load(weights).model, example, description.actions).eval()
    greedy = with_own_greedy_pass(step.model)
    shapes = ([{0: torch.export.Dim.DYNAMIC}] * len(parts),)
    try:
        with _quietly(), greedy.acting_greedily() if greedy else contextlib.nullcontext():
            program = torch.onnx.export(step, (parts,), dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConfigError(
            f"torch cannot export this model: {cause}\nIts forward must work for any batch size, and must not branch "
            "on the values of tensors."
        ) from None
    assert program is not None
    return program.model_proto
