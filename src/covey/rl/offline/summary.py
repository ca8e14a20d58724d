"""The lines of a plan that show what was inferred from a log."""

from covey.common.wording import counted, figure, listed
from covey.rl.offline.inference import Inferred
from covey.rl.offline.roles import CUT, FINAL, INDEPENDENT, Schema, named, setting
from covey.rl.policy.log_format import LogColumn

MOST_SHOWN = 40  # columns on one line


def _quoted(headings: list[str]) -> str:
    return listed(map(repr, headings), most=MOST_SHOWN)


def _range(column: LogColumn) -> str:
    return f"{figure(min(column.lows))} to {figure(max(column.highs))}"


def _observed(column: LogColumn) -> str:
    if column.labels:
        return f"{column.heading!r} (one of {listed(map(repr, column.labels), most=6)})"
    count = f"{column.size:,} numbers, " if column.size > 1 else ""
    return f"{column.heading!r} ({count}{_range(column)})"


def _acted(column: LogColumn) -> str:
    if column.labels:
        return f"{column.heading!r}, a choice among {listed(map(repr, column.labels), most=12)}"
    noun = "whole amount" if column.is_whole else "amount"
    what = counted(column.size, noun) if column.size > 1 else f"{'a' if column.is_whole else 'an'} {noun}"
    return f"{column.heading!r}, {what} from {_range(column)}"


def _episodes(inferred: Inferred) -> str:
    roles = inferred.log_format.roles
    if inferred.episodes_doubt:
        return "the log does not say which row follows which"
    if roles.get("rows") == INDEPENDENT:
        return "each row is a decision by itself"
    flags = [heading for role in ("terminateds", "truncateds", "dones") for heading in named(roles, role)]
    order = f"in the order of {_quoted(named(roles, 't'))}" if roles["t"] else "oldest first as they stand"
    if roles["eps_id"]:
        text = f"the rows of each {roles['eps_id']!r}, {order}"
    elif flags:
        text = f"the rows, {order}"
    elif roles.get("rows"):
        text = f"one long run for each file, {order}"
    else:
        text = f"one begins where {_quoted(named(roles, 't'))} starts again"
    if flags:
        text += f". {_quoted(flags)} {'marks' if len(flags) == 1 else 'mark'} the ends"
    elif roles.get("ends") == FINAL:
        text += f". Nothing follows an episode's last row (if they were only cut off, set {setting(ends=CUT)})"
    if roles.get("new_obs"):
        text += f". The next observation is {listed(map(repr, named(roles, 'new_obs')), most=3)}"
    return text


def _outcome(roles: Schema) -> str:
    text = repr(roles["rewards"]) if roles["rewards"] else "none"
    if roles["durations"]:
        text += f", discounted by the time in {roles['durations']!r}"
    for role, what in (("action_prob", "probability"), ("action_logp", "log-probability")):
        if roles.get(role):
            return f"{text}. Each action's {what} is {roles[role]!r}"
    return f"{text}. The actions' probabilities are not logged"


def facts_of(inferred: Inferred) -> dict[str, str]:
    log_format = inferred.log_format
    facts = {
        "Sees": listed(map(_observed, log_format.observed), most=MOST_SHOWN),
        "Decides": "; ".join(map(_acted, log_format.acted)),
        "Reward": _outcome(log_format.roles),
        "Episodes": _episodes(inferred),
    }
    by_reason: dict[str, list[str]] = {}
    for heading, reason in inferred.unused.items():
        if heading:
            by_reason.setdefault(reason, []).append(heading)
    if by_reason:
        facts["Unused"] = "; ".join(f"{_quoted(headings)} ({reason})" for reason, headings in by_reason.items())
    return facts
