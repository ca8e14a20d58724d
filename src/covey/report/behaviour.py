"""What a policy does, as plain data that is saved with its evaluation: one episode, and the fields that move it."""

from typing import Literal, TypedDict

Span = tuple[float, float, float]  # a start, an end, and the value between them
PanelKind = Literal["return", "action", "observation", "kpi"]


class Panel(TypedDict):
    """One figure over the course of the episode."""

    kind: PanelKind
    name: str
    is_choice: bool  # whether its values are options, so that nothing lies between them
    policy: list[Span]
    baseline: list[Span]


class ShownEpisode(TypedDict):
    seed: int
    has_baseline: bool
    is_timed: bool  # whether spans are in the env's own time, and not in steps
    is_thinned: bool
    panels: list[Panel]
    constant: list[str]  # the KPIs that had one value throughout, for both players
    left_out: int  # further actions and KPIs


class FieldInfluence(TypedDict):
    """What happens when a field of the observation is given its value from another step."""

    name: str
    choice: float | None  # the share of decisions in which a discrete action changes
    amount: float | None  # how far a continuous action moves, as a share of its mean difference between two steps


class Influences(TypedDict):
    policy: str
    decisions: int  # that were tried
    fields: list[FieldInfluence]  # the strongest few, strongest first
    weaker: int  # further fields
    constant: list[str]  # fields that never varied, and so could not be tried
    notes: list[str]


class Behaviour(TypedDict):
    episode: ShownEpisode | None
    influences: list[Influences]
