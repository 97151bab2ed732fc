"""Real vectors: the fused formula pass, the way to and from the host, and the float16 filter."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gpusim
from gpusim import backend
from gpusim.accelerators.cuda import reals, sides, tiles
from gpusim.backend import to_host
from gpusim.metrics import METRICS
from gpusim.tiles import matrix


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (65, 5)])
@pytest.mark.parametrize("dtypes", ["fff", "fdd", "ddf"])
def test_one_pass_gives_numpys_values(gpu, shape, dtypes):
    dot, real, score = dtypes
    random = np.random.default_rng(0)
    xx, yy = (random.random(size).astype(real) for size in shape)
    xy = random.uniform(-1, 1, shape).astype(dot)  # some beyond the bounds of a cosine
    on_card = gpu.asarray(xy)
    out = on_card if dot == score else gpu.empty(shape, score)
    tiles.apply_formula(METRICS["cosine"], on_card, gpu.asarray(xx), gpu.asarray(yy), 9, out)
    expected = (xy.astype(real) / np.sqrt(np.outer(xx, yy))).clip(-1, 1).astype(score)
    np.testing.assert_array_equal(to_host(out), expected)


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("dtype", ["f4", ">f8", np.longdouble])
def test_host_rows_go_through_in_tiles(gpu, monkeypatch, fits, dtype):
    monkeypatch.setattr(matrix, "DOWNLOAD_ENTRIES", 16 * 16)
    monkeypatch.setattr(backend, "STAGED_BYTES", 500)
    monkeypatch.setattr(backend, "fits", lambda xp, n_bytes: fits)
    X, shares = np.random.default_rng(1).standard_normal((9, 41)).astype(dtype).T, []
    options, wide = {"metric": "cosine", "device": "cuda"}, X.astype(float)
    distances = gpusim.pairwise_distance(X, progress=shares.append, **options)
    np.testing.assert_allclose(distances, cdist(wide, wide, "cosine"), atol=1e-6)
    np.testing.assert_array_equal(distances, distances.T)
    assert shares[-2] == pytest.approx(1)
    np.testing.assert_allclose(gpusim.pairwise_distance(X, condensed=True, **options), pdist(wide, "cosine"), atol=1e-6)
    np.testing.assert_allclose(gpusim.pairwise_distance(X[:20], X, **options), distances[:20], atol=1e-6)
    np.testing.assert_array_equal(gpusim.top_k(X, k=2, **options)[0], distances.argsort()[:, 1:3])


def hard_rows(case, n_rows=1200, width=48):
    random = np.random.default_rng(2)
    rows = random.standard_normal((n_rows, width))
    if case == "offset":
        rows += 1e6 * random.standard_normal(width)
    elif case == "near duplicates":
        rows = rows[np.arange(n_rows) % 30] + 1e-7 * rows
    elif case == "one large feature":
        rows[:, 3] *= 1e5
    elif case == "mixed scales":
        rows *= 10.0 ** random.uniform(-60, 60, (n_rows, 1))
    elif case == "trajectory":
        rows = 5 + 0.01 * rows.cumsum(axis=0)
    rows[7], rows[300:303] = 0, rows[2]
    return rows


def assert_same_searches(queries, library, metric, k=5):
    """Bit for bit, with a threshold that is itself a score."""
    expected = gpusim.top_k(queries, library, k=k, metric=metric, device="cpu")
    found = gpusim.top_k(queries, library, k=k, metric=metric, device="cuda")
    np.testing.assert_array_equal(to_host(found.indices), to_host(expected.indices))
    np.testing.assert_array_equal(to_host(found._exact_scores), to_host(expected._exact_scores))
    threshold = float(np.median(to_host(expected.scores)[:, -1]))
    ours, theirs = (
        gpusim.threshold_search(queries, library, threshold=threshold, metric=metric, device=device)
        for device in ("cuda", "cpu")
    )
    for field in "indptr", "indices", "exact_scores":
        np.testing.assert_array_equal(to_host(getattr(ours, field)), to_host(getattr(theirs, field)))


@pytest.mark.parametrize("metric", ["cosine", "tanimoto", "dot", "euclidean"])
@pytest.mark.parametrize(
    "case", ["plain", "offset", "near duplicates", "one large feature", "mixed scales", "trajectory"]
)
def test_the_float16_filter_loses_no_hit(gpu, case, metric):
    rows = hard_rows(case)
    assert_same_searches(rows[:12], rows, metric)


@pytest.mark.parametrize("width", [1, 2, 31, 33, 100, 1025, 4096, 4097, 9001])
def test_sums_take_the_cpus_order_at_any_width(gpu, width):
    rows = np.random.default_rng(width).standard_normal((9, width))
    assert_same_searches(rows, None, "tanimoto", k=2)


@pytest.mark.parametrize(("asked", "stored"), [("f2", "f2"), ("f4", "i1"), (">f8", "u8"), ("?", "f4")])
def test_any_types_and_strides(gpu, asked, stored):
    rows = 9 * abs(hard_rows("plain", 400, 24))
    library = gpu.asarray(rows.T.astype(stored, "C")).T[::-2]
    assert_same_searches((rows[:5] > 5 if asked == "?" else rows[:5]).astype(asked), library, "dice")


@pytest.mark.parametrize("k", [1, 40, 300])
def test_any_k_of_reals(gpu, k):
    rows = hard_rows("plain", 2500, 8).astype(np.float32)
    assert_same_searches(rows[:3], rows, "cosine", k)


def test_a_formula_that_falls_as_xy_rises(gpu):
    rows = hard_rows("plain", 400)
    assert_same_searches(rows[:7], rows, gpusim.Metric(lambda xy, xx, yy, n: yy / n - abs(xy - 3)))


def test_rows_that_need_scaling_take_the_plain_path(gpu):
    rows = hard_rows("plain", 310)
    rows[::3] *= 1e-200
    assert_same_searches(rows[:7], rows, "cosine")
    rows[9, 1] = np.nan
    with pytest.raises(ValueError, match="library has NaN or infinity in row 9"):
        gpusim.top_k(rows[:7], gpu.asarray(rows), k=1)


@pytest.mark.parametrize("width", [16, 1024])
def test_the_margin_holds_where_every_rounding_goes_one_way(gpu, width):
    """Each value is just short of halfway between two float16 values, at the bottom of a power of two."""
    directions = np.full((1, width), width**-0.5 * (1 + 0.999 * 2.0**-11))
    halves = gpu.asarray((directions * reals.HALF_SCALE).astype(np.float16))
    error = abs(float(reals.multiply_halves(gpu, halves, halves)[0, 0]) - np.square(directions).sum())
    assert 0.75 * reals.product_margin(width) < error < reals.product_margin(width)


@pytest.mark.parametrize("case", ["plain", "offset", "trajectory"])
def test_few_pairs_are_scored_from_the_rows(emulation, case):
    """The kernel touches a row's bytes only to score it."""
    from hostcuda.counting import counting

    library = gpusim.Vectors(hard_rows(case, 8000, 64)).to("cuda")
    search = partial(gpusim.top_k, library[7000], library, k=5, metric="cosine")
    search()
    with counting() as counts:
        search()
    assert counts.bytes < 2 * library.data.size + 48 * len(library) + 0.05 * library.nbytes


@pytest.mark.parametrize("n_queries", [None, 140, 900])
def test_sets_larger_than_the_card(gpu, monkeypatch, n_queries):
    monkeypatch.setattr(backend, "fits", lambda xp, n_bytes: False)
    monkeypatch.setattr(sides, "PIECE_BYTES", 130 * 160)
    rows = hard_rows("offset", 900, 8)
    assert_same_searches(rows[: n_queries or 310], n_queries and rows[::-3], "cosine", k=2)
