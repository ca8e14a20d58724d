"""The log of a served policy: a row for each action whose reward has come, in files that are whole at any moment."""

import atexit
import collections
import itertools
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from covey.common.arrays import Array
from covey.common.errors import ConfigError, CoveyError
from covey.envs.agents.adapter import ONLY_AGENT
from covey.envs.observations import ObservationEncoder
from covey.envs.turns import Turn
from covey.rl.offline.choosing import Choice
from covey.rl.offline.columns import needed
from covey.rl.offline.growing_file import GrowingFile
from covey.rl.offline.recording import flat, recording_schema, stored_dtype, stored_observation
from covey.rl.offline.values import require_no_sequence
from covey.rl.policy.description import PolicyDescription

SAVE_SECONDS = 0.5
MOST_PARTS = 1000  # of one file, since stopping the server has to join them


class _Decision(NamedTuple):
    step: int
    observation: Array
    action: Array
    probability: float | None


class ServedLog:
    """The server's thread notes the steps, and a thread of its own writes them, so that no client waits for the disk.

    Every row has its next observation, since any may turn out to be its episode's last.
    """

    def __init__(self, folder: Path, description: PolicyDescription, has_probabilities: bool) -> None:
        self._observed, self._acted = description.observation_space, description.action_space
        self._format = description.log_format
        require_no_sequence(self._observed)
        self._encoder, self._dtype = ObservationEncoder(self._observed), stored_dtype([self._observed])
        self._schema = recording_schema(
            "the served policy",
            {ONLY_AGENT: (self._observed, self._acted)},
            self._dtype,
            episode_type="string",
            log_format=self._format,
            has_durations=True,
            has_probabilities=has_probabilities,
        )
        needed("pyarrow.parquet")
        self.folder, self.steps = folder, 0
        self._paths = _new_paths(folder)
        self._file = GrowingFile(next(self._paths), self._schema)
        self._decisions: dict[str, _Decision] = {}  # by episode: the one whose outcome is still to come
        self._rows: collections.deque[dict[str, Any]] = collections.deque()
        self._closing, self._failure = threading.Event(), ""
        self._writer = threading.Thread(target=self._write, name="covey-log", daemon=True)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file.require_writable()
        except OSError as error:
            raise ConfigError(f"The log cannot be written to the folder {folder}: {error.strerror}.") from None

    def start(self) -> None:
        self._writer.start()
        atexit.register(self.close)

    def stored(self, observation: Any) -> Array:
        """The observation as a row holds it. One that does not fit its space is a BadValueError."""
        if self._format:
            observation = self._format.observation(observation)
        return stored_observation(self._encoder, self._observed, observation, self._dtype)

    def note_outcome(self, turn: Turn, observation: Array | None) -> None:
        """Of the episode's last decision. `observation` is the turn's, as it is stored."""
        self.require_working()
        decision = self._decisions[turn.episode]
        self._rows.append(
            {
                "episode": turn.episode,
                "t": decision.step,
                "obs": decision.observation,
                "action": decision.action,
                "reward": turn.reward,
                "terminated": turn.terminated,
                "truncated": turn.truncated and not turn.terminated,
                "next_obs": observation,
                "step_duration": 1.0 if turn.duration is None else turn.duration,
                "action_prob": decision.probability,
            }
        )

    def note_decision(self, episode: str, observation: Array, choice: Choice) -> None:
        self.require_working()
        step = self._decisions[episode].step + 1 if episode in self._decisions else 0
        in_space = self._format.action_in_space(choice.action) if self._format else choice.action
        action = flat(self._acted, in_space, np.float64)
        self._decisions[episode] = _Decision(step, observation, action, choice.probability)

    def forget(self, episode: str) -> None:
        self._decisions.pop(episode, None)

    def _write(self) -> None:
        try:
            while not self._closing.wait(SAVE_SECONDS):
                self._save()
            self._save()
            self._file.close()
        except Exception as error:
            self._failure = f"The log in {self.folder} cannot be written: {error}"

    def _save(self) -> None:
        count = len(self._rows)
        if not count:
            return
        for _ in range(count):
            row = self._rows.popleft()
            self._file.add(tuple(row[name] for name in self._schema.names), 2 * row["obs"].nbytes)
        self._file.save()
        self.steps += count
        if self._file.full_parts >= MOST_PARTS:
            self._file.close()
            self._file = GrowingFile(next(self._paths), self._schema)

    def require_working(self) -> None:
        if self._failure:
            raise CoveyError(self._failure)

    def close(self) -> None:
        """Write the last rows."""
        self._closing.set()
        self._writer.join()
        atexit.unregister(self.close)
        self.require_working()


def _new_paths(folder: Path) -> Iterator[Path]:
    """Several servers may share a folder."""
    start = f"served-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    return (folder / f"{start}-{number}.parquet" for number in itertools.count(1))
