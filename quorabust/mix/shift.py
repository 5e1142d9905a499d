"""Whether a mix has moved, and what moved."""

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.kinds.kind import Kind
from quorabust.mix.separation import Contrast

_SHOWN = 5


class Movement(BaseModel, frozen=True):
    """The share of rows that have a trait or a segment."""

    what: str
    before: float
    now: float

    def __str__(self) -> str:
        return f"{self.what} {self.before:.1%} -> {self.now:.1%}"


class Shift(BaseModel, frozen=True):
    moved: bool
    rows: int
    text_distance: float
    segment_distance: float | None
    needed_distance: float
    segments: list[Movement] = []
    traits: list[Movement] = []
    examples: list[list[str]] = []

    @property
    def distance(self) -> float:
        return max(self.text_distance, self.segment_distance or 0)

    def __str__(self) -> str:
        measure = f"distance {self.distance:.2f} on {self.rows:,} rows"
        if not self.moved:
            return (
                f"The query mix has not moved ({measure}; a shift is {self.needed_distance:.2f})."
            )
        lines = [f"The query mix has moved ({measure})."]
        for title, movements in (("Segments", self.segments), ("Text", self.traits)):
            if movements:
                lines.append(f"  {title}: {'; '.join(map(str, movements))}")
        lines += [
            f"  Example: {' | '.join(repr(t[:90]) for t in row)}" for row in self.examples[:3]
        ]
        return "\n".join(lines)


def find_shift(mix: pl.DataFrame, traffic: pl.DataFrame, kind: Kind, min_shift: float) -> Shift:
    """A shift must be both beyond chance and at least `min_shift`."""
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
