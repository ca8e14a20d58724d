"""`covey eval`: a checkpoint's policy in its env."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from covey.cli import video
from covey.cli.seats import Seats
from covey.common.errors import ConfigError, CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.nested import Config
from covey.common.rules import FIRST_RULES
from covey.common.wording import counted
from covey.envs.adapter import AdaptedEnv
from covey.envs.agents.adapter import AgentsEnv
from covey.envs.observations import BadValueError
from covey.envs.random_play import as_reward
from covey.envs.source import EnvContext
from covey.envs.spaces import SpaceData, gymnasium_space
from covey.report.screen import Lines
from covey.rl.checkpoint import read_checkpoint, stored_policy
from covey.rl.policy.description import PolicySpaces
from covey.rl.policy.policy import Policy
from covey.rllib.absent import algorithm_name
from covey.rllib.first_rules import under_first_rules
from covey.rllib.names import options_of
from covey.rllib.options import OF_AGENTS
from covey.rllib.validation import settings_from
from covey.tune import stored_code


def evaluate(
    checkpoint: Path,
    env_name: str | None,
    env_settings: dict[str, Any],
    episodes: int,
    seed: int,
    explore: bool,
    most_steps: int | None,
    video_path: Path | None,
    policy_id: str | None = None,
    opponent: str | None = None,
) -> tuple[str, Lines]:
    if video_path:
        video.require_writable(video_path)
    stored = read_checkpoint(checkpoint)
    state, table = stored.state, options_of(algorithm_name(stored.state["algorithm"]))
    changes: dict[str, Any] = {"callbacks": None, "warm_start": None, "input_allow_pickle": False}
    changes |= {"env": env_name} if env_name else {}
    config = stored_code.restored_config(_without_agents(state["config"]), changes)
    stored_code.require_loaded(config, changes)
    if state["rules_version"] == FIRST_RULES:
        config = under_first_rules(config, config)
    settings, _ = settings_from(table, config)
    playing = settings if env_name else settings.for_evaluation
    env_config = playing.env_config | env_settings
    source = dataclasses.replace(playing, env_config=env_config).find_env()
    if video_path and video.takes_render_mode(source):
        env_config |= {"render_mode": "rgb_array"}
    context = EnvContext(env_config, settings.worker_indices[0], 0, settings.num_workers)
    with GlobalRandom(np.random.SeedSequence(seed)), contextlib.closing(source.make(context)) as env:
        limit = most_steps or env.time_limit or settings.evaluation_max_episode_steps
        with video.recording(env, video_path) if video_path else contextlib.nullcontext(lambda: None) as show:
            if isinstance(env, AgentsEnv):
                table_of_seats = Seats(stored, env, policy_id, opponent, seed)
                played, details = table_of_seats.play(episodes, explore, limit, show), table_of_seats.lines()
            elif opponent:
                raise ConfigError(f"--opponent needs an env of several agents, and {source.name} has one.")
            else:
                name = stored.policy_name(policy_id)
                trained_for, spaces = stored.description(name), PolicySpaces(env.observation_space, env.action_space)
                if not stored.seats:
                    trained_for.require_same_policy(table.spec.describe_policy(settings, spaces))
                policy, details = stored_policy(stored, name, seed), _about_bounds(trained_for.action_space, env)
                played = [
                    _play(env, policy, None if number else seed, explore, limit, show) for number in range(episodes)
                ]
    returns, lengths = zip(*played, strict=True)
    spread = f" +- {statistics.stdev(returns) / episodes**0.5:.3g} (standard error)" if episodes > 1 else ""
    lines = [
        ("Return", f"mean {statistics.fmean(returns):.6g}{spread}, from {min(returns):.6g} to {max(returns):.6g}"),
        ("Length", f"mean {statistics.fmean(lengths):,.1f} steps, from {min(lengths):,} to {max(lengths):,}"),
    ]
    if limit != env.time_limit and (cut := lengths.count(limit)):
        lines.append(("Note", f"{counted(cut, 'episode')} had not ended after {limit:,} steps. --max-steps sets that."))
    lines += details
    if video_path:
        lines.append(("Video", str(video_path)))
    what = "policies" if len(state["policies"]) > 1 and not policy_id else "policy"
    played_how = counted(episodes, "exploring episode" if explore else "greedy episode")
    return (
        f"{source.name}: {played_how} of the {what} at iteration {stored.manifest['iteration']}",
        lines,
    )


def _without_agents(config: Config) -> Config:
    """Playing needs neither the mapping nor the scripts, which are code."""
    kept = {key: value for key, value in config.items() if key != "multiagent"}
    if isinstance(evaluation := config.get("evaluation_config"), dict):
        kept["evaluation_config"] = {k: v for k, v in evaluation.items() if k != "multiagent" and k not in OF_AGENTS}
    return kept


def _about_bounds(trained_for: SpaceData, env: AdaptedEnv) -> list[tuple[str, str]]:
    spaces = gymnasium_space(trained_for), gymnasium_space(env.action_space)
    return (
        []
        if trained_for == env.action_space
        else [("Note", "The policy gives actions for {}, but this env takes {}.".format(*spaces))]
    )


def _play(
    env: AdaptedEnv, policy: Policy, seed: int | None, explore: bool, limit: int, show: Callable[[], None]
) -> tuple[float, int]:
    total, length, reward, is_over = 0.0, 0, 0.0, False
    try:
        observation, _ = env.reset(seed)
        policy.reset()
        while not is_over:
            show()
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation, explore, reward))
            reward = as_reward(reward)
            total, length = total + reward, length + 1
            is_over = terminated or truncated or length in (limit, env.time_limit)
        show()
    except BadValueError as error:
        raise EnvError(f"{env.name}, step {length + 1}: {error}.") from None
    except CoveyError:
        raise
    except Exception as error:
        raise EnvError(f"{env.name} raised {type(error).__name__}: {error}") from error
    return total, length
