"""Seeded random graphs on every back end, against plain torch code in float64."""

import pytest
from array_support import IN_FLOAT32, RUNNERS, assert_agree, on_cpu
from random_graphs import RandomGraph


def seeds(quick, thorough, each=50):
    """Ranges of them, so that thousands of graphs are not thousands of tests."""
    for first in range(0, thorough, each):
        marks = [pytest.mark.thorough] if first >= quick else []
        yield pytest.param(range(first, first + each), marks=marks, id=str(first))


def check(seed, runners):
    graph = RandomGraph(seed)
    if graph.has_bytes:
        runners = {run: tolerance for run, tolerance in runners.items() if run in IN_FLOAT32}
    try:
        assert_agree(graph.results, graph.values, graph.expected, runners)
    except Exception as error:
        error.add_note(f"The graph's seed is {seed}.")
        raise


@pytest.mark.parametrize("some_seeds", list(seeds(100, 1000)))
def test_random_graphs_match_torch(some_seeds):
    for seed in some_seeds:
        check(seed, RUNNERS)


@pytest.mark.parametrize("some_seeds", list(seeds(200, 3000, 200)))
def test_more_random_graphs_match_torch_on_the_cpu_back_end(some_seeds):
    for seed in some_seeds:
        check(1000 + seed, {on_cpu: RUNNERS[on_cpu]})
