"""Spaces, grids, stoppers and ranking."""

import collections
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey import ConfigError, tune
from covey.search.ranking import ranked, score
from covey.search.variants import Variants
from covey.tune import stopper


def configs(space, num_samples=1, seed=0):
    variants = Variants(space, num_samples, seed)
    return [variants[number].config for number in range(variants.total)]


def draws(domain, count=4000):
    rng = np.random.default_rng(0)
    return [domain.sample(rng) for _ in range(count)]


def test_axes_are_sorted_and_the_first_changes_fastest():
    space = {"train_batch_size": tune.grid_search([128, 256]), "lr": tune.grid_search([5, 2])}
    assert [(c["lr"], c["train_batch_size"]) for c in configs(space, 2)] == [(5, 128), (2, 128), (5, 256), (2, 256)] * 2


def test_spaces_work_at_any_depth_and_inside_each_other():
    inner = {"kind": "b", "size": tune.grid_search([1, 2]), "rate": tune.choice([tune.uniform(3, 3)])}
    space = {"model": {"layers": [8, (tune.grid_search([16, 32]),)]}, "z": tune.grid_search([{"kind": "a"}, inner])}
    found = configs(space)
    assert [c["model"]["layers"] for c in found[:2]] == [[8, (16,)], [8, (32,)]]
    assert [c["z"] for c in found[::2]] == [{"kind": "a"}, *({"kind": "b", "size": n, "rate": 3} for n in (1, 2))]


@given(st.dictionaries(st.text("abc", min_size=1, max_size=3), st.integers(1, 4), max_size=4), st.integers(1, 3))
def test_a_grid_is_the_cartesian_product(sizes, num_samples):
    space = {"fixed": [1], "in": {name: {"deep": tune.grid_search(range(size))} for name, size in sizes.items()}}
    found = configs(space, num_samples)
    points = collections.Counter(tuple(config["in"][name]["deep"] for name in sizes) for config in found)
    assert points == dict.fromkeys(itertools.product(*map(range, sizes.values())), num_samples)
    found[0]["fixed"].append(2)
    assert space["fixed"] == [1], "trials must not share containers"


def test_random_values_follow_the_seed_and_differ_between_trials():
    space = {"a": tune.uniform(0, 1), "b": tune.sample_from(lambda: np.random.random())}
    assert configs(space, 5) == configs(space, 5) != configs(space, 5, seed=1)
    assert len({value for config in configs(space, 5) for value in config.values()}) == 10


@pytest.mark.parametrize(
    ("domain", "values"),
    [
        (tune.randint(2, 5), {2, 3, 4}),
        (tune.qrandint(2, 10, 4), {4, 8}),
        (tune.qrandint(0, 10, 5), {0, 5, 10}),
        (tune.lograndint(1, 4), {1, 2, 3}),
        (tune.qlograndint(2, 8, 2), {2, 4, 6, 8}),
        (tune.quniform(0.1, 0.4, 0.1), {0.1, 0.2, 0.3, 0.4}),
        (tune.qloguniform(0.25, 1, 0.25), {0.25, 0.5, 0.75, 1.0}),
        (tune.choice(["a", None]), {"a", None}),
    ],
)
def test_discrete_domains_give_exactly_their_values(domain, values):
    assert {(value, type(value)) for value in draws(domain)} == {(value, type(value)) for value in values}


def test_continuous_domains_have_the_right_quantiles():
    quartiles = [25, 50, 75]
    np.testing.assert_allclose(np.percentile(draws(tune.uniform(2, 6)), quartiles), [3, 4, 5], atol=0.12)
    np.testing.assert_allclose(
        np.percentile(np.log10(draws(tune.loguniform(1e-5, 1e-1))), quartiles), [-4, -3, -2], atol=0.12
    )
    np.testing.assert_allclose(np.percentile(draws(tune.randn(5, 2)), quartiles), [3.65, 5, 6.35], atol=0.15)
    assert all(value % 0.5 == 0 for value in draws(tune.qrandn(0, 2, 0.5)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tune.uniform(2, 1), "lower bound first"),
        (lambda: tune.randint(1, 1), "holds no value"),
        (lambda: tune.loguniform(0, 1), "above 0"),
        (lambda: tune.quniform(0.1, 0.2, 1), "has a multiple between"),
        (lambda: tune.randint(0.5, 3), "whole numbers"),
        (lambda: tune.grid_search([]), "at least one value"),
        (lambda: tune.choice("abc"), "takes a list"),
        (lambda: configs({"a": tune.choice([tune.grid_search([1])])}), "cannot hold a grid_search"),
        (
            lambda: configs({"a": tune.sample_from(lambda s: s.config.b), "b": tune.sample_from(lambda s: s.config.a)}),
            "a -> b -> a",
        ),
        (lambda: configs({"a": tune.sample_from(lambda spec: spec.config.nope)}), "config has no 'nope'"),
    ],
)
def test_wrong_spaces_are_explained(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_sample_from_reads_other_values_in_any_order():
    space = {
        "a": tune.sample_from(lambda spec: spec.config.nest.b + 1),
        "nest": {"b": tune.sample_from(lambda config: config["z"] * 10)},
        "z": tune.grid_search([1, 2]),
    }
    assert [config["a"] for config in configs(space)] == [11, 21]


def test_nan_never_wins():
    for mode, order in (("max", [3, 2, 1]), ("min", [1, 2, 3])):
        assert ranked([math.nan, 1, 3, 2], float, mode) == order


def test_scopes():
    values = [math.nan, 9, *range(8)]
    scores = {scope: score(values, "max", scope) for scope in ("last", "all", "avg", "last-5-avg")}
    assert scores == {"last": 7, "all": 9, "avg": pytest.approx(37 / 9), "last-5-avg": 5}
    assert math.isnan(score([1, math.nan], "max", "last"))
    assert math.isnan(score([1, math.nan, 2], "max", "avg"))


def test_plateau_stoppers():
    trial = stopper.TrialPlateauStopper("a/b", std=0.1, num_results=3, grace_period=2)
    assert [trial("t", {"a": {"b": v}}) for v in (1, 5, 5, math.nan, 5.1)] == [False] * 4 + [True]
    assert not trial("other", {"a": {"b": 5}})
    demanding = stopper.TrialPlateauStopper("x", num_results=2, grace_period=2, metric_threshold=1, mode="min")
    assert [demanding("t", {"x": v}) for v in (5, 5, 0, 0)] == [False, False, False, True]
    experiment = stopper.ExperimentPlateauStopper("x", top=2, mode="max", patience=2)
    assert [experiment("t", {"x": v}) for v in (1, 7, 7, 3)] == [False, False, False, True]
    assert experiment.stop_all()
