"""`covey record`: a function's or a checkpoint's episodes as a data set."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from covey.common.errors import ConfigError
from covey.common.global_random import GlobalRandom
from covey.common.wording import counted
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.scripted import Script
from covey.envs.source import EnvContext, find_env
from covey.evaluation.players import Players, find_player
from covey.report.screen import Lines
from covey.report.text import value_text
from covey.rl.offline.recording import Recorder
from covey.rl.offline.table import needed
from covey.rl.settings import Settings
from covey.store.files import move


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
    source = find_env(env_name, env_config, most_steps)
    if isinstance(player := find_player(policy, "--policy"), Script) and explore:
        raise ConfigError("--explore is for a checkpoint. A function makes its own noise.")
    path = out / f"episodes-seed{seed}.parquet"
    if path.exists():
        raise ConfigError(f"{path} exists already. To add other episodes, give another --seed.")
    with (
        GlobalRandom(np.random.SeedSequence(seed)),
        contextlib.closing(source.make_with_agents(EnvContext(env_config))) as env,
    ):
        players = Players(env, None, player, explore=explore)
        players.begin(0, seed)
        game, unfinished = Game(0, players.seat), path.with_name(f".{path.name}")
        game.attach(env, Settings.evaluation_max_episode_steps)
        out.mkdir(parents=True, exist_ok=True)
        recorder, played = Recorder(env, players.action, Settings.action_mask_key), list[Any]()
        try:
            with faults_located(game), contextlib.closing(recorder.write(unfinished, game, episodes, seed)) as writing:
                played.extend(writing)
        finally:
            if played:  # a slow simulator's episodes are worth keeping
                move(unfinished, path)
            unfinished.unlink(missing_ok=True)
    returns, steps = [episode.total_reward for episode in played], sum(episode.length for episode in played)
    return f"{source.name}: recorded {counted(episodes, 'episode')} of {policy}", [
        ("Return", "mean {}, from {} to {}".format(*(value_text(float(f(returns))) for f in (np.mean, min, max)))),
        ("Wrote", f"{path}: {steps:,} steps, {path.stat().st_size / 2**20:,.2f} MiB"),
        ("Use", f"BCConfig().offline_data(input_={out.as_posix()!r}), or training(warm_start={out.as_posix()!r})"),
    ]
