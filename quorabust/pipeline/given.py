"""The labels that a model has been delivered, beside those in its sources."""

import polars as pl
import sqlalchemy as sa

from quorabust.data.tables import get_table
from quorabust.datasets.judgements import Policies, latest_judgements, with_outcome
from quorabust.registry import schema as t
from quorabust.registry.deliveries import first_that_counts
from quorabust.registry.frozen import load_ledger
from quorabust.registry.life_cycle import ModelState
from quorabust.store import Store

# Of rows that were drawn by no request of ours, and so are taken as a simple random sample.
UNDESIGNED = {
    "request": pl.lit(0, pl.Int64),
    "stratum": pl.lit(0, pl.Int64),
    "share": pl.lit(1.0),
}


def policies_of(model: ModelState) -> Policies:
    return Policies(model.policies(), model.policies_used(), model.name)


def given_so_far(model: ModelState, store: Store) -> pl.DataFrame | None:
    """Every delivery's rows, oldest first. `given` is the delivery, which speaks for `mix`."""
    head, parts = model.head, list[pl.DataFrame]()
    if head and head.all_given:
        rows = get_table(store, head.all_given)
        parts.append(rows if "given" in rows.columns else _from_format_1(model, store, rows))
    for delivery in model.every(t.Delivery):
        if head and delivery.id > (head.last_delivery_id or 0):
            parts.append(
                get_table(store, delivery.artifact).with_columns(
                    given=pl.lit(delivery.id, pl.Int64),
                    mix=pl.lit(delivery.query_mix),
                    batch=pl.lit(head.number + 1, pl.Int32),
                )
            )
    return pl.concat(parts, how="diagonal_relaxed") if parts else None


def _from_format_1(model: ModelState, store: Store, rows: pl.DataFrame) -> pl.DataFrame:
    """Its refits' labels were drawn at random from the mix of their day. Some have trained."""
    query = sa.select(t.Split.number, t.Weighting.query_mix).join(t.Weighting.split)
    found = model.db.execute(query.where(t.Split.model == model.name).order_by(-t.Weighting.id))
    today = model.mix_change.query_mix if model.mix_change else None
    mixes = dict(found.tuples().all())
    return rows.with_columns(
        given=pl.lit(0, pl.Int64),
        mix=pl.col("batch").replace_strict(mixes, default=today, return_dtype=pl.String),
        learns=load_ledger(store, model.head).touch_training(rows),
        count=pl.lit(1, pl.Int64),
        **UNDESIGNED,
    )


def with_use(
    model: ModelState, given: pl.DataFrame, taught: set[str] | None = None
) -> pl.DataFrame:
    """`use` is "judge", "learn" or "train"; or null, where a delivery is held or left out.

    `taught` has the sources' labels, if they are about to differ from the last freeze's.
    """
    decided = {each.id: each.use for each in model.every(t.Delivery)}
    use = pl.col("given").replace_strict(decided, default="current", return_dtype=pl.String)
    own = pl.when("learns").then(pl.lit("learn")).otherwise(pl.lit("judge"))
    use = pl.when(use == "current").then(own).when(use == "train").then(pl.lit("train"))
    # A label that has since been renamed, merged or dropped must not come back by this way.
    if model.head and model.head.label_set:
        retired = set().union(*(split.label_set for split in model.every(t.Split)))
        retired -= taught or model.head.label_set
        use = pl.when(~pl.col("label").is_in(sorted(retired))).then(use)
    return given.with_columns(use=use)


def without_withheld(model: ModelState, source: pl.DataFrame, given: pl.DataFrame) -> pl.DataFrame:
    """The source's rows, but for those that a run has held and nobody has let in.

    A row whose label has been mended since is no longer that row.
    """
    kept_out = [d.id for d in model.every(t.Delivery) if d.held_for and d.use in ("held", "none")]
    rows = given.filter(pl.col("given").is_in(kept_out))
    return source.join(rows, on=["row", "label"], how="anti", maintain_order="left")


def standing(model: ModelState, given: pl.DataFrame, mix: str) -> pl.DataFrame:
    """The labels that speak for a mix today, one for each row."""
    rows = with_use(model, given).filter(
        pl.col("use").is_in(["judge", "learn"]),
        pl.col("given") >= (first_that_counts(model, mix) or 0),
        mix=mix,
    )
    return latest_judgements(with_outcome(rows, policies_of(model))).filter("current")
