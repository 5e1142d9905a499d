import asyncio
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from scipy.special import logit

import quorabust
from quorabust.core.errors import InputError
from quorabust.kinds.query import Query
from quorabust.serving.batcher import Batcher

from helpers import (
    PAIR,
    artifact_path,
    cli,
    damage,
    filled,
    pairs,
    rare_duplicates,
    release,
    save,
    serving,
    sheet,
    traffic,
    wait_for,
    write,
)
from services import wait_until

ONE = {
    "question1": ["How do I reset the Kobalu app?"],
    "question2": ["Can I restore the Kobalu app?"],
}


def body(rows):
    return rows.select(PAIR).to_dict(as_series=False)


def test_a_response_is_pythons_and_can_be_traced_later(live):
    rows = pairs(700, seed=1)
    expected = quorabust.load().predict(rows["question1"], rows["question2"])
    with serving() as client:
        served = client.post("/predict", json=body(rows)).json()
        overridden = client.post("/predict?explain=true", json={**ONE, "threshold": 0.0}).json()
        metrics = client.get("/metrics").text
    assert served == {**vars(expected), "request_id": served["request_id"]}
    assert (served["decision_threshold_source"], served["stale"]) == ("artifact", False)
    assert (overridden["decision_threshold_source"], overridden["is_duplicate"]) == (
        "request",
        [True],
    )
    (explained,) = overridden["explanations"]
    total = explained["baseline"] + sum(explained["contributions"].values())
    assert total == pytest.approx(logit(overridden["raw_probs"][0]), abs=1e-4)
    assert explained["features"]["words_shorter"] == 6
    assert 'quorabust_rows_total{version="1"} 701.0' in metrics

    traced = cli("explain", served["request_id"])
    assert (traced["probs"], traced["is_duplicate"]) == (served["probs"], served["is_duplicate"])
    assert traced["lineage"] == cli("show", 1).json
    assert "calibration role" in cli("explain", served["request_id"], text=True).stdout
    assert not any(b"Kobalu" in path.read_bytes() for path in Path(".quorabust").glob("decisions*"))
    cli("explain", "no such request", status=1)
    checked = cli("check", "served:")
    assert checked["outcome"] == "unchanged" and checked["shift"]["text_distance"] is None


def test_changes_of_version_are_followed_under_load_and_faults_are_survived(challenger):
    rows = pairs(5, seed=1)
    expected = {v: quorabust.load(version=v).predict(*body(rows).values()).probs for v in (1, 2)}
    with serving() as client, ThreadPoolExecutor(3) as pool:
        done = []

        def keep_asking():
            replies = []
            while not done:
                replies.append(client.post("/predict", json=body(rows)).raise_for_status().json())
                time.sleep(0.01)
            return replies

        callers = [pool.submit(keep_asking) for _ in range(3)]
        try:
            release(2)
            wait_for(client, version=2)
            cli("rollback")
            wait_for(client, version=1)
            cli("rollback", "--to", 2)
            wait_for(client, version=2)
            cli("label-policy", "set", "strict")
            wait_for(client, version=2, stale=True)
            Path(".quorabust/registry.db").rename("away.db")
            wait_for(client, version=2, status="degraded")
            Path("away.db").rename(".quorabust/registry.db")
            wait_for(client, status="ready")
        finally:
            done.append(True)
        replies = [reply for caller in callers for reply in caller.result()]
        assert {reply["version"] for reply in replies} == {1, 2}
        assert all(reply["probs"] == expected[reply["version"]] for reply in replies)
        cli("withdraw")
        wait_for(client, status="nothing_live")
        assert (
            client.post("/predict", json=ONE).status_code == client.get("/ready").status_code == 503
        )


def test_a_damaged_new_version_leaves_the_old_one_in_service(challenger):
    from quorabust.core.settings import load_settings
    from quorabust.registry.workspace import Workspace
    from quorabust.serving.watcher import Watcher

    watcher = Watcher(Workspace(load_settings()))
    watcher.refresh()
    release(2)
    damage(artifact_path(cli("show", 2)["scorer"]["hash"]))
    watcher.refresh()
    assert watcher.current.predictor.version == 1
    assert "Live version 2 can't be loaded" in watcher.current.problem


def test_one_callers_fault_does_not_touch_the_rest_of_its_batch(live):
    predictor, batcher = quorabust.load(), Batcher()
    texts = [["a b"], [" "], ["c"], ["d", "e"]]

    async def together():
        calls = (batcher.predict(predictor, Query((first, ["a c"]), [None])) for first in texts)
        return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(together())
    assert [isinstance(answer, InputError) for answer in answers] == [False, True, False, True]
    assert answers[2].probs == predictor.predict("c", "a c").probs


def test_a_bundle_is_served_behind_a_key_and_within_limits(live):
    cli("export", 1, "--bundle", "model.zip")
    Path(".quorabust").rename("gone")
    assert (
        "QUORABUST_API_KEY"
        in cli("serve", "--bundle", "model.zip", "--host", "0.0.0.0", status=1).stderr
    )
    with serving("--bundle", "model.zip", QUORABUST_API_KEY="k3y") as client:
        assert [client.get(path).status_code for path in ("/health", "/ready", "/metrics")] == [
            200,
            200,
            401,
        ]
        assert client.post("/predict", json=ONE, headers={"X-API-Key": "key"}).status_code == 401
        client.headers["Authorization"] = "Bearer k3y"
        served = client.post("/predict", json=ONE).json()
        assert (served["version"], served["stale"]) == (1, None)
        for change, message in (
            ({"question1": ["a", "b"]}, "question1 has 2 values"),
            ({"question1": [" "]}, "At index 0, question1 is blank"),
            ({"question1": ["x" * 20_001]}, "at most 20000 characters"),
            ({"question1": ["x"] * 10_001}, "at most 10000 items"),
            ({"threshold": 2}, "threshold"),
            ({"treshold": 0.5}, "treshold"),
        ):
            refused = client.post("/predict", json=ONE | change)
            assert refused.status_code == 422 and message in refused.json()["detail"]
        client.headers["Content-Type"] = "application/json"
        for content in (
            b'{"question1": ["\\ud800"], "question2": ["a"]}',
            b'{"threshold": NaN}',
            b"\xff{",
        ):
            assert client.post("/predict", content=content).status_code in (400, 422)
        for content in (bytes(17 << 20), iter([bytes(1 << 20)] * 17)):
            assert client.post("/predict", content=content).status_code == 413
    assert cli("explain", served["request_id"])["lineage"] is None


def test_the_decision_log_alone_shows_that_duplicates_have_become_rare(live):
    with serving() as client:
        assert client.get("/ready").json()["basis"] == "assumed"
        client.post("/predict", json=body(rare_duplicates()))
        wait_until(lambda: cli("check", "served:", status=None).status == 3, "the decisions")
        wait_for(client, stale=True)
        assert cli("status")["next"] == "quorabust check TRAFFIC"
        cli("check", traffic(rare_duplicates()), status=3)
        cli("recalibrate", "--labels", save(filled(sheet(), rare_duplicates()), "labels.csv"))
        release(2)
        wait_for(client, stale=False, basis="verified", verified_labels=400)
        assert client.get("/ready").json()["last_check"] == cli("status")["last_check"]


def test_sampled_traffic_feeds_the_check_and_old_entries_expire(live):
    write("quorabust.toml", "[serving]\ntraffic_sample = 0.5\nretention_days = 1\n")
    with serving() as client:
        assert (
            client.post("/predict", json=ONE, headers={"Host": "elsewhere.example"}).status_code
            == 400
        )
        request_id = client.post("/predict", json=body(pairs(1500, topic="cooking"))).json()[
            "request_id"
        ]
    checked = cli("check", "served:", status=3)
    assert checked["outcome"] == "needs_labels" and 650 < checked["shift"]["rows"] < 850
    with closing(sqlite3.connect(".quorabust/decisions.db")) as db, db:
        for table in ("decisions", "traffic"):
            db.execute(f"UPDATE {table} SET at = datetime('now', '-2 days')")
    with serving():
        cli("explain", request_id, status=1)
        cli("check", "served:", status=1)


@pytest.mark.parametrize("on_postgres", [False, True])
def test_decisions_wait_out_an_outage_of_the_log(live, request, monkeypatch, on_postgres):
    from quorabust.core.errors import Unavailable
    from quorabust.core.settings import load_settings
    from quorabust.store.decision_log import DecisionLog

    def down(*_, **__):
        raise Unavailable("down")

    url = request.getfixturevalue("new_database")() if on_postgres else None
    log = DecisionLog(load_settings(decision_log_url=url))
    prediction = quorabust.load().predict("a", "b")
    log.record(prediction, "is_duplicate", [])
    with monkeypatch.context() as patch:
        patch.setattr(log.database, "transaction", down)
        log.flush()
    assert "down" in log.problem
    log.flush()
    assert log.problem is None and log.find(prediction.request_id)["probs"] == prediction.probs


def test_the_environment_sets_the_threshold_only_where_the_artifact_has_none(live, monkeypatch):
    def used(version):
        prediction = quorabust.load(version=version).predict("a", "b")
        return prediction.decision_threshold, prediction.decision_threshold_source

    cli("recalibrate", "--objective", "none")
    monkeypatch.setenv("QUORABUST_DECISION_THRESHOLD", "0.8")
    assert used(1)[1] == "artifact" and used(2) == (0.8, "environment")
    for invalid in ("nan", "2", "high"):
        monkeypatch.setenv("QUORABUST_DECISION_THRESHOLD", invalid)
        assert used(2) == (0.5, "default")


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(live):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    with serving() as client:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{client.base_url}/openapi.json",
        ]
        options = ["--checks", checks, "--max-examples", "150", "--seed", "0"]
        done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
