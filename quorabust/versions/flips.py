"""Where two versions decide differently."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.versions.predictor import Predictor

_EXAMPLES = 5


class Flip(BaseModel, frozen=True):
    texts: list[str]
    before: float
    after: float


class Flips(BaseModel, frozen=True):
    """`examples` moved furthest in probability. For intents, positive means answered."""

    rows: int
    to_positive: int
    to_negative: int
    to_other_label: int
    share: float
    examples: list[Flip]

    def __str__(self) -> str:
        relabelled = f" {self.to_other_label:,} get another label." if self.to_other_label else ""
        lines = [
            f"{self.share:.1%} of {self.rows:,} decisions flip: {self.to_positive:,} to positive "
            f"and {self.to_negative:,} to negative.{relabelled}"
        ]
        for flip in self.examples:
            texts = " | ".join(repr(text[:70]) for text in flip.texts)
            lines.append(f"  {flip.before:.2f} -> {flip.after:.2f}  {texts}")
        return "\n".join(lines)


def count_flips(first: Predictor, second: Predictor, parts: Iterable[pl.DataFrame]) -> Flips:
    rows = flips = to_positive = to_negative = 0
    examples: list[Flip] = []
    for part in parts:
        earlier, later = first.score(part), second.score(part)
        before, after = earlier.probs, later.probs
        was, now = first.says(earlier), second.says(later)
        flipped = np.flatnonzero(was != now)
        rows, flips = rows + len(part), flips + len(flipped)
        to_positive += int((~was[flipped].astype(bool)).sum())
        to_negative += int((~now[flipped].astype(bool)).sum())
        texts = part.select(first.kind.shown)
        for k in flipped[np.argsort(-np.abs(after - before)[flipped])][:_EXAMPLES].tolist():
            shown = list(filter(None, texts.row(k)))
            examples.append(Flip(texts=shown, before=before[k], after=after[k]))
    examples.sort(key=lambda flip: -abs(flip.after - flip.before))
    return Flips(
        rows=rows,
        to_positive=to_positive,
        to_negative=to_negative,
        to_other_label=flips - to_positive - to_negative,
        share=flips / max(rows, 1),
        examples=examples[:_EXAMPLES],
    )
