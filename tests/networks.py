"""One small config for each kind of network that is more than an MLP. Importing this needs no torch."""

import numpy as np
from gymnasium import spaces
from support import small
from toy_envs import Copy, Masked, SpotAndSwitch


class Allowing(Masked):
    """Its mask has a name that covey does not know, so the model must apply it."""

    action_space = spaces.Discrete(5)
    observation_space = spaces.Dict(allowed=spaces.Box(0, 1, (5,)), seen=Copy.observation_space)

    def observe(self):
        mask, seen = super().observe().values()
        return {"allowed": mask.astype(np.float32), "seen": seen}

    def reward(self, action):
        assert self.last["allowed"][action]
        return float(action == np.flatnonzero(self.last["allowed"])[-1])


_PPO = {"env": Copy, "train_batch_size": 64, "sgd_minibatch_size": 24, "lr": 1e-3}
_CONTINUOUS = {"env_config": {"continuous": True, "length": 7}}
# Priorities are off, since a rounding could change a draw.
_REPLAY = {"env": Copy, "prioritized_replay": False, "learning_starts": 20, "timesteps_per_iteration": 32}
_LSTM = {"use_lstm": True, "lstm_cell_size": 8, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
_SMALL_IMAGES = {"conv_filters": [[4, 4, 4], [6, 3, 2]], "post_fcnet_hiddens": [8]}


def _own(model, **config):
    return {"model": {"custom_model": model, "custom_model_config": config, "max_seq_len": 4}}


BUILT_IN = {
    "frames": ("PPO", _PPO | {"model": {"framestack": 3}}),
    "lstm": ("PPO", _PPO | _CONTINUOUS | {"model": _LSTM | {"max_seq_len": 4}}),
    "images": ("PPO", _PPO | {"env": SpotAndSwitch, "model": _SMALL_IMAGES}),
    "replayed gru": ("SAC", _REPLAY | _CONTINUOUS | {"model": _LSTM | {"memory_cell": "gru", "max_seq_len": 4}}),
    "replayed mingru": ("DDPG", _REPLAY | _CONTINUOUS | {"model": _LSTM | {"memory_cell": "mingru"}}),
    "c51": ("DQN", _REPLAY | {"num_atoms": 11}),
    "noisy": ("DQN", _REPLAY | {"noisy": True}),
}
READ = {
    "layer norm": ("PPO", _PPO | _own("toy_models.Layered", norm="LayerNorm")),
    "batch norm": ("PPO", _PPO | _own("toy_models.Layered", norm="BatchNorm1d")),
    "dropout": ("PPO", _PPO | _own("toy_models.Small", dropout=0.3)),
    "gru": ("PPO", _PPO | _CONTINUOUS | _own("toy_models.Gated")),
    "critic": ("SAC", _REPLAY | _CONTINUOUS | {"q_model_config": {"custom_model": "toy_models.Critic"}}),
    "model v2": ("PPO", _PPO | {"env": Allowing} | _own("toy_ray_models.Masking")),
    "rl module": ("PPO", _PPO),
}


def config_for(network, **options):
    algorithm, own = (BUILT_IN | READ)[network]
    if network == "rl module":
        from toy_ray_models import Module

        from covey.rllib.core.rl_module.rl_module import RLModuleSpec

        own = own | {"rl_module_spec": RLModuleSpec(Module, model_config={"width": 8})}
    return small(algorithm, **own).update_from_dict(options)
