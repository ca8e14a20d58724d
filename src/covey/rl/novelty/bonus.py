"""From a batch of experience to a bonus for each step, and from those to advantages."""

import dataclasses
import math

import numpy as np

from covey.common.arrays import Array, Doubles, Floats
from covey.common.notices import notify
from covey.envs.batch.protocol import CONTINUES, TERMINATED, TRUNCATED
from covey.rl.novelty.critic import BonusCritic
from covey.rl.novelty.embedding import Embedding
from covey.rl.novelty.episodes import EpisodeMemory
from covey.rl.policy.description import PolicyDescription
from covey.rl.policy_gradient.advantages import Experience, generalised
from covey.rl.streams import Purpose, stream
from covey.store.state import State

STATISTICS = "novelty_bonus", "novelty_weight"
GAMMA, LAMBDA = 0.99, 0.9  # the bonus's own, and for each decision, since the task's may be 0 or 1, or for a second
WINDOW_ROWS = 10_000
SHARE_ONCE_PAID = 0.25  # of the weight. It is not 0, since a larger reward may lie beyond the first
# Below these, distances and advantages are rounding errors or the critic's noise, which must not be scaled up.
LEAST_DISTANCE, LEAST_ADVANTAGE = 1e-3, 0.05


@dataclasses.dataclass
class RecentMean:
    """Of about the last `WINDOW_ROWS` values."""

    rows: int = 0
    mean: float = 0.0

    def after(self, values: Array) -> float:
        """The mean, once it has taken these in."""
        if len(values):
            self.rows += len(values)
            share = min(len(values) / min(self.rows, WINDOW_ROWS), 1.0)
            self.mean += share * (float(values.mean()) - self.mean)
        return self.mean


class NoveltyBonus:
    """It pays a step for leading far from wherever its episode has been, as in Never Give Up (Badia et al. 2020).

    That stays useful where each episode has a new level, in which anything would be new to a count over the whole run.
    """

    def __init__(self, description: PolicyDescription, seed: int | None) -> None:
        self._rng = np.random.default_rng(stream(seed, Purpose.NOVELTY))
        self._embedding, self._episodes = Embedding(description, self._rng), EpisodeMemory()
        self._critic = BonusCritic(self._embedding.dimensions, self._rng)
        self._means = {name: RecentMean() for name in ("distance", "bonus", "square_advantage", "paid", "ended")}
        self._statistics = dict.fromkeys(STATISTICS, 0.0)

    def advantages(self, experience: Experience, weight: float) -> Doubles:
        """Those of the bonus alone. Until the env pays, their spread is about `weight`. It learns from the batch."""
        if not weight:
            self._episodes.clear()  # they go on unwatched
            self._statistics = dict.fromkeys(STATISTICS, 0.0)
            return np.zeros_like(experience.rewards)
        weight *= 1 - (1 - SHARE_ONCE_PAID) * self._payments_per_episode(experience)
        self._embedding.observe(experience.observations)
        self._embedding.observe(experience.final_observations)
        points, final_points = self._embedding(experience.observations), self._embedding(experience.final_observations)
        leads_on = experience.endings != TERMINATED
        bonuses = self._bonuses(experience, points, final_points)[leads_on]
        self._statistics = {"novelty_bonus": float(bonuses.mean()) if len(bonuses) else 0.0, "novelty_weight": weight}

        # With their mean taken away, bonuses give no reason to put off the end of an episode, or to seek it.
        rewards = np.zeros_like(experience.rewards)
        rewards[leads_on] = bonuses - self._means["bonus"].after(bonuses)
        final_values, values = self._critic.values(final_points), self._critic.values(points)
        of_bonuses = experience._replace(rewards=rewards, durations=None)
        estimates = generalised(of_bonuses, final_values, values, GAMMA, LAMBDA)
        self._critic.fit(points, estimates.targets, self._rng)

        advantages = estimates.centred().advantages
        spread = math.sqrt(self._means["square_advantage"].after(np.square(advantages)))
        self._point_out_if_idle()
        return weight / max(spread, LEAST_ADVANTAGE) * advantages

    def _payments_per_episode(self, experience: Experience) -> float:
        """The recent number of positive rewards for each episode, up to 1. A cost is no sign that a goal was found."""
        paid = self._means["paid"].after(experience.rewards > 0)
        ended = self._means["ended"].after(np.isin(experience.endings, (TERMINATED, TRUNCATED)))
        return paid / max(paid, ended) if paid else 0.0

    def _bonuses(self, experience: Experience, points: Floats, final_points: Floats) -> Doubles:
        """0 for a step back to a known point, a half at the mean distance, and nearly 1 far beyond it.

        That of a TERMINATED row means nothing, since no observation follows it.
        """
        endings, next_points = experience.endings, np.roll(points, -1, axis=0)
        next_points[(endings != CONTINUES) & (endings != TERMINATED)] = final_points
        distances = self._episodes.distances(points, next_points, endings, experience.spans)
        usual = self._means["distance"].after(distances[endings != TERMINATED])
        return distances / (distances + max(usual, LEAST_DISTANCE))

    def _point_out_if_idle(self) -> None:
        if self._means["square_advantage"].rows >= WINDOW_ROWS and not self._means["distance"].mean:
            notify(
                "novelty has had no effect so far, since no step has led to an observation that was new to its "
                "episode. It needs episodes of several steps, in which the observation changes.",
                topic="novelty",
            )

    def take_statistics(self) -> dict[str, float]:
        """Of the last batch, or zeros if no bonus has been paid since the last call."""
        taken, self._statistics = self._statistics, dict.fromkeys(STATISTICS, 0.0)
        return taken

    def save(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "embedding": self._embedding.save(),
            "episodes": self._episodes.save(),
            "critic": self._critic.save(),
            "means": {name: dataclasses.asdict(mean) for name, mean in self._means.items()},
        }

    def load(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._embedding.load(state["embedding"])
        self._episodes.load(state["episodes"])
        self._critic.load(state["critic"])
        self._means = {name: RecentMean(**mean) for name, mean in state["means"].items()}


def without_episodes(state: State) -> State:
    """A saved bonus, for a trial that is in the middle of other episodes."""
    return state | {"episodes": []}
