"""The best of several cuts in two, by minimum cuts in a flow network.

The smaller part of a cut is many pieces, some cheap and some costly, and no move of one node can swap a whole piece.
But if each of its rows earns a fixed price, the most profitable set of candidates is a closure problem, which a maximum
flow solves exactly. A higher price gives a superset, so a few prices find the set of about the right size.
"""

from typing import Any

import numpy as np

from .separator import Problem

N_PRICES = 6
PRICE_STEPS = 256  # capacities are whole numbers


def _reach(problem: Problem, nodes: np.ndarray) -> Any:
    """A sparse row for each of these nodes, which marks the node and its neighbours."""
    from scipy.sparse import csr_array, eye_array

    (indptr, indices), n_nodes = problem.graph, len(problem.weights)
    whole = csr_array((np.ones(len(indices), bool), indices, indptr.astype(indices.dtype)), (n_nodes, n_nodes))
    return whole[nodes] + eye_array(n_nodes, dtype=bool, format="csr")[nodes]


def _profitable(reach: Any, earnings: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The rows of `reach` whose earnings, less the costs of all the columns that they mark, are greatest."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    # The network's nodes are the rows, the columns, the source and the sink.
    (n_rows, n_columns), sizes, source = reach.shape, np.diff(reach.indptr), sum(reach.shape)
    indptr = np.concatenate([[0], sizes, np.ones(n_columns, int), [n_rows, 0]]).cumsum(dtype=np.int32)
    heads = np.concatenate([n_rows + reach.indices, np.full(n_columns, source + 1), np.arange(n_rows)], dtype=np.int32)
    capacities = np.concatenate([(earnings + 1).repeat(sizes), costs, earnings], dtype=np.int32)
    network = csr_array((capacities, heads, indptr), (source + 2, source + 2))
    has_room = network - maximum_flow(network, source, source + 1).flow > 0
    reached = breadth_first_order(has_room, source, return_predecessors=False)
    return np.sort(reached[reached < n_rows])


def recombine(problem: Problem, cuts: list[np.ndarray]) -> np.ndarray:
    """A first guess whose smaller part is the best of the nodes that any of the `cuts` has there."""
    weights, small = problem.weights, int(problem.least.argmin())
    nodes = np.flatnonzero(np.any(np.equal(cuts, small), axis=0))
    reach, total = _reach(problem, nodes), weights.sum() + problem.n_free

    def touched(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(reach[chosen].indices, minlength=len(weights)) > 0

    def surplus(chosen: np.ndarray) -> float:
        size = weights[nodes[chosen]].sum()
        return size + problem.n_free - problem.least[small] * (total - weights[touched(chosen)].sum() + size)

    # The best set that is too small, and the best that is too large. Each price is the one at which the two tie.
    fewer, more = np.empty(0, np.int64), np.arange(len(nodes))
    for _ in range(N_PRICES):
        if not len(between := np.setdiff1d(more, fewer)):
            break
        costs, sizes = weights * (touched(more) & ~touched(fewer)), weights[nodes[between]]
        steps = min(PRICE_STEPS, max(1, 2**30 // max(1, int(costs.sum()))))
        earnings = (sizes * (steps * costs.sum() / sizes.sum())).astype(np.int64)
        unpaid = np.flatnonzero(costs)
        chosen = np.union1d(fewer, between[_profitable(reach[between][:, unpaid], earnings, steps * costs[unpaid])])
        fewer, more = (chosen, more) if surplus(chosen) < 0 else (fewer, chosen)
    chosen = min(fewer, more, key=lambda chosen: abs(surplus(chosen)))
    parts = np.where(touched(chosen), 2, 1 - small).astype(np.int32)
    parts[nodes[chosen]] = small
    return parts
