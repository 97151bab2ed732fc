"""Scored pairs, and their order: best first, ties to the lower index."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array, namespace

Best = tuple[Array, Array]  # each row's ranked int64 indices and float64 scores


class Hits(NamedTuple):
    """Three arrays of one length: integer rows of x and of y, and float64 scores."""

    rows: Array
    columns: Array
    scores: Array

    @classmethod
    def concatenate(cls, parts: Sequence["Hits"]) -> "Hits":
        xp = namespace(parts[0].rows)
        return cls(*(xp.concatenate(field) for field in zip(*parts, strict=True)))

    @classmethod
    def of_rows(cls, indices: Array, scores: Array) -> "Hits":
        """The hits of two arrays that have a row for each query."""
        rows = namespace(indices).arange(indices.size) // indices.shape[1]
        return cls(rows, indices.ravel(), scores.ravel())

    def take(self, selection: Array | slice) -> "Hits":
        return Hits(*(field[selection] for field in self))

    def ranked(self) -> "Hits":
        """In order of row; within a row best first, ties to the lower column."""
        xp = namespace(self.rows)
        if not len(self.rows):
            return self
        # With the scores brought within [-1, 1], one sort by a single key orders all hits but those with equal keys.
        sizes = abs(self.scores)
        scale = xp.maximum(xp.where(sizes < np.inf, sizes, 0).max(), 1e-300)
        keys = 4.0 * self.rows - (self.scores / scale).clip(-1.5, 1.5)
        order = keys.argsort()
        keys = keys[order]
        repeated = xp.zeros(len(keys) + 1, bool)
        repeated[1:-1] = keys[1:] == keys[:-1]
        if len(tied := xp.flatnonzero(repeated[1:] | repeated[:-1])):
            rows, columns, scores = self.take(order[tied])
            # CuPy takes the keys as one array; float64 holds any index exactly.
            order[tied] = order[tied][xp.lexsort(xp.stack([columns, -scores, rows]))]
        return self.take(order)

    def places(self, first_row: int, n_rows: int) -> Array:
        """The place of each ranked hit within its row, from 0."""
        xp = namespace(self.rows)
        starts = self.rows.searchsorted(xp.arange(first_row, first_row + n_rows))
        return xp.arange(len(self.rows)) - starts[self.rows - first_row]

    def best(self, k: int, n_rows: int) -> "Hits":
        """Each row's best `k`, ranked."""
        hits = self.ranked()
        return hits.take(hits.places(0, n_rows) < k)


# Engines hand over hits in batches of bounded size, in any order, from any thread.
Emit = Callable[[Hits], None]


def merge_top_k(parts: Sequence[Best], k: int) -> Best:
    """The best `k` of several results for the same queries."""
    n_rows = len(parts[0][0])
    best = Hits.concatenate([Hits.of_rows(*part) for part in parts]).best(k, n_rows)
    return best.columns.reshape(n_rows, -1), best.scores.reshape(n_rows, -1)
