"""One network in one worker, acting in a batch for whichever agents are due."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey.common.arrays import Floats
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.viewer import Viewer
from covey.envs.batch.owner import Owner
from covey.envs.observations import BadValueError
from covey.rl.kernels.acting import ALL_WELL
from covey.rl.policy.description import PolicyDescription
from covey.rl.sampling.actor import Actor, Duty
from covey.rl.sampling.tracks import Track

MOST_AT_ONCE = 256


class AgentsActor:
    """An agent has no slot of its own here, so what it remembers is kept in its track between its turns."""

    def __init__(self, description: PolicyDescription, duty: Duty, agents: int, owner: Owner) -> None:
        self.description, self.duty, self._owner = description, duty, owner
        encoder, self.decode = description.new_encoder(watches_texts=True), description.new_decoder()
        has_choices = bool(description.actions.choices)
        self.viewer = Viewer(encoder, description.action_mask_key, description.mask_in_info, has_choices)
        self.observations = np.zeros((min(agents, MOST_AT_ONCE), encoder.width), np.float32)
        self.rewards, self._rows = np.zeros(len(self.observations)), list(self.observations)
        self.actor = Actor(description, encoder, self, duty)
        self.actor.rollout.make_room(1)
        self._has_memory = description.layout.has_memory
        self._drifts = description.head.kind == "deterministic" and duty.explores
        state = description.state_size
        self.widths = self.actor.final_width + state, self.actor.rollout.records.shape[2] + state  # seen, and in all

    def act(
        self, due: Sequence[tuple[Game, Seat]], rng: np.random.Generator, state_of: Callable[[Game], Floats]
    ) -> None:
        """Set each seat's action, and add a row to its track."""
        for start in range(0, len(due), len(self._rows)):
            self._act(due[start : start + len(self._rows)], rng, state_of)

    def _act(
        self, due: Sequence[tuple[Game, Seat]], rng: np.random.Generator, state_of: Callable[[Game], Floats]
    ) -> None:
        actor, rollout, count = self.actor, self.actor.rollout, len(due)
        for slot, (game, seat) in enumerate(due):
            self.look(game, seat, slot)
            if self._has_memory or self._drifts:
                self._recall(slot, seat)
        rollout.cursors[:count] = 0
        chosen, records = rollout.chosen[:count], rollout.records[:count, 0]
        if self.duty.explores:
            records[:, -chosen.shape[1] :] = rng.standard_normal(chosen.shape, np.float32)
        call = actor.prepare(0, count, 1)
        while (suspect := call()) != ALL_WELL:
            self._inspect(*due[suspect], suspect)
        for (_, seat), action, row in zip(due, self.decode(chosen), chosen.tolist(), strict=True):
            seat.action = action
            seat.player.actions.append(row)
            seat.player.steps += 1
        if self.duty.is_learning:
            self._record(due, records, state_of)
        for slot, (_, seat) in enumerate(due) if self._has_memory or self._drifts else ():
            seat.player.memory, seat.player.drift = actor.save_memory(slot), rollout.drifts[slot].copy()

    def look(self, game: Game, seat: Seat, slot: int = 0) -> None:
        try:
            self.viewer.write(seat, self._rows[slot])
        except BadValueError as error:
            raise self._owner.located(game, error) from None
        seat.player.digest = zlib.crc32(self._rows[slot].data, seat.player.digest)

    def _inspect(self, game: Game, seat: Seat, slot: int) -> None:
        try:
            self.viewer.inspect(seat, self._rows[slot], self._owner.where(game))
        except BadValueError as error:
            raise self._owner.located(game, error) from None

    def _recall(self, slot: int, seat: Seat) -> None:
        track: Track = seat.player
        self.actor.rollout.drifts[slot] = 0 if track.drift is None else track.drift
        if track.memory is None:
            self.actor.begin_episode(slot)
            return
        self.actor.load_memory(slot, track.memory)
        if self.actor.needs_rewards:
            self.rewards[slot] = seat.reward
            self.actor.note_rewards(slot, slot + 1)

    def _record(self, due: Sequence[tuple[Game, Seat]], records: Floats, state_of: Callable[[Game], Floats]) -> None:
        if self.description.state_size:
            width, states = self.actor.recorded_width, [state_of(game) for game, _ in due]
            records = np.concatenate([records[:, :width], states, records[:, width:]], axis=1)
        for (game, seat), record in zip(due, records.copy(), strict=True):
            track: Track = seat.player
            if track.is_open:
                track.close_row(seat.reward, game.time_since_action(seat))
            track.rows.append(record)

    def following(self, game: Game, seat: Seat, state_of: Callable[[Game], Floats]) -> Floats:
        """Its latest observation as a record would hold it."""
        row: Any = np.zeros(self.observations.shape[1], np.float32)
        try:
            self.viewer.write_final(seat, row)
        except BadValueError as error:
            raise self._owner.located(game, error) from None
        if self._has_memory:
            self._recall(0, seat)
        row = self.actor.as_recorded(0, row)
        return np.concatenate([row, state_of(game)]) if self.description.state_size else row
