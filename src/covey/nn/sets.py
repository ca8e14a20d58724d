"""The plan of a network for observations that hold lists of things."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

USUAL_LAYERS = 64, 64


@dataclass(frozen=True, init=False, repr=False)
class Sets:
    """The plan of a network that treats the rows of a list alike, for an algorithm's `network`.

    Every row goes through the same layers, and the results are pooled, so neither the order of the rows nor their
    number is built in. A list is a `Sequence`, or a `Box` with a row for each thing.

    Example:
        `nn.Sets(picks="jobs", options_before=1)`

    Args:
        *layers: The number of units in each layer after the pooling. By default there are two of 64.
        picks: The name of the list whose rows the action chooses among. For an action of several choices, give a name
            or None for each.
        options_before: How many fixed options, such as waiting, come before the rows in such a choice.
        options_after: How many come after them.
        longest: The most rows that a `Sequence` has in training, or a dict of that by name. One that is picked from
            needs none.
        masks: By the name of padded rows, the field that is 1 for each row that is there. By default that of "jobs"
            is "jobs_mask".
        width: The number of features of each row.
        attention: The number of layers in which the rows of all lists attend to each other before the pooling.
        heads: The number of heads in each of those.
        activation: What follows each layer.
    """

    layers: tuple[int, ...]
    picks: str | Sequence[str | None] | None
    options_before: int
    options_after: int
    longest: int | Mapping[str, int] | None
    masks: Mapping[str, str | None] | None
    width: int
    attention: int
    heads: int
    activation: Literal["tanh", "relu", "linear"]

    def __init__(
        self,
        *layers: int,
        picks: str | Sequence[str | None] | None = None,
        options_before: int = 0,
        options_after: int = 0,
        longest: int | Mapping[str, int] | None = None,
        masks: Mapping[str, str | None] | None = None,
        width: int = 32,
        attention: int = 0,
        heads: int = 2,
        activation: Literal["tanh", "relu", "linear"] = "relu",
    ) -> None:
        vars(self).update(
            layers=layers or USUAL_LAYERS,
            picks=list(picks) if isinstance(picks, tuple) else picks,
            options_before=options_before,
            options_after=options_after,
            longest=longest,
            masks=masks,
            width=width,
            attention=attention,
            heads=heads,
            activation=activation,
        )

    def options(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        names, usual = [field.name for field in dataclasses.fields(self) if field.name != "layers"], Sets()
        return {name: getattr(self, name) for name in names if getattr(self, name) != getattr(usual, name)}

    def __repr__(self) -> str:
        layers = [] if self.layers == USUAL_LAYERS else [repr(units) for units in self.layers]
        return f"Sets({', '.join(layers + [f'{name}={value!r}' for name, value in self.options().items()])})"
