"""Writing what a reader has found as a covey checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.arrays import Doubles
from covey.common.errors import ConfigError, EnvError, OptionError
from covey.common.nested import Config, flatten, is_same, merged, unflatten
from covey.common.wording import counted, listed
from covey.compat.importing.trained import Filter, RefusedError, Trained, TrainedPolicy
from covey.envs.spaces import leaves, parts_of
from covey.experiment.progress import Progress
from covey.rl.algorithm import AlgorithmSpec, PolicyTrainer
from covey.rl.checkpoint import KEPT_NETWORK, policy_facts
from covey.rl.data import moments
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.iteration import Counters
from covey.rl.policy.description import PolicySpaces
from covey.rl.sampling.resources import Resources
from covey.rl.settings import Settings
from covey.store import values
from covey.store.checkpoints import write_checkpoint
from covey.store.state import State, write_state
from covey.trials import configs
from covey.trials.catalogue import spec_named


def write_trained(trained: Trained, folder: Path) -> list[str]:
    """Returns a sentence for each thing that does not carry over."""
    spec = spec_named(trained.algorithm)
    shapes = {name: _shaping_options(policy) for name, policy in trained.policies.items()}
    defaults = configs.default_config(spec) | {"seed": 0}  # a stored config always has one
    shared = _in_common(list(shapes.values()))
    config, dropped = _with_learning_options(spec, merged(defaults, shared), trained.learning)
    trainers = {name: _trainer(spec, merged(config, shapes[name]), policy) for name, policy in trained.policies.items()}
    has_critics = all(policy.network.has_critic for policy in trained.policies.values())
    counters = Counters(trained.iterations, 0, trained.env_steps, trained.agent_steps or trained.env_steps)
    if not has_critics:  # the wait for a new critic is counted from step 0
        counters = Counters(trained.iterations)

    config |= {"env": trained.env, "env_config": trained.env_config}
    if list(shapes) != [DEFAULT_POLICY] or trained.agents:
        specs = {name: {} if is_same(own, shared) else {"config": own} for name, own in shapes.items()}
        config["multiagent"] = {"policies": specs, **trained.agents}

    learning = trained.agents.get("policies_to_train")
    if not isinstance(learning, list):
        learning = list(trainers)

    def fill(partial: Path) -> None:
        policies = {
            name: own.save(partial) | policy_facts(own.description, own.exploration(trained.env_steps))
            for name, own in trainers.items()
        }
        state: State = {
            "algorithm": spec.name,
            "config": values.encode(config),
            "kept_defaults": {},
            KEPT_NETWORK: shared,
            "policies": policies,
            "trained": learning,
            "counters": dataclasses.asdict(counters),
            "recent_episodes": [],
            "last_evaluation": None,
            "workers": {},
        }
        write_state(partial, state)

    write_checkpoint(folder, fill, Progress(iteration=trained.iterations).facts())
    return [*trained.remarks, *_remarks(trained, spec, dropped)]


def _shaping_options(policy: TrainedPolicy) -> Config:
    """All the settings that decide which action its weights give."""
    options: Config = policy.network.options | {
        "normalize_actions": policy.normalize_actions,
        "clip_actions": policy.clip_actions,
        "observation_filter": "MeanStdFilter" if policy.filter else "NoFilter",
        "observation_clip": policy.filter.clip if policy.filter else None,
    }
    if Settings.action_mask_key in parts_of(policy.observation_space):  # the network took it for any other input
        options["action_mask_key"] = None
    if any(len(leaf.get("shape", ())) > 1 for _, leaf in leaves(policy.observation_space)):
        for key in options.keys() & {"model", "q_model_config"}:
            options[key] = {"conv_filters": []} | options[key]
    return options


def _in_common(shapes: list[Config]) -> Config:
    first, *others = map(flatten, shapes)
    return unflatten({key: value for key, value in first.items() if all(own.get(key, ...) == value for own in others)})


def _with_learning_options(spec: AlgorithmSpec, config: Config, options: Config) -> tuple[Config, list[str]]:
    """With each option that the algorithm has. Also returns the names of those whose values it does not take."""
    dropped = []
    together = merged(config, {key: value for key, value in options.items() if key in config})
    if _is_workable(spec, together):  # some only fit each other, such as the sizes of a batch and a minibatch
        return together, []
    for key, value in options.items():
        if key not in config:
            continue
        if _is_workable(spec, changed := merged(config, {key: value})):
            config = changed
        else:
            dropped.append(key)
    return config, dropped


def _is_workable(spec: AlgorithmSpec, config: Config) -> bool:
    try:
        configs.settings_from(spec, config)
    except OptionError:
        return False
    return True


def _trainer(spec: AlgorithmSpec, config: Config, policy: TrainedPolicy) -> PolicyTrainer[Any, Any]:
    for name, weight in policy.network.weights.items():
        if not np.isfinite(weight).all():
            raise RefusedError(f"its weights for {name} are not finite, so its training had diverged")
    try:
        settings = configs.settings_from(spec, config)
        description = spec.describe_policy(settings, PolicySpaces(policy.observation_space, policy.action_space))
        trainer = spec.new_trainer(settings, description, Resources(1, None))
        weights = policy.network.weights
        if not policy.network.has_critic:
            fresh = trainer.learner.get_weights()
            weights = {name: fresh[name] for name in fresh if name.startswith(("value.", "q"))} | weights
        trainer.learner.set_weights(weights)
    except (ConfigError, EnvError) as error:
        reason = str(error).partition(". ")[0].rstrip(".")
        raise RefusedError(f"it does not fit covey's {spec.name} ({reason})") from None
    if policy.filter:
        if len(policy.filter.mean) != description.vector_size:
            sizes = f"{counted(len(policy.filter.mean), 'number')}, and its network for {description.vector_size}"
            raise RefusedError(f"its observation filter is for {sizes}")
        trainer.filter_moments = _moments(policy.filter)
    if not policy.network.has_critic:
        trainer.start_from(weights, trainer.filter_moments)
    return trainer


def _moments(given: Filter) -> Doubles:
    """Those for which `moments.divisor` gives the filter's."""
    count = np.maximum(given.counts, 2)
    spread = np.where(np.isinf(given.divisor), 0, np.maximum(given.divisor - moments.DIVISOR_MARGIN, 1e-30))
    return np.array([count, given.mean, spread**2 * (count - 1)], np.float64)


def _remarks(trained: Trained, spec: AlgorithmSpec, dropped: list[str]) -> list[str]:
    lost = "The optimiser's state starts afresh."
    if spec.defaults.keeps_raw_observations:
        lost = "The optimiser's state and the replay buffer start afresh, and target networks start as copies."
    remarks = [lost]
    for name, policy in trained.policies.items():
        whose = "The" if len(trained.policies) == 1 else f"For {name!r}, the"
        if not policy.network.has_critic:
            remarks.append(
                f"{whose} critic has a shape that covey lacks, so a new one learns while the policy waits. Steps are "
                "counted from 0."
            )
        if policy.filter and (constant := int(np.isinf(policy.filter.divisor).sum())):
            remarks.append(
                f"{whose} filter saw no change in {constant} of the observation's numbers. Should one change, covey "
                "ignores that, where RLlib multiplies it by a million."
            )
    if dropped:
        remarks.append(f"covey does not take its {listed(dropped)}, and has its own default for that.")
    return remarks
