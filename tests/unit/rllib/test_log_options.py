"""RLlib's configs for CQL and IQL, as covey's settings."""

import pytest
from support import recorded

from covey import ConfigError
from covey.rllib.algorithms.cql import CQLConfig
from covey.rllib.algorithms.iql import IQLConfig
from covey.rllib.names import options_of
from covey.rllib.validation import settings_from


def translated(name, **options):
    return settings_from(options_of(name), {"input": "logs"} | options)


def test_cql_takes_the_groups_of_sac():
    layers = {"fcnet_hiddens": [8, 4]}
    settings, notices = translated(
        "CQL",
        optimization={"actor_learning_rate": 0.1, "critic_learning_rate": 0.2, "entropy_learning_rate": 0.3},
        policy_model_config=layers,
        Q_model=layers,
        target_network_update_freq=1,
        n_step=1,
        learning_starts=0,
        lagrangian=False,
    )
    assert (settings.actor_lr, settings.critic_lr, settings.alpha_lr) == (0.1, 0.2, 0.3)
    assert (settings.model.fcnet_hiddens, settings.model.fcnet_activation, notices) == ((8, 4), "relu", [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lagrangian": True}, "fixed weight"),
        ({"deterministic_backup": False}, "no entropy"),
        ({"n_step": 3}, "one reward"),
        ({"target_network_update_freq": 100}, "lower tau"),
        ({"actor_lr": 0.1, "optimization": {"actor_learning_rate": 0.2}}, "disagree"),
        ({"policy_model_config": {"fcnet_hiddens": [8]}, "q_model_config": {"fcnet_hiddens": [9]}}, "same layers"),
    ],
)
def test_what_would_change_the_result_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        translated("CQL", **options)


@pytest.mark.parametrize("config_class", [CQLConfig, IQLConfig])
def test_a_config_of_the_new_api_stack_trains(config_class, local_mode):
    config = config_class().environment("Pendulum-v1").rl_module(model_config={"fcnet_hiddens": [8]})
    config.offline_data(input_=[recorded("Pendulum-v1", episodes=1)], dataset_num_iters_per_learner=3, held_out=0)
    config.training(lr=None, actor_lr=1e-4, critic_lr=1e-3, tau=0.01, train_batch_size_per_learner=16)
    result = config.build_algo().train()
    assert result["num_env_steps_trained_lifetime"] == 3 * 16
    assert result["learners"]["default_policy"]["qf_loss"] > 0
