"""`split`, and its result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, DeviceOption
from ...metrics import MetricOption
from ...runtime import import_extra
from ...runtime.progress import Advance, ProgressOption, part, reporting
from ...runtime.threads import run_tasks
from ..arguments import checked_k
from ..graph import Graph, SimilarPairs
from . import starts
from .recombine import recombine
from .separator import Problem, separate
from .shares import TOLERANCE, checked_sizes, deal, most_kept, slack_of

SEARCH_SHARE = 0.5  # of the progress
FEW_DROPPED = 0.02  # below this share, recombining saves too few rows for its time
N_STARTS = 3  # in a round: one is grown, and the rest are from METIS
N_DEALS = 4  # of whole components, before any is cut
# Small graphs get more rounds of first guesses: as many as have this many edges in all.
ROUND_EDGES, MAX_ROUNDS = 1 << 18, 4


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The result of `split`. Each array holds row indices, ascending.

    Attributes
    ----------
    parts : tuple of arrays
        One for each of `sizes`.
    dropped : array
        The rows that are in no part.
    folds : list of (train, test)
        Each part as the test set, with the other parts as the training set. scikit-learn takes it as `cv=`.

    Examples
    --------
    >>> import gpusim
    >>> found = gpusim.split([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1]], threshold=0.5, sizes=(1, 1))
    >>> found
    <Split: parts of 1 and 1 rows, 1 dropped>
    >>> found.dropped
    array([1])
    """

    parts: tuple[Array, ...]
    dropped: Array

    @cached_property
    def folds(self) -> list[tuple[Array, Array]]:
        xp, parts = backend.namespace(self.dropped), self.parts
        with backend.place("auto", self.dropped).active():
            return [(xp.sort(xp.concatenate(parts[:at] + parts[at + 1 :])), test) for at, test in enumerate(parts)]

    def __repr__(self) -> str:
        *others, last = (f"{len(rows):,}" for rows in self.parts)
        return f"<Split: parts of {', '.join(others)} and {last} rows, {len(self.dropped):,} dropped>"


def split(
    X: Any,
    *,
    threshold: float,
    sizes: Any = (0.8, 0.2),
    metric: MetricOption | None = None,
    seed: int = 0,
    device: DeviceOption = None,
    progress: ProgressOption = False,
) -> Split:
    """Split the rows so that no pair in different parts reaches `threshold`, and drop as few as it can for that.

    It needs the `split` extra. Memory grows with the number of similar pairs.

    Parameters
    ----------
    X, threshold, metric
        As for `butina`, so `X` may be `Neighbors`.
    sizes : two or more numbers
        The parts' relative sizes, such as (80, 10, 10), or `[1] * 5` for five folds. Each part's share of the kept
        rows is within 0.02 of its size; if no such split is found, that is a ValueError.
    seed : int
        The same seed gives the same split, on any device and number of threads.

    Examples
    --------
    >>> import gpusim, numpy as np
    >>> chain = np.eye(11, 12) + np.eye(11, 12, 1)  # each row scores 1/3 with the next
    >>> gpusim.split(chain, threshold=0.3)
    <Split: parts of 8 and 2 rows, 1 dropped>
    """
    shares, random = checked_sizes(sizes), np.random.default_rng(checked_k(seed, "seed"))
    metis = import_extra("pymetis", "split", "split")
    with reporting(progress, "split") as advance:
        pairs = SimilarPairs(X, threshold, metric, "split", device, part(advance, SEARCH_SHARE))
        n_rows, weights = len(pairs.node_of_row), np.bincount(pairs.node_of_row)
        wanted = f"{len(shares)} parts within {TOLERANCE} of the shares {', '.join(f'{share:.3g}' for share in shares)}"
        if (most := most_kept(np.full(len(shares), n_rows), shares, n_rows)) is None:
            raise ValueError(f"X has {n_rows:,} rows, too few for {wanted}")
        graph = pairs.graph()
        advice = f"{'Lower' if pairs.metric.is_distance else 'Raise'} the threshold"
        if len(graph.indices) == len(weights) * (len(weights) - 1):
            raise ValueError(f"the rows cannot be split: every pair of them reaches {threshold}. {advice}")
        best, kept = None, np.zeros(len(shares), np.int64)
        for parts in _candidates(graph, weights, shares, random, metis, part(advance, 1 - SEARCH_SHARE)):
            counts = most_kept(_counts(parts, weights, len(shares)), shares, n_rows, int(kept.sum()) + 1)
            if counts is not None:
                best, kept = parts, counts
            if kept.sum() == most.sum():
                break
    if best is None:
        raise ValueError(
            f"found no {wanted}: at threshold {threshold}, the rows are too much alike. {advice}, or change sizes"
        )
    part_of_row = best[pairs.node_of_row]
    for at, count in enumerate(kept):  # where no cut gave the shares, rows are dropped for those too
        rows = np.flatnonzero(part_of_row == at)
        part_of_row[random.choice(rows, len(rows) - count, replace=False)] = len(shares)
    with pairs.placement.active():
        *found, dropped = (pairs.placement.deliver(np.flatnonzero(part_of_row == at)) for at in range(len(shares) + 1))
    return Split(tuple(found), dropped)


def _counts(parts: np.ndarray, weights: np.ndarray, n_parts: int) -> np.ndarray:
    return np.bincount(parts, weights, n_parts)[:n_parts].astype(np.int64)


def _candidates(
    graph: Graph, weights: np.ndarray, shares: np.ndarray, random: np.random.Generator, metis: Any, advance: Advance
) -> Iterator[np.ndarray]:
    """Splits with no edge across them, as each node's part. Their shares may be off."""
    groups = graph.components()
    group_weights, slack = np.bincount(groups, weights).astype(np.int64), slack_of(shares)
    if group_weights.max() <= (shares.max() + TOLERANCE) * weights.sum():
        for turn in range(N_DEALS):
            yield deal(group_weights, np.zeros(len(shares)), shares, random, evenly=turn == N_DEALS - 1)[groups]
    is_free = group_weights <= min(max(1, slack.min() * weights.sum()), group_weights.max() - 1)
    nodes, free_weights = np.flatnonzero(~is_free[groups]), group_weights[is_free]
    problem = Problem(_subgraph(graph, nodes), weights[nodes], int(free_weights.sum()), shares - slack, shares + slack)
    for cut in _cuts(problem, random, metis, advance):
        part_of_group = np.empty(len(group_weights), np.int64)
        part_of_group[is_free] = deal(free_weights, _counts(cut, problem.weights, len(shares)), shares, random)
        parts = part_of_group[groups]
        parts[nodes] = cut
        yield parts


def _cuts(problem: Problem, random: np.random.Generator, metis: Any, advance: Advance) -> Iterator[np.ndarray]:
    """Splits of the large components."""
    n_rounds = min(MAX_ROUNDS, 1 + ROUND_EDGES // (1 + len(problem.graph.indices)))
    advance, n_parts = part(advance, 1 / (N_STARTS + 1) / n_rounds), len(problem.least)

    def make(turn: int, random: np.random.Generator) -> None:
        cut = starts.by_metis(problem, random, metis) if turn else None
        cuts[turn] = starts.by_growing(problem, random, turn != 1) if cut is None else cut
        separate(problem, cuts[turn], random, advance)

    for _ in range(n_rounds):
        cuts = [np.empty(0)] * N_STARTS
        run_tasks(lambda task: make(*task), enumerate(random.spawn(N_STARTS)))
        yield from cuts
        if n_parts == 2 and min(problem.weights[cut == 2].sum() for cut in cuts) > FEW_DROPPED * problem.weights.sum():
            separate(problem, cut := recombine(problem, cuts), random, advance)
            yield cut


def _subgraph(graph: Graph, nodes: np.ndarray) -> Graph:
    """The graph of some whole components. Neighbours are sorted, since a search gives them in no fixed order."""
    from scipy.sparse import csr_array

    index = np.int32 if max(len(graph.indptr), len(graph.indices)) < 2**31 else np.int64
    arrays = np.ones(len(graph.indices), bool), graph.indices.astype(index, copy=False), graph.indptr.astype(index)
    matrix = csr_array(arrays, shape=(len(graph.indptr) - 1,) * 2)[nodes].tocsc()  # it is symmetric
    return Graph(np.append(matrix.indptr[nodes], matrix.nnz).astype(np.int64), matrix.indices)
