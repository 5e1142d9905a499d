"""The calibrated probability is that the best label is right, for a text that has one."""

from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import polars as pl

from quorabust.arrays import Array, Floats, Sample, effective_size
from quorabust.calibration.binding import Binding
from quorabust.calibration.bound import Calibration, Evidence
from quorabust.calibration.logistic import MARGIN
from quorabust.calibration.temperature import Choices, confidence, log_softmax
from quorabust.decision.abstention import least_confidence, lowest_share, trade_offs
from quorabust.decision.policy import DecisionPolicy, Thresholds
from quorabust.digests import Digest
from quorabust.errors import InputError
from quorabust.kinds.intents.classifier import UNTAUGHT, Classifier, Reading
from quorabust.kinds.outcomes import Decisions, Judged, Outcomes, Scores
from quorabust.kinds.scorer import Scorer
from quorabust.metrics.probability import brier, ece, excess_ece
from quorabust.metrics.summary import Metrics
from quorabust.serving.answer import Answer
from quorabust.settings import DecisionSettings


@dataclass(frozen=True, kw_only=True)
class IntentAnswer(Answer):
    """`choice` is the `best_label`, or None when unsure or when the text is like no label."""

    choice: list[str | None]
    confidence: list[float]
    best_label: list[str]


@dataclass(frozen=True, kw_only=True)
class _IntentEvidence(Evidence):
    """Rows that are out of scope say nothing of confidence, but they help to place the floor."""

    others: Reading
    other_weights: Floats


class IntentOutcomes(Outcomes):
    decision = "choice"
    answer_class = IntentAnswer
    event = "right"
    goals: ClassVar[set[str]] = {"accuracy_at_least", "reject_other"}

    def cross_fitted_rows(self, scorer: Scorer) -> pl.Series | None:
        folds = cast(Classifier, scorer).folds
        return pl.Series(folds[0]) if folds else None

    def evidence(
        self, scorer: Scorer, rows: pl.DataFrame, role_hash: Digest, origin: Binding
    ) -> Evidence:
        classifier = cast(Classifier, scorer)
        reading, folded = classifier.read(rows), np.zeros(len(rows), dtype=bool)
        if classifier.folds:
            (keys, unseen), wanted = classifier.folds, rows["row"].to_numpy()
            folded = np.isin(wanted, keys)
            at = keys.searchsorted(wanted[folded])
            reading.logits[folded] = unseen.logits[at]
            reading.familiarity[folded] = unseen.familiarity[at]
        is_other = (rows["label"] == classifier.sheet.other).to_numpy()
        truth = np.where(is_other, -1, classifier.sheet.numbered(rows["label"]))
        untaught = (truth >= 0) & (reading.logits[np.arange(len(rows)), truth] <= UNTAUGHT)
        if not (used := ~is_other & ~untaught).any():
            raise InputError(
                "No calibration row has a label that another row teaches; add examples."
            )
        logits, weights = reading.logits[used], rows["weight"].to_numpy()
        right = logits.argmax(axis=1) == truth[used]
        return _IntentEvidence(
            Sample(confidence(logits), right, weights[used], rows["group"].to_numpy()[used]),
            rows["segment"].filter(used).to_list(),
            role_hash,
            origin,
            choices=Choices(logits, truth[used]),
            cross_fitted=bool(folded.any()),
            others=Reading(reading.logits[is_other], reading.familiarity[is_other]),
            other_weights=weights[is_other],
        )

    def score(self, scorer: Scorer, calibration: Calibration, rows: pl.DataFrame) -> Scores:
        sheet, reading = cast(Classifier, scorer).sheet, cast(Classifier, scorer).read(rows)
        shares = log_softmax(reading.logits, calibration.temperature or 1)
        more = {
            "best_label": np.array(sheet.labels, dtype=object)[reading.logits.argmax(axis=1)],
            "log_shares": shares,
            "familiarity": reading.familiarity,
        }
        probs = calibration(np.exp(shares.max(axis=1)), rows["segment"].to_list())
        return Scores(confidence(reading.logits), probs, more, (*sheet.labels, sheet.other))

    def judge(self, rows: pl.DataFrame, scores: Scores) -> Judged:
        """The loss is over all labels: the others share what the best one's confidence leaves."""
        *labels, other = scores.labels
        truth = rows["label"].replace_strict(labels, range(len(labels)), default=-1).to_numpy()
        right, shares = (
            scores.more["best_label"] == rows["label"].to_numpy(),
            np.exp(scores.more["log_shares"]),
        )
        own = np.where(truth >= 0, shares[np.arange(len(rows)), truth], 0)
        of_the_rest = np.minimum(own / np.maximum(1 - shares.max(axis=1), 1e-12), 1)
        chance = np.where(right, scores.probs, (1 - scores.probs) * of_the_rest)
        weights = (rows["weight"] * (rows["label"] != other)).to_numpy()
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
        goal: DecisionSettings,
        tuning: pl.DataFrame,
        scores: Scores,
        tuning_hash: Digest,
        evidence: Evidence,
        calibration: Calibration,
    ) -> DecisionPolicy:
        assert isinstance(evidence, _IntentEvidence)
        sample = self.judge(tuning, scores).sample
        answers = sample[sample.weights > 0]
        # With few examples, tuning has a handful and the folds have all of the rest.
        by_folds = evidence.cross_fitted and len(evidence.sample) > len(answers)
        answers = calibration.on(evidence) if by_folds else answers
        least, unmet = least_confidence(answers, goal.accuracy_at_least), None
        if least is None:
            unmet = f"At no confidence are answers right {goal.accuracy_at_least:.0%} of the time."
        threshold = 1.0 if least is None else least

        others, is_other = evidence.others, (tuning["label"] == scores.labels[-1]).to_numpy()
        more = confidence(others.logits, calibration.temperature or 1)
        probs = np.append(scores.probs[is_other], calibration(more, [None] * len(more)))
        familiarity = np.append(scores.more["familiarity"][is_other], others.familiarity)
        weights = np.append(tuning["weight"].to_numpy()[is_other], evidence.other_weights)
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
        return DecisionPolicy(
            goal=goal,
            cuts=Thresholds(threshold=threshold, floor=floor, unmet=unmet, note=f"{note}."),
            role="calibration" if by_folds else "tuning",
            role_hash=evidence.role_hash if by_folds else tuning_hash,
            rule=f"accuracy {goal.accuracy_at_least:g} when answered",
            options=trade_offs(answers, threshold),
        )

    def decide(self, scores: Scores, cuts: Thresholds) -> Decisions:
        familiar = scores.probs * scores.more["familiarity"] > (cuts.floor or 0)
        choice = scores.more["best_label"].copy()
        choice[~(familiar & (scores.probs >= cuts.threshold))] = None
        return {"choice": choice}

    def measure(self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds) -> Metrics:
        """All but `other_rejected` are of the rows in scope."""
        judged, answered = self.judge(rows, scores), self.says(scores, cuts).astype(bool)
        sample, is_other = judged.sample, (rows["label"] == scores.labels[-1]).to_numpy()
        share, useful = sample.mean(answered), sample.mean(answered & sample.labels)
        measured: Metrics = {
            "rows": len(rows),
            "effective_rows": effective_size(sample.weights),
            "accuracy": sample.mean(sample.labels),
            "log_loss": judged.log_loss,
            "brier": brier(sample),
            "ece": ece(sample),
            "excess_ece": excess_ece(sample),
            "threshold": cuts.threshold,
            "withheld": sample.mean(~answered),
            "accuracy_when_answered": useful / share if share else None,
            "answered_and_right": useful,
        }
        if is_other.any():
            weights = rows["weight"].to_numpy()[is_other]
            measured["other_rejected"] = float(np.average(~answered[is_other], weights=weights))
        return measured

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
