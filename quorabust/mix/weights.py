"""Weight labelled rows to a mix, and measure how much of the mix they can't speak for.

This assumes that within a cell (a segment, or a band of the score that tells labelled rows
from traffic) the two are alike. It corrects who asks, not what the right answer is.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from quorabust.arrays import Floats, Ints, totals
from quorabust.kinds.kind import Kind
from quorabust.mix.separation import Contrast, Separation, segment_codes

_BANDS = 20
# A cell needs its share of this many held-out rows, or of a fifth of a smaller mix sample...
_ENOUGH_ROWS = 600
# ...unless labelled rows are within this factor of its share: then they are just few overall.
_HARMLESS_RATIO = 3


@dataclass(frozen=True)
class Reweighting:
    """`weights` is None where the labelled rows already match the mix."""

    weights: Floats | None
    uncovered_share: float


def reweight(labelled: pl.DataFrame, mix: pl.DataFrame, kind: Kind) -> Reweighting:
    """`labelled` is every held-out row, with its `role` and its `weight` so far."""
    contrast = Contrast.of(labelled, mix, kind)
    margins = []
    if contrast.by_text.significant:
        margins.append(_bands(contrast.by_text))
    if contrast.by_segment and contrast.by_segment.significant:
        margins.append(segment_codes(contrast.rows))
    if not margins:
        return Reweighting(None, 0.0)

    count, role = len(labelled), labelled["role"].rank("dense").to_numpy() - 1
    cells = [margin[:count] for margin in margins]
    # Half a row in every cell, so that no labelled row is weighted away altogether.
    shares = [totals(m[count:], np.ones(len(mix)), m.max() + 1) + 0.5 for m in margins]
    shares = [share / share.sum() for share in shares]
    uncovered = np.zeros(len(mix), dtype=bool)
    for margin, share in zip(margins, shares, strict=True):
        uncovered |= _thin_cells(margin[:count], role, share, len(mix))[margin[count:]]
    weights = labelled["weight"].to_numpy().copy()
    if contrast.by_text.significant:
        weights *= _kinship(labelled["delivery"].to_numpy(), cells[0], shares[0])
    for rows in (role == k for k in range(role.max() + 1)):
        weights[rows] = _rake(weights[rows], [cell[rows] for cell in cells], shares)
    return Reweighting(weights, float(uncovered.mean()))


def _bands(separation: Separation) -> Ints:
    """Quantiles of both sides together, so that each side's range is cut finely."""
    side = separation.is_new.astype(int)
    edges = np.quantile(
        separation.scores,
        np.arange(1, _BANDS) / _BANDS,
        weights=1 / np.bincount(side)[side],
        method="inverted_cdf",
    )
    bands: Ints = edges.searchsorted(separation.scores)
    return bands


def _kinship(delivery: Ints, band: Ints, share: Floats) -> Floats:
    """Within a band, prefer rows from a delivery of labels in which that band is common.

    The few general questions that look medical are not like medical ones, and in a large data
    set they would outweigh the labels that were drawn from the medical traffic itself.
    """
    cell = delivery * len(share) + band
    own_share = np.bincount(cell)[cell] / np.bincount(delivery)[delivery]
    kinship: Floats = np.minimum(1, own_share / share[band])
    return kinship


def _thin_cells(cell: Ints, role: Ints, share: Floats, mix_rows: int) -> np.ndarray:
    by_role = np.array(
        [np.bincount(cell[role == k], minlength=len(share)) for k in range(role.max() + 1)]
    )
    # Plenty in two roles is no use if the third has next to none.
    have = np.minimum(by_role.sum(axis=0), 10 * by_role.min(axis=0))
    too_few = have < share * min(_ENOUGH_ROWS, mix_rows / 5)
    thin: np.ndarray = too_few & (share * len(cell) > _HARMLESS_RATIO * by_role.sum(axis=0))
    return thin


def _rake(weights: Floats, cells: list[Ints], shares: list[Floats]) -> Floats:
    """Scale to each margin in turn until all hold. The last, declared segments, holds exactly."""
    for _ in range(20):
        for cell, share in zip(cells, shares, strict=True):
            weights = weights * share[cell] / totals(cell, weights)[cell]
    scaled: Floats = weights / weights.mean()
    return scaled
