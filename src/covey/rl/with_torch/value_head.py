"""Finding the weights of a user's module that give the state value, and nothing else."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from covey.common.arrays import Floats

MARK = 1024.5  # what a probe puts in the place of a layer's first output
Pass = Callable[[], Sequence[Tensor]]  # gives the policy's outputs and the values


def find_value_head(model: nn.Module, forward: Pass) -> dict[str, Floats]:
    """By the names of a linear layer's weight and bias, masks that are 1 for the output that is the value.

    It replaces the output of each layer in turn, and sees whether `forward` gives that as the value. There is none
    where the value goes through something else last, or where the policy depends on it.
    """
    layers = {
        name: one for name, one in model.named_modules() if isinstance(one, nn.Linear) and _is_plain_and_trained(one)
    }
    policy_outputs = forward()[0]
    for name, layer in sorted(layers.items(), key=lambda pair: pair[1].out_features):
        values = _probe(layer, slice(None), forward)[1].flatten()
        column = float(values[0]) - MARK
        if not (column.is_integer() and 0 <= column < layer.out_features and bool((values == values[0]).all())):
            continue
        probed_outputs = _probe(layer, slice(int(column), int(column) + 1), forward)[0]
        if torch.equal(probed_outputs, policy_outputs):
            mask = (np.arange(layer.out_features) == column).astype(np.float32)
            return {own: mask.reshape(-1, *[1] * (weight.ndim - 1)) for own, weight in layer.named_parameters(name)}
    return {}


def _is_plain_and_trained(layer: nn.Linear) -> bool:
    weights = dict(layer.named_parameters())
    return weights.keys() - {"bias"} == {"weight"} and all(weight.requires_grad for weight in weights.values())


def _probe(layer: nn.Linear, columns: slice, forward: Pass) -> Sequence[Tensor]:
    """What the model gives when each of the layer's `columns` holds MARK plus its index."""

    def marked(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        output = output.clone()
        output[..., columns] = MARK + torch.arange(layer.out_features, device=output.device)[columns]
        return output

    with layer.register_forward_hook(marked):
        return forward()
