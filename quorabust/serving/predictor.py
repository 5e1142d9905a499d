"""The one scoring path."""

import math
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import polars as pl

from quorabust.arrays import Floats
from quorabust.calibration.bound import Calibration
from quorabust.data import cells
from quorabust.decision.policy import DecisionPolicy
from quorabust.digests import Digest
from quorabust.errors import InputError, IntegrityError
from quorabust.kinds import get_kind
from quorabust.kinds.artifacts import load_scorer
from quorabust.kinds.kind import Explanation, Kind, Scorer
from quorabust.serving.manifest import VersionManifest
from quorabust.store import Artifacts

ThresholdSource = Literal["request", "artifact", "environment", "default"]


@dataclass(frozen=True)
class Query:
    """One caller's pairs, as equally long lists."""

    texts: tuple[list[str], ...]
    segments: list[str | None]
    threshold: float | None = None
    explain: bool = False


@dataclass(frozen=True)
class Prediction:
    """`calibrated_probs` is None when the evidence picked the identity map.

    `needs_review` is None unless the version has a three-way policy and its threshold is used.
    """

    probs: list[float]
    raw_probs: list[float]
    calibrated_probs: list[float] | None
    is_duplicate: list[bool]
    needs_review: list[bool] | None
    decision_threshold: float
    decision_threshold_source: ThresholdSource
    probability_source: Literal["raw", "calibrated"]
    version: int | None
    version_hash: Digest
    stale: bool | None
    request_id: str
    explanations: list[Explanation] | None


@dataclass(frozen=True)
class Predictor:
    """`stale` is as of loading, and None for a bundle, which can't know."""

    kind: Kind
    scorer: Scorer
    calibration: Calibration
    decision: DecisionPolicy
    digest: Digest
    version: int | None = None
    stale: bool | None = None

    @classmethod
    def load(
        cls, store: Artifacts, digest: Digest, version: int | None = None, stale: bool | None = None
    ) -> "Predictor":
        manifest = store.get_record(digest, VersionManifest)
        calibration = store.get_record(manifest.calibration, Calibration)
        if calibration.binding.scorer != manifest.scorer:
            raise IntegrityError(f"Version {digest[:12]} has another scorer's calibration.")
        decision = store.get_record(manifest.decision, DecisionPolicy)
        scorer = load_scorer(store, manifest.scorer)
        return cls(get_kind(manifest.kind), scorer, calibration, decision, digest, version, stale)

    def score(self, rows: pl.DataFrame) -> tuple[Floats, Floats]:
        """Raw scores and probabilities of rows as the reader gives them."""
        raw = self.scorer.score(rows)
        return raw, self.calibration(raw, rows["segment"].to_list())

    def threshold(self, requested: float | None) -> tuple[float, ThresholdSource]:
        if requested is not None:
            if not (math.isfinite(requested) and 0 <= requested <= 1):
                raise InputError(f"The threshold is {requested}; expected 0 to 1.")
            return requested, "request"
        if self.decision.goal.rule != "none":
            return self.decision.threshold, "artifact"
        with suppress(KeyError, ValueError):
            if 0 <= (value := float(os.environ["QUORABUST_DECISION_THRESHOLD"])) <= 1:
                return value, "environment"
        return self.decision.threshold, "default"

    def predict(
        self,
        question1: str | Iterable[str],
        question2: str | Iterable[str],
        segments: str | Iterable[str | None] | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> Prediction:
        """Score one pair, or two equally long lists. Results are always lists."""
        texts = tuple(
            [side] if isinstance(side, str) else list(side) for side in (question1, question2)
        )
        if segments is None or isinstance(segments, str):
            segments = [segments] * len(texts[0])
        (answer,) = self.answer([Query(texts, list(segments), threshold, explain)])
        if isinstance(answer, InputError):
            raise answer
        return answer

    def answer(self, queries: Sequence[Query]) -> list[Prediction | InputError]:
        """Score several callers' rows in one pass. One caller's fault never touches another."""
        try:
            rows = self._rows(queries)
            raw, probabilities = self.score(rows)
            answers, start = [], 0
            for query in queries:
                part = slice(start, start := start + len(query.segments))
                explanations = self.scorer.explain(rows[part]) if query.explain else None
                answers.append(self._decide(query, raw[part], probabilities[part], explanations))
            return [*answers]
        except InputError as error:
            if len(queries) == 1:
                return [error]
            middle = len(queries) // 2
            return self.answer(queries[:middle]) + self.answer(queries[middle:])

    def _rows(self, queries: Sequence[Query]) -> pl.DataFrame:
        names = self.kind.inputs
        for query in queries:
            counts = [*map(len, query.texts), len(query.segments)]
            for name, count in zip((*names, "segments"), counts, strict=True):
                if count != counts[0]:
                    raise InputError(f"{names[0]} has {counts[0]} values, and {name} has {count}.")
        # All sides go through the cleaning together, since each call has a fixed cost.
        sides = [text for k in range(len(names)) for q in queries for text in q.texts[k]]
        segments = [segment for query in queries for segment in query.segments]
        try:
            texts, named = pl.Series(sides, dtype=pl.String), pl.Series(segments, dtype=pl.String)
        except (TypeError, UnicodeError):
            raise InputError(f"{', '.join(names)} and segments must hold text.") from None
        (texts, usable), count = cells.checked_text(texts), len(segments)
        if not usable.all():
            side, index = divmod((~usable).arg_true()[0], count)
            fault = cells.fault(names[side], texts[side * count + index])
            raise InputError(f"At index {index}, {fault}.")
        columns = {name: texts.slice(k * count, count) for k, name in enumerate(names)}
        return pl.DataFrame({**columns, "segment": cells.name(named)})

    def _decide(
        self,
        query: Query,
        raw: Floats,
        probabilities: Floats,
        explanations: list[Explanation] | None,
    ) -> Prediction:
        cut, source = self.threshold(query.threshold)
        reviewed = self.decision.cuts.for_review(probabilities) if source == "artifact" else None
        probs, identity = probabilities.tolist(), self.calibration.is_identity
        return Prediction(
            probs=probs,
            raw_probs=raw.tolist(),
            calibrated_probs=None if identity else probs,
            is_duplicate=(probabilities >= cut).tolist(),
            needs_review=None if reviewed is None else reviewed.tolist(),
            decision_threshold=cut,
            decision_threshold_source=source,
            probability_source="raw" if identity else "calibrated",
            version=self.version,
            version_hash=self.digest,
            stale=self.stale,
            request_id=uuid.uuid4().hex,
            explanations=explanations,
        )
