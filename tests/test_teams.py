"""Dense queries that share their sums, and products with a vector inside the same scan."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import gpusim
from gpusim.accelerators.cpu.teams import teams_repay


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")


def dense_bits(n_rows, n_bits):
    random = np.random.default_rng(n_rows)
    rows = random.random((n_rows, n_bits)) < random.uniform(0.3, 0.7, (n_rows, 1))
    rows[1], rows[4:8], rows[-1] = True, rows[8], False
    assert teams_repay(np.minimum(rows.sum(axis=1), (~rows).sum(axis=1)).mean(), n_bits)
    return rows


@pytest.mark.parametrize(("n_x", "n_y", "n_bits"), [(37, 600, 2048), (70, 515, 1999), (135, 90, 2048)])
def test_scores_equal_scipys(n_x, n_y, n_bits):
    X, Y = dense_bits(n_x, n_bits), dense_bits(n_y, n_bits)
    np.testing.assert_allclose(gpusim.pairwise_distance(X, Y[:-1]), cdist(X, Y[:-1], "jaccard"), rtol=0, atol=1e-15)
    np.testing.assert_allclose(gpusim.pairwise_distance(Y, condensed=True), pdist(Y, "jaccard"), rtol=0, atol=1e-15)


def test_products_with_one_vector_across_tiles(monkeypatch):
    monkeypatch.setattr("gpusim.accelerators.cpu.tiles.CACHED_ENTRIES", 1 << 16)
    X, v = dense_bits(1101, 2048)[:-1], np.random.default_rng(0).normal(size=1100)
    scores = 1 - cdist(X, X, "jaccard")
    np.testing.assert_allclose(gpusim.similarity_operator(X) @ v, scores @ v, atol=1e-11)
    K = gpusim.similarity_operator(X[:301], X)
    np.testing.assert_allclose(K @ v, scores[:301] @ v, atol=1e-11)
    np.testing.assert_allclose(K.T @ v[:301], scores[:301].T @ v[:301], atol=1e-11)
