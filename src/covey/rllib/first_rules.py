"""What the first release made of a config, where later ones make something else of it."""

import copy
from typing import Any

from covey.common.nested import Config, is_dict
from covey.common.notices import notify
from covey.envs import atari
from covey.rllib.core.rl_module.default_model_config import without_implied
from covey.rllib.options import SUPPORTED


def under_first_rules(config: Config, stored: Config) -> Config:
    """`config` with those choices written out. It may be a search space, and `stored` is how its run began."""
    config = dict(config)
    for name in [name for name in config if name in ("model", *SUPPORTED["training"]["model"])]:
        config[name] = _model(without_implied(config[name]), stored.get(name))
    if atari.is_game(env := config.get("env")) and "ALE/" not in str(env):
        config["atari_preprocessing"] = False
    return config


def _model(model: Any, stored: Any) -> Any:
    if not isinstance(model, dict):
        return model
    changes: Config = {}
    if model.get("post_fcnet_hiddens") and model.get("post_fcnet_activation", "auto") == "auto":
        changes["post_fcnet_activation"] = "relu"
    if is_dict(stored) and stored.get("vf_share_layers") is False and model.get("vf_share_layers") is True:
        notify("This run began with separate networks, as DefaultModelConfig gave them then. It goes on with those.")
        changes["vf_share_layers"] = False
    if changes:
        model = copy.copy(model)
        model.update(changes)
    return model
