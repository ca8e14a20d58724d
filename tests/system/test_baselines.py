"""A policy beside a baseline, rankings under constraints, and output that must not mislead."""

import csv
import shlex
import sys
from pathlib import Path

import pytest
from in_process import invoke
from scipy import stats
from support import TINY, command, rows_of, tiny, write

import covey
from covey import ConfigError, tune
from covey.cli.user_code import import_modules
from covey.report.html.effects import effects_on
from covey.report.html.page import write_report
from covey.report.screen import PlainScreen
from covey.report.status import show_status
from covey.store.experiment import StoredExperiment

SHOP = """
import gymnasium, numpy as np

class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, config):
        with open(config.get("prices", "prices.csv")) as file:
            self.price = float(file.read())

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.sold, self.luck = 0, 0, self.np_random.normal(0, 100)
        return np.float32([0]), {}

    def step(self, action):
        self.day, self.sold = self.day + 1, self.sold + int(action)
        reward = self.luck + self.price * action * self.np_random.random()
        return np.float32([self.day / 4]), reward, self.day == 4, False, {"sold": self.sold, "luck": self.luck}

def always(observation):
    return 1
"""
EVALUATED = {"evaluation_interval": 2, "evaluation_duration": 4, "evaluation_config": {"explore": False}}
SCORE = "evaluation/episode_reward_mean"


@pytest.fixture
def shop(monkeypatch, local_mode, tmp_path):
    write("shop.py", SHOP), write("prices.csv", "2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "shop", raising=False)
    import_modules(["shop"])
    return TINY | {"env": "shop:Shop", "env_config": {"prices": "prices.csv"}}


def run(config, iterations=2, **options):
    return tune.run("PPO", config=config, stop={"training_iteration": iterations}, name="a", **options)


def status(capsys):
    capsys.readouterr()
    show_status(StoredExperiment("results/a"), PlainScreen(), 10)
    return capsys.readouterr().out


def test_the_paired_difference_is_that_of_playing_by_hand(shop):
    path = tiny(**shop).build().save()
    policy, env = covey.load_policy(path), sys.modules["shop"].Shop({})
    found = covey.evaluate(path, lambda seen: 1 - policy.act(seen), episodes=12, seed=5)

    def by_hand(act, seed):
        seen, total = env.reset(seed)[0], 0
        for _ in range(4):
            seen, reward, *_ = env.step(act(seen))
            total += reward
        return total

    own, other = (
        [by_hand(act, seed) for seed in range(5, 17)] for act in (policy.act, lambda seen: 1 - policy.act(seen))
    )
    gap = found.differences["return"]
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(own, other).confidence_interval())
    assert found.differences["luck"].high == 0
    found.write("episodes.csv")
    rows = list(csv.DictReader(Path("episodes.csv").read_text().splitlines()))
    assert [float(row["return"]) for row in rows] == pytest.approx(own + other)
    assert list(rows[0]) == ["player", "episode", "seed", "return", "length", "sold", "luck"]


def test_an_experiment_stands_for_its_best_evaluated_checkpoint(shop, capsys):
    analysis = run(
        shop | EVALUATED | {"lr": tune.grid_search([0.01, 0.02])}, 7, metric=SCORE, mode="max", keep_checkpoints_num=1
    )
    scores = {
        row["training_iteration"]: row["evaluation"]["episode_reward_mean"]
        for row in rows_of(analysis.best_path)
        if "evaluation" in row
    }
    best = Path(analysis.best_path, f"checkpoint_{max(scores, key=scores.get):06d}")
    assert sorted(Path(analysis.best_path).glob("checkpoint_*")) == [best, best.with_name("checkpoint_000007")]
    assert f"Saved    {best}\n           from iteration" in capsys.readouterr().out
    assert covey.evaluate("results/a", episodes=2).checkpoint == str(best)
    output = invoke("eval", "results/a", "--baseline", "shop:always", "--import", "shop", "-o", "rows.json")
    assert "prices='prices.csv'" in output and "On the same 100 episodes" in output
    assert (
        "On the same 100 episodes" in write_report(StoredExperiment("results/a")).read_text().split('id="verdict"')[0]
    )


@pytest.mark.parametrize("env", ["shop:Shop", "covey/Pendulum-v1", "toy_agents.Cues"])
def test_evaluation_can_meet_the_same_episodes_whatever_the_seed(shop, env):
    def returns(algorithm):
        algorithm.set_weights(first)
        return algorithm.evaluate()["hist_stats"]["episode_reward"]

    algorithms = [tiny(env, seed=seed, evaluation_same_episodes=True, **EVALUATED).build() for seed in (0, 1)]
    first = algorithms[0].get_weights()
    assert len(found := returns(algorithms[0])) == 4
    assert found == returns(algorithms[0]) == returns(algorithms[1])
    assert len(set(found)) > 1 or "Cues" in env


def offer(config):
    tune.report({"profit": config["x"], "fill_rate": 1 - config["x"] / 100})


def test_the_winner_meets_the_constraints_or_there_is_none(local_mode, capsys):
    options = {"config": {"x": tune.grid_search([1, 5, 9])}, "metric": "profit", "mode": "max"}
    analysis = tune.run(offer, constraints="fill_rate >= 95%", **options)
    assert analysis.best_config == tune.ExperimentAnalysis(analysis.experiment_path).best_config == {"x": 5}
    assert "It meets fill_rate >= 0.95 with 0.95." in capsys.readouterr().out
    with pytest.raises(covey.TuneError, match=r"misses fill_rate > 0.99 with 0.99"):
        tune.run(offer, constraints=["fill_rate > 0.99"], **options).best_config  # noqa: B018
    assert "confirm" not in capsys.readouterr().out
    with pytest.raises(ConfigError, match="A constraint is"):
        tune.run(offer, constraints=["fill_rate = 1"], **options)
    with pytest.raises(ConfigError, match="info_metrics"):
        run(TINY | {"env": "CartPole-v1"}, constraints="fill_rate >= 1")


def test_a_trial_that_was_stopped_early_does_not_win_in_silence(local_mode, capsys):
    def fade(config):
        for step in range(9):
            tune.report({"score": config["start"] - step})

    scheduler = tune.schedulers.ASHAScheduler(max_t=8, reduction_factor=2)
    tune.run(fade, config={"start": tune.grid_search([2, 1])}, metric="score", mode="max", scheduler=scheduler)
    assert "leads, but was stopped at iteration 1" in capsys.readouterr().out


def test_a_confirmation_has_a_baseline_and_a_caveat_and_lapses_when_the_run_goes_on(shop, capsys):
    config = shop | {"lr": tune.grid_search([0.01, 0.02]), "info_metrics": True}
    confirmation = run(config).confirm(1, 2, baseline="shop:always")
    assert "cannot rule out that up to 78% of runs" in confirmation.verdict
    assert confirmation.evaluation.checkpoint == str(confirmation.best.checkpoint)
    assert "Baseline" in status(capsys)
    run(config, 3, resume=True)
    assert "512 steps are done, and up to 256 remain" in capsys.readouterr().out
    for text in (status(capsys), page := write_report(StoredExperiment("results/a")).read_text()):
        assert "no longer holds" in text and "new seeds, trial" not in text and "always" not in text
    assert "<h2>KPIs" in page and "<button>sold<" in page


@pytest.mark.system
def test_a_resume_and_an_evaluation_say_what_has_changed(shop, capsys):
    run(shop)
    write("prices.csv", "30")
    assert "prices.csv has changed" in str(covey.evaluate("results/a", episodes=2))
    write("shop.py", SHOP.replace("0, 100", "0, 99"))
    output = command("resume", "results/a", "--import", "shop", "--stop", "training_iteration=3")
    assert "the source of Shop has changed and prices.csv has changed" in output


def test_a_mistyped_path_is_found_by_the_plan_or_can_be_mended(shop):
    wrong = {"env_config": {"prices": "price.csv"}}
    for changes in (wrong, EVALUATED | {"evaluation_config": wrong}):
        with pytest.raises(ConfigError, match=r"'price.csv', which is not found.*probably mean 'prices.csv'"):
            run(shop | changes)
    assert not Path("results").exists()
    run(shop | EVALUATED | {"evaluation_config": {"env_config": {"prices": "none"}}}, raise_on_failed_trial=False)
    assert SCORE in run(shop | EVALUATED, resume=True).results_df
    with pytest.raises(ConfigError, match=r"differs .* in 'evaluation_config'"):
        run(shop | EVALUATED | {"evaluation_config": {"explore": True}}, resume=True)


def test_slips_in_names_are_pointed_out(shop, capsys):
    for changes, options, meant in (
        ({"info_metrics": True}, {"metric": "custom_metrics/sold", "mode": "max"}, "custom_metrics/sold_mean"),
        ({"learning_rate": 0.1}, {}, "lr"),
        ({"n_steps": 8}, {}, "rollout_fragment_length"),
        ({}, {"metric": "timesteps", "mode": "max"}, "timesteps_total"),
    ):
        with pytest.raises(ConfigError, match=f"You probably mean '{meant}'"):
            run(shop | changes, **options)
    run(shop | {"info_metrics": ["sould"]})
    assert "no such number. You probably mean 'sold'" in capsys.readouterr().out


def test_the_time_line_covers_every_iteration(shop, capsys):
    rows = rows_of(run(shop | EVALUATED | {"evaluation_interval": 6, "evaluation_duration": 200}, 6).best_path)
    share = sum(r["time_share"]["evaluation"] * r["time_this_iter_s"] for r in rows) / sum(
        r["time_this_iter_s"] for r in rows
    )
    assert f" {share:.0%} evaluation" in capsys.readouterr().out


def test_a_few_draws_from_a_range_are_not_categories(local_mode):
    space = {"x": tune.loguniform(1e-4, 1)}
    stored = StoredExperiment(tune.run(offer, config=space, num_samples=8, verbose=0).experiment_path)
    (effect,) = effects_on({trial: trial.latest["profit"] for trial in stored.trials.values()}, "max", space)
    assert (effect.levels, effect.is_log) == ([], True)


def as_printed(output, heading):
    return invoke(*shlex.split(output.split(f"{heading:<9}covey ")[1].splitlines()[0], comments=True))


def test_commands_work_as_printed_and_an_unguarded_script_is_not_run_again(local_mode):
    write("prices.csv", "2")
    script = "import argparse; argparse.ArgumentParser().parse_args()\nimport covey\ncovey.init(num_cpus=1)\n"
    script += "covey.register_env('shop', Shop)\ncovey.tune.run('PPO', config={'env': 'shop'}, name='again')\n"
    write("my code/train.py", SHOP + script)
    write("a.yaml", f"run: PPO\nenv: shop\nstop: {{training_iteration: 1}}\nnum_samples: 2\nconfig: {TINY}")
    output = invoke("tune", "a.yaml", "--import", "my code/train.py")
    assert "Verdict" in as_printed(output, "Try")
    journal = Path("results/a/journal.jsonl")
    journal.write_text("".join(line for line in journal.read_text().splitlines(True) if "trial_ended" not in line))
    assert "2 finished" in as_printed(invoke("status", "results/a"), "Resume")
    assert [path.name for path in Path("results").iterdir()] == ["a"]


def test_check_ends_with_advice_and_a_config_that_runs(local_mode):
    (
        write("envs/shop.py", SHOP.replace("Box(0, 1,", "Box(0, np.inf,").replace("normal(0,", "normal(-80000,")),
        write("prices.csv", "2"),
    )
    output = invoke("check", "envs/shop.py:Shop", "--seconds", "0.2")
    assert "algorithm: PPO" in output
    write("start.yaml", output.split("for covey tune:\n")[1])
    assert "1 finished" in invoke("tune", "start.yaml", "--stop", "steps=100")
    assert "There is no file" in invoke("check", "envs/shops.py:Shop", code=1)
