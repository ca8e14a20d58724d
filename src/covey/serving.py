"""A trained policy behind the HTTP protocol, with a memory for each episode."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from covey.common.errors import ConfigError, EnvError
from covey.common.wording import counted
from covey.envs.http.address import LOOPBACK, USUAL_PORT, USUAL_TIMEOUT, Address, checked_timeout
from covey.envs.observations import BadValueError
from covey.envs.turns import Lost, Reply, Turn, as_bad_values, require_no_stray_mask
from covey.experiment.signals import StopSignals
from covey.rl.offline.choosing import PolicyChoices, checked_share
from covey.rl.policy.policy import Policy
from covey.trials.folders import load_policy

if TYPE_CHECKING:
    from covey.rl.offline.served_log import ServedLog

TICK_SECONDS = 0.2


class PolicyServer:
    """Serves a policy over HTTP from a thread of its own, until it is closed. It is also a context manager.

    It takes the arguments of `covey.serve`.

    Attributes:
        url: Where it listens. With `port=0`, this names the free port that it got.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str],
        *,
        port: int = USUAL_PORT,
        host: str = LOOPBACK,
        explore: bool = False,
        episode_timeout: float = USUAL_TIMEOUT,
        log: str | os.PathLike[str] | None = None,
        random_share: float = 0.0,
    ) -> None:
        share = checked_share(random_share, "random_share")
        address, timeout = Address.checked(host, port, least_port=0), checked_timeout(episode_timeout)
        if not isinstance(policy, Policy | str | os.PathLike):
            raise ConfigError(f"covey serves a Policy, such as run.policy, or a folder; got a {type(policy).__name__}.")
        self._policy = _own_copy(policy) if isinstance(policy, Policy) else load_policy(policy)
        self._choices = PolicyChoices(self._policy, explore, share, np.random.default_rng())
        self._log = None if log is None else self._new_log(log)
        listening = address.listen()
        if self._log:
            self._log.start()
        from covey.envs.http.server import Server, Service

        self.url = Address(host, listening.getsockname()[1]).url
        spaces = self._policy._trained.observation_space, self._policy._trained.action_space
        self._server = Server([listening], address.token(), Service("serving", *spaces, timeout, self._answer))

    def _new_log(self, folder: str | os.PathLike[str]) -> "ServedLog":
        from covey.rl.offline.served_log import ServedLog

        if not isinstance(folder, str | os.PathLike) or Path(folder).suffix.lower() in (".csv", ".parquet", ".jsonl"):
            raise ConfigError(f"log must name a folder, in which the server makes its own files; got {str(folder)!r}.")
        return ServedLog(Path(folder).expanduser().absolute(), self._policy._trained, self._choices.has_probabilities)

    def _answer(self, event: Turn | Lost) -> None:
        if isinstance(event, Lost):
            self._forget(event.episode)
            return
        try:
            with as_bad_values():
                reply = self._reply_to(event)
        except EnvError as error:
            cause = error.__context__  # which lacks the advice for callers in Python
            reply = Reply(error=str(cause if isinstance(cause, BadValueError) else error))
        if reply.is_done or reply.error:
            self._forget(event.episode)
        event.reply(reply)

    def _reply_to(self, turn: Turn) -> Reply:
        log, trained, stored = self._log, self._policy._trained, None
        if log and not turn.terminated:
            stored = log.stored(self._policy._joined(turn.observation, turn.info))
        if log and not turn.is_first:
            log.note_outcome(turn, stored)
        if turn.terminated or turn.truncated:
            return Reply(is_done=True)
        require_no_stray_mask(turn, trained.action_mask_key, bool(trained.mask_width))
        choice = self._choices.choose(turn.observation, turn.reward, turn.episode, turn.info)
        if log and stored is not None:
            log.note_decision(turn.episode, stored, choice)
        return Reply(choice.action)

    def _forget(self, episode: str) -> None:
        self._policy.reset(agent_id=episode)
        if self._log:
            self._log.forget(episode)

    def wait(self) -> None:
        """Return on Ctrl-C or SIGTERM."""
        with StopSignals(lambda: None) as signals:
            self._wait_for(signals)

    def _wait_for(self, signals: StopSignals) -> None:
        while not signals.received:
            self._server.require_running()
            if self._log:
                self._log.require_working()
            time.sleep(TICK_SECONDS)

    def close(self) -> None:
        """Tell the clients that it is stopping, free the port, and finish the log."""
        try:
            self._server.close()
        finally:
            if self._log:
                self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _own_copy(policy: Policy) -> Policy:
    """The caller may go on acting with the original, in another thread."""
    return Policy(policy._trained, policy.weights, policy._filter_moments, policy._choose._exploration)


def serve(
    policy: Policy | str | os.PathLike[str],
    *,
    port: int = USUAL_PORT,
    host: str = LOOPBACK,
    explore: bool = False,
    episode_timeout: float = USUAL_TIMEOUT,
    log: str | os.PathLike[str] | None = None,
    random_share: float = 0.0,
) -> None:
    """Answer HTTP clients with a trained policy's actions, until Ctrl-C or SIGTERM.

    The protocol is that of training on an `HttpEnv`. `covey.PolicyServer` does the same in the background.

    Args:
        policy: A `Policy`, or a folder that `covey.load_policy` takes.
        port: The TCP port to listen on, or 0 for any free one.
        host: The address to listen on. Any but a loopback one needs a token in the variable `COVEY_HTTP_TOKEN`.
        explore: Whether actions are drawn as in training. By default they are the best ones.
        episode_timeout: The seconds for which an episode may stay silent before its memory is dropped.
        log: A folder in which to store every step as a data set, with the probability that its action had.
        random_share: The share of the actions to draw at random from those that are allowed.
    """
    server = PolicyServer(
        policy,
        port=port,
        host=host,
        explore=explore,
        episode_timeout=episode_timeout,
        log=log,
        random_share=random_share,
    )
    with StopSignals(lambda: None) as signals, server:  # in this order, so that signals wait until the log is whole
        print(f"Serving on {server.url} until Ctrl-C.", flush=True)
        server._wait_for(signals)
    if server._log:
        print(f"Logged {counted(server._log.steps, 'step')} in {log}.")
