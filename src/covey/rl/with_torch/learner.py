"""The learner for GPUs, images, memory and users' modules."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from covey.common.arrays import Array, Floats, Ints
from covey.common.errors import DivergenceError
from covey.rl import minibatches
from covey.rl.blueprint import Blueprint
from covey.rl.learner import Batch, Losses, UpdateSettings
from covey.rl.settings import ModelSettings
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import as_array, load_weights, new_model, weights_of
from covey.rl.with_torch.inputs import Unpacker
from covey.rl.with_torch.loss import Targets, distribution, ppo_loss
from covey.store.state import State

FORWARD_WORDS = 2**20  # of input at a time, where no gradient is needed
_MOMENTS = {"adam_first": "exp_avg", "adam_second": "exp_avg_sq"}


class _Evaluated(NamedTuple):
    source: Floats
    rows: Tensor
    heads: Tensor
    values: Tensor


class TorchLearner:
    """A batch moves to the device once, and nothing is read back until the update's end."""

    def __init__(self, blueprint: Blueprint, model: ModelSettings, device: Device, rng: np.random.Generator) -> None:
        self._blueprint, self._device, self._unpack = blueprint, device, Unpacker(blueprint)
        self._longest = model.max_seq_len if blueprint.design and blueprint.layout.states else None
        start = None if blueprint.design else blueprint.network.named(blueprint.network.initial(model.initializer, rng))
        self._seed, self._steps = int(rng.integers(2**62)), 0
        device.limit_memory()
        self._model = new_model(blueprint, device, self._seed, model.initializer)
        self._trained = {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}
        self._adam = torch.optim.Adam(self._trained.values(), fused=True)
        self._evaluated: _Evaluated | None = None
        if start:
            self.set_weights(start)

    def _on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device.name)

    @torch.no_grad()
    def _evaluate(self, observations: Floats) -> _Evaluated:
        """One pass gives both the critic's values and the old policy, so it is kept for the update."""
        if not (self._evaluated and self._evaluated.source is observations):
            rows, at_a_time = self._on_device(observations), max(32, FORWARD_WORDS // observations.shape[1])
            heads, values, _ = zip(*(self._model(self._unpack(part)) for part in rows.split(at_a_time)), strict=True)
            self._evaluated = _Evaluated(observations, rows, torch.cat(heads), torch.cat(values))
        return self._evaluated

    def values(self, observations: Floats) -> Floats:
        if not len(observations):
            return np.zeros(0, np.float32)
        with self._device.in_use():
            return as_array(self._evaluate(observations).values)

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        before = self.save()
        self._adam.param_groups[0].update(lr=settings.learning_rate, eps=settings.adam_epsilon)
        with self._device.in_use(), self._device.seeded(self._seed + self._steps):
            try:
                statistics = as_array(self._train(batch, orders, settings))
            finally:
                self._model.eval()
                self._evaluated = None
        self._steps += len(statistics)
        if culprit := self._culprit(statistics):
            self.load(before)
            raise DivergenceError(culprit)
        return Losses(*statistics.mean(axis=0, dtype=np.float64).tolist())

    def _targets(self, batch: Batch, heads: Tensor) -> Targets:
        shape, choices = self._blueprint.actions, len(self._blueprint.actions.choices)
        picks = np.zeros((len(batch.actions), sum(shape.choices)), np.float32)
        np.put_along_axis(picks, (batch.actions[:, :choices] + np.cumsum([0, *shape.choices])[:-1]).astype(int), 1, 1)
        arrays = batch.masks, picks, batch.actions[:, choices:], batch.advantages[:, None], batch.value_targets[:, None]
        masks, picked, amounts, advantages, values = map(self._on_device, arrays)
        old = distribution(heads, masks, shape, self._blueprint.log_std_clip)
        return Targets(masks, picked, amounts, *old, advantages, values)

    def _minibatches(self, batch: Batch, orders: Ints, size: int) -> list[tuple[Tensor, Tensor, int]]:
        if self._longest:
            lengths = minibatches.sequence_lengths(batch.endings, self._longest)
            planned = [part for order in orders for part in minibatches.of_sequences(order, size, lengths)]
        else:
            planned = [part for order in orders for part in minibatches.of_rows(order, size)]
        indices = [array for part in planned for array in (part.rows, part.real)]
        moved = self._on_device(np.concatenate(indices)).split([len(array) for array in indices])
        return list(zip(moved[::2], moved[1::2], (part.steps for part in planned), strict=True))

    def _train(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Tensor:
        """A row of statistics for each minibatch."""
        blueprint, weights, evaluated = (
            self._blueprint,
            list(self._trained.values()),
            self._evaluate(batch.observations),
        )
        columns = self._targets(batch, evaluated.heads)
        table, widths = torch.cat(columns, dim=1), [column.shape[1] for column in columns]
        statistics, norms = [], []
        self._model.train()
        for rows, real, steps in self._minibatches(batch, orders, settings.minibatch_size):
            heads, values, _ = self._model(self._unpack(evaluated.rows.index_select(0, rows), steps))
            if len(real):
                heads, values, rows = (tensor.index_select(0, real) for tensor in (heads, values, rows))
            targets = Targets(*table.index_select(0, rows).split(widths, dim=1))
            new = distribution(heads, targets.masks, blueprint.actions, blueprint.log_std_clip)
            loss, measured = ppo_loss(new, values, targets, settings)
            loss.backward()
            norm = torch.nn.utils.get_total_norm([w.grad for w in weights if w.grad is not None], foreach=True)
            if settings.grad_clip < math.inf:
                torch.nn.utils.clip_grads_with_norm_(weights, settings.grad_clip, norm, foreach=True)
            self._adam.step()
            for weight in weights:
                weight.grad = None
            statistics.append(measured)
            norms.append(norm)
        return torch.column_stack([torch.stack(statistics), torch.stack(norms)])

    def _culprit(self, statistics: Array) -> str:
        for done, row in enumerate(statistics if not np.isfinite(statistics).all() else ()):
            losses = Losses(*row)
            for culprit, amount in (
                ("the policy loss", losses.policy + losses.kl + losses.entropy),
                ("the value loss", losses.value_unclipped),
                ("the gradient", losses.gradient_norm),
            ):
                if not np.isfinite(amount):
                    return f"{culprit} stopped being finite after {done} minibatches"
        is_finite = torch.stack([weight.isfinite().all() for weight in self._trained.values()]).all()
        return "" if is_finite else f"a weight stopped being finite after {len(statistics)} minibatches"

    def acting_parameters(self) -> Floats | dict[str, Array]:
        if self._blueprint.design:
            return self.get_weights()
        return self._blueprint.network.flat(self.get_weights())[: self._blueprint.network.policy_size]

    def get_weights(self) -> dict[str, Floats]:
        return weights_of(self._model)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        load_weights(self._model, weights)
        self._evaluated = None

    def save(self) -> State:
        def moments(key: str) -> dict[str, Array]:
            found = ((name, weight, self._adam.state.get(weight)) for name, weight in self._trained.items())
            return {name: as_array(state[key] if state else torch.zeros_like(weight)) for name, weight, state in found}

        return {
            "weights": self.get_weights(),
            **{ours: moments(key) for ours, key in _MOMENTS.items()},
            "adam_steps": self._steps,
        }

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        self._steps = state["adam_steps"]
        for name, weight in self._trained.items():
            own = self._adam.state[weight] = {"step": torch.tensor(float(self._steps), device=weight.device)}
            for ours, key in _MOMENTS.items():
                own[key] = torch.zeros_like(weight)  # in the weight's own memory layout, which fused Adam relies on
                if name in state[ours]:  # else it was frozen until now
                    own[key].copy_(torch.tensor(state[ours][name]))
