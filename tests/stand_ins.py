"""Small servers on loopback: a webhook, and a relay that can make a real service misbehave."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

SECRET = "hunter2-s3cret"


@contextmanager
def in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def webhook(status=200):
    """Its `status` can be changed, and `received` has every request, taken or not."""
    hook = SimpleNamespace(status=status, received=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(hook.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with in_background(HTTPServer(("127.0.0.1", 0), Handler)) as port:
        hook.url = f"http://bot:{SECRET}@127.0.0.1:{port}/hook/{SECRET}"
        yield hook


@contextmanager
def relay(port):
    """Passes bytes to and from `port`, while `flowing` is set.

    `meddle(request)` sees what the client sends. It may return a reply of its own, or the number
    of bytes after which the real reply is cut off.
    """
    state = SimpleNamespace(flowing=threading.Event(), meddle=lambda request: None)
    state.flowing.set()

    class Handler(BaseRequestHandler):
        allowance = None

        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as service:
                threading.Thread(target=self.answer, args=[service], daemon=True).start()
                while (sent := self.request.recv(1 << 16)) and state.flowing.wait():
                    if isinstance(fault := state.meddle(sent), bytes):
                        self.request.sendall(fault)
                        while self.request.recv(1 << 16):
                            pass
                        break
                    self.allowance = fault or self.allowance
                    service.sendall(sent)
                service.shutdown(socket.SHUT_RDWR)

        def answer(self, service):
            with suppress(OSError):
                while sent := service.recv(self.allowance or 1 << 16):
                    self.request.sendall(sent[: self.allowance])
                    if self.allowance:
                        break
                self.request.shutdown(socket.SHUT_RDWR)

    server = ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    with in_background(server) as state.port:
        yield state
        state.flowing.set()
