"""The one scoring path."""

import math
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import polars as pl

from quorabust.calibration.bound import REPEAT, Calibration
from quorabust.core.arrays import Array, Keys
from quorabust.core.digests import Digest
from quorabust.core.errors import InputError, IntegrityError
from quorabust.core.settings import InputSettings, checked
from quorabust.data.frames import FRAME, AnyFrame, beside, columns_of, header_of, is_frame
from quorabust.data.keys import question_keys
from quorabust.data.repeats import has_any
from quorabust.data.sources import frame_source
from quorabust.decision.policy import DecisionPolicy
from quorabust.kinds.artifacts import array_of
from quorabust.kinds.intents.outcomes import IntentAnswer
from quorabust.kinds.kind import Kind
from quorabust.kinds.outcomes import Answer, Outcomes, Scores, ThresholdSource
from quorabust.kinds.pairs.kind import PairAnswer
from quorabust.kinds.query import Query, as_rows, check_external_version
from quorabust.kinds.rankings.outcomes import RankingAnswer
from quorabust.kinds.scorer import Scorer
from quorabust.store import Artifacts
from quorabust.versions.manifest import VersionManifest, load_scorer, read_manifest

if TYPE_CHECKING:

    class AnyAnswer(PairAnswer, IntentAnswer, RankingAnswer):
        """Which of the three it is, is known only once a version is loaded."""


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
    is_neural: bool = False
    questions: Keys | None = None

    def __repr__(self) -> str:
        return f"Predictor({self.kind.name}, version={self.version}, hash={self.digest[:12]})"

    @classmethod
    def load(
        cls, store: Artifacts, digest: Digest, version: int | None = None, stale: bool | None = None
    ) -> "Predictor":
        manifest = store.get_record(digest, VersionManifest)
        calibration = store.get_record(manifest.calibration, Calibration)
        if calibration.binding.scorer != manifest.scorer:
            raise IntegrityError(f"Version {digest[:12]} has another scorer's calibration.")
        decision = store.get_record(manifest.decision, DecisionPolicy)
        made, scorer = read_manifest(store, manifest.scorer), load_scorer(store, manifest.scorer)
        neural = bool(made.pretrained)
        questions = array_of(store.get(manifest.questions)) if manifest.questions else None
        parts = (made.reads, scorer, calibration, decision)
        return cls(*parts, digest, version, stale, neural, questions)

    @property
    def outcomes(self) -> Outcomes[Any]:
        return self.kind.outcomes

    def score(self, rows: pl.DataFrame) -> Scores:
        """Of rows as the reader gives them."""
        if self.questions is not None and REPEAT not in rows.columns:
            repeated = has_any(question_keys(rows, self.kind.texts), self.questions)
            rows = rows.hstack([pl.Series(REPEAT, repeated)])
        return self.outcomes.score(self.scorer, self.calibration, rows)

    def says(self, scores: Scores) -> Array:
        return self.outcomes.says(scores, self.decision.cuts)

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

    def columns(self, rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
        """What a scored file or frame gains."""
        scores = self.score(rows)
        decisions = self.outcomes.decide(scores, self.decision.cuts.moved_to(threshold))
        return pl.DataFrame(
            [
                pl.Series(name, values.tolist(), pl.String)
                if values.dtype == object
                else pl.Series(name, values)
                for name, values in self.outcomes.columns(scores, decisions).items()
            ]
        ).cast({pl.Boolean: pl.Int8})

    def predict_frame(self, frame: Any, settings: InputSettings, threshold: float | None) -> Any:
        if isinstance(frame, pl.LazyFrame):
            return self.predict_frame(frame.collect(), settings, threshold).lazy()
        kind, (cut, _), name = self.kind, self.threshold(threshold), f"{FRAME}>"
        ours = kind.scoring_columns.locate(header_of(frame), settings.columns, name)
        source = frame_source(name, columns_of(frame, set(ours.values())), skip_blank_rows=False)
        tables = (batch.cells for batch in kind.batches([source], kind.scoring_columns, settings))
        parts = []
        for cells in (
            tables if len(frame) else [pl.DataFrame(schema=dict.fromkeys(ours, pl.String))]
        ):
            rows = kind.parse_inputs(cells)
            found = self.columns(rows.filter(pl.col("fault").is_null()), cut)
            parts.append(with_errors(found, rows["fault"]))
        return beside(frame, pl.concat(parts))

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        frame: AnyFrame,
        /,
        *,
        threshold: float | None = None,
        columns: Mapping[str, str] | None = None,
        external_version: str | None = None,
    ) -> AnyFrame: ...

    @overload
    def predict(self, *texts: object, **options: object) -> "AnyAnswer": ...

    def predict(  # type: ignore[misc]
        self,
        *texts: object,
        segments: str | Iterable[str | None] | None = None,
        threshold: float | None = None,
        explain: bool = False,
        features: Mapping[str, Any] | None = None,
        external_version: str | None = None,
        columns: Mapping[str, str] | None = None,
        **named: object,
    ) -> Any:
        """Score a frame, into a new one of its kind; or else one row or equally long lists.

        Give `question1` and `question2`, or `text`, or `query_id`, in that order or by name.
        """
        kind = self.kind
        if len(texts) == 1 and is_frame(texts[0]):
            if named or explain or segments is not None or features is not None:
                raise InputError("A frame goes only with threshold, columns and external_version.")
            check_external_version(kind, external_version)
            return self.predict_frame(
                texts[0], checked(InputSettings, {"columns": columns}), threshold
            )
        given = {**dict(zip(kind.shown, texts, strict=False)), **named}
        if len(given) < len(texts) + len(named) or not {*kind.texts} <= {*given} <= {*kind.shown}:
            raise InputError(f"A model of {kind.name} takes {' and '.join(kind.texts)}.")
        lists = _as_lists({**given, "segment": segments}, features)
        required = tuple(lists.pop(name) for name in kind.texts)
        query = Query(
            required, lists.pop("segment"), threshold, explain, lists, features, external_version
        )
        (answer,) = self.answer([query])
        if isinstance(answer, InputError):
            raise answer
        return answer

    def warm_up(self) -> None:
        """So that no caller pays for the first use."""
        features = dict.fromkeys(self.kind.features or (), (0.5,))
        self.predict(*("warm up" for _ in self.kind.texts), features=features)

    def answer(self, queries: Sequence[Query]) -> list[Answer | InputError]:
        """Score several callers' rows in one pass. One caller's fault never touches another."""
        if len(queries) > 1 and not self.kind.unit.callers_share_batches:
            return [answer for query in queries for answer in self.answer([query])]
        try:
            rows = as_rows(queries, self.kind)
            scores, answers, start = self.score(rows), [], 0
            for query in queries:
                part = slice(start, start := start + len(query.segments))
                answers.append(
                    self._decide(query, scores[part], rows[part] if query.explain else None)
                )
            return [*answers]
        except InputError as error:
            if len(queries) == 1:
                return [error]
            middle = len(queries) // 2
            return self.answer(queries[:middle]) + self.answer(queries[middle:])

    def _decide(self, query: Query, scores: Scores, to_explain: pl.DataFrame | None) -> Answer:
        cut, source = self.threshold(query.threshold)
        decisions = self.outcomes.decide(scores, self.decision.cuts.moved_to(cut))
        return self.outcomes.answer_class(
            **self.outcomes.response(scores, decisions, self.calibration.is_identity),
            decision_threshold=cut,
            decision_threshold_source=source,
            version=self.version,
            version_hash=self.digest,
            stale=self.stale,
            request_id=uuid.uuid4().hex,
            explanations=None if to_explain is None else self.scorer.explain(to_explain),
        )


def with_errors(found: pl.DataFrame, error: pl.Series) -> pl.DataFrame:
    """`found` has only the rows with no error. The others get empty cells."""
    if error.count():
        sound = error.is_null()
        at = (sound.cum_sum().cast(pl.Int64) - 1).set(~sound, None)
        found = found.select(pl.all().gather(at))
    return found.with_columns(error=error)


def _as_lists(given: dict[str, object], features: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """A lone value stands for every row: one question against many, or one query's id."""
    lists = {
        name: list(value)
        for name, value in given.items()
        if isinstance(value, Iterable) and not isinstance(value, str)
    }
    numbers = () if features is None else (features[name] for name in features)
    sized = (*lists.values(), *(values for values in numbers if isinstance(values, Sized)))
    count = len(sized[0]) if sized else 1
    return {name: lists.get(name, [value] * count) for name, value in given.items()}
