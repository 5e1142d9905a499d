"""`quorabust serve` beside a plain FastAPI route, and `predict` on large files.

    python benchmarks/serving.py DATA_FOLDER

It needs wrk on the PATH. All traffic stays on loopback.
"""

import json
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from quorabust import load

from harness import BIN, free_port, prefect_home, quorabust, service, show, workspace

SECONDS = 8
# Each request takes the next of many bodies, so that no cache of texts could help.
SCRIPT = """
local bodies, k = {}, 0
for line in io.lines(os.getenv("BODIES")) do bodies[#bodies + 1] = line end
function request()
  k = k % #bodies + 1
  return wrk.format("POST", "/predict", {["Content-Type"] = "application/json"}, bodies[k])
end
function done(s, latency)
  local e = s.errors
  print(string.format("\\n[%f, %f, %f, %d]", 1e6 * s.requests / s.duration,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def load_test(port: int, bodies: Path, connections: int, seconds: int = SECONDS) -> list[float]:
    """Requests a second, median and 99th percentile in milliseconds, and errors."""
    (script := bodies.with_suffix(".lua")).write_text(SCRIPT)
    options = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "10", "-s", script]
    command = ["env", f"BODIES={bodies}", "wrk", *options, f"http://127.0.0.1:{port}"]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def write_bodies(rows: pl.DataFrame, size: int, folder: Path) -> Path:
    lines = (json.dumps(part.to_dict(as_series=False)) for part in rows.iter_slices(size))
    (path := folder / f"{size}.jsonl").write_text("\n".join(lines))
    return path


def post(port: int, rows: pl.DataFrame) -> dict[str, list[float]]:
    body, headers = json.dumps(rows.to_dict(as_series=False)), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/predict", body.encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def side_by_side(ports: dict[str, int], rows: pl.DataFrame, home: Path) -> None:
    for size, connections in ((1, 32), (1, 1), (256, 4)):
        bodies = write_bodies(rows, size, home)
        results = {name: load_test(port, bodies, connections) for name, port in ports.items()}
        for name, (rate, median, p99, errors) in results.items():
            show(
                f"{size} pairs a request, {connections} connections, {name}",
                f"{rate * size:,.0f} pairs/s ({rate / results['plain'][0]:.1f}x), "
                f"median {median:.1f} ms, p99 {p99:.1f} ms, {errors} errors",
            )


def promotions(port: int, rows: pl.DataFrame, home: Path) -> None:
    waits = []
    with ThreadPoolExecutor(1) as pool:
        under_load = pool.submit(load_test, port, write_bodies(rows, 1, home), 32, 70)
        for change in range(20):
            version = quorabust("rollback", "--to", 2 - change % 2).json["live"]
            started = time.perf_counter()
            while post(port, rows[:1])["version"] != version:
                time.sleep(0.05)
            waits.append(time.perf_counter() - started)
        overlapped = not under_load.done()
    rate, _, p99, errors = under_load.result()
    show(
        f"20 changes of the live version, {'all' if overlapped else 'NOT ALL'} under load",
        f"{errors} errors at {rate:,.0f} requests/s, p99 {p99:.0f} ms, seen in {max(waits):.1f} s",
    )


def agreement(port: int, rows: pl.DataFrame, home: Path) -> None:
    rows.write_csv(home / "in.csv")
    quorabust("predict", home / "in.csv", "--out", home / "out.parquet")
    paths = [
        pl.read_parquet(home / "out.parquet")["prob"].to_list(),
        load().predict(rows["question2"][::-1], rows["question1"][::-1]).probs[::-1],
        [p for part in rows.iter_slices(7) for p in post(port, part)["probs"]],
    ]
    gap = max(max(values) - min(values) for values in zip(*paths, strict=True))
    show(f"largest gap between predict, Python and HTTP on {len(rows):,} pairs", f"{gap:.1e}")


def large_files(rows: pl.DataFrame, home: Path) -> None:
    for suffix in ("csv", "parquet"):
        for count in (100_000, 1_000_000):
            many, source = rows.sample(count, with_replacement=True, seed=0), home / f"in.{suffix}"
            getattr(many, f"write_{suffix}")(source)
            run = quorabust("predict", source, "--out", home / f"out.{suffix}")
            show(
                f"predict, {count:,} pairs, {suffix}",
                f"{run.seconds:.1f} s, {run.peak_megabytes:.0f} MB",
            )


if __name__ == "__main__":
    path = Path(sys.argv[1]) / "quora.csv"
    everything = pl.read_csv(path).select("question1", "question2")
    with prefect_home(), workspace(QUORABUST_APPROVALS__REQUIRED=0) as folder:
        for seed in (0, 1):
            quorabust("run", path, "--candidate", "lexical", "--seed", seed)
        quorabust("rollback")
        ports = {"plain": free_port(), "quorabust": free_port()}
        plain = [sys.executable, Path(__file__).with_name("plain_server.py"), path, ports["plain"]]
        ours = [BIN / "quorabust", "serve", "--port", ports["quorabust"]]
        with (
            service(plain, f"http://127.0.0.1:{ports['plain']}/openapi.json"),
            service(ours, f"http://127.0.0.1:{ports['quorabust']}/ready"),
        ):
            side_by_side(ports, everything[:25_600], folder)
            agreement(ports["quorabust"], everything[:3000], folder)
            promotions(ports["quorabust"], everything[:5000], folder)
        large_files(everything, folder)
