"""The picture of a distribution of scores."""

import numpy as np

from .. import backend
from ..backend import Array
from .canvas import Axes, axes_or_new, literal


def similarity_histogram(
    counts: Array, edges: Array, *, name: str = "similarity", log: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw the result of `gpusim.similarity_histogram`.

    Parameters
    ----------
    counts, edges : arrays
    name : str
        What to call the scores.
    log : bool
        Count on a logarithmic scale, which shows the few similar pairs beside the many unrelated ones.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import gpusim.plot, matplotlib.figure
    >>> counts, edges = gpusim.similarity_histogram([[1, 1, 0, 0], [1, 1, 1, 1], [0, 0, 0, 1]], bins=2)
    >>> ax = gpusim.plot.similarity_histogram(counts, edges, ax=matplotlib.figure.Figure().add_subplot())
    >>> ax.get_title()
    '3 pairs'
    """
    counts, edges = (
        backend.to_host(backend.as_array(counts, "counts")),
        backend.to_host(backend.as_array(edges, "edges")),
    )
    if counts.ndim != 1 or edges.shape != (len(counts) + 1,) or not len(counts):
        raise ValueError(f"edges must be one longer than counts, but the shapes are {edges.shape} and {counts.shape}")
    ax = axes_or_new(ax)
    ax.stairs(counts, edges, fill=True)
    if log and np.any(counts > 0):
        ax.set(yscale="log", ylim=(0.5, 2 * counts.max()))  # a bin of one pair stays visible
    ax.set(xlim=(edges[0], edges[-1]), ylabel="pairs", title=f"{counts.sum():,} pairs")
    ax.set_xlabel(literal(name, 60), parse_math=False, usetex=False)
    ax.grid(axis="y", alpha=0.3)
    return ax
