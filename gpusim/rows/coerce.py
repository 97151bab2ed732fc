"""Turns any input into two containers of one kind, and checks them against each other and against the metric."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array
from ..data.arrays import real_array, unwrapped
from ..data.container import Container
from ..data.fp_types import require_one_type
from ..fingerprints import CountFingerprints, Fingerprints, bits
from ..fingerprints.counted import UNFOLDED
from ..fingerprints.molecules import fingerprinted
from ..metrics import Metric
from .mistakes import refuse_search_result, refuse_shuffled_features, refuse_white_mask
from .vectors import Vectors

Rows = Fingerprints | CountFingerprints | Vectors

# Sparse bits are packed up to this width, unless the packed copy would be both large and larger than the input.
MAX_PACKED_SPARSE_WIDTH, SMALL_BYTES = 1 << 14, 64 << 20


class Operands(NamedTuple):
    """Both sides of a comparison, checked against each other and against the metric."""

    x: Rows
    y: Rows
    is_self: bool
    metric: Metric
    dtype: np.dtype  # of the scores, unless the user asks for another


def coerced(value: Any, name: str) -> Any:
    """`value` as a container, a canonical CSR matrix, or a real array of any shape."""
    if isinstance(value, Container) or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return value
    refuse_search_result(value, name)
    value = [value] if is_rdkit_vector(value) else unwrapped(value)
    if isinstance(value, list | tuple):
        first = next((element for element in value if element is not None), None)
        if isinstance(first, Container):
            return first.concatenate(value)
        if is_rdkit_vector(first):
            return coerced(_from_rdkit(value, first, name), name)
    return real_array(value, name)


def as_numbers(value: Any, name: str) -> Any:
    """`value` as fingerprints, a canonical CSR matrix, or a real array of any shape. `Vectors` give their array."""
    numbers = coerced(value, name)
    return numbers.data if isinstance(numbers, Vectors) else numbers


def _is_narrow_float(numbers: Any) -> bool:
    if isinstance(numbers, Container):
        return isinstance(numbers, Vectors) and _is_narrow_float(numbers.data)
    return numbers.dtype.kind == "f" and numbers.dtype.itemsize <= 4


def score_dtype(*inputs: Any) -> np.dtype:
    """float32 if every input is float32 or float16, and otherwise float64."""
    return np.dtype(np.float32 if all(map(_is_narrow_float, inputs)) else np.float64)


def _packed_or_whether_bits(numbers: Any, max_packed_bytes: float) -> Array | bool:
    """The packed words, if the matrix is of 0 and 1 and is worth packing. Otherwise, whether it is of 0 and 1."""
    packed_bytes = 8 * numbers.shape[0] * bits.n_words(numbers.shape[1])
    if backend.is_sparse(numbers):
        all_bits = bool((numbers.data == 1).all())
        is_compact = numbers.shape[1] <= MAX_PACKED_SPARSE_WIDTH and packed_bytes <= max(SMALL_BYTES, 8 * numbers.nnz)
        return bits.pack_sparse(numbers) if all_bits and is_compact else all_bits
    if packed_bytes > max_packed_bytes and not backend.on_device(numbers):
        return all(bits.as_bits(numbers[rows]) is not None for rows in bits.row_chunks(numbers, numbers.shape[1]))
    with backend.place("auto", numbers).active():
        words = bits.pack(numbers)
    return False if words is None else words


def _bits_of(vectors: Vectors) -> Fingerprints | bool:
    words = _packed_or_whether_bits(vectors.data, np.inf)
    if isinstance(words, bool):
        return words
    return Fingerprints.assemble((words,), vectors.shape[1], None, vectors.fp_type)


def _as_rows(numbers: Any, name: str, one_row_allowed: bool, max_packed_bytes: float) -> Rows:
    if isinstance(numbers, Fingerprints | CountFingerprints):
        return numbers
    if isinstance(numbers, Vectors):  # they score as their array would, so 0 and 1 are packed here too, once
        found = numbers.all_bits or numbers.prepared("bits", _bits_of)
        if isinstance(found, bool):
            return numbers.as_argument(name, found)
        return found.labelled(numbers.ids, numbers.columns)
    if numbers.shape == (0,):
        numbers = numbers.reshape(0, 0)
    elif numbers.ndim == 1 and one_row_allowed:
        numbers = numbers[None]
    if numbers.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, one vector to a row, but has shape {numbers.shape}; "
            f"use {name}[None] for one vector, or {name}.reshape(len({name}), -1) for images or volumes"
        )
    words = _packed_or_whether_bits(numbers, max_packed_bytes)
    if isinstance(words, bool):
        return Vectors.borrowed(numbers, name, words)
    return Fingerprints.assemble((words,), numbers.shape[1])


def awaits_packing(rows: Rows) -> bool:
    """Whether these are dense bits that `as_operands` left to be packed a part at a time."""
    return isinstance(rows, Vectors) and rows.all_bits and not rows.is_sparse


def are_bits(rows: Rows) -> bool:
    return isinstance(rows, Fingerprints) or (isinstance(rows, Vectors) and rows.all_bits)


def _require_bits(rows: Rows, reason: str) -> None:
    if isinstance(rows, Vectors) and not rows.all_bits:
        raise ValueError(
            f"{rows.name} must hold only 0 and 1 {reason}, with no NaN or infinity; "
            f"pass {rows.name} > 0, or choose another metric"
        )


def _check_comparable(x: Rows, y: Rows, names: tuple[str, str]) -> None:
    if x.shape[1] != y.shape[1] and (0, 0) not in (x.shape, y.shape):
        raise ValueError(
            f"{names[0]} has {x.shape[1]} features and {names[1]} has {y.shape[1]}; the widths must be equal"
        )
    require_one_type(x.fp_type, y.fp_type, names)


def as_operands(
    X: Any, Y: Any | None, metric: Metric, names: tuple[str, str] = ("X", "Y"), max_packed_bytes: float = np.inf
) -> Operands:
    """Coerce and check `X` and `Y`; a `Y` of None compares `X` with itself. Dense 0/1 input is packed."""
    refuse_shuffled_features(X, Y, names)
    X, Y = fingerprinted(X, Y, names)
    given_x = coerced(X, names[0])
    given_y = given_x if Y is None else coerced(Y, names[1])
    x = _as_rows(given_x, names[0], Y is not None, max_packed_bytes)
    y = x if Y is None else _as_rows(given_y, names[1], True, max_packed_bytes)
    if isinstance(x, CountFingerprints) or isinstance(y, CountFingerprints):
        x, y = counted_sides(x, y, metric, names)
    _check_comparable(x, y, names)
    for rows in (x, y) if metric.bits_only else ():
        _require_bits(rows, f"for {metric.name}")
    if metric.masked:
        _require_bits(x, f"as the mask of {metric.name}")
    if are_bits(x) and are_bits(y):
        metric = metric.on_bits()
    elif are_bits(x) or are_bits(y):
        refuse_white_mask((given_x, given_y), metric, names)
    return Operands(x, y, Y is None, metric, score_dtype(given_x, given_y))


MAX_EXACT_TOTAL = 1 << 26  # below this, a dot product of counts is exact in float64, in any order


def _values(rows: CountFingerprints, all_keys: np.ndarray | None = None) -> Vectors:
    """The counts as sparse vectors. With `all_keys`, a feature's column is its place among those."""
    if all_keys is not None:
        indptr, keys, counts = rows.to("cpu").arrays
        arrays = indptr, all_keys.searchsorted(keys).view(np.uint64), counts
        rows = CountFingerprints.assemble(arrays, rows.shape[1], None, rows.fp_type)
    values = Vectors.assemble((rows.to_scipy(),), rows.shape[1], None, rows.fp_type)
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
    """Both sides as count fingerprints, or as sparse vectors if `metric` takes their dot product on the host."""
    sides = _require_counts(x, *names), _require_counts(y, *names[::-1])
    if not metric.on_values:
        if metric.uses_width:
            raise ValueError(f"{metric.name} uses the number of features n, which has no meaning for counts")
        return sides
    on_card = not metric.masked and any(rows.device == "cuda" for rows in sides)
    if on_card and all(rows.prepared("small", _has_small_totals) for rows in sides):
        return sides  # the card's engine multiplies them where they are
    return as_values(*sides, names)


def as_values(x: CountFingerprints, y: CountFingerprints, names: tuple[str, str] = ("X", "Y")) -> list[Vectors]:
    """The counts as sparse vectors on the host: for the metrics that are `on_values`."""
    if any(rows.prepared("long keys", _has_long_keys) for rows in (x, y)):  # past SciPy's indices
        all_keys = np.unique(np.concatenate([rows.to("cpu").keys for rows in (x, y)]))
        found = [_values(rows, all_keys) for rows in (x, y)]
    else:
        found = [rows.prepared("values", _values) for rows in (x, y)]
    return [
        rows.as_argument(name, rows.all_bits).labelled(counted.ids, counted.columns)
        for rows, counted, name in zip(found, (x, y), names[:1] * 2 if x is y else names, strict=True)
    ]


def is_rdkit_vector(value: Any) -> bool:
    return type(value).__module__.startswith("rdkit.DataStructs")


def _from_rdkit(vectors: Sequence[Any], example: Any, name: str) -> Any:
    """`Fingerprints` for explicit bit vectors, `CountFingerprints` for counts, and a CSR matrix for sparse bits."""
    kind = type(example)
    for index, vector in enumerate(vectors):
        if type(vector) is not kind:
            raise TypeError(f"{name}[{index}] is a {type(vector).__name__}, where others are {kind.__name__}")
    if kind.__name__ == "ExplicitBitVect":
        return Fingerprints.from_rdkit(vectors)
    if not hasattr(kind, "GetOnBits"):
        return CountFingerprints.from_rdkit(vectors)
    from scipy.sparse import csr_array

    if len(widths := {vector.GetNumBits() for vector in vectors}) > 1:
        raise ValueError(f"{name} mixes widths of {sorted(widths)}; make them all with one generator")
    rows = [vector.GetOnBits() for vector in vectors]
    columns = np.fromiter(chain.from_iterable(rows), np.int64) % 2**32  # RDKit gives those from 2**31 up as negative
    arrays = np.ones(len(columns), np.uint8), columns, np.cumsum([0, *map(len, rows)])
    return csr_array(arrays, shape=(len(rows), widths.pop()))
