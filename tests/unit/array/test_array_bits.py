"""Bits depend neither on a row's batch, nor on threads, nor on the width of the CPU's vectors."""

import functools
import os
import subprocess
import sys

import bit_cases
import numpy as np
import pytest
from array_support import bits, on_cpu, on_numpy
from bit_cases import NAMES, Networks, random_values, trained
from random_graphs import RandomGraph

from covey import array as xp
from covey.array.cpu import emitter, instructions, layout, schedule, threads
from covey.array.cpu.simd import HAS_AVX512
from covey.array.graph import in_order

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


@pytest.mark.parametrize("run", [on_cpu, on_numpy])
@pytest.mark.parametrize("name", NAMES)
def test_a_row_gets_the_same_bits_alone_and_in_any_batch(name, run):
    networks, rows = Networks(), np.random.default_rng(1).standard_normal((100, 72), np.float32)
    values = random_values(networks)

    def results(batch):
        y = getattr(networks, name)(xp.Input(batch))
        return run([y], {x: values[x] for x in in_order([y]) if x in values})[0]

    whole = results(rows)
    assert np.isfinite(whole).all()
    for start, count in [(0, 1), (99, 1), *((7, count) for count in (1, 2, 3, 4, 5, 8, 16, 17))]:
        assert results(rows[start : start + count]).tobytes() == whole[start : start + count].tobytes(), count


@pytest.mark.parametrize("rows", [1, 3, 15, 96])
def test_a_product_is_one_chain_of_fused_multiply_adds(rows):
    rng = np.random.default_rng(0)
    a, b, start = (rng.standard_normal(shape, np.float32) for shape in ((rows, 20), (20, 99), 99))
    expected = start
    for column, row in zip(a.T.astype(np.float64), b.astype(np.float64), strict=True):
        expected = (expected + np.outer(column, row)).astype(np.float32)
    assert bits(on_cpu([xp.Input(a) @ xp.Input(b) + xp.Input(start)], {})) == bits([expected])


@pytest.fixture
def fixed_threads(monkeypatch):
    """Makes threads whose number does not follow their speed."""
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.05)

    def make(count):
        helpers = threads.Helpers(count)
        made = threads.Threads(helpers, 1e9)
        made.wake = functools.partial(helpers.wake, count)
        return made

    return make


def headers(words):
    """Those of all instructions, with a FORK's strands."""
    at = 0
    while at < len(words):
        yield words[at : at + layout.HEADER]
        at += layout.HEADER if words[at + layout.OP] == layout.FORK else words[at + layout.WORDS]


@functools.cache
def on_one_thread(rows):
    return trained(rows, with_towers=False)[0]


@pytest.mark.parametrize("rows", [112, *(pytest.param(rows, marks=pytest.mark.thorough) for rows in (45, 256))])
@pytest.mark.parametrize(("count", "with_towers"), [(1, True), (2, True), (3, True), (4, True), (3, False)])
def test_training_gives_the_same_bits_on_any_number_of_threads(rows, count, with_towers, fixed_threads):
    team = fixed_threads(count)
    digest, program = trained(rows, team, with_towers)
    assert team.team[0, layout.PARTS] == count
    assert any(header[layout.OP] == layout.FORK for header in headers(program._words)) == with_towers
    assert any(header[layout.IS_SHARED] for header in headers(program._words))
    assert digest == on_one_thread(rows)


@pytest.mark.parametrize(("shape", "size"), [((112, 200), 5), ((112, 200), 150), ((112, 40, 9), 5), ((112, 12, 9), 9)])
def test_overlapping_windows_add_their_gradients_in_the_same_order_with_threads(shape, size, fixed_threads):
    x = xp.Variable(shape)
    stretches, values = xp.windows(x, 1, size, 1), {x: np.zeros(shape)}
    gradient = xp.gradients(xp.sum(stretches * np.random.default_rng(0).standard_normal(stretches.shape)), [x])
    assert bits(on_cpu(gradient, values, threads=fixed_threads(2))) == bits(on_cpu(gradient, values))


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.thorough)])
def test_random_graphs_give_the_same_bits_when_even_small_work_is_shared(seeds, fixed_threads, monkeypatch):
    for module in (emitter, instructions, schedule):
        monkeypatch.setattr(module, "LEAST_SHARED_COST", 4)
    monkeypatch.setattr(schedule, "MOST_IMBALANCE", 1)
    teams = [fixed_threads(count) for count in (2, 3, 4)]
    for seed in seeds:
        graph = RandomGraph(seed, steps=25)
        towers = {variable: "abc"[graph.rng.integers(3)] for variable in graph.values}
        shared = on_cpu(graph.results, graph.values, towers=towers, threads=teams[seed % 3])
        assert bits(shared) == bits(on_cpu(graph.results, graph.values)), seed


@pytest.mark.system
@pytest.mark.skipif(not HAS_AVX512, reason="every other test already runs on the narrower vectors here")
def test_training_gives_the_same_bits_under_avx2(tmp_path):
    environment = os.environ | AVX2 | {"COVEY_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, bit_cases.__file__], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["False", *map(on_one_thread, (1, 45, 128))], done.stderr
