"""A Ray user's script with a searcher, a scheduler and a replay buffer, for a fresh install to run."""

import covey
from covey import tune
from covey.rllib.algorithms.dqn import DQNConfig
from covey.tune.search.optuna import OptunaSearch

config = DQNConfig().environment("CartPole-v1").training(lr=tune.loguniform(1e-4, 1e-2))
goal = {"metric": "episode_reward_mean", "mode": "max"}
search = tune.TuneConfig(num_samples=3, search_alg=OptunaSearch(), scheduler=tune.create_scheduler("asha"), **goal)
run = tune.RunConfig(stop={"training_iteration": 2})
results = tune.Tuner("DQN", param_space=config, tune_config=search, run_config=run).fit()
assert len(results.get_dataframe()) == 3 and not results.errors
assert covey.load_policy(results.get_best_result().checkpoint).act([0.0, 0.0, 0.1, 0.0]) in (0, 1)
