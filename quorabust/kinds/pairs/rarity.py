"""Overlap weighted by how rare each term is among the training questions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from quorabust.core.arrays import Array
from quorabust.kinds.pairs.comparison import BITS, VIEWS, Comparison, Features, by_side
from quorabust.kinds.pairs.overlap import FIRST_ONLY, SECOND_ONLY, SHARED

# A training pair counts toward its own terms' frequency and a new pair doesn't. Below this
# many questions all terms are equally rare, which hides that difference from the trees.
_FLOOR = 4


@dataclass(frozen=True)
class Rarity:
    """Inverse document frequency: a row for each view, a column for each bucket."""

    idf: Array

    @classmethod
    def fit(cls, parts: Sequence[Comparison]) -> "Rarity":
        # A question counts once, however many pairs it is in: that number gives away the label.
        unseen = pl.Series(np.concatenate([part.texts for part in parts])).is_first_distinct()
        flags = np.split(unseen.to_numpy(), np.cumsum([len(part.texts) for part in parts])[:-1])
        idf = []
        for name in VIEWS:
            counted = []
            for part, flag in zip(parts, flags, strict=True):
                view, (first, second) = part.views[name], flag.reshape(2, -1)
                counted.append(view.term[first[view.row] & (view.side != SECOND_ONLY)])
                counted.append(view.term[second[view.row] & (view.side != FIRST_ONLY)])
            questions = np.bincount(np.concatenate(counted), minlength=1 << BITS)
            idf.append(np.log1p(int(unseen.sum()) / np.maximum(questions, _FLOOR)))
        return cls(np.array(idf, dtype=np.float32))

    def features(self, comparison: Comparison) -> Features:
        features: Features = {}
        for name, table in zip(VIEWS, self.idf, strict=True):
            view = comparison.views[name]
            idf = table[view.term]
            mass = view.by_side(idf)
            shorter, longer, shared = mass + 1e-9
            features |= by_side(f"{name}_mass", mass)
            features[f"{name}_jaccard"] = mass[SHARED] / (shorter + longer + shared)
            features[f"{name}_cover_shorter"] = mass[SHARED] / (shorter + shared)
            features[f"{name}_cover_longer"] = mass[SHARED] / (longer + shared)
            if name != "stem":
                features |= by_side(f"{name}_count", view.by_side())
            if name != "bigram":
                rarest = np.zeros(3 * view.pairs, dtype=np.float32)
                np.maximum.at(rarest, view.cell, idf)
                features |= by_side(f"{name}_rarest", rarest.reshape(3, -1))
                shorter, longer, shared = view.by_side(idf * idf * idf)
                scale = np.sqrt((shorter + shared) * (longer + shared) + 1e-9)
                features[f"{name}_rare_cosine"] = shared / scale
        return features
