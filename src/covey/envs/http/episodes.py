"""The episodes of a server's clients: their ids, the order of their steps, repeated requests and silence.

All of this runs in the event loop's thread.
"""

import asyncio
import collections
import functools
import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from covey.common import limits
from covey.common.wording import brief
from covey.envs.http import messages
from covey.envs.http.messages import Abandon, Answer, RefusedError, Start, Step
from covey.envs.turns import Lost, Reply, Turn

KEPT_ENDED = 10_000  # episodes whose last request can still be repeated
LINGER_SECONDS, NEXT_EPISODE_SECONDS = 5.0, 0.5


@dataclass
class _Episode:
    step: int  # of its latest request. The start is step 0
    digest: bytes  # of that request's body
    answer: asyncio.Future[Answer]
    has_durations: bool = False
    timer: asyncio.TimerHandle | None = None  # runs while it is the client's turn


class Episodes:
    """`submit` gets each turn once, however often its request is sent."""

    def __init__(self, submit: Callable[[Turn | Lost], None], timeout: float, why_stopped: str) -> None:
        self._submit, self._timeout, self._stopped = submit, timeout, messages.refusal("stopped", why_stopped)
        self._loop = asyncio.get_running_loop()
        self._open: dict[str, _Episode] = {}
        self._ended: collections.OrderedDict[str, _Episode] = collections.OrderedDict()
        self._is_stopped, self._next_start_by = False, 0.0

    async def start(self, body: bytes) -> Answer:
        request = messages.parsed(Start, body)
        if self._is_stopped:
            return self._stopped
        if problem := messages.bad_value_in(request):
            return _bad_value(problem)
        if len(self._open) >= limits.OPEN_EPISODES:
            raise RefusedError(
                "too_many_episodes",
                f"{limits.OPEN_EPISODES:,} episodes are open, which is the limit. End or abandon some.",
            )
        name = secrets.token_hex(12)
        episode = self._open[name] = _Episode(0, b"", self._loop.create_future())
        self._submit(Turn(name, self._replier(name), request.observation, is_first=True, info=request.info))
        return await episode.answer

    async def step(self, body: bytes) -> Answer:
        request = messages.parsed(Step, body)
        name, digest = request.episode, hashlib.blake2b(body, digest_size=16).digest()
        if self._is_stopped:
            self._pass_on_last_outcome(request)
            return self._tell_stopped(name)
        episode = self._find(name)
        if request.step == episode.step and digest == episode.digest:
            return await episode.answer
        self._require_next(name, episode, request.step)
        if episode.timer:
            episode.timer.cancel()
        episode.step, episode.digest, episode.answer = request.step, digest, self._loop.create_future()
        problem, has_duration = messages.bad_value_in(request), request.duration is not None
        if request.step > 1 and has_duration != episode.has_durations:
            problem = problem or "only some of its steps have a duration"
        episode.has_durations = has_duration
        if problem:
            self._submit(Lost(name, problem))
            self._settle(name, Reply(error=problem))
        else:
            assert request.reward is not None
            outcome = request.reward, request.terminated, request.truncated, request.info, request.duration
            self._submit(Turn(name, self._replier(name), request.observation, False, *outcome))
        return await episode.answer

    def _pass_on_last_outcome(self, request: Step) -> None:
        """The action has been taken, so a log still wants its reward. The episode is cut there."""
        episode = self._open.get(request.episode)
        if episode and request.step == episode.step + 1 and not messages.bad_value_in(request):
            assert request.reward is not None
            outcome = request.reward, request.terminated, not request.terminated, request.info, request.duration
            self._submit(Turn(request.episode, lambda reply: None, request.observation, False, *outcome))

    async def abandon(self, body: bytes) -> Answer:
        name = messages.parsed(Abandon, body).episode
        if self._is_stopped:
            return self._tell_stopped(name)
        while not (answer := self._find(name).answer).done():  # the policy must be done with its last turn
            await answer
        if name in self._open:
            self._lose(name, "its client abandoned it")
        return messages.answer({"episode": name, "action": None, "done": True})

    def _find(self, name: str) -> _Episode:
        if episode := self._open.get(name) or self._ended.get(name):
            return episode
        raise RefusedError(
            "unknown_episode",
            f"There is no episode {brief(name)}. It was abandoned, it was silent for longer than the episode_timeout "
            f"of {self._timeout:g} s, or it began before the server was restarted. Start a new one.",
        )

    def _require_next(self, name: str, episode: _Episode, step: int) -> None:
        if name not in self._open:
            problem = f"This episode ended at step {episode.step}. Start a new one."
        elif step == episode.step and step:
            problem = f"Step {step} has already come with another body. A repeat must have the same bytes."
        elif not episode.answer.done():
            problem = f"Step {episode.step} has not been answered yet. Wait for its action."
        elif step != episode.step + 1:
            problem = f"This episode's next step is {episode.step + 1}."
        else:
            return
        raise RefusedError("wrong_step", problem)

    def _replier(self, name: str) -> Callable[[Reply], None]:
        return functools.partial(self._reply_from_any_thread, name)

    def _reply_from_any_thread(self, name: str, reply: Reply) -> None:
        self._loop.call_soon_threadsafe(self._settle, name, reply)

    def _settle(self, name: str, reply: Reply) -> None:
        if not (episode := self._open.get(name)):  # the server has stopped meanwhile
            return
        if reply.error:
            answer = _bad_value(reply.error)
        else:
            try:
                answer = messages.answer({"episode": name, "action": reply.action, "done": reply.is_done})
            except ValueError:
                answer = messages.refusal("server_error", "The policy's action is not finite. Has training diverged?")
        episode.answer.set_result(answer)
        if reply.error or reply.is_done:
            self._ended[name] = self._open.pop(name)
            self._next_start_by = self._loop.time() + NEXT_EPISODE_SECONDS
            if len(self._ended) > KEPT_ENDED:
                self._ended.popitem(last=False)
        else:
            why = f"its client was silent for {self._timeout:g} s (episode_timeout)"
            episode.timer = self._loop.call_later(self._timeout, self._lose, name, why)

    def _lose(self, name: str, why: str) -> None:
        self._forget(name)
        self._submit(Lost(name, why))

    def _forget(self, name: str) -> None:
        if (episode := self._open.pop(name, None)) and episode.timer:
            episode.timer.cancel()

    def _tell_stopped(self, name: str) -> Answer:
        self._forget(name)
        return self._stopped

    async def stop(self) -> None:
        """Tell the clients that wait, and stay a little for those that are in mid-step or between two episodes."""
        self._is_stopped = True
        for name, episode in list(self._open.items()):
            if not episode.answer.done():
                episode.answer.set_result(self._tell_stopped(name))
        deadline = self._loop.time() + LINGER_SECONDS
        while self._loop.time() < (deadline if self._open else self._next_start_by):
            await asyncio.sleep(0.02)


def _bad_value(problem: str) -> Answer:
    return messages.refusal("bad_value", f"The episode was dropped, since {problem}. Start a new one.")
