"""Someone hears of it: the webhook, `status --check` and Prometheus."""

import re
import subprocess
import time

import polars as pl
import pytest
import yaml
from conftest import service_folder
from prometheus_client.parser import text_string_to_metric_families
from stand_ins import webhook

import services
from helpers import ROOT, cli, pairs, release, save, serving, sleeping_run, traffic, write

RETRAIN = ("run", "pairs.csv", "--candidate", "lexical", "--seed", 1)


@pytest.fixture
def hook(monkeypatch):
    with webhook() as hook:
        monkeypatch.setenv("QUORABUST_WEBHOOK_URL", hook.url)
        yield hook


def states(hook):
    return [message["state"] for message in hook.received]


def problems():
    return [(each["flow"], each["state"]) for each in cli("status")["problems"]]


def test_the_webhook_hears_of_each_turn_in_a_models_life(live, hook):
    cli("run", "pairs.csv")
    cli(*RETRAIN)
    release(2)
    cli("rollback")
    cli("run", "pairs.csv", "--candidate", "control", status=3)
    cli("approval-rule", "set", "--required", 2)
    cli("approval-rule", "set", "--required", 1)
    cli("label-policy", "set", "strict")
    cli("recalibrate", status=3)
    cli("withdraw", "--reason", "a private matter")
    cli("watch", "--once")
    assert [(m["state"], m["version"]) for m in hook.received] == [
        *[("awaiting_approval", 2), ("promoted", 2), ("rolled_back", 1), ("refused", 3)],
        *[("rule_relaxed", None), ("stale", 1), ("needs_labels", None), ("withdrawn", None)],
    ]
    assert "quorabust approve 2" in hook.received[0]["text"]
    assert "private" not in str(hook.received)


def test_a_held_delivery_needs_a_person(live, hook):
    cli("status", "--check")
    unlike = pairs(500, topic="cooking").with_columns(is_duplicate=1 - pl.col("is_duplicate"))
    cli("run", save(pl.concat([pairs(), unlike])), status=3)
    assert states(hook).count("held") == 1
    cli("status", "--check", status=3)


def test_a_failed_run_is_told_and_no_good_check_hides_it(live, hook):
    cli("run", write("secret-plans.csv", pairs(100).write_csv() + "short\n"), status=1)
    assert states(hook) == ["failed"] and "secret-plans" not in str(hook.received)
    cli("check", traffic(pairs(1000, seed=5)))
    assert problems() == [("retrain", "failed")]
    cli("status", "--check", status=3)
    cli("run", "pairs.csv")
    cli("status", "--check")


def test_a_flow_that_fails_before_it_has_a_run_is_told_too(live, hook, monkeypatch):
    from quorabust.core.errors import InputError
    from quorabust.flows.release import batch_score

    with pytest.raises(InputError):
        batch_score(["missing.csv"], "out.csv")
    cli("run", "missing.csv", status=1)
    assert problems() == [("retrain", "failed")]
    cli("run", "pairs.csv")
    cli("status", "--check")
    monkeypatch.setenv("QUORABUST_REGISTRY_URL", f"postgresql://127.0.0.1:{services.free_port()}/x")
    cli("run", "pairs.csv", status=1)
    assert [(m["state"], m["id"] is None) for m in hook.received] == [
        *[("failed", False), ("failed", False), ("failed", True)]
    ]


@pytest.mark.parametrize("noticed_by", [("watch", "--once"), ("run", "pairs.csv")])
def test_a_killed_run_shows_at_once_and_is_told_once(live, hook, noticed_by):
    with sleeping_run() as process:
        cli("watch", "--once")
        assert cli("status", "--check")["last_run"]["state"] == "running"
        process.kill()
    assert cli("status", "--check", status=3)["last_run"]["state"] == "crashed"
    cli(*noticed_by)
    cli("watch", "--once")
    assert states(hook) == ["crashed"]


def test_a_missing_run_is_told_again_with_each_span(live, hook, monkeypatch):
    cli("run", "pairs.csv")
    monkeypatch.setenv("QUORABUST_MONITORING__MAX_RUN_AGE_HOURS", "1")
    assert not cli("watch", "--once")["alerts"]
    monkeypatch.setenv("QUORABUST_MONITORING__MAX_RUN_AGE_HOURS", str(0.2 / 3600))
    for _ in range(2):
        time.sleep(0.25)
        cli("watch", "--once")
    assert states(hook) == ["overdue"] * 2 and problems() == [("retrain", "overdue")]
    cli("status", "--check", status=3)


def test_alerts_that_were_not_taken_arrive_later_in_order(challenger, hook):
    hook.status = 503
    release(2)
    cli("rollback")
    hook.status, hook.received[:] = 200, []
    cli("watch", "--once")
    cli("watch", "--once")
    assert states(hook) == ["promoted", "rolled_back"]


def test_the_server_has_every_metric_that_the_rules_and_the_page_name(live):
    cli("check", traffic(pairs(1000, seed=5)))
    cli("run", write("bad.csv", pairs(100).write_csv() + "short\n"), status=1)
    with serving() as client:
        client.post("/predict", json={"question1": ["a"], "question2": ["b"]})
        text = client.get("/metrics").text
    families = text_string_to_metric_families(text)
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert found["quorabust_needs_person",] == 1
    assert found["quorabust_flow_problem", "retrain", "failed"] == 1
    assert found["quorabust_flow_problem", "check", "failed"] == 0
    ages = [found[f"quorabust_last_good_{flow}_age_seconds",] for flow in ("check", "run")]
    assert 0 < ages[0] < ages[1]
    for page in ("infra/alerts.yaml", "docs/monitoring.md"):
        for name in re.findall(r"quorabust_\w+", (ROOT / page).read_text()):
            assert f"# TYPE {name} " in text


def test_each_prometheus_rule_fires_on_its_trouble_alone():
    well_and_ill = {
        "Down": ('up{job="quorabust"}', "1x300", "0x300"),
        "NothingLive": ("quorabust_version", "3x300", "0x300"),
        "Degraded": ("quorabust_degraded", "0x300", "1x300"),
        "Stale": ("quorabust_stale", "0x300", "1x300"),
        "FlowProblem": ("quorabust_flow_problem", "0x300", "1x300"),
        "NoRecentRun": ("quorabust_last_good_run_age_seconds", "90000x300", "190000x300"),
        "NeedsPerson": ("quorabust_needs_person", "0x100 1x200", "1x300"),
        "DecisionsLost": ("quorabust_unlogged_requests", "7x300", "0+1x300"),
    }
    rules = ROOT / "infra/alerts.yaml"
    names = [rule["alert"] for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"]]
    assert names == [f"Quorabust{name}" for name in well_and_ill]
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25h"}
    tests = [
        {
            "interval": "5m",
            "input_series": [
                {"series": series, "values": values}
                for name, (series, well, ill) in well_and_ill.items()
                for values in [ill if name == trouble else well]
            ],
            "promql_expr_test": [firing | {"exp_samples": [{"labels": labels, "value": 1}]}],
        }
        for trouble in well_and_ill
        for labels in [f'{{alertname="Quorabust{trouble}"}}']
    ]
    suite = {"rule_files": [str(rules)], "evaluation_interval": "5m", "tests": tests}
    with service_folder("promtool"):
        command = ["promtool", "test", "rules", write("rules.yaml", yaml.safe_dump(suite))]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
