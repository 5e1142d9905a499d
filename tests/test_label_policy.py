from pathlib import Path

import numpy as np
import polars as pl
import pytest

import quorabust
from quorabust.core.errors import InputError
from quorabust.core.label_policy import declare

from helpers import PAIR, cli, exported_roles, pairs, questions, real_data, release, save, write

STRICTLY = pairs(graded=True).select(*PAIR, is_duplicate=(pl.col("grade") >= 3.6).cast(pl.Int64))


def tighten():
    cli("label-policy", "set", "strict", "--guidelines", write("g.txt", "Only the very same."))


def test_only_a_moved_cut_keeps_the_judging_standard():
    loose = declare([], "loose", "Be fair.", 3)
    assert declare([loose], "strict", None, 4).standard == loose.standard
    assert declare([loose], "loose", None, 4).standard == loose.standard
    assert declare([loose], "strict", "Be harsh.", 4).standard != loose.standard
    assert declare([loose], "strict").standard != loose.standard
    assert declare([loose, declare([loose], "strict")], "loose") == loose
    with pytest.raises(InputError, match="need a new name"):
        declare([loose], "loose", "Be harsh.")


def test_promotion_refuses_a_calibration_fitted_under_an_old_policy(challenger):
    cli("approve", 2)
    tighten()
    refusal = cli("promote", 2, status=3)
    assert 'under label policy "default"; the current one is "strict"' in refusal.stderr
    assert refusal["next"] == "quorabust recalibrate --version 2"
    assert (cli("status")["live"], cli("status")["stale"]) == (1, ["label_policy"])
    assert quorabust.load().predict("a", "b").stale
    cli("withdraw")
    assert cli("rollback", "--to", 1, status=3)["next"] == "quorabust recalibrate --version 1"


def test_an_approval_does_not_survive_a_policy_that_changed_and_came_back(trained):
    cli("approve", 1)
    tighten()
    cli("label-policy", "set", "default")
    assert cli("promote", 1, status=3)["next"] == "quorabust evaluate 1"


@pytest.mark.parametrize("module", ["calibrate", "evaluate", "promote"])
def test_a_policy_that_changes_during_a_run_refuses_it(trained, monkeypatch, module):
    from quorabust.core.settings import load_settings
    from quorabust.flows import retrain
    from quorabust.registry.workspace import Workspace

    stage = getattr(retrain, module)

    def change_first(*arguments):
        with Workspace(load_settings()).writing() as model:
            model.set_policy("strict")
        return stage(*arguments)

    monkeypatch.setattr(retrain, module, change_first)
    monkeypatch.setenv("QUORABUST_APPROVALS__REQUIRED", "0")
    assert cli("run", "pairs.csv", status=3)["state"] == "refused"
    assert cli("status")["live"] is None


def test_grades_are_cut_again_with_no_new_judging():
    save(pairs(graded=True))
    assert "--positive-at" in cli("run", "pairs.csv", status=1).stderr
    cli("label-policy", "set", "loose", "--positive-at", 2.5)
    cli("run", "pairs.csv")
    release(1)
    cli("label-policy", "set", "strict", "--positive-at", 3.8)
    assert cli("evaluate", 1, status=3)["state"] == "refused"
    refit = cli("recalibrate")
    assert (refit["state"], refit["triggers"]) == ("awaiting_approval", ["label_policy"])
    assert refit["holdout"]["ece"] < refit["live_holdout"]["ece"] / 2
    assert cli("diff", 1, 2)["changed"].keys() >= {"label policy", "calibration"}
    assert "scorer" not in cli("diff", 1, 2)["changed"]
    rows = exported_roles(2)["calibration"]
    np.testing.assert_array_equal(rows["is_duplicate"], rows["grade"] >= 3.8)
    release(2)
    cli(
        "label-policy",
        "set",
        "rewritten",
        "--guidelines",
        write("g.txt", "New."),
        "--positive-at",
        3,
    )
    assert "grade" in pl.read_csv(cli("recalibrate", status=3)["to_label"]).columns


@pytest.mark.parametrize(
    "words",
    [
        ["recalibrate"],
        ["recalibrate", "--labels", "pairs.csv"],
        ["recalibrate", "--labels", "again.parquet", "--label-policy", "strict"],
        ["run", "pairs.csv", "--label-policy", "strict"],
    ],
)
def test_loading_old_labels_again_does_not_make_them_new(live, words):
    pairs().reverse().write_parquet("again.parquet")
    tighten()
    assert cli(*words, status=3)["state"] == "needs_labels"
    assert len(cli("list")["versions"]) == 1


def test_rows_judged_again_finish_the_refit_and_stay_for_later_runs(live):
    before = exported_roles(1)
    tighten()
    wanted = pl.read_csv(cli("recalibrate", status=3)["to_label"])
    assert len(wanted) == 400 and not questions(wanted) & questions(before["train"])
    assert cli("status")["next"] == "quorabust to-label --out FILE"
    cli("to-label", "--out", "wanted.csv")
    assert pl.read_csv("wanted.csv").equals(wanted)

    judged = wanted.drop("is_duplicate").join(STRICTLY, on=PAIR)
    assert cli("recalibrate", "--labels", save(judged, "judged.csv"))["triggers"] == [
        "label_policy"
    ]
    assert cli("recalibrate", "--labels", "judged.csv")["version"] == 2
    release(2)
    later = cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 1, status=None)["version"]
    for version in (2, later):
        roles = exported_roles(version)
        (folder,) = Path().glob(f"roles-{version}-*")
        deciding = pl.read_csv(folder / "traffic/labels.csv")
        assert sorted(deciding[STRICTLY.columns].rows()) == sorted(judged[STRICTLY.columns].rows())
        assert cli("show", version)["basis"] == "assumed"  # they are the sources' rows
        assert all(questions(roles[name]) <= questions(before[name]) for name in roles)
    lineage = cli("show", later)["scorer"]["trained_on"]["leftovers"]
    assert lineage["trains_under_old_policy"] == len(before["train"])


def test_new_rows_count_only_when_they_are_marked(live):
    tighten()
    unmarked, marked = pairs(3000, seed=1), pairs(3000, seed=2)
    assert cli("run", save(pl.concat([pairs(), unmarked])), status=3)["state"] == "needs_labels"
    save(pl.concat([pairs(), unmarked, marked]))
    roles = exported_roles(
        cli("run", "pairs.csv", "--label-policy", "strict", status=None)["version"]
    )
    assert set(roles["calibration"].select(PAIR).rows()) <= set(marked.select(PAIR).rows())
    assert len(roles["train"].join(unmarked, on=PAIR)) > 2990


def test_given_rows_that_share_a_training_question_are_counted_and_kept_out(live):
    train = exported_roles(1)["train"]
    leaky = train.head(300).with_columns(pl.col("question2") + " Again?")
    refusal = cli("recalibrate", "--labels", save(leaky, "a.csv"), status=3)
    assert "300 of the 300 given rows share a question" in refusal.stderr
    cli(
        "recalibrate",
        "--labels",
        save(pl.concat([leaky, pairs(500, seed=9)]), "b.csv"),
        status=None,
    )
    assert cli("show", 2)["data"]["leftovers"]["given_rows_sharing_a_training_question"] >= 300
    roles = exported_roles(2)
    assert all(not questions(roles[name]) & questions(train) for name in roles if name != "train")


def test_moving_the_cut_on_the_sts_benchmark():
    cli("label-policy", "set", "loose", "--positive-at", 3)
    cli("run", real_data("stsb.csv"))
    cli("approve", 1)
    cli("label-policy", "set", "strict", "--positive-at", 4)
    for words in (["promote", 1], ["rollback", "--to", 1]):
        assert "label policy" in cli(*words, status=3).stderr
    assert cli("evaluate", 1, status=3)["holdout"]["excess_ece"] > 0.2
    assert cli("recalibrate")["holdout"]["excess_ece"] <= 0.015


def test_an_undeclared_policy_is_an_error(live):
    assert (
        "label-policy set typo"
        in cli("run", "pairs.csv", "--label-policy", "typo", status=1).stderr
    )
