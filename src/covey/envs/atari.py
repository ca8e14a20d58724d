"""Ids such as ALE/Pong-v5 and PongNoFrameskip-v4 get the usual preprocessing, as they do in RLlib."""

import importlib
import importlib.util
import re
from typing import Any

from covey.common.errors import ConfigError
from covey.envs import registry

FRAMES = 4
# For ALE's vector env. Rewards are clipped and frames are stacked later, as they are for a single env.
AS_PREPROCESSED = {"frameskip": 4, "stack_num": 1, "reward_clipping": False, "use_fire_reset": False}
_OLDER_ID = re.compile(r"[A-Z][A-Za-z]+(-ram\w*)?-v[04]")  # as in Pong-v4 and PongNoFrameskip-v4


def is_game(env: Any) -> bool:
    """Whether `env` is one of ale-py's ids. A creator of your own is left as it is."""
    if not isinstance(env, str) or env in registry.creators:
        return False
    name = env.removeprefix("ale_py:")
    if name.startswith("ALE/") or not _OLDER_ID.fullmatch(name):
        return name.startswith("ALE/")
    import gymnasium

    if name not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")
    spec = gymnasium.registry.get(name)
    return str(spec.entry_point).startswith("ale_py") if spec else "NoFrameskip" in name


def is_atari(env: Any, config: Any) -> bool:
    """Whether `env` names a game that shows its screen."""
    return is_game(env) and config.get("obs_type", "ram" if "-ram" in env else "rgb") != "ram"


def require(module: str) -> None:
    if not importlib.util.find_spec(module):
        raise ConfigError("Atari games need two more packages: pip install ale-py opencv-python-headless")


def register_games() -> None:
    require("ale_py")
    importlib.import_module("ale_py")


def preprocessed(env: Any) -> Any:
    """Random no-ops at the start, the maximum of two frames in every four, and 84x84 grey pixels."""
    from gymnasium.wrappers import AtariPreprocessing

    return AtariPreprocessing(env, frame_skip=4 if env.spec.kwargs["frameskip"] == 1 else 1)
