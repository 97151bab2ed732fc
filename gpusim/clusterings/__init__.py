"""How alike are two clusterings: every score is a formula over one contingency table.

Start with `contingency`: the table is a bincount of encoded label pairs.

- Input: `forms` tells label vectors, label images and lists of clusters apart. `labels` encodes labels as integers,
  and `groups` does that for lists of clusters.
- Counting: `contingency` counts pairs of codes into a `table`, and `accelerated` has faster ways to the same counts.
  `special` then sets the `noise` and `ignore` labels apart.
- Results: `comparison` reads the formulas of `scores`, a `matching` and matched `instances` from the table.
  `confusion` has Soprano's functions, `agreement` compares many clusterings, and `dendrograms` two trees.

Scores use only how often each size and count occurs, so they are the same to the last bit for a dense or a sparse
table, on NumPy or CuPy, built at once or summed from chunks.
"""

from .agreement import pairwise_agreement
from .comparison import SCORES, Comparison, compare_clusterings
from .confusion import confmat, fowles_mallows_index, fowlkes_mallows_index, norm_confmat
from .contingency import contingency_table
from .dendrograms import FowlkesMallowsCurve, fowlkes_mallows_curve
from .forms import Clustering, by_cluster, cluster_numbers
from .instances import Instances
from .labels import Label
from .matching import Matching
from .scores import PairCounts
from .table import Table, sum_tables

__all__ = [
    "SCORES",
    "Clustering",
    "Comparison",
    "FowlkesMallowsCurve",
    "Instances",
    "Label",
    "Matching",
    "PairCounts",
    "Table",
    "by_cluster",
    "cluster_numbers",
    "compare_clusterings",
    "confmat",
    "contingency_table",
    "fowles_mallows_index",
    "fowlkes_mallows_curve",
    "fowlkes_mallows_index",
    "norm_confmat",
    "pairwise_agreement",
    "sum_tables",
]
