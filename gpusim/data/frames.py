"""Data frames and their columns, from any library that Narwhals or Arrow knows.

Narwhals is imported only for a value that implements one of Arrow's protocols, as Polars, PyArrow and pandas do.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import pairwise, starmap
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from narwhals.stable.v2 import DataFrame, Series
    from pyarrow import ChunkedArray


def _wrap(value: object) -> DataFrame[Any] | Series[Any] | None:
    is_pandas = isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))  # which has no protocol before 3.0
    if not (is_pandas or hasattr(type(value), "__arrow_c_stream__") or hasattr(type(value), "__arrow_c_array__")):
        return None
    import narwhals.stable.v2 as nw

    native: Any = value
    if nw.dependencies.is_pandas_like_dataframe(native):  # its column names may repeat
        native = native.set_axis(range(native.shape[1]), axis=1)
    elif not (is_pandas or hasattr(native, "__arrow_c_stream__")) and "pyarrow" in sys.modules:
        native = sys.modules["pyarrow"].chunked_array([native])
    wrapped = nw.from_native(native, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped
    # A record batch, or a query's result.
    return nw.from_arrow(native, backend="pyarrow") if "pyarrow" in sys.modules else None


def columns(value: object) -> list[Any] | None:
    """The columns of a data frame, as its library's own series. None for anything else."""
    frame = _wrap(value)
    if frame is None or not hasattr(frame, "iter_columns"):
        return None
    return [column.to_native() for column in frame.iter_columns()]


def named_columns(value: Any) -> list[tuple[Any, Any]] | None:
    """`columns`, each after its name."""
    frame: Any = _wrap(value)
    if not hasattr(frame, "iter_columns"):
        return None
    names = value.columns if frame.implementation.is_pandas_like() else frame.columns
    return [(name, column.to_native()) for name, column in zip(names, frame.iter_columns(), strict=True)]


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value)) or type(value).__name__ == "NAType"


def series(value: object) -> Series[Any] | None:
    """A column of any library as a Narwhals series. None for anything else."""
    wrapped: Any = _wrap(value)
    return None if hasattr(wrapped, "iter_columns") else wrapped


def arrow_strings(value: object) -> ChunkedArray | None:
    """A column of strings or categories as PyArrow's, if that is installed. None for anything else."""
    column = series(value)
    if column is None or not find_spec("pyarrow"):
        return None
    import narwhals.stable.v2 as nw
    import pyarrow

    if column.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    strings = column.to_arrow()
    return pyarrow.chunked_array(getattr(strings, "chunks", [strings]), strings.type)


def factorize(strings: ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's code, or -1 if it is missing, and the value of each code. It creates no Python object per item."""
    encoded = strings.dictionary_encode().combine_chunks()
    codes = encoded.indices.cast("int64").fill_null(-1) if encoded.null_count else encoded.indices
    return codes.to_numpy(), encoded.dictionary.to_numpy(zero_copy_only=False)


def _column_values(column: Series[Any]) -> np.ndarray:
    import narwhals.stable.v2 as nw

    if column.dtype not in (nw.List, nw.Array) or not len(column):
        return column.to_numpy()
    if column.null_count():
        return np.fromiter(column.to_list(), object, len(column))
    if column.dtype == nw.List and column.list.len().n_unique() > 1:
        return column.to_numpy()
    if column.implementation.is_polars():
        return column.to_native().reshape((len(column), -1)).to_numpy()
    return column.to_arrow().flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)


def to_numpy(value: Any) -> Any:
    """A frame or a column as a NumPy array; anything else as it is.

    A column of lists of one length gives a row for each list, and so does a frame of that one column. Lists of
    different lengths stay objects. A missing value becomes NaN or None.
    """
    wrapped: Any = _wrap(value)
    if wrapped is None:
        return value
    if not hasattr(wrapped, "iter_columns"):
        return _column_values(wrapped)
    if wrapped.shape[1] == 1 and (only := _column_values(wrapped[:, 0])).ndim > 1:
        return only
    return wrapped.to_numpy()


def _same_keys(first: Any, second: Any) -> bool:
    return first.equals(second) or (first.dtype != second.dtype and first.astype(object).equals(second.astype(object)))


def require_matching_indexes(columns: Mapping[str, Any], unindexed: str = "to_numpy()") -> None:
    """Refuse pandas columns, given by name, whose items would pair one way by position and another by index.

    The default index, 0 to n − 1, names no items, so it goes with any other but a shuffled copy of itself.
    """
    indexed = {name: one for name, one in columns.items() if hasattr(getattr(one, "index", None), "is_unique")}
    indexes = {name: one.index for name, one in indexed.items()}
    if len(set(map(len, indexes.values()))) != 1 or all(starmap(_same_keys, pairwise(indexes.values()))):
        return  # unequal lengths have an error of their own
    default = next(iter(indexed.values())).reset_index(drop=True).index
    keyed = [name for name, index in indexes.items() if not _same_keys(index, default)]
    if all(indexes[name].is_unique and set(indexes[name]) == set(default) for name in keyed):
        keyed = list(indexes)
    for first, second in pairwise(keyed):
        if not _same_keys(indexes[first], indexes[second]):
            raise ValueError(
                f"{first} and {second} have different pandas indexes. To pair the items whose keys are in both, pass "
                f'{first}.align({second}, join="inner", axis=0); to pair them by position, pass {second}.{unindexed}'
            )
