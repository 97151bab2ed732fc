"""Input that could be scored as it is, but almost surely means something else. `Vectors(X)` is taken as it is."""

from collections import Counter
from typing import Any

import numpy as np

from .. import backend
from ..data.container import Container
from ..fingerprints import Fingerprints, bits
from ..metrics import Metric
from .vectors import Vectors

WHITE = (255, 65535)  # how images of 8 and of 16 bits store a mask's True
BEST_OF_WHITE = 0.008  # no Dice or Tanimoto of such a mask against bits is higher
ROUNDING = 1e-5  # of a matrix that was computed in float32, or printed


def _mask_level(numbers: Any, levels: tuple[int, ...]) -> int:
    """The one of `levels` that is the only value besides 0; or else 0."""
    if isinstance(numbers, Container):
        return int(isinstance(numbers, Fingerprints) and 1 in levels)
    values = numbers.data if backend.is_sparse(numbers) else numbers
    if not (values.size and values.ndim):
        return 0
    with backend.place("auto", values).active():
        # The first row spares most arrays a whole pass.
        if float(values[:1].max()) not in (0, *levels) or (peak := float(values.max())) not in levels:
            return 0
        chunks = (values[rows] for rows in bits.row_chunks(values, values.size // len(values)))
        return int(peak) * all(((chunk == 0) | (chunk == peak)).all() for chunk in chunks)


def refuse_white_mask(sides: tuple[Any, Any], metric: Metric, names: tuple[str, str]) -> None:
    """Refuse a mask of 0 and 255 against one of 0 and 1: even equal masks would score under 0.008."""
    if metric.scale_free or not metric.bounded:
        return
    for (image, other), (name, other_name) in (sides, names), (sides[::-1], names[::-1]):
        other = other.data if isinstance(other, Vectors) else other
        if (white := _mask_level(image, WHITE)) and _mask_level(other, (1,)):
            with backend.place("auto", image).active():
                if float(image.min()) and not isinstance(other, Container) and other.dtype != bool:
                    return  # a constant against numbers is no sign of a mask
            raise ValueError(
                f"{name} is a mask of 0 and {white}, but {other_name} is one of 0 and 1, so even equal masks would "
                f"score near 0; pass {name} > 0. To score the value {white} itself, pass gpusim.Vectors({name})"
            )


def _is_ready_matrix(matrix: Any) -> bool:
    if matrix.dtype.kind != "f" or matrix.shape[0] != matrix.shape[1]:
        return False
    diagonal = matrix.diagonal()  # an empty row scores 0 with itself, among others that score 1
    if not ((abs(diagonal) <= ROUNDING) | (abs(diagonal - 1) <= ROUNDING)).all():
        return False
    if backend.is_sparse(matrix):
        return bool((matrix.data % 1).any() and abs(matrix - matrix.T).max() <= ROUNDING)
    chunks = bits.row_chunks(matrix, len(matrix))
    is_symmetric = all((abs(matrix[rows] - matrix[:, rows].T) <= ROUNDING).all() for rows in chunks)
    return is_symmetric and any((matrix[rows] % 1).any() for rows in chunks)


def refuse_ready_matrix(rows: Container, function: str, advice: str = "") -> None:
    """Refuse a plain array of similarities or distances, which other libraries' functions take in place of rows."""
    if isinstance(rows, Vectors) and rows.is_borrowed:
        with backend.place("auto", rows.anchor).active(), np.errstate(all="ignore"):
            if _is_ready_matrix(rows.data):
                raise ValueError(
                    f"{rows.name} looks like a matrix of similarities or distances: it is square and symmetric, with 0 "
                    f"or 1 on its diagonal. {function} takes the rows that such a matrix is made from{advice}. If "
                    "these are the rows, pass gpusim.Vectors(X), or a library that gpusim index has made of them"
                )


def _feature_names(value: Any) -> list[Any]:
    """A frame's column names, or the index of a pandas Series that is one vector. Other input has none."""
    if isinstance(value, Container) or type(value) is np.ndarray:
        return []
    if hasattr(value, "iloc") and value.ndim == 1:
        return list(value.index) if value.dtype.kind in "biuf" else []
    return list(value.column_names if hasattr(type(value), "column_names") else getattr(value, "columns", ()))


def refuse_shuffled_features(X: Any, Y: Any, names: tuple[str, str]) -> None:
    """Refuse two frames that name the same features in different orders, since features pair by position."""
    if (ours := _feature_names(X)) and ours != (theirs := _feature_names(Y)) and Counter(ours) == Counter(theirs):
        raise ValueError(
            f"{names[0]} and {names[1]} name the same features in different orders. To pair them by name, put those of "
            f"{names[1]} in the order of {names[0]}; to pair them by position, pass numpy.asarray({names[1]})"
        )


def refuse_search_result(value: Any, name: str) -> None:
    """Refuse a `TopK` or `Neighbors`, which NumPy would try to read as an array."""
    if hasattr(type(value), "to_scipy") and hasattr(type(value), "to_dict"):
        raise TypeError(
            f"{name} is the result of a search; pass the rows themselves. Only butina, components and split take a "
            "result, that of threshold_search"
        )
