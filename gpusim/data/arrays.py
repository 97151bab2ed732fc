"""Whatever holds numbers (arrays, nested lists, frames, sparse matrices) as an array or a canonical CSR matrix."""

import sys
from numbers import Number
from typing import Any

import numpy as np

from .. import backend
from . import frames


def canonical_csr(matrix: Any) -> Any:
    """A sparse matrix as CSR with sorted indices, and no repeated or zero entries. The input is left alone."""
    from scipy.sparse import csr_array

    if matrix.ndim == 1:
        matrix = matrix.reshape(1, -1)
    if matrix.dtype.kind in "iu" and not getattr(matrix, "has_canonical_format", True):
        matrix = matrix.copy()
        matrix.data = matrix.data.astype(np.float64)  # repeated entries add up, and must not wrap
    matrix = csr_array(matrix)
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def new_csr(values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]) -> Any:
    """A CSR matrix for users. Much of scikit-learn takes only 32-bit indices, so it has those if they fit.

    They are copies, since SciPy sorts its arrays in place.
    """
    from scipy.sparse import csr_array

    index = np.int32 if max(len(indices), *shape) < 2**31 else np.int64
    return csr_array((values, indices.astype(index), indptr.astype(index)), shape=shape)


def _pandas_values(frame: Any) -> Any:
    """A DataFrame's numbers, which `numpy.asarray` would make dense, or box one by one if their types differ."""
    dtypes = set(frame.dtypes)
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    if not plain or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in plain):
        return frame.iloc[:, 0].to_numpy() if frame.shape[1] == 1 and _holds_rows(frame.iloc[:, 0]) else frame
    if any(hasattr(dtype, "na_value") for dtype in dtypes) and frame.isna().any(axis=None):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy(np.result_type(*plain))


def _holds_rows(column: Any) -> bool:
    return len(column) > 0 and not np.isscalar(column.iloc[0]) and not isinstance(column.iloc[0], Number)


def unwrapped(value: Any) -> Any:
    """A frame or a column as an array or a sparse matrix, or as a list if its elements are objects."""
    if isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        value = _pandas_values(value)
    else:
        value = frames.to_numpy(value)
    if getattr(value, "ndim", 0) == 1 and getattr(value.dtype, "kind", "") == "O":
        return value.tolist()  # such as a pandas column of vectors
    return value


def real_array(value: Any, name: str) -> Any:
    """`value` as a real array of any shape, or a canonical CSR matrix. It is copied only if it must be."""
    value = unwrapped(value)
    if type(value).__module__.startswith("cupyx.scipy.sparse"):
        value = value.get()
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ma.MaskedArray):
        value = np.ma.array(value)  # keeps the masks, for `as_array` to refuse
    array = canonical_csr(value) if backend.is_sparse(value) else backend.as_array(value, name)
    if array.dtype == object:
        for element in array.flat:
            if not isinstance(element, Number | np.bool_) or isinstance(element, complex):
                raise TypeError(f"{name} must hold real numbers, none missing, but holds {element!r:.60}")
        try:
            array = array.astype(np.float64)
        except OverflowError:
            raise ValueError(f"{name} holds a number too large for float64; scale it down") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def real_matrix(value: Any, name: str) -> Any:
    """`real_array` with two dimensions. An empty list has no rows."""
    matrix = real_array(value, name)
    if matrix.shape == (0,):
        return matrix.reshape(0, 0)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be 2-D, one vector to a row, but has shape {matrix.shape}")
    return matrix


def joined_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The numbers of each `range(start, stop)`, one range after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)
