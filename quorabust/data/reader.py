"""The one reader: any source, in batches, with the line that each row came from."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.settings import InputSettings
from quorabust.data.columns import Columns, MissingColumns, is_positional
from quorabust.data.limits import require_modest_expansion
from quorabust.data.records import PARSERS, Record
from quorabust.data.sources import Source

BATCH_ROWS = 20_000
_BATCH_BYTES, _CELL_BYTES = 64_000_000, 8


@dataclass(frozen=True)
class Batch:
    """`original` is every column as the file had it; `cells` is ours, by our names, as text."""

    source: Source
    lines: pl.Series
    original: pl.DataFrame
    cells: pl.DataFrame

    def place(self, row: int) -> str:
        return f"{self.source.name}, {self.source.unit} {self.lines[row]:,}"


def read_batches(
    source: Source, columns: Columns, settings: InputSettings, size: int = BATCH_ROWS
) -> Generator[Batch, None, None]:
    read = {"parquet": _parquet, "frame": _frame}.get(source.format, _records)
    empty = True
    try:
        for lines, original, positions in read(source, columns, settings, size):
            cells = {name: _as_text(original[:, k], source) for name, k in positions.items()}
            empty = False
            yield Batch(source, lines, original, pl.DataFrame(cells))
    except MissingColumns:
        if not source.is_private:
            raise
        wanted = ", ".join(choices[0] for choices in columns.required)
        raise InputError(
            f"{source.name} lacks some of the columns {wanted}, or of the model's features. A "
            "worker doesn't quote such a file; `quorabust audit` shows what it has."
        ) from None
    except OSError as error:
        raise InputError(f"{source.name}: {error.strerror or error}.") from None
    if empty:
        raise InputError(f"{source.name} has no rows.")


def estimate_rows(source: Source) -> int | None:
    """Good enough for a progress bar."""
    if source.format in ("xlsx", "frame"):
        return None
    if source.format == "parquet":
        with suppress(pl.exceptions.PolarsError):  # reading it will say what is wrong
            return int(pl.scan_parquet(source.path, glob=False).select(pl.len()).collect().item())
        return None
    with source.path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


_Part = tuple[pl.Series, pl.DataFrame, dict[str, int]]


def _records(
    source: Source, columns: Columns, settings: InputSettings, size: int
) -> Iterator[_Part]:
    mapping = settings.columns
    settings = settings.model_copy(update={"features": columns.numbers or ()})
    records = PARSERS[source.format](source, settings, lambda row: columns.found_in(row, mapping))
    records = (record for record in records if "".join(record[1]).strip())
    first = next(records, None)
    if first is None:
        return
    line, header = first
    if is_positional(mapping) and source.format != "jsonl":
        header = [str(number) for number in range(1, len(header) + 1)]
        records = itertools.chain([first], records)
    positions = columns.locate(header, mapping, f"{source.name}, {source.unit} {line:,}")
    names = _distinct(header)
    for batch in _in_batches(records, size, source):
        rows = [r[1] if len(r[1]) == len(header) else _fitted(r, header, source) for r in batch]
        table = dict(zip(names, zip(*rows, strict=True), strict=True))
        original = pl.DataFrame(table, schema=dict.fromkeys(names, pl.String))
        yield pl.Series("line", [r[0] for r in batch], pl.Int64), original, positions


def _in_batches(records: Iterator[Record], size: int, source: Source) -> Iterator[list[Record]]:
    """Shorter ones where rows are large. A sparse format's rows are larger than they were saved."""
    on_disk, in_all = source.path.stat().st_size, 0
    while True:
        batch, weight = [], 0
        for record in itertools.islice(records, size):
            batch.append(record)
            weight += len("".join(record[1])) + _CELL_BYTES * len(record[1])
            if weight > _BATCH_BYTES:
                break
        if not batch:
            return
        require_modest_expansion(source.name, on_disk, in_all := in_all + weight)
        yield batch


def _fitted(record: Record, header: list[str], source: Source) -> list[str]:
    """Spreadsheets pad rows, and headers, with empty cells. Any other mismatch is an error."""
    line, fields = record
    if "".join(fields[len(header) :] + header[len(fields) :]).strip():
        hint = " Is a separator inside text unquoted?" if len(fields) > len(header) else ""
        raise InputError(
            f"{source.name}, {source.unit} {line:,}: {len(fields)} fields under a header of "
            f"{len(header)}.{hint}"
        )
    return (fields + [""] * len(header))[: len(header)]


def _distinct(header: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, start=1):
        name = cell.strip() or f"column_{number}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def _parquet(
    source: Source, columns: Columns, settings: InputSettings, size: int
) -> Iterator[_Part]:
    try:
        table = pl.scan_parquet(source.path, glob=False, hive_partitioning=False)
        positions = columns.locate(table.collect_schema().names(), settings.columns, source.name)
        # Larger steps than for text, since each one decodes the row groups that it touches.
        step, on_disk, text = 5 * size, source.path.stat().st_size, 0
        for start in range(0, table.select(pl.len()).collect().item(), step):
            part = table.slice(start, step).collect()
            # A text that is stored once for many rows is copied for each, when it is cleaned.
            text += sum(map(_text_bytes, part))
            require_modest_expansion(source.name, on_disk, text)
            yield pl.int_range(start + 1, start + 1 + len(part), eager=True), part, positions
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{source.name} can't be read as Parquet: {error}") from None


def _text_bytes(column: pl.Series) -> int:
    if column.dtype in (pl.Categorical, pl.Enum):
        return int(column.cat.len_bytes().cast(pl.Int64).sum())
    if column.dtype in (pl.String, pl.Binary):
        return int(column.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0


def _frame(source: Source, columns: Columns, settings: InputSettings, size: int) -> Iterator[_Part]:
    assert source.lines is not None
    header = [column.name for column in source.columns]
    positions = columns.locate(header, settings.columns, source.name)
    table = pl.DataFrame(list(map(pl.Series.alias, source.columns, _distinct(header))))
    for start in range(0, len(table), size):
        yield source.lines.slice(start, size), table.slice(start, size), positions


def _as_text(column: pl.Series, source: Source) -> pl.Series:
    try:
        return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{source.name}: column {column.name} holds {column.dtype}.") from None
