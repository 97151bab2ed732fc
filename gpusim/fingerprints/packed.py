"""`Fingerprints`: rows of packed bits, with their ids."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import backend
from ..backend import Array, namespace
from ..data.arrays import real_matrix
from ..data.container import Arrays, Container, frozen
from ..data.ids import own_ids
from ..runtime.threads import run_tasks
from . import bits

SMALL_BYTES = 1 << 20  # larger arrays are copied by several threads
_REVERSED_BYTES = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


class Fingerprints(Container):
    """Bit vectors of one width, packed 64 to a word, on the host or on a GPU.

    Make them with `from_dense`, `from_packed`, `from_rdkit` or `read_fps`. They hold their own copy of the
    bits and never change, so they keep what a search prepares for the next one. Indexing with a number, a
    slice, an index array or a mask gives `Fingerprints` again.

    Attributes
    ----------
    n_bits : int
        The width.
    ids : list or None
        One id for each row.
    columns : mapping from names to arrays
        Numbers or text that travel with the rows, from `keep=` or `with_columns`.
    fp_type : str or None
        How the bits were made, as in an FPS header. Sets that state different types cannot be compared.
    words : array of uint64, shape (n, ceil(n_bits / 64))
        Bit B is bit B % 64 of word B // 64. Do not write to it.

    Examples
    --------
    >>> import gpusim
    >>> fingerprints = gpusim.Fingerprints.from_dense([[1, 0, 1], [0, 1, 1]], ids=["a", "b"])
    >>> len(fingerprints), fingerprints.n_bits, fingerprints[1].ids
    (2, 3, ['b'])
    >>> fingerprints[1].to_dense()
    array([[0, 1, 1]], dtype=uint8)
    """

    unit = "bits"
    words: Array

    def __init__(self, words: Array, n_bits: int, ids: Iterable[Any] | None = None, fp_type: str | None = None) -> None:
        """Take ownership of `words`, with no copy. Users call the `from_` methods."""
        shape = (len(words), bits.n_words(n_bits))
        if getattr(words, "dtype", None) != np.uint64 or words.shape != shape:
            raise TypeError("make Fingerprints with from_dense, from_packed, from_rdkit or read_fps")
        self._set((words,), n_bits, own_ids(ids), fp_type)

    @classmethod
    def from_dense(cls, X: Any, *, ids: Iterable[Any] | None = None, fp_type: str | None = None) -> "Fingerprints":
        """Pack a 2-D array or SciPy sparse matrix of zeros and ones, one feature to an element."""
        matrix = real_matrix(X, "X")
        if backend.is_sparse(matrix):
            words = bits.pack_sparse(matrix) if (matrix.data == 1).all() else None
        else:
            with backend.place("auto", matrix).active():
                words = bits.pack(matrix)
        if words is None:
            raise ValueError("X must hold only 0 and 1; pass X > 0 for counts, or use from_packed for packed bits")
        return cls(words, matrix.shape[1], ids, fp_type)

    @classmethod
    def from_packed(
        cls,
        words: Any,
        n_bits: int | None = None,
        bitorder: str = "little",
        *,
        ids: Iterable[Any] | None = None,
        fp_type: str | None = None,
    ) -> "Fingerprints":
        """Copy a 2-D array of packed bits, in integer words of any size.

        With `bitorder="little"` (FPS, RDKit) a word's first bit is its least significant; with "big"
        (`numpy.packbits` by default) its most significant. `n_bits` defaults to all the bits of a row.
        """
        if isinstance(words, list | tuple) and not all(hasattr(row, "dtype") for row in words):
            raise TypeError("words must be an array, whose dtype says how many bits a word holds, not a list")
        array = backend.as_array(words, "words")
        if array.dtype.kind not in "iu":
            raise TypeError(f"words must be integers, not {array.dtype}; use from_dense for unpacked bits")
        if array.ndim != 2:
            raise ValueError(f"words must be 2-D, one fingerprint to a row, but has shape {array.shape}")
        if bitorder not in ("little", "big"):
            raise ValueError(f"bitorder must be 'little' or 'big', not {bitorder!r}")
        capacity = 8 * array.dtype.itemsize * array.shape[1]
        n_bits = capacity if n_bits is None else operator.index(n_bits)
        if not 0 <= n_bits <= capacity:
            raise ValueError(f"n_bits is {n_bits}, but a row of words holds {capacity} bits")
        if type(array) is np.ndarray and array.nbytes <= SMALL_BYTES and _are_words(array, n_bits, bitorder):
            return cls.assemble((array.copy().view(np.uint64),), n_bits, own_ids(ids), fp_type)
        with backend.place("auto", array).active():
            return cls(_repack(array, n_bits, bitorder), n_bits, ids, fp_type)

    @classmethod
    def from_rdkit(
        cls, fps: Iterable[Any], *, ids: Iterable[Any] | None = None, fp_type: str | None = None
    ) -> "Fingerprints":
        """Pack RDKit `ExplicitBitVect`s of one width."""
        from rdkit.DataStructs import BitVectToBinaryText, ExplicitBitVect

        vectors = [fps] if isinstance(fps, ExplicitBitVect) else list(fps)
        for index, vector in enumerate(vectors):
            if not isinstance(vector, ExplicitBitVect):
                raise TypeError(f"fps[{index}] is a {type(vector).__name__}, not an RDKit ExplicitBitVect")
        widths = set(map(ExplicitBitVect.GetNumBits, vectors)) or {0}
        if len(widths) > 1:
            raise ValueError(f"fps mixes widths of {sorted(widths)} bits; make them all with one generator")
        n_bits = widths.pop()
        rows = np.frombuffer(b"".join(map(BitVectToBinaryText, vectors)), np.uint8)
        return cls.from_packed(rows.reshape(len(vectors), -(-n_bits // 8)), n_bits, ids=ids, fp_type=fp_type)

    def _hold(self, *arrays: Array) -> int:
        self.words = frozen(arrays[0])
        return len(self.words)

    @property
    def arrays(self) -> Arrays:
        return (self.words,)

    @property
    def n_bits(self) -> int:
        return self.shape[1]

    @property
    def counts(self) -> Array:
        """The number of set bits in each row, as int32. Do not write to it."""
        return self.prepared("counts", _count)

    def to_dense(self) -> Array:
        """The bits as a uint8 array of shape (n, n_bits)."""
        xp = namespace(self.words)
        with backend.place("auto", self.words).active():
            backend.require_room(xp, len(self) * self.n_bits, "the unpacked array", "Unpack a slice at a time.")
            dense = xp.empty(self.shape, np.uint8)
            for rows in bits.row_chunks(dense, self.n_bits):
                dense[rows] = bits.unpack(self.words[rows], self.n_bits)
        return dense

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("packed bits cannot become an array of 0 and 1 without a copy")
        return np.asarray(self.to("cpu").to_dense(), dtype)


def _count(fingerprints: Fingerprints) -> Array:
    with backend.place("auto", fingerprints.words).active():
        return bits.count(fingerprints.words)


def _are_words(array: np.ndarray, n_bits: int, bitorder: str) -> bool:
    """Whether the array's bytes are those of packed words, with no padding bits to check."""
    is_whole = 0 < n_bits == 8 * array.itemsize * array.shape[1] and not n_bits % bits.WORD_BITS
    return is_whole and bitorder == "little" and array.dtype.isnative


def _repack(array: Array, n_bits: int, bitorder: str) -> Array:
    xp, size = namespace(array), array.dtype.itemsize
    words = xp.zeros((len(array), bits.n_words(n_bits)), np.uint64)
    n_bytes = -(-n_bits // 8)

    def copy(rows: slice) -> None:
        data = xp.ascontiguousarray(array[rows], array.dtype.newbyteorder("=")).view(np.uint8)
        if bitorder == "big":
            data = xp.asarray(_REVERSED_BYTES)[data.reshape(-1, size)[:, ::-1]].reshape(data.shape)
        spare = n_bytes < data.shape[1] and data[:, n_bytes:].any()
        if spare or (n_bits % 8 and (data[:, n_bytes - 1] >> n_bits % 8).any()):
            raise ValueError(f"words has bits set past n_bits={n_bits}; check n_bits and bitorder")
        words.view(np.uint8)[rows, :n_bytes] = data[:, :n_bytes]

    if array.size:
        run_tasks(copy, bits.row_chunks(array, array.shape[1] * size // 16), threads=None if xp is np else 1)
    return words
