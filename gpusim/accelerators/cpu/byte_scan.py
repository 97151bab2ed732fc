"""The loop of a search of real rows in bytes. The product only bounds each score; hits are scored from the rows.

Rounding moved a query by at most e and a library row by at most f. So their distance is within e + f of the rounded
rows' distance, which bounds the Euclidean distance, and the cosine too, as 1 − d²/2 for unit rows. For the other
metrics, xy is within e·|y| + |x|·f of the rounded product. Either way, "may reach the floor" is a weighted sum of a few
numbers of the library row, which `passing_lanes` takes for a whole panel.

A top k raises each floor by the candidates' lower bounds, and scores only those that are left at the end.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.heaps import is_worse, rank, sift_down
from ...runtime.jit import Constant, Kernel, helper
from .byte_product import (
    ALONG_CENTRE,
    BIASES,
    ERROR,
    ERRORS,
    LENGTHS,
    NORM,
    NORMS,
    PANEL,
    SIZE,
    TINY,
    TOTAL,
    UNSIGNED_OFFSET,
    multiply_panel,
    passing_lanes,
)
from .formula import KernelFormula, evaluate, score
from .real_kernels import fetch, ordered_sum
from .simd import lowest_bit, value_of, without_lowest_bit

Array = np.ndarray

ROUGH = 2.0**-17  # exceeds the share by which the float32 steps of `passing_lanes` can err
SLACK = 2.0**-42  # and this, the share by which float64's can


class Rule(NamedTuple):
    """What the kernel knows of a metric."""

    formula: KernelFormula
    least_xy: Constant  # `Metric.least_xy`, unless `by_distance`
    by_distance: bool
    to_unit: bool
    lowest: float
    highest: float
    centre_length: float


class Rounded(NamedTuple):
    """One side: its rows, and what `encode` made of them."""

    rows: Array
    words: Array
    terms: Array  # of each panel; or each query's weights
    measures: Array
    exact_norms: Array  # 0 until a pair needs one


class Kept(NamedTuple):
    """For each query of a task. A threshold search has a k of 0, and a single list of hits in `rows` and `scores`."""

    floors: Array
    least: Array  # the floors as `passing_lanes` takes them
    lows: Array  # (queries, k): heaps of the best lower bounds
    low_rows: Array
    scores: Array  # (queries, k): heaps of the best exact scores
    rows: Array
    sizes: Array  # of the lists of candidates
    candidates: Array
    highs: Array  # their upper bounds, negated
    counts: Array  # the pairs that were scored, and the hits in the list


@helper
def _set_floor(rule: Rule, x: Rounded, kept: Kept, query: int, floor: float) -> None:
    kept.floors[query], weights, own = floor, x.terms[query], x.measures[query]
    if not floor > rule.lowest:
        kept.least[query] = -np.inf
        return
    if rule.by_distance:
        reach = (np.sqrt(2 * max(1 - floor, 0.0) + SLACK) if rule.to_unit else max(-floor, 0.0)) + own[ERROR]
        weights[ERRORS], weights[BIASES] = reach * (1 + ROUGH), 1
        least = (own[SIZE] * (1 - ROUGH) - reach * reach * (1 + ROUGH)) / 2
    else:
        floor -= SLACK * abs(floor)
        base = evaluate(rule.least_xy, (floor, 0.0), rule.formula.constants)
        slope, length = evaluate(rule.least_xy, (floor, 1.0), rule.formula.constants) - base, np.sqrt(own[NORM])
        weights[ERRORS], weights[LENGTHS] = length * (1 + ROUGH), own[ERROR] * (1 + ROUGH) + ROUGH * length
        weights[NORMS] = ROUGH * abs(slope) - slope
        least = (
            base + slope * own[NORM] - own[ALONG_CENTRE] - SLACK * length * (rule.centre_length + length * abs(slope))
        )
    kept.least[query] = least - ROUGH * abs(least) - TINY


@helper
def _bounds(rule: Rule, own: Array, other: Array, dot: float) -> tuple[float, float]:
    """Of a score, from the two rows' measures and their rounded product."""
    if rule.by_distance:
        sizes, error = own[SIZE] + other[SIZE], own[ERROR] + other[ERROR]
        nearest = max(np.sqrt(max(sizes * (1 - ROUGH) - 2 * dot - TINY, 0.0)) - error, 0.0)
        farthest = np.sqrt(sizes * (1 + ROUGH) - 2 * dot + TINY) + error
        if rule.to_unit:
            return 1 - farthest * farthest / 2 - SLACK, 1 - nearest * nearest / 2 + SLACK
        return -farthest, -nearest
    length, xy = np.sqrt(own[NORM]), dot + own[ALONG_CENTRE]
    error = length * (other[ERROR] + SLACK * rule.centre_length) + (own[ERROR] + ROUGH * length) * np.sqrt(other[SIZE])
    error = error + TINY if own[NORM] and other[NORM] else abs(xy)  # with a zero row, 0 must be in the range
    most = np.sqrt(own[NORM] * other[NORM]) * (1 + SLACK)
    low, high = max(xy - error, -most), min(xy + error, most)
    low, high = score(rule.formula, low, own[NORM], other[NORM]), score(rule.formula, high, own[NORM], other[NORM])
    return low - SLACK * abs(low), high + SLACK * abs(high)


@helper
def _exact_score(rule: Rule, x: Rounded, query: int, y: Rounded, row: int, scratch: Array) -> float:
    """`Product.pair_scores`."""
    a, b, subtracts = x.rows[query], y.rows[row], rule.by_distance and not rule.to_unit
    if not (subtracts or (x.measures[query, NORM] and y.measures[row, NORM])):
        return score(rule.formula, 0.0, x.measures[query, NORM], y.measures[row, NORM])
    total = ordered_sum(a, b, subtracts, scratch)
    if subtracts:
        return score(rule.formula, 0.0, total, 0.0)
    if rule.highest < np.inf and not x.exact_norms[query]:  # the dot product needs no norms
        x.exact_norms[query] = ordered_sum(a, a, False, scratch)
    if rule.highest < np.inf and not y.exact_norms[row]:
        y.exact_norms[row] = ordered_sum(b, b, False, scratch)
    return min(max(score(rule.formula, total, x.exact_norms[query], y.exact_norms[row]), rule.lowest), rule.highest)


@helper
def _drop_hopeless(kept: Kept, query: int) -> None:
    rows, highs, size = kept.candidates[query], kept.highs[query], 0
    for at in range(kept.sizes[query]):
        rows[size], highs[size] = rows[at], highs[at]
        size += not -highs[at] < kept.floors[query]
    kept.sizes[query] = size


@helper
def _score_candidates(rule: Rule, x: Rounded, y: Rounded, kept: Kept, query: int, scratch: Array) -> None:
    """The most promising first, until the rest cannot be among the best."""
    rows, highs, size = kept.candidates[query], kept.highs[query], kept.sizes[query]
    best_rows, best, floor = kept.rows[query], kept.scores[query], kept.floors[query]
    for root in range(size // 2 - 1, -1, -1):
        sift_down(rows, highs, root, size, rows[root], highs[root])
    while size and not -highs[0] < floor:
        row, size = rows[0], size - 1
        sift_down(rows, highs, 0, size, rows[size], highs[size])
        fetch(y.rows[rows[0]], 0)
        value = _exact_score(rule, x, query, y, row, scratch)
        kept.counts[0] += 1
        if is_worse(best[0], best_rows[0], value, row):
            sift_down(best_rows, best, 0, len(best), row, value)
            floor = max(floor, best[0])
    kept.sizes[query] = 0
    _set_floor(rule, x, kept, query, floor)


@helper
def _offer(rule: Rule, x: Rounded, y: Rounded, kept: Kept, query: int, row: int, dot: float, scratch: Array) -> None:
    low, high = _bounds(rule, x.measures[query], y.measures[row], dot)
    if high < kept.floors[query]:
        return
    lows = kept.lows[query]
    if not len(lows):
        value, at = _exact_score(rule, x, query, y, row, scratch), kept.counts[1]
        kept.rows[0, at], kept.rows[1, at], kept.scores[0, at] = query, row, value
        kept.counts[0], kept.counts[1] = kept.counts[0] + 1, at + (value >= kept.floors[query])
        return
    size, capacity = kept.sizes[query], kept.candidates.shape[1]
    kept.candidates[query, size], kept.highs[query, size], kept.sizes[query] = row, -high, size + 1
    if low > lows[0]:
        sift_down(kept.low_rows[query], lows, 0, len(lows), row, low)
        if lows[0] > kept.floors[query]:
            _set_floor(rule, x, kept, query, lows[0])
    if size + 1 == capacity:
        _drop_hopeless(kept, query)
        if 2 * kept.sizes[query] > capacity:
            _score_candidates(rule, x, y, kept, query, scratch)


@Kernel
def scan(
    rule: Rule,
    height: Constant,
    x: Rounded,
    y: Rounded,
    panels: tuple[int, int],
    own: tuple[int, bool, Array],
    kept: Kept,
    scratch: tuple[Array, Array, Array],
) -> int:
    """Offer each query the rows of these panels. Returns the panel that it got to before the list of hits filled.

    `own` is the library row of the first query, or a negative number; whether only later rows count; and the mask.
    """
    (first_own, triangle, allowed), (sums, dots, terms), n_queries = own, scratch, len(kept.floors)
    for query in range(n_queries):
        _set_floor(rule, x, kept, query, kept.floors[query])
    for panel in range(panels[0], panels[1]):
        if not kept.lows.shape[1] and kept.counts[1] + n_queries * PANEL > kept.scores.shape[1]:
            return panel
        first, wanted = panel * PANEL, np.uint64(0)
        for lane in range(min(PANEL, len(y.rows) - first)):
            wanted |= np.uint64(not len(allowed) or allowed[first + lane]) << np.uint64(lane)
        for top in range(0, n_queries if wanted else 0, value_of(height)):
            multiply_panel(height, x.words, top, y.words[panel], sums)
            for query in range(top, min(top + value_of(height), n_queries)):
                excess = np.int32(UNSIGNED_OFFSET * x.measures[query, TOTAL])
                lanes = passing_lanes(
                    sums[query - top], excess, x.terms[query], y.terms[panel], kept.least[query], dots
                )
                lanes &= wanted
                while lanes:
                    lane, lanes = lowest_bit(lanes), without_lowest_bit(lanes)
                    if first + lane > first_own + query or (first + lane < first_own + query and not triangle):
                        _offer(rule, x, y, kept, query, first + lane, np.float64(dots[lane]), terms)
    return panels[1]


@Kernel
def finish_top_k(rule: Rule, x: Rounded, y: Rounded, kept: Kept, scratch: Array) -> None:
    for query in range(len(kept.floors)):
        _drop_hopeless(kept, query)
        _score_candidates(rule, x, y, kept, query, scratch)
        rank(kept.rows[query], kept.scores[query])
