"""The options of Stable-Baselines3 and CleanRL get a true answer, and never a name that only looks alike."""

import inspect

import pytest

from covey import ConfigError
from covey.rllib.names import options_of
from covey.rllib.other_libraries import answer_for


@pytest.mark.parametrize(
    ("algorithm", "name", "answer"),
    [
        ("PPO", "target_kl", "No option ends an update early.*kl_target is something else"),
        ("PPO", "use_sde", "no state-dependent exploration"),
        ("PPO", "clip_range_vf", "vf_clip_param is something else"),
        ("PPO", "n_steps", "mean 'rollout_fragment_length'"),
        ("DQN", "n_steps", "mean 'n_step'"),
        ("PPO", "batch_size", "sgd_minibatch_size here, and CleanRL's is train_batch_size"),
        ("DQN", "batch_size", "mean 'train_batch_size'"),
        ("SAC", "learning_rate", "actor_lr and critic_lr"),
        ("SAC", "ent_coef", "starts at initial_alpha"),
        ("TD3", "policy_noise", "mean 'target_noise'"),
        ("DQN", "gae_lambda", "this algorithm has nothing like it"),
        ("PPO", "net_arch", "go in model.*fcnet_hiddens"),
    ],
)
def test_the_answer_fits_the_algorithm(algorithm, name, answer):
    with pytest.raises(ConfigError, match=f"has no option '{name}'.*{answer}"):
        options_of(algorithm).key_of(name)


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "DQN", "SAC", "TD3", "DDPG"])
def test_every_argument_of_stable_baselines3_has_an_answer(algorithm):
    import stable_baselines3

    table = options_of(algorithm)
    for name in inspect.signature(getattr(stable_baselines3, algorithm)).parameters:
        assert name.startswith("_") or table.knows(name) or answer_for(name, table.supports), name
