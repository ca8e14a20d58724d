"""Playing whole episodes outside training."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from covey.common.errors import CoveyError, EnvError
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.batch.protocol import CONTINUES
from covey.envs.observations import BadValueError


class Turn(NamedTuple):
    """An action whose outcome is known. The seat holds the observation that followed it."""

    seat: Seat
    note: Any
    reward: float
    ending: int


def turns(game: Game, seed: int | None, act: Callable[[Seat], Any]) -> Iterator[Turn]:
    """Of one episode. `act` sets a seat's action, and returns a note that comes back with the turn."""
    notes: dict[Any, Any] = {}
    game.begin_episode(seed, None)
    while not game.is_over:
        for seat in game.due:
            if seat.agent in notes:
                yield Turn(seat, notes[seat.agent], seat.reward, CONTINUES)
            notes[seat.agent] = act(seat)
        for seat in game.step():
            if seat.agent in notes:
                yield Turn(seat, notes.pop(seat.agent), seat.reward, seat.ending)


@contextlib.contextmanager
def faults_located(game: Game) -> Iterator[None]:
    try:
        yield
    except BadValueError as error:
        raise EnvError(f"{game.env.name}, step {game.length}: {error}.") from None
    except (CoveyError, OSError):
        raise
    except Exception as error:
        raise EnvError(f"{game.env.name} raised {type(error).__name__}: {error}") from error
