"""A teacher's steps. Noise disturbs what it plays but not what it is said to have done, so that the data shows how it
recovers from a copy's mistakes (DART, Laskey et al. 2017)."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import CoveyError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.envs.actions import continuous_spread, policy_rows, random_row
from covey.envs.agents import masks
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located, turns
from covey.envs.scripted import CheckedPlayer, Script, Surroundings
from covey.envs.source import EnvContext
from covey.rl.agents.lineup import Lineup, Seating
from covey.rl.data.steps import NONE, Steps
from covey.rl.offline.loading import new_steps
from covey.rl.policy.description import PolicyDescription
from covey.rl.settings import Settings
from covey.rl.streams import Purpose, stream

RANDOM_SHARE, SPREAD = 0.1, 0.2  # of choices and of amounts, on average. Each episode has its own multiple of them
CHUNK_ROWS = 1024
MOST_CRASHES_FIRST = 10  # before any whole episode: the env is then taken to be broken


class _Pupil:
    """One policy's rows so far."""

    def __init__(self, description: PolicyDescription) -> None:
        self.description, self.steps = description, new_steps(description)
        self.encoder, self.decode = description.new_encoder(watches_texts=True), description.new_decoder()
        self.spread = np.nan_to_num(continuous_spread(description.action_space, description.normalize_actions))
        self._waiting: list[tuple[Floats, Floats, int]] = []

    def see(self, seat: Seat) -> Floats:
        observation, key, mask = seat.observation, self.description.action_mask_key, self.encoder.mask
        if self.description.mask_in_info and key:
            observation = masks.with_mask(key, mask.stop - mask.start, observation, seat.info)
        self.encoder.require_usable(frame := self.encoder.encode(observation))
        return frame

    def add(self, frame: Floats, action: Floats, previous: int) -> int:
        """Returns its row."""
        self._waiting.append((frame, action, previous))
        if len(self._waiting) == CHUNK_ROWS:
            self.flush()
        return self.steps.count + len(self._waiting) - 1

    def flush(self) -> None:
        if self._waiting:
            frames, actions, previous = map(np.array, zip(*self._waiting, strict=True))
            self.steps.add(frames, actions, previous)
            self._waiting.clear()


class _Lesson:
    def __init__(
        self,
        env: AgentsEnv,
        settings: Settings,
        lineup: Lineup,
        pupils: Mapping[str, _Pupil],
        script_of: Callable[[str], Script],
    ) -> None:
        self.env, self._key, self._pupils, self._script_of = env, settings.action_mask_key, pupils, script_of
        self._seating = Seating(lineup, env.cast, settings.action_mask_key)
        self.rng, self.noise = np.random.default_rng(stream(settings.seed, Purpose.WARM_START, 0)), 0.0
        self._players: dict[tuple[str, Any], CheckedPlayer] = {}
        self._last_rows: dict[Any, int] = {}

    def seat(self, game: Game, seat: Seat) -> None:
        seat.policy = name = self._seating.policy_of(seat.agent, game.episode)
        if (name, seat.agent) not in self._players:
            observed, acted = self._seating.spaces_of(name, seat.agent, self.env.spaces(seat.agent, seat.observation))
            around = Surroundings(
                observed, acted or next(iter(self._pupils.values())).description.action_space, self._key, self.rng
            )
            label = "warm_start" if name in self._pupils else f"policy {name!r}"
            self._players[name, seat.agent] = CheckedPlayer(self._script_of(name), around, label)
        seat.player, self._last_rows[seat.agent] = self._players[name, seat.agent], NONE
        seat.player.begin(self.env, seat.agent)

    def act(self, seat: Seat) -> None:
        pupil = self._pupils.get(seat.policy)
        frame = pupil.see(seat) if pupil else None  # first, since the teacher may change what it is given
        row = seat.player.row(seat.observation, seat.reward, seat.info)
        if not pupil or frame is None:
            seat.action = seat.player.action(row)
            return
        description, shape = pupil.description, pupil.description.actions
        action, choices = (
            policy_rows(description.action_space, description.normalize_actions, row[None])[0],
            len(shape.choices),
        )
        self._last_rows[seat.agent] = pupil.add(frame, action, self._last_rows[seat.agent])
        played = action.copy()
        played[choices:] += self.noise * SPREAD * pupil.spread * self.rng.standard_normal(shape.continuous)
        if choices and self.rng.random() < self.noise * RANDOM_SHARE:
            played[:choices] = random_row(shape, frame[pupil.encoder.mask], self.rng)[:choices]
        seat.action = next(iter(pupil.decode(played[None])))


def demonstrate(
    settings: Settings,
    lineup: Lineup,
    descriptions: Mapping[str, PolicyDescription],
    script_of: Callable[[str], Script],
) -> dict[str, Steps]:
    """For the policies in `descriptions` that got to play. `script_of` says who plays in any policy's place."""
    pupils = {name: _Pupil(description) for name, description in descriptions.items()}
    source = settings.find_env()
    new_env = functools.partial(source.make_with_agents, EnvContext(source.config, 0, 0, settings.num_workers))
    with GlobalRandom(stream(settings.seed, Purpose.WARM_START, 1)), contextlib.ExitStack() as stack:

        def replace_env() -> AgentsEnv:
            stack.close()
            return stack.enter_context(contextlib.closing(new_env()))

        _play(_Lesson(replace_env(), settings, lineup, pupils, script_of), settings, replace_env)
    for pupil in pupils.values():
        pupil.flush()
    return {name: pupil.steps.seal() for name, pupil in pupils.items() if pupil.steps.count}


def _play(lesson: _Lesson, settings: Settings, replace_env: Callable[[], AgentsEnv]) -> None:
    """An env that raises is replaced, as in training. The teacher's steps before that are as good as any."""
    game = Game(0, lesson.seat, identity=lambda: settings.seed)
    game.attach(lesson.env, None)
    seed: int | None = int(lesson.rng.integers(2**31))
    left, crashes, has_finished_one = settings.warm_start_steps, 0, False
    with faults_located(game):
        while left > 0:
            lesson.noise = lesson.rng.uniform(0, 2)
            try:
                for _ in turns(game, seed, lesson.act):
                    if game.length >= left:
                        break
            except CoveyError:  # a bad value or a fault of the teacher's, which a new env would not mend
                raise
            except Exception as error:
                crashes += 1
                if not settings.recreate_failed_workers or (crashes >= MOST_CRASHES_FIRST and not has_finished_one):
                    raise
                notify(
                    f"{lesson.env.name} raised {type(error).__name__} while the warm start's teacher played. A new "
                    "env takes over.",
                    topic="warm start crash",
                )
                left -= max(1, game.length)
                lesson.env, seed = replace_env(), int(lesson.rng.integers(2**31))
                game.attach(lesson.env, None)
            else:
                left -= max(1, game.length)
                seed, has_finished_one = None, True
