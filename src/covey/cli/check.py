"""`covey check`: the checks that training applies to an env, on their own."""

import collections
import contextlib
import statistics
from time import perf_counter
from typing import Any

import numpy as np

from covey.autotune.survey import Survey, survey
from covey.backends.protocol import Backend, Reply, Slot
from covey.cli.advice import advice
from covey.cli.field_advice import Checked, field_advice
from covey.cli.symptom_lines import WARNING, symptom_lines
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.watchdog import Watchdog
from covey.common.wording import counted, listed
from covey.diagnosis.hidden_state import hidden_state
from covey.diagnosis.transcript import random_transcript
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.agents.random_play import RandomAgents
from covey.envs.checking_encoder import CheckingEncoder
from covey.envs.comparison import Agreement, compare
from covey.envs.observations import ObservationEncoder
from covey.envs.probe import Findings, Player, Probe
from covey.envs.random_play import RandomPlayer
from covey.envs.source import EnvContext, EnvSource, find_env
from covey.envs.spaces import SEQUENCE, SpaceData, leaves, space_text
from covey.envs.vector import VectorEnvAdapter
from covey.experiment.site import new_backend
from covey.placement.machine import current_machine
from covey.report.screen import Lines
from covey.report.text import value_text
from covey.rl.compiled_envs import compile_if_asked
from covey.rl.sampling.pool import TICK_SECONDS, WorkerError
from covey.rl.settings import Settings

ENOUGH_EPISODES, ENOUGH_STEPS, MOST_KINDS = 100, 16_000, 6


def check(
    env: str, env_config: dict[str, Any], seconds: float, timeout_seconds: float, against: str | None = None
) -> tuple[str, Lines]:
    """The env runs in another process, so that a crash or a hang can be reported too."""
    source, original = find_env(env, env_config), find_env(against, env_config) if against else None
    with contextlib.closing(new_backend()) as backend:
        host = backend.host(_Examiner, (), Slot(), lambda text: None)
        _reply(backend)
        host.call("examine", source, original, seconds, timeout_seconds)
        reply = _reply(backend)
        host.call("survey", source, seconds / 4)
        seen = _reply(backend).value
        host.call("diagnose", source, seconds / 2, timeout_seconds)
        symptoms, needs_memory = _reply(backend).value
    lines, settings = reply.value
    lines += _about_copies(seen.findings)
    lines += [("Note", notice.text) for notice in reply.notices]
    lines += symptoms
    lines += advice(env, env_config, seen, int(current_machine().cpus), settings, needs_memory)
    title = f"{source.name} can be trained"
    if settings:
        title += ", with the settings below"
    if any(heading == WARNING for heading, _ in lines):
        title += ", but heed the warnings"
    return title, lines


def _reply(backend: Backend) -> Reply:
    while not (reply := backend.wait(TICK_SECONDS)):
        pass
    if reply.failure:
        raise WorkerError(reply.failure)
    return reply


class _Examiner:
    def examine(self, source: EnvSource, original: EnvSource | None, seconds: float, timeout_seconds: float) -> Checked:
        """The lines to show, and the settings without which the env cannot be trained."""
        lines, settings = _examine(source, seconds, timeout_seconds)
        if original:
            found = _compared(source, original, seconds, timeout_seconds)
            if found.difference:
                advice = (
                    " If they draw random numbers, both must draw the same, in order, from the env's own generator."
                )
                advice *= "reset(seed" in found.difference
                raise EnvError(f"{source.name} differs from {original.name}. {found.difference}.{advice}")
            lines.append(("Against", f"{original.name}: {_agreement(found)}"))
        return Checked(lines, settings)

    def survey(self, source: EnvSource, seconds: float) -> Survey:
        return survey(source, None, seconds)

    def diagnose(self, source: EnvSource, seconds: float, timeout_seconds: float) -> tuple[Lines, bool]:
        """Also whether a policy needs a memory."""
        transcript = random_transcript(source, ENOUGH_STEPS, seconds, compile_if_asked, timeout_seconds)
        hidden = hidden_state(transcript)
        return symptom_lines(transcript, hidden), hidden.verdict == "yes"

    def close(self) -> None:
        pass


def _compared(source: EnvSource, other: EnvSource, seconds: float, timeout_seconds: float) -> Agreement:
    """The first is compiled if it can be."""
    with contextlib.ExitStack() as stack:
        envs: list[Any] = []
        for one in (source, other):
            with GlobalRandom(np.random.SeedSequence(0)):
                envs.append(stack.enter_context(contextlib.closing(one.make(EnvContext(one.config, 1, 0, 2)))))
            if isinstance(envs[-1], AgentsEnv | VectorEnvAdapter):
                raise EnvError(f"--against compares single envs with one agent, and {one.name} is none.")
        compile_if_asked(envs[0])
        return compare(
            envs, Settings.action_mask_key, seconds, ENOUGH_EPISODES, stack.enter_context(Watchdog(timeout_seconds))
        )


def _against_python(probe: Probe, seconds: float, timeout_seconds: float) -> Agreement:
    """Play a compiled env, and raise if its functions give anything else as Python."""
    from covey.envs.compiled.twin import Twin  # which imports Gymnasium

    with probe.player(0) as player:
        twin = Twin(player.env.unwrapped._core, player.env.name)
        _play(player, seconds, timeout_seconds)
    return Agreement(len(player.step_seconds), len(player.episodes), twin.largest_difference)


def _agreement(found: Agreement) -> str:
    within = f"the same to within {found.largest_difference:.0e}" if found.largest_difference else "exactly the same"
    return f"{within}, over {counted(found.steps, 'step')} and {counted(found.episodes, 'episode')}"


def _examine(source: EnvSource, seconds: float, timeout_seconds: float) -> Checked:
    probe = Probe(source, 2, Settings.action_mask_key, timeout_seconds, prepare=compile_if_asked)
    with probe.player(0) as player:
        _play(player, seconds, timeout_seconds)
        lines = _of_agents(player) if isinstance(player, RandomAgents) else _of_one_agent(player)
    of_fields = field_advice(_encoders(player))
    lines += of_fields.lines
    step_seconds = statistics.median(player.step_seconds)
    lines.append(("Step", f"{step_seconds * 1e6:,.1f} microseconds (median of {len(player.step_seconds):,})"))
    if isinstance(player.env, VectorEnvAdapter):
        resets = {"NextStep": "at its next step", "SameStep": "at once", "Disabled": "by covey"}[player.env.mode]
        lines.append(("Vector", f"its first env was played. One that has ended is reset {resets}"))
    if player.env.is_compiled:
        lines.append(("Compiled", f"as in Python: {_agreement(_against_python(probe, seconds / 2, timeout_seconds))}"))
    if player.episodes:
        returns, lengths = zip(*player.episodes, strict=True)
        lines += [
            ("Length", f"mean {statistics.fmean(lengths):,.1f} steps, from {min(lengths):,} to {max(lengths):,}"),
            (
                "Return",
                "mean {}, from {} to {}".format(*(value_text(f(returns)) for f in (statistics.fmean, min, max))),
            ),
            ("", f"of a random policy, over {counted(len(returns), 'episode')}"),
        ]
    else:
        lines.append(
            ("Note", f"No episode ended in {len(player.step_seconds):,} steps. If none ever does, set horizon.")
        )
    return Checked(lines, of_fields.settings)


def _about_copies(findings: Findings) -> Lines:
    if findings.only_one:
        sharing = f"one at most, with one env, since {findings.only_one}. Training and evaluation will take turns"
    elif findings.conflict:
        sharing = f"{findings.conflict}, so each worker will get a process"
    else:
        sharing = "two can share a process"
    lines = [("Workers", sharing)]
    if findings.waits:
        text = f"a step {findings.pace}. "
        if findings.only_one:
            text += "SAC and DQN learn in that time"
        elif findings.not_in_threads:
            text += f"Workers wait side by side. One worker's copies get no threads, since {findings.not_in_threads}"
        else:
            text += "Copies wait side by side, also within one worker"
        lines.append(("Waits", text))
    return lines


def _encoders(player: Player) -> list[CheckingEncoder]:
    players = player.players.values() if isinstance(player, RandomAgents) else [player]
    return [own.encoder for own in players if isinstance(own.encoder, CheckingEncoder)]


def _spaces(
    observed: SpaceData, acted: SpaceData, encoder: ObservationEncoder, where: str = ""
) -> list[tuple[str, str]]:
    inputs = (
        ""
        if any(leaf["kind"] == SEQUENCE for _, leaf in leaves(observed))
        else f", as {counted(encoder.size, 'input')}"
    )
    return [
        ("Observes", space_text(observed) + inputs),
        ("Acts", f"{space_text(acted)}{f', under an action mask{where}' if encoder.mask.stop else ''}"),
    ]


def _of_one_agent(player: RandomPlayer) -> list[tuple[str, str]]:
    return _spaces(player.env.observation_space, player.env.action_space, player.encoder)


def _of_agents(player: RandomAgents) -> list[tuple[str, str]]:
    cast, alike = player.cast, collections.defaultdict(list)
    for agent in dict.fromkeys([*cast.spaces, *player.players]):
        alike[repr(player.player_for(agent).spaces)].append(agent)
    least, most = min(player.at_once), max(player.at_once)
    turns = (
        "one acts at a time"
        if most == 1
        else f"{most} act at once"
        if least == most
        else f"{least} to {most} act at once"
    )
    lines = [("Turns", turns + ("; some are done before the episode is" if player.has_leavers else ""))]
    for agents in list(alike.values())[:MOST_KINDS]:
        own, returns = player.player_for(agents[0]), [value for agent in agents for value in player.returns[agent]]
        lines.append(
            ("Agents", listed(agents) + (f": mean return {value_text(statistics.fmean(returns))}" if returns else ""))
        )
        lines += _spaces(*own.spaces, own.encoder, " in info" if own.mask_in_info else "")
    if len(alike) > 1:
        lines.append(
            ("Note", f"There are {len(alike)} kinds of agent, which need separate policies: set policy_mapping_fn.")
        )
    state = f"state() gives {counted(cast.state_size, 'number')}" if cast.state_size else "there is no state()"
    return [*lines, ("Critic", f"state() raised {cast.state_problem}" if cast.state_problem else state)]


def _play(player: Player, seconds: float, timeout_seconds: float) -> None:
    deadline = perf_counter() + seconds
    try:
        with Watchdog(timeout_seconds) as watchdog:
            while not player.step_seconds or (perf_counter() < deadline and len(player.episodes) < ENOUGH_EPISODES):
                player.step()
                watchdog.feed()
    except CoveyError:
        raise
    except (Exception, SystemExit) as error:
        text = f"{player.env.name} raised {type(error).__name__}: {error} ({player.where})"
        if any(own.longest and own.choices and not own.reads_mask for own in _encoders(player)):
            text += (
                ". Random play may have picked a row beyond the end of a list, which nn.Sets(picks=...) never does. "
                "To check such an env, give it an action_mask, or let it accept any action."
            )
        raise EnvError(text) from error
