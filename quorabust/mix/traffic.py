"""Read traffic once, for a sample of its rows and for whatever labels it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.settings import InputSettings
from quorabust.data.sources import Source
from quorabust.datasets.audit import Audit, audit_snapshot
from quorabust.datasets.snapshot import IS_FILLED_IN, snapshot_of, with_origin
from quorabust.kinds.kind import Kind
from quorabust.mix.sample import Reservoir, draw

# Labels are kept for good, and more than this from one check would add nothing to a refit.
_MOST_LABELS = 50_000


@dataclass(frozen=True)
class Traffic:
    """`sample` is keyed. `unlabelled_because` says why there are no `labels`, if there are none."""

    sample: pl.DataFrame
    labels: Audit | None
    unlabelled_because: str
    left_out: str


def read_traffic(sources: Sequence[Source], kind: Kind, settings: InputSettings) -> Traffic:
    labelled, because = Reservoir(kind, _MOST_LABELS), "the traffic has no labels"

    faulty, first_fault = 0, ""

    def scorable() -> Iterator[pl.DataFrame]:
        nonlocal because, faulty, first_fault
        for batch in kind.batches(sources, kind.traffic_columns, settings):
            rows = kind.parse_rows(batch.cells)
            if doubt := kind.own_decisions(batch, settings):
                because = doubt
            elif len(found := with_origin(rows, batch).filter(IS_FILLED_IN)):
                labelled.add(found)
            if len(at := rows["fault"].is_not_null().arg_true()):
                faulty += len(at)
                first_fault = first_fault or f"{batch.place(at[0])}: {rows['fault'][at[0]]}."
            yield rows.filter(pl.col("fault").is_null())

    sample = kind.keyed(draw(scorable(), kind))
    left_out = first_fault and f"{first_fault} Rows that can't be scored are left out: {faulty:,}."
    if sample.is_empty():
        raise InputError(left_out)
    if not labelled.seen:
        return Traffic(sample, None, because, left_out)
    labels = audit_snapshot(snapshot_of([labelled.sample()], kind), kind)
    return Traffic(sample, labels, "", left_out)
