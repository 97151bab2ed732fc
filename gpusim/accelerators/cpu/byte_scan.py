"""The loop of a search of real rows in bytes. The product only bounds each score; hits are scored from the rows.

Rounding moved a query by at most e and a library row by at most f. So their distance is within e + f of the rounded
rows' distance, which bounds the Euclidean distance, and the cosine too, as 1 − d²/2 for unit rows. For the other
metrics, xy is within e·|y| + |x|·f of the rounded product. Either way, "may reach the floor" is a weighted sum of a few
numbers of the library row, which `screen_many` takes for a whole panel.

`scan` lists those candidates, and `settle` scores them. A top k raises each floor by the candidates' lower bounds, so
few are left to score.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.heaps import is_worse, sift_down
from ...runtime.jit import Constant, Kernel, helper
from ...tiles.hits import Hits
from .byte_product import (
    ALONG_CENTRE,
    BIASES,
    ERROR,
    ERRORS,
    HEIGHT,
    LEAST,
    LENGTHS,
    NORM,
    NORMS,
    PANEL,
    SIZE,
    TINY,
    screen_many,
    screen_one,
)
from .formula import KernelFormula, evaluate, score
from .real_kernels import fetch, ordered_sum
from .simd import lowest_bit, without_lowest_bit

Array = np.ndarray

ROUGH = 2.0**-17  # exceeds the share by which the float32 steps of `screen_many` can err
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
    """What `encode` made of one side."""

    words: Array
    terms: Array  # of each panel; or each query's weights
    measures: Array


class Exact(NamedTuple):
    """One side's rows, and their squared norms, which are NaN until a pair needs one."""

    rows: Array
    norms: Array


class Kept(NamedTuple):
    """For each query of a task. A threshold search has a k of 0."""

    floors: Array
    lows: Array  # (queries, k): heaps of the best lower bounds
    low_rows: Array
    scores: Array  # (queries, k): heaps of the best exact scores
    rows: Array
    sizes: Array  # of the lists of candidates
    candidates: Array
    highs: Array  # their upper bounds, negated


@helper
def _set_floor(rule: Rule, x: Rounded, kept: Kept, query: int, floor: float) -> None:
    kept.floors[query], weights, own = floor, x.terms[query], x.measures[query]
    if not floor > rule.lowest:
        weights[LEAST] = -np.inf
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
    weights[LEAST] = least - ROUGH * abs(least) - TINY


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
def _exact_score(rule: Rule, x: Exact, query: int, y: Exact, row: int, scratch: Array) -> float:
    """`Product.pair_scores`."""
    a, b = x.rows[query], y.rows[row]
    if rule.by_distance and not rule.to_unit:
        return score(rule.formula, 0.0, ordered_sum(a, b, True, scratch), 0.0)
    if rule.highest == np.inf:  # the dot product needs no norms
        return score(rule.formula, ordered_sum(a, b, False, scratch), 0.0, 0.0)
    if np.isnan(x.norms[query]):
        x.norms[query] = ordered_sum(a, a, False, scratch)
    if np.isnan(y.norms[row]):
        y.norms[row] = ordered_sum(b, b, False, scratch)
    xy = ordered_sum(a, b, False, scratch) if x.norms[query] and y.norms[row] else 0.0
    return min(max(score(rule.formula, xy, x.norms[query], y.norms[row]), rule.lowest), rule.highest)


@helper
def _drop_hopeless(kept: Kept, query: int) -> None:
    rows, highs, size = kept.candidates[query], kept.highs[query], 0
    for at in range(kept.sizes[query]):
        rows[size], highs[size] = rows[at], highs[at]
        size += not -highs[at] < kept.floors[query]
    kept.sizes[query] = size


@helper
def _offer(rule: Rule, x: Rounded, y: Rounded, kept: Kept, query: int, row: int, dot: float) -> bool:
    """List a candidate. Returns whether the list is crowded, even without those that the floor has passed."""
    low, high = _bounds(rule, x.measures[query], y.measures[row], dot)
    if high < kept.floors[query]:
        return False
    size, capacity, lows = kept.sizes[query], kept.candidates.shape[1], kept.lows[query]
    kept.candidates[query, size], kept.highs[query, size], kept.sizes[query] = row, -high, size + 1
    if len(lows) and low > lows[0]:
        sift_down(kept.low_rows[query], lows, 0, len(lows), row, low)
        if lows[0] > kept.floors[query]:
            _set_floor(rule, x, kept, query, lows[0])
    if size + PANEL < capacity:
        return False
    _drop_hopeless(kept, query)
    return 2 * kept.sizes[query] > capacity


@Kernel
def scan(
    rule: Rule,
    x: Rounded,
    y: Rounded,
    rows: tuple[int, int],
    own: tuple[int, bool, Array],
    kept: Kept,
    dots: Array,
    passing: Array,
) -> int:
    """Offer each query these library rows, which start a panel. Returns the row that it got to before a list filled.

    `own` is the library row of the first query, or a negative number; whether only later rows count; and the mask.
    """
    (first_own, triangle, allowed), n_queries, is_crowded = own, len(kept.floors), False
    height = HEIGHT if 3 * n_queries > HEIGHT else 1
    for query in range(n_queries):
        _set_floor(rule, x, kept, query, kept.floors[query])
    for first in range(rows[0], rows[1], PANEL):
        if is_crowded:
            return first
        panel, wanted = first // PANEL, np.uint64(0)
        for lane in range(min(PANEL, rows[1] - first)):
            wanted |= np.uint64(not len(allowed) or allowed[first + lane]) << np.uint64(lane)
        for lane in range(PANEL if height > 1 else 0):  # some of many queries will offer these rows
            fetch(y.measures[first + lane], 0)
        for top in range(0, n_queries if wanted else 0, height):
            if height == 1:
                found = screen_one(x.words, x.terms, top, y.words[panel], y.terms[panel], dots, passing)
            else:
                found = screen_many(x.words, x.terms, top, y.words[panel], y.terms[panel], dots, passing)
            while found:
                at, found = lowest_bit(found), without_lowest_bit(found)
                query, lanes = top + at, wanted & passing[at] if top + at < n_queries else np.uint64(0)
                while lanes:
                    lane, lanes = lowest_bit(lanes), without_lowest_bit(lanes)
                    if first + lane > first_own + query or (first + lane < first_own + query and not triangle):
                        is_crowded |= _offer(rule, x, y, kept, query, first + lane, np.float64(dots[at, lane]))
    return rows[1]


@Kernel
def settle(rule: Rule, x: Exact, y: Exact, kept: Kept, least_size: int, hits: Hits, scratch: Array) -> tuple[int, int]:
    """Score the lists of at least this size, most promising first, until the rest of each cannot reach its floor.

    A threshold search writes its `hits`. Returns their number, and that of the pairs scored.
    """
    n_hits = n_scored = 0
    for query in range(len(kept.floors)):
        if kept.sizes[query] >= least_size:
            _drop_hopeless(kept, query)
        if kept.sizes[query] < least_size:
            continue
        rows, highs, size = kept.candidates[query], kept.highs[query], kept.sizes[query]
        best_rows, best, kept.sizes[query] = kept.rows[query], kept.scores[query], 0
        for root in range(size // 2 - 1, -1, -1):
            sift_down(rows, highs, root, size, rows[root], highs[root])
        while size and not -highs[0] < kept.floors[query]:
            row, size, n_scored = rows[0], size - 1, n_scored + 1
            sift_down(rows, highs, 0, size, rows[size], highs[size])
            fetch(y.rows[rows[0]], 0)
            value = _exact_score(rule, x, query, y, row, scratch)
            if not len(best):
                hits.rows[n_hits], hits.columns[n_hits], hits.scores[n_hits] = query, row, value
                n_hits += value >= kept.floors[query]
            elif is_worse(best[0], best_rows[0], value, row):
                sift_down(best_rows, best, 0, len(best), row, value)
                kept.floors[query] = max(kept.floors[query], best[0])
    return n_hits, n_scored
