"""RLlib's own module for PPO, as a base for those that mask actions or otherwise change what it returns."""

from typing import Any

from gymnasium import spaces
from torch import nn

from covey.common.errors import ConfigError
from covey.compat.ray.rllib.models.model_v2 import flat_rows
from covey.compat.ray.rllib.models.networks import dense, head
from covey.compat.ray.rllib.models.rl_module import Batch, TorchRLModule, ValueFunctionAPI
from covey.compat.ray.rllib.policy.sample_batch import Columns


class _Encoder(nn.Module):
    def __init__(self, sizes: list[int], activation: Any, is_shared: bool) -> None:
        super().__init__()
        self.actor = nn.Sequential(*dense(sizes, activation))
        self.critic = None if is_shared else nn.Sequential(*dense(sizes, activation))

    def forward(self, batch: Batch) -> Batch:
        features = self.actor(rows := flat_rows(batch[Columns.OBS]).float())
        return {"encoder_out": {"actor": features, "critic": features if self.critic is None else self.critic(rows)}}


def _outputs_for(space: Any) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_outputs_for, space.values() if isinstance(space, spaces.Dict) else space))
    return int(spaces.flatdim(space)) * (2 if isinstance(space, spaces.Box) else 1)


class DefaultPPOTorchRLModule(TorchRLModule, ValueFunctionAPI):
    """An MLP on a flat Box, with RLlib's `encoder`, `pi` and `vf`."""

    def setup(self) -> None:
        config, observed = self.model_config, self.observation_space
        others = [name for name in ("use_lstm", "conv_filters", "free_log_std") if config.get(name)]
        if others or not (isinstance(observed, spaces.Box) and len(observed.shape) == 1):
            raise ConfigError(
                f"{type(self).__name__}'s base is an MLP on a flat Box; got {next(iter(others), observed)}. Subclass "
                "TorchRLModule, or leave the class out: the built-in network reads an action_mask itself."
            )
        sizes = [observed.shape[0], *config.get("fcnet_hiddens", (256, 256))]
        self.encoder = _Encoder(sizes, config.get("fcnet_activation", "tanh"), bool(config.get("vf_share_layers")))
        sizes = [sizes[-1], *(config.get("head_fcnet_hiddens") or config.get("post_fcnet_hiddens") or ())]
        self.pi, self.vf = (
            nn.Sequential(*dense(sizes, config.get("head_fcnet_activation", "relu")), head(sizes[-1], outputs))
            for outputs in (_outputs_for(self.action_space), 1)
        )

    def _forward(self, batch: Batch, **options: Any) -> Batch:
        return {Columns.ACTION_DIST_INPUTS: self.pi(self.encoder(batch)["encoder_out"]["actor"])}

    def _forward_train(self, batch: Batch, **options: Any) -> Batch:
        features = self.encoder(batch)["encoder_out"]
        return {Columns.ACTION_DIST_INPUTS: self.pi(features["actor"]), Columns.EMBEDDINGS: features["critic"]}

    def compute_values(self, batch: Batch, embeddings: Any = None) -> Any:
        return self.vf(self.encoder(batch)["encoder_out"]["critic"] if embeddings is None else embeddings).squeeze(-1)
