"""The report's charts, as SVG to put inline."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter

from covey.common.arrays import Doubles
from covey.report.confirmation import Confirmation
from covey.report.html.curves import CLOCKS, Curves
from covey.report.html.effects import Effect
from covey.report.html.timeline import Turn
from covey.report.text import shortened, value_text
from covey.store.records import TrialRecord

COLOURS = ("#0b63c5", "#d9730d", "#1a8f5c", "#a144b8", "#c2364b")
INK, FAINT = "#1f2933", "#b4bcc6"
MOST_AS_VECTORS = 300  # more marks than this become one picture, which keeps the file small
MOST_TICK_LABELS = 12
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # users' names may hold dollar signs
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "legend.frameon": False,
}


def _tick(value: float, position: float) -> str:
    return value_text(float(f"{value:.6g}"))


class Chart:
    def __init__(self, width: float, height: float) -> None:
        self.figure = Figure((width, height), dpi=130, layout="constrained")
        self.axes = self.figure.add_subplot()
        self.axes.xaxis.set_major_formatter(_tick)
        self.axes.yaxis.set_major_formatter(_tick)

    def svg(self) -> str:
        text = io.StringIO()
        self.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return text.getvalue()[text.getvalue().index("<svg") :]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # glyphs that its font lacks: the browser draws the text
        yield


def leaders(confirmation: Confirmation) -> str:
    chart = Chart(9.6, 0.9 + 0.42 * len(confirmation.leaders))
    axes = chart.axes
    for row, leader in enumerate(confirmation.leaders):
        colour, score = COLOURS[row % len(COLOURS)], leader.score
        axes.plot(list(leader.scores.values()), [row] * score.count, "|", color=colour, markersize=11, alpha=0.7)
        if math.isfinite(score.high - score.low):
            axes.plot([score.low, score.high], [row, row], color=colour, linewidth=7, alpha=0.25, solid_capstyle="butt")
        axes.plot(score.value, row, "o", color=colour)
        axes.plot(leader.tuning_score, row, "D", color=INK, markerfacecolor="none")
    axes.set_yticks(
        range(len(confirmation.leaders)), [shortened(leader.trial_id, 20) for leader in confirmation.leaders]
    )
    axes.set(ylim=(len(confirmation.leaders) - 0.5, -0.5), xlabel=shortened(confirmation.metric_label, 80))
    marks = {"one new seed": "|", "score on new seeds, in its 95% interval": "o", "score in tuning": "D"}
    handles = [
        Line2D([], [], color=INK, marker=m, linestyle="", markerfacecolor=INK if m == "o" else "none")
        for m in marks.values()
    ]
    chart.figure.legend(handles, marks, loc="outside upper right", ncols=3)
    return chart.svg()


def learning(curves: Curves, groups: Mapping[str, Sequence[TrialRecord]]) -> str:
    """`groups` are drawn in colour, each as its mean in the band of its seeds. Other trials are grey."""
    chart, shown = Chart(9.6, 3.3), {trial for group in groups.values() for trial in group}
    others = [points.T for trial, points in curves.points.items() if trial not in shown]
    is_large = sum(map(len, others)) > 20 * MOST_AS_VECTORS
    chart.axes.add_collection(LineCollection(others, colors=FAINT, linewidths=0.7, alpha=0.55, rasterized=is_large))
    if lone := [points[0] for points in others if len(points) == 1]:
        chart.axes.plot(*np.array(lone).T, ".", color=FAINT, rasterized=len(lone) > MOST_AS_VECTORS)
    for place, (name, group) in enumerate(groups.items()):
        if (band := curves.band(group)) is not None:
            colour, layer = COLOURS[place % len(COLOURS)], 3 + len(groups) - place
            chart.axes.fill_between(band[0], band[2], band[3], color=colour, alpha=0.16, linewidth=0)
            chart.axes.plot(*band[:2], "o" if band.shape[1] == 1 else "-", color=colour, label=name, zorder=layer)
    chart.axes.autoscale()
    chart.axes.set(xlabel=curves.clock, ylabel=shortened(curves.metric, 44))
    if chart.axes.get_legend_handles_labels()[0]:
        chart.figure.legend(loc="outside right upper")
    return chart.svg()


def family(curves: Mapping[str, Doubles], label: str, height: float = 2.6) -> str:
    """Lines past the number that can be told apart are grey."""
    chart, styles = Chart(9.6, height), [(colour, dashes) for dashes in ("-", "--") for colour in COLOURS]
    lines = []
    for place, points in enumerate(curves.values()):
        colour, dashes = styles[place] if place < len(styles) else (FAINT, "-")
        lines += chart.axes.plot(
            *points, "o" if points.shape[1] == 1 else dashes, color=colour, zorder=3 - place / len(curves)
        )
    names = [shortened(name, 32) for name in curves]
    chart.figure.legend(lines[: len(styles)], names[: len(styles)], loc="outside right upper")
    chart.axes.set(xlabel=CLOCKS[0], ylabel=label)
    return chart.svg()


def effect(found: Effect, scores: Mapping[TrialRecord, float], cut_short: set[TrialRecord]) -> str:
    chart, jitter = Chart(2.45, 1.9), np.random.default_rng(0)
    for is_cut in (True, False):
        trials = [trial for trial in found.places if (trial in cut_short) == is_cut]
        spread = 0.2 if found.levels else 0
        places = np.array([found.places[t] for t in trials]) + jitter.uniform(-spread, spread, len(trials))
        is_large = len(found.places) > MOST_AS_VECTORS
        style: Any = {
            "color": FAINT if is_cut else COLOURS[0],
            "markersize": 2 if is_large else 4,
            "markeredgewidth": 0,
        }
        chart.axes.plot(places, [scores[trial] for trial in trials], "o", alpha=0.75, rasterized=is_large, **style)
    if found.levels:
        ticks = range(0, len(found.levels), math.ceil(len(found.levels) / MOST_TICK_LABELS))
        labels = [shortened(found.levels[tick], 14) for tick in ticks]
        is_crowded = len(labels) * max(map(len, labels)) > 24
        chart.axes.set_xticks(ticks, labels, rotation=40 if is_crowded else 0, ha="right" if is_crowded else "center")
    elif found.is_log:
        chart.axes.set_xscale("log")
        chart.axes.xaxis.set_major_formatter(_tick)
        chart.axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        chart.axes.xaxis.set_major_locator(MaxNLocator(4))
    return chart.svg()


def timeline(turns: Sequence[Turn], colours: Mapping[int, str], legend: Mapping[str, str]) -> str:
    lanes = max(turn.lane + turn.cpus for turn in turns) or 1
    chart, is_large = Chart(9.6, min(4.0, 1.2 + 0.22 * lanes)), len(turns) > MOST_AS_VECTORS
    boxes = [[(t.start, t.lane), (t.end, t.lane), (t.end, t.lane + t.cpus), (t.start, t.lane + t.cpus)] for t in turns]
    fills, edge = [colours[turn.trial] for turn in turns], 0 if is_large else 0.6
    chart.axes.add_collection(
        PolyCollection(boxes, facecolors=fills, edgecolors="white", linewidths=edge, rasterized=is_large)
    )
    chart.axes.set(xlim=(0, max(turn.end for turn in turns) or 1), ylim=(0, lanes), xlabel="seconds", ylabel="CPUs")
    chart.axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    handles = [Line2D([], [], color=colour, linewidth=7, solid_capstyle="butt") for colour in legend.values()]
    chart.figure.legend(handles, legend, loc="outside upper right", ncols=len(legend))
    return chart.svg()
