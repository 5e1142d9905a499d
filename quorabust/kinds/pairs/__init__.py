"""Duplicate questions: do two texts ask the same thing?"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.settings import Settings
from quorabust.kinds.kind import Kind
from quorabust.kinds.pairs.overlap import both_sides, jaccard
from quorabust.kinds.profile import Profile, Traits
from quorabust.kinds.scorer import Candidate
from quorabust.kinds.words import Words

_LENGTHS = (8, 12, 16, 20, 26, 34, 48, 72, 120)
_OVERLAPS = [f"pairs sharing {10 * k}% to {10 * k + 10}% of their words" for k in range(10)]


def _cross_encoder_recipe(settings: Settings) -> object:
    from quorabust.neural.pretrained import fetch

    recipe = settings.cross_encoder
    return recipe.model_dump(), fetch(recipe.model, to_train=recipe.epochs > 0).lineage.hash


class Pairs(Kind):
    name = "pairs"
    texts = ("question1", "question2")
    ids = ("qid1", "qid2")
    label = "is_duplicate"
    has_repeats = True
    outcomes_class = "quorabust.kinds.pairs.outcomes:PairOutcomes"
    candidates: ClassVar[Mapping[str, Candidate]] = {
        "control": Candidate("quorabust.kinds.pairs.control:Control"),
        "lexical": Candidate("quorabust.kinds.pairs.lexical:Lexical"),
        "embedding": Candidate(
            "quorabust.kinds.pairs.embedding:Embedding", extra="semantic", uses_encoder=True
        ),
        "cross-encoder": Candidate(
            "quorabust.kinds.pairs.cross_encoder:CrossEncoder",
            builds_on=("embedding",),
            depends_on=_cross_encoder_recipe,
            extra="semantic",
        ),
        "cascade": Candidate(
            "quorabust.kinds.pairs.cascade:Cascade",
            builds_on=("lexical", "cross-encoder"),
            depends_on=lambda settings: settings.cascade.model_dump(),
            extra="semantic",
        ),
        "external": Candidate("quorabust.kinds.external:External", reads_features=True),
    }

    @property
    def default_candidates(self) -> tuple[str, ...]:
        return ("external",) if self.external_version else ("control", "lexical")

    def features_to_read(
        self, named: tuple[str, ...], external_version: str | None
    ) -> tuple[str, ...]:
        if named:
            raise InputError("Pairs take one external score; name it with --column score=YOURS.")
        return ("score",) if external_version else ()

    def profile(self, rows: pl.DataFrame) -> Profile:
        """Words show a change of topic; length and overlap, a change in how pairs are proposed."""
        words = Words.in_texts(both_sides(rows))
        return Profile.of(
            len(rows),
            Traits.of_sizes(words.lengths.reshape(2, -1).sum(axis=0), _LENGTHS, "pairs", "words"),
            Traits.one_each(np.minimum((jaccard(words) * 10).astype(np.int64), 9), _OVERLAPS),
            Traits.of_words(words, len(rows)),
        )
