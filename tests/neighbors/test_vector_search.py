"""Real vectors through each of the filters: the scan, a kept library's bytes, and the 16-bit product."""

import numpy as np
import pytest

import gpusim
from gpusim import Vectors
from gpusim.backend import to_host
from gpusim.engines import Job
from gpusim.metrics import resolve
from gpusim.tiles.sides import Side

from ..oracle import REAL_METRICS, ranking

same, close = np.testing.assert_array_equal, np.testing.assert_allclose


@pytest.fixture
def compiled(monkeypatch):
    """The compiled engine, with scans cut into several steps."""
    from gpusim.accelerators.cpu import CpuReals, reals

    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    monkeypatch.setattr(reals, "MAX_SCAN_VALUES", 50_000)
    return CpuReals()


def brute_force(X, Y, metric):
    X, Y = X.astype(np.longdouble), Y.astype(np.longdouble)
    xy, xx, yy = X @ Y.T, (X * X).sum(axis=1)[:, None], (Y * Y).sum(axis=1)
    below = {"cosine": np.sqrt(xx * yy), "dice": (xx + yy) / 2, "tanimoto": xx + yy - xy}[metric]
    return (xy / (below + (below == 0))).astype(float)


def check(queries, library, rows, metric, k):
    expected = brute_force(queries, rows, metric)
    best = ranking(expected, False)[:, :k]
    indices, scores = map(to_host, gpusim.top_k(queries, library, k=k, metric=metric))
    same(indices, best)
    close(scores, np.take_along_axis(expected, best, 1), rtol=0, atol=4 * np.finfo(scores.dtype).eps)
    return expected


@pytest.mark.parametrize(("stored", "asked"), ["ff", "ee", "fd", "dd", "bb", "Bf"])
def test_a_few_queries_again_and_again(compiled, stored, asked):
    random = np.random.default_rng(0)
    rows = random.normal(0, 30, (2500, 67)).clip(-127, 127)
    rows = (abs(rows) if stored == "B" else rows).astype(stored)
    rows[5], rows[2000:2003] = 0, rows[7]
    library = Vectors(rows)
    for metric in REAL_METRICS:
        for queries in rows[7:8].astype(asked), random.normal(0, 30, (3, 67)).astype(asked), rows[5:6].astype(asked):
            expected = check(queries, library, rows, metric, k=12)
            found = gpusim.threshold_search(queries, library, threshold=0.2, metric=metric)
            same(found.to_scipy().toarray() > 0, expected >= 0.2)
            close(gpusim.pairwise_similarity(queries, library, metric=metric), expected, atol=1e-5)


def test_a_library_keeps_its_norms_and_its_filter(compiled, monkeypatch):
    rows = np.random.default_rng(1).standard_normal((3000, 96), np.float32)
    library = Vectors(rows).prepare("cosine")
    measure = Side._measure
    monkeypatch.setattr(Side, "_measure", lambda side, dtype: side.n_rows == 1 and measure(side, dtype))
    monkeypatch.setattr("gpusim.accelerators.cpu.real_kernels.encode", None)
    job = Job(Vectors(rows[:1]), library, False, resolve("cosine"))
    assert compiled.filter(job, lambda scores: 0.4).margin > 1e-3
    check(rows[:1], library, rows, "cosine", k=5)


def test_an_array_keeps_nothing_between_calls(compiled):
    rows = np.random.default_rng(2).standard_normal((2500, 40), np.float32)
    for _ in range(3):
        check(rows[:1], rows, rows, "cosine", k=5)
        rows[::2] *= np.linspace(0.1, 9, 40, dtype=np.float32)


@pytest.mark.parametrize("n_queries", [1, 31])
@pytest.mark.parametrize("metric", REAL_METRICS)
def test_margins_hold_where_every_rounding_goes_one_way(compiled, n_queries, metric):
    """Each value lies just short of half a step past a byte's step, and the queries lie along what is lost."""
    random = np.random.default_rng(3)
    signs = random.choice([-1, 1], (n_queries, 77))
    rows = random.integers(-9, 9, (203, 77)) + 0.499 * np.resize(signs, (203, 77))
    rows[:, 0] = 127
    queries = np.concatenate([(20 * signs)[: -(-n_queries // 2)], rows[: n_queries // 2]]).astype(np.float32)
    job = Job(Vectors(queries), Vectors(rows.astype(np.float32)).prepare(metric), False, resolve(metric))
    tiles = compiled.tiles(job, np.dtype(np.float32), for_search=True)
    tiles = tiles.rounded() or tiles
    errors = abs(tiles.scores(slice(0, n_queries), slice(0, 203)) - brute_force(queries, job.y.data, metric))
    assert errors.max() <= tiles.margin
    assert n_queries > 1 or errors.max() > tiles.margin / 6


@pytest.mark.parametrize("shape", [(24, 24, 32), (37, 53, 33), (25, 300, 1100)], ids=str)
def test_small_counts_multiply_exactly(compiled, shape):
    n_x, n_y, width = shape
    X, Y = (np.random.default_rng(n).integers(-900, 900, (n, width)) for n in (n_x, n_y))
    xy = X @ Y.T
    same(gpusim.pairwise_similarity(X, Y, metric="dice"), 2 * xy / np.add.outer((X * X).sum(1), (Y * Y).sum(1)))


def test_many_hits_for_many_queries(engine, monkeypatch):
    monkeypatch.setattr("gpusim.tiles.search.COLUMNS_PER_HIT", 1)
    monkeypatch.setattr("gpusim.gemm.HOST_TILE", 64)
    rows = np.random.default_rng(4).standard_normal((930, 33), np.float32)
    rows[30:] = rows[30:][np.argsort(rows[30:] @ rows[0])]  # the first query's list fills again and again
    for k in 3, 100:
        check(rows[:30], engine.asarray(rows[30:]), rows[30:], "cosine", k)


def test_subnormal_float32(engine):
    rows = np.float32([[3, 4], [4, 3], [1, 0], [0, 0]]) * np.float32(2**-149)
    expected = brute_force(rows, rows, "cosine")
    for given in engine.asarray(rows), Vectors(engine.asarray(rows)):
        close(to_host(gpusim.pairwise_similarity(given, metric="cosine")), expected, rtol=1e-7)
        check(rows[:3], given, rows, "tanimoto", k=3)
    mask, map_ = engine.asarray(np.float32([[[1, 1, 0]], [[0.5, 2**-140, 0.5]]]))
    assert gpusim.pairwise_similarity(mask, map_, metric="continuous_dice").item() == pytest.approx(2 / 3)
