"""Where two versions decide differently."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.serving.predictor import Predictor

_EXAMPLES = 5


class Flip(BaseModel, frozen=True):
    texts: list[str]
    before: float
    after: float


class Flips(BaseModel, frozen=True):
    """`examples` are the flips whose probability moved furthest."""

    rows: int
    to_positive: int
    to_negative: int
    share: float
    examples: list[Flip]

    def __str__(self) -> str:
        lines = [
            f"{self.share:.1%} of {self.rows:,} decisions flip: {self.to_positive:,} to positive "
            f"and {self.to_negative:,} to negative."
        ]
        for flip in self.examples:
            texts = " | ".join(repr(text[:70]) for text in flip.texts)
            lines.append(f"  {flip.before:.2f} -> {flip.after:.2f}  {texts}")
        return "\n".join(lines)


def count_flips(first: Predictor, second: Predictor, parts: Iterable[pl.DataFrame]) -> Flips:
    rows = to_positive = to_negative = 0
    examples: list[Flip] = []
    for part in parts:
        before, after = first.score(part)[1], second.score(part)[1]
        was, now = before >= first.decision.threshold, after >= second.decision.threshold
        rows += len(part)
        to_positive += int((now & ~was).sum())
        to_negative += int((was & ~now).sum())
        flipped = np.flatnonzero(was != now)
        texts = part.select(first.kind.inputs)
        for k in flipped[np.argsort(-np.abs(after - before)[flipped])][:_EXAMPLES].tolist():
            examples.append(Flip(texts=list(texts.row(k)), before=before[k], after=after[k]))
    examples.sort(key=lambda flip: -abs(flip.after - flip.before))
    return Flips(
        rows=rows,
        to_positive=to_positive,
        to_negative=to_negative,
        share=(to_positive + to_negative) / max(rows, 1),
        examples=examples[:_EXAMPLES],
    )
