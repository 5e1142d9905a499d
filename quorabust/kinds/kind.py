"""A kind of model: its columns, its grouping and its candidates. `Outcomes` has its statistics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.roles import MIN_COMPONENTS
from quorabust.core.settings import InputSettings
from quorabust.data import cells
from quorabust.data.columns import Columns, plain
from quorabust.data.features import FEATURES, parse_features
from quorabust.data.keys import with_keys
from quorabust.data.reader import Batch
from quorabust.data.sources import Source
from quorabust.kinds.label_types import YesOrNo
from quorabust.kinds.outcomes import Outcomes
from quorabust.kinds.profile import Profile
from quorabust.kinds.scorer import Candidate, Scorer
from quorabust.kinds.units import Unit
from quorabust.neural.network import require_runtime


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
    label_type: ClassVar[YesOrNo] = YesOrNo()
    default_positive_at: ClassVar[float | None] = None
    unit: ClassVar[Unit] = Unit()
    # Whether a caller may give numbers for `texts`, and leave a feature's value out.
    texts_are_ids: ClassVar[bool] = False
    features_may_be_missing: ClassVar[bool] = False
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
    candidates: ClassVar[Mapping[str, Candidate[Scorer]]]
    control: ClassVar[str] = "control"
    outcomes: ClassVar[Outcomes[Any]]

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
    def shown(self) -> tuple[str, ...]:
        """The columns that tell a person which row is meant."""
        return (*self.texts, *self.optional_texts)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.shown if self.features == () else (*self.shown, FEATURES)

    @property
    def _labels(self) -> tuple[str, ...]:
        return self.label_type.columns(self.label)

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

    def own_decisions(self, batch: Batch, settings: InputSettings) -> str | None:
        """Why these labels can't be trusted, if `predict` seems to have written them."""
        header, label = set(map(plain, batch.original.columns)), self.label
        theirs = header - {plain(str(name)) for name in settings.columns.values()}
        is_output = "rawprob" in theirs and label == self.outcomes.decision
        if not is_output or label not in batch.cells.columns or label in settings.columns:
            return None
        advice = f"If people have judged it, say so with --column {label}={label}"
        if plain(f"input_{label}") in header:
            advice += f". The scored file's own labels are --column {label}=input_{label}"
        return f"{label} in {batch.source.name} looks like a version's own decisions. {advice}"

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
        numbers, bad = parse_features(
            table, self.features is not None, self.features_may_be_missing
        )
        return rows.with_columns(fault.fill_null(bad), *([] if numbers is None else [numbers]))

    def fault_types(self, rows: pl.DataFrame) -> pl.Series:
        """The audit's name for the `fault` of each row that has one."""
        return cells.fault_types(rows, self.texts).fill_null("bad_number")

    def batches(
        self, sources: Sequence[Source], columns: Columns, settings: InputSettings
    ) -> Iterator[Batch]:
        for source in sources:
            yield from self.unit.batches(source, columns, settings)

    def parse_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Typed rows. A label that can't be read is null, and `bad_label` says what stood there."""
        label, graded, written = self.label_type.parse(table, self.label)
        return self.parse_inputs(table).with_columns(
            *(cells.identifier(cells.column(table, name)) for name in self.ids),
            cells.name(cells.column(table, "label_policy")),
            label=label,
            graded=graded,
            bad_label=written.fill_null("").str.slice(0, 40).set(label.is_not_null(), None),
        )

    def keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the keys that keep roles apart, `left` and `right`, and the `row` key."""
        return with_keys(rows, self.texts)

    def candidate(self, name: str) -> Candidate[Scorer]:
        if name not in self.candidates:
            known = ", ".join(self.candidates)
            raise InputError(
                f"There is no candidate {name!r} for {self.name}; choose from {known}."
            )
        return self.candidates[name]

    def scorer_class(self, name: str) -> type[Scorer]:
        candidate = self.candidate(name)
        if candidate.is_neural:
            require_runtime(f"The {name} candidate")
        return candidate.scorer
