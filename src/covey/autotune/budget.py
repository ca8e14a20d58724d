"""Dividing a time budget between training, selection and the verdict. Pure arithmetic."""

from dataclasses import dataclass, replace

from covey.common.errors import ConfigError
from covey.common.wording import duration

ROUNDS, LONGEST_ITERATION = 12, 15.0
SELECTION_SHARE, VERDICT_SHARE = 0.1, 0.04  # of the budget
MOST_VERDICT_SHARE = 0.15  # which it takes where it would otherwise have too few episodes to say much
MOST_SELECTION_SHARE = 0.1  # that one round's episodes may take, should they all run as long as they are let
WARM_START_SHARE, SPARE_SHARE, REPLAY_SHARE = 0.15, 0.02, 0.01
RANDOM_SHARE = 0.025  # the most that goes into random play, to see what the env needs
FEWEST_EPISODES, ENOUGH_EPISODES, MOST_EPISODES = 3, 30, 200
MOST_UNDER_CONSTRAINTS = 1000  # episodes of the verdict. With no more than chose the policy, it could seldom tell
ENDLESS_EPISODE, LONGEST_EPISODE = 1000, 10_000  # the steps after which one is cut: if none has ended, and otherwise
FEWEST_TEACHER_STEPS = 50
CLOSING_SECONDS, HURRIED_SECONDS = 3.0, 3.0  # for the report, and for the verdict after Ctrl-C
# Guesses: what a round and an episode cost beside their steps, and an agent's step in selection and in the verdict.
ROUND_SECONDS, EPISODE_SECONDS, SELECTING_SECONDS, JUDGING_SECONDS = 0.2, 5e-4, 8e-6, 5e-5
FITTING_SECONDS = 6e-5  # for each step that a warm start copies
WORTH_PROCESSES_SECONDS = 1.0  # of a round's evaluation
LAST_ROUND_SHARE = 0.85  # of the time that is left
LEAST_FADE = 0.03


def survey_seconds(seconds: float) -> tuple[float, float]:
    """How long the first look at the env takes, and how long it may wait for one episode to end."""
    usual = min(max(seconds / 100, 0.3), 30)
    return usual, max(usual, seconds / 10)


@dataclass(frozen=True)
class Costs:
    """What the first look at the env has measured."""

    step_seconds: float
    agents: int
    longest_seen: int  # the steps of the longest episode, ended or not
    has_ended: bool  # whether any episode has
    time_limit: int | None = None
    baseline_seconds: float | None = None  # what the baseline takes to act in one step, if there is one
    meets_baseline: bool = False  # whether it is the opponent in each round's games

    @property
    def episode_steps(self) -> int:
        if self.has_ended:
            return max(1, self.longest_seen)
        return self.time_limit or ENDLESS_EPISODE

    @property
    def selecting_step(self) -> float:
        opponent = (self.baseline_seconds or 0.0) if self.meets_baseline else 0.0
        return self.step_seconds + self.agents * SELECTING_SECONDS + opponent

    @property
    def judging_step(self) -> float:
        return self.step_seconds + self.agents * JUDGING_SECONDS

    @property
    def baseline_episode(self) -> float:
        if self.baseline_seconds is None:
            return 0.0
        return episode_seconds(self.episode_steps, self.judging_step + self.baseline_seconds)

    @property
    def judged_episode(self) -> float:
        """The seconds of one episode of the verdict, for both players."""
        return episode_seconds(self.episode_steps, self.judging_step) + self.baseline_episode


def episode_seconds(steps: float, step_seconds: float) -> float:
    return steps * step_seconds + EPISODE_SECONDS


@dataclass(frozen=True)
class Division:
    training_seconds: float
    interval: int  # iterations in a round
    iteration_seconds: float  # in the first round
    selecting: int  # episodes after each round
    longest_episode: int  # the steps after which one of those is cut, unless the env has a time limit
    teacher_steps: int  # as many as a warm start has time for
    iteration_steps: int = 1  # in the first round, at least
    evaluators: int = 1  # workers that share the episodes after each round


def _least_seconds(costs: Costs) -> float:
    """One round's episodes, twice their time for training, the shortest verdict, and the report."""
    selected = episode_seconds(costs.episode_steps, costs.selecting_step)
    return FEWEST_EPISODES * (3 * selected + costs.judged_episode) + CLOSING_SECONDS + 3


def with_time_to_compile(seconds: float, spent: float, compiling: float, costs: Costs) -> float:
    """The budget, raised if only the compiling of a machine's first run has made it too small."""
    least = _least_seconds(costs)
    if seconds - spent >= least or seconds - spent + compiling < least:
        return seconds
    return min(spent + 1.5 * least, seconds + compiling)


def divide(seconds: float, spent: float, costs: Costs) -> Division:
    """`spent` has gone into starting up."""
    selected = episode_seconds(costs.episode_steps, costs.selecting_step)
    least = spent + _least_seconds(costs)
    if seconds < least:
        raise ConfigError(
            f"The budget is too small: starting up took {duration(spent)}, and {_about_episodes(costs)}. "
            f"Allow {duration(1.3 * least + 5)} or more."
        )
    left = seconds - spent - CLOSING_SECONDS - verdict_seconds(seconds, costs.judged_episode)
    selecting = selection_count(left, selected)
    if costs.time_limit:  # a better policy may last until then
        selecting = min(selecting, _count(MOST_SELECTION_SHARE * left / (costs.time_limit * costs.selecting_step)))
    longest = ENDLESS_EPISODE
    if costs.has_ended:
        longest = longest_episode(MOST_SELECTION_SHARE * left, selecting, costs.selecting_step, costs.episode_steps)
    overhead = selecting * selected + ROUND_SECONDS
    interval = int(_round_seconds(left, overhead) / LONGEST_ITERATION) + 1
    each = iteration_seconds(left, left, overhead, interval)
    training = left * interval * each / (interval * each + overhead)
    teaching_step = costs.judging_step + (costs.baseline_seconds or 0.0) + costs.agents * FITTING_SECONDS
    teacher_steps = int(WARM_START_SHARE * training / teaching_step)
    return Division(training, interval, round(each, 2), selecting, longest, teacher_steps)


def shared_out(division: Division, costs: Costs, copies: int, turns: int) -> Division:
    """For trials that could each play `copies` episodes at once, and that need so many `turns` on the CPUs."""
    is_worth_processes = division.selecting * costs.episode_steps * costs.step_seconds > WORTH_PROCESSES_SECONDS
    evaluators = min(copies, division.selecting) if is_worth_processes else 1
    return replace(division, iteration_seconds=round(division.iteration_seconds / turns, 2), evaluators=evaluators)


def _about_episodes(costs: Costs) -> str:
    seen = costs.longest_seen * costs.step_seconds
    acting = costs.longest_seen * (costs.baseline_seconds or 0.0)
    took = duration(seen) + (f", and {duration(acting)} more for the baseline" if acting > seen / 10 else "")
    if costs.has_ended:
        return f"an episode of {costs.longest_seen:,} steps took {took}"
    return (
        f"no episode had ended after {costs.longest_seen:,} steps, which took {took}. This reckons with "
        f"{costs.episode_steps:,} steps, and --horizon can end episodes sooner"
    )


def _count(episodes: float) -> int:
    return int(min(max(episodes, FEWEST_EPISODES), MOST_EPISODES))


def selection_count(total: float, seconds_each: float) -> int:
    """How many episodes follow each round."""
    return _count(SELECTION_SHARE * total / ROUNDS / seconds_each)


def longest_episode(seconds: float, count: int, step_seconds: float, seen_steps: float) -> int:
    """The steps after which each of `count` episodes is cut, so that even endless ones fit into `seconds`."""
    affordable = seconds / count / max(step_seconds, 1e-9)
    return int(min(max(affordable, 1.5 * seen_steps), max(LONGEST_EPISODE, seen_steps)))


def verdict_seconds(total: float, seconds_each: float) -> float:
    """The time to keep for the verdict. `seconds_each` is that of one episode of the policy and one of the baseline."""
    usual = VERDICT_SHARE * total / seconds_each
    stretched = min(ENOUGH_EPISODES, MOST_VERDICT_SHARE * total / seconds_each)
    return _count(max(usual, stretched)) * seconds_each


def _round_seconds(total: float, overhead: float) -> float:
    """Where a round's end costs much, such as starting samplers again, there are fewer."""
    return max(total / ROUNDS, min(10 * overhead, total / 3), 5 * overhead)


def iteration_seconds(left: float, total: float, overhead: float, interval: int) -> float:
    """So that whole rounds fill what is `left`. `overhead` is what a round takes beside its training."""
    rounds = max(1, round(left / _round_seconds(total, overhead)))
    if rounds == 1:  # one that runs late would be given up
        left *= LAST_ROUND_SHARE
    return max(0.05, (left / rounds - overhead) / interval)


def fade(progress: float) -> float:
    return round(min(1.0, max(LEAST_FADE, 1.25 * (1 - progress))), 3)


def is_used_up(left: float, overhead: float) -> bool:
    return left < 1.5 * overhead + 0.5
