"""covey's actor on a node. It names the node's packages, and then houses the supervisor."""

import functools
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from covey.backends.cluster.inspection import Versions, version_reader

MOST_CALLS = 100_000  # each host process on the node has one open


@functools.cache
def _actor_class() -> Any:
    read_versions = version_reader()

    class NodeActor:
        """A nested class travels by value, so it also runs on a node that lacks covey."""

        _supervisor: Any = None

        async def versions(self) -> Versions:
            return read_versions()

        async def supervisor(self, method: str, *args: Any) -> Any:
            from covey.backends.cluster.supervisor import NodeSupervisor

            self._supervisor = self._supervisor or NodeSupervisor()
            return await getattr(self._supervisor, method)(*args)

    return ray.remote(num_cpus=0, max_concurrency=MOST_CALLS, enable_task_events=False)(NodeActor)


def open_node_actor(node: str) -> Any:
    """It reserves nothing, and ends with its last handle."""
    return _actor_class().options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
