"""What the summary says about an algorithm's best trial."""

import math
import re
from pathlib import Path

from covey.common.nested import as_number, flatten
from covey.common.wording import listed
from covey.report.text import value_text
from covey.store.records import TrialRecord
from covey.trials.agent_results import RATING


def closing_lines(learning_advice: str, trial: TrialRecord, checkpoint: Path | None) -> dict[str, str]:
    latest = trial.latest
    trained = [
        key.split("/", 1)[1].removesuffix("/grad_gnorm")
        for key in latest
        if re.fullmatch("learners/.*/grad_gnorm", key)
    ]
    which = f", policy_id={trained[0]!r}" if len(trained) > 1 else ""
    lines = {"Load": f"covey.load_policy({str(checkpoint)!r}{which}).act(observation)"} if checkpoint else {}
    returns = [
        f"{key.split('/', 1)[1]} {value_text(value)}"
        for key, value in latest.items()
        if key.startswith("policy_reward_mean/")
    ]
    if len(returns) > 1 and RATING not in latest:
        lines = {"Returns": f"of one agent, by policy: {listed(returns)}"} | lines
    shares = _time_shares(trial)
    bottleneck = max(shares, key=shares.__getitem__)
    advice = {
        "env": _env_advice(shares["env"], latest.get("env_kind"), len(returns) > 0),
        "inference": "more envs per worker would help",
        "learning": learning_advice,
        "evaluation": "a longer evaluation_interval, or evaluating in parallel, would help",
    }[bottleneck]
    if bottleneck == "env" and "timers/env_waiting_share" in latest:
        advice = "it mostly waits, so more copies would help, if it allows them"
    if bottleneck == "evaluation" and RATING in latest:
        advice = "fewer games or a longer rating_interval in self_play would help"
    spent = ", ".join(f"{share:.0%} {part}" for part, share in shares.items() if share)
    return lines | {"Time": f"{spent}. The bottleneck is {'the env' if bottleneck == 'env' else bottleneck}: {advice}"}


def _env_advice(share: float, kind: str | None, has_agents: bool) -> str:
    if kind == "clients":
        return "that is the wait for the clients, so more of them would help"
    if kind == "compiled" or has_agents:
        return "a faster step() would help, and a slow one gains from more workers and CPUs"
    gain = f"up to {1 / (1 - share):.2g} times" if share < 0.98 else "over 50 times"
    return f"as a covey.CompiledEnv it could train {gain} as fast. A slow env also gains from more workers and CPUs"


def _time_shares(trial: TrialRecord) -> dict[str, float]:
    """Over all its iterations."""
    seconds = dict.fromkeys(("env", "inference", "learning", "evaluation"), 0.0)
    for result in trial.history():
        flat = flatten(result, skip="config")
        for part in seconds:
            spent = as_number(flat.get(f"time_share/{part}")) * as_number(flat.get("time_this_iter_s"))
            seconds[part] += spent if math.isfinite(spent) else 0
    return {part: own / (sum(seconds.values()) or 1) for part, own in seconds.items()}
