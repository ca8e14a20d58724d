"""Steps a second on envs whose step takes 10 ms: `make bench-waiting`.

Eight copies of an env that sleeps could give 800. Each figure leaves out the first iteration, in which processes start.
"""

import sys
import tempfile
import time

import gymnasium as gym

import covey
from covey.algorithms import PPO, SAC
from covey.algorithms.base import Job, config_of

STEP_SECONDS, COPIES, FLOOR = 0.01, 8, 650


class Slow(gym.Wrapper):
    def __init__(self, computes=False):
        super().__init__(gym.make("Pendulum-v1"))
        self.computes = computes

    def step(self, action):
        if self.computes:
            until = time.thread_time() + STEP_SECONDS
            while time.thread_time() < until:
                pass
        else:
            time.sleep(STEP_SECONDS)
        return self.env.step(action)


def rate_of_fit(workers):
    with tempfile.TemporaryDirectory() as folder:
        run = covey.fit(PPO(envs=COPIES), Slow, steps=3000, seed=1, workers=workers, storage_path=folder, verbose=0)
        first, *_, last = run.history
    return (last.steps - first.steps) / (last.seconds - first.seconds)


def rate_of(config):
    algorithm = config.debugging(seed=1).build()
    try:
        algorithm.train()
        started = time.perf_counter()
        steps = sum(algorithm.train()["num_env_steps_sampled_this_iter"] for _ in range(2))
        return steps / (time.perf_counter() - started)
    finally:
        algorithm.stop()


def rate_of_sac(computes, overlaps):
    """`SAC()` with one copy of the env, and as many updates as `covey auto` would give it at most."""
    config = config_of(SAC(updates_per_step=8, warmup_steps=16), Job(1000, 1, False))
    config |= {"env": Slow, "env_config": {"computes": computes}, "min_sample_timesteps_per_iteration": 64}
    return rate_of(covey.SACConfig.from_dict(config | {"learn_while_sampling": overlaps}))


def main():
    for_ray = covey.PPOConfig().environment(Slow).rollouts(num_rollout_workers=COPIES)
    rates = {
        "covey.fit, 8 envs in one worker": rate_of_fit(1),
        "covey.fit, 8 workers": rate_of_fit(COPIES),
        "PPOConfig, 8 workers": rate_of(for_ray.training(train_batch_size=1024, num_sgd_iter=10)),
    }
    for name, rate in rates.items():
        print(f"{name:<34}{rate:5.0f} steps a second{'' if rate >= FLOOR else f', below the floor of {FLOOR}'}")
    for name, computes in (("SAC, one env that sleeps", False), ("SAC, one env that computes", True)):
        in_turn, overlapped = rate_of_sac(computes, False), rate_of_sac(computes, True)
        print(
            f"{name:<34}{overlapped:5.0f} steps a second, and {in_turn:.0f} in turn: {overlapped / in_turn:.2f} times"
        )
    return min(rates.values()) >= FLOOR


if __name__ == "__main__":
    sys.exit(not main())
