"""The HTTP protocol as docs/http.md states it, against a served policy that has memory and a mask."""

import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from http_clients import Client
from in_process import working_in
from support import wait_until

import covey
from covey import nn
from covey.algorithms import PPO
from covey.common import limits
from covey.envs.http import episodes

TOKEN = "a-token-for-this-test"
SEEN = {"x": [0.5, -1.0], "action_mask": [1, 0, 1]}


class Still(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(-9, 9, (2,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Dict(pick=spaces.Discrete(3), push=spaces.Box(-9, 9, (2,)))

    def reset(self, *, seed=None, options=None):
        return SEEN, {}

    def step(self, action):
        return SEEN, 1.0, True, False, {}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    algorithm = PPO(network=nn.MLP(8), memory=8, frames=2, batch_steps=64, normalize_observations=False)
    with working_in(tmp_path_factory.mktemp("policy"), local_mode=True):
        return covey.fit(algorithm, Still, steps=64, seed=0, verbose=0).policy


@pytest.fixture
def serve(policy, monkeypatch):
    """Starts a server, and gives its port."""
    monkeypatch.setattr(episodes, "LINGER_SECONDS", 0)
    monkeypatch.setattr(episodes, "NEXT_EPISODE_SECONDS", 0)
    monkeypatch.delenv("COVEY_HTTP_TOKEN", raising=False)

    def start(**options):
        start.servers.append(covey.PolicyServer(policy, port=0, **options))
        return int(start.servers[-1].url.rpartition(":")[2])

    start.servers = []
    yield start
    for server in start.servers:
        server.close()


def first_step(client, **changes):
    episode = client.post("/start", observation=SEEN)["episode"]
    return {"episode": episode, "step": 1, "observation": SEEN, "reward": 0} | changes


def test_each_of_32_clients_has_its_own_memory_and_a_repeat_does_not_advance_it(serve, policy):
    port, xs = serve(), np.random.default_rng(0).normal(size=(32, 6, 2))

    def play(own):
        client, seen = Client(port), [SEEN | {"x": x} for x in own.tolist()]
        answers = [client.post("/start", observation=seen[0])]
        for step in range(1, 6):
            request = {"episode": answers[0]["episode"], "step": step, "observation": seen[step], "reward": 0}
            answers.append(client.post("/step", **request))
            assert client.post("/step", **request) == answers[-1]
        return [answer["action"] for answer in answers]

    with ThreadPoolExecutor(32) as pool:
        served = list(pool.map(play, xs))
    for own, actions in zip(xs, served, strict=True):
        policy.reset()
        wanted = [policy.act(SEEN | {"x": x}) for x in own]
        assert actions == [{"pick": int(one["pick"]), "push": one["push"].tolist()} for one in wanted]
        policy.reset()
        assert actions[-1]["push"] != policy.act(SEEN | {"x": own[-1]})["push"].tolist()  # so memory matters here


def test_steps_must_come_in_order_and_a_refused_one_changes_nothing(serve):
    client = Client(serve())
    step = first_step(client)
    assert client.error_of("/step", step | {"step": 2}) == (409, "wrong_step")
    assert client.error_of("/step", step | {"step": 0}) == (409, "wrong_step")
    assert client.post("/step", **step)["done"] is False
    assert client.error_of("/step", step | {"reward": 1}) == (409, "wrong_step")
    last = {"episode": step["episode"], "step": 2, "reward": 1, "terminated": True}
    ended = {"episode": step["episode"], "action": None, "done": True}
    assert client.post("/step", **last) == client.post("/step", **last) == ended
    assert client.error_of("/step", step | {"step": 3}) == (409, "wrong_step")
    assert client.error_of("/step", step | {"episode": "other"}) == (404, "unknown_episode")


def test_a_malformed_request_is_named_and_leaves_its_episode_open(serve):
    client = Client(serve())
    step = first_step(client)
    for body, words in [
        (step | {"done": True}, "'done'"),
        (step | {"terminated": "false"}, "'terminated'"),
        (step | {"reward": "1"}, "'reward'"),
        ({key: value for key, value in step.items() if key != "reward"}, "'reward'"),
        ('{"reward": nan}', "Invalid JSON"),
        ("[]", "object"),
        (b"\xff\xfe", "Invalid JSON"),
        ('{"observation": ' + "[" * 100_000, "Invalid JSON"),
    ]:
        status, answer = client.send("/step", body)
        assert (status, answer["error"]) == (400, "bad_request") and words in answer["message"]
    assert client.error_of("/steps", step) == (404, "unknown_path")
    assert client.error_of("/step", None, "GET") == (405, "wrong_method")
    assert client.send("/step", step)[0] == 200


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reward": math.nan}, "reward is nan"),
        ({"reward": None}, "reward is null"),
        ({"reward": -1e300}, "size of reward"),
        ({"info": {"plant": {"cost": math.inf}}}, "info['plant']['cost'] is inf"),
        ({"duration": -1}, "duration is -1"),
        ({"duration": None}, "duration is null"),
        ({"observation": None}, "observation is missing"),
        ({"observation": SEEN | {"x": [0, None]}}, "observation['x'][1] is nan"),
        ({"observation": SEEN | {"x": [1e39, 0]}}, "observation['x'][0] is inf"),
        ({"observation": SEEN | {"x": [10**400, 0]}}, "too large"),
        ({"observation": SEEN | {"x": [0]}}, "shape"),
        ({"observation": "text"}, "is missing"),
        ({"observation": SEEN | {"action_mask": [0, 0, 0]}}, "allows no action"),
    ],
)
def test_a_bad_value_costs_its_own_episode_and_no_other(serve, change, words):
    client = Client(serve())
    other, step = first_step(client), first_step(client)
    status, answer = client.send("/step", step | change)
    assert (status, answer["error"]) == (422, "bad_value") and words in answer["message"]
    assert client.send("/step", step | change) == (status, answer)
    assert client.error_of("/step", step | {"step": 2}) == (409, "wrong_step")
    assert client.send("/step", other)[0] == 200
    assert list(serve.servers[0]._policy._agents_memories) == [other["episode"]]


def test_an_episode_gives_a_duration_at_every_step_or_at_none(serve):
    client = Client(serve())
    step = first_step(client)
    assert client.send("/step", step | {"duration": 0})[0] == 200
    assert "only some of its steps have a duration" in client.post("/step", **step | {"step": 2})["message"]


def test_a_body_over_the_limit_is_refused_whether_or_not_it_says_its_length(serve):
    port = serve()
    body = json.dumps({"observation": SEEN}).ljust(limits.REQUEST_BYTES).encode()
    assert Client(port).send("/start", body)[0] == 200
    assert Client(port).error_of("/start", body + b" ") == (413, "too_large")
    assert Client(port).error_of("/start", iter([body, b"  "])) == (413, "too_large")


def test_a_client_that_stalls_or_dies_within_a_request_holds_up_nobody(serve, capfd):
    port = serve()
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        head = "POST /start HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n"
        stalled.sendall(head.encode() + b'{"obs')
        assert "action" in Client(port).post("/start", observation=SEEN)
    serve.servers[0].close()
    assert capfd.readouterr().err == ""


def test_silent_and_abandoned_episodes_are_forgotten_and_make_room(serve, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_EPISODES", 1)
    client = Client(serve())
    step = first_step(client)
    assert client.error_of("/start", {"observation": SEEN}) == (429, "too_many_episodes")
    assert client.post("/abandon", episode=step["episode"])["done"]
    assert client.error_of("/step", step) == (404, "unknown_episode")
    assert not serve.servers[0]._policy._agents_memories

    client = Client(serve(episode_timeout=0.05))
    step = first_step(client)
    wait_until(lambda: client.send("/start", {"observation": SEEN})[0] == 200)
    assert "episode_timeout of 0.05 s" in client.post("/step", **step)["message"]


def test_what_a_web_page_can_send_is_refused(serve):
    port, start = serve(), {"observation": SEEN}
    client = Client(port)
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        assert client.error_of("/start", start, **{"Content-Type": kind}) == (415, "not_json")
    assert client.error_of("/start", start, Origin="null") == (403, "forbidden")
    assert client.error_of("/start", None, "OPTIONS", Origin="https://page.example") == (403, "forbidden")
    for host in (f"page.example:{port}", "127.0.0.1.page.example", "localhost.page.example"):
        assert client.error_of("/", None, "GET", Host=host) == (403, "forbidden")
    for host in (f"localhost:{port}", f"[::1]:{port}"):
        assert client.send("/", None, "GET", Host=host)[1]["mode"] == "serving"


def test_a_token_is_needed_beyond_loopback_and_is_checked_and_never_shown(serve, monkeypatch, capfd):
    with pytest.raises(covey.ConfigError, match=r"Other machines can reach.*COVEY_HTTP_TOKEN"):
        serve(host="0.0.0.0")
    monkeypatch.setenv("COVEY_HTTP_TOKEN", "")
    with pytest.raises(covey.ConfigError, match="16 or more"):
        serve()
    monkeypatch.setenv("COVEY_HTTP_TOKEN", TOKEN)
    port, start = serve(), {"observation": SEEN}
    for headers in ({}, {"Authorization": f"Bearer {TOKEN[:-1]}"}, {"Authorization": "Bearer é"}):
        assert Client(port, **headers).error_of("/start", start) == (401, "unauthorized")
    assert Client(port, Authorization=f"Bearer {TOKEN}", Host="plant.example").send("/start", start)[0] == 200
    with socket.create_connection(("127.0.0.1", port)) as malformed:
        malformed.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in malformed.recv(100)
    assert TOKEN not in "".join(capfd.readouterr())


def test_a_server_that_stops_waits_to_tell_a_client_in_mid_step(serve, monkeypatch):
    client = Client(serve())
    monkeypatch.setattr(episodes, "LINGER_SECONDS", 100)
    step = first_step(client)
    with ThreadPoolExecutor(1) as pool:
        closing = pool.submit(serve.servers[0].close)
        wait_until(lambda: client.error_of("/step", step | {"episode": "other"}) == (410, "stopped"))
        assert not closing.done()
        assert client.error_of("/step", step) == (410, "stopped")
