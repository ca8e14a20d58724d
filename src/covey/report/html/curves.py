"""Learning curves, read from trials' results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.common.arrays import Doubles
from covey.common.nested import as_number, flatten
from covey.store.records import TrialRecord

MOST_POINTS = 150
CLOCKS = ("timesteps_total", "training_iteration")


@dataclass(frozen=True)
class Curves:
    metric: str
    clock: str
    points: dict[TrialRecord, Doubles]  # two rows: the clock and the metric

    def band(self, trials: Sequence[TrialRecord]) -> Doubles | None:
        """Four rows: the clock, and the mean, least and greatest of the trials that have got that far."""
        if not (own := [self.points[trial] for trial in trials if trial in self.points]):
            return None
        times = _thinned(np.unique(np.concatenate([curve[0] for curve in own]))[None])[0]
        rows = np.array([np.interp(times, curve[0], curve[1], left=math.nan, right=math.nan) for curve in own])
        return np.array([times, np.nanmean(rows, 0), np.nanmin(rows, 0), np.nanmax(rows, 0)])


def _thinned(points: Doubles) -> Doubles:
    return points[:, np.unique(np.linspace(0, points.shape[1] - 1, MOST_POINTS).round().astype(int))]


def read_family(trial: TrialRecord, prefix: str, suffix: str = "") -> dict[str, Doubles]:
    """One trial's curves of all the keys between a prefix and a suffix, by the rest of their names."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for result in trial.history():
        flat = flatten(result, skip="config")
        for key, value in flat.items():
            if key.startswith(prefix) and key.endswith(suffix) and math.isfinite(number := as_number(value)):
                name = key.removeprefix(prefix).removesuffix(suffix)
                curves.setdefault(name, []).append((as_number(flat.get(CLOCKS[0])), number))
    return {name: _thinned(np.array(points).T) for name, points in curves.items()}


def read_curves(trials: Sequence[TrialRecord], candidates: Sequence[str]) -> Curves | None:
    """Of the first candidate that any trial reported more than once, or else of the first that was reported at all."""
    tables = {}
    for trial in trials:
        trial.forget_results(has_none=True)  # this one pass over its file also gives its latest values
        rows = []
        for result in trial.history():
            trial.note(result, flat := flatten(result, skip="config"))
            rows.append([as_number(flat.get(key)) for key in (*CLOCKS, *candidates)])
        if rows:
            tables[trial] = np.array(rows).T
    clock = 0 if all(np.isfinite(table[0]).all() for table in tables.values()) else 1
    found = []
    for row, metric in enumerate(candidates, len(CLOCKS)):
        known = {trial: table[[clock, row]][:, np.isfinite(table[row])] for trial, table in tables.items()}
        if points := {trial: _thinned(curve) for trial, curve in known.items() if curve.size}:
            found.append(Curves(metric, CLOCKS[clock], points))
    return max(found, key=lambda curves: any(p.shape[1] > 1 for p in curves.points.values()), default=None)
