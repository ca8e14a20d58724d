"""What workers hand to the learner."""

from typing import Any, NamedTuple

from covey.common.arrays import Array, Doubles, Floats, Ints
from covey.envs.batch.episodes import Episode
from covey.envs.batch.protocol import EpisodeSummary

DEFAULT_POLICY = "default_policy"


class Origin(NamedTuple):
    """The step that a row records."""

    episode: Episode
    agent: Any  # None in an env with one agent
    step: int  # among that agent's


class Fragment(NamedTuple):
    """One policy's rows from one worker, in spans: all of one env's, or of one agent's life in an env.

    Observations are the network's inputs, or for a replay buffer single raw frames. A span that was cut goes on in
    the next one of its stream. The state is there only for a centralised critic, and the log-probability for V-trace.
    """

    records: Floats  # each row: the observation, a critic's state, a log-probability, the action mask, the action
    rewards: Doubles
    endings: Array
    spans: Ints  # for each: its rows, how many steps into its episode the first is, and its stream
    truncated_observations: Floats  # what followed each TRUNCATED row
    last_observations: Floats  # for each span: what followed its last row, if that is CUT
    moments: Doubles | None  # of the raw observations, if they are filtered
    infos: Floats | None = None  # a column for each of `info_keys`
    costs: Doubles | None = None  # a column for each limit that steers training
    durations: Doubles | None = None  # from each row's decision to the next. None stands for 1
    estimates: Doubles | None = None  # an advantage and a value target that replace the learner's, unless they are NaN
    origins: list[Origin | None] | None = None  # only within a worker whose observer revises fragments


class Sample(NamedTuple):
    """One worker's part of a round."""

    fragments: dict[str, Fragment]  # by policy
    env_steps: int
    episodes: list[EpisodeSummary]
    restarts: int
    seconds: float
    inference_seconds: float
    agent_steps: int
    seats: dict[tuple[str, str], int] | None = None  # where there are several agents: steps by policy and agent
    lacking: int = 0  # of the steps that were asked for: a vector env's next step would have been too many


class Sampled(NamedTuple):
    """A batch: whole rounds, each in worker order."""

    fragments: dict[str, list[Fragment]]  # by policy
    steps: int  # in the unit of count_steps_by

    def stored(self) -> dict[str, Any]:
        by_policy = {name: [fragment._asdict() for fragment in own] for name, own in self.fragments.items()}
        return {"fragments": by_policy, "steps": self.steps}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Sampled":
        by_policy = {name: [Fragment(**one) for one in own] for name, own in stored["fragments"].items()}
        return cls(by_policy, stored["steps"])
