import tracemalloc

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

import gpusim
from gpusim import components
from gpusim.backend import to_host
from gpusim.engines import Hits
from gpusim.neighbors.components import _Forest

from ..oracle import bit_matrix, random_bits


def expected(similar):
    """SciPy numbers the components of an undirected graph by their first node."""
    return connected_components(similar, directed=False)[1]


@pytest.mark.parametrize(("metric", "threshold"), [("tanimoto", 0.5), ("dice", 0.95), ("tanimoto", 1)])
def test_bits(engine, metric, threshold):
    X = random_bits(1, 300, 96)
    found = components(engine.asarray(X), threshold=threshold, metric=metric)
    assert isinstance(found, engine.ndarray)
    np.testing.assert_array_equal(to_host(found), expected(bit_matrix(X, X, metric) >= threshold))


def test_counts(engine):
    X = np.random.default_rng(0).poisson(0.7, (150, 10))
    scores = np.minimum(X[:, None], X).sum(axis=2) / np.maximum(X[:, None], X).sum(axis=2).clip(1)
    found = components(gpusim.CountFingerprints.from_dense(engine.asarray(X)), threshold=0.625)
    assert 10 < int(found.max()) < 140
    np.testing.assert_array_equal(to_host(found), expected(scores >= 0.625))


def test_reals_with_many_copies(engine):
    random = np.random.default_rng(0)
    X = np.vstack([random.normal(size=(99, 4)), np.zeros(4)])[random.integers(100, size=1500)]
    found = components(engine.asarray(X), threshold=0.95, metric="cosine")
    np.testing.assert_array_equal(to_host(found), expected(cosine_similarity(X) >= 0.95))


def test_euclidean_and_dot(xp):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 3))[random.integers(100, size=1200)]
    for threshold in 0, 0.6:
        wanted = expected(cdist(X + 1e6, X + 1e6) <= threshold)
        neighbors = gpusim.threshold_search(xp.asarray(X + 1e6), threshold=0.7, metric="euclidean")
        for given in xp.asarray(X + 1e6), neighbors:
            np.testing.assert_array_equal(to_host(components(given, threshold=threshold, metric="euclidean")), wanted)
    # Short rows do not reach the threshold even with their copies.
    np.testing.assert_array_equal(to_host(components(xp.asarray(X), threshold=4, metric="dot")), expected(X @ X.T >= 4))


def test_an_error_names_the_users_row_though_copies_are_merged():
    X = np.full((2000, 3), 0.5)
    X[1234, 1] = np.nan
    with pytest.raises(ValueError, match="row 1234"):
        components(X, threshold=0.9)


def test_neighbors_serve_any_higher_threshold(xp):
    X = random_bits(2, 200, 64)
    neighbors = gpusim.threshold_search(xp.asarray(X), threshold=0.5)
    for threshold in 0.5, 0.875:
        found = components(neighbors, threshold=threshold)
        assert isinstance(found, xp.ndarray)
        np.testing.assert_array_equal(to_host(found), expected(bit_matrix(X, X, "tanimoto") >= threshold))


def test_bad_input():
    X = random_bits(2, 20, 64)
    with pytest.raises(ValueError, match="components needs every neighbour"):
        components(gpusim.threshold_search(X, threshold=0.5, k=2), threshold=0.5)
    with pytest.raises(ValueError, match="components needs a symmetric metric"):
        components(X, threshold=0.5, metric=gpusim.Tversky(1, 0))


@pytest.mark.parametrize("n_rows", [0, 1])
def test_few_rows(n_rows):
    assert components(np.ones((n_rows, 8)), threshold=0.5).tolist() == [0] * n_rows


@pytest.mark.parametrize("seed", range(4))
def test_pairs_join_in_any_order_and_batches(xp, seed):
    random, n = np.random.default_rng(seed), 400
    order = random.permutation(n) if seed % 2 else np.arange(n)
    edges = np.column_stack([order[:-1], order[1:]])[random.random(n - 1) < 0.98]  # long chains
    forest, similar = _Forest(n, xp), np.zeros((n, n), bool)
    similar[tuple(edges.T)] = True
    for batch in np.array_split(random.permutation(edges), 1 + 3 * seed):
        forest.join(Hits(*map(xp.asarray, batch.T), None))
    roots = to_host(forest.flatten(slice(None)))
    np.testing.assert_array_equal(np.unique(roots, return_inverse=True)[1], expected(similar))


@pytest.mark.parametrize("row", [[1, 1, 0], [0.5, 2, 0]])
def test_100_000_equal_rows(row):
    X = np.tile([row, [0, 0, 1], row], (50_000, 1))
    np.testing.assert_array_equal(components(X, threshold=0.9, device="cpu"), np.tile([0, 1, 0], 50_000))


def test_memory_does_not_grow_with_the_pairs(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    X = gpusim.Fingerprints.from_dense(np.random.default_rng(0).random((8000, 64)) < 0.9)
    with gpusim.runtime.threads.thread_limit(1):
        components(X[:600], threshold=0.3)  # loads the kernels
        tracemalloc.start()
        try:
            found, (_, peak) = components(X, threshold=0.3), tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert not found.any()
    assert peak < 2 * len(X) ** 2 // 2  # less than two bytes a pair
