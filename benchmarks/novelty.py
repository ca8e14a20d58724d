"""PPO with a novelty bonus beside plain PPO, both with their defaults: `make bench-novelty`.

A seed stops once the mean return of its last 100 episodes is clearly above the task's mark. Every policy then plays
new episodes. MultiRoom-N4-S5-v0 has six rooms, despite its name.
"""

import argparse
import math
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import covey
from covey.algorithms import PPO

FIRST_EPISODE_SEED = 1_000_000
CLEARLY = 1.4  # times the mark


class Task(NamedTuple):
    env: str
    steps: int
    episodes: int  # that the trained policy plays
    mark: float = math.inf  # without one, every seed takes all its steps


TASKS = {
    "rooms": Task("minigrid:MiniGrid-MultiRoom-N4-S5-v0", 10_000_000, 100, 0.5),
    "car": Task("MountainCar-v0", 300_000, 20),
    "continuous-car": Task("MountainCarContinuous-v0", 50_000, 5),
    "pole": Task("CartPole-v1", 100_000, 10),
}


class Outcome(NamedTuple):
    steps: int
    steps_to_mark: int | None
    cpu_seconds: float
    best_training_return: float
    exploring_return: float
    greedy_return: float


def train(task, novelty, seed, most_steps):
    covey.init(num_cpus=1, local_mode=True)  # so that this process's clock counts all the work

    def is_done(progress):
        return progress.mean_return >= CLEARLY * task.mark or progress.steps >= most_steps

    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        how = {"steps": task.steps, "seed": seed, "callbacks": [is_done], "storage_path": folder, "verbose": 0}
        run = covey.fit(PPO(novelty=novelty), task.env, **how)
        seconds, history = time.process_time() - started, run.history
        returns = []
        for explore in (True, False):
            played = covey.evaluate(run.path, episodes=task.episodes, seed=FIRST_EPISODE_SEED, explore=explore)
            returns.append(statistics.mean(episode["return"] for episode in played.episodes))
    steps_to_mark = next((one.steps for one in history if one.mean_return >= task.mark), None)
    best = max((one.mean_return for one in history if one.episodes), default=math.nan)
    return Outcome(history[-1].steps, steps_to_mark, seconds, best, *returns)


def show(task, name, seed, outcome):
    line = (
        f"  {name:<8}seed {seed}: {outcome.steps:>10,} steps, {outcome.cpu_seconds:6.1f} CPU-s. Returns: best in "
        f"training {outcome.best_training_return:.4g}, exploring {outcome.exploring_return:.4g}, "
        f"greedy {outcome.greedy_return:.4g}"
    )
    if outcome.steps_to_mark and outcome.exploring_return >= task.mark:
        line += f". Reached {task.mark:g} after {outcome.steps_to_mark:,} steps"
    elif task.mark < math.inf:
        line += f". Did NOT reach {task.mark:g}"
    print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3, 4, 5])
    parser.add_argument("--plain-seeds", type=int, nargs="*", help="those of plain PPO, if they are to differ")
    parser.add_argument("--most-steps", type=float, default=math.inf, help="stop every run after so many")
    parser.add_argument("--processes", type=int, help="how many runs go at once")
    arguments = parser.parse_args()
    plain_seeds = arguments.seeds if arguments.plain_seeds is None else arguments.plain_seeds
    cases = [("novelty", seed) for seed in arguments.seeds] + [("plain", seed) for seed in plain_seeds]
    with ProcessPoolExecutor(arguments.processes) as pool:
        for task in map(TASKS.__getitem__, arguments.only or TASKS):
            print(f"{task.env}, within {task.steps:,} steps", flush=True)
            runs = [pool.submit(train, task, name == "novelty", seed, arguments.most_steps) for name, seed in cases]
            for (name, seed), run in zip(cases, runs, strict=True):
                show(task, name, seed, run.result())
