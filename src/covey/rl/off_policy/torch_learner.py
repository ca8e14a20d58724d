"""What the torch learners of DQN, SAC and TD3 share: their models, targets and optimisers."""

import abc
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from covey.common.arrays import Array, Floats
from covey.common.errors import DivergenceError
from covey.rl.data.replay_buffer import Transitions
from covey.rl.kernels.layout import CHUNK_ROWS, ERROR, aligned_zeros
from covey.rl.off_policy.native_learner import Group
from covey.rl.off_policy.settings import OffPolicySettings
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import MASKED
from covey.rl.with_torch.devices import Device
from covey.rl.with_torch.inference import LiveWeights, as_array, load_weights, new_model, weights_of
from covey.rl.with_torch.inputs import Inputs, Unpacker
from covey.rl.with_torch.optimiser import load_moments, saved_moments
from covey.store.state import State


class TorchBatch(NamedTuple):
    now: Inputs
    later: Inputs
    masks: Tensor  # for both
    actions: Tensor
    rewards: Tensor
    discounts: Tensor
    weights: Tensor


class Losses(NamedTuple):
    errors: Tensor
    statistics: Sequence[Tensor | float]
    first_group: int = 0  # those before it take no step this time


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    return scores.masked_fill(mask == 0, MASKED) if mask.shape[1] else scores


def huber(errors: Tensor, threshold: float) -> Tensor:
    """An infinite threshold gives half the square."""
    clipped = errors.clamp(-threshold, threshold)
    return clipped * (errors - 0.5 * clipped)


class TorchLearner(abc.ABC):
    """An update moves its batch to the device once, and reads back once."""

    def __init__(
        self,
        description: PolicyDescription,
        settings: OffPolicySettings,
        device: Device,
        rng: np.random.Generator,
        groups: Sequence[Group],
        with_targets: Group,
        statistics: Sequence[str],
        epsilon: float,
    ) -> None:
        self._description, self._device, self._unpack = description, device, Unpacker(description)
        self._grad_clip, initializer = settings.grad_clip, settings.model.initializer
        start = description.network.named(description.network.initial(initializer, rng)) if description.is_mlp else None
        self._seed = int(rng.integers(2**62))
        device.limit_memory()
        self.model: Any = new_model(description, device, self._seed, initializer)
        self.target: Any = new_model(description, device, self._seed, initializer, is_copy=True).requires_grad_(False)
        trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self._groups = [_within(trained, group) for group in groups]
        self._adams = [torch.optim.Adam(group.values(), eps=epsilon, fused=True) for group in self._groups]
        self.steps = [0] * len(groups)
        self._blended = [
            list(_within(dict(m.named_parameters()), with_targets).values()) for m in (self.target, self.model)
        ]
        self._copied = [
            list(_within(dict(m.named_buffers()), with_targets).values()) for m in (self.target, self.model)
        ]
        self._has_users_code = any(body.is_custom for body in (description.body, *description.critics))
        self._statistics = dict.fromkeys(statistics, math.nan)
        self._acting: Any = None
        self.pull = np.zeros(2)
        self._is_acting_stale = True
        if start:
            self.set_weights(start)

    @abc.abstractmethod
    def _backward(self, batch: TorchBatch, rng: np.random.Generator) -> Losses:
        """Leave the gradients in the model."""

    def weights_of_group(self, group: int) -> list[Tensor]:
        return list(self._groups[group].values())

    def pull_to_taken(self, means: Tensor, q_values: Tensor, taken: Tensor) -> Tensor | float:
        """A term whose slopes are those of the kernel of this name."""
        if not self.pull[0]:
            return 0.0
        sizes = torch.cat([part.abs().mean().expand_as(part) for part in q_values.split(CHUNK_ROWS)])
        slopes = float(self.pull[0] / (self.pull[1] + self.steps[1])) * sizes * (means.tanh() - taken)
        return (slopes.detach() * (means - means.detach())).sum(1).mean()

    def on_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device.name)

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """For passes that a user's dropout and batch normalisation are to treat as training."""
        if self._has_users_code:
            self.model.train()
        try:
            yield
        finally:
            if self._has_users_code:
                self.model.eval()

    def set_rates(self, *rates: float) -> None:
        for adam, rate in zip(self._adams, rates, strict=True):
            adam.param_groups[0]["lr"] = rate

    def update(self, batch: Transitions, rng: np.random.Generator) -> None:
        seeded = self._device.seeded(self._seed + self.steps[-1]) if self._has_users_code else contextlib.nullcontext()
        with self._device.in_use(), seeded:
            (now, later), masks, actions, (rewards, discounts, weights, _) = map(self.on_device, batch)
            moved = TorchBatch(self._unpack(now), self._unpack(later), masks, actions, rewards, discounts, weights)
            try:
                losses = self._backward(moved, rng)
                self._step(losses, batch.facts[ERROR])
            finally:
                for group in self._groups:
                    for weight in group.values():
                        weight.grad = None
        self._is_acting_stale = True

    def _step(self, losses: Losses, errors: Floats) -> None:
        due = range(losses.first_group, len(self._groups))
        gradients = [[w.grad for w in self._groups[at].values() if w.grad is not None] for at in due]
        norms = [torch.nn.utils.get_total_norm(own, foreach=True) for own in gradients]
        figures = [
            torch.as_tensor(figure, device=losses.errors.device).detach().reshape(1)
            for figure in (*losses.statistics, *norms)
        ]
        read = as_array(torch.cat([losses.errors.detach(), *figures]))
        if not (np.isfinite(read[: len(errors)]).all() and np.isfinite(read[-len(norms) :]).all()):
            raise DivergenceError("the loss stopped being finite")
        errors[:] = read[: len(errors)]
        measured = [*read[len(errors) : -len(norms)].tolist(), float(np.linalg.norm(read[-len(norms) :]))]
        self._statistics = dict(zip(self._statistics, measured, strict=True))
        for at, norm, length in zip(due, norms, read[-len(norms) :], strict=True):
            if self._grad_clip and length + 1e-6 > self._grad_clip:
                torch.nn.utils.clip_grads_with_norm_(
                    list(self._groups[at].values()), self._grad_clip, norm, foreach=True
                )
            self._adams[at].step()
            self.steps[at] += 1

    @torch.no_grad()
    def update_target(self, tau: float) -> None:
        with self._device.in_use():
            torch._foreach_lerp_(*self._blended, tau)  # type: ignore[call-overload]
            for target, source in zip(*self._copied, strict=True):  # such as batch normalisation's statistics
                target.copy_(source)

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def acting_parameters(self) -> Any:
        if self._description.is_mlp:
            return self._flat_policy()
        if self._device.name == "cpu":
            self._acting = self._acting or LiveWeights({n: t.numpy() for n, t in self.model.state_dict().items()})
        elif self._is_acting_stale:
            self._acting, self._is_acting_stale = self.get_weights(), False
        return self._acting

    def _flat_policy(self) -> Floats:
        network = self._description.network
        if self._acting is None:
            flat, weights = aligned_zeros(network.size), self.model.state_dict()
            views = {name: view for name, view in network.views(flat).items() if not name.startswith("q")}
            self._acting, self._mirror = (
                flat[network.spans["policy"]],
                [(torch.from_numpy(v), weights[n]) for n, v in views.items()],
            )
        if self._is_acting_stale:
            self._is_acting_stale = False
            with self._device.in_use():
                for view, weight in self._mirror:
                    view.copy_(weight)
        return self._acting  # type: ignore[no-any-return]

    def get_weights(self) -> dict[str, Floats]:
        return weights_of(self.model)

    def set_weights(self, weights: Mapping[str, Floats]) -> None:
        """The targets become copies of them."""
        load_weights(self.model, weights)
        load_weights(self.target, weights)
        self._is_acting_stale = True

    def save(self) -> State:
        moments = [saved_moments(adam, group) for adam, group in zip(self._adams, self._groups, strict=True)]
        state: State = {key: {name: a for own in moments for name, a in own[key].items()} for key in moments[0]}
        arrays = {"weights": self.get_weights(), "target": weights_of(self.target)}
        return state | arrays | {"adam_steps": list(self.steps), "statistics": self._statistics}

    def load(self, state: State) -> None:
        self.set_weights(state["weights"])
        load_weights(self.target, state["target"])
        self.steps = list(state["adam_steps"])
        for adam, group, steps in zip(self._adams, self._groups, self.steps, strict=True):
            load_moments(adam, group, state, steps)
        self._statistics = {name: state["statistics"].get(name, math.nan) for name in self._statistics}


def _within(tensors: Mapping[str, Tensor], group: Group) -> dict[str, Tensor]:
    """The streams of a Q network belong to its policy."""
    parts = {*group, "advantage", "value"} if "policy" in group else set(group)
    return {name: tensor for name, tensor in tensors.items() if name.partition(".")[0] in parts}
