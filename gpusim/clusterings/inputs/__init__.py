"""Clusterings in any accepted form, as integer codes for one numbering of the items."""

from .forms import Clustering
from .groups import Groups, is_cluster
from .items import Inputs, by_cluster
from .labels import Codes, Label, encode

__all__ = ["Clustering", "Codes", "Groups", "Inputs", "Label", "by_cluster", "encode", "is_cluster"]
