"""How often confirmed intervals hold the truth, on objectives whose means are known and whose noise is heavy."""

import statistics
import tempfile

import numpy as np
from scipy import stats

import covey
from covey import tune
from covey.search.statistics import LEAST_FOR_BOOTSTRAP, estimate

SEARCHES, CONFIGS, SAMPLES = 400, 12, 2000
NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy tails (t, 3 degrees)": lambda rng, size: rng.standard_t(3, size),
    "1 seed in 5 fails": lambda rng, size: rng.normal(0, 0.2, size) - 3 * (rng.random(size) < 0.2),
}


def noisy(config):
    """The noise has a standard deviation of 1, as large as the whole range of the means."""
    return {"score": config["mean"] + np.random.default_rng([config["seed"], int(config["mean"] * 1e9)]).normal()}


def whole_searches():
    covey.init(local_mode=True)
    covered, best_covered, in_tuning, confirmed = [], [], [], []
    for search in range(SEARCHES):
        np.random.seed(search)
        with tempfile.TemporaryDirectory() as storage:
            space = {"mean": tune.uniform(0, 1), "seed": tune.randint(0, 2**31)}
            options = {"metric": "score", "mode": "max", "num_samples": CONFIGS, "storage_path": storage, "verbose": 0}
            leaders = tune.run(noisy, config=space, **options).confirm(verbose=0).leaders
        holds = [leader.score.low <= leader.parameters["mean"] <= leader.score.high for leader in leaders]
        covered += holds
        best_covered.append(holds[0])
        luckiest = max(leaders, key=lambda leader: leader.tuning_score)
        in_tuning.append(luckiest.tuning_score - luckiest.parameters["mean"])
        confirmed.append(leaders[0].score.value - leaders[0].parameters["mean"])
    print(f"{SEARCHES} searches of {CONFIGS} configs, each with its best 3 confirmed on 5 seeds:")
    print(f"  intervals that hold the true mean: {statistics.fmean(covered):.1%} of {len(covered):,}")
    print(f"  the same, for the confirmed winner alone: {statistics.fmean(best_covered):.1%}")
    print(f"  the winner's score overstates its mean by {statistics.fmean(in_tuning):.2f} in tuning, ", end="")
    print(f"and by {statistics.fmean(confirmed):.2f} once confirmed\n")


def intervals_alone(counts=(3, 5, 9, 10, 20)):
    rng = np.random.default_rng(0)
    print(f"| Noise | {' | '.join(f'{count} seeds' for count in counts)} |\n" + "|---" * (len(counts) + 1) + "|")
    for name, draw in NOISES.items():
        population, cells = draw(rng, 4_000_000), []
        for count in counts:
            truth = stats.trim_mean(population, 0.25 * (count >= LEAST_FOR_BOOTSTRAP))
            found = [estimate(draw(rng, count)) for _ in range(SAMPLES)]
            half_width = statistics.median((one.high - one.low) / 2 for one in found) / population.std()
            cells.append(f"{statistics.fmean(one.low <= truth <= one.high for one in found):.0%}, ±{half_width:.1f}")
        print(f"| {name} | {' | '.join(cells)} |")
    print("\nEach cell: how many intervals hold the truth, and their median reach in standard deviations.")


if __name__ == "__main__":
    whole_searches()
    intervals_alone()
