"""How a network sees the agents that it plays."""

from covey.common.arrays import Floats
from covey.envs.agents import masks
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import of_agent
from covey.envs.observations import BadValueError, ObservationEncoder


class Viewer:
    def __init__(
        self, encoder: ObservationEncoder, mask_key: str | None, mask_in_info: bool, has_choices: bool
    ) -> None:
        self.encoder, self._options = encoder, encoder.mask.stop - encoder.mask.start
        self._info_key = mask_key if mask_in_info else None
        self._unexpected_key = mask_key if has_choices and not encoder.reads_mask else None

    def write(self, seat: Seat, row: Floats) -> None:
        observation, info = seat.observation, seat.info
        try:
            if self._info_key:
                observation = masks.with_mask(self._info_key, self._options, observation, info)
            elif info and self._unexpected_key and masks.mask_in(self._unexpected_key, info) is not None:
                raise masks.unannounced(self._unexpected_key)
            self.encoder.write(observation, row)
        except BadValueError as error:
            raise of_agent(seat.agent, error) from None

    def write_final(self, seat: Seat, row: Floats) -> None:
        """For an observation that is not acted on now, and whose mask may therefore allow nothing."""
        self.write(seat, row)
        try:
            self.encoder.require_finite(row)
        except BadValueError as error:
            raise of_agent(seat.agent, error) from None
        if self._options and seat.ending and not row[self.encoder.mask].any():
            row[self.encoder.mask] = 1

    def inspect(self, seat: Seat, row: Floats, where: str) -> None:
        try:
            self.encoder.inspect(row, f"agent {seat.agent!r}, {where}")
        except BadValueError as error:
            raise of_agent(seat.agent, error) from None
