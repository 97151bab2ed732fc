"""Many clusterings against each other.

The plain way makes a `Comparison` of each pair. For short clusterings that costs far more than the counting, so they
are stacked in one array, and a tile of many pairs is counted at once. Most scores need just one number, the pairs of
items or the entropy, of three partitions: the two sides and their intersection. Both ways agree to the last bit.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from .. import backend
from ..backend import Array
from ..data import frames
from ..runtime.limits import require_memory
from ..runtime.progress import Advance, ProgressOption, reporting
from ..runtime.threads import run_tasks, spans
from . import accelerated
from .comparison import SCORES, Comparison
from .contingency import tabulate
from .forms import Clustering, Inputs
from .labels import Codes, Label
from .scores import ENTROPY_SCORES, PAIR_SCORES, times_log
from .special import find_label, set_apart
from .table import margin_of, run_edges

# The score of (b, a), where it is not the score of (a, b).
MIRRORED = {"homogeneity": "completeness", "completeness": "homogeneity"}

MAX_ITEMS = 1 << 17  # longer clusterings are as quick pair by pair
MAX_STACKED, BYTES_PER_STACKED = 1 << 28, 16  # items, over all the clusterings
CACHED_TILE = 1 << 16  # items that the host counts at once, over all the pairs of a tile
MAX_TILE = 1 << 26  # the cells of so many items are numbered in 32 bits
MIN_TILE_PAIRS = 8
TILE_BYTES_PER_ITEM = 80  # its cells, and the arrays that count and read them
CELLS_PER_ITEM = 4  # past this, sorting the items is quicker than clearing and reading dense tables
SHORT_RANGE = 64
FORMULA_BLOCK = 1 << 14

# One number for each pair of clusterings, from their `_overlaps` and their number of items.
Measure = Callable[[Array, np.ndarray], np.ndarray]


def pairwise_agreement(
    clusterings: Iterable[Clustering] | Mapping[Any, Clustering],
    *,
    score: str = "fowlkes_mallows",
    noise: Label = None,
    ignore: Label = None,
    device: backend.DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """One score for every pair of m clusterings, each of which is encoded once.

    Parameters
    ----------
    clusterings : list, dict, data frame or array
        The clusterings, in any forms that `compare_clusterings` takes: the elements of a list, the values of
        a dict, the columns of a data frame, or the rows or images along an array's first axis.
    score : str
        The name of a score of `Comparison`.
    noise, ignore, device
        As in `compare_clusterings`. Each pair drops only the items that one of its own two sides ignores.
    progress : bool or callable
        True shows a bar; a function gets the fraction done.

    Returns
    -------
    array
        (m, m) float64, where the input lives. Entry [i, j] has clustering i as `a` and j as `b`. It is exactly
        symmetric, except for homogeneity and completeness, which are each other's transpose.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_agreement([[0, 0, 1, 1], list("bbaa"), [0, 0, 1, 2]], score="pair_jaccard")
    array([[1. , 1. , 0.5],
           [1. , 1. , 0.5],
           [0.5, 0.5, 1. ]])
    """
    if not isinstance(score, str) or score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}; not {score!r}")
    listed = _as_sequence(clusterings)
    m = len(listed)
    require_memory(32 * m * m, f"the agreement of {m:,} clusterings", "An array must have one in each row.")
    inputs = Inputs({f"clusterings[{i}]": listed[i] for i in range(m)}, device)
    with inputs.placement.active(), reporting(progress, "agreement") as advance:
        codes = inputs.codes()
        stacks = _can_stack(codes, score)
        codes = accelerated.refine_all(_narrowed if stacks and noise is ignore is None else Codes.compacted, codes)
        fill = _stacked_agreement if stacks else _pair_by_pair
        return inputs.placement.deliver(fill(codes, score, _special_codes(codes, noise, ignore), advance))


def _as_sequence(clusterings: Any) -> Sequence[Clustering]:
    if isinstance(clusterings, Mapping):
        return list(clusterings.values())
    if (columns := frames.columns(clusterings)) is not None:
        return columns
    if hasattr(clusterings, "shape"):
        array = backend.as_array(clusterings, "clusterings")
        if array.ndim < 2 and (array.ndim, array.dtype.kind) != (1, "O"):
            raise ValueError(f"clusterings has shape {array.shape}; pass one row of labels for each")
        return cast(Sequence[Clustering], array)
    if isinstance(clusterings, str) or not isinstance(clusterings, Iterable):
        raise TypeError(f"clusterings must be a list of clusterings, not {type(clusterings).__name__}")
    return list(clusterings)


def _special_codes(codes: list[Codes], noise: Label, ignore: Label) -> list[list[int | None]]:
    """The code of `noise` in each clustering, and that of `ignore`."""
    if noise is None and ignore is None:
        return [[None] * len(codes)] * 2
    margins = [margin_of(one, one.sizes)[0] for one in codes]
    return [find_label(margins, noise, "noise"), find_label(margins, ignore, "ignore")]


def _pair_by_pair(codes: list[Codes], score: str, special: list[list[int | None]], advance: Advance) -> np.ndarray:
    m = len(codes)
    result = np.empty((m, m))

    def fill(i: int) -> Iterator[float]:
        for j in range(i, m):
            noisy, ignored = ([positions[i], positions[j]] for positions in special)
            comparison = Comparison(set_apart(tabulate(codes[i], codes[j]), noisy, ignored))
            result[i, j] = getattr(comparison, score)
            result[j, i] = getattr(comparison, MIRRORED[score]) if score in MIRRORED else result[i, j]
            yield 2 / (m * (m + 1))

    # Short passes leave threads contending for the GIL.
    threads = accelerated.threads_for(backend.namespace(codes[0].values), len(codes[0].values) // 4) if codes else 1
    run_tasks(fill, range(m), advance, threads)
    return result


def _can_stack(codes: list[Codes], score: str) -> bool:
    if not codes or not (score in PAIR_SCORES or score in ENTROPY_SCORES):
        return False
    xp, m, n = backend.namespace(codes[0].values), len(codes), len(codes[0].values)
    return 0 < n <= MAX_ITEMS and m * n <= MAX_STACKED and backend.fits(xp, m * n * BYTES_PER_STACKED)


def _narrowed(codes: Codes) -> Codes:
    """The codes with a true range, compacted unless that is too short for unused values to matter."""
    codes = codes.measured()
    return codes if codes.width <= SHORT_RANGE else codes.compacted()


class Stack(NamedTuple):
    """Row j numbers its clusters from 1, below `widths[j]`. An item in none of them has 0."""

    values: Array  # (clusterings, items) int32
    widths: list[int]
    has_singletons: bool  # whether any value may be 0

    def part(self, rows: slice) -> "Stack":
        return Stack(self.values[rows], self.widths[rows], self.has_singletons)


def _stacked_agreement(codes: list[Codes], score: str, special: list[list[int | None]], advance: Advance) -> np.ndarray:
    """`_pair_by_pair`, for many pairs at a time."""
    xp, m, n = backend.namespace(codes[0].values), len(codes), len(codes[0].values)
    values = xp.empty((m, n), np.int32)
    for row, one in zip(values, codes, strict=True):
        row[:] = one.positions()
    noisy, ignored = special
    noisy = [one.width - 1 if one.listed else code for one, code in zip(codes, noisy, strict=True)]
    dropped = _matches(values, ignored) if set(ignored) != {None} else None
    outside = dropped if set(noisy) == {None} else _matches(values, noisy) | (False if dropped is None else dropped)
    values += 1
    stack = Stack(
        values if outside is None else values * ~outside, [one.width + 1 for one in codes], outside is not None
    )
    measure = _pairs_within if score in PAIR_SCORES else _entropies
    if dropped is None:
        n_items = np.broadcast_to(n, (m, m))
        joint = _measure_all(stack, stack, measure, n_items, advance)
        own = np.broadcast_to(joint.diagonal()[:, None], (m, m))
    else:
        kept = (~dropped).astype(np.float32)
        n_items = backend.to_host(backend.matmul(kept, kept)).astype(np.int64)
        joint = _measure_all(stack, stack, measure, n_items, lambda share: advance(share / 3))
        # One side's clusters among the items that the other keeps: their intersection with one cluster of those.
        keeps = Stack((~dropped).astype(np.int32), [2] * m, True)
        own = _measure_all(stack, keeps, measure, n_items, lambda share: advance(share * 2 / 3))
    result = np.empty((m, m))
    for rows in spans(m, FORMULA_BLOCK // m):
        parts = own[rows], own.T[rows], joint[rows]
        if score in PAIR_SCORES:
            exact = np.int64 if n**4 < 2**53 else object  # products of two counts must not round, even as floats
            p, q, both, items = (part.astype(np.int64).astype(exact) for part in (*parts, n_items[rows]))
            result[rows] = PAIR_SCORES[score](p, q, both, items * (items - 1) // 2)
        else:
            result[rows] = ENTROPY_SCORES[score](*parts)
    return result


def _matches(values: Array, wanted: list[int | None]) -> Array:
    return values == backend.namespace(values).asarray([[-1 if code is None else code] for code in wanted], np.int32)


def _measure_all(first: Stack, second: Stack, measure: Measure, n_items: np.ndarray, advance: Advance) -> np.ndarray:
    """[i, j] measures the intersection of clustering i of `first` with clustering j of `second`."""
    (m, n), xp, is_self = first.values.shape, backend.namespace(first.values), first is second
    if xp is np:
        pairs_per_tile = max(MIN_TILE_PAIRS, CACHED_TILE // n)
    else:
        pairs_per_tile = max(1, backend.n_that_fit(xp, min(m * m, MAX_TILE // n), n * TILE_BYTES_PER_ITEM))
    height = max(1, math.isqrt(pairs_per_tile) // 2)  # a low tile holds few pairs below the diagonal
    width, result = pairs_per_tile // height, np.zeros((m, m))
    n_pairs = sum((rows.stop - rows.start) * (m - rows.start * is_self) for rows in spans(m, height))

    def fill(rows: slice) -> Iterator[float]:
        for columns in spans(m, width, rows.start * is_self):
            counts, tile = _overlaps(first.part(rows), second.part(columns)), result[rows, columns]
            tile[:] = measure(counts.reshape(tile.size, -1), n_items[rows, columns].ravel()).reshape(tile.shape)
            yield tile.size / n_pairs

    run_tasks(fill, spans(m, height), advance, None if xp is np else 1)
    return np.maximum(result, result.T) if is_self else result


def _overlaps(first: Stack, second: Stack) -> Array:
    """[i, j] has the items that each cluster of `first[i]` shares with each of `second[j]`, among zeros."""
    xp, n_items = backend.namespace(first.values), first.values.shape[1]
    height, width = max(first.widths), max(second.widths)
    if height * width <= CELLS_PER_ITEM * n_items:
        tables = accelerated.count_stacked(first.values, second.values, height, width)
        if first.has_singletons or second.has_singletons:
            tables[:, :, :width] = tables[:, :, ::width] = 0
        return tables
    keys = xp.multiply(first.values[:, None], width, dtype=np.int32 if height * width < 2**31 else np.int64)
    keys = keys + second.values
    if first.has_singletons or second.has_singletons:
        keys *= (first.values[:, None] > 0) & (second.values > 0)
    keys.sort()
    edges, counts = run_edges(keys), xp.zeros(keys.size, np.int64)
    counts[edges[:-1]] = xp.diff(edges)
    counts = counts.reshape(keys.shape)
    counts[:, :, 0] *= keys[:, :, 0] > 0
    return counts


def _pairs_within(counts: Array, n_items: np.ndarray) -> np.ndarray:
    # CuPy's einsum would run a tiled matrix product for each row.
    squares = (counts * counts).sum(axis=1) if backend.on_device(counts) else np.einsum("ij,ij->i", counts, counts)
    return backend.to_host(squares - counts.sum(axis=1)) // 2


def _entropies(counts: Array, n_items: np.ndarray) -> np.ndarray:
    xp, limit = backend.namespace(counts), int(n_items.max()) + 1
    shared = xp.flatnonzero(counts > 1)
    keys = shared // counts.shape[1] * limit + counts.take(shared)
    keys, repeats = map(backend.to_host, xp.unique(keys, return_counts=True))
    owners, sizes = np.divmod(keys, limit)
    singletons, n_items = n_items - np.bincount(owners, sizes * repeats, len(n_items)), np.maximum(n_items, 1)
    terms = (repeats * times_log(sizes, n_items[owners])).tolist()
    rests = (singletons * times_log(np.ones_like(n_items), n_items)).tolist()
    runs = pairwise(np.searchsorted(owners, np.arange(len(n_items) + 1)).tolist())
    return np.abs([math.fsum([rest, *terms[a:b]]) for rest, (a, b) in zip(rests, runs, strict=True)]) / n_items
