"""Custom metrics and RLlib's callbacks."""

import pytest
from support import tiny, trained
from tiers import system
from toy_callbacks import OldStyle
from toy_envs import Toy

import covey
from covey import tune
from covey.envs.batch import slot
from covey.rllib.algorithms.callbacks import DefaultCallbacks, make_multi_callbacks
from covey.rllib.callbacks.callbacks import RLlibCallback


class NewStyle(RLlibCallback):
    def on_episode_end(self, *, episode, env_runner, metrics_logger, env, env_index, rl_module, **kwargs):
        metrics_logger.log_value("last_t", episode.get_infos(-1)["t"] + env.envs[env_index].unwrapped.t)
        metrics_logger.log_value("ended", 1, reduce="sum")


@pytest.mark.parametrize(
    ("wanted", "expected"), [(True, 5), (["t"], 5), ({"t": "mean"}, 3), ({"t": "sum"}, 15), ({"t": "min"}, 1)]
)
def test_numbers_in_info_become_custom_metrics(wanted, expected):
    result = trained(tiny(Toy, info_metrics=wanted, num_envs_per_worker=2), 1)[1][0]
    assert result["custom_metrics"] == dict.fromkeys(("t_mean", "t_min", "t_max"), expected)


def test_a_custom_metric_can_stop_a_trial_and_a_wrong_one_is_noticed_once_an_episode_ends(local_mode):
    config = tiny(Toy, info_metrics=True, env_config={"length": 100})
    assert (
        tune.run("PPO", config=config, stop={"custom_metrics/t_mean": 1}).trials[0].last_result["training_iteration"]
        == 2
    )
    for wrong, when in (("t_maen", "is unknown"), ("tt_mean", "is not in the result")):
        with pytest.raises(covey.ConfigError, match=rf"{wrong}' {when}.* You probably mean 'custom_metrics/t_mean'"):
            tune.run("PPO", config=config, stop={f"custom_metrics/{wrong}": 1})


@pytest.mark.parametrize("isolate", [False, system(True)])
def test_hooks_of_both_generations(isolate):
    config = tiny(Toy, num_envs_per_worker=2, isolate_workers=isolate).callbacks(
        make_multi_callbacks([OldStyle, NewStyle])
    )
    result = trained(config, 2)[1][-1]
    metrics = result["custom_metrics"]
    assert (metrics["sum_mean"], metrics["worker_min"], metrics["worker_max"], result["doubled"]) == (15, 1, 2, 4)
    assert result["hist_stats"]["times"][:6] == [1, 2, 3, 4, 5, 1]
    assert (result["env_runners"]["last_t"], result["env_runners"]["ended"]) == (10, result["episodes_this_iter"])


@pytest.mark.parametrize("isolate", [False, system(True)])
def test_a_curriculum_reaches_every_env(isolate):
    def lengthen(*, algorithm, **kwargs):
        algorithm.workers.foreach_worker(lambda worker: worker.foreach_env(lambda env: env.config.update(length=8)))

    config = tiny(Toy, env_config={"length": 4}, isolate_workers=isolate, metrics_num_episodes_for_smoothing=1)
    assert [result["episode_len_mean"] for result in trained(config.callbacks(on_train_result=lengthen), 2)[1]] == [
        4,
        8,
    ]


def test_unused_episode_hooks_cost_nothing(monkeypatch):
    monkeypatch.setattr(slot, "Episode", None)
    assert trained(tiny().callbacks(on_train_result=lambda result: result.update(seen=True)), 1)[1][0]["seen"]


def test_an_error_in_a_hook_is_not_taken_for_a_fault_of_the_env():
    with pytest.raises(covey.CoveyError, match="callback on_episode_step raised KeyError"):
        trained(tiny().callbacks(on_episode_step=lambda episode: episode.user_data["nope"]), 1)


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (
            type("Mine", (DefaultCallbacks,), {"on_learn_on_batch": print}),
            "on_learn_on_batch is not supported",
        ),
        (type("Mine", (DefaultCallbacks,), {"on_episode_ends": print}), "probably mean 'on_episode_end'"),
        (OldStyle(), "not an instance"),
    ],
)
def test_hooks_that_would_never_run_are_refused(callbacks, message):
    with pytest.raises(covey.ConfigError, match=message):
        tiny().callbacks(callbacks).build()


def test_what_on_algorithm_init_does_to_the_envs_holds_after_a_resume(local_mode):
    def shorten(algorithm):
        algorithm.workers.foreach_env(lambda env: env.config.update(length=4))

    config = tiny(Toy, metrics_num_episodes_for_smoothing=1).callbacks(on_algorithm_init=shorten)
    for iterations in (1, 2):
        analysis = tune.run("PPO", "run", config=config, stop={"training_iteration": iterations}, resume="AUTO")
        assert (analysis.best_result["episode_len_mean"], analysis.best_result["timesteps_total"]) == (
            4,
            128 * iterations,
        )
