import json
import shutil
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import logit, softmax

import quorabust
from quorabust.calibration.temperature import Choices, confidence, fit_temperature
from quorabust.core.arrays import Sample
from quorabust.decision.abstention import least_confidence, lowest_share
from quorabust.kinds.intents.kind import Intents
from quorabust.kinds.intents.outcomes import IntentScorer, LabelScores
from quorabust.kinds.intents.synthetic import generate_intents
from quorabust.kinds.scorer import Candidate

from helpers import cli, exported_roles, failed_gates, real_data, release, save, serving, write

LEXICAL = ("--kind", "intents", "--candidate", "lexical")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("intents")):
        cli("run", save(generate_intents(6000), "intents.csv"), *LEXICAL)
        release(1)
    return folder


@pytest.fixture
def live(template, folder):
    shutil.copytree(template, folder, dirs_exist_ok=True)


def test_it_answers_when_sure_and_withholds_when_vague_or_out_of_scope(live):
    texts = ["i need to get a refund", "how do i fix my account", "can i knit a glacier"]
    answer = quorabust.load().predict(texts, explain=True)
    assert answer.choice[::2] == ["get_refund", None]
    assert answer.confidence[0] > 0.9 and 0.3 < answer.confidence[1] < 0.8
    why = answer.explanations[1]
    assert why.baseline + sum(why.contributions.values()) == pytest.approx(
        logit(answer.raw_probs[1]), abs=1e-4
    )

    fresh = generate_intents(3000, seed=1)
    rows = fresh.with_columns(choice=pl.Series(quorabust.load().predict(fresh["text"]).choice))
    answered = rows.filter(pl.col("label") != "other").drop_nulls("choice")
    assert (answered["choice"] == answered["label"]).mean() > 0.92
    assert rows.filter(label="other")["choice"].is_null().mean() > 0.85
    # Half of the answers to these phrases are wrong, so 95% is reached by withholding many.
    is_vague = pl.col("text").str.contains("fix my account|undo what|sort delivery")
    withheld = (
        rows.filter(pl.col("label") != "other")
        .group_by(is_vague)
        .agg(pl.col("choice").is_null().mean())
    )
    assert dict(withheld.rows())[True] > 0.3 and dict(withheld.rows())[False] < 0.02

    options = cli("show", 1)["decision_policy"]["options"]
    assert options[0]["withheld"] == 0 < options[-1]["withheld"]
    assert options[0]["accuracy_when_answered"] < 0.95 < options[-1]["accuracy_when_answered"]


def test_files_python_http_and_a_bundle_agree(live):
    rows = generate_intents(300, seed=2).drop("label")
    expected = quorabust.load().predict(rows["text"])
    cli("predict", save(rows, "new.csv"), "--out", "out.csv")
    scored = pl.read_csv("out.csv")
    assert scored["choice"].to_list() == expected.choice
    assert scored["confidence"].to_list() == expected.confidence
    cli("export", 1, "--bundle", "model.zip")
    alone = [quorabust.load("model.zip").predict(text).probs[0] for text in rows["text"][:3]]
    assert alone == expected.probs[:3]
    with serving() as client:
        served = client.post("/predict", json=rows.to_dict(as_series=False)).json()
        assert client.post("/predict", json={"question1": ["a"]}).status_code == 422
    assert (served["choice"], served["confidence"]) == (expected.choice, expected.confidence)
    assert cli("explain", served["request_id"])["choice"] == expected.choice
    cli("report", 1)
    assert "Accuracy when answered" in Path("default-1.html").read_text()


def test_a_new_head_gets_its_own_temperature_and_threshold(live):
    more = pl.concat([generate_intents(6000), generate_intents(1000, seed=3)])
    assert cli("run", save(more), "--candidate", "lexical", status=None)["triggers"] == ["model"]
    first, second = (cli("show", version).json for version in (1, 2))
    assert second["calibration"]["scorer"] == second["scorer"]["hash"] != first["scorer"]["hash"]
    assert second["decision_policy"]["min_confidence"] != first["decision_policy"]["min_confidence"]
    assert "another --name" in cli("run", "pairs.csv", "--kind", "pairs", status=1).stderr


def test_a_new_mix_asks_for_labels_and_is_refitted_with_them(live):
    same, emails = generate_intents(1000, seed=4), generate_intents(1500, voice="email")
    assert cli("check", save(same.drop("label"), "same.csv"))["outcome"] == "unchanged"
    asked = cli("check", save(emails.drop("label"), "traffic.csv"), status=3)
    assert asked["outcome"] == "needs_labels" and cli("status")["stale"] == ["query_mix"]
    cli("rollback", "--to", 1, status=3)
    wanted = pl.read_csv(asked["to_label"]).drop("label").join(emails, on="text")
    assert cli("recalibrate", "--labels", save(wanted))["triggers"] == ["query_mix"]
    release(2)
    assert cli("status")["stale"] == []
    assert cli("diff", 1, 2, "--on", "traffic.csv")["flips"]["rows"] == 1500


def test_answers_to_texts_out_of_scope_count_against_the_calibration():
    cli("run", save(generate_intents(3000, other_share=0)), *LEXICAL)
    release(1)

    def mixed(rows, seed):
        """Two in five read like a request that is in scope, and are none."""
        texts = generate_intents(rows, seed, other_share=0)
        stray = pl.int_range(pl.len()) % 5 < 2
        return texts.with_columns(label=pl.when(stray).then(pl.lit("other")).otherwise("label"))

    refit = cli("check", save(mixed(500, 1)), status=None)
    assert (refit["calibration"]["verdict"], refit["triggers"]) == ("fail", ["evidence"])
    unseen = mixed(3000, 2)
    served = quorabust.load(version=2).predict(unseen["text"])
    right = np.array(served.best_label) == unseen["label"].to_numpy()
    assert np.mean(served.confidence) == pytest.approx(right.mean(), abs=0.05)
    assert "threshold_found" in failed_gates(refit)


def test_a_renamed_label_is_a_change_of_policy(live):
    renamed = generate_intents(6000).with_columns(pl.col("label").replace("get_refund", "refund"))
    result = cli("run", save(renamed), "--candidate", "lexical")
    changes = {"added": ["refund"], "removed": ["get_refund"]}
    assert result["label_changes"] == cli("diff", 1, 2)["label_changes"] == changes
    assert cli("status")["stale"] == ["label_policy"]
    release(2)
    refusal = cli("rollback", status=3)
    assert "retired: 'get_refund'" in refusal.stderr and refusal["next"] == "quorabust run SOURCE"
    cli("recalibrate", "--version", 1, status=3)
    cli("report", 2)
    assert "The label set has changed" in Path("default-2.html").read_text()


def test_a_new_label_policy_takes_new_judgements(live):
    cli("label-policy", "set", "merged", "--guidelines", write("g.txt", "Undoing is a refund."))
    asked = cli("recalibrate", status=3)
    cli("rollback", "--to", 1, status=3)
    truth = generate_intents(6000).with_columns(
        label=pl.when(pl.col("text").str.contains("undo"))
        .then(pl.lit("get_refund"))
        .otherwise("label")
    )
    judged = pl.read_csv(asked["to_label"]).drop("label").join(truth, on="text")
    assert cli("recalibrate", "--labels", save(judged), status=None)["triggers"] == ["label_policy"]
    assert cli("show", 2)["stale"] == []


def test_few_examples_are_cross_fitted_also_on_a_refit():
    rows = generate_intents(160, other_share=0)
    lonely = pl.DataFrame({"text": ["please gift wrap it"], "label": ["gift_wrap"]})
    tests = generate_intents(400, seed=5, other_share=0)
    pins = ("--pin", f"final_holdout={save(tests, 'test.csv')}")
    cli("run", save(pl.concat([rows, lonely])), *pins, *LEXICAL, status=None)
    roles, fitted = exported_roles(1), cli("show", 1)["calibration"]
    # The lonely label has no training example in its fold, so it is skipped.
    usable = pl.concat([roles["train"], roles["calibration"]]).filter(
        pl.col("label") != "gift_wrap"
    )
    assert fitted["cross_fitted"] and fitted["rows"] == len(usable)
    assert cli("show", 1)["holdout"]["excess_ece"] < 0.1

    write("quorabust.toml", "[decision]\naccuracy_at_least = 0.9\n")
    cli("recalibrate", status=None)
    assert cli("show", 2)["calibration"] == fitted


def test_pinned_roles_stay_whole_and_overlaps_leave_train():
    train, validation, test = (generate_intents(n, seed) for seed, n in enumerate((900, 500, 300)))
    copies = test.head(7).with_columns(pl.col("text").str.to_uppercase())
    pins = [
        word
        for role, rows in (("validation", validation), ("final_holdout", test))
        for word in ("--pin", f"{role}={save(rows, f'{role}.csv')}")
    ]
    cli("run", save(pl.concat([train, copies])), *pins, *LEXICAL, status=None)
    roles = exported_roles(1)
    assert cli("show", 1)["audit"]["overlapping_rows"] == 7
    assert set(roles["train"]["text"]) == set(train["text"])
    assert set(roles["final_holdout"]["text"]) == set(test["text"])
    assert {*roles["tuning"]["text"], *roles["calibration"]["text"]} == set(validation["text"])


def test_banking77s_overlaps_are_counted():
    pins = (
        f"train={real_data('banking77-train.csv')}",
        f"final_holdout={real_data('banking77-test.csv')}",
    )
    found = cli("audit", "--kind", "intents", "--pin", pins[0], "--pin", pins[1])
    assert found["overlapping_rows"] >= 25 and found["unusable_rows"] < 10


def test_zero_shot_reads_descriptions_and_a_head_beats_it(encoder_model):
    rows = generate_intents(1000, other_share=0)
    rows = rows.with_columns(pl.col("label").replace("get_invoice", "x7"))
    write("quorabust.toml", '[intents.descriptions]\nx7 = "an invoice, a bill or a receipt"\n')
    zero = cli("run", save(rows), "--kind", "intents", "--candidate", "zero-shot", status=None)
    assert quorabust.load(version=1).predict("download the invoice").best_label == ["x7"]
    assert cli("show", 1)["calibration"]["method"].startswith("temperature")
    head = cli("run", "pairs.csv", "--candidate", "embedding", status=None)
    assert head["holdout"]["accuracy"] > zero["holdout"]["accuracy"] > 0.5


def test_the_temperature_is_recovered_and_luck_earns_no_certainty():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 6)) * 6
    truth = (softmax(logits / 3, axis=1).cumsum(axis=1) < rng.random((5000, 1))).sum(axis=1)
    assert fit_temperature(Choices(logits, truth), np.ones(5000)) == pytest.approx(3, rel=0.05)
    lucky = Choices(logits[:20], logits[:20].argmax(axis=1))
    found = confidence(lucky.logits, fit_temperature(lucky, np.ones(20)))
    assert found.mean() == pytest.approx(21 / 22)


def test_cuts_for_withholding():
    answers = Sample.of([0.2, 0.4, 0.6, 0.8, 0.9], [0, 1, 0, 1, 1])
    assert [least_confidence(answers, wanted) for wanted in (0.5, 0.75, 0.9)] == [0, 0.4, 0.8]
    assert least_confidence(Sample.of([0.9], [0]), 0.5) is None
    values = np.arange(1.0, 40)
    assert lowest_share(values, np.ones(39), 0.1) == 4
    assert lowest_share(values[:5], np.ones(5), 0.1) is None


class WordVotes(IntentScorer):
    """A candidate of someone's own, written as the architecture page says."""

    other, labels = "other", ()

    def __init__(self, counts):
        self.counts, self.labels = counts, sorted(counts)

    @classmethod
    def fit(cls, data):
        rows = data.train.filter(pl.col("label") != "other").group_by("label").agg("text")
        return cls({label: Counter(" ".join(texts).split()) for label, texts in rows.rows()})

    def read(self, rows):
        logits = [
            [sum(np.log(self.counts[k].get(w, 0) + 0.1) for w in text.split()) for k in self.labels]
            for text in rows["text"]
        ]
        return LabelScores(np.reshape(logits, (len(rows), len(self.labels))), np.ones(len(rows)))

    def explain(self, rows):
        return []

    def to_files(self):
        return {"counts.json": json.dumps(self.counts, sort_keys=True).encode()}

    @classmethod
    def from_files(cls, files):
        return cls(json.loads(files["counts.json"]))


def test_a_candidate_that_is_no_built_in_classifier_is_calibrated_and_served(monkeypatch):
    monkeypatch.setitem(Intents.candidates, "words", Candidate(WordVotes))
    model = quorabust.Model(kind="intents")
    outcome = model.run(generate_intents(1500), candidates="words")
    assert outcome.candidate == "words" and outcome.holdout.accuracy > 0.7
    assert not model.show(1).calibration.cross_fitted
    scored = model.predict(pl.DataFrame({"text": ["i need to get a refund", " "]}), version=1)
    assert scored["best_label"].to_list() == ["get_refund", None]
