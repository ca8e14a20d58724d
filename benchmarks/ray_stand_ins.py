"""Whether `use_attention` and `Curiosity` solve tasks that PPO fails at without them. It takes about a minute."""

import gymnasium
from gymnasium.wrappers import TransformObservation

from covey import PPOConfig

SHARED = {"num_workers": 0, "num_envs_per_worker": 8, "train_batch_size": 2000, "num_sgd_iter": 6, "lambda": 0.95}
MLP = {"fcnet_hiddens": [32]}
ATTENTION = MLP | {"use_attention": True, "attention_dim": 32, "attention_memory_inference": 10}


def cartpole_without_velocities(config):
    positions = gymnasium.spaces.Box(-5, 5, (2,))
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda observation: observation[::2], positions)


def far_goal(config):
    rows = ["S" + "F" * 11, *["F" * 12] * 10, "F" * 11 + "G"]
    return gymnasium.make("FrozenLake-v1", desc=rows, is_slippery=False, max_episode_steps=30)


def last_return(options, iterations, seed):
    algorithm = PPOConfig.from_dict(SHARED | {"model": MLP, "lr": 1e-3, "seed": seed} | options).build()
    returns = [algorithm.train()["episode_reward_mean"] for _ in range(iterations)]
    algorithm.stop()
    return round(returns[-1], 2)


if __name__ == "__main__":
    blind = {"env": cartpole_without_velocities, "observation_filter": "MeanStdFilter"}
    for name, options, iterations in (
        ("CartPole without velocities", blind, 32),
        ("  with use_attention", blind | {"model": ATTENTION}, 32),
        ("FrozenLake with a far goal", {"env": far_goal}, 20),
        ("  with Curiosity", {"env": far_goal, "exploration_config": {"type": "Curiosity"}}, 20),
    ):
        print(name, [last_return(options, iterations, seed) for seed in (1, 2, 3)], flush=True)
