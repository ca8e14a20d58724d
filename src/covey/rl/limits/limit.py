"""A constraint, as training sees it."""

from typing import NamedTuple

from covey.common.measures import Measure, parse_constraint, parse_measure
from covey.envs.batch.protocol import EpisodeSummary

LENGTH = "length"


class Limit(NamedTuple):
    """A bound on the mean of some figure over episodes."""

    name: str  # of the figure
    relation: str
    bound: float

    @classmethod
    def of(cls, text: str) -> "Limit":
        return cls(*parse_constraint(text))

    def __str__(self) -> str:
        return f"{self.name} {self.relation} {self.bound:.12g}"

    @property
    def measure(self) -> Measure | None:
        """None unless the figure comes from the env's info."""
        return parse_measure(self.name)

    @property
    def has_step_costs(self) -> bool:
        """Whether the figure can be divided among an episode's steps, as a cost apart from the reward."""
        return self.name == LENGTH or self.measure is not None

    @property
    def sign(self) -> float:
        """What the figure is multiplied by, so that less is better."""
        return -1.0 if ">" in self.relation else 1.0

    def excesses(self, episodes: list[EpisodeSummary]) -> list[float]:
        """How far each episode that has the figure lies beyond the bound. Within the bound, that is negative."""
        values: list[float] = []
        for episode in episodes:
            if episode.crashed:
                continue
            if self.name == LENGTH:
                values.append(episode.length)
            elif episode.extras and self.name in episode.extras["custom_metrics"]:
                values.append(episode.extras["custom_metrics"][self.name])
        return [self.sign * (value - self.bound) for value in values]
