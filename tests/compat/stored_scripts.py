"""The scripts of the stored experiments. A release ran each part of the way, and the tests run it to its end."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import stored_code

import covey
from covey import PPOConfig, tune
from covey.rllib.core.rl_module.default_model_config import DefaultModelConfig
from covey.tune.registry import get_trainable_cls
from covey.tune.schedulers import ASHAScheduler, HyperBandScheduler, PopulationBasedTraining
from covey.tune.search.optuna import OptunaSearch

SMALL = {"train_batch_size": 48, "sgd_minibatch_size": 16, "num_sgd_iter": 2, "lr": 0.003, "vf_clip_param": None}
RATES = [5, 1, 8, 3, 7, 2, 4, 6, 12, 9, 13, 11, 10, 14]


@dataclass(frozen=True)
class Script:
    arguments: Callable[[], dict]  # of tune.run
    stored_after: int  # so many results
    has_other_rules: bool = False  # its scheduler does, so it need not end as it would have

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


OF_VERSION_1 = {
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
    ),
    "cnn": Script(
        lambda: ppo(stored_code.PicturedCart, {"conv_filters": [[2, 4, 4]], "post_fcnet_hiddens": [4]}),
        2,
    ),
    "custom": Script(custom, 2),
    # It is stored when one trial has copied another, and has not gone on from that yet.
    "pbt": Script(
        lambda: ppo(seed=tune.grid_search([0, 1, 2])) | {"scheduler": pbt({"lr": tune.uniform(0.001, 0.01)})}, 7
    ),
    "optuna": Script(
        lambda: ppo(lr=tune.uniform(0.001, 0.01)) | {"search_alg": OptunaSearch(seed=0), "num_samples": 3}, 7
    ),
    # The search is whole, and its confirmation is not.
    "confirmation": Script(lambda: ppo(lr=tune.grid_search([0.001, 0.01])) | {"stop": {"training_iteration": 3}}, 6),
    "asha_brackets": Script(
        lambda: climbers(ASHAScheduler(brackets=3, reduction_factor=2), 8), 20, has_other_rules=True
    ),
    "hyperband": Script(lambda: climbers(HyperBandScheduler(max_t=6), 6), 20, has_other_rules=True),
    "pbt_whole_numbers": Script(
        lambda: climbers(pbt({"rate": tune.randint(1, 20)}), 9, [1, 2, 1, 1]), 5, has_other_rules=True
    ),
    "post_layers": Script(with_post_layers, 2),
    "default_model_config": Script(
        lambda: ppo(model=DefaultModelConfig(fcnet_hiddens=[4]), seed=tune.grid_search([0, 1])), 2
    ),
    "unprocessed_pong": Script(pong, 2),
}


NARROW = {"model": {"fcnet_hiddens": [4]}, "seed": 0}
REPLAY = {"train_batch_size": 8, "learning_starts": 12, "timesteps_per_iteration": 24, "buffer_size": 200, "seed": 0}
Q_LEARNING = REPLAY | NARROW | {"hiddens": [4], "lr": 0.01, "target_network_update_freq": 10}
ACTOR_CRITIC = REPLAY | {"actor_hiddens": [4], "critic_hiddens": [4], "exploration_config": {"random_timesteps": 12}}
GRADIENT = NARROW | {"train_batch_size": 16, "lr": 0.003, "timesteps_per_iteration": 32, "num_workers": 1}
VTRACE = GRADIENT | {"rollout_fragment_length": 8}
TWO_SEEDS = {"seed": tune.grid_search([0, 1])}  # the second trial has not begun when the run is stored


def as_dict(algorithm, env, options):
    """The run stores only the options that were written."""
    return {"run_or_experiment": algorithm, "config": options | {"env": env}}


def as_object(algorithm, env, options):
    """The run stores every option."""
    config = get_trainable_cls(algorithm).get_default_config().update_from_dict(options | {"env": env})
    return {"run_or_experiment": algorithm, "config": config}


def from_log(algorithm, written_as, **options):
    rows = (f"{n % 7 / 4 - 1},{n % 11 / 11},{n % 5 - 2},{n % 3 - 4},{int(n % 11 == 10)}\n" for n in range(44))
    Path("log.csv").write_text("obs_0,obs_1,action,reward,done\n" + "".join(rows))
    options |= NARROW | {"input": "log.csv", "train_batch_size": 16, "lr": 0.003}
    return written_as(algorithm, stored_code.Cart, options)


def custom_dqn():
    from stored_module import Scores

    options = {"model": {"custom_model": Scores}, "dueling": False, "hiddens": []}
    return as_object("DQN", stored_code.Chooser, Q_LEARNING | options)


def apex(written_as, **options):
    options |= {"num_workers": 2, "rollout_fragment_length": 4, "updates_per_step": 0.5}
    return written_as("APEX", stored_code.Chooser, Q_LEARNING | options)


PLAIN_PPO = NARROW | {"train_batch_size": 48, "sgd_minibatch_size": 16, "num_sgd_iter": 2, "lr": 0.003}
EVALUATED = {"observation_filter": "MeanStdFilter", "evaluation_interval": 2, "evaluation_duration": 1}
TWO_POLICIES = {"policies": ["left", "right"], "policy_mapping_fn": "agent_id"}
LSTM = {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
WARM = {"warm_start": stored_code.towards_goal, "warm_start_steps": 100, "warm_start_critic_steps": 140}
SCHEDULE = {"lr_schedule": [[0, 0.003], [400, 0.0]]}

OF_VERSION_2 = {
    "ppo": Script(lambda: as_object("PPO", stored_code.Cart, PLAIN_PPO | EVALUATED | TWO_SEEDS), 2),
    "ppo_dict": Script(lambda: as_dict("PPO", stored_code.MaskedCart, PLAIN_PPO | TWO_SEEDS), 2),
    "dqn": Script(lambda: as_object("DQN", stored_code.Chooser, Q_LEARNING), 2),
    "dqn_dict": Script(lambda: as_dict("DQN", stored_code.MaskedCart, Q_LEARNING | {"n_step": 3} | TWO_SEEDS), 2),
    "c51": Script(lambda: as_dict("DQN", stored_code.Chooser, Q_LEARNING | {"num_atoms": 5}), 2),
    "apex": Script(lambda: apex(as_object), 2),
    "apex_epsilon": Script(lambda: apex(as_dict, exploration_config={"type": "EpsilonGreedy"}), 2),
    "sac": Script(lambda: as_object("SAC", stored_code.Cart, REPLAY | NARROW), 2),
    "sac_discrete": Script(lambda: as_dict("SAC", stored_code.Chooser, REPLAY | NARROW), 2),
    "td3": Script(lambda: as_object("TD3", stored_code.Cart, ACTOR_CRITIC), 2),
    "ddpg": Script(lambda: as_dict("DDPG", stored_code.Cart, ACTOR_CRITIC), 2),
    "a2c": Script(lambda: as_object("A2C", stored_code.Chooser, GRADIENT), 2),
    "a3c": Script(lambda: as_dict("A3C", stored_code.Chooser, GRADIENT), 2),
    "pg": Script(lambda: as_dict("PG", stored_code.Chooser, GRADIENT), 2),
    "impala": Script(lambda: as_dict("IMPALA", stored_code.Chooser, VTRACE), 2),
    "appo": Script(lambda: as_object("APPO", stored_code.Cart, VTRACE), 2),
    "bc": Script(lambda: from_log("BC", as_dict, num_learners=1), 2),
    "marwil": Script(lambda: from_log("MARWIL", as_object), 2),
    "agents": Script(lambda: as_object("PPO", stored_code.Race, PLAIN_PPO | TWO_POLICIES | SCHEDULE), 2),
    "agents_dqn": Script(lambda: as_dict("DQN", stored_code.Race, Q_LEARNING | TWO_POLICIES), 2),
    "mappo": Script(lambda: as_dict("PPO", stored_code.Race, PLAIN_PPO | {"centralized_critic": True}), 2),
    "self_play": Script(
        lambda: as_object("PPO", stored_code.Race, PLAIN_PPO | {"self_play": {"interval": 1, "games": 4}}), 2
    ),
    "compiled": Script(lambda: as_object("PPO", stored_code.CompiledCart, PLAIN_PPO), 2),
    "lstm": Script(lambda: as_dict("PPO", stored_code.Cart, PLAIN_PPO | {"model": LSTM}), 2),
    "custom_dqn": Script(custom_dqn, 2),
    # It is stored while only the critic learns.
    "warm_start": Script(lambda: as_object("PPO", stored_code.Cart, PLAIN_PPO | WARM), 1),
    "pbt": Script(
        lambda: (
            as_dict("PPO", stored_code.Cart, PLAIN_PPO | {"seed": tune.grid_search([0, 1, 2])})
            | {"scheduler": pbt({"lr": tune.uniform(0.001, 0.01)})}
        ),
        7,
    ),
    "asha": Script(lambda: climbers(ASHAScheduler(brackets=2, reduction_factor=2), 4, RATES[:6]), 7),
    "function": Script(lambda: climbers(None, 4, [2]) | {"run_or_experiment": stored_code.climb}, 2),
    "pickled_object": Script(lambda: climbers(None, 4, [2]) | {"run_or_experiment": stored_code.ObjectClimber}, 2),
}
SCRIPTS = {1: OF_VERSION_1, 2: OF_VERSION_2}


def policies_in(checkpoint):
    """By a prefix for the names of its weights."""
    names = list(json.loads(Path(checkpoint, "state.json").read_text()).get("policies", ["default_policy"]))
    if len(names) == 1:
        return {"": covey.load_policy(checkpoint)}
    return {f"{name}/": covey.load_policy(checkpoint, policy_id=name) for name in names}


def played(checkpoint, env):
    """The greedy actions and the values along one seeded episode, 11 steps at most."""
    if env is stored_code.Race:
        seen = np.float32([[-0.5, 0], [0.25, 0.4], [1.5, 0.8]])
        return [[float(policy.act(row)), 0.0] for policy in policies_in(checkpoint).values() for row in seen]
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
                "lineage": [
                    [step["iteration"], (step["donor"] or "-")[-1], dict(step["after"])] for step in trial.lineage
                ],
            }
        )
    return found


def weights(folder):
    """Each trial's last ones."""
    trials = tune.ExperimentAnalysis(folder).trials
    return [weights_in(trial.checkpoint) for trial in trials if "env" in trial.config]


def weights_in(checkpoint):
    policies = policies_in(checkpoint).items()
    return {prefix + name: array for prefix, policy in policies for name, array in policy.weights.items()}
