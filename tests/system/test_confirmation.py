"""Seeds as part of an experiment: groups, confirmation, and its statistics."""

import math
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from scipy import stats
from support import rows_of, write
from toy_trainables import Grower

import covey
from covey import tune
from covey.search.statistics import estimate
from covey.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from covey.tune.search import OptunaSearch

pytestmark = pytest.mark.usefixtures("local_mode")


def noisy(config):
    """A seed's luck is shared by all configs, and each config has some of its own."""
    shared = np.random.default_rng(config["seed"]).normal(0, config.get("shared", 0))
    own = np.random.default_rng([config["seed"], int(1000 * config["mean"])]).normal(0, config.get("own", 0))
    return {"score": config["mean"] + shared + own}


def run(trainable=noisy, means=(1, 2, 3, 4), mode="max", noise=None, **options):
    np.random.seed(0)
    config = {"mean": tune.grid_search(means), "seed": 7} | (noise or {})
    return tune.run(trainable, **{"config": config, "metric": "score", "mode": mode, "verbose": 0} | options)


def test_a_group_wins_by_its_mean_and_not_by_its_luckiest_seed(capsys):
    def lottery(config):
        return {"score": {1: [100, 0, 0], 2: [40, 50, 45]}[config["mean"]][config["seed"] - 7]}

    analysis = run(lottery, (1, 2), num_seeds=3, verbose=1)
    assert [trial.evaluated_params["seed"] for trial in analysis.trials] == [7, 8, 9] * 2
    assert analysis.best_config == {"mean": 2, "seed": 8}
    output = capsys.readouterr().out
    assert "6 (2 configs x 3 seeds)" in output
    assert "best mean over its 3 seeds: 45" in output


def test_a_group_that_lost_a_seed_comes_after_whole_ones():
    def fragile(config):
        return {"score": config["mean"] / (config["mean"] == 1 or config["seed"] == 7)}

    assert run(fragile, (1, 2), num_seeds=2, raise_on_failed_trial=False).best_config["mean"] == 1


def test_a_searcher_is_told_the_mean_of_each_group():
    searcher, space = OptunaSearch(), {"mean": tune.uniform(0, 1), "own": 1}
    analysis = run(config=space, search_alg=searcher, num_samples=4, num_seeds=3)
    scores = np.reshape([trial.metrics["score"] for trial in analysis.trials], (4, 3))
    assert [trial.value for trial in searcher.study.trials] == pytest.approx(scores.mean(1))
    assert len({trial.config["seed"] for trial in analysis.trials}) == 3


def test_seeds_cannot_come_from_two_places():
    with pytest.raises(covey.ConfigError, match="searches over seed too"):
        run(noise={"seed": tune.grid_search([1, 2])}, num_seeds=2)


@pytest.mark.parametrize(("mode", "expected"), [("max", [4, 3, 2]), ("min", [1, 2, 3])])
def test_pairing_tells_leaders_apart_although_their_intervals_overlap(mode, expected):
    confirmation = run(mode=mode, noise={"shared": 10, "own": 0.05}).confirm(verbose=0)
    first, second, _ = confirmation.leaders
    assert [leader.parameters["mean"] for leader in confirmation.leaders] == expected
    assert first.scores.keys() == second.scores.keys()
    assert len(first.scores.keys() - {7}) == 5
    assert first.score.low < second.score.value < first.score.high
    assert confirmation.ties == []
    assert f"It is better than {second.name} and" in confirmation.verdict

    ours, theirs = (list(leader.scores.values()) for leader in (first, second))
    assert (first.score.low, first.score.high) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    paired = stats.ttest_rel(*(ours, theirs)[:: 1 if mode == "max" else -1]).confidence_interval(1 - 0.05 / 3)
    lead = confirmation.differences[second.trial_id]
    assert (lead.low, lead.high) == pytest.approx(paired)


def test_a_lucky_winner_is_found_out_and_ties_are_said_in_words(capsys):
    def lucky(config):
        return {"score": 100} if (config["mean"], config["seed"]) == (1, 7) else noisy(config)

    confirmation = run(lucky, (1, 9, 9.01), noise={"own": 0.5}).confirm()
    assert (confirmation.leaders[-1].tuning_score, confirmation.leaders[-1].parameters) == (100, {"mean": 1})
    assert confirmation.ties == confirmation.leaders[1:2]
    output = capsys.readouterr().out
    assert f"In tuning, {confirmation.leaders[-1].name} had led" in output
    assert f"cannot be told apart from {confirmation.leaders[1].name}: its lead may be luck" in output


def test_asking_again_adds_seeds_and_repeats_no_work():
    calls = []

    def counted(config):
        calls.append(config["seed"])
        return noisy(config)

    analysis = run(counted, noise={"own": 1})
    few, same, more = (analysis.confirm(2, seeds, verbose=0) for seeds in (3, 3, 10))
    assert len(calls) == 4 + 2 * 10
    assert few.best.scores == same.best.scores
    assert few.path == more.path
    assert more.best.score.value == pytest.approx(np.sort(list(more.best.scores.values()))[2:8].mean())
    assert "interquartile mean" in str(more)


def test_a_leader_that_fails_on_a_new_seed_does_not_win():
    def fragile(config):
        return {"score": math.nan if config["mean"] == 4 and config["seed"] % 2 == 0 else config["mean"]}

    confirmation = run(fragile).confirm(2, 8, verbose=0)
    assert confirmation.best.parameters == {"mean": 3}
    assert f"failed on {confirmation.leaders[1].failures} seeds" in str(confirmation)


def test_a_grid_over_seed_counts_as_seeds_of_one_config():
    confirmation = run(noise={"seed": tune.grid_search([1, 2, 3])}).confirm(verbose=0)
    assert [leader.parameters for leader in confirmation.leaders] == [{"mean": 4}, {"mean": 3}, {"mean": 2}]


def test_leaders_run_to_the_schedulers_limit_and_are_never_stopped_early():
    analysis = run(Grower, config={"rate": tune.grid_search([3, 2, 1])}, scheduler=ASHAScheduler(max_t=6))
    reopened = tune.Tuner.restore(analysis.experiment_path, Grower).get_results()
    assert [leader.score.value for leader in reopened.confirm(3, 2, verbose=0).leaders] == [18, 12, 6]


@pytest.mark.parametrize("synch", [True, False])
def test_a_pbt_winner_is_confirmed_by_replaying_its_schedule(synch):
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations={"rate": tune.uniform(1, 100)}, synch=synch
    )
    analysis = run(Grower, config={}, scheduler=scheduler, num_samples=8, stop={"training_iteration": 12})
    confirmation = analysis.confirm(8, 2, verbose=0)
    rates = [{row["rate_used"] for row in rows_of(t.path)} for t in tune.ExperimentAnalysis(confirmation.path).trials]
    assert max(map(len, rates)) > 2
    if synch:  # there is no noise, so the same schedule gives the same score
        assert [one.score.value for one in confirmation.leaders] == pytest.approx(
            [one.tuning_score for one in confirmation.leaders]
        )


@pytest.mark.thorough
def test_intervals_hold_the_truth_at_about_their_rate_and_tuning_scores_overstate_it():
    held, overstated = [], []
    for search in range(40):
        space = {"mean": tune.grid_search([0, 0.1, 0.2, 0.3, 0.4]), "own": 1, "seed": search}
        np.random.seed(search)
        leaders = tune.run(noisy, config=space, metric="score", mode="max", verbose=0).confirm(verbose=0).leaders
        held += [one.score.low <= one.parameters["mean"] <= one.score.high for one in leaders]
        overstated += [one.tuning_score - one.parameters["mean"] for one in leaders]
    assert 0.89 < np.mean(held) < 1
    assert np.mean(overstated) > 0.3


@pytest.mark.parametrize(("count", "samples"), [(3, 2000), (9, 2000), (10, 300)])
def test_each_method_covers_a_known_centre(count, samples):
    rng = np.random.default_rng(0)
    found = [estimate(rng.normal(5, 10, count)) for _ in range(samples)]
    assert 0.92 < np.mean([one.low <= 5 <= one.high for one in found]) < 0.985


def test_the_file_key_and_the_invoke():
    write(
        "search.yaml",
        """
        search:
          run: PPO
          env: CartPole-v1
          num_samples: 3
          num_seeds: 2
          search_alg: optuna
          scheduler: {type: asha, grace_period: 2}
          confirm: {top: 2, num_seeds: 2}
          stop: {training_iteration: 3}
          config: {lr: {loguniform: [1e-4, 1e-2]}, train_batch_size: 128, num_sgd_iter: 2, model: {fcnet_hiddens: [8]}}
        """,
    )
    assert "the best 2 are trained again on 2 new seeds" in invoke("plan", "search.yaml")
    assert "Verdict  On 2 new seeds" in invoke("tune", "search.yaml")
    assert "Verdict  On 3 new seeds" in invoke("confirm", "results/search", "--top", 2, "--num-seeds", 3)
    assert "Verdict  On 3 new seeds" in invoke("status", "results/search")
    assert [path.name for path in Path("results/search").glob("confirmation*")] == ["confirmation"]
    assert "is itself a confirmation" in invoke("confirm", "results/search/confirmation", code=1)
