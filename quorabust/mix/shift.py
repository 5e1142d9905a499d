"""Whether a mix has moved, and what moved."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.kinds.kind import Kind
from quorabust.mix.scores import ScoreShift, compare_scores
from quorabust.mix.separation import Contrast

_SHOWN = 5
# About what halving the share of positives does to the scores, in standard deviations.
_TOO_COARSE = 0.25


@dataclass(frozen=True)
class Observed:
    """What is known of a mix: a sample of its rows, and one scorer's `score` on such rows.

    The scores also have `weight`, `group` and `segment`. Either table may be missing.
    `repeat_share` is of the rows that repeat one of its training questions, where that matters.
    """

    rows: pl.DataFrame | None
    scores: pl.DataFrame | None = None
    repeat_share: float | None = None


class Movement(BaseModel, frozen=True):
    """The share of rows that have a trait or a segment."""

    what: str
    before: float
    now: float

    def __str__(self) -> str:
        return f"{self.what} {self.before:.1%} -> {self.now:.1%}"


class Shift(BaseModel, frozen=True):
    """A distance, or `scores`, is None where there was nothing to compare."""

    moved: bool
    rows: int
    text_distance: float | None = None
    segment_distance: float | None = None
    needed_distance: float
    scores: ScoreShift | None = None
    segments: list[Movement] = []
    traits: list[Movement] = []
    examples: list[list[str]] = []

    @property
    def distance(self) -> float:
        return max(self.text_distance or 0, self.segment_distance or 0)

    @property
    def is_blind(self) -> bool:
        return self.text_distance is None and self.scores is None

    @property
    def strength(self) -> float:
        """The largest of its measures, each as a multiple of what counts as a shift."""
        return max(self.distance / self.needed_distance, self.scores.strength if self.scores else 0)

    def __str__(self) -> str:
        text = f"distance {self.distance:.2f}, where a shift is {self.needed_distance:.2f}"
        lines = [
            f"The query mix has {'' if self.moved else 'not '}moved, going by {self.rows:,} rows.",
            f"  Rows: {'not compared, for want of text' if self.text_distance is None else text}",
            f"  Scores: {self.scores or 'not compared, for want of rows that can be scored'}",
        ]
        if not self.moved and self.scores and self.scores.needed_effect > _TOO_COARSE:
            lines.append("  That is too little evidence to see any but a large move of the scores.")
        for title, movements in (("Segments", self.segments), ("Text", self.traits)):
            if movements:
                lines.append(f"  {title}: {'; '.join(map(str, movements))}")
        lines += [
            f"  Example: {' | '.join(repr(t[:90]) for t in row)}" for row in self.examples[:3]
        ]
        return "\n".join(lines)


def find_shift(mix: Observed, traffic: Observed, kind: Kind, min_shift: float) -> Shift:
    """A shift, in the rows or in their scores, must be both beyond chance and large enough."""
    if mix.rows is not None and traffic.rows is not None:
        shift = _shift_in_rows(mix.rows, traffic.rows, kind, min_shift)
    else:
        count = max(len(part) for part in (traffic.rows, traffic.scores) if part is not None)
        shift = Shift(moved=False, rows=count, needed_distance=min_shift)
    if mix.scores is None or traffic.scores is None:
        return shift
    scores = compare_scores(mix.scores, traffic.scores, min_shift)
    return shift.model_copy(update={"scores": scores, "moved": shift.moved or scores.strength > 1})


def _shift_in_rows(mix: pl.DataFrame, traffic: pl.DataFrame, kind: Kind, min_shift: float) -> Shift:
    contrast = Contrast.of(mix, traffic, kind)
    needed = max(min_shift, contrast.by_text.by_chance)
    text, segment = contrast.by_text, contrast.by_segment
    text_moved = text.distance > needed
    segments_moved = segment is not None and segment.distance > needed
    oddest = traffic[np.argsort(-text.scores[text.is_new], kind="stable")].select(kind.shown)
    examples = oddest.unique(maintain_order=True).head(_SHOWN if text_moved else 0)
    return Shift(
        moved=text_moved or segments_moved,
        rows=len(traffic),
        text_distance=text.distance,
        segment_distance=segment.distance if segment else None,
        needed_distance=needed,
        segments=_segment_movements(mix, traffic) if segments_moved else [],
        traits=_trait_movements(contrast) if text_moved else [],
        examples=[[cell[:300] for cell in row if cell] for row in examples.rows()],
    )


def _segment_movements(mix: pl.DataFrame, traffic: pl.DataFrame) -> list[Movement]:
    before, now = (
        dict(rows["segment"].fill_null("(none)").value_counts(normalize=True).rows())
        for rows in (mix, traffic)
    )
    movements = [
        Movement(what=name, before=before.get(name, 0), now=now.get(name, 0))
        for name in sorted(before.keys() | now.keys())
    ]
    return sorted(movements, key=lambda movement: -abs(movement.now - movement.before))[:_SHOWN]


def _trait_movements(contrast: Contrast) -> list[Movement]:
    is_new, traits = contrast.by_text.is_new, contrast.profile.traits
    before, now = (traits[side].sum(axis=0) / side.sum() for side in (~is_new, is_new))
    # By divergence, so that a rare word that became common outranks "the" moving a little.
    surprise = (now - before) * np.log((now + 0.005) / (before + 0.005))
    return [
        Movement(what=contrast.profile.names[int(k)], before=before[k], now=now[k])
        for k in np.argsort(-surprise, kind="stable")[: 2 * _SHOWN]
    ]
