"""The scripts of the stored experiments. A release ran each part of the way, and the tests run it to its end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import stored_code

import covey
from covey import PPOConfig, tune
from covey.rllib.core.rl_module.default_model_config import DefaultModelConfig
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, PopulationBasedTraining
from covey.tune.search.optuna import OptunaSearch

SMALL = {"train_batch_size": 48, "sgd_minibatch_size": 16, "num_sgd_iter": 2, "lr": 0.003, "vf_clip_param": None}
RATES = [5, 1, 8, 3, 7, 2, 4, 6, 12, 9, 13, 11, 10, 14]


@dataclass(frozen=True)
class Script:
    arguments: Callable[[], dict]  # of tune.run
    stored_after: int  # so many results
    uses_torch: bool = False

    def run(self, name, storage, **options):
        np.random.seed(0)
        arguments = {"run_or_experiment": "PPO", "stop": {"training_iteration": 5}, "verbose": 0} | self.arguments()
        return tune.run(name=name, storage_path=storage, **arguments, **options)


def ppo(env=stored_code.Cart, model=None, **options):
    config = PPOConfig.from_dict(SMALL | {"env": env, "seed": 0, "model": {"fcnet_hiddens": [4]}})
    return {"config": config.update_from_dict(options | {"model": model})}


def custom():
    from stored_module import Net

    return ppo(model={"custom_model": Net, "custom_model_config": {"width": 4}, "fcnet_hiddens": [256, 256]})


def pbt(mutations):
    return PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
    )


def climbers(scheduler, iterations, rates=RATES):
    return {
        "run_or_experiment": stored_code.Climber,
        "config": {"rate": tune.grid_search(rates)},
        "scheduler": scheduler,
        "stop": {"training_iteration": iterations},
        "metric": "score",
        "mode": "max",
    }


def with_post_layers():
    model = {"fcnet_hiddens": [4], "post_fcnet_hiddens": [4]}
    return {"config": SMALL | {"env": stored_code.Cart, "seed": tune.grid_search([0, 1]), "model": model}}


def pong():
    model = {"conv_filters": [[1, 16, 16]], "fcnet_hiddens": [256, 256]}
    return ppo("ale_py:PongNoFrameskip-v4", model, num_workers=0, train_batch_size=16)


SCRIPTS = {
    "box": Script(
        lambda: ppo(
            observation_filter="MeanStdFilter",
            normalize_rewards=True,
            num_envs_per_worker=2,
            evaluation_interval=2,
            evaluation_duration=1,
            lr_schedule=[[0, 0.003], [240, 0.001]],
        ),
        2,
    ),
    "mask": Script(lambda: ppo(stored_code.MaskedCart, {"vf_share_layers": True}), 2),
    "lstm": Script(
        lambda: ppo(model={"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4, "lstm_use_prev_action": True}),
        2,
        uses_torch=True,
    ),
    "cnn": Script(
        lambda: ppo(stored_code.PicturedCart, {"conv_filters": [[2, 4, 4]], "post_fcnet_hiddens": [4]}),
        2,
        uses_torch=True,
    ),
    "custom": Script(custom, 2, uses_torch=True),
    # It is stored when one trial has copied another, and has not gone on from that yet.
    "pbt": Script(
        lambda: ppo(seed=tune.grid_search([0, 1, 2])) | {"scheduler": pbt({"lr": tune.uniform(0.001, 0.01)})}, 7
    ),
    "optuna": Script(
        lambda: ppo(lr=tune.uniform(0.001, 0.01)) | {"search_alg": OptunaSearch(seed=0), "num_samples": 3}, 7
    ),
    # The search is whole, and its confirmation is not.
    "confirmation": Script(lambda: ppo(lr=tune.grid_search([0.001, 0.01])) | {"stop": {"training_iteration": 3}}, 6),
    # Later releases have other rules for these.
    "asha_brackets": Script(lambda: climbers(ASHAScheduler(brackets=3, reduction_factor=2), 8), 20),
    "hyperband": Script(lambda: climbers(HyperBandScheduler(max_t=6), 6), 20),
    "pbt_whole_numbers": Script(lambda: climbers(pbt({"rate": tune.randint(1, 20)}), 9, [1, 2, 1, 1]), 5),
    "post_layers": Script(with_post_layers, 2, uses_torch=True),
    "default_model_config": Script(
        lambda: ppo(model=DefaultModelConfig(fcnet_hiddens=[4]), seed=tune.grid_search([0, 1])), 2
    ),
    "unprocessed_pong": Script(pong, 2, uses_torch=True),
}


def played(checkpoint, env):
    """The greedy actions and the values along one seeded episode, 11 steps at most."""
    if isinstance(env, str):
        import gymnasium

        env = gymnasium.make(env)
    else:
        env = env()
    policy, (observation, _), steps = covey.load_policy(checkpoint), env.reset(seed=1), []
    for _ in range(11):
        value, action = policy.value(observation), policy.act(observation)
        steps.append([float(np.ravel(action)[0]), value])
        observation = env.step(action)[0]
    return steps


def outcome(folder):
    """What can be read from each trial through the public API, apart from clocks."""
    found = []
    for trial in tune.ExperimentAnalysis(folder).trials:
        frame = trial.metrics_dataframe
        key = "episode_reward_mean" if "episode_reward_mean" in frame else "score"
        found.append(
            {
                "status": trial.status,
                "parameters": dict(trial.evaluated_params),
                "scores": frame[key].fillna(0).tolist() if len(frame) else [],
                "checkpoints": [result["training_iteration"] for _, result in trial.best_checkpoints],
                "lineage": [[step["iteration"], step["donor"][-1], dict(step["after"])] for step in trial.lineage],
            }
        )
    return found


def weights(folder):
    """Each trial's last ones."""
    trials = tune.ExperimentAnalysis(folder).trials
    return [covey.load_policy(trial.checkpoint).weights for trial in trials if "env" in trial.config]
