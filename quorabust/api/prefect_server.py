"""A Prefect server for those who have none: `prefect server start`, once for each process.

Prefect's own temporary server takes no password, starts only after Prefect has been imported, and
outlives a caller that is killed.
"""

import http.client
import os
import runpy
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import quorabust.tasks  # noqa: F401 (it must come before Prefect does)
from quorabust.core.errors import QuorabustError, Unavailable

Prepared = TypeVar("Prepared")
_HOST = "127.0.0.1"
_FLAGS = ("--no-ui", "--no-scheduler", "--no-late-runs", "--analytics-off")


class _Server:
    """A child process that serves until its standard input closes, so it never outlives us."""

    def __init__(self) -> None:
        self.key, self._log = f"quorabust:{secrets.token_hex()}", tempfile.TemporaryFile()  # noqa: SIM115
        with socket.create_server((_HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
        self.process = subprocess.Popen(
            # -P keeps the user's folder, which may hold a prefect.py, off the import path.
            [sys.executable, "-P", "-m", __name__, str(self.port)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            env={
                "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
                **os.environ,
                "PREFECT_SERVER_API_AUTH_STRING": self.key,
            },
        )

    def wait(self) -> None:
        while not _answers(self.port):
            if self.process.poll() is not None:
                self._log.seek(0)
                last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise QuorabustError(f"Prefect's temporary server didn't start: {last_line}")
            time.sleep(0.05)


_starting, _server = threading.Lock(), list[_Server]()


def _running_server() -> _Server:
    with _starting:
        # One that left at once, with status 0, found another server in a Prefect profile.
        if not _server or _server[0].process.poll() not in (None, 0):
            _server[:] = [_Server()]
        return _server[0]


@contextmanager
def prefect_api(meanwhile: Callable[[], Prepared]) -> Iterator[tuple[Prepared, Callable[[], None]]]:
    """Inside the block, flows have a server: the user's own, or else the temporary one.

    Yields what `meanwhile` returned, and a function to call once a flow's work is recorded.
    """
    server = None if os.environ.get("PREFECT_API_URL") else _running_server()
    prepared = meanwhile()

    import httpx
    from prefect.settings import get_current_settings, temporary_settings

    theirs, ours = get_current_settings(), dict[Any, Any]()
    if "request_timeout" not in theirs.api.model_fields_set:
        ours["api.request_timeout"] = 15
    if server and not theirs.api.url:
        server.wait()
        _keep_loopback_from_proxies()
        ours |= {"api.url": f"http://{_HOST}:{server.port}/api", "api.auth_string": server.key}
    try:
        with temporary_settings(ours) as settings:  # a copy, for this block alone
            _never_wait_for_events()
            yield prepared, lambda: _stop_retrying_if_gone(settings)
    except (RuntimeError, httpx.HTTPError) as error:
        cause = error.__cause__ or error
        if not isinstance(cause, httpx.HTTPError):
            raise
        raise Unavailable(
            f"The Prefect server didn't take the run ({type(cause).__name__}). Check "
            "PREFECT_API_URL, or unset it to use a temporary server."
        ) from None


def _stop_retrying_if_gone(settings: Any) -> None:
    """To end a flow run, Prefect would try a dead server for a minute, several times over."""
    from prefect.context import FlowRunContext

    if context := FlowRunContext.get():
        patience, settings.client.max_retries = settings.client.max_retries, 0
        if context.client.api_healthcheck() is None:
            settings.client.max_retries = patience


def _never_wait_for_events() -> None:
    """At exit, Prefect would try a dead server for eight seconds with each unsent event.

    Two attempts follow each other at once. An event that fails is sent again with the next.
    """
    from prefect.events.clients import PrefectEventsClient
    from prefect.events.worker import EventsWorker, emit_events_to_cloud

    if not emit_events_to_cloud():
        EventsWorker.set_client_override(PrefectEventsClient, reconnection_attempts=2)


def _keep_loopback_from_proxies() -> None:
    """Prefect's clients take their proxy from the environment alone, and would send it the key."""
    proxies = urllib.request.getproxies()
    exempt = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and _HOST not in exempt and exempt != ["*"]:
        os.environ["no_proxy"] = ",".join([*exempt, _HOST])


def _answers(port: int) -> bool:
    connection = http.client.HTTPConnection(_HOST, port, timeout=5)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    return False


def _serve(port: int) -> None:
    from filelock import FileLock
    from prefect.settings import get_current_settings

    if (settings := get_current_settings()).api.url:
        return
    # Two servers that migrate one new Prefect database at once would break it.
    migrating = FileLock(settings.home / "quorabust-start.lock", thread_local=False)
    migrating.acquire()

    def watch() -> None:
        while not _answers(port):
            time.sleep(0.05)
        migrating.release()
        os.read(0, 1)
        time.sleep(2)  # its recorder is still writing the last tasks
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    sys.argv = ["prefect", "server", "start", "--host", _HOST, "--port", str(port), *_FLAGS]
    runpy.run_module("prefect", run_name="__main__")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
