"""Give every question one role, for good."""

import numpy as np
import scipy

from quorabust.core.arrays import Bools, Floats, Ints, run_starts, totals
from quorabust.core.roles import NO_ROLE, TRAIN
from quorabust.data.graph import QuestionGraph, adjacency, connect


def assign_roles(
    graph: QuestionGraph,
    known: Ints,
    new_labels: Floats,
    shares: Floats,
    largest_held_out: float,
    rng: np.random.Generator,
    strata: Ints | None = None,
) -> tuple[Ints, Ints]:
    """The role of each question and of each row; NO_ROLE for a row that would join two.

    `known` is each question's role so far. `new_labels` has a row for each class, counting the
    new rows that could be held out: those are what `shares` of each role are balanced over.
    With `strata`, a number for each row, every stratum is spread over the roles in proportion too.
    """
    roles, torn = _node_roles(graph, known)
    sound = ~(torn[graph.left] | torn[graph.right])
    _spread(roles, graph.left[sound], graph.right[sound])

    def row_roles() -> Ints:
        agree = sound & (roles[graph.left] == roles[graph.right])
        return np.where(agree, roles[graph.left], NO_ROLE)

    free = sound & (roles[graph.left] == NO_ROLE)
    if free.any():
        inherited = row_roles()
        placed = np.array([new_labels[:, inherited == r].sum(axis=1) for r in range(len(shares))])
        component = connect(graph.left[free], graph.right[free], graph.size)
        present, of_row = np.unique(component[graph.left[free]], return_inverse=True)
        counts = np.stack([totals(of_row, labels[free]) for labels in new_labels], axis=1)
        # What can't be held out, for its size or for want of usable labels, can still train.
        fixed = (np.bincount(of_row) > largest_held_out) | (counts.sum(axis=1) == 0)
        placed[TRAIN] += counts[fixed].sum(axis=0)
        dealt = np.full(len(present), TRAIN)
        lots = rng.random(np.count_nonzero(~fixed))
        if strata is not None:
            stratum = np.empty(len(present), dtype=np.int64)
            stratum[of_row] = strata[free]
            lots = _evenly_spaced(lots, stratum[~fixed], rng)
        dealt[~fixed] = _deal(counts[~fixed], placed * (shares > 0)[:, None], shares, lots, rng)
        roles[graph.left[free]] = roles[graph.right[free]] = dealt[of_row]
    return np.where(known == NO_ROLE, roles[graph.node], known), row_roles()


def _node_roles(graph: QuestionGraph, known: Ints) -> tuple[Ints, Bools]:
    """A node is torn when an id now joins questions that already have different roles."""
    seen = known != NO_ROLE
    roles = np.full(graph.size, NO_ROLE)
    roles[graph.node[seen]] = known[seen]
    torn = np.zeros(graph.size, dtype=bool)
    torn[graph.node[seen & (roles[graph.node] != known)]] = True
    roles[torn] = NO_ROLE
    return roles, torn


def _spread(roles: Ints, left: Ints, right: Ints) -> None:
    """A new question takes the role of the nearest known one, so that few rows are lost."""
    open_edge = (roles[left] == NO_ROLE) | (roles[right] == NO_ROLE)
    left, right = left[open_edge], right[open_edge]
    ends = np.concatenate([left, right])
    anchors = np.unique(ends[roles[ends] != NO_ROLE])
    if len(anchors):
        _, _, nearest = scipy.sparse.csgraph.dijkstra(
            adjacency(left, right, len(roles)),
            directed=False,
            indices=anchors,
            unweighted=True,
            min_only=True,
            return_predecessors=True,
        )
        reached = nearest >= 0
        roles[reached] = roles[nearest[reached]]


def _evenly_spaced(lots: Floats, stratum: Ints, rng: np.random.Generator) -> Floats:
    """Lots in the same order, which cover 0 to 1 evenly within each stratum."""
    order, sizes = np.lexsort((lots, stratum)), np.bincount(stratum)
    rank = np.empty(len(lots))
    rank[order] = np.arange(len(lots)) - (sizes.cumsum() - sizes)[stratum[order]]
    spaced: Floats = (rank + rng.random(len(sizes))[stratum]) / sizes[stratum]
    return spaced


def _deal(
    counts: Floats, placed: Floats, shares: Floats, lots: Floats, rng: np.random.Generator
) -> Ints:
    """Deal components, the largest first, toward the roles furthest short of their share.

    Components with the same class counts are dealt together, in order of lot. Every role thus
    gets its share of each shape, and the single rows that come last settle the remainder.
    """
    roles = np.empty(len(counts), dtype=np.int64)
    if not len(counts):
        return roles
    order = np.lexsort((lots, counts[:, 1], -counts.sum(axis=1)))
    new_shape = run_starts(counts[order, 0]) | run_starts(counts[order, 1])
    for members in np.split(order, np.flatnonzero(new_shape)[1:]):
        shape, many = counts[members[0]], len(members)
        shortfall = np.outer(shares, placed.sum(axis=0) + many * shape) - placed
        wanted = np.maximum(shortfall @ shape, 0)
        # Systematic sampling: whole numbers whose expectation is the wanted proportion.
        edges = wanted.cumsum() / wanted.sum()
        positions = (np.arange(many) + rng.random()) / many
        roles[members] = np.minimum(edges.searchsorted(positions, "right"), wanted.nonzero()[0][-1])
        placed = placed + np.outer(np.bincount(roles[members], minlength=len(shares)), shape)
    return roles
