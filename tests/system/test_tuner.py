"""Functions and classes as trials, and reading their results."""

import json
import math
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import rows_of, tiny, wait_until
from toy_envs import Toy
from toy_trainables import Counter

import covey
from covey import air, tune
from covey.air import session
from covey.tune.logger import LoggerCallback
from covey.tune.stopper import CombinedStopper, MaximumIterationStopper, TimeoutStopper


def scripted(config):
    for score in config["scores"]:
        tune.report({"score": score}, checkpoint=air.Checkpoint.from_dict({"score": score}))


def endless(config):
    for count in range(10**9):
        tune.report(count=count)


def test_trials_run_side_by_side_in_warm_processes_in_the_users_folder(tmp_path):
    def meet(config):
        Path(f"pid-{os.getpid()}").touch()
        wait_until(lambda: len(list(Path().glob("pid-*"))) == 2)
        return {"cwd": str(Path.cwd())}

    results = [trial.last_result for trial in tune.run(meet, num_samples=6).trials]
    assert len({result["pid"] for result in results} - {os.getpid()}) == 2
    assert {result["cwd"] for result in results} == {str(tmp_path)}
    fresh = tune.run(lambda config: 1, num_samples=3, reuse_actors=False, max_concurrent_trials=1).trials
    assert len({trial.last_result["pid"] for trial in fresh}) == 3


def test_local_mode_runs_in_this_process(local_mode):
    lock = threading.Lock()
    assert tune.run(lambda config: {"held": lock.locked()}).trials[0].last_result["pid"] == os.getpid()


def test_what_cannot_reach_a_worker_is_refused_before_launch(tmp_path):
    lock = threading.Lock()
    with pytest.raises(covey.ConfigError, match=r"cannot be sent.*lock.*local_mode"):
        tune.run(lambda config: {"held": lock.locked()})
    assert not list(tmp_path.iterdir())


def test_every_way_for_a_function_to_report(local_mode):
    def reports(config):
        tune.report(score=np.float32(1))
        tune.report({"score": 2, "nested": {"array": np.arange(2)}})
        session.report({"score": 3, "id": session.get_trial_id(), "dir": tune.get_context().get_trial_dir()})
        return {"score": 4}

    def yields(config):
        yield {"score": 1}
        yield {"score": 2}

    trial = tune.run(reports).trials[0]
    rows = rows_of(trial.path)
    assert [(row["training_iteration"], row["score"]) for row in rows] == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert (rows[1]["nested"], rows[2]["id"], rows[2]["dir"]) == ({"array": [0, 1]}, trial.trial_id, trial.path)
    assert trial.last_result["done"]
    assert tune.run(yields).trials[0].last_result["score"] == 2
    assert tune.run(lambda config: config["x"], config={"x": tune.grid_search([2, 1])}, mode="min").best_config == {
        "x": 1
    }
    assert tune.run(lambda config: None).trials[0].status == "TERMINATED"


def test_a_stopped_function_unwinds():
    def careful(config):
        try:
            endless(config)
        finally:
            Path("unwound").touch()

    assert tune.run(careful, stop={"count": 3}).trials[0].last_result["training_iteration"] == 4
    assert Path("unwound").exists()


@pytest.mark.parametrize(
    ("stop", "iterations", "reason"),
    [
        ({"count": 9, "training_iteration": 3}, 3, "training_iteration >= 3"),
        (lambda trial_id, result: result["count"] == 1, 2, "the function <lambda>"),
        (CombinedStopper(MaximumIterationStopper(4), TimeoutStopper(999)), 4, "training_iteration >= 4"),
    ],
)
def test_each_trial_records_the_rule_that_ended_it(stop, iterations, reason, local_mode):
    trial = tune.run(endless, stop=stop).trials[0]
    assert (len(rows_of(trial.path)), trial.stop_reason) == (iterations, reason)
    assert tune.Result.from_path(trial.path).stop_reason == reason


def test_a_stopper_or_a_time_budget_ends_an_endless_search():
    class AfterFive(tune.Stopper):
        seen = 0

        def __call__(self, trial_id, result):
            self.seen += 1
            return False

        def stop_all(self):
            return self.seen >= 5

    assert len(tune.run(lambda config: 1, num_samples=-1, stop=AfterFive(), max_concurrent_trials=1).trials) == 5
    trials = tune.run(lambda config: time.sleep(600), num_samples=-1, time_budget_s=1).trials
    assert [(trial.status, trial.stop_reason) for trial in trials] == [("TERMINATED", "time_budget_s=1")] * 2


def test_keys_from_user_code_are_checked_at_the_first_result(local_mode, capsys):
    tune.run(scripted, config={"scores": [1, 2]}, stop={"scroe": 1}, metric="scores", mode="max")
    said = capsys.readouterr().out
    assert "The stop key 'scroe' is not in the result. You probably mean 'score'" in said
    assert "The metric 'scores' is not in the result" in said
    with pytest.raises(covey.ConfigError, match=r"'cuont' is not in the result.*No other rule"):
        tune.run(Counter, stop={"cuont": 3})


def test_best_trial_config_and_folder_agree_under_each_scope(local_mode):
    space = {"scores": tune.grid_search([[9, 1], [5, 5], [math.nan, math.nan], [2, math.inf]])}
    analysis = tune.run(scripted, config=space, metric="score", mode="max")
    grid = tune.Tuner.restore(analysis.experiment_path).get_results()
    for scope, number in (("last", 1), ("all", 0)):
        best = analysis.trials[number]
        assert analysis.get_best_trial(scope=scope) == grid.get_best_result(scope=scope) == best
        assert (analysis.get_best_config(scope=scope), analysis.get_best_logdir(scope=scope)) == (
            best.config,
            best.path,
        )
    assert (analysis.best_config, analysis.best_result["score"]) == ({"scores": [5, 5]}, 5)
    assert analysis.get_best_trial(mode="min") == analysis.trials[0]
    assert analysis.get_best_trial(filter_nan_and_inf=False) == analysis.trials[3]


def test_nan_never_wins_among_checkpoints_and_all_nan_is_explained(local_mode, capsys):
    analysis = tune.run(scripted, config={"scores": [math.nan, 1, 3, 2]})
    for mode, score in (("max", 3), ("min", 1)):
        assert analysis.get_best_checkpoint(analysis.trials[0], "score", mode).to_dict() == {"score": score}
    lost = tune.run(scripted, config={"scores": [math.nan]}, metric="score", mode="max")
    assert lost.get_best_trial() is None
    assert lost.get_best_checkpoint(lost.trials[0]) is None
    said = capsys.readouterr()
    assert "NaN, or not a number, in every trial" in said.out
    assert "NaN at every checkpoint" in said.err
    with pytest.raises(covey.TuneError, match="NaN"):
        tune.Tuner.restore(lost.experiment_path).get_results().get_best_result()


@pytest.mark.parametrize(("attribute", "kept"), [("score", [9, 2]), ("min-score", [1, 2]), (None, [2])])
def test_keeping_one_checkpoint_keeps_the_best_with_its_own_score_and_the_newest(attribute, kept, local_mode):
    scores = {"scores": [math.nan, 1, 9, 3, 2]}
    trial = tune.run(scripted, config=scores, keep_checkpoints_num=1, checkpoint_score_attr=attribute).trials[0]
    assert [(c.to_dict()["score"], c.metrics["score"], result["score"]) for c, result in trial.best_checkpoints] == [
        (s,) * 3 for s in kept
    ]
    assert len(list(Path(trial.path).glob("checkpoint_*"))) == len(kept)


def test_an_evaluation_metric_works_everywhere_though_some_iterations_lack_it(local_mode, capsys):
    key, config = "evaluation/episode_reward_mean", tiny(evaluation_interval=2, seed=tune.grid_search([0, 1]))
    reporter = tune.CLIReporter(metric_columns={key: "held out"})
    analysis = tune.run(
        "PPO",
        config=config,
        metric=key,
        mode="max",
        stop={"training_iteration": 5},
        checkpoint_freq=1,
        progress_reporter=reporter,
    )
    last = [rows_of(trial.path)[3]["evaluation"]["episode_reward_mean"] for trial in analysis.trials]
    assert analysis.best_result["evaluation"]["episode_reward_mean"] == max(last)
    assert analysis.dataframe()[key].tolist() == last
    assert analysis.best_checkpoint.path[-1] in "24"
    said = capsys.readouterr().out
    assert "held out" in said
    assert f"{min(last):.4g}" in said
    assert (
        tune.run("PPO", config=tiny(evaluation_interval=3), stop={key: 1}).trials[0].last_result["training_iteration"]
        == 3
    )


def test_dataframes(local_mode):
    analysis = tune.run(
        scripted, config={"scores": tune.grid_search([[9, 1], [5, 6]]), "a": {"b": 1}}, metric="score", mode="max"
    )
    assert analysis.dataframe()[["score", "config/a/b"]].to_numpy().tolist() == [[1, 1], [6, 1]]
    assert analysis.dataframe("score", "max")["score"].tolist() == [9, 6]
    assert analysis.best_dataframe["score"].tolist() == [5, 6]
    assert analysis.best_result_df.index.tolist() == [analysis.best_trial.trial_id]
    assert list(analysis.trial_dataframes) == list(analysis.get_all_configs()) == [t.path for t in analysis.trials]
    assert tune.ExperimentAnalysis(analysis.experiment_path).best_config == analysis.best_config


@pytest.mark.parametrize("form", ["dict", "file", "folder", "none"])
def test_a_class_is_saved_and_restored(form, local_mode):
    first = tune.run(
        tune.with_parameters(Counter, start=100),
        config={"form": form},
        stop={"training_iteration": 3},
        checkpoint_freq=2,
    ).trials[0]
    assert [Path(checkpoint).name for checkpoint, _ in first.best_checkpoints] == [
        "checkpoint_000002",
        "checkpoint_000003",
    ]
    result = tune.run(Counter, config={"form": form, "last": 105}, restore=first.checkpoint).trials[0].last_result
    assert (result["count"], result["training_iteration"], result["timesteps_total"]) == (105, 5, 50)


def test_function_checkpoints_in_each_generations_style(local_mode):
    def oldest(config, checkpoint_dir=None):
        start = int(Path(checkpoint_dir, "n").read_text()) if checkpoint_dir else 0
        with tune.checkpoint_dir(step=start) as folder:
            Path(folder, "n").write_text(str(start + 1))
        tune.report(n=start + 1)

    def newest(config):
        with tune.get_checkpoint().as_directory() as folder:
            start = int(Path(folder, "n").read_text())
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "n").write_text(str(start + 1))
            tune.report({"n": start + 1}, checkpoint=tune.Checkpoint.from_directory(folder))

    def in_its_own_folder(config):
        folder = Path(tune.get_trial_dir(), "checkpoint_000004")
        tune.get_checkpoint().to_directory(folder)
        tune.report({"n": 0}, checkpoint=folder)

    checkpoint = None
    for function in (oldest, oldest, newest, in_its_own_folder):
        checkpoint = tune.run(function, restore=checkpoint).trials[0].checkpoint
    assert (Path(checkpoint).name, Path(checkpoint, "n").read_text()) == ("checkpoint_000004", "3")


def test_parameters_reach_each_trial_unchanged_and_stay_out_of_the_config():
    def spoil(config, data):
        data[0] += 1
        return {"first": data[0]}

    trials = tune.run(
        tune.with_resources(tune.with_parameters(spoil, data=np.zeros(10**6)), {"cpu": 2}), num_samples=3
    ).trials
    assert [(trial.last_result["first"], trial.config) for trial in trials] == [(1, {})] * 3
    with pytest.raises(covey.ConfigError, match=r"spoil\(config, data\) cannot be called.*with_parameters"):
        tune.run(spoil)


def test_callbacks_hear_of_everything_in_order(local_mode):
    heard = []

    class Listener(LoggerCallback):
        def log_trial_start(self, trial):
            heard.append(("start", trial.config["scores"]))

        def log_trial_result(self, iteration, trial, result):
            heard.append(result["score"])

        def on_checkpoint(self, checkpoint, **info):
            heard.append(checkpoint.to_dict())

        def log_trial_end(self, trial, failed=False):
            heard.append(("end", failed))

        def on_experiment_end(self, trials, **info):
            heard.append([trial.status for trial in trials])

    tune.run(
        scripted, config={"scores": tune.grid_search([[7], None])}, callbacks=[Listener()], raise_on_failed_trial=False
    )
    assert heard == [
        ("start", [7]),
        7,
        {"score": 7},
        ("end", False),
        ("start", None),
        ("end", True),
        ["TERMINATED", "ERROR"],
    ]


def test_an_error_in_a_callback_is_raised_after_the_trials_are_saved(tmp_path):
    class Broken(tune.Callback):
        def on_trial_result(self, **info):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        tune.run(Counter, name="run", callbacks=[Broken()])
    (result,) = tune.Tuner.restore(tmp_path / "results/run").get_results()
    assert (result.status, result.checkpoint.to_dict()["count"]) == ("INTERRUPTED", result.metrics["count"])


def test_names_from_users_become_short_safe_folders(local_mode, tmp_path):
    space = {f"a_very_long_parameter_name_{n}": tune.choice([1e-5]) for n in range(30)}
    covey.register_env("team/env:v1?" + "x" * 200, lambda config: Toy())
    trial = tune.run(
        "PPO", config=tiny("team/env:v1?" + "x" * 200, env_config=space), stop={"training_iteration": 1}
    ).trials[0]
    assert Path(trial.path).name.startswith("PPO_team-env-v1-x")
    assert len(Path(trial.path).name) < 60
    assert json.loads(Path(trial.path, "params.json").read_text())["env_config"] == dict.fromkeys(space, 1e-5)
    named = tune.run(
        lambda c: 1,
        "../con",
        num_samples=2,
        trial_dirname_creator=lambda t: "NUL",
        trial_name_creator=lambda t: f"my {t.trial_id}",
    )
    assert Path(named.experiment_path).parent == tmp_path / "results"
    assert [Path(trial.path).name for trial in named.trials] == ["_NUL", f"_NUL_{named.trials[1].trial_id}"]
    assert str(named.trials[0]) == f"my {named.trials[0].trial_id}"


def test_a_subclass_of_ppo_and_a_registered_name(local_mode):
    class Scored(covey.PPO):
        def step(self):
            return super().step() | {"mine": self.iteration}

    tune.register_trainable("scored", Scored)
    assert tune.run("scored", config=tiny(), stop={"mine": 2}).trials[0].last_result["timesteps_total"] == 384
