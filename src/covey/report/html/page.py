"""From a stored experiment, finished or not, to its report."""

import base64
import collections
import hashlib
import importlib.resources
import logging
import math
import re
import time
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from covey.common.nested import as_number, flatten
from covey.common.wording import counted, duration, listed
from covey.diagnosis.causes import joined
from covey.experiment.progress import ADDED_KEYS
from covey.experiment.standings import Standing, last_value, standings
from covey.report import summary
from covey.report.confirmation import (
    FOLDER,
    OUTDATED,
    CheckpointConfirmation,
    Confirmation,
    latest_confirmation,
    latest_evaluation,
)
from covey.report.constraints import constraint_sentences
from covey.report.episodes import crash_lines, episode_remarks
from covey.report.estimate import stored_estimate
from covey.report.evaluation import label_of
from covey.report.html.behaviour import behaviour_section
from covey.report.html.curves import Curves, read_curves, read_family
from covey.report.html.effects import LEAST_FOR_IMPORTANCE, effects_on
from covey.report.html.timeline import turns_of
from covey.report.symptoms import stored_diagnosis
from covey.report.text import interval_text, key_label, parameters_text, printable, shortened, value_text
from covey.search.constraints import constraints_of
from covey.store import files, values
from covey.store.experiment import StoredExperiment
from covey.store.records import Status, TrialRecord

NAME = "report.html"
MOST_ROWS, MOST_PARAMETERS, MOST_CURVES_IN_COLOUR, MOST_ERRORS, MOST_EXPLOITS = 2000, 24, 5, 20, 200
MOST_KPIS = 12
_KPI = re.compile("(evaluation/)?custom_metrics/.*_mean")
_FAMILIES = (  # a title, an axis's label, and what lies before and after each curve's name in its key
    ("Games won against fixed opponents", "share of games", "self_play/against/", "/win_rate"),
    ("Games lost against fixed opponents", "share of games", "self_play/against/", "/loss_rate"),
    ("Returns by policy", "mean return of one agent", "policy_reward_mean/", ""),
    ("Returns by agent", "mean return", "env_runners/agent_episode_returns_mean/", ""),
)
_STATE_COLOURS = {
    "finished": "#0b63c5",
    "stopped early": "#b4bcc6",
    "running": "#1a8f5c",
    "failed": "#c2364b",
    "unfinished": "#d9730d",
}


def load_charts() -> ModuleType:
    """This takes most of the time of a first report, so a caller may do it while it has to wait anyway."""
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    return importlib.import_module("covey.report.html.charts")


def write_report(stored: StoredExperiment, path: Path | None = None) -> Path:
    import jinja2

    charts = load_charts()
    here = importlib.resources.files(__package__)
    template, style, script = (here.joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", "page.js"))
    with charts.styled():
        content = _Content(stored, charts).sections()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(template).render(style=style, script=script, script_digest=digest, **content)
    path = path or stored.folder / NAME
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as file:
        file.write(printable(page))
    return path


def _cell(value: Any) -> dict[str, Any]:
    number = as_number(value)
    return {"text": shortened(value_text(value), 48), "number": repr(number) if math.isfinite(number) else None}


class _Content:
    def __init__(self, stored: StoredExperiment, charts: Any) -> None:
        self._stored, self._charts, settings = stored, charts, stored.settings
        self._trials = sorted(stored.trials.values(), key=lambda trial: trial.number)
        ranking: tuple[str | None, str] = settings["ranking"] or (None, "max")
        self._metric, self._mode = ranking
        others = [(settings.get("scheduler") or {}).get("metric"), "episode_reward_mean"]
        self._candidates = list(dict.fromkeys(filter(None, [self._metric or self._first_metric(), *others])))
        self._curves = read_curves(self._trials, self._candidates)
        rules = self._constraints = constraints_of(settings.get("constraints"), self._metric)
        self._order: list[Standing] = []
        if self._metric:
            score_of = last_value(self._metric)
            self._order = standings(self._trials, score_of, self._mode, constraints=rules, metric=self._metric)
        found = latest_confirmation(stored)
        self._of_auto = found if isinstance(found, CheckpointConfirmation) else None
        self._confirmation = None if self._of_auto else found
        self._kpis = list(dict.fromkeys(key for trial in self._trials for key in trial.latest if _KPI.fullmatch(key)))

    def _first_metric(self) -> str | None:
        latest = next((trial.latest for trial in self._trials if trial.latest), {})
        return next((k for k, value in latest.items() if k not in ADDED_KEYS and isinstance(value, int | float)), None)

    def sections(self) -> dict[str, Any]:
        stored, plan = self._stored, self._stored.folder / "plan.txt"
        state = "Running" if stored.is_live else "Finished" if stored.is_finished else "Not finished"
        tally = summary.tally(self._trials, None if stored.is_finished else stored.settings["total"])
        return {
            "title": stored.folder.name,
            "subtitle": f"{state}: {tally}. Written {time.strftime('%Y-%m-%d %H:%M')}.",
            "verdict": self._verdict(),
            "crashes": "; ".join(text for _, text in crash_lines(self._trials)),
            "evaluation": self._evaluation(),
            "estimate": self._estimate(),
            "symptoms": self._symptoms(),
            "kpis": self._kpi_curves(),
            "confirmed": self._confirmed(self._confirmation) if self._confirmation else None,
            "curves": self._learning(self._curves) if self._curves else None,
            "agents": self._agents(),
            "effects": self._effects(self._curves) if self._curves and self._metric and not self._of_auto else None,
            "table": self._table(),
            "exploits": self._exploits(),
            "timeline": self._timeline(),
            "errors": self._errors(),
            "plan": plan.read_text("utf-8", "replace") if plan.exists() else "",
        }

    def _evaluation(self) -> dict[str, Any] | None:
        if not (found := latest_evaluation(self._stored, self._of_auto or self._confirmation)):
            return None
        headings = ("Note", "KPIs", "Policy", "Games", *(["Env"] if found.env_config else []))
        notes = [text for heading, text in found.lines() if heading in headings]
        return {
            "verdict": found.verdict,
            "table": found.table(),
            "behaviour": behaviour_section(found),
            "note": ". ".join(t.rstrip(".") for t in (found.title, *notes)) + ".",
        }

    def _estimate(self) -> dict[str, Any] | None:
        if not (found := stored_estimate(self._stored)):
            return None
        notes = [text for heading, text in found.notes() if heading != "Policy"]
        return {"verdict": found.verdict, "table": found.table(), "note": " ".join([f"{found.title}.", *notes])}

    def _symptoms(self) -> dict[str, Any] | None:
        """Those that were found when the run ended, and in its latest evaluation."""
        diagnosis = stored_diagnosis(self._stored)
        evaluation = latest_evaluation(self._stored, self._of_auto or self._confirmation)
        found = joined(diagnosis.symptoms, evaluation.symptoms if evaluation else [])
        if not (found or diagnosis.unchecked):
            return None
        return {"found": found, "trial": diagnosis.trial_id, "unchecked": diagnosis.unchecked}

    def _kpi_curves(self) -> dict[str, Any] | None:
        """Of the leading trial."""
        if not (self._kpis and self._order):
            return None
        trial, panels = self._order[0].trials[0], []
        stages = {"training": "custom_metrics/", "evaluation": "evaluation/custom_metrics/"}
        curves = {stage: read_family(trial, prefix, "_mean") for stage, prefix in stages.items()}
        for name in list(dict.fromkeys(map(label_of, self._kpis)))[:MOST_KPIS]:
            if own := {stage: by_name[name] for stage, by_name in curves.items() if name in by_name}:
                panels.append(self._charts.family(own, shortened(name, 24), 1.7))
        return {"trial": trial.trial_id, "panels": panels}

    def _verdict(self) -> str:
        if self._of_auto:
            return str(self._of_auto.outlook)
        if self._confirmation:
            return self._confirmation.verdict
        if not self._metric:
            return "No trial is picked, since the run was given no metric and mode."
        if not self._order:
            return f"There is no best trial: {summary.why_unranked(self._trials, self._metric)}"
        if self._order[0].unmet:
            return f"There is no best trial: {summary.why_none_meets(self._order[0])}"
        best, seeds = self._order[0], len(self._order[0].trials)
        chosen = f" ({shortened(parameters_text(best.written_parameters), 400)})" if best.parameters else ""
        return (
            f"Trial {best.trials[0].trial_id}{chosen} leads with {self._label(self._metric)} "
            f"{value_text(best.score)}, on {counted(seeds, 'seed')}. That is not confirmed, and the best of a search "
            "is partly luck: covey confirm, or confirm() in Python, trains the leaders on new seeds. "
            f"{constraint_sentences(best.trials, self._constraints)} "
            f"{' '.join(episode_remarks(self._order, self._metric, self._mode, self._constraints))} "
            f"{summary.stopped_early(best.trials[0], self._trials)} "
            f"{OUTDATED * (self._stored.folder / FOLDER).exists()}"
        ).strip()

    def _label(self, key: str) -> str:
        return key_label(key, self._stored.settings)

    def _labelled(self, curves: Curves) -> Curves:
        return Curves(self._label(curves.metric), self._label(curves.clock), curves.points)

    def _confirmed(self, confirmation: Confirmation) -> dict[str, Any]:
        trials = list(StoredExperiment(confirmation.path).trials.values())
        groups = {one.trial_id: [t for t in trials if t.group == one.group] for one in confirmation.leaders}
        curves = read_curves(trials, self._candidates)
        rows = [
            {
                "name": one.trial_id,
                "score": interval_text(one.score),
                "tuning": value_text(one.tuning_score),
                "behind": interval_text(lead) if (lead := confirmation.differences.get(one.trial_id)) else "",
                "seeds": f"{one.score.count}" + (f" ({one.failures} failed)" if one.failures else ""),
                "values": shortened(parameters_text(one.parameters), 400),
            }
            for one in confirmation.leaders
        ]
        judged = f"last {confirmation.metric_label}"
        if any(trial.stands_by_best for trial in trials):
            judged = f"best {confirmation.metric_label} within the constraints"
        return {
            "rows": rows,
            "method": f"Each run's {judged}; {confirmation.best.score.method} at 95%.",
            "chart": self._charts.leaders(confirmation),
            "curves": curves and self._charts.learning(self._labelled(curves), groups),
        }

    def _learning(self, curves: Curves) -> dict[str, Any]:
        leading: Sequence[Standing] = self._order[:MOST_CURVES_IN_COLOUR]
        groups = {one.trials[0].trial_id: one.trials for one in leading}
        if self._confirmation:  # the leaders keep their colours from the charts above
            by_id = {one.trials[0].trial_id: one.trials for one in self._order}
            groups = {one.trial_id: by_id[one.trial_id] for one in self._confirmation.leaders if one.trial_id in by_id}
        has_seeds = any(len(group) > 1 for group in groups.values())
        return {
            "chart": self._charts.learning(self._labelled(curves), groups),
            "has_seeds": has_seeds,
            "has_leaders": bool(groups),
        }

    def _agents(self) -> dict[str, Any] | None:
        trial = self._order[0].trials[0] if self._order else next((one for one in self._trials if one.latest), None)
        if trial is None:
            return None
        panels = []
        for title, label, prefix, suffix in _FAMILIES:
            if sum(key.startswith(prefix) and key.endswith(suffix) for key in trial.latest) > 1:
                curves = {
                    name.replace("/as/", ", as "): own for name, own in read_family(trial, prefix, suffix).items()
                }
                panels += [(title, self._charts.family(curves, label))] if curves else []
        return {"trial": trial.trial_id, "is_best": bool(self._order), "panels": panels} if panels else None

    def _state(self, trial: TrialRecord) -> str:
        if trial.status is Status.TERMINATED:
            is_cut = trial.stop_reason in self._stored.halt_reasons
            return "stopped early" if is_cut or trial.was_stopped_by_scheduler else "finished"
        return {Status.RUNNING: "running", Status.ERROR: "failed"}.get(trial.status, "unfinished")

    def _effects(self, curves: Curves) -> dict[str, Any] | None:
        scores = {t: float(points[1, -1]) for t, points in curves.points.items() if t.status is not Status.ERROR}
        mode = (
            self._mode if curves.metric == self._metric else (self._stored.settings.get("scheduler") or {}).get("mode")
        )
        cut_short = {trial for trial in scores if self._state(trial) != "finished"}
        space = flatten(values.decode(self._stored.settings["space"]))
        if not (found := effects_on(scores, mode or "max", space)[:MOST_PARAMETERS]):
            return None
        return {
            "metric": self._label(curves.metric),
            "has_cut": bool(cut_short),
            "least": LEAST_FOR_IMPORTANCE,
            "is_weighed": found[0].importance is not None,
            "panels": [
                (
                    shortened(self._stored.spellings.as_written(e.name), 40),
                    e.importance,
                    self._charts.effect(e, scores, cut_short),
                )
                for e in found
            ],
        }

    def _table(self) -> dict[str, Any]:
        in_order = list(dict.fromkeys([*(trial for one in self._order for trial in one.trials), *self._trials]))
        shown = in_order[:MOST_ROWS]
        parameters = list(dict.fromkeys(name for trial in shown for name in trial.written_parameters))[:MOST_PARAMETERS]
        columns = {key: self._label(key) for key in self._candidates}
        for key in self._candidates[1:]:  # a run on a log has no return
            if all(math.isnan(as_number(trial.latest.get(key))) for trial in shown):
                del columns[key]
        columns |= {
            key: ("eval " * key.startswith("evaluation/")) + label_of(key) for key in self._kpis[: 2 * MOST_KPIS]
        }
        columns |= {"training_iteration": "iterations", "timesteps_total": "steps", "time_total_s": "seconds"}
        columns = {key: heading for key, heading in columns.items() if any(key in trial.latest for trial in shown)}
        rows = [
            [
                _cell(trial.trial_id if trial.name.endswith(trial.trial_id) else trial.name),
                *(_cell(trial.latest.get(key, "")) for key in columns),
                *(_cell(trial.parameters.get(name, "")) for name in parameters),
                _cell(self._state(trial)),
                _cell(trial.stop_reason),
            ]
            for trial in shown
        ]
        headings = ["trial", *columns.values(), *parameters, "status", "ended by"]
        return {
            "headings": [shortened(name, 40) for name in headings],
            "rows": rows,
            "left_out": len(in_order) - len(shown),
        }

    def _exploits(self) -> dict[str, Any]:
        steps = sorted(
            ((step, t) for t in self._trials for step in t.lineage if step.donor is not None),
            key=lambda pair: pair[0].at,
        )
        rows = [
            (
                step.iteration,
                trial.trial_id,
                self._stored.trial_id(step.donor or 0),
                shortened(parameters_text(step.after), 300),
            )
            for step, trial in steps[-MOST_EXPLOITS:]
        ]
        return {"rows": rows, "left_out": len(steps) - len(rows)}

    def _timeline(self) -> dict[str, Any] | None:
        states = {trial.number: self._state(trial) for trial in self._trials}
        if not (turns := [turn for turn in turns_of(self._stored) if turn.trial in states]):  # a live run has moved on
            return None
        legend = {state: colour for state, colour in _STATE_COLOURS.items() if state in states.values()}
        seconds, held = max(turn.end for turn in turns), sum(turn.cpus * (turn.end - turn.start) for turn in turns)
        return {
            "chart": self._charts.timeline(turns, {n: _STATE_COLOURS[state] for n, state in states.items()}, legend),
            "text": f"Trials held {held / (seconds or 1):.1f} CPUs on average over {duration(seconds)}.",
        }

    def _errors(self) -> dict[str, Any]:
        groups: dict[str, list[str]] = collections.defaultdict(list)
        for trial in self._trials:
            if trial.failure:
                groups[str(trial.failure)[-6000:]].append(trial.trial_id)
        rows = [(listed(names), text) for text, names in list(groups.items())[:MOST_ERRORS]]
        return {"rows": rows, "left_out": len(groups) - len(rows)}
