"""The learner for MLPs on a CPU. It needs no framework: a whole update is one call of compiled code."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Floats, Ints
from covey.common.errors import DivergenceError
from covey.rl.blueprint import Blueprint
from covey.rl.learner import Batch, Losses, UpdateSettings
from covey.rl.network import CHUNK_ROWS, STRIDE, UNITS, aligned_zeros
from covey.store.state import State


class NativeLearner:
    """Kernels are imported by the methods that use them, so holding weights does not load Numba."""

    def __init__(self, blueprint: Blueprint, parameters: Floats) -> None:
        self._network, self._log_std_clip = blueprint.network, float(blueprint.log_std_clip)
        self._choices = np.array(blueprint.actions.choices, np.int64)
        self._parameters, self._steps = parameters, 0
        self._first_moment, self._second_moment = aligned_zeros(len(parameters)), aligned_zeros(len(parameters))

    @functools.cached_property
    def _buffers(self) -> tuple[Any, ...]:
        from covey.rl.kernels.adam import NORM_LANES

        network = self._network
        strides = network.policy_layers[:, STRIDE].tolist()
        sizes = (CHUNK_ROWS * network.inputs, network.activations_size, network.activations_size, network.size)
        scratch = aligned_zeros(max(strides) * max(strides[1:], default=0) + NORM_LANES)
        constants = aligned_zeros(max(strides) + 1)
        constants[-1] = 1
        return *map(aligned_zeros, sizes), scratch, np.zeros((2, network.actions.outputs)), constants

    def _head(self, layers: Ints, observations: Floats) -> Floats:
        from covey.rl.kernels.update import predict

        heads = np.empty((len(observations), layers[-1, UNITS]), np.float32)
        predict(layers, self._parameters, observations.ravel(), self._buffers[1], heads)
        return heads

    def values(self, observations: Floats) -> Floats:
        network = self._network
        layers = network.value_layers if len(network.value_layers) else network.policy_layers
        return np.ascontiguousarray(self._head(layers, observations)[:, -1])

    def update(self, batch: Batch, orders: Ints, settings: UpdateSettings) -> Losses:
        from covey.rl.kernels import loss, update

        network = self._network
        old = np.empty((len(batch.actions), 2, network.actions.outputs))
        heads = self._head(network.policy_layers, batch.observations)
        update.distributions(heads, batch.masks, self._choices, self._log_std_clip, old)
        slots, sums = np.empty(loss.SETTINGS), np.zeros(loss.STATISTICS)
        slots[[loss.CLIP, loss.VF_CLIP, loss.LOG_STD_CLIP]] = settings.clip, settings.vf_clip, self._log_std_clip
        slots[[loss.VF_WEIGHT, loss.ENTROPY_WEIGHT]] = settings.vf_weight, settings.entropy_weight
        slots[[loss.KL_WEIGHT, loss.GRAD_CLIP]] = settings.kl_weight, settings.grad_clip
        slots[[loss.LEARNING_RATE, loss.ADAM_EPSILON]] = settings.learning_rate, settings.adam_epsilon
        steps_before = self._steps
        self._steps, status = update.train_epochs(
            (network.policy_layers, network.value_layers, self._choices, network.free_units),
            (self._parameters, self._first_moment, self._second_moment),
            self._steps,
            (batch.observations, batch.masks, batch.actions, old, batch.advantages, batch.value_targets),
            orders,
            settings.minibatch_size,
            settings.standardise_minibatches,
            slots,
            self._buffers,
            sums,
        )
        steps = self._steps - steps_before
        if status != update.FINITE or not np.isfinite(self._parameters).all():
            del self._buffers  # NaN may have reached their padding
            culprit = {
                update.POLICY_NOT_FINITE: "the policy loss",
                update.VALUE_NOT_FINITE: "the value loss",
                update.GRADIENT_NOT_FINITE: "the gradient",
            }.get(status, "a weight")
            raise DivergenceError(f"{culprit} stopped being finite after {steps} minibatches")
        return Losses(*(sums / steps).tolist())  # its fields are in the order of the kernel's sums

    def acting_parameters(self) -> Floats:
        return self._parameters[: self._network.policy_size]

    def get_weights(self) -> dict[str, Floats]:
        return self._network.named(self._parameters)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        self._parameters = self._network.flat(weights)

    def save(self) -> State:
        named = self._network.named
        moments = {"adam_first": named(self._first_moment), "adam_second": named(self._second_moment)}
        return {"weights": self.get_weights(), **moments, "adam_steps": self._steps}

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        self._first_moment, self._second_moment = (self._network.flat(state[f"adam_{n}"]) for n in ("first", "second"))
        self._steps = state["adam_steps"]
