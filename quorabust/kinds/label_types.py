"""What a label is: yes or no, which may be cut from a grade; or else one of many names."""

import polars as pl

from quorabust.core.arrays import Ints
from quorabust.core.errors import InputError
from quorabust.data import cells

MAX_LABELS = 10_000


class YesOrNo:
    expected = "0 or 1"
    # Of a role's rows: the right answer, and the grade that it was cut from.
    truth = pl.col("positive")
    grade: pl.Expr = pl.when("graded").then("label")

    def columns(self, name: str) -> tuple[str, ...]:
        """Those of a file that may hold the label."""
        return tuple(dict.fromkeys((name, "grade")))

    def parse(self, table: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series, pl.Series]:
        """Each row's label, whether that is a grade, and how it was written."""
        binary, grades = (cells.name(cells.column(table, each)) for each in (name, "grade"))
        # A grade can be cut again under another policy, so it wins over a yes or no beside it.
        only_grades = name == "grade" or name not in table.columns
        graded = grades.is_not_null() | only_grades
        yes_or_no = cells.truth(binary)
        yes_or_no = yes_or_no.set(~yes_or_no.is_in([0.0, 1.0]).fill_null(True), None)
        label = cells.number(grades).zip_with(graded, yes_or_no)
        return label, graded, grades.zip_with(graded, binary)

    def counts(self, rows: pl.DataFrame) -> dict[str, int]:
        return {
            f"{label:g}": n
            for label, n in rows["label"].floor().value_counts().sort("label").rows()
        }

    def require_few_enough(self, labels: pl.Series, sources: pl.Series) -> None:
        """Only names can be too many."""

    def positive_rate(self, rows: pl.DataFrame) -> float | None:
        labels = rows["label"].filter(~rows["graded"])
        return float(labels.to_numpy().mean()) if len(labels) else None

    def classes(self, positive: int, negative: int) -> dict[str, int]:
        """The counts of which a role needs enough, by what they are called."""
        return {"positive": positive, "negative": negative}

    def strata(self, rows: pl.DataFrame) -> Ints | None:
        """What roles are balanced over, beyond `positive`."""
        return None


class Names(YesOrNo):
    """Whether a named label is met depends on the scorer, so every row counts as positive."""

    expected = "a name"
    truth = pl.col("label")
    grade = pl.lit(None, pl.Float64)

    def columns(self, name: str) -> tuple[str, ...]:
        return (name,)

    def parse(self, table: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series, pl.Series]:
        """A spreadsheet may turn the label 12 into 12.0."""
        names = cells.name(cells.column(table, name)).str.replace(r"^(-?\d+)[.,]0+$", "${1}")
        return names, pl.repeat(False, len(table), eager=True), names

    def counts(self, rows: pl.DataFrame) -> dict[str, int]:
        return dict(rows["label"].value_counts().sort("label").rows())

    def require_few_enough(self, labels: pl.Series, sources: pl.Series) -> None:
        if labels.drop_nulls().n_unique() > MAX_LABELS:
            raise InputError(
                f"{', '.join(sources.unique().sort()[:5])}: over {MAX_LABELS:,} distinct labels, "
                "which is the limit. If that is the wrong column, name another with --column."
            )

    def positive_rate(self, rows: pl.DataFrame) -> None:
        return None

    def classes(self, positive: int, negative: int) -> dict[str, int]:
        return {"labelled": positive}

    def strata(self, rows: pl.DataFrame) -> Ints:
        return rows["label"].rank("dense").to_numpy().astype(int)
