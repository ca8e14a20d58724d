"""`covey eval`: a checkpoint's policy in its env."""

import contextlib
import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from covey.cli import video
from covey.common.errors import CoveyError, EnvError
from covey.common.global_random import GlobalRandom
from covey.common.rules import FIRST_RULES
from covey.common.wording import counted
from covey.envs.adapter import AdaptedEnv
from covey.envs.observations import BadValueError
from covey.envs.random_play import as_reward
from covey.envs.source import EnvContext
from covey.envs.spaces import gymnasium_space
from covey.report.screen import Lines
from covey.rl.checkpoint import load_policy, read_checkpoint
from covey.rl.data.fragment import DEFAULT_POLICY
from covey.rl.policy.policy import Policy
from covey.rllib.absent import algorithm_name
from covey.rllib.first_rules import under_first_rules
from covey.rllib.names import options_of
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
) -> tuple[str, Lines]:
    if video_path:
        video.require_writable(video_path)
    stored = read_checkpoint(checkpoint)
    state, table = stored.state, options_of(algorithm_name(stored.state["algorithm"]))
    changes: dict[str, Any] = {"callbacks": None} | ({"env": env_name} if env_name else {})
    config = stored_code.restored_config(state["config"], changes)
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
        trained_for = stored.description(DEFAULT_POLICY)
        trained_for.require_same_policy(table.spec.describe_policy(settings, (env.observation_space, env.action_space)))
        limit = most_steps or env.time_limit or settings.evaluation_max_episode_steps
        policy = load_policy(checkpoint, seed)
        with video.recording(env, video_path) if video_path else contextlib.nullcontext(lambda: None) as show:
            played = [_play(env, policy, None if number else seed, explore, limit, show) for number in range(episodes)]
    returns, lengths = zip(*played, strict=True)
    spread = f" +- {statistics.stdev(returns) / episodes**0.5:.3g} (standard error)" if episodes > 1 else ""
    lines = [
        ("Return", f"mean {statistics.fmean(returns):.6g}{spread}, from {min(returns):.6g} to {max(returns):.6g}"),
        ("Length", f"mean {statistics.fmean(lengths):,.1f} steps, from {min(lengths):,} to {max(lengths):,}"),
    ]
    if limit != env.time_limit and (cut := lengths.count(limit)):
        lines.append(("Note", f"{counted(cut, 'episode')} had not ended after {limit:,} steps. --max-steps sets that."))
    if env.action_space != trained_for.action_space:
        spaces = [gymnasium_space(space) for space in (trained_for.action_space, env.action_space)]
        lines.append(("Note", "The policy gives actions for {}, but this env takes {}.".format(*spaces)))
    if video_path:
        lines.append(("Video", str(video_path)))
    played_how = counted(episodes, "exploring episode" if explore else "greedy episode")
    return f"{source.name}: {played_how} of the policy at iteration {stored.manifest['iteration']}", lines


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
