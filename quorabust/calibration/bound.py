"""A map together with its binding. `fit_calibration` is the only code that makes one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from quorabust.arrays import Floats, Sample, effective_size
from quorabust.calibration.binding import Binding
from quorabust.calibration.maps import Map
from quorabust.calibration.queries import Context, QueryMaps, fit_query_maps
from quorabust.calibration.segments import SegmentMap, blend, fit_segments
from quorabust.calibration.selection import calibrate
from quorabust.calibration.temperature import Choices, confidence, fit_temperature
from quorabust.digests import Digest
from quorabust.settings import CalibrationSettings

_ROWS_FOR_A_SECOND_MAP = 200


@dataclass(frozen=True)
class Evidence:
    """Scored rows that know their origin: which scorer, which mix's weights, which policy.

    A choice among many also brings its `choices`, and a ranking its `context`.
    """

    sample: Sample
    segments: list[str | None]
    role_hash: Digest
    origin: Binding
    choices: Choices | None = None
    context: Context | None = None
    cross_fitted: bool = False


class Calibration(BaseModel, frozen=True):
    """A `temperature` acts on the logits, before any map."""

    format: Literal[1] = 1
    binding: Binding
    role_hash: Digest
    rows: int
    effective_rows: float
    cross_fitted: bool
    requested: CalibrationSettings
    cross_validated_log_loss: dict[str, float]
    runs_against_labels: bool
    temperature: float | None
    map: Map
    segments: dict[str, SegmentMap]
    queries: QueryMaps | None

    def __call__(
        self, scores: Floats, segments: list[str | None], context: Context | None = None
    ) -> Floats:
        overall = self.map(scores)
        if self.queries and context:
            unknown = (self.queries.way == "length") & (context.traits["length"] == 0)
            return np.where(unknown, overall, self.queries(scores, context))
        return blend(scores, overall, segments, self.segments) if self.segments else overall

    def on(self, evidence: Evidence) -> Sample:
        """The evidence's rows, with the probabilities that would be served."""
        scores = evidence.sample.scores
        if evidence.choices:
            scores = confidence(evidence.choices.logits, self.temperature or 1)
        return evidence.sample.rescored(self(scores, evidence.segments, evidence.context))

    @property
    def method(self) -> str:
        if self.queries:
            return "rank in query" if self.queries.way == "rank" else f"platt by {self.queries.way}"
        if self.temperature is None:
            return self.map.method
        return "temperature" + ("" if self.map.method == "none" else f" and {self.map.method}")

    @property
    def is_identity(self) -> bool:
        return self.method == "none" and not self.segments


def fit_calibration(evidence: Evidence, settings: CalibrationSettings) -> Calibration:
    sample, segments, method = evidence.sample, evidence.segments, settings.method
    temperature = queries = None
    if evidence.choices and method != "none":
        temperature = fit_temperature(evidence.choices, sample.weights)
        sample = sample.rescored(confidence(evidence.choices.logits, temperature))
    is_enough = effective_size(sample.weights) >= _ROWS_FOR_A_SECOND_MAP
    if evidence.choices and (method == "temperature" or (method == "auto" and not is_enough)):
        method = "none"
    # A temperature has already been fitted to these rows, so a map on top must clearly beat it.
    least_errors = 1 if evidence.choices else 0.15
    # A ranker's scores make no claim to be probabilities, so they are never left as they are.
    selection = calibrate(
        sample, method, bounded=True, may_leave=not evidence.context, least_errors=least_errors
    )
    losses = selection.cross_validated_log_loss
    if evidence.context and method != "none" and settings.queries != "global":
        queries, by_way = fit_query_maps(sample, evidence.context, selection.map, settings.queries)
        losses |= by_way
    by_segment = not queries and settings.method != "none"
    return Calibration(
        binding=evidence.origin,
        role_hash=evidence.role_hash,
        rows=int(np.count_nonzero(sample.weights)),
        effective_rows=effective_size(sample.weights),
        cross_fitted=evidence.cross_fitted,
        requested=settings,
        cross_validated_log_loss=losses,
        runs_against_labels=selection.runs_against_labels,
        temperature=temperature,
        map=selection.map,
        segments=fit_segments(sample, segments, selection.map) if by_segment else {},
        queries=queries,
    )
