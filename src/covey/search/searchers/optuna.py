"""Optuna as a searcher, through its ask-and-tell interface."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.nested import Config, Metrics, flatten
from covey.common.wording import brief, listed
from covey.search.paths import MISSING, label, leaves, value_at
from covey.search.searchers.base import ConcurrencyLimiter, Searcher, is_same, points, require_value, tell_of_surplus
from covey.search.searchers.earlier import Evaluated, is_data, usable_results
from covey.search.spaces import Choice, Computed, Normal, Range
from covey.search.variants import variables

if TYPE_CHECKING:
    import optuna

_PRIMITIVES = (str, int, float, bool, type(None))

DRY_RUNS = 12  # of a define-by-run space, to tell a constant from a value that follows its parameter
ONE_METRIC = "OptunaSearch takes one metric. Report a weighted sum of them, and search on that."


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Optuna's own log would break into the live table."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class OptunaSearch(Searcher):
    """TPE, or `sampler`, over the config's search spaces. `study` is the latest run's.

    `space` is for searching with Optuna's own means instead: a dict of its distributions, or a define-by-run function
    of the trial. `evaluated_rewards` are the known scores of `points_to_evaluate`, which then do not run.
    """

    study: "optuna.Study"
    stored_as = "optuna"
    _queued: list[Config]  # points that are yet to run, as Optuna's parameters
    _known: list[tuple[Config, float | None]]  # the parameters and scores of earlier results

    def __init__(
        self,
        space: Mapping[str, Any] | Callable[[Any], Config | None] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Sequence[Config] | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: Sequence[float] | None = None,
    ) -> None:
        if isinstance(metric, list | tuple) or isinstance(mode, list | tuple):
            raise ConfigError(ONE_METRIC)
        if storage is not None:
            raise ConfigError("OptunaSearch takes no storage: the experiment's journal keeps the study. Leave it out.")
        if sampler is not None and not hasattr(sampler, "sample_independent"):
            raise ConfigError(f"sampler must be one of Optuna's, such as RandomSampler(); got {brief(sampler)}.")
        if sampler is not None and seed is not None:
            raise ConfigError("seed is for the default sampler. With a sampler of your own, give the seed to that.")
        super().__init__(metric, mode)
        self._space, self._sampler, self._study_name, self._given_seed = space, sampler, study_name, seed
        self._points, self._rewards = points(points_to_evaluate), evaluated_rewards
        if evaluated_rewards is not None and len(evaluated_rewards) != len(self._points):
            raise ConfigError("evaluated_rewards needs one value for each of points_to_evaluate.")

    def arguments(self) -> dict[str, Any]:
        """What makes an equal searcher."""
        given: dict[str, Any] = {
            "space": self._space,
            "points_to_evaluate": self._points or None,
            "sampler": self._sampler,
        }
        given |= {"study_name": self._study_name, "seed": self._given_seed, "evaluated_rewards": self._rewards}
        return {name: value for name, value in given.items() if value is not None}

    def __str__(self) -> str:
        return f"Optuna's {'TPE' if self._sampler is None else type(self._sampler).__name__}"

    def set_search_properties(self, metric: str | None, mode: str | None, config: Config, **spec: Any) -> bool:
        import optuna

        self._goal = metric, mode
        self._seed = spec.get("seed", 0) if self._given_seed is None else self._given_seed
        self._check(config)
        self._open: dict[str, optuna.Trial] = {}
        self._asked, self._is_restored = len(self._known), bool(self._known)
        self._suggested: dict[str, Config] = {}
        self._evaluated = list(self._earlier)
        with quiet_optuna():
            direction: Any = "maximize" if mode == "max" else "minimize"
            self.study = optuna.create_study(direction=direction, sampler=self._sampler, study_name=self._study_name)
            for parameters, score in self._known:
                self._tell(self._ask(parameters), score)
            for at, point in enumerate(self._queued):
                if self._rewards is not None and self._is_untried(point):
                    self._tell(self._ask(point), self._rewards[at])
                    self._evaluated.append(Evaluated(self._points[at], self._rewards[at], point))
        self._queued = [point for point in self._queued if self._rewards is None and self._is_untried(point)]
        tell_of_surplus(len(self._queued), spec.get("num_samples", -1))
        return True

    def _check(self, config: Config) -> None:
        from optuna.distributions import BaseDistribution

        self._config = config
        searched = {label(path): domain for path, domain in variables(config) if not isinstance(domain, Computed)}
        self._constants: Config = {}
        self._distributions: dict[str, Any] = {}
        if self._space is not None and searched:
            raise ConfigError(
                f"OptunaSearch has its own space, but the config also searches {listed(searched)}. Use one of them."
            )
        if isinstance(self._space, Mapping):
            searched = {label(path): domain for path, domain in variables(dict(self._space))}
            others = {name: value for name, value in flatten(self._space).items() if name not in searched}
            self._distributions = {name: d for name, d in others.items() if isinstance(d, BaseDistribution)}
            self._constants = {name: value for name, value in others.items() if name not in self._distributions}
        self._domains = searched
        self._distributions |= {name: _distribution(name, domain) for name, domain in searched.items()}
        if not (self._distributions or callable(self._space)):
            raise ConfigError(
                "OptunaSearch has nothing to search. Put a space such as tune.uniform(0, 1) in the config."
            )
        self._queued = [self._parameters(point, is_point=True) for point in self._points]
        for point in self._queued:
            searched_names = self._check_defined(point) if callable(self._space) else self._distributions
            if self._rewards is not None and (missing := [name for name in searched_names if name not in point]):
                raise ConfigError(f"A point with a known reward must set all that varies. One lacks {listed(missing)}.")
        self._known = usable_results(self._earlier, self._terms_of)

    def _is_untried(self, point: Config) -> bool:
        return not any(is_same(point, {name: tried.get(name) for name in point}) for tried, _ in self._known)

    def _terms_of(self, point: Evaluated) -> Config:
        if callable(self._space):
            given = point.terms or flatten(point.values)
            try:
                names = self._dry_run(given)[0].params
            except ValueError as error:
                raise ConfigError(f"The search space fails on it: {error}") from error
            return self._check_defined(Evaluated(given, None).values_of(names))
        values = point.values_of(self._distributions)
        for name, domain in self._domains.items():
            position = (point.terms or {}).get(name)
            if _is_indexed(domain) and type(position) is int and position < len(domain.categories):
                option = domain.categories[position]
                if str(values[name]).endswith(f":{getattr(option, '__qualname__', '')}"):  # only its name was stored
                    values[name] = option
        return self._parameters(values, is_point=True)

    def _dry_run(self, fixed: Config, seed: int = 0) -> tuple["optuna.Trial", Config]:
        """A trial of the define-by-run space in a study of its own, and the config values that it gives."""
        import optuna

        assert callable(self._space)
        with quiet_optuna(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a value outside its range
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            study.enqueue_trial(fixed)
            trial = study.ask()
            returned = self._space(trial) or {}
        return trial, trial.params | flatten(returned)

    def _check_defined(self, point: Config) -> Config:
        """Refuse a point with a value that the define-by-run space would not use. Returns its parameters."""
        try:
            trial, values = self._dry_run(point)
        except ValueError as error:
            raise ConfigError(f"The search space fails on {brief(point)} of points_to_evaluate: {error}") from error
        for name, given in point.items():
            if name not in trial.params:
                actual = values.get(name, value_at(self._config, tuple(name.split("/"))))
                if actual is MISSING:
                    raise ConfigError(
                        f"points_to_evaluate sets {name}, but for that point the search space suggests only "
                        f"{listed(trial.params) or 'constants'}. Give a point in those terms."
                    )
                require_value(name, given, actual)
            elif not _contains(trial.distributions[name], given):
                raise ConfigError(f"points_to_evaluate has {name}={brief(given)}, which is outside its search space.")
            elif not is_same(given, values[name]) and self._is_constant(name, trial.params, values[name]):
                require_value(name, given, values[name])
        return dict(trial.params)

    def _is_constant(self, name: str, parameters: Config, value: Any) -> bool:
        """Whether the space returns `value` under a parameter's name, whatever that parameter is."""
        others = {other: fixed for other, fixed in parameters.items() if other != name}
        runs = [self._dry_run(others, seed) for seed in range(DRY_RUNS)]
        has_varied = any(trial.params.get(name) != parameters[name] for trial, _ in runs)
        return has_varied and all(is_same(values.get(name), value) for _, values in runs)

    def _parameters(self, given: Config, is_point: bool = False) -> Config:
        """Config values as Optuna's parameters."""
        if callable(self._space):
            return flatten(given)
        parameters = {}
        for path, value in leaves(self._config if self._space is None else self._space, given):
            name = label(path)
            domain, distribution = self._domains.get(name), self._distributions.get(name)
            if distribution is None:
                if is_point and not is_same(value, self._constants.get(name, value_at(self._config, path))):
                    raise ConfigError(f"points_to_evaluate sets {name}, but only {listed(self._distributions)} vary.")
                continue
            try:
                parameters[name] = domain.categories.index(value) if _is_indexed(domain) else value  # type: ignore[union-attr]
                is_inside = _contains(distribution, parameters[name])
            except ValueError:
                is_inside = False
            if is_point and not is_inside:
                raise ConfigError(f"points_to_evaluate has {name}={brief(value)}, which is outside its search space.")
            if is_point:
                require_value(name, value, _value(domain, parameters[name]))
        return parameters

    def _ask(self, fixed: Config | None) -> "optuna.Trial":
        if fixed:
            self.study.enqueue_trial(fixed)
        trial = self.study.ask(self._distributions)
        if callable(self._space):
            self._constants = self._space(trial) or {}
        return trial

    def suggest(self, trial_id: str) -> Config:
        import optuna

        with quiet_optuna():
            if self._sampler is None:
                # A stream for each suggestion, so that a resumed search suggests what an unbroken one would have.
                seed = int(np.random.SeedSequence(self._seed, spawn_key=(self._asked,)).generate_state(1)[0])
                self.study.sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True, seed=seed)
            elif self._is_restored:
                self._sampler.reseed_rng()  # or a seeded one would draw its first points again
            self._is_restored = False
            trial = self._open[trial_id] = self._ask(self._queued.pop(0) if self._queued else None)
        self._asked += 1
        return self._note_suggestion(trial_id, trial)

    def _note_suggestion(self, trial_id: str, trial: "optuna.Trial") -> Config:
        values = {name: _value(self._domains.get(name), value) for name, value in trial.params.items()}
        self._suggested[trial_id] = values | self._constants
        return values | self._constants

    def restore_suggestion(self, trial_id: str, suggestion: Config) -> bool:
        if callable(self._space) and not self._takes_back(suggestion):
            again = flatten(self.suggest(trial_id))
            stored = flatten(suggestion)  # which has only the names of classes and functions
            return all(is_same(value, stored.get(name)) for name, value in again.items() if is_data(value))
        del self._queued[:1]
        with quiet_optuna():
            self._open[trial_id] = self._ask(self._parameters(suggestion))
        self._note_suggestion(trial_id, self._open[trial_id])
        self._asked, self._is_restored = self._asked + 1, True
        return True

    def _takes_back(self, suggestion: Config) -> bool:
        """Not if the define-by-run space returns another value under a parameter's name. Then that one is not known."""
        values = flatten(suggestion)
        try:
            trial, again = self._dry_run(values)
        except (ValueError, TypeError):
            return False
        return all(
            is_same(again[name], values.get(name)) and _contains(distribution, values.get(name))
            for name, distribution in trial.distributions.items()
        )

    def on_trial_complete(self, trial_id: str, result: Metrics | None = None, error: bool = False) -> None:
        trial, score = self._open.pop(trial_id), result[str(self.metric)] if result else None
        self._evaluated = [*self._evaluated, Evaluated(self._suggested.pop(trial_id), score, dict(trial.params))]
        self._tell(trial, score)

    def _tell(self, trial: "optuna.Trial", score: float | None) -> None:
        from optuna.trial import TrialState

        # Samplers ignore a failed trial, and would try its region again. TPE counts a pruned one among the worst.
        outcome: Any = (None, TrialState.PRUNED) if score is None else (score, TrialState.COMPLETE)
        with quiet_optuna():
            try:
                self.study.tell(trial, *outcome)
            except RuntimeError as problem:
                if "Study.stop" not in str(problem):  # how an exhausted GridSampler speaks to Optuna's own loop
                    raise


def _contains(distribution: Any, value: Any) -> bool:
    try:
        return bool(distribution._contains(distribution.to_internal_repr(value)))
    except (ValueError, TypeError):
        return False


def _is_indexed(domain: Any) -> bool:
    return isinstance(domain, Choice) and not all(type(item) in _PRIMITIVES for item in domain.categories)


def _distribution(name: str, domain: Any) -> Any:
    from optuna import distributions

    if isinstance(domain, Choice):
        options = range(len(domain.categories)) if _is_indexed(domain) else domain.categories
        return distributions.CategoricalDistribution(list(options))
    if not isinstance(domain, Range):
        kind = (
            "randn" if isinstance(domain, Normal) else "sample_from" if isinstance(domain, Computed) else "grid_search"
        )
        raise ConfigError(f"Optuna cannot search {name}, which is a {kind}. Use uniform, loguniform or choice.")
    lower, upper = domain.nearest(domain.lower), domain.nearest(domain.upper)
    step = None if domain.is_log else domain.step  # Optuna has no steps on a log scale, so `_value` rounds
    if domain.is_integer:
        return distributions.IntDistribution(int(lower), int(upper), log=domain.is_log, step=int(step or 1))
    return distributions.FloatDistribution(lower, upper, log=domain.is_log, step=step)


def _value(domain: Any, parameter: Any) -> Any:
    if _is_indexed(domain):
        return domain.categories[parameter]
    return domain.nearest(parameter) if isinstance(domain, Range) else parameter


def suggested_value(trial: Any, name: str, domain: Range | Choice) -> Any:
    """For a define-by-run space that is made of covey's."""
    distribution = _distribution(name, domain)
    if isinstance(domain, Choice):
        return _value(domain, trial.suggest_categorical(name, distribution.choices))
    suggest = trial.suggest_int if domain.is_integer else trial.suggest_float
    return _value(domain, suggest(name, distribution.low, distribution.high, step=distribution.step, log=domain.is_log))


def TuneBOHB(
    space: Mapping[str, Any] | None = None,
    metric: str | None = None,
    mode: str | None = None,
    points_to_evaluate: Sequence[Config] | None = None,
    seed: int | None = None,
    max_concurrent: int = 0,
) -> OptunaSearch | ConcurrencyLimiter:
    """BOHB's model is a multivariate TPE, so this is Optuna's. Use it with HyperBandForBOHB."""
    searcher = OptunaSearch(space, metric, mode, points_to_evaluate, seed=seed)
    return ConcurrencyLimiter(searcher, max_concurrent) if max_concurrent else searcher
