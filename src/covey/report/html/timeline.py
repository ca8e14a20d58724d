"""Which trial held which CPUs when, from the journal."""

import time
from dataclasses import dataclass

from covey.store.experiment import StoredExperiment


@dataclass
class Turn:
    trial: int
    start: float
    end: float
    cpus: float
    lane: float  # the first of its CPUs, if each turn takes the lowest that are free


def turns_of(stored: StoredExperiment) -> list[Turn]:
    """The clock starts with the first run, and stands still between runs."""
    turns: list[Turn] = []
    running: dict[int, Turn] = {}
    now = offset = 0.0
    for entry in stored.entries():
        if entry["event"] == "run_started":
            offset, running = entry["time"] - now, {}
        now = entry["time"] - offset
        for turn in running.values():
            turn.end = now
        if entry["event"] == "trial_started":
            lane = 0.0
            for other in sorted(running.values(), key=lambda turn: turn.lane):
                lane = lane if other.lane >= lane + entry["cpus"] else other.lane + other.cpus
            turns.append(Turn(entry["trial"], now, now, entry["cpus"], lane))
            running[entry["trial"]] = turns[-1]
        elif entry["event"] in ("trial_ended", "trial_paused", "trial_failed"):
            running.pop(entry["trial"], None)
    for turn in running.values() if stored.is_live else ():
        turn.end = time.time() - offset
    return turns
