"""What a trial's results say about how its returns moved, read in one pass."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from covey.common.nested import Metrics, as_number
from covey.search.crashes import CUT

LEAST_STEPS = 10_000  # a shorter run is not expected to have learned
STRETCHES = 20  # of equal steps, into which a run is cut
LEAST_STRETCHES = 3
LEAST_EPISODES = 8  # in a stretch
FIRST_EPISODES = 20  # which show the untrained policy, even if the first stretch has learned already
STANDARD_ERRORS = 4.0
LEAST_EFFECT = 0.25  # in standard deviations of one episode's return


@dataclass(frozen=True)
class Returns:
    """The returns of some episodes, the last of which ended after `steps` of training."""

    mean: float
    deviation: float
    episodes: int
    mean_length: float
    steps: int = 0

    @classmethod
    def of(cls, returns: Sequence[float], lengths: Sequence[float], steps: int = 0) -> "Returns":
        return cls(float(np.mean(returns)), float(np.std(returns)), len(returns), float(np.mean(lengths)), steps)

    def is_clearly_above(self, other: "Returns") -> bool:
        """Whether the gap is too wide for luck, and not slight beside what one episode differs from the next."""
        episodes = self.episodes + other.episodes
        pooled = math.sqrt((self.episodes * self.deviation**2 + other.episodes * other.deviation**2) / episodes)
        standard_error = pooled * math.sqrt(1 / self.episodes + 1 / other.episodes)
        rounding = 1e-6 * max(abs(self.mean), abs(other.mean))
        return self.mean - other.mean > max(STANDARD_ERRORS * standard_error, LEAST_EFFECT * pooled, rounding)


@dataclass
class LearningCurve:
    """Training's episodes in their order, and what else the symptoms need of its results."""

    steps: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    ended_at: list[int] = field(default_factory=list)  # roughly the steps after which each episode ended
    evaluations: list[Returns] = field(default_factory=list)
    statistics: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by name, and then by policy
    has_cut_evaluations: bool = False
    began_untrained: bool = True
    last_result: Metrics = field(default_factory=dict)
    _stretches: dict[float, list[Returns]] = field(default_factory=dict)  # by the steps up to which they reach

    @classmethod
    def of(cls, results: Iterable[Metrics]) -> "LearningCurve":
        curve = cls()
        for result in results:
            if "hist_stats" in result and "timesteps_total" in result:
                curve._add(result)
        return curve

    def _add(self, result: Metrics) -> None:
        steps = int(result["timesteps_total"])
        if not self.last_result:
            is_restored = result.get("training_iteration", 1) > 1
            has_a_start = any(result.get("config", {}).get(key) is not None for key in ("warm_start", "correct"))
            self.began_untrained = not (is_restored or has_a_start)
        returns, lengths = _new_episodes(result)
        self.returns += returns
        self.lengths += lengths
        self.ended_at += [self.steps + (steps - self.steps) * (at + 1) // len(returns) for at in range(len(returns))]
        self._add_evaluation(result, steps)
        for policy, report in result.get("info", {}).get("learner", {}).items():
            for name in ("vf_explained_var", "vf_clipped_share", "entropy"):
                value = as_number(report.get("learner_stats", {}).get(name))
                if math.isfinite(value):
                    self.statistics.setdefault(name, {}).setdefault(policy, []).append(value)
        self.steps, self.last_result = steps, result

    def _add_evaluation(self, result: Metrics, steps: int) -> None:
        config = result.get("config", {})
        is_due = result.get("training_iteration", 0) % (config.get("evaluation_interval") or 1) == 0
        if config.get("always_attach_evaluation_results") and not is_due:  # it is an earlier iteration's
            return
        returns, lengths = _new_episodes(result.get("evaluation") or {})
        if returns:
            self.evaluations.append(Returns.of(returns, lengths, steps))
            self.has_cut_evaluations |= bool(result["evaluation"].get(CUT))

    @property
    def config(self) -> Mapping[str, Any]:
        config: Mapping[str, Any] = self.last_result.get("config", {})
        return config

    @property
    def has_agents(self) -> bool:
        return bool(self.last_result.get("policy_reward_mean"))

    @property
    def may_have_rivals(self) -> bool:
        """Whether one policy's gain may be another's loss, so that the return says nothing of progress."""
        result = self.last_result
        if "self_play" in result or len(result.get("policy_reward_mean", ())) > 1:
            return True
        # Where one policy plays both sides, its agents' returns differ and their total does not.
        agents_differ = result.get("policy_reward_min") != result.get("policy_reward_max")
        return agents_differ and self.usual_return_share == 1

    @property
    def usual_return_share(self) -> float:
        """The share of the episodes that earned the commonest return."""
        if not self.returns:
            return 0.0
        return int(np.unique(np.round(self.returns, 6), return_counts=True)[1].max()) / len(self.returns)

    def stretches(self, up_to_steps: float = math.inf) -> list[Returns]:
        """The run in parts of equal steps, joined where they have too few episodes. Empty if it cannot be judged."""
        steps = min(self.steps, up_to_steps)
        if steps not in self._stretches:
            self._stretches[steps] = self._cut(steps)
        return self._stretches[steps]

    def _cut(self, steps: float) -> list[Returns]:
        if steps < LEAST_STEPS:
            return []
        ends = np.searchsorted(self.ended_at, np.linspace(0, steps, STRETCHES + 1)[1:], side="right").tolist()
        cuts = [ends[-1]]
        for end in [*reversed(ends), 0]:  # from the end, so that the last stretch is as recent as can be
            if cuts[-1] - end >= LEAST_EPISODES:
                cuts.append(end)
        if len(cuts) <= LEAST_STRETCHES:
            return []
        cuts[-1] = 0
        return [self._between(start, stop) for start, stop in itertools.pairwise(reversed(cuts))]

    def _between(self, start: int, stop: int) -> Returns:
        return Returns.of(self.returns[start:stop], self.lengths[start:stop], self.ended_at[stop - 1])

    def start_below(self, later: Returns) -> Returns | None:
        """The returns at the start of training, if `later` ones are clearly above them."""
        first = self.stretches()[0]
        for start in (first, self._between(0, min(FIRST_EPISODES, first.episodes))):
            if later.is_clearly_above(start):
                return start
        return None

    def rise(self) -> tuple[Returns, Returns] | None:
        """The returns at the start and at the end, if they ended clearly above where they began."""
        stretches = self.stretches()
        if not stretches:
            return None
        if start := self.start_below(stretches[-1]):
            return start, stretches[-1]
        # A slow rise, or one in a run of few episodes, shows only over more of them.
        third = max(1, len(stretches) // 3)
        early = self._between(0, sum(stretch.episodes for stretch in stretches[:third]))
        late = self._between(sum(stretch.episodes for stretch in stretches[:-third]), len(self.returns))
        start = early if late.is_clearly_above(early) else self.start_below(late)
        if start and stretches[-1].mean > (start.mean + late.mean) / 2:
            return start, late
        return None

    @property
    def has_learned(self) -> bool:
        return self.rise() is not None

    @property
    def has_failed_to_learn(self) -> bool:
        """Whether it had the steps to learn, and did not. A policy that began trained may have had nothing to gain."""
        return bool(self.stretches()) and self.began_untrained and not (self.may_have_rivals or self.has_learned)


def _new_episodes(result: Metrics) -> tuple[list[float], list[int]]:
    """The returns and lengths of the episodes that ended in this iteration. A result also holds earlier ones."""
    histograms, count = result.get("hist_stats", {}), int(result.get("episodes_this_iter", 0))
    episodes = list(zip(histograms.get("episode_reward", ()), histograms.get("episode_lengths", ()), strict=False))
    new = [(as_number(total), length) for total, length in episodes[max(0, len(episodes) - count) :]]
    finite = [(total, length) for total, length in new if math.isfinite(total)]
    return [total for total, _ in finite], [length for _, length in finite]
