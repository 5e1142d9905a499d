"""One meaning for each way of writing a text, a label, a number or an id."""

from functools import reduce
from typing import Literal

import polars as pl

MAX_TEXT_CHARACTERS = 20_000
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
}
_NO_ID = ("", "nan", "null", "none", "na", "n/a", "<na>", "\\n")
_FORMULA = r"'*[=+\-@\t\r]"


# Each call into Polars costs about as much as a short text's whole cleaning. So the steps on the
# scoring path are expressions over TEXT, built once and run together.
TEXT = pl.col("text")


def computed(texts: pl.Series, expression: pl.Expr) -> pl.Series:
    return texts.to_frame("text").select_seq(expression).to_series().alias(texts.name)


def computed_with(
    texts: pl.Series, expression: pl.Expr, more: pl.Expr
) -> tuple[pl.Series, pl.Series]:
    """The result of `expression`, and of `more` on that result."""
    steps = texts.to_frame("text").select_seq(expression).with_columns_seq(more=more)
    first, second = steps.get_columns()
    return first, second


def normalised(form: Literal["NFC", "NFKC"]) -> pl.Expr:
    """Unicode normalisation is slow, and changes no ASCII text, so that is left out of it."""
    other = pl.when(TEXT.str.len_bytes() != TEXT.str.len_chars()).then(TEXT)
    return other.str.normalize(form).fill_null(TEXT)


_CANONICAL = (
    normalised("NFC")
    .fill_null("")
    .str.strip_chars()
    .str.replace_all(r"\r\n?", "\n")
    .str.replace(f"^'({_FORMULA})", "${1}")
)
_RESPELLED_ID = (
    # A spreadsheet's error value would otherwise join every row that has it.
    pl.when(TEXT.str.to_lowercase().is_in(_NO_ID) | TEXT.str.contains(r"^#[A-Z/0]+[!?A]$"))
    .then(None)
    .when(TEXT.str.contains(r"^\d{1,3}([., ]\d{3})+$"))
    .then(TEXT.str.replace_all(r"\D", ""))
    .when(TEXT.str.contains(r"^\d(\.\d+)?[eE]\+?(0*\d|1[0-4])$"))
    .then(TEXT.cast(pl.Float64, strict=False).cast(pl.String))
    .otherwise(TEXT)
    .str.replace(r"^(-?\d+)[.,]0+$", "${1}")
)
_USABLE = TEXT.str.contains(r"[^\s\p{Cf}\p{Cc}]") & (TEXT.str.len_chars() <= MAX_TEXT_CHARACTERS)


def text(cells: pl.Series) -> pl.Series:
    """Trimmed, with one kind of line break and no spreadsheet guard. "null" stays that text."""
    return computed(cells, _CANONICAL)


def column(table: pl.DataFrame, name: str) -> pl.Series:
    """All null, if the table lacks it."""
    if name in table.schema:
        return table[name]
    return pl.Series(name, dtype=pl.String).clear(len(table))


def name(cells: pl.Series) -> pl.Series:
    return text(cells).replace("", None) if cells.count() else cells


def guarded(cells: pl.Expr) -> pl.Expr:
    """Put an apostrophe before what a spreadsheet would run as a formula. `text` undoes it."""
    risky = cells.str.contains(f"^{_FORMULA}") & ~cells.str.contains(
        r"^[+-]?[\d.,]+([eE][+-]?\d+)?$"
    )
    return pl.when(risky).then("'" + cells).otherwise(cells)


def number(cells: pl.Series) -> pl.Series:
    """Null where the cell is no finite number. A comma is a decimal comma."""
    spelled = cells.str.strip_chars().str.replace(",", ".", literal=True)
    values = spelled.str.replace("\u2212", "-", literal=True).cast(pl.Float64, strict=False)
    return values.set(~values.is_finite().fill_null(True), None) + 0.0


def truth(cells: pl.Series) -> pl.Series:
    """Like `number`, and also reads true, false, yes and no."""
    words = cells.str.strip_chars().str.to_lowercase()
    return number(cells).fill_null(words.replace_strict(_TRUTH, default=None))


def identifier(cells: pl.Series) -> pl.Series:
    """12, 12.0 and 1.2E1 are one id. Plain digits are never parsed, so long ids keep them all."""
    ids = computed(cells, normalised("NFKC").str.strip_chars())
    odd = ids.str.contains(r"^$|\D").arg_true()
    return ids.scatter(odd, computed(ids.gather(odd), _RESPELLED_ID)) if len(odd) else ids


def is_usable(texts: pl.Series) -> pl.Series:
    return computed(texts, _USABLE)


def checked_text(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """`text`, and whether each one `is_usable`."""
    return computed_with(cells, _CANONICAL, _USABLE)


def fault(column: str, unusable: str) -> str:
    too_long = len(unusable) > MAX_TEXT_CHARACTERS
    return f"{column} is " + (
        f"longer than {MAX_TEXT_CHARACTERS:,} characters" if too_long else "blank"
    )


def faults(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """Why each row's texts can't be scored, or null."""
    causes = pl.Series("fault", dtype=pl.String).clear(len(rows))
    for each in reversed(columns):
        if len(where := (~is_usable(rows[each])).arg_true()):
            causes.scatter(where, [fault(each, found) for found in rows[each].gather(where)])
    return causes


def fault_types(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """The audit's name for what `faults` describes."""
    too_long = TEXT.str.len_chars() > MAX_TEXT_CHARACTERS
    found = pl.when(too_long).then(pl.lit("long_text")).when(~_USABLE).then(pl.lit("blank_text"))
    types = [computed(rows[name], found) for name in columns]
    return reduce(pl.Series.fill_null, types)
