"""The columns and candidates of intents."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import ClassVar

import polars as pl

from quorabust.kinds.intents.classifier import Classifier, Control, Embedding, Lexical, ZeroShot
from quorabust.kinds.intents.outcomes import IntentOutcomes, IntentScorer
from quorabust.kinds.kind import Kind
from quorabust.kinds.label_types import Names
from quorabust.kinds.profile import Profile, Traits
from quorabust.kinds.scorer import Candidate
from quorabust.kinds.words import Words

_LENGTHS = (3, 5, 7, 9, 12, 16, 24, 40)


def _candidate(scorer: type[Classifier], semantic: bool = False) -> Candidate[IntentScorer]:
    return Candidate(
        scorer,
        depends_on=lambda settings: settings.intents.model_dump(),
        is_neural=semantic,
        cross_fits=True,
        uses_encoder=semantic,
    )


class Intents(Kind):
    name = "intents"
    texts = ("text",)
    label = "label"
    targets = ("label",)
    label_type = Names()
    least_support: ClassVar[Mapping[str, int]] = {
        "tuning": 5,
        "calibration": 5,
        "final_holdout": 10,
    }
    cross_fit_below = 200
    outcomes = IntentOutcomes()
    candidates: ClassVar[Mapping[str, Candidate[IntentScorer]]] = {
        "control": _candidate(Control),
        "lexical": _candidate(Lexical),
        "embedding": _candidate(Embedding, semantic=True),
        "zero-shot": _candidate(ZeroShot, semantic=True),
    }

    @property
    def default_candidates(self) -> tuple[str, ...]:
        return ("control", "lexical", *(["embedding"] if find_spec("onnxruntime") else []))

    def profile(self, rows: pl.DataFrame) -> Profile:
        words = Words.in_texts(rows["text"])
        lengths = Traits.of_sizes(words.lengths, _LENGTHS, "texts", "words")
        return Profile.of(len(rows), lengths, Traits.of_words(words, len(rows)))
