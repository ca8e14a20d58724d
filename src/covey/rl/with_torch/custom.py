"""A user's module, fed and checked as docs/networks.md says."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.actions import ActionShape
from covey.envs.spaces import FieldPath, SpaceData, gymnasium_space
from covey.rl.policy.body import Body
from covey.rl.policy.custom_model import CONTRACT, is_adapter, make
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.heads import FORBIDDEN, MASKED
from covey.rl.with_torch.inputs import Inputs, Outputs


class UsersModule(nn.Module):
    def __init__(self, description: PolicyDescription, body: Body, second_argument: Any) -> None:
        super().__init__()
        self._space, self._body, self._columns = description.observation_space, body, description.new_encoder().columns
        self.custom = make(body.custom, body.custom_config, self._space, description.action_space, second_argument)
        self._is_adapter = is_adapter(body.custom)
        if not any(weight.requires_grad for weight in self.custom.parameters()):
            raise ConfigError(f"{type(self.custom).__name__} has no parameters to train. Set its layers as attributes.")
        self._frozen = _frozen_layers(self.custom)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, or their running statistics would still change."""
        super().train(mode)
        if mode:
            for name in self._frozen:
                self.custom.get_submodule(name).training = False
        return self

    def _run(self, rows: int, *arguments: Any, **keywords: Any) -> Any:
        """A single row has no variance, so batch normalisation then uses its running statistics."""
        paused = []
        if self.training and rows == 1:
            paused = [layer for layer in self.custom.modules() if isinstance(layer, _BatchNorm) and layer.training]
        for layer in paused:
            layer.eval()
        try:
            return self.custom(*arguments, **keywords)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise ConfigError(
                f"{type(self.custom).__name__} normalises over the batch without running statistics, so it cannot act "
                "on one observation. Leave track_running_stats on, or use LayerNorm."
            ) from None
        finally:
            for layer in paused:
                layer.train()

    def _observation(self, space: SpaceData, inputs: Inputs, path: FieldPath = ()) -> Any:
        if "parts" in space:
            keys = space.get("keys", range(len(space["parts"])))
            parts = [self._observation(part, inputs, (*path, k)) for k, part in zip(keys, space["parts"], strict=True)]
            return dict(zip(keys, parts, strict=True)) if "keys" in space else tuple(parts)
        found = [pair for pair in zip(self._body.images, inputs.images, strict=True) if pair[0].path == path]
        if found:
            image, pixels = found[0]
            x = pixels.float() / image.highest if image.is_bytes and not self._is_adapter else pixels.float()
        else:
            x = inputs.vector[:, :, self._columns[path]]
            x = x.reshape(-1, self._body.frames, *space.get("shape", x.shape[2:]))
        x = x if self._body.frames > 1 else x[:, 0]
        return (x.unflatten(0, (-1, inputs.steps)) if inputs.state else x).contiguous()


def _frozen_layers(module: nn.Module) -> list[str]:
    """The names of all within its parts whose every parameter is frozen. cuDNN's RNNs need training mode anyway."""
    names: set[str] = set()
    for prefix, part in module.named_modules():
        weights = list(part.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            names.update(name for name, layer in part.named_modules(prefix=prefix) if not isinstance(layer, nn.RNNBase))
    return sorted(names)


class CustomModel(UsersModule):
    """A policy's. Where nothing uses its values, it may return its outputs alone."""

    def __init__(self, description: PolicyDescription, outputs: int, needs_values: bool) -> None:
        super().__init__(description, description.body, outputs)
        self._outputs, self._needs_values, self._free_units = outputs, needs_values, description.free_units
        if self._free_units:
            self.log_std = nn.Parameter(torch.zeros(self._free_units))

    @property
    def distribution(self) -> Any:
        """The module's own, if it has one. Its outputs then mean something only to that."""
        return getattr(self.custom, "distribution", None) if self._is_adapter else None

    def forward(self, inputs: Inputs, with_values: bool = True) -> Outputs:
        observation, state = self._observation(self._space, inputs), inputs.state
        previous = {"previous": inputs.previous} if self._body.sees_action or self._body.sees_reward else {}
        arguments = [observation]
        if state:
            arguments.append([part.contiguous() for part in state])
        returned = self._run(inputs.vector.shape[0], *arguments, **previous)
        if isinstance(returned, Tensor) and returned.ndim and not self._needs_values:
            returned = returned, returned.new_zeros(len(returned))
        if not self.distribution:
            self._check(returned, (state[0].shape[0], inputs.steps) if state else (inputs.vector.shape[0],), state)
        heads = returned[0].flatten(0, -2).float().clamp(min=MASKED)  # a mask of -inf would make the loss NaN
        if self._free_units:
            heads = torch.cat([heads, self.log_std.expand(heads.shape[0], -1)], dim=1)
        return Outputs(heads, returned[1].reshape(-1).float(), list(returned[2]) if state else [])

    def _check(self, returned: Any, batch: tuple[int, ...], state: list[Tensor]) -> None:
        found, of_state = _shapes(returned), [_shapes(state)] if state else []
        if found not in ([(*batch, self._outputs), values, *of_state] for values in (batch, (*batch, 1))):
            raise ConfigError(
                f"{type(self.custom).__name__}.forward returned {found}, but the shapes must be "
                f"{[(*batch, self._outputs), batch, *of_state]}. {CONTRACT}"
            )


class CustomCritic(UsersModule):
    def __init__(self, description: PolicyDescription, body: Body) -> None:
        super().__init__(description, body, gymnasium_space(description.action_space))
        self._outputs = sum(description.actions.choices) or 1

    def forward(self, inputs: Inputs, actions: Tensor) -> Tensor:
        observation, rows = self._observation(self._space, inputs), len(actions)
        values: Tensor = self._run(rows, observation, actions) if actions.shape[1] else self._run(rows, observation)
        if _shapes(values) not in ((rows, self._outputs), (rows,) if self._outputs == 1 else None):
            raise ConfigError(
                f"{type(self.custom).__name__}.forward returned {_shapes(values)}, but a critic's shape must be "
                f"{(rows, self._outputs)}. See docs/networks.md."
            )
        return values.reshape(rows, self._outputs).float().clamp(min=MASKED)


class AbsentCritic(nn.Module):
    """In a loaded policy, it stands for a critic whose code is not at hand. Acting needs none."""

    def forward(self, inputs: Inputs, actions: Tensor) -> Tensor:
        raise ConfigError(
            "Values need the critic in q_model_config, whose class or arguments are not loaded. Import its class "
            "first, or use Algorithm.from_checkpoint, and give it q_model_config again."
        )


def forbidden(scores: Tensor) -> Tensor:
    """Which options a module has masked itself, from a score for each option of each row.

    Modules add -inf, the lowest float or a constant such as -1e9. A true value may be as low as that constant, but is
    not then thousands of times the size of its row's best.
    """
    scores = scores.detach()
    limit = (-1e4 * scores.amax(1, keepdim=True).abs()).clamp(FORBIDDEN, -1e7)
    return scores < limit


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_shapes(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)


def own_distribution(model: nn.Module) -> Any:
    return next((part.distribution for part in model.modules() if isinstance(part, CustomModel)), None)


def with_own_greedy_pass(model: nn.Module) -> Any:
    """The adapter, if any, whose module has another forward pass for acting without exploration."""
    for part in model.modules():
        if isinstance(part, CustomModel) and is_adapter(type(part.custom)) and part.custom.has_greedy_pass:
            return part.custom
    return None


def certain_outputs(actions: Tensor, shape: ActionShape) -> Tensor:
    """Outputs for covey's own distribution, from which any draw gives these rows."""
    picks = [actions[:, [at]] == torch.arange(size, device=actions.device) for at, size in enumerate(shape.choices)]
    amounts = actions[:, len(picks) :]
    return torch.cat([*(torch.where(pick, 0.0, -1e30) for pick in picks), amounts, torch.full_like(amounts, -1e30)], 1)
