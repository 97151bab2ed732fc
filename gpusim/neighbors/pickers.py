"""Diverse subsets: MaxMin and Leader. Both work in rounds of many picks, each a few engine calls."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import backend, engines
from ..backend import Array, Namespace
from ..engines import Hits, Job
from ..metrics import MetricOption
from ..rows import Operands
from ..runtime.progress import Advance, ProgressOption, part, reporting, silent
from .arguments import checked_k, checked_threshold, least_score, symmetric_operands
from .butina import exclude_spheres
from .collect import collect
from .duplicates import top_k_among_copies
from .graph import graph_of

MIN_COLLECTION = 1024  # a `first` this long is searched once as a library, and left out of later rounds
MIN_ROUND, MAX_LEADER_ROUND, MAX_MAXMIN_ROUND = 256, 4096, 750


def _whole_set(operands: Operands, xp: Namespace, advance: Advance) -> Job:
    """The set against itself, checked, and copied to the GPU once if there is room for every round's subsets."""
    x = operands.x
    can_move = not x.is_sparse and x.anchor.dtype.isnative
    if xp is not np and can_move and not backend.on_device(x.anchor) and backend.fits(xp, 4 * x.nbytes):
        x = x.to("cuda")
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
    first: ArrayLike | None = None,
    device: backend.DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """The rows that no earlier pick resembles by `threshold` or more, in input order.

    These are the picks of RDKit's `LeaderPicker` at the distance `1 - threshold + 1e-9`. The metric must be
    symmetric; for "euclidean", `threshold` is the greatest distance. The other arguments are those of `top_k`.

    Parameters
    ----------
    first : int or sequence of int, optional
        Rows that are picked already, such as a collection to add to. They open the result, even if alike.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.leader([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5)
    array([0, 2])
    >>> gpusim.leader([[1, 1, 0], [1, 1, 1], [0, 0, 1]], threshold=0.5, first=[1])
    array([1, 2])
    """
    operands = symmetric_operands(X, metric, "leader")
    least = least_score(checked_threshold(threshold, metric), operands.dtype, operands.metric)
    owned = _checked_first(first, len(operands.x))
    waiting = _others(owned, len(operands.x))
    placement, n = engines.place(device, operands, n_pairs=len(operands.x) * len(waiting)), len(waiting)
    with placement.active(), reporting(progress, "leader") as advance:
        job = _whole_set(operands, placement.xp, silent)
        picks, size = [owned], MIN_ROUND
        if len(owned) and len(waiting):
            share = len(owned) / len(job.x)
            closest = _closest(replace(_between(job, owned, waiting), advance=part(advance, share)), least)
            waiting, advance = waiting[closest < least], part(advance, 1 - share)
            advance(1 - len(waiting) / n)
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
    k: int | None = None,
    threshold: float | None = None,
    metric: MetricOption = "tanimoto",
    first: ArrayLike | None = None,
    seed: int | None = None,
    device: backend.DeviceOption = None,
    progress: ProgressOption = False,
) -> Array:
    """Diverse rows, in pick order: each is the row least similar to its closest earlier pick.

    Ties go to the lower index, and no row is picked twice. It stops at `k`, at `threshold`, or when no row is left.
    These are the picks of RDKit's `MaxMinPicker`. The metric must be symmetric.

    Parameters
    ----------
    k : int, optional
        The most picks.
    threshold : float, optional
        Stop before the first row whose closest pick is at least this similar, or for "euclidean" at most this far.
    first : int or sequence of int, optional
        The picks to begin with, such as a collection to add to. They count towards `k`.
    seed : int, optional
        Without `first`, draws the first pick, the same one as RDKit does. With neither, it is random.

    Examples
    --------
    >>> import gpusim
    >>> gpusim.maxmin([[1, 1, 0], [1, 1, 1], [0, 0, 1]], k=2, first=[0])
    array([0, 2])
    """
    if k is None and threshold is None:
        raise TypeError("maxmin needs k, threshold or both, to know where to stop")
    operands = symmetric_operands(X, metric, "maxmin")
    n, least = len(operands.x), np.inf
    if threshold is not None:
        least = least_score(checked_threshold(threshold, metric), operands.dtype, operands.metric)
    picks, k = _checked_first(first, n), n if k is None else min(checked_k(k), n)
    if len(picks) > k:
        raise ValueError(f"first holds {len(picks)} picks, which count towards k, but k is {k}")
    if k and not len(picks):
        picks = np.array([_draw(n, seed)])
    placement = engines.place(device, operands, n_pairs=(n - len(picks)) * k)
    with placement.active(), reporting(progress, "maxmin") as advance:
        job = _whole_set(operands, placement.xp, advance)
        if len(picks) < k:
            picks = np.concatenate([picks, _add_farthest(job, picks, k, least)])
        return placement.deliver(picks)


def _checked_first(first: ArrayLike | None, n: int) -> np.ndarray:
    rows = backend.to_host(backend.as_array([] if first is None else first, "first"))
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError("first must be a row index or a sequence of them")
    rows = rows.astype(np.int64).ravel()
    if len(outside := rows[(rows < 0) | (rows >= n)]):
        raise ValueError(f"first holds {outside[0]}, but the rows of X are 0 to {n - 1}")
    if np.bincount(rows).max(initial=0) > 1:
        raise ValueError("first holds an index twice")
    return rows


def _others(picks: np.ndarray, n: int) -> np.ndarray:
    is_other = np.ones(n, bool)
    is_other[picks] = False
    return np.flatnonzero(is_other)


def _closest(job: Job, floor: float = -np.inf) -> np.ndarray:
    """Each row of y's best score with the many rows of x, or anything lower if that is under `floor`."""
    floors = np.full(len(job.y), np.nextafter(floor, -np.inf))
    indices, scores = map(backend.to_host, top_k_among_copies(replace(job, x=job.y, y=job.x, floors=floors), 1))
    return np.where(indices >= 0, scores, -np.inf)[:, 0]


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


def _add_farthest(job: Job, first: np.ndarray, k: int, least: float) -> np.ndarray:
    """The picks that follow `first`.

    Each round picks from a pool of the farthest rows, so all rows are scored only once a round.
    """
    advance, job, n_picks = part(job.advance, 1 / k), replace(job, advance=silent), len(first)  # counts picks
    rows, nearest, new, added = np.arange(len(job.x)), np.full(len(job.x), -np.inf), first, [first[:0]]
    if len(first) >= MIN_COLLECTION:
        rows, new = _others(first, len(job.x)), first[:0]
        nearest = _closest(replace(_between(job, first, rows), advance=part(advance, len(first))))
        job = _between(job, rows)
    while True:
        if len(new):
            update = replace(job, x=job.x[new], y=job.x, is_self=False, advance=part(advance, len(new) / 2))
            n_pairs = len(rows) * (k if len(added) == 1 else len(new))
            np.maximum(nearest, backend.to_host(engines.nearest(update, n_pairs)), out=nearest)
            nearest[new] = np.inf
        is_open = nearest < least
        n_open = int(np.count_nonzero(is_open))  # the others can never be picked
        if n_picks + n_open < k:
            advance(k - n_picks - n_open)
            k = n_picks + n_open
        if 2 * n_open <= len(rows):
            rows, nearest, job = rows[is_open], nearest[is_open], _between(job, np.flatnonzero(is_open))
        if not len(rows):
            return np.concatenate(added)
        size = min(MIN_ROUND + 4 * n_picks, MAX_MAXMIN_ROUND)
        farthest = _lowest(nearest, size + 1)
        outsider = (nearest[farthest[size]], farthest[size]) if len(farthest) > size else (np.inf, 0)
        pool = np.sort(farthest[:size])
        new = _pick_from_pool(_between(job, pool), nearest[pool], pool, min(outsider, (least, 0)), k - n_picks)
        added.append(rows[new])
        advance(len(new) / 2)
        if (n_picks := n_picks + len(new)) == k:
            return np.concatenate(added)


def _pick_from_pool(job: Job, nearest: np.ndarray, pool: np.ndarray, outsider: tuple[float, int], most: int) -> Array:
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
    return np.array(picks)
