"""`covey auto`. Whether it meets its budget and its scores is measured in benchmarks/auto.py."""

import datetime
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, command, results_written, rows_of, write

import covey
from covey import tune
from covey.autotune import budget, space, timing, winner
from covey.experiment.run import ExperimentRun
from covey.rllib.algorithms.ppo import OPTIONS
from covey.rllib.description import describe
from covey.store.records import Status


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
    assert budget.as_seconds(given) == seconds


@pytest.mark.parametrize("given", ["", "soon", "-5m", "0", "1h30", "1,5m", "10ms", None])
def test_what_is_no_budget(given):
    with pytest.raises(covey.ConfigError, match="such as 90s, 10m"):
        budget.as_seconds(given)


@given(st.floats(10, 1e6), st.floats(1e-6, 1), st.integers(1, 256))
def test_the_search_and_the_confirmation_fit_the_budget_or_a_sufficient_one_is_named(seconds, cost, cpus):
    try:
        division = budget.divide(seconds, cost, cpus)
    except covey.ConfigError as error:
        assert "Allow that or more" in str(error)
        return
    trial = division.trial_steps * cost * (1 + budget.EVALUATION_SHARE)
    searching = division.population / cpus * trial
    assert division.population >= 16
    assert searching <= division.search_seconds
    assert budget.affordable(1.001 * (seconds - searching) + trial, [trial] * 3, cpus) >= (3, 5)
    for batch in space.batch_sizes(division.trial_steps):
        config = (
            space.search_space(division.trial_steps) | space.USUAL | {"env": "CartPole-v1", "train_batch_size": batch}
        )
        assert describe(OPTIONS, config).steps_per_iteration * space.ITERATIONS == division.trial_steps


def test_slow_leaders_cost_seeds_and_then_leaders():
    assert [budget.affordable(seconds, [10, 10, 10], 2) for seconds in (500, 80, 50, 36, 20, 1)] == [
        (3, 10),
        (3, 5),
        (3, 3),
        (2, 3),
        (1, 3),
        (1, 2),
    ]


def test_from_an_env_to_a_policy_settings_and_a_report(monkeypatch):
    write(
        "pointer.py",
        """
        import gymnasium, numpy as np

        class Pointer(gymnasium.Env):
            observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

            def __init__(self, prize):
                self.prize = prize

            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                self.side = int(self.np_random.integers(2))
                return np.float32([2 * self.side - 1]), {}

            def step(self, action):
                reward = self.prize * (action == self.side)
                return self.reset()[0], reward, False, False, {}
        """,
    )
    monkeypatch.syspath_prepend(".")
    # The shortest trials and a short search, but a deadline that even a loaded machine meets.
    monkeypatch.setattr(budget, "divide", lambda *arguments, **others: budget.Division(4096, 4, 150))
    result = covey.auto("pointer.Pointer", "200s", env_config={"prize": 2}, horizon=10, name="found")
    assert result.confirmation.best.score.value == 20
    assert result.checkpoint == Path("results/found/best_policy").absolute()
    assert [covey.load_policy(result.checkpoint).act([side]) for side in (-1, 1)] == [0, 1]
    assert result.confirmation.verdict in result.report.read_text()
    assert "mean 20" in command("eval", result.checkpoint, "--import", "pointer")

    command("tune", result.config_file)
    (again,) = tune.ExperimentAnalysis("results/found_best").trials
    assert {key: value for key, value in again.config.items() if key not in ("seed", *space.MUTATED)} == {
        key: value for key, value in result.config.items() if key not in space.MUTATED
    }
    assert again.config["lr"] == [result.config, *result.changes][-1]["lr"]
    assert again.metrics["evaluation"]["episode_reward_mean"] == 20


def test_the_settings_file_repeats_a_winner_whose_values_changed_on_the_way(local_mode):
    config, changes = (
        TINY | {"env": "CartPole-v1", "lr": 0.01},
        [{"at": 2, "lr": 0.02, "gamma": 0.5}, {"at": 3, "lr": 0.03}],
    )
    command("tune", winner.write_settings(config, changes, 5 * 128, Path.cwd()))
    (folder,) = results_written()
    assert [(row["config"]["lr"], row["config"].get("gamma")) for row in rows_of(folder)] == [
        *[(0.01, None)] * 2,
        (0.02, 0.5),
        *[(0.03, 0.5)] * 2,
    ]
    for wrong in ([], [{"lr": 1}], [{"at": 2}, {"at": 1}], {"at": 1}):
        with pytest.raises(covey.ConfigError, match="change"):
            tune.create_scheduler("replay", changes=wrong)


def test_a_search_that_is_cut_short_still_has_its_leaders_confirmed(monkeypatch, local_mode, capsys):
    def cut_short(run):
        if not run.spec.leaders and any(trial.iteration > 5 for trial in run.store.trials.values()):
            run.stop("time_budget_s", Status.TERMINATED)

    monkeypatch.setattr(ExperimentRun, "check_limits", cut_short)
    monkeypatch.setattr(timing, "seconds_per_step", lambda *arguments: 1e-4)
    monkeypatch.setattr(budget, "divide", lambda *arguments, **others: budget.Division(4096, 3, 150))
    monkeypatch.setattr(budget, "affordable", lambda *arguments: (2, 2))
    result = covey.auto("CartPole-v1", "200s", verbose=0)
    assert "the search was cut short" in capsys.readouterr().err
    assert [leader.score.count for leader in result.confirmation.leaders] == [2, 2]
    assert covey.PPO.from_checkpoint(result.checkpoint).iteration == space.ITERATIONS


def test_an_env_that_fails_every_trial_ends_the_search_early(monkeypatch, local_mode):
    class Fragile(gymnasium.Wrapper):
        def __init__(self):
            super().__init__(gymnasium.make("CartPole-v1"))

        def step(self, action):
            return np.full(4, np.nan), 0.0, False, False, {}

    monkeypatch.setattr(timing, "seconds_per_step", lambda *arguments: 1e-4)
    with pytest.raises(covey.TuneError, match=r"(?s)None of 8 trials ended an episode.*(NaN|nan)"):
        covey.auto(Fragile, "1h", verbose=0)


def test_an_env_of_several_agents_is_refused(local_mode):
    with pytest.raises(covey.ConfigError, match="envs of one agent"):
        covey.auto("pettingzoo.classic.tictactoe_v3", "1h", verbose=0)
    assert not Path("results").exists()


def test_a_search_that_stops_before_its_first_evaluation_says_so(local_mode):
    config = TINY | {"env": "CartPole-v1", "evaluation_interval": 5}
    analysis = tune.run("PPO", config=config, stop={"training_iteration": 1}, verbose=0)
    with pytest.raises(covey.TuneError, match="no trial has been evaluated yet"):
        tune.Tuner.restore(analysis.experiment_path).get_results().get_best_result(
            "evaluation/episode_reward_mean", "max"
        )


def test_the_command_names_a_wrong_env_or_budget():
    assert "CartPole-v1" in command("auto", "CartPol-v1", code=1)
    assert "The budget is too small" in command("auto", "CartPole-v1", "--budget", "2s", code=1)
    assert not Path("results").exists()


def test_the_budget_that_an_error_suggests_covers_the_time_spent_on_starting_up():
    with pytest.raises(covey.ConfigError, match=r"need about 4\d s"):
        budget.divide(-1, 1e-5, 2, spent=40)
