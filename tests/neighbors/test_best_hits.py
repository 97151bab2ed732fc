"""A threshold together with k, and top k as a graph."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpusim import butina, threshold_search, top_k
from gpusim.backend import to_host
from gpusim.neighbors import search
from gpusim.neighbors.parts import search_in_turn
from gpusim.neighbors.search import search_part
from tests.oracle import bit_matrix, random_bits

X, Y = random_bits(0, 40, 20), random_bits(1, 150, 20)


def best_hits(scores, threshold, k):
    ranked = np.argsort(-scores, axis=1, kind="stable")
    return [
        [(int(at), row[at]) for at in order[:k] if row[at] >= threshold]
        for row, order in zip(scores, ranked, strict=True)
    ]


def listed(found):
    return [list(zip(*(to_host(part).tolist() for part in found[query]), strict=True)) for query in range(len(found))]


@pytest.mark.parametrize("small_k", [0, 256])
def test_each_query_keeps_its_best_hits(engine, monkeypatch, small_k):
    monkeypatch.setattr(search, "SMALL_K", small_k)
    scores, own = bit_matrix(X, Y, "tanimoto"), bit_matrix(Y, Y, "tanimoto")
    np.fill_diagonal(own, -1)
    for threshold, k in ((0.5, 3), (0, 2), (1, 5), (0.4, 0), (0.4, 10**30)):
        found = threshold_search(engine.asarray(X), engine.asarray(Y), threshold=threshold, k=k)
        assert isinstance(found.indptr, engine.ndarray)
        assert listed(found) == best_hits(scores, threshold, k)
        assert listed(threshold_search(engine.asarray(Y), threshold=threshold, k=k)) == best_hits(own, threshold, k)


def test_a_large_k_under_a_threshold_that_too_many_reach(monkeypatch):
    monkeypatch.setattr(search, "SMALL_K", 0)
    for module in ("runtime.limits", "neighbors.collect"):
        monkeypatch.setattr(f"gpusim.{module}.UNCHECKED_BYTES", 0)
    calls, top = [], search.exact_top_k
    monkeypatch.setattr(search, "exact_top_k", lambda *arguments: calls.append(1) or top(*arguments))
    assert listed(threshold_search(X, Y, threshold=0, k=2)) == best_hits(bit_matrix(X, Y, "tanimoto"), 0, 2)
    assert calls


def test_a_hit_on_the_cutoff_is_kept(engine):
    rows = engine.asarray(np.arange(10) < np.array([[10], [3]]))
    assert threshold_search(rows, threshold=1 - 0.7, k=1).indices.tolist() == [1, 0]


def test_a_library_in_pieces(kernels):
    found = search_in_turn(
        lambda piece, floors: search_part(X, piece, floors, k=3, threshold=0.5), np.split(Y, [1, 60])
    )
    assert listed(found) == best_hits(bit_matrix(X, Y, "tanimoto"), 0.5, 3)


def test_nothing_to_search():
    for k in (1, 1000):
        assert threshold_search(X, Y[:0], threshold=0.5, k=k).indptr.tolist() == [0] * 41
        assert threshold_search(X[:0], Y, threshold=0.5, k=k).indptr.tolist() == [0]


def test_bad_uses_of_k():
    with pytest.raises(ValueError, match="k must not be negative"):
        threshold_search(X, threshold=0.5, k=-1)
    with pytest.raises(ValueError, match="butina needs every neighbour"):
        butina(threshold_search(X, threshold=0.5, k=3), threshold=0.5)


def test_top_k_as_a_graph(xp):
    queries, library = X[X.any(axis=1)], Y[Y.any(axis=1)]
    found = pickle.loads(pickle.dumps(top_k(xp.asarray(queries), xp.asarray(library), k=4)))
    indices, scores = (to_host(part).copy() for part in found)
    similarities, distances = found.to_scipy(), found.to_scipy(distance=True)
    assert distances.shape == (len(queries), len(library))
    assert distances.indices.tolist() == indices.ravel().tolist()
    assert distances.data.tolist() == np.sort(cdist(queries, library, "jaccard"))[:, :4].ravel().tolist()
    similarities.sort_indices()
    np.testing.assert_array_equal(np.take_along_axis(similarities.toarray(), indices, 1), scores)
    np.testing.assert_array_equal(to_host(found.scores), scores)
    assert top_k(queries, library, k=0).to_scipy().nnz == 0


def test_a_float32_distance_is_rounded_once():
    rows = (np.arange(10) < np.array([[10], [9]])).astype(np.float32)
    np.testing.assert_array_equal(top_k(rows, k=1).to_scipy(distance=True).data, np.float32([0.1, 0.1]), strict=True)
