"""A courier firm with bikes and vans. Each call goes to one of the vehicles that are free, or is declined.

From this folder, this trains a network for sets, and compares it with a rule, also for a fleet of twice the size:

    python dispatch.py
"""

import math

import gymnasium
import numpy as np
from gymnasium import spaces

import covey
from covey import nn
from covey.algorithms import PPO

DECLINE = 0  # action 1 + i sends the vehicle in row i
HOURS, CALLS_FOR_EACH_VEHICLE = 10, 20  # in a day
SIDE = 10.0  # of the town, in km. Its centre is at (0, 0)
SPEED, COST = {"bike": 12.0, "van": 18.0}, {"bike": 0.3, "van": 0.9}  # km an hour, and money for each km
WAITING_COST = 12.0  # for each hour until the pick-up


class Dispatch(gymnasium.Env):
    """An episode is a day, with a rush at noon. Most calls come from the centre, and bulky loads need a van."""

    def __init__(self, vehicles=12):
        self.kinds = ["van" if number % 3 == 0 else "bike" for number in range(vehicles)]
        self.action_space = spaces.Discrete(1 + vehicles)
        self.observation_space = spaces.Dict(
            {
                # The hour, the fare, the trip's km, whether it is bulky, and how far from the centre it ends.
                "call": spaces.Box(0, np.inf, (5,)),
                # For each vehicle that could take it: the km to the pick-up, whether it is a van, how far from the
                # centre it stands, the hours that it would be busy, and what would be left of the fare.
                "free": spaces.Sequence(spaces.Box(-np.inf, np.inf, (5,)), stack=True),
                # For each of the others: the hours until it is free, whether it is a van, and how far from the centre
                # it will be.
                "others": spaces.Sequence(spaces.Box(0, np.inf, (3,)), stack=True),
            }
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng, count = self.np_random, CALLS_FOR_EACH_VEHICLE * len(self.kinds)
        hours = np.sort(HOURS * rng.beta(2, 2, count))
        starts = rng.normal(0, SIDE / 5, (count, 2)).clip(-SIDE / 2, SIDE / 2)
        ends = rng.uniform(-SIDE / 2, SIDE / 2, (count, 2))
        trips, is_bulky = np.hypot(*(ends - starts).T), rng.random(count) < 0.2
        fares = (4 + 1.5 * trips) * rng.lognormal(0, 0.35, count) * np.where(is_bulky, 2, 1)
        self.calls = list(zip(*(part.tolist() for part in (hours, starts, ends, trips, is_bulky, fares)), strict=True))
        self.places = rng.uniform(-SIDE / 2, SIDE / 2, (len(self.kinds), 2)).tolist()
        self.free_from = [0.0] * len(self.kinds)
        self.answered = self.served = 0
        return self._observe(), {}

    def _observe(self):
        hour, start, end, trip, is_bulky, fare = self.calls[min(self.answered, len(self.calls) - 1)]
        self.offers, free, others = [], [], []
        for number, kind in enumerate(self.kinds):
            wait, from_centre = max(0.0, self.free_from[number] - hour), math.hypot(*self.places[number])
            if not wait and (kind == "van" or not is_bulky):
                approach = math.dist(self.places[number], start)
                busy = (approach + trip) / SPEED[kind]
                margin = fare - COST[kind] * (approach + trip) - WAITING_COST * approach / SPEED[kind]
                self.offers.append((number, hour + busy, end, margin))
                free.append((approach, kind == "van", from_centre, busy, margin))
            else:
                others.append((wait, kind == "van", from_centre))
        call = np.float32([hour, fare, trip, is_bulky, math.hypot(*end)])
        return {"call": call, "free": np.float32(free).reshape(-1, 5), "others": np.float32(others).reshape(-1, 3)}

    def step(self, action):
        """An action beyond the list declines the call too."""
        margin = 0.0
        if DECLINE < action <= len(self.offers):
            number, self.free_from[number], self.places[number], margin = self.offers[action - 1]
            self.served += 1
        self.answered += 1
        return self._observe(), margin, self.answered == len(self.calls), False, {"served": self.served / self.answered}


def rule(observation, numbers=(3.52, 6.1, 6.81, 7.32, 1.07, -1.47)):
    """Send the vehicle whose margin is highest after a charge for its time, unless that leaves nothing.

    The charge is higher for a van, in the rush, and when few vehicles are free. A trip towards the centre earns a
    bonus. `benchmarks/sets.py --tune` found the numbers, by differential evolution on 60 days.
    """
    hourly, for_vans, in_rush, when_scarce, for_centre, least = numbers
    hour, _, _, _, end_from_centre = observation["call"].tolist()
    free = observation["free"].tolist()
    rush = 4 * hour / HOURS * (1 - hour / HOURS)
    best, most = DECLINE, least
    for row, (_, is_van, from_centre, busy, margin) in enumerate(free):
        charge = hourly + for_vans * is_van + in_rush * rush + when_scarce / len(free)
        worth = margin - charge * busy + for_centre * (from_centre - end_from_centre)
        if worth > most:
            best, most = 1 + row, worth
    return best


def training():
    """A vehicle's time is worth something until the day ends, and luck in the later calls outweighs any one choice.

    So gamma is high, and advantages rely on the critic more than usual.
    """
    network = nn.Sets(picks="free", options_before=1, longest=12, activation="relu")
    batches = {"envs": 16, "batch_steps": 4096, "minibatch_size": 256, "epochs": 3}
    return PPO(network=network, gamma=0.995, gae_lambda=0.6, learning_rate=2e-3, **batches)


if __name__ == "__main__":
    run = covey.fit(training(), Dispatch, steps=2_500_000, seed=1)
    print(run.evaluate(rule))
    print(run.evaluate(rule, env_config={"vehicles": 24}))
