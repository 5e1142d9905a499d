"""Whether there are labels enough."""

import polars as pl
from pydantic import BaseModel

from quorabust.core.arrays import effective_size
from quorabust.kinds.kind import Kind
from quorabust.labels.sampling import label_count, spans_the_scores

# Of the traffic's labels: a correction has few parameters, so these are far below a role's needs.
_LEAST_LABELS, _LEAST_EFFECTIVE_ROWS, _LEAST_OF_A_CLASS = 150, 50, 5


class Support(BaseModel, frozen=True):
    """Independent examples of each class in one role: components, or effective rows if fewer."""

    positive: int
    negative: int
    effective_rows: float

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Support":
        rows = rows.filter(pl.col("weight") > 0)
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


def traffic_shortfall(labels: pl.DataFrame, kind: Kind) -> str | None:
    """A sentence on what a weighted sample of the traffic lacks, if anything."""
    if label_count(labels, kind) < _LEAST_LABELS:
        needed = f"{_LEAST_LABELS // 10} whole queries" if kind.unit else _LEAST_LABELS
        have = f"{len(labels):,} labels come" if len(labels) else "No labels come"
        return f"{have} from this traffic, and a refit takes at least {needed}."
    found = Support.of(labels)
    if kind.is_binary and min(found.positive, found.negative) < _LEAST_OF_A_CLASS:
        return (
            f"Its labels hold {found.positive:,} independent positives and {found.negative:,} "
            f"negatives, and a refit takes {_LEAST_OF_A_CLASS} of each."
        )
    if not spans_the_scores(labels) or found.effective_rows < _LEAST_EFFECTIVE_ROWS:
        return "Its labels leave out part of the range of scores."
    return None
