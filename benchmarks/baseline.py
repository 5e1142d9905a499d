"""The plain way to do the job: one process of pandas, scikit-learn and XGBoost.

It splits by component, fits the five lexical features under 200 trees, calibrates with isotonic
regression and tries seven thresholds. It audits nothing and records nothing.

    python benchmarks/baseline.py PAIRS.csv
"""

import json
import re
import sys
import time
import unicodedata

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.isotonic import IsotonicRegression
from xgboost import XGBClassifier

NOT_A_WORD = re.compile(r"[^\w\s]")


def tidy(column: pd.Series) -> list[str]:
    return [NOT_A_WORD.sub(" ", unicodedata.normalize("NFKC", text).lower()) for text in column]


class Baseline:
    def __init__(self, train: pd.DataFrame, tuning: pd.DataFrame, calibration: pd.DataFrame):
        self.tfidf = TfidfVectorizer(ngram_range=(1, 2), max_features=4096)
        self.tfidf.fit(tidy(train["question1"]) + tidy(train["question2"]))
        self.model = XGBClassifier(
            max_depth=6,
            n_estimators=200,
            learning_rate=0.1,
            colsample_bytree=0.9,
            subsample=0.9,
            early_stopping_rounds=20,
            random_state=0,
        )
        watched = [(self.features(tuning), tuning["is_duplicate"])]
        self.model.fit(self.features(train), train["is_duplicate"], eval_set=watched, verbose=False)
        self.map = IsotonicRegression(out_of_bounds="clip")
        self.map.fit(self.raw(calibration), calibration["is_duplicate"])
        tuned = self.predict(tuning)
        grid = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
        f1 = [metrics.f1_score(tuning["is_duplicate"], tuned >= cut) for cut in grid]
        self.threshold = grid[int(np.argmax(f1))]

    def features(self, pairs: pd.DataFrame) -> np.ndarray:
        first, second = tidy(pairs["question1"]), tidy(pairs["question2"])
        products = self.tfidf.transform(first).multiply(self.tfidf.transform(second))
        rest = []
        for one, other in zip(map(str.split, first), map(str.split, second), strict=True):
            union, m, n = set(one).union(other), len(one), len(other)
            overlap = len(set(one).intersection(other)) / len(union) if union else 1.0
            rest.append((overlap, min(m, n) / max(m, n, 1), abs(m - n), m + n))
        return np.hstack([np.asarray(products.sum(axis=1)), rest])

    def raw(self, pairs: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self.features(pairs))[:, 1].astype(np.float64)

    def predict(self, pairs: pd.DataFrame) -> np.ndarray:
        return self.map.predict(self.raw(pairs))


def four_roles(path: str) -> list[pd.DataFrame]:
    pairs = pd.read_csv(path, na_filter=False)
    ends, questions = pd.factorize(pairs[["question1", "question2"]].to_numpy().ravel())
    edges = (np.ones(len(pairs)), (ends[::2], ends[1::2]))
    graph = sparse.csr_array(edges, shape=(len(questions), len(questions)))
    count, component = sparse.csgraph.connected_components(graph, directed=False)
    lot = np.random.default_rng(0).random(count)[component[ends[::2]]]
    return [part for _, part in pairs.groupby(np.digitize(lot, [0.7, 0.8, 0.9]))]


if __name__ == "__main__":
    *fitting, holdout = four_roles(sys.argv[1])
    baseline = Baseline(*fitting)
    started = time.perf_counter()
    probabilities = baseline.predict(holdout)
    rate = len(holdout) / (time.perf_counter() - started)
    labels = holdout["is_duplicate"]
    figures = {
        "pairs_per_s": rate,
        "roc_auc": metrics.roc_auc_score(labels, probabilities),
        "log_loss": metrics.log_loss(labels, probabilities),
        "f1": metrics.f1_score(labels, probabilities >= baseline.threshold),
    }
    print(json.dumps({"holdout": figures}))
