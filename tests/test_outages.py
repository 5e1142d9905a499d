"""Services that freeze, stumble or die: nothing hangs, and nothing is lost unnoticed."""

import json
import os
import socket
import subprocess
import sys
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import sqlalchemy as sa
from stand_ins import in_background, relay, webhook

from quorabust.core.errors import Unavailable
from quorabust.core.settings import load_settings
from quorabust.store import database
from quorabust.store.decision_log import DecisionLog
from quorabust.store.s3 import S3Store

import services
import stack
from helpers import cli, log_decision, pairs, release, save, serving, wait_for, word_vectors


def through(url, port):
    return sa.make_url(url).set(port=port).render_as_string(hide_password=False)


def test_a_call_to_a_frozen_database_ends(new_database, monkeypatch):
    monkeypatch.setattr(database, "READ_SECONDS", 0.3)
    monkeypatch.setattr(database, "WRITE_SECONDS", 0.3)
    url = new_database()
    with relay(sa.make_url(url).port) as link:
        frozen = database.Database(through(url, link.port))
        for is_write in (False, True):
            with pytest.raises(Unavailable, match="no answer"), frozen.transaction(is_write):
                link.flowing.clear()  # so the commit hangs
            link.flowing.set()
        with frozen.transaction(write=True) as connection:
            assert connection.scalar(sa.text("SELECT 1")) == 1


@pytest.mark.slow
def test_a_server_whose_database_freezes_says_so_and_catches_up(new_database, monkeypatch):
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", url := new_database())
    for version in (1, 2):
        cli("run", save(pairs()), "--candidate", "lexical", "--seed", version)
        release(version)

    with (
        relay(sa.make_url(url).port) as link,
        serving(QUORABUST_REGISTRY_URL=through(url, link.port)) as client,
    ):
        wait_for(client, status="ready", version=2)
        link.flowing.clear()
        cli("rollback")
        wait_for(client, status="degraded", version=2)
        link.flowing.set()
        wait_for(client, status="ready", version=1)


@pytest.mark.slow
def test_a_half_sent_request_does_not_keep_a_server_up(live):
    with serving() as client, socket.create_connection(("127.0.0.1", client.base_url.port)) as slow:
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        client.get("/health")
        (server := services.RUNNING[-1].process).terminate()
        assert server.wait(30) == 0


@pytest.mark.parametrize("on_postgres", [False, True])
def test_no_entry_holds_up_the_decision_log(request, on_postgres):
    url = request.getfixturevalue("new_database")() if on_postgres else None
    log = DecisionLog(load_settings(decision_log_url=url))
    sound = [log_decision(log, {"f": value}) for value in (float("nan"), "a\0b", 1.5)]
    log_decision(log, {"f": 2.5}, probs=[object()])
    sound.append(log_decision(log, {"f": float("inf")}))
    log.flush()
    assert log.problem is None and all(map(log.find, sound))
    kept = log.recent_traffic()
    assert {"f": None} in kept and log.dropped == 1 + 5 - len(kept)


def s3_error(status, code):
    body = f"<Error><Code>{code}</Code><Message>Not now.</Message></Error>"
    head = f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


@pytest.fixture
def shaky_s3(s3, minio_server, monkeypatch):
    with relay(sa.make_url(minio_server["AWS_ENDPOINT_URL"]).port) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that only our own retries can help
        yield link


@pytest.mark.parametrize(
    "fault",
    [s3_error(503, "SlowDown"), s3_error(400, "RequestTimeout"), 900],
    ids=["503", "RequestTimeout", "cut"],
)
def test_transfers_to_and_from_s3_are_tried_again(live, s3, shaky_s3, no_waiting, fault):
    from quorabust.flows.release import batch_score

    S3Store(s3).upload(Path("pairs.csv"), "in.csv")
    left = {b"GET": 6 if fault == 900 else 1, b"PUT": 1}

    def meddle(request):
        if not left.get(verb := request[:3]):
            return None
        left[verb] -= 1
        return 10 if (verb, fault) == (b"PUT", 900) else fault

    shaky_s3.meddle = meddle
    assert batch_score([f"{s3}/in.csv"], f"{s3}/out.csv").rows == 4000
    assert not any(left.values()) and S3Store(s3).read("out.csv").count(b"\n") == 4001


@pytest.mark.parametrize("attempts", [1, 2])
def test_the_users_count_of_s3_attempts_holds(s3, shaky_s3, monkeypatch, attempts):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
    seen = []
    shaky_s3.meddle = lambda request: seen.append(request) or s3_error(503, "SlowDown")
    with pytest.raises(Unavailable):
        S3Store(s3).read("key")
    assert len(seen) == attempts


@pytest.mark.slow
def test_a_command_whose_prefect_is_killed_prints_its_outcome_and_ends():
    save(pairs())
    environment = {**os.environ, "PREFECT_HOME": str(Path("prefect").resolve())}
    del environment["PREFECT_API_URL"]
    command = [sys.executable, "-m", "quorabust", "run", "pairs.csv", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as run:
        try:
            run.stderr.readline()  # its first progress, from within the flow
            (server,) = psutil.Process(run.pid).children()
            server.kill()
            output = run.communicate(timeout=120)[0]
        finally:
            run.kill()
    assert (run.returncode, json.loads(output)["state"]) == (0, "awaiting_approval")
    assert cli("status")["last_run"]["state"] == "awaiting_approval"


def test_the_stack_restarts_a_service_and_then_gives_up_loudly(monkeypatch, capsys):
    monkeypatch.setattr(stack, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(stack, "MOST_RESTARTS", 2)
    brief = ["sh", "-c", "echo up; sleep 0.2; exit 7"]
    with webhook() as hook, services.running(brief, Path("brief.log"), {}) as service:
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", hook.url)
        with pytest.raises(SystemExit, match=r"brief ended with status 7.*whole stack stops"):
            stack.supervise([service])
    assert Path("brief.log").read_text().split() == ["up"] * 3
    assert capsys.readouterr().err.count("Starting it again") == 2
    assert [message["state"] for message in hook.received] == ["stack_stopped"]


FETCH = """
import time
from quorabust.neural.pretrained import fetch
time.sleep = lambda seconds: None  # between the hub client's own retries
print(fetch("team/model").weights)
"""


def test_a_cut_model_download_is_worth_another_try(monkeypatch, folder):
    files = {path.name: path.read_bytes() for path in Path(word_vectors()).iterdir()}
    commit, hub = "a" * 40, SimpleNamespace(is_cutting=True)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = self.path.partition("?")[0]
            listing = [
                {"type": "file", "path": name, "size": len(data), "oid": sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            about = {"id": "team/model", "sha": commit}
            about["siblings"] = [{"rfilename": name} for name in files]
            api = json.dumps(listing if "/tree/" in path else about).encode()
            body = files.get(path.rpartition("/")[2], api)
            self.send_response(200)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", sha1(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            return body[:10] if hub.is_cutting and body is not api else body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with in_background(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) as port:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("HF_HOME", str(folder / "cache"))
        cut = subprocess.run([sys.executable, "-c", FETCH], capture_output=True)
        assert b"Unavailable: Model team/model can't be downloaded" in cut.stderr, cut.stderr
        hub.is_cutting = False
        whole = subprocess.run([sys.executable, "-c", FETCH], capture_output=True, text=True)
    assert Path(whole.stdout.strip()).read_bytes() == files["model.onnx"]
