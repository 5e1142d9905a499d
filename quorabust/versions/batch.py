"""Score files of any size, a batch at a time."""

import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.files import write_file
from quorabust.core.results import Block, Result
from quorabust.core.settings import InputSettings
from quorabust.data.frames import beside
from quorabust.data.reader import Batch
from quorabust.data.sources import Source
from quorabust.data.tables import append_csv
from quorabust.store import Store
from quorabust.versions.outputs import (
    destination,
    refuse_to_replace_labels,
    refuse_to_replace_others_work,
)
from quorabust.versions.predictor import Predictor, with_errors


class BatchSummary(Result, frozen=False):
    out: str
    version: int | None
    threshold: float
    stale: bool | None
    rows: int = 0
    positive: int = 0
    unscored: int = 0
    first_unscored: str | None = None

    def add(self, batch: Batch, says: pl.Series, error: pl.Series) -> None:
        self.rows += len(error)
        self.positive += says.count() if says.dtype == pl.String else int(says.sum())
        self.unscored += error.count()
        if error.count() and not self.first_unscored:
            first = error.is_not_null().arg_true()[0]
            self.first_unscored = f"{batch.place(first)}: {error[first]}"

    def as_json(self) -> dict[str, Any]:
        return self.model_dump()

    def blocks(self) -> list[Block]:
        lines = [
            f"Version {self.version} marked {self.positive:,} of {self.rows:,} rows at threshold "
            f"{self.threshold:.4g}. Wrote {self.out}"
        ]
        if self.unscored:
            lines.append(
                f"{self.unscored:,} rows could not be scored, and say why in the error column. "
                f"The first is {self.first_unscored}."
            )
        if self.stale:
            lines.append("This version's calibration is stale; see `quorabust status`.")
        return ["\n".join(lines)]


# Turns each batch of rows into its `Predictor.columns`, in order. It may read a few batches ahead.
Mapper = Callable[[Iterator[pl.DataFrame], float], Iterable[pl.DataFrame]]


def score_sources(
    predictor: Predictor,
    sources: Sequence[Source],
    settings: InputSettings,
    out: str,
    threshold: float | None = None,
    on_rows: Callable[[int], object] = lambda rows: None,
    elsewhere: Mapper | None = None,
    flow_store: Store | None = None,
) -> BatchSummary:
    """Every input row and column comes out, in order. A flow notes what it wrote in its store."""
    write, kind = _WRITERS.get(Path(out).suffix.lower()), predictor.kind
    if write is None:
        raise InputError(f"{out}: the output's name must end in .csv or .parquet.")
    if any(source.is_at(out) for source in sources):
        raise InputError(f"{out} is also the input; write the scores to another file.")
    if flow_store:
        refuse_to_replace_others_work(out, flow_store)
    else:
        refuse_to_replace_labels(out, kind, settings)
    cut, _ = predictor.threshold(threshold)
    summary = BatchSummary(out=out, version=predictor.version, threshold=cut, stale=predictor.stale)
    waiting: deque[tuple[Batch, pl.Series]] = deque()

    def sound_rows() -> Iterator[pl.DataFrame]:
        schema = None
        for batch in kind.batches(sources, kind.scoring_columns, settings):
            schema = schema or batch.original.schema
            if batch.original.schema != schema:
                raise InputError(f"{batch.source.name} has other columns than {sources[0].name}.")
            rows = kind.parse_inputs(batch.cells)
            waiting.append((batch, rows["fault"].alias("error")))
            yield rows.filter(pl.col("fault").is_null())

    def scored() -> Iterator[pl.DataFrame]:
        rows = sound_rows()
        for found in (
            elsewhere(rows, cut) if elsewhere else (predictor.columns(r, cut) for r in rows)
        ):
            batch, error = waiting.popleft()
            summary.add(batch, found[predictor.outcomes.decision], error)
            yield beside(batch.original, with_errors(found, error))
            on_rows(len(error))

    with destination(out, flow_store) as file:
        write(scored(), file)
    return summary


def _write_csv(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    for number, part in enumerate(parts):
        if nested := [column.name for column in part if column.dtype.is_nested()]:
            raise InputError(f"CSV can't hold the nested column {nested[0]}; write .parquet.")
        append_csv(part, file, header=number == 0)


def _write_parquet(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    with tempfile.TemporaryDirectory(prefix="quorabust-") as folder:
        paths = []
        for number, part in enumerate(parts):
            paths.append(Path(folder) / f"{number}.arrow")
            write_file(paths[-1], part.write_ipc(None).getvalue())
        try:
            pl.scan_ipc(paths).sink_parquet(file, row_group_size=50_000)
        except pl.exceptions.PolarsError as error:  # a full disk, among others
            raise OSError(str(error).partition("\n")[0]) from None


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
