"""Services that go away, disks that fill, and secrets that must not show."""

import errno
import json
import os
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import polars as pl
import pytest
from stand_ins import SECRET, webhook

import provision
import services
from helpers import artifact_path, cli, damage, pairs, release, save, write

RETRAIN = ("run", "pairs.csv", "--candidate", "lexical", "--seed", 1)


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
    with webhook(status=500) as hook:
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", hook.url)
        results = [cli(*RETRAIN)]
    assert hook.received and "not delivered" in results[0].stderr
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


def test_a_full_disk_gives_one_clear_error_for_parquet_too(live):
    limited = ["prlimit", "--fsize=100000", sys.executable, "-m", "quorabust", "predict"]
    done = subprocess.run(
        [*limited, "pairs.csv", "--out", "out.parquet"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "too large" in done.stderr and "Traceback" not in done.stderr
    assert not [*Path().glob("*out*")]


def test_a_read_only_workspace_can_be_read(live):
    for path in [Path(".quorabust"), *Path(".quorabust").rglob("*")]:
        path.chmod(0o555)
    # Root would write regardless.
    plain = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def typed(*words):
        command = [*plain, sys.executable, "-m", "quorabust", *words, "--json"]
        return json.loads(subprocess.run(command, capture_output=True).stdout)

    assert typed("status")["live"] == 1
    assert "readonly" in typed("withdraw", "--reason", "no")["error"]


@pytest.mark.parametrize("has_new_rows", [False, True])
def test_a_damaged_live_scorer_does_not_block_retraining(live, has_new_rows):
    damage(artifact_path(cli("show", 1)["scorer"]["hash"]))
    assert cli("predict", "pairs.csv", "--out", "out.csv", status=1)["next"] == "quorabust verify"
    if has_new_rows:
        assert cli("run", save(pairs(5000)))["state"] == "awaiting_approval"
        release(2)
    else:
        cli("run", "pairs.csv")
        assert cli("verify")["ok"]
    assert cli("predict", "pairs.csv", "--out", "out.csv")["rows"]


def test_control_characters_are_recorded_and_reach_no_report(new_database, monkeypatch):
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", new_database())
    segments = pl.Series("segment", ["a\0b", "\x1b[31mred"] * 2000)
    rows = pairs().with_columns(segments, pl.col("question1") + " \x1b]0;title\x07")
    rows.write_parquet("rows.parquet")
    cli("run", "rows.parquet")
    cli("approve", 1, "--reason", "\x1b[2J\0")
    cli("promote", 1)
    files = [*cli("report", 1)["files"], *cli("report")["files"]]
    shown = "".join(Path(name).read_text() for name in files) + cli("show", 1, text=True).stdout
    assert "red" in shown and not {*"\0\x07\x1b"} & {*shown}
