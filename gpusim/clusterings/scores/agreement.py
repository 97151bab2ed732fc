"""Many clusterings against each other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ... import backend, frames
from ...backend import Array
from ...runtime.limits import require_memory
from ...runtime.progress import Advance, ProgressOption, reporting
from ...runtime.threads import run_tasks
from ..inputs import Clustering, Codes, Inputs, Label
from ..loops import threads_for
from ..tables.contingency import margin_of, refine_all, tabulate
from ..tables.special import find_label, set_apart_at
from . import batches
from .comparison import SCORES, Comparison

# The score of (b, a), where it is not the score of (a, b).
MIRRORED = {"homogeneity": "completeness", "completeness": "homogeneity"}


def _as_sequence(clusterings: Any) -> Sequence[Clustering]:
    if isinstance(clusterings, Mapping):
        return list(clusterings.values())
    if (columns := frames.columns(clusterings)) is not None:
        return columns
    if hasattr(clusterings, "shape"):
        array = backend.as_array(clusterings, "clusterings")
        if array.ndim < 2 and (array.ndim, array.dtype.kind) != (1, "O"):
            raise ValueError(f"clusterings has shape {array.shape}; pass one row of labels for each")
        return cast(Sequence[Clustering], array)
    if isinstance(clusterings, str) or not isinstance(clusterings, Iterable):
        raise TypeError(f"clusterings must be a list of clusterings, not {type(clusterings).__name__}")
    return list(clusterings)


def _special_codes(codes: list[Codes], noise: Label, ignore: Label) -> list[list[int | None]]:
    """The code of `noise` in each clustering, and that of `ignore`."""
    if noise is None and ignore is None:
        return [[None] * len(codes)] * 2
    margins = [margin_of(one, one.sizes)[0] for one in codes]
    return [find_label(margins, noise, "noise"), find_label(margins, ignore, "ignore")]


def _pair_by_pair(codes: list[Codes], score: str, special: list[list[int | None]], advance: Advance) -> np.ndarray:
    m = len(codes)
    result = np.empty((m, m))

    def fill(i: int) -> Iterator[float]:
        for j in range(i, m):
            noisy, ignored = ([positions[i], positions[j]] for positions in special)
            comparison = Comparison(set_apart_at(tabulate(codes[i], codes[j]), noisy, ignored))
            result[i, j] = getattr(comparison, score)
            result[j, i] = getattr(comparison, MIRRORED[score]) if score in MIRRORED else result[i, j]
            yield 2 / (m * (m + 1))

    # Short passes leave threads contending for the GIL.
    threads = threads_for(backend.namespace(codes[0].values), len(codes[0].values) // 4) if codes else 1
    run_tasks(fill, range(m), advance, threads)
    return result


def pairwise_agreement(
    clusterings: Iterable[Clustering] | Mapping[Any, Clustering],
    *,
    score: str = "fowlkes_mallows",
    noise: Label = None,
    ignore: Label = None,
    device: backend.DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """One score for every pair of m clusterings, each of which is encoded once.

    Parameters
    ----------
    clusterings : list, dict, data frame or array
        The clusterings, in any forms that `compare_clusterings` takes: the elements of a list, the values of
        a dict, the columns of a data frame, or the rows or images along an array's first axis.
    score : str
        The name of a score of `Comparison`.
    noise, ignore, device
        As in `compare_clusterings`. Each pair drops only the items that one of its own two sides ignores.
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
    listed = _as_sequence(clusterings)
    m = len(listed)
    require_memory(32 * m * m, f"the agreement of {m:,} clusterings", "An array must have one in each row.")
    inputs = Inputs({f"clusterings[{i}]": listed[i] for i in range(m)}, device)
    with inputs.placement.active(), reporting(progress, "agreement") as advance:
        codes = inputs.codes()
        in_batches = batches.suits(codes, score)
        codes = refine_all(Codes.narrowed if in_batches and noise is ignore is None else Codes.compacted, codes)
        fill = batches.agreement if in_batches else _pair_by_pair
        return inputs.placement.deliver(fill(codes, score, _special_codes(codes, noise, ignore), advance))
