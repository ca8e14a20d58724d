"""Networks whose bits must not depend on the batch, the threads or the CPU. As a script, it prints a digest of them."""

import hashlib

import numpy as np

from covey import array as xp
from covey import nn
from covey.array.cpu.backend import CpuBackend
from covey.array.cpu.simd import HAS_AVX512


class Networks(nn.Module):
    """Each method takes rows of 72 values."""

    def __init__(self):
        self.hidden = [nn.Dense(72, 600), nn.Dense(600, 33), nn.Dense(33, 1)]
        self.narrow = [nn.Dense(1, 3), nn.Dense(3, 2)]
        self.norm, self.block, self.embedding = nn.LayerNorm(72), nn.Residual(72, 2), nn.Embedding(9, 5)
        self.filters = [nn.Conv2d(2, 17, (3, 3), padding=((1, 1), (1, 0))), nn.Conv2d(17, 3, (4, 3), (2, 1))]
        self.last_filters = nn.Conv2d(3, 20, (2, 3))
        self.lstm_cells, self.gru_cells, self.heads = nn.LSTM(8, 20), nn.GRU(8, 20), nn.Attention(12, 3)

    def dense(self, x):
        wide = self.hidden[2](xp.tanh(self.hidden[1](xp.relu(self.hidden[0](x)))))
        return xp.concat([wide, self.narrow[1](self.narrow[0](wide))], 1)

    def layer_norm(self, x):
        return self.block(self.norm(x))

    def convolution(self, x):
        return self.last_filters(xp.relu(self.filters[1](xp.relu(self.filters[0](x.reshape(-1, 2, 6, 6))))))

    def _recurrent(self, layer, x, state):
        in_time_order = xp.concat(xp.split(x[:, :24], [8] * 3))
        return layer(in_time_order, state, 3, in_time_order[:, 0] > 1)[1][0]

    def lstm(self, x):
        return self._recurrent(self.lstm_cells, x, [x[:, 24:44], x[:, 44:64]])

    def gru(self, x):
        return self._recurrent(self.gru_cells, x, [x[:, 24:44]])

    def attention(self, x):
        items = x.reshape(-1, 6, 12)
        return xp.concat([self.heads(items, mask=x[:, :6] > -1), self.heads(items[:, :1], items)], 1)

    def softmax(self, x):
        return xp.concat([xp.softmax(x), xp.log_softmax(x[:, :3]), xp.softmax(x[:, :1]), xp.expm1(x[:, ::2])], 1)

    def sums(self, x):
        cube = x.reshape(-1, 3, 4, 6)
        sums = [xp.sum(x, 1), xp.sum(cube, (2, 3)), xp.sum(cube * cube, 3), xp.mean(cube, (1, 3)), xp.sum(x[:, :1], 1)]
        sums += [x @ self.norm.weight, xp.einsum("bi,bi->b", x, x), xp.sum(x * self.norm.weight, 1)]
        return xp.concat([one.reshape(len(x), -1) for one in sums], 1)

    def lookup(self, x):
        return self.embedding(xp.argmax(x[:, :9]))

    def shared_row(self, x):
        """A product with one row has the batch's shape only if that has one row too."""
        return xp.linear(self.norm.weight[None], self.block.widen.weight[:72]) + x


NAMES = "dense", "layer_norm", "convolution", "lstm", "gru", "attention", "softmax", "sums", "lookup", "shared_row"


def random_values(module):
    rng = np.random.default_rng(0)
    return {x: np.float32(x.initial(rng) + 0.1 * rng.standard_normal(x.shape)) for x in module.variables().values()}


def trained(rows, threads=None, with_towers=True):
    """The bits after three steps with clipping on two towers and their averaged copies, and the program."""
    towers, rng = {"actor": Networks(), "critic": Networks()}, np.random.default_rng(0)
    x, number, norm = xp.Input(np.zeros((rows, 72), np.float32)), xp.Input(np.zeros((), np.float32)), np.zeros((), "f4")
    losses = [xp.mean(xp.square(getattr(tower, name)(x) - 1)) for tower in towers.values() for name in NAMES]
    names = {weight: name for name, tower in towers.items() for weight in tower.variables().values()}
    gradients = dict(zip(names, xp.gradients(xp.sum(xp.stack(losses)), list(names)), strict=True))
    adam, length = nn.Adam(list(names), weight_decay=0.1), xp.norm(list(gradients.values()))
    averages = {weight: xp.Variable(weight.shape) for weight in names}
    graph = xp.Graph([(norm, length)], [length], {averages[one]: xp.lerp(averages[one], one, 0.1) for one in names})
    graph.adam_steps.append(adam.step(gradients, number, 1e-2, gradient_scale=nn.clipping_scale(length, 0.5)))
    for companions in (adam.first_moments, adam.second_moments, averages):
        names |= {companion: names[weight] for weight, companion in companions.items()}

    backend = CpuBackend(names, names if with_towers else None, threads)
    for tower in towers.values():
        for weight in tower.variables().values():
            backend.write(weight, weight.initial(rng))
    program = backend.compile(graph)
    for step in range(3):
        x.source[:], number.source[...] = rng.standard_normal(x.shape), step + 1
        backend.threads.wake()
        assert program() == 0
    values = [norm, *map(backend.read, names)]
    return hashlib.sha256(b"".join(one.tobytes() for one in values)).hexdigest(), program


if __name__ == "__main__":
    print(HAS_AVX512, *(trained(rows)[0] for rows in (1, 45, 128)))
