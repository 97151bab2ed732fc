"""The scores of listed pairs of rows. Each row is read once, so the speed is that of memory.

The sums are taken without checking the values. They then show which pairs hold NaN, or have squares beyond
float64's range, and only those go to the plain product, which scales its rows.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import backend
from .backend import Array, Namespace
from .data.container import Arrays, Container, frozen
from .fingerprints import CountFingerprints, Fingerprints, bits
from .gemm import Gemm
from .metrics import Metric
from .rows import Vectors, as_operands
from .runtime import jit, pricing
from .runtime.threads import run_tasks, spans
from .tiles.job import FLOAT64, Job
from .tiles.sides import SAFE_NORMS

Sums = tuple[Any, Any, Any, Any]  # each a number, or an array with one for each row

BOOL = np.dtype(bool)
# Integers this long are first tried as bits, which are faster to count than to widen.
LONG = 1 << 15


def _counts(flags: Array) -> Any:
    if flags.size == flags.shape[-1]:  # NumPy counts a whole array far faster than along an axis
        return backend.namespace(flags).count_nonzero(flags)
    return flags.view(np.uint8).sum(axis=1, dtype=np.uint32)


def wide(values: Array) -> Array:
    return values if values.dtype is FLOAT64 or values.dtype.itemsize > 8 else backend.widened(values)


def _dense_sums(a: Array, b: Array, metric: Metric) -> Sums | None:
    """For two tiles, or two 1-D NumPy arrays. None if their values do not suit the metric."""
    count, dot = np.count_nonzero if a.ndim == 1 else _counts, backend.row_dots
    if metric.masked:
        b = b if type(b) is np.ndarray else wide(b)
        if (mask := bits.as_bits(a)) is None or b.min() < 0:
            return None
        with np.errstate(all="ignore"):
            # Of one row, taking the values is faster than clearing the others.
            inside = b[mask.view(bool)] if a.size == a.shape[-1] else b * mask
            xy, total = (values.sum(axis=-1, dtype=np.promote_types(b.dtype, FLOAT64)) for values in (inside, b))
        return xy, count(mask), total, count(inside > 0)
    all_bits = a.dtype is b.dtype is BOOL
    if not all_bits and (metric.bits_only or (a.size >= LONG and a.dtype.kind != "f" != b.dtype.kind)):
        if (a_bits := bits.as_bits(a)) is not None and (b_bits := bits.as_bits(b)) is not None:
            a, b, all_bits = a_bits, b_bits, True
        elif metric.bits_only:
            return None
    if all_bits:
        return count(a & b), count(a), count(b), a.shape[-1]
    if not a.dtype is b.dtype is FLOAT64:
        a, b = wide(a), wide(b)
    return dot(a, b), dot(a, a), dot(b, b), a.shape[-1]


def _packed_sums(a: Array, b: Array, n_bits: int) -> Sums:
    return bits.count(a & b), bits.count(a), bits.count(b), n_bits


def _sparse_sums(a: Any, b: Any, metric: Metric) -> Sums | None:
    """For canonical CSR matrices, which `as_operands` has checked for bits."""
    a, b = (matrix.astype(np.result_type(matrix.dtype, FLOAT64), copy=False) for matrix in (a, b))
    if not metric.masked:
        return a.multiply(b).sum(axis=1), a.multiply(a).sum(axis=1), b.multiply(b).sum(axis=1), a.shape[1]
    inside = a.multiply(b)
    return None if (b.data < 0).any() else (inside.sum(axis=1), a.sum(axis=1), b.sum(axis=1), np.diff(inside.indptr))


def _counted_sums(a: Arrays, b: Arrays, as_values: bool) -> Sums:
    """For the arrays of `CountFingerprints`: Σ min and the totals, or `as_values`, the dot products."""
    (a_starts, a_keys, a_values), (b_starts, b_keys, b_values) = a, b
    xp, n_rows = backend.namespace(a_keys), len(a_starts) - 1
    a_rows = a_starts.searchsorted(xp.arange(len(a_keys)), "right") - 1
    b_rows = b_starts.searchsorted(xp.arange(len(b_keys)), "right") - 1
    x, y = a_values.astype(FLOAT64), b_values.astype(FLOAT64)

    def totals(rows: Array, values: Array) -> Array:
        return xp.bincount(rows, values, n_rows) if len(rows) else xp.zeros(n_rows)

    shared = xp.zeros(len(x))
    if len(x) and len(y):
        # A binary search for all of a's keys at once, each in its own row of b. `at` ends on the last key not above.
        at, end = b_starts[a_rows] - 1, b_starts[a_rows + 1]
        first = at + 1
        for power in reversed(range(int((end - first).max()).bit_length())):
            ahead = xp.minimum(at + (1 << power), end - 1)
            at = xp.where(b_keys[ahead] <= a_keys, ahead, at)
        shared = y[at] * ((at >= first) & (b_keys[at] == a_keys))
    xy, xx, yy = (x * shared, x * x, y * y) if as_values else (xp.minimum(x, shared), x, y)
    return totals(a_rows, xy), totals(a_rows, xx), totals(b_rows, yy), 0


# The values in a tile: for NumPy, few enough to fit the cache as float64; for a kernel, enough to be worth a call.
ARRAY_TILE, KERNEL_TILE = 1 << 16, 1 << 20
MAX_PART = 1 << 19  # of a wide row, so that even one pair keeps several threads busy
LOW, HIGH = SAFE_NORMS[FLOAT64]


@dataclass(frozen=True)
class Pairing:
    """One side of some pairs: the rows, and which of them each pair takes."""

    rows: Container
    taken: slice | np.ndarray

    def __len__(self) -> int:
        return self.taken.stop - self.taken.start if isinstance(self.taken, slice) else len(self.taken)

    def part(self, pairs: slice | np.ndarray) -> "Pairing":
        taken = self.taken
        if isinstance(taken, np.ndarray):
            return Pairing(self.rows, taken[pairs])
        if isinstance(pairs, np.ndarray):
            return Pairing(self.rows, taken.start + pairs)
        return Pairing(self.rows, slice(taken.start + pairs.start, taken.start + pairs.stop))

    def arrays(self, xp: Namespace) -> tuple[Array, ...]:
        """The container's arrays, for the rows taken."""
        taken = self.taken
        if not isinstance(taken, slice):
            taken = backend.move(taken, backend.namespace(self.rows.anchor))
        return tuple(backend.move(array, xp) for array in self.rows._take(taken))

    def values(self, features: slice, xp: Namespace) -> Any:
        """The rows taken, dense unless they are stored sparse."""
        if not isinstance(self.rows, Vectors):
            return bits.unpack(self.arrays(xp)[0], self.rows.shape[1])[:, features]
        if self.rows.is_sparse:
            return self.rows.data[self.taken]
        block = self.rows.data[self.taken, features]
        return backend.move(block if block.dtype.isnative else block.astype(np.float64), xp)


def _as_csr(tile: Any) -> Any:
    from scipy.sparse import csr_array

    return tile if backend.is_sparse(tile) else csr_array(tile.astype(np.promote_types(tile.dtype, "f8")))


def _value_sums(a: Any, b: Any, metric: Metric) -> Sums | None:
    with np.errstate(all="ignore"):
        if not (backend.is_sparse(a) or backend.is_sparse(b)):
            return _dense_sums(a, b, metric)
        return _sparse_sums(_as_csr(a), _as_csr(b), metric)


def _tile_sums(x: Pairing, y: Pairing, features: slice, metric: Metric, xp: Namespace) -> Sums | None:
    if isinstance(x.rows, CountFingerprints):
        return _counted_sums(x.arrays(xp), y.arrays(xp), metric.on_values)
    if isinstance(x.rows, Fingerprints) and isinstance(y.rows, Fingerprints):
        return _packed_sums(x.arrays(xp)[0], y.arrays(xp)[0], x.rows.shape[1])
    return _value_sums(x.values(features, xp), y.values(features, xp), metric)


def _compiled_sums(x: Pairing, y: Pairing, features: slice, metric: Metric, xp: Namespace) -> Any:
    with jit.importing_kernels():
        from .accelerators.cpu import pairs as pair_kernels

    out = np.full((4, len(x)), float(x.rows.shape[1]))
    if isinstance(x.rows, CountFingerprints):
        pair_kernels.common_counts(_read_only(x), _read_only(y), metric.on_values, out)
    elif isinstance(x.rows, Fingerprints) and isinstance(y.rows, Fingerprints):
        pair_kernels.common_bits(*_read_only(x), *_read_only(y), out)
    else:
        a, b = x.values(features, xp), y.values(features, xp)
        if metric.masked:
            return out if pair_kernels.masked(a, b, out) else None
        if metric.bits_only and ((a := bits.as_bits(a)) is None or (b := bits.as_bits(b)) is None):
            return None
        pair_kernels.dots(a, b, out)
    return out


def _read_only(side: Pairing) -> tuple[Array, ...]:
    return tuple(frozen(array.view()) for array in side.arrays(np))


def _name(side: Pairing) -> str:
    return getattr(side.rows, "name", "")


def _refuse(x: Pairing, y: Pairing, features: slice, metric: Metric, xp: Namespace) -> None:
    as_operands(x.values(features, xp), y.values(features, xp), metric, (_name(x), _name(y)))
    raise ValueError(f"{_name(y)} has negative values; {metric.name} needs values of at least 0")


def _row_size(rows: Container, other: Container) -> int:
    """How many values of a tile one row takes."""
    if isinstance(rows, CountFingerprints) or (rows.is_sparse and other.is_sparse):
        return 1 + rows.nbytes // (12 * len(rows))
    return bits.n_words(rows.shape[1]) if rows.kind() is other.kind() is Fingerprints else rows.shape[1]


def _all_sums(x: Pairing, y: Pairing, metric: Metric, xp: Namespace, compiled: bool) -> Array:
    """An array of xy, xx, yy and n for each pair. Wide dense rows are summed in parts, which threads share."""
    width, row_size = x.rows.shape[1], max(_row_size(x.rows, y.rows), _row_size(y.rows, x.rows))
    is_dense = all(isinstance(side.rows, Vectors) and not side.rows.is_sparse for side in (x, y))
    in_cache = xp is np and not (compiled or x.rows.is_sparse or y.rows.is_sparse)
    size = ARRAY_TILE if in_cache else KERNEL_TILE if xp is np else bits.device_chunk(xp, len(x) * row_size)
    size *= 4 if in_cache and metric.masked else 1  # those are not widened
    parts = spans(width, min(size, MAX_PART) if xp is np else size) if is_dense else [slice(0, width)]
    totals = xp.empty((len(parts), 4, len(x)))

    def work(tiles: list[tuple[slice, int]]) -> None:
        for pairs, at in tiles:
            tile = x.part(pairs), y.part(pairs), parts[at], metric, xp
            if (found := (_compiled_sums if compiled else _tile_sums)(*tile)) is None:
                return _refuse(*tile)
            with np.errstate(all="ignore"):  # a long double may be out of range
                for which, values in enumerate(found):
                    totals[at, which, pairs] = values
        return None

    tiles = [(pairs, at) for pairs in spans(len(x), size // row_size) for at in range(len(parts))]
    tasks = [tiles[span] for span in spans(len(tiles), KERNEL_TILE // size)]
    run_tasks(work, tasks, threads=None if xp is np else 1, calls_blas=in_cache)
    with np.errstate(all="ignore"):
        return totals[0] if len(parts) == 1 else totals.sum(axis=0)


def _doubtful(norms: Array, rows: Container, metric: Metric) -> Array:
    """Which of these squared norms may result from NaN, overflow or underflow."""
    if not metric.bounded:
        return ~(norms < math.inf)
    can_underflow = isinstance(rows, Vectors) and rows.data.dtype.kind == "f" and rows.data.dtype.itemsize >= 8
    return ~(norms <= HIGH) | (norms < LOW) if can_underflow else ~(norms <= HIGH)


def _finite_rows(side: Pairing, xp: Namespace) -> Vectors:
    values = side.values(slice(None), xp)
    peaks = abs(values).max(axis=1)
    if not (is_finite := (peaks.toarray().ravel() if backend.is_sparse(peaks) else peaks) < math.inf).all():
        row = np.asarray(side.taken)[int(is_finite.argmin())]
        raise ValueError(
            f"{_name(side)} has NaN or infinity{f' in row {row}' * (len(side.rows) > 1)}; drop or fill such values"
        )
    return Vectors.borrowed(values, _name(side))


def _rescore_doubtful(scores: Array, totals: Array, x: Pairing, y: Pairing, metric: Metric) -> None:
    """Refuse NaN and infinity, and score again the pairs whose sums may have left float64's range."""
    xp = backend.namespace(scores)
    doubtful = xp.flatnonzero(_doubtful(totals[1], x.rows, metric) | _doubtful(totals[2], y.rows, metric))
    for span in spans(len(doubtful), KERNEL_TILE // max(_row_size(x.rows, y.rows), _row_size(y.rows, x.rows))):
        a, b = (_finite_rows(side.part(backend.to_host(doubtful[span])), xp) for side in (x, y))
        if metric.bounded:  # nothing is known of how scaling changes a user's formula
            product, each = Gemm().tiles(Job(a, b, False, metric, xp), FLOAT64), xp.arange(len(a))
            scores[doubtful[span]] = product.pair_scores(each, each)


def _by_card_kernels(x: Pairing, y: Pairing, metric: Metric, xp: Namespace) -> Array | None:
    from .accelerators.cuda.pairs import Taken, pair_scores

    def on_card(side: Pairing) -> Taken:
        rows = side.rows.without_ids()
        if isinstance(side.taken, np.ndarray) and rows.device == "cuda":
            return Taken(rows, xp.asarray(side.taken, np.int64))
        is_whole = len(side) == len(rows) and isinstance(side.taken, slice)
        return Taken((rows if is_whole else rows[side.taken]).to("cuda"))

    copied = sum(len(side) * side.rows.nbytes // len(side.rows) for side in (x, y) if side.rows.device == "cpu")
    return pair_scores(on_card(x), on_card(y), metric) if backend.fits(xp, copied + 64 * len(x)) else None


def paired_scores(x: Pairing, y: Pairing, metric: Metric, xp: Namespace) -> Array:
    """The float64 score of each of one or more pairs."""
    if not x.rows.shape[1]:
        return xp.zeros(len(x))
    if xp is not np and (scores := _by_card_kernels(x, y, metric, xp)) is not None:
        return scores
    plain, compiled = (partial(_all_sums, x, y, metric, xp, choice) for choice in (False, True))
    dtypes = [side.rows.data.dtype for side in (x, y) if isinstance(side.rows, Vectors)]
    if xp is np and not (x.rows.is_sparse or y.rows.is_sparse) and all(dtype.itemsize <= 8 for dtype in dtypes):
        seconds = pricing.estimate(elements=len(x) * _row_size(x.rows, y.rows))
        totals = pricing.fastest(("pairs", x.rows.kind().__name__, *map(str, dtypes)), seconds, compiled, plain)
    else:
        totals = plain()
    with np.errstate(all="ignore"):
        scores = metric(*totals)
    if dtypes:
        _rescore_doubtful(scores, totals, x, y, metric)
    metric.require_finite(scores)
    return scores.clip(*metric.bounds)


def plain_score(a: np.ndarray, b: np.ndarray, metric: Metric) -> float | None:
    """A named metric's score for two ordinary 1-D NumPy arrays, in less time than the checks above take."""
    if not 0 < len(a) == len(b) or a.itemsize > 8 or b.itemsize > 8:
        return None
    if len(a) > ARRAY_TILE and (metric.masked or metric.bits_only or not a.dtype is b.dtype is FLOAT64):
        return None  # only float64 goes to BLAS, and its threads, with no copy
    if (found := _dense_sums(a, b, metric)) is None:
        return None
    xy, xx, yy = float(found[0]), float(found[1]), float(found[2])
    if not (LOW <= xx <= HIGH or (xx == 0 and not a.any())) or not (LOW <= yy <= HIGH or (yy == 0 and not b.any())):
        return None
    score = metric.formula(xy, xx, yy, float(found[3]))
    return score if -1 <= score <= 1 else math.copysign(1, score)
