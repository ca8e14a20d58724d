"""`covey check`: the checks that training applies to an env, on their own."""

import contextlib
import functools
import statistics
from time import perf_counter
from typing import Any

from covey.backends.protocol import Backend, Reply, Slot
from covey.common.errors import CoveyError, EnvError
from covey.common.watchdog import Watchdog
from covey.common.wording import counted
from covey.envs.probe import Probe
from covey.envs.random_play import RandomPlayer
from covey.envs.source import EnvContext, EnvSource, find_env
from covey.envs.spaces import SpaceData, gymnasium_space
from covey.experiment.site import new_backend
from covey.report.screen import Lines
from covey.rl.sampling.pool import TICK_SECONDS, WorkerError
from covey.rl.settings import Settings

ENOUGH_EPISODES = 100


def check(env: str, env_config: dict[str, Any], seconds: float, timeout_seconds: float) -> tuple[str, Lines]:
    """The env runs in another process, so that a crash or a hang can be reported too."""
    source = find_env(env, env_config)
    with contextlib.closing(new_backend()) as backend:
        host = backend.host(_Examiner, (), Slot(), lambda text: None)
        _reply(backend)
        host.call("examine", source, seconds, timeout_seconds)
        reply = _reply(backend)
    return f"{source.name} can be trained", reply.value + [("Note", notice.text) for notice in reply.notices]


def _reply(backend: Backend) -> Reply:
    while not (reply := backend.wait(TICK_SECONDS)):
        pass
    if reply.failure:
        raise WorkerError(reply.failure)
    return reply


class _Examiner:
    def examine(self, source: EnvSource, seconds: float, timeout_seconds: float) -> list[tuple[str, str]]:
        return _examine(source, seconds, timeout_seconds)

    def close(self) -> None:
        pass


def _examine(source: EnvSource, seconds: float, timeout_seconds: float) -> list[tuple[str, str]]:
    make = functools.partial(source.make, EnvContext(source.config, worker_index=1, num_workers=2))
    with contextlib.closing(RandomPlayer(make, 0, Settings.action_mask_key)) as player:
        _play(player, seconds, timeout_seconds)
    findings = Probe(source, 2, Settings.action_mask_key, timeout_seconds).run(check_sharing=True)

    env, step_seconds, mask = player.env, statistics.median(player.step_seconds), player.encoder.mask
    lines = [
        ("Observes", f"{_one_line(env.observation_space)}, as {counted(player.encoder.size, 'input')}"),
        ("Acts", f"{_one_line(env.action_space)}{', under an action mask' if mask.stop else ''}"),
        ("Step", f"{step_seconds * 1e6:,.1f} microseconds (median of {len(player.step_seconds):,})"),
    ]
    if player.episodes:
        returns, lengths = zip(*player.episodes, strict=True)
        lines += [
            ("Length", f"mean {statistics.fmean(lengths):,.1f} steps, from {min(lengths):,} to {max(lengths):,}"),
            ("Return", f"mean {statistics.fmean(returns):.4g}, from {min(returns):.4g} to {max(returns):.4g}"),
            ("", f"of a random policy, over {counted(len(returns), 'episode')}"),
        ]
    else:
        lines.append(
            ("Note", f"No episode ended in {len(player.step_seconds):,} steps. If none ever does, set horizon.")
        )
    sharing = (
        f"{findings.conflict}, so each worker will get a process" if findings.conflict else "two can share a process"
    )
    return [*lines, ("Workers", sharing)]


def _one_line(space: SpaceData) -> str:
    return " ".join(str(gymnasium_space(space)).split())


def _play(player: RandomPlayer, seconds: float, timeout_seconds: float) -> None:
    deadline = perf_counter() + seconds
    try:
        with Watchdog(timeout_seconds) as watchdog:
            while not player.step_seconds or (perf_counter() < deadline and len(player.episodes) < ENOUGH_EPISODES):
                player.step()
                watchdog.feed()
    except CoveyError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(f"{player.env.name} raised {type(error).__name__}: {error}") from error
