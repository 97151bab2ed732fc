"""Summaries of all pairs that need no matrix. Each is array code over an engine's tiles, on NumPy or CuPy."""

from .histogram import similarity_histogram
from .medoids import medoids
from .operator import similarity_operator
from .silhouette import silhouette

__all__ = ["medoids", "silhouette", "similarity_histogram", "similarity_operator"]
