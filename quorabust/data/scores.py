"""Anyone's file of scores and labels."""

import polars as pl

from quorabust.core.arrays import Sample
from quorabust.core.errors import InputError
from quorabust.core.settings import InputSettings
from quorabust.data import cells
from quorabust.data.columns import Columns, MissingColumns
from quorabust.data.reader import Batch, read_batches
from quorabust.data.sources import Source

_COLUMNS = Columns((("score",), ("label",)), ("weight", "group"))
_EXPECTED = {
    "score": "a finite number",
    "label": "0/1, -1/1 or true/false",
    "weight": "numbers that are not negative, and not all zero",
}


def read_scores(source: Source, settings: InputSettings) -> Sample:
    """Columns score and label, and optionally weight and group; or just two, with no header."""
    try:
        batches = list(read_batches(source, _COLUMNS, settings))
    except MissingColumns as error:
        if len(error.header) != 2 or cells.number(pl.Series(error.header[:1])).has_nulls():
            raise
        numbered = settings.model_copy(update={"columns": {"score": 1, "label": 2}})
        batches = list(read_batches(source, _COLUMNS, numbered))
    whole = Batch(
        source,
        pl.concat([batch.lines for batch in batches]),
        pl.DataFrame(),
        pl.concat([batch.cells for batch in batches]),
    )
    table, labels = whole.cells, cells.truth(whole.cells["label"])
    _require(whole, "label", labels.is_in([-1.0, 0.0, 1.0]))
    if (labels == 0).any():
        _require(whole, "label", labels != -1, "one way to write a negative, and others are 0")
    weights = groups = None
    if "weight" in table.columns:
        given = _numbers(whole, "weight")
        _require(whole, "weight", (given >= 0) & (given > 0).any())
        weights = given.to_numpy()
    if "group" in table.columns:
        # A row with no group is a group of its own.
        ids = cells.identifier(table["group"]).rank("dense").cast(pl.Int64)
        groups = ids.fill_null(-whole.lines).to_numpy()
    return Sample.of(_numbers(whole, "score").to_numpy(), labels.to_numpy(), weights, groups)


def _numbers(batch: Batch, name: str) -> pl.Series:
    written, values = batch.cells[name], cells.number(batch.cells[name])
    _require(batch, name, values.is_not_null())
    if written.str.contains(".", literal=True).any():
        # Beside decimal points, a comma may mark thousands.
        _require(
            batch, name, ~written.str.contains(","), "no comma, as others have a decimal point"
        )
    return values


def _require(batch: Batch, name: str, sound: pl.Series, expected: str | None = None) -> None:
    wrong = (~sound.fill_null(False)).arg_true()
    if len(wrong):
        found = (batch.cells[name][wrong[0]] or "").strip()[:40]
        more = f" {len(wrong) - 1:,} more like it." if len(wrong) > 1 else ""
        raise InputError(
            f"{batch.place(wrong[0])}: {name} is {f'{found!r}' if found else 'blank'}; "
            f"expected {expected or _EXPECTED[name]}.{more}"
        )
