"""Pictures, with the `plot` extra. Each function takes a Matplotlib Axes, or makes one, and returns it."""

from .clusterings import confusion_matrix, fowlkes_mallows_curve
from .similarities import similarity_heatmap, similarity_histogram, split_similarities

__all__ = [
    "confusion_matrix",
    "fowlkes_mallows_curve",
    "similarity_heatmap",
    "similarity_histogram",
    "split_similarities",
]
