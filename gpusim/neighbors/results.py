"""What searches return, and how an engine's batches of hits become its compressed rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import index, itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import backend, old_pickles
from ..backend import Array, MaybeNone
from ..data.arrays import new_csr
from ..engines import Hits
from ..metrics import ROUNDING_ABOVE_1, Metric
from ..runtime import jit, pricing
from ..runtime.heaps import rank_rows
from ..runtime.threads import run_tasks, spans
from .details import Details

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_DENOMINATOR = 1 << 22  # fractions with smaller denominators have distinct float64 values
RANK_TASK_HITS = 1 << 17

Compressed = tuple[Array, Array, Array | MaybeNone]  # indptr, indices and scores


def as_distances(scores: np.ndarray) -> np.ndarray:
    """1 − score, where a score that is a rounded fraction gives the rounded fraction: 7/10 gives 0.3."""
    distances = 1 - scores
    for span in spans(len(scores), 1 << 14):
        # The fraction can only be the last convergent of the continued fraction whose denominator is small enough.
        part = scores[span]
        rest, before, latest, below = part - np.floor(part), np.zeros(len(part)), np.ones(len(part)), np.ones(len(part))
        with np.errstate(all="ignore"):  # an exact end gives infinity, and then NaN
            while (is_small := latest <= MAX_DENOMINATOR).any():
                np.fmax(below, latest * is_small, out=below)
                terms = np.floor(rest := 1 / rest)
                rest, before, latest = rest - terms, latest, terms * latest + before
            above = np.rint(part * below)
            np.copyto(distances[span], (below - above) / below, where=(above / below == part) & (abs(part) <= 1))
    return distances


def _graph_values(scores: np.ndarray, metric: Metric, distance: bool) -> np.ndarray:
    if metric.is_distance or not distance:
        return metric.reported(scores)
    if not metric.bounded:
        metric.as_distance().require_finite(np.where(scores > 1 + ROUNDING_ABOVE_1, np.inf, scores))
    return as_distances(np.minimum(scores, 1))


def _graph(
    indptr: Array,
    indices: Array,
    scores: Array,
    shape: tuple[int, int],
    metric: Metric,
    distance: bool,
    dtype: np.dtype,
) -> "csr_array":
    indptr, indices, scores = (backend.to_host(part).ravel() for part in (indptr, indices, scores))
    values = metric.narrowed(_graph_values(scores, metric, distance), dtype)
    return new_csr(values.copy() if values is scores else values, indices, indptr, shape)  # SciPy sorts it in place


class TopK(tuple[Array, Array]):
    """The pair `(indices, scores)` that `top_k` returns, which also knows its hits' ids and columns.

    Attributes
    ----------
    indices, scores : arrays, shape (number of queries, k)
    ids : list of lists, or None
        The library id of each hit, if the library has ids.

    Examples
    --------
    >>> import gpusim
    >>> library = gpusim.Fingerprints.from_dense([[0, 0, 1], [1, 1, 1]], ids=["a", "b"])
    >>> gpusim.top_k([[1, 1, 0]], library, k=2).ids
    [['b', 'a']]
    """

    _details: Details
    _n_library: int
    _metric: Metric
    _exact_scores: Array  # float64, so that a distance is rounded only once

    def __new__(
        cls, indices: Array, exact: Array, dtype: np.dtype, n_library: int, details: Any, metric: Metric | None = None
    ) -> "TopK":
        if metric is None:  # from an old pickle
            details, metric = Details(**old_pickles.details_fields(details)), Metric(old_pickles.unrecorded)
        scores = exact
        if dtype != exact.dtype or metric.is_distance:
            with backend.place("auto", exact).active():
                scores = metric.narrowed(metric.reported(exact), dtype)
        self = super().__new__(cls, (indices, scores))
        self._exact_scores, self._n_library, self._details, self._metric = exact, n_library, details, metric
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        details = self._details.only(self.indices)
        return TopK, (self.indices, self._exact_scores, self.scores.dtype, self._n_library, details, self._metric)

    indices = property(itemgetter(0))
    scores = property(itemgetter(1))

    @property
    def ids(self) -> list[Any] | None:
        names, (n_queries, k) = self._details.ids_at(self.indices), self.indices.shape
        return None if names is None else [names[query * k : (query + 1) * k] for query in range(n_queries)]

    def to_dict(self) -> dict[str, Any]:
        """The hits as a table, as from `Neighbors.to_dict`."""
        queries = np.arange(len(self.indices)).repeat(self.indices.shape[1])
        return self._details.table(queries, self.indices, {self._metric.score_name: self.scores})

    def to_scipy(self, *, distance: bool = False) -> "csr_array":
        """The hits as a (queries, library rows) graph, as from `Neighbors.to_scipy`."""
        n_queries, k = self.indices.shape
        indptr, shape = np.arange(n_queries + 1) * k, (n_queries, self._n_library)
        return _graph(indptr, self.indices, self._exact_scores, shape, self._metric, distance, self.scores.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Neighbors:
    """The hits of a search, in compressed rows.

    Query i's hits are `indices[indptr[i]:indptr[i + 1]]`, best first, with their `scores` alongside;
    `neighbors[i]` gives both.

    Attributes
    ----------
    indptr, indices, scores : arrays
    ids : list or None
        The library id of each hit, if the library has ids.
    shape : (number of queries, number of library rows)
    threshold : float
        Every hit scores at least this, or for "euclidean" is at most this far.
    k : int or None
        The most hits that a query keeps. With None, every pair that reaches the threshold is a hit.
    is_self : bool
        Whether a set was searched against itself, so that no row is its own hit.

    Examples
    --------
    >>> import gpusim
    >>> neighbors = gpusim.threshold_search([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5)
    >>> neighbors.indptr, neighbors.indices
    (array([0, 1, 2, 2]), array([1, 0]))
    >>> neighbors.to_scipy(distance=True).toarray().round(2)
    array([[0.  , 0.33, 0.  ],
           [0.33, 0.  , 0.  ],
           [0.  , 0.  , 0.  ]])
    """

    indptr: Array
    indices: Array
    exact_scores: Array  # float64, so that a higher threshold cuts as a new search would
    shape: tuple[int, int]
    threshold: float
    metric: Metric
    is_self: bool
    dtype: np.dtype
    details: Details
    k: int | None = None
    fp_type: str | None = None  # of a part of a library, so that merging can check it

    @property
    def ids(self) -> list[Any] | None:
        return self.details.ids_at(self.indices)

    @cached_property
    def scores(self) -> Array:
        with backend.place("auto", self.exact_scores).active():
            return self.metric.narrowed(self.metric.reported(self.exact_scores), self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"details": self.details.only(self.indices)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "id_of_index" in state:  # from an old pickle
            state["details"] = Details(**old_pickles.details_fields(state.pop("id_of_index")))
        vars(self).update(state)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, query: int) -> tuple[Array, Array]:
        query = range(len(self))[index(backend.as_scalar(query))]
        hits = slice(int(self.indptr[query]), int(self.indptr[query + 1]))
        return self.indices[hits], self.scores[hits]

    def __repr__(self) -> str:
        return f"<Neighbors: {len(self.indices):,} hits of {self.shape[0]:,} queries in {self.shape[1]:,} rows>"

    def to_scipy(self, *, distance: bool = False) -> "csr_array":
        """A `scipy.sparse.csr_array` of the similarities, or of the distances 1 − similarity.

        Every hit is stored, zeros too, best first. A "euclidean" graph always holds distances.
        scikit-learn takes the distances as `metric="precomputed"`.
        """
        return _graph(self.indptr, self.indices, self.exact_scores, self.shape, self.metric, distance, self.dtype)

    def to_dict(self) -> dict[str, Any]:
        """The hits as a table with one entry for each, which `pandas.DataFrame` and `polars.DataFrame` take.

        `query` and `hit` are ids, or indices where there are no ids. `similarity` or `distance` follows, and then the
        library's columns, of which a saved library reads only the hits' rows.

        Examples
        --------
        >>> import gpusim
        >>> library = gpusim.Vectors([[1, 0], [1, 1]], ids=["a", "b"]).with_columns({"price": [8, 5]})
        >>> gpusim.threshold_search([[1, 1]], library, threshold=0.5).to_dict()
        {'query': array([0, 0]), 'hit': ['b', 'a'], 'similarity': array([1. , 0.5]), 'price': array([5, 8])}
        """
        queries, indices, _ = self.hits()
        return self.details.table(queries, indices, {self.metric.score_name: self.scores})

    def hits(self) -> Hits:
        """The hits as scored pairs, on the host."""
        indptr, indices, scores = map(backend.to_host, (self.indptr, self.indices, self.exact_scores))
        return Hits(np.repeat(np.arange(len(self)), np.diff(indptr)), indices, scores)


@jit.Kernel
def _tally(rows: Array, sizes: Array) -> None:
    for row in rows:
        sizes[row] += 1


@jit.Kernel
def _scatter(rows: Array, columns: Array, values: Array, ends: Array, indices: Array, scores: Array | None) -> None:
    for hit in range(len(rows)):
        at = ends[rows[hit]]
        ends[rows[hit]] = at + 1
        indices[at] = columns[hit]
        if scores is not None:
            scores[at] = values[hit]


def _both_ways(hits: Hits, mirrored: bool) -> list[Hits]:
    return [hits, Hits(hits.columns, hits.rows, hits.scores)] if mirrored else [hits]


def _sorted_rows(batches: list[Hits], n_rows: int, mirrored: bool, scored: bool) -> Compressed:
    xp = backend.namespace(batches[0].rows)
    hits = Hits.concatenate([way for batch in batches for way in _both_ways(batch, mirrored)])
    if scored:
        rows, columns, scores = hits.ranked()
    else:
        order = xp.argsort(hits.rows)
        rows, columns, scores = hits.rows[order], hits.columns[order], None
    return rows.searchsorted(xp.arange(n_rows + 1)), columns.astype(np.int64, copy=False), scores


def compress(batches: list[Hits], n_rows: int, mirrored: bool = False, scored: bool = True) -> Compressed:
    """`(indptr, indices, scores)` from batches of hits, which it frees. If `mirrored`, each counts both ways.

    Unless `scored`, the batches' scores are ignored and a row's indices are in no order.
    """
    n_hits = (1 + mirrored) * sum(len(batch.rows) for batch in batches)
    if not batches:
        return np.zeros(n_rows + 1, np.int64), np.empty(0, np.int64), np.empty(0)
    by_sorting = partial(_sorted_rows, batches, n_rows, mirrored, scored)
    if backend.on_device(batches[0].rows) or n_hits < 500:
        return by_sorting()
    by_counting = partial(_counted_rows, batches, n_rows, n_hits, mirrored, scored)
    seconds = pricing.estimate(elements=4 * n_hits * n_hits.bit_length())  # a few sorts
    return pricing.fastest("hits", seconds, by_counting, by_sorting)


def _counted_rows(batches: list[Hits], n_rows: int, n_hits: int, mirrored: bool, scored: bool) -> Compressed:
    """`_sorted_rows` by a counting sort, in kernels."""
    indptr = np.zeros(n_rows + 2, np.int64)
    for batch in batches:
        for way in _both_ways(batch, mirrored):
            _tally(way.rows, indptr[2:])
    np.cumsum(indptr, out=indptr)
    indices = np.empty(n_hits, np.int64 if scored else batches[0].columns.dtype)
    scores = np.empty(n_hits) if scored else None
    while batches:
        for way in _both_ways(batches[-1], mirrored):
            _scatter(*way, indptr[1:], indices, scores)  # moves each row's start on to its end
        batches.pop()
    indptr = indptr[:-1]
    if scored:
        cuts = np.unique([0, *indptr.searchsorted(np.arange(0, n_hits, RANK_TASK_HITS)), n_rows])
        run_tasks(lambda cut: rank_rows.or_python(indptr[cut[0] : cut[1] + 1], indices, scores), pairwise(cuts))
    return indptr, indices, scores
