"""The one line of progress, and the end of the last round."""

import math
import sys
import time
from collections.abc import Sequence

from covey.autotune.leaders import best_checkpoint
from covey.autotune.steering import Steering, in_the_running
from covey.common.nested import Metrics
from covey.common.notices import Notice
from covey.experiment.events import Subscriber
from covey.experiment.run import ExperimentRun
from covey.report.html.page import load_charts
from covey.report.screen import PlainScreen
from covey.report.text import printable, value_text
from covey.search.ranking import require_mode
from covey.store.records import Status, TrialRecord

LINES_IN_A_LOG, REDRAW_SECONDS, UNTIMED_PAUSE_SECONDS = 4, 0.5, 60.0
REASON = "its budget"


class Watcher(Subscriber):
    def __init__(self, steering: Steering, screen: PlainScreen, verbose: int, label: str, mark: str) -> None:
        self._steering, self._screen, self._verbose, self._label, self._mark = steering, screen, verbose, label, mark
        self._said: set[str] = set()

    def on_start(self, runs: Sequence[ExperimentRun]) -> None:
        (self._run,), seconds = runs, self._steering.pacing.seconds_left
        self._pause = max(5, seconds / (LINES_IN_A_LOG + 0.5)) if math.isfinite(seconds) else UNTIMED_PAUSE_SECONDS
        if self._screen.redraws:
            self._pause = REDRAW_SECONDS
        self._next_line = time.monotonic() + self._pause
        self._steering.note_time(self._run.store.folder)
        for notice in self._run.plan.notices:
            self.on_notice(notice, None)

    def on_notice(self, notice: Notice, trial: TrialRecord | None) -> None:
        if notice.key not in self._said:
            self._said.add(notice.key)
            if self._verbose:
                self._screen.say(f"Note: {notice.text}")
            else:
                print(printable(f"covey: {notice.text}"), file=sys.stderr)

    def on_result(self, trial: TrialRecord, result: Metrics) -> None:
        run, steering = self._run, self._steering
        live = in_the_running(run.store)
        if trial.iteration % steering.course.interval or any(own.iteration != trial.iteration for own in live):
            return
        steering.pacing.review(list(run.store.trials.values()), trial)
        if steering.pacing.is_used_up(len(live)):
            run.stop(REASON, Status.TERMINATED)

    def on_trial_end(self, trial: TrialRecord) -> None:
        if trial.failure:
            self.on_notice(Notice(f"A trial failed. {trial.failure.headline}"), trial)

    def on_tick(self) -> None:
        if self._run.running:
            load_charts()
        if self._steering.pacing.is_overdue and not self._run.halt and best_checkpoint(self._run.store.trials.values()):
            self.on_notice(Notice("The last round ran into the time that the verdict needs, and was given up."), None)
            self._run.stop(REASON, Status.TERMINATED, is_urgent=True)
        if self._verbose < 2 or time.monotonic() < self._next_line or self._run.halt:
            return
        run, self._next_line = self._run, time.monotonic() + self._pause
        steps = max((trial.latest.get("timesteps_total", 0) for trial in run.store.trials.values()), default=0)
        text = f"  {self._steering.pacing.left_text} left, "
        text += f"{steps:,} steps trained" if steps else "in the first round"
        if (best := best_checkpoint(run.store.trials.values())) and run.spec.ranking:
            score = require_mode(run.spec.ranking[1]) * best.score
            text += f", best {self._label} {value_text(score)}{self._mark}"
        self._screen.show_line(text)

    def on_end(self) -> None:
        self._screen.close()
