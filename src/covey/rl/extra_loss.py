"""A term of the user's that is added to a built-in algorithm's loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from covey import array as xp
from covey import nn
from covey.array import Array
from covey.common.errors import ConfigError
from covey.common.recipes import with_options
from covey.common.wording import brief, listed
from covey.rl.gradient_step import Losses
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy.inputs import Inputs, unpack
from covey.rl.policy.network import Network
from covey.rl.settings import Settings


@dataclass(frozen=True)
class Loss:
    """What a loss of your own returns.

    Attributes:
        value: The one number that training lowers.
        statistics: Further single numbers by name. They are reported with the algorithm's own.
    """

    value: Array
    statistics: Mapping[str, Array] = field(default_factory=dict)


def checked_loss(returned: object, source: str) -> Loss:
    if not isinstance(returned, Loss):
        raise ConfigError(f"{source} must return a Loss, as in Loss(value, {{'name': value}}); got {brief(returned)}.")
    for name, value in {"value": returned.value, **returned.statistics}.items():
        if not (isinstance(value, Array) and value.shape == ()):
            found = f"the shape {value.shape}" if isinstance(value, Array) else brief(value)
            raise ConfigError(
                f"In the Loss of {source}, {name} must be one traced number, such as a mean; got {found}."
            )
    return returned


class _Infos(dict[str, Array]):
    def __missing__(self, key: str) -> Array:
        raise ConfigError(f"info[{key!r}] is not recorded. Add {key!r} to the algorithm's info_keys.")


@dataclass(frozen=True)
class Batch:
    """The rows of one gradient step, as an `extra_loss` sees them. Each array has the rows on its first axis.

    Attributes:
        observations: Their numbers as the network gets them: flattened and normalised, and without images.
        actions: A column for each choice, which holds its index, and then one for each continuous value.
        info: By each of the algorithm's `info_keys`, the number that the env gave after the action.
        features: What the policy's network makes of the observation, before its last layer.
        outputs: That last layer's results. These are the logits, means and log-stds, or the Q values.
        mean: Gives the mean of a value for each row. Use it and not `xp.mean`, since some rows may be padding.
    """

    observations: Array
    actions: Array
    info: Mapping[str, Array]
    features: Array
    outputs: Array
    mean: Callable[[Array], Array]


class ExtraLoss:
    """`module` is the user's, and holds the term's own variables."""

    def __init__(self, settings: Settings, description: PolicyDescription, network: Network) -> None:
        self._network, self._keys = network, settings.info_keys
        self.module = with_options(settings.extra_loss, "extra_loss")(network.trunk.features)
        if not (isinstance(self.module, nn.Module) and callable(self.module)):
            raise ConfigError(
                "extra_loss must be a subclass of nn.Module with __init__(self, features) and __call__(self, batch); "
                f"it gave {brief(self.module)}."
            )
        rows = 3
        with nn.tracing(xp.asarray(0)):
            inputs = unpack(description, xp.Input(np.zeros((rows, description.input_width), np.float32)))
            actions, infos = xp.zeros((rows, description.actions.width)), xp.zeros((rows, len(self._keys)))
            self.statistics = tuple(self._loss(inputs, actions, infos, xp.mean).statistics)

    def require_new_names(self, built_in: Sequence[str]) -> None:
        if taken := [name for name in self.statistics if name in built_in]:
            raise ConfigError(f"The algorithm reports {listed(taken)} itself. Give extra_loss's another name.")

    def _loss(self, inputs: Inputs, actions: Array, infos: Array, mean: Callable[[Array], Array]) -> Loss:
        def mean_of_rows(values: Array) -> Array:
            if values.shape != (inputs.rows,):
                raise ConfigError(
                    f"batch.mean takes one value for each of {inputs.rows} rows, and got the shape {values.shape}. "
                    "Take a single column with [:, 0], or sum over the other axes first."
                )
            return mean(values)

        info = _Infos({key: infos[:, column] for column, key in enumerate(self._keys)})
        with nn.training():
            outputs = self._network(inputs, with_values=False).heads
            features, _ = self._network.trunk(inputs)
            returned = self.module(Batch(inputs.vector[:, -1], actions, info, features, outputs, mean_of_rows))
        return checked_loss(returned, "extra_loss")

    def added_to(
        self,
        losses: Losses,
        optimiser: str,
        inputs: Inputs,
        actions: Array,
        infos: Array,
        mean: Callable[[Array], Array],
    ) -> Losses:
        """Unless that optimiser takes no step in them."""
        if optimiser not in losses.by_optimiser:
            return losses
        loss = self._loss(inputs, actions, infos, mean)
        terms = {**losses.by_optimiser[optimiser], "extra_loss": loss.value}
        return Losses(
            {**losses.by_optimiser, optimiser: terms}, {**losses.statistics, **loss.statistics}, losses.outputs
        )
