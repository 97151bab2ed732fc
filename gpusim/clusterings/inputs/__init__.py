"""Clusterings in any accepted form, as integer codes for one numbering of the items."""

from .forms import Clustering
from .groups import Groups, is_cluster
from .items import Inputs
from .labels import Codes, Label, encode

__all__ = ["Clustering", "Codes", "Groups", "Inputs", "Label", "encode", "is_cluster"]
