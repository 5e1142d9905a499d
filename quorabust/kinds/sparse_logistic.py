"""Logistic regression on a wide sparse matrix, stopped early.

scikit-learn's liblinear is no more accurate here. It copies the matrix for each fold, and its
one random generator per process keeps folds from being fitted side by side reproducibly.
"""

import numpy as np
import scipy

from quorabust.core.arrays import Array, Bools

# Further steps fit the rare terms more closely, which held-out rows don't reward.
_NEWTON_STEPS, _INNER_STEPS = 3, 7


class SparseLogistic:
    """Single precision throughout: memory traffic is what limits the speed."""

    def __init__(self, matrix: "scipy.sparse.csr_array", labels: Bools, ridge: float) -> None:
        self.matrix, self.labels, self.ridge = matrix, labels, ridge
        # Common and rare terms differ in scale by orders of magnitude. A fraction of the
        # curvature's diagonal evens that out; all of it would let rare terms move first.
        diagonal = np.bincount(matrix.indices, np.square(matrix.data), matrix.shape[1])
        self._scale = (1 / (0.03 * diagonal + ridge)).astype(np.float32)

    def fit(self, rows: Bools) -> Array:
        """The weights for these rows, by Newton's method with conjugate gradients."""
        weights = np.zeros(self.matrix.shape[1], dtype=np.float32)
        for _ in range(_NEWTON_STEPS):
            fitted = scipy.special.expit(self.matrix @ weights)
            gradient = ((fitted - self.labels) * rows) @ self.matrix + self.ridge * weights
            # A floor on the curvature keeps a step short where the model is sure and wrong.
            weights -= self._step(np.maximum(fitted * (1 - fitted), 0.02) * rows, gradient)
        return weights

    def _step(self, curvature: Array, gradient: Array) -> Array:
        linalg, shape = scipy.sparse.linalg, (len(gradient), len(gradient))
        hessian = linalg.LinearOperator(
            shape,
            lambda v: (curvature * (self.matrix @ v)) @ self.matrix + self.ridge * v,
            dtype=np.float32,
        )
        scaling = linalg.LinearOperator(shape, lambda v: self._scale * v, dtype=np.float32)
        step: Array = linalg.cg(hessian, gradient, maxiter=_INNER_STEPS, M=scaling)[0]
        return step
