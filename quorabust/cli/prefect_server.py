"""Prefect's temporary server, started before Prefect is imported so that the two waits overlap."""

import gc
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from quorabust.core.errors import QuorabustError, Unavailable
from quorabust.telemetry import keep_prefect_quiet

_READY = b"ready\n"


@contextmanager
def prefect_api(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Inside the block, flows have a server: the user's own, or else a temporary one."""
    keep_prefect_quiet()
    # The terminal gets our progress and one clear error; Prefect's own lines go to its run log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        server = None if os.environ.get("PREFECT_API_URL") else stack.enter_context(_Server())
        meanwhile()

        import httpx
        from prefect.settings import get_current_settings

        # A Prefect profile or prefect.toml may name a server too.
        if server and not get_current_settings().api.url:
            stack.enter_context(_connected_to(server))
        try:
            yield
        except (RuntimeError, httpx.HTTPError) as error:
            cause = error.__cause__ or error
            if not isinstance(cause, httpx.HTTPError):
                raise
            raise Unavailable(
                f"The Prefect server didn't take the run ({type(cause).__name__}). Check "
                "PREFECT_API_URL, or unset it to use a temporary server."
            ) from None


@contextmanager
def _connected_to(server: "_Server") -> Iterator[None]:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import temporary_settings

    server.wait()
    os.environ["PREFECT_API_URL"] = server.url  # so that a nested block starts no second one
    try:
        with temporary_settings({"api.url": server.url, "api.auth_string": server.key}):
            yield
    finally:
        del os.environ["PREFECT_API_URL"]
        for worker in (APILogWorker, EventsWorker):
            worker.drain_all(timeout=10)


class _Server:
    """A child process that serves until its standard input closes, so it never outlives us."""

    def __enter__(self) -> "_Server":
        self.key = f"quorabust:{secrets.token_hex()}"
        self._log = tempfile.TemporaryFile()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                # -P keeps the user's folder, which may hold a prefect.py, off the import path.
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,
                env={**os.environ, "PREFECT_SERVER_API_AUTH_STRING": self.key},
            )
        return self

    def wait(self) -> None:
        if _READY not in (self._process.stdout or ()):
            self._log.seek(0)
            last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise QuorabustError(f"Prefect's temporary server didn't start: {last_line}")

    def __exit__(self, *_: object) -> None:
        for file in (self._process.stdin, self._process.stdout, self._log):
            if file:
                file.close()


def _serve(descriptor: int) -> None:
    gc.disable()  # it would scan the growing heap over and over during the imports
    os.environ["PREFECT_SERVER_UI_ENABLED"] = "false"
    os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")

    import asyncio

    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        return

    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    server = uvicorn.Server(
        uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error")
    )

    async def serve() -> None:
        # Two servers that migrate one new Prefect database at once would break it.
        with FileLock(home / "quorabust-start.lock", thread_local=False):
            serving = asyncio.create_task(server.serve([socket.socket(fileno=descriptor)]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.01)
        if server.started:
            gc.freeze()
            gc.enable()
            try:
                os.write(1, _READY)
                await asyncio.to_thread(sys.stdin.buffer.read)
            finally:
                server.should_exit = True
        await serving

    asyncio.run(serve())


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
