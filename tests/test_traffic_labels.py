"""Labels from the traffic: what they prove, what they decide, and which are asked for."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import quorabust

from helpers import (
    PAIR,
    cli,
    exported_roles,
    filled,
    pairs,
    questions,
    rare_duplicates,
    real_data,
    release,
    save,
    sheet,
    traffic,
    true_ece,
    write,
)


def strictly(rows, seed):
    return pairs(rows, seed, graded=True).select(*PAIR, is_duplicate=(pl.col("grade") >= 4) * 1)


def inverted(rows):
    return rows.with_columns(is_duplicate=1 - pl.col("is_duplicate"))


def test_labels_that_agree_verify_a_version_and_count_once(live):
    before = cli("status")
    assert (before["basis"], before["last_check"]) == ("assumed", None)
    assert cli("check", "pairs.csv")["calibration"]["verdict"] == "skipped"
    cli("predict", traffic(pairs(500, seed=2)), "--out", "scored.csv")
    assert "own decisions" in cli("check", "scored.csv")["calibration"]["sentence"]
    assert cli("status")["basis"] == "assumed"

    assert cli("check", save(pairs(2000, seed=1), "a.csv"))["calibration"]["passed"]
    assert "seen before" in cli("check", "a.csv")["calibration"]["sentence"]
    after = cli("status")
    assert (after["basis"], after["verified_labels"]) == ("verified", 2000)
    assert "verified by 2,000" in cli("status", text=True).stdout and after["last_check"]


def test_evidence_sticks_and_its_labels_decide_every_later_fit(challenger):
    cli("approve", 2)
    refit = cli("check", save(strictly(400, 1), "labels.csv"))
    assert (refit["calibration"]["verdict"], refit["triggers"]) == ("fail", ["evidence"])
    assert cli("status")["stale"] == ["evidence"]
    assert "contradict version 1" in cli("promote", 2, status=3).stderr
    assert "STALE" in cli("export", 1, text=True).stdout
    assert cli("check", traffic(pairs(1000, seed=2)))["stale"] == ["evidence"]
    assert len(sheet()) == 400

    release(3)
    cli("rollback", "--to", 1, status=3)
    later = cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 2, status=None)["version"]
    unseen = strictly(4000, 3)
    assert max(true_ece(unseen, v) for v in (3, later)) < 0.05 < true_ece(unseen, 1) / 2
    # New rows may follow the sources' judges, or the traffic's.
    for arrivals in (pairs(500, seed=4), strictly(500, 5)):
        grown = save(pl.concat([pairs(), arrivals], how="vertical_relaxed"))
        assert not cli("run", grown, "--candidate", "control", status=None)["held"]
    assert cli("verify")["ok"]


def test_small_checks_add_up_and_a_person_can_disown_them(live):
    parts = strictly(600, 1).iter_slices(15)
    found = [cli("check", save(next(parts), "a.csv"))["calibration"]]
    while found[-1]["verdict"] != "fail":
        found.append(cli("check", save(next(parts), "a.csv"), status=None)["calibration"])
    assert found[0]["verdict"] == "skipped" and found[-1]["rows"] > 15
    assert cli("status")["stale"] == ["evidence"]
    assert cli("delivery", "use", len(found), "none")["stale"] == []


def test_a_sheet_may_come_back_in_part_in_any_order_and_again(live):
    world = rare_duplicates()
    cli("check", traffic(world), status=3)
    wanted = sheet()
    probs = [np.mean(quorabust.load().predict(*rows[PAIR]).probs) for rows in (wanted[:100], world)]
    assert probs[0] > probs[1] + 0.05 and wanted.columns == [*PAIR, "is_duplicate", "label_policy"]
    assert "no label is filled in" in cli("recalibrate", "--labels", "sheet.csv", status=1).stderr

    def first(count):
        rows = pl.concat([filled(wanted[:count], world), wanted[count:]], how="diagonal_relaxed")
        return save(rows.sort("question2"), "labels.csv")

    assert cli("recalibrate", "--labels", first(60), status=3)["rows_to_label"] == 340
    assert sheet().equals(wanted[60:])
    assert cli("recalibrate", "--labels", first(200))["holdout"]["rows"] == 200
    whole = cli("check", first(400))
    assert [each["rows"] for each in cli("delivery", "list")["deliveries"]] == [60, 140, 200]
    assert whole["calibration"]["rows"] == 200 and whole["outcome"] == "refitted"

    found = cli("recalibrate")["holdout"]
    assert found["positive_rate"] == pytest.approx(world["is_duplicate"].mean(), abs=0.03)
    assert found["precision"] == pytest.approx(found["tp"] / (found["tp"] + found["fp"]))
    assert sum(found[name] for name in ("tp", "fp", "fn", "tn")) == pytest.approx(400)
    assert not questions(sheet()) >= questions(wanted) and sheet().join(wanted, on=PAIR).is_empty()


def test_plenty_of_labels_are_never_outvoted_and_teach_the_next_scorer(live):
    cooking, unseen = (pairs(4000, seed, "cooking") for seed in (0, 1))
    refit = cli("recalibrate", "--labels", save(cooking, "labels.csv"), status=None)
    assert refit["triggers"] == ["query_mix", "evidence"] and "run SOURCE" in refit["message"]
    result = cli("run", "pairs.csv")
    assert result["holdout"]["roc_auc"] > refit["holdout"]["roc_auc"] + 0.02
    assert true_ece(unseen, result["version"]) < 0.04
    trained = exported_roles(result["version"])["train"]
    judging = pl.read_csv(next(Path().glob("roles-*/traffic/labels.csv")))
    assert len(trained.join(cooking, on=PAIR)) > 1000 and judging.join(trained, on=PAIR).is_empty()


@pytest.fixture
def held(live):
    result = cli("run", save(pl.concat([pairs(), inverted(pairs(500, seed=1))])), status=3)
    assert result["state"] == "refused" and result["held"][0]["rows"] == 500


def rows_in_roles():
    version = cli("run", "pairs.csv", "--candidate", "control", status=None)["version"]
    return {
        role: len(rows.join(pairs(500, seed=1), on=PAIR))
        for role, rows in exported_roles(version).items()
    }


def test_a_held_delivery_waits_in_no_role_until_it_is_mended(held):
    assert cli("run", "pairs.csv", status=3)["next"] == "quorabust delivery use 1 CHOICE"
    assert cli("status", "--check", status=3)["stale"] == []
    save(pl.concat([pl.read_csv("pairs.csv"), pairs(300, seed=2)]))
    assert sum(rows_in_roles().values()) == 0
    assert "no delivery 9" in cli("delivery", "use", 9, "none", status=1).stderr
    cli("delivery", "use", 1, "none", "--reason", "a broken export")
    save(pl.concat([pairs(), pairs(500, seed=1)]))
    assert sum(rows_in_roles().values()) == 500 and cli("status")["held"] == []


def test_a_delivery_that_may_only_train_judges_nothing(held):
    cli("delivery", "use", 1, "train")
    assert rows_in_roles() == {"train": 500, "tuning": 0, "calibration": 0, "final_holdout": 0}
    cli("delivery", "use", 1, "current", status=3)


def test_a_delivery_that_is_todays_truth_decides(live):
    grown = pl.concat([pairs(), strictly(600, 1)], how="vertical_relaxed")
    cli("run", save(grown), status=3)
    assert cli("delivery", "use", 1, "current")["stale"] == ["evidence"]
    result = cli("run", "pairs.csv")
    assert (result["judged_on"], result["verified_labels"]) == ("traffic", 600)
    assert true_ece(strictly(4000, 2), result["version"]) < 0.05


def test_a_sheet_that_is_added_to_the_sources_answers_the_request(live):
    cli("check", traffic(rare_duplicates()), status=3)
    labels = save(filled(sheet(), rare_duplicates()), "labels.csv")
    result = cli("run", "pairs.csv", labels)
    assert (result["held"], result["verified_labels"]) == ([], 400)
    cli("delivery", "use", 1, "none")
    assert cli("show", result["version"])["basis"] == "assumed"


def test_checked_traffic_that_arrives_with_broken_labels_is_still_held(live):
    cli("check", traffic(pairs(500, seed=1)))
    broken = save(inverted(pairs(500, seed=1)), "labels.csv")
    assert cli("run", "pairs.csv", broken, status=3)["held"][0]["rows"] == 500


def test_a_sheet_that_outlasts_its_mix_is_kept_for_that_mix(live):
    cli("check", traffic(rare_duplicates()), status=3)
    labels = save(filled(sheet(), rare_duplicates()), "labels.csv")
    cli("check", traffic(pairs(2000, seed=2)))
    assert "earlier query mix" in cli("recalibrate", "--labels", labels)["message"]
    assert cli("status")["stale"] == []
    assert cli("check", traffic(rare_duplicates(seed=3)))["verified_labels"] == 400


def test_unmarked_labels_test_nothing_once_the_policy_has_changed(trained):
    cli("label-policy", "set", "strict", "--guidelines", write("g.txt", "Only the very same."))
    labels = save(strictly(400, 1), "labels.csv")
    assert "--label-policy" in cli("check", labels)["message"]
    cli("check", labels, "--label-policy", "strict")
    assert cli("recalibrate")["triggers"] == ["label_policy"]


def test_real_rows_that_repeat_a_training_question_get_their_own_map():
    quora = pl.read_csv(real_data("quora.csv")).select(*PAIR, "is_duplicate")
    cli("run", save(quora[:20_000]), "--candidate", "lexical")
    release(1)
    trained = list(questions(exported_roles(1)["train"]))
    others = quora[20_000:60_000].with_columns(seen=pl.any_horizontal(pl.col(PAIR).is_in(trained)))
    assert all(true_ece(part) < 0.035 for part in others.partition_by("seen"))
    checked = cli("check", save(others[:2000].drop("seen"), "traffic.csv"))
    assert (checked["outcome"], checked["calibration"]["verdict"]) == ("unchanged", "pass")
    cli("export", 1, "--bundle", "model.zip")
    a, b = others.filter("seen")[:50].select(PAIR)
    assert quorabust.load("model.zip").predict(b, a).probs == quorabust.load().predict(a, b).probs
