"""Whether the scores have moved. They do with the share of positives, where text may not."""

import math
from statistics import NormalDist

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.core.arrays import Sample, codes, effective_size, totals
from quorabust.metrics.bootstrap import standard_error
from quorabust.metrics.tally import tally
from quorabust.mix.separation import FALSE_ALARM_RATE

# Scores that hardly vary must still move by a tenth of this before it matters.
_LEAST_SPREAD = 0.05


class ScoreShift(BaseModel, frozen=True):
    """`effect` is the move of the mean in standard deviations. `distance` sees other moves too:
    it is the largest gap between the shares of rows below any score.
    """

    mean_before: float
    mean_now: float
    effect: float
    needed_effect: float
    distance: float
    needed_distance: float

    @property
    def strength(self) -> float:
        """Above 1, it is both large enough to matter and beyond chance."""
        return max(abs(self.effect) / self.needed_effect, self.distance / self.needed_distance)

    def __str__(self) -> str:
        return (
            f"mean {self.mean_before:.3f} -> {self.mean_now:.3f}, or {self.effect:+.2f} standard "
            f"deviations, where a shift is {self.needed_effect:.2f}; distance {self.distance:.2f}"
        )


def compare_scores(before: pl.DataFrame, now: pl.DataFrame, min_shift: float) -> ScoreShift:
    """Each table has `score`, `weight` and `group`."""
    old, new = (
        Sample.of(rows["score"], np.full(len(rows), side), rows["weight"], rows["group"])
        for side, rows in enumerate((before, now))
    )
    means = [each.mean(each.scores) for each in (old, new)]
    variance = np.mean(
        [s.mean((s.scores - m) ** 2) for s, m in zip((old, new), means, strict=True)]
    )
    spread = max(float(np.sqrt(variance)), _LEAST_SPREAD)
    error = math.hypot(*(standard_error(each, each.scores) for each in (old, new)))
    both = pl.concat(rows.select("score", "weight") for rows in (before, now))
    counts = tally(Sample.of(both["score"], np.append(old.labels, new.labels), both["weight"]))
    gaps = np.subtract(*(side.cumsum() / side.sum() for side in (counts.negative, counts.positive)))
    # The Kolmogorov-Smirnov bound, counting groups rather than rows.
    rarity = sum(1 / effective_size(totals(codes(s.groups), s.weights)) for s in (old, new))
    return ScoreShift(
        mean_before=means[0],
        mean_now=means[1],
        effect=(means[1] - means[0]) / spread,
        needed_effect=max(min_shift, -NormalDist().inv_cdf(FALSE_ALARM_RATE / 2) * error / spread),
        distance=float(np.abs(gaps).max()),
        needed_distance=max(min_shift, np.sqrt(-np.log(FALSE_ALARM_RATE / 2) * rarity / 2)),
    )
