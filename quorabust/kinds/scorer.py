"""What a candidate must supply, and what it is given to learn from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import polars as pl

from quorabust.core.arrays import Floats
from quorabust.core.settings import Recipe
from quorabust.neural.encoder import Encoder


@dataclass(frozen=True)
class Explanation:
    """The baseline and the contributions add up to the scorer's logit."""

    features: Mapping[str, float | None]
    contributions: dict[str, float]
    baseline: float


@dataclass(frozen=True)
class TrainingData:
    """Rows have the kind's inputs and targets, `weight` and `group`.

    Tuning only stops training, or sets a handful of numbers. `cross_fit` asks for each training
    row's score from folds that never saw it, since too few rows are left to calibrate on.
    """

    train: pl.DataFrame
    tuning: pl.DataFrame
    settings: Recipe
    parts: Mapping[str, "Scorer"] = field(default_factory=dict)
    encoder: Encoder | None = None
    cross_fit: bool = False


class Scorer(Protocol):
    """Fitted features and a learner. A row's score must not depend on its batch."""

    @classmethod
    def fit(cls, data: TrainingData) -> Self: ...

    def score(self, rows: pl.DataFrame) -> Floats:
        """Raw scores between 0 and 1."""

    def explain(self, rows: pl.DataFrame) -> list[Explanation]: ...

    def to_files(self) -> dict[str, bytes]: ...

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self: ...


AnyScorer = TypeVar("AnyScorer", bound=Scorer, covariant=True)


@dataclass(frozen=True)
class Candidate(Generic[AnyScorer]):
    """`builds_on` are trained first, and handed over as parts. `depends_on` gives whatever else,
    beside rows and seed, would make the scorer come out differently.
    """

    scorer: type[AnyScorer]
    builds_on: tuple[str, ...] = ()
    depends_on: Callable[[Recipe], object] = lambda settings: None
    is_neural: bool = False
    cross_fits: bool = False
    uses_encoder: bool = False
    reads_features: bool = False
