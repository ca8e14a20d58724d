"""What RLlib reports beside an action, and how likely a policy finds given actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey import array as xp
from covey import nn
from covey.array.numpy_backend import Evaluator
from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.compat.ray.rllib.utils.spaces import output_order
from covey.envs.actions import action_row, policy_rows
from covey.envs.observations import BadValueError
from covey.rl.policy.heads import allowed_options
from covey.rl.policy.network import action_distribution
from covey.rl.policy.policy import Assessment, Policy

MASKED = -1e30  # as a logit


def extras(policy: Policy, seen: Assessment, actions: Floats, explore: bool) -> dict[str, Floats]:
    """Each has a row for each of `actions`, which are the rows that the policy has just chosen."""
    description, found = policy._description, {"vf_preds": policy._greedy_values(seen)}
    if policy._inference.network.has_own_distribution:  # its outputs only encode the action that it has drawn
        return found
    found["action_dist_inputs"] = distribution_inputs(policy, seen)
    if seen.values.size and not (description.has_state_value or description.actions.continuous):
        found["q_values"] = policy._q_values(seen)
    if not explore or description.head.kind == "deterministic":
        logs = np.zeros(len(actions), np.float32)
    elif description.actions.continuous:
        logs = _log_probabilities(policy, seen, actions)
    else:  # with any share of random actions
        shares = policy._choose.probabilities(seen.outputs, seen.masks)
        starts = np.cumsum([0, *description.actions.choices[:-1]])
        logs = np.log(np.take_along_axis(shares, actions.astype(int) + starts, 1)).sum(1)
    return found | {"action_logp": logs, "action_prob": np.exp(logs)}


def distribution_inputs(policy: Policy, seen: Assessment) -> Floats:
    """In RLlib's order of columns."""
    description = policy._description
    if description.head.kind == "deterministic":
        return np.tanh(seen.outputs)
    outputs = _outputs(policy, seen).copy()
    logits = outputs[:, : sum(description.actions.choices)]
    logits[~allowed_options(logits, seen.masks)] = MASKED
    if description.lists:  # the number of options may follow the observation
        return outputs
    return outputs[:, np.argsort(output_order(policy.action_space))]


def _outputs(policy: Policy, seen: Assessment) -> Floats:
    if policy._description.head.kind == "q_values":
        return np.maximum(policy._q_values(seen), MASKED)
    return seen.outputs


def log_likelihoods(policy: Policy, seen: Assessment, actions: Sequence[Any], are_normalized: bool) -> Floats:
    """A density is that of actions on the policy's own scale. As in RLlib, Q values count as logits."""
    description = policy._description
    if description.head.kind == "deterministic" or policy._inference.network.has_own_distribution:
        raise ConfigError("Likelihoods are not given for TD3 and DDPG, nor for an action distribution of your own.")
    if description.correction:
        raise ConfigError("This policy's outputs are added to a rule's action, so likelihoods are not given.")
    if len(actions) != len(seen.outputs):
        raise ConfigError(f"Give one action for each observation; got {len(actions)} for {len(seen.outputs)}.")
    try:
        rows = np.array([action_row(description.action_space, action) for action in actions])
    except BadValueError as error:
        raise ConfigError(f"No likelihood can be computed: an {error}.") from None
    if description.normalize_actions and not are_normalized:
        rows = policy_rows(description.action_space, True, rows)
    return _log_probabilities(policy, seen, rows.astype(np.float32))


def _log_probabilities(policy: Policy, seen: Assessment, actions: Floats) -> Floats:
    description, outputs = policy._description, xp.Input(_outputs(policy, seen))
    distribution = action_distribution(description, outputs, xp.Input(seen.masks))
    if description.head.kind == "squashed":
        *choices, amounts = distribution.parts
        assert isinstance(amounts, nn.Gaussian)
        distribution = nn.Joint([*choices, nn.SquashedGaussian(amounts.means, amounts.log_stds)])
    logs: Floats = Evaluator([distribution.log_probability(xp.Input(actions))])({})[0]
    return logs
