"""What a release wrote must open, whole, in every later one.

Each zip in assets/ holds a workspace, a bundle and the scores that its release gave, all made from
synthetic rows. Add one for each new format; never regenerate an old one.
"""

import zipfile
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa
from alembic import command

import quorabust
from quorabust.registry.database import Registry
from quorabust.registry.migrations import configure

from helpers import (
    PAIR,
    ROOT,
    cli,
    exported_roles,
    filled,
    pairs,
    questions,
    rare_duplicates,
    save,
    sheet,
    traffic,
)

ASSETS = sorted((ROOT / "tests/assets").glob("*.zip"))


@pytest.mark.parametrize("asset", ASSETS, ids=lambda path: path.stem)
def test_a_released_workspace_and_bundle_still_work(asset):
    with zipfile.ZipFile(asset) as archive:
        archive.extractall()
    assert cli("verify")["ok"] and (cli("status")["live"], cli("status")["stale"]) == (1, [])
    assert cli("show", 1)["approvals"] and Path(cli("report", 1)["files"][0]).exists()
    for predictor, name in (
        (quorabust.load(), 1),
        (quorabust.load("bundle.zip"), 1),
        (quorabust.load(version=2), 2),
    ):
        expected = pl.read_csv(f"scores-{name}.csv")
        found = predictor.predict(*expected.select(PAIR))
        assert found.probs == pytest.approx(expected["prob"].to_list(), abs=1e-6)
    for name, column in (("intents", "confidence"), ("rankings", "prob")):
        cli("predict", f"scores-{name}.csv", "--name", name, "--version", 1, "--out", "again.csv")
        again = pl.read_csv("again.csv")
        assert again[column].to_list() == pytest.approx(
            again[f"input_{column}"].to_list(), abs=1e-6
        )

    cli("check", traffic(rare_duplicates(seed=78)), status=3)
    labels = save(filled(sheet(), rare_duplicates(seed=78)), "labels.csv")
    assert cli("recalibrate", "--labels", labels, status=None)["verified_labels"] == 400

    before = exported_roles(1)
    grown = pl.concat([*before.values(), pairs(1000, seed=77)])
    after = exported_roles(
        cli("run", save(grown), "--seed", 9, "--candidate", "lexical", status=None)["version"]
    )
    assert all(questions(before[role]) <= questions(after[role]) for role in before)


def test_format_2_keeps_its_evidence_its_deliveries_and_its_map_for_repeats(monkeypatch):
    with zipfile.ZipFile(ASSETS[1]) as archive:
        archive.extractall()
    monkeypatch.setenv("QUORABUST_NAME", "traffic")
    status = cli("status")
    assert (status["live"], status["verified_labels"], len(status["held"])) == (2, 400, 1)
    assert status["approval_rule"] == {"required": 1, "separate_approver": True}
    assert cli("show", 1)["stale"] == ["evidence"] and len(sheet()) == 400
    assert "repeats, corrected on traffic" in cli("show", 2)["calibration"]["method"]
    expected = pl.read_csv("scores-traffic.csv")
    for predictor in (quorabust.load("traffic"), quorabust.load("traffic.zip")):
        found = predictor.predict(*expected.select(PAIR))
        assert found.probs == pytest.approx(expected["prob"].to_list(), abs=1e-6)
    assert cli("evaluate", 2)["holdout"]["rows"] == 400


def format_1_on_postgresql(url, **evaluation):
    with zipfile.ZipFile(ASSETS[0]) as archive:
        archive.extractall()
    old = sa.MetaData()
    source = sa.create_engine("sqlite:///.quorabust/registry.db")
    old.reflect(source)
    with Registry(url).transaction(write=True) as target, source.connect() as rows:
        command.upgrade(configure(target), "0001")
        target.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'")
        for table in old.sorted_tables:
            if table.name != "quorabust_revision":
                changes = evaluation if table.name == "evaluations" else {}
                found = rows.execute(table.select()).mappings()
                target.execute(table.insert(), [{**row, **changes} for row in found])
    return url


def test_an_upgrade_keeps_a_strict_approval_setting_as_the_rule(new_database, monkeypatch):
    url = format_1_on_postgresql(new_database(), required_approvals=2)
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", url)
    assert cli("status")["approval_rule"]["required"] == 2


def test_a_format_1_registry_on_postgresql_is_migrated_whole(new_database, monkeypatch):
    url = format_1_on_postgresql(new_database())
    expected = [cli(*words).json for words in (["show", 1], ["list"], ["history"])]
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", url)
    assert cli("migrate")["revision"] > "0001" and cli("verify")["ok"]
    assert [cli(*words).json for words in (["show", 1], ["list"], ["history"])] == expected
