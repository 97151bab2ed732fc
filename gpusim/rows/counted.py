"""What a metric means on count fingerprints."""

from collections.abc import Sequence

import numpy as np

from ..container import Container
from ..fingerprints import CountFingerprints
from ..fingerprints.counted import UNFOLDED
from ..metrics import Metric
from .vectors import Vectors


def _values(rows: CountFingerprints, all_keys: np.ndarray | None = None) -> Vectors:
    """The counts as sparse vectors. With `all_keys`, a feature's column is its place among those."""
    if all_keys is not None:
        indptr, keys, counts = rows.to("cpu").arrays
        arrays = indptr, all_keys.searchsorted(keys).view(np.uint64), counts
        rows = CountFingerprints.assemble(arrays, rows.shape[1], rows.ids, rows.fp_type)
    values = Vectors.assemble((rows.to_scipy(),), rows.shape[1], rows.ids, rows.fp_type)
    return values.as_argument("X", bool((rows.values == 1).all()))


def _has_long_keys(rows: CountFingerprints) -> bool:
    return bool(rows.keys.size and rows.keys.max() >= np.uint64(UNFOLDED))


def _require_counts(rows: Container, name: str, other: str) -> CountFingerprints:
    if isinstance(rows, CountFingerprints):
        return rows
    if not len(rows):
        return CountFingerprints.from_rdkit([])
    raise TypeError(
        f"{other} holds count fingerprints, but {name} does not. Make both counts, with "
        "CountFingerprints.from_dense; or both arrays, with .to_scipy(), which scores by dot products"
    )


def counted_sides(
    x: Container, y: Container, metric: Metric, names: tuple[str, str]
) -> Sequence[CountFingerprints | Vectors]:
    """The two sides of a comparison in which there are counts, as the rows that give `metric` its meaning."""
    sides = _require_counts(x, *names), _require_counts(y, *names[::-1])
    if not metric.scale_free:
        if metric.uses_width:
            raise ValueError(f"{metric.name} uses the number of features n, which has no meaning for counts")
        return sides
    # The cosine is that of the values themselves.
    if any(rows.prepared("long keys", _has_long_keys) for rows in sides):  # past SciPy's indices
        all_keys = np.unique(np.concatenate([rows.to("cpu").keys for rows in sides]))
        found = [_values(rows, all_keys) for rows in sides]
    else:
        found = [rows.prepared("values", _values) for rows in sides]
    return [
        rows.as_argument(name, rows.all_bits)
        for rows, name in zip(found, names[:1] * 2 if x is y else names, strict=True)
    ]
