"""Count fingerprints on a card, by sketches and by lists, against sums over dense counts."""

import numpy as np
import pytest

import gpusim
from gpusim import CountFingerprints, backend
from gpusim.accelerators.cuda import counts, sides
from gpusim.backend import to_host

from ..oracle import ranking

same = np.testing.assert_array_equal


def dense_counts(n_rows, scale=1):
    """Families of near copies, with an empty row and equal ones."""
    random = np.random.default_rng(n_rows)
    parents = random.geometric(0.4, (20, 50)) * (random.random((20, 50)) < random.random((20, 1)))
    rows = parents[random.integers(20, size=n_rows)] * scale + (random.random((n_rows, 50)) < 0.05)
    rows[1], rows[3:5] = 0, rows[2]
    return rows


def scores_of(X, Y, metric):
    if metric == "cosine":
        above, below = X @ Y.T, np.sqrt(np.outer((X * X).sum(1).astype(float), (Y * Y).sum(1)))
    else:
        above, below = np.minimum(X[:, None], Y).sum(2), np.maximum(X[:, None], Y).sum(2)
    return above / np.where(below, below, 1)


def check(X, Y, metric, resident=True):
    expected = scores_of(X, X if Y is None else Y, metric)
    x, y = (
        rows if rows is None else CountFingerprints.from_dense(rows).to("cuda" if resident else "cpu")
        for rows in (X, Y)
    )
    options = {"metric": metric, "device": "cuda"}
    same(to_host(gpusim.pairwise_similarity(x, y, **options)), expected)
    best = ranking(expected, Y is None)[:, :4]
    indices, scores = map(to_host, gpusim.top_k(x, y, k=4, **options))
    same(indices, best)
    same(scores, np.take_along_axis(expected, best, 1))
    if Y is None:
        np.fill_diagonal(expected, 0)
    found = gpusim.threshold_search(x, y, threshold=0.75, **options).to_scipy().toarray()
    same(found, expected * (expected >= 0.75))


@pytest.mark.parametrize("metric", ["tanimoto", "cosine"])
@pytest.mark.parametrize("scale", [1, 30, 20_000])
def test_small_and_large_counts(gpu, metric, scale):
    check(dense_counts(9, scale), dense_counts(1100, scale), metric)


@pytest.mark.parametrize("gpu", ["cupy", "cupy-T4"], indirect=True)
def test_a_crowded_sketch_loses_no_hit(gpu, monkeypatch):
    monkeypatch.setattr(counts, "BITS_PER_LEVEL", 0)
    X = dense_counts(150, 4)
    X[5:8, 0] = 300, 1000, 1001  # more levels than are hashed
    check(X, None, "tanimoto")


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("scale", [1, 3000])
def test_sets_larger_than_the_card(gpu, monkeypatch, resident, scale):
    monkeypatch.setattr(backend, "fits", lambda xp, n_bytes: False)
    monkeypatch.setattr(sides, "PIECE_BYTES", 100_000)
    check(dense_counts(270, scale), None, "tanimoto", resident)


def test_the_cosine_of_counts_on_a_card_can_be_taken_on_the_cpu(gpu, kernels):
    X = dense_counts(30)
    found = gpusim.top_k(CountFingerprints.from_dense(X).to("cuda"), k=2, metric="cosine", device="cpu")
    same(to_host(found.indices), ranking(scores_of(X, X, "cosine"), True)[:, :2])
