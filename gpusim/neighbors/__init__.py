"""Neighbours, clusters and diverse subsets, without the n × n matrix."""

from .butina import ButinaClusters, butina
from .components import components
from .pickers import leader, maxmin
from .results import Neighbors, TopK
from .search import threshold_search, top_k
from .splits import Split, split

__all__ = [
    "ButinaClusters",
    "Neighbors",
    "Split",
    "TopK",
    "butina",
    "components",
    "leader",
    "maxmin",
    "split",
    "threshold_search",
    "top_k",
]
