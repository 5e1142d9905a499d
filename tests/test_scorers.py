import random
import re
import unicodedata

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from quorabust.core.settings import Settings
from quorabust.features import PairFeatureBuilder
from quorabust.kinds.pairs.comparison import Comparison
from quorabust.kinds.pairs.rarity import Rarity
from quorabust.kinds.scorer import TrainingData
from quorabust.kinds.sparse_logistic import SparseLogistic
from quorabust.kinds.trees import Trees

from helpers import PAIRS, pairs

ODD = [
    "",
    "?!",
    "a",
    "Ｗide ﬁle, CAFÉ",
    "the the the plugin",
    "猫が好き",
    "x " * 3000,
    "İ́ \u200b\x00",
]


def role(rows):
    return rows.with_columns(positive=pl.col("is_duplicate") == 1, weight=1.0).with_row_index(
        "group"
    )


@pytest.fixture(scope="module")
def scorers():
    train, tuning = role(pairs(3000)), role(pairs(500, seed=1))
    data = TrainingData(train, tuning, Settings())
    return {name: PAIRS.scorer_class(name).fit(data) for name in PAIRS.default_candidates}


def test_the_five_features_are_those_of_scikit_learn_and_of_sets():
    def words(text):
        return re.sub(r"[^\w\s]", " ", unicodedata.normalize("NFKC", text).lower()).split()

    corpus = [*pairs(300)["question1"], *ODD[:7]]
    first = [*pairs(200, seed=1)["question1"], *ODD[:7], *ODD[:7]]
    second = [*pairs(200, seed=1)["question2"], *ODD[:7], *ODD[6::-1]]
    # A cut that falls between two frequencies, since ties at the cut may break either way.
    counts = TfidfVectorizer(ngram_range=(1, 2), use_idf=False, norm=None).fit_transform(
        [" ".join(words(text)) for text in corpus]
    )
    size = int((counts.sum(axis=0) >= 3).sum())
    tfidf = TfidfVectorizer(ngram_range=(1, 2), max_features=size)
    tfidf.fit(" ".join(words(text)) for text in corpus)
    expected = []
    for a, b in zip(map(words, first), map(words, second), strict=True):
        u, v = tfidf.transform([" ".join(a), " ".join(b)]).toarray()
        overlap = len({*a} & {*b}) / len({*a, *b}) if a or b else 1
        m, n = len(a), len(b)
        expected.append([u @ v, overlap, min(m, n) / max(m, n, 1), abs(m - n), m + n])
    found = PairFeatureBuilder(size).fit(corpus).transform_pairs(first, second)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("name", PAIRS.default_candidates)
def test_a_score_depends_on_neither_batch_nor_order_nor_saving(scorers, name):
    odd = pl.DataFrame({"question1": [*ODD, "ab cd"], "question2": [*ODD[::-1], "cd ab"]})
    rows = pl.concat([odd, pairs(2500, seed=2).drop("is_duplicate")])
    scorer = scorers[name]
    scores = scorer.score(rows)
    assert np.isfinite(scores).all() and scores.std() > 0.01
    swapped = rows.rename({"question1": "question2", "question2": "question1"})
    np.testing.assert_array_equal(scorer.score(swapped.reverse())[::-1], scores)
    np.testing.assert_array_equal(
        [scorer.score(rows[k : k + 1])[0] for k in range(30)], scores[:30]
    )
    np.testing.assert_array_equal(type(scorer).from_files(scorer.to_files()).score(rows), scores)
    assert scorer.score(rows.clear()).shape == (0,)


def test_lexical_beats_the_control(scorers):
    rows = pairs(2000, seed=3)
    auc = {name: roc_auc_score(rows["is_duplicate"], s.score(rows)) for name, s in scorers.items()}
    assert auc["lexical"] > auc["control"] + 0.1


def test_lexical_reads_scripts_without_spaces():
    rng, characters = random.Random(0), [chr(0x4E00 + k) for k in range(300)]
    rows = []
    for number in range(1500):
        text = rng.choices(characters, k=10)
        # A duplicate adds a harmless particle, and any other pair a word that matters.
        extra = "吗" if number % 2 else rng.choice(characters)
        rows.append(("".join(text), "".join([*text[:5], extra, *text[5:]]), number % 2))
    rows = role(pl.DataFrame(rows, ["question1", "question2", "is_duplicate"], orient="row"))
    scorer = PAIRS.scorer_class("lexical").fit(
        TrainingData(rows[:1000], rows[1000:1200], Settings())
    )
    assert roc_auc_score(rows[1200:]["positive"], scorer.score(rows[1200:])) > 0.95


def test_how_many_pairs_a_question_is_in_changes_no_term_weight():
    once = pairs(50).drop("is_duplicate")
    hub = once.with_columns(question1=pl.lit(once["question1"][0]))
    tables = [Rarity.fit([Comparison.of(rows)]).idf for rows in (once, pl.concat([once, hub]))]
    np.testing.assert_array_equal(*tables)


def test_term_features_of_training_rows_have_not_seen_their_labels():
    """With random labels, any signal in the training matrix would be memorised."""
    from quorabust.kinds.pairs.lexical import fit_features

    rows = role(pairs(2000)).with_columns(positive=np.random.default_rng(0).random(2000) < 0.5)
    features, matrix = fit_features(rows, 0)
    finished = features(rows)
    assert roc_auc_score(rows["positive"], finished["terms"]) > 0.7
    assert roc_auc_score(rows["positive"], matrix[:, list(finished).index("terms")]) < 0.55


def test_the_sparse_fit_comes_close_to_scikit_learns():
    from scipy import sparse

    rng = np.random.default_rng(0)
    matrix = sparse.random_array((3000, 400), density=0.03, rng=rng, dtype=np.float32).tocsr()
    labels = matrix @ rng.normal(size=400) + rng.logistic(size=3000) > 0
    rows = np.arange(3000) < 2000
    ours = SparseLogistic(matrix, labels, ridge=2.0).fit(rows)
    theirs = LogisticRegression(C=0.5, fit_intercept=False).fit(matrix[rows], labels[rows])
    # It stops early on purpose.
    assert np.linalg.norm(ours - theirs.coef_[0]) < 0.02 * np.linalg.norm(ours)


def test_rounds_after_the_best_are_not_saved():
    rng = np.random.default_rng(0)

    def noisy(count):
        x = rng.normal(size=(count, 3))
        return x, pl.DataFrame(
            {"positive": x[:, 0] + 2 * rng.normal(size=count) > 0, "weight": 1.0}
        )

    train, tuning = noisy(300), noisy(300)
    saved = Trees.from_bytes(Trees.fit(train, tuning, {"eta": 0.3}, 200).to_bytes())
    rounds = saved.booster.num_boosted_rounds()
    losses = [
        log_loss(
            tuning[1]["positive"], saved.booster.inplace_predict(tuning[0], iteration_range=(0, k))
        )
        for k in range(1, rounds + 1)
    ]
    assert (
        rounds < 20
        and log_loss(tuning[1]["positive"], saved.score(tuning[0])) <= min(losses) + 1e-6
    )
