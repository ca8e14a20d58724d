"""A minibatch as the policy-gradient losses see it, and the terms that they have in common."""

from typing import NamedTuple

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.rl.gradient_step import Losses, Terms

STATISTICS = (
    *("policy_loss", "vf_loss", "vf_loss_unclipped", "vf_clipped_share"),
    *("entropy", "kl", "clipped_share", "grad_gnorm"),
)


class Coefficients(NamedTuple):
    """Those of `UpdateSettings` that may change from one update to the next. Value errors count in `value_unit`."""

    clip: Array
    vf_clip: Array
    vf_weight: Array
    entropy_weight: Array
    kl_weight: Array
    value_unit: Array


class Minibatch(NamedTuple):
    """Some rows of a batch, with what the network makes of them now."""

    policy: nn.Distribution
    values: Array
    old_policy: nn.Distribution  # the one that the KL is measured from. Without one in the batch, it is `policy`
    references: Array  # the log of each ratio's denominator
    actions: Array
    advantages: Array
    value_targets: Array
    shares: Array  # of each row in a mean. Those of padding are 0
    coefficients: Coefficients
    learns_values: bool
    seeks_entropy: bool

    def mean(self, values: Array) -> Array:
        return xp.sum(self.shares * values)


class Term(NamedTuple):
    """A part of a loss, and what is reported of it."""

    terms: Terms
    statistics: dict[str, Array]


def combined(*parts: Term) -> Losses:
    terms = {name: term for part in parts for name, term in part.terms.items()}
    return Losses({"network": terms}, {name: value for part in parts for name, value in part.statistics.items()})


def weighted_likelihood(batch: Minibatch) -> Term:
    """The plain policy gradient: each action becomes likelier in proportion to its advantage."""
    loss = -batch.mean(batch.policy.log_probability(batch.actions) * batch.advantages)
    return Term({"the policy loss": loss}, {"policy_loss": loss})


def clipped_surrogate(batch: Minibatch) -> Term:
    """A ratio that has moved further than `clip` the way of its advantage gains no more (Schulman et al. 2017)."""
    clip = batch.coefficients.clip
    ratios = xp.exp(batch.policy.log_probability(batch.actions) - batch.references)
    surrogate = ratios * batch.advantages
    bounded = xp.stop_gradient(xp.clip(ratios, 1 - clip, 1 + clip) * batch.advantages)
    loss = -batch.mean(xp.minimum(surrogate, bounded))
    return Term({"the policy loss": loss}, {"policy_loss": loss, "clipped_share": batch.mean(bounded < surrogate)})


def value_error(batch: Minibatch) -> Term:
    """The squared error. Beyond `vf_clip` it has no gradient."""
    own = batch.coefficients
    squares = xp.square((batch.values - batch.value_targets) / own.value_unit)
    loss, unclipped = batch.mean(xp.minimum(squares, own.vf_clip)), batch.mean(squares)
    statistics = {
        "vf_loss": loss,
        "vf_loss_unclipped": unclipped,
        "vf_clipped_share": batch.mean(squares > own.vf_clip),
    }
    return Term({"the value loss": own.vf_weight * loss} if batch.learns_values else {}, statistics)


def entropy_bonus(batch: Minibatch) -> Term:
    entropy = batch.mean(batch.policy.entropy())
    terms = {"the entropy bonus": -batch.coefficients.entropy_weight * entropy} if batch.seeks_entropy else {}
    return Term(terms, {"entropy": entropy})


def kl_penalty(batch: Minibatch) -> Term:
    kl = batch.mean(batch.old_policy.kl(batch.policy))
    return Term({"the KL penalty": batch.coefficients.kl_weight * kl}, {"kl": kl})
