"""`sum(cost)` and its like, and what is claimed of a constraint, in tuning, evaluation and `covey auto`."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from in_process import invoke
from support import TINY, tiny

import covey
from covey import ConfigError, tune
from covey.common.measures import Measure
from covey.envs.info_tallies import InfoTallies, WantedInfo
from covey.report.html.page import write_report
from covey.search.constraints import merit
from covey.store.experiment import StoredExperiment

pytestmark = pytest.mark.usefixtures("local_mode")


class Cart(gymnasium.Env):
    """Its four steps cost 1, 4, 2 and 1 times `price`, which is also what each of them earns."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, price=1.0, raises_on=()):
        self.price, self.raises_on = price, raises_on

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.spent, self.seed = 0, 0.0, seed
        return np.zeros(1, "f"), {}

    def step(self, action):
        cost = self.price * [1, 4, 2, 1][self.steps]
        self.steps, self.spent = self.steps + 1, self.spent + cost
        if self.seed in self.raises_on and self.steps == 3:
            raise FloatingPointError("the solver diverged")
        info = {"cost": cost, "spent": self.spent, "fee": 1.0}
        if self.steps == 4:
            info |= {"crashed": False, "gap": math.nan if self.seed == 1 else 0.5}
        return np.zeros(1, "f"), self.price, self.steps == 4, False, info


@pytest.fixture
def saved():
    return tiny(Cart).build().save()


def search(config=(), **options):
    config = TINY | {"env": Cart, "env_config": {"price": tune.grid_search([1.0, 2.0])}} | dict(config)
    return tune.run("PPO", config=config, stop={"training_iteration": 1}, name="a", **options)


def test_every_reduction_in_an_evaluation(saved):
    rules = ["sum(cost) <= 7", "mean(cost) <= 3", "max(cost) <= 3", "min(cost) >= 0.5", "last(cost) <= 2", "spent <= 9"]
    found = covey.evaluate(saved, env=Cart, episodes=40, constraints=rules)
    assert [finding.estimate.value for finding in found.findings] == [8, 2, 4, 1, 1, 8]
    assert [finding.outcome for finding in found.findings] == ["misses", "meets", "misses", *["meets"] * 3]
    assert "as last(spent)" in found.verdict
    assert {"sum(cost)", "last(cost)", "last(fee)"} <= {row[0] for row in found.table()}

    stated = covey.evaluate(saved, env=Cart, episodes=40, constraints="cost <= 7", info_metrics={"cost": "sum"})
    assert stated.means["cost"].value == 8
    assert "misses cost <= 7" in stated.verdict and "as sum(cost)" in stated.verdict


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraints": "cost <= 5"}, r"last value was 1 and its sum 8. Write sum\(cost\)"),
        ({"metric": "fee", "mode": "min"}, r"Write sum\(fee\)"),
        ({"constraints": "sum(cots) <= 5"}, "no number 'cots'. You probably mean 'cost'"),
        ({"constraints": "mean(return) >= 5"}, "Write return alone"),
        ({"metric": "sum(cost)"}, "needs a mode"),
        ({"info_metrics": {"cost": "total"}}, "must be 'last'"),
    ],
)
def test_names_that_an_evaluation_refuses(saved, arguments, message):
    with pytest.raises(ConfigError, match=message):
        covey.evaluate(saved, env=Cart, episodes=2, **arguments)


def test_a_value_that_some_episodes_lack_settles_nothing(saved):
    found = covey.evaluate(saved, env=Cart, episodes=40, constraints="gap <= 1")
    assert found.findings[0].outcome == "cannot tell"
    assert "only 39 of 40 episodes" in found.verdict


def test_an_episode_in_which_the_env_raises_counts_below_all_others(saved):
    settings = {"price": -1.0, "raises_on": (2, 5)}
    found = covey.evaluate(saved, "random", env=Cart, env_config=settings, episodes=40, constraints="sum(fee) <= 9")
    for rows in (found.episodes, found.baseline_episodes):
        assert len(rows) == 40
        assert [row["seed"] for row in rows if row["return"] < -4] == [2, 5]
    assert "raised in 2 episodes of the policy and 2 episodes of the baseline (FloatingPointError" in found.verdict
    assert found.findings[0].outcome == "cannot tell"
    found.write("rows.csv")
    assert Path("rows.csv").read_text().count("the solver diverged") == 4
    with pytest.raises(covey.EnvError, match="the solver diverged"):
        covey.evaluate(saved, env=Cart, env_config={"raises_on": range(100)})


def test_a_search_measures_what_its_constraint_names(capsys):
    analysis = search({"train_batch_size": 256}, constraints="sum(cost) <= 10")
    assert analysis.best_config["env_config"] == {"price": 1.0}
    assert "meets sum(cost) <= 10 with 8 [" in capsys.readouterr().out
    assert "meets sum(cost) &lt;= 10 with 8 [" in write_report(StoredExperiment("results/a")).read_text()
    assert "meets sum(cost) <= 10 with 8 [" in analysis.confirm(1, 2, verbose=0).verdict
    output = invoke("eval", "results/a", "--episodes", 30, "--constraint", "max(cost)<3")
    assert "misses max(cost) < 3 with 4 [" in " ".join(output.split())


def test_a_measure_ranks_trials_and_slows_only_the_stage_that_it_is_of():
    analysis = search({"evaluation_interval": 1}, metric="evaluation/max(cost)", mode="min", verbose=0)
    assert analysis.best_result["evaluation"]["max(cost)"] == 4
    assert not analysis.best_result["custom_metrics"]


def test_a_search_refuses_a_bare_name_that_is_per_step_and_takes_a_running_total():
    with pytest.raises(ConfigError, match=r"In the constraint cost <= 10, .* Write sum\(cost\)"):
        search({"info_metrics": True}, constraints="cost <= 10", verbose=0)
    for option, rule in ((True, "spent <= 10"), ({"cost": "sum"}, "cost <= 10")):
        assert search({"info_metrics": option}, constraints=rule, verbose=0).best_config["env_config"]["price"] == 1


@pytest.mark.parametrize("rule", ["crashed <= 0.1", "sum(cots) <= 10"])
def test_a_search_claims_no_more_than_its_episodes_show(capsys, rule):
    analysis = search({"evaluation_interval": 1, "evaluation_duration": 3, "info_metrics": True},
                      metric="evaluation/episode_reward_mean", mode="max", constraints=rule)  # fmt: skip
    page = write_report(StoredExperiment("results/a")).read_text()
    for text in (capsys.readouterr().out, page, analysis.confirm(1, 2, verbose=0).verdict):
        assert "cannot tell whether" in " ".join(text.split()) and " meets " not in text


def test_agents_numbers_are_pooled_unless_one_is_named():
    tallies = InfoTallies(WantedInfo(["sum(cost)", "max(cost)", "last(cost)", "sum(red/cost)", "sum(toll)", "cost"]))
    tallies.add([("red/", {"cost": 1}), ("blue/", {"cost": 7})])
    tallies.add([("red/", {"cost": 2}), ("blue/", {"cost": np.array([4.0])})])
    pooled = {"sum(cost)": 14, "max(cost)": 7, "last(cost)": 3, "sum(red/cost)": 3, "sum(toll)": 0}
    assert tallies.metrics() == pooled | {"red/cost": 2, "blue/cost": 4}
    assert tallies.value(Measure("mean", "toll")) is None


@pytest.mark.thorough
def test_a_compiled_env_reports_several_measures_of_one_field():
    option = ["*", "sum(takings)", "max(takings)", "mean(takings)"]
    result = tiny("toy_compiled.Shop", info_metrics=option, evaluation_duration=3).build().evaluate()
    values = {name: np.array(result["hist_stats"][name]) for name in (*option[1:], "episode_lengths")}
    assert values["sum(takings)"] == pytest.approx(values["mean(takings)"] * values["episode_lengths"])
    assert result["sum(takings)"] > result["max(takings)"] >= result["custom_metrics"]["takings_mean"]


def test_a_checkpoint_whose_env_raises_cannot_win_by_the_figures_of_its_other_episodes():
    def merit_with(crashed, cost):
        counts = {"evaluation/num_crashed_episodes": crashed, "evaluation/num_scored_episodes": 10}
        return merit(counts | {"evaluation/sum(cost)": cost}, "evaluation/sum(cost)", "min", ())

    assert merit_with(0, 5) > merit_with(0, 9) > merit_with(4, 1)


def test_auto_refuses_an_ambiguous_name_before_it_trains():
    with pytest.raises(ConfigError, match=r"Write sum\(fee\)"):
        covey.auto(Cart, "1m", constraints="fee <= 2")
    assert not Path("results").exists()
