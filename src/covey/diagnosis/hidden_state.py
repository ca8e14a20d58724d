"""Whether history forecasts what follows a step better than the last observation and action do.

History also helps a forecast that is merely too weak for the env's dynamics. What tells the two apart is pairs of steps
that look alike: a weak forecast errs alike on both, whereas a hidden state makes them turn out differently.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from covey.common.arrays import Array, Doubles
from covey.diagnosis.forecasts import Ridge, errors_after_table, errors_without_memory, interactions
from covey.diagnosis.history import History, Target
from covey.diagnosis.neighbours import Pairs, alike_pairs
from covey.diagnosis.transcript import Transcript

Verdict = Literal["no", "unclear", "yes"]

FEWEST_ROWS, FEWEST_ROWS_FOR_NO, FEWEST_ROWS_TO_DISMISS = 100, 500, 2000
NEGLIGIBLE_ERROR, SMALL_ERROR, LARGE_ERROR, UNEXPLAINED = 1e-3, 0.03, 0.15, 0.9  # as shares of a target's variance
SURE, SUGGESTIVE = 4.0, 3.0  # standard errors, over held-out blocks
LEAST_GAIN, CLEAR_GAIN, LARGE_GAIN, HUGE_GAIN = 0.04, 0.1, 0.4, 0.7
CLOSE = 0.5  # standard deviations of the inputs, within a pair of steps that look alike


@dataclass(frozen=True)
class HiddenState:
    verdict: Verdict
    gain: float = 0.0  # the share of the held-out error that history removes, for `target`
    lag: int = 0  # about how many past steps carry that gain
    target: str = ""  # such as "the reward"
    is_measured: bool = True  # false, with "unclear", for too few steps, and for large images and lists
    needs_actions: bool = False  # whether past observations alone give under half of the gain, as with a lead time


@dataclass(frozen=True, eq=False)
class _Finding:
    """The held-out errors of two forecasts of one target."""

    target: Target
    without: Doubles
    with_history: Doubles
    lag: int
    is_from_far_back: bool  # the last two steps, which say most about the present, give little of the gain
    needs_actions: bool = False

    @property
    def error(self) -> float:
        return float(np.square(self.without).mean())

    @property
    def gain(self) -> float:
        return 1 - float(np.square(self.with_history).mean()) / max(self.error, 1e-30)

    def significance(self, history: History) -> float:
        """The gain in standard errors. Steps of one block are not independent, so each block counts once."""
        without, with_history = (np.bincount(history.blocks, one**2) for one in (self.without, self.with_history))
        removed = (without - with_history) / (without + with_history + without.mean())  # so that no block dominates
        return float(removed.mean() / max(removed.std(ddof=1), 1e-30) * np.sqrt(len(removed)))

    def is_gain(self, history: History) -> bool:
        return self.error > NEGLIGIBLE_ERROR and self.gain >= LEAST_GAIN and self.significance(history) >= SUGGESTIVE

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
    verdicts = _verdicts(findings, history)
    if verdicts:
        best = max(verdicts, key=lambda finding: (verdicts[finding] == "yes", finding.gain))
        return HiddenState(verdicts[best], best.gain, best.lag, best.target.name, needs_actions=best.needs_actions)
    if len(history) < FEWEST_ROWS_FOR_NO and any(finding.error > SMALL_ERROR for finding in findings):
        return HiddenState("unclear", is_measured=False)
    return HiddenState("no")


def _verdicts(findings: list[_Finding], history: History) -> dict[_Finding, Verdict]:
    """Of the findings that speak for a hidden state."""
    gains = [finding for finding in findings if finding.is_gain(history)]
    if not gains:
        return {}
    pairs = alike_pairs(history.inputs, history.blocks, np.flatnonzero(history.ages))
    verdicts = {finding: _verdict(finding, history, pairs) for finding in gains}
    verdicts = {finding: verdict for finding, verdict in verdicts.items() if verdict != "no"}

    # History may forecast a part of the observation that is of no consequence.
    columns = [finding.target.column for finding in verdicts if finding.target.column is not None]
    if not columns or _follow_actions(columns, history) or _bear_on_the_rest(columns, history):
        return verdicts
    of_outcomes = {finding: verdict for finding, verdict in verdicts.items() if finding.target.column is None}
    is_explained = any(finding.error < UNEXPLAINED for finding in findings if finding.target.column is None)
    if is_explained and len(history) >= FEWEST_ROWS_TO_DISMISS:
        return of_outcomes
    doubtful: dict[_Finding, Verdict] = dict.fromkeys(verdicts, "unclear")
    return doubtful | of_outcomes


def _follow_actions(columns: list[int], history: History) -> bool:
    """Whether recent actions move any of these columns of the observation."""
    targets = [target for target in history.changes() + history.accelerations() if target.column in columns]
    values, actions = np.column_stack([target.values for target in targets]), history.recent_actions()
    (errors,) = Ridge(actions, history.folds).errors(values, [np.full(actions.shape[1], 0.01)])
    findings = [_Finding(target, target.values, errors[:, at], 0, False) for at, target in enumerate(targets)]
    return any(finding.gain > 0 and finding.significance(history) >= SUGGESTIVE for finding in findings)


def _bear_on_the_rest(columns: list[int], history: History) -> bool:
    """False if these columns add nothing to forecasts of the reward, the end or the other columns."""
    outcomes = history.outcomes()
    changes = [target for target in history.changes() if target.column not in columns]
    if not outcomes or not changes:  # there is nothing to judge them by, or nothing else to go by
        return True
    suspects, others = history.inputs[:, columns], np.delete(history.inputs, columns, axis=1)
    features = interactions(suspects, others)
    for targets, rows in (outcomes, np.ones(len(history), bool)), (changes, history.has_next):
        values, folds = np.column_stack([target.values for target in targets]), history.folds[rows]
        without, with_suspects = np.zeros_like(values), np.zeros_like(values)
        without[rows] = errors_without_memory(others[rows], values[rows], folds)
        (with_suspects[rows],) = Ridge(features[rows], folds).errors(without[rows], [np.full(features.shape[1], 0.01)])
        for at, target in enumerate(targets):
            finding = _Finding(target, without[:, at], with_suspects[:, at], 0, False)
            if finding.error > NEGLIGIBLE_ERROR and finding.gain > 0 and finding.significance(history) >= SUGGESTIVE:
                return True
    return False


def _verdict(finding: _Finding, history: History, pairs: Pairs) -> Verdict:
    persistence, is_sure = finding.persistence(pairs), finding.significance(history) >= SURE
    if persistence < 0.5:
        return "no"
    if pairs.distance > CLOSE:  # the pairs prove little, so only a gain that no weak forecast explains counts
        if finding.error < LARGE_ERROR or finding.gain < LARGE_GAIN:
            return "no"
        if finding.is_from_far_back and is_sure and finding.gain >= HUGE_GAIN:
            return "yes"
        return "unclear" if finding.is_from_far_back or finding.gain >= HUGE_GAIN else "no"
    if is_sure and finding.error >= SMALL_ERROR and finding.gain >= CLEAR_GAIN and persistence >= 0.7:
        return "yes"
    if finding.error >= SMALL_ERROR or finding.gain >= LARGE_GAIN:
        return "unclear"
    return "no"


def _findings(history: History) -> list[_Finding]:
    """For each target a linear one, and then one from tables for the reward and the end."""
    outcomes = _linear_findings(history, history.outcomes(), np.ones(len(history), bool))
    changes = _linear_findings(history, history.changes(), history.has_next)
    tables = [_table_finding(history, finding) for finding in outcomes if finding.error > NEGLIGIBLE_ERROR]
    return outcomes + changes + tables


def _linear_findings(history: History, targets: list[Target], rows: Array) -> list[_Finding]:
    """History enters linearly, after all that the present says of it has been taken off."""
    if not targets:
        return []
    folds, past = history.folds[rows], history.past_columns
    values = np.column_stack([*(target.values for target in targets), *past])
    errors = errors_without_memory(history.inputs[rows], values[rows], folds)
    without, news = errors[:, : len(targets)], errors[:, len(targets) :]

    lags = sorted({lag for lag in (1, 2, 3, 4, 5, 6, 8, 12) if lag < len(past)} | {len(past)})
    penalties = [np.full(lag * past[0].shape[1], 1e-5) for lag in lags]
    penalties.append(np.tile(np.where(history.is_past_action, 1e9, 1e-5), len(past)))  # which leaves actions out
    by_lag = np.array(list(Ridge(news, folds).errors(without, penalties)))
    gains = 1 - np.square(by_lag).sum(axis=1) / np.square(without).sum(axis=0).clip(1e-30)
    gains, from_observations = gains[:-1], gains[-1]
    findings = []
    for at, target in enumerate(targets):
        best = gains[:, at].max()
        enough = int(np.argmax(gains[:, at] >= best - 0.1 * abs(best)))
        both = np.zeros((2, len(history)))
        both[:, rows] = without[:, at], by_lag[enough, :, at]
        is_from_far_back, needs_actions = gains[:2, at].max() < best / 3, bool(from_observations[at] < best / 2)
        findings.append(_Finding(target, both[0], both[1], lags[enough], is_from_far_back, needs_actions))
    return findings


def _table_finding(history: History, linear: _Finding) -> _Finding:
    """Tables find rules such as "pay if the action repeats the first card". The present gets its turn first."""
    contexts, past = history.contexts, history.past_codes
    without, _ = errors_after_table(linear.without, contexts, history.present_codes, history.folds)
    with_history, chosen = errors_after_table(without, contexts, [code for code, _ in past], history.folds)
    lag = max((past[index][1] for index in chosen), default=0)
    return _Finding(linear.target, without, with_history, lag, lag > 2)
