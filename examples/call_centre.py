"""Staffing a call centre: every quarter of an hour, choose how many agents take calls.

From this folder:

    covey auto call_centre.py:CallCentre --baseline call_centre.py:rule --budget 4m
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

PERIODS, MOST_AGENTS, CALLS_EACH, PATIENCE = 96, 24, 3.0, 0.75  # the share of waiting callers who stay for a period
WAGE, CHANGE, WAITING, LOST = 6.0, 3.0, 1.0, 8.0  # in euros


def forecast(period):
    return 24 - 14 * math.cos(2 * math.pi * period / PERIODS) - 8 * math.cos(4 * math.pi * period / PERIODS)


class CallCentre(gymnasium.Env):
    observation_space = spaces.Dict(
        {name: spaces.Box(0, np.inf, ()) for name in ("agents", "forecast", "later", "queue", "recent")}
    )
    action_space = spaces.Discrete(7, start=-3)  # the change in the number of agents

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.period, self.agents, self.queue, self.calls, self.lost = 0, 2, 0, 0, 0
        self.rush, self.recent = self.np_random.normal(0, 0.2), 1.0  # the first is hidden, and the second shows it
        return self._observe(), {}

    def _observe(self):
        ahead = {"forecast": forecast(self.period), "later": forecast(self.period + 4)}
        seen = ahead | {"agents": self.agents, "queue": self.queue, "recent": self.recent}
        return {name: np.array(value, np.float32) for name, value in seen.items()}

    def step(self, action):
        rng, agents, expected = (
            self.np_random,
            min(max(self.agents + int(action), 0), MOST_AGENTS),
            forecast(self.period),
        )
        # As many numbers are drawn whatever is done, so that two policies meet the same calls.
        drift, speed, leaving = rng.normal(size=3)
        self.rush = 0.95 * self.rush + 0.06 * drift
        calls = int(rng.poisson(expected * math.exp(self.rush)))
        answered = max(0, round(CALLS_EACH * agents + speed * math.sqrt(agents)))
        waiting = max(0, self.queue + calls - answered)
        lost = min(waiting, round(waiting * (1 - PATIENCE) * math.exp(0.2 * leaving)))
        cost = WAGE * agents + CHANGE * abs(agents - self.agents) + WAITING * waiting + LOST * lost
        self.recent = 0.7 * self.recent + 0.3 * (calls + 5) / (expected + 5)
        self.period, self.agents, self.queue = self.period + 1, agents, waiting - lost
        self.calls, self.lost = self.calls + calls, self.lost + lost
        info = {"answered_share": 1 - self.lost / max(self.calls, 1), "lost": lost}
        return self._observe(), -cost, False, self.period == PERIODS, info


def rule(observation, numbers=(0.359, 0.955, 0.13, 0.137, 0.307)):
    """Staff for the calls to be expected and for the queue, and put up with a small mismatch.

    Its numbers were tuned by differential evolution, on 60 days.
    """
    per_call, trust, per_waiting, spare, slack = numbers
    calls = float(observation["forecast"]) * (1 + trust * (float(observation["recent"]) - 1))
    lack = per_call * calls + per_waiting * float(observation["queue"]) + spare - float(observation["agents"])
    return min(max(round(math.copysign(max(abs(lack) - slack, 0), lack)), -3), 3)


def careful_rule(observation):
    """The same rule, with its numbers tuned on 1,000 days for the lowest cost at which 99% of calls are answered."""
    return rule(observation, (0.382, 0.879, 0.167, 0.424, 0.234))
