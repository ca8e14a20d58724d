"""Models as they are written for RLlib."""

import torch
from torch import nn

from covey.rllib.algorithms.ppo.torch.ppo_torch_rl_module import PPOTorchRLModule
from covey.rllib.core.columns import Columns
from covey.rllib.core.rl_module.apis import ValueFunctionAPI
from covey.rllib.core.rl_module.torch import TorchRLModule
from covey.rllib.models.torch.fcnet import FullyConnectedNetwork
from covey.rllib.models.torch.misc import SlimFC, normc_initializer
from covey.rllib.models.torch.recurrent_net import RecurrentNetwork
from covey.rllib.models.torch.torch_action_dist import TorchBeta
from covey.rllib.models.torch.torch_modelv2 import TorchModelV2
from covey.rllib.utils.torch_utils import FLOAT_MIN


class Plain(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=16):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.body = SlimFC(obs_space.shape[0], width, normc_initializer(), "tanh")
        self.head, self.value = SlimFC(width, num_outputs, normc_initializer(0.1)), SlimFC(width, 1)

    def forward(self, input_dict, state, seq_lens):
        self.features = self.body(input_dict["obs_flat"])
        return self.head(self.features), state

    def value_function(self):
        return self.value(self.features).squeeze(1)


class Masking(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.inner = FullyConnectedNetwork(
            obs_space.original_space["seen"], action_space, num_outputs, model_config, ""
        )

    def forward(self, input_dict, state, seq_lens):
        logits, _ = self.inner({"obs": input_dict["obs"]["seen"]})
        return logits + torch.clamp(torch.log(input_dict["obs"]["allowed"]), min=FLOAT_MIN), state

    def value_function(self):
        return self.inner.value_function()


class Remembering(RecurrentNetwork, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.cell = nn.GRU(obs_space.shape[0], 16, batch_first=True)
        self.head, self.value = nn.Linear(16, num_outputs), nn.Linear(16, 1)

    def get_initial_state(self):
        return [torch.full((16,), 0.5)]

    def forward_rnn(self, inputs, state, seq_lens):
        self.features, after = self.cell(inputs, state[0][None])
        return self.head(self.features), [after[0]]

    def value_function(self):
        return self.value(self.features).reshape(-1)


class UpperHalf(TorchBeta):
    def __init__(self, inputs, model):
        super().__init__(inputs, model, low=0.0, high=1.0)


class Module(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        inputs, width = self.observation_space.shape[0], self.model_config["width"]
        self.body = nn.Sequential(nn.Linear(inputs, width), nn.Tanh())
        self.head, self.value = nn.Linear(width, self.action_space.n), nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.head(self.body(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.body(batch[Columns.OBS])).squeeze(-1)


class MaskingModule(PPOTorchRLModule):
    def __init__(self, *, observation_space, **others):
        super().__init__(observation_space=observation_space["seen"], **others)

    def _masked(self, forward, batch):
        returned = forward({Columns.OBS: batch[Columns.OBS]["seen"]})
        returned[Columns.ACTION_DIST_INPUTS] = (
            returned[Columns.ACTION_DIST_INPUTS] + batch[Columns.OBS]["allowed"].log()
        )
        return returned

    def _forward(self, batch, **kwargs):
        return self._masked(super()._forward, batch)

    def _forward_train(self, batch, **kwargs):
        return self._masked(super()._forward_train, batch)

    def compute_values(self, batch, embeddings=None):
        return super().compute_values({Columns.OBS: batch[Columns.OBS]["seen"]}, embeddings)
