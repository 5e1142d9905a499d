import itertools
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quorabust
from quorabust.core.arrays import Sample
from quorabust.core.settings import DecisionSettings
from quorabust.decision.policy import choose_thresholds
from quorabust.decision.promises import NoThreshold, precision_cut, recall_cut
from quorabust.decision.served import ThresholdChoice, choose_policy
from quorabust.decision.sweep import best_cut
from quorabust.model import select_decision_threshold

from helpers import cli, exported_roles, pairs, release, save, write

Y = [0, 0, 0, 1, 0, 1, 1, 1]
P = [0.10, 0.20, 0.40, 0.45, 0.55, 0.60, 0.80, 0.90]
COSTS = {"false_positive_cost": 4.0, "false_negative_cost": 1.0}


def test_the_worked_example():
    grid = [0.3, 0.5, 0.8]
    policy = select_decision_threshold(Y, P, thresholds=grid, optimize_for="expected_cost", **COSTS)
    assert (policy["threshold"], policy["expected_cost"]) == (0.8, 0.25)
    assert select_decision_threshold(Y, P, thresholds=grid, optimize_for="f1")["threshold"] == 0.3
    exact = select_decision_threshold(Y, P, optimize_for="expected_cost", **COSTS)
    assert (exact["threshold"], exact["expected_cost"]) == (0.6, 0.125)
    assert select_decision_threshold(Y, P)["threshold"] == 0.45


def test_no_cut_falls_inside_a_tie():
    assert select_decision_threshold([1, 0, 0], [0.4] * 3)["f1"] == 0.5
    best = select_decision_threshold([1, 0, 0], [0.4] * 3, optimize_for="accuracy")
    assert best["accuracy"] == pytest.approx(2 / 3) and best["threshold"] > 0.4


def test_ties_go_to_f1_then_the_middle_then_the_earlier():
    def chosen(y, p, grid):
        return select_decision_threshold(y, p, grid, "expected_cost")["threshold"]

    assert chosen([1, 0, 1], [0.3, 0.6, 0.9], [0.7, 0.1]) == 0.1
    assert chosen([0, 1], [0.1, 0.9], [0.2, 0.8, 0.55]) == 0.55
    assert [chosen([0, 1], [0.1, 0.9], grid) for grid in ([0.25, 0.75], [0.75, 0.25])] == [
        0.25,
        0.75,
    ]


def test_a_float32_score_at_the_threshold_is_marked():
    scores = np.float32([0.1, 0.7])
    threshold = float(repr(select_decision_threshold([0, 1], scores)["threshold"]))
    assert (
        (scores >= threshold).tolist()
        == (scores.astype(float) >= threshold).tolist()
        == [False, True]
    )


def by_hand(rows, threshold, objective):
    def weight(marked, label):
        return sum(w for score, y, w in rows if (score >= threshold) == marked and y == label)

    def ratio(top, bottom):
        return top / bottom if bottom else 0

    tp, fp, fn, tn = (
        weight(True, True),
        weight(True, False),
        weight(False, True),
        weight(False, False),
    )
    return {
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "fbeta": ratio(5 * tp, 5 * tp + fp + 4 * fn),
        "accuracy": (tp + tn) / (tp + fp + fn + tn),
        "balanced_accuracy": (ratio(tp, tp + fn) + ratio(tn, tn + fp)) / 2,
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "mcc": ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
        "expected_cost": -(4 * fp + fn) / (tp + fp + fn + tn),
    }[objective]


SCORES = [-3.0, -0.0, 0.0, 0.2, 0.5, 0.5000000000000001, 1.0, 40.0]
some_rows = st.lists(
    st.tuples(st.sampled_from(SCORES), st.booleans(), st.sampled_from([1, 1, 3])), min_size=1
)
GOALS = {
    **{name: {} for name in ("f1", "accuracy", "balanced_accuracy", "precision", "recall", "mcc")},
    "fbeta": {"beta": 2},
    "expected_cost": COSTS,
}


def sample_of(rows):
    scores, labels, weights = zip(*rows, strict=True)
    return Sample.of(scores, labels, None if set(weights) == {1} else weights)


@settings(max_examples=400)
@given(some_rows, st.sampled_from(sorted(GOALS)))
def test_the_sweep_finds_what_brute_force_finds(rows, objective):
    cut = best_cut(sample_of(rows), DecisionSettings(objective=objective, **GOALS[objective]))
    best = max(by_hand(rows, threshold, objective) for threshold in [*SCORES, 99])
    assert by_hand(rows, cut.threshold, objective) == pytest.approx(best, abs=1e-12)
    assert abs(cut.value) == pytest.approx(abs(best), abs=1e-12)


@given(some_rows, st.sampled_from([0.1, 0.5, 2]))
def test_the_review_band_is_the_cheapest_of_all(rows, review):
    def cost(low, high):
        return sum(
            w * (4 * (not y) if s >= high else review if s >= low else y) for s, y, w in rows
        )

    cuts = choose_thresholds(sample_of(rows), DecisionSettings(review_cost=review, **COSTS))
    best = min(cost(*band) for band in itertools.combinations_with_replacement([*SCORES, 99], 2))
    low = cuts.threshold if cuts.review_from is None else cuts.review_from
    assert cost(low, cuts.threshold) == pytest.approx(best)


def population(rng, groups, sizes):
    """Scores are uniform and calibrated. The rows of a group share their score and label."""
    p, size = rng.random(groups), rng.choice(sizes, groups)
    columns = (p, rng.random(groups) < p, np.ones(groups), np.arange(groups))
    return Sample.of(*(np.repeat(column, size) for column in columns))


@pytest.mark.parametrize("sizes", [[1], [5], [1, 1, 1, 2, 10]])
@pytest.mark.parametrize(
    ("find", "true_rate"),
    [(precision_cut, lambda t: (1 + t) / 2), (recall_cut, lambda t: 1 - t * t)],
)
def test_a_promise_is_missed_in_at_most_65_of_1000_trials(find, true_rate, sizes):
    rng = np.random.default_rng(0)
    cuts = [find(population(rng, 2000, sizes), 0.9, 0.95) for _ in range(1000)]
    rates = np.array([true_rate(cut) for cut in cuts if not isinstance(cut, NoThreshold)])
    assert (rates < 0.9).sum() <= 65
    # It must also be of use: often made, and not by marking next to nothing, or everything.
    assert len(rates) > 400 and rates.mean() < 0.95


def test_when_no_threshold_qualifies_it_says_how_many_labels_it_would_take():
    flawless = Sample.of(np.arange(20), np.arange(20) >= 10)
    # Ten flawless positives prove too little: it takes 29, and so about 38 more rows.
    assert recall_cut(flawless, 0.9, 0.95).more_labels == 38
    assert 20 <= precision_cut(flawless, 0.9, 0.95).more_labels <= 400
    noise = Sample.of(np.arange(500), np.arange(500) % 2 == 0)
    assert "better scorer" in str(precision_cut(noise, 0.9, 0.95))


def test_two_promises_leave_a_band_for_a_person_and_survive_weights():
    sample = population(np.random.default_rng(0), 20_000, [1])
    goal = DecisionSettings(precision_at_least=0.9, false_negative_rate_at_most=0.05)
    cuts = choose_thresholds(sample, goal)
    assert 0.8 < cuts.threshold < 0.85 and 0.19 < cuts.review_from < 0.05**0.5 and cuts.promise
    weighted = choose_thresholds(Sample.of(sample.scores, sample.labels, 1 + sample.scores), goal)
    assert weighted.promise == cuts.promise


@pytest.mark.parametrize("heavy", [0.02, 0.3])
def test_a_precision_promise_holds_where_the_heavy_rows_are_the_wrong_ones(heavy):
    """A share of the rows weighs five times as much, and is right only 0.85 times as often."""
    rng, missed, made = np.random.default_rng(0), 0, 0
    for _ in range(400):
        p, is_heavy = rng.random(3000), rng.random(3000) < heavy
        labels = rng.random(3000) < p * np.where(is_heavy, 0.85, 1)
        cut = precision_cut(Sample.of(p, labels, 1 + 4 * is_heavy), 0.75, 0.95)
        if not isinstance(cut, NoThreshold):
            made += 1
            missed += (1 + cut) / 2 * (1 - 0.15 * 5 * heavy / (1 + 4 * heavy)) < 0.75
    assert made > 150 and missed <= 26


def test_the_command_prints_the_bare_number():
    table = "".join(f"{p},{2 * y - 1}\n" for p, y in zip(P, Y, strict=True))
    assert cli("threshold", "-", stdin=table, text=True).stdout == "0.45\n"
    write("s.csv", "Score;Label\n" + table.replace(",", ";").replace(".", ","))
    costly = ["--objective", "expected_cost", "--false-positive-cost", 4]
    result = cli("threshold", "s.csv", *costly)
    assert (result["threshold"], result["value"], result["ideal_threshold"]) == (0.6, 0.125, 0.8)
    assert cli("threshold", "s.csv", *costly, "--thresholds", "0.3,0.5,0.8")["value"] == 0.25
    assert (
        "more labelled rows" in cli("threshold", "s.csv", "--recall-at-least", 0.9, status=3).stderr
    )
    assert "expected_cost" in cli("threshold", "s.csv", "--false-positive-cost", 4, status=1).stderr


def test_a_promise_in_the_flow_is_taken_on_the_calibration_role(live):
    write("quorabust.toml", "[decision]\nprecision_at_least = 0.6\nrecall_at_least = 0.95\n")
    assert cli("recalibrate")["triggers"] == ["decision_policy"]
    shown = cli("show", 2)
    policy, rows = shown["decision_policy"], exported_roles(2)["calibration"]
    assert policy["role_hash"] == shown["data"]["roles"]["calibration"]["hash"]
    assert "precision of at least 0.6" in policy["promise"] and cli("verify")["ok"]
    release(2)
    cli("predict", save(rows, "in.csv"), "--out", "out.csv")
    out = pl.read_csv("out.csv")
    assert out.filter(is_duplicate=1)["input_is_duplicate"].mean() > 0.6
    found = out.filter(input_is_duplicate=1).select(
        pl.max_horizontal("is_duplicate", "needs_review")
    )
    assert found.to_series().mean() > 0.95
    served = quorabust.load().predict(rows["question1"], rows["question2"])
    assert served.needs_review == out["needs_review"].to_list() and any(served.needs_review)

    write("quorabust.toml", "")
    refit = cli("recalibrate", "--labels", save(pairs(500, seed=4), "more.csv"))
    assert "precision of at least 0.6" in refit["decision_note"]


def test_a_promise_survives_a_row_that_is_set_aside(live):
    roles = exported_roles(1)
    bridge = [(roles["train"]["question1"][0], roles["final_holdout"]["question1"][0], 0)]
    grown = pl.concat([pairs(), pl.DataFrame(bridge, pairs().schema, orient="row")])
    write("quorabust.toml", "[decision]\nprecision_at_least = 0.6\n")
    version = cli("run", save(grown))["version"]
    shown = cli("show", version)
    assert shown["data"]["leftovers"]["joins_two_roles"] == 1
    assert "precision of at least 0.6" in shown["decision_policy"]["promise"]


def test_a_threshold_stays_unless_another_is_clearly_better():
    def chosen(seed, standing):
        sample = population(np.random.default_rng(seed), 1000, [1])
        choice = ThresholdChoice(DecisionSettings(), "tuning", "", standing)
        return choose_policy(choice, sample, None, None).threshold

    # For these scores, F1 is highest at (3 - 5 ** 0.5) / 2, or 0.38.
    assert len({chosen(seed, None) for seed in range(20)}) == 20
    assert sum(chosen(seed, 0.38) == 0.38 for seed in range(20)) >= 19
    assert all(0.25 < chosen(seed, 0.8) < 0.55 for seed in range(20))


def test_a_promise_that_cannot_be_kept_refuses_the_version(live):
    write("quorabust.toml", "[decision]\nprecision_at_least = 0.999\n")
    assert "No threshold can promise" in cli("recalibrate", status=3)["message"]
