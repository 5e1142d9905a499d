"""The ways to fit a map."""

from collections.abc import Callable

import numpy as np
import scipy

from quorabust.calibration.maps import Curve, Knots, Map, Term, term_values
from quorabust.core.arrays import Floats, Sample, effective_size, run_starts, totals
from quorabust.core.logistic import fit_logistic
from quorabust.metrics.tally import tally


def are_probabilities(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def fit_map(sample: Sample, method: str, bounded: bool | None = None) -> Map:
    """`bounded` says whether scores are probabilities; by default, whether all lie in [0, 1]."""
    if bounded is None:
        bounded = are_probabilities(sample.scores)
    return METHODS[method](sample, bounded)


def _none(sample: Sample, bounded: bool) -> Map:
    curve = None if bounded else Curve(bounded=False, intercept=0, slopes={"logit": 1})
    return Map(method="none", curve=curve)


def _sigmoid(sample: Sample, bounded: bool) -> Map:
    """Logistic regression on the score itself, with scikit-learn's default penalty.

    A poor choice for probabilities: it can't leave calibrated ones as they are.
    """
    labels = sample.labels.astype(np.float64)
    curve = _fit_curve(sample.scores, labels, sample.weights, ["score"], bounded, ridge=1.0)
    return Map(method="sigmoid", curve=curve)


def _parametric(
    method: str, terms: list[Term], intercept: bool = True
) -> Callable[[Sample, bool], Map]:
    def fit(sample: Sample, bounded: bool) -> Map:
        weights = in_effective_rows(sample.weights)
        positive, negative = weights[sample.labels].sum(), weights[~sample.labels].sum()
        # Platt's softened targets keep the fit finite when the classes separate.
        targets = np.where(sample.labels, (positive + 1) / (positive + 2), 1 / (negative + 2))
        curve = _fit_curve(sample.scores, targets, weights, terms, bounded, intercept=intercept)
        return Map(method=method, curve=curve)

    return fit


def in_effective_rows(weights: Floats) -> Floats:
    """Scale weights so that a prior counts against the information that they really hold."""
    scaled: Floats = weights * (effective_size(weights) / weights.sum())
    return scaled


def _fit_curve(
    scores: Floats,
    targets: Floats,
    weights: Floats,
    terms: list[Term],
    bounded: bool,
    ridge: float = 0.0,
    intercept: bool = True,
) -> Curve:
    values = np.array([term_values(term, scores, bounded) for term in terms])
    values = values.reshape(len(terms), len(scores))
    centre = values.mean(axis=1) if intercept else np.zeros(len(terms))
    spread = values.std(axis=1)
    # The spread of equal values is a rounding error, which must not be scaled up.
    spread[(np.ptp(values, axis=1) == 0) | (spread < 1e-100)] = 1
    constant = np.full(len(scores), float(intercept))
    columns = np.vstack([(values - centre[:, None]) / spread[:, None], constant])
    fitted = fit_logistic(columns, targets, weights, np.append(ridge / spread**2, 0))
    slopes = fitted[:-1] / spread
    if (slopes < 0).any():
        # A falling term would reverse the order of scores, so it is dropped.
        rising = [term for k, term in enumerate(terms) if k != slopes.argmin()]
        return _fit_curve(scores, targets, weights, rising, bounded, ridge, intercept)
    return Curve(
        bounded=bounded,
        intercept=float(fitted[-1] - slopes @ centre),
        slopes=dict(zip(terms, slopes.tolist(), strict=True)),
    )


def _pool_violators(positive: Floats, weight: Floats) -> tuple[Floats, np.ndarray]:
    """The rising sequence nearest to the rates, and where each of its level blocks starts."""
    result = scipy.optimize.isotonic_regression(positive / weight, weights=weight)
    return result.x, result.blocks[:-1]


def _isotonic(sample: Sample, bounded: bool) -> Map:
    """A poor choice for few rows: it ties scores, and is near certain at both ends."""
    counts = tally(sample if sample.is_unweighted else sample[sample.weights > 0])
    rates, starts = _pool_violators(counts.positive, counts.positive + counts.negative)
    corners = np.unique(np.concatenate([starts, starts[1:] - 1, [len(rates) - 1]]))
    knots = Knots(scores=counts.scores[corners].tolist(), probabilities=rates[corners].tolist())
    return Map(method="isotonic", knots=knots)


def _smooth_isotonic(sample: Sample, bounded: bool) -> Map:
    """Isotonic regression on bins, joined by straight lines and blended with Platt's curve.

    The curve keeps distinct scores distinct and the ends uncertain. Its share falls as rows grow.
    """
    rows = effective_size(sample.weights)
    counts = tally(sample[sample.weights > 0])
    weight = counts.positive + counts.negative
    # About 2 n^(1/3) bins of equal weight: the rate at which bias and variance balance.
    position = (weight.cumsum() - weight / 2) / weight.sum()
    bins = run_starts((position * max(2, round(2 * rows ** (1 / 3)))).astype(int)).cumsum() - 1
    bin_weight = totals(bins, weight)
    rates, _ = _pool_violators(totals(bins, counts.positive), bin_weight)
    centres, first = np.unique(totals(bins, weight * counts.scores) / bin_weight, return_index=True)
    return Map(
        method="smooth_isotonic",
        curve=METHODS["platt"](sample, bounded).curve,
        knots=Knots(scores=centres.tolist(), probabilities=rates[first].tolist()),
        curve_share=max(0.02, 60 / (60 + rows)),
    )


METHODS: dict[str, Callable[[Sample, bool], Map]] = {
    "none": _none,
    "sigmoid": _sigmoid,
    "temperature": _parametric("temperature", ["logit"], intercept=False),
    "platt": _parametric("platt", ["logit"]),
    "beta": _parametric("beta", ["log_p", "minus_log_q"]),
    "isotonic": _isotonic,
    "smooth_isotonic": _smooth_isotonic,
}
