"""Has the installed Stable-Baselines3 write tiny models, with its own greedy actions and values beside each.

    python -m write_sb3_models FOLDER [CASE ...]

`imported/sb3-VERSION.tar.xz` is such a FOLDER, packed.
"""

import json
import sys
from pathlib import Path

import numpy as np
import stable_baselines3 as sb3
import torch
from foreign_envs import Noise, observations, plain
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Doubled(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


SMALL = {"net_arch": [8, 6]}
# The algorithm, the env's observations and actions, policy_kwargs, and the arguments of a VecNormalize.
CASES = {
    "ppo": ("PPO", "vector", "choice", SMALL, None),
    "ppo-normalized": ("PPO", "vector", "amounts", SMALL, {"clip_obs": 1.5}),
    "ppo-fields": ("PPO", "unsorted", "choices", SMALL, {"norm_obs_keys": ["speed"], "norm_reward": False}),
    "ppo-uneven": ("PPO", "table", "switches", {"net_arch": {"pi": [8], "vf": [7, 5]}}, None),
    "ppo-picture": ("PPO", "picture", "amounts", {"features_extractor_kwargs": {"features_dim": 6}}, None),
    "ppo-elu": ("PPO", "vector", "choice", {**SMALL, "activation_fn": torch.nn.ELU}, None),
    "ppo-extractor": ("PPO", "vector", "choice", {**SMALL, "features_extractor_class": Doubled}, None),
    "a2c": ("A2C", "index", "amounts", {**SMALL, "activation_fn": torch.nn.ReLU}, None),
    "dqn": ("DQN", "vector", "choice", SMALL, {}),
    "sac": ("SAC", "unsorted", "amounts", {"net_arch": {"pi": [8, 6], "qf": [7]}}, None),
    "sac-sde": ("SAC", "vector", "amounts", SMALL, None),
    "td3": ("TD3", "vector", "amounts", SMALL, {"norm_obs": False}),
    "ddpg": ("DDPG", "table", "unit", {**SMALL, "activation_fn": torch.nn.Tanh}, None),
}


def values_of(model, observation, action):
    seen, _ = model.policy.obs_to_tensor(observation)
    if hasattr(model, "q_net"):
        return "values", float(model.q_net(seen).max())
    if hasattr(model, "critic"):
        scaled = torch.tensor(model.policy.scale_action(action[None]))
        return "critics", [float(value) for value in model.critic(seen, scaled)]
    return "values", float(model.policy.predict_values(seen))


def shake(policy, is_raw):
    """Weights that have hardly trained give almost the same action everywhere."""
    for weight in policy.parameters():
        weight.data = torch.randn_like(weight) / (weight[0].numel() / 2 if weight.ndim > 1 else 50) ** 0.5
        if is_raw and weight.shape == (8, 3):
            weight.data[:, 2] /= 60


@torch.no_grad()
def answers(model, normalizer, seen):
    found = {"actions": []}
    for observation in seen:
        given = normalizer.normalize_obs(observation) if normalizer else observation
        action, _ = model.predict(given, deterministic=True)
        found["actions"].append(plain(action))
        key, value = values_of(model, given, action)
        found.setdefault(key, []).append(plain(normalizer.unnormalize_reward(np.array(value))) if normalizer else value)
    return found


def write(folder, name, algorithm, sees, does, policy_kwargs, normalizing):
    config = {"sees": sees, "does": does}
    env = DummyVecEnv([lambda: Noise(config)])
    if normalizing is not None:
        env = VecNormalize(env, **normalizing)
    options = {"n_steps": 64} if algorithm in ("PPO", "A2C") else {"buffer_size": 100, "learning_starts": 60}
    if name.endswith("sde"):
        options["use_sde"] = True
    kind = {"unsorted": "MultiInputPolicy", "picture": "CnnPolicy"}.get(sees, "MlpPolicy")
    model = getattr(sb3, algorithm)(kind, env, gamma=0.9, policy_kwargs=dict(policy_kwargs), seed=1, **options).learn(
        64
    )
    seen, found = observations(Noise(config).observation_space), {"actions": []}
    while len(set(map(str, found["actions"]))) < 3:
        shake(model.policy, is_raw=sees == "vector" and not getattr(env, "norm_obs", False))
        found = answers(model, model.get_vec_normalize_env(), seen)
    record = {"algorithm": algorithm, "env_config": config, "policies": {"default_policy": found}}
    record["observations"] = None if sees == "picture" else list(map(plain, seen))
    (folder / f"{name}.json").write_text(json.dumps(record))
    model.save(folder / f"{name}.zip")
    if normalizing is not None:
        env.save(folder / f"{name}.pkl")


def main(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or CASES:
        write(Path(folder), name, *CASES[name])


if __name__ == "__main__":
    import write_sb3_models  # so that its class is pickled by name, and without this file's path

    write_sb3_models.main(*sys.argv[1:])
