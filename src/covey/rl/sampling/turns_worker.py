"""A worker whose episodes are driven by someone else. It answers whichever ask, so none waits for another."""

import collections
import dataclasses
import heapq
from collections.abc import Mapping
from time import perf_counter
from typing import Any, cast

import numpy as np

from covey.common.arrays import Floats
from covey.common.errors import ConfigError, EnvError
from covey.common.nested import flatten
from covey.common.notices import notify
from covey.common.wording import brief
from covey.envs.actions import action_row, policy_rows
from covey.envs.adapter import AdaptedEnv
from covey.envs.batch.episodes import EpisodeObserver
from covey.envs.batch.protocol import CUT, TERMINATED, TRUNCATED, EpisodeSummary
from covey.envs.batch.slot import EnvSlot
from covey.envs.observations import BadValueError
from covey.envs.turns import Inbox, Lost, Reply, Turn, TurnEnv, encoded, require_no_stray_mask
from covey.rl.data.fragment import DEFAULT_POLICY, Fragment, Sample
from covey.rl.kernels.acting import ALL_WELL
from covey.rl.policy.description import PolicySpaces
from covey.rl.sampling.actor import Actor, Duty
from covey.rl.sampling.recipe import Quota, Seen, Snapshot
from covey.rl.sampling.step_notes import StepNotes
from covey.rl.sampling.tracks import Span, Track, as_fragment
from covey.rl.sampling.worker import RolloutWorker
from covey.store.state import State

MOST_AT_ONCE = 32
TICK_SECONDS = 0.2  # Windows delivers Ctrl-C only between waits


class OpenEpisode:
    """It has a slot to itself, whose index is also its stream. Between its turns, its last row awaits a reward."""

    def __init__(self, slot: EnvSlot) -> None:
        self.slot, self.track = slot, Track(lane=slot.index)
        self.action: Any = None


class TurnsWorker(RolloutWorker[AdaptedEnv]):
    """A step counts once its reward has come. Open episodes are not saved, since nobody here could replay them."""

    _inbox: Inbox | None = None

    @property
    def _env_count(self) -> int:
        return 1

    def _connect(self, observers: list[EpisodeObserver]) -> None:
        settings, env = self._settings, self._adapted[0]
        self._spaces = PolicySpaces(env.observation_space, env.action_space)
        description = self._recipe.describe(settings, self._spaces)
        self._encoder, self._decode = description.new_encoder(watches_texts=True), description.new_decoder()
        self.observations = np.zeros((MOST_AT_ONCE, self._encoder.width), np.float32)  # of those that act together
        self.rewards = np.zeros(MOST_AT_ONCE)
        self._actor = Actor(description, self._encoder, self, Duty(settings, self._recipe.explore, True))
        self._actor.rollout.make_room(1)
        self._description = description
        self._rows: collections.Counter[int] = collections.Counter()  # in this fragment, by slot
        self._notes = None
        if settings.needs_step_notes or self._notes_origins:
            self._notes = StepNotes(settings, lambda slot: self._rows[slot], self._notes_origins)
        self._observers = [*observers, self._notes] if self._notes else observers
        self._open: dict[str, OpenEpisode] = {}
        self._all_slots: list[EnvSlot] = []
        self._free_slots: list[int] = []  # a heap
        self._stepped: dict[OpenEpisode, None] = {}  # those with rows that are in no span yet
        self._spans: list[Span] = []
        self._finished: list[EpisodeSummary] = []
        self._lost = 0
        self._inbox = cast(TurnEnv, env.env).open()

    def seen(self) -> Seen:
        return Seen([{DEFAULT_POLICY: self._spaces}], None, "clients")

    def load_weights(self, snapshots: Mapping[str, Snapshot]) -> Any:
        return self._actor.load(snapshots[DEFAULT_POLICY].parameters)

    def sample(self, weights: Any, snapshots: Mapping[str, Snapshot], steps: int) -> Sample:
        assert self._inbox is not None
        started, wanted, inference_seconds = perf_counter(), steps * self._slots, 0.0
        self._actor.begin(weights, snapshots[DEFAULT_POLICY])
        self._steps = 0
        while self._steps < wanted:
            events = self._inbox.take(min(MOST_AT_ONCE, wanted - self._steps), TICK_SECONDS)
            self._watchdog.feed()
            before = perf_counter()
            self._answer(events)
            inference_seconds += perf_counter() - before
        fragments = {DEFAULT_POLICY: self._close_fragment()}
        finished, lost, self._finished, self._lost = self._finished, self._lost, [], 0
        return Sample(fragments, wanted, finished, lost, perf_counter() - started, inference_seconds, wanted)

    def _answer(self, events: list[Turn | Lost]) -> None:
        due: list[Turn] = []
        for event in events:
            if isinstance(event, Lost):
                self._drop(*event)
                continue
            if event.terminated and self._adapted[0].never_terminates:
                event = dataclasses.replace(event, terminated=False, truncated=True)
            try:
                row = self._checked(event)
            except BadValueError as error:
                self._drop(event.episode, str(error))
                event.reply(Reply(error=str(error)))
                continue
            if event.is_first:
                self._begin(event)
            elif self._take_step(event, row):
                event.reply(Reply(is_done=True))
                continue
            self.observations[len(due)] = row
            due.append(event)
        if due:
            self._act(due)

    def _is_truncated(self, turn: Turn) -> bool:
        if turn.is_first:
            return False
        return turn.truncated or self._open[turn.episode].slot.length + 1 == self._adapted[0].time_limit

    def _checked(self, turn: Turn) -> Floats | None:
        """Its observation as a row, unless it is terminated. Nothing has changed if this raises."""
        encoder = self._encoder
        require_no_stray_mask(turn, self._settings.action_mask_key, encoder.reads_mask)
        for key in () if turn.is_first else self._settings.info_keys:
            if not isinstance(turn.info.get(key, flatten(turn.info).get(key)), int | float):
                raise BadValueError(f"info lacks the number {key!r}, which info_keys asks for")
        if turn.terminated:
            return None
        row = encoded(encoder, turn.observation, is_acted_on=not self._is_truncated(turn))
        if not row[encoder.mask].any():  # of an episode that is cut short, whose value is still estimated
            row[encoder.mask] = 1
        return row

    def _begin(self, turn: Turn) -> None:
        if self._free_slots:
            slot = self._all_slots[heapq.heappop(self._free_slots)]
        else:
            index = len(self._all_slots)
            slot = EnvSlot(index, self.observations[0], self._encoder, self._observers, self._owner.identity)
            self._all_slots.append(slot)
            if index:  # callbacks look an episode's env up by its slot
                self._adapted.append(self._adapted[0])
        slot.length, slot.total_reward = 0, 0.0
        slot.episodes_begun += 1
        self._open[turn.episode] = OpenEpisode(slot)
        slot.open_episode(turn.observation, turn.info)

    def _take_step(self, turn: Turn, row: Floats | None) -> bool:
        """Give the episode's open row its reward. Returns whether that has ended it."""
        episode, is_done = self._open[turn.episode], turn.terminated or self._is_truncated(turn)
        slot = episode.slot
        episode.track.close_row(turn.reward, turn.duration)
        self._stepped[episode] = None
        self._steps += 1
        self._rows[slot.index] += 1
        slot.length += 1
        slot.total_reward += turn.reward
        if slot.episode:
            observation = slot.episode.last_observation_for() if turn.observation is None else turn.observation
            slot.observe_step(episode.action, observation, turn.reward, turn.info)
        if not is_done:
            return False
        if row is None:
            self._add_span(episode, TERMINATED, None)
        else:
            self._recall(0, episode.track, turn.reward)
            self._add_span(episode, TRUNCATED, self._actor.as_recorded(0, row))
        slot.end_episode(turn.terminated)
        self._finished.append(slot.finished.pop())
        self._release(turn.episode)
        return True

    def _drop(self, name: str, why: str) -> None:
        """The steps that it did take are learned from like any that a batch's end cuts off. It has no return."""
        self._lost += 1
        notify(
            f"An episode was dropped, since {why}. It counts in no return, and num_faulty_episodes in the results "
            "counts all such episodes.",
            topic="episode dropped",
        )
        if episode := self._open.get(name):
            if episode in self._stepped:
                self._cut(episode)
            self._release(name)

    def _release(self, name: str) -> None:
        heapq.heappush(self._free_slots, self._open.pop(name).slot.index)

    def _cut(self, episode: OpenEpisode) -> None:
        self._add_span(episode, CUT, episode.track.rows[-1][: self._actor.final_width])  # where its open row begins

    def _add_span(self, episode: OpenEpisode, ending: int, final: Floats | None) -> None:
        self._spans.append(episode.track.take(ending, final))
        del self._stepped[episode]

    def _recall(self, place: int, track: Track, reward: float) -> None:
        """Put what an episode remembers into one of the actor's places."""
        actor = self._actor
        actor.rollout.drifts[place] = 0 if track.drift is None else track.drift
        if track.memory is None:
            actor.begin_episode(place)
            return
        actor.load_memory(place, track.memory)
        if actor.needs_rewards:
            self.rewards[place] = reward
            actor.note_rewards(place, place + 1)

    def _act(self, due: list[Turn]) -> None:
        """Their observations are the first of `observations`."""
        actor, rollout, count = self._actor, self._actor.rollout, len(due)
        episodes = [self._open[turn.episode] for turn in due]
        for place, (turn, episode) in enumerate(zip(due, episodes, strict=True)):
            self._recall(place, episode.track, turn.reward)
        rollout.cursors[:count] = 0
        chosen, records = rollout.chosen[:count], rollout.records[:count, 0]
        if self._recipe.explore:
            records[:, -chosen.shape[1] :] = self.streams.rng.standard_normal(chosen.shape, np.float32)
        call = actor.prepare(0, count, 1)
        while (suspect := call()) != ALL_WELL:  # it is out of bounds, which is pointed out once
            self._encoder.inspect(self.observations[suspect], f"step {episodes[suspect].slot.length} of an episode")
        for place, turn in enumerate(due):
            if turn.taken_action is not None:
                chosen[place] = records[place, -chosen.shape[1] :] = self._taken(turn, self.observations[place])
        for place, action in enumerate(self._decode(chosen)):
            episode = episodes[place]
            track, episode.action = episode.track, action
            track.rows.append(records[place].copy())
            track.steps += 1
            track.memory, track.drift = actor.save_memory(place), rollout.drifts[place].copy()
            due[place].reply(Reply(action))

    def _taken(self, turn: Turn, observation: Floats) -> Floats:
        """The action that the sender has chosen, as the policy would have given it."""
        description, name = self._description, self._name
        if not self._settings.keeps_raw_observations or description.body.sees_action:
            raise ConfigError(
                f"{name} takes actions of its own (log_action). Only DQN, SAC, TD3 and DDPG can learn from those, and "
                "not with a network that sees the previous action."
            )
        try:
            row = action_row(description.action_space, turn.taken_action)
        except BadValueError as error:
            raise EnvError(f"{name} has taken the action {brief(turn.taken_action)}: {error}.") from None
        choices, mask = description.actions.choices, observation[self._encoder.mask]
        if len(mask) and not mask[np.cumsum([0, *choices[:-1]]) + row[: len(choices)].astype(int)].all():
            raise EnvError(f"{name} has taken the action {brief(turn.taken_action)}, which its action mask forbids.")
        taken: Floats = policy_rows(description.action_space, description.normalize_actions, row[None])[0]
        return taken

    def _close_fragment(self) -> Fragment:
        for episode in list(self._stepped):
            self._cut(episode)
        spans, self._spans = sorted(self._spans, key=lambda span: span.lane), []  # as the notes are
        widths = self._actor.final_width, self._actor.rollout.records.shape[2]
        place = self._recipe.indices.index(self.worker_index), len(self._recipe.indices)
        fragment = as_fragment(spans, widths, place, self._actor.new_moments())
        if self._notes:
            lengths = np.array([self._rows[slot] for slot in range(max(self._rows) + 1)])
            fragment = self._notes.applied_to(fragment, lengths)
        self._rows.clear()
        return fragment

    def evaluate(
        self, weights: Any, snapshots: Mapping[str, Snapshot], number: int, quota: Quota
    ) -> list[EpisodeSummary]:
        raise ConfigError(self._adapted[0].env.why_not_played)

    def _episode_length(self, slot: int) -> int:
        return self._all_slots[slot].length if slot < len(self._all_slots) else 0

    def _can_restore(self, saved: State) -> bool:
        return not saved["slots"][0]

    def _restore(self, saved: State) -> None:
        super()._restore(saved | {"generation": saved["generation"] + 1})  # so that episodes get new ids

    def close(self) -> None:
        inbox, self._inbox = self._inbox, None
        if inbox:
            inbox.close()
        del self._adapted[1:]
        super().close()

    # Its envs are elsewhere, so it has none to reset, replace or save.

    def _reset(self, slot: int, seed: int) -> None:
        pass

    def _note_crash(self, slot: int) -> None:
        pass

    def _save_slot(self, slot: int) -> State:
        return {}

    def _restore_slot(self, slot: int, saved: State) -> str:
        return ""

    def _save_between_episodes(self) -> Any:
        return None

    def _load_between_episodes(self, saved: Any) -> None:
        pass
