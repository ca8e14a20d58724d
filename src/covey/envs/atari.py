"""Ids such as ALE/Pong-v5 get the usual preprocessing, as they do in RLlib."""

import importlib
import importlib.util
from typing import Any

from covey.common.errors import ConfigError

FRAMES = 4


def is_atari(env: Any, config: Any) -> bool:
    """Whether `env` names a game that shows its screen. A creator of your own is left as it is."""
    return isinstance(env, str) and env.removeprefix("ale_py:").startswith("ALE/") and config.get("obs_type") != "ram"


def register_games() -> None:
    if not all(map(importlib.util.find_spec, ("ale_py", "cv2"))):
        raise ConfigError("Atari games need two more packages: pip install ale-py opencv-python-headless")
    importlib.import_module("ale_py")


def preprocessed(env: Any) -> Any:
    """Random no-ops at the start, the maximum of two frames in every four, and 84x84 grey pixels."""
    from gymnasium.wrappers import AtariPreprocessing

    return AtariPreprocessing(env, frame_skip=4 if env.spec.kwargs["frameskip"] == 1 else 1)
