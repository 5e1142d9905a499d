"""What scikit-learn and SciPy don't promise by themselves: silence, equal bytes and odd inputs."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from quorabust.core.logistic import expit, fit_logistic
from quorabust.kinds.intents.softmax import fit_term_head, fit_vector_head
from quorabust.kinds.pairs.vector_network import VectorNetwork, VectorPairs

pytestmark = pytest.mark.filterwarnings("error")


def clusters(count, each, width=64):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(count), each)
    rows = rng.normal(size=(count, width))[labels] + rng.normal(size=(len(labels), width)) / 4
    return (rows / width**0.5).astype(np.float32), labels


def vector_pairs(count):
    rng = np.random.default_rng(0)
    vectors = rng.integers(-127, 128, (2 * count, 16), dtype=np.int8)
    beside = rng.normal(size=(count, 2)).astype(np.float32)
    pairs = VectorPairs(vectors, np.arange(count), count + np.arange(count), beside)
    return pairs, beside[:, 0] > 0.5


@pytest.mark.parametrize(("count", "each"), [(2, 1), (2, 700), (3, 20), (650, 1)])
def test_heads_have_a_column_for_each_label_however_few_its_rows(count, each):
    rows, labels = clusters(count, each)
    words = sparse.csr_array(np.eye(count, dtype=np.float32)[labels])
    terms, vectors = fit_term_head(words, labels, 0), fit_vector_head(rows, labels, 0)
    for votes in (words @ terms, rows @ vectors[:-1] + vectors[-1]):
        assert votes.shape == (len(rows), count) and (votes.argmax(axis=1) == labels).mean() > 0.95


def test_the_saved_network_scores_as_the_fitted_one(monkeypatch):
    fitted, fit = {}, MLPClassifier.partial_fit

    def fit_once(model, inputs, *arguments, **options):
        if model not in fitted:
            fitted[model] = fit(model, inputs, *arguments, **options).predict_proba(inputs)[:, 1]

    monkeypatch.setattr(MLPClassifier, "partial_fit", fit_once)
    pairs, labels = vector_pairs(200)
    network, _ = VectorNetwork.cross_fit(pairs, labels, np.arange(200), 0)
    first = VectorNetwork(network.centre, network.spread, network.first[:1], network.second[:1])
    saved = expit(first(pairs, np.arange(200)))
    assert min(np.abs(p[:, None] - saved).min(axis=1).max() for p in fitted.values()) < 1e-6


def test_a_network_on_one_component_has_nothing_to_say_of_it():
    pairs, labels = vector_pairs(5)
    network, unseen = VectorNetwork.cross_fit(pairs, labels, np.zeros(5, int), 0)
    assert not unseen.any() and np.isfinite(network(pairs, np.arange(5))).all()


def test_fits_give_the_same_bytes_on_any_number_of_threads_and_side_by_side():
    (rows, labels), (pairs, positive) = clusters(40, 40, 384), vector_pairs(3000)
    columns = np.random.default_rng(0).normal(size=(3, 30_000))

    def fits(_=None):
        return [
            fit_term_head(sparse.csr_array(rows), labels, 1).tobytes(),
            fit_vector_head(rows, labels, 1).tobytes(),
            fit_logistic(columns, expit(columns[0]), np.ones(30_000), np.ones(3)).tobytes(),
            VectorNetwork.cross_fit(pairs, positive, np.arange(3000), 1)[0].to_files(),
        ]

    with threadpool_limits(1):
        alone = fits()
    with ThreadPoolExecutor(2) as pool:
        assert [fits(), *pool.map(fits, range(2))] == [alone] * 3


def test_an_interrupted_fit_gives_no_head():
    class Interrupting(np.random.RandomState):
        def shuffle(self, rows):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "sklearn.neural_network.MLPClassifier",
            lambda *given, **named: MLPClassifier(
                *given, **named | {"random_state": Interrupting()}
            ),
        )
        fit_vector_head(*clusters(3, 20), 0)


def test_scoring_does_not_import_scikit_learn():
    modules = "kinds.intents.classifier", "kinds.pairs.vector_network", "kinds.blend", "mix.shift"
    imports = "".join(f"import quorabust.{name}; " for name in modules)
    code = f"{imports}import sys; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
