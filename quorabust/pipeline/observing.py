"""Mixes and traffic as one version's scorer sees them, so that they can be compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl
import sqlalchemy as sa

from quorabust.core.digests import Digest
from quorabust.data.repeats import as_new_rows, beside_repeats, expected_share, is_linked, repeats
from quorabust.data.tables import get_table
from quorabust.mix.sample import draw
from quorabust.mix.shift import Observed, Shift, find_shift
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.frozen import held_out_rows, trained_rows
from quorabust.registry.life_cycle import ModelState
from quorabust.versions.predictor import Predictor

_EARLIER_MIXES_TRIED = 12
_LEAST_SCORES = 100
# Of the sources' linked rows. Traffic that repeats more than this is not like the sources.
_MOST_REPEATS = 0.9


@dataclass(frozen=True)
class Comparison:
    """`shift` is from the current mix. `mix` is the known one that matched, if any did."""

    verdict: Literal["insufficient", "unchanged", "moved", "restored"]
    shift: Shift | None = None
    mix: Digest | None = None


@dataclass(frozen=True)
class Observer:
    """It compares raw scores; or, for a decision log, the probabilities that were `served`."""

    run: Run
    model: ModelState
    version: t.Version
    served: bool = False

    @cached_property
    def predictor(self) -> Predictor | None:
        """None if the version reads the scores of an external model that is gone."""
        if self.model.is_outdated(self.version.training.scorer):
            return None
        return Predictor.load(self.run.workspace.store, self.version.digest)

    @cached_property
    def _trained(self) -> pl.Series:
        return trained_rows(self.run.workspace.store, self.version.training)

    def untrained(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~pl.col("row").is_in(self._trained.implode()))

    def grouped(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(group=self.run.kind.unit.groups(rows))

    def of_rows(self, rows: pl.DataFrame) -> Observed:
        questions, fresh = (
            self.predictor.questions if self.predictor else None,
            self.untrained(rows),
        )
        share = None
        if questions is not None and len(fresh):
            share = float(repeats(fresh, questions).mean())
        return Observed(rows, self._scores(fresh.with_columns(weight=1.0)), share)

    def of_mix(self, mix: t.QueryMix, repeat_share: float | None = None) -> Observed:
        """`repeat_share` is that of the traffic which it is to be compared with."""
        store = self.run.workspace.store
        rows = get_table(store, mix.sample)
        if not has_text(rows):
            is_ours = self.served and rows["version"][0] == self.version.digest
            return Observed(None, rows if is_ours else None)
        with cached_vectors(VectorCache(store)):
            if is_from_sources(self.model, mix.digest):
                # The sources grow, so it is the rows behind this version that traffic must be like.
                return self._of_split(self.version.weighting.split, repeat_share)
            if self.is_scored_as_today(mix):
                return self.of_rows(rows)
            # Its rows hold the scores of an earlier external version, so its labelled ones serve.
            then = self.version.weighting
            if then.query_mix != mix.digest:
                return Observed(rows)
            judged = get_table(store, then.deciding("final_holdout").artifact)
            return Observed(rows, self._scores(self.untrained(judged)))

    def of_sources(self, repeat_share: float | None) -> Observed:
        """Today's, which a refit would be fitted on."""
        assert self.model.head
        with cached_vectors(VectorCache(self.run.workspace.store)):
            return self._of_split(self.model.head, repeat_share, 4 * self.run.kind.mix_rows)

    def _of_split(self, split: t.Split, repeat_share: float | None, size: int = 0) -> Observed:
        rows = draw([get_table(self.run.workspace.store, split.audit.usable)], self.run.kind, size)
        return Observed(rows, self._held_out_scores(split, repeat_share))

    def compare(self, traffic: Observed) -> Comparison:
        """With the current mix, and if that is not it, with those known before."""
        settings = self.run.settings.mix
        table = traffic.scores if traffic.rows is None else traffic.rows
        if table is None or len(table) < settings.min_rows:
            return Comparison("insufficient")

        def against(mix: t.QueryMix) -> Shift:
            known = self.of_mix(mix, traffic.repeat_share)
            shift = find_shift(known, traffic, self.run.kind, settings.min_shift)
            # With nothing in common to compare, a match would be a check that can't fail.
            return shift.model_copy(update={"moved": True}) if shift.is_blind else shift

        current, *earlier = self._known_mixes()
        shift = against(current)
        if shift.is_blind and traffic.rows is None:
            return Comparison("insufficient")
        if not shift.moved:
            return Comparison("unchanged", shift, current.digest)
        # Scores alone can't tell one topic from another, so they restore only the version's mix.
        own = self.version.calibration.query_mix
        found = {
            m.digest: against(m) for m in earlier if traffic.rows is not None or m.digest == own
        }
        if matches := {mix: each.strength for mix, each in found.items() if not each.moved}:
            return Comparison("restored", shift, min(matches, key=matches.__getitem__))
        return Comparison("moved", shift)

    def _known_mixes(self) -> list[t.QueryMix]:
        """The current one first, then the version's own, then the newest."""
        model, newest = self.model, slice(-_EARLIER_MIXES_TRIED, None)
        changed = list(dict.fromkeys(each.query_mix for each in model.every(t.MixChange)[::-1]))
        delivered = [each.query_mix for each in model.every(t.Delivery)][newest]
        own = self.version.calibration.query_mix
        digests = dict.fromkeys([changed[0], own, *changed[: 1 + _EARLIER_MIXES_TRIED], *delivered])
        return [model.db.get_one(t.QueryMix, digest) for digest in digests]

    def is_scored_as_today(self, mix: t.QueryMix) -> bool:
        """Whether today's external version, or none, was declared when the mix was first met."""
        model = self.model
        runs = [c.check.run_id for c in model.every(t.MixChange) if c.query_mix == mix.digest]
        runs += [d.run_id for d in model.every(t.Delivery) if d.query_mix == mix.digest]
        before = sa.select(t.Split).where(t.Split.model == model.name, t.Split.run_id <= min(runs))
        split = model.db.scalar(before.order_by(t.Split.id.desc()).limit(1))
        return (split.external_version if split else None) == model.external_version

    def _held_out_scores(self, split: t.Split, repeat_share: float | None) -> pl.DataFrame | None:
        """Of held-out rows, since a sample of the sources is mostly training rows.

        Repeats score higher, so withheld training rows stand beside them, as many as in traffic.
        """
        store, training = self.run.workspace.store, self.version.training
        if (rows := self.untrained(held_out_rows(store, split))).is_empty():
            return None
        rows = rows.with_columns(linked=is_linked(self.grouped(rows)))
        rows = draw([rows], self.run.kind)
        scores = self._scores(rows)
        if scores is None or not (self.predictor and self.predictor.questions is not None):
            return scores
        assert training.withheld
        role = training.split.role("train")
        train = get_table(store, role.artifact)
        withheld = self._scores(
            train.join(get_table(store, training.withheld), on="row", how="semi")
        )
        linked = rows["linked"].to_numpy()
        share = expected_share(train, role.fraction) if repeat_share is None else repeat_share
        if withheld is None or not (share := min(share, _MOST_REPEATS * linked.mean())):
            return scores
        return beside_repeats(as_new_rows(scores, linked, share / linked.mean()), withheld, share)

    def _scores(self, rows: pl.DataFrame) -> pl.DataFrame | None:
        if self.predictor is None or len(rows) < _LEAST_SCORES:
            return None
        scores = self.predictor.score(rows)
        score = pl.Series(scores.probs if self.served else scores.raw)
        return self.grouped(rows).select("weight", "group", "segment", score=score)


def has_text(sample: pl.DataFrame) -> bool:
    """A mix that was seen only in a decision log is a table of probabilities."""
    return "row" in sample.columns


def is_from_sources(model: ModelState, mix: Digest) -> bool:
    """Whether the mix stands for the labelled data, rather than for traffic that was seen."""
    query = sa.select(t.MixCheck.split_id).join(t.MixChange)
    query = query.where(t.MixChange.model == model.name, t.MixChange.query_mix == mix)
    return model.db.scalar(query.order_by(t.MixChange.id).limit(1)) is not None
