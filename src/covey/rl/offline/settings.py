"""The settings of every algorithm that can learn from a data set, without sampling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Interval

from covey.rl.setting_types import Count, Whole
from covey.rl.settings import Settings

HeldOutShare = Annotated[float, Interval(ge=0, le=0.4)]
USUAL_HELD_OUT = 0.2


@dataclass(frozen=True)
class DataSettings(Settings):
    """None of them applies to a subclass for which `learns_from_data` is false."""

    num_workers: Whole = 0
    input: Any = None
    observation_space: Any = None
    action_space: Any = None
    held_out: HeldOutShare = 0.0  # of the episodes, which are left for an estimate of the finished policy's return
    estimate_interval: Count | None = None  # iterations between estimates, for which as many again are set aside
    estimate_data: Any = None  # other episodes for those estimates, so that none need be set aside

    @property
    def learns_from_data(self) -> bool:
        return True

    @property
    def data_set(self) -> Any:
        return self.input

    @property
    def held_out_shares(self) -> tuple[float, float]:
        if not self.learns_from_data:
            return 0.0, 0.0
        if not self.estimate_interval or self.estimate_data is not None:
            return self.held_out, 0.0
        return self.held_out, self.held_out or USUAL_HELD_OUT

    @property
    def estimates_every(self) -> int:
        return (self.estimate_interval or 0) if self.learns_from_data else 0

    @property
    def worker_indices(self) -> range:
        """One env shows the spaces, and none is sampled."""
        return range(1) if self.learns_from_data else super().worker_indices

    @property
    def batch_steps(self) -> int:
        return self.train_batch_size if self.learns_from_data else super().batch_steps

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if not self.learns_from_data:
            return
        if self.input is None or (isinstance(self.input, str) and self.input == "sampler"):
            yield "input", "This algorithm learns from a data set. Name it, as in offline_data(input_='logs.csv')."
        if self.env is None and self.evaluation_interval:
            yield "evaluation_interval", "Evaluation needs an env. Give one, or leave evaluation_interval out."
        if self.model.use_lstm:
            yield "use_lstm", "A data set's steps are drawn one by one, which use_lstm rules out. Use framestack."
        for name in ("centralized_critic", "self_play"):
            if getattr(self.multiagent, name):
                yield name, f"{name} needs an algorithm that samples, such as PPO."
        if self.estimate_interval and self.multiagent.needs_agents:
            yield "estimate_interval", "A return is estimated from a log for one agent only. Evaluate in an env."
        if self.warm_start is not None:
            yield "warm_start", "warm_start is for algorithms that sample. To go on from a checkpoint, restore it."

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        for name in ("num_workers", "num_envs_per_worker", "rollout_fragment_length", "batch_mode"):
            yield from self.idle(name, self.learns_from_data, "nothing is sampled")
        for name in ("held_out", "estimate_interval"):
            yield from self.idle(name, not self.learns_from_data, "this run samples its env")
        yield from self.idle("estimate_data", not self.estimates_every, "nothing is estimated")
