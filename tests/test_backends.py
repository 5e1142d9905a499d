"""One suite for SQLite with a folder, and for PostgreSQL with S3."""

import hashlib
import json
import subprocess
import sys

import polars as pl
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from quorabust.core.errors import IntegrityError, QuorabustError, Unavailable
from quorabust.core.settings import load_settings
from quorabust.registry import schema
from quorabust.registry.database import Registry
from quorabust.registry.workspace import Workspace

from helpers import cli, pairs, release, save


def workspace():
    return Workspace(load_settings())


def test_the_store_returns_only_what_matches_its_name(backend):
    store = workspace().store
    digest = store.put(b"some bytes")
    assert digest == hashlib.sha256(b"some bytes").hexdigest() == store.put(b"some bytes")
    assert store.get(digest) == b"some bytes"
    assert [(item.key[-64:], item.size) for item in store.objects("sha256/")] == [(digest, 10)]
    store.write(store.key_of(digest), b"some bytez")
    with pytest.raises(IntegrityError, match="doesn't match"):
        store.get(digest)
    store.delete(store.key_of(digest))
    with pytest.raises(IntegrityError, match="is missing"):
        store.get(digest)


def test_the_migrations_build_exactly_the_schema(backend):
    with workspace().registry.reading() as db:
        context = MigrationContext.configure(
            db.connection(), opts={"version_table": "quorabust_revision"}
        )
        assert compare_metadata(context, schema.Record.metadata) == []


def test_a_registry_from_a_newer_release_is_left_alone(backend):
    with workspace().registry.writing() as db:
        db.execute(sa.text("UPDATE quorabust_revision SET version_num = '9999'"))
    with pytest.raises(QuorabustError, match="newer Quorabust"):
        Registry(workspace().registry.engine.url.render_as_string(hide_password=False)).migrate()


def test_a_row_cannot_name_what_is_not_there(backend):
    with pytest.raises(Unavailable), workspace().writing("0" * 64):
        pass
    with pytest.raises(QuorabustError, match=r"(?i)foreign key"), workspace().writing() as model:
        model.db.add(schema.Snapshot(digest="1" * 64, artifact="0" * 64, rows=1))


def test_a_whole_life_is_recorded_and_cannot_be_rewritten(backend):
    cli("run", save(pairs()))
    release(1)
    few_labels = pairs(1000, topic="cooking").with_columns(
        pl.when(pl.int_range(pl.len()) < 100).then(1 - pl.col("is_duplicate")).alias("is_duplicate")
    )
    assert cli("check", save(few_labels, "t.csv"), status=3)["outcome"] == "needs_labels"
    assert cli("status")["stale"] == ["query_mix", "evidence"]
    cli("delivery", "use", 1, "none")
    assert cli("predict", "pairs.csv", "--out", "out.csv")["rows"] == 4000
    assert cli("verify")["ok"] and cli("status")["stale"] == ["query_mix"]
    assert cli("show", 1)["approvals"][0]["db_login"] == (
        "postgres" if "postgres" in backend else None
    )
    assert [event["action"] for event in cli("history")["events"]][-6:] == [
        *("approve", "promote", "query-mix", "evidence", "check", "delivery")
    ]
    cli("approval-rule", "set", "--required", 1)
    with workspace().writing() as model:  # SQLite guards rows, so every table needs one
        model.db.add(schema.Schedule(model="default", flow="retrain", hours=24))
        model.db.add(schema.AlertReceipt(model="default", webhook="0" * 64, alert_id=0))
    for table in set(schema.Record.metadata.sorted_tables) - {schema.Lease.__table__}:
        column = table.columns[0]
        for statement in (table.delete(), table.update().values({column: column})):
            with (
                pytest.raises(QuorabustError, match="append-only"),
                workspace().registry.writing() as db,
            ):
                db.execute(statement)


def test_gc_removes_only_what_nothing_names(backend, monkeypatch):
    cli("run", save(pairs()))
    store = workspace().store
    orphan = store.key_of(store.put(b"left by a killed run"))
    assert cli("gc")["objects"] == 0
    assert cli("gc", "--older-than", 0, "--dry-run")["objects"] == 1 and store.size(orphan)
    assert cli("gc", "--older-than", 0)["objects"] == 1 and store.size(orphan) is None
    assert cli("verify")["ok"]
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", "sqlite:///wrong.db")
    cli("migrate")
    assert "alone" in cli("gc", "--older-than", 0, status=3).stderr


def test_a_run_survives_gc_taking_an_artifact_before_it_is_named(no_waiting, monkeypatch):
    from datetime import timedelta

    from quorabust.pipeline import freezing
    from quorabust.upkeep.collect import collect_garbage

    put_table, taken = freezing.put_table, []

    def put_then_collect(store, table):
        digest = put_table(store, table)
        if not taken:
            taken.extend(collect_garbage(workspace(), timedelta(0), dry_run=False))
        return digest

    monkeypatch.setattr(freezing, "put_table", put_then_collect)
    assert cli("run", save(pairs()))["state"] == "awaiting_approval"
    assert taken and cli("verify")["ok"]


def at_once(commands):
    launch = [sys.executable, "-m", "quorabust"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([*launch, *map(str, words), "--json"], **pipes) for words in commands
    ]
    return [(json.loads(process.communicate()[0]), process.returncode) for process in processes]


@pytest.mark.parametrize(
    "count", [pytest.param(3, marks=pytest.mark.slow), pytest.param(16, marks=pytest.mark.soak)]
)
def test_of_promotions_at_once_one_wins_and_the_rest_are_told_why(backend, monkeypatch, count):
    cli("run", save(pairs()))
    for cost in range(2, count + 1):
        monkeypatch.setenv(
            "QUORABUST_DECISION", json.dumps({"objective": "fbeta", "beta": cost / 4})
        )
        cli("recalibrate", "--version", 1)
    for version in range(1, count + 1):
        cli("evaluate", version)  # or the newest would supersede it
        cli("approve", version)
    results = at_once(["promote", version] for version in range(1, count + 1))
    (winner,) = [reply["live"] for reply, status in results if status == 0]
    losers = [reply["error"] for reply, status in results if status == 3]
    assert len(losers) == count - 1 and all(
        f"version {winner} is live now" in why for why in losers
    )
    assert [v["version"] for v in cli("list")["versions"] if v["state"] == "live"] == [winner]


@pytest.mark.slow
def test_runs_at_once_make_no_duplicate_version_and_no_role_conflict(backend):
    from helpers import exported_roles, questions

    save(pairs())
    save(pl.concat([pairs(), pairs(1000, seed=1)]), "more.csv")
    twins = at_once([["run", "pairs.csv"]] * 2)
    assert sorted(reply["state"] for reply, _ in twins) == ["awaiting_approval", "no_change"]
    others = at_once(
        ["run", name, "--seed", seed, "--candidate", "lexical"]
        for seed, name in ((1, "more.csv"), (2, "pairs.csv"))
    )
    assert sorted(reply["version"] for reply, _ in others) == [2, 3]
    roles = [exported_roles(version) for version in (1, 2, 3)]
    trained = set().union(*(questions(each.pop("train")) for each in roles))
    assert not any(trained & questions(rows) for each in roles for rows in each.values())
