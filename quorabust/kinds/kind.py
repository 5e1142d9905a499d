"""What a kind of model, and a candidate of that kind, must supply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol, Self

import polars as pl

from quorabust.arrays import Floats
from quorabust.data.columns import Columns
from quorabust.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Explanation:
    """The baseline and the contributions add up to the logit of the raw score."""

    features: dict[str, float]
    contributions: dict[str, float]
    baseline: float


class Scorer(Protocol):
    """Fitted features and a learner. A row's score must not depend on its batch."""

    @classmethod
    def fit(cls, train: pl.DataFrame, tuning: pl.DataFrame, seed: int) -> Self:
        """Rows have the kind's inputs, `positive`, `weight` and `group`. Tuning only stops it."""

    def score(self, rows: pl.DataFrame) -> Floats:
        """Raw scores between 0 and 1."""

    def explain(self, rows: pl.DataFrame) -> list[Explanation]: ...

    def to_files(self) -> dict[str, bytes]: ...

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self: ...


@dataclass(frozen=True)
class Profile:
    """What rows look like, for telling two query mixes apart: a named column for each trait."""

    traits: "csr_array"
    names: pl.Series


@dataclass(frozen=True)
class Kind:
    """`candidates` maps names to "module:Class", so that only those in use are imported."""

    name: str
    inputs: tuple[str, ...]
    ids: tuple[str, ...]
    label: str
    candidates: Mapping[str, str]
    default_candidates: tuple[str, ...]
    control: str
    profile: Callable[[pl.DataFrame], Profile]

    @property
    def labelled_columns(self) -> Columns:
        required = (*((name,) for name in self.inputs), (self.label, "grade"))
        return Columns(required, (*self.ids, "segment", "label_policy"))

    @property
    def traffic_columns(self) -> Columns:
        optional = ("segment", self.label, "grade", "label_policy")
        return Columns(tuple((name,) for name in self.inputs), optional)

    @property
    def scoring_columns(self) -> Columns:
        return Columns(tuple((name,) for name in self.inputs), ("segment",))

    def check_candidate(self, name: str) -> None:
        if name not in self.candidates:
            known = ", ".join(self.candidates)
            raise InputError(
                f"There is no candidate {name!r} for {self.name}; choose from {known}."
            )

    def scorer_class(self, candidate: str) -> type[Scorer]:
        self.check_candidate(candidate)
        found: type[Scorer] = resolve_name(self.candidates[candidate])
        return found
