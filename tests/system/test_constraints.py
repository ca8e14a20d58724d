"""Whole runs under constraints, on envs whose best policy within a limit is known."""

import dataclasses
import functools
import math

import numpy as np
import onnxruntime
import pytest
from in_process import invoke
from own_code import fit
from support import rows_of, same_bits, saved_policy, saved_weights, write
from tiers import thorough, thorough_except
from toy_limits import STEPS, Shop, Shoppers, best_return

import covey
from covey import nn, search
from covey.algorithms import A2C, DQN, IMPALA, PPO, SAC
from covey.common.measures import margin_of
from covey.common.nested import as_number
from covey.rllib.algorithms import Algorithm
from covey.store.experiment import StoredExperiment

pytestmark = pytest.mark.usefixtures("local_mode")
SMALL = nn.MLP(16)
QUICK = PPO(network=SMALL, batch_steps=256, learning_rate=0.01, epochs=3)
REPLAYING = SAC(network=nn.MLP(16, 16), batch_size=32, warmup_steps=200, learning_rate=0.003, envs=2)
LIMIT = "sum(cost) <= 1.2"
WORTHS = (np.arange(200) + 0.5) / 200


def trained(algorithm=QUICK, constraints=LIMIT, env=Shop, steps=24_000, **arguments):
    evaluation = {"evaluate_every": steps // 12, "evaluation_episodes": 100}
    return fit(algorithm, env, steps=steps, constraints=constraints, **evaluation | arguments)


def short(algorithm=QUICK, constraints=LIMIT, env=Shop, **arguments):
    usual = {"steps": 2000, "evaluate_every": 500, "evaluation_episodes": 5}
    return fit(algorithm, env, constraints=constraints, **usual | arguments)


def purchases(policy, masked=False):
    """For each step and each of `WORTHS`, how much the greedy policy buys."""
    seen = [np.float32([worth, step / STEPS]) for step in range(STEPS) for worth in WORTHS]
    if masked:
        seen = [{"action_mask": np.int8([1, 1, 0]), "offer": one} for one in seen]
    return np.reshape(policy.act_batch(seen), (STEPS, -1))


def assert_near_the_best(bought, most=1.2, least_share=0.93):
    spent, earned = bought.mean(axis=1).sum(), (bought * WORTHS).mean(axis=1).sum()
    assert 0.7 * most < spent <= most and earned > least_share * best_return(spent)


def last_state(run):
    return saved_policy(run.trials[0]._record.checkpoints[-1].path)


FORMS = [LIMIT, "last(left) >= 298.8", "last(bill) <= 1.2", "mean(cost) <= 0.3", "max(spent) <= 1.2"]


@pytest.mark.parametrize("constraint", thorough_except(FORMS[1:2], FORMS))
def test_ppo_buys_the_best_offers_that_the_limit_allows(constraint):
    assert_near_the_best(purchases(trained(constraints=constraint).policy))


@pytest.mark.parametrize(
    ("algorithm", "env_config"),
    [
        (REPLAYING, {"continuous": True}),
        thorough(REPLAYING, {"masked": True}),
        thorough(QUICK, {"masked": True}),
        thorough(QUICK, {"continuous": True}),
        thorough(A2C(network=SMALL, learning_rate=0.01), {}),
    ],
)
def test_other_algorithms_and_actions_do_too(algorithm, env_config):
    """SAC gets 0.90 to 0.95 of the best, by the seed. Buying as much blindly would get 0.57."""
    run = trained(algorithm, steps=12_000 if algorithm is REPLAYING else 24_000, env_config=env_config)
    assert_near_the_best(purchases(run.policy, "masked" in env_config), least_share=0.88)


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", [QUICK, REPLAYING])
def test_the_multiplier_is_the_worth_of_the_last_offer_that_is_bought(algorithm):
    late = [progress.statistics for progress in trained(algorithm).history[6:]]
    assert np.mean([one[f"multiplier({LIMIT})"] for one in late]) == pytest.approx(0.73, abs=0.12)
    assert np.mean([one[f"estimate({LIMIT})"] for one in late]) == pytest.approx(1.05, abs=0.15)


def test_several_limits_hold_at_once_and_one_may_be_0():
    constraints = ["sum(junk) <= 0", "sum(cost) <= 3.5", "sum(cost) >= 1"]
    run = trained(constraints=constraints, evaluation_episodes=25)
    bought, statistics = purchases(run.policy), run.history[-1].statistics
    assert bought[:, WORTHS < 0.46].sum() == 0 and bought[:, WORTHS > 0.7].all()
    assert [statistics[f"multiplier({one})"] > 0 for one in constraints] == [True, False, False]


@pytest.mark.parametrize(
    ("algorithm", "length", "steps"),
    [(QUICK, 2, 24_000), thorough(QUICK, 4, 48_000), thorough(PPO(), 4, 60_000), thorough(REPLAYING, 4, 16_000)],
)
def test_a_rate_that_comes_only_at_the_end_steers(algorithm, length, steps):
    """The reward favours the event, and once every episode has it, no single action changes the cost."""
    run = trained(algorithm, "last(has_bought) <= 50%", steps=steps, env_config={"length": length})
    assert 0.25 < run.evaluate(episodes=1000).means["last(has_bought)"].value <= 0.5


@pytest.mark.parametrize("algorithm", [QUICK, thorough(REPLAYING)])
def test_the_size_of_a_cost_changes_no_bit_of_the_policy(algorithm):
    def weights_at(scale):
        run = short(algorithm, f"sum(cost) <= {scale}", env_config={"scale": scale})
        return last_state(run)["learner"]["weights"]

    assert same_bits(weights_at(2.0**-12), weights_at(2.0**20))


def test_a_slack_limit_changes_no_bit_and_its_critic_is_no_part_of_the_policy():
    slack, free = short(constraints="sum(cost) <= 9"), short(constraints=())
    assert same_bits(saved_weights(slack.checkpoint), saved_weights(free.checkpoint))
    slack.policy.export("policy.onnx")
    session, seen = onnxruntime.InferenceSession("policy.onnx"), np.float32([[0.1, 0], [0.9, 0.5]])
    assert session.run(None, {session.get_inputs()[0].name: seen})[0].tolist() == free.policy.act_batch(seen)
    assert Algorithm.from_checkpoint(slack.checkpoint).compute_single_action(seen[1], explore=False) == 1


RESUMED = {
    "PPO": (QUICK, {"env_config": {"length": 7}}),
    "SAC": (REPLAYING, {"env_config": {"length": 7, "continuous": True}}),
    "agents": (dataclasses.replace(QUICK, batch_steps=248), {"env": Shoppers}),
    "PPO with memory": (dataclasses.replace(QUICK, memory=8), {"env_config": {"length": 7}}),
    "SAC with memory": (dataclasses.replace(REPLAYING, memory=8), {"env_config": {"length": 7}}),
    "warm": (QUICK, {"warm_start": lambda seen: int(seen[0] > 0.5), "steps": 13_000}),
    "central": (QUICK, {"env": Shoppers, "agents": covey.Agents(central_critic=True, policies="shared")}),
}


@pytest.mark.parametrize("name", thorough_except(["PPO", "SAC", "agents"], RESUMED))
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(name):
    algorithm, arguments = RESUMED[name]
    train = functools.partial(short, algorithm, ["sum(cost) <= 1", "last(left) >= 299"], **arguments)
    whole = train()
    train(name="parts", callbacks=[lambda progress: progress.iteration == 1])
    resumed = train(name="parts", resume=True)
    for part in ("weights", "costs"):
        assert same_bits(last_state(resumed)["learner"][part], last_state(whole)["learner"][part])
    assert [one.statistics for one in resumed.history] == [one.statistics for one in whole.history]
    assert any(one.statistics["multiplier(sum(cost) <= 1)"] for one in whole.history)


def test_a_resume_under_another_limit_is_refused():
    short(name="first", steps=500)
    with pytest.raises(covey.ConfigError, match=r"differs from .* in 'constraints'"):
        short(constraints="sum(cost) <= 2", name="first", resume=True)


@pytest.mark.thorough
def test_placement_changes_no_bit():
    in_one_process = short(workers=2)
    covey.init(num_cpus=2)
    assert same_bits(
        last_state(short(workers=2))["learner"]["weights"], last_state(in_one_process)["learner"]["weights"]
    )


@pytest.mark.thorough
@pytest.mark.parametrize("policies", ["shared", "separate"])
def test_agents_share_a_limit(policies):
    run = trained(env=Shoppers, agents=covey.Agents(policies=policies))
    means = run.evaluate(episodes=1000).means
    assert 0.8 < means["sum(cost)"].value <= 1.2 and means["return"].value > 0.9 * best_return(means["sum(cost)"].value)


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", [QUICK, REPLAYING])
def test_a_policy_with_memory_spends_on_what_it_remembers(algorithm):
    steps = 60_000 if algorithm is QUICK else 18_000
    run = trained(dataclasses.replace(algorithm, memory=16), steps=steps, env_config={"hidden": True})
    means = run.evaluate(episodes=1000).means
    assert 0.6 < means["sum(cost)"].value <= 1.2 and means["return"].value > 0.7 * means["sum(cost)"].value


@pytest.mark.thorough
def test_a_warm_start_from_a_rule_beyond_the_limit_ends_within_it():
    run = trained(warm_start=lambda seen: int(seen[0] > 0.4), steps=48_000)
    assert not run.history[0].statistics[f"multiplier({LIMIT})"]  # while only the critics learn
    assert_near_the_best(purchases(run.policy))


def test_the_best_checkpoint_within_the_limit_wins_although_the_last_misses_it(capsys):
    """DQN is not steered, and learns to buy everything."""
    algorithm = DQN(network=SMALL, warmup_steps=100, batch_size=16, gamma=0.0)
    run = short(algorithm, "sum(cost) <= 3", evaluate_every=100, evaluation_episodes=20, verbose=1, seed=3)
    results = [row["evaluation"] for row in rows_of(run.checkpoint.parent)]
    clear = {
        number: one["episode_reward_mean"]
        for number, one in enumerate(results, 1)
        if one["sum(cost)"] + margin_of(one["hist_stats"]["sum(cost)"]) <= 3
    }
    assert results[-1]["sum(cost)"] > 3 and len(set(clear.values())) > 1
    assert clear[int(run.checkpoint.name[-6:])] == max(clear.values()) == run.trials[0].score
    assert covey.load_run(run.path).checkpoint == run.checkpoint
    printed = " ".join(capsys.readouterr().out.split())
    assert "sum(cost) <= 3 only selects" in printed and "only PPO, A2C and SAC" in printed


def test_it_says_so_if_no_checkpoint_meets_the_limit(capsys):
    run = short(constraints="sum(cost) <= -1")
    assert "no checkpoint meets sum(cost) <= -1" in capsys.readouterr().out
    with pytest.raises(covey.TuneError, match=r"no checkpoint meets sum\(cost\) <= -1. The nearest is .*checkpoint_"):
        run.policy  # noqa: B018
    costs = [progress.measures["sum(cost)"] for progress in run.history]
    assert costs[int(run.trials[0].checkpoint.name[-6:]) - 1] == min(costs) < max(costs)


def searched(scheduler, interval, lengths):
    """Longer episodes earn more, and the limit is a length of 3. It returns the run and its journal."""
    algorithm = dataclasses.replace(QUICK, epochs=1, learning_rate=search.choice([0.01]))
    how = covey.Search(scheduler=scheduler, interval=interval, trials=1)
    run = short(algorithm, "length <= 3", env_config={"length": search.grid(lengths)}, evaluate_every=256, search=how)
    return run, list(StoredExperiment(run.path).entries())


@pytest.mark.parametrize("lengths", [[6, 2], thorough([2, 6])])
def test_a_trial_is_neither_stopped_early_nor_sets_the_bar_while_it_misses_the_limit(lengths):
    run, entries = searched("asha", 256, lengths)
    judged = [entry for entry in entries if entry["event"] == "trial_judged"]
    of_long = [entry for entry in judged if entry["trial"] == lengths.index(6)]
    assert of_long and all(entry["at"] >= 1000 and math.isnan(as_number(entry["value"])) for entry in of_long)
    assert run.history[-1].mean_length == 2 and run.history[-1].steps >= 2000


@pytest.mark.parametrize(("lengths", "first_copy"), [([6, 2], 256), thorough([2, 6], 256), thorough([6, 4], 1024)])
def test_pbt_copies_the_trial_that_meets_the_limit_or_later_the_nearest(lengths, first_copy):
    _, entries = searched("pbt", 256, lengths)
    copy = next(entry for entry in entries if entry["event"] == "trial_exploited")
    assert (lengths[copy["donor"]], copy["at"]) == (min(lengths), first_copy)


def test_a_cost_that_info_lacks_is_refused_before_training(tmp_path):
    with pytest.raises(covey.ConfigError, match=r"the number 'cots' in the env's info.*mean 'cost'"):
        short(constraints="sum(cots) <= 1", storage_path=tmp_path / "runs")
    with pytest.raises(covey.ConfigError, match="the number 'middle/cost'"):
        short(constraints=["sum(left/cost) <= 1", "sum(middle/cost) <= 1"], env=Shoppers)
    assert not (tmp_path / "runs").exists()


def test_where_random_play_cannot_tell_the_first_evaluation_does(monkeypatch):
    monkeypatch.setattr("covey.trials.info_search.MOST_SECONDS", 0)
    assert short(constraints="last(bill) <= 9", steps=500).policy
    with pytest.raises(covey.ConfigError, match=r"'bil' in the env's info.*first 5 episodes of evaluation"):
        short(constraints="sum(bil) <= 9")


def test_the_plan_of_a_file_says_what_steers_and_what_only_selects():
    file = "algorithm: {}\nenv: toy_limits:Shop\nsteps: 100_000\nconstraints: [sum(cost) <= 1, return >= 0.5]"
    printed = " ".join(invoke("plan", write("shop.yaml", file.format("PPO"))).split())
    assert "sum(cost) <= 1 steers training; return >= 0.5 only selects" in printed
    assert "25 iterations" in printed and "the checkpoint whose evaluation return is highest" in printed
    printed = " ".join(invoke("plan", write("shop.yaml", file.format(IMPALA.__name__))).split())
    assert "sum(cost) <= 1 and return >= 0.5 only select" in printed
