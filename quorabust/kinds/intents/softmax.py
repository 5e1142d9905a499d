"""Linear heads for hundreds of labels, and the weights that mix their votes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy

from quorabust.calibration.temperature import log_softmax
from quorabust.core.arrays import Array, Floats, Ints
from quorabust.core.chunks import one_blas_thread
from quorabust.kinds.intents.terms import Sparse

_LEAST_ROWS = 1280


def fit_term_head(rows: Sparse, labels: Ints, seed: int) -> Array:
    """Each label against the rest, stopped early in place of a penalty."""
    from sklearn.linear_model import SGDClassifier

    model = SGDClassifier("log_loss", penalty=None, fit_intercept=False, random_state=seed)
    model.set_params(learning_rate="constant", eta0=4.0, max_iter=3, tol=None)
    order = _repeated(labels)
    rows = rows[order]
    rows.indices, rows.indptr = scipy.sparse.safely_cast_index_arrays(rows)
    return _for_each_label(model.fit(rows, labels[order]).coef_.T)


def fit_vector_head(rows: Array, labels: Ints, seed: int) -> Array:
    """Softmax regression, as a network with no hidden layer. The last row is the intercept."""
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier((), alpha=0, batch_size=256, learning_rate_init=0.03, random_state=seed)
    rng, order, classes = np.random.default_rng(seed), _repeated(labels), np.unique(labels)
    pieces = max(len(order) // max(4 * _LEAST_ROWS, 2 * len(classes)), 1)
    # On the main thread it would swallow Ctrl-C, and pass off a half-trained head as done.
    with one_blas_thread(), ThreadPoolExecutor(1) as aside:
        for _ in range(12):
            for piece in np.array_split(rng.permutation(order), pieces):
                aside.submit(
                    model.partial_fit, rows[piece], labels[piece], classes=classes
                ).result()
    return _for_each_label(np.vstack([*model.coefs_, *model.intercepts_]))


def _repeated(labels: Ints) -> Ints:
    """Few rows need more passes, and scikit-learn warns at under two rows a label."""
    least = max(_LEAST_ROWS, 2 * (labels.max() + 1))
    return np.tile(np.arange(len(labels)), -(-least // len(labels)))


def _for_each_label(head: Array) -> Array:
    """scikit-learn gives two labels one column."""
    return np.ascontiguousarray(np.hstack([-head, head]) / 2 if head.shape[1] == 1 else head)


def fit_mixture(votes: Floats, labels: Ints, weights: Floats, prior: Floats) -> Floats:
    """A weight, never negative, for each matrix of `votes`. Few rows leave it near `prior`."""
    rows = np.arange(len(labels))

    def loss(shares: Floats) -> tuple[float, Floats]:
        log_shares = log_softmax(np.einsum("k,kij->ij", shares * prior, votes))
        error = np.exp(log_shares)
        error[rows, labels] -= 1
        gradient = np.einsum("kij,ij->k", votes, error * weights[:, None]) * prior
        penalty = 5 * np.square(shares - 1).sum()
        return penalty - (weights * log_shares[rows, labels]).sum(), gradient + 10 * (shares - 1)

    bounds = [(0, None)] * len(prior)
    found = scipy.optimize.minimize(
        loss, np.ones(len(prior)), jac=True, method="L-BFGS-B", bounds=bounds
    )
    mixture: Floats = np.round(found.x, 3) * prior
    return mixture
