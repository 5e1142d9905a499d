"""A kind of model: its columns, its grouping and its candidates. `Outcomes` has its statistics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

import polars as pl

from quorabust.core.errors import InputError, needing
from quorabust.core.roles import MIN_COMPONENTS
from quorabust.data import cells
from quorabust.data.columns import Columns
from quorabust.data.features import FEATURES, parse_features
from quorabust.data.keys import with_keys
from quorabust.kinds.profile import Profile
from quorabust.kinds.scorer import Candidate, Scorer

if TYPE_CHECKING:
    from quorabust.kinds.outcomes import Outcomes


@dataclass(frozen=True)
class Kind(ABC):
    """`features` are the numbers that rows carry; None stands for any that a file has.

    `external_version` names the user's own model, if that is where the numbers come from.
    """

    features: tuple[str, ...] | None = ()
    external_version: str | None = None

    name: ClassVar[str]
    texts: ClassVar[tuple[str, ...]]
    optional_texts: ClassVar[tuple[str, ...]] = ()
    ids: ClassVar[tuple[str, ...]] = ()
    label: ClassVar[str]
    # The columns of a role that say what the right answer is.
    targets: ClassVar[tuple[str, ...]] = ("positive",)
    is_binary: ClassVar[bool] = True
    default_positive_at: ClassVar[float | None] = None
    # Rows that agree in this column are sampled and scored together.
    unit: ClassVar[str | None] = None
    mix_rows: ClassVar[int] = 5000
    # Independent examples, of each class if there are two, that each held-out role needs.
    least_support: ClassVar[Mapping[str, int]] = {
        "tuning": 1,
        "calibration": MIN_COMPONENTS,
        "final_holdout": MIN_COMPONENTS,
    }
    # With fewer calibration rows than this, scorers are cross-fitted over train and calibration.
    cross_fit_below: ClassVar[int] = 0
    # Whether a new row can share one text with a training row, and differ in another.
    has_repeats: ClassVar[bool] = False
    candidates: ClassVar[Mapping[str, Candidate]]
    control: ClassVar[str] = "control"
    outcomes_class: ClassVar[str]

    @property
    @abstractmethod
    def default_candidates(self) -> tuple[str, ...]: ...

    @abstractmethod
    def profile(self, rows: pl.DataFrame) -> Profile:
        """Of two samples together; `side` says which one a row is from."""

    def features_to_read(
        self, named: tuple[str, ...], external_version: str | None
    ) -> tuple[str, ...] | None:
        """What a retraining reads, given `input.features`."""
        if named or external_version:
            raise InputError(f"A model of {self.name} takes neither features nor external scores.")
        return ()

    @property
    def outcomes(self) -> "Outcomes":
        outcomes: Outcomes = resolve_name(self.outcomes_class)()
        return outcomes

    @property
    def shown(self) -> tuple[str, ...]:
        """The columns that tell a person which row is meant."""
        return (*self.texts, *self.optional_texts)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.shown if self.features == () else (*self.shown, FEATURES)

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.label, "grade"))) if self.is_binary else (self.label,)

    @property
    def labelled_columns(self) -> Columns:
        return self._columns((self._labels,), (*self.ids, "label_policy"))

    @property
    def traffic_columns(self) -> Columns:
        return self._columns((), (*self._labels, "label_policy"))

    @property
    def scoring_columns(self) -> Columns:
        return self._columns((), ())

    def _columns(self, required: tuple[tuple[str, ...], ...], optional: tuple[str, ...]) -> Columns:
        texts = tuple((name,) for name in self.texts)
        return Columns(
            texts + required, (*self.optional_texts, "segment", *optional), self.features
        )

    def parse_texts(self, table: pl.DataFrame) -> pl.DataFrame:
        """The `shown` columns and `segment`, each in its one spelling."""
        texts = (cells.text(table[name]) for name in self.texts)
        return pl.DataFrame([*texts, cells.name(cells.column(table, "segment"))])

    def parse_inputs(self, table: pl.DataFrame) -> pl.DataFrame:
        """What scoring needs of a row, and the `fault` that keeps it from being scored."""
        rows = self.parse_texts(table)
        fault = cells.faults(rows, self.texts)
        if self.features == ():
            return rows.with_columns(fault)
        numbers, bad = parse_features(table, self.features is not None, self.unit is not None)
        return rows.with_columns(fault.fill_null(bad), *([] if numbers is None else [numbers]))

    def parse_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Typed rows. A label that can't be read is null, and `bad_label` says what stood there."""
        label, graded, written = self.parse_labels(table)
        return self.parse_inputs(table).with_columns(
            *(cells.identifier(cells.column(table, name)) for name in self.ids),
            cells.name(cells.column(table, "label_policy")),
            label=label,
            graded=graded,
            bad_label=written.fill_null("").str.slice(0, 40).set(label.is_not_null(), None),
        )

    def parse_labels(self, table: pl.DataFrame) -> tuple[pl.Series, pl.Series, pl.Series]:
        """Each row's label, whether that is a grade, and how it was written."""
        binary, grades = (cells.name(cells.column(table, name)) for name in (self.label, "grade"))
        # A grade can be cut again under another policy, so it wins over a yes or no beside it.
        only_grades = self.label == "grade" or self.label not in table.columns
        graded = grades.is_not_null() | only_grades
        yes_or_no = cells.truth(binary)
        yes_or_no = yes_or_no.set(~yes_or_no.is_in([0.0, 1.0]).fill_null(True), None)
        label = cells.number(grades).zip_with(graded, yes_or_no)
        return label, graded, grades.zip_with(graded, binary)

    def keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the keys that keep roles apart, `left` and `right`, and the `row` key."""
        return with_keys(rows, self.texts)

    def candidate(self, name: str) -> Candidate:
        if name not in self.candidates:
            known = ", ".join(self.candidates)
            raise InputError(
                f"There is no candidate {name!r} for {self.name}; choose from {known}."
            )
        return self.candidates[name]

    def scorer_class(self, name: str) -> type[Scorer]:
        candidate = self.candidate(name)
        with needing(candidate.extra or "", f"The {name} candidate"):
            found: type[Scorer] = resolve_name(candidate.scorer)
        return found
