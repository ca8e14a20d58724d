"""A served policy's log holds what its clients saw and did, with the probability that each action had."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import pyarrow.parquet
import pytest
from gymnasium import spaces
from http_clients import Client
from in_process import working_in
from support import wait_until, write

import covey
from covey import nn
from covey.algorithms import MARWIL, PPO
from covey.envs.http import episodes
from covey.rl.offline import served_log
from covey.rl.offline.growing_file import GrowingFile


def seen(x):
    return {"action_mask": [1, 0, 1, 1], "x": [x]}


class Still(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(-99, 99, (1,)), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return seen(0), {}

    def step(self, action):
        return seen(0), 1.0, True, False, {}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    with working_in(tmp_path_factory.mktemp("policy"), local_mode=True):
        return covey.fit(PPO(network=nn.MLP(8), batch_steps=64), Still, steps=64, seed=0, verbose=0).policy


@pytest.fixture(autouse=True)
def _stopping_at_once(monkeypatch):
    monkeypatch.setattr(episodes, "LINGER_SECONDS", 0)
    monkeypatch.setattr(episodes, "NEXT_EPISODE_SECONDS", 0)
    monkeypatch.setattr(served_log, "SAVE_SECONDS", 0.01)
    monkeypatch.delenv("COVEY_HTTP_TOKEN", raising=False)


def client_of(server):
    return Client(int(server.url.rpartition(":")[2]))


def test_interleaved_episodes_are_logged_once_with_their_probabilities(policy, local_mode):
    expected = []
    with covey.PolicyServer(policy, port=0, log="logs", random_share=0.6) as server:
        client = client_of(server)
        answers = {ending: client.post("/start", observation=seen(0)) for ending in ("terminated", "truncated", "")}
        for step in range(1, 21):
            for ending, answer in answers.items():
                ends = {ending: True} if ending and step == 20 else {}
                request = {"episode": answer["episode"], "step": step, "observation": seen(step), "reward": step / 2}
                answers[ending] = client.post("/step", **request, **ends)
                assert client.post("/step", **request, **ends) == answers[ending]
                is_best = answer["action"] == policy.act(seen(step - 1))
                expected.append(
                    {
                        "episode": answer["episode"],
                        "t": step - 1,
                        "obs": [1, 0, 1, 1, step - 1],
                        "action": [answer["action"]],
                        "reward": step / 2,
                        "terminated": "terminated" in ends,
                        "truncated": "truncated" in ends,
                        "next_obs": None if "terminated" in ends else [1, 0, 1, 1, step],
                        "step_duration": 1.0,
                        "action_prob": pytest.approx(0.2 + 0.4 * is_best),
                    }
                )
    assert pyarrow.parquet.read_table("logs").to_pylist() == expected
    assert {row["action"][0] for row in expected} == {0, 2, 3}
    run = covey.fit(MARWIL(data="logs", network=nn.MLP(8)), steps=256, verbose=0)
    assert run.policy.observation_space == policy.observation_space


@pytest.mark.thorough
def test_a_policy_from_a_table_logs_rows_that_train_its_successor(local_mode):
    rows = [f"{n},{('rain', 'sun')[n % 2]},{n % 7 / 2},{('wait', 'water', 'feed')[n % 3]},1,1\n" for n in range(60)]
    write("table.csv", f"episode,sky,warmth,action,reward,terminated\n{''.join(rows)}")
    first = covey.fit(MARWIL(data="table.csv", network=nn.MLP(8)), steps=256, seed=0, verbose=0).policy
    row, taken = {"sky": "Sun", "warmth": 1.5}, []
    with covey.PolicyServer(first, port=0, log="logs", random_share=0.75) as server:
        client = client_of(server)
        for _ in range(40):
            answer = client.post("/start", observation=row)
            client.post("/step", episode=answer["episode"], step=1, reward=1, terminated=True)
            taken.append(answer["action"])
    log = pyarrow.parquet.read_table("logs").to_pydict()
    assert [["feed", "wait", "water"][int(action)] for (action,) in log["action"]] == taken
    assert log["action_prob"] == [0.5 if action == first.act(row) else 0.25 for action in taken]
    assert log["obs"] == [[1, 1.5]] * 40
    assert covey.fit(MARWIL(data="logs", network=nn.MLP(8)), steps=256, verbose=0).policy.act(row) in taken


def test_the_reward_of_an_action_under_way_is_logged_while_the_server_stops(policy, monkeypatch):
    monkeypatch.setattr(episodes, "LINGER_SECONDS", 60)
    server = covey.PolicyServer(policy, port=0, log="logs")
    client = client_of(server)
    episode = client.post("/start", observation=seen(0))["episode"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.close)
        wait_until(lambda: client.error_of("/abandon", {"episode": "none"})[1] == "stopped")
        assert client.error_of("/step", {"episode": episode, "step": 1, "observation": seen(1), "reward": 7})[0] == 410
    (row,) = pyarrow.parquet.read_table("logs").to_pylist()
    assert (row["reward"], row["truncated"], row["next_obs"][-1]) == (7, True, 1)


def test_a_log_that_cannot_be_written_stops_the_server(policy, monkeypatch):
    def full(file):
        raise OSError("No space left on device")

    server = covey.PolicyServer(policy, port=0, log="logs")
    monkeypatch.setattr(GrowingFile, "save", full)
    client = client_of(server)
    client.post(
        "/step", episode=client.post("/start", observation=seen(0))["episode"], step=1, reward=1, terminated=True
    )
    wait_until(lambda: server._log._failure)
    for call in (server.wait, server.close):
        with pytest.raises(covey.CoveyError, match="No space left"):
            call()


@pytest.mark.parametrize(("log", "words"), [("log.csv", "must name a folder"), ("taken", "cannot be written")])
def test_a_log_needs_a_folder(policy, log, words):
    Path("taken").touch()
    with pytest.raises(covey.ConfigError, match=words):
        covey.PolicyServer(policy, port=0, log=log)
