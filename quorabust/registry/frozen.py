"""Load what a freeze recorded: roles, weights and ledger."""

import polars as pl

from quorabust.data.ledger import Ledger
from quorabust.data.roles import RoleName
from quorabust.data.tables import get_table
from quorabust.registry import schema as t
from quorabust.store import Store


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
    return rows.with_columns(weights["weight"])
