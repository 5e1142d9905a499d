"""A weighted sum of votes. The candidates differ only in which votes they take."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl
import scipy
from pydantic import BaseModel

from quorabust.calibration.selection import FOLDS
from quorabust.core.arrays import Array, Floats, Ints, group_folds
from quorabust.core.chunks import in_parallel
from quorabust.core.errors import InputError
from quorabust.kinds.artifacts import array_files, part_of, read_array, within
from quorabust.kinds.intents.outcomes import UNTAUGHT, IntentScorer, LabelScores
from quorabust.kinds.intents.softmax import fit_mixture
from quorabust.kinds.intents.voters import Examples, TermVoter, VectorVoter, Votes
from quorabust.kinds.scorer import Explanation, TrainingData

_READ_AT_ONCE, _MIXED_ON_CELLS = 1000, 2_000_000


class LabelSet(BaseModel, frozen=True):
    """Votes have a column for each of `labels`, and then one for `other`, if that was taught."""

    labels: list[str]
    other: str
    knows_other: bool
    weights: dict[str, float]

    def numbered(self, names: pl.Series) -> Ints:
        """-1 for a label that has no column."""
        columns = [*self.labels, self.other][: len(self.labels) + self.knows_other]
        numbers = names.replace_strict(
            columns, range(len(columns)), default=-1, return_dtype=pl.Int64
        )
        return numbers.to_numpy()


@dataclass(frozen=True)
class Classifier(IntentScorer):
    label_set: LabelSet
    terms: TermVoter | None
    vectors: VectorVoter | None
    folds: tuple[Array, LabelScores] | None = None

    prior: ClassVar[dict[str, float]]
    with_letters: ClassVar[bool] = True
    learns: ClassVar[bool] = True

    @property
    def labels(self) -> list[str]:
        return self.label_set.labels

    @property
    def other(self) -> str:
        return self.label_set.other

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        train, settings = data.train, data.settings.intents
        other = settings.other_label
        labels = sorted({*train["label"].unique(), *settings.descriptions} - {other})
        if len(labels) < 2:
            raise InputError(f'It takes two labels beside "{other}"; training has {len(labels)}.')
        knows_other = cls.learns and settings.train_other and (train["label"] == other).any()
        label_set = LabelSet(labels=labels, other=other, knows_other=knows_other, weights=cls.prior)
        whole = cls._taught(label_set, train, data)
        if not cls.learns:
            return whole
        whole = replace(whole, label_set=whole._mixed(data.tuning))
        return replace(whole, folds=whole._cross_fit(data)) if data.cross_fit else whole

    @classmethod
    def _taught(cls, label_set: LabelSet, rows: pl.DataFrame, data: TrainingData) -> Self:
        described, seed = data.settings.intents.descriptions, data.settings.seed
        names = [described.get(label) or _spelled_out(label) for label in label_set.labels]
        names += [label_set.other] * label_set.knows_other
        rows = rows if cls.learns else rows.clear()
        texts = pl.concat([pl.Series("text", names), rows["text"]])
        labels = np.append(np.arange(len(names)), label_set.numbered(rows["label"]))
        order = labels.argsort(kind="stable")[np.count_nonzero(labels < 0) :]
        examples = Examples(texts[order], labels[order], len(names))
        return cls(
            label_set,
            TermVoter.fit(examples, cls.with_letters, seed) if "term_head" in cls.prior else None,
            VectorVoter.fit(examples, data.encoder, seed) if data.encoder else None,
        )

    def _mixed(self, tuning: pl.DataFrame) -> LabelSet:
        label_set = self.label_set
        rows = tuning.filter(pl.Series(label_set.numbered(tuning["label"]) >= 0))
        rows = rows.sort("row").head(_MIXED_ON_CELLS // len(label_set.labels))
        if len(label_set.weights) == 1 or rows.is_empty():
            return label_set
        parts = [self._votes(part["text"]) for part in rows.iter_slices(_READ_AT_ONCE)]
        votes = np.array([np.vstack([part[name] for part in parts]) for name in label_set.weights])
        prior = np.array(list(label_set.weights.values()))
        found = fit_mixture(
            votes, label_set.numbered(rows["label"]), rows["weight"].to_numpy(), prior
        )
        return label_set.model_copy(
            update={"weights": dict(zip(label_set.weights, found.tolist(), strict=True))}
        )

    def _cross_fit(self, data: TrainingData) -> tuple[Array, LabelScores]:
        rows, count = data.train.sort("row"), len(self.label_set.labels)
        folds = group_folds(rows["group"].to_numpy(), FOLDS, data.settings.seed)
        logits, familiarity = np.empty((len(rows), count), np.float32), np.empty(len(rows))
        for fold in np.unique(folds):
            inside, own = rows.filter(folds != fold), folds == fold
            scored = self._taught(self.label_set, inside, data).read(rows.filter(own))
            taught = np.isin(np.arange(count), self.label_set.numbered(inside["label"]))
            logits[own] = np.where(taught, scored.logits, UNTAUGHT)
            familiarity[own] = scored.familiarity
        return rows["row"].to_numpy(), LabelScores(logits.astype(np.float64), familiarity)

    def _votes(self, texts: pl.Series) -> Votes:
        voters = (voter for voter in (self.terms, self.vectors) if voter)
        return {name: votes for voter in voters for name, votes in voter(texts).items()}

    def _weighted(self, votes: Votes) -> Votes:
        weights = sorted(self.label_set.weights.items())
        return {name: weight * votes[name].astype(np.float64) for name, weight in weights}

    def read(self, rows: pl.DataFrame) -> LabelScores:
        count = len(self.label_set.labels)

        def read_part(part: pl.DataFrame) -> tuple[Floats, Floats]:
            votes = self._votes(part["text"])
            logits = np.sum(list(self._weighted(votes).values()), axis=0)
            nearest = votes["vector_nearest" if self.vectors else "term_nearest"][:, :count]
            in_scope = 1 - scipy.special.softmax(logits, axis=1)[:, count:].sum(axis=1)
            in_scope[logits.argmax(axis=1) == count] = 0
            return logits[:, :count], np.maximum(nearest.max(axis=1), 0) * in_scope

        parts = list(rows.iter_slices(_READ_AT_ONCE))
        # An encoder uses every core by itself.
        read = list(map(read_part, parts)) if self.vectors else in_parallel(read_part, parts)
        logits, familiarity = zip((np.empty((0, count)), np.empty(0)), *read, strict=True)
        return LabelScores(np.vstack(logits), np.concatenate(familiarity))

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        """The votes for the best label. The baseline stands for all of the others."""
        votes = self._votes(rows["text"])
        shares, explanations = self._weighted(votes), []
        logits = np.sum(list(shares.values()), axis=0)[:, : len(self.label_set.labels)]
        for row, best in enumerate(logits.argmax(axis=1)):
            features, parts = (
                {name: float(each[name][row, best]) for name in shares} for each in (votes, shares)
            )
            rivals = float(scipy.special.logsumexp(np.delete(logits[row], best)))
            explanations.append(Explanation(features, parts, -rivals))
        return explanations

    def to_files(self) -> dict[str, bytes]:
        files = {"sheet.json": self.label_set.model_dump_json().encode()}
        for name, voter in (("terms", self.terms), ("vectors", self.vectors)):
            files |= within(name, voter.to_files()) if voter else {}
        if self.folds:
            rows, scored = self.folds
            logits = scored.logits.astype(np.float32)
            files |= array_files(
                {"rows": rows, "logits": logits, "familiarity": scored.familiarity}
            )
        return files

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        terms, vectors, folds = part_of(files, "terms"), part_of(files, "vectors"), None
        if "rows.npy" in files:
            logits = read_array(files, "logits").astype(np.float64)
            folds = read_array(files, "rows"), LabelScores(logits, read_array(files, "familiarity"))
        return cls(
            LabelSet.model_validate_json(files["sheet.json"]),
            TermVoter.from_files(terms) if terms else None,
            VectorVoter.from_files(vectors) if vectors else None,
            folds,
        )


def _spelled_out(label: str) -> str:
    return re.sub(r"[_.\-/]+|(?<=[a-z])(?=[A-Z])", " ", label).strip() or label


class Control(Classifier):
    """A linear head on words and word pairs. It is the bar, and is never tuned."""

    prior: ClassVar[dict[str, float]] = {"term_head": 1.0}
    with_letters = False


class Lexical(Classifier):
    prior: ClassVar[dict[str, float]] = {"term_head": 1.0, "term_nearest": 1.5}


class Embedding(Classifier):
    prior: ClassVar[dict[str, float]] = {
        "term_head": 0.4,
        "vector_head": 0.4,
        "vector_name": 3.0,
        "vector_nearest": 12.0,
    }


class ZeroShot(Classifier):
    prior: ClassVar[dict[str, float]] = {"vector_name": 20.0}
    learns = False
