"""A map together with its binding. `fit_calibration` is the only code that makes one."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from quorabust.calibration.correction import Correction, Traits, fit_correction
from quorabust.calibration.maps import Map
from quorabust.calibration.queries import Context, QueryMaps, fit_query_maps
from quorabust.calibration.segments import SegmentMap, blend, fit_segments
from quorabust.calibration.selection import FOLDS, calibrate
from quorabust.calibration.temperature import Choices, confidence, fit_temperature
from quorabust.core.arrays import Floats, Ints, Sample, effective_size, group_folds
from quorabust.core.binding import Binding
from quorabust.core.digests import Digest
from quorabust.core.settings import CalibrationSettings

# The trait of rows that repeat a question which the scorer was trained on.
REPEAT = "repeat"
_ROWS_FOR_A_SECOND_MAP = 200


@dataclass(frozen=True)
class ScoredRows:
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
    traits: Traits = field(default_factory=dict)

    def without(self, groups: Ints) -> Self:
        """The same rows, with no weight on those of these groups."""
        return self.weighted(self.sample.weights * ~np.isin(self.sample.groups, groups))

    def weighted(self, weights: Floats) -> Self:
        return replace(self, sample=replace(self.sample, weights=weights))


class Calibration(BaseModel, frozen=True):
    """A `temperature` acts on the logits, and then the maps on the score.

    `repeats` corrects the rows that repeat a training question. Where `from_traffic` is set,
    labels drawn from the traffic had the last word, and `correction` is what they changed.
    """

    format: Literal[1, 2] = 2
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
    repeats: Correction | None = None
    from_traffic: bool = False
    correction: Correction | None = None

    def __call__(
        self,
        scores: Floats,
        segments: list[str | None],
        context: Context | None = None,
        traits: Traits | None = None,
    ) -> Floats:
        probs, traits = self.map(scores), traits or {}
        if self.queries and context:
            unknown = (self.queries.way == "length") & (context.traits["length"] == 0)
            probs = np.where(unknown, probs, self.queries(scores, context))
        elif self.segments:
            probs = blend(scores, probs, segments, self.segments)
        if self.repeats and traits[REPEAT].any():
            probs = np.where(traits[REPEAT], self.repeats(probs, segments, traits), probs)
        return self.correction(probs, segments, traits) if self.correction else probs

    def on(self, rows: ScoredRows) -> Sample:
        """The rows, with the probabilities that would be served."""
        scores = rows.sample.scores
        if rows.choices:
            scores = confidence(rows.choices.logits, self.temperature or 1)
        return rows.sample.rescored(self(scores, rows.segments, rows.context, rows.traits))

    @property
    def before_traffic(self) -> "Calibration":
        """What the labelled data says without the traffic's labels. It is never stored."""
        return self.model_copy(update={"from_traffic": False, "correction": None})

    @property
    def reads_repeats(self) -> bool:
        return bool(self.repeats or (self.correction and REPEAT in self.correction.traits))

    @property
    def follows_the_score(self) -> bool:
        """Whether a higher raw score always gets a probability at least as high."""
        return not (self.segments or self.queries or self.repeats or self.correction)

    @property
    def method(self) -> str:
        if self.queries:
            name = "rank in query" if self.queries.way == "rank" else f"platt by {self.queries.way}"
        elif self.temperature is None:
            name = self.map.method
        else:
            name = "temperature" + ("" if self.map.method == "none" else f" and {self.map.method}")
        name += ", with a map for repeats" if self.repeats else ""
        return name + (", corrected on traffic" if self.correction else "")

    @property
    def is_identity(self) -> bool:
        return self.method == "none" and not self.segments


def fit_calibration(
    labelled: ScoredRows | None, settings: CalibrationSettings, traffic: ScoredRows | None = None
) -> Calibration:
    """`labelled` is the calibration role. Beside `traffic`, it only lends the map its shape."""
    rows = labelled or traffic
    assert rows
    return _corrected(_fit_maps(rows, settings), traffic)


def out_of_fold(
    labelled: ScoredRows | None, settings: CalibrationSettings, traffic: ScoredRows | None = None
) -> Sample:
    """The rows that have the last word, each with a probability from a fit that never saw it."""
    rows = traffic or labelled
    assert rows
    shared = _fit_maps(labelled, settings) if labelled and traffic else None
    groups, probs = rows.sample.groups, np.empty(len(rows.sample))
    folds = group_folds(groups, FOLDS)
    for fold in np.unique(folds):
        others = rows.without(groups[folds == fold])
        fitted = _corrected(shared or _fit_maps(others, settings), others if traffic else None)
        probs[folds == fold] = fitted.on(rows).scores[folds == fold]
    return rows.sample.rescored(probs)


def _corrected(maps: Calibration, traffic: ScoredRows | None) -> Calibration:
    if traffic is None:
        return maps
    correction = None
    if maps.requested.method != "none":
        correction = fit_correction(maps.on(traffic), traffic.segments, traffic.traits)
    facts = {"from_traffic": True, "cross_fitted": False, "correction": correction}
    return maps.model_copy(update={**_provenance(traffic), **facts})


def _provenance(rows: ScoredRows) -> dict[str, Any]:
    return {
        "binding": rows.origin,
        "role_hash": rows.role_hash,
        "rows": int(np.count_nonzero(rows.sample.weights)),
        "effective_rows": effective_size(rows.sample.weights),
    }


def _fit_maps(rows: ScoredRows, settings: CalibrationSettings) -> Calibration:
    """Repeats are scored and labelled unlike new rows, so each part is fitted by itself."""
    is_repeat, weights = rows.traits.get(REPEAT, np.zeros(1)) > 0, rows.sample.weights
    if settings.method == "none" or not ((weights * is_repeat).any() and weights[~is_repeat].any()):
        return _fit_one_part(rows, settings)
    maps = _fit_one_part(rows.weighted(weights * ~is_repeat), settings)
    repeats = fit_correction(maps.on(rows)[is_repeat], [], {})
    return maps.model_copy(update={"repeats": repeats})


def _fit_one_part(rows: ScoredRows, settings: CalibrationSettings) -> Calibration:
    sample, segments, method = rows.sample, rows.segments, settings.method
    temperature = queries = None
    if rows.choices and method != "none":
        temperature = fit_temperature(rows.choices, sample.weights)
        sample = sample.rescored(confidence(rows.choices.logits, temperature))
    is_enough = effective_size(sample.weights) >= _ROWS_FOR_A_SECOND_MAP
    if rows.choices and (method == "temperature" or (method == "auto" and not is_enough)):
        method = "none"
    # A temperature has already been fitted to these rows, so a map on top must clearly beat it.
    least_errors = 1 if rows.choices else 0.15
    # A ranker's scores make no claim to be probabilities, so they are never left as they are.
    selection = calibrate(
        sample, method, bounded=True, may_leave=not rows.context, least_errors=least_errors
    )
    losses = selection.cross_validated_log_loss
    if rows.context and method != "none" and settings.queries != "global":
        queries, by_way = fit_query_maps(sample, rows.context, selection.map, settings.queries)
        losses |= by_way
    by_segment = not queries and settings.method != "none"
    return Calibration(
        **_provenance(rows),
        cross_fitted=rows.cross_fitted,
        requested=settings,
        cross_validated_log_loss=losses,
        runs_against_labels=selection.runs_against_labels,
        temperature=temperature,
        map=selection.map,
        segments=fit_segments(sample, segments, selection.map) if by_segment else {},
        queries=queries,
    )
