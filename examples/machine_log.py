"""A workshop's maintenance log, for docs/from-a-log.md. Run this file to write machines.csv.

Each day a machine is run, serviced or replaced. Wear lowers its output, and makes a breakdown likelier. A real workshop
has only the log. Here `mean_profit` also shows what a policy really earns.
"""

import csv
import datetime
import random
from pathlib import Path

DAYS = 30
DECISIONS = "run", "service", "replace"
RANDOM_SHARE = 0.2  # of the logged decisions
WEAR_BY_LOAD = {"light": 0.03, "heavy": 0.07}


def outcome(wear, load, decision, rng):
    """The next day's wear, and this day's profit."""
    if decision == "replace":
        return 0.0, -40.0
    cost = 0.0
    if decision == "service":
        wear, cost = wear / 2, 8.0
    wear += rng.gammavariate(2, WEAR_BY_LOAD[load])
    if rng.random() < 0.3 * wear**3:
        return 0.0, -100.0 - cost
    return wear, 10.0 - 5 * wear - cost


def rows(decide, machines, seed):
    """`decide` takes a row as a dict, and returns one of DECISIONS."""
    rng = random.Random(seed)
    for machine in range(machines):
        wear = rng.uniform(0, 0.5)
        for day in range(DAYS):
            date = datetime.date(2025, 3, 1) + datetime.timedelta(days=day)
            row = {"Machine": f"M{machine}", "Date": date, "Wear": round(wear, 3)}
            row["Load"] = rng.choice(list(WEAR_BY_LOAD))
            decision = decide(row)
            wear, profit = outcome(wear, row["Load"], decision, rng)
            yield row | {"Decision": decision, "Profit": round(profit, 2)}


def mean_profit(decide, machines=500, seed=1):
    return sum(row["Profit"] for row in rows(decide, machines, seed)) / machines


def old_rule(row):
    return "replace" if row["Wear"] > 0.9 else "run"


def write_log(path="machines.csv", machines=1000, random_share=RANDOM_SHARE, seed=0):
    rng = random.Random(f"decisions {seed}")

    def decide(row):
        return rng.choice(DECISIONS) if rng.random() < random_share else old_rule(row)

    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["Machine", "Date", "Wear", "Load", "Decision", "Profit"])
        writer.writeheader()
        writer.writerows(rows(decide, machines, seed))


if __name__ == "__main__":
    write_log()
