"""Sums and scores of listed pairs of rows on a card, in one pass over the rows.

They serve `paired_similarity`, the norms of rows, and the exact scores of a search's candidates. Each function gives
None if a kernel is unusable or some row is unusual, such as one with NaN. The array code then takes over.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ... import backend
from ...backend import Array, Namespace
from ...data.container import Container
from ...fingerprints import CountFingerprints, Fingerprints
from ...metrics import Metric, NamedMetric, Value
from ...rows import Rows, Vectors
from ...tiles.job import FLOAT64
from ...tiles.sides import FEATURE_CHUNK, SAFE_NORMS, row_sums
from .launch import CudaKernel, Strided, formula_struct, same
from .sides import card_dtype

SUM_COUNTS = CudaKernel("sum_counts")


def _norm(xy: Value, xx: Value, yy: Value, n: Value) -> Value:
    return xx


SQUARED_NORM = NamedMetric("squared norm", _norm)
SQUARED_NORM.bounds = (0.0, math.inf)


class Taken(NamedTuple):
    """One side of some pairs: rows on the card, and the one that each pair takes, or None for each in turn."""

    rows: Container
    indices: Array | None = None

    def __len__(self) -> int:
        return len(self.rows if self.indices is None else self.indices)


def row_type(rows: Container) -> np.dtype | str:
    """The T of kernels/rows.cuh."""
    return "Word" if isinstance(rows, Fingerprints) else card_dtype(rows.anchor.dtype)


def rows_struct(rows: Container) -> dict[str, Any]:
    """The `Rows` of kernels/rows.cuh."""
    (values,) = rows.arrays
    pitch, step = (stride // values.itemsize for stride in values.strides)
    return {"values": Strided(values), "pitch": pitch, "step": step}


def count_struct(rows: CountFingerprints) -> dict[str, Any]:
    """The `CountRows` of kernels/counts.cuh."""
    return {"indptr": rows.indptr, "keys": rows.keys, "values": rows.values}


def stored_as(values: np.ndarray, rows: Container) -> Rows:
    """Small, non-negative test values in the container and dtype of `rows`, to check the kernel that reads those."""
    if isinstance(rows, Fingerprints | CountFingerprints):
        return rows.kind().from_dense(values >= 1 if isinstance(rows, Fingerprints) else values.astype(int))
    dtype = card_dtype(rows.anchor.dtype)
    return Vectors.borrowed((values >= 1 if dtype.kind == "b" else values).astype(dtype), "X")


def _terms(x: Container, y: Container, metric: Metric) -> str:
    """Which function of kernels/sum_pairs.cu gives the metric's sums."""
    if isinstance(x, Fingerprints) and isinstance(y, Fingerprints):
        return "packed"
    if metric.is_distance:
        return "differences"
    return "masked" if metric.masked else "dots_of_bits" if metric.bits_only else "dots"


def sum_kernel(x: Container, y: Container, metric: Metric) -> CudaKernel:
    if isinstance(x, CountFingerprints):
        return SUM_COUNTS
    return CudaKernel.of("sum_pairs", X=row_type(x), Y=row_type(y), TERMS=_terms(x, y, metric))


def score_kernel(metric: Metric) -> CudaKernel:
    return CudaKernel.of("score_pairs", metric, on_bits=False)


def _sums(xp: Namespace, x: Taken, y: Taken, metric: Metric) -> Array:
    """xy, xx, yy and a fourth sum, for each chunk of features and each pair."""
    kernel, pairs = sum_kernel(x.rows, y.rows, metric), {"x_taken": x.indices, "y_taken": y.indices, "n_pairs": len(x)}
    if isinstance(x.rows, CountFingerprints) and isinstance(y.rows, CountFingerprints):
        sums, sides = xp.empty((1, 4, len(x))), {"x": count_struct(x.rows), "y": count_struct(y.rows)}
        kernel.launch_each(xp, len(x), **sides, **pairs, multiplies=metric.on_values, sums=sums)
        return sums
    width = x.rows.arrays[0].shape[1] if _terms(x.rows, y.rows, metric) == "packed" else x.rows.shape[1]
    sums = xp.empty((-(-width // FEATURE_CHUNK), 4, len(x)))
    sides = {"x": rows_struct(x.rows), "y": rows_struct(y.rows)}
    kernel.launch_warps(xp, len(sums) * len(x), **sides, **pairs, width=width, sums=sums)
    return sums


def _scores(xp: Namespace, sums: Array, metric: Metric, width: int, safe_norms: tuple[float, float]) -> Array | None:
    scores, unusual, (low, high) = xp.empty(sums.shape[2]), xp.zeros(1, np.int32), safe_norms
    given = {"sums": sums, "n_chunks": len(sums), "n_pairs": len(scores), "formula": formula_struct(metric, width)}
    checks = {"masked": metric.masked, "low": low, "high": high, "unusual": unusual}
    score_kernel(metric).launch_each(xp, len(scores), **given, **checks, scores=scores)
    return None if unusual.item() else scores


def _check_sums(xp: Namespace, x: Container, y: Container, metric: Metric) -> bool:
    a, b = 3 * np.random.default_rng(0).random((2, 5, 333))
    a, b = a >= 1 if metric.masked or metric.bits_only else a, b >= 1 if metric.bits_only else b
    x, y = stored_as(a, x), stored_as(b, y)
    a, b = (rows.to_scipy().toarray() if isinstance(rows, CountFingerprints) else np.asarray(rows) for rows in (x, y))
    a, b = a.astype(np.float64), b[::-1].astype(np.float64)
    if _terms(x, y, metric) == "differences" and not isinstance(x, CountFingerprints):  # whose sums are exact
        a, b = a - b, 0 * b
    terms = [a * b, a, b] if metric.masked else [a * b, a * a, b * b]
    if isinstance(x, CountFingerprints) and not metric.on_values:
        terms = [np.minimum(a, b), a, b]
    found = _sums(xp, Taken(x.to("cuda")), Taken(y.to("cuda"), xp.asarray([4, 3, 2, 1, 0])), metric)
    return same([found[0, :3]], [np.stack([row_sums(block) for block in terms])])


def _check_scores(xp: Namespace, metric: Metric) -> bool:
    sums = np.array([[[1.0, 0], [2, 1], [4, 5], [1, 0]], [[2, 1], [3, 7], [2, 1], [2, 1]]])
    xy, xx, yy, overlap = sums.sum(axis=0)
    expected = metric.clipped(xy, xx, yy, overlap if metric.masked else 23)
    found = _scores(xp, xp.asarray(sums), metric, 23, SAFE_NORMS[FLOAT64])
    is_right = np.isinf(expected).any() if found is None else same([found], [expected])
    return is_right and _scores(xp, xp.asarray(sums), metric, 23, (6.0, 9.0)) is None


def pair_scores(x: Taken, y: Taken, metric: Metric, dtype: np.dtype = FLOAT64) -> Array | None:
    """The float64 scores of one or more pairs, if `dtype` can hold the products of their squared norms.

    They equal those of `Product.pair_scores` bit for bit.
    """
    xp, width = backend.namespace(x.rows.anchor), x.rows.shape[1]
    is_usable = (
        width
        and metric.compilable
        and sum_kernel(x.rows, y.rows, metric).passes(xp, lambda: _check_sums(xp, x.rows, y.rows, metric))
        and score_kernel(metric).passes(xp, lambda: _check_scores(xp, metric))
    )
    return _scores(xp, _sums(xp, x, y, metric), metric, width, SAFE_NORMS[dtype]) if is_usable else None


def squared_norms(rows: Container, dtype: np.dtype = FLOAT64) -> Array | None:
    """Each row's xx, if each is 0 or in the range that is safe for `dtype`."""
    return pair_scores(Taken(rows), Taken(rows), SQUARED_NORM, dtype)
