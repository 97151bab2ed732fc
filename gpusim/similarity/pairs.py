"""The similarity of two vectors."""

from typing import Any

import numpy as np

from .. import backend
from ..backend import DeviceOption
from ..engines.rowwise.pairs import ARRAY_TILE, plain_score
from ..metrics import METRICS
from .paired import both_as_numbers, score_pairs

FLOAT64 = np.dtype(np.float64)


def _score(a: Any, b: Any, name: str, axis: int | None, device: DeviceOption) -> float:
    on_host = type(a) is type(b) is np.ndarray and backend.device_name(device) in ("auto", "cpu")
    if on_host and (a.ndim == b.ndim == 1 or (a.shape == b.shape and a.size <= ARRAY_TILE)):
        vectors = (a, b) if a.ndim == 1 else (a.ravel(), b.ravel())
        if (score := plain_score(*vectors, METRICS[name])) is not None:
            return score
    return score_pairs(a, b, METRICS[name], axis, device, ("a", "b"), FLOAT64).item()


def _vector_score(a: Any, b: Any, name: str, device: DeviceOption) -> float:
    if type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 1 and a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return _score(a, b, name, -1, device)  # the usual call, which takes less time than the checks would
    a, b = both_as_numbers(a, b, ("a", "b"))
    for argument, numbers in ("a", a), ("b", b):
        if numbers.ndim != 1 and numbers.shape[:-1] != (1,):
            raise ValueError(
                f"{argument} must be one vector, but has shape {numbers.shape}; use pairwise_similarity for every row "
                "against every row, or paired_similarity for row i with row i, and with axis=None for two whole arrays"
            )
    return _score(a, b, name, -1, device)


def cosine(a: Any, b: Any, *, device: DeviceOption = None) -> float:
    """The cosine of two vectors, a·b / sqrt(a·a × b·b), within [−1, 1]; 0 if either is zero.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.cosine([3, 4], [4, 3])
    0.96
    """
    return _vector_score(a, b, "cosine", device)


def dice(a: Any, b: Any, *, device: DeviceOption = None) -> float:
    """The Dice coefficient of two vectors, 2 a·b / (a·a + b·b); 0 if both are zero.

    Signed data may score below 0.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.dice([3, 1, 0], [2, 1, 1])
    0.875
    """
    return _vector_score(a, b, "dice", device)


def tanimoto(a: Any, b: Any, *, device: DeviceOption = None) -> float:
    """The Tanimoto coefficient of two vectors, a·b / (a·a + b·b − a·b); 0 if both are zero.

    On `CountFingerprints` and RDKit's count vectors it is RDKit's Σmin / Σmax.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.tanimoto([1, 1, 0, 0], [1, 1, 1, 1])
    0.5
    """
    return _vector_score(a, b, "tanimoto", device)


def modified_tanimoto(a: Any, b: Any, *, device: DeviceOption = None) -> float:
    """The modified Tanimoto coefficient of two bit vectors (Fligner, Verducci and Blower 2002).

    It is (2 − p)/3 × T1 + (1 + p)/3 × T0, where p is the share of bits set in the two, T1 is the Tanimoto
    coefficient of their ones, and T0 that of their zeros. A T of 0/0 is 1, so two zero vectors score 1.

    Examples
    --------
    >>> import gpusim
    >>> round(gpusim.modified_tanimoto([1, 0, 1], [0, 1, 1]) * 27, 12)
    4.0
    """
    return _vector_score(a, b, "modified_tanimoto", device)


def continuous_dice(a: Any, b: Any, *, device: DeviceOption = None) -> float:
    """The continuous Dice coefficient of a 0/1 mask `a` and a map `b` ≥ 0 of one shape (Shamir et al. 2018).

    It is 2 Σab / (c Σa + Σb), where c = Σab / Σ a·sign(b) is the mean of `b` over the overlap; 0 with no
    overlap. It is not symmetric. c assumes that `b` is exactly 0 outside the prediction, so zero the small
    values of a softmax first.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.continuous_dice([[1, 1], [0, 0]], [[0.5, 0.25], [0, 0]])
    1.0
    """
    a, b = both_as_numbers(a, b, ("a", "b"))
    if a.shape != b.shape and a.shape != (1, *b.shape) and b.shape != (1, *a.shape):
        raise ValueError(f"a has shape {a.shape} and b has shape {b.shape}; they must have one shape")
    return _score(a, b, "continuous_dice", None, device)
