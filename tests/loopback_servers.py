"""Real servers for the tests, on loopback."""

import contextlib
import http.server
import math
import socket
import socketserver
import threading
import time

from support import Background


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _is_open(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def python_server(*arguments):
    """`arguments` end with the option that takes the port. Yields that."""
    port = free_port()
    with Background(*arguments, port) as server:
        server.until(lambda: _is_open(port))
        yield port


class Relay(socketserver.ThreadingTCPServer):
    """A way to a server that can be cut or slowed."""

    daemon_threads = True
    bytes_per_second = None  # of each connection

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.url, self.is_cut, self._port = f"http://127.0.0.1:{self.server_address[1]}", False, port
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", self._port)) as server:
            threading.Thread(target=self._pass_on, args=(server, client), daemon=True).start()
            self._pass_on(client, server)

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and not self.is_cut:
                time.sleep(len(data) / (self.bytes_per_second or math.inf))
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def answering(status):
    """The address of a web server that answers every request with that status."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(status)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()
