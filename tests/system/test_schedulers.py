"""Schedulers in real runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from support import Background, assert_unbroken, rows_of, same_bits, saved_weights, tiny, write
from tiers import thorough, thorough_except
from toy_trainables import CtrlC, Grower, grow, grow_unsaved

import covey
from covey import tune
from covey.store.experiment import StoredExperiment
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, MedianStoppingRule, PopulationBasedTraining

RATES = [5, 1, 8, 3, 7, 2, 4, 6, 12, 9, 0.5, 11, 10]
LR = "info/learner/default_policy/learner_stats/cur_lr"


def pbt(**options):
    options = {"perturbation_interval": 2, "hyperparam_mutations": {"rate": tune.uniform(0.1, 100)}} | options
    return PopulationBasedTraining("training_iteration", **options)


def run(trainable, scheduler, iterations=9, **options):
    np.random.seed(0)
    defaults = {"config": {"rate": tune.grid_search(RATES)}, "metric": "score", "mode": "max", "verbose": 0}
    return tune.run(trainable, scheduler=scheduler, stop={"training_iteration": iterations}, **defaults | options)


def lengths(analysis):
    return {trial.config["rate"]: trial.metrics["training_iteration"] for trial in analysis.trials}


def plan_of(scheduler, stop=None, trainable=Grower, space=None, **options):
    search = tune.TuneConfig(**{"metric": "score", "mode": "max", "scheduler": scheduler} | options)
    tuner = tune.Tuner(
        trainable, param_space=space or {"rate": 1}, tune_config=search, run_config=tune.RunConfig(stop=stop)
    )
    return str(tuner.plan())


@pytest.mark.parametrize("trainable", [Grower, grow, grow_unsaved])
def test_asha_stops_the_laggards(trainable, local_mode):
    analysis = run(trainable, ASHAScheduler(reduction_factor=3))
    assert lengths(analysis) == dict.fromkeys(RATES, 1) | {5: 9, 8: 9, 7: 9, 6: 3, 12: 9, 9: 9, 11: 9, 10: 9}
    assert (analysis.trials[1].stop_reason, analysis.trials[1].metrics["done"]) == (
        "ASHA, at training_iteration 1",
        True,
    )
    assert bool(analysis.trials[1].checkpoint) == (trainable is not grow_unsaved)


def test_a_scheduler_can_bring_the_metric_and_lower_can_be_better(local_mode):
    analysis = run(Grower, ASHAScheduler(metric="score", mode="min"), metric=None, mode=None)
    assert [rate for rate, length in lengths(analysis).items() if length == 9] == [5, 1, 2, 0.5]
    assert analysis.best_config


@pytest.mark.parametrize("trainable", [Grower, grow, grow_unsaved])
def test_hyperband_pauses_trials_and_promotes_the_best(trainable, capsys, local_mode):
    analysis = run(trainable, HyperBandScheduler())
    # Brackets of 3, 5 and 9, of which the last gets only 5 trials.
    assert lengths(analysis) == {5: 9, 1: 9, 8: 9, 3: 3, 7: 9, 2: 3, 4: 3, 6: 9, 12: 9, 9: 1, 0.5: 1, 11: 3, 10: 1}
    for trial in analysis.trials:
        assert [row["score"] for row in rows_of(trial.path)] == [
            trial.config["rate"] * n for n in range(1, trial.metrics["training_iteration"] + 1)
        ]
    assert ("so it repeats work" in capsys.readouterr().err) == (trainable is grow_unsaved)


def test_paused_trials_hold_no_cpu():
    class Watch(tune.Callback):
        most_running = most_paused = 0

        def on_step_end(self, trials, **info):
            statuses = [trial.status for trial in trials]
            self.most_running = max(self.most_running, statuses.count("RUNNING"))
            self.most_paused = max(self.most_paused, statuses.count("PAUSED"))

    run(Grower, pbt(synch=True), 4, callbacks=[watch := Watch()])
    assert (watch.most_running, watch.most_paused) == (2, len(RATES))


def test_the_median_rule_in_a_run(local_mode):
    analysis = run(Grower, MedianStoppingRule("training_iteration", grace_period=3))
    assert [rate for rate, length in lengths(analysis).items() if length == 3] == [3, 2, 0.5]


@pytest.mark.parametrize(
    ("trainable", "synch"), [(Grower, False), (grow, True), thorough(Grower, True), thorough(grow, False)]
)
def test_pbt_goes_on_from_the_donors_state_with_the_mutated_config(trainable, synch):
    analysis = run(trainable, pbt(synch=synch, resample_probability=0))
    rows = {trial.trial_id: rows_of(trial.path) for trial in analysis.trials}
    steps = [(trial, step) for trial in analysis.trials for step in trial.lineage]
    assert len(steps) >= 4
    for trial, step in steps:
        donated, following = rows[step["donor"]][step["donor_iteration"] - 1], rows[trial.trial_id][step["iteration"]]
        rate = step["after"]["rate"]
        assert rate / donated["rate_used"] in (pytest.approx(1.2), pytest.approx(0.8))
        assert following["score"] == pytest.approx(donated["score"] + rate)
        assert following["rate_used"] == following["config"]["rate"] == rate
    for trial in analysis.trials:
        assert [row["training_iteration"] for row in rows[trial.trial_id]] == list(range(1, 10))
        assert json.loads(Path(trial.path, "params.json").read_text()) == trial.config
        assert [path.name for path in Path(trial.path).glob("inherited*")] == []
    assert [t.lineage for t in tune.ExperimentAnalysis(analysis.experiment_path).trials] == [
        t.lineage for t in analysis.trials
    ]


def ppo_population(name, **options):
    scheduler = PopulationBasedTraining(
        "timesteps_total",
        perturbation_interval=256,
        hyperparam_mutations={"lr": tune.loguniform(1e-5, 1e-2), "lambda_": [0.8, 0.9, 1.0]},
        synch=True,
    )
    config = tiny(lr=tune.loguniform(1e-5, 1e-2), observation_filter="MeanStdFilter", seed=None)
    np.random.seed(0)
    return tune.run(
        "PPO",
        name,
        config=config,
        scheduler=scheduler,
        num_samples=4,
        stop={"timesteps_total": 1024},
        verbose=0,
        **options,
    )


def test_pbt_on_ppo_uses_the_new_lr_and_gives_the_same_weights_anywhere_and_across_a_resume():
    analysis = ppo_population("two")
    assert any(trial.lineage for trial in analysis.trials)
    for trial in analysis.trials:
        assert_unbroken(trial.path, 8)
        assert trial.metrics["timesteps_total"] == 1024
        for step in trial.lineage:
            in_effect = trial.metrics_dataframe[LR]
            assert (in_effect[step["iteration"] - 1], in_effect[step["iteration"]]) == (
                step["before"]["lr"],
                step["after"]["lr"],
            )
    covey.init(num_cpus=1, local_mode=True)
    ppo_population("broken", callbacks=[CtrlC(11)])
    for resumed, whole in zip(ppo_population("broken", resume=True).trials, analysis.trials, strict=True):
        assert same_bits(saved_weights(resumed.checkpoint), saved_weights(whole.checkpoint))


def test_mutations_that_cannot_run_are_drawn_again(local_mode):
    mutations = {"sgd_minibatch_size": [64, 128, 256], "train_batch_size": [64, 128]}
    scheduler = PopulationBasedTraining("training_iteration", perturbation_interval=1, hyperparam_mutations=mutations)
    analysis = tune.run(
        "PPO", config=tiny(seed=None), scheduler=scheduler, num_samples=4, stop={"training_iteration": 6}, verbose=0
    )
    assert any(trial.lineage for trial in analysis.trials)


SCHEDULERS = {
    "asha": ASHAScheduler(reduction_factor=2),
    "hyperband": HyperBandScheduler(),
    "median": MedianStoppingRule("training_iteration", grace_period=2),
    "pbt": pbt(synch=True),
}


def outcome(analysis):
    return [(t.config, t.stop_reason, [row["score"] for row in rows_of(t.path)]) for t in analysis.trials]


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_run_that_is_interrupted_again_and_again_ends_as_an_unbroken_one(name, local_mode):
    whole = run(Grower, SCHEDULERS[name], name="whole")
    broken, rounds = None, 0
    while not (broken and StoredExperiment(broken.experiment_path).is_finished):
        broken, rounds = run(Grower, SCHEDULERS[name], name="broken", resume="AUTO", callbacks=[CtrlC(7)]), rounds + 1
    assert rounds > 3
    assert outcome(broken) == outcome(whole)


@pytest.mark.parametrize("name", thorough_except(["hyperband", "pbt"], SCHEDULERS))
def test_a_kill_after_any_journal_entry_changes_nothing(name, local_mode, monkeypatch):
    """The folder is copied as it stands after each entry, and each copy is resumed from its stored settings."""
    from covey.store.experiment import ExperimentWriter

    append, copies = ExperimentWriter._append, []

    def append_and_copy(self, *arguments):
        entry = append(self, *arguments)
        copies.append(shutil.copytree(self.folder, Path(f"copy-{len(copies)}")))
        return entry

    with monkeypatch.context() as patched:
        patched.setattr(ExperimentWriter, "_append", append_and_copy)
        whole = run(Grower, SCHEDULERS[name], 3, config={"rate": tune.grid_search(RATES[:6])})
    assert len(copies) > 20
    for copy in copies:
        resumed = tune.Tuner.restore(copy, Grower, verbose=0).fit()
        assert outcome(tune.ExperimentAnalysis(resumed.experiment_path)) == outcome(whole), copy


def test_a_killed_population_resumes_from_the_command_line(local_mode):
    write(
        "pbt.yaml",
        """
        pbt:
          run: PPO
          env: CartPole-v1
          num_samples: 5
          stop: {training_iteration: 30}
          scheduler:
            type: pbt
            time_attr: training_iteration
            perturbation_interval: 3
            hyperparam_mutations: {lr: {loguniform: [1e-5, 1e-2]}}
          config: {train_batch_size: 128, sgd_minibatch_size: 64, num_sgd_iter: 2, model: {fcnet_hiddens: [16]}}
        """,
    )
    journal = Path("results/pbt/journal.jsonl")
    with Background("-m", "covey", "tune", "pbt.yaml") as driver:
        driver.until(lambda: journal.exists() and b"trial_exploited" in journal.read_bytes())
    assert "5 finished" in invoke("resume", "results/pbt")
    for trial in tune.ExperimentAnalysis("results/pbt").trials:
        assert_unbroken(trial.path, 30)


def test_a_time_budget_ends_paused_trials_too(local_mode):
    analysis = run(Grower, pbt(), 10**9, time_budget_s=0.5)
    assert {(trial.status, trial.stop_reason) for trial in analysis.trials} == {("TERMINATED", "time_budget_s=0.5")}


def test_a_longer_stop_rule_extends_only_the_survivors(local_mode):
    first = run(Grower, ASHAScheduler(reduction_factor=3))
    again = tune.Tuner.restore(first.experiment_path, Grower, stop={"training_iteration": 12}, verbose=0).fit()
    extended = {rate: 12 if length == 9 else length for rate, length in lengths(first).items()}
    assert lengths(tune.ExperimentAnalysis(again.experiment_path)) == extended


def test_a_resume_needs_the_same_scheduler_and_its_code(local_mode):
    scheduler = pbt(custom_explore_fn=lambda config: config)
    first = run(Grower, scheduler, name="same", callbacks=[CtrlC(5)])
    with pytest.raises(covey.ConfigError, match="scheduler differs"):
        run(Grower, ASHAScheduler(), name="same", resume=True)
    with pytest.raises(covey.ConfigError, match=r"Tuner.restore\(path, scheduler=...\)"):
        tune.Tuner.restore(first.experiment_path, Grower).fit()
    assert tune.Tuner.restore(first.experiment_path, Grower, scheduler=scheduler, verbose=0).fit().num_terminated == 13


@pytest.mark.parametrize(
    ("scheduler", "stop", "expected"),
    [
        (ASHAScheduler(max_t=100), 200, "max_t=100 ends trials, before the stop rule's 200"),
        (ASHAScheduler(max_t=100), 50, "the stop rule ends trials before the scheduler's max_t=100"),
        (ASHAScheduler(), 200, "training_iteration 1, 4, 16 and 64, by score\n           max_t follows the stop rule"),
        (ASHAScheduler(), None, "default max_t=100 ends trials"),
        (ASHAScheduler(grace_period=10), 5, "ASHA has no effect"),
        (HyperBandScheduler(), 81, "runs the first 5 trials to the end"),
    ],
)
def test_the_plan_says_which_limit_wins(scheduler, stop, expected):
    assert expected in plan_of(scheduler, stop and {"training_iteration": stop})


@pytest.mark.parametrize(("max_t", "expected"), [(None, 120), (7, 7)])
def test_max_t_ends_trials_only_if_it_is_set(max_t, expected, local_mode):
    assert lengths(run(Grower, ASHAScheduler(max_t=max_t), 120, config={"rate": 1})) == {1: expected}


def test_a_metric_that_only_some_iterations_have(local_mode):
    config = tiny(lr=tune.grid_search([1e-2, 0, 0, 0]), evaluation_interval=3, evaluation_duration=3, seed=None)
    scheduler = ASHAScheduler(metric="evaluation/episode_reward_mean", mode="max", grace_period=2, reduction_factor=8)
    np.random.seed(0)
    analysis = tune.run("PPO", config=config, scheduler=scheduler, stop={"training_iteration": 6}, verbose=0)
    assert {trial.metrics["training_iteration"] for trial in analysis.trials} == {3, 6}


class Unsaved(tune.Trainable):
    def step(self):
        return {"score": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheduler": ASHAScheduler(), "metric": None, "mode": None}, "must know what is better"),
        ({"scheduler": pbt()}, "PBT needs a population"),
        ({"scheduler": pbt(), "num_samples": 4, "trainable": Unsaved}, "needs save_ and load_checkpoint"),
        ({"scheduler": pbt(), "num_samples": 4, "num_seeds": 2}, "cannot be combined with num_seeds"),
        ({"scheduler": ASHAScheduler}, "must be an instance"),
        (
            {"scheduler": ASHAScheduler("timestep_total"), "trainable": "PPO", "space": tiny(), "metric": None},
            "time_attr 'timestep_total' is unknown",
        ),
        (
            {
                "scheduler": pbt(hyperparam_mutations={"lrr": [1]}),
                "trainable": "PPO",
                "space": tiny(),
                "num_samples": 2,
            },
            "probably mean 'lr'",
        ),
        (
            {
                "scheduler": pbt(hyperparam_mutations={"model": {"fcnet_hiddens": [[8], [16]]}}),
                "trainable": "PPO",
                "space": tiny(),
                "num_samples": 2,
            },
            "weights would not fit",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(arguments, message):
    with pytest.raises(covey.ConfigError, match=message):
        plan_of(**arguments)
