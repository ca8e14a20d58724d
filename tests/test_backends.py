"""The contract that every back end keeps."""

import contextlib
import os
from pathlib import Path

import pytest
from support import is_alive, wait_until

from covey.backends.inline import InlineBackend
from covey.backends.local import LocalBackend
from covey.backends.protocol import Slot
from covey.common.notices import notify


class Tenant:
    def __init__(self, value):
        self.value = 1 / value

    def add(self, amount):
        notify("adding")
        self.value += amount
        return self.value

    def run(self, function):
        return function()

    def close(self):
        Path("closed").touch()


@pytest.fixture(params=[InlineBackend, LocalBackend])
def backend(request):
    with contextlib.closing(request.param()) as opened:
        yield opened


@pytest.fixture
def local():
    with contextlib.closing(LocalBackend()) as opened:
        yield opened


def reply(backend):
    return wait_until(lambda: backend.wait(1))


def hosted(backend, value=1):
    host = backend.host(Tenant, (value,), Slot(), lambda text: None)
    assert reply(backend).failure is None
    return host


def test_objects_keep_their_state_and_replies_name_their_host(backend):
    hosts = hosted(backend, 1), hosted(backend, 0.1)
    for _ in range(2):
        for host in hosts:
            host.call("add", 1)
        replies = [reply(backend), reply(backend)]
    assert {r.host: r.value for r in replies} == {hosts[0]: 3, hosts[1]: 12}
    assert [notice.text for notice in replies[0].notices] == ["adding"]


def test_an_error_carries_the_users_traceback_and_the_object_lives_on(backend):
    host = hosted(backend)
    host.call("add", "text")
    failed = reply(backend)
    assert (failed.failure.kind, failed.died) == ("TypeError", False)
    assert "self.value += amount" in failed.failure.details
    assert "tenant.py" not in failed.failure.details
    host.call("add", 1)
    assert reply(backend).value == 2


def test_a_constructor_that_raises(backend):
    host = backend.host(Tenant, (0,), Slot(), lambda text: None)
    assert reply(backend).failure.kind == "ZeroDivisionError"
    host.release(reuse=False)
    assert reply(backend).failure is None


@pytest.mark.parametrize("way", ["release", "kill", "close"])
def test_every_way_out_closes_the_object(backend, way):
    host = hosted(backend)
    {"release": lambda: (host.release(True), reply(backend)), "kill": host.kill, "close": backend.close}[way]()
    assert Path("closed").exists()


def test_wake_ends_a_wait(backend):
    backend.wake()
    assert backend.wait(None) is None


def test_a_death_is_the_reply_to_the_open_request_or_to_the_next(local):
    busy, idle = hosted(local), hosted(local)
    busy.call("run", lambda: os._exit(7))
    died = reply(local)
    assert (died.host, died.died, died.failure.message) == (busy, True, "The process exited with code 7.")
    os.kill(idle.process.pid, 9)
    wait_until(lambda: local.wait(0.05) is None and idle.death)
    idle.call("add", 1)
    assert reply(local).died


def test_large_and_unpicklable_replies(local):
    host = hosted(local)
    host.call("run", lambda: bytes(20_000_000))
    assert len(reply(local).value) == 20_000_000
    host.call("run", lambda: (n for n in ()))
    assert "cannot be pickled" in reply(local).failure.message
    local.close()
    assert not is_alive(host.process.pid)
