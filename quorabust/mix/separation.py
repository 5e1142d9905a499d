"""Tell two sets of rows apart. The better that works, the further apart their mixes are."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Bools, Floats, Ints, Sample, group_folds, totals
from quorabust.data.features import FEATURES, feature_names, with_features
from quorabust.data.graph import independent_groups
from quorabust.kinds.kind import Kind
from quorabust.kinds.profile import Profile
from quorabust.metrics.tally import tally

_FOLDS = 3
# However many rows a component has, they count as this many at most.
_ROWS_HEARD = 3
FALSE_ALARM_RATE = 0.001


@dataclass(frozen=True)
class Separation:
    """Each row's out-of-fold score for "looks like the new rows", and how far that parts them.

    `distance` is the largest gap between the shares of new and old rows above any score. It is
    a cautious estimate of the share of new rows that would have to be swapped to match the old.
    """

    scores: Floats
    is_new: Bools
    distance: float
    by_chance: float


@dataclass(frozen=True)
class Contrast:
    """Old rows followed by new ones. `by_segment` is None unless both declare segments."""

    rows: pl.DataFrame
    profile: Profile
    by_text: Separation
    by_segment: Separation | None

    @classmethod
    def of(cls, old: pl.DataFrame, new: pl.DataFrame, kind: Kind) -> "Contrast":
        # Scores from the user's own model move with its version, which is no change of mix.
        shared = [name for name in feature_names(new) if name in feature_names(old)]
        features = [] if kind.external_version else shared
        columns = [
            *kind.shown,
            "segment",
            "left",
            "right",
            "row",
            *([FEATURES] if features else []),
        ]
        rows = pl.concat(with_features(side, features).select(columns) for side in (old, new))
        is_new = np.arange(len(rows)) >= len(old)
        rows = rows.with_columns(side=is_new)
        # Rows that share a question share a fold, or remembering it would pass for a shift.
        groups, profile = independent_groups(rows), kind.profile(rows)
        # A question that is much asked in one sample and absent from the other is no new mix.
        say = np.minimum(1, _ROWS_HEARD / np.bincount(groups))[groups]
        sides = Sample.of(np.zeros(len(rows)), is_new, say, groups)
        by_text = _separate(sides, _text_classifier(profile, sides))
        if not (old["segment"].count() and new["segment"].count()):
            return cls(rows, profile, by_text, None)
        by_segment = _separate(
            replace(sides, weights=np.ones(len(rows))),
            _segment_classifier(_segment_codes(rows), is_new),
        )
        return cls(rows, profile, by_text, by_segment)


def _segment_codes(rows: pl.DataFrame) -> Ints:
    return rows["segment"].rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _separate(sides: Sample, classify: Callable[[Bools], Floats]) -> Separation:
    is_new, groups = sides.labels, sides.groups
    folds, scores = group_folds(groups, _FOLDS), np.zeros(len(is_new))
    for fold in range(_FOLDS):
        fit = folds != fold
        if is_new[fit].any() and not is_new[fit].all():
            scores[~fit] = classify(fit)[~fit]
    counts = tally(sides.rescored(scores))
    gaps = (
        counts.negative.cumsum() / counts.negative.sum()
        - counts.positive.cumsum() / counts.positive.sum()
    )
    # The one-sided Kolmogorov-Smirnov bound, counting groups rather than rows. Its variance
    # is doubled, because each fold is scored by a model that was fitted on the others.
    spread = sum(1 / len(np.unique(groups[side])) for side in (is_new, ~is_new))
    by_chance = np.sqrt(-np.log(FALSE_ALARM_RATE) * spread)
    return Separation(scores, is_new, float(max(gaps.max(), 0)), float(by_chance))


def _text_classifier(profile: Profile, sides: Sample) -> Callable[[Bools], Floats]:
    """Ridge regression on unit-length rows of traits, with both sides weighted equally."""
    from sklearn.linear_model import Ridge

    # A trait of one row tells nothing of another, but Ridge needs at least one column.
    counts = profile.traits.sum(axis=0)
    traits = profile.traits[:, np.flatnonzero(counts >= min(2, counts.max()))]
    traits = scipy.sparse.diags_array(1 / np.sqrt(np.maximum(traits.sum(axis=1), 1))) @ traits

    def classify(fit: Bools) -> Floats:
        side, weight = sides.labels[fit].astype(int), sides.weights[fit]
        sizes = totals(side, weight)
        ridge = Ridge(fit_intercept=False, solver="lsqr", max_iter=25, tol=1e-6)
        ridge.fit(traits[fit], 2 * side - 1, weight * sizes.min() / sizes[side])
        scores: Floats = traits @ ridge.coef_
        return scores

    return classify


def _segment_classifier(segment: Ints, is_new: Bools) -> Callable[[Bools], Floats]:
    def classify(fit: Bools) -> Floats:
        new, old = (
            totals(segment, (fit & side) / (fit & side).sum(), segment.max() + 1) + 1 / fit.sum()
            for side in (is_new, ~is_new)
        )
        ratio: Floats = (new / old)[segment]
        return ratio

    return classify
