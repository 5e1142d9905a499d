"""Which labelled rows speak for today's query mix, and with what weight; or why none do."""

from dataclasses import dataclass, field
from datetime import datetime

import polars as pl
import sqlalchemy as sa

from quorabust.core.roles import HELD_OUT, IN_TRAFFIC, JUDGES_TRAFFIC
from quorabust.data.repeats import as_new_rows, is_linked, links_matter
from quorabust.data.tables import get_table
from quorabust.labels.sampling import DESIGN, weighted
from quorabust.labels.support import Support, shortfall, traffic_shortfall
from quorabust.mix.weights import by_segment, explain, uncovered_share
from quorabust.pipeline.given import given_so_far, standing
from quorabust.pipeline.observing import Observer, is_from_sources
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.deliveries import first_that_counts
from quorabust.registry.frozen import load_ledger
from quorabust.registry.life_cycle import ModelState

# Among the labelled mixes, the name of the sources' own rows.
SOURCES = "sources"
# With fewer of the traffic's rows to tune on, the sources' pick the scorer more surely.
_LEAST_TUNING_ROWS = 300
_WEIGHT = pl.col("weight")
_IS_SOURCED = pl.col("given").is_null()


@dataclass(frozen=True)
class Weighed:
    """`held_out` has every held-out row in its role's order, with its `role` and `weight`."""

    held_out: pl.DataFrame
    shares: dict[str, float] | None = None
    traffic: pl.DataFrame | None = None
    labelled_at: datetime | None = None
    lacking: str | None = None
    uncovered_share: float = 0.0

    @property
    def support(self) -> dict[str, Support]:
        return _support(self.held_out)


@dataclass
class Weigher:
    run: Run
    model: ModelState
    split: t.Split
    mix: t.QueryMix
    _labels: dict[str, pl.DataFrame] = field(default_factory=dict)
    _tuning: dict[str, pl.DataFrame] = field(default_factory=dict)

    def weigh(self) -> Weighed:
        held_out, mix = self._held_out(), self.mix.digest
        self._labels = self._labels_by_mix(held_out)
        sourced = held_out.with_columns(_WEIGHT * _IS_SOURCED)
        too_few = shortfall(_support(sourced), self.run.kind)
        own = self._labels.get(mix)
        lacks = (
            "No labels come from this traffic."
            if own is None
            else traffic_shortfall(own, self.run.kind)
        )
        is_contradicted = first_that_counts(self.model, mix) is not None
        is_sourced, earlier = is_from_sources(self.model, mix), self._earlier_shares()
        if not (is_contradicted or too_few) and (is_sourced or earlier == {SOURCES: 1}):
            return self._on_sources(held_out)
        if not lacks:
            return self._on_traffic(held_out, {mix: 1.0})
        if is_contradicted:
            why = f"Labels have contradicted the older rows, so only newer ones count. {lacks}"
            return Weighed(sourced, lacking=why)
        if old := too_few and self.split.leftovers["held_out_under_old_policy"]:
            why = f"{old:,} held-out rows were not judged under {self.split.policy.value}."
            return Weighed(sourced, lacking=f"{why} {too_few if own is None else lacks}")
        if is_sourced:
            return Weighed(sourced, lacking=f"There are too few labelled rows. {too_few}")
        labelled = {
            m for m, rows in self._labels.items() if not traffic_shortfall(rows, self.run.kind)
        }
        if not too_few and self._sources_stand():
            labelled.add(SOURCES)
        shares = earlier if earlier and labelled.issuperset(earlier) else self._explain(labelled)
        if shares is None:
            why = "Rows that were labelled before can't be weighted to look like this traffic."
            return Weighed(sourced, lacking=f"{why} {lacks}")
        return (
            self._on_sources(held_out)
            if SOURCES in shares and len(shares) == 1
            else self._on_traffic(held_out, shares)
        )

    def _held_out(self) -> pl.DataFrame:
        """Where repeats get their own map, these rows are weighted to stand for all the others."""
        store, split = self.run.workspace.store, self.split
        roles = {name: get_table(store, split.role(name).artifact) for name in HELD_OUT}
        train, columns = split.role("train"), ["group", "positive", "current"]
        if self.run.kind.has_repeats and links_matter(get_table(store, train.artifact, columns)):
            # In traffic, a linked row is new only if its neighbour happens not to have trained.
            roles = {
                name: as_new_rows(rows, is_linked(rows), train.fraction)
                for name, rows in roles.items()
            }
        return pl.concat(rows.with_columns(role=pl.lit(name)) for name, rows in roles.items())

    def _labels_by_mix(self, held_out: pl.DataFrame) -> dict[str, pl.DataFrame]:
        """Each mix's labels that no scorer has trained on, weighted to it."""
        store, kind = self.run.workspace.store, self.run.kind
        if (given := given_so_far(self.model, store)) is None:
            return {}
        unused = get_table(store, self.split.unused).filter(reason=JUDGES_TRAFFIC)
        rows = pl.concat([held_out, unused], how="diagonal_relaxed").drop("reason", "weight")
        sourced = load_ledger(store, self.split).rows.filter(pl.col("arrived") > 0)["row"]
        rows = rows.with_columns((~pl.col("row").is_in(sourced.implode())).alias(IN_TRAFFIC))
        found = {}
        for mix in given["mix"].unique(maintain_order=True):
            design = standing(self.model, given, mix).select(
                "row", "given", "use", "request", *DESIGN
            )
            own = rows.join(design, on=["row", "given"]).sort("row")
            if len(judges := own.filter(use="judge")):
                judges = weighted(judges, kind)
                found[mix] = judges.with_columns(group=kind.unit.groups(judges))
            if len(tuning := own.filter(use="learn", role="tuning")) >= _LEAST_TUNING_ROWS:
                self._tuning[mix] = weighted(tuning, kind)
        return found

    def _sources_stand(self) -> bool:
        mixes = {change.query_mix for change in self.model.every(t.MixChange)}
        theirs = (mix for mix in mixes if is_from_sources(self.model, mix))
        return all(first_that_counts(self.model, mix) is None for mix in theirs)

    def _earlier_shares(self) -> dict[str, float] | None:
        """A mix is explained once, so that a later night's noise can't unsettle it."""
        query = (
            sa.select(t.Weighting.shares)
            .join(t.Weighting.split)
            .where(
                t.Split.model == self.model.name,
                t.Weighting.query_mix == self.mix.digest,
                t.Weighting.shares.is_not(None),
            )
        )
        return self.model.db.scalar(query.order_by(t.Weighting.id.desc()).limit(1))

    def _explain(self, labelled: set[str]) -> dict[str, float] | None:
        model = self.model
        if not labelled or model.latest(t.Version) is None:
            return None
        observer = Observer(self.run, model, model.subject)
        traffic = observer.of_mix(self.mix)
        known = {SOURCES: observer.of_sources(traffic.repeat_share)} if SOURCES in labelled else {}
        for mix in sorted(labelled - {SOURCES}):
            known[mix] = observer.of_mix(model.db.get_one(t.QueryMix, mix), traffic.repeat_share)
        return explain(traffic, known, self.run.kind, self.run.settings.mix.min_shift)

    def _on_sources(self, held_out: pl.DataFrame) -> Weighed:
        """Labels of this very mix have not contradicted the sources, so they are pooled."""
        rows, uncovered = self._with(held_out, self._labels.get(self.mix.digest)), 0.0
        if not is_from_sources(self.model, self.mix.digest):
            sample = self._sample()
            uncovered = uncovered_share(rows.filter(role="calibration"), sample)
            rows = pl.concat(by_segment(rows.filter(role=name), sample) for name in HELD_OUT)
        if lacking := self._uncovered(uncovered) or shortfall(_support(rows), self.run.kind):
            lacking = f"Too few labelled rows resemble the current query mix. {lacking}"
            return Weighed(rows, lacking=lacking, uncovered_share=uncovered)
        return Weighed(_averaging_one(rows), {SOURCES: 1.0}, uncovered_share=uncovered)

    def _on_traffic(self, held_out: pl.DataFrame, shares: dict[str, float]) -> Weighed:
        """The sources' rows only lend the map its shape, and pick the scorer until traffic can."""
        kind, mix, uncovered = self.run.kind, self.mix.digest, 0.0
        holdout = held_out.filter(_IS_SOURCED, role="final_holdout")
        parts = {**self._labels, SOURCES: holdout.with_columns(pl.lit(False).alias(IN_TRAFFIC))}
        traffic = pl.concat(
            (
                parts[name].with_columns(_WEIGHT * share / _WEIGHT.sum())
                for name, share in shares.items()
            ),
            how="diagonal_relaxed",
        ).select(*held_out.drop("role").columns, IN_TRAFFIC)
        if mix not in shares:
            uncovered = uncovered_share(traffic, self._sample())
            traffic = by_segment(traffic, self._sample())
            # They were drawn from other traffic, so they verify nothing of this.
            traffic = traffic.with_columns(pl.lit(False).alias(IN_TRAFFIC))
        traffic = traffic.with_columns(_WEIGHT / _WEIGHT.mean(), group=kind.unit.groups(traffic))
        rows = self._with(held_out, self._tuning.get(mix))
        if mix in self._tuning:
            rows = rows.with_columns(_WEIGHT * ~(_IS_SOURCED & (pl.col("role") == "tuning")))
        if lacking := self._uncovered(uncovered):
            return Weighed(rows, lacking=lacking, uncovered_share=uncovered)
        last = self.model.db.get(t.Delivery, traffic["given"].max())
        return Weighed(
            _averaging_one(rows), shares, traffic, last.at if last else self.split.run.at
        )

    def _sample(self) -> pl.DataFrame:
        return get_table(self.run.workspace.store, self.mix.sample)

    def _uncovered(self, share: float) -> str | None:
        if share <= self.run.settings.mix.max_uncovered_share:
            return None
        return f"{share:.0%} of the traffic is in segments that have next to no labels."

    @staticmethod
    def _with(held_out: pl.DataFrame, delivered: pl.DataFrame | None) -> pl.DataFrame:
        """The sources' rows, and these delivered ones. Any others weigh nothing."""
        rows = held_out.with_columns(_WEIGHT * _IS_SOURCED)
        if delivered is None:
            return rows
        found = rows.select("row").join(delivered, on="row", how="left", maintain_order="left")
        return rows.with_columns(found["weight"].fill_null(rows["weight"]))


def _support(held_out: pl.DataFrame) -> dict[str, Support]:
    return {name: Support.of(held_out.filter(role=name)) for name in HELD_OUT}


def _averaging_one(rows: pl.DataFrame) -> pl.DataFrame:
    mean = _WEIGHT.filter(_WEIGHT > 0).mean().over("role")
    return rows.with_columns(_WEIGHT / mean.fill_null(1))
