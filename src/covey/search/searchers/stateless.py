"""What searchers share whose library is asked afresh, with all that has been tried, for each suggestion."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics, flatten
from covey.common.wording import listed
from covey.search.paths import MISSING, label, leaves, value_at
from covey.search.searchers.base import Searcher, is_same, points, require_value, tell_of_surplus
from covey.search.searchers.earlier import Evaluated, is_data, usable_results
from covey.search.spaces import Computed, is_grid
from covey.search.variants import variables


class StatelessSearcher(Searcher):
    """A suggestion depends only on the seed and on what came before, so a resumed search repeats exactly."""

    _names: list[str]  # the slash paths of what varies

    def __init__(
        self,
        library: tuple[str, str],
        space: Mapping[str, Any] | None,
        metric: str | None,
        mode: str | None,
        points_to_evaluate: Sequence[Config] | None,
        seed: int | None,
    ) -> None:
        """`library` is the module's name and the package's."""
        if not importlib.util.find_spec(library[0]):
            raise ConfigError(f"{type(self).__name__} needs {library[1]}. Run: pip install {library[1]}")
        super().__init__(metric, mode)
        self._space, self._points, self._given_seed = space, points(points_to_evaluate), seed
        self.arguments: dict[str, Any] = {
            "space": space,
            "metric": metric,
            "mode": mode,
            "points_to_evaluate": points_to_evaluate,
        }

    def _check(self, config: Config) -> None:
        searched = {label(path): domain for path, domain in variables(config) if not isinstance(domain, Computed)}
        if self._space is not None and searched:
            raise ConfigError(f"{self} has its own space, but the config also searches {listed(searched)}. Use one.")
        if self._space is not None:
            searched = {label(path): domain for path, domain in variables(dict(self._space))}
        if any(map(is_grid, searched.values())) or not (searched or self._space):
            raise ConfigError(f"{self} needs spaces such as tune.uniform(0, 1) in the config, and no grid_search.")
        self._take_space(searched)
        self._queued = [self._checked(point, config) for point in self._points]
        self._known = usable_results(self._earlier, lambda point: self._terms_of(point, config))
        tried = [terms for terms, _ in self._known]
        self._queued = [point for point in self._queued if not any(is_same(point, terms) for terms in tried)]

    def _terms_of(self, point: Evaluated, config: Config) -> Config:
        values = point.values_of(self._names)
        try:
            return self._checked(values, config)
        except ConfigError:
            if point.terms is None or not self._decodes_to(point.terms, values):
                raise
        return point.terms

    def _decodes_to(self, terms: Config, values: Config) -> bool:
        try:
            decoded = self._decode(terms)
            pairs = [(flatten({"": decoded[name]}), flatten({"": value})) for name, value in values.items()]
            return all(is_same(new[key], old[key]) for new, old in pairs for key in new if is_data(new[key]))
        except (LookupError, TypeError):
            return False

    def _checked(self, point: Config, config: Config) -> Config:
        """The point in the library's terms, if its trial will get just the values that it gives."""
        given = dict(leaves(config if self._space is None else dict(self._space), point))
        encoded = self._encode({label(path): value for path, value in given.items()})
        suggested = self._decode(encoded)
        suggested |= flatten(suggested)
        for path, value in given.items():
            actual = suggested.get(label(path), value_at(config, path))
            if actual is MISSING:
                raise ConfigError(f"points_to_evaluate sets {label(path)}, which is not in the search space.")
            require_value(label(path), value, actual)
        return encoded

    def set_search_properties(self, metric: str | None, mode: str | None, config: Config, **spec: Any) -> bool:
        self._goal, self._seed = (metric, mode), spec.get("seed", 0) if self._given_seed is None else self._given_seed
        self._check(config)
        tell_of_surplus(len(self._queued), spec.get("num_samples", -1))
        self._tried: dict[str, Config] = {}  # in the library's terms, by trial id
        self._scores: dict[str, float | None] = {}  # higher is better, and None is a failure
        for number, (terms, score) in enumerate(self._known):
            self._tried[f"earlier {number}"] = terms
            self._scores[f"earlier {number}"] = self._signed(score)
        self._evaluated = list(self._earlier)
        return True

    def _signed(self, score: float | None) -> float | None:
        if score is None or self.mode == "max":
            return score
        return -score

    def suggest(self, trial_id: str) -> Config:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(len(self._tried),)))
        point = self._queued.pop(0) if self._queued else self._propose(rng)
        self._tried[trial_id] = point
        return self._decode(point)

    def on_trial_complete(self, trial_id: str, result: Metrics | None = None, error: bool = False) -> None:
        score, terms = result[str(self.metric)] if result else None, self._tried[trial_id]
        self._scores[trial_id] = self._signed(score)
        self._evaluated = [*self._evaluated, Evaluated(self._decode(terms), score, terms)]

    def _require_whole(self, point: Config, names: Any) -> None:
        if set(names) - point.keys():
            raise ConfigError(f"Each of points_to_evaluate must set {listed(names)}; one sets {listed(point)}.")

    def _take_space(self, domains: dict[str, Any]) -> None:
        """`domains` are covey's. There are none if `space` is written in the library's own terms. Sets `_names`."""
        raise NotImplementedError

    def _encode(self, point: Config) -> Config:
        raise NotImplementedError

    def _decode(self, point: Config) -> Config:
        raise NotImplementedError

    def _propose(self, rng: np.random.Generator) -> Config:
        raise NotImplementedError
