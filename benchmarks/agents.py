"""Trains the tuned examples that have several agents, and plays their policies: `make bench-agents`."""

import argparse
import statistics
import tempfile
import time

import numpy as np
from learning import EXAMPLES
from mpe2 import simple_spread_v4
from pettingzoo.classic import tictactoe_v3
from ruamel.yaml import YAML

import covey
from covey import tune

SPREAD_EPISODES, GAMES = 400, 2000


def train(name, seeds, storage, **changes):
    (experiment,) = YAML(typ="safe").load(EXAMPLES / f"{name}.yaml").values()
    config = experiment["config"] | changes | {"env": experiment["env"], "seed": tune.grid_search(seeds)}
    trials = tune.run(experiment["run"], config=config, stop=experiment["stop"], storage_path=storage, verbose=0).trials
    return [covey.load_policy(trial.checkpoint) for trial in trials], trials[0].last_result["timesteps_total"]


def spread_return(act_batch):
    env, total = simple_spread_v4.parallel_env(), 0.0
    for episode in range(SPREAD_EPISODES):
        observations, _ = env.reset(seed=1_000_000 + episode)
        while env.agents:
            actions = dict(zip(observations, act_batch(observations.values()), strict=True))
            observations, rewards, *_ = env.step(actions)
            total += sum(rewards.values())
    return total / SPREAD_EPISODES


def spread(seeds, storage):
    rng = np.random.default_rng(0)
    print(f"simple_spread, random actions: {spread_return(lambda seen: rng.integers(5, size=len(seen))):.1f}")
    for label, is_central in (("shared PPO", False), ("MAPPO", True)):
        started = time.time()
        policies, steps = train("spread", seeds, storage, centralized_critic=is_central)
        seconds, returns = time.time() - started, [spread_return(policy.act_batch) for policy in policies]
        mean = statistics.fmean(returns)
        print(
            f"simple_spread, {label}: {mean:.1f} in {steps:,} steps; seeds {np.round(returns, 1).tolist()}; "
            f"target -45: {'met' if mean >= -45 else 'MISSED'}; {seconds:.0f} s",
            flush=True,
        )


def game(env, policy, seat, rng):
    """The policy's reward against a player that picks any legal move."""
    env.reset()
    rewards = {}
    for agent in env.agent_iter():
        observation, rewards[agent], terminated, truncated, _ = env.last()
        if terminated or truncated:
            env.step(None)
        else:
            env.step(policy.act(observation) if agent == seat else rng.choice(observation["action_mask"].nonzero()[0]))
    return rewards[seat]


def tictactoe(seeds, storage):
    for seed in seeds:  # one at a time, so that each has all the CPUs
        started = time.time()
        (policy,), steps = train("tictactoe", [seed], storage)
        seconds, env, rng = time.time() - started, tictactoe_v3.env(), np.random.default_rng(0)
        for seat in env.possible_agents:
            rewards = np.array([game(env, policy, seat, rng) for _ in range(GAMES)])
            won, lost = (rewards > 0).mean(), (rewards < 0).mean()
            print(
                f"tic-tac-toe, seed {seed}, as {seat}: {won:.1%} won and {lost:.2%} lost after {steps:,} steps and "
                f"{seconds:.0f} s; target 2% within 300 s: {'met' if lost < 0.02 and seconds <= 300 else 'MISSED'}",
                flush=True,
            )


if __name__ == "__main__":
    tasks = {"spread": spread, "tictactoe": tictactoe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of: {', '.join(tasks)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    for name in arguments.only or tasks:
        with tempfile.TemporaryDirectory() as folder:
            tasks[name](arguments.seeds, folder)
