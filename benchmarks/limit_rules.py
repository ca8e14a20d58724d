"""Tune the rules that `limits.py` compares with, under the same limits: `python benchmarks/limit_rules.py`.

The envs' draws do not depend on what is done, so they are made once, and all episodes are then played together.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import optimize

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import call_centre as centre
import pump_station as station

EPISODES, SEARCHES = 1000, 2
SEARCH = {"strategy": "rand1bin", "maxiter": 100, "popsize": 10, "tol": 1e-4, "polish": False}
FORECASTS = [centre.forecast(period) for period in range(centre.PERIODS)]


def centre_draws(seed):
    """For each period of a day: the calls, and the luck in answering them and in keeping those who wait."""
    rng = np.random.default_rng(seed)
    rush, rows = rng.normal(0, 0.2), []
    for expected in FORECASTS:
        drift, speed, leaving = rng.normal(size=3)
        rush = 0.95 * rush + 0.06 * drift
        rows.append((rng.poisson(expected * np.exp(rush)), speed, np.exp(0.2 * leaving)))
    return rows


def centre_played(numbers, draws):
    """Each day's return and answered share. `draws` is (periods, 3, days)."""
    per_call, trust, per_waiting, spare, slack = numbers
    agents, recent, queue, all_lost, total = 2.0, 1.0, 0.0, 0.0, 0.0
    for expected, (calls, speed, leaving) in zip(FORECASTS, draws, strict=True):
        lack = per_call * expected * (1 + trust * (recent - 1)) + per_waiting * queue + spare - agents
        change = np.clip(np.round(np.sign(lack) * np.maximum(abs(lack) - slack, 0)), -3, 3)
        before, agents = agents, np.clip(agents + change, 0, centre.MOST_AGENTS)
        answered = np.maximum(0, np.round(centre.CALLS_EACH * agents + speed * np.sqrt(agents)))
        waiting = np.maximum(0, queue + calls - answered)
        lost = np.minimum(waiting, np.round(waiting * (1 - centre.PATIENCE) * leaving))
        total -= centre.WAGE * agents + centre.CHANGE * abs(agents - before)
        total -= centre.WAITING * waiting + centre.LOST * lost
        recent, queue, all_lost = 0.7 * recent + 0.3 * (calls + 5) / (expected + 5), waiting - lost, all_lost + lost
    return total, 1 - all_lost / draws[:, 0].sum(axis=0)


def station_draws(seed):
    """A week's first level, and then the luck in each hour's demand."""
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.2, 0.6), *rng.uniform(0.5, 1.5, station.HOURS)]


def station_played(levels, draws):
    """Each week's return, dry hours and starts. `draws` is (1 + hours, weeks)."""
    level, is_on, total, dry, starts = draws[0], False, 0, 0, 0
    for hour, luck in enumerate(draws[1:]):
        price = station.PRICES[hour % 24]
        band = 2 * (1, 3, 6).index(price)
        pumps = level < np.where(is_on, levels[band + 1], levels[band])
        level = level + station.PUMPED * pumps - station.DEMANDS[hour % 24] * luck
        total, dry, starts = total - price * pumps, dry + (level < 0), starts + (pumps > is_on)
        level, is_on = level.clip(0, 1), pumps
    return total, dry, starts


def return_in(env, rule, numbers, seed):
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, _, is_over, _ = env.step(rule(observation, numbers))
        total += reward
    return total


def tuned(env, rule, draws_of, played, bounds, excesses):
    """`excesses` says, from an episode's figures, how far it lies beyond each limit, as a share of that."""
    draws = np.moveaxis([draws_of(seed) for seed in range(EPISODES)], 0, -1).copy()

    def loss(numbers):
        returns, *figures = played(numbers, draws)
        missed = sum(max(0.0, own.mean() + 2 * own.std() / EPISODES**0.5) for own in excesses(*figures))
        return abs(returns.mean()) * (1 + 2 * missed)

    searches = [optimize.differential_evolution(loss, bounds, seed=seed, **SEARCH) for seed in range(SEARCHES)]
    best = min(searches, key=lambda found: found.fun).x.round(3)
    figures = played(best, draws)
    assert np.allclose([return_in(env, rule, best, seed) for seed in range(5)], figures[0][:5])
    print(f"{rule.__name__}{tuple(best.tolist())} has the means {np.mean(figures, axis=1).round(4).tolist()}.")
    print(f"  The searches ended at {[round(float(found.fun), 1) for found in searches]}.", flush=True)


def tune_station():
    def excesses(dry, starts):
        return dry / station.MOST_DRY - 1, starts / station.MOST_STARTS - 1

    tuned(station.PumpStation(), station.trigger_levels, station_draws, station_played, [(0, 1.05)] * 6, excesses)


def tune_centre():
    bounds = (0.2, 0.6), (0, 1.5), (0, 0.8), (-1, 4), (0, 1.5)
    tuned(centre.CallCentre(), centre.rule, centre_draws, centre_played, bounds, lambda share: [(0.99 - share) / 0.01])


if __name__ == "__main__":
    for name in sys.argv[1:] or ("station", "centre"):
        {"station": tune_station, "centre": tune_centre}[name]()
