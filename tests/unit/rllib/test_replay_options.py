"""The options of DQN, SAC, TD3 and DDPG, in all their spellings."""

import importlib

import numpy as np
import pytest
from gymnasium import spaces
from support import small
from toy_envs import AnySpaces

import covey
from covey import ConfigError, tune
from covey.rllib.algorithms import Algorithm, AlgorithmConfig
from covey.rllib.names import config_class, options_of
from covey.rllib.validation import settings_from

# From Ray 2.3.1's source.
RLLIBS = {
    "DQN": {"lr": 5e-4, "train_batch_size": 32, "learning_starts": 1000, "target_network_update_freq": 500, "tau": 1}
    | {"hiddens": [256], "dueling": True, "double_q": True, "buffer_size": 50_000, "num_workers": 0},
    "SAC": {"train_batch_size": 256, "learning_starts": 1500, "tau": 0.005, "actor_lr": 3e-4, "buffer_size": 10**6},
    "DDPG": {"tau": 0.002, "l2_reg": 1e-6, "actor_hiddens": [400, 300], "twin_q": False, "buffer_size": 50_000},
    "TD3": {"tau": 0.005, "l2_reg": 0, "policy_delay": 2, "train_batch_size": 100, "learning_starts": 10_000},
}


def read(name, config):
    return settings_from(options_of(name), config)


@pytest.mark.parametrize("name", RLLIBS)
def test_the_defaults_are_rllibs(name):
    config = config_class(name)()
    assert {key: config[key] for key in RLLIBS[name]} == RLLIBS[name]
    assert read(name, {})[0].replay_buffer_config.prioritized_replay == (name != "TD3")
    assert read(name, {"evaluation_config": {"horizon": 5}})[0].for_evaluation.explore == (name == "SAC")


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        (
            "DQN",
            [
                {"buffer_size": 99, "learning_starts": 5, "prioritized_replay_alpha": 0.5},
                {"replay_buffer_config": {"capacity": 99, "learning_starts": 5, "prioritized_replay_alpha": 0.5}},
                {
                    "replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 99.0, "alpha": 0.5},
                    "num_steps_sampled_before_learning_starts": 5,
                },
            ],
        ),
        (
            "SAC",
            [
                {"prioritized_replay": False},
                {"replay_buffer_config": {"type": "MultiAgentReplayBuffer", "_enable_replay_buffer_api": True}},
                {"replay_buffer_config": {"type": "EpisodeReplayBuffer"}},
            ],
        ),
        (
            "SAC",
            [
                {"alpha_lr": 0.1},
                *({key: {"entropy_learning_rate": 0.1}} for key in ("optimization", "optimization_config")),
            ],
        ),
        (
            "SAC",
            [
                {"model_config": {"fcnet_hiddens": [8]}},
                {"Q_model": {"fcnet_hiddens": [8]}, "policy_model": {"fcnet_hiddens": [8]}},
                {"q_model_config": {"fcnet_hiddens": [8]}, "policy_model_config": {"fcnet_hiddens": [8]}},
            ],
        ),
        (
            "TD3",
            [{"prioritized_replay": True}, {"replay_buffer_config": {"type": "MultiAgentPrioritizedReplayBuffer"}}],
        ),
    ],
)
def test_spelling_never_changes_the_settings(name, forms):
    expected = read(name, forms[0])
    assert expected[0] != read(name, {})[0]
    for form in forms:
        built, full = config_class(name)().training(**form), options_of(name).default_config() | form
        assert read(name, form) == read(name, built.to_dict()) == read(name, full) == (expected[0], [])
        for key, value in form.items():
            assert isinstance(value, dict) or built[key] == built.to_dict()[key] == value


@pytest.mark.parametrize(
    ("config", "threshold"),
    [
        ({}, np.inf),
        ({"use_huber": True}, 1),
        ({"huber_threshold": 1.0}, 1),
        ({"use_huber": True, "huber_threshold": 5}, 5),
        ({"use_huber": False, "huber_threshold": 5}, np.inf),
    ],
)
def test_sac_has_a_huber_loss_only_if_an_option_asks_for_it(config, threshold):
    assert read("SAC", config)[0].threshold == threshold


def test_a_beta_that_is_given_keeps_rllibs_weights():
    assert read("DQN", {})[0].replay_buffer_config.has_exact_weights
    for config, betas in (
        ({"prioritized_replay_beta": 0.5}, [0.5, 0.5]),
        ({"final_prioritized_replay_beta": 1}, [0.4, 1]),
    ):
        replay = read("DQN", config)[0].replay_buffer_config
        assert not replay.has_exact_weights
        assert [replay.beta(0), replay.beta(10**6)] == betas


@pytest.mark.parametrize(("name", "last", "steps"), [("DQN", 0.02, 10_000), ("APEX", 0.05, 100_000)])
def test_epsilon_greedy_has_rllibs_schedule_for_the_algorithm(name, last, steps):
    exploration = {"exploration_config": {"type": "EpsilonGreedy"}}
    for config in (exploration, config_class(name)().exploration(**exploration).to_dict()):
        settings, notices = read(name, config)
        assert [settings.epsilon_at(steps // 2), settings.epsilon_at(steps)] == pytest.approx([(1 + last) / 2, last])
        assert not notices


def test_both_ways_to_give_epsilon_agree():
    old = read("DQN", {"exploration_config": {"final_epsilon": 0.1, "warmup_timesteps": 10, "epsilon_timesteps": 90}})[
        0
    ]
    new = read("DQN", {"epsilon": [(10, 1.0), (100, 0.1)]})[0]
    for steps, expected in ((0, 1), (10, 1), (55, 0.55), (100, 0.1), (10**6, 0.1)):
        assert old.epsilon_at(steps) == pytest.approx(new.epsilon_at(steps)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("DQN", {"buffer_size": 9, "replay_buffer_config": {"capacity": 8}}, "disagree"),
        ("DQN", {"buffer_size": 0}, "buffer_size must be greater than or equal to 1"),
        ("DQN", {"buffer_size": 10**12}, "buffer_size is 1,000,000,000,000, over the limit"),
        ("DQN", {"buffer_size": 9, "num_workers": 9}, "too small for its envs"),
        ("DQN", {"replay_buffer_config": {"capacty": 9}}, "You probably mean 'capacity'"),
        ("DQN", {"capacity": 9}, "belongs inside replay_buffer_config"),
        ("DQN", {"replay_buffer_config": {"type": "ReservoirReplayBuffer"}}, "type must be"),
        ("DQN", {"replay_buffer_config": {"replay_sequence_length": 8}}, "sequences have max_seq_len"),
        ("DQN", {"exploration_config": {"type": "ParameterNoise"}}, "type must be 'EpsilonGreedy', .* or 'SoftQ'"),
        ("DQN", {"epsilon": 0.1, "exploration_config": {"final_epsilon": 0.2}}, "both say how to explore"),
        ("DQN", {"updates_per_step": 1, "training_intensity": 4}, "both say how often"),
        ("SAC", {"policy_model_config": {"use_lstm": True}}, "need the same use_lstm"),
        ("DQN", {"clip_param": 0.2}, "DQN has no option 'clip_param'"),
        ("SAC", {"actor_lr": -1}, "actor_lr must be a number"),
        ("SAC", {"q_model_config": {"framestack": 2}}, "the same framestack"),
        ("TD3", {"tau": 0}, "tau must be greater than 0"),
    ],
)
def test_wrong_options_name_the_rule(name, config, message):
    with pytest.raises(ConfigError, match=message):
        read(name, config)


@pytest.mark.parametrize(
    ("name", "config", "notice"),
    [
        ("SAC", {"lr": 1e-3}, "lr has no effect: the learning rates are actor_lr"),
        ("TD3", {"model": {"fcnet_hiddens": [8]}}, "fcnet_hiddens has no effect"),
        ("TD3", {"exploration_config": {"ou_theta": 0.5}}, "ou_theta has no effect on GaussianNoise"),
        ("TD3", {"prioritized_replay_alpha": 0.4}, "prioritized_replay_alpha has no effect"),
        ("DQN", {"v_max": 500}, "v_max has no effect"),
        ("DQN", {"num_sgd_iter": 5}, "see updates_per_step"),
    ],
)
def test_options_without_effect_get_a_notice(name, config, notice):
    (found,) = read(name, config)[1]
    assert notice in found


@pytest.mark.parametrize(
    ("name", "space", "message"),
    [
        ("DQN", spaces.Box(-1, 1, (1,)), "DQN needs discrete actions.*Use SAC, TD3 or PPO"),
        ("SAC", spaces.MultiDiscrete([2, 2]), "Use DQN or PPO"),
        ("TD3", spaces.Discrete(2), "TD3 needs continuous actions.*Use DQN, SAC or PPO"),
        ("SAC", spaces.Box(-np.inf, 1, (1,)), "finite bounds"),
    ],
)
def test_actions_that_do_not_suit_are_refused_by_the_plan(name, space, message):
    with pytest.raises(covey.EnvError, match=message):
        tune.Tuner(name, param_space=small(name, env=AnySpaces, env_config={"acts": space})).plan()


def test_the_plan_states_the_buffers_memory_and_refuses_one_that_cannot_fit():
    covey.init(num_cpus=2, memory=4 * 2**30)
    config = covey.DQNConfig().environment("ALE/Pong-v5")
    assert "50,000 rows, prioritised; 337.8 MiB of memory" in str(tune.Tuner("DQN", param_space=config).plan())
    with pytest.raises(covey.ResourceError, match=r"replay buffer of 1,000,000 rows.*there is 4\.0 GiB"):
        tune.Tuner("DQN", param_space=config.training(buffer_size=10**6)).plan()


def test_the_base_classes_train_ppo_and_no_algorithm_takes_anothers_config_or_checkpoint():
    class Mine(Algorithm):
        pass

    assert type(AlgorithmConfig().environment("CartPole-v1").build()) is covey.PPO
    assert "value.head.bias" in Mine(small("PPO")).get_weights()["default_policy"]
    saved = small("DQN").build().save()
    for attempt in (lambda: covey.PPO.from_checkpoint(saved), lambda: small("PPO").build().restore(saved)):
        with pytest.raises(ConfigError, match="is DQN's, not PPO's"):
            attempt()


def test_a_class_of_the_users_that_is_named_like_an_algorithm_is_not_taken_for_it(local_mode):
    class DQN(tune.Trainable):
        def step(self):
            return {"score": 1}

    path = tune.run(DQN, stop={"training_iteration": 1}).experiment_path
    with pytest.raises(ConfigError, match="which is your code"):
        tune.Tuner.restore(path).fit()


@pytest.mark.parametrize(
    "path",
    ["algorithms.dqn.dqn:DQNConfig", "agents.dqn:DQNTrainer", "agents.ddpg.td3:TD3Trainer", "algorithms.ppo.ppo:PPO"],
)
def test_rays_import_paths_work(path):
    module, _, name = path.partition(":")
    assert getattr(importlib.import_module(f"covey.rllib.{module}"), name)


def test_an_option_of_another_algorithm_is_called_so():
    with pytest.raises(covey.ConfigError, match=r"DQN has no option 'actor_lr'. It is an option of SAC, TD3, DDPG"):
        small("DQN", actor_lr=0.1)


@pytest.mark.parametrize(("steps", "is_idle"), [(128, True), (129, False)])
def test_the_plan_says_when_trials_end_before_learning_starts(steps, is_idle):
    run = covey.tune.RunConfig(stop={"timesteps_total": steps})
    plan = covey.tune.Tuner("DQN", param_space=small("DQN", learning_starts=128), run_config=run).plan()
    assert ("Every trial stops before any update: after 128 steps" in str(plan)) == is_idle
