"""The median rule against its definition, and what judging one result costs."""

import math
import random
import statistics
import sys

import pytest

from covey.search.schedulers import median
from covey.search.schedulers.base import Action


@pytest.mark.parametrize("tick", [lambda rng: rng.choice([1, 1, 3]), lambda rng: rng.random()], ids=["steps", "time"])
def test_verdicts_are_those_of_the_definition(tick, monkeypatch):
    monkeypatch.setattr(median, "MOST_COMPARED", 12)
    judge = median.MedianStoppingRule("t", grace_period=0, hard_stop=False).judge(None, 0)
    rng, curves, verdicts = random.Random(0), [], set()
    for turn in range(900):
        if turn % 30 == 0:
            judge.add(len(curves))
            curves.append([])
        trial = rng.randrange(max(0, len(curves) - 15), len(curves))
        time = tick(rng) + (curves[trial][-1][0] if curves[trial] else 0)
        arrived = [curve for curve in curves[-12:] if curve and curve[-1][0] >= time]
        scores = [[score for at, score in curve if at <= time and math.isfinite(score)] for curve in arrived]
        means = [statistics.fmean(own) for own in scores if own]
        curves[trial].append((time, rng.choice([math.nan, *[trial % 7 + rng.randrange(3)] * 5])))
        best = max((score for _, score in curves[trial] if not math.isnan(score)), default=-math.inf)
        expected = Action.YIELD if len(means) >= 3 and best < statistics.median(means) else Action.GO
        judge.report(trial, *curves[trial][-1])
        assert judge.verdict(trial, time).action is expected
        verdicts.add(expected)
    assert verdicts == {Action.GO, Action.YIELD}


def test_judging_a_result_takes_no_more_calls_among_more_trials():
    def calls_after(trials):
        judge, calls = median.MedianStoppingRule("t", grace_period=0).judge(None, 0), []
        for trial in range(trials + 1):
            judge.add(trial)
            if trial == trials:
                sys.setprofile(lambda *event: calls.append(event))
            judge.report(trial, 1, trial)
        sys.setprofile(None)
        return len(calls)

    assert calls_after(1001) <= 1.2 * calls_after(11)
