"""The calibrated probability is that the best label is right.

A labelled set says little of how many texts are out of scope, so there it is for a text that has a
label. Labels drawn from the traffic do say, so once those decide, such a text counts as wrong.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import polars as pl

from quorabust.calibration.bound import Calibration, ScoredRows
from quorabust.calibration.correction import Traits, odds_trait
from quorabust.calibration.temperature import Choices, confidence, log_softmax
from quorabust.core.arrays import Array, Floats, Sample, effective_size
from quorabust.core.binding import Binding
from quorabust.core.digests import Digest
from quorabust.core.errors import InputError
from quorabust.core.logistic import MARGIN
from quorabust.core.roles import IN_TRAFFIC
from quorabust.core.settings import DecisionSettings
from quorabust.decision.abstention import least_confidence, lowest_share, trade_offs
from quorabust.decision.policy import DecisionPolicy, Thresholds
from quorabust.decision.served import ThresholdChoice
from quorabust.kinds.outcomes import Answer, Curves, Decisions, Judged, Outcomes, Scores
from quorabust.kinds.scorer import Scorer
from quorabust.metrics.confusion import Confusion
from quorabust.metrics.miscalibration import ece_interval
from quorabust.metrics.probability import brier, excess_ece
from quorabust.metrics.summary import Metrics, rate_with_ends, with_ends

# The logit of a label that had no training example in a fold.
UNTAUGHT = -1e4


@dataclass(frozen=True)
class LabelScores:
    """A logit for each row and label, and from 0 to 1, how like the examples each row is."""

    logits: Floats
    familiarity: Floats


class IntentScorer(Scorer):
    """`folds` has the keys and out-of-fold scores of its training rows, if it was cross-fitted."""

    folds: tuple[Array, LabelScores] | None = None

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """In the order of the logits."""

    @property
    @abstractmethod
    def other(self) -> str:
        """The label of texts that are out of scope, which is not among `labels`."""

    @abstractmethod
    def read(self, rows: pl.DataFrame) -> LabelScores: ...

    def score(self, rows: pl.DataFrame) -> Floats:
        return confidence(self.read(rows).logits)


@dataclass(frozen=True, kw_only=True)
class IntentAnswer(Answer):
    """`choice` is the `best_label`, or None when unsure or when the text is like no label."""

    choice: list[str | None]
    confidence: list[float]
    best_label: list[str]


@dataclass(frozen=True, kw_only=True)
class _IntentRows(ScoredRows):
    """Rows that are out of scope say nothing of confidence, but they help to place the floor."""

    others: LabelScores
    other_weights: Floats


class IntentOutcomes(Outcomes[IntentScorer]):
    decision = "choice"
    answer_class = IntentAnswer
    event = "right"
    goals: ClassVar[set[str]] = {"accuracy_at_least", "reject_other"}

    def cross_fitted_rows(self, scorer: IntentScorer) -> pl.Series | None:
        return pl.Series(scorer.folds[0]) if scorer.folds else None

    def scored_rows(
        self, scorer: IntentScorer, rows: pl.DataFrame, role_hash: Digest, origin: Binding
    ) -> ScoredRows:
        scored, folded = scorer.read(rows), np.zeros(len(rows), dtype=bool)
        if scorer.folds:
            (keys, unseen), wanted = scorer.folds, rows["row"].to_numpy()
            folded = np.isin(wanted, keys)
            at = keys.searchsorted(wanted[folded])
            scored.logits[folded] = unseen.logits[at]
            scored.familiarity[folded] = unseen.familiarity[at]
        is_other = (rows["label"] == scorer.other).to_numpy()
        truth = _numbered(rows, scorer.labels)
        untaught = (truth >= 0) & (scored.logits[np.arange(len(rows)), truth] <= UNTAUGHT)
        if not (used := (~is_other & ~untaught) | (IN_TRAFFIC in rows.columns)).any():
            raise InputError(
                "No calibration row has a label that another row teaches; add examples."
            )
        logits, weights = scored.logits[used], rows["weight"].to_numpy()
        right = logits.argmax(axis=1) == truth[used]
        return _IntentRows(
            Sample(confidence(logits), right, weights[used], rows["group"].to_numpy()[used]),
            rows["segment"].filter(used).to_list(),
            role_hash,
            origin,
            choices=Choices(logits, truth[used]),
            cross_fitted=bool(folded.any()),
            traits=_traits(scored.familiarity[used]),
            others=LabelScores(scored.logits[is_other], scored.familiarity[is_other]),
            other_weights=weights[is_other],
        )

    def score(self, scorer: IntentScorer, calibration: Calibration, rows: pl.DataFrame) -> Scores:
        scored = scorer.read(rows)
        shares = log_softmax(scored.logits, calibration.temperature or 1)
        more = {
            "best_label": np.array(scorer.labels, dtype=object)[scored.logits.argmax(axis=1)],
            "log_shares": shares,
            "familiarity": scored.familiarity,
        }
        best, traits = np.exp(shares.max(axis=1)), _traits(scored.familiarity)
        probs = calibration(best, rows["segment"].to_list(), traits=traits)
        return Scores(confidence(scored.logits), probs, more, (*scorer.labels, scorer.other))

    def claims(
        self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds, calibration: Calibration
    ) -> Sample:
        """An answer to a text that is out of scope is wrong, whatever the map was fitted on."""
        labels = rows["label"].to_numpy()
        counted = (labels != scores.labels[-1]) | self.says(scores, cuts).astype(bool)
        weights = rows["weight"].to_numpy() * (counted | calibration.from_traffic)
        right = scores.more["best_label"] == labels
        return Sample(scores.probs, right, weights, rows["group"].to_numpy())

    def judge(self, rows: pl.DataFrame, scores: Scores) -> Judged:
        """The loss is over all labels: the others share what the best one's confidence leaves."""
        *labels, other = scores.labels
        truth = _numbered(rows, labels)
        right, shares = (
            scores.more["best_label"] == rows["label"].to_numpy(),
            np.exp(scores.more["log_shares"]),
        )
        own = np.where(truth >= 0, shares[np.arange(len(rows)), truth], 0)
        of_the_rest = np.minimum(own / np.maximum(1 - shares.max(axis=1), 1e-12), 1)
        is_other = (rows["label"] == other).to_numpy()
        chance = np.where(right, scores.probs, (1 - scores.probs) * (of_the_rest + is_other))
        weights = rows["weight"].to_numpy() * (~is_other | (IN_TRAFFIC in rows.columns))
        if not weights.any():
            raise InputError(f'Every held-out row of a role is labelled "{other}"; add others.')
        sample = Sample(scores.probs, right, weights, rows["group"].to_numpy())
        return Judged(sample, -np.log(np.maximum(chance, MARGIN)))

    def base_losses(self, rows: pl.DataFrame, sample: Sample) -> Floats:
        weight = pl.col("weight")
        shares = rows.with_columns(weight=sample.weights).select(
            weight.sum().over("label") / weight.sum()
        )
        losses: Floats = -np.log(np.maximum(shares.to_series().to_numpy(), MARGIN))
        return losses

    def choose_policy(
        self,
        choice: ThresholdChoice,
        rows: pl.DataFrame,
        scores: Scores,
        labelled: ScoredRows | None,
        calibration: Calibration,
    ) -> DecisionPolicy:
        goal, sample = choice.goal, self.judge(rows, scores).sample
        answers = choice.labels_for(sample[sample.weights > 0])
        # With few examples, tuning has a handful and the folds have all of the rest.
        by_folds = labelled and labelled.cross_fitted and len(labelled.sample) > len(answers)
        if labelled and by_folds and choice.role == "tuning":
            answers = calibration.on(labelled)
            choice = replace(choice, role="calibration", role_hash=labelled.role_hash)
        least, unmet = least_confidence(answers, goal.accuracy_at_least), None
        if least is None:
            unmet = f"At no confidence are answers right {goal.accuracy_at_least:.0%} of the time."
        threshold = 1.0 if least is None else least

        is_other = (rows["label"] == scores.labels[-1]).to_numpy()
        probs, familiarity = scores.probs[is_other], scores.more["familiarity"][is_other]
        weights = rows["weight"].to_numpy()[is_other]
        if isinstance(labelled, _IntentRows):
            others = labelled.others
            best = confidence(others.logits, calibration.temperature or 1)
            more = calibration(best, [None] * len(best), traits=_traits(others.familiarity))
            probs, familiarity = np.append(probs, more), np.append(familiarity, others.familiarity)
            weights = np.append(weights, labelled.other_weights)
        standing = probs * familiarity * (probs >= threshold)
        cut = lowest_share(-standing, weights, 1 - goal.reject_other) if goal.reject_other else None
        floor = 0.0 if cut is None else -cut
        note = f"There is no choice below min_confidence {threshold:.4f}"
        if floor:
            note += (
                f", or where confidence times familiarity is at most {floor:.4f}, which should "
                f"reject {goal.reject_other:.0%} of texts out of scope, going by {len(probs):,}"
            )
        elif cut is None and goal.reject_other and len(probs):
            note += f'; {len(probs)} held-out rows are "{scores.labels[-1]}", too few for a floor'
        cuts = Thresholds(threshold=threshold, floor=floor, unmet=unmet, note=f"{note}.")
        rule = f"accuracy {goal.accuracy_at_least:g} when answered"
        options = trade_offs(answers, threshold)
        return choice.policy(cuts).model_copy(update={"rule": rule, "options": options})

    def decide(self, scores: Scores, cuts: Thresholds) -> Decisions:
        familiar = scores.probs * scores.more["familiarity"] > (cuts.floor or 0)
        choice = scores.more["best_label"].copy()
        choice[~(familiar & (scores.probs >= cuts.threshold))] = None
        return {"choice": choice}

    def measure(self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds) -> Metrics:
        """All but `other_rejected` are of the rows in scope, unless they are traffic."""
        judged, answered = self.judge(rows, scores), self.says(scores, cuts).astype(bool)
        sample, is_other = judged.sample, (rows["label"] == scores.labels[-1]).to_numpy()
        measured: Metrics = {
            "rows": len(rows),
            "effective_rows": effective_size(sample.weights),
            "accuracy": sample.mean(sample.labels),
            "log_loss": judged.log_loss,
            "brier": brier(sample),
            **with_ends("ece", ece_interval(sample)),
            "excess_ece": excess_ece(sample),
            "threshold": cuts.threshold,
            "withheld": sample.mean(~answered),
            **rate_with_ends("accuracy_when_answered", sample, answered, sample.labels),
            "answered_and_right": sample.mean(answered & sample.labels),
        }
        if is_other.any():
            weights = rows["weight"].to_numpy()[is_other]
            measured["other_rejected"] = float(np.average(~answered[is_other], weights=weights))
        return measured

    def curves(self, confusion: Confusion, goal: DecisionSettings) -> list[Curves]:
        answered, withheld = confusion.tp + confusion.fp, confusion.fn + confusion.tn
        accuracy = np.where(answered > 0, confusion.precision(), np.nan)
        share = withheld / (answered + withheld)
        return [
            Curves("Accuracy when answered", {"accuracy": accuracy}),
            Curves("Share withheld for low confidence", {"withheld": share}),
        ]

    def columns(self, scores: Scores, decisions: Decisions) -> dict[str, Array]:
        choice = cast(Array, decisions["choice"])
        return {
            "choice": choice,
            "confidence": scores.probs,
            "best_label": scores.more["best_label"],
        }

    def response(self, scores: Scores, decisions: Decisions, identity: bool) -> dict[str, Any]:
        own = {name: values.tolist() for name, values in self.columns(scores, decisions).items()}
        return {**super().response(scores, {}, identity), **own}


def _numbered(rows: pl.DataFrame, labels: list[str]) -> Array:
    return rows["label"].replace_strict(labels, range(len(labels)), default=-1).to_numpy()


def _traits(familiarity: Floats) -> Traits:
    return {"familiarity": odds_trait(familiarity)}
