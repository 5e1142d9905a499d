"""A map for each declared segment, shrunk toward the global map where the segment is small."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from quorabust.calibration.maps import Map
from quorabust.calibration.methods import fit_map
from quorabust.calibration.selection import out_of_fold, simplest_adequate
from quorabust.core.arrays import Floats, Ints, Sample, effective_size
from quorabust.metrics.probability import log_loss

_METHOD = "smooth_isotonic"
_MIN_ROWS = 30
# The global map counts as this many rows of a segment's own. Cross-validation picks how many.
_PRIOR_ROWS = (np.inf, 1000.0, 200.0, 50.0, 10.0)


class SegmentMap(BaseModel, frozen=True):
    """`share` of the probability comes from this map, and the rest from the global one."""

    map: Map
    share: float


def rows_by_segment(segments: Sequence[str | None]) -> dict[str, Ints]:
    rows = defaultdict(list)
    for row, segment in enumerate(segments):
        if segment is not None:
            rows[segment].append(row)
    return {segment: np.array(found) for segment, found in rows.items()}


def blend(
    scores: Floats, overall: Floats, segments: Sequence[str | None], maps: dict[str, SegmentMap]
) -> Floats:
    """Rows of an unseen segment, or of none, keep the global probability."""
    blended = overall.copy()
    for segment, rows in rows_by_segment(segments).items():
        if own := maps.get(segment):
            blended[rows] += own.share * (own.map(scores[rows]) - overall[rows])
    return blended


def fit_segments(
    sample: Sample, segments: Sequence[str | None], overall: Map
) -> dict[str, SegmentMap]:
    """Empty unless cross-validation shows that segments differ by more than noise."""
    large = {
        name: rows
        for name, rows in rows_by_segment(segments).items()
        if np.count_nonzero(sample.weights[rows]) >= _MIN_ROWS
    }
    if not large:
        return {}

    shared = out_of_fold(sample, overall.method, bounded=True)
    own, size = shared.copy(), np.zeros(len(sample))
    for rows in large.values():
        own[rows] = out_of_fold(sample[rows], _METHOD, bounded=True)
        size[rows] = effective_size(sample.weights[rows])
    trials = {prior: shared + size / (size + prior) * (own - shared) for prior in _PRIOR_ROWS}
    if np.isinf(simplest_adequate(sample, trials)):
        return {}
    prior = min(trials, key=lambda prior: log_loss(sample.rescored(trials[prior])))
    return {
        name: SegmentMap(
            map=fit_map(sample[rows], _METHOD, bounded=True),
            share=size[rows[0]] / (size[rows[0]] + prior),
        )
        for name, rows in large.items()
    }
