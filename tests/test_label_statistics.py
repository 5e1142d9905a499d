"""The statistics of few, weighted and repeated labels, against populations whose truth is known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from quorabust.calibration.correction import fit_correction
from quorabust.core.arrays import Sample
from quorabust.core.settings import GateSettings
from quorabust.data.repeats import links_matter, questions_of, repeats, to_withhold
from quorabust.labels.sampling import as_pool, next_rows, placed, spans_the_scores, weighted
from quorabust.labels.testing import against_arrivals, against_traffic
from quorabust.metrics.miscalibration import ece_interval
from quorabust.metrics.rates import rate_interval
from quorabust.mix.scores import compare_scores

from helpers import PAIRS

GATES = GateSettings()


def off_by(gap, rows, rng):
    """Every probability is too high by `gap`, which is therefore the true ECE."""
    probs = rng.uniform(0.2, 0.98, rows)
    return Sample.of(probs, rng.random(rows) < probs - gap)


@pytest.mark.parametrize("gap", [0, 0.02, 0.06, 0.15])
def test_the_interval_covers_the_true_ece_on_300_rows(gap):
    rng = np.random.default_rng(0)
    found = [ece_interval(off_by(gap, 300, rng)) for _ in range(100)]
    assert sum(each.low <= gap <= each.high for each in found) >= 92
    assert np.mean([each.high - each.low for each in found]) < 0.15


def test_the_interval_covers_a_weighted_rate_of_grouped_rows():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        heavy = rng.random(40) < 0.25
        right = rng.random(40) < np.where(heavy, 0.5, 0.9)
        columns = (np.zeros(40), right, 1 + 2 * heavy, np.arange(40))
        sample = Sample.of(*(np.repeat(column, 3) for column in columns))
        found = rate_interval(sample, sample.labels)
        covered += found.low <= 0.7 <= found.high
    assert covered >= 276


def first_failure(gaps, rng, rows=50):
    nights = [off_by(gap, rows, rng) for gap in gaps]
    for look in range(1, len(nights) + 1):
        so_far = nights[:look]
        sample = Sample.of(
            *(np.concatenate([getattr(n, a) for n in so_far]) for a in ("scores", "labels"))
        )
        found = against_traffic(sample, np.arange(look).repeat(rows), look, True, GATES, 1)
        if found.verdict == "fail":
            return look, found.since
    return None


def test_repeated_looks_raise_no_alarm_and_old_labels_outvote_no_new_ones():
    rng = np.random.default_rng(0)
    assert not any(first_failure([0.015] * 12, rng) for _ in range(10))
    look, since = first_failure([0] * 24 + [0.2] * 12, rng)
    assert 24 < look <= 32 and since >= 20


def test_arrivals_are_held_only_for_more_than_the_map_may_be_wrong_by():
    sample = off_by(0.06, 20_000, np.random.default_rng(0))
    assert [against_arrivals(sample, n, GATES, 1).verdict for n in (100, 10_000)] == [
        "pass",
        "fail",
    ]


def keyed(count):
    keys = pl.Series(np.arange(count, dtype=np.uint64))
    texts = dict.fromkeys(("question1", "question2", "segment"), "")
    return pl.DataFrame({"row": keys, "left": keys, "right": keys, **texts})


def test_labels_drawn_by_score_give_the_traffics_rate_and_measure_precision_better():
    rng, rates, errors = np.random.default_rng(0), [], []
    for _ in range(30):
        probs = rng.beta(0.15, 2, 5000)
        truth = rng.random(5000) < probs
        pool = as_pool(keyed(5000), probs, PAIRS)
        asked = next_rows(pool, pl.Series([], dtype=pl.UInt64), PAIRS, 400)[
            : rng.integers(200, 401)
        ]
        at = asked["row"].to_numpy()
        labels = weighted(placed(asked, probs[at], pool, PAIRS).with_columns(request=1), PAIRS)
        weights, marked = labels["weight"].to_numpy(), probs[at] > 0.4
        rates.append(np.average(truth[at], weights=weights) - truth.mean())
        precision = np.average(truth[at][marked], weights=weights[marked])
        plain = truth[: len(at)][probs[: len(at)] > 0.4].mean()
        errors.append(np.array([precision, plain]) - truth[probs > 0.4].mean())
        assert spans_the_scores(labels) and not spans_the_scores(labels.filter(marked))
    by_score, at_random = np.sqrt(np.mean(np.square(errors), axis=0))
    assert abs(np.mean(rates)) < 0.006 and by_score < at_random / 2


def test_a_row_that_is_much_of_the_traffic_weighs_as_much():
    rows = pl.concat([keyed(3000), *[keyed(1)] * 999])
    pool = as_pool(rows, np.full(len(rows), 0.5), PAIRS)
    asked = next_rows(pool, pl.Series([], dtype=pl.UInt64), PAIRS, 400).with_columns(request=1)
    labels = weighted(asked, PAIRS)
    assert labels.filter(row=0)["weight"].item() / labels["weight"].sum() == pytest.approx(
        0.25, abs=0.001
    )


def test_a_correction_finds_a_change_of_prior_and_is_absent_without_one():
    rng = np.random.default_rng(0)
    probs, grid = rng.beta(1, 1.5, 3000), np.linspace(0.05, 0.95, 19)
    rarer = Sample.of(probs, rng.random(3000) < expit(logit(probs) - 2))
    found = fit_correction(rarer, [None] * 3000, {})
    assert found(grid, [None] * 19, {}) == pytest.approx(expit(logit(grid) - 2), abs=0.06)
    assert fit_correction(Sample.of(probs, rng.random(3000) < probs), [None] * 3000, {}) is None
    against = fit_correction(Sample.of(probs, rng.random(3000) > probs), [None] * 3000, {})
    assert np.all(np.diff(against(grid, [None] * 19, {})) >= 0)


def test_scores_move_by_their_mean_or_their_shape_but_not_by_a_trifle():
    rng = np.random.default_rng(0)

    def strength(now, group=None):
        before, now = (
            pl.DataFrame(
                {"score": s, "weight": 1.0, "group": np.arange(len(s)) if g is None else g}
            )
            for s, g in ((rng.beta(2, 2, 20_000), None), (now, group))
        )
        return compare_scores(before, now, 0.1).strength

    assert strength(rng.beta(2, 2.5, 2000)) > 1 and strength(rng.beta(0.7, 0.7, 2000)) > 1
    assert strength(rng.beta(2, 2.07, 50_000)) < 1
    assert strength(rng.beta(2, 2, 10).repeat(200), np.arange(10).repeat(200)) < 1


@pytest.mark.parametrize(("linked_rate", "matter"), [(0.7, True), (0.3, False)])
def test_rows_are_withheld_for_repeats_only_where_links_go_with_the_label(linked_rate, matter):
    group = np.append(np.arange(1500).repeat(2), np.arange(1500, 8500))
    chance = np.where(np.arange(10_000) < 3000, linked_rate, 0.3)
    train = keyed(10_000).with_columns(
        left=pl.Series(group + 10_000, dtype=pl.UInt64),
        group=group,
        current=True,
        positive=np.random.default_rng(0).random(10_000) < chance,
    )
    assert links_matter(train) == matter
    withheld = to_withhold(train)
    assert 400 < withheld.sum() <= 600
    assert repeats(train.filter(withheld), questions_of(train.filter(~withheld))).all()
