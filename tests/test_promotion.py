import sqlite3
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from quorabust.core.arrays import Sample
from quorabust.core.settings import GateSettings
from quorabust.metrics.bootstrap import Interval, mean_interval
from quorabust.metrics.probability import row_log_loss
from quorabust.promotion import integrity, quality

from helpers import artifact_path, cli, damage, open_gates, pairs, release, save, sql, write


def failed(result):
    return [gate["gate"] for gate in result["gates"] if gate["verdict"] == "fail"]


def test_promotion_needs_an_approval(trained):
    assert "0 of the 1 approvals" in cli("promote", 1, status=3).stderr
    assert cli("approve", 1, "--by", "first approver", "--reason", "fine")["state"] == "approved"
    assert cli("promote", 1)["live"] == 1
    (approval,) = cli("show", 1)["approvals"]
    assert (approval["by"], approval["reason"]) == ("first approver", "fine") and approval[
        "os_user"
    ]


def test_a_laxer_setting_at_promotion_lowers_no_bar(trained, monkeypatch):
    monkeypatch.setenv("QUORABUST_APPROVALS__REQUIRED", "0")
    cli("promote", 1, status=3)


def test_two_approvals_take_two_people(trained):
    write("quorabust.toml", "[approvals]\nrequired = 2\nseparate_approver = true\n")
    cli("evaluate", 1, "--by", "starter")
    assert "someone else" in cli("approve", 1, "--by", "Starter", status=3).stderr
    assert [cli("approve", 1, "--by", who)["approvals"] for who in ("one", "ONE")] == [1, 1]
    cli("promote", 1, status=3)
    assert cli("approve", 1, "--by", "two")["state"] == "approved"
    cli("promote", 1)


def test_a_rejection_stands_until_a_new_evaluation(trained):
    cli("approve", 1)
    assert cli("reject", 1, "--by", "someone")["state"] == "rejected"
    assert "rejected by someone" in cli("promote", 1, status=3).stderr
    assert cli("evaluate", 1)["state"] == "awaiting_approval"
    cli("promote", 1, status=3)
    release(1)


def test_an_approval_lapses_when_the_live_version_changes(challenger):
    cli("approve", 2)
    cli("withdraw")
    assert cli("promote", 2, status=3)["next"] == "quorabust evaluate 2"
    assert cli("evaluate", 2)["compared_with"] is None
    cli("promote", 2, status=3)
    release(2)


def test_rollback_and_withdraw_follow_the_life_cycle(challenger):
    assert "never live" in cli("rollback", "--to", 2, status=3).stderr
    release(2)
    between = datetime.now(UTC).isoformat()
    assert [v["state"] for v in cli("list")["versions"]] == ["retired", "live"]
    cli("promote", 1, status=3)
    assert cli("rollback", "--reason", "complaints")["live"] == 1
    assert "no earlier" in cli("rollback", status=3).stderr
    assert [cli("withdraw")["live"] for _ in range(2)] == [None, None]
    cli("predict", "pairs.csv", "--out", "out.csv", status=3)
    assert cli("rollback")["live"] == 1
    assert cli("rollback", "--to", 2)["live"] == 2
    changes = [(e["action"], e["version"]) for e in cli("history")["events"] if "previous" in e]
    assert changes == [
        *[("promote", 1), ("promote", 2), ("rollback", 1)],
        *[("withdraw", None), ("rollback", 1), ("rollback", 2)],
    ]
    assert [cli("history", "--at", t)["live"] for t in ("2000-01-01", between)] == [None, 2]


def test_with_no_approval_required_a_rolled_back_scorer_still_waits():
    rules = "[approvals]\nrequired = 0\n[roles]\nfinal_holdout = 0.4\n"
    write("quorabust.toml", rules)
    assert cli("run", save(pairs(8000)), "--candidate", "control")["state"] == "live"
    assert cli("run", "pairs.csv", "--candidate", "lexical")["state"] == "live"
    cli("rollback")
    assert cli("run", "pairs.csv", "--candidate", "lexical")["state"] == "no_change"
    write("quorabust.toml", f'{rules}[calibration]\nmethod = "beta"\n')
    again = cli("recalibrate", "--version", 2)
    assert again["state"] == "awaiting_approval" and not open_gates(again)
    assert cli("status")["live"] == 1


def test_too_little_evidence_is_left_to_a_person():
    write("quorabust.toml", "[approvals]\nrequired = 0\n")
    result = cli("run", save(pairs(1000)))
    assert result["state"] == "awaiting_approval" and "calibrated" in open_gates(result)
    assert "too little evidence" in result["message"]
    cli("promote", 1, status=3)
    cli("status", "--check", status=3)
    release(1)
    cli("status", "--check")


def test_a_newer_waiting_version_supersedes_an_older_until_that_is_evaluated_again(trained):
    cli("approve", 1)
    cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 1)
    assert [v["state"] for v in cli("list")["versions"]] == ["superseded", "awaiting_approval"]
    assert [v["version"] for v in cli("status")["waiting"]] == [2]
    assert cli("promote", 1, status=3)["next"] == "quorabust evaluate 1"
    cli("evaluate", 1)
    release(1)


@pytest.mark.parametrize("is_live", [True, False])
def test_a_scorer_that_is_no_better_makes_no_version(trained, is_live):
    if is_live:
        release(1)
    result = cli("run", save(pl.concat([pairs(), pairs(40, seed=1)])))
    assert (result["state"], result["version"]) == ("no_change", 1)
    assert sql("SELECT count(*) FROM trainings") == [(4,)]


def test_a_version_is_also_held_to_the_best_before_the_live_one(challenger):
    release(2)
    third = cli("run", "pairs.csv", "--candidate", "control", status=3)
    assert {"no_worse_than_live", "no_worse_than_best"} <= set(failed(third))
    assert "version 1, the best" in third["message"]


def test_a_worse_version_is_refused_unless_the_trade_is_waived(live):
    result = cli("run", "pairs.csv", "--candidate", "control", status=3)
    assert "no_worse_than_live" in failed(result)
    waivers = [word for gate in failed(result) for word in ("--waive", gate)]
    cli("approve", 2, status=3)
    assert "needs a --reason" in cli("approve", 2, *waivers, status=1).stderr
    cli("approve", 2, *waivers, "--reason", "cheaper to serve")
    assert cli("promote", 2)["live"] == 2
    assert cli("show", 2)["approvals"][0]["waived"] == sorted(failed(result))


def test_optional_floors_refuse(trained):
    floors = (
        "min_precision = 0.99\nmin_recall = 0.1\nmin_rows_per_second = 1e12\nmax_megabytes = 0.001"
    )
    write("quorabust.toml", f"[gates]\n{floors}\n")
    assert failed(cli("evaluate", 1, status=3)) == [
        "min_precision",
        "min_rows_per_second",
        "max_megabytes",
    ]


def test_a_changed_byte_in_any_part_stops_promotion_and_scoring(trained):
    import zipfile

    cli("approve", 1)
    cli("export", 1, "--bundle", "b.zip")
    parts = [name[-64:] for name in zipfile.ZipFile("b.zip").namelist() if name != "bundle.json"]
    assert len(parts) > 5
    for digest in parts:
        intact = artifact_path(digest).read_bytes()
        damage(artifact_path(digest))
        assert digest in cli("promote", 1, status=3).stderr
        assert (
            digest in cli("predict", "pairs.csv", "--version", 1, "--out", "o.csv", status=1).stderr
        )
        assert digest in cli("verify", status=1)["problems"][0]
        artifact_path(digest).write_bytes(intact)
    cli("promote", 1)


def test_integrity_cannot_be_waived(trained):
    damage(artifact_path(cli("show", 1)["calibration"]["hash"]))
    assert failed(cli("evaluate", 1, status=3)) == ["artifacts_intact"]
    waiver = ["--waive", "artifacts_intact", "--reason", "trust me"]
    assert "can't be waived" in cli("approve", 1, *waiver, status=3).stderr
    assert "FAIL" in cli("show", 1, text=True).stdout


def test_a_scorer_that_changes_when_saved_is_refused(live, monkeypatch):
    from quorabust.kinds.trees import Trees

    monkeypatch.setattr(Trees, "to_bytes", lambda self: bytes(self.booster[:3].save_raw("ubj")))
    result = cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 5, status=3)
    assert "reproducible" in failed(result)


def test_stamping_a_new_policy_on_the_registry_row_promotes_nothing(live):
    cli("withdraw")
    digest = cli("label-policy", "set", "strict")["label_policy"]["digest"]
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sql("UPDATE calibrations SET label_policy = ?", digest)
    sql("DROP TRIGGER calibrations_no_update")
    sql("UPDATE calibrations SET label_policy = ?", digest)
    assert "stored calibration" in cli("rollback", "--to", 1, status=3).stderr
    assert "binding" in cli("verify", status=1)["problems"][0]


def calibrated_sample(rows=5000, seed=0, group_size=1):
    rng = np.random.default_rng(seed)
    p = rng.uniform(0.02, 0.98, rows // group_size)
    labels = rng.random(len(p)) < p
    return Sample.of(
        *(np.repeat(a, group_size) for a in (p, labels, np.ones(len(p)), np.arange(len(p))))
    )


@pytest.mark.parametrize("group_size", [1, 20])
def test_the_calibration_gate_allows_for_chance_and_for_groups(group_size):
    samples = [calibrated_sample(2000, seed, group_size) for seed in range(20)]
    verdicts = [quality.is_calibrated(s, 2000, GateSettings()) for s in samples]
    # In groups of twenty, they are only a hundred independent rows.
    assert all(v.passed if group_size == 1 else v.inconclusive for v in verdicts)


@pytest.mark.parametrize("rows", [100, 400])
def test_a_map_that_is_off_by_twelve_points_never_passes_on_few_rows(rows):
    for seed in range(60):
        sample = calibrated_sample(rows, seed)
        wrong = sample.rescored(sample.scores**1.63)  # the mean gap is 1/2 - 1/2.63
        assert not quality.is_calibrated(wrong, rows, GateSettings()).passed


@pytest.mark.parametrize(
    ("ends", "passed", "inconclusive"),
    [((-0.02, 0.005), True, False), ((-0.02, 0.03), False, True), ((0.002, 0.008), False, False)],
)
def test_no_worse_is_judged_on_the_bad_end_of_the_interval(ends, passed, inconclusive):
    verdict = quality.no_worse("gate", "another", Interval(sum(ends) / 2, *ends))
    assert (verdict.passed, verdict.inconclusive) == (passed, inconclusive)


def test_the_calibration_gate_refuses_a_shifted_map():
    sample = calibrated_sample()
    assert quality.is_calibrated(sample.rescored(sample.scores**1.5), 5000, GateSettings()).failed


def test_a_regression_in_one_segment_is_found_under_an_overall_gain():
    sample, small = calibrated_sample(), np.arange(5000) < 500
    live = np.where(small, sample.scores, 0.5)
    challenger = sample.rescored(np.where(small, 0.5, sample.scores))
    worse, better = (
        row_log_loss(each) - row_log_loss(sample.rescored(live)) for each in (challenger, sample)
    )
    assert mean_interval(sample, worse).high < 0
    verdict = quality.no_segment_regresses(sample, worse, {"{small}": small, "large": ~small})
    assert not verdict.passed and "{small}" in verdict.sentence
    assert quality.no_segment_regresses(sample, better, {"small": small, "large": ~small}).passed


def test_missing_or_non_finite_evidence_fails():
    assert quality.no_worse("gate", "another", Interval(*[float("nan")] * 3)).failed
    assert quality.floors({"precision": None}, GateSettings(min_precision=0))[0].failed


def test_a_shared_question_fails_the_roles_gate():
    a, b = pl.DataFrame({"left": [1], "right": [2]}), pl.DataFrame({"left": [3], "right": [1]})
    assert integrity.roles_disjoint({"train": [a, b]}).passed
    assert not integrity.roles_disjoint({"train": [a], "final_holdout": [b]}).passed
    trained, repeat = a.with_columns(row=12), b.with_columns(row=31)
    assert integrity.roles_disjoint({"train": [trained]}, traffic=repeat).passed
    assert integrity.roles_disjoint({"train": [trained]}, traffic=trained).failed
