"""Plain helpers that several test files share."""

import io
import json
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import polars as pl
import pytest
from typer.main import get_command

import quorabust
from quorabust.cli.main import build_app
from quorabust.core.settings import load_settings
from quorabust.data.sources import open_sources
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.snapshot import take_snapshot
from quorabust.kinds.lookup import get_kind
from quorabust.kinds.pairs.synthetic import generate_pairs

import services

ROOT = Path(__file__).parent.parent
PAIRS = get_kind("pairs")
PAIR = ["question1", "question2"]
ROLES = ["train", "tuning", "calibration", "final_holdout"]
APP = build_app()
# Typer's own test runner builds every command anew for each call.
built = cache(get_command)


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    def __getitem__(self, key):
        return self.json[key]


def cli(*words, status=0, text=False, stdin=None, app=APP):
    """Run a command in this process, and check how it exits."""
    arguments = [str(word) for word in words] + ([] if text else ["--json"])
    out, err = io.StringIO(), io.StringIO()
    piped = io.TextIOWrapper(io.BytesIO((stdin or "").encode()))
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch.object(sys, "stdin", piped),
        pytest.raises(SystemExit) as ended,
    ):
        built(app).main(arguments, "quorabust")
    assert status is None or ended.value.code == status, out.getvalue() + err.getvalue()
    return Result(ended.value.code, out.getvalue(), err.getvalue())


def release(version):
    cli("approve", version)
    cli("promote", version)


@cache
def pairs(rows=4000, seed=0, topic="software", graded=False):
    return generate_pairs(rows, seed, topic).drop("is_duplicate" if graded else "grade")


@cache
def rare_duplicates(rows=2000, seed=1):
    """Reads as `pairs` does, with an eighth of its duplicates."""
    many = pairs(2 * rows, seed)
    return many.filter((pl.col("is_duplicate") == 0) | (pl.int_range(pl.len()) % 8 == 0))[:rows]


def traffic(rows, label="is_duplicate"):
    return save(rows.drop(label), "traffic.csv")


def sheet():
    Path("sheet.csv").unlink(missing_ok=True)
    cli("to-label", "--out", "sheet.csv")
    return pl.read_csv("sheet.csv")


def filled(rows, truth, on=PAIR, label="is_duplicate"):
    known = truth.select(*on, label)
    return rows.drop(label).join(known, on=on, how="left", maintain_order="left")


def true_ece(rows, version=None):
    probs = np.array(quorabust.load(version=version).predict(*rows.select(PAIR)).probs)
    gaps = np.bincount((probs * 10).astype(int), probs - rows["is_duplicate"].to_numpy())
    return np.abs(gaps).sum() / len(rows)


def save(rows, name="pairs.csv"):
    rows.write_csv(name)
    return name


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def snapshot(*names, **options):
    settings = load_settings(input=options)
    with open_sources(list(map(str, names)), settings) as sources:
        return take_snapshot(sources, PAIRS, settings.input)


def audited(*names):
    return audit_snapshot(snapshot(*names), PAIRS)


def questions(rows):
    return {*rows["question1"], *rows["question2"]}


def exported_roles(version):
    folder = Path(f"roles-{version}-{len(list(Path().glob('roles-*')))}")
    cli("export", version, "--roles", folder)
    return {role: pl.read_csv(folder / f"{role}.csv") for role in ROLES}


def sql(statement, *parameters):
    with closing(sqlite3.connect(".quorabust/registry.db")) as db, db:
        return db.execute(statement, parameters).fetchall()


def artifact_path(digest):
    return Path(".quorabust/store/sha256") / digest[:2] / digest


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@contextmanager
def serving(*words, **environment):
    url = f"http://127.0.0.1:{(port := services.free_port())}"
    command = [sys.executable, "-m", "quorabust", "serve", "--port", str(port), *words]
    with (
        services.running(
            command, Path("serve.log"), environment, lambda: services.answers(f"{url}/health")
        ),
        httpx.Client(base_url=url, timeout=30) as client,
    ):
        yield client


def wait_for(client, **expected):
    services.wait_until(
        lambda: client.get("/ready").json().items() >= expected.items(), str(expected), 15
    )


_SLEEPING_RUN = """
from quorabust.core.settings import load_settings
from quorabust.pipeline.run import finish, start
from quorabust.registry.leases import Lease, runs_of
from quorabust.registry.workspace import Workspace
from quorabust.results.outcome import Outcome

settings = load_settings()
lease = Lease(Workspace(settings).registry, runs_of("default"), settings.monitoring.lease_seconds)
lease.acquire()
with lease.kept():
    run = start("retrain", settings, None, lease=lease)
    input("begun\\n")
    finish(run, Outcome(state="no_change", message="Woke up."))
"""


@contextmanager
def sleeping_run():
    """Another process that has begun a run, and ends it when it is sent a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", _SLEEPING_RUN], **pipes) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def log_decision(log, inputs, probs=(0.5,)):
    """Queue one request, with a sample of its traffic, and return its id."""
    answer = SimpleNamespace(
        request_id=uuid.uuid4().hex,
        version=1,
        version_hash="0" * 64,
        stale=False,
        probs=list(probs),
        is_duplicate=[True],
        decision_threshold=0.5,
        decision_threshold_source="artifact",
    )
    log.record(answer, "is_duplicate", [inputs])
    return answer.request_id


def failed_gates(result):
    return {gate["gate"] for gate in result["gates"] if gate["verdict"] == "fail"}


def open_gates(result):
    return {gate["gate"] for gate in result["gates"] if gate["verdict"] == "inconclusive"}


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not beside this checkout")
    return path


def word_vectors(folder="words", seed=0):
    """An encoder folder with a random vector for each token, for tests not about meaning."""
    import onnx
    import tokenizers

    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(pairs()["question1"], 300, show_progress=False)
    graph = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        words (int64[b, t] input_ids) => (float[b, t, 32] states)
        { states = Gather(table, input_ids) }
    """)
    table = np.random.default_rng(seed).normal(size=(300, 32)).astype(np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    Path(folder).mkdir(exist_ok=True)
    onnx.save(graph, f"{folder}/model.onnx")
    if not Path(folder, "tokenizer.json").exists():
        tokenizer.save(f"{folder}/tokenizer.json")
    return folder
