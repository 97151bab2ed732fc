"""What a metric means on count fingerprints."""

from collections.abc import Sequence

import numpy as np

from .. import backend
from ..container import Container
from ..fingerprints import CountFingerprints
from ..fingerprints.counted import UNFOLDED
from ..metrics import Metric
from .vectors import Vectors

MAX_EXACT_TOTAL = 1 << 26  # below this, a dot product of counts is exact in float64, in any order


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


def _has_small_totals(rows: CountFingerprints) -> bool:
    with backend.place("auto", rows.anchor).active():
        return not len(rows) or int(rows.counts.max()) < MAX_EXACT_TOTAL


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
    on_card = not metric.masked and any(rows.device == "cuda" for rows in sides)
    if on_card and all(rows.prepared("small", _has_small_totals) for rows in sides):
        return sides  # the card's engine multiplies them where they are
    return as_values(*sides, names)


def as_values(x: CountFingerprints, y: CountFingerprints, names: tuple[str, str] = ("X", "Y")) -> list[Vectors]:
    """The counts as sparse vectors on the host: their cosine is that of the values themselves."""
    if any(rows.prepared("long keys", _has_long_keys) for rows in (x, y)):  # past SciPy's indices
        all_keys = np.unique(np.concatenate([rows.to("cpu").keys for rows in (x, y)]))
        found = [_values(rows, all_keys) for rows in (x, y)]
    else:
        found = [rows.prepared("values", _values) for rows in (x, y)]
    return [
        rows.as_argument(name, rows.all_bits)
        for rows, name in zip(found, names[:1] * 2 if x is y else names, strict=True)
    ]
