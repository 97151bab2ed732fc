import sys
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from rdkit import DataStructs
from scipy.sparse import csr_array, hstack
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

import gpusim
from gpusim import medoids
from gpusim.backend import to_host

from .oracle import molecules, random_bits

MODULE = sys.modules[medoids.__module__]


def expected(scores, labels):
    """Sums are rounded, so that ties are ties."""
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [rows[scores[np.ix_(rows, rows)].sum(axis=1).round(9).argmax()] for rows in groups]


def uneven_labels(n):
    return 5 * (np.random.default_rng(0).zipf(1.3, n) % 40) - 30


@pytest.fixture(params=["tiles", "offsets"])
def _either_path(request, monkeypatch):
    """Clusters of many rows get tiles or not; the rest come in several batches."""
    for place in "HOST", "DEVICE":
        monkeypatch.setattr(MODULE, f"{place}_TILED_BYTES", 4000 if request.param == "tiles" else 1 << 40)
        monkeypatch.setattr(MODULE, f"{place}_BATCH_BYTES", 1000)


@pytest.mark.usefixtures("_either_path")
def test_bits_in_exact_fractions(engine):
    X, labels = random_bits(0, 120, 12).astype(int), uneven_labels(120)
    scores = np.array([[Fraction(int(a @ b), max(1, int((a | b).sum()))) for b in X] for a in X])
    groups = (np.flatnonzero(labels == label) for label in np.unique(labels))
    found = medoids(engine.asarray(X), engine.asarray(labels))
    assert isinstance(found, engine.ndarray)
    assert to_host(found).tolist() == [rows[scores[np.ix_(rows, rows)].sum(axis=1).argmax()] for rows in groups]


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reals_with_copies(xp, dtype):
    random, labels = np.random.default_rng(0), uneven_labels(100)
    X = random.normal(size=(30, 7)).astype(dtype)[random.integers(30, size=100)]
    wanted = expected(cosine_similarity(X.astype(float)), labels)
    assert to_host(medoids(xp.asarray(X), labels, metric="cosine")).tolist() == wanted
    assert medoids(csr_array(X), labels, metric="cosine", device="cpu" if xp is np else "cuda").tolist() == wanted


@pytest.mark.usefixtures("_either_path")
def test_counts(xp):
    vectors, labels = molecules("counts", 60), uneven_labels(60)
    scores = np.array([DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors])
    assert medoids(vectors, labels, device="cpu" if xp is np else "cuda").tolist() == expected(scores, labels)


def test_a_cluster_of_many_tiles(kernels):
    X = random_bits(1, 2500, 64).astype(float)
    assert medoids(X, np.zeros(2500), metric="cosine").tolist() == expected(cosine_similarity(X), np.zeros(2500))


def test_butina_clusters_and_a_saved_library(tmp_path):
    vectors = molecules("morgan", 400)
    scores = np.array([DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors])
    clusters = gpusim.butina(vectors, threshold=0.3)
    gpusim.Fingerprints.from_rdkit(vectors).save(tmp_path / "a.gpusim")
    for X, labels in (vectors, clusters), (gpusim.load(tmp_path / "a.gpusim"), clusters.groups):
        assert medoids(X, labels).tolist() == expected(scores, clusters.labels)


def test_the_order_of_the_clusters():
    X = [[1, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 1, 1]]
    assert medoids(X, ["b", "c", "b", "b", "a"]).tolist() == [4, 2, 1]
    assert medoids(X, [[4, 1], [3, 2, 0]]).tolist() == [1, 2]
    assert medoids(X, [[3], [4, 1]]).tolist() == [3, 1]  # rows 0 and 2 are in no cluster
    assert medoids(np.empty((0, 4)), []).tolist() == []


def test_bad_input():
    X = np.array([[1, 0.5], [2, 1], [np.nan, 3]])
    with pytest.raises(ValueError, match="row 2"):
        medoids(X, [0, 0, 1])
    with pytest.raises(ValueError, match="length 2"):
        medoids(X, [0, 1])
    with pytest.raises(ValueError, match=r"labels\[1\] is an empty cluster"):
        medoids(X[:2], [[0], [], [1]])
    with pytest.raises(ValueError, match="medoids needs a symmetric metric"):
        medoids([[1, 0]], [0], metric=gpusim.Tversky(1, 0))


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("kind", ["reals", "offset", "sparse", "bits", "counts"])
def test_euclidean_and_dot(xp, kind):
    random, labels = np.random.default_rng(0), uneven_labels(80)
    values = random.poisson(0.8, (40, 9))[random.integers(40, size=80)]
    values = {"bits": values.clip(0, 1), "counts": values, "offset": values / 4 + 1.7e9}.get(kind, values / 3)
    X = {"sparse": csr_array, "counts": gpusim.CountFingerprints.from_dense}.get(kind, np.asarray)(values)
    find = partial(medoids, X, labels, device="cpu" if xp is np else "cuda")
    assert find(metric="euclidean").tolist() == expected(-cdist(values, values), labels)
    if kind != "offset":
        assert find(metric="dot").tolist() == expected(values @ values.T, labels)


def test_wide_sparse_bits_on_any_device(xp):
    X, labels = np.random.default_rng(0).random((30, 20)) < 0.4, np.arange(30) // 10
    wide = hstack([csr_array(X), csr_array((30, 50_000), dtype=bool)])
    expected = [first + cdist(*[X[first : first + 10]] * 2, "jaccard").sum(axis=1).argmin() for first in (0, 10, 20)]
    assert gpusim.medoids(wide, labels, device="cpu" if xp is np else "cuda").tolist() == expected


def test_a_formula_may_be_infinite_across_clusters(xp):
    X = xp.asarray(np.kron(np.eye(2, dtype=int), [[1, 0, 0], [1, 1, 1], [1, 1, 0]]))
    # Within a cluster the sums are -3, -11/6 and -2.
    assert medoids(X, [0, 0, 0, 1, 1, 1], metric=gpusim.Metric(lambda xy, xx, yy, n: -1 / xy)).tolist() == [1, 4]
