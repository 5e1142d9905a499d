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
        classes, needed = (
            kind.label_type.classes(found.positive, found.negative),
            kind.least_support[role],
        )
        if min(classes.values()) < needed:
            short.append(f"{role} has {_listed(classes)}, and needs {needed} of each")
    return f"In independent examples (components), {'; '.join(short)}." if short else None


def traffic_shortfall(labels: pl.DataFrame, kind: Kind) -> str | None:
    """A sentence on what a weighted sample of the traffic lacks, if anything."""
    if label_count(labels, kind) < _LEAST_LABELS:
        needed = f"{_LEAST_LABELS // kind.unit.worth} {kind.unit.name}"
        have = f"{len(labels):,} labels come" if len(labels) else "No labels come"
        return f"{have} from this traffic, and a refit takes at least {needed}."
    found = Support.of(labels)
    classes = kind.label_type.classes(found.positive, found.negative)
    if min(classes.values()) < _LEAST_OF_A_CLASS:
        return (
            f"In independent examples, its labels hold {_listed(classes)}, and a refit takes "
            f"{_LEAST_OF_A_CLASS} of each."
        )
    if not spans_the_scores(labels) or found.effective_rows < _LEAST_EFFECTIVE_ROWS:
        return "Its labels leave out part of the range of scores."
    return None


def _listed(classes: dict[str, int]) -> str:
    return " and ".join(f"{count:,} {name}" for name, count in classes.items())
