"""Score files of any size, a batch at a time."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl

from quorabust.data import cells
from quorabust.data.reader import Batch, read_batches
from quorabust.data.snapshot import parse_inputs
from quorabust.data.sources import Source, check_names
from quorabust.data.tables import append_csv
from quorabust.errors import InputError
from quorabust.files import atomic_write
from quorabust.serving.predictor import Predictor
from quorabust.settings import InputSettings


@dataclass
class BatchSummary:
    out: str
    version: int | None
    threshold: float
    stale: bool | None
    rows: int = 0
    positive: int = 0
    unscored: int = 0
    first_unscored: str | None = None

    def __str__(self) -> str:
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
        return "\n".join(lines)


def score_sources(
    predictor: Predictor,
    sources: Sequence[Source],
    settings: InputSettings,
    out: str,
    threshold: float | None = None,
    on_rows: Callable[[int], object] = lambda rows: None,
) -> BatchSummary:
    """Every input row and column comes out, in order. `out` appears whole or not at all."""
    write = _WRITERS.get(Path(out).suffix.lower())
    if write is None:
        raise InputError(f"{out}: the output's name must end in .csv or .parquet.")
    if any(source.is_at(out) for source in sources):
        raise InputError(f"{out} is also the input; write the scores to another file.")
    cut, _ = predictor.threshold(threshold)
    summary = BatchSummary(out, predictor.version, cut, predictor.stale)

    def scored() -> Iterator[pl.DataFrame]:
        schema = None
        for source in sources:
            for batch in read_batches(source, predictor.kind.scoring_columns, settings):
                schema = schema or batch.original.schema
                if batch.original.schema != schema:
                    raise InputError(f"{source.name} has other columns than {sources[0].name}.")
                yield _score_batch(predictor, batch, summary)
                on_rows(len(batch.lines))

    with _destination(out) as file:
        write(scored(), file)
    return summary


@contextmanager
def _destination(out: str) -> Iterator[BinaryIO]:
    check_names([out])
    if not out.startswith("s3://"):
        with atomic_write(Path(out).expanduser()) as file:
            yield file
        return
    from quorabust.store.s3 import S3Store

    bucket, _, key = out.removeprefix("s3://").partition("/")
    with tempfile.TemporaryDirectory(prefix="quorabust-") as folder:
        with (path := Path(folder) / "scores").open("wb") as file:
            yield file
        S3Store(f"s3://{bucket}").upload(path, key)


def _score_batch(predictor: Predictor, batch: Batch, summary: BatchSummary) -> pl.DataFrame:
    rows, label = parse_inputs(batch.cells, predictor.kind), predictor.kind.label
    error = cells.faults(rows, predictor.kind.inputs)
    sound = error.is_null()
    blank = pl.repeat(None, len(rows), dtype=pl.Float64, eager=True)
    raw, prob = (
        blank.clone().scatter(sound.arg_true(), values)
        for values in predictor.score(rows.filter(sound))
    )
    positive = (prob >= summary.threshold).cast(pl.Int8)
    results = pl.DataFrame({"raw_prob": raw, "prob": prob, label: positive, "error": error})
    cuts = predictor.decision.cuts
    if (
        summary.threshold == cuts.threshold
        and (reviewed := cuts.for_review(prob.to_numpy())) is not None
    ):
        review = pl.Series("needs_review", reviewed, pl.Int8).set(~sound, None)
        results.insert_column(3, review)
    summary.rows += len(rows)
    summary.positive += int(positive.sum())
    summary.unscored += error.count()
    if error.count() and not summary.first_unscored:
        first = (~sound).arg_true()[0]
        summary.first_unscored = f"{batch.place(first)}: {error[first]}"
    # A labelled input keeps its labels, under another name.
    names = list(batch.original.columns)
    for k, name in enumerate(names):
        if name in results.columns:
            while name in names or name in results.columns:
                name = f"input_{name}"
            names[k] = name
    kept = [column.alias(name) for column, name in zip(batch.original, names, strict=True)]
    return pl.DataFrame([*kept, *results])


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
            part.write_ipc(paths[-1])
        pl.scan_ipc(paths).sink_parquet(file, row_group_size=50_000)


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
