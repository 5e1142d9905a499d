"""The question graph: every row is an edge, whatever its label."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Ints, Keys, codes


def adjacency(a: Ints, b: Ints, size: int) -> "scipy.sparse.csr_array":
    return scipy.sparse.csr_array(
        (np.ones(len(a)), (a.astype(np.int32), b.astype(np.int32))), (size, size)
    )


def connect(a: Ints, b: Ints, size: int) -> Ints:
    """The component of each of `size` vertices."""
    labels: Ints = scipy.sparse.csgraph.connected_components(adjacency(a, b, size), directed=False)[
        1
    ]
    return labels.astype(np.int64)


@dataclass(frozen=True)
class QuestionGraph:
    """Questions in key order, so that nothing here depends on the order of rows.

    Questions that share an id are merged into one node. `left` and `right` are each row's nodes.
    """

    questions: Keys
    node: Ints
    left: Ints
    right: Ints

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "QuestionGraph":
        keys = np.concatenate([rows["left"].to_numpy(), rows["right"].to_numpy()])
        questions, ends = np.unique(keys, return_inverse=True)
        node = np.arange(len(questions))
        if "left_alias" in rows.columns:
            aliases = np.concatenate(
                [rows["left_alias"].to_numpy(), rows["right_alias"].to_numpy()]
            )
            linked = aliases != keys
            # An alias may name a question whose own rows were all set aside.
            names, targets = np.unique(np.append(questions, aliases[linked]), return_inverse=True)
            own, alias = targets[: len(questions)], targets[len(questions) :]
            node = connect(own[ends[linked]], alias, len(names))[own]
        return cls(questions, node, node[ends[: len(rows)]], node[ends[len(rows) :]])

    @property
    def size(self) -> int:
        return int(self.node.max(initial=-1)) + 1

    def row_components(self) -> Ints:
        return connect(self.left, self.right, self.size)[self.left]

    def degrees(self) -> Ints:
        return np.bincount(np.concatenate([self.left, self.right]), minlength=self.size)


def independent_groups(rows: pl.DataFrame, whole: bool = False) -> Ints:
    """Components, numbered from 0, for folds and for standard errors.

    A giant one would leave nothing to compare it with, so it is parted by row, unless components
    must stay `whole`, as a query's rows must.
    """
    components = QuestionGraph.of(rows).row_components()
    giant = (np.bincount(components)[components] > len(rows) / 10) & (not whole)
    by_row = -rows["row"].rank("dense").to_numpy().astype(np.int64)
    return codes(np.where(giant, by_row, components))
