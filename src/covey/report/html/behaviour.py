"""The report's section on what the policy does.

Its charts are plain paths in the template. There may be nineteen, for which Matplotlib would take over a second.
"""

import importlib.resources
from dataclasses import dataclass
from typing import Any

from covey.common.measures import parse_measure
from covey.common.wording import counted, listed
from covey.report.behaviour import Influences, Panel, ShownEpisode, Span
from covey.report.evaluation import ERROR, LENGTH, RETURN, Evaluation, Row
from covey.report.text import shortened, value_text

LEFT, RIGHT, MARGIN = 70, 985, 8  # in a chart that is 1,000 wide
HEIGHT, AXIS_HEIGHT, OPTION_HEIGHT = 84, 18, 26
MOST_OPTION_ROWS = 12
_HEADINGS = {
    "return": "",
    "action": "Actions",
    "observation": "What it observed, in the fields that move it most",
    "kpi": "KPIs from info",
}


@dataclass(frozen=True)
class _Scale:
    """From values between `low` and `high` to positions in a chart."""

    low: float
    high: float
    first: float
    last: float

    def __call__(self, value: float) -> float:
        share = (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)  # halves cannot overflow
        return round(self.first + share * (self.last - self.first), 1)

    def ticks(self, most: int, are_whole: bool) -> list[tuple[float, str]]:
        from matplotlib.ticker import MaxNLocator

        locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=are_whole)
        values = [float(f"{value:.9g}") + 0.0 for value in locator.tick_values(self.low, self.high)]
        values = [value for value in values if self.low <= value <= self.high]
        labels = list(map(value_text, values))
        if len(set(labels)) < len(labels):
            labels = [f"{value:.7g}" for value in values]
        return list(zip(map(self, values), labels, strict=True))


def _stairs(spans: list[Span], x: _Scale, y: _Scale) -> str:
    parts, reached = [], None
    for start, end, value in spans:
        parts.append(f"V{y(value)}" if start == reached else f"M{x(start)} {y(value)}")
        parts.append(f"H{x(end)}")
        reached = end
    return "".join(parts)


def _bars(spans: list[Span], x: _Scale, y: _Scale, shift: float) -> str:
    return "".join(
        f"M{x(start)} {y(value) + shift:.1f}h{max(1.0, x(end) - x(start)):.1f}" for start, end, value in spans
    )


def _chart(panel: Panel, x: _Scale) -> dict[str, Any]:
    values = [value for _, _, value in panel["policy"] + panel["baseline"]] or [0.0]
    low, high = min(values), max(values)
    players = {"baseline": panel["baseline"], "policy": panel["policy"]}  # the policy is drawn on top
    if panel["is_choice"]:
        rows = min(int(high - low) + 1, MOST_OPTION_ROWS)
        height, thickness = OPTION_HEIGHT * rows, 7 if high - low < MOST_OPTION_ROWS else 3
        y = _Scale(low - 0.5, high + 0.5, height, 0)
        shift = thickness / 2 if panel["baseline"] else 0
        paths = {who: _bars(spans, x, y, -shift if who == "policy" else shift) for who, spans in players.items()}
        ticks = y.ticks(rows + 1, True) if low < high else [(y(low), value_text(low))]
        return {"height": height, "widths": dict.fromkeys(players, thickness), "paths": paths, "ticks": ticks}
    room = 0.05 * high - 0.05 * low or 0.1 * abs(low) or 1.0
    y = _Scale(low - room, high + room, HEIGHT - MARGIN / 2, MARGIN / 2)
    paths = {who: _stairs(spans, x, y) for who, spans in players.items()}
    ticks = y.ticks(4, all(value % 1 == 0 for value in values))
    widths = {"baseline": 2.6, "policy": 1.5}  # so that both show where they agree
    return {"height": HEIGHT, "widths": widths, "paths": paths, "ticks": ticks}


def _figures(panel: Panel, evaluation: Evaluation, rows: list[Row]) -> str:
    """What the panel comes to in this episode, by the measures that the verdict's table has."""
    names = {RETURN: RETURN} if panel["kind"] == "return" else {}
    for name, label in evaluation.measures.items() if panel["kind"] == "kpi" else ():
        measure = parse_measure(label)
        if measure and measure.key == panel["name"] and name not in evaluation.doubts:
            names[label] = name
    names = {label: name for label, name in names.items() if not label.startswith("last(")} or names
    return "; ".join(
        f"{shortened(label, 40)}: " + " against ".join(value_text(row[name]) for row in rows)
        for label, name in names.items()
        if all(name in row for row in rows)
    )


def _introduction(episode: ShownEpisode, evaluation: Evaluation, rows: list[Row]) -> str:
    seed, count = episode["seed"], len(evaluation.episodes)
    which = "the evaluation's only episode"
    if count > 1:
        which = f"the first of the evaluation's {count:,} episodes"
    if seed != evaluation.episodes[0]["seed"]:
        which = "the first of the evaluation's episodes that got as far as a step"
    sentences = [f"This is {which}, with the seed {seed}."]
    if count > 1:
        returns = [row[RETURN] for row in evaluation.episodes]
        lower, higher = (sum(sign * value > sign * rows[0][RETURN] for value in returns) for sign in (-1, 1))
        sentences.append(f"Of the others, the policy earned more in {higher:,} and less in {lower:,}.")
    if evaluation.baseline and not episode["has_baseline"]:
        sentences.append("The baseline did not play it.")
    for row in rows:
        if ERROR in row:
            sentences.append(f"The env raised after {counted(row[LENGTH], 'step')} of the {row['player']}.")
    if episode["is_thinned"]:
        sentences.append(
            "It is long, so actions and observations are shown for a sample of its steps, and KPIs as means over "
            "the steps between those."
        )
    return " ".join(sentences)


def _episode(episode: ShownEpisode, evaluation: Evaluation) -> dict[str, Any]:
    played = evaluation.episodes + (evaluation.baseline_episodes if episode["has_baseline"] else [])
    rows = [row for row in played if row["seed"] == episode["seed"]]
    ends = [end for panel in episode["panels"] for _, end, _ in panel["policy"][-1:] + panel["baseline"][-1:]]
    x = _Scale(0, max(ends, default=0) or 1, LEFT, RIGHT)
    groups: dict[str, list[dict[str, Any]]] = {}
    for panel in episode["panels"]:
        texts = {"name": shortened(panel["name"], 80), "figures": _figures(panel, evaluation, rows)}
        groups.setdefault(_HEADINGS[panel["kind"]], []).append(texts | _chart(panel, x))
    remarks = []
    if episode["constant"]:
        remarks.append(f"Constant throughout: {listed((shortened(one, 60) for one in episode['constant']), most=8)}.")
    if episode["left_out"]:
        remarks.append("Further actions or KPIs are left out for lack of room.")
    return {
        "introduction": _introduction(episode, evaluation, rows),
        "baseline": shortened(evaluation.baseline or "", 80) if episode["has_baseline"] else "",
        "groups": groups,
        "ticks": x.ticks(10, not episode["is_timed"]),
        "clock": "time" if episode["is_timed"] else "step",
        "remarks": " ".join(remarks),
    }


def _influences(found: Influences) -> dict[str, Any]:
    columns = {}
    if any(field["choice"] is not None for field in found["fields"]):
        columns["share of decisions that change"] = [field["choice"] for field in found["fields"]]
    if any(field["amount"] is not None for field in found["fields"]):
        columns["how far the action moves"] = [field["amount"] for field in found["fields"]]
    notes = [f"From {counted(found['decisions'], 'decision')}."] if found["decisions"] else []
    if columns and not any(share for shares in columns.values() for share in shares):
        notes.append("No single field changed any of them.")
    elif "how far the action moves" in columns:
        notes.append("100% is as far as the actions of two steps lie apart on average.")
    notes += found["notes"]
    if found["weaker"]:
        notes.append(f"Not shown: {counted(found['weaker'], 'field')} with no more effect than these.")
    if found["constant"]:
        names = listed((shortened(name, 60) for name in found["constant"]), most=5)
        notes.append(f"What never varied could not be tried: {names}.")
    names_shown = [shortened(field["name"], 80) for field in found["fields"]]
    return {
        "policy": shortened(found["policy"], 80),
        "headings": list(columns),
        "most": max([1, *(share or 0 for shares in columns.values() for share in shares)]),
        "rows": list(zip(names_shown, zip(*columns.values(), strict=True), strict=True)),
        "note": " ".join(notes),
    }


def behaviour_section(evaluation: Evaluation) -> str:
    """HTML, or nothing for an evaluation that was saved without its behaviour."""
    import jinja2

    behaviour = evaluation.behaviour
    if not behaviour:
        return ""
    source = importlib.resources.files(__package__).joinpath("behaviour.html").read_text("utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page: str = template.render(
        episode=behaviour["episode"] and _episode(behaviour["episode"], evaluation),
        influences=list(map(_influences, behaviour["influences"])),
        left=LEFT,
        right=RIGHT,
        axis_height=AXIS_HEIGHT,
    )
    return page
