"""Policies that have learned from logs alone, played in the true env, and IQL beside d3rlpy's: `make bench-offline`.

Times are CPU seconds of one thread. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import offline_logs as logs
import psutil
import pyarrow as arrow
import running
import torch
from pyarrow import parquet
from side_by_side import mean_return

import covey
from covey import nn
from covey.algorithms import BC, CQL, IQL

SEEDS, EPISODES, BATCH = range(3), 50, 256
T_95 = 4.303  # for a mean of 3 seeds
SPEED_UPDATES = 400
D3RLPY_NETWORK = nn.MLP(256, 256, activation="relu")
MEMORY_JOB = """
import sys, covey
covey.init(num_cpus=1, local_mode=True)
covey.fit(covey.algorithms.IQL(data=sys.argv[1]), sys.argv[2], steps=100_000, storage_path=sys.argv[3], verbose=0)
"""


def score(env, act_batch):
    return mean_return(env, lambda seen: act_batch(list(seen.values())), EPISODES)


def rule_score(env, rule):
    return score(env, lambda observations: [rule(observation) for observation in observations])


def show(name, figures, digits=1):
    each = ", ".join(f"{figure:.{digits}f}" for figure in figures)
    print(f"  {name}: {np.mean(figures):.{digits}f} ({each})", flush=True)


def show_log(name, data):
    table = parquet.read_table(data, columns=["episode", "reward"])
    episodes = len(np.unique(table["episode"]))
    mean = np.sum(table["reward"].to_numpy()) / episodes
    print(f"{name}: {len(table):,} steps in {episodes} episodes, with a mean return of {mean:.2f}", flush=True)
    return mean


def scores(how, name, algorithm, env, updates, digits=1):
    found = []
    for seed in SEEDS:
        run = covey.fit(algorithm, env, steps=updates * BATCH, seed=seed, storage_path=how.folder / "runs", verbose=0)
        found.append(score(env, run.policy.act_batch))
    show(f"{name}, {updates:,} updates", found, digits)
    return np.array(found)


def door_key(how):
    data = logs.door_key(how.folder)
    show_log("DoorKey", data)
    scores(how, "IQL", IQL(data=data), logs.DOOR_KEY, 4000, 2)
    scores(how, "IQL(gamma=0.9, expectile=0.9)", IQL(data=data, gamma=0.9, expectile=0.9), logs.DOOR_KEY, 4000, 2)


def battery(how):
    data = logs.noisy_battery(how.folder)
    logged, tuned = show_log("Battery", data), rule_score(logs.BATTERY, logs.tuned)
    print(f"  the detuned rule: {rule_score(logs.BATTERY, logs.detuned):.2f}, and the tuned one: {tuned:.2f}")
    scores(how, "BC", BC(data=data), logs.BATTERY, 4000, 2)
    found = scores(how, "IQL", IQL(data=data), logs.BATTERY, 4000, 2)
    show("IQL's share of the way from the log to the tuned rule", (found - logged) / (tuned - logged), 2)


def battery_cql(how):
    """Its penalty values 20 further actions for each row, so it gets smaller networks and fewer updates."""
    algorithm = CQL(data=logs.noisy_battery(how.folder), network=nn.MLP(64, 64, activation="relu"))
    scores(how, "CQL on the battery", algorithm, logs.BATTERY, 2000, 2)


def tower(how):
    data = logs.noisy_tower(how.folder)
    show_log("Water tower", data)
    for kind in (BC, IQL, CQL):
        scores(how, kind.__name__, kind(data=data), logs.TOWER, 4000)


def covey_rate(how, network):
    """With its results and logs, after each 10 updates."""
    clock = []
    covey.fit(
        IQL(data=logs.lander_replay(how.folder), network=network),
        logs.LANDER,
        steps=10_000 * BATCH,
        callbacks=[lambda done: clock.append((done.steps, time.process_time())) or done.steps >= SPEED_UPDATES * BATCH],
        storage_path=how.folder / "timed",
        verbose=0,
    )
    steps, seconds = np.subtract(clock[-1], clock[0])
    return steps / BATCH / seconds


def d3rlpy(how, seed):
    """Its updates a second on the lander's log, and the mean return of its greedy policy."""
    arrays, out = how.folder / "lander.npz", how.folder / "d3rlpy.pt"
    if not arrays.exists():
        table = parquet.read_table(logs.lander_replay(how.folder))
        columns = {name: np.float32(table[name].to_pylist()) for name in ("obs", "action", "reward", "terminated")}
        np.savez(arrays, **columns, truncated=table["truncated"].to_numpy() & ~table["terminated"].to_numpy())
    command = [how.d3rlpy, running.JOBS / "on_d3rlpy.py", arrays, str(how.updates), str(seed), out]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)
    policy = torch.jit.load(out)
    found = score(logs.LANDER, lambda observations: policy(torch.tensor(np.array(observations))).detach().numpy())
    return json.loads(printed.splitlines()[-1])["rate"], found


def lander(how):
    data = logs.lander_replay(how.folder)
    show_log("LunarLanderContinuous", data)
    cloned = scores(how, "BC", BC(data=data), logs.LANDER, how.updates)
    gains = scores(how, "IQL", IQL(data=data), logs.LANDER, how.updates) - cloned
    reach = T_95 * gains.std(ddof=1) / np.sqrt(len(gains))
    print(f"  IQL's gain over BC: {gains.mean():.1f}, with a 95% interval of {reach:.1f} to each side", flush=True)


def peer(how):
    if not how.d3rlpy:
        print("Without --d3rlpy, nothing is compared with it.")
        return
    print(f"IQL on the lander's log, with batches of {BATCH}; {running.processor()}", flush=True)
    show("covey's updates a second with its default network", [covey_rate(how, IQL.network)], 0)
    in_turns = []
    for seed in SEEDS:
        in_turns.append((covey_rate(how, D3RLPY_NETWORK), *d3rlpy(how, seed)))
        print("  covey {:.0f}, and d3rlpy {:.0f} with a return of {:.1f}".format(*in_turns[-1]), flush=True)
    ours, theirs, returns = np.transpose(in_turns)
    show("covey's with d3rlpy's networks", ours, 0)
    show("d3rlpy's", theirs, 0)
    show("their ratio", ours / theirs, 2)
    show(f"d3rlpy's return after {how.updates:,} updates", returns)


def memory(how):
    """Pages of mapped files are left out, since the system takes them back when it is short of memory."""
    table = parquet.read_table(logs.lander_replay(how.folder))
    episodes = table["episode"].to_numpy()
    for copies in (1, 10):
        path = how.folder / "repeated.parquet"
        with parquet.ParquetWriter(path, table.schema) as file:
            for copy in range(copies):
                file.write_table(table.set_column(0, "episode", arrow.array(episodes + copy * (episodes.max() + 1))))
        job, peak = psutil.Popen([sys.executable, "-c", MEMORY_JOB, path, logs.LANDER, how.folder / "timed"]), 0
        while job.poll() is None:
            used = job.memory_info()
            peak = max(peak, used.rss - used.shared)
            time.sleep(0.02)
        path.unlink()
        if job.returncode:
            raise subprocess.CalledProcessError(job.returncode, job.args)
        print(f"IQL on {copies * len(table):,} rows: at most {peak / 1e6:.0f} MB", flush=True)


PARTS = {part.__name__: part for part in (door_key, battery, battery_cql, tower, lander, peer, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--d3rlpy", help="the Python of an environment that has it")
    parser.add_argument("--folder", type=Path, help="where logs and runs are kept; by default they are not")
    parser.add_argument("--updates", type=int, default=4000, help="on the lander")
    how = parser.parse_args()
    covey.init(num_cpus=1, local_mode=True)  # so that this process's clock counts all the work
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        how.folder = (how.folder or Path(temporary)).absolute()
        how.folder.mkdir(parents=True, exist_ok=True)
        for name in how.parts:
            PARTS[name](how)
