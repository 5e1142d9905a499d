"""PostgreSQL, MinIO and Prefect as child processes on loopback, for the local stack and tests."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

PREFECT = [sys.executable, "-m", "prefect"]
QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def find_program(name: str) -> str | None:
    """Debian keeps PostgreSQL's server programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"]]))


def _program(name: str) -> str:
    if found := find_program(name):
        return found
    raise SystemExit(f"{name} is not on the PATH; see docs/operating.md.")


def answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(url, timeout=5):
        return True
    return False


def wait_until(ready: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.1)


@contextmanager
def running(
    command: Sequence[str],
    log: Path,
    env: Mapping[str, str],
    ready: Callable[[], bool] = lambda: True,
    user: str | None = None,
    cwd: Path | None = None,
) -> Iterator[None]:
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            user=user,
            cwd=cwd,
            start_new_session=True,
        )
    try:
        wait_until(lambda: process.poll() is not None or ready(), f"{command[0]} (see {log})")
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} stopped:\n{log.read_text()[-2000:]}")
        yield
    finally:
        # An interrupt is PostgreSQL's fast shutdown. A worker may ignore it, so it is then killed.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(8)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def postgres(folder: Path, port: int, password: str) -> Iterator[str]:
    """Yields the administrator's URL."""
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    data = folder / "postgres"
    if not (data / "PG_VERSION").exists():
        data.mkdir(parents=True, exist_ok=True)
        if user:
            os.chown(data, pwd.getpwnam(user).pw_uid, -1)
        secret = data.with_name("postgres-password")
        secret.touch(0o600)
        secret.write_text(password)
        os.chown(secret, data.stat().st_uid, -1)
        options = ["-U", "postgres", "-A", "scram-sha-256", "-E", "UTF8", "--locale=C"]
        try:
            initdb = [_program("initdb"), "-D", str(data), f"--pwfile={secret}", *options]
            subprocess.run(initdb, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL)
        finally:
            secret.unlink()
    serve = [_program("postgres"), "-D", str(data), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    probe = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(port)]

    def ready() -> bool:
        return subprocess.run(probe, check=False).returncode == 0

    with running(serve, folder / "postgres.log", {}, ready, user, cwd=Path("/")):
        yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def minio(folder: Path, port: int, password: str) -> Iterator[dict[str, str]]:
    """Yields the environment that points boto3 at it."""
    url = f"http://127.0.0.1:{port}"
    env = {
        "MINIO_ROOT_USER": "quorabust",
        "MINIO_ROOT_PASSWORD": password,
        **dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off"),
    }
    serve = [_program("minio"), "server", str(folder / "minio"), "--address", f"127.0.0.1:{port}"]
    serve += ["--certs-dir", str(folder / "minio-certs")]
    with running(serve, folder / "minio.log", env, lambda: answers(f"{url}/minio/health/cluster")):
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "quorabust",
            "AWS_SECRET_ACCESS_KEY": password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def prefect_server(
    folder: Path, port: int, env: Mapping[str, str] | None = None, wait: bool = True
) -> Iterator[str]:
    """Yields the API's URL."""
    url = f"http://127.0.0.1:{port}/api"
    settings = {**QUIET, "PREFECT_HOME": str(folder / "prefect"), "PREFECT_API_URL": url}
    serve = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port)]

    def ready() -> bool:
        return not wait or answers(f"{url}/health")

    with running(serve, folder / "prefect.log", {**settings, **(env or {})}, ready):
        yield url


@contextmanager
def prefect_worker(folder: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Starting a worker also makes its pool, without the download that `work-pool create` does."""
    start = [*PREFECT, "worker", "start", "--pool", "quorabust", "--type", "process"]
    log = folder / "worker.log"
    log.write_text("")
    with running(
        [*start, "--install-policy", "never"], log, env, lambda: "started!" in log.read_text()
    ):
        yield
