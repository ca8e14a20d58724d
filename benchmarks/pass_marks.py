"""The steps until each algorithm reaches the mark of RLlib's own CartPole example, on 5 seeds: `make bench-marks`."""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import covey
from covey.rllib.algorithms.registry import get_algorithm_class

SEEDS = range(1, 6)
EVALUATED = {"evaluation_interval": 3, "evaluation_duration": 5, "evaluation_config": {"explore": False}}
APEX = {"num_workers": 3, "learning_starts": 1000, "buffer_size": 20_000, "target_network_update_freq": 500}
APEX |= {"training_intensity": 4, "timesteps_per_iteration": 1000}
# The algorithm, the mean return to reach, the most steps, and the options.
MARKS = [
    ("A2C", 150, 500_000, {"lr": 1e-3, "train_batch_size": 40, "num_workers": 0}),
    ("IMPALA", 150, 500_000, {}),
    ("IMPALA", 450, 2_000_000, {"vf_loss_coeff": 0.05, "entropy_coeff": 0}),
    ("APPO", 150, 200_000, {}),
    ("APPO", 450, 1_000_000, {"vf_loss_coeff": 0.05, "entropy_coeff": 0}),
    ("APEX", 150, 250_000, APEX),
    ("BC", 350, 350 * 1024, EVALUATED | {"lr": 8e-4, "train_batch_size": 1024}),
    ("MARWIL", 250, 500_000, EVALUATED | {"lr": 8e-4, "train_batch_size": 1024}),
]


def balance(observation):
    return int(observation @ [0.02, 0.05, 1, 0.5] > 0)


def steps_to(mark, most, name, options):
    covey.init(num_cpus=1)
    algorithm = get_algorithm_class(name)(options)
    try:
        while (result := algorithm.train())["timesteps_total"] <= most:
            if result.get("evaluation", result)["episode_reward_mean"] >= mark:
                return result["timesteps_total"]
    finally:
        algorithm.stop()
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, ProcessPoolExecutor() as pool:
        recording = "record", "CartPole-v1", "--import", __file__, "--policy", "pass_marks:balance", "--out", data
        subprocess.run([sys.executable, "-m", "covey", *recording], check=True, stdout=subprocess.DEVNULL)
        for name, mark, most, options in (one for one in MARKS if one[0] in (sys.argv[1:] or one)):
            options = options | {"env": "CartPole-v1"} | ({"input": data} if name in ("BC", "MARWIL") else {})
            runs = [pool.submit(steps_to, mark, most, name, options | {"seed": seed}) for seed in SEEDS]
            steps = [run.result() for run in runs]
            print(
                f"{name}: {mark} within {most:,} steps: {'met' if all(steps) else 'MISSED'}; took {steps}", flush=True
            )
