"""The formulas of the scores: first those that count pairs of items, then those of information theory.

Python's integers keep the counts of pairs exact until the last division. Entropies, and the mutual information that
chance gives, depend only on how often each size occurs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import backend
from ..backend import Array
from ..metrics import ratio
from ..runtime.threads import run_tasks, spans

LARGEST_SAFE_TOTAL = math.isqrt(2**63 - 1)  # the squares of counts that add up to this fit in an int64
TAIL = 40.0  # overlaps beyond a window have a total probability under exp(-TAIL) on each side
BLOCK_TERMS = 1 << 15
PAIRS_PER_TASK = 1 << 14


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


# These formulas take the pairs that are together in a, in b and in both, and all pairs. They have no branch, so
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


PAIR_SCORES = {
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


class Sizes(NamedTuple):
    """The distinct sizes of a partition's parts, ascending, and how many parts have each.

    It is the same however the table was stored, and wherever; so is every score that is computed from it.
    """

    values: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, counts: Array, n_items: int) -> "Sizes":
        """The parts in `counts`, and a singleton for each of the `n_items` that they leave over."""
        values, repeats = map(backend.to_host, backend.namespace(counts).unique(counts[counts > 1], return_counts=True))
        if singletons := n_items - int(values @ repeats):
            values, repeats = np.append(1, values), np.append(singletons, repeats)
        return cls(values, repeats)

    def subsets(self, size: int) -> int:
        """How many sets of `size` items lie within one part."""
        parts = zip(self.values.tolist(), self.repeats.tolist(), strict=True)
        return sum(math.comb(value, size) * repeats for value, repeats in parts)

    def log_sum(self, unit: int) -> float:
        """The sum of m·log(m / unit) over the parts. With the number of items as the unit, it is −n·entropy."""
        return math.fsum((self.repeats * times_log(self.values, unit)).tolist())


def times_log(counts: np.ndarray, unit: int | np.ndarray) -> np.ndarray:
    """m·log(m / unit), which is 0 at 0, and keeps its precision near `unit`."""
    positive = np.maximum(counts, 1)
    if isinstance(unit, int) and unit == 1:
        return counts * np.log(positive)
    return counts * -np.log1p((unit - positive) / positive)


# These formulas take H(a), H(b) and H(a, b). They have no branch, so each may be a float or an array of them.
Entropy = Any


def mutual_info(a: Entropy, b: Entropy, joint: Entropy) -> Entropy:
    # In this order it is exactly the lesser entropy when one side only splits the other's clusters.
    return np.maximum(0.0, np.minimum(a, b) - np.maximum(0.0, joint - np.maximum(a, b)))


def normalized_mutual_info(a: Entropy, b: Entropy, joint: Entropy) -> Entropy:
    return ratio(2 * mutual_info(a, b, joint), a + b, 1)


def homogeneity(a: Entropy, b: Entropy, joint: Entropy) -> Entropy:
    return ratio(mutual_info(a, b, joint), a, 1)


def completeness(a: Entropy, b: Entropy, joint: Entropy) -> Entropy:
    return homogeneity(b, a, joint)


def variation_of_information(a: Entropy, b: Entropy, joint: Entropy) -> Entropy:
    return np.maximum(0.0, joint - a) + np.maximum(0.0, joint - b)


ENTROPY_SCORES = {
    formula.__name__: formula
    for formula in (mutual_info, normalized_mutual_info, homogeneity, completeness, variation_of_information)
} | {"v_measure": normalized_mutual_info}


def _expected_terms(a: np.ndarray, b: np.ndarray, n: int, unit: int) -> np.ndarray:
    """The mean of m·log(m / unit) over the hypergeometric overlap m of clusters of sizes `a` and `b`."""
    mean = a * b / n
    # Bernstein's inequality holds, since a hypergeometric count is a sum of independent Bernoulli trials.
    reach = TAIL / 3 + np.sqrt(TAIL**2 / 9 + 2 * TAIL * mean * (n - a) * (n - b) / (n * (n - 1.0)))
    low = np.maximum(np.floor(mean - reach), np.maximum(a + b - n, 0))
    lengths = (np.minimum(np.ceil(mean + reach), np.minimum(a, b)) - low).astype(np.int64) + 1
    order, start, terms = np.argsort(-lengths, kind="stable"), 0, np.empty(len(a))
    while start < len(order):
        length = lengths[order[start]]
        block = order[start : start + max(1, BLOCK_TERMS // length)]
        start += len(block)
        overlaps = low[block, None] + np.arange(length)
        m, rows, columns = overlaps[:, :-1], a[block, None], b[block, None]
        # Ratios of neighbouring probabilities, as factorials of n would lose most of their digits.
        ratios = np.maximum(np.minimum(rows, columns) - m, 0) * np.abs(np.maximum(rows, columns) - m)
        ratios /= (m + 1) * (m + (n + 1 - rows - columns))
        logs = np.zeros(overlaps.shape)
        with np.errstate(divide="ignore", under="ignore"):
            np.cumsum(np.log(ratios), axis=1, out=logs[:, 1:])
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            terms[block] = (weights * times_log(overlaps, unit)).sum(axis=1) / weights.sum(axis=1)
    return terms


def _expected_log_sum(a: Sizes, b: Sizes, n_items: int, unit: int) -> float:
    """The mean of the table's `log_sum` under random labelling."""
    a, b = sorted((a, b), key=lambda sizes: (sizes.values.tolist(), sizes.repeats.tolist()))  # for symmetry
    sums: list[float] = []

    def add_pairs(span: slice) -> None:
        rows, columns = np.divmod(np.arange(span.start, span.stop), len(b.values))
        terms = _expected_terms(a.values[rows].astype(float), b.values[columns].astype(float), n_items, unit)
        sums.append(float((terms * a.repeats[rows] * b.repeats[columns]).sum()))

    run_tasks(add_pairs, spans(len(a.values) * len(b.values), PAIRS_PER_TASK))
    return math.fsum(sums)


def adjusted_mutual_info(a: Sizes, b: Sizes, joint: Sizes, n_items: int) -> float:
    """(I − E[I]) / (mean entropy − E[I]), from the sizes of the clusters and of the table's cells."""
    n_a, n_b, n_cells = (int(sizes.repeats.sum()) for sizes in (a, b, joint))
    if n_a == n_b == n_cells:
        return 1.0
    if {n_a, n_b} & {1, n_items}:  # every labelling shares the same information
        return 0.0
    # The unit cancels. This one keeps the sums small, both near all singletons and near one cluster.
    unit = n_items if joint.values[-1] > n_items / 2 else 1
    expected = _expected_log_sum(a, b, n_items, unit)
    return (joint.log_sum(unit) - expected) / ((a.log_sum(unit) + b.log_sum(unit)) / 2 - expected)
