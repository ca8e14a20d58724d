"""A look at an env before launch, since the learner, the memory and the trials' turns depend on what it is like."""

import contextlib
import itertools
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from covey.backends.aside import Aside
from covey.backends.cluster import connection
from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.nested import is_same
from covey.common.wording import suggestion
from covey.envs.agents.adapter import AgentsEnv, Cast
from covey.envs.agents.pettingzoo import ModuleEnv
from covey.envs.probe import Findings, Probe, patience_after
from covey.envs.provenance import named_paths
from covey.envs.source import EnvContext, EnvSource
from covey.envs.spaces import SpaceData
from covey.envs.vector import VectorEnvAdapter
from covey.experiment.site import new_backend
from covey.placement.machine import is_local_mode
from covey.rl.sampling.copies import FIRST_PATIENCE_SECONDS, LONGEST_PATIENCE_SECONDS, tried_apart
from covey.rl.sampling.layout import probe_for
from covey.rl.settings import Settings
from covey.trials.info_search import InfoFindings, search_info

MOST_ENVS, MOST_FILES, PATIENCE_SECONDS = 4, 8, 15.0
_SCREEN: SpaceData = {"kind": "Box", "shape": [84, 84], "dtype": "uint8", "low": 0, "high": 255}
_NO_IMAGE: SpaceData = {"kind": "Discrete", "n": 1, "start": 0}
_JOYSTICK: SpaceData = {"kind": "Discrete", "n": 18, "start": 0}


class Seen(NamedTuple):
    observations: SpaceData | None = None
    actions: SpaceData | None = None
    is_own: bool = False  # whether they were seen under this env_config
    cast: Cast | None = None  # in the place of the spaces, where there are several agents
    is_vector: bool = False
    own_size: int = 0  # of a vector env that has as many envs as it likes
    findings: Findings | None = None  # of a user's env


class Preview:
    """Each env is looked at once, a user's in other processes. What goes wrong is left for the trial to report."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bool, object], tuple[Any, Seen | None]] = {}
        self._tried: set[tuple[str, ...]] = set()
        self._searched: list[tuple[object, InfoFindings]] = []

    def unseen_keys(self, source: EnvSource, mask_key: str | None, keys: tuple[str, ...]) -> tuple[str, ...]:
        """Those that the env's info is not known to have. Raises for one that it is known to lack."""
        asked = [source.name, source.as_agents, source.config, keys]
        found = next((found for earlier, found in self._searched if is_same(earlier, asked)), None)
        if found is None and len(self._searched) < MOST_ENVS:
            found = _ask("search_info", source, mask_key, keys) or InfoFindings(keys)
            self._searched.append((asked, found))
        if found is None:
            return keys
        found.require_all(source.name)
        return found.lacking

    def require_files(self, source: EnvSource, option: str) -> None:
        """A file that is not there may be one to write, so the env is asked. A cluster's nodes may have their own."""
        missing = tuple(name for name in named_paths(source.config) if not os.path.exists(os.path.expanduser(name)))  # noqa: PTH110, PTH111 (they never raise)
        if not missing or missing in self._tried or len(self._tried) >= MOST_FILES or connection.current:
            return
        self._tried.add(missing)
        error = _ask("error_of", source, EnvContext(source.config, 1, 0, 1)) or ""
        for name in (name for name in missing if Path(name).name in error):
            beside = [str(path) for path in itertools.islice(Path(name).parent.glob("*"), 1000)]
            raise ConfigError(
                f"{option} names {name!r}, which is not found from {Path.cwd()}.{suggestion(name, beside)} {error}"
            )

    def allows_one_instance(self, settings: Settings) -> bool:
        findings = self.spaces(settings.find_env(), settings, settings.isolate_workers is None, False).findings
        return bool(findings and findings.only_one)

    def spaces(self, source: EnvSource, settings: Settings, may_make: bool, needs_sizes: bool) -> Seen:
        """Without `needs_sizes`, any space with the same images may stand for the observations."""
        entry_point = str(source.spec.entry_point) if source.spec and not source.spec.additional_wrappers else ""
        is_gymnasiums = (
            entry_point.startswith(("gymnasium.envs.", "covey.examples.")) and "car_racing" not in entry_point
        )
        if is_gymnasiums and not (needs_sizes or source.as_agents):
            return Seen(_NO_IMAGE, None, True)
        if source.is_atari and not source.as_agents:
            return Seen(_SCREEN, None if source.config.get("continuous") else _JOYSTICK, True)
        creator = source.creator if isinstance(source.creator, ModuleEnv) else id(source.creator)
        env = source.name, source.as_agents, creator  # two lambdas have one name
        if may_make and env not in self._seen and len(self._seen) < MOST_ENVS:
            context, found = EnvContext(source.config, min(1, settings.num_workers), 0, settings.num_workers), None
            with contextlib.suppress(CoveyError):
                found = _Looker().look(source, context) if is_gymnasiums else _examined(probe_for(settings), context)
            self._seen[env] = source.config, found
        config, seen = self._seen.get(env, (None, None))
        return seen._replace(is_own=is_same(config, source.config)) if seen else Seen()


class _Looker:
    def look(self, source: EnvSource, context: EnvContext) -> Seen:
        with contextlib.closing(source.make(context)) as env:
            if isinstance(env, AgentsEnv):
                return Seen(cast=env.cast)
            seen = Seen(env.observation_space, env.action_space, is_vector=isinstance(env, VectorEnvAdapter))
            if isinstance(env, VectorEnvAdapter) and env.has_own_size:
                return seen._replace(own_size=env.size)
            return seen._replace(findings=Findings(0.0, is_compiled=True)) if env.is_compiled else seen

    def probe(self, probe: Probe) -> Findings:
        try:
            return probe.run(check_sharing=True)
        except EnvError as error:  # the look may have used up this process's only instance
            return Findings(0.0, conflict=str(error))

    def error_of(self, source: EnvSource, context: EnvContext) -> str:
        try:
            with contextlib.closing(source.make(context)) as env:
                env.reset(0)
        except Exception as error:
            return str(error)
        return ""

    def search_info(self, source: EnvSource, mask_key: str | None, keys: tuple[str, ...]) -> InfoFindings:
        return search_info(source, mask_key, keys)

    def close(self) -> None:
        pass


def _ask(method: str, *arguments: Any) -> Any:
    with contextlib.suppress(CoveyError), Aside(new_backend(), _Looker) as looker:
        return looker.ask(PATIENCE_SECONDS, method, *arguments)
    return None


def _examined(probe: Probe, context: EnvContext) -> Seen:
    with Aside(new_backend(), _Looker) as looker:
        started = time.monotonic()
        seen: Seen = looker.ask(FIRST_PATIENCE_SECONDS, "look", probe.source, context)
        if seen.findings:
            return seen
        if is_local_mode():  # the env is in the user's process then, where a step could stop at a breakpoint
            only_one = probe.why_no_second(patience_after(time.monotonic() - started))
            return seen._replace(findings=Findings(0.0, only_one=only_one))
        try:
            findings = looker.ask(LONGEST_PATIENCE_SECONDS, "probe", probe)
        except CoveyError:
            return seen
    return seen._replace(findings=tried_apart(probe, findings, new_backend, wants_threads=probe.num_envs > 1))
