"""Load what a freeze recorded: kind, roles, weights and ledger."""

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.roles import HELD_OUT, RoleName
from quorabust.core.settings import Settings
from quorabust.data.tables import get_table
from quorabust.datasets.ledger import Ledger
from quorabust.kinds.kind import Kind
from quorabust.kinds.lookup import get_kind
from quorabust.registry import schema as t
from quorabust.store import Store


def kind_of(split: t.Split) -> Kind:
    return get_kind(split.kind, tuple(split.features), split.external_version)


def kind_to_train(settings: Settings, head: t.Split | None) -> Kind:
    """A model keeps its kind for good, and its external version until another is declared."""
    name = settings.kind or (head.kind if head else "pairs")
    if head and name != head.kind:
        raise InputError(f'Model "{head.model}" is of {head.kind}; for {name}, use another --name.')
    version = settings.external.version or (head.external_version if head else None)
    version = None if version == "none" else version
    return get_kind(
        name, get_kind(name).features_to_read(settings.input.features, version), version
    )


def load_ledger(store: Store, split: t.Split | None) -> Ledger:
    if split is None:
        return Ledger()
    return Ledger(get_table(store, split.ledger_questions), get_table(store, split.ledger_rows))


def load_role(store: Store, weighting: t.Weighting, name: RoleName) -> pl.DataFrame:
    """A role's rows, whose `weight` stands for the weighting's query mix."""
    rows = get_table(store, weighting.split.role(name).artifact)
    if weighting.weights is None or name == "train":
        return rows
    weights = get_table(store, weighting.weights).filter(pl.col("role") == name)
    return rows.with_columns(weights["weight"]).filter(pl.col("weight") > 0)


def load_holdout(store: Store, weighting: t.Weighting) -> pl.DataFrame:
    """The rows that judge a version: the traffic's labels, if they have the last word."""
    if weighting.traffic:
        return get_table(store, weighting.traffic.artifact)
    return load_role(store, weighting, "final_holdout")


def held_out_rows(store: Store, split: t.Split) -> pl.DataFrame:
    """The sources' rows in the held-out roles, whatever policy they were judged under."""
    parts = [get_table(store, split.role(name).artifact) for name in HELD_OUT]
    parts.append(get_table(store, split.unused).filter(reason="old_policy"))
    return sourced(pl.concat(parts, how="diagonal_relaxed"))


def trained_rows(store: Store, training: t.Training) -> pl.Series:
    """The keys of the rows on which a scorer's scores flatter it."""
    split, keys = training.split, ["row"]
    is_folded = split.role("calibration").rows < kind_of(split).cross_fit_below
    rows = get_table(store, split.role("train").artifact, keys)
    if is_folded:
        rows = pl.concat(
            [rows, sourced(get_table(store, split.role("calibration").artifact))[keys]]
        )
    return rows["row"]


def sourced(rows: pl.DataFrame) -> pl.DataFrame:
    """A role's rows but for the delivered ones, which format 1 didn't mark."""
    return rows.filter(pl.col("given").is_null()) if "given" in rows.columns else rows


def load_cross_fitted(store: Store, weighting: t.Weighting, folded: pl.Series) -> pl.DataFrame:
    """The calibration role and, while that is small, the training rows that were `folded`."""
    kind, rows = kind_of(weighting.split), load_role(store, weighting, "calibration")
    is_folded = pl.col("row").is_in(folded.implode())
    if len(rows.filter(~is_folded)) >= kind.cross_fit_below:
        return rows
    train = load_role(store, weighting, "train").filter("current", is_folded)
    # Held-out rows are reweighted by segment alone, so these can follow them.
    weights = rows.group_by("segment").agg(pl.col("weight").mean())
    train = train.update(weights, on="segment") if weighting.weights else train
    return pl.concat([rows, train.with_columns(pl.col("group") + rows["group"].max() + 1)])
