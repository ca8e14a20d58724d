"""Running one job in a process of its own, on a set number of CPUs. Linux only."""

import compileall
import contextlib
import functools
import io
import json
import os
import secrets
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import platformdirs
import psutil

JOBS = Path(__file__).parent / "jobs"
FIRST_RELEASE = "c23f271394cb"


@contextlib.contextmanager
def private_environment():
    """A throw-away home for results, with every contact that a Ray head makes to the outside switched off."""
    with tempfile.TemporaryDirectory(prefix="cb", dir="/tmp") as home:  # short, for the sake of Ray's socket paths
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # its presence skips the cloud metadata requests
        # Overrides of OpenBLAS's kernel would slow the peers, and the sgemm that covey is measured against.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "OPENBLAS_", "COVEY_STORAGE"))}
        yield inherited | {
            "HOME": home,
            "COVEY_CACHE_DIR": os.environ.get("COVEY_CACHE_DIR") or platformdirs.user_cache_dir("covey"),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: loopback only, and no route look-up
        }


@contextlib.contextmanager
def ray_cluster(python, nodes):
    """Of one CPU each, on loopback. Yields the variables with which a job joins it."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    command = [python, JOBS / "on_peers.py", "ray_cluster", str(nodes)]
    with (
        private_environment() as environ,
        subprocess.Popen(
            command, env=environ | token, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as head,
    ):
        try:
            address = next(line.split()[1] for line in head.stdout if line.startswith("address "))
            yield token | {"JOB_CLUSTER": address}
        finally:
            head.communicate()


def processor():
    facts = dict(map(str.strip, line.split(":", 1)) for line in Path("/proc/cpuinfo").read_text().splitlines() if line)
    width = "AVX-512" if "avx512f" in facts.get("flags", "") else "no AVX-512"
    return f"{facts.get('model name')}, family {facts.get('cpu family')}, model {facts.get('model')}, {width}"


@functools.cache
def released_source(release=FIRST_RELEASE):
    """The folder to import covey from, for a checkout or for a commit of the repository's history."""
    folder = Path(release).absolute()
    if not (folder / "src" / "covey").is_dir():
        folder = _extracted(release)
    compileall.compile_dir(folder / "src", quiet=1)
    return str(folder / "src")


def _extracted(release):
    """It is kept, so that its kernels are compiled only once."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--short=12", f"{release}^{{commit}}"]
    commit = subprocess.run(command, cwd=JOBS.parents[1], stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        raise SystemExit(f"{release} is neither a commit of this repository nor a folder with src/covey in it.")
    folder = Path(platformdirs.user_cache_dir("covey"), f"source-{commit}")
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=JOBS.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder


@contextlib.contextmanager
def busy_cpus(count):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        for cpu, loop in zip(sorted(os.sched_getaffinity(0)), loops, strict=False):
            os.sched_setaffinity(loop.pid, {cpu})
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def run(command, cpus, watch_memory=False, variables=None):
    """The job's own figures, with `wall` seconds and, if asked for, the peak PSS of its process tree."""
    allowed = sorted(os.sched_getaffinity(0))[:cpus]
    with private_environment() as environ, tempfile.TemporaryFile("w+") as output:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") if cpus == 1 else {}
        started = time.time()
        process = subprocess.Popen(
            [str(part) for part in command],
            env=environ | threads | (variables or {}) | {"JOB_STARTED": repr(started)},
            stdout=output,
            stderr=subprocess.STDOUT,
            preexec_fn=functools.partial(os.sched_setaffinity, 0, allowed),
        )
        peak = 0
        while watch_memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(process.pid)
                peak = max(
                    peak, sum(member.memory_full_info().pss for member in (root, *root.children(recursive=True)))
                )
            time.sleep(0.2)
        code, wall = process.wait(), time.time() - started
        output.seek(0)
        lines = output.read().splitlines()
    if code:
        raise SystemExit("\n".join([*lines[-30:], f"{' '.join(map(str, command))} failed"]))
    figures = next((json.loads(line) for line in reversed(lines) if line.startswith('{"')), {})
    return figures | {"wall": wall, "pss_megabytes": peak / 1e6}
