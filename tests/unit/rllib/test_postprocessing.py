"""Changes in `on_postprocess_trajectory`. Which of them count is as measured on the old API stack of Ray 2.61."""

import numpy as np
import pytest
from support import same_bits, small, tiny, trained, weights
from toy_agents import Crowd
from toy_envs import Sign

from covey import ConfigError
from covey.common.notices import collecting
from covey.compat.ray.rllib.callbacks.batch_uses import only_reads
from covey.rllib.algorithms import Algorithm
from covey.rllib.algorithms.callbacks import DefaultCallbacks
from covey.rllib.env import ExternalEnv
from covey.rllib.evaluation.postprocessing import compute_gae_for_sample_batch

pytestmark = pytest.mark.usefixtures("local_mode")
thorough = pytest.mark.thorough
CUT_EPISODES = {"env_config": {"length": 7, "truncates": True}, "num_workers": 2, "num_envs_per_worker": 2}


class Reshaped(Sign):
    def reward(self, action):
        return self.t - 3 * super().reward(action)


class Reshaping(DefaultCallbacks):
    def on_postprocess_trajectory(self, *, postprocessed_batch, **others):
        postprocessed_batch["rewards"] = postprocessed_batch["t"] + 1 - 3 * postprocessed_batch["rewards"]


class ReshapingWithAdvantages(Reshaping):
    def on_postprocess_trajectory(self, *, policies, policy_id, postprocessed_batch, **others):
        super().on_postprocess_trajectory(postprocessed_batch=postprocessed_batch)
        compute_gae_for_sample_batch(policies[policy_id], postprocessed_batch)


def is_close(first, second):
    return all(np.allclose(first[name], second[name], atol=2e-5) for name in first)


@pytest.mark.parametrize("name", ["DQN", *(pytest.param(name, marks=thorough) for name in ("SAC", "IMPALA", "APEX"))])
def test_changed_rewards_are_learned_from_as_if_the_env_gave_them(name):
    changed, results = trained(small(name, env=Sign, callbacks=Reshaping, **CUT_EPISODES), 2)
    assert same_bits(changed, trained(small(name, env=Reshaped, **CUT_EPISODES), 2)[0])
    assert 0 <= results[-1]["episode_reward_mean"] <= 7


def test_for_ppo_changed_rewards_alone_do_nothing_and_it_says_so():
    with collecting() as notices:
        changed, _ = trained(tiny(Sign, callbacks=Reshaping, **CUT_EPISODES), 1)
    assert same_bits(changed, trained(tiny(Sign, **CUT_EPISODES), 1)[0])
    assert any("has no effect, as in RLlib" in notice.text for notice in notices)


@pytest.mark.parametrize("name", ["PPO", pytest.param("A2C", marks=thorough), pytest.param("PG", marks=thorough)])
def test_advantages_of_changed_rewards_are_those_of_an_env_that_gives_them(name):
    def config(**options):
        base = small("A2C" if name == "PG" else name, lambda_=0.9, normalize_values=False, **CUT_EPISODES, **options)
        return base.training(use_critic=False, use_gae=False) if name == "PG" else base

    changed, _ = trained(config(env=Sign, callbacks=ReshapingWithAdvantages, evaluation_interval=1), 2)
    assert is_close(changed, trained(config(env=Reshaped), 2)[0])
    assert not is_close(changed, trained(config(env=Sign), 2)[0])


class PaidDouble(Crowd):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {agent: 2 * reward for agent, reward in rewards.items()}, *rest


class Doubling(DefaultCallbacks):
    def on_postprocess_trajectory(self, *, postprocessed_batch, **others):
        rewards = postprocessed_batch["rewards"]
        rewards *= 2


def test_agents_that_come_and_go_get_their_own_changes_also_after_a_restore():
    first = small("DQN", env=Crowd, callbacks=Doubling, rollout_fragment_length=4, store_buffer_in_checkpoints=True)
    algorithm = first.build()
    algorithm.train()
    restored = first.build()
    restored.restore(algorithm.save())
    restored.train()
    expected, _ = trained(small("DQN", env=PaidDouble, rollout_fragment_length=4), 2)
    assert same_bits(weights(restored), expected)


class Outside(ExternalEnv):
    def __init__(self, config):
        super().__init__(Sign.action_space, Sign.observation_space)
        self.env = config["inner"]({"length": 7})

    def run(self):
        for seed in range(10**6):
            episode, (seen, _) = self.start_episode(), self.env.reset(seed=seed)
            for _ in range(7):
                seen, reward, *_ = self.env.step(self.get_action(episode, seen))
                self.log_returns(episode, reward)
            self.end_episode(episode, seen)


@thorough
def test_an_external_envs_rewards_can_be_changed():
    changed, _ = trained(small("DQN", env=Outside, env_config={"inner": Sign}, callbacks=Reshaping), 2)
    assert same_bits(changed, trained(small("DQN", env=Outside, env_config={"inner": Reshaped}), 2)[0])


@thorough
def test_a_loaded_algorithm_goes_on_changing_advantages():
    algorithm = tiny(Sign, callbacks=ReshapingWithAdvantages, **CUT_EPISODES).build()
    algorithm.train()
    restored = Algorithm.from_checkpoint(algorithm.save(), env=Sign, callbacks=ReshapingWithAdvantages)
    algorithm.train(), restored.train()
    assert same_bits(weights(restored), weights(algorithm))


@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("actions", 7, {}, "changed the batch's 'actions'"),
        ("advantages", np.nan, {}, "a finite number"),
        ("advantages", 1, {"model": {"use_lstm": True, "lstm_cell_size": 4}}, "a policy with memory"),
    ],
)
def test_a_change_that_cannot_count_is_refused(column, value, options, message):
    def change(postprocessed_batch):
        postprocessed_batch[column][:] = value

    with pytest.raises(ConfigError, match=message):
        trained(tiny(Sign, **options).callbacks(on_postprocess_trajectory=change), 1)


def test_a_hook_that_only_reads_gets_whole_episodes():
    lengths = set()

    def note(postprocessed_batch):
        lengths.add(len(postprocessed_batch["rewards"]))

    trained(tiny(Sign, **CUT_EPISODES).callbacks(on_postprocess_trajectory=note), 2)
    assert lengths == {7}
    assert not any(only_reads(own.on_postprocess_trajectory) for own in (Reshaping, ReshapingWithAdvantages, Doubling))
