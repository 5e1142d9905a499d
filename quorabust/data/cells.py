"""One meaning for each way of writing a text, a label, a number or an id."""

import polars as pl

MAX_TEXT_CHARACTERS = 20_000
_TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
}
_NO_ID = ("", "nan", "null", "none", "na", "n/a", "<na>", "\\n")
_FORMULA = r"'*[=+\-@\t\r]"


def normalised(texts: pl.Series, form: str) -> pl.Series:
    """Unicode normalisation is slow, and changes no ASCII text."""
    other = (texts.str.len_bytes() != texts.str.len_chars()).arg_true()
    if other.is_empty():
        return texts
    return texts.clone().scatter(other, texts.gather(other).str.normalize(form))  # type: ignore[arg-type]


def text(cells: pl.Series) -> pl.Series:
    """Trimmed, with one kind of line break and no spreadsheet guard. "null" stays that text."""
    trimmed = cells.fill_null("").str.strip_chars().str.replace_all(r"\r\n?", "\n")
    return normalised(trimmed.str.replace(f"^'({_FORMULA})", "${1}"), "NFC")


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
    """12 and 12.0 are one id. Digits are never parsed, so long ids keep them all."""
    ids = cells.str.strip_chars().str.replace(r"^(-?\d+)[.,]0+$", "${1}")
    return ids.set(ids.str.to_lowercase().is_in(_NO_ID).fill_null(False), None)


def is_usable(texts: pl.Series) -> pl.Series:
    visible = texts.str.contains(r"[^\s\p{Cf}\p{Cc}]")
    return visible & (texts.str.len_chars() <= MAX_TEXT_CHARACTERS)


def fault(column: str, unusable: str) -> str:
    too_long = len(unusable) > MAX_TEXT_CHARACTERS
    return f"{column} is " + (
        f"longer than {MAX_TEXT_CHARACTERS:,} characters" if too_long else "blank"
    )


def faults(rows: pl.DataFrame, columns: tuple[str, ...]) -> pl.Series:
    """Why each row's texts can't be scored, or null."""
    causes = pl.Series("fault", dtype=pl.String).clear(len(rows))
    for column in reversed(columns):
        if len(where := (~is_usable(rows[column])).arg_true()):
            causes.scatter(where, [fault(column, found) for found in rows[column].gather(where)])
    return causes
