import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import ndcg_score

import quorabust
from quorabust.core.arrays import Sample
from quorabust.kinds.rankings.synthetic import generate_rankings
from quorabust.metrics.probability import ece
from quorabust.metrics.ranking import by_query

from helpers import (
    cli,
    exported_roles,
    failed_gates,
    filled,
    release,
    save,
    serving,
    sheet,
    traffic,
    write,
)

RANKINGS, SCORES = ("--kind", "rankings"), ["bm25", "similarity"]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("rankings")):
        rows = save(generate_rankings(1000), "results.csv")
        cli("run", rows, *RANKINGS, "--external-version", "v1")
        release(1)
    return folder


@pytest.fixture
def live(template, folder):
    shutil.copytree(template, folder, dirs_exist_ok=True)


def predicted(rows, version=None):
    predictor = quorabust.load(version=version)
    return predictor.predict(rows["query_id"], query=rows["query"], features=rows.to_dict())


def letor(rows):
    lines = rows.select(
        pl.format("{} qid:{} 1:{} 2:{} # docid = {}", "grade", "query_id", *SCORES, "doc_id")
    )
    return "\n".join(lines.to_series())


def test_ndcg_is_scikit_learns_and_mrr_is_by_hand():
    rows = generate_rankings(40).with_columns(positive=pl.col("grade") > 0, weight=1.0, group=0)
    rows = rows.filter(pl.col("positive").any().over("query_id"))
    found = by_query(rows, rows["similarity"].to_numpy())
    parts = rows.partition_by("query_id", maintain_order=True)
    expected = [ndcg_score([2 ** p["grade"] - 1], [p["similarity"]], k=10) for p in parts]
    ranks = [p.sort("similarity", descending=True)["positive"].arg_max() + 1 for p in parts]
    assert sorted(found["ndcg_at_10"]) == pytest.approx(sorted(expected))
    assert sorted(found["mrr"]) == pytest.approx(sorted(1 / rank for rank in ranks))


def test_lambdamart_trains_from_letor_text_with_roles_by_query():
    rows = generate_rankings(700)
    table = rows.rename({"bm25": "feature_1", "similarity": "feature_2"}).drop("query")
    source = write("results.txt", letor(rows))
    assert (
        cli("audit", source, *RANKINGS)["snapshot"]
        == cli("audit", save(table), *RANKINGS)["snapshot"]
    )
    result = cli("run", source, *RANKINGS)
    assert result["candidate"] == "lambdamart" and result["holdout"]["ndcg_at_10"] > 0.75
    queries = [set(role["query_id"]) for role in exported_roles(1).values()]
    assert sum(map(len, queries)) == len(set().union(*queries)) == 700
    assert cli("predict", source, "--out", "out.csv", "--version", 1)["unscored"] == 0
    broken = write("broken.txt", f"{letor(rows[:2])}\n1 qid:7 1:0.5 1:0.6")
    assert "broken.txt, line 3" in cli("audit", broken, status=1).stderr


def test_a_map_keeps_each_querys_order_and_all_paths_agree(live):
    rows = generate_rankings(60, seed=1).sample(fraction=1, shuffle=True, seed=0)
    answer = predicted(rows)
    table = rows.with_columns(raw=pl.Series(answer.raw_probs), prob=pl.Series(answer.probs))
    assert table.sort("raw").select((pl.col("prob").diff().over("query_id") >= 0).all()).item()
    assert np.all(np.diff(np.array(answer.probs)[answer.merged_order]) <= 0)

    cli("predict", save(rows, "new.csv"), "--out", "out.csv")
    assert pl.read_csv("out.csv")["prob"].to_list() == answer.probs
    one = table.filter(query_id=rows["query_id"][0])
    body = one.select("query_id", "query").to_dict(as_series=False)
    body["features"] = one.select(SCORES).to_dict(as_series=False)
    with serving() as client:
        assert client.post("/predict", json=body).json()["probs"] == one["prob"].to_list()
        for change in ({"external_version": "v0"}, {"features": {"bm25": [1.0]}}):
            assert client.post("/predict", json=body | change).status_code == 422
    cli("report", 1)
    assert "NDCG@10" in Path("default-1.html").read_text()


def test_no_good_results_misses_about_as_few_queries_as_asked(live):
    rows = generate_rankings(2000, seed=2)
    queries = (
        rows.with_columns(empty=pl.Series(predicted(rows).no_good_results))
        .group_by("query_id")
        .agg(pl.col("empty").first(), good=pl.col("grade").max() > 0)
    )
    missed, caught = (queries.filter(good=good)["empty"].mean() for good in (True, False))
    assert missed < 0.1 and caught > 0.3


def test_bucketed_maps_are_chosen_only_where_the_scale_depends_on_the_query(monkeypatch):
    def worst_bucket(name, words):
        monkeypatch.setenv("QUORABUST_NAME", name)
        rows = generate_rankings(1500, words=words).drop("similarity")
        cli("run", save(rows), *RANKINGS, "--external-version", "v1", status=None)
        fresh = generate_rankings(1000, seed=3, words=words)
        answer = quorabust.load(name, 1).predict(*fresh[:, :2], features=fresh.to_dict())
        sample, lengths = (
            Sample.of(answer.probs, fresh["grade"] > 0),
            fresh["query"].str.count_matches(" "),
        )
        worst = max(ece(sample[(lengths == n - 1).to_numpy()]) for n in words)
        return cli("show", 1)["calibration"]["method"], worst

    assert " by " not in worst_bucket("even", (3,))[0]
    method, bucketed = worst_bucket("uneven", (1, 3, 6))
    uneven = quorabust.load("uneven", 1)
    untold = uneven.predict("q", features={"bm25": [5.0, 9.0]})
    assert untold.probs == uneven.calibration.map(untold.raw_probs).tolist()
    monkeypatch.setenv("QUORABUST_CALIBRATION__QUERIES", "global")
    assert method == "platt by length" and bucketed < worst_bucket("global", (1, 3, 6))[1] / 2


def test_a_new_ranker_version_is_a_new_model(live):
    better = save(generate_rankings(1000, noise=0.5), "better.csv")
    assert "declare its new version" in cli("run", better, status=1).stderr
    assert "very scores" in cli("run", "results.csv", "--external-version", "v2", status=1).stderr
    result = cli("run", better, "--external-version", "v2")
    assert result["triggers"] == ["model"] and cli("status")["stale"] == ["scorer"]
    assert result["holdout"]["ndcg_at_10"] > result["live_holdout"]["ndcg_at_10"]
    release(2)
    assert "v1" in cli("rollback", status=3).stderr
    cli("recalibrate", "--version", 1, status=3)


def test_a_new_mix_and_a_new_cut_are_refitted(live):
    cli("label-policy", "set", "strict", "--positive-at", 2)
    cli("rollback", "--to", 1, status=3)
    refit = cli("recalibrate", status=None)
    assert refit["triggers"] == ["label_policy"]
    assert refit["holdout"]["ece"] < refit["live_holdout"]["ece"] / 2

    cli("label-policy", "set", "default")
    same, long = generate_rankings(300, seed=4), generate_rankings(500, words=(12,))
    assert cli("check", save(same.drop("grade")))["outcome"] == "unchanged"
    asked = cli("check", save(long.drop("grade")), status=3)
    wanted = pl.read_csv(asked["to_label"])
    whole = long.join(wanted, on="query_id", how="semi")
    assert len(whole) == len(wanted) and cli("status")["stale"] == ["query_mix"]
    refit = cli("recalibrate", "--labels", save(long), status=None)
    assert refit["triggers"] == ["query_mix"]
    assert refit["holdout"]["ece"] < refit["live_holdout"]["ece"] / 2


def test_fewer_relevant_documents_take_forty_queries_even_with_no_document_ids(live):
    def thinned(queries, seed):
        rows = generate_rankings(queries, seed).drop("doc_id")
        return rows.filter((pl.col("grade") == 0) | (pl.int_range(pl.len()) % 5 == 0))

    world, unseen = thinned(600, 5), thinned(1000, 6)
    assert cli("check", traffic(world, "grade"), status=3)["shift"]["scores"]["effect"] < -0.1
    wanted = sheet()
    assert wanted["query_id"].n_unique() == 40
    labels = filled(wanted, world, ["query_id", *SCORES], "grade")
    assert cli("recalibrate", "--labels", save(labels))["verified_labels"] == len(wanted)
    stale, refitted = (
        ece(Sample.of(predicted(unseen, v).probs, unseen["grade"] > 0)) for v in (1, 2)
    )
    assert refitted < 0.03 < stale / 2
    assert cli("run", "results.csv", status=None)["judged_on"] == "traffic"


def test_better_order_does_not_excuse_worse_calibration(live):
    write("quorabust.toml", '[calibration]\nmethod = "none"\n')
    sharper = generate_rankings(1000, noise=0.3).with_columns(pl.col("similarity") / 2 + 0.5)
    result = cli("run", save(sharper.drop("bm25")), "--external-version", "v2", status=3)
    assert result["holdout"]["ndcg_at_10"] > result["live_holdout"]["ndcg_at_10"]
    assert "calibrated" in failed_gates(result)
    assert not failed_gates(result) & {"ndcg_no_worse", "mrr_no_worse"}


def test_better_calibration_does_not_excuse_worse_order(monkeypatch):
    def scores(noise):
        rows = generate_rankings(1000, noise=noise).drop("bm25")
        return save(rows.with_columns(pl.col("similarity") / 2 + 0.5))

    with monkeypatch.context() as patch:
        patch.setenv("QUORABUST_CALIBRATION__METHOD", "none")
        first = cli("run", scores(0.3), *RANKINGS, "--external-version", "v1", status=3)
    waivers = [word for gate in failed_gates(first) for word in ("--waive", gate)]
    cli("approve", 1, *waivers, "--reason", "only its order is used")
    cli("promote", 1)
    result = cli("run", scores(1.0), "--external-version", "v2", status=3)
    assert result["holdout"]["ece"] < result["live_holdout"]["ece"]
    assert failed_gates(result) == {"ndcg_no_worse", "mrr_no_worse"}


def test_a_row_of_totals_is_no_query():
    table = generate_rankings(20).write_csv() + "Total,,,95,2000.5,3.1\n"
    (finding,) = cli("audit", write("results.csv", table), *RANKINGS)["findings"]
    assert (finding["effect"], finding["rows"]) == ("set aside", 1)


def test_a_frame_is_scored_a_whole_query_at_a_time_in_any_order(live):
    rows, model = generate_rankings(20, seed=5).drop("grade"), quorabust.Model()
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    assert model.predict(shuffled).sort("doc_id").equals(model.predict(rows))
    assert model.predict(rows[:0]).columns == model.predict(rows).columns


def test_the_audit_names_each_fault_by_its_type():
    rows = generate_rankings(3).cast(pl.String)
    rows[0, "query_id"], rows[1, "query_id"], rows[2, "bm25"] = "Total", " ", "left blank"
    findings = quorabust.Model(kind="rankings").audit(rows).findings
    assert [each.check for each in findings] == ["row_of_totals", "blank_text", "bad_number"]


def test_a_feature_beyond_single_precision_is_just_very_large():
    rows = generate_rankings(600).with_row_index()
    huge = pl.when(pl.col("index") % 50 == 0).then(1e308).otherwise("bm25")
    rows = rows.with_columns(bm25=huge).drop("index")
    assert cli("run", save(rows), *RANKINGS, "--candidate", "lambdamart", status=None)["version"]
    features = {"bm25": [1e39, 1e308], "similarity": [-1e39, -1e308]}
    answer = quorabust.load(version=1).predict(["q", "r"], features=features, explain=True)
    assert answer.raw_probs[0] == answer.raw_probs[1] and answer.explanations
