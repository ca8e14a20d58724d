"""Sizes past a limit are refused by the plan, by name, before anything of that size is made."""

import re
from pathlib import Path

import gymnasium as gym
import pytest
from in_process import invoke
from support import ROOT, tiny, write
from toy_envs import AnySpaces

import covey
from covey import tune
from covey.cli import document
from covey.common import limits
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler


def plan(config, **search):
    run = tune.RunConfig(stop={"training_iteration": 100})
    return tune.Tuner("PPO", param_space=config, tune_config=tune.TuneConfig(**search), run_config=run).plan()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"num_workers": 10**6}, "num_workers"),
        ({"num_env_runners": 10**6}, "num_env_runners"),
        ({"num_workers": 10**400}, "num_workers"),
        ({"evaluation_num_workers": 10**6}, "evaluation_num_workers"),
        ({"num_envs_per_worker": 10**7}, "num_envs_per_worker"),
        ({"num_workers": 1000, "num_envs_per_worker": 1000}, "num_envs_per_worker"),
        ({"train_batch_size": 10**12}, "train_batch_size"),
        ({"rollout_fragment_length": 10**12}, "rollout_fragment_length"),
        ({"num_sgd_iter": 10**9}, "num_sgd_iter"),
        ({"evaluation_duration": 10**12}, "evaluation_duration"),
        ({"model": {"fcnet_hiddens": [10**6] * 2}}, "fcnet_hiddens"),
        ({"model": {"fcnet_hiddens": [8] * 10**4}}, "fcnet_hiddens"),
        ({"model": {"use_lstm": True, "lstm_cell_size": 10**6}}, "lstm_cell_size"),
        ({"model": {"framestack": 10**6}}, "framestack"),
        ({"num_workers": tune.grid_search([1, 10**6])}, "num_workers"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_option_past_its_limit_is_refused_by_name(options, named):
    with pytest.raises(covey.ConfigError, match=rf"(?s){named}.*over the limit of"):
        plan({"env": "CartPole-v1"} | options)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: plan(tiny(), num_seeds=10**9), "num_seeds"),
        (lambda: plan(tiny(), num_samples=10**9), "num_samples"),
        (lambda: plan(tiny(lr=tune.grid_search(range(10**9)))), "grid_search"),
        (lambda: plan(tiny(), scheduler=ASHAScheduler(max_t=100, reduction_factor=1.000001)), "rungs"),
        (lambda: plan(tiny(), scheduler=HyperBandScheduler(max_t=100, reduction_factor=1.000001)), "rungs"),
        (lambda: ASHAScheduler(brackets=10**9), "brackets"),
        (lambda: covey.init(num_gpus=10**9), "num_gpus"),
        (lambda: tiny(num_workers=10**6).build(), "num_workers"),
        (lambda: tiny(AnySpaces, env_config={"acts": gym.spaces.Discrete(10**10)}).build(), "action_space"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_count_past_its_limit_is_refused_by_name(make, named):
    with pytest.raises(covey.CoveyError, match=rf"(?s)(?=.*{named}).*limit"):
        make()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"train_batch_size": 10**9}, "train_batch_size"),
        ({"model": {"fcnet_hiddens": [50_000] * 2}}, "fcnet_hiddens"),
        ({"model": {"use_lstm": True, "lstm_cell_size": 50_000}}, "lstm_cell_size"),
        ({"num_workers": 5000, "isolate_workers": True, "train_batch_size": 5000}, "isolate_workers"),
    ],
)
def test_what_cannot_fit_the_memory_is_refused_by_name(options, named):
    covey.init(num_cpus=2, memory=8 * 2**30)
    with pytest.raises(covey.ResourceError, match=rf"at least [\d,.]+ GiB.*{named}.*there is 8.0 GiB"):
        plan(tiny(**options))


def test_large_settings_that_people_use_are_planned(monkeypatch):
    monkeypatch.setattr("covey.experiment.plan.MOST_CHECKED", 50)
    covey.init(num_cpus=2, memory=64 * 2**30)
    config = tiny(num_workers=1000, num_envs_per_worker=64, train_batch_size=2**21, model={"fcnet_hiddens": [4096] * 4})
    assert plan(config, num_samples=10_000, num_seeds=100).trials == 10**6


@pytest.mark.thorough
def test_a_small_file_whose_aliases_expand_to_gigabytes_is_refused():
    large = f"s: &s {'x' * 150_000}, t: [{'*s, ' * 15_000}]"
    text = "a: {run: PPO, env: CartPole-v1, config: {env_config: {" + large + "}}}"
    assert "over the limit of 16,000,000 characters" in invoke("tune", write("a.yaml", text), code=1)
    assert not Path("results").exists()


def test_the_docs_state_every_limit():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    stated = [int(figure.replace(",", "")) for figure in re.findall(r"\| ([\d,]+)(?: \w+)? \|\n", page)]
    ours = [value for name, value in vars(limits).items() if name.isupper()]
    of_files = [document.MOST_BYTES // 1024, document.MOST_DEPTH, document.MOST_VALUES, document.MOST_CHARACTERS]
    assert sorted(stated) == sorted(ours + of_files)
