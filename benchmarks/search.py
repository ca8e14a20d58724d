"""Search methods at equal env steps, each judged by how its winner does on seeds that it never saw.

Usage: python benchmarks/search.py [ENV ...]
"""

import collections
import statistics
import sys
import tempfile

import numpy as np

from covey import tune
from covey.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from covey.tune.search import OptunaSearch

# Short enough that a config drawn at random is unlikely to solve the env.
TRIAL_STEPS = {"CartPole-v1": 8_192, "Acrobot-v1": 32_768, "Pendulum-v1": 65_536}
FULL_TRIALS, REPEATS, HELD_OUT_SEEDS, EPISODES = 24, 3, 5, 10
TRAINING, GREEDY = "episode_reward_mean", "evaluation/episode_reward_mean"
ITERATIONS, MUTATED = 16, ("lr", "entropy_coeff", "gamma", "lambda", "clip_param")
FIXED = {
    "num_workers": 4,
    "observation_filter": "MeanStdFilter",
    "observation_clip": 10,
    "normalize_rewards": True,
    "normalize_advantages": "minibatch",
    "kl_coeff": 0,
    "vf_clip_param": None,
    "vf_loss_coeff": 0.5,
    "grad_clip": 0.5,
    "adam_epsilon": 1e-5,
    "metrics_num_episodes_for_smoothing": 20,
    "model": {"fcnet_hiddens": [64, 64], "initializer": "orthogonal", "free_log_std": True},
}


def search_space(trial_steps):
    return FIXED | {
        "min_sample_timesteps_per_iteration": trial_steps // ITERATIONS,
        "train_batch_size": tune.choice(
            [size for size in (trial_steps // 256, trial_steps // 128, trial_steps // 64) if size >= 256] or [256]
        ),
        "lr": tune.loguniform(1e-4, 3e-3),
        "gamma": tune.choice([0.9, 0.95, 0.98, 0.99, 0.995, 0.999]),
        "lambda": tune.choice([0.8, 0.9, 0.95, 0.98]),
        "entropy_coeff": tune.loguniform(1e-4, 2e-2),
        "clip_param": tune.choice([0.1, 0.2, 0.3]),
        "num_sgd_iter": tune.choice([4, 10]),
        "sgd_minibatch_size": tune.choice([64, 128, 256]),
    }


class StepBudget(tune.Stopper):
    def __init__(self, steps):
        self.left = steps

    def __call__(self, trial_id, result):
        self.left -= result["num_env_steps_sampled_this_iter"]
        return result["training_iteration"] >= ITERATIONS

    def stop_all(self):
        return self.left <= 0


def methods(space):
    asha = ASHAScheduler(metric=TRAINING, max_t=ITERATIONS, grace_period=4, reduction_factor=2)
    mutations = {name: space[name] for name in MUTATED}
    pbt = PopulationBasedTraining(
        "training_iteration", TRAINING, perturbation_interval=4, hyperparam_mutations=mutations, synch=True
    )
    return {
        "random": {"num_samples": FULL_TRIALS},
        "TPE": {"num_samples": FULL_TRIALS, "search_alg": OptunaSearch(metric=TRAINING)},
        "ASHA": {"num_samples": -1, "scheduler": asha},
        "PBT": {"num_samples": FULL_TRIALS, "scheduler": pbt},
        "TPE + ASHA": {"num_samples": -1, "scheduler": asha, "search_alg": OptunaSearch(metric=TRAINING)},
    }


def search(env, method, repeat, storage):
    steps = TRIAL_STEPS[env]
    config = search_space(steps) | {"env": env}
    config |= {"evaluation_interval": ITERATIONS, "evaluation_duration": EPISODES}
    config |= {"evaluation_config": {"explore": False}}
    np.random.seed(repeat)  # within a repeat, all methods share their random draws and the held-out seeds
    stop = StepBudget(FULL_TRIALS * steps)
    options = methods(config)[method]
    analysis = tune.run(
        "PPO", config=config, metric=GREEDY, mode="max", stop=stop, storage_path=storage, verbose=0, **options
    )
    spent = sum(trial.metrics.get("timesteps_total", 0) for trial in analysis.trials)
    best = analysis.confirm(1, HELD_OUT_SEEDS, stop={"training_iteration": ITERATIONS}, verbose=0).best
    print(
        f"{env:12} {method:10} repeat {repeat}: {len(analysis.trials):3} configs, {spent:9,} steps, "
        f"{best.tuning_score:7.1f} in tuning, {best.score.value:7.1f} held out",
        flush=True,
    )
    return best.tuning_score, best.score.value


def main(envs):
    scores, ranks = {}, collections.defaultdict(list)
    names = list(methods(search_space(2**20)))
    for env in envs:
        for repeat in range(1, REPEATS + 1):
            for method in names:
                with tempfile.TemporaryDirectory() as storage:
                    scores[env, method, repeat] = search(env, method, repeat, storage)
            held_out = [scores[env, method, repeat][1] for method in names]
            for method, own in zip(names, held_out, strict=True):
                ranks[method].append(sum(other > own for other in held_out) + (held_out.count(own) + 1) / 2)
    print(f"\n| Method | {' | '.join(envs)} | Mean rank |\n|{'---|' * (len(envs) + 2)}")
    for method in names:
        cells = []
        for env in envs:
            tuning, held_out = zip(*(scores[env, method, repeat] for repeat in range(1, REPEATS + 1)), strict=True)
            spread = f"{min(held_out):.0f} to {max(held_out):.0f}"
            cells.append(f"{statistics.fmean(held_out):.0f} ({spread}); {statistics.fmean(tuning):.0f}")
        print(f"| {method} | {' | '.join(cells)} | {statistics.fmean(ranks[method]):.1f} |")
    print("\nEach cell: the mean held-out score (the range of the repeats); the mean score seen in tuning.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TRIAL_STEPS))
