"""The one-to-one matching of clusters that keeps the most items together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ... import backend
from ..inputs import Label
from ..tables.table import PRINTED_CLUSTERS, Table, short_label
from .assignment import heaviest_matching


@dataclass(frozen=True, eq=False, repr=False)
class Matching:
    """Pairs of clusters, each cluster in at most one, that share as many items as any such pairing can.

    Clusters that share nothing are not paired, and noise is never paired. The arrays are NumPy's, in the
    order of the table's rows. Iterating gives `(row label, column label, count)`.

    Attributes
    ----------
    rows, columns : ndarray
        The positions of the paired clusters in the table.
    row_labels, column_labels : ndarray
        Their labels.
    counts : ndarray
        The items that each pair shares.
    accuracy : float
        The share of the items that the best matching keeps together; 1 if there are none. Here, as in every
        score, an item that is noise or left out is a cluster of its own. Without such items it is
        `counts.sum()` over the number of items.

    Examples
    --------
    >>> import gpusim
    >>> matching = gpusim.compare_clusterings(["a", "a", "b", "b", "b"], [1, 1, 1, 0, 0]).matching
    >>> list(matching), matching.accuracy
    ([('a', 1, 2), ('b', 0, 2)], 0.8)
    """

    rows: np.ndarray
    columns: np.ndarray
    row_labels: np.ndarray
    column_labels: np.ndarray
    counts: np.ndarray
    accuracy: float

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[Label, Label, int]]:
        return zip(self.row_labels.tolist(), self.column_labels.tolist(), self.counts.tolist(), strict=True)

    def __repr__(self) -> str:
        lines = [f"Matching of {len(self):,} pairs of clusters, with {self.accuracy:.1%} of the items"]
        for at in range(min(len(self), PRINTED_CLUSTERS)):
            row, column = short_label(self.row_labels[at]), short_label(self.column_labels[at])
            lines.append(f"  {row} ↔ {column}: {self.counts[at]:,}")
        return "\n".join(lines + ["  …"] * (len(self) > PRINTED_CLUSTERS))


def _matched_with_singletons(table: Table, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> int:
    """The items that the best matching keeps together, if each one outside these cells is a singleton.

    An item that is a singleton on both sides always matches. A cluster that holds one of the other side's
    singletons can always have that, so a cell is worth only what it adds.
    """
    matched, gains = table.n_items - int(counts.sum()), counts
    for margin, places in zip(table.margins, (rows, columns), strict=True):
        singletons = backend.to_host(margin.sizes) - np.bincount(places, counts, len(margin.labels)).astype(np.int64)
        if margin.noise is not None:
            singletons[margin.noise] = 0
        matched += int(np.count_nonzero(singletons) - singletons.sum())
        gains = gains - (singletons > 0)[places]
    rows, columns, gains = rows[gains > 0], columns[gains > 0], gains[gains > 0]
    return matched + int(gains[heaviest_matching(rows, columns, gains, table.shape)].sum())


def best_matching(table: Table) -> Matching:
    """The matching of a table. It depends on the counts alone, not on how they are stored."""
    with table.active():
        rows, columns, counts = map(backend.to_host, table.clustered_cells())
    chosen = heaviest_matching(rows, columns, counts, table.shape)
    has_singletons = int(counts.sum()) < table.n_items
    matched = _matched_with_singletons(table, rows, columns, counts) if has_singletons else int(counts[chosen].sum())
    rows, columns, counts = rows[chosen], columns[chosen], counts[chosen]
    accuracy = matched / table.n_items if table.n_items else 1.0
    return Matching(rows, columns, table.row_labels[rows], table.column_labels[columns], counts, accuracy)
