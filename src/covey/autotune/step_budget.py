"""Dividing a budget of env steps between a first look, training and selection. Pure arithmetic."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from covey.autotune.budget import ENDLESS_EPISODE, FEWEST_EPISODES, MOST_EPISODES, ROUNDS, Costs, Division
from covey.common.errors import ConfigError

SURVEY_SHARE, RANDOM_SHARE, TEACHER_SHARE, SELECTION_SHARE = 0.02, 0.05, 0.1, 0.12  # of the budget
REPLAY_SHARE = 0.03  # where training must give its one env up for each round's episodes
TRAINING_SHARE = 1 - SURVEY_SHARE - RANDOM_SHARE - SELECTION_SHARE
LONGEST_SHARE = 0.1  # the most that one episode is reckoned to take
RESERVED_SHARE = 0.06  # the most that is kept back in case the last round's episodes run as long as they are let
VERDICT_SHARE, FEWEST_JUDGED = 0.2, 10  # these come on top of the budget
PROBE_STEPS = 100  # what timing an env and trying a second copy take, about
HEADROOM = 4  # how many times their mean length episodes may run before they are cut
FEWEST_STEPS, FEWEST_ROUNDS, MOST_ITERATIONS = 1000, 3, 10


@dataclass
class StepAllowance:
    total: int
    before_training: int  # the steps of the first look, the probes and the teacher
    batch_steps: int  # an iteration has a multiple of these
    episode_steps: float  # of the episodes after a round, as they are now
    longest_episode: int  # that one of those is reckoned to take at most
    may_lengthen: bool = False  # whether that is a cut of covey's own, which gives way to longer episodes

    def follow(self, episode_steps: float) -> None:
        """Take in the mean length of a round's episodes."""
        self.episode_steps = episode_steps
        if self.may_lengthen:
            roomy = min(HEADROOM * episode_steps, LONGEST_SHARE * self.total)
            self.longest_episode = max(self.longest_episode, int(roomy))


class StepRound(NamedTuple):
    iteration_steps: int  # of each trial. With 0, there is no room for the round
    episodes: int


def require_enough(steps: int, episode_steps: int = 0) -> None:
    """`episode_steps` are those of the longest episode that has ended so far."""
    least = max(FEWEST_STEPS, int(episode_steps / LONGEST_SHARE))
    if steps < least:
        why = f", since an episode took {episode_steps:,} and --horizon does not end it sooner" if episode_steps else ""
        raise ConfigError(f"A budget of {steps:,} steps is too small. Allow {least:,} or more{why}.")


def longest_episode(total: int, costs: Costs) -> int:
    """Where the env has no time limit, the episodes after the first round are cut at this."""
    if costs.time_limit:
        return min(costs.time_limit, int(LONGEST_SHARE * total))
    if costs.has_ended:
        return min(2 * costs.longest_seen, int(LONGEST_SHARE * total))
    return min(ENDLESS_EPISODE, int(SURVEY_SHARE * total))


def _rounds(allowance: StepAllowance) -> int:
    """There are fewer where the episodes after each cost much."""
    affordable = SELECTION_SHARE * allowance.total / (FEWEST_EPISODES * allowance.episode_steps)
    return int(min(max(affordable, FEWEST_ROUNDS), ROUNDS))


def next_round(allowance: StepAllowance, left: int, trials: int, interval: int) -> StepRound:
    rounds = _rounds(allowance)
    affordable = SELECTION_SHARE * allowance.total / rounds / allowance.episode_steps
    bounded = RESERVED_SHARE * allowance.total / allowance.longest_episode
    episodes = int(min(max(min(affordable, bounded) / trials, 1), MOST_EPISODES))
    to_come = max(1, round(rounds * left / (allowance.total - allowance.before_training)))
    steps = min(
        left / to_come / trials - episodes * allowance.episode_steps,
        left / trials - episodes * allowance.longest_episode,
    )
    batches = int(steps / interval / allowance.batch_steps)
    if batches < 1 and left / trials >= episodes * allowance.longest_episode + interval * allowance.batch_steps:
        batches = 1
    if interval * batches * allowance.batch_steps < episodes * allowance.episode_steps and to_come == 1:
        batches = 0  # more would go into judging the round than into the round
    return StepRound(max(0, batches) * allowance.batch_steps, episodes)


def divide(allowance: StepAllowance, trials: int, copies: int, by_time: Division | None, expected: float) -> Division:
    """The first round, within that of any budget of time. Each trial is `expected` to take so many steps in all."""
    # An interrupted run loses one iteration at most, and the last round leaves less than one batch for each unused.
    interval = int(min(max(expected / (50 * max(allowance.batch_steps, 20)), 1), MOST_ITERATIONS))
    steps, episodes = next_round(allowance, allowance.total - allowance.before_training, trials, interval)
    if not steps:
        raise ConfigError(
            f"A budget of {allowance.total:,} steps leaves no room for a batch of {allowance.batch_steps:,}, after "
            f"{allowance.before_training:,} for looking at the env. Allow more steps."
        )
    teacher_steps, seconds = int(TEACHER_SHARE * allowance.total), math.inf
    if by_time:
        steps, episodes = min(steps, max(1, int(expected / ROUNDS / interval))), min(episodes, by_time.selecting)
        teacher_steps, seconds = min(teacher_steps, by_time.teacher_steps), by_time.training_seconds
    evaluators = by_time.evaluators if by_time else copies
    longest = allowance.longest_episode
    return Division(seconds, interval, 0, episodes, longest, teacher_steps, steps, min(evaluators, episodes))


def verdict_episodes(allowance: StepAllowance) -> int:
    return int(min(max(VERDICT_SHARE * allowance.total / allowance.episode_steps, FEWEST_JUDGED), MOST_EPISODES))
