"""What this process may use: CPUs, memory and GPUs, after every limit that applies."""

import collections
import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from covey.common.wording import counted, gibibytes


@dataclass(frozen=True)
class Machine:
    cpus: float
    free_memory: int
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them
    custom: Mapping[str, float] = field(default_factory=dict)
    cpu_limit: str = ""  # what holds `cpus` below the host's count, or set it
    node: str = ""  # its id, in a cluster
    name: str = ""
    taken: Mapping[str, float] = field(default_factory=dict)  # by other jobs: "cpu", "gpu", "memory" or custom

    autoscales = False
    left_out = ()

    @property
    def nodes(self) -> "tuple[Machine, ...]":
        return (self,)

    def __str__(self) -> str:
        parts = [
            counted(self.cpus, "CPU") + (f" ({self.cpu_limit})" if self.cpu_limit else ""),
            f"{gibibytes(self.free_memory)} of free memory",
            counted(len(self.gpus), "GPU") if self.gpus else "no GPU",
        ]
        return ", ".join(parts + [f"{amount:g} {name}" for name, amount in self.custom.items()])


@dataclass(frozen=True)
class Cluster:
    address: str
    nodes: tuple[Machine, ...]
    autoscales: bool = False
    left_out: tuple[str, ...] = ()  # why each of the other nodes cannot be used

    @property
    def total(self) -> Machine:
        custom: collections.Counter[str] = collections.Counter()
        for node in self.nodes:
            custom.update(node.custom)
        gpus = tuple(gpu for node in self.nodes for gpu in node.gpus)
        return Machine(sum(n.cpus for n in self.nodes), sum(n.free_memory for n in self.nodes), gpus, dict(custom))

    def __str__(self) -> str:
        return (
            f"{counted(len(self.nodes), 'node')} at {self.address}: {self.total}"
            f"{'; it autoscales' if self.autoscales else ''}"
        )


Capacity = Machine | Cluster


@dataclass(frozen=True)
class Overrides:
    """What `covey.init` was told, or a trial's share when this process runs one."""

    cpus: float | None = None
    gpus: int | None = None
    memory: int | None = None
    custom: Mapping[str, float] = field(default_factory=dict)
    origin: str = "set by covey.init"
    local_mode: bool = False


overrides: Overrides | None = None


def is_local_mode() -> bool:
    return overrides is not None and overrides.local_mode


def current_machine() -> Machine:
    machine, told = detect_machine(), overrides or Overrides()
    gpus = machine.gpus
    if told.gpus is not None:
        undetected = (str(index) for index in range(told.gpus + len(gpus)) if str(index) not in gpus)
        gpus = (*gpus, *undetected)[: told.gpus]
    machine = dataclasses.replace(
        machine, gpus=gpus, custom=told.custom, free_memory=told.memory or machine.free_memory
    )
    return machine if told.cpus is None else dataclasses.replace(machine, cpus=told.cpus, cpu_limit=told.origin)


def detect_machine(
    root: Path = Path("/"), environ: Mapping[str, str] = os.environ, host_cpus: int | None = None
) -> Machine:
    import psutil

    host_cpus = host_cpus or os.cpu_count() or 1
    limits: list[tuple[float, str]] = [(host_cpus, "")]
    limits += [(quota, f"a cgroup quota of {quota:g}") for quota in _cgroup_cpu_quotas(root)]
    if environ.get("SLURM_CPUS_PER_TASK", "").isdigit():
        limits.append((int(environ["SLURM_CPUS_PER_TASK"]), "SLURM_CPUS_PER_TASK"))
    if root == Path("/") and hasattr(psutil.Process, "cpu_affinity"):
        limits.append((len(psutil.Process().cpu_affinity()), "the affinity mask"))
    cpus, limit = min(limits, key=lambda pair: pair[0])
    return Machine(
        cpus=max(1, math.floor(cpus)),
        free_memory=min([psutil.virtual_memory().available, *_cgroup_free_memory(root)]),
        gpus=visible_gpus(_installed_gpus(), environ),
        cpu_limit=limit and f"of the host's {host_cpus}, limited by {limit}",
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroups and their ancestors, since a limit on any of them applies."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            relative = Path(group.lstrip("/"))
            yield from (mount / ancestor for ancestor in (relative, *relative.parents))


def _cgroup_cpu_quotas(root: Path) -> Iterator[float]:
    for folder in _cgroup_folders(root, "cpu"):
        words = _read(folder / "cpu.max").split() or [_read(folder / f"cpu.cfs_{of}_us") for of in ("quota", "period")]
        if len(words) == 2 and all(word.isdigit() for word in words):
            yield int(words[0]) / int(words[1])


def _cgroup_free_memory(root: Path) -> Iterator[int]:
    for folder in _cgroup_folders(root, "memory"):
        limits = [_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
        used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
        if used.isdigit():
            statistics = dict(line.split()[:2] for line in _read(folder / "memory.stat").splitlines())
            # The kernel gives up the page cache, however recently it was used, before it lets the group run out.
            cache = sum(
                int(statistics.get(f"total_{k}", statistics.get(k, 0))) for k in ("inactive_file", "active_file")
            )
            yield from (max(0, int(limit) - int(used) + cache) for limit in limits if limit.isdigit())


def _installed_gpus() -> list[tuple[str, ...]]:
    """For each card, the names of the devices that it offers: its number, or those of its MIG slices."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            return [_slices(index) or (str(index),) for index in range(pynvml.nvmlDeviceGetCount())]
        finally:
            pynvml.nvmlShutdown()
    return []


def _slices(index: int) -> tuple[str, ...]:
    import pynvml

    names = []
    with contextlib.suppress(pynvml.NVMLError):  # most cards have no such mode
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        if pynvml.nvmlDeviceGetMigMode(card)[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with contextlib.suppress(pynvml.NVMLError):  # an empty place
                    names.append(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, place)))
    return tuple(names)


def visible_gpus(cards: Sequence[tuple[str, ...]], environ: Mapping[str, str]) -> tuple[str, ...]:
    """CUDA's own rule: the list ends at the first entry that names no device."""
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return tuple(device for card in cards for device in card)
    visible: list[str] = []
    for entry in map(str.strip, environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if not (int(entry) < len(cards) if entry.isdigit() else cards and entry.startswith(("GPU-", "MIG-"))):
            break
        visible += cards[int(entry)] if entry.isdigit() else [entry]
    return tuple(dict.fromkeys(visible))
