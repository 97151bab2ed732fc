"""Scores that lie on a cutoff, results that leave the process, and ties."""

import pickle
from fractions import Fraction

import numpy as np
import pytest

import gpusim
from gpusim import Fingerprints, engines, threshold_search, top_k
from gpusim.backend import to_host
from gpusim.neighbors import duplicates
from gpusim.neighbors.results import as_distances
from tests.oracle import bit_matrix, random_bits

from .test_search import check_top_k

same = np.testing.assert_array_equal


def nested(*counts):
    return np.arange(max(counts)) < np.array(counts)[:, None]


@pytest.mark.parametrize(("common", "distance"), [(3, 0.7), (1, 0.9), (2, 0.8), (7, 0.3), (3, np.float32(0.7))])
def test_one_minus_a_distance_is_reached(engine, common, distance):
    X, threshold = engine.asarray(nested(common, 10)), 1 - distance
    neighbors = threshold_search(X, threshold=threshold)
    assert len(neighbors.indices) == 2
    assert len(gpusim.leader(X, threshold=threshold)) == len(gpusim.butina(X, threshold=threshold).centroids) == 1
    for searched in neighbors, threshold_search(X, threshold=0.05):
        assert len(gpusim.butina(searched, threshold=threshold).centroids) == 1


def test_neighbouring_fractions_do_not_merge():
    X = nested(45_873, 65_533)  # 1/655,330 under 0.7
    assert not len(threshold_search(X, threshold=0.7).indices)
    assert not len(threshold_search(X.astype(np.float32), threshold=0.7).indices)
    assert not len(threshold_search(np.eye(2, dtype=np.float32), threshold=1e-30).indices)


def test_a_hit_is_found_again_with_its_float32_score(engine):
    assert len(threshold_search(engine.asarray([[1, 0], [1, 1e-4]], "f4"), threshold=1, metric="cosine").indices) == 2
    X = engine.asarray(np.random.default_rng(0).normal(size=(12, 5)), "f4")
    indices, scores = (to_host(field)[0] for field in top_k(X[0], X, k=12, metric="cosine"))
    for place, score in enumerate(scores.tolist()):
        same(to_host(threshold_search(X[0], X, threshold=score, metric="cosine").indices), indices[: place + 1])


@pytest.mark.parametrize(("metric", "counts"), [("tanimoto", (7, 10)), ("dice", (7, 13)), ("cosine", (49, 100))])
def test_dbscan_keeps_the_pairs_on_its_cutoff(metric, counts):
    from sklearn.cluster import DBSCAN

    distances = threshold_search(nested(*counts), threshold=0.7, metric=metric).to_scipy(distance=True)
    assert DBSCAN(eps=0.3, min_samples=2, metric="precomputed").fit_predict(distances).tolist() == [0, 0]


def test_distances_of_fractions_are_rounded_once():
    random = np.random.default_rng(1)
    below = random.integers(1, 1 << random.integers(1, 19, 20_000))
    above = random.integers(-below, below + 1)
    expected = [float(1 - Fraction(*pair)) for pair in zip(above.tolist(), below.tolist(), strict=True)]
    same(as_distances(above / below), expected)
    others = random.normal(size=5000) ** 3
    np.testing.assert_allclose(as_distances(others), 1 - others, rtol=0, atol=2e-16)


def test_a_pickled_result_holds_only_its_hits_ids():
    library = Fingerprints.from_dense(np.eye(3), ids=["secret", "found", "hidden"])
    for result in top_k([0, 1, 0], library, k=1), threshold_search([0, 1, 0], library, threshold=1):
        data = pickle.dumps(result)
        assert b"secret" not in data
        assert pickle.loads(data).ids == result.ids
        assert np.ravel(result.ids).tolist() == ["found"]


@pytest.mark.parametrize("real", [False, True])
def test_copies_of_a_row_are_not_all_searched(engine, real, monkeypatch):
    monkeypatch.setattr(duplicates, "MIN_PAIRS", 0)
    sizes, search = [], engines.top_k
    monkeypatch.setattr(engines, "top_k", lambda job, k: sizes.append(len(job.y)) or search(job, k))
    X = random_bits(2, 40, 50)[np.minimum(np.random.default_rng(2).integers(200, size=300), 39)]
    given, scores = engine.asarray(X * 0.5 if real else X), bit_matrix(X, X, "tanimoto")
    for k in 1, 15:
        check_top_k(top_k(given, k=k), scores, k, is_self=True)
    check_top_k(top_k(given[:20], given, k=16), scores[:20], 16)
    assert max(sizes) < 110


def test_a_mask_may_allow_only_the_later_copies(monkeypatch):
    monkeypatch.setattr(duplicates, "MIN_PAIRS", 0)
    X = np.ones((300, 8), bool)
    same(top_k(X[:20], X, k=3, where=np.arange(300) >= 200).indices, [[200, 201, 202]] * 20)


def test_the_nearest_among_copies(monkeypatch):
    monkeypatch.setattr(duplicates, "MIN_PAIRS", 0)
    X = np.minimum(np.random.default_rng(3).integers(200, size=(300, 1)), 39) * 1.5
    distances = abs(X - X.T) + np.diag(np.full(300, np.inf))
    same(top_k(X, k=5, metric="euclidean").indices, distances.argsort(kind="stable")[:, :5])
