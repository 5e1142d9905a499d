"""The statistics beside scikit-learn's and thresher's: speed, and held-out log loss on real scores.

    python benchmarks/calibration.py DATA_FOLDER

It needs the `benchmarks` extra.
"""

import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.calibration import _SigmoidCalibration
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import precision_recall_curve
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from quorabust.calibration.methods import fit_map
from quorabust.calibration.selection import calibrate
from quorabust.core.arrays import Sample
from quorabust.core.logistic import MARGIN
from quorabust.core.settings import DecisionSettings, Settings
from quorabust.data.graph import QuestionGraph
from quorabust.data.keys import with_keys
from quorabust.decision.sweep import best_cut
from quorabust.kinds.lookup import get_kind
from quorabust.kinds.scorer import TrainingData
from quorabust.metrics.probability import log_loss

from harness import show

KIND = get_kind("pairs")
DRAWS = 20


def best_time(work: Callable[[], object]) -> float:
    timer = timeit.Timer(work)
    number, _ = timer.autorange()
    return min(timer.repeat(5, number)) / number


def speed(count: int) -> None:
    from thresher import Thresher

    rng, goal = np.random.default_rng(0), DecisionSettings(objective="accuracy")
    p = rng.random(count)
    y = (rng.random(count) < p).astype(int)
    as_lists = p.tolist(), (2 * y - 1).tolist()
    contests = {
        "threshold": (
            lambda: best_cut(Sample.of(p, y), goal),
            {
                "thresher": lambda: Thresher().optimize_threshold(*as_lists),
                "precision_recall_curve": lambda: precision_recall_curve(y, p),
            },
        ),
        "isotonic fit": (
            lambda: fit_map(Sample.of(p, y), "isotonic"),
            {"IsotonicRegression": lambda: IsotonicRegression().fit(p, y)},
        ),
    }
    for name, (ours, others) in contests.items():
        seconds = best_time(ours)
        ratios = ", ".join(f"{best_time(f) / seconds:.1f}x {who}" for who, f in others.items())
        show(f"{name}, {count:,} scores", f"{seconds * 1000:.3f} ms ({ratios})")


def pair_rows(path: Path) -> pl.DataFrame:
    rows = pl.read_csv(path, separator="\t" if path.suffix == ".tsv" else ",")
    positive = rows["grade"] >= 3 if "grade" in rows.columns else rows["is_duplicate"] == 1
    group = QuestionGraph.of(with_keys(rows, KIND.inputs)).row_components()
    return rows.with_columns(positive=positive, group=group, weight=1.0)


def score_sets(data: Path) -> Iterator[tuple[str, Sample]]:
    """Scores of several origins, on rows that their scorer never saw."""
    for name in ("quora.csv", "lcqmc.tsv", "stsb.csv"):
        rows = pair_rows(data / name)
        lot = pl.col("group") % 10
        train, tuning, rest = (rows.filter(c) for c in (lot < 3, lot == 3, lot > 3))
        targets = {name: rest}
        if name == "quora.csv":
            targets["medical.csv, trained on Quora"] = pair_rows(data / "medical.csv")
        for candidate in ("control", "lexical"):
            scorer = KIND.scorer_class(candidate).fit(TrainingData(train, tuning, Settings()))
            for title, part in targets.items():
                sample = Sample.of(scorer.score(part), part["positive"], None, part["group"])
                yield f"{title}, {candidate}", sample
    for name in ("banking77", "clinc150"):
        train, test = (pl.read_csv(data / f"{name}-{part}.csv") for part in ("train", "test"))
        model = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=0.1))
        probabilities = model.fit(train["text"], train["label"]).predict_proba(test["text"])
        right = model.classes_[probabilities.argmax(axis=1)] == test["label"].to_numpy()
        yield f"{name}, naive Bayes confidence", Sample.of(probabilities.max(axis=1), right)
    features, grades, queries = load_svmlight_file(data / "mq2008.txt", query_id=True)
    yield (
        "mq2008.txt, sum of features",
        Sample.of(features.sum(axis=1).A1, grades > 0, None, queries),
    )


def held_out_losses(sample: Sample, size: int, seed: int) -> list[float]:
    """Fit on whole groups drawn at random, and measure on all the others."""
    shuffled = np.random.default_rng(seed).permutation(sample.groups.max() + 1)[sample.groups]
    order = np.argsort(shuffled, kind="stable")
    fit, rest = sample[order[:size]], sample[shuffled > shuffled[order[size - 1]]]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(fit.scores, fit.labels)
    predictions = (
        calibrate(fit).map(rest.scores),
        _SigmoidCalibration().fit(fit.scores, fit.labels.astype(int)).predict(rest.scores),
        isotonic.predict(rest.scores),
    )
    # Theirs get our margin from 0 and 1 too; without it isotonic's loss would be far higher.
    return [log_loss(rest.rescored(np.clip(p, MARGIN, 1 - MARGIN))) for p in predictions]


def quality(data: Path) -> None:
    samples = dict(score_sets(data))
    for size in (50, 200, 1000, 10_000):
        by_set = [
            np.mean([held_out_losses(sample, size, seed) for seed in range(DRAWS)], axis=0)
            for sample in samples.values()
            if len(sample) >= size + 1000
        ]
        auto, sigmoid, isotonic = np.mean(by_set, axis=0)
        show(
            f"held-out log loss, {size:,} rows, mean of {len(by_set)} score sets",
            f"auto {auto:.4f}, sigmoid {sigmoid:.4f}, isotonic {isotonic:.4f}",
        )


if __name__ == "__main__":
    speed(2000)
    speed(1_000_000)
    quality(Path(sys.argv[1]))
