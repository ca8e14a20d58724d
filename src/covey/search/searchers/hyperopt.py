"""Hyperopt's TPE as a searcher."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Config, flatten
from covey.common.wording import brief
from covey.search.searchers.stateless import StatelessSearcher
from covey.search.spaces import Choice, Normal, Range


class HyperOptSearch(StatelessSearcher):
    """Over the config's search spaces, or over a `space` of `hyperopt.hp` expressions."""

    stored_as = "hyperopt"

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Config] | None = None,
        n_initial_points: int = 20,
        random_state_seed: int | None = None,
        gamma: float = 0.25,
    ) -> None:
        super().__init__(("hyperopt", "hyperopt"), space, metric, mode, points_to_evaluate, random_state_seed)
        self._options = {"n_startup_jobs": n_initial_points, "gamma": gamma}
        self.arguments |= {"n_initial_points": n_initial_points, "random_state_seed": random_state_seed, "gamma": gamma}

    def _take_space(self, domains: dict[str, Any]) -> None:
        import hyperopt

        self._domains, own = domains, flatten(self._space or {})
        self._expressions = own | {name: _expression(name, domain) for name, domain in domains.items()}
        self._domain = hyperopt.Domain(lambda point: None, self._expressions)
        self._names = [name for name, node in self._expressions.items() if _labels(node)]

    def _encode(self, point: Config) -> Config:
        """By Hyperopt's labels, with a choice as its position."""
        encoded: Config = {}
        for name, value in point.items():
            node = self._expressions.get(name)
            labels = _labels(node)
            if len(labels) > 1:
                raise ConfigError(f"points_to_evaluate cannot set {name}, which is a nested choice. Leave it out.")
            if labels and node.name == "switch":  # type: ignore[union-attr]
                options = getattr(self._domains.get(name), "categories", None) or _options(node)
                if value not in options:
                    raise ConfigError(f"points_to_evaluate has {name}={brief(value)}, which is not among its choices.")
                value = options.index(value)
            encoded |= dict.fromkeys(labels, value)
        self._require_whole(encoded, self._domain.params)
        return encoded

    def _decode(self, point: Config) -> Config:
        import hyperopt

        values: Config = hyperopt.space_eval(self._expressions, point)
        for name, domain in self._domains.items():
            if isinstance(domain, Choice | Range):
                value = values[name]
                values[name] = domain.categories[value] if isinstance(domain, Choice) else domain.nearest(value)
        return {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}

    def _propose(self, rng: np.random.Generator) -> Config:
        import hyperopt

        logging.getLogger("hyperopt").setLevel(logging.WARNING)
        trials = hyperopt.Trials()
        for number, (trial_id, point) in enumerate(self._tried.items()):
            values = {label: [point[label]] if label in point else [] for label in self._domain.params}
            misc = {
                "tid": number,
                "cmd": None,
                "idxs": {k: [number] * len(v) for k, v in values.items()},
                "vals": values,
            }
            score = self._scores.get(trial_id)  # one that has failed or is still running counts among the worst
            result = {"status": hyperopt.STATUS_OK, "loss": math.inf if score is None else -score}
            (document,) = trials.new_trial_docs([number], [None], [result], [misc])
            trials.insert_trial_doc(document | {"state": hyperopt.JOB_STATE_DONE})
        trials.refresh()
        seed = int(rng.integers(2**31))
        (new,) = hyperopt.tpe.suggest([len(self._tried)], self._domain, trials, seed, **self._options)
        return {label: values[0] for label, values in new["misc"]["vals"].items() if len(values)}


def _labels(expression: Any) -> list[str]:
    from hyperopt import pyll

    return [node.pos_args[0].obj for node in pyll.dfs(pyll.as_apply(expression)) if node.name == "hyperopt_param"]


def _options(switch: Any) -> list[Any]:
    from hyperopt import pyll

    return [pyll.rec_eval(option) for option in switch.pos_args[1:]]


def _expression(name: str, domain: Any) -> Any:
    from hyperopt import hp

    if isinstance(domain, Choice):
        return hp.choice(name, range(len(domain.categories)))
    if isinstance(domain, Normal):
        return (
            hp.qnormal(name, domain.mean, domain.sd, domain.step)
            if domain.step
            else hp.normal(name, domain.mean, domain.sd)
        )
    if domain.is_log:
        return hp.loguniform(name, math.log(domain.lower), math.log(domain.upper))
    margin = (domain.step or 0) / 2  # so that rounding gives the ends their share
    return hp.uniform(name, domain.nearest(domain.lower) - margin, domain.nearest(domain.upper) + margin)
