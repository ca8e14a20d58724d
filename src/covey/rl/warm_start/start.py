"""The warm start of all the policies that learn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey import array as xp
from covey.array.graph import in_order
from covey.array.numpy_backend import Evaluator
from covey.common.arrays import Doubles, Floats, Ints
from covey.common.errors import ConfigError, DivergenceError
from covey.common.notices import notify
from covey.envs.scripted import Script
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.algorithm import PolicyTrainer
from covey.rl.checkpoint import KEPT_NETWORK, Stored, stored_policy
from covey.rl.data import moments
from covey.rl.data.steps import Steps
from covey.rl.learner import Learner
from covey.rl.offline.data_set import DataSet
from covey.rl.offline.loading import load
from covey.rl.policy import resizing
from covey.rl.policy.architectures import ActorWithCritics
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import unpack
from covey.rl.policy.policy import Policy
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream
from covey.rl.warm_start import likeness
from covey.rl.warm_start.demonstrations import demonstrate
from covey.rl.warm_start.imitation import Imitation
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
    if any(map(_cannot_be_fitted, descriptions.values())):
        raise ConfigError(
            "warm_start cannot fit a custom_model with a state, or a network that sees the previous reward. Use a "
            "built-in memory without lstm_use_prev_reward, or start from a checkpoint of the same network."
        )

    def script_of(name: str) -> Script:
        if name in policies and isinstance(teacher, Stored):
            own = _name_in(teacher, name)
            lengths = _fitted(teacher.description(own), policies[name].description).lengths
            return Script(stored_policy(teacher, own, settings.seed, lengths=lengths))
        if name in policies and isinstance(teacher, Script):
            return teacher
        role = settings.multiagent.roles.get(name)
        return role.script if role and role.script else Script(frozen(name))

    if isinstance(teacher, DataSet):
        data = load(teacher, descriptions, seating, ())
    else:
        data = demonstrate(settings, lineup, descriptions, script_of) if pupils else {}
    for name, policy in pupils.items():
        if name in data:
            _imitate(policy, data[name])
        else:
            notify(f"The policy {name!r} played no step of the warm start, so it starts afresh.")


def _name_in(stored: Stored, name: str) -> str:
    return stored.policy_name(name if name in stored.state["policies"] else None)


def _cannot_be_fitted(description: PolicyDescription) -> bool:
    body = description.body
    return body.sees_reward or (body.is_custom and bool(description.layout.states or body.sees_action))


def _fitted(teacher: PolicyDescription, pupil: PolicyDescription) -> PolicyDescription:
    """A network for sets may have trained on lists of other lengths."""
    if [own.path for own in teacher.lists] == [own.path for own in pupil.lists]:
        return resizing.resized(teacher, pupil.lengths)
    return teacher


def _take_weights(stored: Stored, name: str, policy: PolicyTrainer[Any, Any]) -> bool:
    """Copy the checkpoint's weights if they will play here as they did there. Returns whether it did."""
    stored_name = _name_in(stored, name)
    state, trained = stored.state["policies"][stored_name], stored.description(stored_name)
    teacher = _fitted(trained, policy.description)
    likeness.require_same_interface(teacher, policy.description)
    difference = likeness.difference(teacher, policy.description)
    if difference and _cannot_be_fitted(policy.description):
        raise ConfigError(
            f"The warm_start checkpoint has another {difference}, so its weights would play otherwise here, and a "
            "custom_model with a state, or a network that sees the previous reward, cannot be fitted to its play. "
            f"Use the same {difference}."
        )
    if difference:
        return False
    filter_moments = resizing.resized_moments(trained, teacher, state["filter"])
    # Weights have never seen a data set's filter move. Imported ones were measured to train on better with theirs held.
    if state.get("data") or KEPT_NETWORK in stored.state:
        filter_moments = moments.settled(filter_moments)
    _start(policy, state["learner"]["weights"], filter_moments)
    return True


def _columns_that_take(learner: Learner, numbers: Ints) -> dict[str, Ints]:
    """By the name of a first layer's weights, the columns that take those of an observation's numbers."""
    description, variables = learner.description, learner.variables
    marks = np.zeros((1, description.input_width + description.state_size), np.float32)
    for frame in range(description.body.frames):
        marks[0, frame * description.layout.frame_width + numbers] = 1
    inputs = unpack(description, xp.Input(marks))
    heads, values, _ = learner.network(inputs)
    results = [heads, values] if values is not None else [heads]
    if isinstance(learner.network, ActorWithCritics):
        results += learner.network.q_values(inputs, xp.zeros((1, description.actions.continuous)))

    names, found = {variable: name for name, variable in variables.items()}, {}
    for layer in in_order(results):
        if layer.shortcut and layer.shortcut.name == "linear":
            taken, weight = layer.shortcut.inputs[:2]
            # An observation's numbers come first among a layer's inputs, before anything that weights have made.
            first = taken.inputs[0] if taken.op == "concat" else taken
            if not any(isinstance(x, xp.Variable) for x in in_order([first])):
                marked = Evaluator([first])({})[0].reshape(-1, first.shape[-1])  # a list has a row for each item
                found[names[weight]] = np.flatnonzero(marked.any(axis=0))  # type: ignore[index]
    return found


def _start(policy: PolicyTrainer[Any, Any], weights: Mapping[str, Floats], filter_moments: Doubles) -> None:
    """Weights from a column that was constant are still random, and must not upset the copy when that column moves."""
    description = policy.description
    constant = np.flatnonzero(moments.constant_columns(filter_moments))
    if len(constant) and not description.has_users_modules:
        weights = {name: weight.copy() for name, weight in weights.items()}
        for name, columns in _columns_that_take(policy.learner, constant).items():
            weights[name][:, columns] = 0
    policy.start_from(weights, moments.with_guessed_spreads(filter_moments))


def _imitate(policy: PolicyTrainer[Any, Any], steps: Steps) -> None:
    settings, description = policy.settings, policy.description
    learner = Learner(settings, description, policy.resources)  # with an optimiser of its own
    learner.set_weights(policy.learner.get_weights())
    # A filter that moved would change what the copy does, and a few stray episodes move it far.
    filter_moments = moments.empty(description.vector_size)
    if description.filters_observations:
        filter_moments = description.with_plain_mask(moments.settled(moments.without_rounding(steps.moments)))
    imitation = Imitation(learner, steps, filter_moments)
    rng = np.random.default_rng(stream(settings.seed, Purpose.WARM_START, 2))
    try:
        imitation.fit(rng, OTHER_RATE if description.body.images or description.body.is_custom else MLP_RATE)
        learner.require_sound()
    except DivergenceError:
        raise DivergenceError(
            "The warm start diverged. Scale the env's observations down, or set observation_filter."
        ) from None
    _start(policy, learner.get_weights(), filter_moments)
    if (agreement := imitation.agreement()) < LEAST_AGREEMENT:
        scaled = "" if description.filters_observations else "observation_filter='MeanStdFilter', "
        notify(
            f"The warm start agrees with only {max(0, agreement):.0%} of the teacher's actions on steps that it has "
            f"not seen. The teacher may be random, or use what the observation lacks. Else try {scaled}a larger "
            "network or more steps.",
            topic="warm start",
        )
