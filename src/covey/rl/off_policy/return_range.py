"""How low and how high the discounted returns go, which a distribution of values has to cover."""

from covey.common.arrays import Array, Doubles, Ints
from covey.envs.batch.protocol import TERMINATED
from covey.rl.data.discounts import discounts_of
from covey.store.state import State


class ReturnRange:
    """The extremes, over all runs of consecutive steps, of the discounted sum of rewards. They include 0.

    Sums are discounted back from their newest reward, so that a step costs the same in an episode of any length.
    Only termination ends a run, because a critic bootstraps past a time limit.
    """

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self.lowest = self.highest = 0.0
        self._open: dict[int, tuple[float, float]] = {}  # by stream: the extremes of the runs that end at its last step

    def add(self, rewards: Doubles, endings: Array, spans: Ints, durations: Doubles | None = None) -> None:
        """The arguments are those of a fragment."""
        discounts = discounts_of(self._gamma, durations, len(rewards))
        steps, start = list(zip(rewards.tolist(), endings.tolist(), discounts.tolist(), strict=True)), 0
        for length, _, stream in spans.tolist():
            low, high = self._open.get(stream, (0.0, 0.0))
            for reward, ending, discount in steps[start : start + length]:
                low = reward + discount * min(low, 0.0)
                high = reward + discount * max(high, 0.0)
                self.lowest, self.highest = min(self.lowest, low), max(self.highest, high)
                if ending == TERMINATED:
                    low = high = 0.0
            self._open[stream] = low, high
            start += length

    def save(self) -> State:
        streams = [[stream, low, high] for stream, (low, high) in self._open.items()]
        return {"lowest": self.lowest, "highest": self.highest, "streams": streams}

    def load(self, state: State) -> None:
        self.lowest, self.highest = state["lowest"], state["highest"]
        self._open = {stream: (low, high) for stream, low, high in state["streams"]}
