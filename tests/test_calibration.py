import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from sklearn.calibration import _SigmoidCalibration
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from quorabust.calibration.maps import Knots, Map
from quorabust.calibration.methods import METHODS, fit_map
from quorabust.calibration.segments import blend, fit_segments
from quorabust.calibration.selection import calibrate
from quorabust.core.arrays import Sample

from helpers import cli, write

GRID = np.linspace(0.01, 0.99, 99)


def distorted(truth=lambda p: p, rows=20_000, seed=0):
    rng = np.random.default_rng(seed)
    p = rng.uniform(0.01, 0.99, rows)
    return Sample.of(p, rng.random(rows) < truth(p))


def overconfident(p):
    return expit(0.5 * logit(p) + 0.4)


def bent(p):
    return expit(2.5 * np.log(p) - 0.2 * np.log1p(-p) + 2)


def stepped(p):
    return 0.1 + 0.4 * (p > 0.3) + 0.4 * (p > 0.7)


@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_agrees_with_scikit_learn(weighted):
    sample = distorted(bent, 3000)
    x = sample.scores.round(2) * 40 - 10
    w = np.random.default_rng(0).integers(0, 4, len(x)) if weighted else None
    theirs = IsotonicRegression(out_of_bounds="clip").fit(x, sample.labels, sample_weight=w)
    at = np.linspace(-20, 40, 999)
    ours = fit_map(Sample.of(x, sample.labels, w), "isotonic").unclipped(at)
    np.testing.assert_allclose(ours, theirs.predict(at), atol=1e-9)


def test_the_sigmoid_is_scikit_learns_logistic_regression_on_the_score():
    sample, w = distorted(bent, 500), np.linspace(0.5, 2, 500)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(
        sample.scores[:, None], sample.labels, w
    )
    ours = fit_map(Sample.of(sample.scores, sample.labels, w), "sigmoid")(GRID)
    np.testing.assert_allclose(ours, theirs.predict_proba(GRID[:, None])[:, 1], atol=1e-9)


def test_platt_is_scikit_learns_on_the_logit():
    sample = distorted(overconfident, 500)
    theirs = _SigmoidCalibration().fit(logit(sample.scores), sample.labels.astype(int))
    # Their solver stops at about this precision.
    np.testing.assert_allclose(
        fit_map(sample, "platt")(GRID), theirs.predict(logit(GRID)), atol=1e-6
    )


@pytest.mark.parametrize(
    ("truth", "method"),
    [(lambda p: p, "none"), (overconfident, "platt"), (bent, "beta"), (stepped, "smooth_isotonic")],
)
def test_auto_picks_the_simplest_map_that_fits(truth, method):
    fitted = calibrate(distorted(truth)).map
    assert fitted.method == method
    assert np.abs(fitted(GRID) - truth(GRID)).mean() < 0.02


def test_unbounded_scores_are_mapped_even_when_groups_are_too_few_to_compare():
    sample = distorted(rows=50)
    assert (
        calibrate(Sample.of(20 * sample.scores, sample.labels, groups=[0] * 50)).map.method
        == "platt"
    )


def test_temperature_only_scales_the_logit():
    fitted = fit_map(distorted(lambda p: expit(logit(p) / 2)), "temperature")
    assert fitted.curve.intercept == 0 and fitted.curve.slopes["logit"] == pytest.approx(
        0.5, abs=0.03
    )


def test_repeated_rows_do_not_fool_the_choice():
    sample = distorted(rows=150)
    copies = [np.repeat(values, 40) for values in (sample.scores, sample.labels)]
    assert calibrate(Sample.of(*copies)).map.method != "none"
    assert calibrate(Sample.of(*copies, groups=np.repeat(np.arange(150), 40))).map.method == "none"


def test_isotonic_pools_ties_in_any_row_order():
    scores, labels = np.array([0.3, 0.3, 0.3, 0.7]), np.array([1, 1, 0, 0])
    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]):
        assert fit_map(Sample.of(scores[order], labels[order]), "isotonic")(
            [0.3, 0.7]
        ).tolist() == [0.5, 0.5]


def test_knots_hold_their_end_values_and_stay_finite():
    knots = Knots(scores=[0, 2e-318], probabilities=[0.2, 0.6])
    assert knots(np.array([-5, 1e-318, 5])) == pytest.approx([0.2, 0.4, 0.6], abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1, 1e4])
def test_every_map_keeps_order_is_never_certain_and_survives_json(method, scale):
    at = np.linspace(0, 1, 201) * scale
    for labels in (GRID > 0.5, GRID < 0.5, distorted(rows=99).labels, GRID > 2):
        fitted = fit_map(Sample.of(GRID * scale, labels), method)
        values = fitted(at)
        assert values.min() > 0 and values.max() < 1 and (np.diff(values) >= -1e-15).all()
        np.testing.assert_array_equal(Map.model_validate_json(fitted.model_dump_json())(at), values)
    assert np.isfinite(fit_map(Sample.of([0.4] * 5, [0, 1, 0, 1, 1]), method)(GRID)).all()


def test_smooth_isotonic_keeps_distinct_scores_distinct():
    assert (np.diff(fit_map(distorted(stepped), "smooth_isotonic")(GRID)) > 0).all()


def test_scores_that_run_against_the_labels_are_reported():
    result = calibrate(distorted(lambda p: 1 - p, 2000))
    assert result.runs_against_labels and (np.diff(result.map(GRID)) >= 0).all()


def test_weights_move_the_map():
    sample = distorted()
    weighted = Sample.of(sample.scores, sample.labels, np.where(sample.labels, 3, 1))
    np.testing.assert_allclose(
        calibrate(weighted).map(GRID), expit(logit(GRID) + np.log(3)), atol=0.02
    )


def test_a_small_segment_is_shrunk_and_like_segments_get_no_maps():
    segments = ["large"] * 4000 + ["other"] * 4000 + ["small"] * 40
    alike = distorted(rows=len(segments))
    assert fit_segments(alike, segments, fit_map(alike, "none")) == {}
    shifted = distorted(lambda p: np.where(np.array(segments) == "other", p, p**2), len(segments))
    overall = fit_map(shifted, "platt")
    maps = fit_segments(shifted, segments, overall)
    assert maps["small"].share < maps["large"].share
    served = blend(GRID, overall(GRID), ["large"] * 99, maps)
    assert np.abs(served - GRID**2).mean() < 0.03
    np.testing.assert_array_equal(blend(GRID, overall(GRID), ["unseen"] * 99, maps), overall(GRID))


def scores_file(sample):
    pl.DataFrame({"score": sample.scores, "label": sample.labels}).write_csv("scores.csv")
    return "scores.csv"


def test_the_command_reports_before_and_after_and_saves_the_map():
    result = cli("calibrate", scores_file(distorted(overconfident, 4000)), "--out", "map.json")
    assert (
        result["method"] == "platt"
        and result["after"]["ece"] < 0.03 < 0.1 < result["before"]["ece"]
    )
    low, high = result["after"]["intervals"]["slope"]
    assert low < 1 < high
    assert Map(**json.loads(Path("map.json").read_text()))([0.9]) == pytest.approx(
        overconfident(0.9), abs=0.03
    )


def test_after_is_out_of_sample():
    """In sample, isotonic regression has no calibration error, and beats the truth."""
    result = cli("calibrate", scores_file(distorted(rows=200)), "--method", "isotonic")
    assert (
        result["after"]["ece"] > 0.02 and result["after"]["log_loss"] > result["before"]["log_loss"]
    )


def test_unbounded_scores_are_calibrated():
    sample = distorted(rows=2000)
    text = cli(
        "calibrate", scores_file(sample.rescored(30 + 8 * logit(sample.scores))), text=True
    ).stdout
    assert "Method: platt" in text and "not probabilities" in text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("score,label\n0.2,0\nhigh,1\n", "line 3: score is 'high'"),
        ("score,label\n0.2,0\nNaN,1\n", "line 3: score is 'NaN'"),
        ("score,label\n0.2,2\n", "line 2: label is '2'"),
        ("score,label\n0.2,0\n0.3,-1\n", "line 3: label is '-1'"),
        ("score;label\n1,234;0\n0.5;1\n", "line 2: score is '1,234'"),
        ("score,label,weight\n0.2,0,-1\n", "line 2: weight"),
        ("score,label\n" + "0.2,1\n" * 9, "one class"),
        ("score,label\n0.2,1\n0.1,0\n", "too few"),
        ("prob,y\n0.2,1\n", "--column score=prob --column label=y"),
    ],
)
def test_a_bad_score_file_is_named(content, message):
    assert message in cli("calibrate", write("s.csv", content), status=1).stderr


@pytest.mark.parametrize("method", ["sigmoid", "platt", "beta"])
@pytest.mark.parametrize("score", [0.1, 0.3, 0.7, 0.9])
def test_equal_scores_are_mapped_to_the_base_rate(method, score):
    scores = np.full(1000, score)
    fitted = fit_map(Sample.of(scores, np.arange(1000) < 200), method)
    assert fitted(np.array([score, score + 1e-9])) == pytest.approx([0.2, 0.2], abs=0.002)
