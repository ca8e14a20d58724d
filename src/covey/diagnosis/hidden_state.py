"""Whether history forecasts what follows a step better than the last observation and action do.

History also helps a forecast that is merely too weak for the env's dynamics. What tells the two apart is pairs of steps
that look alike: a weak forecast errs alike on both, whereas a hidden state makes them turn out differently.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.diagnosis.forecasts import Ridge, errors_after_table, errors_without_memory
from covey.diagnosis.history import History
from covey.diagnosis.neighbours import Pairs, alike_pairs
from covey.diagnosis.transcript import Transcript

Verdict = Literal["no", "unclear", "yes"]
VERDICTS: tuple[Verdict, ...] = ("no", "unclear", "yes")

FEWEST_ROWS, FEWEST_ROWS_FOR_NO = 100, 500
NEGLIGIBLE_ERROR, SMALL_ERROR = 1e-3, 0.03  # as shares of a target's variance
SURE, SUGGESTIVE = 4.0, 3.0  # standard errors, over held-out blocks
LEAST_GAIN, CLEAR_GAIN, LARGE_GAIN = 0.04, 0.1, 0.4
CLOSE = 0.1  # the distance within pairs that look alike, as a share of that between any two steps


@dataclass(frozen=True)
class HiddenState:
    verdict: Verdict
    gain: float = 0.0  # the share of the held-out error that history removes, for `target`
    lag: int = 0  # about how many past steps carry that gain
    target: str = ""  # such as "the reward"
    is_measured: bool = True  # false, with "unclear", for too few steps, and for large images and lists


@dataclass(frozen=True)
class _Finding:
    """The held-out errors of two forecasts of one target."""

    target: str
    column: int | None  # of the observation, if the target is its change
    without: Doubles
    with_history: Doubles
    lag: int
    is_from_far_back: bool  # the last two steps, which say most about the present, give little of the gain

    @property
    def error(self) -> float:
        return float(np.square(self.without).mean())

    @property
    def gain(self) -> float:
        return 1 - float(np.square(self.with_history).mean()) / max(self.error, 1e-30)

    def significance(self, history: History) -> float:
        """The gain in standard errors. Steps of one block are not independent, so each block counts once."""
        removed = np.bincount(history.blocks, np.square(self.without) - np.square(self.with_history))
        return float(removed.mean() / max(removed.std(ddof=1), 1e-30) * np.sqrt(len(removed)))

    def persistence(self, pairs: Pairs) -> float:
        """The share of the gain that is left where only the difference within each pair is forecast."""
        removed = np.square(self.without) - np.square(self.with_history)
        overall = removed[pairs.first].sum() + removed[pairs.second].sum()
        without, with_history = (one[pairs.first] - one[pairs.second] for one in (self.without, self.with_history))
        if overall <= 0:
            return 0.0
        return float((np.square(without).sum() - np.square(with_history).sum()) / overall)


def hidden_state(transcript: Transcript) -> HiddenState:
    if len(transcript) < FEWEST_ROWS or not transcript.is_complete:
        return HiddenState("unclear", is_measured=False)
    if transcript.lengths.max() == 1:
        return HiddenState("no")
    history = History(transcript)
    if not history.inputs.shape[1] or not history.ages.any():
        return HiddenState("unclear", is_measured=False)

    findings = _findings(history)
    open_findings = [finding for finding in findings if finding.error > NEGLIGIBLE_ERROR]
    gains = [one for one in open_findings if one.gain >= LEAST_GAIN and one.significance(history) >= SUGGESTIVE]
    found = HiddenState("no")
    if gains:
        pairs = alike_pairs(history.inputs, history.blocks, np.flatnonzero(history.ages))
        judged = [HiddenState(_verdict(one, history, pairs), one.gain, one.lag, one.target) for one in gains]
        found = max(judged, key=lambda state: (VERDICTS.index(state.verdict), state.gain))
    if found.verdict != "no":
        return found
    if len(history) < FEWEST_ROWS_FOR_NO and any(finding.error > SMALL_ERROR for finding in findings):
        return HiddenState("unclear", is_measured=False)
    return HiddenState("no")


def _verdict(finding: _Finding, history: History, pairs: Pairs) -> Verdict:
    persistence, is_sure = finding.persistence(pairs), finding.significance(history) >= SURE
    if persistence < 0.5:
        return "no"
    is_large = finding.error >= SMALL_ERROR and finding.gain >= LARGE_GAIN
    if pairs.distance > CLOSE:
        if is_large and is_sure and finding.is_from_far_back:
            return "yes"
        return "unclear" if is_large else "no"
    if is_sure and finding.error >= SMALL_ERROR and finding.gain >= CLEAR_GAIN and persistence >= 0.7:
        return "yes"
    if finding.error >= SMALL_ERROR or finding.gain >= LARGE_GAIN:
        return "unclear"
    return "no"


def _findings(history: History) -> list[_Finding]:
    outcomes, past, has_next = history.outcomes(), history.past_columns(), history.has_next
    findings: list[_Finding] = []
    if outcomes:
        everywhere = np.ones(len(history), bool)
        targets = [(name, None) for name in outcomes]
        findings += _linear_findings(history, past, np.column_stack(list(outcomes.values())), targets, everywhere)
        findings += [_table_finding(history, one) for one in list(findings) if one.error > NEGLIGIBLE_ERROR]
    if len(history.watched):
        changes = [(f"the change of {history.column_names[at]}", int(at)) for at in history.watched]
        findings += _linear_findings(history, past, history.next_changes(), changes, has_next)
    return findings


def _linear_findings(history, past, values, targets, rows: Array) -> list[_Finding]:
    """History enters linearly, after all that the present says of it has been taken off."""
    folds = history.folds[rows]
    errors = errors_without_memory(history.inputs[rows], np.hstack([values, *past])[rows], folds)
    without, news = errors[:, : len(targets)], errors[:, len(targets) :]
    lags = sorted({lag for lag in (1, 2, 3, 4, 6, 8, 12) if lag < len(past)} | {len(past)})
    penalties = [np.full(lag * past[0].shape[1], 1e-5) for lag in lags]
    by_lag = np.array(list(Ridge(news, folds).errors(without, penalties)))
    gains = 1 - np.square(by_lag).sum(axis=1) / np.square(without).sum(axis=0).clip(1e-30)
    findings = []
    for at, (name, column) in enumerate(targets):
        best = gains[:, at].max()
        enough = int(np.argmax(gains[:, at] >= best - 0.1 * abs(best)))
        full = np.zeros((2, len(history)))
        full[:, rows] = without[:, at], by_lag[enough, :, at]
        findings.append(_Finding(name, column, full[0], full[1], lags[enough], gains[:2, at].max() < best / 3))
    return findings


def _table_finding(history: History, linear: _Finding) -> _Finding:
    contexts, past = history.contexts(), history.past_codes()
    without, _ = errors_after_table(linear.without, contexts, history.present_codes(), history.folds)
    with_history, chosen = errors_after_table(without, contexts, [code for code, _ in past], history.folds)
    lag = max((past[index][1] for index in chosen), default=0)
    return _Finding(linear.target, None, without, with_history, lag, lag > 2)
