"""A look at an env's observations before launch, since they decide the learner."""

import contextlib
import time
from typing import Any

from covey.backends.protocol import Slot
from covey.common.errors import CoveyError
from covey.envs.source import EnvContext, EnvSource
from covey.envs.spaces import SpaceData
from covey.experiment.site import new_backend
from covey.rllib.spellings import is_same

MOST_ENVS, PATIENCE_SECONDS = 4, 15.0
_SCREEN: SpaceData = {"kind": "Box", "shape": [84, 84], "dtype": "uint8", "low": 0, "high": 255}
_NO_IMAGE: SpaceData = {"kind": "Discrete", "n": 1, "start": 0}


class Preview:
    """Each env is made once, in a process of its own. Whatever goes wrong there is left for the trial to report."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, int], tuple[Any, SpaceData | None]] = {}

    def observation_space(self, source: EnvSource, num_workers: int, may_make: bool) -> tuple[SpaceData | None, bool]:
        """The space or one with the same images, if it is known. And whether it was seen under this env_config."""
        entry_point = str(source.spec.entry_point) if source.spec and not source.spec.additional_wrappers else ""
        if entry_point.startswith("gymnasium.envs.") and "car_racing" not in entry_point:
            return _NO_IMAGE, True
        if source.is_atari:
            return _SCREEN, True
        env = source.name, id(source.creator)  # two lambdas have one name
        if may_make and env not in self._seen and len(self._seen) < MOST_ENVS:
            context = EnvContext(source.config, min(1, num_workers), 0, num_workers)
            self._seen[env] = source.config, _look(source, context)
        config, space = self._seen.get(env, (None, None))
        return space, is_same(config, source.config)


class _Looker:
    def look(self, source: EnvSource, context: EnvContext) -> SpaceData:
        with contextlib.closing(source.make(context)) as env:
            return env.observation_space

    def close(self) -> None:
        pass


def _look(source: EnvSource, context: EnvContext) -> Any:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with contextlib.closing(new_backend()) as backend, contextlib.suppress(CoveyError):
        host, is_asked = backend.host(_Looker, (), Slot(), lambda text: None), False
        while time.monotonic() < deadline:
            if reply := backend.wait(0.5):
                if is_asked or reply.failure:
                    return reply.value
                host.call("look", source, context)
                is_asked = True
    return None
