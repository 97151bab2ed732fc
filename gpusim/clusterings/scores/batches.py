"""The agreement of many short clusterings, where a table for each pair would cost far more than its counting.

Each score here needs one number, pairs or entropy, of three partitions: the two sides and their intersection.
Those numbers, and so the scores, equal `Comparison`'s to the last bit.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.progress import Advance
from ...runtime.threads import run_tasks, spans
from ..inputs import Codes
from ..tables.stacks import Stack, overlaps
from . import information, pairs

MAX_ITEMS = 1 << 17  # longer clusterings repay a table each
MAX_STACKED = 1 << 28  # items in all, of about 10 bytes each
HOST_TILE, DEVICE_TILE = 1 << 16, 1 << 23  # items counted at once, over all the pairs of a tile
MIN_TILE_WIDTH = 8
FORMULA_BLOCK = 1 << 14

# One number for each pair of clusterings, from their `overlaps` and their number of items.
Measure = Callable[[Array, np.ndarray], np.ndarray]


def suits(codes: list[Codes], score: str) -> bool:
    """Whether `agreement` can do this job."""
    n_items = len(codes[0].values) if codes else 0
    has_formula = score in pairs.FORMULAS or score in information.FORMULAS
    return has_formula and 0 < n_items <= min(MAX_ITEMS, MAX_STACKED // max(1, len(codes)))


def _pairs_within(counts: Array, n_items: np.ndarray) -> np.ndarray:
    squares = backend.namespace(counts).einsum("ij,ij->i", counts, counts)
    return backend.to_host(squares - counts.sum(axis=1)) // 2


def _entropies(counts: Array, n_items: np.ndarray) -> np.ndarray:
    xp, limit = backend.namespace(counts), int(n_items.max()) + 1
    shared = xp.flatnonzero(counts > 1)
    keys = shared // counts.shape[1] * limit + counts.take(shared)
    keys, repeats = map(backend.to_host, xp.unique(keys, return_counts=True))
    owners, sizes = np.divmod(keys, limit)
    singletons, n_items = n_items - np.bincount(owners, sizes * repeats, len(n_items)), np.maximum(n_items, 1)
    terms = (repeats * information.times_log(sizes, n_items[owners])).tolist()
    rests = (singletons * information.times_log(np.ones_like(n_items), n_items)).tolist()
    runs = pairwise(np.searchsorted(owners, np.arange(len(n_items) + 1)).tolist())
    return np.abs([math.fsum([rest, *terms[a:b]]) for rest, (a, b) in zip(rests, runs, strict=True)]) / n_items


def _measure_all(first: Stack, second: Stack, measure: Measure, n_items: np.ndarray, advance: Advance) -> np.ndarray:
    """[i, j] measures the intersection of clustering i of `first` with clustering j of `second`."""
    (m, n), on_device, is_self = first.values.shape, backend.on_device(first.values), first is second
    pairs_per_tile = (DEVICE_TILE if on_device else HOST_TILE) // n
    height = max(1, math.isqrt(pairs_per_tile) // 2)  # low tiles stray little below the diagonal
    width, result = max(MIN_TILE_WIDTH, pairs_per_tile // height), np.zeros((m, m))
    n_pairs = sum((rows.stop - rows.start) * (m - rows.start * is_self) for rows in spans(m, height))

    def fill(rows: slice) -> Iterator[float]:
        for columns in spans(m, width, rows.start * is_self):
            counts, tile = overlaps(first.part(rows), second.part(columns)), result[rows, columns]
            tile[:] = measure(counts.reshape(tile.size, -1), n_items[rows, columns].ravel()).reshape(tile.shape)
            yield tile.size / n_pairs

    run_tasks(fill, spans(m, height), advance, 1 if on_device else None)
    return np.maximum(result, result.T) if is_self else result


def _matches(values: Array, wanted: list[int | None]) -> Array:
    return values == backend.namespace(values).asarray([[-1 if code is None else code] for code in wanted], np.int32)


def agreement(codes: list[Codes], score: str, special: list[list[int | None]], advance: Advance) -> np.ndarray:
    """The score of each pair of clusterings, given their true ranges and the codes of noise and of ignored items."""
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
    measure = _pairs_within if score in pairs.FORMULAS else _entropies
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
        if score in pairs.FORMULAS:
            exact = np.int64 if n**4 < 2**53 else object  # products of two counts must not round, even as floats
            p, q, both, items = (part.astype(np.int64).astype(exact) for part in (*parts, n_items[rows]))
            result[rows] = pairs.FORMULAS[score](p, q, both, items * (items - 1) // 2)
        else:
            result[rows] = information.FORMULAS[score](*parts)
    return result
