"""`CountFingerprints`: rows of features with their counts, as compressed rows."""

import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from .. import backend
from ..backend import Array, Placement, namespace
from ..data.arrays import new_csr, real_matrix
from ..data.container import Arrays, Container, frozen
from ..data.ids import own_ids
from ..runtime.threads import spans
from . import bits

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_COUNT = 2**32 - 1
# The widest shape that NumPy and SciPy can state. It stands for RDKit's 2**64 - 1 too, so keys may lie past it.
UNFOLDED = 2**63 - 1
# RDKit's count vectors by class, with the type of their keys.
RDKIT_KEYS = {"IntSparseIntVect": "i", "UIntSparseIntVect": "I", "LongSparseIntVect": "q", "ULongSparseIntVect": "Q"}
RDKIT_PICKLE_VERSION = 1
VECTORS_AT_ONCE = 2048  # their pickles stay in cache


class CountFingerprints(Container):
    """Fingerprints that count each feature, folded or unfolded, on the host or on a GPU.

    Two rows have Σ min(x, y) in common, so Tanimoto, Dice and Tversky are RDKit's values for count vectors.
    Make them with `from_rdkit` or `from_dense`. They have ids, and are indexed, as `Fingerprints` are.

    Attributes
    ----------
    indptr, keys, values : arrays of int64, uint64 and uint32
        Row i has the features `keys[indptr[i]:indptr[i + 1]]`, ascending, with their counts in `values`. No count
        is zero. Do not write to them.

    Examples
    --------
    >>> import gpusim
    >>> counted = gpusim.CountFingerprints.from_dense([[2, 0, 1], [0, 5, 0]], ids=["a", "b"])
    >>> counted.counts, counted[1].keys, counted[1].ids
    (array([3, 5]), array([1], dtype=uint64), ['b'])
    """

    indptr: Array
    keys: Array
    values: Array

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make CountFingerprints with from_rdkit or from_dense")

    @classmethod
    def from_dense(cls, X: Any, *, ids: Iterable[Any] | None = None, fp_type: str | None = None) -> Self:
        """Copy a 2-D array or SciPy sparse matrix of whole numbers from 0 to 2³² − 1."""
        matrix = real_matrix(X, "X")
        with backend.place("auto", matrix).active():
            if backend.is_sparse(matrix):
                parts = [_checked(matrix.indptr, matrix.indices, matrix.data, "X", 0)]
            else:
                parts = [_compressed(matrix, rows) for rows in bits.row_chunks(matrix, matrix.shape[1])]
            return cls._of_parts(parts, backend.place("auto", matrix), matrix.shape[1], ids, fp_type)

    @classmethod
    def from_rdkit(cls, fps: Iterable[Any], *, ids: Iterable[Any] | None = None, fp_type: str | None = None) -> Self:
        """Copy RDKit count vectors of one length, such as those of `GetCountFingerprint` or its sparse form."""
        vectors = [fps] if type(fps).__module__.startswith("rdkit") and hasattr(fps, "ToBinary") else list(fps)
        if len(kinds := set(map(type, vectors))) > 1 or any(kind.__name__ not in RDKIT_KEYS for kind in kinds):
            _refuse_kinds(vectors)
        widths: set[int] = set()
        parts = [_unpickled(vectors[rows], rows.start, widths) for rows in spans(len(vectors), VECTORS_AT_ONCE)]
        if len(widths) > 1:
            raise ValueError(f"fps mixes widths of {sorted(widths)} features; make them all with one generator")
        return cls._of_parts(parts, backend.HOST, min(max(widths, default=0), UNFOLDED), ids, fp_type)

    @classmethod
    def _of_parts(
        cls, parts: list[Arrays], placement: Placement, width: int, ids: Iterable[Any] | None, fp_type: str | None
    ) -> Self:
        empty = np.zeros(1, np.int64), np.empty(0, np.uint64), np.empty(0, np.uint32)
        return cls.assemble(cls._join([empty, *parts], placement), width, own_ids(ids), fp_type)

    def _hold(self, *arrays: Array) -> int:
        self.indptr, self.keys, self.values = map(frozen, arrays)
        return len(self.indptr) - 1

    @property
    def arrays(self) -> Arrays:
        return self.indptr, self.keys, self.values

    def _take(self, rows: slice | Array) -> Arrays:
        xp = namespace(self.indptr)
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step == 1:
                indptr = self.indptr[start : max(start, stop) + 1]
                entries = slice(int(indptr[0]), int(indptr[-1]))
                return indptr - entries.start, self.keys[entries], self.values[entries]
            rows = xp.arange(start, stop, step)
        starts = self.indptr[rows]
        sizes = self.indptr[rows + 1] - starts
        indptr = _offsets(sizes)
        sources = xp.repeat(starts - indptr[:-1], sizes) + xp.arange(int(indptr[-1]))
        return indptr, self.keys[sources], self.values[sources]

    @classmethod
    def _join(cls, parts: list[Arrays], placement: Placement) -> Arrays:
        xp = placement.home
        indptrs, keys, values = ([placement.deliver(array) for array in field] for field in zip(*parts, strict=True))
        sizes = xp.concatenate([indptr[1:] - indptr[:-1] for indptr in indptrs])
        return _offsets(sizes), xp.concatenate(keys), xp.concatenate(values)

    @property
    def counts(self) -> Array:
        """Each row's total count, as int64. Do not write to it."""
        return self.prepared("counts", _totals)

    def to_scipy(self) -> "csr_array":
        """The counts as a `scipy.sparse.csr_array` of int64, on the host."""
        indptr, keys, values = map(backend.to_host, self.arrays)
        if keys.size and keys.max() >= UNFOLDED:
            raise ValueError(f"SciPy cannot index feature {keys.max()}; use indptr, keys and values, or fold the rows")
        return new_csr(values.astype(np.int64), keys, indptr, self.shape)

    def __repr__(self) -> str:
        return super().__repr__().replace(f"{UNFOLDED:,}", "unfolded")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("CountFingerprints are sparse; use to_scipy(), or to_scipy().toarray() for an array")


def _offsets(sizes: Array) -> Array:
    indptr = namespace(sizes).zeros(len(sizes) + 1, np.int64)
    indptr[1:] = sizes.cumsum(dtype=np.int64)
    return indptr


def _totals(rows: CountFingerprints) -> Array:
    with backend.place("auto", rows.anchor).active():
        totals = namespace(rows.anchor).empty(len(rows), np.int64)
        for span in bits.row_chunks(totals, len(rows.keys) // max(len(rows), 1)):
            indptr, _, values = rows._take(span)
            before = _offsets(values)[indptr]
            totals[span] = before[1:] - before[:-1]
    return totals


def _checked(indptr: Array, keys: Array, values: Array, name: str, first_row: int) -> Arrays:
    """Compressed rows in the container's types, without their zeros, unless a value is no count."""
    xp = namespace(values)
    if values.size and not (values.dtype.kind != "f" and 0 < int(values.min()) <= int(values.max()) <= MAX_COUNT):
        reals = values.astype(np.float64)
        if len(wrong := xp.flatnonzero(~((reals >= 0) & (reals <= MAX_COUNT) & (reals == xp.floor(reals))))):
            row = first_row + int((indptr <= wrong[0]).sum()) - 1
            raise ValueError(
                f"{name} has the count {values[wrong[0]].item()} in row {row}, but counts are whole numbers from 0 to "
                f"{MAX_COUNT:,}; other values can be compared as an array or as Vectors"
            )
        if not (kept := values != 0).all():
            indptr, keys, values = _offsets(kept)[indptr], keys[kept], values[kept]
    return indptr.astype(np.int64), keys.astype(np.uint64), values.astype(np.uint32)


def _compressed(matrix: Array, rows: slice) -> Arrays:
    block = matrix[rows].ravel()
    xp, width = namespace(block), matrix.shape[1]
    places = xp.flatnonzero(block != 0)
    indptr = xp.searchsorted(places, xp.arange(rows.stop - rows.start + 1) * width)
    return _checked(indptr, places % max(width, 1), block[places], "X", rows.start)


def _refuse_kinds(vectors: list[Any]) -> NoReturn:
    for index, vector in enumerate(vectors):
        if (name := type(vector).__name__) not in RDKIT_KEYS:
            advice = "; Fingerprints.from_rdkit takes bits" if name == "ExplicitBitVect" else ""
            raise TypeError(f"fps[{index}] is a {name}, not an RDKit count vector{advice}")
    names = sorted({type(vector).__name__ for vector in vectors})
    raise TypeError(f"fps mixes {' and '.join(names)}; make them all with one generator")


def _unpickled(vectors: list[Any], first_row: int, widths: set[int]) -> Arrays:
    """RDKit's pickles come faster than its dicts: a version, a key's size, the length, the number of entries, and
    then each key, ascending, with its count. Their lengths are added to `widths`."""
    key = RDKIT_KEYS[type(vectors[0]).__name__]
    header, entry = struct.Struct(f"<iI{key}{key}"), np.dtype([("key", f"<{key}"), ("count", "<i4")])
    pickles = list(map(type(vectors[0]).ToBinary, vectors))
    versions, _, lengths, sizes = zip(*map(header.unpack_from, pickles), strict=True)
    if versions[0] != RDKIT_PICKLE_VERSION:
        raise RuntimeError(f"this RDKit stores count vectors in a new form ({versions[0]}); upgrade gpusim")
    widths.update(lengths)
    entries = np.frombuffer(b"".join([pickle[header.size :] for pickle in pickles]), entry)
    return _checked(_offsets(np.array(sizes)), entries["key"], entries["count"], "fps", first_row)
