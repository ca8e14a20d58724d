"""The loss, as kernels/loss.py has it. No step of it reads a value back from the device."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from covey.envs.actions import ActionShape
from covey.rl.policy_gradient.learner import UpdateSettings

MASKED = -1e30  # the log-probability of a masked choice: its exp is 0, and 0 times it is not NaN
UNIT_ENTROPY = 0.5 + 0.5 * math.log(2 * math.pi)


class Distribution(NamedTuple):
    log_probabilities: Tensor  # of every option of every choice
    means: Tensor
    log_stds: Tensor


class Targets(NamedTuple):
    """What is fixed for each row during an update. Each is a matrix, so that one table can hold them all."""

    masks: Tensor
    picks: Tensor  # one-hot
    amounts: Tensor  # the continuous actions
    old_log_probabilities: Tensor
    old_means: Tensor
    old_log_stds: Tensor
    advantages: Tensor
    values: Tensor
    offsets: Tensor  # the old log-probability, less the reference. No columns where those are the same


def distribution(heads: Tensor, masks: Tensor, shape: ActionShape, log_std_clip: float) -> Distribution:
    logits, means, log_stds = heads, heads.detach()[:, :0], heads.detach()[:, :0]
    if shape.continuous:
        logits, means, log_stds = heads.split([sum(shape.choices), shape.continuous, shape.continuous], dim=1)
        log_stds = log_stds.clamp(-log_std_clip, log_std_clip)
    if masks.shape[1]:
        logits = logits.masked_fill(masks == 0, MASKED)
    if len(shape.choices) == 1:
        logits = logits.log_softmax(1)
    elif len(set(shape.choices)) == 1:
        logits = logits.unflatten(1, (len(shape.choices), -1)).log_softmax(2).flatten(1)
    elif shape.choices:
        logits = torch.cat([part.log_softmax(1) for part in logits.split(list(shape.choices), dim=1)], dim=1)
    return Distribution(logits, means, log_stds)


def policy_terms(new: Distribution, targets: Targets) -> tuple[Tensor, ...]:
    """For each row: the log of the probability ratio, the entropy, and the KL from the old policy."""
    terms = []
    if targets.picks.shape[1]:
        now, gain = new.log_probabilities, new.log_probabilities - targets.old_log_probabilities
        terms.append([gain * targets.picks, -now.exp() * now, -targets.old_log_probabilities.exp() * gain])
    if targets.amounts.shape[1]:
        precision, widening = (-new.log_stds).exp(), new.log_stds - targets.old_log_stds
        z = (targets.amounts - new.means) * precision
        old_z = (targets.amounts - targets.old_means) * (-targets.old_log_stds).exp()
        spread = (-2 * widening).exp() + ((new.means - targets.old_means) * precision).square()
        log_ratio = 0.5 * (old_z.square() - z.square()) - widening
        terms.append([log_ratio, new.log_stds + UNIT_ENTROPY, widening + 0.5 * (spread - 1)])
    columns = terms[0] if len(terms) == 1 else [torch.cat(pair, dim=1) for pair in zip(*terms, strict=True)]
    return tuple(term.sum(1) for term in columns)


def log_probability(old: Distribution, picks: Tensor, amounts: Tensor) -> Tensor:
    z = (amounts - old.means) * (-old.log_stds).exp()
    return (old.log_probabilities * picks).sum(1) - (0.5 * z.square() + old.log_stds + UNIT_ENTROPY - 0.5).sum(1)


def own_terms(own_distribution: Any, heads: Tensor, targets: Targets) -> tuple[Tensor, ...]:
    """The same under a module's own distribution. `amounts` holds action rows, and `old_means` the old outputs."""
    new = own_distribution(heads)
    log_ratio = new.log_prob(targets.amounts) - targets.old_log_probabilities[:, 0]
    return log_ratio, new.entropy(), own_distribution(targets.old_means).kl(new)


def total_loss(
    terms: tuple[Tensor, ...], values: Tensor, targets: Targets, settings: UpdateSettings
) -> tuple[Tensor, Tensor]:
    """The loss, and its statistics in the order of `Losses`."""
    advantages = targets.advantages[:, 0]
    if settings.standardise_minibatches:
        spread, mean = torch.std_mean(advantages, correction=0)
        advantages = (advantages - mean) / spread.clamp(min=1e-4)
    log_ratio, entropy, kl = terms
    log_ratio = log_ratio + targets.offsets[:, 0] if targets.offsets.shape[1] else log_ratio
    if settings.clip is None:
        policy, is_clipped, kl = -log_ratio * advantages, torch.zeros_like(kl), torch.zeros_like(kl)
    else:
        ratio = log_ratio.exp()
        surrogate, bounded = ratio * advantages, ratio.detach().clamp(1 - settings.clip, 1 + settings.clip) * advantages
        is_clipped = bounded < surrogate
        policy = -torch.where(is_clipped, bounded, surrogate)
    squared = (values - targets.values[:, 0]).square()
    value = squared.clamp(max=settings.vf_clip)

    total = policy.add(value, alpha=settings.vf_weight)
    for term, weight in ((entropy, -settings.entropy_weight), (kl, settings.kl_weight)):
        if weight:  # else autograd is spared that branch
            total = total.add(term, alpha=weight)
    with torch.no_grad():
        statistics = torch.stack([policy, value, squared, entropy, kl, is_clipped, squared > settings.vf_clip]).mean(1)
    return total.mean(), statistics
