"""Has the installed Ray write tiny checkpoints, with its own greedy actions and values beside each.

    python -m write_ray_checkpoints FOLDER [CASE ...]

It starts Ray. `imported/ray-VERSION.tar.xz` is such a FOLDER, packed.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import ray
import torch
from foreign_envs import Noise, observations, plain
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.spaces.space_utils import unbatch, unsquash_action
from ray.tune.registry import register_env

VERSION = tuple(map(int, ray.__version__.split(".")[:2]))
HAS_NEW_STACK = VERSION >= (2, 40)
SMALL = {"fcnet_hiddens": [8, 6]}
RELU = {**SMALL, "fcnet_activation": "relu"}
FILTERED = {"observation_filter": "MeanStdFilter"}
SOFT = {"policy_model_config": RELU, "q_model_config": {**SMALL, "fcnet_hiddens": [7]}}
DETERMINISTIC = {"actor_hiddens": [8, 6], "critic_hiddens": [7], "critic_hidden_activation": "tanh"}
CONVOLVED = {"conv_filters": [[4, [8, 8], 4], [5, [4, 4], 2], [6, [5, 5], 1]]}
MEMORY = {**SMALL, "use_lstm": True, "lstm_cell_size": 5, "max_seq_len": 4}

# The algorithm, the env's observations and actions, and options.
OLD_STACK = {
    "ppo": ("PPO", "vector", "choice", {"model": SMALL, "gamma": 0.9, "lambda": 0.8}),
    "ppo-filter": ("PPO", "fields", "mixed", {"model": {**RELU, "post_fcnet_hiddens": [5]}, **FILTERED}),
    "ppo-clip": (
        *("PPO", "index", "amounts"),
        {"model": {**SMALL, "free_log_std": True}, "normalize_actions": False, "clip_actions": True},
    ),
    "ppo-memory": ("PPO", "vector", "choice", {"model": {**MEMORY, "lstm_use_prev_action": True}}),
    "ppo-picture": ("PPO", "picture", "amounts", {"model": CONVOLVED}),
    "ppo-agents": ("PPO", "vector", "choices", {"model": SMALL, **FILTERED}),
    "ppo-elu": ("PPO", "vector", "choice", {"model": {**SMALL, "fcnet_activation": "elu"}}),
    "a2c": ("A2C", "vector", "amounts", {"model": SMALL, "enable_connectors": False, **FILTERED}),
    "appo": ("APPO", "vector", "choices", {"model": SMALL}),
    "dqn": ("DQN", "vector", "choice", {"model": SMALL, "hiddens": [5]}),
    "dqn-atoms": ("DQN", "index", "choice", {"model": RELU, "hiddens": [5], "num_atoms": 4, "v_min": -1.0}),
    "dqn-bare": ("DQN", "vector", "choice", {"model": SMALL, "hiddens": []}),
    "dqn-noisy": ("DQN", "vector", "choice", {"model": SMALL, "hiddens": [5], "noisy": True}),
    "sac": ("SAC", "vector", "amounts", SOFT),
    "sac-choice": ("SAC", "index", "choice", SOFT),
    "td3": ("TD3", "vector", "amounts", {**DETERMINISTIC, "normalize_actions": False}),
    "ddpg": ("DDPG", "vector", "unit", DETERMINISTIC),
    "ddpg-twice": ("DDPG", "vector", "amounts", DETERMINISTIC),
}
HEADED = {**SMALL, "head_fcnet_hiddens": [5]}
NEW_STACK = {
    "new-ppo": ("PPO", "vector", "choice", {"model": SMALL, "gamma": 0.9, "lambda": 0.8}),
    "new-ppo-filter": ("PPO", "fields", "mixed", {"model": HEADED, "connectors": ["flatten", "filter"]}),
    "new-ppo-shared": (
        "PPO",
        "vector",
        "amounts",
        {"model": {**HEADED, "vf_share_layers": True, "free_log_std": True}},
    ),
    "new-ppo-memory": ("PPO", "vector", "choice", {"model": {**MEMORY, "vf_share_layers": True}}),
    "new-ppo-picture": ("PPO", "shades", "amounts", {"model": {**CONVOLVED, "vf_share_layers": True}}),
    "new-ppo-agents": ("PPO", "vector", "choices", {"model": SMALL}),
    "new-ppo-connector": ("PPO", "vector", "choice", {"model": SMALL, "connectors": ["previous", "flatten"]}),
    "new-impala": ("IMPALA", "index", "choice", {"model": SMALL, "connectors": ["flatten"]}),
    "new-appo": ("APPO", "vector", "amounts", {"model": SMALL}),
    "new-dqn": ("DQN", "vector", "choice", {"model": HEADED}),
    "new-dqn-plain": ("DQN", "vector", "choice", {"model": RELU, "dueling": False}),
    "new-sac": ("SAC", "vector", "amounts", {"model": HEADED}),
    "new-sac-choice": ("SAC", "vector", "choice", {"model": HEADED}),
}
# The first release that cannot make a case.
GONE = dict.fromkeys(("a2c", "td3", "ddpg", "ddpg-twice"), (2, 8))
GONE |= dict.fromkeys(("dqn", "dqn-atoms", "dqn-bare", "dqn-noisy", "ppo-memory"), (2, 40))


def policy_for(agent, *_, **__):
    return ["left", "right"][agent]


class Connectors:
    def __init__(self, names):
        self.names = names

    def __call__(self, env, spaces=None, device=None):
        from ray.rllib.connectors import env_to_module as stock

        kinds = {"flatten": stock.FlattenObservations, "previous": stock.PrevActionsPrevRewards}
        return [kinds[name]() if name in kinds else stock.MeanStdFilter(clip_by_value=1.5) for name in self.names]


def build(name, algorithm, sees, does, options):
    module = importlib.import_module(f"ray.rllib.algorithms.{algorithm.lower()}")
    options, config = dict(options), getattr(module, f"{algorithm}Config")()
    is_new = name in NEW_STACK
    if HAS_NEW_STACK:
        config.api_stack(enable_rl_module_and_learner=is_new, enable_env_runner_and_connector_v2=is_new)
        config.env_runners(num_env_runners=0).learners(num_learners=0)
        if not is_new and algorithm == "SAC":
            config.training(replay_buffer_config={"type": "MultiAgentPrioritizedReplayBuffer"})
    else:
        config.rollouts(num_rollout_workers=0)
    if is_new:
        config.rl_module(model_config=options.pop("model"))
        if "connectors" in options:
            config.env_runners(env_to_module_connector=Connectors(options.pop("connectors")))
    config.environment(Noise, env_config={"sees": sees, "does": does}).framework("torch").debugging(seed=1)
    if name.endswith("agents"):
        config.environment("pair").multi_agent(policies={"left", "right"}, policy_mapping_fn=policy_for)
    if algorithm == "PPO":
        options |= {"train_batch_size": 64, "minibatch_size" if HAS_NEW_STACK else "sgd_minibatch_size": 32}
        options["num_epochs" if HAS_NEW_STACK else "num_sgd_iter"] = 1
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=16)
    built = config.update_from_dict(options).build()
    if algorithm not in ("APPO", "IMPALA") and sees != "picture":  # those want workers, and raw bytes diverge
        built.train()
    return built


def shake(module):
    """Weights that have hardly trained give almost the same action everywhere."""

    for key, weight in module.named_parameters():
        if weight.requires_grad and "target" not in key:
            weight.data = torch.randn_like(weight) / (weight[0].numel() / 3 if weight.ndim > 1 else 50) ** 0.5
            if weight.ndim == 4 and weight.shape[1] == 3:
                weight.data /= 100
            if weight.ndim == 2 and weight.shape[1] in (3, 5) and weight.shape[0] > 6:
                weight.data[:, 2] /= 60


def filtered_action(built, policy_id, observation):
    """As the sampler acts. In these releases, compute_single_action leaves a connector's filter out."""
    policy = built.get_policy(policy_id)
    space = getattr(policy.observation_space, "original_space", policy.observation_space)
    flat = get_preprocessor(space)(space).transform(observation)
    filtered = built.workers.local_worker().filters[policy_id](flat, update=False)
    action, _, extras = policy.compute_single_action(filtered, explore=False)
    return unsquash_action(action, policy.action_space_struct), extras


def varied(answers, *arguments):
    """The answers of the first weights that do not always take the same action."""
    while True:
        found = answers(*arguments)
        if len(set(map(str, found["actions"]))) > 2:
            return found


def old_stack_answers(built, name, policy_id, seen):
    policy = built.get_policy(policy_id)
    shake(policy.model)
    found, state, previous = {"actions": [], "values": []}, policy.get_initial_state(), 0
    for observation in seen:
        memory = {"state": state, "prev_action": previous} if state else {}
        if policy.config["observation_filter"] != "NoFilter" and not HAS_NEW_STACK:
            action, extras = filtered_action(built, policy_id, observation)
        else:
            memory["clip_action"] = policy.config["clip_actions"]  # as its sampler does
            action, state, extras = built.compute_single_action(
                observation, policy_id=policy_id, explore=False, full_fetch=True, **memory
            )
        previous = action
        found["actions"].append(plain(action))
        if "vf_preds" in extras or "q_values" in extras:
            found["values"].append(float(np.max(extras.get("vf_preds", extras.get("q_values")))))
        elif name in ("sac", "td3", "ddpg"):
            space = policy.action_space
            given = action if name == "td3" else 2 * (action - space.low) / (space.high - space.low) - 1
            inputs = torch.tensor(observation[None]), torch.tensor(given[None], dtype=torch.float32)
            critics = [policy.model.get_q_values, policy.model.get_twin_q_values][: 1 + policy.config["twin_q"]]
            found.setdefault("critics", []).append([float(critic(*inputs)[0]) for critic in critics])
    return found


def new_stack_answers(built, name, module_id, seen):
    """The observations go through the env runner's own connectors."""
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    learned = built.learner_group._learner.module[module_id]
    shake(learned)
    runner, found = built.env_runner, {"actions": [], "values": []}
    module = built.get_module(module_id)
    module.set_state(learned.get_state(inference_only=True))
    for connector in runner._env_to_module:
        connector._update_stats = False
    state = {key: torch.as_tensor(part)[None] for key, part in module.get_initial_state().items()}
    for observation in seen:
        if name.endswith("agents"):
            logits = module.forward_inference({"obs": torch.tensor(observation[None])})["action_dist_inputs"]
            found["actions"].append([int(part.argmax()) for part in logits[0].split([3, 2])])
            continue
        if state:
            outputs = module.forward_inference({"obs": torch.tensor(observation[None, None]), "state_in": state})
            state = outputs["state_out"]
            found["actions"].append(int(outputs["action_dist_inputs"].argmax()))
            continue
        env = runner.env.unwrapped
        spaces = {"observation_space": env.single_observation_space, "action_space": env.single_action_space}
        episodes = [SingleAgentEpisode(observations=[observation], **spaces)]
        shared = {"rl_module": module, "episodes": episodes, "explore": False, "shared_data": {}}
        batch = runner._env_to_module(batch={}, **shared)
        outputs = module.forward_inference(batch)
        if name == "new-sac":
            found.setdefault("means", []).append(plain(outputs["action_dist_inputs"][0, :2].detach()))
        outputs = runner._module_to_env(batch=outputs, **shared)
        actions = outputs.get("actions_for_env", outputs["actions"])
        found["actions"].append(plain(actions[0] if isinstance(actions, list | np.ndarray) else unbatch(actions)[0]))
        if hasattr(learned, "compute_values"):
            found["values"].append(float(learned.compute_values(batch)))
        elif "dqn" in name:
            found["values"].append(float(learned.compute_q_values(batch)["qf_preds"].max()))
    return found


def write(folder, name, case):
    built = build(name, *case)
    seen = observations(Noise({"sees": case[1], "does": case[2]}).observation_space)
    answers = new_stack_answers if name in NEW_STACK else old_stack_answers
    names = ["left", "right"] if name.endswith("agents") else ["default_policy"]
    record = {"algorithm": case[0], "env_config": {"sees": case[1], "does": case[2]}}
    record["observations"] = None if case[1] in ("picture", "shades") else list(map(plain, seen))
    record["policies"] = {policy: varied(answers, built, name, policy, seen) for policy in names}
    (folder / name).mkdir(parents=True)
    built.save(str(folder / name))
    (folder / f"{name}.json").write_text(json.dumps(record))
    built.stop()


def main(folder, *names):
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)
    register_env("pair", lambda config: make_multi_agent(Noise)({**config, "num_agents": 2}))
    cases = OLD_STACK | (NEW_STACK if HAS_NEW_STACK else {})
    for name in names or cases:
        if not (name in GONE and GONE[name] <= VERSION):
            write(Path(folder).absolute(), name, cases[name])
    ray.shutdown()


if __name__ == "__main__":
    import write_ray_checkpoints  # so that its functions are pickled by name, and without this file's path

    write_ray_checkpoints.main(*sys.argv[1:])
