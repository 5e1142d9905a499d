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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
    folders = [*map(str, debian), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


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


@dataclass
class Service:
    command: Sequence[str]
    log: Path
    env: Mapping[str, str]
    ready: Callable[[], bool] = lambda: True
    user: str | None = None
    cwd: Path | None = None
    process: "subprocess.Popen[bytes]" = field(init=False)

    @property
    def name(self) -> str:
        return self.log.stem

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def start(self) -> None:
        account = pwd.getpwnam(self.user) if self.user else None
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                env={**os.environ, **({"HOME": account.pw_dir} if account else {}), **self.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                user=self.user,
                group=account.pw_gid if account else None,
                extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else None,
                cwd=self.cwd,
                start_new_session=True,
            )
        wait_until(lambda: not self.is_alive or self.ready(), f"{self.name} (see {self.log})")
        if not self.is_alive:
            raise RuntimeError(
                f"{self.name} stopped:\n{self.log.read_text(errors='replace')[-2000:]}"
            )

    def stop(self) -> None:
        # An interrupt is PostgreSQL's fast shutdown. A worker may ignore it, so it is then killed.
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(8)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


# Every service that this process is responsible for, in the order of their starts.
RUNNING: list[Service] = []


@contextmanager
def running(*arguments: Any, **options: Any) -> Iterator[Service]:
    """Takes what `Service` does."""
    service = Service(*arguments, **options)
    try:
        service.start()
        RUNNING.append(service)
        yield service
    finally:
        RUNNING[:] = [each for each in RUNNING if each is not service]
        if hasattr(service, "process"):
            service.stop()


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
    (data := folder / "minio").mkdir(parents=True, exist_ok=True)
    data.chmod(0o700)  # it holds every user's key
    serve = [_program("minio"), "server", str(data), "--address", f"127.0.0.1:{port}"]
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
    # By default it copies its pages into its own package, which may be read-only.
    settings["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(folder / "prefect" / "ui")
    serve = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--port", str(port)]

    def ready() -> bool:
        return not wait or answers(f"{url}/health")

    with running(serve, folder / "prefect.log", {**settings, **(env or {})}, ready):
        yield url


@contextmanager
def prefect_worker(folder: Path, env: Mapping[str, str], user: str | None = None) -> Iterator[None]:
    """Starting a worker also makes its pool, without the download that `work-pool create` does."""
    start = [*PREFECT, "worker", "start", "--pool", "quorabust", "--type", "process"]
    log, starts = folder / "worker.log", 0
    log.write_text("")

    def ready() -> bool:
        nonlocal starts
        before, starts = starts, log.read_bytes().count(b"started!")
        return starts > before

    with running([*start, "--install-policy", "never"], log, env, ready, user):
        yield
