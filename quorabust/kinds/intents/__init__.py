"""Intents: which of many labels a text has, or none of them."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import ClassVar

import polars as pl

from quorabust.data import cells
from quorabust.kinds.kind import Kind
from quorabust.kinds.profile import Profile, Traits
from quorabust.kinds.scorer import Candidate
from quorabust.kinds.words import Words

_LENGTHS = (3, 5, 7, 9, 12, 16, 24, 40)


def _candidate(name: str, semantic: bool = False) -> Candidate:
    return Candidate(
        f"quorabust.kinds.intents.classifier:{name}",
        depends_on=lambda settings: settings.intents.model_dump(),
        extra="semantic" if semantic else None,
        uses_encoder=semantic,
    )


class Intents(Kind):
    name = "intents"
    texts = ("text",)
    label = "label"
    targets = ("label",)
    is_binary = False
    least_support: ClassVar[Mapping[str, int]] = {
        "tuning": 5,
        "calibration": 5,
        "final_holdout": 10,
    }
    cross_fit_below = 200
    outcomes_class = "quorabust.kinds.intents.outcomes:IntentOutcomes"
    candidates: ClassVar[Mapping[str, Candidate]] = {
        "control": _candidate("Control"),
        "lexical": _candidate("Lexical"),
        "embedding": _candidate("Embedding", semantic=True),
        "zero-shot": _candidate("ZeroShot", semantic=True),
    }

    @property
    def default_candidates(self) -> tuple[str, ...]:
        return ("control", "lexical", *(["embedding"] if find_spec("onnxruntime") else []))

    def parse_labels(self, table: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
        """A spreadsheet may turn the label 12 into 12.0."""
        names = cells.name(cells.column(table, self.label)).str.replace(r"^(-?\d+)[.,]0+$", "${1}")
        return names, pl.repeat(False, len(table), eager=True), names

    def profile(self, rows: pl.DataFrame) -> Profile:
        words = Words.in_texts(rows["text"])
        lengths = Traits.of_sizes(words.lengths, _LENGTHS, "texts", "words")
        return Profile.of(len(rows), lengths, Traits.of_words(words, len(rows)))
