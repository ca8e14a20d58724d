"""covey's side of each benchmark, through the public API, with its checks, metrics and logs on."""

import os
import sys
import time
from pathlib import Path

import work

PARTS = ("env", "inference", "learning")


def shaped(name):
    from covey import PPOConfig

    shape = work.SHAPES[name]
    return (
        PPOConfig()
        .environment(shape.env)
        .rollouts(num_rollout_workers=0, num_envs_per_worker=shape.envs)
        .training(train_batch_size=shape.batch, sgd_minibatch_size=shape.minibatch, num_sgd_iter=shape.epochs)
        .training(lr=work.LEARNING_RATE, model={"fcnet_hiddens": [shape.hidden] * 2})
    )


def throughput(config):
    algorithm, spent = config.build(), []

    def train():
        result = algorithm.train()
        steps, seconds = result["num_env_steps_sampled_this_iter"], result["timers"]["training_iteration_time_ms"] / 1e3
        spent.append((steps, *(result["time_share"][part] * seconds for part in PARTS)))
        return steps

    rate = work.steps_per_second(train)
    algorithm.stop()
    steps, *seconds = map(sum, zip(*spent[1:], strict=True))
    return {"rate": rate, **{f"{part}_us": 1e6 * own / steps for part, own in zip(PARTS, seconds, strict=True)}}


def shape(name):
    measured, (_, _, epochs, hidden, _, _) = throughput(shaped(name)), work.SHAPES[name]
    # Per row and epoch: two products for each input layer, and three for the others. Padding does not count.
    multiply_adds = 2 * (2 * 4 * hidden + 3 * hidden * hidden) + 3 * hidden * (2 + 1)
    return measured | {"gflops": 2 * multiply_adds * epochs / measured["learning_us"] / 1000}


def own_algorithm():
    """examples/own_algorithm.py, through `covey.fit`, between its first iteration and its last."""
    import covey

    sys.path.append(str(Path(__file__).parents[2] / "examples"))
    from own_algorithm import PQN

    marks = []

    def has_run_enough(progress):
        marks.append((time.perf_counter(), progress.steps))
        return marks[-1][0] - marks[0][0] > work.MEASURED_SECONDS

    algorithm = PQN(envs=work.PQN.envs, batch_steps=work.PQN.batch, minibatch_size=work.PQN.minibatch)
    covey.fit(algorithm, work.ENV, steps=10**7, callbacks=[has_run_enough], verbose=0)
    return {"rate": (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])}


def shape_alone(name):
    """With one thread, on whichever CPU the system gives it."""
    import covey

    covey.init(num_cpus=1)
    return shape(name)


def compiled(name):
    return throughput(shaped(name).environment(f"covey/{work.SHAPES[name].env}"))


def vectorised(name):
    return throughput(shaped(name).env_runners(vectorize=True))


def torch_shape(name):
    return throughput(shaped(name).update_from_dict({"learner": "torch"}))


def _network(model, env=work.ENV):
    return throughput(shaped("networks").environment(env).training(model=model))


def own_module():
    """The plain MLP's separate towers as a user's torch module, with a LayerNorm after each hidden layer."""
    from torch import nn

    hidden = work.SHAPES["networks"].hidden

    def tower(inputs, outputs):
        first, second = ([nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.Tanh()] for width in (inputs, hidden))
        return nn.Sequential(*first, *second, nn.Linear(hidden, outputs))

    class Towers(nn.Module):
        def __init__(self, observation_space, num_outputs):
            super().__init__()
            self.policy, self.value = (tower(observation_space.shape[0], outputs) for outputs in (num_outputs, 1))

        def forward(self, observation):
            return self.policy(observation), self.value(observation)

    return _network({"custom_model": Towers})


def framestack():
    return _network({"fcnet_hiddens": [work.SHAPES["networks"].hidden] * 2, "framestack": work.FRAMES})


def lstm():
    hidden = work.SHAPES["networks"].hidden
    memory = {"use_lstm": True, "lstm_cell_size": hidden, "max_seq_len": work.SEQUENCE_STEPS}
    return _network({"fcnet_hiddens": [hidden], "vf_share_layers": True, **memory})


def pixels():
    return _network({"conv_filters": work.PIXEL_FILTERS, "vf_share_layers": True}, work.pixel_env)


def spread():
    config, shape = shaped("small").environment(work.SPREAD), work.SPREAD_SHAPE
    sizes = {"train_batch_size": shape.batch, "sgd_minibatch_size": shape.minibatch, "num_sgd_iter": shape.epochs}
    return throughput(config.update_from_dict(sizes | {"num_envs_per_worker": 1}))


def replay(name, learner="native", prefix=""):
    import covey

    shape = work.REPLAY_SHAPES[name]
    layers = [shape.hidden] * 2
    model = {"fcnet_hiddens": layers, "fcnet_activation": "relu"}
    own = {
        "DQN": {"model": model, "hiddens": [], "dueling": False, "double_q": False},
        "SAC": {"model": model},
        "TD3": {"actor_hiddens": layers, "critic_hiddens": layers, "exploration_config": {"random_timesteps": 0}},
    }[shape.algorithm]
    config = (
        getattr(covey, f"{shape.algorithm}Config")().environment(prefix + shape.env).training(learner=learner, **own)
    )
    config.training(train_batch_size=shape.batch, updates_per_step=1 / shape.steps_per_update, prioritized_replay=False)
    return throughput(config.training(learning_starts=work.LEARNING_STARTS))


def dqn_pong():
    from covey import DQNConfig

    model = {"conv_filters": [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]}
    config = DQNConfig().environment(work.PONG).training(model=model, hiddens=[512], dueling=False, double_q=False)
    config.training(updates_per_step=0.25, prioritized_replay=False, learning_starts=work.LEARNING_STARTS)
    return throughput(config.reporting(min_sample_timesteps_per_iteration=work.REPLAY_ITERATION))


def recovery_point():
    """Of a full prioritised buffer of a million rows: when all are new, and when a tenth are."""
    import resource
    import tempfile

    from covey import DQNConfig

    config = DQNConfig().environment(work.ENV).training(model={"fcnet_hiddens": [8]}, hiddens=[], buffer_size=10**6)
    algorithm = config.training(updates_per_step=1e-3, timesteps_per_iteration=100_000).build()
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, iterations in (("all", 10), ("tenth", 1)):
            for _ in range(iterations):
                algorithm.train()
            before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
            saved = Path(algorithm.save(folder))
            figures[f"{name}_seconds"] = time.perf_counter() - started
            figures[f"{name}_peak"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
            new = [path.stat() for path in saved.rglob("*") if path.is_file() and path.stat().st_nlink == 1]
            figures[f"{name}_megabytes"] = sum(status.st_size for status in new) / 2**20
    return figures


def pong():
    from covey import PPOConfig

    shape = work.PONG_SHAPE
    filters = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
    model = {"conv_filters": filters, "post_fcnet_hiddens": [shape.hidden], "vf_share_layers": True}
    return throughput(
        PPOConfig()
        .environment(work.PONG)
        .rollouts(num_rollout_workers=0, num_envs_per_worker=work.ENVS)
        .training(train_batch_size=shape.batch, sgd_minibatch_size=shape.minibatch, num_sgd_iter=shape.epochs)
        .training(lr=work.LEARNING_RATE, model=model)
    )


def sgemm():
    import numpy as np

    matrix = np.random.default_rng(0).random((1024, 1024), np.float32)

    def multiply():
        matrix @ matrix
        return 2 * 1024**3

    return {"gflops": work.steps_per_second(multiply) / 1e9}


def grid(workers="2"):
    from covey import tune

    config = {"env": work.ENV, "num_workers": int(workers)} | {k: tune.grid_search(v) for k, v in work.GRID.items()}
    tune.run(
        "PPO", config=config, stop={"timesteps_total": work.GRID_STEPS}, checkpoint_freq=work.GRID_CHECKPOINT_EVERY
    )


def empty(trials):
    import covey
    from covey import tune

    covey.init(os.environ.get("JOB_CLUSTER"))

    def objective(config):
        tune.report({"score": config["x"]})

    clock = work.result_clock(tune.Callback)
    tune.run(objective, config={"x": tune.uniform(0, 1)}, num_samples=int(trials), callbacks=[clock])
    assert clock.count == int(trials)
    return {"rate": clock.rate}


def results():
    import covey
    from covey import tune

    class Clock(tune.Callback):
        def on_trial_result(self, **info):
            readings.append((time.perf_counter(), time.process_time()))

    def objective(config):
        for _ in range(3000):
            tune.report({"score": 1.0})

    readings = []
    covey.init(os.environ.get("JOB_CLUSTER"))
    tune.run(objective, num_samples=3, callbacks=[Clock()])
    middle = readings[2000:-2000]  # while all three run
    wall, cpu = (last - first for first, last in zip(middle[0], middle[-1], strict=True))
    return {"rate": len(middle) / wall, "driver_us": 1e6 * cpu / len(middle)}


def first_result():
    from covey import tune

    class Clock(tune.Callback):
        def on_trial_result(self, **info):
            self.time = time.time()

    clock = Clock()
    tune.run("PPO", config=shaped("small"), stop={"training_iteration": 1}, callbacks=[clock])
    return {"seconds": clock.time - float(os.environ["JOB_STARTED"])}


def slow_env(config):
    import gymnasium

    class Slowed(gymnasium.Wrapper):
        def step(self, action):
            if "sleep" in config:
                time.sleep(config["sleep"])
            busy_until = time.process_time() + config.get("compute", 0)
            while time.process_time() < busy_until:
                pass
            return super().step(action)

    return Slowed(gymnasium.make(work.ENV))


def computing_env(cpus):
    import covey

    covey.init(num_cpus=int(cpus))
    config = shaped("small").environment(slow_env, env_config={"compute": 0.001})
    return throughput(config.update_from_dict({"num_workers": work.ENVS, "num_envs_per_worker": 1}))


def overlapped(name):
    import covey

    return throughput(getattr(covey, f"{name}Config")().environment(work.ENV))


def balanced(name):
    """With an env whose step costs what learning from it does."""
    import covey

    config = getattr(covey, f"{name}Config")().environment(
        slow_env, env_config={"compute": float(os.environ["JOB_STEP"])}
    )
    own = (
        {"num_workers": 2, "learning_starts": 1000, "training_intensity": 8}
        if name == "ApexDQN"
        else {"num_sgd_iter": 8}
    )
    return throughput(config.update_from_dict(own | {"timesteps_per_iteration": 4000}))


def sleeping_env(workers):
    config = shaped("small").environment(slow_env, env_config={"sleep": 0.005}).resources(num_cpus_per_worker=0.1)
    return throughput(config.update_from_dict({"num_workers": int(workers), "num_envs_per_worker": 1}))


if __name__ == "__main__":
    work.serve(globals())
