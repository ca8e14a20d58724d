"""A worker whose envs have several agents, which may take turns, join and leave."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

from covey.common.arrays import Floats
from covey.common.errors import CoveyError
from covey.common.notices import notify
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game, of_agent
from covey.envs.batch import episode_restore
from covey.envs.batch.crashes import crash_reward
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.protocol import CUT, TERMINATED, TRUNCATED, EpisodeSummary
from covey.envs.observations import BadValueError
from covey.rl.agents.settings import AgentMapping
from covey.rl.data.fragment import Fragment, Origin, Sample
from covey.rl.sampling import game_restore
from covey.rl.sampling.agents_actor import AgentsActor
from covey.rl.sampling.central_state import CentralState
from covey.rl.sampling.recipe import Quota, Seen, Snapshot, WorkerRecipe
from covey.rl.sampling.seat_players import SeatPlayers
from covey.rl.sampling.team_costs import TeamCosts
from covey.rl.sampling.tracks import PASSING, Lanes, Span, Track, as_fragment
from covey.rl.sampling.worker import RolloutWorker
from covey.store.state import State

Weights = Callable[[str, bool | None], Any]  # from a policy, and whether it explores
MOST_STEPS_HELD = 10_000  # for which an agent's last row waits for a late reward, since the episode may never end


class AgentsWorker(RolloutWorker[AgentsEnv]):
    def _connect(self, observers: list[EpisodeObserver]) -> None:
        with self._watchdog:
            self._cast = self._adapted[0].cast
        self.agents = list(self._cast.spaces)
        if self._settings.steering_limits and not self._recipe.is_evaluation:
            observers = [*observers, TeamCosts(self._settings.steering_limits, lambda slot: self._games[slot])]
        self._games: list[Game] = [
            Game(index, self._seat, observers, self._owner.identity) for index in range(self._slots)
        ]
        self._stored_policies: Mapping[str, str] = {}  # by agent, while an episode is played again
        self._match: AgentMapping | None = None
        self._explores: bool | None = None
        self._states: dict[int, Floats] = {}  # of each game, since its last step
        self._ended: list[list[tuple[str, Span]]] = [[] for _ in self._games]  # in episodes that may yet break
        self._spans: dict[str, list[Span]] = collections.defaultdict(list)
        self._finished: list[EpisodeSummary] = []
        self._have_acted: list[set[Seat]] = [set() for _ in self._games]  # in this fragment, and in the game's episode
        # Once an env has rewarded an agent that was terminated, such agents' last rows stay open, oldest first.
        self._expects_late_rewards = False
        self._held: list[collections.OrderedDict[Seat, None]] = [collections.OrderedDict() for _ in self._games]
        self._lanes: dict[str, Lanes] = collections.defaultdict(Lanes)  # by policy
        self._steps: collections.Counter[tuple[str, str]] = collections.Counter()
        self._env_steps = self._agent_steps = 0
        self._inference_seconds = 0.0
        self._take_lineup()
        for game, env in zip(self._games, self._adapted, strict=True):
            game.attach(env, self._owner.default_limit)

    def _take_lineup(self) -> None:
        self._players = SeatPlayers(self._recipe, self._cast, self._slots, self._owner, self.streams.rng)
        is_central = self._settings.multiagent.centralized_critic
        self._central = CentralState(self._players.seating, self._settings) if is_central else None

    def adopt(self, recipe: WorkerRecipe) -> None:
        """Other policies, or another mapping. Episodes go on, unless one of their policies is gone."""
        self._recipe, self._settings = recipe, recipe.settings
        self._take_lineup()
        for game in self._games:
            seats = game.seats.values()
            for seat in seats:
                if not self._players.is_recorded(seat.policy):
                    seat.player.rows.clear()
            if not (self._recipe.is_evaluation or all(self._players.has(seat.policy) for seat in seats)):
                with self.streams.global_random, self._watchdog:
                    self._reset(game.index, self.streams.draw_seed())

    def seen(self) -> Seen:
        return Seen([self._players.spaces], self._cast)

    def _seat(self, game: Game, seat: Seat) -> None:
        name = (self._match or self._players.seating.mapping)(seat.agent, game.episode, self)
        self._players.seat(game, seat, self._stored_policies.get(seat.order[1], name))

    def _reset(self, slot: int, seed: int | None) -> None:
        game = self._games[slot]
        self._players.release(game)
        self._have_acted[slot].clear()
        self._held[slot].clear()
        for seat in game.seats.values():
            self._free_lane(seat)
        self._states.pop(slot, None)
        try:
            self._watchdog.feed()
            game.begin_episode(seed, self.streams.global_state())
        except (Exception, SystemExit) as error:
            self._restart(game, error)

    def _restart(self, game: Game, error: BaseException) -> None:
        self._owner.replace_env(game, error, self._adapted)
        self._ended[game.index].clear()
        self._reset(game.index, self.streams.draw_seed())

    def _note_crash(self, slot: int) -> None:
        """Nothing says whose action raised, so every agent that is still playing ends with the penalty."""
        if not self._counts_crashes:
            return
        game = self._games[slot]
        self._finished.append(game.crash_summary(self._players.shown_as))
        if not self._learns_from_crashes:
            return
        for seat in game.seats.values():
            if not seat.ending:
                seat.reward += crash_reward(seat.total_reward, self._lowest_returns.get(seat.policy, 0.0))
            self._end_life(game, seat, TERMINATED)
        self._keep_ended(game)

    def _episode_length(self, slot: int) -> int:
        return self._games[slot].length

    def _free_lane(self, seat: Seat) -> None:
        track: Track = seat.player
        if track.lane != PASSING:
            self._lanes[seat.policy].give_back(track.lane)
            track.lane = PASSING

    def load_weights(self, snapshots: Mapping[str, Snapshot]) -> Weights:
        def load(name: str, explores: bool | None) -> Any:
            return self._players.actor(name, explores).actor.load(snapshots[name].parameters)

        return functools.cache(load)

    def _begin_round(self, weights: Weights, snapshots: Mapping[str, Snapshot]) -> None:
        self._weights, self._snapshots = weights, snapshots
        self._active: dict[str, AgentsActor] = {}
        self._steps = collections.Counter()
        self._env_steps = self._agent_steps = 0
        self._inference_seconds = 0.0

    def _actor(self, name: str) -> AgentsActor:
        if not (actor := self._active.get(name)):
            actor = self._active[name] = self._players.actor(name, self._explores)
            actor.actor.begin(self._weights(name, self._explores), self._snapshots[name])
        return actor

    def sample(self, weights: Weights, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        started, restarts_before, wanted = perf_counter(), self._owner.restarts, steps * self._slots
        counts_agents = self._settings.multiagent.count_steps_by == "agent_steps"
        self._begin_round(weights, snapshots)
        while (self._agent_steps if counts_agents else self._env_steps) < wanted:
            self._advance(self._games)
        while self._settings.batch_mode == "complete_episodes" and (games := [g for g in self._games if g.length]):
            self._require_to_end(max(game.length for game in games))
            self._advance(games)
        fragments, seats = self._close_fragments(), collections.Counter[tuple[str, str]]()
        for (name, agent), count in self._steps.items():
            seats[self._players.shown_as(name), agent] += count
        finished, self._finished = self._finished, []
        counts = self._env_steps, finished, self._owner.restarts - restarts_before
        return Sample(fragments, *counts, perf_counter() - started, self._inference_seconds, self._agent_steps, seats)

    def evaluate(
        self, weights: Weights, snapshots: Mapping[str, Snapshot], number: int, quota: Quota
    ) -> list[EpisodeSummary]:
        self.streams.seed(number)
        self._begin_round(weights, snapshots)
        self._games[0].episodes_begun = 0  # an episode's id, which mappings read, is made of it
        with self.streams.global_random:
            self._finished = []
            self._reset(0, self.streams.env_seed(0))
            while not quota.is_met(len(self._finished), self._env_steps - self._games[0].length):
                self._advance(self._games)
        return self._evaluated(self._finished, quota)

    def play(self, match: AgentMapping, explores: bool, *evaluation: Any) -> list[EpisodeSummary]:
        """An evaluation under another mapping."""
        self._match, self._explores = match, explores
        try:
            return self.evaluate(*evaluation)
        finally:
            self._match = self._explores = None

    def _advance(self, games: Sequence[Game]) -> None:
        """The hot loop: one step of each game."""
        before, due, steps = perf_counter(), collections.defaultdict(list), self._steps
        for game in games:
            for seat in game.due:
                steps[seat.policy, seat.order[1]] += 1
                if seat.player.script:
                    self._follow_script(game, seat)
                else:
                    due[seat.policy].append((game, seat))
            self._agent_steps += len(game.due)
            self._have_acted[game.index].update(game.due)
        for name, seats in due.items():
            self._actor(name).act(seats, self.streams.rng, self._state_of)
        self._inference_seconds += perf_counter() - before
        for game in games:
            self._step(game)
            if perf_counter() > self._watchdog.feed_after:
                self._watchdog.feed()

    def _follow_script(self, game: Game, seat: Seat) -> None:
        track = seat.player
        try:
            row = track.script.row(seat.observation, seat.reward, seat.info)
        except BadValueError as error:
            raise self._owner.located(game, of_agent(seat.agent, error)) from None
        seat.action = track.script.action(row)
        track.actions.append(row)

    def _step(self, game: Game) -> None:
        self._states.pop(game.index, None)
        try:
            ended = game.step()
        except (Exception, SystemExit) as error:
            self._restart(game, error)
            if self._learns_from_crashes and not self._recipe.is_evaluation:
                self._env_steps += 1  # its rows are learned from
            return
        self._env_steps += 1
        if game.paid_late:
            self._note_late_rewards(game)
        if self._held[game.index]:
            self._release_held(game)
        for seat in ended:
            if self._expects_late_rewards and seat.ending == TERMINATED and seat.player.is_open and not game.is_over:
                self._held[game.index][seat] = None
            else:
                self._end_life(game, seat, seat.ending)
        if game.is_over:
            self._keep_ended(game)
            self._finished.append(game.summary(self._players.shown_as))
            for seat in game.seats.values():
                if seat.total_reward < self._lowest_returns.get(seat.policy, 0.0):
                    self._lowest_returns[seat.policy] = seat.total_reward
            self._owner.faults_in_a_row = 0
            self._reset(game.index, None)
        elif game.length > self._settings.max_replay_steps:
            for seat in (*game.due, *ended):
                seat.player.actions.clear()

    def _note_late_rewards(self, game: Game) -> None:
        for seat in game.paid_late:
            if seat in self._held[game.index] or not (seat.steps and self._players.is_recorded(seat.policy)):
                continue
            if self._settings.credit_late_rewards and seat.ending == TERMINATED:
                self._expects_late_rewards = True
                if game.length - seat.ended_at <= MOST_STEPS_HELD:  # so it was done before such rewards were expected
                    continue
            notify(
                f"{game.env.name} gave agent {seat.agent!r} a reward at step {game.length}, after it was done. That "
                "counts in the return, but is not learned from. To credit its last action, keep the agent alive "
                "without observations until then.",
                topic="reward after the end",
            )

    def _release_held(self, game: Game) -> None:
        """Close the last rows of terminated agents that have come back, or that can wait no longer."""
        held = self._held[game.index]
        released = dict.fromkeys(seat for seat in game.due if seat in held)
        for seat in held:
            if not game.is_over and game.length - seat.ended_at < MOST_STEPS_HELD:
                break
            released[seat] = None
        for seat in released:
            del held[seat]
            self._end_life(game, seat, TERMINATED)

    def _end_life(self, game: Game, seat: Seat, ending: int) -> None:
        track: Track = seat.player
        if track.is_open:
            track.close_row(seat.reward, game.time_since_action(seat))
            final = None
            if ending == TRUNCATED:
                actor = self._actor(seat.policy)
                has_final = game.has_observed(seat)
                final = actor.following(game, seat, self._state_of) if has_final else track.rows[-1][: actor.widths[0]]
            self._ended[game.index].append((seat.policy, self._take(game, seat, ending, final)))
        self._free_lane(seat)
        track.end_life()

    def _take(self, game: Game, seat: Seat, ending: int, final: Floats | None) -> Span:
        first = seat.steps - len(seat.player.rows)
        span: Span = seat.player.take(ending, final)
        if not self._notes_origins:
            return span
        return span._replace(origins=[Origin(game.episode, seat.agent, first + row) for row in range(len(span.rows))])

    def _keep_ended(self, game: Game) -> None:
        for name, span in self._ended[game.index]:
            self._spans[name].append(span)
        self._ended[game.index].clear()

    def _state_of(self, game: Game) -> Floats:
        if (state := self._states.get(game.index)) is None:
            assert self._central is not None
            try:
                state = self._states[game.index] = self._central(game)
            except BadValueError as error:
                raise self._owner.located(game, error) from None
            except CoveyError:
                raise
            except Exception as error:
                problem = BadValueError(f"state() raised {type(error).__name__}: {error}")
                raise self._owner.located(game, problem) from error
        return state

    def _close_fragments(self) -> dict[str, Fragment]:
        for game in self._games:
            self._keep_ended(game)
            for seat in game.due:
                if seat.player.is_open:
                    seat.player.close_row(seat.reward, game.time_since_action(seat))
        for game, have_acted in zip(self._games, self._have_acted, strict=True):
            for seat in sorted(have_acted.union(game.due), key=lambda seat: seat.number):
                if seat.player.rewards:
                    self._cut(game, seat)
            have_acted.clear()
        spans, self._spans = self._spans, collections.defaultdict(list)
        place = self._recipe.indices.index(self.worker_index), len(self._recipe.indices)
        actors = {name: self._actor(name) for name in (*self._active, *spans) if self._players.is_recorded(name)}
        return {name: as_fragment(spans[name], a.widths, place, a.actor.new_moments()) for name, a in actors.items()}

    def _cut(self, game: Game, seat: Seat) -> None:
        """Hand over the rows so far of an agent that goes on in the next fragment."""
        track: Track = seat.player
        actor = self._actor(seat.policy)
        if track.lane == PASSING:
            track.lane = self._lanes[seat.policy].take()
        following = track.rows[-1][: actor.widths[0]]  # an open row begins with the next observation
        if not track.is_open:
            following = actor.following(game, seat, self._state_of)
        self._spans[seat.policy].append(self._take(game, seat, CUT, following))

    def save(self) -> State:
        return super().save() | {"expects_late_rewards": self._expects_late_rewards}

    def _save_between_episodes(self) -> Any:
        return episode_restore.save_env(self._games[0])

    def _load_between_episodes(self, saved: Any) -> None:
        episode_restore.restore_env(self._games[0], saved)

    def _save_slot(self, slot: int) -> State:
        return game_restore.save_game(self._games[slot], self._players, self._settings.max_replay_steps)

    def _can_restore(self, saved: State) -> bool:
        return "seats" in saved["slots"][0]

    def _restore_slots(self, saved: State) -> list[str]:
        problems = super()._restore_slots(saved)
        taken = collections.defaultdict(list)
        for game in self._games:
            for seat in game.seats.values():
                taken[seat.policy].append(seat.player.lane)
            held = [seat for seat in game.seats.values() if seat.ending and seat.player.is_open]
            self._held[game.index].update(dict.fromkeys(sorted(held, key=lambda seat: seat.ended_at)))
        self._expects_late_rewards = saved.get("expects_late_rewards", False)
        self._lanes.update({name: Lanes(lanes) for name, lanes in taken.items()})
        return problems

    def _restore_slot(self, slot: int, saved: State) -> str:
        self._stored_policies = {agent: seat["policy"] for agent, seat in saved["seats"].items()}
        try:
            if lacking := [name for name in self._stored_policies.values() if not self._players.has(name)]:
                return f"there is no longer a policy {lacking[0]!r}"
            game, global_random = self._games[slot], self.streams.global_random
            return game_restore.restore_game(game, saved, self._players, global_random, self._watchdog)
        finally:
            self._stored_policies = {}
