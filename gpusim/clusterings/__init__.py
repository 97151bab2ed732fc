"""How alike are two clusterings: every score is a formula over one contingency table.

`inputs` turns each accepted form into integer codes, `tables` counts pairs of codes into a `Table`, and `scores`
reads it. Scores use only how often each size and count occurs, so they are the same to the last bit for a dense
or a sparse table, on either array module, built at once or summed from chunks.
"""

from .confusion import confmat, fowles_mallows_index, fowlkes_mallows_index, norm_confmat
from .dendrograms.curve import FowlkesMallowsCurve, fowlkes_mallows_curve
from .scores.agreement import pairwise_agreement
from .scores.comparison import SCORES, Comparison, compare_clusterings
from .scores.matching import Matching
from .scores.pairs import PairCounts
from .tables.contingency import contingency_table, sum_tables
from .tables.special import set_apart
from .tables.table import Table

__all__ = [
    "SCORES",
    "Comparison",
    "FowlkesMallowsCurve",
    "Matching",
    "PairCounts",
    "Table",
    "compare_clusterings",
    "confmat",
    "contingency_table",
    "fowles_mallows_index",
    "fowlkes_mallows_curve",
    "fowlkes_mallows_index",
    "norm_confmat",
    "pairwise_agreement",
    "set_apart",
    "sum_tables",
]
