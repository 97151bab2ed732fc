"""Scores that count pairs of items. Python's integers keep them exact until the last division."""

import math
from typing import Any, NamedTuple

from ... import backend
from ...backend import Array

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


def _totals(pairs: PairCounts) -> tuple[int, int, int]:
    """The pairs that are together in a, that are together in b, and all pairs."""
    return pairs.both + pairs.only_a, pairs.both + pairs.only_b, sum(pairs)


def _agree(pairs: PairCounts) -> bool:
    return not (pairs.only_a or pairs.only_b)


def rand(pairs: PairCounts) -> float:
    return 1.0 if _agree(pairs) else (pairs.both + pairs.neither) / sum(pairs)


def adjusted_rand(pairs: PairCounts) -> float:
    p, q, total = _totals(pairs)
    return 1.0 if _agree(pairs) else 2 * (pairs.both * total - p * q) / ((p + q) * total - 2 * p * q)


def jaccard(pairs: PairCounts) -> float:
    return 1.0 if _agree(pairs) else pairs.both / (pairs.both + pairs.only_a + pairs.only_b)


def fowlkes_mallows(pairs: PairCounts) -> float:
    p, q, _ = _totals(pairs)
    return math.sqrt(squared_index(pairs.both, p, q)) if p and q else float(p == q)


def fowlkes_mallows_expected(pairs: PairCounts) -> float:
    p, q, total = _totals(pairs)
    return math.sqrt(squared_expectation(p, q, total)) if p and q else float(p == q)


def adjusted_fowlkes_mallows(pairs: PairCounts) -> float:
    p, q, total = _totals(pairs)
    if _agree(pairs) or not (p and q):
        return fowlkes_mallows(pairs)
    # (B − E) / (1 − E), rearranged so that only integers are subtracted.
    root = math.sqrt(p * q)
    return (pairs.both * total - p * q) / (total * total - p * q) * (total + root) / root


# The rest take integers, or arrays of them, for clusterings that each put some pair together.


def squared_index(both: Any, p: Any, q: Any) -> Any:
    return (both / p) * (both / q)


def squared_expectation(p: Any, q: Any, total: int) -> Any:
    return (p / total) * (q / total)


def _spreads(pairs: Any, triples: Any, n: int) -> tuple[Any, Any]:
    """The sum of squares of the "together" indicator over pairs, in two parts, times n(n − 1)(n − 2)/2.

    One part is explained by the sizes of the two items' clusters, and the other is the rest.
    """
    squared = pairs * pairs
    by_size = (n * (n - 1)) * (3 * triples + pairs) - (2 * (n - 1)) * squared
    return by_size, (n - 2) * (math.comb(n, 2) * pairs - squared) - by_size


def fowlkes_mallows_variance(p: Any, p_triples: Any, q: Any, q_triples: Any, n: int) -> Any:
    """The variance under random labelling, from the pairs and triples within each side's clusters, for n ≥ 3.

    It equals the formula of Fowlkes and Mallows, as a sum of two terms that are never negative: the parts of
    `_spreads` have n − 1 and n(n − 3)/2 degrees of freedom.
    """
    (a_by_size, a_rest), (b_by_size, b_rest) = _spreads(p, p_triples, n), _spreads(q, q_triples, n)
    freedom = max(1, n * (n - 3) // 2)  # with three items, the rest is 0
    scale = (math.comb(n, 2) * (n - 2)) ** 2 * (n - 1) * freedom
    return (a_by_size * b_by_size * freedom + a_rest * b_rest * (n - 1)) / (p * q * scale)
