"""What the benchmarks share: fresh workspaces, timed commands and a real Prefect server."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

import polars as pl
from typer.testing import CliRunner

from quorabust import tasks  # noqa: F401 (it turns Prefect's usage reporting off)
from quorabust.cli.main import build_app

BIN = Path(sys.executable).parent
SEEDS = range(5)


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_megabytes: float
    status: int
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def _peak_megabytes(pid: int) -> float:
    """From Linux's own high-water mark. `getrusage` would count this process's memory too."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0


def timed(*command: object, expect: tuple[int, ...] = (0,)) -> Finished:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=out, stderr=err)
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, _peak_megabytes(process.pid))
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode not in expect:
            raise SystemExit(f"{command} exited {process.returncode}:\n{err.read()}")
        return Finished(seconds, peak, process.returncode, out.read())


def quorabust(*words: object, expect: tuple[int, ...] = (0,)) -> Finished:
    return timed(BIN / "quorabust", *words, "--json", expect=expect)


def typed(*words: object) -> Any:
    """A command's JSON, from this process: hundreds of them would take minutes to import."""
    result = CliRunner().invoke(_app(), [*map(str, words), "--json"], catch_exceptions=False)
    if result.exit_code not in (0, 3):
        raise SystemExit(f"{words} exited {result.exit_code}:\n{result.output}")
    return json.loads(result.stdout)


_app = cache(build_app)


@contextmanager
def environment(**values: object) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update({name: str(value) for name, value in values.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def workspace(**settings: object) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, environment(QUORABUST_HOME=folder, **settings):
        yield Path(folder)


@contextmanager
def copy_of(home: Path) -> Iterator[Path]:
    with workspace() as copy:
        yield shutil.copytree(home, copy, dirs_exist_ok=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def service(command: list[object], ready_url: str) -> Iterator[None]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([str(word) for word in command], **quiet) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urllib.request.urlopen(ready_url, timeout=5):
                    break
                time.sleep(0.2)
            else:
                raise SystemExit(f"{command} didn't start.")
            yield
        finally:
            process.terminate()


@contextmanager
def prefect_home() -> Iterator[None]:
    """Prefect's own files in a new folder, and none of the caller's settings."""
    for name in [name for name in os.environ if name.startswith(("QUORABUST_", "PREFECT_API_"))]:
        del os.environ[name]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        environment(PREFECT_HOME=folder, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL"),
    ):
        yield


@contextmanager
def prefect_server() -> Iterator[None]:
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    start = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    with prefect_home(), service(start, f"{url}/health"), environment(PREFECT_API_URL=url):
        time.sleep(3)  # its background services are still starting
        yield
        if logs := sys.modules.get("prefect.logging.handlers"):
            logs.APILogWorker.drain_all()


def show(what: str, figure: str) -> None:
    print(f"{what:<66} {figure}", flush=True)


def spread(values: list[float]) -> str:
    return f"{mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def show_all(figures: dict[str, list[Any]]) -> None:
    """Numbers as a mean and range; anything else by how often it came up."""
    for what, values in figures.items():
        show(what, spread(values) if isinstance(values[0], float) else str(dict(Counter(values))))


def clock(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def saved(rows: pl.DataFrame, path: Path) -> Path:
    rows.write_csv(path)
    return path


def show_holdouts(title: str, runs: list[dict[str, Any]], *metrics: str) -> None:
    for metric in metrics:
        show(f"{title}, {metric}", spread([run["holdout"][metric] for run in runs]))
    gates = [gate for run in runs for gate in run["gates"] if not gate["passed"]]
    show(
        f"{title}, gates not passed",
        ", ".join(f"{g['gate']} {g['verdict']}" for g in gates) or "none",
    )


def run_scenarios(*scenarios: Callable[[Path], None]) -> None:
    """The first argument is the data's folder. Any others pick scenarios by name."""
    by_name = {each.__name__: each for each in scenarios}
    with prefect_server():
        for name in sys.argv[2:] or by_name:
            by_name[name](Path(sys.argv[1]))
