"""`covey auto`. Whether it meets its budget and its scores is measured in benchmarks/auto.py."""

import dataclasses
import datetime
import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from in_process import invoke
from support import TINY, results_written, rows_of, same_bits, saved_weights, wait_until, write
from toy_simulators import Licensed, free_port

import covey
from covey import tune
from covey.algorithms import SAC
from covey.autotune import budget, course, leaders, on_policy, replay, space, steering, winner
from covey.autotune import survey as survey_module
from covey.autotune.survey import survey
from covey.autotune.terms import Terms
from covey.common.durations import as_seconds
from covey.envs.probe import Findings
from covey.envs.source import find_env
from covey.rl.checkpoint import read_checkpoint
from covey.rllib.names import config_class
from covey.store.experiment import StoredExperiment

POINTER = """
import gymnasium, numpy as np

class Pointer(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1):
        self.prize = prize

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.hits = 0
        return self.draw(), {}

    def draw(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([2 * self.side - 1])

    def step(self, action):
        self.hits += (is_right := action == self.side)
        return self.draw(), self.prize * is_right, False, False, {"hits": self.hits}

def left(observation):
    return 0
"""


@pytest.fixture
def four_rounds(monkeypatch):
    """Of a few thousand steps each, however slow the machine is."""
    rounds = []
    decide = steering.Steering._decide
    monkeypatch.setattr(steering.Steering, "_decide", lambda *given: rounds.append(1) or decide(*given))
    monkeypatch.setattr(budget, "is_used_up", lambda *_: len(rounds) >= 3)
    monkeypatch.setattr(budget, "iteration_seconds", lambda *_: 0.01)
    monkeypatch.setattr(budget, "survey_seconds", lambda _: (0.05, 60))
    monkeypatch.setattr(budget, "divide", lambda *_: budget.Division(20, 1, 0.01, 10, 100, 300))
    monkeypatch.setattr(budget, "MOST_EPISODES", 20)
    return rounds


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("10m", 600),
        ("1.5 min", 90),
        ("1h30m", 5400),
        (45.5, 45.5),
        (datetime.timedelta(hours=2), 7200),
    ],
)
def test_budgets(given, seconds):
    assert as_seconds(given) == seconds


@pytest.mark.parametrize("given", ["", "soon", "-5m", "0", "1h30", "1,5m", "10ms", None])
def test_what_is_no_budget(given):
    with pytest.raises(covey.ConfigError, match="such as 90s, 10m"):
        as_seconds(given)


@given(st.floats(10, 1e6), st.floats(1e-7, 1), st.integers(0, 10_000), st.none() | st.floats(0, 1))
def test_training_and_the_verdict_fit_the_budget_or_a_sufficient_one_is_named(seconds, cost, steps, rule):
    costs = budget.Costs(cost, 1, steps, steps > 0, None, rule)
    try:
        division = budget.divide(seconds, 2, costs)
    except covey.ConfigError as error:
        assert "or more" in str(error)
        return
    verdict = budget.FEWEST_EPISODES * costs.episode_steps * (cost if rule is None else 2 * cost + rule)
    assert 0 < division.training_seconds < seconds - 2 - verdict
    assert division.iteration_seconds <= 1.5 * budget.LONGEST_ITERATION


@pytest.mark.parametrize(
    ("env", "step_seconds", "is_warm", "algorithm"),
    [
        ("CartPole-v1", 1e-5, False, "PPO"),
        ("CartPole-v1", 4e-4, False, "PPO"),
        ("CartPole-v1", 0.01, False, "DQN"),
        ("Pendulum-v1", 0.01, False, "SAC"),
        ("Pendulum-v1", 0.01, True, "SAC"),
        ("pettingzoo.classic.tictactoe_v3", 1e-4, False, "PPO"),
    ],
)
def test_a_slow_env_gets_replay_and_a_game_self_play(env, step_seconds, is_warm, algorithm):
    seen = dataclasses.replace(survey(find_env(env), None, 0.01, 60), step_seconds=step_seconds)
    start = space.start_for(seen, Terms(240, 2, is_warm))
    assert (start.algorithm, "self_play" in start.config) == (algorithm, "tictactoe" in env)
    config_class(algorithm).from_dict(start.config | {"env": env}).validate()


@pytest.mark.parametrize(
    ("found", "step_ms", "cpus", "workers", "envs", "rate"),
    [
        ({"cpu_share": 0.05, "not_in_threads": ""}, 40, 2, 1, 8, 2.5),
        ({"cpu_share": 0.05}, 40, 2, 8, 1, 2.5),
        ({"cpu_share": 0.05, "only_one": "no licence"}, 10, 2, 1, 1, 5),
        ({"cpu_share": 0.4, "only_one": "no licence"}, 10, 1, 1, 1, 3),
        ({}, 30, 4, 3, 1, 5),
        ({}, 1000, 2, 1, 1, 8),
    ],
)
def test_updates_fill_the_time_that_a_slow_simulator_leaves(found, step_ms, cpus, workers, envs, rate):
    seen = survey(find_env("Pendulum-v1"), None, 0.01, 60)
    timed = {"step_seconds": step_ms / 1000, "update_seconds": 0.002, "findings": Findings(step_ms / 1000, **found)}
    config = space.start_for(dataclasses.replace(seen, **timed), Terms(3600, cpus)).config
    assert [config[key] for key in ("num_workers", "num_envs_per_worker", "updates_per_step")] == [workers, envs, rate]
    assert config["train_batch_size"] == SAC().batch_size


@pytest.mark.usefixtures("no_report")
@pytest.mark.thorough
def test_auto_times_an_update_and_makes_do_with_one_licence(four_rounds, capsys):
    four_rounds.extend([1, 1, 1])  # so one is left
    result = covey.auto(Licensed, "1h", env_config={"port": free_port(), "seconds": 0.006})
    assert (result.algorithm, result.config["num_workers"], result.config["num_envs_per_worker"]) == ("DQN", 1, 1)
    assert result.evaluation.means["length"].value == 7
    assert not any(trial.failure for trial in StoredExperiment(result.path).trials.values())
    assert "no licence is free" in capsys.readouterr().out
    seen = survey(find_env("Pendulum-v1"), None, 0.01, 60)
    assert (
        replay.with_timed_update(seen, space.start_for(seen, Terms(60, 1, steps=1000))).update_seconds
        != seen.update_seconds
    )


def test_from_an_env_and_a_rule_to_a_verdict_a_policy_settings_and_a_report(
    four_rounds, local_mode, monkeypatch, capsys
):
    write("pointer.py", POINTER)
    monkeypatch.syspath_prepend(".")
    options = {"env_config": {"prize": 2}, "horizon": 10, "name": "found", "baseline": "pointer:left"}
    goal = {"metric": "hits", "constraints": "return >= 5", "eval_env_config": {"prize": 3}}
    result = covey.auto("pointer.Pointer", "1h", warm_start=False, **options, **goal)
    assert len(capsys.readouterr().out.splitlines()) < 25
    assert (result.confirmation.best.score.value, result.evaluation.means["return"].value) == (10, 30)
    assert "It beats left: its mean hits is 10" in result.confirmation.verdict
    assert result.checkpoint == Path("results/found/best_policy").absolute()
    assert [covey.load_policy(result.checkpoint).act([side]) for side in (-1, 1)] == [0, 1]
    assert "It beats left" in result.report.read_text()
    assert "It beats left" in invoke("status", result.path)
    assert "mean 20" in invoke("eval", result.path, "--import", "pointer")

    invoke("tune", result.config_file)
    (again,) = tune.ExperimentAnalysis("results/found_best").trials
    assert again.config["lr"] == [result.config, *result.changes][-1]["lr"]
    assert again.metrics["evaluation"]["episode_reward_mean"] == 20

    four_rounds.clear()
    longer = covey.auto("pointer.Pointer", "1h", name="found", resume=True, baseline="pointer:left", verbose=0)
    assert (longer.path, longer.evaluation.means["return"].value) == (result.path, 30)
    assert {trial.iteration for trial in StoredExperiment(result.path).trials.values()} == {7}


@pytest.mark.usefixtures("local_mode", "no_report")
def test_all_trials_go_on_from_the_rounds_best_checkpoint(four_rounds, monkeypatch):
    start_for = space.start_for
    monkeypatch.setattr(space, "start_for", lambda *given: dataclasses.replace(start_for(*given), trials=2))
    result = covey.auto("covey/CartPole-v1", "1h", verbose=0)
    trials = list(StoredExperiment(result.path).trials.values())
    scores = [trial.values("evaluation/episode_reward_mean") for trial in trials]
    for iteration in (1, 2, 3):
        steps = [(t.number, s) for t in trials for s in t.lineage if s.iteration == iteration]
        (start,) = {(number, iteration) if s.donor is None else (s.donor, s.donor_iteration) for number, s in steps}
        assert scores[start[0]][start[1]] >= max(own[iteration] for own in scores)
    kept = [saved for trial in trials for saved in trial.checkpoints]
    assert result.confirmation.best.tuning_score >= max(own[4] for own in scores)
    twins = [saved for saved in kept if same_bits(saved_weights(result.checkpoint), saved_weights(saved.path))]
    assert {saved.merit[1] for saved in twins} == {result.confirmation.best.tuning_score}


@pytest.mark.parametrize(
    ("early", "unmet", "wins"), [([12, 7, 14], 0, 2), ([12, 12.1, 11.9], 0, 1), ([5, 5, 5], -1, 1), ([9, 9, 9], 0, 2)]
)
def test_an_earlier_checkpoint_wins_only_beyond_doubt_or_by_a_constraint(early, unmet, wins):
    rows, saved = [], []
    for at, (returns, shortfall) in enumerate([(early, 0), ([10, 10, 10], unmet)], 1):
        evaluation = {"episode_reward_mean": np.mean(returns), "hist_stats": {"episode_reward": returns}}
        rows.append({"training_iteration": at, "evaluation": evaluation})
        saved.append(SimpleNamespace(iteration=at, merit=(shortfall, np.mean(returns))))
    trial = SimpleNamespace(checkpoints=saved, history=lambda: rows, latest={"episode_reward_mean": 0})
    assert leaders.winner_of([trial], ("evaluation/episode_reward_mean", "max")).saved.iteration == wins


@pytest.mark.parametrize(("worst_in_training", "wins"), [(-50, 2), (2.5, 1)])
def test_luck_with_a_rare_loss_does_not_bring_an_earlier_checkpoint_back(worst_in_training, wins):
    rows, saved = [], []
    for at, score in enumerate([3, 1], 1):
        figures = {"episode_reward_mean": score, "episode_reward_min": score}
        evaluation = figures | {"hist_stats": {"episode_reward": [score] * 10}}
        rows.append({"training_iteration": at, "episode_reward_min": worst_in_training, "evaluation": evaluation})
        saved.append(SimpleNamespace(iteration=at, merit=(0, score)))
    trial = SimpleNamespace(checkpoints=saved, history=lambda: rows, latest={"episode_reward_mean": 0})
    assert leaders.winner_of([trial], ("evaluation/episode_reward_mean", "max")).saved.iteration == wins


def test_an_ordinary_spread_of_returns_does_not_pass_for_a_rare_loss():
    rows, saved, luck = [], [], np.random.default_rng(0).normal(900, 30, 200)
    for at, returns in enumerate([luck + 0.5, luck], 1):
        figures = {"episode_reward_mean": returns.mean(), "episode_reward_min": returns.min()}
        evaluation = figures | {"hist_stats": {"episode_reward": returns.tolist()}}
        rows.append({"training_iteration": at, "episode_reward_min": 900 - 4 * 30, "evaluation": evaluation})
        saved.append(SimpleNamespace(iteration=at, merit=(0, returns.mean())))
    trial = SimpleNamespace(checkpoints=saved, history=lambda: rows, latest={"episode_reward_mean": 0})
    assert leaders.winner_of([trial], ("evaluation/episode_reward_mean", "max")).saved.iteration == 1


@pytest.mark.parametrize(
    ("behind", "ahead", "is_open"),
    [
        ((843, 853), (904, 904), False),
        ((843, 873), (904, 904), True),
        ((843, 880), (870, 904), False),
        ((9, 9), (9, 10), False),
    ],
)
def test_a_race_stays_open_while_the_one_behind_would_catch_up_in_two_rounds(behind, ahead, is_open):
    def candidate(scores):
        evaluations = [{"episode_reward_mean": one, "hist_stats": {"episode_reward": [one] * 3}} for one in scores]
        rows = [{"training_iteration": at, "evaluation": one} for at, one in enumerate(evaluations, 1)]
        return leaders.Candidate(SimpleNamespace(history=lambda: rows), SimpleNamespace(merit=(0, scores[-1])))

    ranking = "evaluation/episode_reward_mean", "max"
    assert leaders.is_catching_up(candidate(behind), candidate(ahead), 1, ranking) == is_open


def test_episodes_that_were_cut_sooner_do_not_look_cheaper():
    rows, saved = [], []
    for at, limit in enumerate([50, 400], 1):
        evaluation = {
            "episode_reward_mean": -limit,
            "num_cut_episodes": 3,
            "hist_stats": {"episode_reward": [-limit] * 3},
        }
        rows.append({"training_iteration": at, "evaluation": evaluation, "config": {course.EPISODE_STEPS: limit}})
        saved.append(SimpleNamespace(iteration=at, merit=(-limit, -limit)))
    trial = SimpleNamespace(checkpoints=saved, history=lambda: rows, latest={"episode_reward_mean": 0})
    assert leaders.winner_of([trial], ("evaluation/episode_reward_mean", "max")).saved.iteration == 2


@pytest.mark.parametrize(("noise", "kept"), [(-1e9, "tanh"), (1e9, "relu")])
@pytest.mark.usefixtures("local_mode", "no_report")
@pytest.mark.thorough
def test_tanh_trains_apart_and_takes_over_only_if_it_is_clearly_better(four_rounds, monkeypatch, noise, kept):
    start_for = space.start_for
    monkeypatch.setattr(space, "start_for", lambda env, terms: start_for(env, dataclasses.replace(terms, cpus=2)))

    def decide(self, store, record, decide=steering.Steering._decide):
        monkeypatch.setattr(steering.Steering, "_is_race_over", lambda *_: record.iteration >= 2)
        monkeypatch.setattr(leaders, "noise_between", lambda *_: noise if record.iteration == 2 else 1e9)
        return decide(self, store, record)

    monkeypatch.setattr(steering.Steering, "_decide", decide)
    monkeypatch.setattr(on_policy, "STEPS_FOR_BREADTH", 1)
    result = covey.auto("covey/CartPole-v1", "1h", verbose=0)
    stored = StoredExperiment(result.path)
    used = [[row["config"]["model"]["fcnet_activation"] for row in trial.history()] for trial in stored.trials.values()]
    assert used == [["relu", "relu", kept, kept], ["tanh", "tanh", kept, kept]]
    assert all(step.donor is None for trial in stored.trials.values() for step in trial.lineage if step.iteration == 1)
    network = read_checkpoint(result.checkpoint).description("default_policy")
    assert network.body.activation == result.config["model"]["fcnet_activation"]


@pytest.mark.parametrize(
    "env", ["pettingzoo.classic.tictactoe_v3", pytest.param("toy_agents.Cues", marks=pytest.mark.thorough)]
)
@pytest.mark.usefixtures("local_mode", "no_report")
def test_several_agents(four_rounds, env):
    assert "random play" in covey.auto(env, "1h", baseline="random", verbose=0).confirmation.verdict


def test_ctrl_c_leaves_every_output_and_a_command_that_goes_on():
    write("elsewhere/pointer.py", POINTER)
    arguments = "elsewhere/pointer.py:Pointer --horizon 10 --budget 60s --baseline elsewhere/pointer.py:left --name a"
    arguments += " --num-cpus 1 --no-warm-start"
    with subprocess.Popen(
        [sys.executable, "-m", "covey", "auto", *arguments.split()], stdout=subprocess.PIPE, text=True
    ) as run:
        wait_until(lambda: list(Path("results/a").glob("*/checkpoint_000001")))
        run.send_signal(signal.SIGINT)
        output = run.communicate(timeout=90)[0]
    assert run.returncode == 130
    assert {"best_policy", "best_config.yaml", "report.html"} <= {path.name for path in Path("results/a").iterdir()}
    before = json.loads(Path("results/a/confirmation/evaluation.json").read_text())["time"]
    assert "Verdict" in invoke(*shlex.split(output.split("Resume   covey ")[1]), "--time-budget-s", "4")
    assert json.loads(Path("results/a/confirmation/evaluation.json").read_text())["time"] > before


def test_the_settings_file_repeats_a_winner_whose_values_changed_on_the_way(local_mode):
    config, changes = (
        TINY | {"env": "CartPole-v1", "lr": 0.01},
        [{"at": 2, "lr": 0.02, "gamma": 0.5}, {"at": 3, "lr": 0.03}],
    )
    invoke("tune", winner.write_settings("PPO", config, changes, Path.cwd()))
    (folder,) = results_written()
    assert [(row["config"]["lr"], row["config"].get("gamma")) for row in rows_of(folder)] == [
        *[(0.01, None)] * 2,
        (0.02, 0.5),
        (0.03, 0.5),
    ]
    for wrong in ([], [{"lr": 1}], [{"at": 2}, {"at": 1}], {"at": 1}):
        with pytest.raises(covey.ConfigError, match="change"):
            tune.create_scheduler("replay", changes=wrong)


def test_an_env_that_fails_every_trial_ends_the_run_with_its_error(local_mode):
    class Fragile(gymnasium.Env):
        observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return np.zeros(1, "f4"), {}

        def step(self, action):
            return np.full(1, np.nan, "f4"), 0.0, False, False, {}

    with pytest.raises(covey.TuneError, match=r"observation\[0\] is nan"):
        covey.auto(Fragile, "1m", verbose=0)


def test_a_search_that_stops_before_its_first_evaluation_says_so(local_mode):
    config = TINY | {"env": "CartPole-v1", "evaluation_interval": 5}
    analysis = tune.run("PPO", config=config, stop={"training_iteration": 1}, verbose=0)
    with pytest.raises(covey.TuneError, match="no trial has been evaluated yet"):
        tune.Tuner.restore(analysis.experiment_path).get_results().get_best_result(
            "evaluation/episode_reward_mean", "max"
        )


def test_the_command_names_a_wrong_env_or_budget(local_mode):
    assert "CartPole-v1" in invoke("auto", "CartPol-v1", code=1)
    assert "The budget is too small" in invoke("auto", "CartPole-v1", "--budget", "2s", code=1)
    assert "no number 'profit'" in invoke("auto", "CartPole-v1", "--metric", "profit", "--budget", "1m", code=1)
    assert not Path("results").exists()


def test_one_pause_of_the_machine_does_not_make_a_fast_env_seem_slow(local_mode, monkeypatch):
    looks, really_played = [], survey_module._played

    def played(*arguments):
        found, *rest = really_played(*arguments)
        looks.append(found)
        found.seconds, found.env_seconds = 0.5, 0.01 * found.steps if len(looks) == 1 else 0.0
        return found, *rest

    monkeypatch.setattr(survey_module, "_played", played)
    seen = survey(find_env("CartPole-v1"), None, 0.01)
    assert seen.step_seconds == seen.findings.seconds_per_step and len(looks) == 2
