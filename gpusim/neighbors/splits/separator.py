"""The fewest nodes to drop so that no edge joins two parts (a vertex separator), by simulated annealing.

`parts` holds each node's part, or the number of parts if the node is dropped. A move puts a node in a part, and
drops its neighbours in the other parts, so every state is a split with no edge across it.
"""

from typing import NamedTuple

import numpy as np

from ...runtime import pricing
from ...runtime.jit import Kernel, helper
from ...runtime.progress import Advance
from ...runtime.threads import checkpoint
from ..graph import Graph

# How many more rows a typical move may drop, at each stage.
TEMPERATURES = np.linspace(0.5, 0.08, 24)
TRIES_PER_STAGE = 3  # for each dropped node and each pair of parts
MIN_TRIES, MAX_TRIES = 1 << 7, 1 << 21  # in a stage; the most bounds its memory and the wait for Ctrl-C
ANY_NODE_EVERY = 8
EDGES_PER_TRY = 16  # a stage ends early once its moves have visited this many


class Problem(NamedTuple):
    """The large components, and the bounds on each part's share of all kept rows."""

    graph: Graph
    weights: np.ndarray  # the rows that each node stands for
    n_free: int  # the rows of the small components, which can go to any part afterwards
    least: np.ndarray
    most: np.ndarray


class State(NamedTuple):
    parts: np.ndarray
    near: np.ndarray  # near[node, part] is the weight of the node's neighbours in that part
    counts: np.ndarray  # the weight of each part
    dropped: np.ndarray  # starts with the dropped nodes, in no order


@helper
def _move(problem: Problem, state: State, node: int, part: int) -> int:
    """Returns the number of edges visited."""
    (indptr, indices), weight, old = problem.graph, problem.weights[node], state.parts[node]
    state.parts[node] = part
    state.counts[old] -= weight
    state.counts[part] += weight
    for other in indices[indptr[node] : indptr[node + 1]]:
        state.near[other, old] -= weight
        state.near[other, part] += weight
    return indptr[node + 1] - indptr[node]


@helper
def _in_the_way(state: State, node: int, part: int) -> int:
    """The weight of the node's neighbours in the other parts."""
    weight = -state.near[node, part]
    for other in range(len(state.counts) - 1):
        weight += state.near[node, other]
    return weight


@helper
def _imbalance(problem: Problem, counts: np.ndarray) -> float:
    """About how many rows must be trimmed to bring the shares within their bounds, once the free rows are dealt."""
    kept = float(problem.n_free)
    for part in range(len(problem.least)):
        kept += counts[part]
    for_excess = for_lack = lack = 0.0
    for part in range(len(problem.least)):
        if counts[part] > problem.most[part] * kept:
            for_excess += (counts[part] - problem.most[part] * kept) / (1 - problem.most[part])
        missing = max(1.0, problem.least[part] * kept) - counts[part]
        if missing > 0:
            lack, for_lack = lack + missing, for_lack + missing / problem.least[part]
    return max(for_excess, for_lack * (1 - problem.n_free / lack) if lack > problem.n_free else 0.0)


@Kernel
def _count_neighbors(problem: Problem, state: State) -> None:
    (indptr, indices), weights = problem.graph, problem.weights
    for node in range(len(weights)):
        state.counts[state.parts[node]] += weights[node]
        for other in indices[indptr[node] : indptr[node + 1]]:
            state.near[node, state.parts[other]] += weights[other]


@Kernel
def _cover(problem: Problem, state: State, nodes: np.ndarray) -> None:
    """Drop each of these nodes in turn, if it still has a neighbour in another part."""
    for node in nodes:
        if _in_the_way(state, node, state.parts[node]):
            _move(problem, state, node, len(problem.least))


@Kernel
def _anneal(
    problem: Problem, state: State, draws: np.ndarray, allowances: np.ndarray, penalty: float, trial: np.ndarray
) -> None:
    """Try a move for each draw, and make it if it costs at most its allowance, in rows and in `penalty` × imbalance."""
    (indptr, indices), weights, n_parts = problem.graph, problem.weights, len(problem.least)
    parts, near, counts, dropped = state
    n_dropped, edges_left, imbalance = 0, EDGES_PER_TRY * len(draws), _imbalance(problem, counts)
    for node in range(len(parts)):
        if parts[node] == n_parts:
            dropped[n_dropped] = node
            n_dropped += 1
    for turn in range(len(draws)):
        if edges_left < 0:
            break
        # Moves of dropped nodes shift the borders. The few of other nodes can start a new piece of a part.
        is_dropped = n_dropped > 0 and turn % ANY_NODE_EVERY > 0
        place = draws[turn] * (n_dropped if is_dropped else len(parts))
        slot = int(place)
        node, part = dropped[slot] if is_dropped else slot, int((place - slot) * n_parts)
        if not is_dropped and (parts[node] == n_parts or parts[node] == part):
            continue
        spare = allowances[turn] + is_dropped * weights[node] - _in_the_way(state, node, part) + penalty * imbalance
        if spare < 0:
            continue
        for other in range(n_parts):
            trial[other] = counts[other] - near[node, other] - (parts[node] == other) * weights[node]
        trial[part] = counts[part] + weights[node]
        after = _imbalance(problem, trial)
        if spare < penalty * after:
            continue
        imbalance = after
        if is_dropped:
            n_dropped -= 1
            dropped[slot] = dropped[n_dropped]
        edges_left -= _move(problem, state, node, part)
        for other in indices[indptr[node] : indptr[node + 1]]:
            if parts[other] != part and parts[other] != n_parts:
                edges_left -= _move(problem, state, other, n_parts)
                dropped[n_dropped] = other
                n_dropped += 1


def separate(problem: Problem, parts: np.ndarray, random: np.random.Generator, advance: Advance) -> None:
    """Change a first guess, in place, into parts that no edge joins."""
    n_nodes, n_parts = len(parts), len(problem.least)
    near = np.zeros((n_nodes, n_parts + 1), np.int32)
    state = State(parts, near, np.zeros(n_parts + 1, np.int64), np.empty(n_nodes, np.int64))
    seconds = pricing.estimate(steps=4 * len(problem.graph.indices))
    _count_neighbors.if_worthwhile(seconds)(problem, state)
    across = np.where(parts < n_parts, near[:, :-1].sum(axis=1) - near[np.arange(n_nodes), parts], 0)
    worst_first = np.argsort(-across / problem.weights, kind="stable")[: np.count_nonzero(across)]
    _cover.if_worthwhile(seconds)(problem, state, worst_first)
    n_tries = min(MAX_TRIES, MIN_TRIES + TRIES_PER_STAGE * n_parts**2 * int(np.count_nonzero(parts == n_parts)))
    anneal = _anneal.if_worthwhile(pricing.estimate(steps=20 * n_parts * n_tries * len(TEMPERATURES)))
    # A mild penalty lets the moves mix. It starts at one row for each that a part lacks, and ends at the true cost.
    penalties = problem.least.min() ** (1 - np.linspace(0, 1, len(TEMPERATURES)) ** 2)
    for temperature, penalty in zip(TEMPERATURES, penalties, strict=True):
        allowances = temperature * random.standard_exponential(n_tries)
        anneal(problem, state, random.random(n_tries), allowances, penalty, np.empty(n_parts, np.int64))
        checkpoint()
        advance(1 / len(TEMPERATURES))
