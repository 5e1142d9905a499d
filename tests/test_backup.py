"""The backup page, typed as it stands, and garbage collection after a restore."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from conftest import service_folder

from quorabust.registry import workspace

import services
import stack
from helpers import ROOT, cli, pairs, release, save

PAGE = (ROOT / "docs/backup.md").read_text()
RETRAIN = ("run", "pairs.csv", "--candidate", "lexical", "--seed")


def test_a_restored_registry_works_and_collects_no_newer_object(live, monkeypatch):
    before = cli("show", 1).json
    with closing(sqlite3.connect(".quorabust/registry.db")) as db:
        db.execute(re.search(r'sqlite3 .quorabust/registry.db "(.+)"', PAGE)[1])
    cli(*RETRAIN, 1)
    shutil.copytree(".quorabust/store", "store-backup")

    with monkeypatch.context() as restored:
        restored.setenv("QUORABUST_REGISTRY_URL", "sqlite:///backup.db")
        assert "is behind" in cli("gc", "--older-than", 0, status=3)["error"]
        restored.setenv("QUORABUST_STORE_URL", "store-backup")
        assert cli("verify")["ok"] and cli("show", 1).json == before
        assert cli(*RETRAIN, 2)["version"] == 2
        cli("gc", "--older-than", 0, status=3)
        assert cli("gc", "--older-than", 0, "--abandon-newer")["objects"]
        assert cli("gc", "--older-than", 0)["objects"] == 0 and cli("verify")["ok"]
    assert cli("verify")["ok"]


@pytest.mark.slow
def test_the_page_moves_a_team_to_a_second_server(monkeypatch):
    def log_in(environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        workspace._store.cache_clear()  # a process keeps its first endpoint and key

    def type_in(block):
        path = f"{Path(sys.executable).parent}{os.pathsep}{clean['PATH']}"
        script = block.replace("/srv/", f"{srv}/")
        done = subprocess.run(
            ["sh", "-ec", script], env=clean | {"PATH": path}, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")

    def ports():
        return [services.free_port() for _ in range(3)]

    back_up, restore = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    clean = dict(os.environ)
    Path("infra").symlink_to(ROOT / "infra")
    with service_folder("initdb", "minio", "aws") as srv:
        with stack.storage(srv / "quorabust", ports()) as first:
            log_in(first["worker"])
            cli("run", save(pairs()))
            log_in(first["approver"])
            release(1)
            cli("approval-rule", "set", "--required", 2)
            before = cli("show", 1).json, cli("history").json
            type_in(back_up)
        with stack.storage(srv / "restored", ports()) as second:
            type_in(restore)
            log_in(second["worker"])
            assert (cli("show", 1).json, cli("history").json) == before
            assert cli("gc", "--older-than", 0)["objects"] == 0
            assert cli(*RETRAIN, 1)["version"] == 2
            assert "permission denied" in cli("withdraw", "--reason", "no", status=1)["error"]
            log_in(second["approver"])
            cli("approve", 2)
            assert "1 of the 2" in cli("promote", 2, status=3)["error"]


def test_a_store_with_no_marks_is_guarded_after_a_run_that_changes_nothing(live, monkeypatch):
    with closing(sqlite3.connect(".quorabust/registry.db")) as db:
        db.execute("VACUUM INTO 'backup.db'")
    cli(*RETRAIN, 1)
    shutil.rmtree(".quorabust/store/named")
    assert cli(*RETRAIN, 1)["state"] == "no_change"
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", "sqlite:///backup.db")
    assert "is behind" in cli("gc", "--older-than", 0, status=3)["error"]
