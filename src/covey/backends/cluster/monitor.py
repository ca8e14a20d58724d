"""Watching the cluster from a thread: its nodes, their packages, and what other jobs hold."""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import ray
from ray._private import worker
from ray._private.state import available_resources_per_node  # one of Ray's DeveloperAPIs

from covey.backends.cluster import inspection, resources
from covey.backends.cluster.node_actor import open_node_actor
from covey.common.errors import ResourceError
from covey.placement.machine import Cluster, Machine

PERIOD_SECONDS = 0.5
FIRST_LOOK_SECONDS = 60.0  # for the nodes to name their packages; a runtime_env may have to be installed first
SILENCE_SECONDS = 15.0  # after which the head counts as lost
POST_SECONDS = 3.0  # an inspection's actor is kept so long for the first trials, which spares them starting one
MOST_LOSSES = 3  # in a row on a node that stays up


class ClusterMonitor:
    def __init__(self, address: str, autoscales: bool) -> None:
        self._cluster = Cluster(address, (), autoscales)
        self.groups: dict[str, Mapping[str, float]] = {}  # ours by id, with what they reserve
        self.names: dict[str, str] = {}
        self.differences: dict[str, str] = {}  # in packages, by node
        self._ours = inspection.version_reader()()
        self._inspections: dict[str, tuple[Any, Any]] = {}  # by node: the node actor, and its answer to come
        self._node_actors: dict[str, tuple[Any, float]] = {}  # with the time of the answer
        self._objections: dict[str, str] = {}  # by node, once inspected; empty if there is none
        self._losses: collections.Counter[str] = collections.Counter()
        self._wanted: Sequence[dict[str, float]] = ()
        self._requests: list[Any] = []
        self._lock, self._is_closed, self._is_complete = threading.Lock(), threading.Event(), threading.Event()
        self._heard_at, self._error = time.monotonic(), ""
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    @property
    def is_lost(self) -> bool:
        return time.monotonic() - self._heard_at > SILENCE_SECONDS

    def cluster(self) -> Cluster:
        """The same object until something changes."""
        if not self._is_complete.wait(FIRST_LOOK_SECONDS):
            self._is_complete.set()
        if self.is_lost:
            _drop_rays_excepthook()
            raise ResourceError(
                f"The cluster's head at {self._cluster.address} no longer answers{self._error}. Whatever was saved can "
                "be resumed, on a cluster or on this machine."
            )
        return self._cluster

    def ask_for(self, bundles: Sequence[dict[str, float]]) -> None:
        self._wanted = bundles

    def take_node_actor(self, node: str) -> Any:
        with self._lock:
            return self._node_actors.pop(node, (None,))[0]

    def doubt(self, node: str) -> None:
        """Ray takes up to a minute to declare a node dead, so one that lost a process must answer again first."""
        with self._lock:
            if self._objections.pop(node, None) is not None:
                self._losses[node] += 1
            others = tuple(other for other in self._cluster.nodes if other.node != node)
            self._cluster = Cluster(self._cluster.address, others, self._cluster.autoscales, self._cluster.left_out)

    def trust(self, node: str) -> None:
        self._losses.pop(node, None)

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join(0 if self.is_lost else 5)

    def _watch(self) -> None:
        while not self._is_closed.is_set():
            try:
                self._look()
                self._signal_demand(self._wanted)
                self._heard_at, self._error = time.monotonic(), ""
            except Exception as error:
                self._error = f" ({type(error).__name__}: {str(error)[:200]})"
            if pending := [answer for _, answer in self._inspections.values()]:
                with contextlib.suppress(Exception):
                    ray.wait(pending, num_returns=len(pending), timeout=PERIOD_SECONDS)
            self._is_closed.wait(0.02 if pending else PERIOD_SECONDS)
        self._node_actors, self._inspections = {}, {}
        with contextlib.suppress(Exception):
            self._signal_demand(())

    def _look(self) -> None:
        available = available_resources_per_node()
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and node["NodeID"] in available}
        self.names |= {node: f"{about['NodeManagerHostname']} ({node[:6]})" for node, about in alive.items()}
        useful = [node for node, about in alive.items() if about["Resources"].keys() & {"CPU", "GPU"}]
        self._inspect_newcomers(useful)
        with self._lock:
            verdicts = {node: self._objections.get(node) for node in useful}
            nodes = [self._machine(alive[node], available[node]) for node, found in verdicts.items() if found == ""]
            left_out = [f"Node {self.names[node]} is left out: {found}." for node, found in verdicts.items() if found]
            seen = Cluster(self._cluster.address, tuple(nodes), self._cluster.autoscales, tuple(left_out))
            self._cluster = self._cluster if seen == self._cluster else seen
        if None not in verdicts.values():
            self._is_complete.set()

    def _inspect_newcomers(self, nodes: list[str]) -> None:
        self._inspections = {node: self._inspections[node] for node in nodes if node in self._inspections}
        for node in nodes:
            if node not in self._objections and node not in self._inspections:
                node_actor = open_node_actor(node)
                self._inspections[node] = node_actor, node_actor.versions.remote()
        pending = [answer for _, answer in self._inspections.values()]
        done = set(ray.wait(pending, num_returns=len(pending), timeout=0)[0]) if pending else set()
        for node in [node for node, (_, answer) in self._inspections.items() if answer in done]:
            self._judge(node, *self._inspections.pop(node))
        with self._lock:
            self._node_actors = {
                node: kept for node, kept in self._node_actors.items() if time.monotonic() - kept[1] < POST_SECONDS
            }

    def _judge(self, node: str, node_actor: Any, answer: Any) -> None:
        try:
            theirs = ray.get(answer)
        except ray.exceptions.RayError as error:
            self._losses[node] += 1
            if self._losses[node] >= MOST_LOSSES or isinstance(error, ray.exceptions.RuntimeEnvSetupError):
                self._objections[node] = f"it cannot run a task: {str(error).strip()[-500:]}"
            return
        self._node_actors[node] = node_actor, time.monotonic()
        is_flaky = self._losses[node] >= MOST_LOSSES
        self.differences[node] = inspection.differences(self._ours, theirs)
        self._objections[node] = (
            "Ray's workers keep dying there" if is_flaky else inspection.objection(self._ours, theirs)
        )

    def _machine(self, about: Mapping[str, Any], available: Mapping[str, float]) -> Machine:
        """Our own groups show in the same reading as what they take, so they are never mistaken for another job's."""
        total, free, node = resources.amounts(about["Resources"]), resources.amounts(available), about["NodeID"]
        for key in available:
            for name, amount in resources.amounts(self.groups.get(key.removeprefix(resources.GROUP_MARK), {})).items():
                free[name] = free.get(name, 0) + amount
        taken = {name: used for name in total if (used := round(total[name] - free.get(name, 0), 4)) > 0}
        cpus, gpus, memory = (total.pop(name, 0) for name in ("cpu", "gpu", "memory"))
        devices = tuple(map(str, range(int(gpus))))
        return Machine(cpus, int(memory), devices, total, node=node, name=self.names[node], taken=taken)

    def _signal_demand(self, wanted: Sequence[dict[str, float]]) -> None:
        """An autoscaler answers placement groups that wait. One that gets its room hands it over to a trial."""
        missing, kept = list(wanted), []
        for group in self._requests:
            asked = self.groups[group.id.hex()]
            is_wanted = asked in missing
            if is_wanted:
                missing.remove(dict(asked))
            if is_wanted and not group.wait(0.01):
                kept.append(group)
            else:
                ray.util.remove_placement_group(group)
        self._requests = kept
        for bundle in missing:
            self._requests.append(ray.util.placement_group([bundle]))
            self.groups[self._requests[-1].id.hex()] = bundle


def _drop_rays_excepthook() -> None:
    """It reports an uncaught error to the head before showing it."""
    if sys.excepthook is worker.custom_excepthook:
        sys.excepthook = worker.normal_excepthook
