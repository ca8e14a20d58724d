"""What is said, and refused, before anything starts."""

import pytest
from support import tiny

import covey
from covey import tune


def plan(config=None, trainable="PPO", tune_config=None, **run):
    return tune.Tuner(
        trainable, param_space=config or tiny(), tune_config=tune_config, run_config=tune.RunConfig(**run)
    ).plan()


def test_planning_writes_nothing(tmp_path):
    planned = plan(tiny(lr=tune.grid_search([1e-3, 1e-4, 1e-5])), stop={"training_iteration": 2}, name="sweep")
    assert (planned.trials, planned.at_once, planned.total_steps) == (3, 2, 768)
    assert planned.folder == tmp_path / "results" / "sweep"
    assert not list(tmp_path.iterdir())


def test_workers_beyond_the_cores_show_the_sum_asked_for_and_what_is_given():
    text = str(
        plan(
            tiny(num_workers=2, evaluation_num_workers=2, evaluation_interval=1),
            tune_config=tune.TuneConfig(num_samples=3),
        )
    )
    assert "per trial: 5 CPUs (1 for the learner + 2 rollout workers x 1 + 2 evaluation workers x 1)" in text
    assert "per trial: 1 CPU. Its 4 workers take turns" in text
    assert "2 CPUs (set by covey.init)" in text
    assert "2 at once; each of the others waits for 1 CPU" in text


@pytest.mark.parametrize(
    "key", ["timesteps_total", "num_env_steps_sampled_lifetime", "env_runners/num_env_steps_sampled_lifetime"]
)
def test_a_step_budget_is_rounded_to_whole_iterations_and_works(key, local_mode):
    assert "1 iteration of 2,048 steps = 2,048 steps per trial" in str(
        plan(tiny(train_batch_size=2048), stop={key: 100})
    )
    trial = tune.run("PPO", config=tiny(), stop={key: 300}).trials[0]
    assert (trial.last_result["timesteps_total"], trial.stop_reason) == (384, f"{key} >= 300")


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 3, "num_envs_per_worker": 7},
        {"num_workers": 50, "num_envs_per_worker": 3},
        {"rollout_fragment_length": 50},
        {"min_sample_timesteps_per_iteration": 129},
    ],
)
def test_the_planned_steps_are_the_steps_taken(options, local_mode):
    stop = {"timesteps_total": 400}
    result = tune.run("PPO", config=tiny(**options), stop=stop).trials[0].last_result
    assert plan(tiny(**options), stop=stop).total_steps == result["timesteps_total"]


def test_an_unknown_stop_key_is_an_error_unless_another_rule_stops_the_trial():
    with pytest.raises(covey.ConfigError, match=r"'timestep_total' is unknown.*'timesteps_total'.*No other rule"):
        plan(stop={"timestep_total": 5})
    assert "You probably mean 'timesteps_total'" in str(plan(stop={"timestep_total": 5, "training_iteration": 1}))


def test_keys_that_this_config_never_reports_are_explained():
    with pytest.raises(covey.ConfigError, match="evaluation is off"):
        plan(stop={"evaluation/episode_reward_mean": 5})
    with pytest.raises(covey.ConfigError, match="info_metrics"):
        plan(tune_config=tune.TuneConfig(metric="custom_metrics/x_mean", mode="max"))
    with pytest.raises(covey.ConfigError, match="probably mean 'episode_reward_mean'"):
        plan(tune_config=tune.TuneConfig(metric="episode_rewards_mean", mode="max"))


def test_stop_values_mean_at_least_whatever_the_mode():
    text = str(plan(tune_config=tune.TuneConfig(metric="episode_len_mean", mode="min"), stop={"episode_len_mean": 10}))
    assert 'Stop values mean "at least"' in text


def test_one_bad_grid_point_is_named_before_launch(tmp_path):
    with pytest.raises(
        covey.ConfigError, match=r"Trial 2 \(train_batch_size=32\): sgd_minibatch_size \(64\) is larger"
    ):
        tune.run("PPO", config=tiny(train_batch_size=tune.grid_search([128, 64, 32])))
    assert not list(tmp_path.iterdir())


def test_a_large_grid_is_checked_in_part_and_never_listed(monkeypatch):
    monkeypatch.setattr("covey.experiment.plan.MOST_CHECKED", 50)
    axes = {"seed": tune.grid_search(range(1000)), "lr": tune.grid_search([n / 1e6 for n in range(1000)])}
    planned = plan(tiny(**axes), stop={"training_iteration": 1})
    assert (planned.trials, planned.total_steps) == (10**6, 128 * 10**6)
    assert "100 were checked" in str(planned)
    with pytest.raises(covey.ConfigError, match="is larger than train_batch_size"):
        plan(tiny(**axes, train_batch_size=tune.grid_search([128, 32])))
    with pytest.raises(covey.ConfigError, match="trials is 1,000,000,000, over the limit"):
        plan(tiny(**axes, num_sgd_iter=tune.grid_search(range(1, 1001))))


def test_gpus_are_summed_and_shared():
    covey.init(num_cpus=8, num_gpus=1)
    assert plan(tiny(num_gpus=0.5), tune_config=tune.TuneConfig(num_samples=4)).at_once == 2
    with pytest.raises(
        covey.ResourceError, match=r"needs 2 GPUs \(num_gpus=1 \+ 2 workers x num_gpus_per_worker=0.5\)"
    ):
        plan(tiny(num_gpus=1, num_gpus_per_worker=0.5))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"lr": 1e-3, "lr_schedule": [[0, 1e-4]]}, "lr has no effect"),
        ({"evaluation_duration": 3}, "evaluation_interval is not set"),
        ({"kl_coeff": 0, "kl_target": 0.5}, "kl_target has no effect"),
        ({"model": {"lstm_cell_size": 8}}, "lstm_cell_size has no effect"),
        ({"num_envs_per_worker": 100}, "Each batch has 200 steps"),
        ({"evaluation_config": {"lr": 1}, "evaluation_interval": 1}, "evaluation_config's lr does nothing"),
    ],
)
def test_settings_without_effect_are_named(options, said):
    assert [notice.text for notice in plan(tiny(**options)).notices if said in notice.text]


def test_the_defaults_need_no_note():
    assert not plan(covey.PPOConfig().environment("CartPole-v1")).notices


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_sample": 2}, "You probably mean 'num_samples'"),
        ({"num_samples": 0}, "num_samples must be a whole number, 1 or more"),
        ({"mode": "maximise"}, "mode must be 'max' or 'min'"),
        ({"metric": "episode_len_mean", "scheduler": "asha"}, "No mode says whether"),
        ({"stop": {"training_iteration": "many"}}, "must be a number"),
        ({"stop": 5}, "stop must be a dict"),
        ({"local_dir": "a", "storage_path": "b"}, "are one option"),
        ({"storage_path": "s3://a", "upload_dir": "s3://b"}, "one store"),
        ({"resources_per_trial": {"gpus": 1}}, "write 'gpu'"),
        ({"checkpoint_freq": 2, "checkpoint_config": tune.CheckpointConfig(checkpoint_frequency=3)}, "Give one"),
        ({"callbacks": [print]}, "instances of tune.Callback"),
        ({"restore": "nowhere"}, "no checkpoint at"),
    ],
)
def test_wrong_arguments_name_their_fix(arguments, message):
    with pytest.raises(covey.CoveyError, match=message):
        tune.run("PPO", config=tiny(), **arguments)
