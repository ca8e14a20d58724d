"""The state of a run of `covey.auto` between its rounds."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from covey.autotune.step_budget import StepAllowance
from covey.common.errors import ConfigError
from covey.store import files
from covey.store.secrets_file import keep_secrets

FILE = "auto.json"
# The keys of a trial's config that size its rounds.
SECONDS, STEPS = "min_time_s_per_iteration", "min_sample_timesteps_per_iteration"
EPISODES, EPISODE_STEPS = "evaluation_duration", "evaluation_max_episode_steps"


@dataclass
class Course:
    """What one `auto` was asked for, and how far it has come. It is stored beside the experiment."""

    budget: float | None  # in seconds. It is None where only steps count
    interval: int  # iterations in a round
    episodes: int  # for the verdict, at most
    episode_seconds: float  # of the policy's, as they are now
    baseline: Any
    eval_env_config: Any
    spent: float = 0.0
    fades: dict[str, float] = field(default_factory=dict)  # by the iteration that a round began after
    tried: dict[str, int] = field(default_factory=dict)  # by trial: the variation that it has now
    turn: int = 0  # how many variations have been tried
    is_apart: bool = False  # whether the recipes still race, each in trials of its own
    step_seconds: float = 0.0  # of a step in the verdict
    baseline_seconds: float = 0.0  # of one of the baseline's episodes
    longest_episode: int | None = None  # the steps after which the verdict cuts one, unless the env has a time limit
    goal: dict[str, Any] = field(default_factory=dict)  # as it was asked for, with the keys that info is known to have
    mean_duration: float = 1.0  # of a step, in the env's unit of time
    recipes: list[str] = field(default_factory=list)  # the names of those that the first trials began with
    kept_trials: int | None = None  # that go on after the race, if not all
    turns: int = 1  # how many times a round's trials must fill the CPUs, while they race
    fixed: dict[str, Any] = field(default_factory=dict)  # the seed, and what the user has fixed, as plain values
    held: list[str] = field(default_factory=list)  # the keys of a config that the user has fixed
    unfaded: list[str] = field(default_factory=list)  # those of them that do not even fade
    steps: StepAllowance | None = None
    symptoms: list[dict[str, str]] = field(default_factory=list)  # that random play has shown
    random_returns: list[float] = field(default_factory=list)

    def require_same(self, fixed: dict[str, Any]) -> None:
        """A run that goes on keeps what it began with. What is left out stands for the stored."""
        for name, given in fixed.items():
            if given is not None and given != self.fixed.get(name):
                raise ConfigError(
                    f"This run began with {name}={self.fixed.get(name)!r}, and cannot go on with {given!r}. Leave "
                    f"{name} out, or start a new run with its best_policy as the baseline."
                )

    def save(self, folder: Path) -> None:
        text = json.dumps({"format_version": files.FORMAT_VERSION, "course": asdict(self)}, indent=1)
        keep_secrets(folder, text)
        with files.replacing(folder / FILE) as file:
            file.write(text)

    @classmethod
    def stored(cls, folder: Path) -> "Course | None":
        if not (folder / FILE).is_file():
            return None
        try:
            course = cls(**files.read_versioned(folder / FILE)["course"])
            if isinstance(course.steps, dict):
                course.steps = StepAllowance(**course.steps)
        except (KeyError, TypeError):
            raise files.DamagedError(
                f"{folder / FILE} is damaged. Without it, the trials can still be resumed."
            ) from None
        return course
