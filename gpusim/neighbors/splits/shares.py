"""The sizes of a split's parts: what was asked, and how whole groups of rows are dealt out to meet it."""

from numbers import Real
from typing import Any

import numpy as np

from ... import backend
from ...runtime import pricing
from ...runtime.jit import Kernel
from ...runtime.threads import spans

TOLERANCE = 0.02  # of a part's share of the kept rows
INSIDE = 1 - 1e-9  # keeps a share off the edge of its tolerance, where rounding would decide


def checked_sizes(sizes: Any) -> np.ndarray:
    """The sizes as shares that add up to 1."""
    given = backend.to_host(sizes).tolist() if hasattr(sizes, "__dlpack__") else sizes
    is_list = hasattr(given, "__iter__") and not isinstance(given, str | dict | set)
    given = list(given) if is_list else []
    if len(given) < 2 or any(isinstance(size, bool) or not isinstance(size, Real) for size in given):
        raise TypeError(f"sizes must be two or more numbers, such as (0.8, 0.2) or [1] * 5, not {sizes!r}")
    shares = np.array(given, np.float64)
    if not ((shares > 0) & (shares < np.inf)).all():
        raise ValueError(f"each of sizes must be positive and finite, but they are {sizes!r}")
    if shares.max() < 1 and abs(shares.sum() - 1) > TOLERANCE:  # a slip, or a last part that was left out
        raise ValueError(f"sizes add up to {shares.sum():.4g}; give the size of every part, such as (0.8, 0.1, 0.1)")
    return shares / shares.sum()


def slack_of(shares: np.ndarray) -> np.ndarray:
    """How far we let each share move to save rows. A small part gets less than the tolerance."""
    return np.minimum(TOLERANCE, shares / 10) * INSIDE**2


def most_kept(counts: np.ndarray, shares: np.ndarray, n_rows: int, fewest: int = 1) -> np.ndarray | None:
    """The most rows of parts with these `counts` whose shares are within the tolerance, from `fewest` to `n_rows`."""
    for span in reversed(spans(min(n_rows, int(counts.sum())) + 1, 1024, fewest)):
        totals = np.arange(span.start, span.stop)[:, None]
        least = np.maximum(1, np.ceil(totals * (shares - TOLERANCE * INSIDE))).astype(np.int64)
        most = np.minimum(counts, np.floor(totals * (shares + TOLERANCE * INSIDE))).astype(np.int64)
        fits = (least <= most).all(axis=1) & (least.sum(axis=1) <= totals[:, 0]) & (totals[:, 0] <= most.sum(axis=1))
        if fits.any():
            last = np.flatnonzero(fits)[-1]
            kept, total = most[last], totals[last, 0]
            while kept.sum() > total:
                kept[np.where(kept > least[last], kept - total * shares, -np.inf).argmax()] -= 1
            return kept
    return None


def _rooms(counts: np.ndarray, n_free: int, shares: np.ndarray) -> np.ndarray:
    """How many of `n_free` more rows each part should get, with any shortfall shared in proportion to slack."""
    missing, slack = np.maximum(1, shares * (counts.sum() + n_free)) - counts, slack_of(shares)
    levels = np.sort(np.append(missing / slack, 0))[::-1]
    level = np.interp(n_free, np.maximum(0, missing - levels[:, None] * slack).sum(axis=1), levels)
    return np.maximum(0, missing - level * slack)


@Kernel
def _deal(weights: np.ndarray, draws: np.ndarray, rooms: np.ndarray, parts: np.ndarray) -> None:
    """Put each group in a part that has room for it, drawn in proportion to that room; or else in the roomiest."""
    for group in range(len(weights)):
        weight, chosen, total = weights[group], 0, 0.0
        for part in range(len(rooms)):
            total += rooms[part] if rooms[part] >= weight else 0.0
            chosen = part if rooms[part] > rooms[chosen] else chosen
        left = draws[group] * total
        for part in range(len(rooms)):
            if left > 0 and rooms[part] >= weight:
                chosen, left = part, left - rooms[part]
        parts[group] = chosen
        rooms[chosen] -= weight


def deal(
    weights: np.ndarray, counts: np.ndarray, shares: np.ndarray, random: np.random.Generator, evenly: bool = False
) -> np.ndarray:
    """A part for each group of `weights` rows, largest first, where the parts already have `counts` rows.

    Dealing `evenly` gives every group to the roomiest part, which fits large groups better than a draw does.
    """
    order = random.permutation(len(weights))
    order = order[np.argsort(-weights[order], kind="stable")]
    draws = np.zeros(len(order)) if evenly else random.random(len(order))
    dealt, parts = np.empty((2, len(order)), np.int64)
    kernel = _deal.if_worthwhile(pricing.estimate(steps=4 * len(order) * len(shares)))
    kernel(weights[order], draws, _rooms(counts, int(weights.sum()), shares), dealt)
    parts[order] = dealt
    return parts
