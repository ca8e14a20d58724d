"""Tune the call centre's rule under a limit on the share of calls that it answers: `python benchmarks/limit_rule.py`.

The env's draws do not depend on what is done, so they are made once, and all days are then played together.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import optimize

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import call_centre as centre

DAYS, LIMIT = 1000, 0.99
BOUNDS = (0.2, 0.6), (0, 1.5), (0, 0.8), (-1, 4), (0, 1.5)
FORECASTS = [centre.forecast(period) for period in range(centre.PERIODS)]


def draws_of(seed):
    """For each period of a day: the calls, and the luck in answering them and in keeping those who wait."""
    rng = np.random.default_rng(seed)
    rush, rows = rng.normal(0, 0.2), []
    for expected in FORECASTS:
        drift, speed, leaving = rng.normal(size=3)
        rush = 0.95 * rush + 0.06 * drift
        rows.append((rng.poisson(expected * np.exp(rush)), speed, np.exp(0.2 * leaving)))
    return rows


def played(numbers, draws):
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


def played_in_env(numbers, seed):
    env, total, is_over = centre.CallCentre(), 0.0, False
    observation, _ = env.reset(seed=seed)
    while not is_over:
        observation, reward, _, is_over, info = env.step(centre.rule(observation, numbers))
        total += reward
    return total, info["answered_share"]


if __name__ == "__main__":
    draws = np.array([draws_of(seed) for seed in range(DAYS)]).transpose(1, 2, 0).copy()

    def loss(numbers):
        returns, shares = played(numbers, draws)
        margin = 2 * shares.std() / np.sqrt(DAYS)
        return -returns.mean() + 1e6 * max(0.0, LIMIT - (shares.mean() - margin))

    best = optimize.differential_evolution(loss, BOUNDS, seed=0, maxiter=60, tol=1e-5, polish=False).x.round(3)
    returns, shares = played(best, draws)
    assert np.allclose([played_in_env(best, seed) for seed in range(5)], np.transpose([returns, shares])[:5])
    print(f"{tuple(best.tolist())} has a return of {returns.mean():.1f}, and answers {shares.mean():.2%} of calls.")
