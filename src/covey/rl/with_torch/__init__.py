"""The parts of networks that need torch, as far as algorithms share them. Importing this file loads no torch."""

import importlib.util

from covey.common.errors import ConfigError

INSTALL = "pip install torch (the extra covey[torch])"


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_torch(subject: str, otherwise: str = "") -> None:
    if not has_torch():
        raise ConfigError(f"{subject} needs torch, which is not installed. Run: {INSTALL}{otherwise}")
