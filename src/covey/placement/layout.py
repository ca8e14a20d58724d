"""How many processes a trial spreads its logical workers over."""

import math

# A process pays for its messages and its start only if it takes this much off each round, ...
LEAST_GAIN_SECONDS = 0.005
# ... and below this cost of a work item the round is too short a part of the whole to matter.
LEAST_ITEM_SECONDS = 20e-6
OVERLAP_SECONDS = 0.001  # what the messages to and from one sampler cost the learner, for each batch
WAITING_GAIN_SECONDS = 0.0002  # is enough where envs wait, since a process then takes no CPU from another
LEAST_CPU_SHARE = 1 / 64  # of an env that waits, with the acting and the messages that go with it


def worthwhile_processes(
    workers: int, items_per_worker: float, seconds_per_item: float, most: int, least_gain: float = LEAST_GAIN_SECONDS
) -> int:
    """The fewest processes, `most` at most, that finish a round about as soon as any number would."""
    if seconds_per_item < LEAST_ITEM_SECONDS:
        return 1

    def round_seconds(processes: int) -> float:
        busiest = -(-workers // processes) * items_per_worker * seconds_per_item
        return busiest + (processes - 1) * least_gain

    return min(range(1, max(1, min(workers, most)) + 1), key=round_seconds)


def waiting_slots(slots: int, cpu_share: float) -> int:
    """How many envs that each keep `cpu_share` of a CPU busy can step at once, where `slots` that only compute can."""
    return math.floor(slots / max(cpu_share, LEAST_CPU_SHARE))


def processes_beside_learner(workers: int, worker_seconds: float, learning: float, shared: int, most: int) -> int:
    """How many should sample while this one only learns. 0 if it does better as one of `shared` that sample."""
    if most < 1:
        return 0
    learning = min(learning, workers * worker_seconds)  # longer would not change what overlapping saves

    def seconds(processes: int) -> float:
        return max(-(-workers // processes) * worker_seconds, learning) + processes * OVERLAP_SECONDS

    best = min(range(1, min(workers, most) + 1), key=seconds)
    in_turn = max(-(-workers // shared) * worker_seconds, workers // shared * worker_seconds + learning)
    return best if seconds(best) < in_turn + (shared - 1) * OVERLAP_SECONDS else 0


def deal(workers: int, processes: int) -> list[range]:
    """Each process's workers, as runs that differ in length by one at most."""
    return [range(workers * i // processes, workers * (i + 1) // processes) for i in range(processes)]
