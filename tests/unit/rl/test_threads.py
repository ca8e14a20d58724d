"""A learner's threads: the bits do not depend on them, and their number follows what is fastest."""

import pytest
from support import same_bits, small, trained

import covey
from covey.array.cpu import threads
from covey.array.cpu.threads import SLICE_SECONDS, ThreadCount
from covey.placement.demand import Demand
from covey.placement.machine import Machine
from covey.placement.planner import Ledger

WIDE = {"fcnet_hiddens": [200, 72, 130]}
CASES = [
    ("PPO", {"model": WIDE, "train_batch_size": 300, "sgd_minibatch_size": 150, "grad_clip": 0.1}),
    ("PPO", {"env": "Pendulum-v1", "model": WIDE | {"vf_share_layers": True, "free_log_std": True}}),
    ("DQN", {"model": WIDE, "train_batch_size": 131}),
    ("SAC", {"model": WIDE}),
    ("TD3", {"actor_hiddens": [144], "critic_hiddens": [130, 70], "l2_reg": 0.01}),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_any_number_of_threads_gives_the_same_bits(name, options, monkeypatch):
    covey.init(num_cpus=8, local_mode=True)
    monkeypatch.setattr(threads, "LEAST_FLOP", 0)
    monkeypatch.setattr(threads, "PATIENCE", 300)  # there are more threads than cores
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    runs = []
    for count in (1, 2, 3, 5):
        monkeypatch.setattr(threads.Threads, "count", count)
        runs.append(trained(small(name, **options), 1))
    for final, (result,) in runs[1:]:
        assert same_bits(final, runs[0][0]) and repr(result["info"]) == repr(runs[0][1][0]["info"])


def counts(governor, cost, most, slices=2000):
    used = []
    for _ in range(slices):
        used.append(governor.now)
        governor.record(SLICE_SECONDS, SLICE_SECONDS / cost(governor.now), most)
    return used


@pytest.mark.parametrize(
    ("cost", "most", "best"),
    [(lambda n: 1 / n, 6, 6), (lambda n: 1 / n + n / 16, 16, 4), (lambda n: n, 8, 1), (lambda n: 1 - n / 100, 2, 1)],
)
def test_the_fastest_number_is_found_and_kept(cost, most, best):
    used = counts(ThreadCount(), cost, most)
    assert used.count(best) > 0.98 * len(used) and max(used) <= most


def test_the_number_follows_the_load_and_the_cpus():
    governor = ThreadCount()
    counts(governor, lambda n: 1 / n, 2)
    assert counts(governor, lambda n: n, 2, 5)[2:] == [1, 1, 1]
    assert counts(governor, lambda n: 1 / n, 4, 200)[-100:].count(4) > 95
    assert counts(governor, lambda n: 1 / n, 1, 3)[1:] == [1, 1]


def test_the_last_trials_are_lent_the_cpus_that_others_have_left():
    ledger = Ledger(Machine(cpus=4, free_memory=2**40))
    grants = list(ledger.admit([Demand()] * 4).values())
    loans = [ledger.loan(grants[0])]
    while len(grants) > 1:
        ledger.release(grants.pop())
        loans.append(ledger.loan(grants[0]))
    assert loans == [0, 0, 1, 3]
    assert len(ledger.admit([Demand()] * 4)) == 3
    assert not Demand(borrows_cpus=True).with_explicit({"cpu": 1}, "resources").borrows_cpus
