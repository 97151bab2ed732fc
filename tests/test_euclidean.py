"""The Euclidean distance and the dot product, against SciPy's cdist and exact fractions."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import silhouette_samples
from sklearn.neighbors import KNeighborsTransformer as Reference

import gpusim
from gpusim import CountFingerprints, Metric, Vectors
from gpusim.backend import to_host
from gpusim.runtime import limits
from gpusim.sklearn import KNeighborsTransformer

from .oracle import random_bits, ranking

same, close = np.testing.assert_array_equal, np.testing.assert_allclose
CASES = ["plain", "offset", "two offsets", "mixed scales", "float16", "integers", "bits"]


def rows_of(case, n_rows=90, width=20):
    """Each case has a zero row, equal rows and a near copy."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, width))
    if "offset" in case:
        X += 1e9 * (1 if case == "offset" else random.choice([-1, 1], (n_rows, 1)))
    elif case == "mixed scales":
        X *= 10.0 ** random.integers(-9, 9, (n_rows, 1))
    X[3], X[10:12], X[12] = 0, X[5], X[5] * (1 + 1e-9)
    if case in ("integers", "bits"):
        return (50 * X).astype(np.int64) + 10**9 if case == "integers" else random_bits(0, n_rows, width)
    return X.astype(np.float16) if case == "float16" else X


def tolerance(X):
    return 1e-6 if X.dtype == np.float16 else 1e-13


@pytest.mark.parametrize("case", CASES)
def test_distances_are_scipys(engine, case):
    X = rows_of(case)
    expected, given = cdist(X, X), engine.asarray(X)
    found = to_host(gpusim.pairwise_distance(given, metric="euclidean"))
    close(found, expected, rtol=max(tolerance(X), 1e-9))
    same(found, found.T)
    close(to_host(gpusim.pairwise_distance(given[:7], given, metric="euclidean")), found[:7], rtol=1e-6)
    close(to_host(gpusim.pairwise_distance(given, metric="euclidean", condensed=True)), pdist(X), rtol=1e-6)
    for queries in given[4:6], given[:40]:
        indices, distances = map(to_host, gpusim.top_k(queries, given, k=4, metric="euclidean"))
        wanted = expected[4:6] if len(queries) == 2 else expected[:40]
        close(distances, np.sort(wanted)[:, :4], rtol=tolerance(X))
        close(np.take_along_axis(wanted, indices, 1), distances, rtol=tolerance(X))
    radius = float(np.sort(expected, axis=None)[700])
    hits = gpusim.threshold_search(given, given, threshold=radius * (1 + 1e-12), metric="euclidean")
    same(to_host(hits.indptr)[1:], (expected <= radius * (1 + 1e-12)).sum(axis=1).cumsum())


@pytest.mark.parametrize("case", ["plain", "mixed scales", "float16", "bits"])
def test_dot_products(engine, case):
    X = rows_of(case)
    given, wide = engine.asarray(X), X.astype(np.longdouble)
    expected, sizes = (wide @ wide.T).astype(float), (abs(wide) @ abs(wide).T).astype(float)
    assert (abs(to_host(gpusim.pairwise_similarity(given, metric="dot")) - expected) <= tolerance(X) * sizes).all()
    close(to_host(gpusim.paired_similarity(given, given, metric="dot")), expected.diagonal(), rtol=tolerance(X))
    indices, scores = map(to_host, gpusim.top_k(given, k=3, metric="dot"))
    same(indices, ranking(expected, True)[:, :3])
    close(scores, np.take_along_axis(expected, indices, 1), rtol=1e3 * tolerance(X))


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_every_engine_gives_the_same_bits(engine, metric, monkeypatch):
    X = rows_of("plain", 300, 37) + 5
    found = gpusim.top_k(engine.asarray(X[:50]), engine.asarray(X), k=3, metric=metric)
    monkeypatch.setenv("GPUSIM_ENGINE", "gemm")
    for ours, expected in zip(found, gpusim.top_k(X[:50], X, k=3, metric=metric, device="cpu"), strict=True):
        same(to_host(ours), expected)


def test_an_offset_does_not_hide_the_nearest_row(engine):
    found = gpusim.top_k(engine.asarray([1.7e9, 0]), engine.asarray([[1.7e9, 9], [1.7e9, 1]]), k=2, metric="euclidean")
    assert [field.tolist() for field in found] == [[[1, 0]], [[1, 9]]]
    triangle = gpusim.pairwise_distance(engine.asarray([[0.0, 0], [3, 4], [3, 4]]), metric="euclidean")
    assert triangle[1].tolist() == [5, 0, 0]


@pytest.mark.parametrize("make", [csr_array, lambda X: csr_array(X * 1.1), CountFingerprints.from_dense])
def test_sparse_rows_and_counts_are_scored_by_their_values(engine, make):
    rows = make(np.random.default_rng(1).poisson(0.2, (60, 40)))
    X = (rows.to_scipy() if isinstance(rows, CountFingerprints) else rows).toarray()
    rows = rows.to("cuda") if engine is not np and isinstance(rows, CountFingerprints) else rows
    close(to_host(gpusim.pairwise_distance(rows[:2], rows, metric="euclidean")), cdist(X[:2], X), rtol=1e-13)
    close(to_host(gpusim.top_k(rows[:2], rows, k=5, metric="euclidean")[1]), np.sort(cdist(X[:2], X))[:, :5], 1e-14)
    close(to_host(gpusim.top_k(rows, rows, k=1, metric="dot")[1])[:, 0], (X @ X.T).max(axis=1), rtol=1e-14)
    close(to_host(gpusim.paired_similarity(rows, rows, metric="dot")), (X * X).sum(axis=1), rtol=1e-14)


def test_clusters_and_picks(engine):
    X = rows_of("offset", 60, 3)
    distances, given = cdist(X, X), engine.asarray(X)
    picks = [0]
    while len(picks) < 9:
        picks.append(int(distances[picks].min(axis=0).argmax()))
    assert gpusim.maxmin(given, k=9, first=0, metric="euclidean").tolist() == picks
    leaders = []
    for row in range(len(X)):
        leaders += [row] if (distances[row, leaders] > 1.2).all() else []
    assert gpusim.leader(given, threshold=1.2, metric="euclidean").tolist() == leaders
    clusters = gpusim.butina(given, threshold=1.2, metric="euclidean")
    labels, centroids = to_host(clusters.labels), to_host(clusters.centroids)
    assert (distances[np.arange(len(X)), centroids[labels]] <= 1.2).all()
    assert (distances[centroids[0]] <= 1.2).sum() == (distances <= 1.2).sum(axis=1).max() == (labels == 0).sum()
    wider = gpusim.threshold_search(given, threshold=2, metric="euclidean")
    same(to_host(gpusim.butina(wider, threshold=1.2).labels), labels)
    with pytest.raises(ValueError, match="lacks the pairs beyond 2"):
        gpusim.butina(wider, threshold=2.5)
    expected = silhouette_samples(distances, labels, metric="precomputed")
    close(to_host(gpusim.silhouette(given, labels, metric="euclidean")), expected, atol=1e-9)


def test_results_hold_distances():
    X = rows_of("plain")[13:]
    ours, theirs = KNeighborsTransformer(3, metric="euclidean"), Reference(n_neighbors=3, algorithm="kd_tree")
    close(ours.fit_transform(X).toarray(), theirs.fit_transform(X).toarray(), rtol=1e-14)
    found = pickle.loads(pickle.dumps(gpusim.top_k([0.0, 0], Vectors([[3.0, 4], [0, 0]]), k=2, metric="euclidean")))
    assert found.scores.tobytes() == np.array([0.0, 5]).tobytes()
    best = gpusim.threshold_search([0, 0], [[3, 4], [0, 2], [6, 8], [0, 3]], threshold=5, k=2, metric="euclidean")
    assert (best.scores.tolist(), best.threshold, best.to_scipy().data.tolist()) == ([2, 3], 5, [2, 3])


@pytest.mark.parametrize(
    "function",
    [gpusim.pairwise_similarity, gpusim.paired_similarity, gpusim.similarity_histogram, gpusim.similarity_operator],
)
def test_functions_that_give_similarities_refuse_a_distance(function):
    with pytest.raises(ValueError, match=f'{function.__name__} gives similarities, and "euclidean" is a distance'):
        function([[1, 2]], [[1, 2]], metric="euclidean")


def test_a_distance_is_not_negative():
    with pytest.raises(ValueError, match="greatest distance, and must not be negative"):
        gpusim.threshold_search([[1, 2]], threshold=-1, metric="euclidean")


NEEDS_A_DISTANCE = [
    gpusim.pairwise_distance,
    lambda X, metric: gpusim.silhouette(X, [0, 0, 1], metric=metric),
    lambda X, metric: gpusim.top_k(X, k=2, metric=metric).to_scipy(distance=True),
    lambda X, metric: gpusim.threshold_search(X, threshold=-9, metric=metric).to_scipy(distance=True),
    lambda X, metric: KNeighborsTransformer(1, metric=metric).fit_transform(X),
]


@pytest.mark.parametrize("job", NEEDS_A_DISTANCE)
def test_only_a_similarity_has_the_distance_1_minus_score(job, kernels):
    X = [[1.0, 0], [3, 4], [6, 8]]
    negated = Metric(lambda xy, xx, yy, n: -np.sqrt(np.maximum(xx + yy - 2 * xy, 0)))
    for metric in "dot", negated, Metric(lambda xy, xx, yy, n: xy):
        with pytest.raises(ValueError, match="has no distance 1 − score: a row does not score 1 with itself"):
            job(X, metric=metric)
    kulczynski = Metric(lambda xy, xx, yy, n: (xy / xx + xy / yy) / 2)
    with pytest.raises(ValueError, match="has no distance 1 − score: it scores some pair above 1"):
        job(X, metric=kulczynski)
    job([[1, 0], [1, 1], [0, 1]], metric=kulczynski)


def test_a_float32_silhouette_of_near_duplicates(engine):
    random = np.random.default_rng(2)
    X = (
        random.standard_normal(30)
        + 1e-4 * (np.repeat(random.standard_normal((3, 30)), 20, axis=0) + random.standard_normal((60, 30)))
    ).astype(np.float32)
    labels = np.arange(60) // 20
    expected = silhouette_samples(cdist(X, X, "cosine").clip(0) * ~np.eye(60, dtype=bool), labels, metric="precomputed")
    close(to_host(gpusim.silhouette(engine.asarray(X), labels, metric="cosine")), expected, atol=1e-5)


def test_a_threshold_near_1_in_float32(engine):
    X = engine.asarray(np.float32([[1, 0], [1, 4e-4]]))  # their cosine is 1 − 8e-8

    def n_hits(threshold):
        return len(gpusim.threshold_search(X[:1], X[1:], threshold=threshold, metric="cosine").indices)

    own = to_host(gpusim.top_k(X, k=1, metric="cosine").scores)[0, 0]
    assert [n_hits(each) for each in (1 - 3e-8, 1 - 7e-8, 1 - 9e-8, own, float(own), 1.0)] == [0, 0, 1, 1, 1, 0]


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
def test_a_hit_is_found_again_with_its_own_float32_score(metric):
    X = (3 + np.random.default_rng(3).standard_normal((80, 5)) * np.logspace(-4, 3, 80)[:, None]).astype(np.float32)
    for row, score in zip(*(field[0] for field in gpusim.top_k(X[0], X, k=80, metric=metric)), strict=True):
        assert row in gpusim.threshold_search(X[0], X, threshold=float(score), metric=metric).indices


@pytest.mark.parametrize(("metric", "threshold", "n_hits"), [("euclidean", 1e300, 89 * 90), ("dot", 1e300, 0)])
def test_a_threshold_beyond_float32(engine, metric, threshold, n_hits):
    rows = Vectors(engine.asarray(rows_of("plain"), np.float32))
    assert len(gpusim.threshold_search(rows, threshold=threshold, metric=metric).indices) == n_hits


def test_scores_beyond_float32_are_refused(xp):
    X = xp.asarray([[1e30, 0], [-2e30, 1]], np.float32)
    for job in (
        lambda X: gpusim.top_k(X, k=1, metric="dot").scores,
        lambda X: gpusim.threshold_search(X, threshold=-1e99, metric="dot").scores,
        lambda X: gpusim.threshold_search(X, threshold=-1e99, metric="dot").to_scipy().data,
        lambda X: gpusim.paired_similarity(X, X[::-1], metric="dot"),
    ):
        with pytest.raises(ValueError, match="too large for float32"):
            job(X)
        close(to_host(job(X.astype(np.float64))), -2e60, rtol=1e-6)


def test_too_many_hits_name_the_users_threshold(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 1e8)
    with pytest.raises(MemoryError, match=r"^threshold 5 gives about .* Use a stricter threshold"):
        gpusim.threshold_search(np.random.default_rng(0).random((20_000, 2)), threshold=5, metric="euclidean")


def test_medoids_of_counts(engine, monkeypatch):
    monkeypatch.setattr("gpusim.accelerators.cuda.launch._verdicts", {})  # so that this job checks its kernels
    X, labels = np.random.default_rng(1).poisson(3, (30, 9)), np.arange(30) // 10
    rows = CountFingerprints.from_dense(X).to("cpu" if engine is np else "cuda")
    expected = [first + cdist(*[X[first : first + 10]] * 2).sum(axis=1).argmin() for first in (0, 10, 20)]
    assert gpusim.medoids(rows, labels, metric="euclidean").tolist() == expected
