"""Multinomial logistic regression, for dense or sparse rows and hundreds of labels."""

from typing import Any

import numpy as np
import scipy

from quorabust.calibration.temperature import log_softmax
from quorabust.core.arrays import Array, Floats, Ints

_BATCH, _LEAST_STEPS = 256, 60


def fit_softmax(rows: Any, labels: Ints, count: int, epochs: int, rate: float, seed: int) -> Array:
    """Adagrad with one step size for each feature, stopped early in place of a penalty.

    A step touches only the terms in its batch, which full-batch solvers can't take advantage of.
    """
    rng, is_sparse = np.random.default_rng(seed), scipy.sparse.issparse(rows)
    weights = np.zeros((rows.shape[1], count), dtype=np.float32)
    travelled, per_epoch = np.zeros(rows.shape[1], np.float32), -(-len(labels) // _BATCH)
    epochs = max(epochs, _LEAST_STEPS // per_epoch)
    for epoch in range(epochs):
        for batch in np.array_split(rng.permutation(len(labels)), per_epoch):
            inputs, used = rows[batch], np.arange(len(weights))
            if is_sparse:
                used, column = np.unique(inputs.indices, return_inverse=True)
                inputs = scipy.sparse.csr_array(
                    (inputs.data, column, inputs.indptr), (len(batch), len(used))
                )
            current = weights[used]
            error = scipy.special.softmax(inputs @ current, axis=1)
            error[np.arange(len(batch)), labels[batch]] -= 1
            gradient = inputs.T @ error
            travelled[used] += np.einsum("ij,ij->i", gradient, gradient)
            gradient *= (rate * (1 - epoch / epochs) / np.sqrt(travelled[used] + 0.1))[:, None]
            weights[used] = current - gradient
    return weights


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
