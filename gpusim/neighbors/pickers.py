"""Diverse subsets: MaxMin and Leader. Both work in rounds of many picks, each a few engine calls."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import backend, engines
from ..backend import Array, Namespace
from ..engines import Hits, Job
from ..metrics import MetricOption
from ..rows import Operands, storage, to_card
from ..runtime.progress import Advance, ProgressOption, part, reporting, silent
from .arguments import checked_k, checked_threshold, least_score, symmetric_operands
from .collect import collect
from .spheres import exclude_spheres, graph_of

MIN_ROUND, MAX_LEADER_ROUND, MAX_MAXMIN_ROUND = 256, 4096, 750


def _whole_set(operands: Operands, xp: Namespace, advance: Advance) -> Job:
    """The set against itself, checked, and copied to the GPU once if there is room for every round's subsets."""
    x, data = operands.x, storage(operands.x)
    if xp is not np and isinstance(data, np.ndarray) and data.dtype.isnative and backend.fits(xp, 4 * data.nbytes):
        x = to_card(x)
    job = Job(x, x, True, operands.metric, xp, advance)
    engines.check_values(job)
    return job


def _between(job: Job, rows: np.ndarray, others: np.ndarray | None = None) -> Job:
    """The job for some of the set's rows, against `others` or against themselves."""
    x = job.x[rows]
    return replace(job, x=x, y=x if others is None else job.x[others], is_self=others is None, advance=silent)


def leader(
    X: Any,
    *,
    threshold: float,
    metric: MetricOption = "tanimoto",
    device: str | None = None,
    progress: ProgressOption = False,
) -> Array:
    """The rows that no earlier pick resembles by `threshold` or more, in input order.

    These are the picks of RDKit's `LeaderPicker` at the distance `1 - threshold + 1e-9`. The metric must be
    symmetric; the other arguments are those of `pairwise_similarity`.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.leader([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5)
    array([0, 2])
    """
    operands = symmetric_operands(X, metric, "leader")
    least = least_score(checked_threshold(threshold, metric), operands.dtype)
    placement, n = engines.place(device, operands), len(operands.x)
    with placement.active(), reporting(progress, "leader") as advance:
        job = _whole_set(operands, placement.xp, silent)
        waiting, picks, size = np.arange(n), [np.empty(0, np.int64)], MIN_ROUND
        while len(waiting):
            n_waiting, batch, waiting = len(waiting), waiting[:size], waiting[size:]
            centres, _ = exclude_spheres(graph_of(_between(job, batch), least), most_neighbors_first=False)
            picks.append(batch[np.sort(centres)])
            if len(waiting):
                waiting = waiting[~_reached(_between(job, picks[-1], waiting), least)]
            # A batch that is mostly picks has few pairs within it, and so can grow.
            size = min(max(4 * len(centres), MIN_ROUND), MAX_LEADER_ROUND)
            advance((n_waiting - len(waiting)) / n)
        return placement.deliver(np.concatenate(picks))


def _reached(job: Job, threshold: float) -> np.ndarray:
    reached = np.zeros(len(job.y), bool)

    def mark(hits: Hits) -> None:
        reached[backend.to_host(hits.columns)] = True

    engines.threshold(job, threshold, mark)
    return reached


def maxmin(
    X: Any,
    *,
    k: int,
    metric: MetricOption = "tanimoto",
    first: Any | None = None,
    seed: int | None = None,
    device: str | None = None,
    progress: ProgressOption = False,
) -> Array:
    """`k` diverse rows, in pick order: each is the row least similar to its closest earlier pick.

    Ties go to the lower index, and no row is picked twice; a `k` over the number of rows gives them all.
    These are the picks of RDKit's `MaxMinPicker`. The metric must be symmetric.

    Parameters
    ----------
    first : int or sequence of int, optional
        The picks to begin with, which count towards `k`.
    seed : int, optional
        Without `first`, draws the first pick, the same one as RDKit does. With neither, it is random.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.maxmin([[1, 1, 0], [1, 1, 1], [0, 0, 1]], k=2, first=[0])
    array([0, 2])
    """
    k = checked_k(k)
    operands = symmetric_operands(X, metric, "maxmin")
    n = len(operands.x)
    picks, k = _checked_first(first, n, k), min(k, n)
    if k and not len(picks):
        picks = np.array([_draw(n, seed)])
    placement = engines.place(device, operands, n_pairs=n * k)
    with placement.active(), reporting(progress, "maxmin") as advance:
        job = _whole_set(operands, placement.xp, advance)
        if len(picks) < k:
            picks = _farthest_first(job, picks, k)
        return placement.deliver(picks)


def _checked_first(first: Any, n: int, k: int) -> np.ndarray:
    rows = backend.to_host(backend.as_array([] if first is None else first, "first"))
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError("first must be a row index or a sequence of them")
    rows = rows.astype(np.int64).ravel()
    if len(outside := rows[(rows < 0) | (rows >= n)]):
        raise ValueError(f"first holds {outside[0]}, but the rows of X are 0 to {n - 1}")
    if len(np.unique(rows)) < len(rows):
        raise ValueError("first holds an index twice")
    if len(rows) > k:
        raise ValueError(f"first holds {len(rows)} picks, which count towards k, but k is {k}")
    return rows


def _draw(n: int, seed: int | None) -> int:
    """A uniform index by Boost's method, from a Mersenne Twister: what RDKit does with a seed."""
    if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**32):
        raise ValueError(f"seed must be None or a whole number from 0 to 2**32 - 1, not {seed!r}")
    twister = np.random.RandomState(seed)
    while (index := int(twister.randint(2**32, dtype=np.uint32)) // (2**32 // n)) >= n:
        pass
    return index


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` lowest scores, lowest first, ties to the lower index."""
    sample = values[:: max(1, min(8, len(values) // (4 * count)))]  # enough to rule out most rows
    cut = np.partition(sample, count - 1)[count - 1] if count < len(sample) else np.inf
    rows = np.flatnonzero((values <= cut) & (values < np.inf))
    return rows[np.argsort(values[rows], kind="stable")[:count]]


def _farthest_first(job: Job, first: np.ndarray, k: int) -> np.ndarray:
    """Most picks come from among the rows that were farthest a while ago, so all rows are scored only rarely."""
    nearest = np.full(len(job.x), -np.inf)
    picks, new = first.tolist(), first.tolist()
    while len(picks) < k:
        update = replace(job, x=job.x[np.array(new)], is_self=False, advance=part(job.advance, len(new) / k / 2))
        n_pairs = len(job.x) * (k if len(picks) == len(first) else len(new))
        np.maximum(nearest, backend.to_host(engines.nearest(update, n_pairs)), out=nearest)
        nearest[new] = np.inf
        size = min(MIN_ROUND + 4 * len(picks), MAX_MAXMIN_ROUND)
        rows = _lowest(nearest, size + 1)
        outsider = (nearest[rows[size]], rows[size]) if len(rows) > size else (np.inf, 0)
        pool = np.sort(rows[:size])
        new = _pick_from_pool(_between(job, pool), nearest[pool], pool, outsider, k - len(picks))
        picks += new
        job.advance(len(new) / k / 2)
    return np.array(picks)


def _pick_from_pool(job: Job, nearest: np.ndarray, pool: np.ndarray, outsider: tuple[Any, Any], most: int) -> list[int]:
    """Pick from the pool for as long as it beats the farthest row outside, which can only have come nearer."""
    scores = np.full((len(pool), len(pool)), -np.inf)
    if job.on_bits:
        engines.fill(job, scores)
    else:  # only a search scores equal real vectors exactly alike
        for hits in collect(job, np.nextafter(nearest.min(), np.inf), np):
            scores[hits.rows, hits.columns] = scores[hits.columns, hits.rows] = hits.scores
    np.fill_diagonal(scores, np.inf)
    picks: list[int] = []
    while len(picks) < most and (nearest[at := nearest.argmin()], pool[at]) < outsider:
        picks.append(int(pool[at]))
        np.maximum(nearest, scores[at], out=nearest)
    return picks
