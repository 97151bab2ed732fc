"""Pictures of how two clusterings, or two dendrograms, agree."""

from typing import Any

import numpy as np

from .. import backend
from ..clusterings import Comparison, FowlkesMallowsCurve
from ..clusterings.table import moved
from .canvas import MAX_NAMED_TICKS, Axes, add_colorbar, axes_or_new, literal, name_ticks

MAX_COUNTED_CLUSTERS = 32  # beyond it, the counts do not fit their cells
LINEAR_RANGE = 100  # values that span more than this go on a logarithmic scale
NULL_DEVIATIONS = 2


def _shown(matched: np.ndarray, sizes: np.ndarray, labels: np.ndarray, limit: int) -> tuple[np.ndarray, list[str]]:
    """Each cluster's place along one side, and the places' names.

    The matched clusters come first and then the others by size. Those past `limit` share the last place.
    """
    by_size = np.argsort(-sizes, kind="stable")
    order = np.concatenate([matched, by_size[~np.isin(by_size, matched)]])
    n_named = len(order) if len(order) <= limit + 1 else limit
    places = np.full(len(order), n_named)
    places[order[:n_named]] = np.arange(n_named)
    names = list(map(str, labels[order[:n_named]].tolist()))
    return places, names + [f"{len(order) - n_named:,} others"] * (n_named < len(order))


def _count_text(count: int) -> str:
    return str(count) if count < 10**4 else f"{count / 1e3:.0f}k" if count < 10**6 else f"{count / 1e6:.1f}M"


def confusion_matrix(
    comparison: Comparison, *, names: tuple[str, str] = ("a", "b"), max_clusters: int = 24, ax: Axes | None = None
) -> Axes:
    """Draw the table of a `Comparison`, with matched clusters on the diagonal, the largest overlap first.

    Parameters
    ----------
    comparison : the result of `compare_clusterings`
    names : two strings
        What to call the clusterings of the rows and of the columns.
    max_clusters : int
        Further clusters are summed in a last row and column, so a sparse table is never made dense.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import gpusim.plot, matplotlib.figure
    >>> comparison = gpusim.compare_clusterings(list("xyyy"), [7, 7, 9, 9])
    >>> ax = gpusim.plot.confusion_matrix(comparison, ax=matplotlib.figure.Figure().add_subplot())
    >>> ax.images[0].get_array().filled(0).tolist()
    [[2, 1], [0, 1]]
    """
    if not isinstance(comparison, Comparison):
        raise TypeError(f"comparison must come from compare_clusterings(a, b), not be a {type(comparison).__name__}")
    if not 1 <= max_clusters <= MAX_NAMED_TICKS:
        raise ValueError(f"max_clusters must be from 1 to {MAX_NAMED_TICKS}, not {max_clusters}")
    table, matching = moved(comparison.table, np), comparison.matching
    if 0 in table.shape:
        raise ValueError("there are no clusters to draw")
    ax = axes_or_new(ax)
    from matplotlib.colors import LogNorm, Normalize
    from matplotlib.ticker import MaxNLocator

    largest = np.argsort(-matching.counts, kind="stable")[:max_clusters]
    matched_rows, matched_columns = matching.rows[largest], matching.columns[largest]
    row_places, row_names = _shown(matched_rows, table.row_sizes, table.row_labels, max_clusters)
    column_places, column_names = _shown(matched_columns, table.column_sizes, table.column_labels, max_clusters)
    rows, columns, counts = table.cells()
    shown = np.zeros((len(row_names), len(column_names)), np.int64)
    np.add.at(shown, (row_places[rows], column_places[columns]), counts)

    # The sums of many clusters would take the whole colour scale.
    top = max(1, counts.max(initial=0))
    norm = LogNorm(1, top) if top > LINEAR_RANGE else Normalize(0, top)
    image = ax.imshow(np.ma.masked_equal(shown, 0), cmap="Blues", norm=norm, aspect="auto")
    colorbar = add_colorbar(ax, image, "items", "max" if shown.max() > top else "neither")
    if top <= LINEAR_RANGE:
        colorbar.set_ticks(MaxNLocator(integer=True))
    if max(shown.shape) <= MAX_COUNTED_CLUSTERS:
        size, is_dark = min(11, 170 / shown.shape[1]), np.asarray(norm(shown.clip(1))) > 0.6
        for row, column in np.argwhere(shown):
            text, color = _count_text(shown[row, column]), "white" if is_dark[row, column] else "black"
            ax.text(column, row, text, ha="center", va="center", color=color, size=size)
    for axis, name, ticks in ((ax.yaxis, names[0], row_names), (ax.xaxis, names[1], column_names)):
        name_ticks(axis, ticks)
        axis.set_label_text(literal(name, 70), parse_math=False, usetex=False)
    ax.set_title(
        f"Fowlkes–Mallows {comparison.fowlkes_mallows:.3f}; "
        f"{matching.counts.sum():,} of {table.n_items:,} items are in matched clusters"
    )
    return ax


def fowlkes_mallows_curve(curve: Any, *, ax: Axes | None = None) -> Axes:
    """Draw B_k against k, over the band of two standard deviations about its mean by chance.

    `curve` is the result of `gpusim.fowlkes_mallows_curve`. Past 100 clusters, k is on a logarithmic scale.

    Examples
    --------
    >>> import gpusim.plot, matplotlib.figure
    >>> tree = [[0, 1, 0.1, 2], [2, 3, 0.2, 2], [4, 5, 0.9, 4]]
    >>> curve = gpusim.fowlkes_mallows_curve(tree, tree)
    >>> ax = gpusim.plot.fowlkes_mallows_curve(curve, ax=matplotlib.figure.Figure().add_subplot())
    >>> ax.lines[0].get_xydata().tolist()
    [[2.0, 1.0], [3.0, 1.0]]
    """
    if not isinstance(curve, FowlkesMallowsCurve):
        raise TypeError(f"curve must come from gpusim.fowlkes_mallows_curve, not be a {type(curve).__name__}")
    k, index, expected, variance = map(backend.to_host, (curve.k, curve.index, curve.expected, curve.variance))
    ax = axes_or_new(ax)
    from matplotlib.ticker import MaxNLocator

    spread, is_short = NULL_DEVIATIONS * np.sqrt(variance), len(k) <= LINEAR_RANGE
    ax.plot(k, index, marker="." if is_short else "", label="observed")
    ax.plot(k, expected, color="0.3", linestyle="--", linewidth=1, label="mean by chance")
    band = f"± {NULL_DEVIATIONS} standard deviations"
    ax.fill_between(k, expected - spread, expected + spread, color="0.85", linewidth=0, label=band)
    if is_short:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        ax.set_xscale("log")
    ax.set(xlabel="number of clusters, $k$", ylabel="Fowlkes–Mallows index, $B_k$", ylim=(-0.02, 1.02))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
