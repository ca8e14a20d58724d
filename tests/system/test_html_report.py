"""The report, as headless Chromium shows it."""

import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from tiers import thorough
from toy_trainables import Grower

from covey import tune
from covey.report.html.curves import read_curves
from covey.report.html.page import write_report
from covey.report.html.timeline import turns_of
from covey.store.experiment import StoredExperiment
from covey.tune.schedulers import PopulationBasedTraining

HOSTILE = "</td></text></svg></pre><script>window.hacked=1</script><img src=x onerror='window.hacked=1'>$\\frac{$"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (executable := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=QUIET)


@pytest.fixture
def show(browser):
    """Opens a report offline, and fails if it asks for anything or logs an error."""
    context, problems = browser.new_context(offline=True, viewport={"width": 1100, "height": 900}), []

    def opened(path):
        page, address = context.new_page(), Path(path).absolute().as_uri()
        page.on("request", lambda request: request.url == address or problems.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 1100
        return page

    yield opened
    context.close()
    assert problems == []


def objective(config):
    rng = np.random.default_rng([config.get("seed", 0), int(1e6 * config["idle"])])
    for iteration in range(1, config.get("iterations", 8) + 1):
        tune.report(score=-(math.log10(config["lr"] / 1e-3) ** 2) - 1 / iteration + rng.normal(0, 0.05))


def search(trainable=objective, space=None, **options):
    np.random.seed(0)
    space = {"idle": tune.uniform(0, 1), "lr": tune.loguniform(1e-5, 1e-1), "kind": tune.choice(["a", "b"])} | (
        space or {}
    )
    return tune.run(trainable, config=space, **{"metric": "score", "mode": "max", "verbose": 0} | options)


def report_of(analysis):
    return write_report(StoredExperiment(analysis.experiment_path))


def column(page, heading):
    at = page.locator("#trials th").all_inner_texts().index(heading)
    return page.locator(f"#trials tbody td:nth-child({at + 1})").all_inner_texts()


def test_every_section_is_there_and_the_table_sorts(show, local_mode):
    analysis = search(num_samples=30, num_seeds=2)
    assert "That is not confirmed" in show(report_of(analysis)).inner_text("#verdict")
    confirmation = analysis.confirm(verbose=0)
    page = show(invoke("report", analysis.experiment_path, "-o", "out/page.html").strip())
    assert confirmation.verdict in page.inner_text("#verdict")
    assert [page.locator(f"#{name} svg").count() for name in ("verdict", "curves", "effects", "timeline")] == [
        1,
        2,
        3,
        1,
    ]
    assert "60 (30 configs x 2 seeds)" in page.inner_text("#plan")
    name, share = re.match(r"(\w+)\s+(\d+)%", page.inner_text("#effects figcaption")).groups()
    assert (name, int(share) > 60) == ("lr", True)

    assert column(page, "trial")[0] == analysis.best_trial.trial_id
    by_lr = [trial.trial_id[-5:] for trial in sorted(analysis.trials, key=lambda trial: trial.config["lr"])]
    for expected in (by_lr, by_lr[::-1]):
        page.click("#trials th >> text=lr")
        assert [int(name[-5:]) // 2 for name in column(page, "trial")] == [int(number) // 2 for number in expected]


def test_users_text_is_shown_and_never_run(show, local_mode):
    def hostile(config):
        if config[HOSTILE] == "fails":
            raise ValueError(HOSTILE)
        tune.report({HOSTILE: len(config[HOSTILE])})
        tune.report({HOSTILE: len(config[HOSTILE])})

    space = {HOSTILE: tune.grid_search([HOSTILE, "<b>", "fails", "\x1b[31m\ud800 学習"])}
    options = {"trial_name_creator": lambda trial: HOSTILE, "raise_on_failed_trial": False, "verbose": 0}
    analysis = tune.run(hostile, "a&b'", config=space, metric=HOSTILE, mode="max", **options)
    analysis.confirm(2, 2, verbose=0)
    page = show(report_of(analysis))
    assert page.evaluate("window.hacked") is None
    assert (page.locator("script").count(), page.locator("img, td b").count()) == (1, 0)
    assert f"ValueError: {HOSTILE}" in page.inner_text("#errors")
    assert page.inner_text("h1") == "a&b'"


def test_a_running_experiment_and_one_with_nothing_to_show(show, local_mode):
    class Peek(tune.Callback):
        def on_trial_start(self, trial, **info):
            write_report(StoredExperiment(Path(trial.path).parent), Path(f"{trial.trial_id[-1]}.html"))

    search(num_samples=3, callbacks=[Peek()])
    assert "no trial has reported a result" in show("0.html").inner_text("#verdict")
    assert "Running: 2 finished, 1 running" in show("2.html").inner_text("header")
    assert "given no metric" in show(report_of(search(metric=None, mode=None))).inner_text("#verdict")
    assert "is NaN" in show(report_of(search(lambda config: {"score": math.nan}))).inner_text("#verdict")


@pytest.mark.parametrize("trials", [200, thorough(1000)])
def test_many_trials_stay_small_and_readable(trials, show, local_mode):
    space = {"iterations": 20} | {f"extra{number}": tune.uniform(0, 1) for number in range(8)}
    path = report_of(search(space=space, num_samples=trials))
    page = show(path)
    assert path.stat().st_size < 1e6 + 3e3 * trials
    assert page.locator("#trials tbody tr").count() == trials
    assert page.evaluate("document.documentElement.scrollHeight") < 4000


def test_a_population_has_its_lineage_and_its_turns_never_overlap(show):
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations={"rate": tune.uniform(1, 9)}, synch=True
    )
    analysis = search(Grower, num_samples=5, scheduler=scheduler, stop={"training_iteration": 6})
    assert (
        show(report_of(analysis)).locator("#lineage tbody tr").count()
        == sum(len(t.lineage) for t in analysis.trials)
        == 4
    )
    turns = turns_of(StoredExperiment(analysis.experiment_path))
    assert (len(turns), {turn.lane for turn in turns}) == (15, {0, 1})
    for lane in (0, 1):
        times = [time for turn in turns if turn.lane == lane for time in (turn.start, turn.end)]
        assert times == sorted(times)


def test_a_band_is_the_mean_and_the_range_of_the_seeds(local_mode):
    analysis = search(Grower, {"rate": tune.grid_search([1, 2, 6])}, stop={"training_iteration": 2})
    trials = list(StoredExperiment(analysis.experiment_path).trials.values())
    assert read_curves(trials, ["score"]).band(trials).tolist() == [[1, 2], [3, 6], [1, 2], [6, 12]]
