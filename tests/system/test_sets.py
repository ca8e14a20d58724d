"""Whole runs on envs whose observations hold lists."""

import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
from in_process import invoke
from own_code import fit
from own_pqn import PQN
from support import same_bits, saved_weights, write
from tiers import thorough, thorough_except
from toy_lists import FORMS, Amounts, Jobs, TwoClerks, best_job, observations_of

import covey
from covey import nn, search
from covey.algorithms import A2C, APPO, BC, DQN, IMPALA, PPO, SAC, TD3
from covey.common.errors import CoveyError
from covey.rl.checkpoint import read_checkpoint

SETS = nn.Sets(16, picks="jobs", options_before=1, width=16)
FRESH = {"network": SETS, "batch_steps": 200, "envs": 4, "decay": False, "learning_rate": 0.005, "gamma": 0.0}
REPLAY = {"network": SETS, "batch_size": 32, "warmup_steps": 100, "updates_per_step": 0.5, "envs": 2, "gamma": 0.0}
REPLAY |= {"learning_rate": 0.003}
ALGORITHMS = {
    "PPO": PPO(**FRESH),
    "attention": PPO(**FRESH | {"network": nn.Sets(16, **SETS.options(), attention=1)}),
    "memory": PPO(**FRESH, memory=16),
    "frames": PPO(**FRESH, frames=2),
    "A2C": A2C(**FRESH | {"batch_steps": 20}),
    "IMPALA": IMPALA(**FRESH | {"batch_steps": 20}),
    "APPO": APPO(**FRESH, minibatch_size=50),
    "DQN": DQN(**REPLAY, exploration_steps=1000),
    "C51": DQN(**REPLAY, exploration_steps=1000, atoms=21),
    "DQN with memory": DQN(**REPLAY, exploration_steps=1000, memory=16),
    "SAC": SAC(**REPLAY),
    "PQN": PQN(network=SETS, gamma=0.0, batch_steps=100, envs=4, minibatch_size=25, learning_rate=0.003),
}
ALGORITHMS["PQN"] = dataclasses.replace(ALGORITHMS["PQN"], exploration_steps=1000, reward_scale=1)


def share_of_best(run, **env_config):
    """Random play gets under 0.5 on 4 rows, and under 0.35 on 8."""
    evaluation = run.evaluate(episodes=20, env_config=env_config)
    assert not evaluation.caveats  # which would say that the env has raised
    return np.mean([episode["return"] for episode in evaluation.episodes]) / 7


def restarts(run):
    return read_checkpoint(run.checkpoint).state["counters"]["restarts"]


@pytest.mark.parametrize("name", thorough_except(["PPO", "DQN", "SAC"], ALGORITHMS))
def test_it_learns_to_pick_a_row_and_plays_longer_lists(name, local_mode):
    run = fit(ALGORITHMS[name], Jobs, steps=5000, env_config={"masked": True})
    assert restarts(run) == 0  # the env raises for a row that is masked or not there
    assert share_of_best(run) > 0.85
    assert share_of_best(run, rows=8) > 0.75


@pytest.mark.parametrize("name", ["PPO", thorough("DQN")])
def test_neither_the_form_of_a_list_nor_its_padding_changes_a_bit(name, local_mode):
    runs = [fit(ALGORITHMS[name], Jobs, steps=400, env_config={"form": form, "junk": np.nan}) for form in FORMS]
    assert all(same_bits(saved_weights(run.checkpoint), saved_weights(runs[0].checkpoint)) for run in runs)


def test_the_filter_has_the_statistics_of_the_rows_that_were_there(local_mode):
    run = fit(ALGORITHMS["PPO"], Jobs, steps=2000, env_config={"form": "padded", "junk": -1e6}, workers=2)
    count, mean, squares = run.policy.weights.filter_moments
    sizes = slice(3, 13, 3)
    assert len({*count[1:13]}) == len({*mean[sizes]}) == 1 and not count[13:].any()
    assert count[1] == pytest.approx(2 * count[0], rel=0.05)  # from 0 to 4 jobs, all as likely
    assert mean[3] == pytest.approx(100, abs=0.5) and (squares[3] / count[3]) ** 0.5 == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("name", thorough_except(["memory", "DQN"], ["memory", "DQN", "SAC", "APPO", "frames"]))
def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(name, local_mode):
    train = functools.partial(fit, ALGORITHMS[name], Jobs, steps=2000, env_config={"form": "dicts"})
    train(name="parts", callbacks=[lambda progress: progress.iteration == 1])
    assert same_bits(saved_weights(train(name="parts", resume=True).checkpoint), saved_weights(train().checkpoint))


def test_placement_changes_no_bit():
    train = functools.partial(fit, ALGORITHMS["attention"], Jobs, workers=2)
    in_a_trial_process = train()
    covey.init(num_cpus=1, local_mode=True)
    assert same_bits(saved_weights(train().checkpoint), saved_weights(in_a_trial_process.checkpoint))


@pytest.mark.parametrize("form", ["stacked", thorough("padded")])
def test_evaluation_finds_the_options_after_the_rows_in_a_larger_env(form, local_mode):
    algorithm = PPO(**FRESH | {"network": nn.Sets(16, picks="jobs", options_after=1, width=16)})
    run = fit(algorithm, Jobs, steps=4000, env_config={"wait_last": True, "form": form})
    assert share_of_best(run, rows=8) > 0.7


@pytest.mark.parametrize("algorithm", [SAC, thorough(TD3)])
def test_an_action_that_picks_no_row_follows_from_the_pooled_list(algorithm, local_mode):
    run = fit(algorithm(**REPLAY | {"network": nn.Sets(16, longest=4, width=8)}), Amounts, steps=1500)
    seen = observations_of(Amounts())
    assert np.abs(np.subtract(run.policy.act_batch(seen), [one["sign"] for one in seen])).mean() < 0.3
    assert run.policy.weights["q0.hidden0.weight"].shape[0] == 16


@pytest.mark.thorough
def test_a_warm_start_copies_a_rule(local_mode):
    run = fit(ALGORITHMS["PPO"], Jobs, steps=200, warm_start=best_job)
    assert restarts(run) == 0 and share_of_best(run) > 0.9


def test_a_warm_start_takes_the_weights_of_a_smaller_instance(local_mode):
    small = fit(ALGORITHMS["PPO"], Jobs, steps=1000)
    large = fit(ALGORITHMS["PPO"], Jobs, steps=200, env_config={"rows": 9}, warm_start=small.path)
    for name, weight in small.policy.weights.items():  # only the critic learns at first
        assert name.startswith("value.") or np.array_equal(weight, large.policy.weights[name])
    seen = observations_of(Jobs(rows=9))
    assert np.mean(np.equal(small.policy.act_batch(seen), large.policy.act_batch(seen))) > 0.9


@pytest.mark.parametrize("central_critic", [True, thorough(False)])
def test_several_agents_pick_rows_under_masks_in_info(central_critic, local_mode):
    run = fit(ALGORITHMS["PPO"], TwoClerks, steps=2000, agents=covey.Agents(central_critic=central_critic))
    assert restarts(run) == 0 and share_of_best(run, rows=8) / 2 > 0.75


@pytest.mark.parametrize("form", ["stacked", "padded"])
def test_a_central_critic_needs_a_state(form, local_mode):
    with pytest.raises(CoveyError, match=r"central_critic .* a state\(\) that returns a vector"):
        agents = covey.Agents(central_critic=True)
        fit(ALGORITHMS["PPO"], TwoClerks, env_config={"has_state": False, "form": form}, agents=agents)


def test_a_vector_env_may_have_lists(local_mode):
    def make(num_envs):
        return gymnasium.vector.SyncVectorEnv([functools.partial(Jobs, "dicts")] * num_envs)

    assert share_of_best(fit(ALGORITHMS["PPO"], make, steps=4000)) > 0.8


@pytest.mark.thorough
def test_padded_rows_are_cloned_from_a_recording(local_mode):
    flags = "--env-config", "form=padded", "--env-config", "junk=1e9"
    invoke("record", "toy_lists:Jobs", *flags, "--policy", "toy_lists:best_job", "--episodes", "300", "--out", "logs")
    run = fit(BC(data="logs", network=SETS), Jobs, steps=100_000, env_config={"form": "padded"})
    assert share_of_best(run) > 0.85


def test_a_sequence_is_not_recorded(local_mode):
    output = invoke("record", "toy_lists:Jobs", "--policy", "random", "--out", "logs", code=1)
    assert "'jobs' is a Sequence, and a data set" in output


def test_a_list_that_is_too_long_fails_the_run(local_mode):
    with pytest.raises(CoveyError, match=r"observation\['jobs'\] has [34] rows, but nn.Sets has longest=2"):
        fit(PPO(network=nn.Sets(longest=2)), Amounts)
    with pytest.raises(CoveyError, match="rows, but the action can pick among only 4"):
        fit(ALGORITHMS["PPO"], Jobs, env_config={"most": 9})


def test_an_mlp_is_refused_before_anything_is_stored(local_mode, tmp_path):
    with pytest.raises(CoveyError, match=r"nn.Sets\(picks='jobs'\)"):
        covey.fit(PPO(), Jobs, steps=1000, storage_path="runs")
    assert not (tmp_path / "runs").exists()


def test_the_plan_is_searched_stored_and_read_from_a_file(local_mode):
    network = nn.Sets(8, picks="jobs", options_before=1, width=search.grid([4, 6]))
    run = covey.load_run(fit(PPO(**FRESH | {"network": network}), Jobs, steps=200).path)
    assert {trial.algorithm.network.width for trial in run.trials} == {4, 6}
    assert repr(run.algorithm.network).startswith("Sets(8, picks='jobs', options_before=1, width=")
    page = "{algorithm: PPO, env: 'toy_lists:Jobs', steps: 200, settings: {network: {sets: {%s: jobs}}}}"
    assert "You probably mean 'picks'" in invoke("plan", write("slip.yaml", page % "pick"), code=1)
    invoke("plan", write("jobs.yaml", page % "picks"))


def test_check_reports_a_list_and_what_it_needs(local_mode):
    output = " ".join(invoke("check", "toy_lists:Amounts", "--seconds", "0.2").split())
    assert "observation['jobs'] had up to 4 rows" in output and "sets: longest: 8" in output
    assert "picked a row beyond the end of a list" in " ".join(invoke("check", "toy_lists:Jobs", code=1).split())
