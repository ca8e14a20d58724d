"""The warm start of all the policies that learn."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.errors import ConfigError, DivergenceError
from covey.common.notices import notify
from covey.envs.scripted import Script
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.algorithm import PolicyTrainer
from covey.rl.checkpoint import Stored, stored_policy
from covey.rl.data import moments
from covey.rl.data.steps import Steps
from covey.rl.kernel_cache import IMITATION, ensure_compiled
from covey.rl.learner_choice import torch_device
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.policy.policy import Policy
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream
from covey.rl.warm_start.demonstrations import demonstrate
from covey.rl.warm_start.imitation import Fitter, Imitation
from covey.rl.warm_start.teacher import find_teacher

MLP_RATE, OTHER_RATE = 3e-3, 5e-4
LEAST_AGREEMENT = 0.8  # below it, the user is told
Trainers = Mapping[str, PolicyTrainer[Any, Any]]


def warm_start(
    settings: Settings, lineup: Lineup, seating: Seating | None, policies: Trainers, frozen: Callable[[str], Policy]
) -> None:
    """`policies` are those that learn. `frozen` gives any other network."""
    teacher = find_teacher(settings)
    pupils = {
        name: policy
        for name, policy in policies.items()
        if not (isinstance(teacher, Stored) and _take_weights(teacher, name, policy))
    }
    descriptions = {name: policy.description for name, policy in pupils.items()}
    if any(own.layout.states or own.body.sees_action or own.body.sees_reward for own in descriptions.values()):
        raise ConfigError(
            "warm_start fits single steps, which a network with a state cannot learn from. Use framestack in the "
            "place of use_lstm, or start from a checkpoint of the same network."
        )

    def script_of(name: str) -> Script:
        if name in policies and isinstance(teacher, Stored):
            return Script(stored_policy(teacher, _name_in(teacher, name), settings.seed))
        if name in policies and isinstance(teacher, Script):
            return teacher
        role = settings.multiagent.roles.get(name)
        return role.script if role and role.script else Script(frozen(name))

    if isinstance(teacher, DataSet):
        data = load(teacher, descriptions, seating, {})
    else:
        data = demonstrate(settings, lineup, descriptions, script_of) if pupils else {}
    for name, policy in pupils.items():
        if name in data:
            _imitate(policy, data[name])
        else:
            notify(f"The policy {name!r} played no step of the warm start, so it starts afresh.")


def _name_in(stored: Stored, name: str) -> str:
    return stored.policy_name(name if name in stored.state["policies"] else None)


def _take_weights(stored: Stored, name: str, policy: PolicyTrainer[Any, Any]) -> bool:
    """Whether they are for the same network."""
    own = stored.state["policies"][theirs := _name_in(stored, name)]
    described = stored.description(theirs)
    try:
        described.require_same_policy(policy.description)
    except ConfigError:
        if (described.vector_size, described.actions) != (policy.description.vector_size, policy.description.actions):
            described.require_same_policy(dataclasses.replace(described, **_spaces_of(policy)))
        return False
    policy.start_from(own["learner"]["weights"], own["filter"])
    return True


def _spaces_of(policy: PolicyTrainer[Any, Any]) -> dict[str, Any]:
    return {role: getattr(policy.description, role) for role in ("observation_space", "action_space")}


def _imitate(policy: PolicyTrainer[Any, Any], steps: Steps) -> None:
    settings, description, weights = policy.settings, policy.description, policy.learner.get_weights()
    fitter: Fitter
    if description.is_mlp:
        ensure_compiled(IMITATION)
        from covey.rl.warm_start.native_learner import NativeFitter

        fitter = NativeFitter(description, weights)
    else:
        from covey.rl.warm_start.torch_learner import TorchFitter

        device = torch_device(settings, description, policy.resources.cpus, policy.resources.gpus)
        assert device
        fitter = TorchFitter(description, weights, device)
    # A filter that moved would change what the copy does, and a few stray episodes move it far.
    filter_moments = (
        moments.settled(steps.moments) if description.filters_observations else moments.empty(description.vector_size)
    )
    imitation = Imitation(description, steps, filter_moments, fitter)
    rng = np.random.default_rng(stream(settings.seed, Purpose.WARM_START, 2))
    imitation.fit(rng, MLP_RATE if description.is_mlp else OTHER_RATE)
    weights = fitter.get_weights()
    if not all(np.isfinite(weight).all() for weight in weights.values()):
        raise DivergenceError("The warm start diverged. Scale the env's observations down, or set observation_filter.")
    policy.start_from(weights, filter_moments)
    if (agreement := imitation.agreement()) < LEAST_AGREEMENT:
        scaled = "" if description.filters_observations else "observation_filter='MeanStdFilter', "
        notify(
            f"The warm start agrees with only {max(0, agreement):.0%} of the teacher's actions on steps that it has "
            f"not seen. The teacher may be random, or use what the observation lacks. Else try {scaled}a larger "
            "network or more steps.",
            topic="warm start",
        )
