"""The columns and candidates of pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.settings import Recipe
from quorabust.kinds.external import External
from quorabust.kinds.kind import Kind
from quorabust.kinds.outcomes import Answer, Outcomes
from quorabust.kinds.pairs.cascade import Cascade
from quorabust.kinds.pairs.control import Control
from quorabust.kinds.pairs.cross_encoder import CrossEncoder
from quorabust.kinds.pairs.embedding import Embedding
from quorabust.kinds.pairs.lexical import Lexical
from quorabust.kinds.pairs.overlap import both_sides, jaccard
from quorabust.kinds.profile import Profile, Traits
from quorabust.kinds.scorer import Candidate, Scorer
from quorabust.kinds.words import Words
from quorabust.neural.pretrained import fetch

_LENGTHS = (8, 12, 16, 20, 26, 34, 48, 72, 120)
_OVERLAPS = [f"pairs sharing {10 * k}% to {10 * k + 10}% of their words" for k in range(10)]


@dataclass(frozen=True, kw_only=True)
class PairAnswer(Answer):
    """`needs_review` is None unless there is a three-way policy, and its threshold is used."""

    is_duplicate: list[bool]
    needs_review: list[bool] | None


class PairOutcomes(Outcomes[Scorer]):
    decision = "is_duplicate"
    answer_class = PairAnswer


def _cross_encoder_recipe(settings: Recipe) -> object:
    recipe = settings.cross_encoder
    return recipe.model_dump(), fetch(recipe.model, to_train=recipe.epochs > 0).lineage.hash


class Pairs(Kind):
    name = "pairs"
    texts = ("question1", "question2")
    ids = ("qid1", "qid2")
    label = "is_duplicate"
    has_repeats = True
    outcomes = PairOutcomes()
    candidates: ClassVar[Mapping[str, Candidate[Scorer]]] = {
        "control": Candidate(Control),
        "lexical": Candidate(Lexical),
        "embedding": Candidate(Embedding, is_neural=True, uses_encoder=True),
        "cross-encoder": Candidate(
            CrossEncoder,
            builds_on=("embedding",),
            depends_on=_cross_encoder_recipe,
            is_neural=True,
        ),
        "cascade": Candidate(
            Cascade,
            builds_on=("lexical", "cross-encoder"),
            depends_on=lambda settings: settings.cascade.model_dump(),
            is_neural=True,
        ),
        "external": Candidate(External, reads_features=True),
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
