"""Trains each tuned example on 5 seeds, and scores its final policy on episodes of its own: `make bench-learning`."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from ruamel.yaml import YAML

import covey
from covey import tune

EXAMPLES = Path(__file__).parent.parent / "examples" / "tuned"
EPISODES = 50
# By file: the target, the most steps allowed, and the published return.
TASKS = {
    "cartpole": (495, 100_000, "500 (RL Zoo)"),
    "pendulum": (-200, 300_000, "-172 (RL Zoo)"),
    "acrobot": (-85, 1_000_000, "-73.5 (RL Zoo)"),
    "mountaincar": (-125, 1_000_000, "-110 (RL Zoo)"),
    "lunarlander": (230, 1_000_000, "242 (RL Zoo, v2)"),
    "hopper": (2000, 1_000_000, "2,383 (CleanRL, v4)"),
    "cartpole_dqn": (475, 50_000, "500 (RL Zoo)"),
    "acrobot_dqn": (-85, 100_000, "-76.6 (RL Zoo)"),
    "mountaincar_dqn": (-120, 120_000, "-100.8 (RL Zoo)"),
    "pendulum_sac": (-170, 20_000, "-157 (RL Zoo)"),
    "pendulum_td3": (-170, 20_000, "-152 (RL Zoo)"),
    "lunarlander_sac": (230, 500_000, "260 (RL Zoo, v2)"),
}


def greedy_return(config):
    policy, env, returns = covey.load_policy(config["checkpoint"]), gymnasium.make(config["env"]), []
    for episode in range(EPISODES):
        (observation, _), total, is_over = env.reset(seed=1_000_000 + episode), 0.0, False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return {"return": statistics.fmean(returns)}


def interquartile_mean(scores):
    """Along the last axis. As in scipy.stats.trim_mean, a quarter is cut from each end, rounded down."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def measure(name, seeds, storage):
    target, most_steps, published = TASKS[name]
    (experiment,) = YAML(typ="safe").load(EXAMPLES / f"{name}.yaml").values()
    config = experiment["config"] | {"env": experiment["env"], "seed": tune.grid_search(seeds)}
    started = time.time()
    trials = tune.run(experiment["run"], config=config, stop=experiment["stop"], storage_path=storage, verbose=0).trials
    seconds, steps = time.time() - started, max(trial.last_result["timesteps_total"] for trial in trials)
    policies = {"env": experiment["env"], "checkpoint": tune.grid_search([str(trial.checkpoint) for trial in trials])}
    scored = tune.run(greedy_return, config=policies, storage_path=storage, verbose=0).trials
    scores = np.array([trial.last_result["return"] for trial in scored])
    resampled = interquartile_mean(np.random.default_rng(0).choice(scores, (10_000, len(scores))))
    (low, high), mean = np.percentile(resampled, [2.5, 97.5]), interquartile_mean(scores)
    print(
        f"{experiment['run']} {experiment['env']:<26}{mean:8.1f} [{low:.1f}, {high:.1f}] in {steps:,} steps; "
        f"published {published}; "
        f"target {target}: {'met' if mean >= target and steps <= most_steps else 'MISSED'}; "
        f"seeds {np.round(scores, 1).tolist()}; {seconds:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(TASKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    arguments = parser.parse_args()
    print(f"Interquartile mean over seeds [95% bootstrap interval] of the mean return of {EPISODES} greedy episodes")
    for name in arguments.only or TASKS:
        with tempfile.TemporaryDirectory() as storage:
            measure(name, arguments.seeds, storage)
