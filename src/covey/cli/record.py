"""`covey record`: a function's or a checkpoint's episodes as a data set."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from covey.common import secrets
from covey.common.errors import ConfigError
from covey.common.global_random import GlobalRandom
from covey.common.notices import notify
from covey.common.wording import counted
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.scripted import Script
from covey.envs.source import EnvContext, find_env
from covey.evaluation.players import Players, find_player
from covey.experiment.signals import leave_for
from covey.report.screen import Lines
from covey.report.text import value_text
from covey.rl.offline.columns import needed
from covey.rl.offline.growing_file import GrowingFile, require_unused
from covey.rl.offline.recording import Recorder
from covey.rl.settings import Settings


@contextlib.contextmanager
def _signals_unwinding() -> Iterator[None]:
    """Let a request to end close the env and the file, as Ctrl-C does. A signal that is ignored stays so."""
    numbers = []
    if threading.current_thread() is threading.main_thread():
        known = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
        numbers = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]

    def leave(received: int, frame: object) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)  # a scheduler signals the process and then its group
        leave_for(signal.Signals(received))

    for number in numbers:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def record(
    env_name: str,
    env_config: dict[str, Any],
    policy: str,
    episodes: int,
    out: Path,
    seed: int,
    explore: bool,
    most_steps: int | None,
) -> tuple[str, Lines]:
    needed("pyarrow")
    secrets.note(env_config)
    source = find_env(env_name, env_config, most_steps)
    if isinstance(player := find_player(policy, "--policy"), Script) and explore:
        raise ConfigError("--explore is for a checkpoint. A function makes its own noise.")
    path = out / f"episodes-seed{seed}.parquet"
    require_unused(path)
    with (
        _signals_unwinding(),
        GlobalRandom(np.random.SeedSequence(seed)),
        contextlib.closing(source.make_with_agents(EnvContext(env_config))) as env,
    ):
        players = Players(env, None, player, explore=explore)
        players.begin(0, seed)
        game = Game(0, players.seat)
        game.attach(env, Settings.evaluation_max_episode_steps)
        out.mkdir(parents=True, exist_ok=True)
        recorder = Recorder(env, players.action, Settings.action_mask_key)
        file = GrowingFile(path, recorder.schema())
        played: list[EpisodeSummary] = []
        try:
            with faults_located(game):
                for number in range(episodes):
                    played.append(recorder.play_episode(file, game, number, seed if number == 0 else None))
        finally:
            if played:
                file.close()
            else:
                file.discard()
            if 0 < len(played) < episodes:
                with contextlib.suppress(OSError):  # the terminal may have hung up
                    notify(f"{path} keeps the {counted(len(played), 'episode')} that had finished.")
    returns, steps = [episode.total_reward for episode in played], sum(episode.length for episode in played)
    return f"{source.name}: recorded {counted(episodes, 'episode')} of {policy}", [
        ("Return", "mean {}, from {} to {}".format(*(value_text(float(f(returns))) for f in (np.mean, min, max)))),
        ("Wrote", f"{path}: {steps:,} steps, {path.stat().st_size / 2**20:,.2f} MiB"),
        ("Use", f"BCConfig().offline_data(input_={out.as_posix()!r}), or training(warm_start={out.as_posix()!r})"),
    ]
