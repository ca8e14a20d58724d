"""`covey record`: a function's or a checkpoint's episodes as a data set."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from covey.cli.seats import usual_policy
from covey.common.errors import ConfigError
from covey.common.global_random import GlobalRandom
from covey.common.wording import counted
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.scripted import CheckedPlayer, Script, Surroundings
from covey.envs.source import EnvContext, find_env
from covey.report.screen import Lines
from covey.rl.checkpoint import read_checkpoint, stored_policy
from covey.rl.offline.recording import Recorder
from covey.rl.offline.table import needed
from covey.rl.policy.policy import Policy
from covey.rl.settings import Settings
from covey.rl.warm_start.teacher import is_checkpoint


class _Players:
    def __init__(self, policy: str, env: AgentsEnv, explore: bool, seed: int) -> None:
        self._env, self._explore, self._rng = env, explore, np.random.default_rng(seed)
        self._stored = read_checkpoint(policy) if is_checkpoint(policy) or "/" in policy or "\\" in policy else None
        self._script = None if self._stored else Script.of(policy, "--policy")
        if explore and self._script:
            raise ConfigError("--explore is for a checkpoint. A function makes its own noise.")
        self._players: dict[Any, Policy | CheckedPlayer] = {}

    def seat(self, game: Game, seat: Seat) -> None:
        if seat.agent not in self._players:
            self._players[seat.agent] = self._new_player(seat)
        player = seat.player = self._players[seat.agent]
        player.reset() if isinstance(player, Policy) else player.begin(self._env, seat.agent)

    def _new_player(self, seat: Seat) -> Policy | CheckedPlayer:
        if stored := self._stored:
            name = usual_policy(stored, seat.agent) if stored.seats else None
            return stored_policy(stored, stored.policy_name(name), self._rng)
        observed, acted = self._env.spaces(seat.agent, seat.observation)
        if not (self._script and acted):
            raise ConfigError(f"{self._env.name} gives agent {seat.agent!r} no action_space, which a recording needs.")
        return CheckedPlayer(self._script, Surroundings(observed, acted, Settings.action_mask_key, self._rng), "policy")

    def choose(self, seat: Seat) -> Any:
        if isinstance(seat.player, Policy):
            return seat.player.act(seat.observation, self._explore, seat.reward, agent_id=seat.agent, info=seat.info)
        return seat.player.action(seat.player.row(seat.observation, seat.reward, seat.info))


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
    source = dataclasses.replace(find_env(env_name, env_config, most_steps), as_agents=True)
    path = out / f"episodes-seed{seed}.parquet"
    if path.exists():
        raise ConfigError(f"{path} exists already. To add other episodes, give another --seed.")
    with GlobalRandom(np.random.SeedSequence(seed)), contextlib.closing(source.make(EnvContext(env_config))) as env:
        assert isinstance(env, AgentsEnv)
        players = _Players(policy, env, explore, seed)
        game, unfinished = Game(0, players.seat), path.with_name(f".{path.name}")
        game.attach(env, Settings.evaluation_max_episode_steps)
        out.mkdir(parents=True, exist_ok=True)
        recorder, played = Recorder(env, players.choose, Settings.action_mask_key), list[Any]()
        try:
            with faults_located(game), contextlib.closing(recorder.write(unfinished, game, episodes, seed)) as writing:
                played.extend(writing)
        finally:
            if played:  # a slow simulator's episodes are worth keeping
                unfinished.replace(path)
            unfinished.unlink(missing_ok=True)
    returns, steps = [episode.total_reward for episode in played], sum(episode.length for episode in played)
    return f"{source.name}: recorded {counted(episodes, 'episode')} of {policy}", [
        ("Return", f"mean {np.mean(returns):.6g}, from {min(returns):.6g} to {max(returns):.6g}"),
        ("Wrote", f"{path}: {steps:,} steps, {path.stat().st_size / 2**20:,.2f} MiB"),
        ("Use", f"BCConfig().offline_data(input_={out.as_posix()!r}), or training(warm_start={out.as_posix()!r})"),
    ]
