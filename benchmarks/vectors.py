"""Searches of real vectors."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gpusim

from . import peers
from .harness import Options, Row, median_time, race
from .search import against_faiss_cosine

N_ROWS, WIDTH, K = 200_000, 384, 10


def _normal(n_rows: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, width), np.float32)


def _one_query_row(rows: np.ndarray, peer: str, theirs: Callable[[], tuple], target: float) -> Row:
    search = partial(gpusim.top_k, rows[:1], k=K, metric="cosine")
    job = f"one cosine query in 200k × {WIDTH} {rows.dtype}, prepared"
    ours = partial(search, gpusim.Vectors(rows[1:]).prepare("cosine"))
    return race(job, ours, peer, theirs, _same_scores, target, unprepared=partial(search, rows[1:]))


def _same_scores(ours: tuple[np.ndarray, ...], theirs: tuple[np.ndarray, ...]) -> bool:
    return np.allclose(ours[1], theirs[0], rtol=0, atol=1e-3)


def one_query(options: Options) -> Iterator[Row]:
    """Both sides are prepared. FAISS shares out queries, not rows, so it may be faster with a shard for each thread."""
    import faiss
    import numkong

    rows = _normal(N_ROWS + 1, WIDTH)
    faiss.normalize_L2(rows)
    half = partial(faiss.IndexScalarQuantizer, WIDTH, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)
    for dtype, peer, make, target in (
        (np.float32, "FAISS flat", partial(faiss.IndexFlatIP, WIDTH), 2),
        (np.float16, "FAISS fp16", half, 1.5),
    ):
        whole, sharded = make(), faiss.IndexShards(WIDTH, True)
        for _ in range(peers.THREADS):
            sharded.add_shard(make())
        searches = []
        for index in whole, sharded:
            index.add(rows[1:])
            searches.append(partial(index.search, rows[:1], K))
        yield _one_query_row(rows.astype(dtype), peer, min(searches, key=lambda job: median_time(job)[0]), target)
    rows = (rows * 400).astype(np.int8)

    def nearest() -> tuple[np.ndarray]:
        distances = np.asarray(numkong.cdist(rows[:1], rows[1:], "angular", threads=peers.THREADS))[0]
        return (1 - np.sort(np.partition(distances, K)[:K]),)

    yield _one_query_row(rows, "NumKong", nearest, 1)


def many_hits(options: Options) -> Iterator[Row]:
    rows = _normal(31_000, WIDTH)
    yield against_faiss_cosine(f"top 1,000 cosine, 1,000 × 30k × {WIDTH}", rows[:1000], rows[1000:], k=1000)


def narrow_rows(options: Options) -> Iterator[Row]:
    rows = _normal(102_000, 96)
    yield against_faiss_cosine("top 10 cosine, 2,000 × 100k × 96", rows[:2000], rows[2000:])
    yield against_faiss_cosine("top 10 cosine, 20,000 × 1,000 × 96", rows[:20_000], rows[-1000:])


def self_matrix(options: Options) -> Iterator[Row]:
    from scipy.linalg.blas import ssyrk

    rows = _normal(7001, 512)

    def agree(ours: np.ndarray, dots: np.ndarray) -> bool:
        return np.allclose(ours[0], dots[0] / np.sqrt(dots[0, 0] * dots.diagonal()), atol=1e-5)

    ours, theirs = partial(gpusim.pairwise_similarity, rows, metric="cosine"), partial(ssyrk, 1, rows.T, trans=1)
    yield race("cosine self-matrix, 7,001 × 512 float32", ours, "a bare `syrk`, one triangle", theirs, agree, 1 / 1.05)
    yield race("cosine self-matrix, 7,001 × 512 float32", ours, "`X @ X.T`", lambda: rows @ rows.T, agree)


GROUPS = [one_query, many_hits, narrow_rows, self_matrix]
