"""The learner for GPUs, images, memory and users' modules."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from covey.common.arrays import Array, Floats, Ints
from covey.common.errors import DivergenceError
from covey.common.notices import notify
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient import minibatches
from covey.rl.policy_gradient.learner import Batch, Losses, UpdateSettings
from covey.rl.policy_gradient.torch_loss import (
    Targets,
    distribution,
    log_probability,
    own_terms,
    policy_terms,
    total_loss,
)
from covey.rl.policy_gradient.torch_value_head import ValueHead, find_value_head
from covey.rl.settings import ModelSettings
from covey.rl.with_torch.custom import own_distribution
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import as_array, load_weights, new_model, weights_of
from covey.rl.with_torch.inputs import Outputs, Unpacker
from covey.rl.with_torch.optimiser import load_moments, saved_moments
from covey.store.state import State

FORWARD_WORDS = 2**20  # of input at a time, where no gradient is needed
LARGEST_UNSCALED_UNIT = 64  # values of about this size are still within reach of a head that takes unscaled steps


class _Evaluated(NamedTuple):
    source: Floats
    rows: Tensor
    heads: Tensor
    values: Tensor


class TorchLearner:
    """A batch moves to the device once, and nothing is read back until the update's end."""

    def __init__(
        self, description: PolicyDescription, model: ModelSettings, device: Device, rng: np.random.Generator
    ) -> None:
        self._description, self._device, self._unpack = description, device, Unpacker(description)
        self._longest = model.max_seq_len if description.layout.states else None
        start = (
            description.network.named(description.network.initial(model.initializer, rng))
            if description.is_mlp
            else None
        )
        self._seed, self._steps = int(rng.integers(2**62)), 0
        device.limit_memory()
        self._model = new_model(description, device, self._seed, model.initializer)
        self._trained = {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}
        self._adam = torch.optim.Adam(self._trained.values(), fused=True)
        self._evaluated: _Evaluated | None = None
        self._value_heads: list[ValueHead | None] = []  # empty until it has been looked for
        self.own_distribution = own_distribution(self._model)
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

    def outputs_and_values(self, observations: Floats) -> tuple[Floats, Floats]:
        with self._device.in_use():
            evaluated = self._evaluate(observations)
            return as_array(evaluated.heads), as_array(evaluated.values)

    def _value_head(self, observations: Floats) -> ValueHead | None:
        if not self._value_heads:
            self._value_heads.append(self._find_value_head(observations))
        return self._value_heads[0]

    def _find_value_head(self, observations: Floats) -> ValueHead | None:
        if not self._description.body.is_custom or self._description.state_size:
            return ValueHead(cast(nn.Linear, self._model.get_submodule("value.head")), 0)

        def forward() -> Outputs:
            with self._device.seeded(0):
                return cast(Outputs, self._model(self._unpack(rows)))

        weights = self.get_weights()  # a forward pass may change buffers, and a resumed run would then differ
        with self._device.in_use():
            rows = self._on_device(observations[:2].copy())
            head = find_value_head(self._model, forward)
            load_weights(self._model, weights)
        return head

    def clear_value_head(self, observations: Floats) -> None:
        if head := self._value_head(observations):
            head.multiply(0.0)
            self._evaluated = None

    def _in_value_unit(self, batch: Batch, unit: float) -> contextlib.AbstractContextManager[None]:
        if unit == 1:
            return contextlib.nullcontext()
        head = self._value_head(batch.observations)
        if head:
            return head.measured_in(unit)
        if unit > LARGEST_UNSCALED_UNIT:
            notify(
                f"Returns vary by about {unit:g}, but normalize_values cannot scale the critic's steps to that: the "
                "model's value does not come straight from a trainable nn.Linear. End it with one, or set "
                "normalize_rewards=True.",
                topic="value head",
            )
        return contextlib.nullcontext()

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        before, in_value_unit = self.save(), self._in_value_unit(batch, settings.value_unit)
        self._adam.param_groups[0].update(lr=settings.learning_rate, eps=settings.adam_epsilon)
        with self._device.in_use(), self._device.seeded(self._seed + self._steps), in_value_unit:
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

    def _targets(self, batch: Batch, heads: Tensor, has_ratio: bool) -> Targets:
        def offsets(old: Tensor) -> Tensor:
            if batch.references is not None:
                return old - self._on_device(batch.references.astype(np.float32))[:, None]
            return old[:, :0] if has_ratio else old

        if batch.old_outputs is not None:
            heads = self._on_device(batch.old_outputs)
        shape, choices = self._description.actions, len(self._description.actions.choices)
        picks = np.zeros((len(batch.actions), sum(shape.choices)), np.float32)
        np.put_along_axis(picks, (batch.actions[:, :choices] + np.cumsum([0, *shape.choices])[:-1]).astype(int), 1, 1)
        arrays = batch.masks, picks, batch.actions[:, choices:], batch.advantages[:, None], batch.value_targets[:, None]
        masks, picked, amounts, advantages, values = map(self._on_device, arrays)
        if self.own_distribution:
            rows, nothing = self._on_device(batch.actions), heads[:, :0]
            with torch.no_grad():
                logs = self.own_distribution(heads).log_prob(rows)[:, None]
            return Targets(nothing, nothing, rows, logs, heads, nothing, advantages, values, offsets(logs))
        old = distribution(heads, masks, shape, self._description.head.log_std_range[1])
        logs = log_probability(old, picked, amounts)[:, None]
        return Targets(masks, picked, amounts, *old, advantages, values, offsets(logs))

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
        description, weights, evaluated = (
            self._description,
            list(self._trained.values()),
            self._evaluate(batch.observations),
        )
        columns = self._targets(batch, evaluated.heads, settings.clip is not None)
        table, widths = torch.cat(columns, dim=1), [column.shape[1] for column in columns]
        statistics, norms = [], []
        self._model.train()
        for rows, real, steps in self._minibatches(batch, orders, settings.minibatch_size):
            heads, values, _ = self._model(self._unpack(evaluated.rows.index_select(0, rows), steps))
            if len(real):
                heads, values, rows = (tensor.index_select(0, real) for tensor in (heads, values, rows))
            targets = Targets(*table.index_select(0, rows).split(widths, dim=1))
            if self.own_distribution:
                terms = own_terms(self.own_distribution, heads, targets)
            else:
                new = distribution(heads, targets.masks, description.actions, description.head.log_std_range[1])
                terms = policy_terms(new, targets)
            loss, measured = total_loss(terms, values, targets, settings)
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

    def acting_parameters(self) -> Any:
        return self._description.acting_parameters(self.get_weights())

    def get_weights(self) -> dict[str, Floats]:
        return weights_of(self._model)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        load_weights(self._model, weights)
        self._evaluated = None

    def save(self) -> State:
        return {"weights": self.get_weights(), **saved_moments(self._adam, self._trained), "adam_steps": self._steps}

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        self._steps = state["adam_steps"]
        load_moments(self._adam, self._trained, state, self._steps)
