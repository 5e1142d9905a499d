"""Services that go away, disks that fill, and secrets that must not show."""

import errno
import json
import os
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

import provision
import services
from helpers import cli, pairs, release, save, write

RETRAIN = ("run", "pairs.csv", "--candidate", "lexical", "--seed", 1)
SECRET = "hunter2-s3cret"


@contextmanager
def webhook(status=200):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://bot:{SECRET}@127.0.0.1:{server.server_port}/hook/{SECRET}", received
        server.shutdown()


def test_the_webhook_hears_of_what_needs_a_person(live, monkeypatch):
    with webhook() as (url, received):
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", url)
        cli("run", "pairs.csv")
        cli(*RETRAIN)
        cli("run", "pairs.csv", "--candidate", "control", status=3)
        cli("label-policy", "set", "strict")
        cli("recalibrate", status=3)
    assert [(m["state"], m["version"]) for m in received] == [
        *[("awaiting_approval", 2), ("refused", 3), ("needs_labels", None)]
    ]
    assert "quorabust approve 2" in received[0]["text"]


def everything_prefect_has():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all()
    EventsWorker.drain_all()
    api = httpx.Client(base_url=os.environ["PREFECT_API_URL"])
    orders = {
        "flow_runs": "START_TIME_DESC",
        "task_runs": "EXPECTED_START_TIME_DESC",
        "logs": "TIMESTAMP_DESC",
    }
    return "".join(
        api.post(f"/{kind}/filter", json={"sort": order}).raise_for_status().text
        for kind, order in {**orders, "artifacts": "CREATED_DESC"}.items()
    )


def test_no_password_shows_anywhere(live, monkeypatch, no_waiting):
    closed = f"127.0.0.1:{services.free_port()}"
    write(
        "quorabust.toml",
        f'[sql.main]\nurl = "postgresql://me:{SECRET}@{closed}/db"\nquery = "SELECT 1"\n',
    )
    with webhook(status=500) as (url, received):
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", url)
        results = [cli(*RETRAIN)]
    assert received and "not delivered" in results[0].stderr
    results += [
        cli("run", "sql:main", status=1),
        cli("run", f"postgresql://me:{SECRET}@{closed}/db", status=1),
        cli("run", f"s3://me:{SECRET}@bucket/key", status=1),
        cli("show", 2),
        cli("status"),
    ]
    for url in (
        f"postgresql://me:{SECRET}@{closed}/db",
        f"postgresql://me:p@{SECRET}@{closed}/db",
        f"postgresql://me@{closed}/db?password={SECRET}",
        f"postgresql://me:{SECRET}/db",
        f"me:{SECRET}@{closed}",
    ):
        monkeypatch.setenv("QUORABUST_REGISTRY_URL", url)
        results += [cli("status", status=1), cli("run", "pairs.csv", status=1)]
    stored = b"".join(p.read_bytes() for p in Path(".quorabust").rglob("*") if p.is_file())
    assert SECRET.encode() not in stored
    assert SECRET not in "".join(r.stdout + r.stderr for r in results)
    in_prefect = everything_prefect_has()
    assert "sql:main" in in_prefect and SECRET not in in_prefect


def test_bad_input_is_not_retried(monkeypatch, no_waiting):
    from quorabust.pipeline import ingesting

    calls, take = [], ingesting.take_snapshot
    monkeypatch.setattr(ingesting, "take_snapshot", lambda *a: calls.append(1) or take(*a))
    cli("run", write("a.csv", pairs(100).write_csv() + "short\n"), status=1)
    assert len(calls) == 1


def test_a_full_disk_gives_one_clear_error_and_leaves_the_live_version(live, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left on device" in cli(*RETRAIN, status=1)["error"]
        cli("predict", "pairs.csv", "--out", "out.csv", status=1)
    assert not [*Path().rglob("*.partial"), *Path().glob("out.csv")]
    assert cli("status")["live"] == 1 and cli("verify")["ok"]
    assert cli(*RETRAIN)["version"] == 2


def test_a_home_that_cannot_be_made_gives_one_clear_error():
    write("file", "")
    assert (
        "Not a directory" in cli("run", save(pairs(50)), "--home", "file/home", status=1)["error"]
    )


def test_a_workers_temporary_folder_is_never_used_as_home(monkeypatch):
    import tempfile

    with tempfile.TemporaryDirectory(suffix="prefect") as scratch:
        monkeypatch.chdir(scratch)
        assert "working_dir" in cli("run", save(pairs(50)), status=1)["error"]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["postgres", "minio"])
@pytest.mark.parametrize("returns", [True, False])
def test_a_service_that_stops_mid_run(prefect, stack_folder, monkeypatch, request, victim, returns):
    from quorabust.flows import retrain

    ports = {name: services.free_port() for name in ("postgres", "minio")}
    with ExitStack() as postgres, ExitStack() as minio:
        stacks = {"postgres": postgres, "minio": minio}

        def start(name):
            return stacks[name].enter_context(
                getattr(services, name)(stack_folder, ports[name], SECRET)
            )

        monkeypatch.setenv("QUORABUST_REGISTRY_URL", start("postgres"))
        for name, value in (s3 := start("minio")).items():
            monkeypatch.setenv(name, value)
        provision.provision_bucket(s3)
        monkeypatch.setenv("QUORABUST_STORE_URL", f"s3://quorabust/{ports['minio']}")
        cli("run", save(pairs()))
        release(1)

        calibrate, restart = retrain.calibrate, threading.Timer(2.5, start, [victim])

        def stop_first(*arguments):
            stacks[victim].close()
            if returns:
                restart.start()
            return calibrate(*arguments)

        if not returns:
            request.getfixturevalue("no_waiting")
        monkeypatch.setattr(retrain, "calibrate", stop_first)
        result = cli(*RETRAIN, status=0 if returns else 1)
        if returns:
            restart.join()
            assert result["version"] == 2
        else:
            assert "\n" not in result["error"] and SECRET not in result.stderr
            start(victim)
        assert cli("status")["live"] == 1 and cli("verify")["ok"]
