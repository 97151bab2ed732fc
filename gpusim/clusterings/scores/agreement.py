"""Many clusterings against each other."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ... import backend
from ...backend import Array
from ...runtime.limits import require_memory
from ...runtime.progress import ProgressOption, reporting
from ...runtime.threads import run_tasks
from ..inputs import Codes, Inputs
from ..loops import threads_for
from ..tables.contingency import refine_all, tabulate
from .comparison import SCORES, Comparison

# The score of (b, a), where it is not the score of (a, b).
MIRRORED = {"homogeneity": "completeness", "completeness": "homogeneity"}


def _as_sequence(clusterings: Any) -> Any:
    if hasattr(clusterings, "items"):  # a dict, or the columns of a DataFrame
        return [clustering for _, clustering in clusterings.items()]
    if hasattr(clusterings, "shape"):
        array = backend.as_array(clusterings, "clusterings")
        if array.ndim != 2 and (array.ndim, array.dtype.kind) != (1, "O"):
            raise ValueError(f"clusterings has shape {array.shape}; pass one row of labels for each")
        return array
    if isinstance(clusterings, str) or not isinstance(clusterings, Iterable):
        raise TypeError(f"clusterings must be a list of clusterings, not {type(clusterings).__name__}")
    return list(clusterings)


def pairwise_agreement(
    clusterings: Any,
    *,
    score: str = "fowlkes_mallows",
    noise: Any = None,
    device: str | None = None,
    progress: ProgressOption = False,
) -> Array:
    """One score for every pair of m clusterings, each of which is encoded once.

    Parameters
    ----------
    clusterings : list, dict, DataFrame or 2-D array
        The clusterings, in any forms that `compare_clusterings` takes: the elements of a list, the values of
        a dict, the columns of a DataFrame or the rows of an array.
    score : str
        The name of a score of `Comparison`.
    noise, device
        As in `compare_clusterings`.
    progress : bool or callable
        True shows a bar; a function gets the fraction done.

    Returns
    -------
    array
        (m, m) float64, where the input lives. Entry [i, j] has clustering i as `a` and j as `b`. It is exactly
        symmetric, except for homogeneity and completeness, which are each other's transpose.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.pairwise_agreement([[0, 0, 1, 1], list("bbaa"), [0, 0, 1, 2]], score="pair_jaccard")
    array([[1. , 1. , 0.5],
           [1. , 1. , 0.5],
           [0.5, 0.5, 1. ]])
    """
    if not isinstance(score, str) or score not in SCORES:
        raise ValueError(f"score must be one of {', '.join(SCORES)}; not {score!r}")
    clusterings = _as_sequence(clusterings)
    m = len(clusterings)
    require_memory(8 * m * m, f"the agreement of {m:,} clusterings", "An array must have one in each row.")
    inputs = Inputs({f"clusterings[{i}]": clusterings[i] for i in range(m)}, device)
    with inputs.placement.active(), reporting(progress, "agreement") as advance:
        codes, result = refine_all(Codes.compacted, inputs.codes()), np.empty((m, m))

        def fill(i: int) -> Iterator[float]:
            for j in range(i, m):
                comparison = Comparison(tabulate(codes[i], codes[j], noise))
                result[i, j] = getattr(comparison, score)
                result[j, i] = getattr(comparison, MIRRORED[score]) if score in MIRRORED else result[i, j]
                yield 2 / (m * (m + 1))

        # Short passes leave threads contending for the GIL.
        threads = threads_for(inputs.placement.xp, len(codes[0].values) // 4) if codes else 1
        run_tasks(fill, range(m), advance, threads)
        return inputs.placement.deliver(result)
