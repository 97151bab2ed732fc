"""The similarity of each vector with its partner: of two vectors, or along the axes of arrays of any shape."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from . import backend
from .backend import Array, DeviceOption
from .data.arrays import canonical_csr
from .data.container import Container
from .data.fp_types import require_one_type
from .data.frames import require_matching_indexes
from .fingerprints import CountFingerprints, Fingerprints
from .fingerprints.molecules import fingerprinted
from .metrics import METRICS, Metric, MetricOption, resolve_similarity
from .pair_sums import ARRAY_TILE, Pairing, paired_scores, plain_score
from .rows import Vectors, as_numbers, as_operands, score_dtype
from .rows.mistakes import BEST_OF_WHITE, refuse_shuffled_features, refuse_white_mask
from .runtime.threads import spans
from .tiles.job import FLOAT64

Axis = int | Sequence[int] | None
Shape = tuple[int, ...]

PAIRS_AT_ONCE = 1 << 20  # bounds the memory of their sums


def is_dense(numbers: Any) -> bool:
    return isinstance(numbers, np.ndarray) or backend.on_device(numbers)


def both_as_numbers(X: Any, Y: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    require_one_type(getattr(X, "fp_type", None), getattr(Y, "fp_type", None), names)
    refuse_shuffled_features(X, Y, names)
    x, y = map(as_numbers, fingerprinted(X, Y, names), names)
    if hasattr(X, "iloc") and x.ndim == y.ndim:  # with unequal ndim, one index is of rows and the other of features
        require_matching_indexes({names[0]: X, names[1]: Y})
    return x, y


def _outer_shapes(shapes: list[Shape], axes: Shape, names: tuple[str, str]) -> list[Shape]:
    """The shapes without `axes`, along which they must agree."""
    x_inner, y_inner = ([shape[at] for at in axes] for shape in shapes)
    if x_inner != y_inner:
        x_size, y_size = (" × ".join(map(str, inner)) for inner in (x_inner, y_inner))
        raise ValueError(f"{names[0]} has {x_size} features and {names[1]} has {y_size}; the widths must be equal")
    return [tuple(size for at, size in enumerate(shape) if at not in axes) for shape in shapes]


def _as_matrix(numbers: Any, shape: Shape, axes: Shape, name: str) -> Any:
    """`numbers`, taken to have `shape`, with each vector along `axes` as a row."""
    if not is_dense(numbers) and axes == (len(shape) - 1,):
        return numbers
    if isinstance(numbers, CountFingerprints):
        raise ValueError(f"{name} is CountFingerprints, whose rows are compared along axis=-1 only")
    order = [*(at for at in range(len(shape)) if at not in axes), *axes]
    width, n_rows = math.prod(shape[at] for at in axes), math.prod(shape[at] for at in order[: len(shape) - len(axes)])
    if backend.is_sparse(numbers):
        is_transposed = order.index(len(shape) - 1) < order.index(len(shape) - 2)
        return canonical_csr((numbers.T if is_transposed else numbers).reshape(n_rows, width))
    array = numbers.to_dense() if isinstance(numbers, Fingerprints) else numbers
    return array.reshape(shape).transpose(order).reshape(n_rows, width)


def _as_rows(x: Any, y: Any, metric: Metric, names: tuple[str, str]) -> tuple[Container, Container, Metric]:
    if is_dense(x) and is_dense(y):  # packing would take as long as scoring
        return Vectors.borrowed(x, names[0]), Vectors.borrowed(y, names[1]), metric
    has_counts = isinstance(x, CountFingerprints) or isinstance(y, CountFingerprints)
    if has_counts and metric.on_values and not metric.masked:
        return *as_operands(x, y, METRICS["tanimoto"], names)[:2], metric  # their sums need no sparse copy
    x = x if isinstance(x, Container) else Vectors.borrowed(x, names[0])
    y = y if isinstance(y, Container) else Vectors.borrowed(y, names[1])
    operands = as_operands(x, y, metric, names)
    return operands.x, operands.y, operands.metric


def _pairing(rows: Container, own_shape: Shape, shape: Shape, pairs: slice) -> Pairing:
    if own_shape == shape:
        return Pairing(rows, pairs)
    return Pairing(rows, np.broadcast_to(np.arange(len(rows)).reshape(own_shape), shape).flat[pairs])


def score_pairs(
    X: Any, Y: Any, metric: Metric, axis: Axis, device: DeviceOption, names: tuple[str, str], dtype: np.dtype
) -> Array:
    """`paired_similarity` of what `as_numbers` gives."""
    ndim = max(X.ndim, Y.ndim)
    shapes = [(1,) * (ndim - side.ndim) + side.shape for side in (X, Y)]
    axes = tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim, "axis")))
    x_shape, y_shape = _outer_shapes(shapes, axes, names)
    try:
        shape = x_shape if x_shape == y_shape else np.broadcast_shapes(x_shape, y_shape)
    except ValueError:
        raise ValueError(
            f"{names[0]} has shape {X.shape} and {names[1]} has shape {Y.shape}, so their vectors do not pair up; "
            "pairwise_similarity compares every row with every row"
        ) from None
    if len(axes) > 1 and is_dense(X) and X.ndim == ndim:  # Fortran order, as in many scans, then needs no copy
        axes = tuple(sorted(axes, key=lambda at: -abs(X.strides[at])))
    placement = backend.place(device, *(getattr(side, "anchor", side) for side in (X, Y)))
    with placement.active():
        matrices = _as_matrix(X, shapes[0], axes, names[0]), _as_matrix(Y, shapes[1], axes, names[1])
        x, y, metric = _as_rows(*matrices, metric, names)
        xp, n_pairs = np if x.is_sparse or y.is_sparse else placement.xp, math.prod(shape)
        backend.require_room(placement.home, n_pairs * dtype.itemsize, f"a result of shape {shape}", "Pair fewer.")
        out = placement.home.empty(n_pairs, dtype)
        at_once = PAIRS_AT_ONCE if xp is np else backend.card_chunk(xp, min(n_pairs, PAIRS_AT_ONCE), 128)
        for pairs in spans(n_pairs, at_once):
            sides = _pairing(x, x_shape, shape, pairs), _pairing(y, y_shape, shape, pairs)
            scores = paired_scores(*sides, metric, xp)
            out[pairs] = placement.deliver(scores if metric.bounded else metric.narrowed(scores, dtype))
        return out.reshape(shape)[()]


def _check_masks(given: tuple[Any, Any], numbers: tuple[Any, Any], metric: Metric, names: tuple[str, str]) -> None:
    """Refuse a mask of 0 and 255. Only scores under `BEST_OF_WHITE` need this second pass over the arrays."""
    x, y = (whole if isinstance(whole, Vectors) else side for whole, side in zip(given, numbers, strict=True))
    refuse_white_mask((x, y), metric, names)


def paired_similarity(
    X: Any, Y: Any, *, metric: MetricOption = "tanimoto", axis: Axis = -1, device: DeviceOption = None
) -> Array:
    """The similarity of each vector of `X` with the same vector of `Y`: row i with row i, by default.

    Parameters
    ----------
    X, Y : arrays of any shape, or any rows that `pairwise_similarity` takes
        They must agree along `axis`. The other axes broadcast, and are the result's. Rows pair by position, so two
        pandas objects whose indexes differ are an error.
    metric : a similarity, as for `pairwise_similarity`
    axis : int, tuple of int or None
        The axes that make up one vector. None gives one score for two whole arrays.

    Returns
    -------
    array
        float32 if both inputs are float32 or float16, and otherwise float64. Sums are always taken in float64.

    Examples
    --------
    >>> import numpy as np, gpusim
    >>> gpusim.paired_similarity([[3, 4], [1, 0]], [[4, 3], [1, 0]], metric="cosine")
    array([0.96, 1.  ])
    >>> truth = np.ones((2, 3, 8, 8, 8), bool)  # batch, class and three axes of a volume
    >>> gpusim.paired_similarity(truth, truth, metric="dice", axis=(2, 3, 4)).shape
    (2, 3)
    """
    x, y = both_as_numbers(X, Y, ("X", "Y"))
    formula = resolve_similarity(metric, "paired_similarity")
    scores = score_pairs(x, y, formula, backend.as_scalar(axis), device, ("X", "Y"), score_dtype(x, y))
    if scores.size and not formula.on_values:
        with backend.place("auto", scores).active():
            if 0 < float(scores.max()) < BEST_OF_WHITE:
                _check_masks((X, Y), (x, y), formula, ("X", "Y"))
    return scores


def _score(a: Any, b: Any, name: str, axis: int | None, device: DeviceOption) -> float:
    on_host = type(a) is type(b) is np.ndarray and backend.device_name(device) in ("auto", "cpu")
    if on_host and (a.ndim == b.ndim == 1 or (a.shape == b.shape and a.size <= ARRAY_TILE)):
        vectors = (a, b) if a.ndim == 1 else (a.ravel(), b.ravel())
        if (score := plain_score(*vectors, METRICS[name])) is not None:
            return score
    return score_pairs(a, b, METRICS[name], axis, device, ("a", "b"), FLOAT64).item()


def _as_vectors(a: Any, b: Any) -> tuple[Any, Any]:
    if type(a) is type(b) is np.ndarray and a.ndim == b.ndim == 1 and a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return a, b  # the usual call, which takes less time than the checks would
    a, b = both_as_numbers(a, b, ("a", "b"))
    for argument, numbers in ("a", a), ("b", b):
        if numbers.ndim != 1 and numbers.shape[:-1] != (1,):
            raise ValueError(
                f"{argument} must be one vector, but has shape {numbers.shape}. For images of class labels, use "
                "compare_clusterings(a, b).by_label(); for two masks or maps, paired_similarity with axis=None; for "
                "row i with row i, paired_similarity; and for every row against every row, pairwise_similarity"
            )
    return a, b


def _vector_score(a: Any, b: Any, name: str, device: DeviceOption) -> float:
    x, y = _as_vectors(a, b)
    if 0 < (score := _score(x, y, name, -1, device)) < BEST_OF_WHITE:
        _check_masks((a, b), (x, y), METRICS[name], ("a", "b"))
    return score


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
