"""Clients of the HTTP protocol that share no code with covey."""

import contextlib
import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor


class Stopped(Exception):
    """The server has said that training is over."""


class Client:
    def __init__(self, port, **headers):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=100)
        self._headers = {"Content-Type": "application/json"} | headers

    def send(self, path, body, method="POST", **headers):
        """The status and the answer. It waits for a server that is starting."""
        body = json.dumps(body) if isinstance(body, dict) else body
        deadline = time.monotonic() + 100
        while True:
            try:
                self._connection.request(method, path, body, self._headers | headers)
                response = self._connection.getresponse()
                return response.status, json.loads(response.read())
            except ConnectionError:
                self._connection.close()
                if time.monotonic() > deadline or _is_given_up.is_set():
                    raise
                time.sleep(0.02)

    def post(self, path, **content):
        status, answer = self.send(path, content)
        if status == 410:
            raise Stopped(answer["message"])
        return answer

    def error_of(self, *request, **headers):
        status, answer = self.send(*request, **headers)
        return status, answer.get("error")


_is_given_up = threading.Event()


@contextlib.contextmanager
def playing(port, *programs):
    """Run each function with a client of its own, until it returns or is told that training is over."""

    def run(program):
        with contextlib.suppress(Stopped):
            program(Client(port))

    _is_given_up.clear()
    with ThreadPoolExecutor(len(programs)) as pool:
        runs = [pool.submit(run, program) for program in programs]
        try:
            yield
        finally:
            _is_given_up.set()
    _is_given_up.clear()
    for one in runs:
        one.result()
