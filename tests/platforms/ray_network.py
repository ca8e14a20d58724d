"""A Ray cluster whose hosts each have their own network, processes, name and folders. It needs Linux and root.

A switch in one more namespace joins them, and has no way out.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import psutil
from support import TESTS

from covey.array.cpu.kernel_cache import cache_folder

HEAD = "10.77.0.1:6379"
OWN = "/dev/shm"  # another file system on each host
# `ray start` refuses a second node while Ray's outside contacts are switched off. Naming TPUs spares asking a cloud.
START_RAY = f"""
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
address, is_head = sys.argv[1], {HEAD!r}.startswith(sys.argv[1] + ":")
role = {{"gcs_server_port": 6379, "include_dashboard": False}} if is_head else {{"gcs_address": {HEAD!r}}}
shares = {{"num_cpus": int(not is_head), "resources": {{"TPU": 0}}, "object_store_memory": 10**9}}
Node(RayParams(node_ip_address=address, **role, **shares), head=is_head, shutdown_at_exit=False, spawn_reaper=False)
"""


def _run(*command):
    with Path("hosts.log").open("a") as log:
        done = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=120)
    assert done.returncode == 0, Path("hosts.log").read_text()


class Host:
    """Everything on it ends with its first process, and that ends with this one."""

    def __init__(self, name):
        spaces = "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.name, self._unshare = name, subprocess.Popen(["unshare", *spaces, "sh", "-c", "echo; cat; :"], **pipes)
        self._unshare.stdout.readline()
        self.pid = psutil.Process(self._unshare.pid).children()[0].pid
        folders = (f"{variable}={OWN}" for variable in ("HOME", "TMPDIR", "RAY_TMPDIR", "COVEY_CACHE_DIR"))
        self.enter = ["nsenter", "--all", "--target", str(self.pid), "env", *folders]
        self.run(f"hostname {name}; ip link set lo up; mount -t tmpfs own {OWN}")

    def run(self, script):
        _run(*self.enter, "sh", "-ec", script)

    def received_bytes(self):
        (line,) = [line for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines() if "eth0" in line]
        return int(line.split()[1])

    def power_off(self):
        self._unshare.kill()
        self._unshare.wait()


class Network:
    """The head has no CPUs, and runs the driver. Each node has one, and sees neither the tests nor their results."""

    def __init__(self):
        self._switch, self.hosts = Host("switch"), {}
        self._switch.run("ip link add switch type bridge; ip link set switch up")

    def add(self, name):
        """The first is the head."""
        host = self.hosts[name] = Host(name)
        address, in_switch = f"10.77.0.{len(self.hosts)}", ("nsenter", "--net", "--target", self._switch.pid)
        _run(*in_switch, "ip", "link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", host.pid)
        self.plug_in(name)
        host.run(f"ip address add {address}/24 dev eth0; ip link set eth0 up; ! ip route | grep default")
        # With that file, the head asks no cloud for metadata. A copy of the kernels spares compiling them.
        host.run(f"echo {{}} >{OWN}/ray_bootstrap_config.yaml; cp -a {shlex.quote(str(cache_folder()))} {OWN}")
        for hidden in (TESTS, Path.cwd()) if len(self.hosts) > 1 else ():
            host.run(f"mount -t tmpfs hidden {shlex.quote(str(hidden))}")
        _run(
            *host.enter, "env", "-u", "PYTHONPATH", "-u", "COVEY_STORAGE_PATH", sys.executable, "-c", START_RAY, address
        )

    def plug_in(self, name):
        self._switch.run(f"ip link set to-{name} master switch up")

    def cut_off(self, name):
        """Its packets are dropped, and nobody is told."""
        self._switch.run(f"ip link set to-{name} nomaster")

    def delay(self, name, milliseconds):
        """In each direction. Not every kernel has netem, so the link goes through VDE's wirefilter."""
        self._switch.run(f"""
            ip link add slow type bridge; ip link set slow up
            for tap in near far; do ip tuntap add $tap mode tap; ip link set $tap txqueuelen 10000 up; done
            ip link set near master slow; ip link set far master switch; ip link set to-{name} master slow
            vde_switch --daemon --hub --tap near --sock {OWN}/hub
            setsid -f sh -c 'sleep infinity | wirefilter -v {OWN}/hub:tap://far -d {milliseconds}'
        """)

    def close(self):
        for host in (*self.hosts.values(), self._switch):
            host.power_off()
