"""What a centralised critic sees of a game: the env's state(), or else what all its agents last observed."""

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import EnvError
from covey.envs.agents.game import Game, of_agent
from covey.envs.batch.protocol import TERMINATED
from covey.envs.observations import BadValueError, ObservationEncoder
from covey.rl.agents.lineup import Seating
from covey.rl.settings import Settings


class CentralState:
    def __init__(self, seating: Seating, settings: Settings) -> None:
        self._size = seating.cast.state_size
        if not self._size and settings.model.use_sets:
            raise EnvError(
                "centralized_critic would see the other agents' lists in their order, and with their padding. Give "
                f"{seating.cast.env_name} a state() that returns a vector."
            )
        spaces = {} if self._size else seating.watched_spaces()
        self._encoders = {agent: ObservationEncoder(space) for agent, space in spaces.items()}

    def __call__(self, game: Game) -> Floats:
        if not self._size:
            if strangers := game.seats.keys() - self._encoders.keys():
                raise BadValueError(
                    f"agent {strangers.pop()!r} is not in possible_agents, so centralized_critic has no place for it "
                    "(list it there, or give the env a state())"
                )
            state = np.concatenate([self._observation(game, agent) for agent in self._encoders])
        elif len(state := game.env.state()) != self._size:
            raise BadValueError(f"state() has {len(state)} numbers, and had {self._size} at first")
        if not np.isfinite(state).all():
            raise BadValueError(f"{'state()' if self._size else 'an observation'} is not finite")
        return state

    def _observation(self, game: Game, agent: object) -> Floats:
        """Zeros for an agent that is not there."""
        seat, encoder = game.seats.get(agent), self._encoders[agent]
        if (
            not seat
            or seat.observation is None
            or seat.ending == TERMINATED
            or (seat.ending and seat.ended_at < game.length)
        ):
            return np.zeros(encoder.width, np.float32)
        try:
            return encoder.encode(seat.observation)
        except BadValueError as error:
            raise of_agent(agent, error) from None
