from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import gpusim
from gpusim import Fingerprints, Tversky, gemm, threshold_search, top_k
from gpusim.backend import to_host
from gpusim.neighbors.parts import as_top_k, floors_of, merge_parts, search_in_turn
from gpusim.neighbors.search import search_part
from gpusim.tiles import stream
from tests.oracle import BIT_METRICS, REAL_METRICS, bit_matrix, exact_matrix, molecules, random_bits, ranking

same = np.testing.assert_array_equal


def check_top_k(result, scores, k, is_self=False, tolerance=0):
    order = ranking(scores, is_self)[:, :k]
    same(to_host(result[0]), order, strict=True)
    np.testing.assert_allclose(to_host(result[1]), np.take_along_axis(scores, order, 1), rtol=0, atol=tolerance)


def check_neighbors(neighbors, scores, threshold, is_self=False, tolerance=0):
    order = ranking(scores, is_self)
    ranked = np.take_along_axis(scores, order, 1)
    rounding = 2.0**-51 * abs(threshold)
    if neighbors.scores.dtype == np.float32:
        rounding = 2.0**-25 if threshold == 1 else min(2.0**-24 * abs(threshold), (1 - threshold) / 1024)
    hit = ranked >= threshold - rounding
    same(to_host(neighbors.indptr), [0, *hit.sum(axis=1).cumsum()])
    same(to_host(neighbors.indices), order[hit], strict=True)
    np.testing.assert_allclose(to_host(neighbors.scores), ranked[hit], rtol=0, atol=tolerance)
    assert neighbors.shape == scores.shape


@pytest.mark.parametrize("metric", BIT_METRICS, ids=str)
def test_every_bit_metric(engine, metric):
    X = random_bits(0, 600, 167)
    scores, library = bit_matrix(X, X, metric), Fingerprints.from_dense(engine.asarray(X))
    check_top_k(found := top_k(library[:40], library, k=7, metric=metric), scores[:40], 7)
    check_neighbors(threshold_search(library[:40], library, threshold=0.6, metric=metric), scores[:40], 0.6)
    check_top_k(top_k(library[:150], k=3, metric=metric), scores[:150, :150], 3, is_self=True)
    neighbors = threshold_search(library[:150], threshold=0.8, metric=metric)
    check_neighbors(neighbors, scores[:150, :150], 0.8, is_self=True)
    assert all(isinstance(array, engine.ndarray) for array in (*found, neighbors.indptr, neighbors.scores))


@pytest.mark.parametrize("seed", range(14))
def test_pruning_never_changes_a_result(kernels, seed, monkeypatch):
    from gpusim.accelerators.cpu import layout

    monkeypatch.setattr(layout, "THREAD_WORK", 100)
    random = np.random.default_rng(seed)
    monkeypatch.setenv("GPUSIM_NUM_THREADS", str(1 + seed % 3))
    metrics = [*BIT_METRICS, Tversky(0, 1), Tversky(2, 0)]
    metric = metrics[seed % len(metrics)]
    X = random_bits(seed, random.integers(1100, 1700), 2048 if metric == "tanimoto" else random.integers(3, 400))
    scores, library = bit_matrix(X, X, metric), Fingerprints.from_dense(X)
    queries = random.integers(len(X), size=random.choice([1, 5, 200]))
    for k in (1, int(random.integers(2, 900))):
        check_top_k(top_k(library[queries], library, k=k, metric=metric), scores[queries], k)
    for threshold in (0, 1, *np.quantile(scores[queries], [0.7, 0.95], method="lower")):  # some pair scores just that
        found = threshold_search(library[queries], library, threshold=threshold, metric=metric)
        check_neighbors(found, scores[queries], threshold)
    check_top_k(top_k(library, k=4, metric=metric), scores, 4, is_self=True)
    check_neighbors(threshold_search(library, threshold=threshold, metric=metric), scores, threshold, is_self=True)


@pytest.mark.parametrize("kind", ["morgan", "maccs", "path"])
def test_equals_rdkit(kernels, kind):
    from rdkit import DataStructs

    fps = molecules(kind, 1200)
    scores = np.array([DataStructs.BulkTanimotoSimilarity(fp, fps) for fp in fps[:100]])
    check_top_k(top_k(fps[:100], fps, k=10), scores, 10)
    check_top_k(top_k(fps[0], fps, k=10), scores[:1], 10)
    check_neighbors(threshold_search(fps[:100], fps, threshold=0.5), scores, 0.5)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize(("dtype", "tile"), [("f4", 2), ("f8", 7), ("f4", 99), ("i2", 7), ("huge", 7)])
def test_real_vectors_rank_by_their_float64_scores(engine, metric, dtype, tile, monkeypatch):
    monkeypatch.setattr(gemm, "HOST_TILE", tile)
    monkeypatch.setattr(gemm, "DEVICE_TILE", tile)
    random = np.random.default_rng(1)
    X = random.normal(size=(6, 5))[random.integers(6, size=24)] * 50
    X[::2] += random.normal(size=(12, 5)) * 1e-3  # closer than float32 products can tell
    X[5] = 0
    X = X * 1e200 if dtype == "huge" else X.astype(dtype)
    scores, given, tolerance = exact_matrix(X, X, metric), engine.asarray(X), 6e-8 if dtype == "f4" else 1e-15
    check_top_k(found := top_k(given, k=3, metric=metric), scores, 3, True, tolerance)
    check_top_k(top_k(given[:4], given, k=30, metric=metric), scores[:4], 30, False, tolerance)
    for threshold in (1, 0.1):
        check_neighbors(threshold_search(given, threshold=threshold, metric=metric), scores, threshold, True, tolerance)
    assert found[1].dtype == (np.float32 if dtype == "f4" else np.float64)


def test_continuous_dice_and_sparse_rows(engine):
    random = np.random.default_rng(2)
    masks, maps = random.random((5, 30)) < 0.4, random.random((20, 30)) * (random.random((20, 30)) < 0.5)
    scores = exact_matrix(masks, maps, "continuous_dice")
    for library in (engine.asarray(maps), sparse.csr_array(maps)):
        check_top_k(top_k(engine.asarray(masks), library, k=4, metric="continuous_dice"), scores, 4, False, 1e-15)
    X = sparse.random_array((30, 900), density=0.01, random_state=3).toarray()
    X = X[:, X.any(axis=0)]
    check_neighbors(
        threshold_search(sparse.csr_array(X), threshold=0.01), exact_matrix(X, X, "tanimoto"), 0.01, True, 1e-15
    )


@pytest.mark.parametrize(("common", "either", "threshold"), [(7, 10, 0.7), (55, 100, 0.55), (0, 0, 0)])
def test_the_threshold_is_inclusive(engine, common, either, threshold):
    X = engine.asarray(np.arange(128) < np.array([[common], [either]]))
    assert to_host(threshold_search(X, threshold=threshold).indices).tolist() == [1, 0]
    assert not len(threshold_search(X, threshold=threshold + 1e-14).indices)


@pytest.mark.parametrize("value", [0, 1, 0.3])
def test_ties_go_to_the_lower_index(engine, value):
    X = engine.full((1100, 9), value)
    for k in (1, 2, 3):
        same(to_host(top_k(X[:1], X, k=k)[0]), [list(range(k))])
    same(to_host(top_k(X[:4], k=2)[0]), [[1, 2], [0, 2], [0, 1], [0, 1]])


def test_thousands_of_duplicates_and_empty_rows(kernels):
    X = np.zeros((2500, 64), bool)
    X[::2, :5] = True
    neighbors = threshold_search(X, threshold=0.9)
    same(np.diff(neighbors.indptr), np.tile([1249, 0], 1250))
    same(neighbors[2][0], [0, *range(4, 2500, 2)])
    same(top_k(X, k=2)[0][-2:], [[0, 2], [0, 1]])


def test_few_or_no_candidates(engine):
    X = engine.asarray(random_bits(3, 4, 20))
    assert top_k(X, X, k=6)[0].shape == (4, 4)
    assert top_k(X, k=10**12)[0].shape == (4, 3)
    assert top_k(X, X[:0], k=2)[1].shape == top_k(X, k=0)[1].shape == (4, 0)
    assert top_k(X[:1], k=2)[0].shape == (1, 0)
    assert top_k(X[:0], X, k=2)[0].shape == (0, 2)
    assert to_host(threshold_search(X, X[:0], threshold=0).indptr).tolist() == [0] * 5
    assert threshold_search(X[:0], threshold=0).to_scipy().shape == (0, 0)


def test_nan_is_refused_even_with_nothing_to_compare(engine):
    X = engine.asarray([[np.nan, 1.0]])
    for call in (partial(top_k, k=1), partial(threshold_search, threshold=0.5), gpusim.pairwise_similarity):
        with pytest.raises(ValueError, match="NaN or infinity in row 0"):
            call(X, X[:0])


def test_a_library_is_prepared_once(monkeypatch):
    from gpusim.accelerators.cpu import layout

    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    library = Fingerprints.from_dense(random_bits(4, 700, 100))
    first = top_k(library[:90], library, k=2, device="cpu")
    monkeypatch.setattr(layout, "planes_of", None)
    same(top_k(library[:90], library, k=2, device="cpu"), first)


def test_dbscan_takes_the_distances(engine):
    from sklearn.cluster import DBSCAN

    X = random_bits(5, 200, 100)
    X = X[X.any(axis=1)]
    scores, neighbors = bit_matrix(X, X, "tanimoto"), threshold_search(engine.asarray(X), threshold=0.75)
    distances = neighbors.to_scipy(distance=True)
    assert (distances.data == 0).sum() == (scores == 1).sum() - len(X) > 0
    same(neighbors.to_scipy().toarray(), np.where(scores >= 0.75, scores, 0) - np.eye(len(X)))
    model = DBSCAN(eps=0.25, min_samples=4, metric="precomputed")
    same(model.fit_predict(distances), model.fit_predict(1 - scores))
    distances.sort_indices()
    check_neighbors(neighbors, scores, 0.75, is_self=True)


@pytest.mark.parametrize(("n_rows", "message"), [(3000, "gives over"), (200_000, "gives about")])
def test_too_many_hits_are_refused(kernels, n_rows, message, monkeypatch):
    monkeypatch.setattr(gpusim.backend, "free_memory", lambda xp: 40e6)
    with pytest.raises(ValueError, match=f"threshold 0.1 {message} .* Use a stricter threshold"):
        threshold_search(np.ones((n_rows, 8), bool), threshold=0.1, device="cpu")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X: top_k(X, k=-1), ValueError, "k must not be negative"),
        (lambda X: top_k(X, k=1.5), TypeError, "k must be a whole number"),
        (lambda X: top_k(X, [[1]], k=1), ValueError, "queries has 2 features and library has 1"),
        (lambda X: top_k(np.ones((10**6, 1), bool), k=10**6), ValueError, "Lower k"),
        (lambda X: threshold_search(X, threshold=70), ValueError, "threshold is a similarity"),
        (lambda X: threshold_search(X, threshold=np.nan), ValueError, "threshold is a similarity"),
        (lambda X: threshold_search(X, threshold="0.7"), TypeError, "threshold must be a number"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(np.eye(2))


@pytest.mark.parametrize("seed", range(3))
def test_parts_merge_to_the_whole(kernels, seed):
    X = random_bits(seed, 300, 50)
    library, scores = (Fingerprints.from_dense(X, ids=[f"m{i}" for i in range(300)]), bit_matrix(X[:20], X, "tanimoto"))
    cuts = [0, 0, *np.sort(np.random.default_rng(seed).integers(300, size=9)), 300, 300]
    for mode in ({"k": 5}, {"k": 400}, {"threshold": 0.5}):
        hits = [search_part(X[:20], library[cuts[i] : cuts[i + 1]], **mode) for i in range(len(cuts) - 1)]
        floors = floors_of(merge_parts(hits[:4]))
        hits[4:] = [search_part(X[:20], library[cuts[i] : cuts[i + 1]], floors, **mode) for i in range(4, len(hits))]
        merged = merge_parts([merge_parts(hits[:4]), merge_parts(hits[4:])])
        found = merged
        pieces = (library[start:stop] for start, stop in pairwise(cuts))
        streamed = search_in_turn(partial(search_part, X[:20], **mode), pieces)
        assert (streamed.ids, streamed.scores.tolist()) == (found.ids, found.scores.tolist())
        if "k" in mode:
            check_top_k((found.indices.reshape(20, -1), found.scores.reshape(20, -1)), scores, mode["k"])
        else:
            check_neighbors(found, scores, 0.5)
        assert found.ids == [f"m{index}" for index in found.indices]


def test_device_rows_can_be_searched_on_the_cpu(xp, kernels):
    X = random_bits(6, 60, 70)
    check_top_k(found := top_k(xp.asarray(X), k=3, device="cpu"), bit_matrix(X, X, "tanimoto"), 3, is_self=True)
    assert isinstance(found.indices, xp.ndarray)


def test_hits_carry_the_librarys_ids(engine):
    library = Fingerprints.from_dense(engine.asarray([[1, 1, 1], [0, 0, 1], [1, 1, 0]]), ids="abc")
    assert top_k(library[2], library, k=2).ids == [["c", "a"]]
    assert threshold_search(library, threshold=0.5).ids == ["c", "a"]
    assert top_k(library, library.to_dense(), k=1).ids is None


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("kind", ["spread", "crowded", "spiky", "counts", "large counts", "long"])
def test_wide_real_vectors_whatever_filters_them(kernels, metric, kind):
    random = np.random.default_rng(7)
    X = random.normal(size=(700, 4101 if kind == "long" else 65))
    X = {
        "spread": (X * random.uniform(0.5, 2, (700, 1))).astype(np.float32),
        "crowded": (X + 300).astype(np.float32),  # all scores lie within float32's error of each other
        "spiky": X**7 * 1e-60,
        "counts": (X * 900).astype(np.int16),
        "large counts": (X * 9000).astype(np.int64),
        "long": X[:150],
    }[kind]
    X[3] = 0
    wide = X.astype(np.longdouble)
    xy = wide @ wide.T
    xx, yy = xy.diagonal()[:, None], xy.diagonal()
    denominator = {"cosine": np.sqrt(xx * yy), "dice": (xx + yy) / 2, "tanimoto": xx + yy - xy}[metric]
    scores, tolerance = (
        (xy / (denominator + (denominator == 0))).astype(float),
        8 * np.finfo(X.dtype if kind in ("spread", "crowded") else float).eps,
    )
    check_top_k(top_k(X, k=5, metric=metric), scores, 5, True, tolerance)
    threshold = np.unique(scores[np.triu_indices(len(X), 1)])[-300:-298].mean()
    check_neighbors(threshold_search(X, threshold=threshold, metric=metric), scores, threshold, True, tolerance)
    np.testing.assert_allclose(gpusim.pairwise_similarity(X, metric=metric, dtype=float), scores, atol=1e-14)


def test_equal_real_rows_are_not_all_scored_alone(monkeypatch):
    from gpusim.gemm import Product

    counted, exact_scores = [], Product.exact_scores
    monkeypatch.setattr(Product, "exact_scores", lambda *given: counted.append(len(given[1])) or exact_scores(*given))
    monkeypatch.setattr(gemm, "HOST_TILE", 50)
    X = np.tile([[0.5, 0.25], [0, 0]], (500, 1))
    same(top_k(X, k=2, device="cpu").indices[-2:], [[0, 2], [0, 1]])
    assert sum(counted) < len(X) ** 2 / 4


@pytest.mark.parametrize("width", [300, 2**40])
def test_sparse_scores_depend_on_no_other_row(width):
    random = np.random.default_rng(8)
    dense = (random.normal(size=(30, 300)) * (random.random((30, 300)) < 0.2))[random.integers(30, size=90)]
    narrow = sparse.csr_array(dense)
    X = sparse.csr_array((narrow.data, narrow.indices * np.int64(width // 300), narrow.indptr), (90, width))
    whole = top_k(X, X, k=90)
    same(top_k(X[:1], X, k=90).scores, whole.scores[:1])
    merged = as_top_k(merge_parts(search_part(X, X[start : start + 7], k=90) for start in range(0, 90, 7)))
    same(merged, whole)
    assert (whole.scores[:, 0] == 1).all()
    check_top_k((whole.indices[:2], whole.scores[:2]), exact_matrix(dense[:2], dense, "tanimoto"), 90, False, 1e-15)


@pytest.mark.parametrize("metric", ["cosine", "continuous_dice"])
def test_a_large_dense_side_stays_dense_beside_a_sparse_one(metric, monkeypatch):
    from gpusim.tiles import sides

    monkeypatch.setattr(sides, "MAX_ENTRIES", 10)
    random = np.random.default_rng(9)
    X, Y = random.random((3, 20_000)) < 0.001, random.random((5, 20_000)) * (random.random((5, 20_000)) < 0.3)
    used = X.any(axis=0) | Y.any(axis=0)
    scores = exact_matrix(X[:, used], Y[:, used], metric)
    for queries, library in ((sparse.csr_array(X), Y), (X, sparse.csr_array(Y))):
        check_top_k(top_k(queries, library, k=2, metric=metric), scores, 2, False, 1e-15)
        np.testing.assert_allclose(gpusim.pairwise_similarity(queries, library, metric=metric), scores, atol=1e-15)


def test_near_ties_among_well_spread_vectors(kernels):
    from sklearn.metrics.pairwise import cosine_similarity

    random = np.random.default_rng(10)
    queries = random.normal(size=(40, 64))
    rivals = np.repeat(queries + random.normal(size=(40, 64)), 6, axis=0) + random.normal(size=(240, 64)) * 1e-4
    library = np.vstack([rivals, random.normal(size=(2000, 64))])
    check_top_k(top_k(queries, library, k=2, metric="cosine"), cosine_similarity(queries, library), 2, False, 1e-14)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_tiles_may_finish_in_any_order(scale, monkeypatch):
    monkeypatch.setattr(gemm, "HOST_TILE", 20)
    shared = stream.SharedTasks
    monkeypatch.setattr(stream, "SharedTasks", lambda work, tasks, *_: shared(work, list(tasks)[::-1], 1))
    X = np.tile([[3, 1], [0, 0]], (100, 1)) * scale
    same(top_k(X, k=2, device="cpu").indices[-2:], [[0, 2], [0, 1]])


@pytest.mark.parametrize("width", [5, 2049])
def test_real_scores_are_the_same_bits_on_every_engine(engine, width, monkeypatch):
    X = np.random.default_rng(11).normal(size=(2, width))[[0, 0, 0, 0, 1]]
    indices, scores = map(to_host, top_k(engine.asarray(X[3:]), engine.asarray(X), k=5, metric="cosine"))
    assert indices.tolist() == [[0, 1, 2, 3, 4], [4, 0, 1, 2, 3]]
    monkeypatch.setenv("GPUSIM_ENGINE", "gemm")
    same(scores, top_k(X[3:], X, k=5, metric="cosine", device="cpu").scores)


def test_a_large_k_of_real_vectors(engine):
    from sklearn.metrics.pairwise import cosine_similarity

    X = np.random.default_rng(12).normal(size=(900, 4))
    found = top_k(engine.asarray(X[:3]), engine.asarray(X), k=600, metric="cosine")
    check_top_k(found, cosine_similarity(X[:3], X), 600, False, 1e-15)
