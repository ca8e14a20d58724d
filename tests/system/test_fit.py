import dataclasses
import itertools
import math
import re

import numpy as np
import pytest
import toy_agents
import toy_envs
from in_process import invoke
from own_code import Telling, fit
from support import recorded, same_bits, saved_weights, script, weights, write

import covey
from covey import algorithms, nn, search, tune
from covey.algorithms import BC, DQN, MARWIL, PPO, SAC, TD3
from covey.rllib.algorithms import Algorithm
from covey.trials.plain_dialect import PlainDialect
from covey.trials.plain_settings import as_data

pytestmark = pytest.mark.usefixtures("local_mode")
QUICK = PPO(network=nn.MLP(8), batch_steps=200, epochs=2, learning_rate=0.01)
FILTERED = {"observation_filter": "MeanStdFilter", "observation_clip": 10, "seed": 1, "num_workers": 1}


def test_the_same_settings_give_the_same_bits_through_either_door():
    ours = fit(dataclasses.replace(QUICK, decay=False), steps=600)
    config = covey.PPOConfig().environment("CartPole-v1").update_from_dict(FILTERED)
    config.env_runners(num_envs_per_env_runner=8).training(
        lr=0.01, train_batch_size=200, num_epochs=2, minibatch_size=64, lambda_=0.9, clip_param=0.2, kl_coeff=0
    )
    config.training(entropy_coeff=PPO.entropy_weight, vf_loss_coeff=0.5, adam_epsilon=1e-5)
    theirs = config.training(model={"fcnet_hiddens": [8], "initializer": "orthogonal", "free_log_std": True}).build()
    for _ in range(3):
        theirs.train()
    assert same_bits(saved_weights(ours.checkpoint), weights(theirs))


@pytest.mark.parametrize(
    "algorithm",
    [PPO(), DQN(warmup_steps=50, exploration_steps=9), SAC(warmup_steps=900), TD3(warmup_steps=900)],
)
def test_rays_door_goes_on_from_a_checkpoint_to_the_same_bits(algorithm):
    env = "Pendulum-v1" if isinstance(algorithm, SAC | TD3) else "CartPole-v1"
    algorithm = dataclasses.replace(algorithm, network=nn.MLP(8, layer_norm=True), decay=False)
    short, long = (fit(algorithm, env, steps=steps) for steps in (1000, 2000))
    resumed = Algorithm.from_checkpoint(short.checkpoint)
    resumed.train()
    assert same_bits(weights(resumed), saved_weights(long.checkpoint))


def another_value(name, value):
    if isinstance(value, bool):
        return not value
    special = {"network": nn.MLP(3), "reshape_rewards": abs, "extra_loss": abs, "info_keys": ["x"], "data": "other.csv"}
    special |= {"columns": {"actions": "a"}, "frames": 2, "memory": 4, "memory_cell": "lstm", "exploration_steps": 7}
    special |= {"keep_fields": ["x"], "drop_fields": ["x"], "return_steps": 4, "batch_norm": True, "held_out": 0.1}
    if name in special:
        return special[name]
    return 0.5 if value is None else value * 2 if isinstance(value, int) else value / 2


@pytest.mark.parametrize("name", [name for name in algorithms.__all__ if name.isupper()])
def test_every_setting_reaches_the_learner(name):
    kind = getattr(algorithms, name)
    usual = kind(data="log.csv") if hasattr(kind, "columns") else kind()

    if hasattr(usual, "memory"):
        usual = dataclasses.replace(usual, memory=2)

    def settings_of(algorithm):
        config = as_data(algorithm) | {"planned_steps": 100, "num_workers": 1, "env": "CartPole-v1"}
        return PlainDialect(kind).spec.defaults, PlainDialect(kind).translated(config)

    for setting, value in vars(usual).items():
        before = dataclasses.replace(usual, hindsight=True) if setting == "hindsight_share" else usual
        changed = dataclasses.replace(before, **{setting: another_value(setting, value)})
        assert settings_of(changed) != settings_of(before), setting


def test_a_range_makes_it_search_and_the_best_trial_gives_the_policy(capsys):
    algorithm = dataclasses.replace(QUICK, learning_rate=search.grid([0.0, 0.01]), gamma=search.uniform(0.5, 0.6))
    how = covey.Search(trials=2)
    run = fit(algorithm, toy_envs.Copy, steps=2000, search=how, evaluate_every=1000, verbose=2)
    assert [trial.algorithm.learning_rate for trial in run.trials] == [0.01, 0.01, 0, 0]
    assert len({trial.algorithm.gamma for trial in run.trials}) == 4
    assert run.trials[0].score == run.history[-1].evaluation_return > run.trials[-1].score
    assert run.checkpoint == run.trials[0].checkpoint and run.algorithm.network == nn.MLP(8)
    printed = capsys.readouterr().out
    assert "varying gamma and learning_rate" in printed and "steps >= 2,000" in printed
    assert not re.search("timesteps_total|episode_reward|num_sgd_iter|RLlib|rollout worker", printed)
    confirmation = run.confirm(top=2, seeds=2, verbose=0)
    assert run.checkpoint == confirmation.best.checkpoint
    assert "learning_rate" in run.report().read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("how", "trials"),
    [(covey.Search(trials=4, scheduler="asha"), 4), (covey.Search(trials=2, searcher="optuna", seeds=2), 4)],
)
def test_schedulers_searchers_and_seeds(how, trials):
    networks = search.choice([nn.MLP(4), nn.MLP(8, activation="relu")])
    algorithm = dataclasses.replace(QUICK, learning_rate=search.log_uniform(1e-7, 1e-2), network=networks)
    run = fit(algorithm, toy_envs.Copy, steps=3000, search=how)
    assert len(run.trials) == trials and run.algorithm.network in networks.categories
    assert any(trial.history[-1].steps < 3000 for trial in run.trials) == bool(how.scheduler)
    assert len({trial.seed for trial in run.trials}) == how.seeds


def test_a_measure_and_a_constraint_pick_the_winner():
    arguments = {"env_config": {"length": search.grid([2, 3, 4])}, "evaluate_every": 200, "evaluation_episodes": 2}
    run = fit(QUICK, Telling, steps=200, **arguments, metric="sum(t)", mode="max", constraints=["length <= 3"])
    assert run.history[-1].measures["sum(t)"] == 1 + 2 + 3
    assert run.evaluate(episodes=2).episodes[0]["length"] == 3


def test_measures_are_reported_without_being_a_goal():
    run = fit(QUICK, Telling, measures=["sum(t)"])
    assert run.history[-1].measures == {"sum(t)": 15}
    means = run.evaluate(episodes=2, measures=["max(t)"]).means
    assert (means["sum(t)"].value, means["max(t)"].value) == (15, 5)


def test_callbacks_see_every_iteration_and_may_stop_it():
    seen = []
    run = fit(QUICK, steps=9000, callbacks=[seen.append, lambda progress: np.float64(progress.steps) >= 2000])
    assert seen == run.history and [progress.steps for progress in seen] == [1000, 2000]
    assert seen[-1].statistics.keys() >= {"value_loss", "policy_loss", "entropy", "learning_rate"}


def test_the_learning_rate_decays_over_the_steps_and_a_longer_resume_stretches_that():
    def last_rate(**arguments):
        return fit(QUICK, name="decay", resume=True, **arguments).history[-1].statistics["learning_rate"]

    assert last_rate(steps=2000) == pytest.approx(0.01 * (1 - 0.95 * 1800 / 2000))
    assert last_rate(steps=4000) == pytest.approx(0.01 * (1 - 0.95 * 3800 / 4000))
    with pytest.raises(covey.ConfigError, match=r"differs .* in 'epochs'"):
        fit(dataclasses.replace(QUICK, epochs=3), name="decay", resume=True)


def test_without_evaluation_the_policy_has_the_last_weights_even_if_earlier_ones_were_kept():
    paid = itertools.count(0, -1)

    class Worsening(toy_envs.Toy):
        def reward(self, action):
            return float(next(paid))

    first, second = (fit(QUICK, Worsening, steps=steps, name="worse", resume=True) for steps in (1000, 2000))
    assert first.trials[0].checkpoint.exists() and first.trials[0].score > second.trials[0].score
    assert second.checkpoint == second.trials[0].checkpoint and second.checkpoint.name == "checkpoint_000002"


def test_commands_and_tuner_take_its_folder():
    run = fit(QUICK)
    again = covey.load_run(run.path)
    assert (again.algorithm, again.history) == (run.algorithm, run.history)
    assert "steps >= 2,000" in invoke("resume", run.path, "--stop", "steps=2000")
    assert tune.Tuner.restore(run.path, stop={"timesteps_total": 3000}).fit()[0].metrics["timesteps_total"] == 3000
    assert "iteration 3" in invoke("eval", run.path, "--episodes", 1)


@pytest.mark.parametrize("kind", [BC, MARWIL])
def test_it_learns_from_data_without_an_env(kind):
    folder = recorded(toy_envs.Sign, policy=lambda observation: int(observation[0] > 0), episodes=60)
    run = fit(kind(data=folder, learning_rate=0.01), None, steps=10_000)
    assert run.policy.act_batch([[-0.5, 0], [0.5, 0]]) == [0, 1]


def test_scripts_and_self_play():
    agents = covey.Agents(policies={"left": "learner", "*": "rule"}, scripts={"rule": "random"}, central_critic=True)
    run = fit(QUICK, toy_agents.Cues, steps=2000, agents=agents)
    assert run.policy.act([1, 0]) == 1 and "learner/entropy" in run.history[-1].statistics
    assert run.evaluate(episodes=5).episodes[0]["return"] >= 1
    run = fit(QUICK, toy_agents.Nim, steps=3000, agents=covey.Agents(self_play=True))
    assert run.trials[0].score > 0  # its rating against random play


def test_probabilities_are_the_frequencies_of_exploring_actions_and_respect_the_mask():
    observation = {"action_mask": np.array([1, 0, 1, 1, 0], np.int8), "observations": np.zeros(2, np.float32)}
    for algorithm in (QUICK, DQN(warmup_steps=100, final_epsilon=0.3), SAC(warmup_steps=500, network=nn.MLP(8))):
        policy = fit(algorithm, toy_envs.Masked).policy
        drawn = np.array(policy.act_batch([observation] * 4000, explore=True)) - 10
        probabilities = policy.probabilities(observation)
        np.testing.assert_allclose(probabilities, np.bincount(drawn, minlength=5) / 4000, atol=0.03)
        assert probabilities[[1, 4]].tolist() == [0, 0] and probabilities.sum() == pytest.approx(1)
        if algorithm is not QUICK:
            q_values = policy.q_values(observation)
            assert q_values[1] == -math.inf and policy.value(observation) == q_values[policy.act(observation) - 10]


def test_estimates_for_a_batch_are_those_of_each_observation():
    policy, rows = fit(DQN(warmup_steps=100)).policy, np.random.default_rng(0).normal(0, 0.1, (5, 4))
    for name in ("value", "q_values", "probabilities"):
        assert np.array_equal(getattr(policy, f"{name}_batch")(rows), [getattr(policy, name)(row) for row in rows])
    continuous = fit(QUICK, "Pendulum-v1").policy
    for method, message in ((continuous.q_values, "Q values come from"), (continuous.probabilities, "continuous")):
        with pytest.raises(covey.ConfigError, match=message):
            method([0, 1, 0])


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        (PPO, {}, r"Write PPO\(\)"),
        (covey.PPOConfig(), {}, "are RLlib's"),
        (algorithms.Algorithm(), {}, "no algorithm by itself"),
        (PPO(), {"env": None}, "There is no env"),
        (PPO(gamma=1.5), {}, "gamma must be less than or equal to 1; got 1.5"),
        (PPO(epochs=2.5), {}, "epochs must be a whole number"),
        (PPO(epochs=True), {}, "epochs must be a number; got True"),
        (PPO(learning_rate=[(5, 0.1), (2, 0.1)]), {}, "The steps in learning_rate must rise"),
        (PPO(batch_steps=32), {}, r"minibatch_size \(64\) is larger than batch_steps \(32\)"),
        (PPO(network=nn.MLP(0)), {}, "network must be a list of whole numbers above 0"),
        (PPO(network=nn.MLP(8, activation="gelu")), {}, "the network's activation must be 'tanh', 'relu' or"),
        (PPO(), {"workers": 3}, "Set envs to a multiple of workers, such as 9"),
        (PPO(), {"steps": 0}, "steps must be a whole number"),
        (PPO(), {"evaluation_episodes": 5}, "needs evaluate_every"),
        (PPO(), {"metric": "cost", "mode": "min"}, r"sum\(cost\)"),
        (PPO(), {"metric": "sum(cost)"}, "needs a mode"),
        (PPO(), {"search": covey.Search(trials=4)}, "needs a setting to draw"),
        (PPO(), {"search": {"trials": 4}}, "search must be a covey.Search"),
        (PPO(memory=search.grid([4, 8])), {"search": covey.Search(scheduler="pbt")}, "PBT needs a range to vary"),
        (PPO(), {"agents": covey.Agents(scripts={"rule": "random"})}, "plays no agent"),
        (PPO(), {"callbacks": print}, "callbacks must be a list"),
        (TD3(), {}, "TD3 needs continuous actions"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(algorithm, arguments, message, tmp_path):
    with pytest.raises(covey.CoveyError, match=message):
        fit(algorithm, **arguments)
    assert not list(tmp_path.glob("results/*"))


FILE = """
algorithm: ppo
env: CartPole-v1
Steps: 1e3
seed: 1
settings:
  network: [8]
  batch_steps: 200
  epochs: {grid: [2]}
  Learning_Rate: 1e-2
"""


def test_an_experiment_file_with_the_same_names_gives_the_same_bits(tmp_path):
    invoke("tune", write("quick.yaml", FILE))
    assert same_bits(covey.load_policy(tmp_path / "results/quick").weights, fit(QUICK).policy.weights)
    assert "2,000" in invoke("tune", "quick.yaml", "--resume", "--stop", "steps=2000")


def test_a_file_names_the_users_code_and_ranges(tmp_path):
    text = """
    own:
      algorithm: own_code:Reinforce
      env: CartPole-v1
      steps: 1000
      search: {trials: 2}
      settings:
        network: {code: "own_code:Gated", options: {width: {integers: [3, 5]}}}
        learning_rate: {log_uniform: [1e-3, 1e-2]}
    """
    assert "2 finished" in invoke("tune", write("own.yaml", text))
    assert "2,048" in invoke("resume", tmp_path / "results/own", "--stop", "steps=2000", "--import", "own_code")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "batch_steps",
            "batch_step",
            "line 8: PPO's settings has no key 'batch_step'. You probably mean 'batch_steps'",
        ),
        ("1e-2", "fast", "line 10: learning_rate must be"),
        ("ppo", "ppq", "line 2: algorithm must be A2C,"),
        ("Steps: 1e3", "stop: 5", "line 4: an experiment with an algorithm has no key 'stop'"),
        ("{grid: [2]}", "{uniform: 2}", "line 9: uniform takes [low, high]"),
    ],
)
def test_a_slip_in_a_file_is_named_with_its_line(old, new, message):
    assert message in invoke("plan", write("slip.yaml", FILE.replace(old, new)), code=1)


@pytest.mark.thorough
def test_a_type_checker_accepts_ranges_and_finds_a_typo():
    from mypy import api

    source = """
    import covey
    from covey import nn, search
    from covey.algorithms import PPO

    run = covey.fit(PPO(network=nn.MLP(64, 64), learning_rate=search.log_uniform(1e-4, 1e-2)), "CartPole-v1", steps=9)
    run.policy.act(0)
    PPO(learning_rte=0.1)
    PPO(epochs="many")
    """
    report = api.run([str(write("typed.py", source)), "--follow-imports=silent", "--ignore-missing-imports"])[0]
    assert re.findall(r"typed.py:(\d+): error", report) == ["8", "9"], report


def test_a_script_without_a_main_guard_trains_its_own_classes_in_a_trials_process():
    output = script("""
        import sys
        import covey
        from covey import nn
        from covey.algorithms import PPO

        class Net(nn.Module):
            def __init__(self, inputs):
                self.layer = nn.Dense(inputs, 8)
            def __call__(self, x):
                return self.layer(x)

        run = covey.fit(PPO(network=Net), "CartPole-v1", steps=1000, verbose=0)
        print(run.policy.act([0, 0, 0, 0]) in (0, 1), "torch" in sys.modules)
    """)
    assert output.split() == ["True", "False"]
