"""The bayesian-optimization package's Gaussian process as a searcher."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.arguments import without_effect
from covey.common.errors import ConfigError
from covey.common.nested import Config, as_number, flatten
from covey.common.notices import notify
from covey.common.wording import brief
from covey.search.searchers.stateless import StatelessSearcher
from covey.search.spaces import Range

INERT_ARGUMENTS = {
    "verbose": "covey prints the trials",
    **dict.fromkeys(("patience", "skip_duplicate"), "running trials steer the search elsewhere, and all samples run"),
}


class BayesOptSearch(StatelessSearcher):
    """Over the config's ranges, or over a `space` of (low, high) pairs. A log range is searched on its own scale."""

    stored_as = "bayesopt"

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Config] | None = None,
        utility_kwargs: Mapping[str, Any] | None = None,
        random_state: int = 42,
        random_search_steps: int = 10,
        **others: Any,
    ) -> None:
        for text in without_effect(
            "BayesOptSearch", others, INERT_ARGUMENTS, ("utility_kwargs", "random_search_steps")
        ):
            notify(text)
        super().__init__(("bayes_opt", "bayesian-optimization"), space, metric, mode, points_to_evaluate, random_state)
        self._utility = {"kind": "ucb", "kappa": 2.576, "xi": 0.0} | dict(utility_kwargs or {})
        if self._utility["kind"] not in ("ucb", "ei", "poi"):
            raise ConfigError(f"utility_kwargs' kind must be 'ucb', 'ei' or 'poi'; got {self._utility['kind']!r}.")
        self._random_steps = random_search_steps
        self.arguments |= {"utility_kwargs": self._utility, "random_state": random_state}
        self.arguments |= {"random_search_steps": random_search_steps}

    def _take_space(self, domains: dict[str, Any]) -> None:
        import bayes_opt

        if not hasattr(bayes_opt, "acquisition"):
            raise ConfigError("BayesOptSearch needs a newer library. Run: pip install 'bayesian-optimization>=3'")
        own = flatten(self._space or {})
        pairs = {name: Range(*bounds) for name, bounds in own.items() if isinstance(bounds, tuple | list)}
        self._ranges: dict[str, Range] = domains | pairs
        self._names = list(self._ranges)
        self._constants = {name: value for name, value in own.items() if name not in self._ranges}
        for name, domain in self._ranges.items():
            if not isinstance(domain, Range):
                raise ConfigError(f"BayesOptSearch searches ranges, and {name} is {brief(domain)}. Use OptunaSearch.")

    def _encode(self, point: Config) -> Config:
        """From 0 to 1, since the process has one length scale."""
        self._require_whole(point, self._ranges)
        for name, domain in self._ranges.items():
            if not domain.lower <= as_number(point[name]) <= domain.upper:
                raise ConfigError(f"points_to_evaluate has {name}={brief(point[name])}, which is outside its range.")
        return {name: _share(self._ranges[name], point[name]) for name in self._ranges}

    def _decode(self, point: Config) -> Config:
        return {name: _value(self._ranges[name], share) for name, share in point.items()} | self._constants

    def _propose(self, rng: np.random.Generator) -> Config:
        import bayes_opt

        known = [score for score in self._scores.values() if score is not None]
        if len(self._tried) < self._random_steps or len(known) < 2:
            return {name: rng.random() for name in self._ranges}
        kinds, utility = bayes_opt.acquisition, self._utility
        improvement = kinds.ExpectedImprovement if utility["kind"] == "ei" else kinds.ProbabilityOfImprovement
        optimizer = bayes_opt.BayesianOptimization(
            None,
            dict.fromkeys(self._ranges, (0, 1)),
            kinds.UpperConfidenceBound(utility["kappa"]) if utility["kind"] == "ucb" else improvement(utility["xi"]),
            random_state=int(rng.integers(2**31)),
            verbose=0,
        )
        # A running trial is taken to be average, and a failed one to be the worst.
        scores = {
            tuple(point.values()): self._scores.get(key, statistics.fmean(known)) for key, point in self._tried.items()
        }
        for shares, score in scores.items():
            optimizer.register(dict(zip(self._ranges, shares, strict=True)), min(known) if score is None else score)
        suggestion = optimizer.suggest()
        return {name: float(suggestion[name]) for name in self._ranges}


def _share(domain: Range, value: float) -> float:
    low, high, at = (math.log(x) if domain.is_log else x for x in (domain.lower, domain.upper, value))
    return (at - low) / (high - low) if high > low else 0.0


def _value(domain: Range, share: float) -> float:
    low, high = domain.lower, domain.upper
    return domain.nearest(float(f"{low * (high / low) ** share if domain.is_log else low + share * (high - low):.12g}"))
