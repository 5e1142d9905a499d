"""The one scoring path."""

import math
import uuid
from collections.abc import Iterable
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
from quorabust.kinds.kind import Kind, Scorer
from quorabust.serving.manifest import VersionManifest
from quorabust.store import Artifacts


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
    decision_threshold_source: Literal["request", "artifact"]
    probability_source: Literal["raw", "calibrated"]
    version: int | None
    version_hash: Digest
    stale: bool | None
    request_id: str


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

    def threshold(self, requested: float | None) -> float:
        if requested is None:
            return self.decision.threshold
        if not (math.isfinite(requested) and 0 <= requested <= 1):
            raise InputError(f"The threshold is {requested}; expected 0 to 1.")
        return requested

    def predict(
        self,
        question1: str | Iterable[str],
        question2: str | Iterable[str],
        segments: str | Iterable[str | None] | None = None,
        threshold: float | None = None,
    ) -> Prediction:
        """Score one pair, or two equally long lists. Results are always lists."""
        cut = self.threshold(threshold)
        raw, probabilities = self.score(self._rows((question1, question2), segments))
        probs, identity = probabilities.tolist(), self.calibration.is_identity
        reviewed = self.decision.cuts.for_review(probabilities) if threshold is None else None
        return Prediction(
            probs=probs,
            raw_probs=raw.tolist(),
            calibrated_probs=None if identity else probs,
            is_duplicate=(probabilities >= cut).tolist(),
            needs_review=None if reviewed is None else reviewed.tolist(),
            decision_threshold=cut,
            decision_threshold_source="artifact" if threshold is None else "request",
            probability_source="raw" if identity else "calibrated",
            version=self.version,
            version_hash=self.digest,
            stale=self.stale,
            request_id=uuid.uuid4().hex,
        )

    def _rows(
        self, texts: tuple[str | Iterable[str], ...], segments: str | Iterable[str | None] | None
    ) -> pl.DataFrame:
        given = zip(self.kind.inputs, texts, strict=True)
        columns = [cells.text(_strings(name, values)) for name, values in given]
        count = len(columns[0])
        if segments is None or isinstance(segments, str):
            segments = [segments] * count
        columns.append(cells.name(_strings("segment", segments)))
        for column in columns:
            if len(column) != count:
                raise InputError(
                    f"{columns[0].name} has {count} values; {column.name}, {len(column)}."
                )
        rows = pl.DataFrame(columns)
        faults = rows.select(cells.text_fault(self.kind.inputs)).to_series()
        if faults.count():
            index = faults.is_not_null().arg_true()[0]
            raise InputError(f"At index {index}, {faults[index]}.")
        return rows


def _strings(name: str, values: str | Iterable[str | None]) -> pl.Series:
    try:
        return pl.Series(name, [values] if isinstance(values, str) else list(values), pl.String)
    except (TypeError, UnicodeError):
        raise InputError(f"{name} must be text, or a list of texts.") from None
