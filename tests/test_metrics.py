import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from quorabust.core.arrays import Sample
from quorabust.core.errors import InputError
from quorabust.metrics import assessment, probability
from quorabust.metrics.bootstrap import mean_interval
from quorabust.metrics.summary import summarise


def drawn(rows=3000, seed=0, digits=15):
    rng = np.random.default_rng(seed)
    p = rng.uniform(0.01, 0.99, rows).round(digits)
    return p, rng.random(rows) < p


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_agree_with_scikit_learn(digits, weighted):
    p, y = drawn(digits=digits)
    w = np.random.default_rng(1).integers(0, 4, len(p)) * 0.7 if weighted else None
    expected = {
        "roc_auc": metrics.roc_auc_score(y, p, sample_weight=w),
        "pr_auc": metrics.average_precision_score(y, p, sample_weight=w),
        "log_loss": metrics.log_loss(y, p, sample_weight=w),
        "brier": metrics.brier_score_loss(y, p, sample_weight=w),
        "precision": metrics.precision_score(y, p >= 0.4, sample_weight=w),
        "recall": metrics.recall_score(y, p >= 0.4, sample_weight=w),
        "f1": metrics.f1_score(y, p >= 0.4, sample_weight=w),
    }
    found = summarise(Sample.of(p, y, w), 0.4)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_a_probability_of_one_belongs_to_the_last_bin():
    assert probability.ece(Sample.of([0.92, 1.0], [1, 0])) == pytest.approx(0.46)


def test_log_loss_at_the_ends_is_near_zero():
    assert 0 <= probability.log_loss(Sample.of(np.float32([1, 0]), [1, 0])) < 1e-6


def test_a_slice_of_one_class_has_counts_and_nulls():
    found = summarise(Sample.of([0.2, 0.7], [0, 0]), 0.5)
    assert [found[name] for name in ("tn", "fp", "tp", "fn")] == [1, 1, 0, 0]
    assert [found[name] for name in ("roc_auc", "pr_auc", "recall")] == [None] * 3
    assert assessment.assess(Sample.of([0.2, 0.7], [0, 0]))["slope"] is None


def test_excess_ece_is_near_zero_for_true_probabilities_at_any_size():
    for rows in (100, 5000):
        samples = [Sample.of(*drawn(rows, seed)) for seed in range(30)]
        assert np.mean([probability.excess_ece(s) for s in samples]) == pytest.approx(
            0, abs=0.1 / rows**0.5
        )


def test_equal_mass_bins_hold_equal_numbers():
    p, y = drawn(1000)
    order = np.argsort(p)
    expected = np.abs((p - y)[order].reshape(10, 100).mean(axis=1)).mean()
    assert assessment.equal_mass_ece(Sample.of(p, y)) == pytest.approx(expected)


def test_the_brier_parts_by_hand():
    parts = assessment.brier_parts(Sample.of([0.25] * 4 + [0.85] * 4, [0, 0, 0, 1, 1, 1, 0, 1]))
    assert (
        parts.reliability,
        parts.resolution,
        parts.uncertainty,
        parts.within_bins,
    ) == pytest.approx((0.1**2 / 2, 0.25**2, 0.25, 0))


def test_slope_and_intercept_are_a_logistic_regression_on_the_logit():
    p, y = drawn()
    overconfident = p**2 / (p**2 + (1 - p) ** 2)
    logits = np.log(overconfident / (1 - overconfident))[:, None]
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(logits, y)
    ours = assessment.slope_and_intercept(Sample.of(overconfident, y))
    assert ours == pytest.approx((theirs.coef_.item(), theirs.intercept_.item()), abs=1e-9)
    assert ours[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("copies", [1, 30])
def test_copies_within_a_group_do_not_narrow_an_interval(copies):
    p, y = drawn(2000)
    sample = Sample.of(
        np.repeat(p, copies), np.repeat(y, copies), groups=np.repeat(np.arange(2000), copies)
    )
    expected = 2 * 1.96 * np.std((p - y) ** 2) / np.sqrt(2000)
    paired = mean_interval(sample, (sample.scores - sample.labels) ** 2)
    general = assessment.intervals(sample, lambda rows: {"brier": probability.brier(rows)})["brier"]
    assert [span.high - span.low for span in (paired, general)] == pytest.approx(
        [expected] * 2, rel=0.2
    )


def test_labels_may_be_spelled_three_ways():
    for labels in ([0, 1], [-1, 1], [False, True], [0.0, 1.0]):
        assert Sample.of([5, -5], labels).labels.tolist() == [False, True]


@pytest.mark.parametrize(
    "arguments",
    [
        ([], []),
        ([np.nan], [1]),
        ([1, 2], [1]),
        ([1, 2], [1, 2]),
        ([1, 2, 3], [-1, 0, 1]),
        ([1], [1], [-1]),
    ],
)
def test_unusable_arrays_are_refused(arguments):
    with pytest.raises(InputError):
        Sample.of(*arguments)
