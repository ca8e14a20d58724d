"""RLlib's schedules, which scripts use for settings of their own."""

from collections.abc import Sequence

import numpy as np

from covey.compat.ray import ray_names


class PiecewiseSchedule:
    def __init__(
        self, endpoints: Sequence[tuple[float, float]], framework: object = None, outside_value: float | None = None
    ) -> None:
        self.endpoints, self.outside_value = list(endpoints), outside_value

    def value(self, t: float) -> float:
        times, values = zip(*self.endpoints, strict=True)
        if self.outside_value is not None and not times[0] <= t < times[-1]:
            return self.outside_value
        return float(np.interp(t, times, values))

    __call__ = value


class LinearSchedule(PiecewiseSchedule):
    def __init__(self, schedule_timesteps: int, final_p: float, framework: object = None, initial_p: float = 1) -> None:
        super().__init__([(0, initial_p), (schedule_timesteps, final_p)])


class ConstantSchedule(PiecewiseSchedule):
    def __init__(self, value: float, framework: object = None) -> None:
        super().__init__([(0, value)])


__getattr__ = ray_names.fallback(__name__)
