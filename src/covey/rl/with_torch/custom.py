"""A user's module as a part of a network, fed and checked as docs/networks.md says."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from covey import array as xp
from covey import nn
from covey.array import Array, Variable
from covey.array.numpy_backend import Evaluator
from covey.common.arrays import Floats
from covey.common.errors import ConfigError
from covey.common.wording import brief
from covey.envs.actions import ActionShape
from covey.envs.spaces import FieldPath, SpaceData, leaves
from covey.nn.torch_module import Forward, TorchModule
from covey.rl.policy.body import Body
from covey.rl.policy.custom_model import CONTRACT, is_adapter
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, Outputs, unpack
from covey.rl.policy.network import LossRows
from covey.rl.with_torch.examples import made_up_rows
from covey.rl.with_torch.value_head import find_value_head


class UsersModule(nn.Module):
    """`module` is on its device already, and in evaluation mode."""

    def __init__(self, description: PolicyDescription, body: Body, module: Any, device: str) -> None:
        self._description, self._body, self._module, self._device = description, body, module, device
        self._name, self._frozen = type(module).__name__, _frozen_layers(module)
        self._paths = [path for path, _ in leaves(description.observation_space)]
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            self.passes()[0](self.example(made_up_rows(description, 2)), False)
        self.custom = TorchModule(module)

    def passes(self) -> list[Forward]:
        """The ways in which it is run. The first is the one that trains."""
        raise NotImplementedError

    def _arguments(self, inputs: Inputs) -> list[Array]:
        """What its passes take. The observation's parts come first."""
        arguments = []
        for path, leaf in leaves(self._description.observation_space):
            x = self._part(path, leaf, inputs)
            arguments.append(x if self._body.frames > 1 else x[:, 0])
        return arguments

    def _part(self, path: FieldPath, leaf: SpaceData, inputs: Inputs) -> Array:
        for image, pixels in zip(self._body.images, inputs.images, strict=True):
            if image.path == path:
                return pixels / image.highest if image.is_bytes and not is_adapter(self._body.custom) else pixels
        x = inputs.vector[:, :, self._description.columns[path]]
        return x.reshape(inputs.rows, self._body.frames, *leaf.get("shape", x.shape[2:]))

    def example(self, rows: Floats, steps: int = 1) -> list[Tensor]:
        """The arguments of its passes for these rows."""
        arguments = self._arguments(unpack(self._description, xp.Input(rows), steps))
        return [torch.tensor(values, device=self._device) for values in Evaluator(arguments)({})]

    def _observation(self, tensors: Sequence[Tensor]) -> Any:
        """Nested as the observation space is."""
        parts = iter(tensors)

        def nested(space: SpaceData) -> Any:
            if "parts" not in space:
                return next(parts).contiguous()
            found = [nested(part) for part in space["parts"]]
            return dict(zip(space["keys"], found, strict=True)) if "keys" in space else tuple(found)

        return nested(self._description.observation_space)

    @contextlib.contextmanager
    def _training(self, rows: int) -> Iterator[None]:
        """Frozen layers stay in evaluation mode. So does batch normalisation for one row, which has no variance."""
        self._module.train()
        for name, layer in self._module.named_modules():
            if name in self._frozen or (rows == 1 and isinstance(layer, _BatchNorm)):
                layer.training = False
        try:
            yield
        finally:
            self._module.eval()

    def _run(self, is_training: bool, rows: int, *arguments: Any, **keywords: Any) -> Any:
        try:
            with self._training(rows) if is_training else contextlib.nullcontext():
                return self._module(*arguments, **keywords)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise ConfigError(
                f"{self._name} normalises over the batch without running statistics, so it cannot act on one "
                "observation. Leave track_running_stats on, or use LayerNorm."
            ) from None


def _frozen_layers(module: torch.nn.Module) -> set[str]:
    """The names of all within its parts whose every parameter is frozen. cuDNN's RNNs need training mode anyway."""
    names: set[str] = set()
    for prefix, part in module.named_modules():
        weights = list(part.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            layers = part.named_modules(prefix=prefix)
            names.update(name for name, layer in layers if not isinstance(layer, torch.nn.RNNBase))
    return names


def _swapped(x: Array) -> Array:
    """Between (steps, sequences, ...), as covey has them, and (sequences, steps, ...), as modules do."""
    return xp.permute_dims(x, (1, 0, *range(2, x.ndim)))


class CustomPolicy(UsersModule):
    """Where nothing uses its values, the module may return its outputs alone."""

    def __init__(
        self, description: PolicyDescription, module: Any, device: str, outputs: int, needs_values: bool
    ) -> None:
        self._outputs, self._needs_values = outputs, needs_values
        self._sees_previous = description.body.sees_action or description.body.sees_reward
        self.has_distribution = is_adapter(type(module)) and hasattr(module, "distribution")
        self.has_greedy_pass = is_adapter(type(module)) and bool(module.has_greedy_pass)
        self.has_own_loss = is_adapter(type(module)) and bool(module.has_own_loss)
        super().__init__(description, description.body, module, device)
        if description.free_units:
            self.log_std = Variable((description.free_units,))

    def passes(self) -> list[Forward]:
        return [self._forward, self._forward_greedily] if self.has_greedy_pass else [self._forward]

    def _arguments(self, inputs: Inputs) -> list[Array]:
        arguments = super()._arguments(inputs) + ([inputs.previous] if self._sees_previous else [])
        if not inputs.state:
            return arguments
        sequences = inputs.rows // inputs.steps
        in_sequences = [_swapped(x.reshape(inputs.steps, sequences, *x.shape[1:])) for x in arguments]
        return in_sequences + [part[:sequences] for part in inputs.state]

    def _forward(self, tensors: Sequence[Tensor], is_training: bool) -> list[Tensor]:
        """The outputs, the values, and the parts of the state."""
        state = [part.contiguous() for part in tensors[len(self._paths) + self._sees_previous :]]
        batch = tensors[0].shape[: 2 if state else 1]
        keywords = {"previous": tensors[len(self._paths)].flatten(0, -2)} if self._sees_previous else {}
        arguments = [self._observation(tensors), state] if state else [self._observation(tensors)]
        returned = self._run(is_training, batch.numel(), *arguments, **keywords)
        if isinstance(returned, Tensor) and returned.ndim and not self._needs_values:
            returned = returned, returned.new_zeros(len(returned))
        if not self.has_distribution:
            self._check(returned, tuple(batch), state)
        return [returned[0].float(), returned[1].reshape(batch).float(), *(returned[2] if state else [])]

    def _forward_greedily(self, tensors: Sequence[Tensor], is_training: bool) -> list[Tensor]:
        with self._module.acting_greedily():
            return self._forward(tensors, is_training)

    def _check(self, returned: Any, batch: tuple[int, ...], state: list[Tensor]) -> None:
        found, of_state = _shapes(returned), [_shapes(state)] if state else []
        if found not in ([(*batch, self._outputs), values, *of_state] for values in (batch, (*batch, 1))):
            raise ConfigError(
                f"{self._name}.forward returned {found}, but the shapes must be "
                f"{[(*batch, self._outputs), batch, *of_state]}. {CONTRACT}"
            )

    @functools.cached_property
    def _width(self) -> int:
        """Of its outputs. Those for a distribution of its own may have any."""
        if not self.has_distribution:
            return self._outputs
        with self._left_as_it_is():
            return self._forward(self.example(made_up_rows(self._description, 2)), False)[0].shape[-1]

    @contextlib.contextmanager
    def _left_as_it_is(self) -> Iterator[None]:
        """For passes outside training. They may change buffers or draw numbers, and a resumed run would then differ."""
        buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        with torch.no_grad(), torch.random.fork_rng(devices=[0] if self._device == "cuda" else []):
            yield
            for buffer, before in buffers:
                buffer.copy_(before)

    def __call__(self, inputs: Inputs) -> Outputs:
        arguments = self._arguments(inputs)
        batch = arguments[0].shape[: 2 if inputs.state else 1]
        shapes = [(*batch, self._width), batch, *((batch[0], part.shape[1]) for part in inputs.state)]
        heads, values, *state = self.custom(self.passes()[-1 if inputs.is_greedy else 0], arguments, shapes)
        if state:
            heads, values = _swapped(heads).reshape(inputs.rows, self._width), _swapped(values).reshape(inputs.rows)
        heads = xp.maximum(heads, nn.MASKED)  # a mask of -inf would make the loss NaN
        if free_units := self._description.free_units:
            heads = xp.concat([heads, xp.broadcast_to(self.log_std, (inputs.rows, free_units))], 1)
        return Outputs(heads, values, state)

    def distribution(self, heads: Array) -> "OwnDistribution":
        return OwnDistribution(self._module, heads, list(self.variables().values()))

    def own_loss(self, built_in: Array, rows: LossRows) -> Array:
        """The module gets its observations as `forward` does, and each column with the same leading axes."""
        inputs, parts = rows.inputs, len(self._paths)
        columns = {"shares": rows.shares, **rows.columns}
        if self._sees_previous:
            columns["previous"] = inputs.previous
        if inputs.state:
            columns = {name: _swapped(x.reshape(inputs.steps, -1, *x.shape[1:])) for name, x in columns.items()}
        seen = self._arguments(inputs)[:parts]
        following = self._arguments(rows.next_inputs)[:parts] if rows.next_inputs else []

        def loss(value: Tensor, *tensors: Tensor) -> list[Tensor]:
            named = dict(zip(columns, tensors, strict=False))
            named["observations"] = self._observation(tensors[len(columns) :])
            if following:
                named["next_observations"] = self._observation(tensors[len(columns) + parts :])
            with self._training(inputs.rows):
                return [self._module.own_loss(value, named)]

        arguments = [built_in, *columns.values(), *seen, *following]
        return xp.call_torch(loss, arguments, [()], list(self.variables().values()))[0]

    def take_statistics(self) -> dict[str, float]:
        statistics: dict[str, float] = self._module.take_statistics()
        return statistics

    def drawn(self, heads: Array, is_greedy: bool) -> Array:
        shape = self._description.actions

        def draw(outputs: Tensor) -> list[Tensor]:
            own = self._module.distribution(outputs)
            return [certain_outputs(own.mode() if is_greedy else own.sample(), shape)]

        return xp.call_torch(draw, [heads], [(len(heads), shape.outputs)], list(self.variables().values()))[0]

    def value_head(self, observations: Floats) -> dict[Variable, Floats]:
        arguments = self.example(observations[:2].copy())

        def forward() -> list[Tensor]:
            torch.manual_seed(0)
            return self._forward(arguments, False)

        with self._left_as_it_is():
            masks = find_value_head(self._module, forward)
        variables = self.custom.variables()
        return {variables[name]: mask for name, mask in masks.items()}


class OwnDistribution:
    """A module's own distribution, which may use the module's `variables` too."""

    def __init__(self, module: Any, heads: Array, variables: list[Variable]) -> None:
        self._make, self._heads, self._variables = module.distribution, heads, variables

    def _for_each_row(self, method: Any, *others: Array) -> Array:
        def function(heads: Tensor, *tensors: Tensor) -> list[Tensor]:
            return [method(self._make(heads), *tensors)]

        return xp.call_torch(function, [self._heads, *others], [(len(self._heads),)], self._variables)[0]

    def log_probability(self, actions: Array) -> Array:
        return self._for_each_row(lambda own, rows: own.log_prob(rows), actions)

    def entropy(self) -> Array:
        return self._for_each_row(lambda own: own.entropy())

    def kl(self, other: Self) -> Array:
        return self._for_each_row(lambda own, heads: own.kl(self._make(heads)), other._heads)


class CustomCritic(UsersModule):
    def passes(self) -> list[Forward]:
        return [self._forward]

    def example(self, rows: Floats, steps: int = 1) -> list[Tensor]:
        count = self._description.actions.continuous
        actions = torch.linspace(-0.9, 0.8, len(rows) * count, device=self._device).reshape(len(rows), count)
        return super().example(rows) + ([actions] if count else [])

    @property
    def _outputs(self) -> int:
        return sum(self._description.actions.choices) or 1

    def _forward(self, tensors: Sequence[Tensor], is_training: bool) -> list[Tensor]:
        rows, actions = len(tensors[0]), [tensor.contiguous() for tensor in tensors[len(self._paths) :]]
        values = self._run(is_training, rows, self._observation(tensors), *actions)
        if _shapes(values) not in ((rows, self._outputs), (rows,) if self._outputs == 1 else None):
            raise ConfigError(
                f"{self._name}.forward returned {_shapes(values)}, but a critic's shape must be "
                f"{(rows, self._outputs)}. See docs/networks.md."
            )
        return [values.reshape(rows, self._outputs).float()]

    def __call__(self, inputs: Inputs, actions: Array) -> Array:
        arguments = self._arguments(inputs) + ([actions] if actions.shape[1] else [])
        (values,) = self.custom(self._forward, arguments, [(inputs.rows, self._outputs)])
        return xp.maximum(values, nn.MASKED)


def _shapes(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_shapes(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)


def certain_outputs(actions: Tensor, shape: ActionShape) -> Tensor:
    """Outputs for covey's own distribution, from which any draw gives these rows."""
    picks = [actions[:, [at]] == torch.arange(size, device=actions.device) for at, size in enumerate(shape.choices)]
    amounts = actions[:, len(picks) :]
    return torch.cat([*(torch.where(pick, 0.0, -1e30) for pick in picks), amounts, torch.full_like(amounts, -1e30)], 1)
