"""Machine detection and the planner, on described machines."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import python, write

from covey import ResourceError
from covey.placement.demand import Demand
from covey.placement.feasibility import require_feasible
from covey.placement.machine import Machine, detect_machine, visible_gpus
from covey.placement.planner import admit, waiting_for

GIB = 2**30
V1, V2 = "4:cpu,cpuacct:/job/step\n3:memory:/job", "0::/job/step"


@pytest.mark.parametrize(
    ("cgroup", "files", "environ", "cpus", "named"),
    [
        (V2, {"job/step/cpu.max": "max 100000"}, {}, 64, ""),
        (V2, {"job/step/cpu.max": "400000 100000"}, {}, 4, "cgroup quota of 4"),
        (V2, {"job/step/cpu.max": "800000 100000", "job/cpu.max": "250000 100000"}, {}, 2, "cgroup quota of 2.5"),
        (V2, {"cpu.max": "50000 100000"}, {}, 1, "cgroup quota of 0.5"),
        (V1, {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}, {}, 3, "cgroup quota of 3"),
        (
            V1,
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            {"SLURM_CPUS_PER_TASK": "8"},
            8,
            "SLURM",
        ),
        (V2, {"job/cpu.max": "600000 100000"}, {"SLURM_CPUS_PER_TASK": "8"}, 6, "cgroup"),
    ],
)
def test_the_lowest_cpu_limit_counts_and_is_named(tmp_path, cgroup, files, environ, cpus, named):
    write("proc/self/cgroup", cgroup)
    for name, text in files.items():
        write(f"sys/fs/cgroup/{name}", text)
    machine = detect_machine(tmp_path, environ, host_cpus=64)
    assert machine.cpus == cpus
    assert named in str(machine)
    assert bool(machine.cpu_limit) == bool(named)


@pytest.mark.system
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity") or os.cpu_count() < 2, reason="needs CPUs to leave out")
def test_a_real_affinity_mask_counts():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    output = python("-c", f"{pin}; from covey.placement.machine import detect_machine; print(detect_machine())")
    assert output.startswith("1 CPU (of the host's")


def test_a_cgroups_memory_limit_counts_and_its_file_cache_is_free(tmp_path):
    write("proc/self/cgroup", V2)
    for name, text in {"max": "1000000", "current": "700000", "stat": "anon 5\ninactive_file 200000"}.items():
        write(f"sys/fs/cgroup/job/memory.{name}", text)
    assert detect_machine(tmp_path, {}).free_memory == 500_000


@pytest.mark.parametrize(
    ("variable", "devices"), [(None, "0123"), ("", ""), ("-1", ""), ("3, 1", "31"), ("1,9,2", "1"), ("0,0", "0")]
)
def test_the_users_visible_devices_are_respected(variable, devices):
    assert visible_gpus(
        [(n,) for n in "0123"], {} if variable is None else {"CUDA_VISIBLE_DEVICES": variable}
    ) == tuple(devices)


def test_cpus_go_to_trials_first_and_spare_ones_to_those_that_can_use_them():
    def shares(cpus, *useful):
        return [
            grant.cpus for grant in admit(Machine(cpus, 99 * GIB), [], [Demand(useful_cpus=u) for u in useful]).values()
        ]

    assert shares(2, 36, 36, 36, 36) == [1, 1]
    assert shares(12, 36, 36, 36, 36) == [3, 3, 3, 3]
    assert shares(12, 2, 36, 0) == [2, 9, 1]
    assert shares(64, 4) == [4]


def test_free_memory_bounds_how_many_run_but_never_blocks_the_first():
    demand = Demand(expected_memory=GIB // 2)
    machine = Machine(12, int(1.9 * GIB))
    grants = admit(machine, [], [demand] * 12)
    assert len(grants) == 3
    assert waiting_for(machine, grants.values(), demand) == "0.5 GiB of memory"
    assert len(admit(Machine(12, GIB // 10), [], [demand] * 12)) == 1


def test_fractions_share_a_device_and_never_span_two():
    machine = Machine(16, 99 * GIB, gpus=("4", "7"))
    grants = admit(machine, [], [Demand(gpus=gpus) for gpus in (0.5, 0.6, 0, 0.5, 0.6, 0.4)])
    assert {at: grant.devices for at, grant in grants.items()} == {0: ("4",), 1: ("7",), 2: (), 3: ("4",), 5: ("7",)}
    assert len(admit(Machine(16, 99 * GIB, gpus=("0",)), [], [Demand(gpus=0.1)] * 12)) == 10


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"cpu": 8}, r"needs 8 CPUs \(asked={'cpu': 8}\), but this machine has 4 CPUs"),
        ({"GPU": 2}, "needs 2 GPUs .* has 1 GPU. Ask for 1 at most"),
        ({"gpu": 1.5}, "cannot span devices"),
        ({"memory": 9 * GIB}, "needs 9.0 GiB of memory .* has 8.0 GiB"),
        ({"licence": 1}, r"has none.*covey.init\(resources={'licence': 1}\)"),
    ],
)
def test_hard_needs_are_refused_with_their_origin(resources, message):
    with pytest.raises(ResourceError, match=message):
        require_feasible(Machine(4, 8 * GIB, gpus=("0",)), Demand().with_explicit(resources, "asked"))


machines = st.builds(
    Machine,
    st.integers(1, 16),
    st.integers(1, 16).map(lambda n: n * GIB),
    st.integers(0, 3).map(lambda n: tuple(map(str, range(n)))),
    st.fixed_dictionaries({"seat": st.integers(0, 3)}),
)
demands = st.builds(
    Demand,
    st.sampled_from([0.1, 0.5, 1, 1, 2, 5]),
    st.sampled_from([0, 0, 0.25, 0.5, 0.7, 1, 2]),
    st.sampled_from([0, 0, GIB, 5 * GIB]),
    st.dictionaries(st.just("seat"), st.integers(0, 2)),
    st.integers(0, 40),
    st.sampled_from([GIB // 8, 3 * GIB, 40 * GIB]),
    st.sampled_from([0, GIB // 4]),
)


def is_feasible(machine, demand):
    try:
        require_feasible(machine, demand)
    except ResourceError:
        return False
    return True


@given(machines, st.lists(demands, max_size=25), st.randoms())
def test_the_planner_never_overcommits_and_never_leaves_a_trial_waiting_needlessly(machine, asked, order):
    waiting, running = [demand for demand in asked if is_feasible(machine, demand)], []
    while waiting or running:
        grants = admit(machine, [grant for _, grant in running], waiting)
        running += [(waiting[position], grant) for position, grant in grants.items()]
        waiting = [demand for position, demand in enumerate(waiting) if position not in grants]
        held = [grant for _, grant in running]
        assert held, "a feasible trial waits on an idle machine"
        assert sum(grant.cpus for grant in held) <= machine.cpus + 1e-6
        assert sum(demand.memory for demand, _ in running) <= machine.free_memory
        assert sum(grant.custom.get("seat", 0) for grant in held) <= machine.custom["seat"]
        for device in machine.gpus:
            assert sum(min(grant.gpus, 1) for grant in held if device in grant.devices) <= 1 + 1e-6
        for demand, grant in running:
            assert grant.cpus >= demand.cpus
            assert len(grant.devices) >= demand.gpus
        assert all(waiting_for(machine, held, demand) for demand in waiting)
        running.pop(order.randrange(len(running)))


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"max": 8000, "current": 7800, "stat": "anon 200\nactive_file 7000\ninactive_file 600"}, 7800),
        ({"max": "max", "high": 3000, "current": 1000, "stat": ""}, 2000),
        ({"max": 8000, "high": 3000, "current": 1000, "stat": "shmem 500"}, 2000),
    ],
)
def test_page_cache_in_use_is_free_and_a_soft_limit_counts(tmp_path, files, free):
    write("proc/self/cgroup", V2)
    for name, text in files.items():
        write(f"sys/fs/cgroup/job/memory.{name}", str(text))
    assert detect_machine(tmp_path, {}).free_memory == free


@pytest.mark.parametrize(
    ("variable", "devices"),
    [(None, ("MIG-0", "MIG-2", "1")), ("0", ("MIG-0", "MIG-2")), ("MIG-2", ("MIG-2",)), ("1", ("1",))],
)
def test_each_slice_of_a_divided_card_counts_as_a_gpu(variable, devices, tmp_path, monkeypatch):
    """The driver is imitated: the first card has two slices, and the second lacks the mode."""
    import pynvml

    def unless(is_missing, answer):
        if is_missing:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return answer

    for name, answer in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetMigMode": lambda card: unless(card == 1, [pynvml.NVML_DEVICE_MIG_ENABLE] * 2),
        "DeviceGetMaxMigDeviceCount": lambda card: 7,
        "DeviceGetMigDeviceHandleByIndex": lambda card, place: unless(place not in (0, 2), place),
        "DeviceGetUUID": lambda place: f"MIG-{place}",
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    assert detect_machine(tmp_path, {"CUDA_VISIBLE_DEVICES": variable} if variable else {}).gpus == devices
