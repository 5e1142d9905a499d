"""What is still written by hand, beside scikit-learn and SciPy: speed, and fit to unseen rows.

python benchmarks/learners.py DATA_FOLDER
"""

import sys
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from rapidfuzz import fuzz, process
from scipy import optimize, sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_union

from quorabust.calibration.selection import calibrate
from quorabust.core.arrays import Floats, Sample, codes
from quorabust.core.logistic import expit, fit_logistic
from quorabust.kinds.blend import Blend
from quorabust.kinds.intents.softmax import fit_term_head
from quorabust.kinds.intents.terms import Sparse, Terms

from harness import clock, show

MOST, REPEATS = 50_000, 3
Fitted = tuple[Sparse, Callable[[pl.Series], Sparse]]


def ours(texts: pl.Series) -> Fitted:
    terms = [Terms.fit(texts, of_letters, MOST) for of_letters in (False, True)]

    def read(texts: pl.Series) -> Sparse:
        return sparse.hstack([each(texts) for each in terms], format="csr")

    return read(texts), read


def theirs(texts: pl.Series) -> Fitted:
    shared = {"sublinear_tf": True, "max_features": MOST, "dtype": np.float32}
    union = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", **shared),
        TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", **shared),
    )
    return union.fit_transform(texts.to_list()), lambda texts: union.transform(texts.to_list())


def tf_idf(path: Path) -> None:
    rows = pl.read_csv(path)
    labels, held = codes(rows["label"].to_numpy()), np.arange(len(rows)) % 5 == 0
    train, tuning = rows["text"].filter(~held), rows["text"].filter(held)
    fitted = {side: side(train) for side in (ours, theirs)}
    seconds = [
        [(clock(side, train), clock(read, tuning)) for side, (_, read) in fitted.items()]
        for _ in range(REPEATS)
    ]
    for name, (matrix, read), (fitting, reading) in zip(
        ("Terms", "TfidfVectorizer"), fitted.values(), np.min(seconds, axis=0), strict=True
    ):
        votes = read(tuning) @ fit_term_head(matrix, labels[~held], seed=0)
        accuracy = np.mean(votes.argmax(axis=1) == labels[held])
        show(
            f"{path.name}, {name}",
            f"fit {fitting:.2f} s, read {reading:.3f} s, accuracy {accuracy:.4f}",
        )


def scikit_learn(columns: Floats, targets: Floats, weights: Floats, ridge: Floats) -> Floats:
    """Soft targets take a row for each label."""
    model = LogisticRegression(C=1 / max(ridge[0], 1e-12), fit_intercept=False, tol=1e-7)
    both = np.append(weights * targets, weights * (1 - targets))
    rows, labels = np.tile(columns, 2).T[both > 0], np.repeat([1, 0], len(targets))[both > 0]
    return model.set_params(solver="newton-cholesky").fit(rows, labels, both[both > 0]).coef_[0]


def l_bfgs(columns: Floats, targets: Floats, weights: Floats, ridge: Floats) -> Floats:
    def loss(at: Floats) -> tuple[float, Floats]:
        logits = np.einsum("i,in->n", at, columns)
        total = (weights * (np.logaddexp(0, logits) - targets * logits)).sum() + ridge @ at**2 / 2
        return total, np.einsum(
            "in,n->i", columns, weights * (expit(logits) - targets)
        ) + ridge * at

    return optimize.minimize(loss, np.zeros(len(columns)), jac=True, method="L-BFGS-B").x


def logistic(path: Path, count: int) -> None:
    rows = pl.read_csv(path, n_rows=30_000).with_columns(positive="is_duplicate", weight=1.0)
    sides, labels = (rows["question1"], rows["question2"]), rows["positive"].to_numpy()
    ratios = (fuzz.ratio, fuzz.token_set_ratio)
    values = np.array([process.cpdist(*sides, scorer=each) for each in ratios], float).T / 100
    sample, seen = Sample.of(values[:count, 0], labels[:count]), (values[:count], rows[:count])
    stages = {
        "calibration.methods": (lambda: calibrate(sample).map, values[20_000:, 0]),
        "kinds.blend": (lambda: Blend.fit(["ratio", "set"], *seen), values[20_000:]),
    }
    for module, (stage, unseen) in stages.items():
        found = {solver: [] for solver in (fit_logistic, scikit_learn, l_bfgs)}
        for solver in list(found) * 2 * REPEATS:
            with patch(f"quorabust.{module}.fit_logistic", solver):
                found[solver].append((clock(stage), log_loss(labels[20_000:], stage()(unseen))))
        for solver, (seconds, loss) in zip(found, map(min, found.values()), strict=True):
            figure = f"{seconds * 1000:.1f} ms, log loss {loss:.5f}"
            show(f"{module}, {count:,} rows, {solver.__name__}", figure)


if __name__ == "__main__":
    for name in ("banking77", "clinc150"):
        tf_idf(Path(sys.argv[1]) / f"{name}-train.csv")
    for count in (200, 2000, 20_000):
        logistic(Path(sys.argv[1]) / "quora.csv", count)
