import os
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import quorabust

from helpers import ROLES, cli, exported_roles, pairs, questions, real_data, save, sql, write
from services import wait_until


def test_a_run_leaves_a_version_awaiting_approval_with_its_lineage(trained):
    shown = cli("show", 1)
    assert (shown["state"], shown["candidate"], shown["triggers"]) == (
        "awaiting_approval",
        "lexical",
        ["model"],
    )
    assert shown["holdout"]["roc_auc"] > shown["control"]["roc_auc"]
    assert len(shown["evaluation"]["reliability"]) == 10
    assert shown["decision_policy"]["tuning_also_stopped_training"]
    hashes = {name: role["hash"] for name, role in shown["data"]["roles"].items()}
    assert list(hashes) == ROLES
    assert shown["calibration"]["role_hash"] == hashes["calibration"]
    assert shown["decision_policy"]["role_hash"] == hashes["tuning"]
    assert sql("SELECT DISTINCT role_hash FROM metrics") == [(hashes["final_holdout"],)]
    assert shown["data"]["snapshot"] == cli("audit", "pairs.csv")["snapshot"]
    assert shown["run"]["packages"]["numpy"] == np.__version__
    assert cli("status")["next"] == "quorabust approve 1"


def test_prefect_has_the_flow_its_tasks_and_its_summary(prefect):
    cli("run", save(pairs(2000)))
    run_id = cli("show", 1)["run"]["prefect_run_id"]
    api = httpx.Client(base_url=os.environ["PREFECT_API_URL"])
    assert api.get(f"/flow_runs/{run_id}").json()["state_type"] == "COMPLETED"
    mine = {"flow_runs": {"id": {"any_": [run_id]}}}
    stages = {"ingest", "audit", "freeze", "train", "calibrate", "evaluate", "promote"}

    def tasks():
        return {
            task["name"].rpartition("-")[0]
            for task in api.post("/task_runs/filter", json=mine).json()
        }

    wait_until(lambda: tasks() >= stages, "Prefect to record the tasks", 30)
    assert "awaits approval" in api.post("/artifacts/filter", json=mine).json()[0]["data"]


def test_recorded_metrics_are_those_of_the_served_probabilities(live):
    holdout = exported_roles(1)["final_holdout"]
    served = quorabust.load().predict(holdout["question1"], holdout["question2"])
    y, p, marked = holdout["is_duplicate"], served.probs, served.is_duplicate
    tn, fp, fn, tp = metrics.confusion_matrix(y, marked).ravel()
    expected = {
        "roc_auc": metrics.roc_auc_score(y, p),
        "pr_auc": metrics.average_precision_score(y, p),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "precision": metrics.precision_score(y, marked),
        "recall": metrics.recall_score(y, marked),
        "f1": metrics.f1_score(y, marked),
        **{"tp": tp, "fp": fp, "fn": fn, "tn": tn},
    }
    recorded = cli("show", 1)["holdout"]
    assert {name: recorded[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_the_same_data_in_any_form_makes_no_second_version(trained):
    pairs().reverse().write_parquet("again.parquet")
    assert [cli("run", name)["state"] for name in ("pairs.csv", "again.parquet")] == [
        "no_change"
    ] * 2
    assert len(cli("list")["versions"]) == 1


def test_another_workspace_arrives_at_the_same_hashes(trained):
    other = cli("run", "pairs.csv", "--home", "else where")
    assert other["hash"] == cli("show", 1)["hash"]
    assert other["next"] == "quorabust approve 1 --home 'else where'"


def test_new_rows_put_no_trained_question_in_another_role(live):
    before = exported_roles(1)
    grown = pl.concat([pairs(), pairs(1500, seed=1)])
    result = cli("run", save(grown), "--seed", 7, "--candidate", "lexical")
    after = exported_roles(result["version"])
    assert all(questions(before[role]) <= questions(after[role]) for role in ROLES)
    assert not questions(before["train"]) & questions(
        pl.concat([after[r] for r in ROLES[1:]], how="diagonal")
    )
    assert (result["compared_with"], cli("status")["stale"]) == (1, [])
    assert cli("diff", 1, 2)["changed"].keys() >= {"scorer", "snapshot", "setting seed"}


def test_the_live_scorer_competes_and_can_win(live):
    """With its training labels shuffled, no new candidate can match the live one."""
    spoilt = pl.col("question1").is_in(questions(exported_roles(1)["train"]))
    noise = pl.when(spoilt).then(pl.col("is_duplicate").shuffle(0)).otherwise("is_duplicate")
    result = cli("run", save(pairs().with_columns(is_duplicate=noise)))
    assert (result["state"], result["version"]) == ("no_change", 1)


def test_a_new_objective_makes_a_new_version_without_training(live):
    write("quorabust.toml", '[decision]\nobjective = "expected_cost"\nfalse_positive_cost = 5\n')
    result = cli("run", "pairs.csv")
    assert (result["version"], result["triggers"]) == (2, ["decision_policy"])
    assert result["holdout"]["threshold"] > result["live_holdout"]["threshold"]
    assert sql("SELECT count(*) FROM trainings") == [(2,)]


def test_a_useless_model_is_refused():
    noise = pairs().with_columns(pl.col("is_duplicate").shuffle(0))
    result = cli("run", save(noise), status=3)
    assert result["state"] == "refused"
    assert [gate["gate"] for gate in result["gates"] if gate["verdict"] == "fail"] == [
        "beats_base_rate"
    ]
    assert cli("run", "pairs.csv", status=3)["version"] == 1
    cli("approve", 1, status=3)
    cli("promote", 1, status=3)


@pytest.mark.parametrize("rows", [pairs(400), pairs(3), pairs().filter(is_duplicate=0)])
def test_too_few_of_either_class_needs_labels(rows):
    result = cli("run", save(rows), status=3)
    assert (result["state"], result["version"]) == ("needs_labels", None)
    assert cli("run", save(pairs()))["state"] == "awaiting_approval"


def test_bad_input_stops_the_run_before_anything_is_frozen():
    write("a.csv", pairs(300).write_csv() + "a,b,maybe\n")
    result = cli("run", "a.csv", "--strict", status=1)
    assert result.stderr.endswith(
        'a.csv, line 302: is_duplicate is "maybe"; expected 0 or 1.\n'
        "1 of 301 rows are unusable; strict mode allows none.\n"
    )
    assert sql("SELECT count(*) FROM splits") == [(0,)]
    assert cli("status")["last_run"]["state"] == "failed"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.csv"], "missing.csv: no such file"),
        (["pairs.csv", "--candidate", "best"], "choose from control, lexical"),
        (["pairs.csv", "--kind", "intents"], "no column text, label"),
        (["--pin", "test=pairs.csv"], "final_holdout"),
        (["pairs.csv", "--name", "../x"], "Setting name"),
        (["pairs.csv", "--column", "question1=text"], 'mapped to "text"'),
        (["."], "is a folder"),
    ],
)
def test_a_mistake_is_named_before_any_workspace_is_made(words, message):
    save(pairs(50))
    assert message in cli("run", *words, status=1).stderr
    assert not Path(".quorabust").exists()


def test_models_are_kept_apart(live):
    cli("run", "pairs.csv", "--name", "other", "--candidate", "control", status=None)
    assert cli("status", "--name", "other")["live"] is None
    assert [v["candidate"] for v in cli("list", "--name", "other")["versions"]] == ["control"]
    assert cli("status")["live"] == 1


@pytest.mark.parametrize("words", [["status"], ["list"], ["approve", "1"]])
def test_registry_commands_import_nothing_heavy(trained, words):
    command = [sys.executable, "-X", "importtime", "-m", "quorabust", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"prefect", "xgboost", "sklearn", "numpy", "polars", "alembic", "boto3"}


def test_every_reading_command_prints_text(challenger):
    for words, expected in {
        ("status",): "waiting       version 2",
        ("list",): "awaiting_approval",
        ("show", 2): "live (version 1)",
        ("diff", 1, 2, "--on", "pairs.csv"): "decisions flip",
        ("history",): "promote",
        ("audit", "pairs.csv"): "usable rows",
    }.items():
        assert expected in cli(*words, text=True).stdout


def test_the_demo_tells_its_story_and_touches_no_other_workspace(prefect, monkeypatch):
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", "sqlite:///team.db")
    result = cli("demo")
    _, stale, refitted = result["holdout"].values()
    assert result["live"] == 2 and refitted["rows"] == 400
    before, after = result["truth"].values()
    assert after["ece"] < 0.025 and stale["ece_low"] < before["ece"] < stale["ece_high"]
    assert "query mix" in result["refusal"]
    assert not Path("team.db").exists() and os.environ["QUORABUST_REGISTRY_URL"]


def test_the_chinese_pairs_reach_their_quality():
    result = cli("run", real_data("lcqmc.tsv"))
    assert result["holdout"]["roc_auc"] > 0.9 > result["control"]["roc_auc"]
