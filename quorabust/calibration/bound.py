"""A map together with its binding. `fit_calibration` is the only code that makes one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from quorabust.arrays import Floats, Sample, effective_size
from quorabust.calibration.binding import Binding
from quorabust.calibration.maps import Map
from quorabust.calibration.segments import SegmentMap, blend, fit_segments
from quorabust.calibration.selection import calibrate
from quorabust.digests import Digest


@dataclass(frozen=True)
class Evidence:
    """Scored rows that know their origin: which scorer, which mix's weights, which policy."""

    sample: Sample
    segments: list[str | None]
    role_hash: Digest
    origin: Binding


class Calibration(BaseModel, frozen=True):
    format: Literal[1] = 1
    binding: Binding
    role_hash: Digest
    rows: int
    effective_rows: float
    requested_method: str
    cross_validated_log_loss: dict[str, float]
    runs_against_labels: bool
    map: Map
    segments: dict[str, SegmentMap]

    def __call__(self, scores: Floats, segments: list[str | None]) -> Floats:
        probabilities = self.map(scores)
        return (
            blend(scores, probabilities, segments, self.segments)
            if self.segments
            else probabilities
        )

    @property
    def is_identity(self) -> bool:
        return self.map.method == "none" and not self.segments


def fit_calibration(evidence: Evidence, method: str) -> Calibration:
    sample = evidence.sample
    selection = calibrate(sample, method, bounded=True)
    return Calibration(
        binding=evidence.origin,
        role_hash=evidence.role_hash,
        rows=int(np.count_nonzero(sample.weights)),
        effective_rows=effective_size(sample.weights),
        requested_method=method,
        cross_validated_log_loss=selection.cross_validated_log_loss,
        runs_against_labels=selection.runs_against_labels,
        map=selection.map,
        segments={} if method == "none" else fit_segments(sample, evidence.segments, selection.map),
    )
