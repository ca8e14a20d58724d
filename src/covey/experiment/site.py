"""Where experiments run: on this machine, or on the cluster that `covey.init` joined."""

import collections
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from covey.backends.cluster import code_bundle, connection, resources
from covey.backends.cluster.backend import RayBackend
from covey.backends.cluster.token import TICKET
from covey.backends.inline import InlineBackend
from covey.backends.local import LocalBackend
from covey.backends.protocol import Backend
from covey.common import inherited
from covey.common.errors import ResourceError
from covey.common.installed_ray import is_redirected, redirect_this_process
from covey.common.wording import counted, listed
from covey.envs import registry
from covey.experiment.file_sync import FileSyncBackend
from covey.placement.demand import Demand, amount_of
from covey.placement.machine import Capacity, current_machine, is_local_mode
from covey.store.names import default_storage

MOST_LISTED = 8


class Site(Protocol):
    def capacity(self) -> Capacity:
        """The same object until something changes. Raises once the site is lost."""

    def facts(self) -> dict[str, list[str]]:
        """Lines of the plan, by heading."""

    def ask_for(self, demands: Sequence[Demand]) -> None:
        """Say what waits, in case the site can grow."""

    def new_backend(self) -> Backend:
        """For trials."""


def _preamble() -> Callable[[], None]:
    return inherited.preamble(*[redirect_this_process] if is_redirected() else [], registry.snapshot())


def new_backend() -> Backend:
    """For whatever runs beside its caller. A trial on a node may also name other nodes in its slots."""
    if is_local_mode():
        return InlineBackend()
    return (RayBackend if TICKET in os.environ else LocalBackend)(_preamble())


def current_capacity() -> Capacity:
    return connection.current.monitor.cluster() if connection.current else current_machine()


def current_site(storage: Path) -> Site:
    return _ClusterSite(connection.current, storage) if connection.current else _ThisMachine()


class _ThisMachine:
    def __init__(self) -> None:
        self._machine = current_machine()

    def capacity(self) -> Capacity:
        return self._machine

    def facts(self) -> dict[str, list[str]]:
        return {"Machine": [str(self._machine)]}

    def ask_for(self, demands: Sequence[Demand]) -> None:
        pass

    def new_backend(self) -> Backend:
        return new_backend()


class _ClusterSite:
    def __init__(self, joined: connection.Connection, storage: Path) -> None:
        self._monitor, cluster = joined.monitor, joined.monitor.cluster()
        if not (cluster.nodes or cluster.autoscales):
            why = cluster.left_out[:3] or ["Add one that has CPUs, or pass autoscale=True if they come on demand."]
            raise ResourceError(" ".join([f"No node of the cluster at {cluster.address} can run trials.", *why]))
        self._code_bundle = None
        if joined.sends_code:
            self._code_bundle = code_bundle.pack([storage, default_storage()], joined.excludes)

    def capacity(self) -> Capacity:
        return self._monitor.cluster()

    def facts(self) -> dict[str, list[str]]:
        cluster, alike, notes = self._monitor.cluster(), collections.defaultdict(list), collections.defaultdict(list)
        for node in cluster.nodes:
            held = [amount_of(name, amount) for name, amount in node.taken.items()]
            alike[str(node) + (f"; other jobs hold {listed(held)}" if held else "")].append(node.name)
            notes[self._monitor.differences.get(node.node, "")].append(node.name)
        nodes = [f"{listed(names, most=3)}: {'each ' if names[1:] else ''}{text}" for text, names in alike.items()]
        nodes[MOST_LISTED:] = (
            [f"and {counted(len(nodes) - MOST_LISTED, 'other kind')}"] if len(nodes) > MOST_LISTED else []
        )
        warnings = [
            f"Packages differ on {listed(names, most=3)}: {text}. Results may differ there."
            for text, names in notes.items()
            if text
        ]
        sends = ["the working_dir of runtime_env"]
        if bundle := self._code_bundle:
            sends = [bundle.summary]
            if ignored := bundle.paths("ignored"):
                sends.append(f"not those that are ignored: {listed((path.name for path in ignored), most=6)}")
            if large := bundle.paths("large"):
                limit = code_bundle.LARGEST_FILE // 2**20
                warnings.append(f"Files over {limit} MiB are not sent: {listed(large, most=3)}.")
        return {"Cluster": [str(cluster)], "Nodes": nodes, "Sends": sends, "Note": warnings}

    def ask_for(self, demands: Sequence[Demand]) -> None:
        self._monitor.ask_for([resources.bundle(demand.needs.items()) for demand in demands])

    def new_backend(self) -> Backend:
        if bundle := self._code_bundle:
            return FileSyncBackend(RayBackend(_preamble(), bundle.archive, bundle.left_behind))
        return FileSyncBackend(RayBackend(_preamble()))
