"""A TorchModelV2's `custom_loss` and `metrics`, as the loss of a module of covey's."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from covey.common.errors import ConfigError
from covey.common.nested import flatten
from covey.common.wording import brief
from covey.compat.ray.rllib.models.action_layout import ActionLayout
from covey.compat.ray.rllib.policy.sample_batch import Columns, SampleBatch
from covey.compat.ray.rllib.utils.arrays import convert_to_numpy
from covey.trials.results import OF_MODEL

_RENAMED = {
    "advantages": Columns.ADVANTAGES,
    "value_targets": Columns.VALUE_TARGETS,
    "rewards": Columns.REWARDS,
    "old_values": Columns.VF_PREDS,
    "old_log_probabilities": Columns.ACTION_LOGP,
}


def further_inputs(columns: Mapping[str, Tensor], layout: ActionLayout, has_distribution: bool) -> dict[str, Tensor]:
    """The `loss_inputs` besides those of `forward`, from the learner's columns with a row for each step."""
    inputs = {theirs: columns[ours] for ours, theirs in _RENAMED.items() if ours in columns}
    inputs[Columns.ACTIONS] = layout.their_actions(columns["actions"])
    if (outputs := columns.get("old_outputs")) is not None:
        inputs[Columns.ACTION_DIST_INPUTS] = outputs if has_distribution else layout.their_outputs(outputs)
        inputs[Columns.ACTION_PROB] = inputs[Columns.ACTION_LOGP].exp()
    if "terminated" in columns:
        inputs[Columns.TERMINATEDS], inputs[Columns.TRUNCATEDS] = columns["terminated"] != 0, columns["truncated"] != 0
        inputs[Columns.DONES] = inputs[Columns.TERMINATEDS] | inputs[Columns.TRUNCATEDS]
    return inputs


class OwnLoss:
    """It collects the model's metrics after each minibatch."""

    def __init__(self) -> None:
        self._metrics: dict[str, list[float]] = collections.defaultdict(list)

    def __call__(self, model: Any, built_in: Tensor, inputs: SampleBatch) -> Tensor:
        name = type(model).__name__
        returned = model.custom_loss([built_in.clone()], inputs)  # which may add to it in place
        losses = returned if isinstance(returned, list | tuple) else [returned]
        if len(losses) != 1 or not isinstance(losses[0], Tensor) or losses[0].numel() != 1:
            raise ConfigError(
                f"{name}.custom_loss must return one loss, as in [loss + yours for loss in policy_loss]; got "
                f"{brief(returned)}."
            )
        if built_in.requires_grad and not losses[0].requires_grad:
            raise ConfigError(f"{name}.custom_loss returned a loss without a gradient, so nothing would be learned.")
        for key, value in flatten(model.metrics() or {}).items():
            if value is None:
                continue
            try:
                self._metrics[key].append(float(np.mean(convert_to_numpy(value))))
            except (TypeError, ValueError):
                raise ConfigError(f"{name}.metrics must give numbers, but its {key!r} is {brief(value)}.") from None
        return losses[0].reshape(()).float()

    def take_statistics(self) -> dict[str, float]:
        means = {f"{OF_MODEL}{key}": float(np.mean(values)) for key, values in self._metrics.items()}
        self._metrics.clear()
        return means
