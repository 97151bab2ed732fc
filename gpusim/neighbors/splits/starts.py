"""First guesses at a split of the large components. Each gives every node a part; `separator` then improves it."""

from typing import Any, NamedTuple

import numpy as np

from ...runtime import pricing
from ...runtime.jit import Kernel, helper
from ..graph import Graph
from .separator import Problem

EDGE_SCALE = 1000  # METIS takes whole weights
LIGHT_EDGE = 128  # sampling the edges below this leaves METIS at most about 16 for each node
FEWEST_NODES = 8  # in a part; METIS prints complaints if one comes out empty
NONE = -1
COST_STEPS = 16


def _aims(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The share that each part aims at, and the free rows that it may count on.

    A part that holds most rows aims at its largest allowed share, since a smaller cut drops fewer rows. It leaves the
    free rows, those of the small components, to the other parts.
    """
    is_main, total = problem.least > 0.5, problem.weights.sum() + problem.n_free
    shares = np.where(is_main, problem.most, (problem.least + problem.most) / 2)
    shares[~is_main] *= (1 - shares[is_main].sum()) / shares[~is_main].sum()
    free = np.where(is_main, np.maximum(0, shares * total - problem.weights.sum()), 0)
    free[~is_main] = (problem.n_free - free.sum()) * shares[~is_main] / shares[~is_main].sum()
    return shares, free


@Kernel
def _sample_edges(graph: Graph, costs: np.ndarray, keys: np.ndarray, sample: Graph, weights: np.ndarray) -> None:
    """Keep each edge that weighs LIGHT_EDGE or more. A lighter one becomes that heavy, or is left out, in proportion.

    An edge's draw comes from the random `keys` of its two ends, so that both agree.
    """
    n_kept = 0
    for node in range(len(costs)):
        for other in graph.indices[graph.indptr[node] : graph.indptr[node + 1]]:
            weight = costs[node] + costs[other]
            sample.indices[n_kept], weights[n_kept] = other, max(weight, LIGHT_EDGE)
            n_kept += (keys[node] * keys[other] >> 24) % LIGHT_EDGE < weight
        sample.indptr[node + 1] = n_kept


def by_metis(problem: Problem, random: np.random.Generator, metis: Any) -> np.ndarray | None:
    """METIS's partition, which finds where few edges join two groups of rows. None if the parts are too small."""
    (indptr, indices), weights, index = problem.graph, problem.weights, metis.zero_copy_dtype()
    shares, free = _aims(problem)
    targets = shares * (weights.sum() + problem.n_free) - free
    if targets.min() < FEWEST_NODES * weights.max():
        return None
    # METIS minimises the edges that it cuts, but a split's cost is in nodes, and dropping one cuts all its edges.
    costs = -(-EDGE_SCALE * weights // np.maximum(1, np.diff(indptr)))
    sample = Graph(np.zeros(len(indptr), index), np.empty(len(indices), index))
    edge_weights = np.empty(len(indices), index)
    keys = random.integers(1 << 31, size=len(costs))
    sample_edges = _sample_edges.if_worthwhile(pricing.estimate(steps=5 * len(indices)))
    sample_edges(problem.graph, costs, keys, sample, edge_weights)
    n_edges = sample.indptr[-1]
    found = metis.part_graph(
        len(shares),
        metis.CSRAdjacency(sample.indptr, sample.indices[:n_edges]),
        vweights=weights.astype(index),
        eweights=edge_weights[:n_edges],
        tpwgts=(targets / targets.sum()).tolist(),
        recursive=False,
        options=metis.Options(seed=int(random.integers(1, 2**31))),
    )
    return np.array(found.vertex_part, np.int32)


class Frontier(NamedTuple):
    """The nodes next to a growing part, in one doubly linked list for each cost."""

    first: np.ndarray  # of each cost; the rest are of each node
    before: np.ndarray
    after: np.ndarray
    costs: np.ndarray
    near: np.ndarray  # the weight of the neighbours that the part has not reached
    near_at_first: np.ndarray


@helper
def _cost(frontier: Frontier, node: int) -> int:
    return COST_STEPS * frontier.near[node] // max(1, frontier.near_at_first[node])


@helper
def _enter(frontier: Frontier, node: int) -> None:
    first, before, after, costs, _, _ = frontier
    costs[node] = _cost(frontier, node)
    before[node], after[node] = NONE, first[costs[node]]
    if after[node] != NONE:
        before[after[node]] = node
    first[costs[node]] = node


@helper
def _leave(frontier: Frontier, node: int) -> None:
    first, before, after, costs, _, _ = frontier
    if before[node] == NONE:
        first[costs[node]] = after[node]
    else:
        after[before[node]] = after[node]
    if after[node] != NONE:
        before[after[node]] = before[node]


@Kernel
def _grow(
    problem: Problem,
    seeds: np.ndarray,
    part: int,
    rest: int,
    aim: tuple[float, float, float],
    parts: np.ndarray,
    frontier: Frontier,
) -> None:
    """Move nodes from `rest`, which are the `seeds`, to `part`. Those left on the frontier are marked NONE.

    `aim` is the share of the two that the part must reach, and the free rows of each.
    """
    (indptr, indices), weights, (share, grown, left) = problem.graph, problem.weights, aim
    for node in seeds:
        left += weights[node]
        for other in indices[indptr[node] : indptr[node + 1]]:
            frontier.near[other] += weights[node]
            frontier.near_at_first[other] += weights[node]
    n_waiting, n_seeds = 0, 0
    while grown < share * (grown + left) and (n_waiting or n_seeds < len(seeds)):
        if n_waiting:
            cheapest = 0
            while frontier.first[cheapest] == NONE:
                cheapest += 1
            node = frontier.first[cheapest]
            _leave(frontier, node)
            parts[node], grown, n_waiting = part, grown + weights[node], n_waiting - 1
            reached = indices[indptr[node] : indptr[node + 1]]
        else:
            reached, n_seeds = seeds[n_seeds : n_seeds + 1], n_seeds + 1
        for node in reached:
            if parts[node] == rest:
                parts[node], left, n_waiting = NONE, left - weights[node], n_waiting + 1
                _enter(frontier, node)
                for other in indices[indptr[node] : indptr[node + 1]]:
                    frontier.near[other] -= weights[node]
                    if parts[other] == NONE and _cost(frontier, other) < frontier.costs[other]:
                        _leave(frontier, other)
                        _enter(frontier, other)


def by_growing(problem: Problem, random: np.random.Generator, largest_first: bool) -> np.ndarray:
    """Each part but the last grows from a random node, always by the node with the least share of neighbours beyond.

    The last is left with the graph's periphery. Where the graph has no sparse cut, that drops the fewest rows.
    """
    shares, free = _aims(problem)
    order = np.argsort(-shares if largest_first else shares, kind="stable").tolist()
    n_nodes, rest = len(problem.weights), order[-1]
    parts = np.full(n_nodes, rest, np.int32)
    grow = _grow.if_worthwhile(pricing.estimate(steps=10 * len(shares) * (n_nodes + len(problem.graph.indices))))
    for turn, part in enumerate(order[:-1]):
        seeds = random.permutation(np.flatnonzero(parts == rest)).astype(problem.graph.indices.dtype)
        aim = shares[part] / shares[order[turn:]].sum(), free[part], free[order[turn + 1 :]].sum()
        frontier = Frontier(np.full(COST_STEPS + 1, NONE), *np.zeros((5, n_nodes), np.int64))
        grow(problem, seeds, part, rest, aim, parts, frontier)
        parts[parts == NONE] = len(shares)
    return parts
