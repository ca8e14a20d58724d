"""Fitting the outputs of a policy that needs torch."""

from collections.abc import Mapping

import torch

from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.rl.policy.description import PolicyDescription
from covey.rl.with_torch.custom import own_distribution
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import as_array, load_weights, new_model, weights_of
from covey.rl.with_torch.inputs import Unpacker


class TorchFitter:
    def __init__(self, description: PolicyDescription, weights: Mapping[str, Floats], device: Device) -> None:
        self._device, self._unpack, self._model = device, Unpacker(description), new_model(description, device)
        if own_distribution(self._model):
            raise ConfigError("warm_start cannot fit a distribution of yours. Start from a checkpoint of this network.")
        load_weights(self._model, weights)
        self._adam, self._steps = torch.optim.Adam([w for w in self._model.parameters() if w.requires_grad]), 0
        self._outputs = torch.zeros(0)

    def outputs(self, inputs: Floats, learns: bool) -> Floats:
        with self._device.in_use(), self._device.seeded(self._steps), torch.set_grad_enabled(learns):
            rows = torch.from_numpy(inputs).to(self._device.name)
            self._outputs = self._model.train(learns)(self._unpack(rows), False)[0]
            return as_array(self._outputs)

    def step(self, slopes: Floats, rate: float) -> None:
        self._adam.param_groups[0]["lr"], self._steps = rate, self._steps + 1
        with self._device.in_use():
            self._outputs.backward(torch.from_numpy(slopes).to(self._device.name))
            self._adam.step()
            self._adam.zero_grad()

    def get_weights(self) -> dict[str, Floats]:
        return weights_of(self._model)
