"""The scores of listed pairs of rows.

The sums are taken as if every value were ordinary. They then show which pairs hold NaN, or have squares beyond
float64's range, and only those get a second look.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...container import Container, frozen
from ...fingerprints import CountFingerprints, Fingerprints, bits
from ...metrics import Metric
from ...rows import Vectors, as_operands
from ...runtime import jit, pricing
from ...runtime.threads import run_blas_tasks, run_tasks, spans
from . import sums

# The values in a tile: NumPy's fits the cache once widened, and a kernel's repays the call.
ARRAY_TILE, KERNEL_TILE = 1 << 16, 1 << 20
MAX_PART = 1 << 19  # of a wide row, so that even one pair keeps several threads busy
# Squared norms within these bounds can be multiplied with each other.
LOW, HIGH = 1e-140, 1e140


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
        """Those that hold the rows taken."""
        taken = (
            self.taken
            if isinstance(self.taken, slice)
            else backend.move(self.taken, backend.namespace(self.rows.anchor))
        )
        return tuple(backend.move(array, xp) for array in self.rows._take(taken))

    def values(self, features: slice, xp: Namespace) -> Any:
        """The rows taken, dense unless they are stored sparse."""
        if not isinstance(self.rows, Vectors):
            return bits.unpack(self.arrays(xp)[0], self.rows.shape[1])[:, features]
        if self.rows.is_sparse:
            return self.rows.data[self.taken]
        block = self.rows.data[self.taken, features]
        return backend.move(block if block.dtype.isnative else block.astype(np.float64), xp)


def _value_sums(a: Any, b: Any, metric: Metric) -> sums.Sums | None:
    with np.errstate(all="ignore"):
        if not (backend.is_sparse(a) or backend.is_sparse(b)):
            return sums.dense(a, b, metric)
        from scipy.sparse import csr_array

        a, b = (
            tile if backend.is_sparse(tile) else csr_array(tile.astype(np.promote_types(tile.dtype, "f8")))
            for tile in (a, b)
        )
        return sums.sparse(a, b, metric)


def _tile_sums(x: Pairing, y: Pairing, features: slice, metric: Metric, xp: Namespace) -> sums.Sums | None:
    if isinstance(x.rows, CountFingerprints):
        return sums.counted(x.arrays(xp), y.arrays(xp), metric.scale_free)
    if isinstance(x.rows, Fingerprints) and isinstance(y.rows, Fingerprints):
        return sums.packed(x.arrays(xp)[0], y.arrays(xp)[0], x.rows.shape[1])
    return _value_sums(x.values(features, xp), y.values(features, xp), metric)


def _compiled_sums(x: Pairing, y: Pairing, features: slice, metric: Metric, xp: Namespace) -> Any:
    with jit.importing_kernels():
        from . import pair_kernels

    out = np.full((4, len(x)), float(x.rows.shape[1]))
    if isinstance(x.rows, CountFingerprints):
        pair_kernels.common_counts(_read_only(x), _read_only(y), metric.scale_free, out)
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
    """The values that one row brings to a tile."""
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
    if in_cache:
        run_blas_tasks(work, tasks)
    else:
        run_tasks(work, tasks, threads=None if xp is np else 1)
    with np.errstate(all="ignore"):
        return totals[0] if len(parts) == 1 else totals.sum(axis=0)


def _doubtful(norms: Array, rows: Container, metric: Metric) -> Array:
    """Which of these squared norms may come of NaN, overflow or underflow."""
    if not metric.bounded:
        return ~(norms < math.inf)
    can_underflow = isinstance(rows, Vectors) and rows.data.dtype.kind == "f" and rows.data.dtype.itemsize >= 8
    return ~(norms <= HIGH) | (norms < LOW) if can_underflow else ~(norms <= HIGH)


def _peaks(tile: Any, side: Pairing) -> Array:
    peaks = abs(tile).max(axis=1)
    peaks = peaks.toarray().ravel() if backend.is_sparse(peaks) else peaks
    if not (is_finite := peaks < math.inf).all():
        row = np.asarray(side.taken)[int(is_finite.argmin())]
        raise ValueError(
            f"{_name(side)} has NaN or infinity{f' in row {row}' * (len(side.rows) > 1)}; drop or fill such values"
        )
    return peaks


def _scaled(tile: Any, peaks: Array) -> Any:
    """The rows, each divided by the power of two that is just above its peak."""
    xp = backend.namespace(peaks)
    exponents = -xp.frexp(peaks)[1]
    with np.errstate(under="ignore"):
        if not backend.is_sparse(tile):
            return xp.ldexp(tile, exponents[:, None])
        return type(tile)(
            (np.ldexp(tile.data, exponents.repeat(np.diff(tile.indptr))), tile.indices, tile.indptr), tile.shape
        )


def _mend(totals: Array, x: Pairing, y: Pairing, metric: Metric, xp: Namespace) -> None:
    """Refuse NaN and infinity, and take again, scaled, the sums that left float64's range."""
    doubtful = backend.to_host(
        xp.flatnonzero(_doubtful(totals[1], x.rows, metric) | _doubtful(totals[2], y.rows, metric))
    )
    for span in spans(len(doubtful), KERNEL_TILE // max(_row_size(x.rows, y.rows), _row_size(y.rows, x.rows))):
        pairs = doubtful[span]
        left, right = x.part(pairs), y.part(pairs)
        a, b = (sums.wide(side.values(slice(None), xp)) for side in (left, right))
        a_peaks, b_peaks = _peaks(a, left), _peaks(b, right)
        if not metric.bounded:
            continue
        if not metric.scale_free:
            a_peaks = b_peaks = xp.maximum(a_peaks, b_peaks)
        found = _value_sums(a if metric.masked else _scaled(a, a_peaks), _scaled(b, b_peaks), metric)
        for which, values in enumerate((found or ())[:3]):  # n stays, since the overlap counts even the least values
            totals[which, pairs] = values


def _by_card_kernels(x: Pairing, y: Pairing, metric: Metric, xp: Namespace) -> Array | None:
    from ..cuda.pairs import Taken, pair_scores

    def on_card(side: Pairing) -> Taken:
        rows = side.rows.without_ids()
        if isinstance(side.taken, np.ndarray) and rows.device == "cuda":
            return Taken(rows, xp.asarray(side.taken, np.int64))
        return Taken(
            (rows if len(side) == len(rows) and isinstance(side.taken, slice) else rows[side.taken]).to("cuda")
        )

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
    if dtypes:
        _mend(totals, x, y, metric, xp)
    with np.errstate(all="ignore"):
        scores = metric(*totals)
    metric.require_finite(scores)
    return scores.clip(*metric.bounds)


def plain_score(a: np.ndarray, b: np.ndarray, metric: Metric) -> float | None:
    """A named metric's score for two ordinary 1-D NumPy arrays, in less time than the checks above take."""
    if not 0 < len(a) == len(b) or a.itemsize > 8 or b.itemsize > 8:
        return None
    if len(a) > ARRAY_TILE and (metric.masked or metric.bits_only or not a.dtype is b.dtype is sums.FLOAT64):
        return None  # only float64 goes to BLAS, and its threads, with no copy
    if (found := sums.dense(a, b, metric)) is None:
        return None
    xy, xx, yy = float(found[0]), float(found[1]), float(found[2])
    if not (LOW <= xx <= HIGH or (xx == 0 and not a.any())) or not (LOW <= yy <= HIGH or (yy == 0 and not b.any())):
        return None
    score = metric.formula(xy, xx, yy, float(found[3]))
    return score if -1 <= score <= 1 else math.copysign(1, score)
