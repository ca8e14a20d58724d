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
from covey.envs.actions import action_shape
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.episode import Seat
from covey.envs.agents.game import Game
from covey.envs.agents.play import faults_located
from covey.envs.batch.protocol import EpisodeSummary
from covey.envs.scripted import CheckedPlayer, Script
from covey.envs.source import EnvContext, find_env
from covey.evaluation.players import Player, Players, find_player
from covey.experiment.signals import leave_for
from covey.report.screen import Lines
from covey.report.text import value_text
from covey.rl.checkpoint import stored_policy
from covey.rl.offline.choosing import (
    Choice,
    PolicyChoices,
    ScriptChoices,
    checked_share,
    policy_has_probabilities,
    script_has_probabilities,
)
from covey.rl.offline.columns import needed
from covey.rl.offline.growing_file import GrowingFile, require_unused
from covey.rl.offline.recording import Recorder
from covey.rl.policy.policy import Policy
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


class _Choices:
    """Gives each seat's action, with its probability."""

    def __init__(self, explore: bool, random_share: float, seed: int) -> None:
        self._explore, self._share, self._rng = explore, random_share, np.random.default_rng([seed, 2])
        self._by_player: dict[Policy | CheckedPlayer, PolicyChoices | ScriptChoices] = {}

    def __call__(self, seat: Seat) -> Choice:
        player = seat.player
        if player not in self._by_player:
            if isinstance(player, Policy):
                self._by_player[player] = PolicyChoices(player, self._explore, self._share, self._rng)
            else:
                self._by_player[player] = ScriptChoices(player, Settings.action_mask_key, self._share, self._rng)
        return self._by_player[player].choose(seat.observation, seat.reward, seat.agent, seat.info)


def _why_no_probabilities(env: AgentsEnv, player: Player, explore: bool, random_share: float) -> str:
    """Why the recording cannot hold its actions' probabilities. It is empty if it can."""
    if any(acted and action_shape(acted).continuous for _, acted in env.cast.spaces.values()):
        return "a continuous action has none"
    if isinstance(player, Script):
        are_known = script_has_probabilities(player, random_share)
    else:
        policies = [stored_policy(player, name) for name in player.state["policies"]]
        if any(policy._trained.actions.continuous for policy in policies):
            return "a continuous action has none"
        are_known = all(policy_has_probabilities(policy, explore, random_share) for policy in policies)
        if player.state.get("scripts") and not random_share:
            are_known = False
    if are_known:
        return ""
    return "a function or a noisy network may make choices that covey cannot see. Add --random-share"


def record(
    env_name: str,
    env_config: dict[str, Any],
    policy: str,
    episodes: int,
    out: Path,
    seed: int,
    explore: bool,
    most_steps: int | None,
    random_share: float = 0.0,
) -> tuple[str, Lines]:
    needed("pyarrow")
    secrets.note(env_config)
    source = find_env(env_name, env_config, most_steps)
    if isinstance(player := find_player(policy, "--policy"), Script) and explore:
        raise ConfigError("--explore is for a checkpoint. A function makes its own noise.")
    if checked_share(random_share, "--random-share") and isinstance(player, Script) and player.is_random:
        raise ConfigError("--random-share is for a function or a checkpoint. With --policy random, leave it out.")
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
        why_not = _why_no_probabilities(env, player, explore, random_share)
        recorder = Recorder(env, _Choices(explore, random_share, seed), Settings.action_mask_key, not why_not)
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
    mixed = f", with {100 * random_share:g}% random actions" if random_share else ""
    return f"{source.name}: recorded {counted(episodes, 'episode')} of {policy}{mixed}", [
        ("Return", "mean {}, from {} to {}".format(*(value_text(float(f(returns))) for f in (np.mean, min, max)))),
        ("Wrote", f"{path}: {steps:,} steps, {path.stat().st_size / 2**20:,.2f} MiB"),
        ("Chances", f"not logged, since {why_not}" if why_not else "each action's probability is in action_prob"),
        ("Use", f"data={out.as_posix()!r} in an algorithm, or warm_start={out.as_posix()!r} in covey.fit"),
    ]
