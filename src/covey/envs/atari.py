"""Ids such as ALE/Pong-v5 and PongNoFrameskip-v4 get the usual preprocessing, as single envs and as vectors."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from covey.common.errors import ConfigError
from covey.envs import registry

FRAMES = 4
NO_FRAME_LIMIT = 2**31 - 1
_ONLY_FOR_SINGLE_ENVS = ("mode", "difficulty", "sound_obs", "render_mode", "max_episode_steps")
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


def frames_per_step(config: Mapping[str, Any]) -> Any:
    """As in RLlib, frameskip=1 says only that the emulator is not to skip frames. The preprocessing then does."""
    frameskip = config.get("frameskip", 1)
    return FRAMES if frameskip == 1 else frameskip


def summary(config: Mapping[str, Any]) -> str:
    """For the plan."""
    frames = f"84x84 grey frames, one in {frames_per_step(config)}."
    if config.get("episodic_life") or config.get("use_fire_reset"):
        return frames
    return f"{frames} Unlike in RLlib, a lost life ends no episode, and FIRE is not pressed at a reset"


def preprocessed(env: Any) -> Any:
    """Random no-ops at the start, the maximum of two frames in every four, and 84x84 grey pixels."""
    from gymnasium.wrappers import AtariPreprocessing

    return AtariPreprocessing(env, frame_skip=FRAMES if env.spec.kwargs["frameskip"] == 1 else 1)


def vector_keywords(registered: Mapping[str, Any], config: Mapping[str, Any], is_preprocessed: bool) -> dict[str, Any]:
    """The arguments that make ALE's vector env play what the single env would with this `config`."""
    keywords = {**registered, "reward_clipping": False}  # the score is the game's, and clip_rewards is for learning
    if is_preprocessed:  # frames are stacked later, as they are for a single env
        keywords |= {"stack_num": 1, "use_fire_reset": False, "maxpool": config.get("frameskip", 1) == 1}
    keywords |= config
    if is_preprocessed:
        keywords["frameskip"] = frames_per_step(config)
    if not keywords.get("max_num_frames_per_episode"):  # to the vector, 0 would mean 0
        keywords["max_num_frames_per_episode"] = NO_FRAME_LIMIT
    observed = keywords.pop("obs_type", None)
    if observed == "ram":
        raise _needs_single_envs("obs_type='ram'")
    if observed is not None and not is_preprocessed:
        keywords.setdefault("grayscale", observed == "grayscale")
    if not isinstance(keywords.get("frameskip", FRAMES), int):
        raise _needs_single_envs("a random frameskip")
    if keywords.get("max_episode_steps") == -1:
        del keywords["max_episode_steps"]
    for key in _ONLY_FOR_SINGLE_ENVS:
        value = keywords.pop(key, None)
        if value is not None and value is not False:
            raise _needs_single_envs(key)
    return keywords


def _needs_single_envs(what: str) -> ConfigError:
    advice = " To limit its episodes, set max_num_frames_per_episode." if what == "max_episode_steps" else ""
    return ConfigError(
        f"ALE's vector env does not offer {what}. Leave that out of env_config, or set vectorize=False.{advice}"
    )
