"""`covey eval --data`, `covey auto --data`, and searches that are ranked by an estimate."""

import csv
import json
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from in_process import invoke
from support import ROOT

import covey
from covey import ConfigError, nn, search
from covey.algorithms import BC, IQL, MARWIL, PPO
from covey.rl.estimates.episodes import LoggedEpisodes

SMALL = nn.MLP(16)
PROFITS = {("new", "coupon"): 3.0, ("new", "nothing"): 1.0, ("loyal", "coupon"): 2.0, ("loyal", "nothing"): 4.0}
INDEPENDENT = {"rows": "independent"}


def offers(path="offers.csv", rows=1500, coupons=0.25, seed=0):
    """Single decisions. The best policy earns 3.5, and never giving a coupon earns 2.5."""
    rng = np.random.default_rng(seed)
    with Path(path).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["customer", "action", "propensity", "reward"])
        for customer in rng.choice(["new", "loyal"], rows):
            action, chance = ("coupon", coupons) if rng.random() < coupons else ("nothing", 1 - coupons)
            table.writerow([customer, action, chance, round(PROFITS[customer, action] + rng.normal(0, 0.5), 4)])
    return path


def trained(algorithm_class=IQL, data=None, steps=20_000, fit=(), **settings):
    settings = {"columns": INDEPENDENT, "network": SMALL, "learning_rate": 0.01} | settings
    return covey.fit(algorithm_class(data=data or offers(), **settings), steps=steps, seed=1, verbose=0, **dict(fit))


def test_a_search_without_an_env_picks_the_better_policy_and_not_the_likelier(local_mode):
    run = trained(beta=search.grid([0.0, 10.0]))
    imitation = next(trial for trial in run.trials if trial.algorithm.beta == 0)
    assert run.algorithm.beta == 10 and run.policy.act({"customer": "new"}) == "coupon"
    assert imitation.history[-1].statistics["log_likelihood"] > run.history[-1].statistics["log_likelihood"]
    assert imitation.history[-1].estimated_return == pytest.approx(2.5, abs=0.3)

    text = invoke("eval", run.path, "--data", "offers.csv", "-o", "found.json")
    found = run.estimate()
    assert found.outcome == "better" == json.loads(Path("found.json").read_text())["outcome"]
    assert found.verdict in " ".join(text.split()) and "held out from training and from the search" in text
    assert len(found.returns) == 3 and all(own.value == pytest.approx(3.5, abs=0.3) for own in found.returns.values())
    assert 240 < found.episodes < 360

    new = covey.estimate(run.path, offers("later.csv", rows=400, seed=1))
    assert new.episodes == 400 and "new to the policy" in str(new)
    fixed_rule = covey.estimate(run.path, offers("fixed.csv", rows=400, coupons=0, seed=2))
    assert (fixed_rule.outcome, fixed_rule.policy_return) == ("cannot tell", None)
    assert fixed_rule.coverage == pytest.approx(0.5, abs=0.1) and "has not tried" in fixed_rule.verdict


def test_training_ranking_and_the_verdict_each_have_episodes_of_their_own(local_mode, monkeypatch):
    rewards, prepare = [], LoggedEpisodes.__init__

    def noting(self, log, description, low, high, most_steps):
        prepare(self, log, description, low, high, most_steps)
        rewards.append(set(self._estimator.sample.rewards.tolist()))

    monkeypatch.setattr(LoggedEpisodes, "__init__", noting)
    lines = Path(offers(rows=300)).read_text().splitlines()
    rows = [f"{line.rpartition(',')[0]},{number}" for number, line in enumerate(lines[1:])]
    Path("offers.csv").write_text("\n".join([lines[0], *rows]))
    run = trained(data="offers.csv", steps=1000, fit={"evaluate_every": 1000})
    Path("shuffled.csv").write_text("\n".join([lines[0], *reversed(rows)]))
    run.estimate(), run.estimate("shuffled.csv")
    for_ranking, for_verdict, of_shuffled = rewards
    assert for_verdict == of_shuffled and not for_verdict & for_ranking
    assert 40 < len(for_ranking) < 80 and 40 < len(for_verdict) < 80

    # Training is as it is on a log that lacks both parts.
    kept = [row for number, row in enumerate(rows) if number not in for_verdict | for_ranking]
    Path("kept.csv").write_text("\n".join([lines[0], *kept]))
    alone = trained(data="kept.csv", steps=1000, held_out=0.0, normalize_observations=False)
    divided = trained(data="offers.csv", steps=1000, normalize_observations=False, fit={"evaluate_every": 1000})
    for name, weight in alone.policy.weights.items():
        assert np.array_equal(weight, divided.policy.weights[name]), name


@pytest.mark.parametrize("algorithm_class", [BC, MARWIL])
def test_episodes_that_a_policy_has_learned_from_cannot_judge_it(algorithm_class, local_mode):
    run = trained(algorithm_class, offers(rows=200), steps=500)
    with pytest.raises(ConfigError, match=r"learned from all the episodes.*held_out=0\.2"):
        run.estimate()
    assert run.estimate(offers("other.csv", rows=200, seed=1), columns=INDEPENDENT).episodes == 200


def test_a_policy_that_only_puts_off_its_costs_past_the_longest_episode_is_not_called_better(local_mode):
    rng, rows = np.random.default_rng(0), ["episode,obs,action,reward,done"]
    for episode in range(300):
        waits = rng.geometric(0.5) - 1
        rows += [f"{episode},{step % 2},wait,-1,0" for step in range(waits)] + [f"{episode},{waits % 2},pay,-50,1"]
    Path("debts.csv").write_text("\n".join(rows))
    Path("waits.csv").write_text(f"{rows[0]}\n" + "0,0,wait,-1,0\n0,1,wait,-1,0\n" * 50 + "0,0,pay,-50,1")
    run = trained(BC, "waits.csv", steps=5000, columns=None)
    found = run.estimate("debts.csv")
    assert found.gain.low > 0 and found.unfinished == pytest.approx(1) and found.outcome == "cannot tell"


def test_where_a_log_is_too_short_for_estimates_a_search_still_has_a_winner(local_mode):
    run = trained(data=offers(rows=25), steps=1000, beta=search.grid([0.0, 3.0]))
    assert run.trials[0].score == run.history[-1].statistics["log_likelihood"]
    assert math.isnan(run.history[-1].estimated_return) and "needs 10 episodes" in run.estimate().verdict


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval run --data log.csv --episodes 3 --explore", "leave out --episodes and --explore"),
        ("eval run --column reward=x", "Give one with --data"),
        ("eval run --data log.csv -o out.csv", "ends in .json"),
        ("auto", "or a log to learn from"),
        ("auto CartPole-v1 --data log.csv --baseline random", "leave out env and baseline"),
        ("auto --data log.csv --algorithm PPO", "IQL or CQL"),
        ("auto --data log.csv --set held_out=0", "Leave held_out above 0"),
    ],
)
def test_options_that_a_log_has_no_use_for_are_refused(command, message):
    assert message in invoke(*command.split(), code=1)


@pytest.mark.thorough
def test_a_policy_from_an_env_is_judged_by_a_recording_unless_it_has_memory(local_mode):
    invoke("record", "CartPole-v1", "--policy", "random", "--episodes", "600", "--out", "random")
    run = covey.fit(PPO(), "CartPole-v1", steps=1, seed=1, verbose=0)
    found = run.estimate("random")
    played = covey.evaluate(run.path, episodes=200, max_steps=found.horizon).means["return"]
    assert found.unfinished > 0.5 and f"counts only {found.horizon} steps" in found.verdict
    assert found.policy_return.low < played.high and played.low < found.policy_return.high
    with pytest.raises(ConfigError, match="it has memory"):
        covey.fit(PPO(memory=8), "CartPole-v1", steps=1, seed=1, verbose=0).estimate("random")


@pytest.mark.thorough
@pytest.mark.parametrize("scheduler", ["asha", "pbt"])
def test_schedulers_go_by_the_estimate(scheduler, local_mode):
    how = covey.Search(trials=4, scheduler=scheduler, interval=5000)
    run = trained(beta=search.uniform(0, 10), fit={"search": how})
    assert run.estimate().policy_return.value == pytest.approx(3.5, abs=0.3)


@pytest.mark.thorough
def test_a_resumed_search_gives_the_same_estimates(local_mode):
    def scores(name, *stages):
        for steps in stages:
            fit = {"name": name, "resume": True, "evaluate_every": 5120}
            run = trained(steps=steps, beta=search.grid([0.0, 10.0]), decay=False, fit=fit)
        return [trial.score for trial in run.trials], run.estimate().policy_return

    assert scores("whole", 10_240) == scores("parts", 5120, 10_240)


def test_auto_goes_from_a_file_to_a_policy_and_a_report(local_mode):
    flags = "--column", "rows=independent", "--set", "network=[16]", "--set", "learning_rate=0.01"
    text = invoke("auto", "--data", offers(), "--steps", "48000", "--name", "<b>offers", *flags)
    run = covey.load_run(next(Path("results").iterdir()))
    assert "It should do better than the log" in text and run.policy.act({"customer": "loyal"}) == "nothing"
    assert sorted(trial.algorithm.beta for trial in run.trials) == [0, 1, 3, 10]
    assert "It should do better than the log" in (run.path / "report.html").read_text("utf-8")


@pytest.mark.thorough
def test_the_page_on_logs_shows_what_it_says(local_mode):
    example = runpy.run_path(str(ROOT / "examples/machine_log.py"))
    example["write_log"]()
    columns = {"episode": "Machine", "action": "Decision", "reward": "Profit"}
    result = covey.auto(data="machines.csv", columns=columns, seed=1, verbose=0)
    found, truth = result.estimate.policy_return, example["mean_profit"](result.policy.act)
    assert result.estimate.outcome == "better" and found.low < truth < found.high
    assert truth > example["mean_profit"](example["old_rule"]) + 50
