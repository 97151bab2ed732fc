"""Scores that count pairs of items. Python's integers keep them exact until the last division."""

import math
from typing import Any, NamedTuple

import numpy as np

from ... import backend
from ...backend import Array
from ...metrics import ratio

LARGEST_SAFE_TOTAL = math.isqrt(2**63 - 1)  # the squares of counts that add up to this fit in an int64


class PairCounts(NamedTuple):
    """The unordered pairs of items, by which of two clusterings puts them together.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.compare_clusterings([0, 0, 1, 1], [0, 0, 0, 1]).pair_counts
    PairCounts(both=1, only_a=1, only_b=2, neither=2)
    """

    both: int
    only_a: int
    only_b: int
    neither: int


def pairs_within(sizes: Array, n_items: int) -> int:
    """The sum of m(m − 1)/2 over sizes that add up to at most `n_items`."""
    if n_items > LARGEST_SAFE_TOTAL:
        return sum(math.comb(size, 2) for size in backend.to_host(sizes).tolist())
    squares = (sizes * sizes).sum() if backend.on_device(sizes) else sizes.dot(sizes)
    return int(squares - sizes.sum()) // 2


# The formulas take the pairs that are together in a, in b and in both, and all pairs. They have no branch, so
# each count may be an integer or an array of them.
Count = Any


def _real(value: Count) -> Count:
    return value.astype(float, copy=False) if isinstance(value, np.ndarray) else float(value)


def _root(value: Count) -> Count:
    return np.sqrt(_real(value)) if isinstance(value, np.ndarray) else math.sqrt(value)


def _ratio(top: Count, bottom: Count, when_empty: int = 0) -> Count:
    return _real(ratio(top, bottom, when_empty))


def rand(p: Count, q: Count, both: Count, total: Count) -> Count:
    return _ratio(total - p - q + 2 * both, total, 1)


def adjusted_rand(p: Count, q: Count, both: Count, total: Count) -> Count:
    return _ratio(2 * (both * total - p * q), (p + q) * total - 2 * p * q, 1)


def pair_jaccard(p: Count, q: Count, both: Count, total: Count) -> Count:
    return _ratio(both, p + q - both, 1)


def fowlkes_mallows(p: Count, q: Count, both: Count, total: Count) -> Count:
    return _root(_ratio(both, p) * _ratio(both, q)) + (p + q == 0)


def fowlkes_mallows_expected(p: Count, q: Count, both: Count, total: Count) -> Count:
    return _root(_ratio(p, total) * _ratio(q, total)) + (p + q == 0)


def adjusted_fowlkes_mallows(p: Count, q: Count, both: Count, total: Count) -> Count:
    # (B − E) / (1 − E), rearranged so that only integers are subtracted.
    root = _root(p * q)
    score = _ratio(_ratio(both * total - p * q, total * total - p * q) * (total + root), root)
    return score * (p + q != 2 * both) + (p + q == 2 * both)


FORMULAS = {
    formula.__name__: formula
    for formula in (
        rand, adjusted_rand, pair_jaccard, fowlkes_mallows, fowlkes_mallows_expected, adjusted_fowlkes_mallows
    )
}  # fmt: skip


def _spreads(pairs: Count, triples: Count, n: int) -> tuple[Count, Count]:
    """The sum of squares of the "together" indicator over pairs, in two parts, times n(n − 1)(n − 2)/2.

    One part is explained by the sizes of the two items' clusters, and the other is the rest.
    """
    squared = pairs * pairs
    by_size = (n * (n - 1)) * (3 * triples + pairs) - (2 * (n - 1)) * squared
    return by_size, (n - 2) * (math.comb(n, 2) * pairs - squared) - by_size


def fowlkes_mallows_variance(p: Count, p_triples: Count, q: Count, q_triples: Count, n: int) -> Count:
    """The variance under random labelling, from the pairs and triples within each side's clusters, for n ≥ 3.

    It equals the formula of Fowlkes and Mallows, as a sum of two terms that are never negative: the parts of
    `_spreads` have n − 1 and n(n − 3)/2 degrees of freedom.
    """
    (a_by_size, a_rest), (b_by_size, b_rest) = _spreads(p, p_triples, n), _spreads(q, q_triples, n)
    freedom = max(1, n * (n - 3) // 2)  # with three items, the rest is 0
    scale = (math.comb(n, 2) * (n - 2)) ** 2 * (n - 1) * freedom
    return (a_by_size * b_by_size * freedom + a_rest * b_rest * (n - 1)) / (p * q * scale)
