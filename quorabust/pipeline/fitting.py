"""A scorer is given its map and its threshold, on the rows of one weighting."""

from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from quorabust.calibration.bound import (
    REPEAT,
    Calibration,
    ScoredRows,
    fit_calibration,
    out_of_fold,
)
from quorabust.core.arrays import Keys, Sample
from quorabust.core.settings import DecisionSettings
from quorabust.data.repeats import beside_repeats, expected_share, questions_of, repeats
from quorabust.data.tables import get_table
from quorabust.decision.policy import DecisionPolicy
from quorabust.decision.served import ThresholdChoice
from quorabust.kinds.outcomes import Judged
from quorabust.kinds.scorer import Scorer
from quorabust.labels.support import Support, shortfall
from quorabust.pipeline.run import Run
from quorabust.promotion.throughput import timed_scores
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_cross_fitted, load_holdout, load_role
from quorabust.versions.manifest import load_scorer

_LEAST_TUNING_ROWS = 50


@dataclass(frozen=True)
class Fitted:
    """`judged` is of the rows that pick the winner. `unseen` has `row`, and `prob` out of fold."""

    calibration: Calibration
    decision: DecisionPolicy
    questions: Keys | None
    unseen: pl.DataFrame | None
    judged: Judged
    rows_per_second: float


@dataclass(frozen=True)
class Fitter:
    """What every contender is fitted to. `standing` is the threshold in service, if it may stay."""

    run: Run
    weighting: t.Weighting
    goal: DecisionSettings
    standing: float | None

    @cached_property
    def tuning(self) -> pl.DataFrame:
        return load_role(self.run.workspace.store, self.weighting, "tuning")

    @cached_property
    def traffic(self) -> pl.DataFrame | None:
        store, weighting = self.run.workspace.store, self.weighting
        return load_holdout(store, weighting) if weighting.traffic else None

    def fit(self, training: t.Training) -> Fitted:
        outcomes, settings = self.run.kind.outcomes, self.run.settings.calibration
        scorer = load_scorer(self.run.workspace.store, training.scorer_digest)
        questions = self._questions(training)
        labelled, traffic = self._scored_rows(scorer, training, questions)
        calibration = fit_calibration(labelled, settings, traffic)
        tuning, judged, unseen = _marked(self.tuning, questions), None, None
        rows = tuning if self.traffic is None else _marked(self.traffic, questions)
        scores, rate = timed_scores(partial(outcomes.score, scorer, calibration), rows)
        if traffic:
            scores = outcomes.with_probs(scores, out_of_fold(labelled, settings, traffic).scores)
            unseen = rows.select("row", prob=scores.probs)
            # These few labels judge the winner, so other rows pick it, wherever there are any.
            if labelled and len(tuning) >= _LEAST_TUNING_ROWS:
                as_tuning = calibration if tuning["given"].count() else calibration.before_traffic
                judged = outcomes.judge(tuning, outcomes.score(scorer, as_tuning, tuning))
        role_hash = self.weighting.deciding("tuning").hash
        choice = ThresholdChoice(
            self.goal, "traffic" if traffic else "tuning", role_hash, self.standing
        )
        return Fitted(
            calibration,
            outcomes.choose_policy(choice, rows, scores, labelled, calibration),
            questions if calibration.reads_repeats else None,
            unseen,
            judged or outcomes.judge(rows, scores),
            rate,
        )

    def as_served(self, calibration: Calibration, training: t.Training) -> Sample:
        """The rows that a new map would be fitted on, under an existing one."""
        scorer = load_scorer(self.run.workspace.store, training.scorer_digest)
        labelled, traffic = self._scored_rows(scorer, training, self._questions(training))
        rows = traffic or labelled
        assert rows
        return calibration.on(rows)

    def _questions(self, training: t.Training) -> Keys | None:
        if training.withheld is None:
            return None
        store = self.run.workspace.store
        train = get_table(store, training.split.role("train").artifact, ["row", "left", "right"])
        return questions_of(train.join(get_table(store, training.withheld), on="row", how="anti"))

    def _scored_rows(
        self, scorer: Scorer, training: t.Training, questions: Keys | None
    ) -> tuple[ScoredRows | None, ScoredRows | None]:
        """The calibration role, unless it has too few labels, and the traffic's, if they decide."""
        store, weighting, outcomes = (
            self.run.workspace.store,
            self.weighting,
            self.run.kind.outcomes,
        )
        # The binding comes from the records that these rows were loaded through, never from
        # what is current: if that moves meanwhile, the result is stale, and says so.
        origin, labelled = weighting.binding(training.scorer_digest), None
        if not shortfall(
            {"calibration": Support(**weighting.support["calibration"])}, self.run.kind
        ):
            if (folded := outcomes.cross_fitted_rows(scorer)) is not None:
                rows = load_cross_fitted(store, weighting, folded)
            else:
                rows = load_role(store, weighting, "calibration")
            rows = _marked(self._with_repeats(rows, training), questions)
            role_hash = weighting.split.role("calibration").hash
            labelled = outcomes.scored_rows(scorer, rows, role_hash, origin)
        if self.traffic is None or weighting.traffic is None:
            return labelled, None
        rows = _marked(self.traffic, questions)
        return labelled, outcomes.scored_rows(scorer, rows, weighting.traffic.hash, origin)

    def _with_repeats(self, rows: pl.DataFrame, training: t.Training) -> pl.DataFrame:
        """Beside the training rows that were withheld, in the share that traffic would have."""
        if training.withheld is None:
            return rows
        withheld = get_table(self.run.workspace.store, training.withheld)
        found = self._train.join(withheld, on="row", how="semi", maintain_order="left")
        if (found := found.filter("current")).is_empty():
            return rows
        share = expected_share(self._train, self.weighting.split.role("train").fraction)
        return beside_repeats(rows, found, share)

    @cached_property
    def _train(self) -> pl.DataFrame:
        return load_role(self.run.workspace.store, self.weighting, "train")


def _marked(rows: pl.DataFrame, questions: Keys | None) -> pl.DataFrame:
    return (
        rows
        if questions is None
        else rows.with_columns(pl.Series(REPEAT, repeats(rows, questions)))
    )
