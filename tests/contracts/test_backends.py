"""The contract that every back end keeps."""

import contextlib
import os
from pathlib import Path

import pytest
from ray_cluster import on_a_cluster
from support import is_alive, wait_until
from tiers import system
from toy_tenant import Tenant

import covey
from covey.backends.cluster import code_bundle
from covey.backends.cluster.backend import RayBackend
from covey.backends.inline import InlineBackend
from covey.backends.local import LocalBackend
from covey.backends.protocol import Slot
from covey.experiment.site import current_capacity

LOCAL = system(LocalBackend)
RAY = pytest.param(RayBackend, marks=on_a_cluster)
# RayBackend is a LocalBackend with other processes, so these cases run little code of its own.
RAY_AGAIN = pytest.param(RayBackend, marks=[on_a_cluster, pytest.mark.thorough])


def opened(request):
    """The back end, with the slot that its hosts get."""
    arguments, slot = {}, Slot()
    if request.param is RayBackend:
        cluster = request.getfixturevalue("three_nodes")
        covey.init(cluster.address)
        current_capacity()
        arguments, slot = {"code": code_bundle.pack([]).archive}, Slot(1, (), cluster.nodes[0], (("cpu", 0.5),))
    with contextlib.closing(request.param(**arguments)) as backend:
        backend.slot = slot
        yield backend


@pytest.fixture(params=[InlineBackend, LOCAL, RAY_AGAIN])
def backend(request):
    yield from opened(request)


@pytest.fixture(params=[LOCAL, RAY])
def apart(request):
    """Those that host in other processes."""
    yield from opened(request)


def reply(backend):
    return wait_until(lambda: backend.wait(1))


def hosted(backend, value=1):
    host = backend.host(Tenant, (value, Path.cwd()), backend.slot, lambda text: None)
    assert reply(backend).failure is None
    return host


@pytest.mark.parametrize("backend", [InlineBackend, LOCAL, RAY], indirect=True)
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
    assert "hosted_object.py" not in failed.failure.details
    host.call("add", 1)
    assert reply(backend).value == 2


def test_a_constructor_that_raises(backend):
    host = backend.host(Tenant, (0, Path.cwd()), backend.slot, lambda text: None)
    assert reply(backend).failure.kind == "ZeroDivisionError"
    host.release(reuse=False)
    assert reply(backend).failure is None


@pytest.mark.parametrize("backend", [InlineBackend, LOCAL, RAY], indirect=True)
def test_every_way_out_closes_the_object(backend):
    for way in ("release", "kill", "close"):
        host = hosted(backend)
        if way == "release":
            host.release(reuse=True)
            reply(backend)
        elif way == "kill":
            host.kill()
        else:
            backend.close()
        assert Path("closed").exists(), way
        Path("closed").unlink()


def test_wake_ends_a_wait(backend):
    backend.wake()
    assert backend.wait(None) is None


def test_a_death_is_the_reply_to_the_open_request_or_to_the_next(apart):
    busy, idle = hosted(apart), hosted(apart)
    busy.call("run", lambda: os._exit(7))
    died = reply(apart)
    assert (died.host, died.died, died.failure.message) == (busy, True, "The process exited with code 7.")
    idle.call("run", os.getpid)
    os.kill(pid := reply(apart).value, 9)
    wait_until(lambda: apart.wait(0.05) is None and not is_alive(pid))
    idle.call("add", 1)
    assert reply(apart).died


def test_large_and_unpicklable_replies(apart):
    host = hosted(apart)
    host.call("run", lambda: (os.getpid(), bytes(20_000_000)))
    pid, large = reply(apart).value
    assert len(large) == 20_000_000
    host.call("run", lambda: (n for n in ()))
    assert "cannot be pickled" in reply(apart).failure.message
    apart.close()
    assert not is_alive(pid)


@pytest.mark.parametrize("apart", [LOCAL, RAY_AGAIN], indirect=True)
def test_output_reaches_the_sink_and_then_its_end(apart):
    heard = []
    host = apart.host(Tenant, (1, Path.cwd()), apart.slot, heard.append)
    reply(apart)
    host.call("run", lambda: print("hello"))
    reply(apart)
    host.release(reuse=True)
    reply(apart)
    wait_until(lambda: None in heard)
    assert [text and text.strip() for text in heard] == ["hello", None]
