"""One machine, and orders with due dates in three families, between which it must be set up anew.

From this folder:

    covey auto job_shop.py:JobShop --baseline job_shop.py:rule --budget 4m
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

ORDERS, OPEN, FAMILIES, SETUP = 60, 5, 3, 4.0


class JobShop(gymnasium.Env):
    """Each step picks one of the open orders, which lie by due date. A new one then takes its place."""

    # For each order: its hours, the hours until it is due, its penalty for each late hour, whether it needs a set-up,
    # and how many open orders are of its family.
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (OPEN, 5)), spaces.Discrete(OPEN)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.family, self.done, self.late, self.setups = 0.0, 0, 0, 0, 0
        self.orders = [self._new_order() for _ in range(OPEN)]
        return self._observe(), {}

    def _new_order(self):
        due, hours, penalty, family = self.np_random.random(4).tolist()
        return self.time + 10 + 35 * due, 1 + 7 * hours, 1 + 4 * penalty, int(FAMILIES * family)

    def _observe(self):
        self.orders.sort()
        families = [order[3] for order in self.orders]
        return np.float32(
            [
                (hours, due - self.time, penalty, own != self.family, families.count(own))
                for due, hours, penalty, own in self.orders
            ]
        )

    def _penalties(self, hours):
        """Each late order costs while it waits."""
        return sum(penalty * min(hours, max(0.0, self.time + hours - due)) for due, _, penalty, _ in self.orders)

    def step(self, action):
        due, hours, _, family = self.orders[action]
        hours += SETUP * (family != self.family)
        cost = self._penalties(hours)
        self.setups, self.late = self.setups + (family != self.family), self.late + (self.time + hours > due)
        self.time, self.family, self.done = self.time + hours, family, self.done + 1
        self.orders[action] = self._new_order()
        info = {"on_time": 1 - self.late / self.done, "setups": self.setups}
        return self._observe(), -cost, False, self.done == ORDERS, info


def rule(observation, numbers=(9.53, 1.344, 0.457)):
    """Apparent tardiness cost with set-ups (Lee, Bhaskaran and Pinedo 1997).

    Its numbers were tuned by differential evolution, on 100 episodes.
    """
    look_ahead, aversion, brevity = numbers
    priorities = [
        math.log(penalty / hours**brevity) - max(left - hours, 0) / look_ahead - aversion * needs_setup
        for hours, left, penalty, needs_setup, _ in observation.tolist()
    ]
    return priorities.index(max(priorities))
