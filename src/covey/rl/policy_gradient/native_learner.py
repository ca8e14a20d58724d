"""The learner for MLPs on a CPU. It needs no framework: all of an update is compiled code."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import DivergenceError
from covey.rl.kernels.layout import CHUNK_ROWS, INPUTS, UNITS, aligned_rows, aligned_zeros
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient.learner import Batch, Losses, UpdateSettings
from covey.rl.threads import Threads
from covey.store.state import State

FLOP_PER_WEIGHT = 6  # and row: a multiplication and an addition, forward and twice backward
STRETCH_FLOP = 1e9  # Python gets its turn, for Ctrl-C and to choose the threads, after about this much


def _distributions(
    description: PolicyDescription, outputs: Floats, masks: Floats, actions: Floats
) -> tuple[Doubles, Doubles]:
    """As the loss takes them, and the actions' log-probabilities."""
    from covey.rl.policy_gradient.kernels.update import distributions

    shape, clip = description.actions, float(description.head.log_std_range[1])
    found = np.empty((len(actions), 2, shape.outputs)), np.empty(len(actions))
    distributions(outputs, masks, actions, np.array(shape.choices, np.int64), clip, *found)
    return found


def log_probabilities(description: PolicyDescription, outputs: Floats, masks: Floats, actions: Floats) -> Doubles:
    """`outputs` may be either learner's."""
    return _distributions(description, outputs, masks, actions)[1]


class NativeLearner:
    """Kernels are imported by the methods that use them, so holding weights does not load Numba."""

    def __init__(self, description: PolicyDescription, parameters: Floats, threads: Threads | None = None) -> None:
        self._threads, self._description = threads or Threads(), description
        self._network, self._log_std_clip = description.network, float(description.head.log_std_range[1])
        self._outputs, self._free_units = description.actions.outputs, description.free_units
        self._policy_layers = self._network.tables["policy"]
        self._value_layers = self._network.tables.get("value", self._policy_layers[:0])  # none if they are shared
        self._choices = np.array(description.actions.choices, np.int64)
        self._parameters, self._acting, self._steps = parameters, parameters[self._network.spans["policy"]], 0
        self._first_moment, self._second_moment = aligned_zeros(len(parameters)), aligned_zeros(len(parameters))

    @functools.cached_property
    def _buffers(self) -> tuple[Any, ...]:
        network, inputs = self._network, max(tower.inputs for tower in self._network.towers.values())
        widest = max(CHUNK_ROWS * inputs, network.activations_size, network.scratch_size)
        work = aligned_rows(2 * 5, widest).reshape(2, 5, -1)
        return work, aligned_zeros(network.size), np.zeros((2, self._outputs)), network.constants()

    def _head(self, layers: Ints, observations: Floats) -> Floats:
        from covey.rl.policy_gradient.kernels.update import ACTIVATIONS, predict

        heads = np.empty((len(observations), layers[-1, UNITS]), np.float32)
        inputs = observations[:, : layers[0, INPUTS]].ravel()
        self._threads.wake()
        predict(self._threads.team, layers, self._parameters, inputs, self._buffers[0][0, ACTIVATIONS], heads)
        return heads

    def values(self, observations: Floats) -> Floats:
        layers = self._value_layers if len(self._value_layers) else self._policy_layers
        return np.ascontiguousarray(self._head(layers, observations)[:, -1])

    def outputs_and_values(self, observations: Floats) -> tuple[Floats, Floats]:
        heads = self._head(self._policy_layers, observations)
        return heads, self.values(observations) if len(self._value_layers) else heads[:, -1].copy()

    def _old(self, batch: Batch, settings: UpdateSettings) -> tuple[Doubles, Doubles]:
        if settings.clip is None:
            return np.empty((0, 2, self._outputs)), np.empty(0)
        heads = self._head(self._policy_layers, batch.observations) if batch.old_outputs is None else batch.old_outputs
        old, logs = _distributions(self._description, heads, batch.masks, batch.actions)
        return old, logs if batch.references is None else batch.references

    @functools.cached_property
    def _value_head(self) -> tuple[Floats, Floats]:
        views = self._network.views(self._parameters)
        return views["value.head.weight"], views["value.head.bias"]

    def _multiply_value_head(self, factor: float) -> None:
        with np.errstate(over="ignore"):  # the next update finds an infinite weight, and says so
            for weight in self._value_head:
                weight *= factor

    def clear_value_head(self, observations: Floats) -> None:
        self._multiply_value_head(0.0)

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        if settings.value_unit == 1:
            return self._update(batch, orders, settings)
        self._multiply_value_head(1 / settings.value_unit)
        try:
            return self._update(batch, orders, settings)
        finally:
            self._multiply_value_head(settings.value_unit)

    def _update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        """The kernels see values, targets and the value loss in `settings.value_unit`."""
        from covey.rl.kernels.jit import bound
        from covey.rl.policy_gradient.kernels import loss, update

        slots, sums = np.empty(loss.SETTINGS), np.zeros((3, 4 * loss.STATISTICS))  # rows share no cache line
        unit = settings.value_unit
        slots[[loss.IS_RATIO, loss.CLIP]] = settings.clip is not None, settings.clip or 0.0
        slots[[loss.VF_CLIP, loss.LOG_STD_CLIP]] = settings.vf_clip / unit**2, self._log_std_clip
        slots[[loss.VF_WEIGHT, loss.ENTROPY_WEIGHT]] = settings.vf_weight * unit**2, settings.entropy_weight
        slots[[loss.KL_WEIGHT, loss.GRAD_CLIP]] = settings.kl_weight, settings.grad_clip
        slots[[loss.LEARNING_RATE, loss.ADAM_EPSILON]] = settings.learning_rate, settings.adam_epsilon
        rows_seen = batch.observations, batch.masks, batch.actions, *self._old(batch, settings)
        train = bound(
            update.train,
            self._threads.team,
            (self._policy_layers, self._value_layers, self._choices, self._free_units),
            (self._parameters, self._first_moment, self._second_moment),
            (*rows_seen, batch.advantages, batch.value_targets / unit),
            settings.minibatch_size,
            settings.standardise_minibatches,
            slots,
            self._buffers,
            sums,
        )
        steps_before, status = self._steps, update.FINITE
        minibatch_flop = FLOP_PER_WEIGHT * self._network.size * settings.minibatch_size
        stretch = math.ceil(STRETCH_FLOP / minibatch_flop) * settings.minibatch_size
        for rows in (order[start : start + stretch] for order in orders for start in range(0, len(order), stretch)):
            with self._threads.timed(len(rows)):
                self._steps, status = train(rows, self._steps)
            if status != update.FINITE:
                break
        steps = self._steps - steps_before
        if status != update.FINITE or not np.isfinite(self._parameters).all():
            del self._buffers  # NaN may have reached their padding
            culprit = {
                update.POLICY_NOT_FINITE: "the policy loss",
                update.VALUE_NOT_FINITE: "the value loss",
                update.GRADIENT_NOT_FINITE: "the gradient",
            }.get(status, "a weight")
            raise DivergenceError(f"{culprit} stopped being finite after {steps} minibatches")
        means = sums[:2, : loss.STATISTICS].sum(axis=0) / steps
        means[loss.VF_LOSS] *= unit**2
        means[loss.VF_LOSS_UNCLIPPED] *= unit**2
        return Losses(*means.tolist())  # its fields are in the order of the kernel's sums

    def acting_parameters(self) -> Floats:
        return self._acting

    def get_weights(self) -> dict[str, Floats]:
        return self._network.named(self._parameters)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        self._parameters[:] = self._network.flat(weights)

    def save(self) -> State:
        named = self._network.named
        moments = {"adam_first": named(self._first_moment), "adam_second": named(self._second_moment)}
        return {"weights": self.get_weights(), **moments, "adam_steps": self._steps}

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        self._first_moment, self._second_moment = (self._network.flat(state[f"adam_{n}"]) for n in ("first", "second"))
        self._steps = state["adam_steps"]
