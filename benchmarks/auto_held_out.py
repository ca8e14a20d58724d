"""The envs that `covey auto` is judged on, but not developed on: `python benchmarks/auto.py --held-out`.

Whoever changes how `auto` chooses should neither read this file nor run its envs until that work is done. The car and
the corridor have each led to a change in `auto`, so the next independent test needs others in their place.
`python benchmarks/auto_held_out.py` tunes the one rule again.
"""

import gymnasium
import numpy as np
from auto_tasks import ZOO, Task, showing

BEDS, DAYS, MOST_PLANNED, LEAVING = 30, 56, 8, 0.2
EMERGENCIES = np.array([3.0, 2.5, 2.0, 2.0, 2.5, 3.5, 4.0])  # the mean for each day of the week
MOST_DIVERTED = 4  # in an average episode


def car_without_velocity():
    return showing("MountainCarContinuous-v0", [0])


def ward_draws(rng):
    """For each day: the emergencies expected, those that come, the fee, and how many of the first n patients leave."""
    wave, expected = rng.normal(0, 0.25), []
    for day in range(DAYS + 2):
        wave = 0.9 * wave + rng.normal(0, 0.11)
        expected.append(EMERGENCIES[day % 7] * np.exp(wave))
    leaves = rng.random((DAYS, BEDS)) < LEAVING
    leavers = np.concatenate([np.zeros((DAYS, 1), int), leaves.cumsum(axis=1)], axis=1)
    return np.array(expected), rng.poisson(expected), rng.lognormal(0, 0.3, DAYS + 2), leavers


class Ward(gymnasium.Env):
    """A hospital's ward admits up to 8 planned patients each morning, and earns the day's fee for each.

    Emergencies come later in the day, and are diverted if no bed is free. It observes the beds in use, the emergencies
    expected today and tomorrow, the fee, and the day of the week.
    """

    observation_space = gymnasium.spaces.Box(0, np.inf, (5,), np.float32)
    action_space = gymnasium.spaces.Discrete(MOST_PLANNED + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.expected, self.emergencies, self.fees, self.leavers = ward_draws(self.np_random)
        self.day, self.in_use = 0, BEDS // 2
        return self.observe(), {}

    def step(self, action):
        day, planned = self.day, min(int(action), BEDS - self.in_use)
        wanted = self.in_use + planned + int(self.emergencies[day])
        in_use = min(wanted, BEDS)
        self.day, self.in_use = day + 1, in_use - int(self.leavers[day, in_use])
        return self.observe(), float(planned * self.fees[day]), False, self.day == DAYS, {"diverted": wanted - in_use}

    def observe(self):
        day = self.day
        return np.float32([self.in_use, self.expected[day], self.expected[day + 1], self.fees[day], day % 7])


def planned_patients(in_use, today, tomorrow, fee, numbers):
    reserve, for_today, for_tomorrow, for_fee = numbers
    kept_free = reserve + for_today * today + for_tomorrow * tomorrow - for_fee * fee
    return np.clip(np.round(BEDS - in_use - kept_free), 0, MOST_PLANNED).astype(int)


def keep_beds_free(observation, numbers=(5.57, 1.18, 1.02, 3.91)):
    """Fill the ward but for a reserve, which grows with the emergencies expected and shrinks with the fee."""
    return int(planned_patients(*observation[:4], numbers))


def tune_ward(episodes=1000):
    """The draws do not depend on what is done, so all episodes are played together.

    The rule keeps as far within the limit as a verdict of 200 episodes needs to show that it does.
    """
    from scipy import optimize

    draws = [ward_draws(np.random.default_rng(seed)) for seed in range(episodes)]
    expected, emergencies, fees, leavers = (np.stack(part, axis=1) for part in zip(*draws, strict=True))

    def played(numbers):
        in_use, total, diverted = np.full(episodes, BEDS // 2), 0, 0
        for day in range(DAYS):
            planned = planned_patients(in_use, expected[day], expected[day + 1], fees[day], numbers)
            planned = np.minimum(planned, BEDS - in_use)
            wanted = in_use + planned + emergencies[day]
            in_use = np.minimum(wanted, BEDS)
            total, diverted = total + planned * fees[day], diverted + wanted - in_use
            in_use = in_use - leavers[day, np.arange(episodes), in_use]
        return total, diverted

    def loss(numbers):
        total, diverted = played(numbers)
        return 50 * max(0, diverted.mean() + 3 * diverted.std() / 200**0.5 - MOST_DIVERTED) - total.mean()

    bounds = (0, 20), (0, 3), (0, 3), (0, 12)
    best = optimize.differential_evolution(loss, bounds, seed=0, maxiter=50, popsize=10, tol=1e-4, polish=False).x
    print(f"The numbers {best.round(2).tolist()} have the means {np.mean(played(best.round(2)), axis=1).round(2)}.")


TASKS = {
    "car-no-velocity": Task("auto_held_out:car_without_velocity", f"{ZOO}'s PPO with an LSTM", "91.5"),
    "key-corridor": Task("minigrid:MiniGrid-KeyCorridorS3R1-v0", f"{ZOO}'s PPO", "0.949"),
    "ward": Task(
        "auto_held_out:Ward",
        "its tuned rule",
        rule="auto_held_out:keep_beds_free",
        constraints=(f"sum(diverted) <= {MOST_DIVERTED}",),
    ),
    "lander": Task("LunarLanderContinuous-v3", f"{ZOO}'s PPO, on v2", "270.9"),
}

if __name__ == "__main__":
    tune_ward()
