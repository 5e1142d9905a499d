"""A row is relevant or not; a query is well ordered or not, and may have no good results."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from quorabust.calibration.bound import Calibration, ScoredRows
from quorabust.calibration.queries import Context
from quorabust.core.arrays import Array, Floats, Sample
from quorabust.core.binding import Binding
from quorabust.core.digests import Digest
from quorabust.core.verdicts import Verdict
from quorabust.decision.abstention import lowest_share
from quorabust.decision.policy import DecisionPolicy, Thresholds
from quorabust.decision.served import ThresholdChoice
from quorabust.kinds.outcomes import Answer, Decisions, Outcomes, Scores
from quorabust.kinds.scorer import Scorer
from quorabust.metrics.bootstrap import mean_interval
from quorabust.metrics.ranking import by_query
from quorabust.metrics.summary import Metrics

_GATES = {"ndcg_at_10": ("ndcg_no_worse", "NDCG@10"), "mrr": ("mrr_no_worse", "MRR")}
# The most that a pass leaves possible, at the bad end of the interval.
_MARGIN = 0.02


@dataclass(frozen=True, kw_only=True)
class RankingAnswer(Answer):
    """`merged_order` lists the rows of all queries together, the likeliest first."""

    is_relevant: list[bool]
    needs_review: list[bool] | None
    no_good_results: list[bool] | None
    query_rank: list[int]
    merged_order: list[int]


class RankingOutcomes(Outcomes[Scorer]):
    decision = "is_relevant"
    answer_class = RankingAnswer
    event = "relevant"
    goals: ClassVar[set[str]] = {*Outcomes.goals, "max_missed_queries"}

    def scored_rows(
        self, scorer: Scorer, rows: pl.DataFrame, role_hash: Digest, origin: Binding
    ) -> ScoredRows:
        plain = super().scored_rows(scorer, rows, role_hash, origin)
        return replace(plain, segments=_segments(rows), context=_context(rows, plain.sample.scores))

    def score(self, scorer: Scorer, calibration: Calibration, rows: pl.DataFrame) -> Scores:
        raw = scorer.score(rows)
        context = _context(rows, raw)
        return _scores(context.query, raw, calibration(raw, _segments(rows), context))

    def with_probs(self, scores: Scores, probs: Floats) -> Scores:
        return _scores(scores.more["query"], scores.raw, probs)

    def choose_policy(
        self,
        choice: ThresholdChoice,
        rows: pl.DataFrame,
        scores: Scores,
        labelled: ScoredRows | None,
        calibration: Calibration,
    ) -> DecisionPolicy:
        policy = super().choose_policy(choice, rows, scores, labelled, calibration)
        good, missed = _queries(rows, scores).filter("positive"), choice.goal.max_missed_queries
        floor = lowest_share(good["best"].to_numpy(), good["weight"].to_numpy(), missed)
        note = (
            f'{len(good)} {choice.role} queries with a relevant document are too few to say "no '
            f'good results" and miss only {missed:.0%} of such queries.'
            if floor is None
            else f"A query has no good results if its best probability is below {floor:.4f}, which "
            f"should miss at most {missed:.0%} of those that have one."
        )
        cuts = policy.cuts.model_copy(update={"floor": floor, "note": note if missed else None})
        return policy.model_copy(update={"cuts": cuts})

    def decide(self, scores: Scores, cuts: Thresholds) -> Decisions:
        empty = None if cuts.floor is None else scores.more["best"] < cuts.floor
        return {**super().decide(scores, cuts), "no_good_results": empty}

    def measure(self, rows: pl.DataFrame, scores: Scores, cuts: Thresholds) -> Metrics:
        ordering = by_query(rows, scores.raw)
        measured = super().measure(rows, scores, cuts) | {"queries": len(ordering)}
        measured |= {name: _mean(ordering, name) for name in _GATES}
        if cuts.floor is not None:
            queries = _queries(rows, scores).with_columns(empty=pl.col("best") < cuts.floor)
            measured["missed_queries"] = _mean(queries.filter("positive"), "empty")
            measured["empty_queries_caught"] = _mean(queries.filter(positive=False), "empty")
        return measured

    def gates_against_live(self, rows: pl.DataFrame, ours: Scores, live: Scores) -> list[Verdict]:
        mine, theirs, verdicts = by_query(rows, ours.raw), by_query(rows, live.raw), []
        for name, (gate, title) in _GATES.items():
            both = mine.with_columns(gap=mine[name] - theirs[name]).drop_nulls("gap")
            if not len(gaps := both["gap"].to_numpy()):
                verdicts.append(Verdict.at_least(gate, None, 0, ""))
                continue
            gap = mean_interval(Sample.of(gaps, gaps > 0, both["weight"], both["group"]), gaps)
            sentence = f"{title} minus the live version's is {gap}."
            verdict = Verdict.at_least(gate, gap.high, 0, sentence)
            doubt = f"it may be worse by over {_MARGIN}"
            verdicts.append(verdict.unless_open(gap.low < -_MARGIN, doubt))
        return verdicts

    def columns(self, scores: Scores, decisions: Decisions) -> dict[str, Array]:
        return {**super().columns(scores, decisions), "query_rank": scores.more["query_rank"]}

    def response(self, scores: Scores, decisions: Decisions, identity: bool) -> dict[str, Any]:
        return {
            **super().response(scores, decisions, identity),
            "query_rank": scores.more["query_rank"].tolist(),
            "merged_order": np.lexsort((-scores.raw, -scores.probs)).tolist(),
        }


def _scores(query: Array, raw: Floats, probs: Floats) -> Scores:
    more = pl.DataFrame({"query": query, "raw": raw, "prob": probs}).select(
        "query",
        query_rank=pl.col("raw").rank("min", descending=True).over("query").cast(pl.Int64),
        best=pl.col("prob").max().over("query"),
    )
    return Scores(raw, probs, {column.name: column.to_numpy() for column in more})


def _context(rows: pl.DataFrame, raw: Floats) -> Context:
    return Context.of(rows["query_id"], rows["query"].str.count_matches(r"\S+"), raw)


def _segments(rows: pl.DataFrame) -> list[str | None]:
    """One for a whole query, or the segments' maps could change its order."""
    return rows.select(pl.col("segment").min().over("query_id")).to_series().to_list()


def _queries(rows: pl.DataFrame, scores: Scores) -> pl.DataFrame:
    table = rows.with_columns(best=scores.more["best"]).group_by("query_id", maintain_order=True)
    return table.agg(pl.col("positive").any(), pl.col("weight").mean(), pl.col("best").first())


def _mean(queries: pl.DataFrame, name: str) -> float | None:
    known = queries.drop_nulls(name)
    return float(np.average(known[name], weights=known["weight"])) if len(known) else None
