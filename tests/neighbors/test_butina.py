import tracemalloc

import numpy as np
import pytest

import gpusim
from gpusim import Fingerprints, Tversky, butina, threshold_search
from gpusim.backend import to_host
from gpusim.neighbors import duplicates
from tests.oracle import bit_matrix, molecules, random_bits


def rdkit_butina(scores, threshold, reordering):
    from rdkit.ML.Cluster import Butina

    distances = (1 - scores)[np.tril_indices(len(scores), -1)]
    return Butina.ClusterData(distances, len(scores), 1 - threshold + 1e-9, isDistData=True, reordering=reordering)


def check(clusters, expected):
    assert tuple(tuple(to_host(group).tolist()) for group in clusters.groups) == expected
    assert to_host(clusters.centroids).tolist() == [group[0] for group in expected]
    labels = to_host(clusters.labels)
    assert all((labels[list(group)] == label).all() for label, group in enumerate(expected))


@pytest.mark.parametrize("reordering", [False, True])
@pytest.mark.parametrize("kind", ["morgan", "maccs", "path"])
def test_equals_rdkit_on_molecules(kernels, kind, reordering):
    from rdkit import DataStructs

    fps = molecules(kind, 1200)[:700]
    scores, neighbors = (
        np.array([DataStructs.BulkTanimotoSimilarity(fp, fps) for fp in fps]),
        threshold_search(fps, threshold=0.35),
    )
    for threshold in (0.35, 0.7):
        expected = rdkit_butina(scores, threshold, reordering)
        check(butina(fps, threshold=threshold, reordering=reordering), expected)
        check(butina(neighbors, threshold=threshold, reordering=reordering), expected)


@pytest.mark.parametrize("reordering", [False, True])
@pytest.mark.parametrize(("metric", "threshold"), [("tanimoto", 0), ("tanimoto", 0.5), ("dice", 0.8), ("cosine", 1)])
def test_duplicates_and_empty_rows(engine, metric, threshold, reordering):
    X = random_bits(0, 130, 24)
    expected = rdkit_butina(bit_matrix(X, X, metric), threshold, reordering)
    check(clusters := butina(engine.asarray(X), threshold=threshold, metric=metric, reordering=reordering), expected)
    neighbors = threshold_search(engine.asarray(X), threshold=threshold / 2, metric=metric)
    check(butina(neighbors, threshold=threshold, reordering=reordering), expected)
    assert isinstance(clusters.labels, engine.ndarray)


@pytest.mark.parametrize("reordering", [False, True])
@pytest.mark.parametrize(("metric", "threshold"), [("tanimoto", 0), ("tanimoto", 0.45), ("modified_tanimoto", 0.6)])
@pytest.mark.parametrize("colliding", [False, True])
def test_copies_count_as_one_row_with_a_weight(xp, metric, threshold, reordering, colliding, monkeypatch):
    random = np.random.default_rng(4)
    X = random_bits(4, 120, 14)[random.zipf(1.2, 300) % 120]
    monkeypatch.setattr(duplicates, "MIN_ROWS_TO_MERGE", 1)
    if colliding:
        monkeypatch.setattr(duplicates, "_hashes", lambda rows: to_host(rows.words)[:, 0] % 23)
    expected = rdkit_butina(bit_matrix(X, X, metric), threshold, reordering)
    check(butina(xp.asarray(X), threshold=threshold, metric=metric, reordering=reordering), expected)


def test_300_000_copies_make_no_hits():
    clusters = butina(np.tile([[1, 1, 0], [0, 1, 1], [1, 1, 0]], (100_000, 1)), threshold=0.5, device="cpu")
    assert clusters.centroids.tolist() == [299_999, 299_998]
    np.testing.assert_array_equal(clusters.labels, np.tile([0, 1, 0], 100_000))


def test_real_vectors(engine):
    from sklearn.metrics.pairwise import cosine_similarity

    X = np.random.default_rng(1).normal(size=(150, 4)).astype(np.float32)
    expected = rdkit_butina(cosine_similarity(X.astype(float)), 0.9, False)
    check(butina(engine.asarray(X), threshold=0.9, metric="cosine"), expected)


def test_float32_neighbors_cut_by_the_exact_score():
    X = (np.arange(10) < np.array([[7], [10]])).astype(np.float32)  # 7/10 rounds down in float32
    assert butina(threshold_search(X, threshold=0.5), threshold=0.7).labels.tolist() == [0, 0]


def test_the_result_is_a_clustering(engine):
    from sklearn.metrics import fowlkes_mallows_score
    from sklearn.metrics.cluster import contingency_matrix

    a, b = (butina(engine.asarray(random_bits(2, 100, 40)), threshold=threshold) for threshold in (0.5, 0.8))
    labels = to_host(a.labels), to_host(b.labels)
    np.testing.assert_array_equal(to_host(gpusim.confmat(a, b)), contingency_matrix(*labels))
    assert gpusim.fowles_mallows_index(a, b) == pytest.approx(fowlkes_mallows_score(*labels))


def test_no_rows_and_one_row(engine):
    check(butina(engine.zeros((0, 4)), threshold=0.5), ())
    check(butina(engine.zeros((1, 4)), threshold=0.5), ((0,),))


def test_100_000_rows_need_no_matrix(monkeypatch):
    monkeypatch.setenv("GPUSIM_ENGINE", "cpu")
    words = np.random.default_rng(3).integers(2**63, size=(50_000, 2))
    X = Fingerprints.from_packed(np.tile(words, (2, 1)))
    butina(X[:20_000], threshold=0.9, device="cpu")  # loads the kernels
    tracemalloc.start()
    labels = butina(X, threshold=0.9, device="cpu").labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500e6  # one bit for each pair is 1,250 MB
    np.testing.assert_array_equal(labels, np.tile(np.arange(50_000)[::-1], 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: butina(threshold_search(X, threshold=0.7), threshold=0.6), "lacks the pairs below 0.7"),
        (lambda X: butina(threshold_search(X, X, threshold=0.7), threshold=0.7), "against itself"),
        (lambda X: butina(threshold_search(X, threshold=0.7), threshold=0.7, metric="dice"), "searched with tanimoto"),
        (lambda X: butina(X, threshold=0.7, metric=Tversky(1, 0)), "symmetric"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(3))
