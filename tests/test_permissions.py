"""Who may do what, on PostgreSQL and MinIO, with the logins and keys that the stacks make."""

import os
import subprocess
import uuid
from collections import defaultdict
from contextlib import chdir
from datetime import timedelta
from functools import cache

import polars as pl
import psycopg
import pytest

import quorabust
from quorabust.core.errors import QuorabustError
from quorabust.core.settings import load_settings
from quorabust.registry import workspace
from quorabust.store import open_store
from quorabust.store.decision_log import DecisionLog
from quorabust.store.s3 import S3Store

import provision
from helpers import ROOT, cli, log_decision, pairs, release, save

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("permissions")]
PASSWORD = "p@ss/word"
PASSWORDS = dict.fromkeys([*provision.LOGINS, "prefect"], PASSWORD)
STORES = defaultdict(lambda: cache(open_store))


class Team:
    def __init__(self, server, root, patch, database):
        self.server, self.root, self.patch, self.database = server, root, patch, database

    def url(self, login):
        if login == "admin":
            return f"{self.server.rpartition('/')[0]}/{self.database}"
        return provision.login_url(self.server, login, PASSWORD, self.database)

    def log_in(self, login):
        key = {"AWS_ACCESS_KEY_ID": login, "AWS_SECRET_ACCESS_KEY": PASSWORD}
        environment = self.root | (key if login in provision.LOGINS else {})
        for name, value in environment.items():
            self.patch.setenv(name, value)
        self.patch.setenv("QUORABUST_REGISTRY_URL", self.url(login))
        self.patch.setenv("QUORABUST_DECISION_LOG_URL", self.url(login))
        self.patch.setenv("QUORABUST_STORE_URL", "s3://quorabust/store")
        self.patch.setattr(workspace, "_store", STORES[login])  # which keeps its first key

    def sql(self, login, *statements):
        with psycopg.connect(self.url(login)) as db:
            for statement in statements:
                db.execute(statement)

    def start_over(self):
        with psycopg.connect(self.server, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE IF EXISTS {self.database} WITH (FORCE)")
            self.database = f"test_{uuid.uuid4().hex}"
            admin.execute(f"CREATE DATABASE {self.database} TEMPLATE team")
        self.log_in("admin")


@pytest.fixture(scope="module")
def template(postgres_server, minio_server, tmp_path_factory):
    """Version 1 has been live, 2 is, and 3 awaits approval. The model `held` has a delivery."""
    provision.provision_database(postgres_server, PASSWORDS, "team")
    provision.provision_keys(minio_server, PASSWORDS)
    with pytest.MonkeyPatch.context() as patch, chdir(tmp_path_factory.mktemp("team")):
        team = Team(postgres_server, minio_server, patch, "team")
        save(pairs())
        for version, name in ((1, "held"), (1, "default"), (2, "default"), (3, "default")):
            patch.setenv("QUORABUST_NAME", name)
            team.log_in("worker")
            if version == 1:
                cli("run", "pairs.csv")
            else:
                cli("recalibrate", "--objective", {2: "mcc", 3: "accuracy"}[version])
            if version < 3:
                team.log_in("approver")
                release(version)
        team.log_in("worker")
        unlike = pairs(500, topic="cooking").with_columns(is_duplicate=1 - pl.col("is_duplicate"))
        cli("run", save(pl.concat([pairs(), unlike])), "--name", "held", status=3)
        team.log_in("admin")
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname='team'")
        admin.execute(f"CREATE ROLE second LOGIN PASSWORD '{PASSWORD}' IN ROLE quorabust_approver")


@pytest.fixture
def team(template, postgres_server, minio_server, monkeypatch):
    save(pairs())
    (team := Team(postgres_server, minio_server, monkeypatch, "nothing")).start_over()
    return team


def command(*words):
    def attempt():
        if (result := cli(*words, status=None)).status:
            raise QuorabustError(result["error"])

    return attempt


def read_and_score():
    assert cli("verify")["ok"] and cli("predict", "pairs.csv", "--out", "out.csv")["rows"] == 4000
    subprocess.run(["pg_dump", "--file=dump", os.environ["QUORABUST_REGISTRY_URL"]], check=True)


def keep_the_log():
    log = DecisionLog(load_settings())
    request_id = log_decision(log, {"question1": "a"})
    log.flush()
    assert log.problem is None and log.find(request_id) and log.recent_traffic()


def write_to(key):
    def attempt():
        bucket, name = S3Store("s3://quorabust"), f"{key}/{uuid.uuid4().hex}"
        bucket.write(name, b"x")
        assert bucket.size(name) == 1

    return attempt


def leave_garbage():
    workspace.Workspace(load_settings()).store.put(b"left by a killed run")


def collect_garbage():
    assert quorabust.Model().gc(older_than=timedelta(0)).objects


# What an administrator does first, if anything, and then what is tried.
ACTIONS = {
    "Read, score and back up": (None, read_and_score),
    "Keep the decision log": (None, keep_the_log),
    "Run a flow": (None, command("evaluate", 3)),
    "Promote what is approved": (command("approve", 3), command("promote", 3)),
    "Promote what is not approved": (None, command("promote", 3)),
    "Approve": (None, command("approve", 3, "--by", "anyone")),
    "Reject": (None, command("reject", 3, "--reason", "no")),
    "Roll back": (None, command("rollback")),
    "Withdraw": (None, command("withdraw", "--reason", "no")),
    "Change the label policy": (None, command("label-policy", "set", "strict")),
    "Decide on a delivery": (None, command("delivery", "use", 1, "current", "--name", "held")),
    "Tighten the approval rule": (None, command("approval-rule", "set", "--required", 2)),
    "Relax the approval rule": (None, command("approval-rule", "set", "--required", 0)),
    "Write to the store": (None, write_to("store/scratch")),
    "Collect garbage": (leave_garbage, collect_garbage),
    "Write under `scores/`": (None, write_to("scores")),
    "Write elsewhere in the bucket": (None, write_to("labels")),
}


def documented_table():
    text = (ROOT / "docs/permissions.md").read_text()
    lines = text[text.index("| Action |") :].partition("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    logins = [cell.strip("`") for cell in header[1:]]
    return {action: dict(zip(logins, map(bool, cells), strict=True)) for action, *cells in rows}


@pytest.mark.parametrize("action", sorted({*documented_table(), *ACTIONS}))
def test_each_login_may_do_just_what_the_table_says(team, action):
    prepare, attempt = ACTIONS[action]
    for login, may in documented_table()[action].items():
        if prepare:
            prepare()
        before = cli("history").json
        team.log_in(login)
        if may:
            attempt()
        else:
            with pytest.raises(QuorabustError, match=r"permission denied|AccessDenied|0 of the 1"):
                attempt()
            assert cli("history").json == before
        team.log_in("admin")
        if may and (action == "Decide on a delivery" or cli("history").json != before):
            team.start_over()


def promotion(version, action="promote", **columns):
    """A row that would be sound, if the version had its approvals."""
    number = f"(SELECT id FROM versions WHERE model = 'default' AND number = {version})"
    row = {
        "model": "'default'",
        "action": f"'{action}'",
        "version_id": number,
        "previous_id": "(SELECT version_id FROM promotions ORDER BY id DESC LIMIT 1)",
        "evaluation_id": f"(SELECT max(id) FROM evaluations WHERE version_id = {number})",
        "actor": "'someone else'",
        "os_user": "'root'",
        "db_login": "'approver'",
        "at": "now()",
        **columns,
    }
    return f"INSERT INTO promotions ({', '.join(row)}) SELECT {', '.join(row.values())}"


def copy_of_newest(table, **changes):
    from quorabust.registry import schema

    names = [c.name for c in schema.Record.metadata.tables[table].c if c.name != "id"]
    values = ", ".join(changes.get(name, f'"{name}"') for name in names)
    newest = f"(SELECT max(id) FROM {table})"
    quoted = ", ".join(f'"{name}"' for name in names)
    return f"INSERT INTO {table} ({quoted}) SELECT {values} FROM {table} WHERE id = {newest}"


def test_no_sql_lets_the_worker_skip_approval(team):
    third = "(SELECT id FROM versions WHERE model = 'default' AND number = 3)"
    first_evaluation = "(SELECT min(evaluation_id) FROM promotions WHERE model = 'default')"
    shadow = "CREATE TEMP TABLE approval_rules AS SELECT * FROM public.approval_rules"
    no_approvals = copy_of_newest("evaluations", required_approvals="0", version_id=third)
    for *statements, why in (
        (promotion(3), "0 of the 1 approvals"),
        (no_approvals, promotion(3), "0 of the 1 approvals"),
        (
            shadow,
            "INSERT INTO approval_rules (id, model, required) VALUES (9, 'default', 0)",
            *(no_approvals, promotion(3), "0 of the 1 approvals"),
        ),
        (promotion(3, evaluation_id=first_evaluation), "latest evaluation"),
        (promotion(1), "lapsed"),
        (promotion(3, "rollback"), "only an approver"),
        (promotion(3, "anything"), "only an approver"),
        (promotion(3, id="1000"), "leave ids|not yet defined"),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", promotion(3), "READ COMMITTED"),
        (copy_of_newest("approvals"), "permission denied"),
        ("UPDATE evaluations SET required_approvals = 0", "permission denied"),
        ("ALTER TABLE promotions DISABLE TRIGGER ALL", "must be owner"),
        ("SET session_replication_role = replica", "permission denied"),
    ):
        with pytest.raises(psycopg.Error, match=why):
            team.sql("worker", *statements)
    with pytest.raises(psycopg.Error, match="has been live"):
        team.sql("approver", promotion(3, "rollback"))
    cli("approve", 3)
    team.sql("worker", promotion(3))
    last = cli("history")["events"][-1]
    assert (last["version"], last["by"], last["db_login"]) == (3, "someone else", "worker")


def test_a_setting_adds_to_the_rule_and_only_an_approver_lowers_it(team, monkeypatch):
    team.log_in("worker")
    monkeypatch.setenv("QUORABUST_APPROVALS__REQUIRED", "0")
    assert cli("evaluate", 3)["state"] == "awaiting_approval"
    assert "0 of the 1" in cli("promote", 3, "--by", "approver", status=3)["error"]
    monkeypatch.setenv("QUORABUST_APPROVALS__REQUIRED", "2")
    cli("evaluate", 3)
    monkeypatch.delenv("QUORABUST_APPROVALS__REQUIRED")
    assert cli("status")["approval_rule"]["required"] == 2
    team.log_in("approver")
    cli("approval-rule", "set", "--required", 0)
    team.log_in("worker")
    assert cli("evaluate", 3)["state"] == "live"


def test_approvals_are_counted_by_login(team):
    cli("approval-rule", "set", "--required", 2)
    team.log_in("approver")
    cli("approve", 3, "--by", "a")
    assert "another login" in cli("approve", 3, "--by", "b", status=3)["error"]
    team.sql("approver", copy_of_newest("approvals", actor="'b'", db_login="'second'"))
    assert "1 of the 2" in cli("promote", 3, status=3)["error"]
    with pytest.raises(psycopg.Error, match="1 of the 2"):
        team.sql("worker", promotion(3))
    team.log_in("second")
    cli("approve", 3, "--by", "b")
    assert cli("promote", 3)["live"] == 3


def test_provisioning_again_undoes_no_revoke(team, postgres_server):
    cli("approve", 3)
    team.sql("admin", "REVOKE INSERT ON promotions FROM quorabust_trainer")
    provision.provision_database(postgres_server, PASSWORDS, team.database)
    team.log_in("worker")
    assert "permission denied" in cli("promote", 3, status=1)["error"]
    team.log_in("approver")
    assert cli("promote", 3)["live"] == 3
