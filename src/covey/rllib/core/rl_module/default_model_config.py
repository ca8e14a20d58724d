"""The model options of RLlib's new API stack."""

from typing import Any


class DefaultModelConfig(dict[str, Any]):
    """Holds only what it is given, so PPO's own defaults stay as they are. Keys are checked where it is used."""
