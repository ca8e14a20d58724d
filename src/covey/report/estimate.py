"""What a log says that a policy would earn, in words and as a file in its run's folder."""

import dataclasses
import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from covey.common.wording import listed
from covey.report.confirmation import latest_confirmation
from covey.report.text import block_text, interval_text, table_lines
from covey.search.statistics import Estimate
from covey.store import files
from covey.store.experiment import StoredExperiment

FILE = "estimate.json"
BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
METHOD_NAMES = {
    "doubly_robust": "doubly robust",
    "fitted_q": "fitted Q evaluation",
    "importance_sampling": "weighted importance sampling",
}
ASSUMPTION = (
    "All that steered the logged actions, and all that matters later, is taken to be in the observation. No log can "
    "show that, so try the policy on a small share of decisions first."
)


@dataclass
class LogEstimate:
    """What a policy's greedy actions would earn, by a log of other actions. `str()` gives the verdict and the figures.

    Each figure has a `value`, and a `low` and a `high` end at 95%. Returns are not discounted.

    Attributes:
        checkpoint: The folder of the weights.
        episodes: How many of the log's it rests on.
        horizon: The steps in the longest of them.
        log_return: The mean return of those episodes as they were logged.
        returns: The policy's, by each method that applies. The one to trust most comes first.
        gains: Those returns, less the log's.
        coverage: The share of the policy's steps at which the log has tried its action.
        obstacle: Why the log cannot tell what the policy would earn. There are then no `returns`.
        left_out: Why each other method does not apply.
        unfinished: The share of the policy's episodes that would outlast the `horizon`, where that is no time limit.
        later_reward: Their mean reward at the last step that is counted.
    """

    title: str
    checkpoint: str
    episodes: int
    horizon: int
    log_return: Estimate | None
    returns: dict[str, Estimate]
    gains: dict[str, Estimate]
    coverage: float | None
    obstacle: str = ""
    left_out: dict[str, str] = field(default_factory=dict)
    unfinished: float = 0.0
    later_reward: float = 0.0
    remarks: list[tuple[str, str]] = field(default_factory=list)

    @property
    def policy_return(self) -> Estimate | None:
        """By the method to trust most. None where the log cannot tell."""
        return next(iter(self.returns.values()), None)

    @property
    def gain(self) -> Estimate | None:
        """That return, less the log's."""
        return next(iter(self.gains.values()), None)

    @property
    def _methods_disagree(self) -> bool:
        gains = self.gains.values()
        return bool(gains) and max(gain.low for gain in gains) > min(gain.high for gain in gains) + self._rounding

    @property
    def _rounding(self) -> float:
        return 1e-9 * max((abs(found.value) for found in self.returns.values()), default=0.0)

    @property
    def outcome(self) -> str:
        """How the policy compares with the log: "better", "worse" or "cannot tell"."""
        if self.gain is None or self._methods_disagree:
            return CANNOT_TELL
        # The steps that are not counted must not be able to turn the result round.
        if self.gain.low > self._rounding and self.later_reward >= 0:
            return BETTER
        if self.gain.high < -self._rounding and (self.later_reward < 0 or not self.unfinished):
            return WORSE
        return CANNOT_TELL

    @property
    def verdict(self) -> str:
        if not (self.policy_return and self.gain and self.log_return):
            return f"Cannot tell what it would earn: {self.obstacle}."
        opening = {
            BETTER: "It should do better than the log",
            WORSE: "It should do worse than the log",
            CANNOT_TELL: "Cannot tell whether it would do better than the log",
        }[self.outcome]
        text = (
            f"{opening}: its mean return is estimated at {interval_text(self.policy_return)}, against "
            f"{interval_text(self.log_return)}. The difference is {interval_text(self.gain, is_signed=True)}."
        )
        if self.unfinished:
            text += (
                f" That counts only {self.horizon:,} steps, since the log has no longer episode. About "
                f"{self.unfinished:.0%} of the policy's would go on, so its whole return may be far from this."
            )
        if self._methods_disagree:
            text += " The methods disagree, so the probabilities are wrong or the observation lacks something."
        return text

    def table(self) -> list[list[str]]:
        """With its headings."""
        rows = [["", "mean return", "difference"]]
        if self.log_return:
            rows.append(["the log", interval_text(self.log_return), ""])
        for method, found in self.returns.items():
            rows.append([METHOD_NAMES[method], interval_text(found), interval_text(self.gains[method], is_signed=True)])
        return rows

    def notes(self) -> list[tuple[str, str]]:
        """As (heading, text) lines."""
        lines = []
        if self.coverage is not None:
            # Rounded down, so that 100% means all of them.
            share = math.floor(100 * self.coverage + 1e-6)
            lines.append(("Covers", f"The log has tried the policy's action at {share}% of the policy's steps."))
        for reason in dict.fromkeys(self.left_out.values()):
            methods = [METHOD_NAMES[method] for method, why in self.left_out.items() if why == reason]
            lines.append(("Methods", f"It leaves out {listed(methods)}, since {reason}."))
        lines += [(heading, text) for heading, text in self.remarks]
        return [*lines, ("Assumes", ASSUMPTION)] if self.gains else lines

    def lines(self) -> list[tuple[str, str]]:
        return [("Verdict", self.verdict), *(table_lines(self.table()) if self.log_return else []), *self.notes()]

    def __str__(self) -> str:
        return block_text(self.title, self.lines())

    __repr__ = __str__

    def write(self, path: Path) -> None:
        """As JSON."""
        figures = dataclasses.asdict(self)
        content = {"format_version": files.FORMAT_VERSION, "time": time.time(), "outcome": self.outcome}
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as file:
            json.dump(content | {"estimate": figures}, file, indent=1)


def stored_estimate(stored: StoredExperiment) -> LogEstimate | None:
    """None if the run has trained on since, or a confirmation may have changed its winner."""
    path = stored.folder / FILE
    if not path.is_file():
        return None
    content = files.read_versioned(path)
    try:
        figures = content["estimate"]
        if content["time"] < stored.trained_at:
            return None
        if (confirmation := latest_confirmation(stored)) and content["time"] < confirmation.time:
            return None
        figures["log_return"] = figures["log_return"] and Estimate(**figures["log_return"])
        for name in ("returns", "gains"):
            figures[name] = {method: Estimate(**found) for method, found in figures[name].items()}
        return LogEstimate(**figures)
    except (KeyError, TypeError, AttributeError):
        raise files.DamagedError(f"{path} is damaged. Delete it, and estimate again.") from None
