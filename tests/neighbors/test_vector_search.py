"""Real vectors through each of the filters: the scan, and the products in bytes and in 16 bits."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

import gpusim
from gpusim import Vectors
from gpusim.backend import to_host
from gpusim.engines import Job
from gpusim.gemm import Gemm
from gpusim.metrics import resolve
from gpusim.tiles.sides import Side

from ..oracle import REAL_METRICS, ranking

same, close = np.testing.assert_array_equal, np.testing.assert_allclose


@pytest.fixture
def compiled(monkeypatch):
    """The compiled engine, with scans cut into several steps, and small libraries rounded to bytes."""
    from gpusim.accelerators.cpu import CpuReals, byte_search, reals

    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    monkeypatch.setattr(reals, "MAX_SCAN_VALUES", 50_000)
    for name, value in ("MIN_ROWS", 256), ("MIN_ROWS_PER_HIT", 16), ("MIN_QUERIES", 13), ("MAX_WASTE", 0.03):
        monkeypatch.setattr(byte_search, name, value)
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


@pytest.mark.parametrize(("stored", "asked"), ["ff", "ee", "bb", "Bd"])
def test_a_few_queries_again_and_again(compiled, stored, asked):
    random = np.random.default_rng(0)
    rows = random.normal(0, 30, (2500, 67)).clip(-127, 127)
    rows = (abs(rows) if stored == "B" else rows).astype(stored)
    rows[5], rows[2000:2003] = 0, rows[7]
    library = Vectors(rows)
    for metric in REAL_METRICS if stored == "f" else ["cosine"]:
        for queries in rows[7:8].astype(asked), random.normal(0, 30, (3, 67)).astype(asked), rows[5:6].astype(asked):
            expected = check(queries, library, rows, metric, k=12)
            found = gpusim.threshold_search(queries, library, threshold=0.2, metric=metric)
            same(found.to_scipy().toarray() > 0, expected >= 0.2)
            close(gpusim.pairwise_similarity(queries, library, metric=metric), expected, atol=1e-5)


def test_a_library_keeps_its_filter(compiled, monkeypatch):
    rows = np.random.default_rng(1).standard_normal((3000, 96), np.float32)
    library = Vectors(rows).prepare("cosine")
    monkeypatch.setattr(Side, "_measure", None)
    monkeypatch.setattr("gpusim.accelerators.cpu.byte_search._shift_of", None)
    check(rows[:1], library, rows, "cosine", k=5)


def test_an_array_keeps_nothing_between_calls(compiled):
    rows = np.random.default_rng(2).standard_normal((2500, 40), np.float32)
    for _ in range(3):
        check(rows[:1], rows, rows, "cosine", k=5)
        rows[::2] *= np.linspace(0.1, 9, 40, dtype=np.float32)


def hard_rows(case, width=77):
    random = np.random.default_rng(3)
    rows = random.standard_normal((700, width))
    if case == "half steps":  # each value is rounded by nearly half a step, and the queries lie along what is lost
        signs = random.choice([-1, 1], (7, width))
        rows = random.integers(-3, 3, (700, width)) + 0.499 * np.resize(signs, (700, width))
        rows[:, 0], rows[:7] = random.choice([-127, 127], 700), 20 * signs
    elif case == "offset":
        rows = 1e5 + rows[:, :3] @ rows[:3] + 1e-3 * rows
    elif case == "outliers":
        rows[:, [3, 40]] = 60 * rows[:, [3, 40]] + 100
    elif case == "mixed scales":
        rows *= 10.0 ** random.uniform(-22, 8, (700, 1))
    elif case == "near duplicates":
        rows = rows[np.arange(700) % 2] + 1e-6 * rows
    rows[9], rows[400:403] = 0, rows[8]
    return rows


@pytest.mark.parametrize("metric", ["cosine", "tanimoto", "euclidean", "dot"])
@pytest.mark.parametrize("case", ["plain", "half steps", "offset", "outliers", "mixed scales", "near duplicates"])
def test_the_filter_in_bytes_loses_no_hit(compiled, case, metric):
    """Against the score of every pair, bit for bit."""
    from gpusim.accelerators.cpu.byte_search import ByteSearch

    rows = hard_rows(case)
    mask = np.arange(700) % 3 > 0 if case == "plain" else None
    job = Job(Vectors(rows[:30]), Vectors(rows), False, resolve(metric), allowed=mask)
    expected = Gemm().tiles(job, np.dtype(float)).pair_scores(*np.indices((30, 700)).reshape(2, -1)).reshape(30, 700)
    expected = expected if mask is None else np.where(mask, expected, -np.inf)
    if not (search := ByteSearch.of(job, 5)):
        pytest.skip("this processor multiplies floats faster")
    indices, scores = search.top_k(5)
    same(indices, ranking(expected)[:, :5])
    same(scores, np.take_along_axis(expected, indices, 1))
    for threshold in np.quantile(scores, [0, 0.5], method="nearest"):
        found, batches = np.zeros(expected.shape, int), []
        search.threshold(threshold, batches.append)
        for hits in batches:
            np.add.at(found, hits[:2], 1)
            same(hits.scores, expected[hits[:2]])
        same(found, expected >= threshold)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("case", ["plain", "offset", "outliers", "half steps of 16 bits"])
def test_the_filter_in_16_bits_stays_within_its_margin(compiled, case, metric):
    from gpusim.accelerators.cpu.reals import INTEGER_NORM, RoundedProduct

    rows = hard_rows(case).astype(np.float32)
    if case == "half steps of 16 bits":  # every value is rounded the same way, by nearly half a step
        rows[:, 1:] = 3626.499
        rows[:, 0] = np.sqrt(INTEGER_NORM**2 - 76 * 3626.499**2)
    job = Job(Vectors(rows[:30]), Vectors(rows), False, resolve(metric))
    tiles = RoundedProduct(job, np.dtype(np.float32), compiled.apply, for_search=True)
    errors = abs(tiles.scores(slice(3, 30), slice(5, 700)) - brute_force(rows[3:30], rows[5:], metric))
    assert errors.max() <= tiles.margin < 2e-3


@pytest.mark.parametrize(("case", "is_sharp"), [("offset", True), ("outliers", True), ("near duplicates", False)])
def test_floats_take_over_where_bytes_rule_out_too_little(compiled, case, is_sharp):
    from gpusim.accelerators.cpu import byte_search

    rows = Vectors(hard_rows(case))
    found = byte_search.ByteSearch.of(Job(rows, rows, True, resolve("cosine")), 3)
    assert bool(found) == (is_sharp and byte_search.HAS_INTEGER_DOTS)


@pytest.mark.parametrize("features", ["+avx2,+fma", "+sse2"])
def test_the_product_in_bytes_on_other_processors(features, tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")
    code = """
import numpy as np
from numba import njit
from gpusim.accelerators.cpu.byte_product import HEIGHT, PANEL, N_BOUND_TERMS, QUERY_LEVELS, screen_many
random = np.random.default_rng(0)
a = random.choice([-QUERY_LEVELS, -3, 0, QUERY_LEVELS], (HEIGHT, 40)).astype(np.int8)
b = random.choice([1, 128, 255], (PANEL, 40)).astype(np.uint8)
words = np.c_[a.view("i4"), -128 * a.sum(axis=1, dtype="i4")]
weights, terms = np.zeros((HEIGHT, N_BOUND_TERMS + 1), "f4"), np.ones((N_BOUND_TERMS, PANEL), "f4")
weights[:, 0] = 1
dots, passing = np.empty((HEIGHT, PANEL), "f4"), np.empty(HEIGHT, "u8")
screen = njit(lambda a, weights, b, terms, dots, passing: screen_many(a, weights, 0, b, terms, dots, passing))
screen(words, weights, b.view("i4").T.copy(), terms, dots, passing)
assert PANEL == 16 and (dots == a.astype(int) @ (b.T.astype(int) - 128)).all()
assert (passing == (dots >= 0) @ 2 ** np.arange(PANEL)).all()
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sparse_kernel_adds_as_scipy_does(compiled, dtype):
    random = np.random.default_rng(5)
    X = csr_array(
        (random.standard_normal((150, 300)) * (random.random((150, 300)) < np.linspace(0, 0.6, 300))).astype(dtype)
    )
    wide = X.astype(np.float64)
    tiles = compiled.tiles(Job(Vectors(X[:20]), Vectors(X), False, resolve("dot")), np.dtype(float), for_search=True)
    assert type(tiles).__name__ == "SparseProduct"
    same(tiles.scores(slice(3, 20), slice(10, 150)), (wide[3:20] @ wide[10:].T).toarray())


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
