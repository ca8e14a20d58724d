"""Hindsight replay on FetchReach, beside Stable-Baselines3's with the same settings: `make bench-goals`.

Each final policy plays 50 greedy episodes. Speed is in env steps for each CPU second, on one thread.
"""

import argparse
import dataclasses
import time

import gymnasium
import gymnasium_robotics
import numpy as np
from memory import trained

from covey.algorithms import SAC, TD3

STEPS, MARK, PEERS_STEPS = 20_000, -2.5, 3000
HINDSIGHT = SAC(hindsight=True)
RIVALS = {
    "SAC, hindsight": HINDSIGHT,
    "TD3, hindsight": TD3(hindsight=True),
    "SAC alone": dataclasses.replace(HINDSIGHT, hindsight=False),
}


def fetch_reach():
    gymnasium.register_envs(gymnasium_robotics)
    return gymnasium.make("FetchReach-v4")


def sb3_rate():
    """After its warm-up, so that it learns at every step."""
    import stable_baselines3 as sb3
    import torch

    torch.set_num_threads(1)
    model = sb3.SAC(
        "MultiInputPolicy",
        fetch_reach(),
        learning_rate=HINDSIGHT.learning_rate,
        batch_size=HINDSIGHT.batch_size,
        tau=HINDSIGHT.target_rate,
        gamma=HINDSIGHT.gamma,
        learning_starts=HINDSIGHT.warmup_steps,
        replay_buffer_class=sb3.HerReplayBuffer,
        policy_kwargs={"net_arch": list(HINDSIGHT.network.layers)},
        seed=1,
    )
    model.learn(HINDSIGHT.warmup_steps)
    started = time.process_time()
    model.learn(PEERS_STEPS, reset_num_timesteps=False)
    return PEERS_STEPS / (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(1, parser.parse_args().seeds + 1)
    print(f"FetchReach-v4: {STEPS:,} steps, with a mark of {MARK}")
    for name, algorithm in RIVALS.items():
        scores, seconds = np.array([trained(algorithm, fetch_reach, STEPS, seed) for seed in seeds]).T
        each = ", ".join(f"{value:.3g}" for value in scores)
        rate = (STEPS - algorithm.warmup_steps) / seconds.mean()  # the time of the warm-up counts against covey
        print(f"  {name:16}{scores.mean():7.3g}  ({each})  {rate:,.0f} steps a CPU second", flush=True)
        if algorithm is HINDSIGHT:
            theirs = sb3_rate()
            print(f"  SB3's SAC with HER: {theirs:,.0f} steps a CPU second. covey is {rate / theirs:.1f} times as fast")


if __name__ == "__main__":
    main()
