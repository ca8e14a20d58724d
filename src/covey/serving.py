"""A trained policy behind the HTTP protocol, with a memory for each episode."""

import os
import time
from typing import Self

from covey.common.errors import ConfigError, EnvError
from covey.envs.http.address import LOOPBACK, USUAL_PORT, USUAL_TIMEOUT, Address, checked_timeout
from covey.envs.observations import BadValueError
from covey.envs.turns import Lost, Reply, Turn, as_bad_values, require_no_stray_mask
from covey.experiment.signals import StopSignals
from covey.rl.policy.policy import Policy
from covey.trials.folders import load_policy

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
    ) -> None:
        address, timeout = Address.checked(host, port, least_port=0), checked_timeout(episode_timeout)
        if not isinstance(policy, Policy | str | os.PathLike):
            raise ConfigError(f"covey serves a Policy, such as run.policy, or a folder; got a {type(policy).__name__}.")
        self._policy, self._explore = _own_copy(policy) if isinstance(policy, Policy) else load_policy(policy), explore
        listening = address.listen()
        from covey.envs.http.server import Server, Service

        self.url = Address(host, listening.getsockname()[1]).url
        spaces = self._policy._trained.observation_space, self._policy._trained.action_space
        self._server = Server([listening], address.token(), Service("serving", *spaces, timeout, self._answer))

    def _answer(self, event: Turn | Lost) -> None:
        if isinstance(event, Lost):
            self._policy.reset(agent_id=event.episode)
            return
        reply = Reply(is_done=True) if event.terminated or event.truncated else self._decided(event)
        if reply.is_done or reply.error:
            self._policy.reset(agent_id=event.episode)
        event.reply(reply)

    def _decided(self, turn: Turn) -> Reply:
        trained = self._policy._trained
        try:
            require_no_stray_mask(turn, trained.action_mask_key, bool(trained.mask_width))
            with as_bad_values():
                action = self._policy.act(
                    turn.observation, self._explore, turn.reward, agent_id=turn.episode, info=turn.info
                )
        except EnvError as error:
            cause = error.__context__  # which lacks the advice for callers in Python
            return Reply(error=str(cause if isinstance(cause, BadValueError) else error))
        return Reply(action)

    def wait(self) -> None:
        """Return on Ctrl-C or SIGTERM."""
        with StopSignals(lambda: None) as signals:
            while not signals.received:
                self._server.require_running()
                time.sleep(TICK_SECONDS)

    def close(self) -> None:
        """Tell the clients that it is stopping, and free the port."""
        self._server.close()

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
) -> None:
    """Answer HTTP clients with a trained policy's actions, until Ctrl-C or SIGTERM.

    The protocol is that of training on an `HttpEnv`. `covey.PolicyServer` does the same in the background.

    Args:
        policy: A `Policy`, or a folder that `covey.load_policy` takes.
        port: The TCP port to listen on, or 0 for any free one.
        host: The address to listen on. Any but a loopback one needs a token in the variable `COVEY_HTTP_TOKEN`.
        explore: Whether actions are drawn as in training. By default they are the best ones.
        episode_timeout: The seconds for which an episode may stay silent before its memory is dropped.
    """
    with PolicyServer(policy, port=port, host=host, explore=explore, episode_timeout=episode_timeout) as server:
        print(f"Serving on {server.url} until Ctrl-C.", flush=True)
        server.wait()
