"""The weights of a torch model that give the state value, and nothing else."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from covey.rl.with_torch.inputs import Outputs

MARK = 1024.5  # what a probe puts in the place of a layer's first output


@dataclass(frozen=True)
class ValueHead:
    """One output of a linear layer."""

    layer: nn.Linear
    column: int

    @torch.no_grad()
    def multiply(self, factor: float) -> None:
        for weight in self.layer.parameters():
            weight[self.column] *= factor

    @contextlib.contextmanager
    def measured_in(self, unit: float) -> Iterator[None]:
        """Meanwhile its weights are divided by `unit`, and its output is multiplied by it, so values stay the same."""
        factors = torch.ones_like(self.layer.weight[:, 0], requires_grad=False)
        factors[self.column] = unit
        self.multiply(1 / unit)
        try:
            with self.layer.register_forward_hook(lambda layer, inputs, output: output * factors):
                yield
        finally:
            self.multiply(unit)


@torch.no_grad()
def find_value_head(model: nn.Module, forward: Callable[[], Outputs]) -> ValueHead | None:
    """Replace the output of each linear layer in turn, and see whether `forward` gives that as the value.

    There is none where the value goes through something else last, or where the policy depends on it.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and _is_plain_and_trained(layer)]
    policy_outputs = forward()[0]
    for layer in sorted(layers, key=lambda layer: layer.out_features):
        values = _probe(layer, slice(None), forward)[1]
        column = float(values[0]) - MARK
        if not (column.is_integer() and 0 <= column < layer.out_features and bool((values == values[0]).all())):
            continue
        probed_outputs = _probe(layer, slice(int(column), int(column) + 1), forward)[0]
        if torch.equal(probed_outputs, policy_outputs):
            return ValueHead(layer, int(column))
    return None


def _is_plain_and_trained(layer: nn.Linear) -> bool:
    weights = dict(layer.named_parameters())
    return weights.keys() - {"bias"} == {"weight"} and all(weight.requires_grad for weight in weights.values())


def _probe(layer: nn.Linear, columns: slice, forward: Callable[[], Outputs]) -> Outputs:
    """What the model gives when each of the layer's `columns` holds MARK plus its index."""

    def marked(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        output = output.clone()
        output[..., columns] = MARK + torch.arange(layer.out_features, device=output.device)[columns]
        return output

    with layer.register_forward_hook(marked):
        return forward()
