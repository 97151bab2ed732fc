"""`Vectors`: rows of real numbers."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from .. import backend
from ..backend import Array, Matrix, Placement, namespace
from ..data.arrays import real_matrix
from ..data.columns import NO_COLUMNS
from ..data.container import Arrays, Container
from ..data.ids import own_ids
from ..fingerprints import bits


class Vectors(Container):
    """Real vectors of one width, such as embeddings or descriptors, on the host or on a GPU.

    They score exactly as the array does. But they hold their own copy of it and never change, so they keep what a
    search prepares for the next one, and they carry ids. They are indexed as `Fingerprints` are.

    Parameters
    ----------
    X : a 2-D array, sparse matrix, data frame or column of lists
        It keeps its dtype, and must hold no NaN or infinity.
    ids : one for each row, optional
    fp_type : str, optional
        How the vectors were made. Sets that state different types cannot be compared.

    Attributes
    ----------
    data : array or scipy.sparse.csr_array
        The rows. Do not write to it.

    Examples
    --------
    >>> import gpusim
    >>> library = gpusim.Vectors([[3.0, 4.0], [1.0, 0.0]], ids=["a", "b"])
    >>> hits = gpusim.top_k([0.0, 2.0], library, k=1, metric="cosine")
    >>> hits.ids, hits.scores
    ([['a']], array([[0.8]]))
    """

    data: Matrix  # a sparse one is canonical CSR
    name = "X"  # the argument that the rows came as, for messages
    all_bits = False  # the rows hold only 0 and 1, but are too sparse or too large to pack at once
    is_borrowed = False  # `data` is the caller's, so nothing may outlive the call

    def __init__(self, X: Any, ids: Iterable[Any] | None = None, *, fp_type: str | None = None) -> None:
        columns = NO_COLUMNS
        if isinstance(X, Vectors):
            X, ids, fp_type, columns = X.data, X.ids if ids is None else ids, fp_type or X.fp_type, X.columns
        matrix = real_matrix(X, "X")
        with backend.place("auto", matrix).active():
            self._set((_checked_copy(matrix),), matrix.shape[1], own_ids(ids), fp_type)
        self.columns = columns

    @classmethod
    def borrowed(cls, data: Array, name: str, all_bits: bool = False) -> Self:
        """An argument's rows for the length of one call: not copied, and checked as engines take their norms."""
        self = cls.__new__(cls)
        self.name, self.all_bits, self.is_borrowed = name, all_bits, True
        self._set((data,), data.shape[1], None, None)
        return self

    def as_argument(self, name: str, all_bits: bool) -> Self:
        """These rows under an argument's name. Both objects share what is prepared."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), name=name, all_bits=all_bits)
        return twin

    def _hold(self, *arrays: Array) -> int:
        (self.data,) = arrays
        self.is_sparse = backend.is_sparse(self.data)
        if isinstance(self.data, np.ndarray) and not self.is_borrowed:
            self.data.flags.writeable = False
        return self.data.shape[0]

    @property
    def arrays(self) -> Arrays:
        return (self.data,)

    @property
    def nbytes(self) -> int:
        data = self.data
        return data.data.nbytes + data.indices.nbytes + data.indptr.nbytes if self.is_sparse else data.nbytes

    def _like(self, arrays: Arrays) -> Self:
        other = self.as_argument(self.name, self.all_bits)
        other._set(arrays, self.shape[1], None, self.fp_type)
        return other

    @classmethod
    def _join(cls, parts: list[Arrays], placement: Placement) -> Arrays:
        if not any(backend.is_sparse(data) for (data,) in parts):
            return super()._join(parts, placement)
        from scipy.sparse import csr_array, vstack

        return (vstack([csr_array(backend.to_host(data)) for (data,) in parts], "csr"),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not isinstance(self.data, np.ndarray) and copy is False:
            raise ValueError("Vectors that are sparse or on a GPU cannot become a NumPy array without a copy")
        if self.is_sparse:
            n_bytes = self.shape[0] * self.shape[1] * self.data.dtype.itemsize
            backend.require_room(np, n_bytes, "the dense array", "Use the sparse matrix in .data.")
            return np.asarray(self.data.toarray(), dtype)
        return np.array(backend.to_host(self.data), dtype, copy=copy)


def require_finite(block: Array, name: str, first_row: int = 0) -> None:
    """Refuse dense rows that hold NaN or infinity."""
    if block.dtype.kind == "f" and not (finite := namespace(block).isfinite(block)).all():
        row = first_row + int(finite.all(axis=1).argmin())
        raise ValueError(f"{name} has NaN or infinity in row {row}; drop or fill such values")


def _checked_copy(matrix: Any) -> Any:
    if backend.is_sparse(matrix):
        if not (finite := np.isfinite(matrix.data)).all():
            at = finite.argmin()
            require_finite(matrix.data[None, at : at + 1], "X", int(matrix.indptr.searchsorted(at, "right")) - 1)
        return matrix.copy()
    xp = namespace(matrix)
    advice = "Pass the array itself, or map it: gpusim index turns a .npy file into one that gpusim.load maps."
    backend.require_room(xp, matrix.nbytes, "the copy that Vectors keeps", advice)
    data = xp.empty(matrix.shape, matrix.dtype.newbyteorder("="))
    for rows in bits.row_chunks(matrix, matrix.shape[1]):
        data[rows] = matrix[rows]
        require_finite(data[rows], "X", rows.start)
    return data
