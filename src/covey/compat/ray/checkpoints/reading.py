"""Finding one of RLlib's checkpoints, and reading its algorithm and its policies."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from covey.common.errors import ConfigError
from covey.common.nested import Config
from covey.common.wording import listed, suggestion
from covey.compat.importing.pickles import code_of, is_from, short_name
from covey.compat.importing.trained import RefusedError, Trained, TrainedPolicy
from covey.compat.ray.checkpoints import new_stack, old_stack
from covey.compat.ray.checkpoints.shared import as_data, options_of, read_file
from covey.store.names import MANIFEST

_ALGORITHM_STATE, POLICY_STATE, _ABOUT = "algorithm_state.pkl", "policy_state.pkl", "rllib_checkpoint.json"
_MODULES = "learner_group", "learner", "rl_module"
_FIRST_NEW_STACK = 2, 40
_ALGORITHMS = {"PPO", "A2C", "A3C", "PG", "IMPALA", "APPO", "DQN", "SAC", "TD3", "DDPG"}
# By covey's name: RLlib's, of which the first that is set counts.
_LEARNING = {
    "lambda": ("lambda", "lambda_"),
    "num_workers": ("num_env_runners", "num_rollout_workers", "num_workers"),
    "num_envs_per_worker": ("num_envs_per_env_runner", "num_envs_per_worker"),
    "train_batch_size": ("train_batch_size_per_learner", "train_batch_size"),
    "optimization": ("optimization",),
    **{
        name: (name,)
        for name in (
            *("gamma", "lr", "lr_schedule", "grad_clip", "explore", "clip_rewards", "horizon", "use_gae", "use_critic"),
            *("clip_param", "kl_coeff", "kl_target", "entropy_coeff", "entropy_coeff_schedule", "vf_loss_coeff"),
            "seed",
            *("tau", "n_step", "double_q", "target_network_update_freq", "actor_lr", "critic_lr", "policy_delay"),
        )
    },
}
_OF_PPO = {
    "sgd_minibatch_size": ("minibatch_size", "sgd_minibatch_size"),
    "num_sgd_iter": ("num_epochs", "num_sgd_iter"),
}
_DEPRECATED = -1  # what RLlib leaves under an option's old name


class Found(NamedTuple):
    folder: Path
    policy_id: str | None  # if the path led into one policy's folder


def find_rays(path: Path) -> Found | None:
    """`path` is a checkpoint that RLlib wrote, a file in it, or the folder of its policies or of one of them."""
    path = path.absolute()
    if path.is_file():
        path = path.parent
    for inside in ((), ("policies",), _MODULES):
        for folder, policy_id in ((path, None), (path.parent, path.name)):
            if inside and folder.parts[-len(inside) :] != inside:
                continue
            root = folder.parents[len(inside) - 1] if inside else path
            if any(root.glob("algorithm_state.*")) and path.is_dir() and not (root / MANIFEST).exists():
                return Found(root, policy_id if inside else None)
    return Found(path, None) if (path / POLICY_STATE).is_file() else None


def why_not_rays(path: Path) -> str:
    folder = path.parent if path.is_file() else path
    if (folder / MANIFEST).exists():
        return f"{folder} is a covey checkpoint already."
    if any(folder.glob("*.tune_metadata")) or any(folder.glob("checkpoint-[0-9]*")):
        return f"{path} is from Ray 2.0 or earlier. Restore it in a Ray from 2.3 on, and save it again."
    if (folder / "module_state.pkl").exists():
        return f"{path} has an RLModule without its algorithm's config and connectors. Give the whole checkpoint."
    inner = sorted([*folder.glob(f"*/{_ALGORITHM_STATE}"), *folder.glob(f"*/*/{_ALGORITHM_STATE}")])
    if inner and path.is_dir():
        return f"{path} is no checkpoint itself. Give one of those in it, such as {inner[-1].parent}."
    return f"{path} is neither a checkpoint of RLlib's, which has {_ALGORITHM_STATE}, nor a Stable-Baselines3 zip file."


def read_rays(folder: Path, policy_id: str | None, squash_mean: bool) -> Trained:
    version = json.loads((folder / _ABOUT).read_bytes())["ray_version"] if (folder / _ABOUT).is_file() else ""
    if not folder.joinpath(*_MODULES).is_dir():
        return _read_old_stack(folder, f"Ray {version}".strip(), policy_id)
    if not version or tuple(map(int, version.split(".")[:2])) < _FIRST_NEW_STACK:
        raise RefusedError("it is from RLlib's new API stack before Ray 2.40, whose networks were laid out otherwise")
    return _read_new_stack(folder, f"Ray {version}", policy_id, squash_mean)


def _policy_folders(parent: Path, policy_id: str | None) -> dict[str, Path]:
    folders = {own.name: own for own in sorted(parent.iterdir()) if own.is_dir()}
    if policy_id is None:
        return folders
    if policy_id not in folders:
        held = listed(map(repr, folders))
        raise ConfigError(
            f"This checkpoint has no policy {policy_id!r}.{suggestion(policy_id, folders)} It has {held}."
        )
    return {policy_id: folders[policy_id]}


def _read_old_stack(folder: Path, library: str, policy_id: str | None) -> Trained:
    state: dict[str, Any] = {}
    if (folder / POLICY_STATE).is_file():
        folders = {policy_id or "default_policy": folder}
    else:
        state, folders = read_file(folder / _ALGORITHM_STATE), _policy_folders(folder / "policies", policy_id)
    worker, counters = state.get("worker", {}), state.get("counters", {})
    stored = {name: read_file(own / POLICY_STATE) for name, own in folders.items()}
    learners = {name: own for name, own in stored.items() if own.get("weights")}
    policies = {name: old_stack.read_policy(own, worker.get("filters", {}).get(name)) for name, own in learners.items()}
    _require_some(policies)
    algorithm, *others = sorted(set(map(old_stack.algorithm_of, learners.values())))
    if others:
        raise RefusedError(f"its policies are {listed([algorithm, *others])}'s. Import one at a time, with --policy")
    config = options_of(state.get("config") or next(iter(learners.values()))["policy_spec"]["config"])
    if algorithm == "DDPG" and config["twin_q"]:
        algorithm = "TD3"
    named = short_name(state.get("algorithm_class")).upper()
    if {named, algorithm} in ({"A2C", "A3C"}, {"TD3", "DDPG"}):  # each pair has one class of policy
        algorithm = named
    return Trained(
        library,
        algorithm,
        policies,
        *_from_config(config, algorithm, list(policies)),
        env_steps=counters.get("num_env_steps_sampled", 0),
        agent_steps=counters.get("num_agent_steps_sampled", 0),
        iterations=state.get("training_iteration", 0),
        remarks=_about_scripts([name for name in stored if name not in policies]),
    )


def _read_new_stack(folder: Path, library: str, policy_id: str | None, squash_mean: bool) -> Trained:
    about, state = read_file(folder / new_stack.ARGUMENTS), read_file(folder / _ALGORITHM_STATE)
    config = options_of(about["ctor_args_and_kwargs"][0][0])
    algorithm = _new_stack_algorithm(about["class"], config.get("class"))
    parent, runner = folder.joinpath(*_MODULES), folder / "env_runner"
    has_agents = list(_policy_folders(parent, None)) != ["default_policy"]
    connectors = new_stack.read_connectors(runner, config, has_agents)
    modules = {
        name: new_stack.read_module(own, config, connectors, squash_mean)
        for name, own in _policy_folders(parent, policy_id).items()
    }
    policies = {name: policy for name, policy in modules.items() if policy}
    _require_some(policies)
    remarks = _about_scripts([name for name in modules if name not in policies])
    if algorithm == "SAC":
        remarks += ("RLlib does not save SAC's temperature, so that starts afresh.",)
    sampled = read_file(runner / "state.pkl") if (runner / "state.pkl").is_file() else {}
    return Trained(
        library,
        algorithm,
        policies,
        *_from_config(config, algorithm, list(policies)),
        env_steps=int(sampled.get("num_env_steps_sampled_lifetime", 0)),
        iterations=state.get("training_iteration", 0),
        remarks=remarks,
    )


def _new_stack_algorithm(algorithm_class: Any, config_class: Any) -> str:
    """A subclass of the user's goes by its config. Its modules are checked like any others."""
    for code in (algorithm_class, config_class):
        name = short_name(code).removesuffix("Config").upper()
        if is_from(code, "ray.rllib") and name in _ALGORITHMS:
            return name
    raise RefusedError(f"its algorithm is {code_of(algorithm_class)}")


def _require_some(policies: dict[str, TrainedPolicy]) -> None:
    if not policies:
        raise RefusedError("it has no policy with weights")


def _about_scripts(names: list[str]) -> tuple[str, ...]:
    return (f"{listed(map(repr, names))} is code without weights, and is left out.",) if names else ()


def _from_config(config: Config, algorithm: str, policies: list[str]) -> tuple[Config, Any, Config, Config]:
    """The options for learning, the env, its config, and the options for agents."""
    learning = {}
    for name, spellings in (_LEARNING | (_OF_PPO if algorithm == "PPO" else {})).items():
        given = [config[own] for own in spellings if config.get(own) not in (None, _DEPRECATED)]
        if given:
            learning[name] = as_data(given[0])
    if algorithm == "SAC" and config.get("actor_lr"):
        rates = {"actor": "actor_lr", "critic": "critic_lr", "entropy": "alpha_lr"}
        if config.get("enable_rl_module_and_learner"):
            learning["optimization"] = {f"{part}_learning_rate": config[name] for part, name in rates.items()}
    group, agents = config | (config.get("multiagent") or {}), {}
    if (mapping := group.get("policy_mapping_fn")) and policies != ["default_policy"]:
        agents["policy_mapping_fn"] = as_data(mapping)
    if isinstance(trained := group.get("policies_to_train"), list | tuple | set):
        agents["policies_to_train"] = [name for name in policies if name in trained]
    elif trained:
        agents["policies_to_train"] = as_data(trained)
    return learning, as_data(config.get("env")), as_data(dict(config.get("env_config") or {})), agents
