"""A real Ray cluster of several nodes, on loopback alone.

A keeper process owns the nodes. So they have a home and a folder of their own, see none of the tests' modules, and end
when the tests do.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from covey.array.cpu.kernel_cache import cache_folder

TOKEN = "a7c3e1b9d5f24068" * 4
# Without these, Ray looks up a route to a public server and posts usage reports. It reads them when it is imported.
SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": TOKEN,
}
assert "ray" not in sys.modules
os.environ.update(SWITCHES)
os.environ.pop("RAY_ADDRESS", None)

# Clusters share a test process: two that start at once may pick the same ports.
on_a_cluster = pytest.mark.xdist_group("ray")


class LoopbackCluster:
    """The head has no CPUs. Each of `nodes` holds options for `add`."""

    def __init__(self, *nodes):
        self.home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short: a socket's path has 107 bytes at most
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # with this, the head asks no cloud for metadata
        private = {"HOME": str(self.home), "RAY_TMPDIR": str(self.home), "COVEY_CACHE_DIR": str(cache_folder().parent)}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "COVEY"))}
        with (self.home / "keeper.log").open("w") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", __file__],
                cwd=self.home,
                env=inherited | private,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self._seen = set()
        self.address, self.head = self._answer()
        self.nodes = []
        for options in nodes:
            self.add(**options)

    def close(self):
        self._note_processes()
        self._keeper.stdin.close()
        self._keeper.stdout.close()
        for process in self._seen | {psutil.Process(self._keeper.pid)}:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._keeper.wait()
        shutil.rmtree(self.home, ignore_errors=True)

    def add(self, num_cpus=1, env=None, **options):
        """Its id joins `nodes`, and its processes find its position there in TEST_NODE."""
        variables = {"TEST_NODE": str(len(self.nodes))} | (env or {})
        self.nodes.append(self._ask("add", options | {"num_cpus": num_cpus}, variables))

    def kill(self, node):
        """As a power cut would: all its processes at once."""
        self._note_processes()
        daemons = [psutil.Process(pid) for pid in self._ask("pids", node) if psutil.pid_exists(pid)]
        for process in [*daemons, *(child for daemon in daemons for child in daemon.children(recursive=True))]:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _note_processes(self):
        self._seen.update(psutil.Process(self._keeper.pid).children(recursive=True))

    def _ask(self, *request):
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self._keeper.stdout.readline()
        assert line, (self.home / "keeper.log").read_text()
        return json.loads(line)


def held():
    """The actors and placement groups that are alive, by Ray's own tables."""
    import ray
    from ray._private.state import actors

    groups = [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
    return groups + [actor for actor in actors().values() if actor["State"] != "DEAD"]


def _keep():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    from unittest.mock import patch

    from ray.cluster_utils import Cluster

    def options(resources=None, **others):  # naming TPUs keeps Ray from asking a cloud about them
        return {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0} | (resources or {}), **others}

    cluster = Cluster(initialize_head=True, head_node_args=options(num_cpus=0, include_dashboard=False))
    nodes = {cluster.head_node.node_id: cluster.head_node}
    print(json.dumps([cluster.address, cluster.head_node.node_id]), file=answers)
    try:
        for verb, *arguments in map(json.loads, sys.stdin):
            if verb == "add":
                with patch.dict(os.environ, arguments[1]):
                    node = cluster.add_node(**options(**arguments[0]))
                nodes[node.node_id], answer = node, node.node_id
            else:
                answer = [one.process.pid for kind in nodes[arguments[0]].all_processes.values() for one in kind]
            print(json.dumps(answer), file=answers)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _keep()
