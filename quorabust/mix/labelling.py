"""Whether there are labels enough, and which rows to ask for when there aren't."""

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.arrays import effective_size
from quorabust.data.ledger import Ledger
from quorabust.data.roles import SUCCESSOR, TRAIN
from quorabust.kinds.kind import Kind
from quorabust.mix.sample import draw


class Support(BaseModel, frozen=True):
    """Independent examples of each class in one role: components, or effective rows if fewer."""

    positive: int
    negative: int
    effective_rows: float

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Support":
        positive, negative = (
            min(part["group"].n_unique(), round(effective_size(part["weight"].to_numpy())))
            for part in (rows.filter("positive"), rows.filter(~pl.col("positive")))
        )
        effective_rows = effective_size(rows["weight"].to_numpy())
        return cls(positive=positive, negative=negative, effective_rows=effective_rows)


def shortfall(support: dict[str, Support], kind: Kind) -> str | None:
    """A sentence on the roles that have too few labels, if any do."""
    short = []
    for role, found in support.items():
        have, needed = f"{found.positive}", f"{kind.least_support[role]}"
        if kind.is_binary:
            have, needed = f"{have} positive and {found.negative} negative", f"{needed} of each"
        least = min(found.positive, found.negative) if kind.is_binary else found.positive
        if least < kind.least_support[role]:
            short.append(f"{role} has {have}, and needs {needed}")
    return f"In independent examples (components), {'; '.join(short)}." if short else None


def rows_to_label(
    pool: pl.DataFrame, ledger: Ledger, kind: Kind, policy_name: str, count: int
) -> pl.DataFrame:
    """A simple random sample: choosing by score or by doubt would bias the map fitted on it."""
    left, right = (ledger.roles_of(pool[side].to_numpy()) for side in ("left", "right"))
    closed = np.isin(left, (TRAIN, SUCCESSOR)) | np.isin(right, (TRAIN, SUCCESSOR))
    joins_two_roles = (left != right) & (np.minimum(left, right) >= 0)
    usable = pool.filter(~closed & ~joins_two_roles)
    # Drawn before repeats are dropped, so that frequent rows are the likelier to be labelled.
    sample = draw([usable], kind, len(usable)).filter(pl.col("row").is_first_distinct())
    if kind.unit:
        queries = sample[kind.unit].unique(maintain_order=True).head(max(count // 10, 1))
        sample = sample.filter(pl.col(kind.unit).is_in(queries.implode()))
    else:
        sample = sample.head(count)
    label = "grade" if "grade" in pool.columns and pool["grade"].count() else kind.label
    return sample.select(
        *(name for name in kind.inputs if name in pool.columns and sample[name].count()),
        pl.lit(None, pl.String).alias(label),
        *(["segment"] if sample["segment"].count() else []),
        label_policy=pl.lit(policy_name),
    )
