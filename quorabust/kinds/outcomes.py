"""From a scorer's output to probabilities, decisions and figures.

Every kind ends in the probability of something that is true or false of a row, so calibration,
gates and reports are written once. This class is the plain case, and a kind overrides the rest.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import numpy as np
import polars as pl

from quorabust.calibration.bound import REPEAT, Calibration, ScoredRows
from quorabust.calibration.correction import Traits
from quorabust.core.arrays import Array, Bools, Floats, Ints, Sample
from quorabust.core.binding import Binding
from quorabust.core.digests import Digest
from quorabust.core.errors import InputError
from quorabust.core.settings import DecisionSettings
from quorabust.core.verdicts import Verdict
from quorabust.data.tables import scored
from quorabust.decision.policy import DecisionPolicy, Thresholds
from quorabust.decision.served import ThresholdChoice, choose_policy
from quorabust.kinds.scorer import Explanation, Scorer
from quorabust.metrics.confusion import Confusion
from quorabust.metrics.probability import row_log_loss
from quorabust.metrics.summary import Metrics, summarise

# Each row's decisions, by name. The first is the main one; None is one that isn't made.
Decisions: TypeAlias = dict[str, Array | None]
ThresholdSource = Literal["request", "artifact", "environment", "default"]
KindsScorer = TypeVar("KindsScorer", bound=Scorer)
_OF_ONE_KIND = {"accuracy_at_least", "reject_other", "max_missed_queries"}


@dataclass(frozen=True)
class Scores:
    """`more` holds whatever else the kind's decisions need of each row."""

    raw: Floats
    probs: Floats
    more: dict[str, Array] = field(default_factory=dict)
    labels: tuple[str, ...] = ()

    def __getitem__(self, rows: slice | Ints | Bools) -> "Scores":
        more = {name: values[rows] for name, values in self.more.items()}
        return Scores(self.raw[rows], self.probs[rows], more, self.labels)


@dataclass(frozen=True)
class Judged:
    """Probabilities beside what was true, and each row's log loss."""

    sample: Sample
    losses: Floats

    @property
    def log_loss(self) -> float:
        return self.sample.mean(self.losses)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a caller gets back. Each kind adds its own decisions.

    `calibrated_probs` is None when the evidence picked the identity map.
    """

    probs: list[float]
    raw_probs: list[float]
    calibrated_probs: list[float] | None
    probability_source: Literal["raw", "calibrated"]
    decision_threshold: float
    decision_threshold_source: ThresholdSource
    version: int | None
    version_hash: Digest
    stale: bool | None
    request_id: str
    explanations: list[Explanation] | None


@dataclass(frozen=True)
class Curves:
    """One chart of figures against the threshold."""

    title: str
    values: dict[str, Floats]
    ideal_threshold: float | None = None


class Outcomes(Generic[KindsScorer]):
    decision: ClassVar[str]
    answer_class: ClassVar[type[Answer]]
    # What an evaluation's figures are about, for a report.
    event: ClassVar[str] = "positive"
    goals: ClassVar[set[str]] = set(DecisionSettings.model_fields) - _OF_ONE_KIND

    def check_goal(self, goal: DecisionSettings) -> None:
        """A setting that this kind would ignore is an error."""
        if foreign := sorted(goal.model_dump(exclude_defaults=True).keys() - self.goals):
            raise InputError(f"Setting decision.{foreign[0]} is for another kind of model.")

    def cross_fitted_rows(self, scorer: KindsScorer) -> pl.Series | None:
        """The keys of the rows for which the scorer kept out-of-fold scores, if it did."""
        return None

    def scored_rows(
        self, scorer: KindsScorer, rows: pl.DataFrame, role_hash: Digest, origin: Binding
    ) -> ScoredRows:
        sample = scored(rows, scorer.score(rows))
        segments = rows["segment"].to_list()
        return ScoredRows(sample, segments, role_hash, origin, traits=_traits(rows))

    def score(self, scorer: KindsScorer, calibration: Calibration, rows: pl.DataFrame) -> Scores:
        raw = scorer.score(rows)
        return Scores(raw, calibration(raw, rows["segment"].to_list(), traits=_traits(rows)))

    def with_probs(self, scores: Scores, probs: Floats) -> Scores:
        """The same scores under other probabilities, such as those from out of fold."""
        return replace(scores, probs=probs)

    def claims(
        self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds, calibration: Calibration
    ) -> Sample:
        """What a version has claimed of these rows, beside what their labels say."""
        return scored(rows, scores.probs)

    def judge(self, rows: pl.DataFrame, scores: Scores) -> Judged:
        sample = scored(rows, scores.probs)
        return Judged(sample, row_log_loss(sample))

    def base_losses(self, rows: pl.DataFrame, sample: Sample) -> Floats:
        """Of knowing only how common each answer is."""
        return row_log_loss(sample.rescored(np.full(len(sample), sample.mean(sample.labels))))

    def choose_policy(
        self,
        choice: ThresholdChoice,
        rows: pl.DataFrame,
        scores: Scores,
        labelled: ScoredRows | None,
        calibration: Calibration,
    ) -> DecisionPolicy:
        """`rows` choose the cuts. `labelled` is the calibration role, if the map rests on that."""
        return choose_policy(choice, scored(rows, scores.probs), labelled, calibration)

    def decide(self, scores: Scores, cuts: Thresholds) -> Decisions:
        return {
            self.decision: scores.probs >= cuts.threshold,
            "needs_review": cuts.for_review(scores.probs),
        }

    def says(self, scores: Scores, cuts: Thresholds) -> Array:
        """The main decision: yes or no, or else a label or None."""
        main = self.decide(scores, cuts)[self.decision]
        assert main is not None
        return main

    def measure(self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds) -> Metrics:
        sample = scored(rows, scores.probs)
        measured = summarise(sample, cuts.threshold)
        if (reviewed := cuts.for_review(scores.probs)) is not None:
            measured["review_share"] = sample.mean(reviewed)
        return measured

    def gates_against_live(self, rows: pl.DataFrame, ours: Scores, live: Scores) -> list[Verdict]:
        """Beyond those on log loss, which every kind has."""
        return []

    def curves(self, confusion: Confusion, goal: DecisionSettings) -> list[Curves]:
        """For a report, from the counts at each of many thresholds."""
        precision = np.where(confusion.tp + confusion.fp > 0, confusion.precision(), np.nan)
        costs = (goal.false_positive_cost, goal.false_negative_cost)
        title = "Cost: {:g} a false positive, {:g} a false negative".format(*costs)
        return [
            Curves("Precision and recall", {"precision": precision, "recall": confusion.recall()}),
            Curves(title, {"cost per row": confusion.cost(*costs)}, goal.ideal_threshold),
        ]

    def columns(self, scores: Scores, decisions: Decisions) -> dict[str, Array]:
        """What a scored file gains."""
        made = {name: values for name, values in decisions.items() if values is not None}
        return {"raw_prob": scores.raw, "prob": scores.probs, **made}

    def response(self, scores: Scores, decisions: Decisions, identity: bool) -> dict[str, Any]:
        """The fields that `answer_class` adds to an `Answer`."""
        probs = scores.probs.tolist()
        return {
            "probs": probs,
            "raw_probs": scores.raw.tolist(),
            "calibrated_probs": None if identity else probs,
            "probability_source": "raw" if identity else "calibrated",
            **{name: None if made is None else made.tolist() for name, made in decisions.items()},
        }


def _traits(rows: pl.DataFrame) -> Traits:
    return {REPEAT: rows[REPEAT].to_numpy().astype(np.float64)} if REPEAT in rows.columns else {}
