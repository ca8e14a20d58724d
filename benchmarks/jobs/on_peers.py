"""The peers' side of each benchmark. It runs in their own environment."""

import os
import sys
import tempfile
import time
from pathlib import Path

import work


def _stable_baselines(algorithm, name, **policy):
    from stable_baselines3.common.env_util import make_vec_env

    shape = work.SHAPES[name]
    model = algorithm(
        "MlpPolicy",
        make_vec_env(work.ENV, work.ENVS),
        n_steps=shape.batch // work.ENVS,
        batch_size=shape.minibatch,
        n_epochs=shape.epochs,
        learning_rate=work.LEARNING_RATE,
        policy_kwargs={"net_arch": {"pi": [shape.hidden] * 2, "vf": [shape.hidden] * 2}, **policy},
        device="cpu",
    )
    return _rate_of(model, shape)


def torch_pqn():
    """The algorithm of examples/own_algorithm.py in plain torch, on Gymnasium's vector of envs."""
    import gymnasium
    import torch
    from torch import nn

    shape, steps = work.PQN, work.PQN.batch // work.PQN.envs
    envs = gymnasium.make_vec(work.ENV, shape.envs, "sync", {"autoreset_mode": "SameStep"})
    hidden = [
        layer
        for inputs in (4, shape.hidden)
        for layer in (nn.Linear(inputs, shape.hidden), nn.LayerNorm(shape.hidden), nn.ReLU())
    ]
    network = nn.Sequential(*hidden, nn.Linear(shape.hidden, 2))
    adam = torch.optim.Adam(network.parameters(), work.LEARNING_RATE)
    observations, actions = torch.zeros(steps + 1, shape.envs, 4), torch.zeros(steps, shape.envs, dtype=torch.long)
    rewards, goes_on, targets = torch.zeros(3, steps, shape.envs)
    observations[-1] = torch.from_numpy(envs.reset(seed=0)[0])
    taken = 0

    def train():
        nonlocal taken
        observations[0], epsilon = observations[-1], max(0.05, 1 - taken / 100_000)
        with torch.no_grad():
            for step in range(steps):
                best, is_random = network(observations[step]).argmax(1), torch.rand(shape.envs) < epsilon
                actions[step] = torch.where(is_random, torch.randint(2, (shape.envs,)), best)
                seen, paid, terminated, truncated, _ = envs.step(actions[step].numpy())
                observations[step + 1], rewards[step] = torch.from_numpy(seen), torch.from_numpy(paid)
                goes_on[step] = torch.from_numpy(~(terminated | truncated))
            values = network(observations[1:]).amax(2)
            following = values[-1]
            for step in reversed(range(steps)):
                following = 0.1 * rewards[step] + 0.99 * goes_on[step] * torch.lerp(values[step], following, 0.95)
                targets[step] = following
        for _ in range(shape.epochs):
            for rows in torch.randperm(shape.batch).split(shape.minibatch):
                q_values = network(observations[:-1].flatten(0, 1)[rows]).gather(1, actions.view(-1, 1)[rows])
                adam.zero_grad()
                (0.5 * nn.functional.mse_loss(q_values[:, 0], targets.view(-1)[rows])).backward()
                nn.utils.clip_grad_norm_(network.parameters(), 10.0)
                adam.step()
        taken += shape.batch
        return shape.batch

    return {"rate": work.steps_per_second(train)}


def _rate_of(model, shape):
    def train():
        model.learn(shape.batch, reset_num_timesteps=False)
        return shape.batch

    return {"rate": work.steps_per_second(train)}


def sb3(name):
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    return _stable_baselines(stable_baselines3.PPO, name)


def _sb3_network(algorithm, kind, env, layers, **policy):
    """The heads stand right on `layers`, which they share, and which give as many features as the shape's `hidden`."""
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

    torch.set_num_threads(1)
    shape = work.SHAPES["networks"]

    class Features(BaseFeaturesExtractor):
        def __init__(self, observation_space):
            super().__init__(observation_space, shape.hidden)
            self.layers = torch.nn.Sequential(*layers)

        def forward(self, observations):
            return self.layers(observations)

    sizes = {"n_steps": shape.batch // work.ENVS, "batch_size": shape.minibatch, "n_epochs": shape.epochs}
    policy |= {"features_extractor_class": Features, "net_arch": []}
    envs = make_vec_env(env, work.ENVS)
    model = algorithm(kind, envs, learning_rate=work.LEARNING_RATE, policy_kwargs=policy, device="cpu", **sizes)
    return _rate_of(model, shape)


def sb3_lstm():
    """It has no option for a sequence's length, and cuts sequences only where an episode or a minibatch ends."""
    from sb3_contrib import RecurrentPPO
    from torch import nn

    hidden = work.SHAPES["networks"].hidden
    memory = {"lstm_hidden_size": hidden, "shared_lstm": True, "enable_critic_lstm": False}
    return _sb3_network(RecurrentPPO, "MlpLstmPolicy", work.ENV, [nn.Linear(4, hidden), nn.Tanh()], **memory)


def sb3_pixels():
    from stable_baselines3 import PPO
    from torch import nn

    first, last = work.PIXEL_FILTERS
    padded = nn.Conv2d(work.PIXELS[-1], *first, padding=1)  # as covey pads all but the last
    layers = [padded, nn.ReLU(), nn.Conv2d(first[0], *last), nn.ReLU(), nn.Flatten()]
    return _sb3_network(PPO, "CnnPolicy", work.pixel_env, layers)


def _replay_rate(model):
    def train():
        model.learn(work.REPLAY_ITERATION, reset_num_timesteps=False)
        return work.REPLAY_ITERATION

    return {"rate": work.steps_per_second(train)}


def sb3_replay(name):
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    shape = work.REPLAY_SHAPES[name]
    options = {"batch_size": shape.batch, "train_freq": shape.steps_per_update, "learning_starts": work.LEARNING_STARTS}
    algorithm, policy = getattr(stable_baselines3, shape.algorithm), {"net_arch": [shape.hidden] * 2}
    return _replay_rate(algorithm("MlpPolicy", shape.env, policy_kwargs=policy, device="cpu", **options))


def sb3_dqn_pong():
    import ale_py  # noqa: F401  (registers the envs)
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(1)
    envs = VecFrameStack(make_atari_env(work.PONG, env_kwargs={"frameskip": 1}), 4)
    options = {"buffer_size": 50_000, "learning_starts": work.LEARNING_STARTS, "exploration_fraction": 1e-9}
    return _replay_rate(DQN("CnnPolicy", envs, device="cpu", **options))


def rllib_replay(name):
    """It keeps its own defaults for the activation, the buffer, and DQN's dueling and double Q."""
    import torch
    from ray.rllib.algorithms import dqn, sac

    _start_ray()
    torch.set_num_threads(1)
    shape = work.REPLAY_SHAPES[name]
    config = (
        (dqn.DQNConfig() if shape.algorithm == "DQN" else sac.SACConfig())
        .environment(shape.env)
        .env_runners(num_env_runners=0, rollout_fragment_length=shape.steps_per_update)
        .training(
            train_batch_size_per_learner=shape.batch, num_steps_sampled_before_learning_starts=work.LEARNING_STARTS
        )
        .reporting(min_sample_timesteps_per_iteration=work.LEARNING_STARTS + 4, min_time_s_per_iteration=0)
        .rl_module(model_config={"fcnet_hiddens": [shape.hidden] * 2})
    )
    algorithm = config.build_algo()
    return {"rate": work.steps_per_second(lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"]))}


def bare_spread():
    """Its actions are drawn beforehand, so that only the env is timed."""
    import numpy as np
    from mpe2 import simple_spread_v4

    env, batch = simple_spread_v4.parallel_env(), work.SPREAD_SHAPE.batch
    env.reset(seed=0)
    actions = [dict(zip(env.agents, row, strict=True)) for row in np.random.default_rng(0).integers(5, size=(batch, 3))]

    def play():
        for action in actions:
            env.step(action)
            if not env.agents:
                env.reset()
        return batch

    return {"rate": work.steps_per_second(play)}


def rllib_spread():
    import torch
    from mpe2 import simple_spread_v4
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

    _start_ray()
    torch.set_num_threads(1)
    tune.register_env("spread", lambda config: ParallelPettingZooEnv(simple_spread_v4.parallel_env()))
    shape = work.SPREAD_SHAPE
    algorithm = (
        PPOConfig()
        .environment("spread")
        .env_runners(num_env_runners=0)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *arguments, **keywords: "shared")
        .training(train_batch_size_per_learner=shape.batch, minibatch_size=shape.minibatch, num_epochs=shape.epochs)
        .rl_module(model_config={"fcnet_hiddens": [shape.hidden] * 2})
        .build_algo()
    )
    return {"rate": work.steps_per_second(lambda: algorithm.train() and shape.batch)}


def rltools_replay(name):
    """It compiles its C++ first, with the system's BLAS if it finds one, and steps the Python env."""
    import gymnasium
    import rltools
    from gymnasium.wrappers import RescaleAction

    shape = work.REPLAY_SHAPES[name]
    sizes = {f"{part}_BATCH_SIZE": shape.batch for part in ("ACTOR", "CRITIC")}
    sizes |= {f"{part}_HIDDEN_DIM": shape.hidden for part in ("ACTOR", "CRITIC")}

    def make():
        return RescaleAction(gymnasium.make(shape.env), -1, 1)

    state = rltools.SAC(
        make, enable_evaluation=False, interface_name=name.replace("-", "_"), STEP_LIMIT=10**5, **sizes
    ).State(0)

    def train():
        for _ in range(300):
            state.step()
        return 300

    return {"rate": work.steps_per_second(train)}


def rltools_pendulum():
    """PPO on its own C++ Pendulum, with tanh networks like covey's."""
    import rltools

    shape, folder = work.SHAPES["pendulum-ppo"], tempfile.mkdtemp(dir=os.environ["HOME"])
    Path(folder, "environment.h").write_text(
        "#include <rl_tools/rl/environments/pendulum/operations_cpu.h>\n"
        "template <typename T, typename TI> using ENVIRONMENT_FACTORY =\n"
        "    rl_tools::rl::environments::Pendulum<rl_tools::rl::environments::pendulum::Specification<T, TI>>;\n"
    )
    options = {"N_ENVIRONMENTS": shape.envs, "ON_POLICY_RUNNER_STEPS_PER_ENV": shape.batch // shape.envs}
    options |= {"BATCH_SIZE": shape.minibatch, "N_EPOCHS": shape.epochs, "EPISODE_STEP_LIMIT": 200, "STEP_LIMIT": 10**5}
    options |= {f"{part}_ACTIVATION_FUNCTION": "FAST_TANH" for part in ("ACTOR", "CRITIC")}
    state = rltools.PPO({"path": folder}, enable_evaluation=False, interface_name="pendulum_ppo", **options).State(0)

    def train():
        state.step()
        return shape.batch

    return {"rate": work.steps_per_second(train)}


def sb3_pong():
    import ale_py  # noqa: F401  (registers the envs)
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(1)
    shape = work.PONG_SHAPE
    envs = VecFrameStack(make_atari_env(work.PONG, work.ENVS, env_kwargs={"frameskip": 1}), 4)  # its wrapper skips 4
    sizes = {"n_steps": shape.batch // work.ENVS, "batch_size": shape.minibatch, "n_epochs": shape.epochs}
    return _rate_of(PPO("CnnPolicy", envs, learning_rate=work.LEARNING_RATE, device="cpu", **sizes), shape)


def sbx(name):
    import sbx

    return _stable_baselines(sbx.PPO, name)


def rejax(name):
    """Its env is gymnax's CartPole, compiled into the program. Its batch must be whole minibatches."""
    import jax
    import rejax

    shape = work.SHAPES[name]
    minibatches = -(-shape.batch // shape.minibatch)
    batch = minibatches * shape.minibatch
    steps = batch * (20 if shape.hidden == 64 else 1)
    algorithm = rejax.PPO.create(
        env=work.ENV,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": [shape.hidden] * 2},
        num_envs=work.ENVS,
        num_steps=batch // work.ENVS,
        num_minibatches=minibatches,
        num_epochs=shape.epochs,
        learning_rate=work.LEARNING_RATE,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *arguments: ())
    compiled = jax.jit(algorithm.train)

    def train():
        jax.block_until_ready(compiled(jax.random.PRNGKey(0)))
        return steps

    return {"rate": work.steps_per_second(train)}


def _start_ray():
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0", "run this through speed.py, which keeps Ray on this machine"
    import ray

    if address := os.environ.get("JOB_CLUSTER"):
        ray.init(address)
    else:
        ray.init(address="local", num_cpus=len(os.sched_getaffinity(0)), include_dashboard=False)


def rllib(name):
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig

    _start_ray()
    torch.set_num_threads(1)
    shape = work.SHAPES[name]
    algorithm = (
        PPOConfig()
        .environment(work.ENV)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=work.ENVS)
        .training(train_batch_size=shape.batch, minibatch_size=shape.minibatch, num_epochs=shape.epochs)
        .training(lr=work.LEARNING_RATE)
        .rl_module(model_config={"fcnet_hiddens": [shape.hidden] * 2, "vf_share_layers": False})
        .build_algo()
    )
    return {"rate": work.steps_per_second(lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"]))}


def rllib_overlapped(name, runners):
    """At one update for every 500 steps. It drops batches that its learner is too slow for, so those do not count."""
    import torch
    from ray.rllib.algorithms import appo, impala

    _start_ray()
    torch.set_num_threads(1)
    config = impala.IMPALAConfig()
    if name == "APPO":
        config = appo.APPOConfig().training(circular_buffer_iterations_per_batch=1)
    config.environment(work.ENV).env_runners(num_env_runners=int(runners), num_cpus_per_env_runner=0.5)
    algorithm, counts = config.learners(num_learners=0).reporting(min_time_s_per_iteration=5).build_algo(), []
    for _ in range(20):
        result = algorithm.train()
        of_learner = result.get("learners", {}).get("__all_modules__", {})  # not every result has heard from it
        if trained := of_learner.get("num_module_steps_trained_lifetime"):
            counts.append((time.perf_counter(), result["num_env_steps_sampled_lifetime"], trained))
        if len(counts) == 3:
            break
    seconds, sampled, trained = (last - first for first, last in zip(counts[0], counts[-1], strict=True))
    return {"rate": min(sampled, trained) / seconds, "sampled": sampled / seconds}


def ray_grid():
    """With no remote workers, which is Ray's best fit on two cores."""
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig

    _start_ray()
    config = PPOConfig().environment(work.ENV).env_runners(num_env_runners=0)
    config.training(**{key: tune.grid_search(values) for key, values in work.GRID.items()})
    tune.run(
        "PPO",
        config=config,
        stop={"num_env_steps_sampled_lifetime": work.GRID_STEPS},
        checkpoint_config=tune.CheckpointConfig(
            checkpoint_frequency=work.GRID_CHECKPOINT_EVERY, checkpoint_at_end=True
        ),
        storage_path=tempfile.mkdtemp(dir=os.environ["HOME"]),
    )


def ray_empty(trials):
    from ray import tune

    def objective(config):
        tune.report({"score": config["x"]})

    _start_ray()
    storage = tempfile.mkdtemp(dir=os.environ["HOME"])
    clock, options = work.result_clock(tune.Callback), {"reuse_actors": True, "storage_path": storage}
    tune.run(objective, config={"x": tune.uniform(0, 1)}, num_samples=int(trials), callbacks=[clock], **options)
    return {"rate": clock.rate}


def ray_cluster(nodes):
    """Prints its address, and lasts until its input ends."""
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0", "run this through speed.py, which keeps Ray on this machine"
    from ray.cluster_utils import Cluster

    here = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **here})
    try:
        for _ in range(int(nodes)):
            cluster.add_node(num_cpus=1, **here)
        print(f"address {cluster.address}", flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    work.serve(globals())
