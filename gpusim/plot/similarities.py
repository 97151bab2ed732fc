"""Pictures of similarities: the heatmap, the histogram, and how far apart the parts of a split are."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, DeviceOption
from ..clusterings import by_cluster
from ..data.container import Container
from ..metrics import MetricOption, resolve, resolve_similarity
from ..neighbors import Split, top_k
from ..rows import Rows, Vectors, as_numbers, as_operands, refuse_ready_matrix
from ..similarity import pairwise_similarity
from .canvas import MAX_NAMED_TICKS, Axes, add_colorbar, axes_or_new, literal, name_ticks

MAX_SAMPLE, MAX_PIXELS = 3072, 768
N_SPLIT_BINS = 50
MIN_OUTLINED_SHARE = 0.01  # the outline of a smaller cluster would hide it


def _sample(n: int) -> np.ndarray:
    """All of `range(n)`, or one from each of `MAX_SAMPLE` equal runs: at random, in case the rows repeat."""
    edges = np.linspace(0, n, min(n, MAX_SAMPLE) + 1).astype(np.int64)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _tree_order(similarities: np.ndarray) -> np.ndarray:
    """The leaves of the average-linkage tree, which puts like rows together."""
    if len(similarities) < 3:
        return np.arange(len(similarities))
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import squareform

    both_ways = squareform(similarities + similarities.T, checks=False)
    return leaves_list(linkage(both_ways.max() - both_ways, "average"))


def _block_means(matrix: np.ndarray) -> np.ndarray:
    for _ in range(2):
        edges = np.linspace(0, len(matrix), min(len(matrix), MAX_PIXELS) + 1).astype(np.int64)
        matrix = (np.add.reduceat(matrix, edges[:-1]) / np.diff(edges)[:, None]).T
    return matrix


class _Scores:
    """Any part of the similarity matrix, computed or looked up."""

    def __init__(self, X: Any, Y: Any | None, metric: MetricOption, device: backend.DeviceOption) -> None:
        self._metric, self._device, self._matrix = metric, device, None
        if metric == "precomputed":
            self._matrix = as_numbers(X, "X")
            self.shape, self.name = self._matrix.shape, "similarity"
            if Y is not None or isinstance(self._matrix, Container) or self.shape != self.shape[:1] * 2:
                raise ValueError('with metric="precomputed", X must be a square matrix, and Y left out')
            self.ids = [None, None]
        else:
            self._sides = as_operands(X, Y, resolve_similarity(metric, "similarity_heatmap"))[:2]
            if Y is None:
                refuse_ready_matrix(self._sides[0], "A heatmap", ', or similarities with metric="precomputed"')
            self.shape = tuple(map(len, self._sides))
            self.name = f"{resolve(metric).name.replace('_', ' ')} similarity"
            self.ids = [getattr(side, "ids", None) for side in self._sides]

    def between(self, rows: np.ndarray, columns: np.ndarray, sides: tuple[int, int] = (0, 1)) -> np.ndarray:
        if self._matrix is not None:
            part = self._matrix[np.ix_(rows, columns)]
            part = part.toarray() if backend.is_sparse(part) else backend.to_host(part)
            if not np.isfinite(part).all():
                raise ValueError("X has NaN or infinity; drop or fill such values")
            return part.astype(np.float32)
        x, y = _take(self._sides[sides[0]], rows), _take(self._sides[sides[1]], columns)
        return backend.to_host(pairwise_similarity(x, y, metric=self._metric, dtype="f4", device=self._device))


def _take(side: Rows, rows: np.ndarray) -> Any:
    return side[rows].data if isinstance(side, Vectors) else side[rows]


def _outline(ax: Axes, sizes: np.ndarray) -> None:
    from matplotlib.patches import Rectangle

    for start, size in zip(np.cumsum(sizes) - sizes - 0.5, sizes, strict=True):
        if size < max(2, MIN_OUTLINED_SHARE * sizes.sum()):
            break
        ax.add_patch(Rectangle((start, start), size, size, fill=False, edgecolor="white", linewidth=1))


def similarity_heatmap(
    X: Any,
    labels: Any | None = None,
    *,
    Y: Any | None = None,
    metric: MetricOption = "tanimoto",
    device: backend.DeviceOption = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the similarity matrix with each cluster's rows together, for any number of rows.

    Past 768 rows a pixel is the mean of a block of scores. Past 3,072, that many rows stand for the rest,
    spread evenly over the clusters, so the whole matrix is never made. Up to 80 rows are named by their ids.

    Parameters
    ----------
    X, Y, metric, device
        As for `pairwise_similarity`. With `metric="precomputed"`, `X` is a square matrix of similarities.
    labels : label vector, list of clusters or the result of `butina`, optional
        Clusters are drawn from the largest to the smallest, and outlined. Without labels, rows and columns
        are ordered by average linkage. `labels` and `Y` exclude each other.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import gpusim.plot, matplotlib.figure
    >>> ax = matplotlib.figure.Figure().add_subplot()
    >>> ax = gpusim.plot.similarity_heatmap([[1, 0], [0, 1], [1, 0]], ["a", "b", "a"], ax=ax)
    >>> ax.images[0].get_array().tolist()
    [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    if labels is not None and Y is not None:
        raise ValueError("labels order the rows of X against themselves; leave out labels or Y")
    scores = _Scores(X, Y, metric, device)
    n_rows, n_columns = scores.shape
    if not (n_rows and n_columns):
        raise ValueError("there are no rows to draw")
    rows, columns = _sample(n_rows), _sample(n_columns)
    if labels is not None:
        order, sizes = by_cluster(labels, n_rows, X)
        rows = columns = order[rows]
    else:
        rows = rows[_tree_order(scores.between(rows, rows, (0, 0)))]
        columns = rows if Y is None else columns[_tree_order(scores.between(columns, columns, (1, 1)))]
    matrix = scores.between(rows, columns)
    if Y is None and n_rows > len(rows):  # a sampled row stands for many, whose pairs are seldom a row with itself
        own = np.arange(len(rows))  # own ^ 1 is a neighbour in the same pixel
        matrix[own, own] += (matrix[own, own ^ 1] - matrix[own, own]) * (1 - len(rows) / n_rows)
    pixels = _block_means(matrix)

    ax = axes_or_new(ax)
    is_averaged = pixels.shape != scores.shape
    # Means lie close together, and on a scale of 0 to 1 would all have one colour.
    low, high = np.quantile(pixels, [0, 0.999]) if is_averaged else (min(0, pixels.min()), pixels.max())
    image = ax.imshow(
        pixels,
        cmap="viridis",
        vmin=low,
        vmax=high if high > low else low + 1,
        interpolation="nearest" if min(pixels.shape) <= MAX_NAMED_TICKS else None,
        extent=(-0.5, n_columns - 0.5, n_rows - 0.5, -0.5),
        aspect="equal" if Y is None else "auto",
    )
    add_colorbar(ax, image, "mean " * is_averaged + scores.name, "max" if high < pixels.max() else "neither")
    for axis, shown, ids in zip((ax.yaxis, ax.xaxis), (rows, columns), scores.ids, strict=True):
        if len(shown) <= MAX_NAMED_TICKS:
            name_ticks(axis, shown.tolist() if ids is None else [ids[row] for row in shown])
        else:
            axis.set_label_text("position, by " + ("similarity" if labels is None else "cluster"))
    title = f"{n_rows:,} rows" if Y is None else f"{n_rows:,} rows against {n_columns:,}"
    if labels is not None:
        _outline(ax, sizes)
        title += f" in {len(sizes):,} cluster{'s' * (len(sizes) > 1)}"
    ax.set_title(title + (f" (drawn from a sample of {MAX_SAMPLE:,})" if max(scores.shape) > MAX_SAMPLE else ""))
    return ax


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
    counts = backend.to_host(backend.as_array(counts, "counts"))
    edges = backend.to_host(backend.as_array(edges, "edges"))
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


def _nearest_in_training(rows: Rows, parts: list[np.ndarray], metric: MetricOption, device: DeviceOption) -> np.ndarray:
    """Each test row's best score. A part with most rows is the training set; if there is none, the parts are folds."""
    sides = [(np.concatenate(parts[:at] + parts[at + 1 :]), part) for at, part in enumerate(parts)]
    sides = [(part, others) for others, part in sides if len(part) > len(others)] or sides
    found = (top_k(rows[test], rows[train], k=1, metric=metric, device=device) for train, test in sides)
    return np.concatenate([backend.to_host(best.scores)[:, 0] for best in found])


def split_similarities(
    X: Any,
    split: Split,
    *,
    threshold: float | None = None,
    metric: MetricOption = "tanimoto",
    device: DeviceOption = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each test row's greatest similarity to the training rows, beside that of a random split of the same sizes.

    Parameters
    ----------
    X, split : rows, and the result of `gpusim.split` for them
        A part that holds most of the kept rows is the training set. If none does, each part is a test set in turn.
    threshold : float, optional
        Where to draw a line.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> import gpusim.plot, matplotlib.figure, numpy as np
    >>> chain = np.eye(11, 12) + np.eye(11, 12, 1)
    >>> found = gpusim.split(chain, threshold=0.3)
    >>> gpusim.plot.split_similarities(chain, found, ax=matplotlib.figure.Figure().add_subplot()).get_title()
    '2 test rows; 1 of 11 rows dropped'
    """
    if not isinstance(split, Split):
        raise TypeError(f"split must be the result of gpusim.split, not {type(split).__name__}")
    rows, parts = as_operands(X, None, resolved := resolve(metric)).x, list(map(backend.to_host, split.parts))
    ends = np.cumsum(list(map(len, parts)))
    if (n_rows := ends[-1] + len(split.dropped)) != len(rows):
        raise ValueError(f"X has {len(rows):,} rows, but the split is of {n_rows:,}")
    at_random = np.split(np.random.default_rng(0).permutation(n_rows), ends)[:-1]
    ours, random = (_nearest_in_training(rows, one, metric, device) for one in (parts, at_random))
    edges = np.histogram_bin_edges(np.concatenate([ours, random, [0, 1] if resolved.bounded else []]), N_SPLIT_BINS)
    edges = edges.round(12) if resolved.bounded else edges  # so that a score of 0.7 is on that edge
    ax = axes_or_new(ax)
    for scores, label, color in (random, "a random split", "tab:gray"), (ours, "this split", "tab:blue"):
        counts = np.histogram(scores, edges)[0]
        ax.stairs(counts, edges, fill=True, alpha=0.6, color=color, label=f"{label}: median {np.median(scores):.3g}")
    if threshold is not None:
        ax.axvline(threshold, color="black", linestyle="--", label=f"threshold {threshold:g}")
    ax.set(ylabel="test rows", title=f"{len(ours):,} test rows; {len(split.dropped):,} of {n_rows:,} rows dropped")
    name = "least {} distance" if resolved.is_distance else "greatest {} similarity"
    ax.set_xlabel(f"{name.format(literal(resolved.name))} to a training row", parse_math=False, usetex=False)
    ax.legend()
    return ax
