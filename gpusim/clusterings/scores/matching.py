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
        `counts.sum()` over the number of items; 1 if there are none.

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


def best_matching(table: Table) -> Matching:
    """The matching of a table. It depends on the counts alone, not on how they are stored."""
    with table.active():
        rows, columns, counts = map(backend.to_host, table.clustered_cells())
    chosen = heaviest_matching(rows, columns, counts, table.shape)
    rows, columns, counts = rows[chosen], columns[chosen], counts[chosen]
    accuracy = int(counts.sum()) / table.n_items if table.n_items else 1.0
    return Matching(rows, columns, table.row_labels[rows], table.column_labels[columns], counts, accuracy)
