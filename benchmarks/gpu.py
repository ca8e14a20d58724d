"""Where a GPU starts to pay: the same training on the native learner and on the GPU, for networks of rising size.

Run it with `python benchmarks/gpu.py`, on a machine with a GPU.
"""

import time

import torch

from covey import PPOConfig, SACConfig, init

SHAPES = ((256, 128), (512, 128), (512, 512), (1024, 256), (1024, 1024), (2048, 1024))  # width, and rows in a step
CPUS, UPDATES = 4, 32


def config_for(name: str, width: int, rows: int) -> PPOConfig | SACConfig:
    model = {"fcnet_hiddens": [width, width]}
    if name == "PPO":
        config = PPOConfig().training(model=model, train_batch_size=1024, sgd_minibatch_size=rows)
        config.training(num_sgd_iter=UPDATES * rows // 1024).env_runners(num_env_runners=0, num_envs_per_env_runner=64)
        return config.environment("CartPole-v1")
    config = SACConfig().training(policy_model_config=model, q_model_config=model, train_batch_size=rows)
    config.training(num_steps_sampled_before_learning_starts=1).reporting(min_sample_timesteps_per_iteration=UPDATES)
    return config.reporting(min_time_s_per_iteration=0).environment("Pendulum-v1")


def seconds_of(config: PPOConfig | SACConfig) -> float:
    """The least of three iterations, after one that compiles."""
    algorithm, times = config.build(), []
    for _ in range(4):
        started = time.perf_counter()
        algorithm.train()
        times.append(time.perf_counter() - started)
    algorithm.stop()
    return min(times[1:])


if __name__ == "__main__":
    init(num_cpus=CPUS, num_gpus=1)
    print(f"{torch.cuda.get_device_name()}, beside up to {CPUS} CPUs")
    for name in ("PPO", "SAC"):
        for width, rows in SHAPES:
            native = seconds_of(config_for(name, width, rows).training(learner="native"))
            gpu = seconds_of(config_for(name, width, rows).training(learner="torch").resources(num_gpus=1))
            print(
                f"{name} {width}x{width}, {rows} rows: native {1000 * native / UPDATES:.1f} ms an update, "
                f"GPU {1000 * gpu / UPDATES:.1f} ms, ratio {native / gpu:.2f}",
                flush=True,
            )
