"""The order of hits (best first, ties to the lower index), as heaps over a pair of arrays, for kernels."""

from typing import Any

from .jit import Kernel, helper

# Shorter rows sort faster by insertion.
SHORT_ROW = 24


@helper
def is_worse(score: float, index: int, other_score: float, other_index: int) -> bool:
    return (score < other_score) | ((score == other_score) & (index > other_index))


@helper
def sift_down(indices: Any, scores: Any, root: int, size: int, index: int, score: float) -> None:
    """Put a hit in place of the one at `root`, in a heap whose first hit is its worst."""
    at = root
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += is_worse(scores[child + 1], indices[child + 1], scores[child], indices[child])
        if not is_worse(scores[child], indices[child], score, index):
            break
        indices[at], scores[at] = indices[child], scores[child]
        at = child
    indices[at], scores[at] = index, score


@helper
def rank(indices: Any, scores: Any) -> None:
    """Put hits in order, in place."""
    size = len(indices)
    if size <= SHORT_ROW:
        for last in range(1, size):
            at, index, score = last, indices[last], scores[last]
            while at and is_worse(scores[at - 1], indices[at - 1], score, index):
                indices[at], scores[at] = indices[at - 1], scores[at - 1]
                at -= 1
            indices[at], scores[at] = index, score
        return
    for root in range(size // 2 - 1, -1, -1):
        sift_down(indices, scores, root, size, indices[root], scores[root])
    for last in range(size - 1, 0, -1):
        index, score = indices[last], scores[last]
        indices[last], scores[last] = indices[0], scores[0]
        sift_down(indices, scores, 0, last, index, score)


@Kernel
def rank_rows(indptr: Any, indices: Any, scores: Any) -> None:
    for row in range(len(indptr) - 1):
        rank(indices[indptr[row] : indptr[row + 1]], scores[indptr[row] : indptr[row + 1]])
