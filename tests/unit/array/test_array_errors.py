"""What cannot be traced is refused with the user's file and line."""

import numpy as np
import pytest

from covey import array as xp
from covey import nn
from covey.array.cpu.backend import CpuBackend

x = xp.Variable((4, 3))
MISTAKES = [
    (lambda: x + x.mT, r"\(4, 3\) and \(3, 4\) do not broadcast"),
    (lambda: x @ x, "do not fit a matrix product"),
    (lambda: nn.Residual(5)(x), "do not broadcast"),
    (lambda: nn.Dense(5, 2)(x), r"\(2, 5\) cannot take an array of shape \(4, 3\)"),
    (lambda: nn.Conv2d(1, 2, (3, 3))(x), "A convolution"),
    (lambda: nn.Conv2d(1, 2, (5, 5))(x[None, None]), "do not fit axis 2"),
    (lambda: nn.GRU(3, 3)(x, [x], 3), "no sequences of 3 steps"),
    (lambda: nn.Attention(8, 3), "a multiple of its heads"),
    (lambda: nn.Adam([x], (0.9, 1)), "betas"),
    (lambda: nn.dropout(x, 1), "below 1"),
    (lambda: nn.uniform((3,)), "need a seed"),
    (lambda: nn.training().__enter__(), "only within tracing"),
    (lambda: 1 if xp.sum(x) > 0 else 2, "cannot decide an `if`"),
    (lambda: max(x[0, 0], 1), "no values yet"),
    (lambda: float(x[0, 0]), "no values yet"),
    (lambda: np.stack([x, x]), "no values yet"),
    (lambda: x.__setitem__(0, 1), "cannot be changed"),
    (lambda: x + "1", "this is a str"),
    (lambda: x**x, "must be a Python number"),
    (lambda: x[4], "beyond axis 0"),
    (lambda: x[0, 0, 0], "too many indices"),
    (lambda: x[::-1], "backwards"),
    (lambda: x[x], "take_along_axis"),
    (lambda: list(x[0, 0]), "no length"),
    (lambda: x.reshape(5, -1), "cannot be reshaped"),
    (lambda: xp.sum(x, 2), "no axis 2"),
    (lambda: xp.sum(x, (1, -1)), "name one twice"),
    (lambda: xp.max(x[:0]), "no largest"),
    (lambda: xp.permute_dims(x, (0, 0)), "no order"),
    (lambda: xp.concat([x, x.mT]), "must agree on every axis but 0"),
    (lambda: xp.split(x, [1, 1]), "do not add up"),
    (lambda: xp.einsum("ij,jk", x, x), "must look like"),
    (lambda: xp.einsum("ij,kj->i", x, x), "k must stand once each"),
    (lambda: xp.take_along_axis(x, x[0]), "as many axes"),
    (lambda: xp.unpack_bytes(x, 13), "does not hold 13 bytes"),
    (lambda: xp.Input(np.zeros(3)), "must be float32"),
    (lambda: xp.gradients(x, [x]), "must be a scalar"),
    (lambda: xp.gradients(xp.sum(*xp.gradients(xp.sum(x * x), [x])), [x]), "differentiated again"),
    (lambda: CpuBackend([]).compile(xp.Graph(checks=[xp.sum(x)])), "does not hold"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_mistake_is_refused_with_its_line(mistake, message):
    with pytest.raises(xp.TracingError, match=message) as caught:
        mistake()
    assert f"{__file__}, line {mistake.__code__.co_firstlineno}: (lambda:" in str(caught.value)
