import numpy as np
import polars as pl
import pytest

import quorabust
from quorabust.core.arrays import Sample
from quorabust.data import cells
from quorabust.kinds.pairs.synthetic import generate_pairs
from quorabust.metrics.probability import ece, excess_ece
from quorabust.mix.sample import as_mix, draw
from quorabust.mix.shift import Observed, find_shift

from helpers import (
    PAIR,
    PAIRS,
    cli,
    exported_roles,
    filled,
    pairs,
    rare_duplicates,
    real_data,
    release,
    save,
    sheet,
    traffic,
    true_ece,
    write,
)

COOKING = pairs(2500, topic="cooking")


def shift(old, new):
    mixes = (
        as_mix(rows.with_columns(segment=pl.lit(None, pl.String)), PAIRS)[1] for rows in (old, new)
    )
    return find_shift(*map(Observed, mixes), PAIRS, 0.1)


def test_the_same_population_raises_no_alarm():
    assert not any(shift(pairs(), pairs(500, seed)).moved for seed in range(1, 15))
    assert not shift(pairs(), pairs()).moved


def test_a_certain_but_small_shift_is_not_one():
    found = shift(pairs(20_000), pl.concat([pairs(19_000, seed=1), COOKING[:1200]]))
    assert 0.04 < found.distance < 0.1 and not found.moved


def test_a_new_topic_is_measured_and_named():
    found = shift(pairs(), pl.concat([pairs(1600, seed=1), COOKING[:400]]))
    assert found.moved and found.distance == pytest.approx(0.2, abs=0.03)
    assert {tuple(example) for example in found.examples} <= set(COOKING.select(PAIR).rows())
    assert any(trait.before == 0 and trait.now > 0.02 for trait in found.traits)


def test_pairs_that_are_proposed_differently_are_a_shift():
    rows = pairs(1000, seed=1)
    found = shift(pairs(), rows.with_columns(pl.col("question2").shuffle(0)))
    assert found.moved and any("sharing" in trait.what for trait in found.traits)


def test_real_medical_questions_among_quora_traffic_are_noticed():
    quora, medical = (
        pl.read_csv(real_data(name)).select(PAIR) for name in ("quora.csv", "medical.csv")
    )
    assert not shift(quora[:5000], quora[5000:7000]).moved
    assert shift(quora[:5000], pl.concat([quora[5000:6600], medical.sample(400, seed=0)])).moved


def test_a_sample_is_uniform_across_batches():
    parts = (pl.DataFrame({"batch": [number] * 5000}) for number in range(4))
    assert draw(parts, PAIRS, 4000)["batch"].value_counts()["count"].to_list() == pytest.approx(
        [1000] * 4, abs=100
    )


def test_like_traffic_is_unchanged_and_little_traffic_is_insufficient(live):
    rows = pairs(2000, seed=1)
    result = cli("check", traffic(rows))
    assert (result["outcome"], result["version"]) == ("unchanged", 1)
    marked = np.array(quorabust.load().predict(rows["question1"], rows["question2"]).is_duplicate)
    precision = rows["is_duplicate"].to_numpy()[marked].mean()
    assert result["estimate"]["precision"] == pytest.approx(precision, abs=0.06)
    assert cli("check", traffic(COOKING[:100]))["outcome"] == "insufficient"
    assert cli("status")["stale"] == []
    blank = traffic(rows.with_columns(question2=pl.lit("")))
    assert "line 2: question2 is blank" in cli("check", blank, status=1).stderr


def test_unknown_traffic_needs_labels_which_then_serve_every_later_run(challenger):
    cli("approve", 2)
    asked = cli("check", traffic(COOKING), status=3)
    assert (asked["outcome"], asked["rows_to_label"]) == ("needs_labels", 400)
    assert (cli("status")["live"], cli("status")["stale"]) == (1, ["query_mix"])
    cli("promote", 2, status=3)
    assert cli("check", "traffic.csv", status=3)["outcome"] == "needs_labels"
    assert cli("run", "pairs.csv", status=3)["state"] == "needs_labels"
    other = cli("recalibrate", "--labels", save(pairs(500, seed=1), "old.csv"), status=3)
    assert "unlike the current query mix" in other["message"]

    refit = cli("recalibrate", "--labels", save(filled(sheet(), COOKING), "labels.csv"))
    assert refit["triggers"] == ["query_mix"]
    release(3)
    later = cli("run", "pairs.csv", "--candidate", "lexical", "--seed", 2, status=None)
    assert (later["stale"], later["judged_on"]) == ([], "traffic")
    unseen = pairs(4000, seed=1, topic="cooking")
    assert max(true_ece(unseen, v) for v in (3, later["version"])) < true_ece(unseen, 1) - 0.02

    back = cli("check", traffic(pairs(2000, seed=1)))
    assert back["outcome"] == "refitted" and "earlier mix" in back["message"]
    assert exported_roles(back["version"])["calibration"].join(COOKING, on=PAIR).is_empty()
    assert cli("rollback", "--to", 1)["live"] == 1


def test_rarer_duplicates_show_in_the_scores_and_a_blend_of_labelled_mixes_needs_no_labels(live):
    asked = cli("check", traffic(rare_duplicates()), status=3)
    assert asked["shift"]["text_distance"] < 0.1 < -asked["shift"]["scores"]["effect"]
    assert asked["outcome"] == "needs_labels" and "estimate" not in asked.json
    cli("recalibrate", "--labels", save(filled(sheet(), rare_duplicates()), "labels.csv"))
    release(2)
    assert true_ece(rare_duplicates(4000, seed=2)) < 0.03

    cli("check", traffic(COOKING), status=3)
    cli("recalibrate", "--labels", save(filled(sheet(), COOKING), "labels.csv"))
    release(3)
    blend = pl.concat([rare_duplicates(1500, seed=3), pairs(1000, seed=3, topic="cooking")])
    refit = cli("check", traffic(blend), status=None)
    assert (refit["outcome"], refit["basis"]) == ("refitted", "assumed")
    shares = cli("show", refit["version"])["calibration"]["labelled_mixes"]
    assert sorted(shares.values())[-2:] == pytest.approx([0.4, 0.6], abs=0.1)


def test_a_fifth_of_another_topic_is_never_refitted_without_labels():
    cli("run", save(pairs(1200)))
    blend = pl.concat([pairs(1600, seed=1), COOKING[:400]])
    assert cli("check", traffic(blend), status=3)["outcome"] == "needs_labels"


@pytest.mark.soak
def test_real_traffic_that_turns_medical_needs_labels_and_is_then_calibrated():
    medical = pl.read_csv(real_data("medical.csv"))
    medical = medical.with_columns(cells.text(medical[name]) for name in PAIR)
    cli("run", real_data("quora.csv"))
    release(1)
    wanted = pl.read_csv(cli("check", traffic(medical), status=3)["to_label"]).select(PAIR)
    cli("recalibrate", "--labels", save(medical.join(wanted, on=PAIR, how="semi"), "labels.csv"))
    release(2)
    others = medical.join(wanted, on=PAIR, how="anti")
    for version in (2, cli("run", real_data("quora.csv"))["version"]):
        served = quorabust.load(version=version).predict(*others.select(PAIR)).probs
        assert ece(Sample.of(served, others["is_duplicate"])) <= 0.06


def test_traffic_that_returns_makes_the_live_version_current_again(live):
    cli("check", traffic(COOKING), status=3)
    assert cli("check", traffic(pairs(2000, seed=1)))["outcome"] == "unchanged"
    assert cli("status")["stale"] == []


def test_moved_segment_shares_are_refitted_with_no_new_labels():
    def rows(count, seed, forum):
        return generate_pairs(count, seed, segments={"forum": forum, "support": 1 - forum}).drop(
            "grade"
        )

    write("quorabust.toml", "[roles]\ncalibration = 0.5\ntuning = 0.1\nfinal_holdout = 0.2\n")
    cli("run", save(rows(60_000, 0, 0.9)))
    release(1)
    result = cli("check", traffic(rows(2000, 1, 0.3)))
    assert (result["outcome"], result["triggers"]) == ("refitted", ["query_mix"])
    assert {moved["what"] for moved in result["shift"]["segments"]} == {"forum", "support"}
    weighted, calibration = exported_roles(2)["calibration"], cli("show", 2)["calibration"]
    share = weighted.filter(segment="support")["weight"].sum() / weighted["weight"].sum()
    assert share == pytest.approx(0.7, abs=0.04)
    weights = weighted["weight"].to_numpy()
    assert calibration["effective_rows"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    release(2)
    predictor, fresh = quorabust.load(), rows(3000, 2, 0.3)
    for part in (fresh, *fresh.partition_by("segment")):
        served = predictor.predict(
            part["question1"], part["question2"], segments=part["segment"]
        ).probs
        assert excess_ece(Sample.of(served, part["is_duplicate"])) <= 0.015
    pair = ("How do I reset the app offline?", "How do I reset the app on Linux?")
    forum, support, unseen, absent = (
        predictor.predict(*pair, segments=s).probs for s in ("forum", "support", "new", None)
    )
    assert forum < unseen == absent < support

    unknown = rows(2000, 3, 0.3).with_columns(pl.col("segment").replace("support", "partners"))
    assert cli("check", traffic(unknown), status=3)["outcome"] == "needs_labels"


def test_arrivals_never_become_the_mix(live):
    mix = cli("status")["query_mix"]
    alike = pairs(4000, seed=1).filter(pl.col("question1").str.starts_with("How"))
    assert not cli("run", save(pl.concat([pairs(), alike])))["held"]
    assert (cli("status")["query_mix"], cli("status")["stale"]) == (mix, [])


def test_the_holdout_budget_counts_scorers_warns_and_never_blocks(challenger):
    write("quorabust.toml", "[roles]\nholdout_budget = 2\nsuccessor_rows = 600\n")
    assert "has judged 2 scorers" in cli("evaluate", 2).stderr
    assert cli("status")["holdout_uses"] == 2
    grown = pl.concat([pairs(), pairs(3000, seed=1)])
    cli("run", save(grown), "--candidate", "lexical")
    assert cli("show", 3)["data"]["leftovers"]["successor_rows"] == pytest.approx(300, abs=10)
    cli("run", save(pl.concat([grown, pairs(4000, seed=2)])), "--candidate", "lexical")
    assert cli("status")["holdout_uses"] == 1
    retired = exported_roles(1)["final_holdout"]
    assert len(retired.join(exported_roles(4)["train"], on=PAIR)) == len(retired)
    gates = {gate["gate"]: gate["passed"] for gate in cli("evaluate", 2, status=None)["gates"]}
    assert gates["roles_disjoint"]
