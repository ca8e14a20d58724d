"""A name that the user wrote works wherever a config key or a result key is read back or named."""

import copy
import json
import pickle
from pathlib import Path

import pytest
import yaml
from in_process import invoke
from support import tiny, trained, write
from tiers import thorough
from toy_envs import Toy

import covey
from covey import PPOConfig, tune
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.algorithms.ppo import OPTIONS
from covey.store.values import Code
from covey.trials import stored_code
from covey.tune.schedulers import PopulationBasedTraining
from covey.tune.search.optuna import OptunaSearch


def own_evaluation(algorithm, workers):
    return {}


# For each option that has several names, a value that is not its default.
VALUES = {
    "num_workers": 1,
    "num_envs_per_worker": 2,
    "recreate_failed_workers": False,
    "max_num_worker_restarts": 7,
    "train_batch_size": 64,
    "sgd_minibatch_size": 32,
    "num_sgd_iter": 3,
    "shuffle_sequences": False,
    "lambda": 0.5,
    "model": {"fcnet_hiddens": [4]},
    "evaluation_duration": 3,
    "evaluation_num_workers": 1,
    "num_gpus": 0.0,
    "num_cpus_for_driver": 0.5,
    "num_cpus_per_worker": 0.5,
    "num_gpus_per_worker": 0.0,
    "custom_resources_per_worker": {"licence": 1},
    "metrics_num_episodes_for_smoothing": 9,
    "min_time_s_per_iteration": 0.001,
    "min_sample_timesteps_per_iteration": 5,
    "min_train_timesteps_per_iteration": 5,
    "rollout_fragment_length": 32,
    "custom_evaluation_function": own_evaluation,
    "framework": "tf2",
    "callbacks": DefaultCallbacks,
}
OTHER_NAMES = [(name, key) for name, key in OPTIONS.keys.items() if name != key]
ONE_ITERATION = {"stop": {"training_iteration": 1}, "verbose": 0}


def is_value(found, expected):
    if isinstance(found, Code):  # what is stored names a function
        return found.name == f"{expected.__module__}:{expected.__name__}"
    return expected.items() <= dict(found).items() if isinstance(expected, dict) else found == expected


@pytest.mark.parametrize("as_dict", [thorough(False), True])
@pytest.mark.parametrize(("name", "key"), OTHER_NAMES)
def test_any_spelling_of_any_option_reads_back(name, key, as_dict, monkeypatch):
    monkeypatch.setattr(stored_code, "vouched_for", {__name__})  # as --import does, for `own_evaluation`
    covey.init(num_cpus=2, num_gpus=0, resources={"licence": 9}, local_mode=True)
    value, seen = VALUES[key], []
    written = {"env": Toy, "train_batch_size": 128, "num_sgd_iter": 1, "model": {"fcnet_hiddens": [4]}}
    written = {k: v for k, v in written.items() if k != key} | {name: value}
    if key == "train_batch_size":
        written["sgd_minibatch_size"] = 32
    written["env_config"] = {"same": tune.sample_from(lambda spec: is_value(getattr(spec.config, name), value))}
    config = written if as_dict else PPOConfig().update_from_dict(written)

    class Listener(tune.Callback):
        def on_trial_result(self, *, trial, result, **info):
            seen.extend([trial.config, result["config"]])

    analysis = tune.run("PPO", config=config, callbacks=[Listener()], **ONE_ITERATION)
    best = tune.Tuner.restore(analysis.experiment_path).get_results()[0]
    assert best.config["env_config"] == {"same": True}
    algorithm = covey.PPO.from_checkpoint(best.checkpoint)
    seen += [config, PPOConfig.from_dict(written).to_dict(), analysis.trials[0].config]
    if key != "callbacks":  # what is stored holds no code
        seen += [best.config, best.metrics["config"], algorithm.config, algorithm.train()["config"]]
    for found in seen:
        assert name in found
        assert is_value(found[name], value)
    algorithm.stop()


def test_a_searched_option_is_shown_and_found_under_the_users_name(local_mode, capsys):
    config = tiny(Toy).training(num_epochs=tune.grid_search([1, 2]))
    analysis = tune.run("PPO", config=config, stop={"training_iteration": 1})
    printed = capsys.readouterr().out.replace("fewer epochs (num_sgd_iter)", "")  # advice that depends on the clock
    assert "num_epochs" in printed
    assert "num_sgd_iter" not in printed
    grid = tune.Tuner.restore(analysis.experiment_path).get_results()
    assert [result.evaluated_params["num_epochs"] for result in grid] == [1, 2]
    assert (
        list(grid.get_dataframe()["config/num_epochs"]) == list(grid.get_dataframe()["config/num_sgd_iter"]) == [1, 2]
    )


def test_pbt_and_searchers_take_any_spelling(local_mode):
    def explore(config):
        config["num_epochs"] += 1
        return config

    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=1, custom_explore_fn=explore, synch=True
    )
    config = tiny(seed=tune.grid_search([0, 1])).training(num_epochs=2)  # random seeds may tie, and then none is copied
    trials = tune.run("PPO", config=config, scheduler=scheduler, stop={"training_iteration": 2}, verbose=0).trials
    assert sorted(covey.PPO.from_checkpoint(trial.checkpoint).config.num_epochs for trial in trials) == [2, 3]
    searcher = OptunaSearch(points_to_evaluate=[{"num_epochs": 7}])
    config = tiny().training(num_epochs=tune.randint(1, 9))
    assert tune.run("PPO", config=config, search_alg=searcher, **ONE_ITERATION).best_config["num_epochs"] == 7


def test_a_config_that_comes_back_is_still_a_plain_dict_to_other_code(local_mode):
    config = tune.run("PPO", config=tiny().training(num_epochs=3), **ONE_ITERATION).best_config
    plain = json.loads(json.dumps(config))
    assert yaml.safe_load(yaml.safe_dump(config)) == pickle.loads(pickle.dumps(config)) == config == plain
    changed = copy.deepcopy(config)
    changed["num_epochs"] = 1
    assert (config["num_epochs"], changed["num_sgd_iter"], len(changed)) == (3, 1, len(config))
    assert PPOConfig.from_dict(changed).num_epochs == 1


@pytest.mark.parametrize("lacking", list(OPTIONS.default_config()))
def test_a_stored_full_config_that_lacks_a_key_takes_another_spelling(lacking):
    stored = {key: value for key, value in OPTIONS.default_config().items() if key != lacking}
    assert PPOConfig.from_dict(stored | {"num_env_runners": 4}).num_workers == 4


def test_two_spellings_that_someone_chose_still_disagree():
    for config in ({"num_workers": 2}, OPTIONS.default_config() | {"num_workers": 3}):
        with pytest.raises(covey.ConfigError, match="disagree"):
            PPOConfig.from_dict(config | {"num_env_runners": 4})


def test_result_keys_of_every_generation_are_reported_and_can_stop_a_trial(local_mode):
    result = trained(tiny(Toy), 2)[1][-1]
    assert result["env_runners"]["episode_reward_mean"] == 5
    assert (result["env_runners"]["num_env_steps_sampled"], result["info"]["num_env_steps_sampled"]) == (128, 256)
    for key, limit, iterations in (
        ("env_runners/episode_reward_mean", 5, 1),
        ("env_runners/num_env_steps_sampled", 128, 1),
        ("info/num_env_steps_sampled", 300, 3),
        ("counters/num_env_steps_trained", 200, 2),
    ):
        analysis = tune.run("PPO", config=tiny(Toy), stop={key: limit}, metric=key, mode="max", verbose=0)
        assert analysis.best_result["training_iteration"] == iterations


def test_letter_case_in_a_file_does_not_matter():
    clean = "a:\n  run: PPO\n  env: CartPole-v1\n  stop: {training_iteration: 1}\n  config: {batch_mode: %s, lr: 0.1}\n"
    expected = invoke("plan", write("clean.yaml", clean % "complete_episodes"))
    typed = (clean % "Complete_Episodes").replace("run: PPO", "Run: ppo").replace("lr", "LR")
    Path("typed.yaml").write_text(typed)
    assert invoke("plan", "typed.yaml").splitlines()[2:-1] == expected.splitlines()[2:-1]
