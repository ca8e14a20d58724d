"""Training on episodes that HTTP clients run."""

import collections
import contextlib
import itertools
import math
import re
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from http_clients import Client, Stopped, playing
from in_process import invoke
from loopback_servers import free_port
from support import ROOT, Background, write
from tiers import thorough

import covey
from covey import nn, search, tune
from covey.algorithms import APPO, BC, DQN, PPO, SAC, TD3
from covey.cli.experiment_file import Flags, read_launches
from covey.envs.batch.protocol import CONTINUES, CUT, TERMINATED, TRUNCATED
from covey.envs.http import episodes
from covey.envs.spaces import gymnasium_space
from covey.rl.sampling.turns_worker import TurnsWorker
from covey.rllib.env.policy_client import PolicyClient
from covey.rllib.env.policy_server_input import PolicyServerInput

SMALL = {"network": nn.MLP(8), "normalize_observations": False}
# An observation says which episode and which step it is of.
NUMBERED = spaces.Dict(at=spaces.Box(0, np.inf, (2,)), action_mask=spaces.MultiBinary(3))
PICK, PUSH = spaces.Discrete(3), spaces.Box(-2, 2, (1,))


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("COVEY_HTTP_TOKEN", raising=False)


@pytest.fixture
def samples(monkeypatch, local_mode):
    """All that the worker hands to the learner."""
    taken, sample = [], TurnsWorker.sample
    monkeypatch.setattr(TurnsWorker, "sample", lambda *given: taken.append(sample(*given)) or taken[-1])
    return taken


class Plant:
    """Its clients note each step that the server has accepted."""

    def __init__(self, has_mask=True):
        self.steps, self.returns, self._has_mask = {}, {}, has_mask
        self._numbers = itertools.count(1)

    def seen(self, number, step):
        return {"at": [number, step], "action_mask": [int(at != (number + step) % 3) for at in range(3)]}

    def play(self, client, until=math.inf):
        """One episode, which stops without a word before step `until`. Returns the request that would come next."""
        number = next(self._numbers)
        length, answer, total = 2 + number % 7, client.post("/start", observation=self.seen(number, 0)), 0
        for step in range(1, length + 1):
            action = answer["action"]
            assert not self._has_mask or action != (number + step - 1) % 3
            reward, ending = number + step / 16, "terminated" if number % 2 else "truncated"
            request = {"episode": answer["episode"], "step": step, "observation": self.seen(number, step)}
            request |= {"reward": reward, ending: step == length, "info": {"cost": 2 * reward}}
            request |= {"duration": step / 2} if number % 3 else {}
            if step == until:
                return request
            answer = client.post("/step", **request)
            self.steps[number, step - 1], total = (action, reward, step == length and ending), total + reward
            if step % 3 == 0:
                with contextlib.suppress(Stopped):  # training may have ended since
                    answer = client.post("/step", **request)
            if answer["done"]:
                break
        assert answer["done"]
        self.returns[total] = step
        return None

    def forever(self, client):
        while True:
            self.play(client)


def lose_at_once(client):
    while True:
        episode = client.post("/start", observation=[0, 0, 0, 0])["episode"]
        client.post("/step", episode=episode, step=1, reward=-7, terminated=True)


def rows_of(samples):
    """Each with its place (episode, step), its record and reward, how it ended, and the place that followed it."""
    for fragment in (sample.fragments["default_policy"] for sample in samples):
        truncated, row = iter(fragment.truncated_observations), 0
        for (length, first_step, stream), last in zip(fragment.spans, fragment.last_observations, strict=True):
            assert fragment.records[row][4] == first_step
            for at in range(row, row := row + length):
                ending = fragment.endings[at]
                following = None
                if ending != TERMINATED:
                    after = (
                        fragment.records[at + 1] if ending == CONTINUES else last if ending == CUT else next(truncated)
                    )
                    following = tuple(after[3:5])
                yield tuple(fragment.records[at][3:5]), fragment, at, following, stream


def test_32_clients_at_once_teach_exactly_what_they_did_whatever_some_of_them_do(samples, monkeypatch, capsys):
    monkeypatch.setattr(episodes, "LINGER_SECONDS", 1)
    plant, port, all_started = Plant(), free_port(), threading.Barrier(32)

    def faulty(fault):
        def program(client):
            request = plant.play(client, until=2)
            if fault == "abandons":
                client.post("/abandon", episode=request["episode"])
            elif isinstance(fault, dict):
                assert client.post("/step", **request | fault)["error"] == "bad_value"
            all_started.wait(100)
            if fault != "dies":
                plant.forever(client)

        return program

    def sound(client):
        all_started.wait(100)
        plant.forever(client)

    nan, huge = ({"observation": plant.seen(0, 0) | {"at": [value, 0]}} for value in (math.nan, 1e30))
    faults = ["dies", "abandons", {"reward": math.nan}, nan, huge, {"info": {}}, {"info": {"cost": math.nan}}]
    algorithm = PPO(**SMALL, batch_steps=128, info_keys=["cost"], epochs=1)
    with playing(port, *map(faulty, faults), *[sound] * 25):
        env = covey.HttpEnv(NUMBERED, PICK, port=port)
        run = covey.fit(algorithm, env, steps=1024, seed=0, measures=["sum(cost)"], constraints="sum(cost) <= 1e9")

    learned, streams = {}, collections.defaultdict(set)
    for place, fragment, at, following, stream in rows_of(samples):
        ending = {TERMINATED: "terminated", TRUNCATED: "truncated"}.get(fragment.endings[at], False)
        assert place not in learned and following in (None, (place[0], place[1] + 1))
        assert fragment.infos[at, 0] == fragment.costs[at, 0] == 2 * fragment.rewards[at]
        assert fragment.durations[at] == ((place[1] + 1) / 2 if place[0] % 3 else 1)
        learned[place] = fragment.records[at][-1], fragment.rewards[at], ending
        streams[place[0]].add(stream)
    assert learned == plant.steps and len(learned) == run.history[-1].steps == 1024
    assert {len(own) for own in streams.values()} == {1} and len(set.union(*streams.values())) > 25
    finished = [episode for sample in samples for episode in sample.episodes]
    assert {episode.total_reward: episode.length for episode in finished} == plant.returns
    assert run.history[-1].measures["sum(cost)"] == pytest.approx(2 * run.history[-1].mean_return)
    assert "clients lost 6 episodes" in capsys.readouterr().out  # the dead one's has not timed out yet


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [
        (DQN(**SMALL, memory=8, warmup_steps=100), PICK),
        (SAC(**SMALL, warmup_steps=100), PUSH),
        thorough(TD3(**SMALL, warmup_steps=100), PUSH),
        thorough(APPO(**SMALL, batch_steps=128), PICK),
    ],
    ids=lambda case: type(case).__name__,
)
def test_other_algorithms_get_each_step_once_and_a_horizon_ends_episodes(algorithm, actions, samples):
    plant, port = Plant(has_mask=actions is PICK), free_port()
    observed = NUMBERED if actions is PICK else spaces.Dict(at=NUMBERED["at"], action_mask2=spaces.MultiBinary(3))
    if actions is PUSH:
        plant.seen = lambda number, step: {"at": [number, step], "action_mask2": [0, 0, 0]}
    with playing(port, *[plant.forever] * 3):
        run = covey.fit(algorithm, covey.HttpEnv(observed, actions, port=port), steps=256, horizon=5, verbose=0)
    rewards = {place: fragment.rewards[at] for place, fragment, at, _, _ in rows_of(samples)}
    assert rewards == {place: reward for place, (_, reward, _) in plant.steps.items()}
    assert max(plant.returns.values()) == 5
    assert all(math.isfinite(value) for value in run.history[-1].statistics.values()) and run.history[-1].statistics


def test_a_silent_episode_is_dropped_and_one_client_gives_the_same_weights_for_a_seed(samples, monkeypatch):
    def trained(name, falls_silent):
        plant, port = Plant(), free_port()

        def program(client):
            request = plant.play(client, until=2)
            while falls_silent and client.post("/step", **request | {"step": 9})["error"] == "wrong_step":
                pass
            assert client.post("/abandon", episode=request["episode"]).get("error") == (
                "unknown_episode" if falls_silent else None
            )
            plant.forever(client)

        with playing(port, program):
            env = covey.HttpEnv(NUMBERED, PICK, port=port, episode_timeout=1 if falls_silent else 100)
            run = covey.fit(PPO(network=nn.MLP(8), batch_steps=64), env, steps=128, seed=3, name=name, verbose=0)
        assert run.history[-1].mean_return == pytest.approx(np.mean(list(plant.returns)))
        return run.policy.weights

    np.testing.assert_equal(dict(trained("silent", True)), dict(trained("abandoned", False)))
    assert sum(sample.restarts for sample in samples) == 2


def test_a_run_can_start_another_and_be_judged_on_an_env_with_its_spaces(local_mode):
    def trained(**arguments):
        with playing(port := free_port(), lose_at_once):
            env = covey.HttpEnv(spaces.Box(-9, 9, (4,)), spaces.Discrete(2), port=port)
            return covey.fit(PPO(**SMALL, batch_steps=64, learning_rate=0), env, steps=64, verbose=0, **arguments)

    first = trained(seed=1)
    second = trained(seed=2, warm_start=first.path)
    seen = [1, 2, 3, 4]
    np.testing.assert_array_equal(first.policy.probabilities(seen), second.policy.probabilities(seen))
    with covey.PolicyServer(first.path, port=0) as server:
        client = Client(int(server.url.rpartition(":")[2]))
        assert "a mask counts only" in client.post("/start", observation=seen, info={"action_mask": [0, 1]})["message"]
    assert "CartPole-v1" in invoke("eval", first.path, "--env", "CartPole-v1", "--episodes", 2)


def test_what_cannot_work_is_refused_before_anything_is_written(local_mode, tmp_path):
    env = covey.HttpEnv(NUMBERED, PICK, port=free_port())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, algorithm, given in [
            ("evaluate_every needs an env that covey can play", PPO(), {"evaluate_every": 100}),
            ("one trial through one port", PPO(gamma=search.grid([0.9, 0.99])), {}),
            ("one trial through one port", PPO(), {"search": covey.Search(seeds=2)}),
            ("Leave workers at 1", PPO(), {"workers": 2}),
            ("Leave envs out", PPO(envs=32), {}),
            ("no env_config", PPO(), {"env_config": {"size": 3}}),
            ("warm_start", PPO(), {"warm_start": lambda observation: 0}),
            ("no agents", PPO(), {"agents": covey.Agents(policies="separate")}),
            ("hindsight", DQN(hindsight=True), {}),
            ("nothing to sample", BC(data="logs"), {}),
            ("COVEY_HTTP_TOKEN", PPO(), {"env": covey.HttpEnv(NUMBERED, PICK, host="0.0.0.0")}),
            ("cannot listen on", PPO(), {"env": covey.HttpEnv(NUMBERED, PICK, port=taken.getsockname()[1])}),
            ("keys of a JSON object are text", PPO(), {"env": covey.HttpEnv(spaces.Dict({1: PICK}), PICK)}),
        ]:
            with pytest.raises(covey.ConfigError, match=words):
                covey.fit(algorithm, **{"env": env, "steps": 100} | given)
    with pytest.raises(covey.ConfigError, match="cannot play any itself"):
        covey.auto(env, "10s")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("shape: [4]", "size: 4", "observation_space.state has no key 'size'"),
        (", shape: [4]", "", "observation_space.state lacks 'shape'"),
        ("type: Discrete", "type: Choice", "action_space must be a mapping such as"),
        ("Discrete, n: 3", "Discrete, n: 0", "action_space is no valid Discrete"),
        ("port:", "prot:", "http has no key 'prot'"),
        ("steps:", "confirm: true\nsteps:", "one trial through one port"),
    ],
)
def test_a_slip_in_a_file_is_named(old, new, words):
    source = (ROOT / "examples/cold_store.yaml").read_text("utf-8")
    assert words in invoke("plan", write("store.yaml", source.replace(old, new)), code=1)


def test_the_file_in_the_docs_plans():
    (source,) = re.findall(r"```yml\n(.*?)```", (ROOT / "docs/http.md").read_text("utf-8"), re.DOTALL)
    (launch,) = read_launches(Path(write("plant.yaml", source.replace("9900", str(free_port())))), Flags())
    assert gymnasium_space(launch.spec.space["env_config"]["action_space"]).high.tolist() == [5, 1]


@pytest.mark.skipif(not shutil.which("node"), reason="the example's simulator needs Node.js")
@pytest.mark.parametrize("more", [2, thorough(12)])
def test_the_javascript_example_trains_through_ctrl_c_and_is_served(more, monkeypatch, tmp_path):
    token = "a-token-that-is-stored-nowhere"
    monkeypatch.setenv("COVEY_HTTP_TOKEN", token)
    source, outputs = (ROOT / "examples/cold_store.yaml").read_text("utf-8"), []

    @contextlib.contextmanager
    def simulator(*arguments):
        command = ["node", ROOT / "examples/cold_store.js", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield
                outputs.append(process.communicate(timeout=100)[0])
                assert process.returncode == 0
            finally:
                process.kill()

    def train(steps, interrupts):
        port = free_port()
        file = write("store.yaml", source.replace("9900", str(port)).replace("20_000", str(steps)))
        with Background("-m", "covey", "tune", file, "--resume") as run, simulator(f"http://127.0.0.1:{port}"):
            if interrupts:
                run.until(lambda: any(log.stat().st_size for log in tmp_path.glob("results/*/*/result.json")))
                run.press()
            run.finish(130 if interrupts else 0)
        assert "Training is over" in outputs[-1]

    train(1_000_000, interrupts=True)
    steps = covey.load_run("results/store").history[-1].steps + 1024 * more
    train(steps, interrupts=False)
    run = covey.load_run("results/store")
    assert [progress.steps for progress in run.history] == list(range(1024, steps + 1, 1024))
    assert run.history[-1].mean_return > run.history[0].mean_return + 15
    with pytest.raises(covey.ConfigError, match="covey serve"):
        run.evaluate()

    with Background("-m", "covey", "serve", run.path, "--port", "0") as server:
        url = server.until(lambda: re.search(r"http://\S+", server.output))[0]
        with simulator(url, "30"), simulator("thermostat", "200"):
            pass
        server.press()
        server.finish()
    thermostat, served = (float(re.search(r"cost (\S+) on", output)[1]) for output in outputs[-2:])
    assert more == 2 or served < 0.85 * thermostat
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and token.encode() in file.read_bytes()]


SERVER = """
import sys

import gymnasium as gym
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.env.policy_server_input import PolicyServerInput
from ray.tune.registry import get_trainable_cls

ports = [int(port) for port in sys.argv[1:]]


def reader(ioctx):
    if ioctx.worker_index == 0 and ioctx.worker.num_workers:
        return None
    return PolicyServerInput(ioctx, "localhost", ports[max(0, ioctx.worker_index - 1)])


class Lengths(DefaultCallbacks):
    def on_episode_end(self, *, episode, **others):
        episode.custom_metrics["steps"] = episode.last_info_for()["steps"]


config = get_trainable_cls("PPO").get_default_config()
config.environment(env=None, observation_space=gym.spaces.Box(-9, 9, (4,)), action_space=gym.spaces.Discrete(2))
config.offline_data(input_=reader).rollouts(num_rollout_workers=2, enable_connectors=False).callbacks(Lengths)
config.evaluation(off_policy_estimation_methods={}).training(train_batch_size=256, num_sgd_iter=2)
algo = config.build()
algo.train()
saved = algo.save()
result = algo.train()
assert result["episode_reward_mean"] == result["episode_len_mean"] == result["custom_metrics"]["steps_mean"] > 8
print("Steps:", result["timesteps_total"], type(algo).from_checkpoint(saved).compute_single_action([0, 0, 0, 0]))
"""
CLIENT = """
import sys

import gymnasium as gym
from ray.rllib.env.policy_client import PolicyClient

env, client = gym.make("CartPole-v1"), PolicyClient(f"http://localhost:{sys.argv[1]}", inference_mode="local")
while True:
    episode, (observation, _), is_done, steps = client.start_episode(training_enabled=True), env.reset(), False, 0
    while not is_done:
        observation, reward, terminated, truncated, _ = env.step(client.get_action(episode, observation))
        is_done, steps = terminated or truncated, steps + 1
        client.log_returns(episode, reward / 2)
        client.log_returns(episode, reward / 2, info={"steps": steps})
    client.end_episode(episode, observation)
"""


def test_a_server_and_a_client_that_are_written_for_rllib_run_as_they_are():
    ports = free_port(), free_port()
    Path("project").mkdir()
    server = write("project/server.py", SERVER)
    client = write("project/client.py", CLIENT)
    assert "log_action" in invoke("scan", "project")
    with (
        Background("-m", "covey", "run", server, *ports) as one,
        Background("-m", "covey", "run", client, ports[1]) as other,
    ):
        assert "Steps: 512" in one.finish()
        assert "Training is over" in other.finish(code=1)


def test_tune_trains_dqn_on_clients_and_evaluates_on_an_env(local_mode):
    port, env = free_port(), gymnasium.make("CartPole-v1")
    config = covey.DQNConfig().environment(observation_space=env.observation_space, action_space=env.action_space)
    config.offline_data(input_=lambda ioctx: PolicyServerInput(ioctx, "localhost", port))
    config.training(num_steps_sampled_before_learning_starts=50, timesteps_per_iteration=100, n_step=3, hiddens=[8])
    config.training(model={"fcnet_hiddens": [8]}, evaluation_interval=1, evaluation_duration=2)
    stop = {"training_iteration": 1}
    with pytest.raises(covey.ConfigError, match="give evaluation_config an env"):
        tune.run("DQN", config=config, stop=stop, verbose=0)
    config.evaluation(evaluation_config={"env": "CartPole-v1", "input": "sampler"})
    with pytest.raises(covey.ConfigError, match="one trial through one port"):
        tune.run("DQN", config=config, stop=stop, num_samples=2, verbose=0)

    with playing(port, lose_at_once):
        result = tune.run("DQN", config=config, stop=stop, verbose=0).trials[0].last_result
    assert result["episode_reward_mean"] == -7 and result["evaluation"]["episode_reward_mean"] >= 8


def test_each_episode_has_its_own_memory_in_training(local_mode):
    """Without exploring or learning, the actions must be those of the saved policy on each episode alone."""
    port, xs = free_port(), np.random.default_rng(0).normal(size=(4, 8, 2)).astype(np.float32)
    model = {"use_lstm": True, "lstm_cell_size": 8, "fcnet_hiddens": [8], "framestack": 2}
    config = covey.PPOConfig().environment(observation_space=spaces.Box(-9, 9, (2,)), action_space=PUSH)
    config.training(lr=0, explore=False, train_batch_size=32, sgd_minibatch_size=32, num_workers=0)
    config.training(model=model | {"lstm_use_prev_action": True, "lstm_use_prev_reward": True})
    algorithm = config.offline_data(input_=lambda ioctx: PolicyServerInput(ioctx, "127.0.0.1", port)).build()
    client, actions = PolicyClient(f"http://127.0.0.1:{port}", "remote"), collections.defaultdict(list)

    def program(_):
        with pytest.raises(covey.ConfigError, match="training_enabled=False is not supported"):
            client.start_episode(training_enabled=False)
        names = [client.start_episode() for _ in xs]
        with pytest.raises(covey.ConfigError, match="log_action is not supported"):
            client.log_action(names[0], xs[0, 0], 0)
        for step, number in itertools.product(range(8), range(4)):
            actions[number].append(client.get_action(names[number], xs[number, step]))
            client.log_returns(names[number], number + step)
        for name in names:
            client.end_episode(name, xs[0, 0])

    with playing(port, program):
        algorithm.train()
    policy = covey.load_policy(algorithm.save())
    algorithm.stop()
    for number, own in enumerate(xs):
        policy.reset()
        wanted = [policy.act(x, reward=number + step - 1) for step, x in enumerate(own)]
        np.testing.assert_allclose(actions[number], wanted, rtol=1e-3, atol=1e-7)
