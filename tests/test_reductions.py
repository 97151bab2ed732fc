"""The operator, the histogram and the silhouette, against the stored matrix of an oracle."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg
from sklearn.metrics import silhouette_samples
from sklearn.metrics.pairwise import cosine_similarity

import gpusim
from gpusim import Metric, Tversky, silhouette, similarity_histogram, similarity_operator
from gpusim.backend import to_host
from gpusim.reductions.histogram import Bins
from gpusim.runtime.threads import thread_limit

from .oracle import bit_distances, bit_matrix, random_bits

same, close = np.testing.assert_array_equal, np.testing.assert_allclose


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that a few hundred rows make several strips, tiles and panels."""
    for name, value in {
        "gemm.HOST_TILE": 70,
        "gemm.DEVICE_TILE": 170,
        "accelerators.cuda.tiles.TILE_ENTRIES": 1,
        "accelerators.cpu.tiles.FEW_BITS": 0,
        "accelerators.cpu.tiles.CACHED_ENTRIES": 1,
        "accelerators.cpu.tiles.PANEL_BYTES": 1024 * 32,
    }.items():
        monkeypatch.setattr(f"gpusim.{name}", value)


def some_bits(engine, seed):
    return random_bits(seed, 1300 if engine is np else 300, 60)


@pytest.mark.parametrize(
    ("metric", "n_y"), [("tanimoto", None), ("tanimoto", 140), (Tversky(0.75, 0.25), None)], ids=str
)
def test_products(engine, metric, n_y):
    X, random = some_bits(engine, 0), np.random.default_rng(0)
    Y = X[:n_y]
    K = similarity_operator(engine.asarray(X), n_y and engine.asarray(Y), metric=metric)
    scores, V, v = bit_matrix(X, Y, metric), random.normal(size=(len(Y), 3)), random.normal(size=len(X))
    product = K @ engine.asarray(V)
    assert isinstance(product, engine.ndarray)
    close(to_host(product), scores @ V, atol=1e-12)
    close(to_host(K.T @ engine.asarray(v)), scores.T @ v, atol=1e-12)


def test_products_of_reals_keep_their_types():
    X = np.random.default_rng(1).normal(size=(200, 9)).astype(np.float32)
    K, scores = similarity_operator(X, metric="cosine"), cosine_similarity(X.astype(float))
    for v, tolerance in (X[:, 0], 1e-4), (np.arange(200), 1e-10), (X[:, 0] * np.complex128(1j), 1e-12):
        assert (K @ v).dtype == np.result_type(np.float32, v)
        close(K @ v, scores @ v, atol=tolerance)
    close(similarity_operator(sparse.csr_array(X), metric="cosine") @ np.ones(200), scores.sum(axis=1), atol=1e-12)
    same(similarity_operator(X, X[:0]) @ np.ones(0), np.zeros(200))
    with pytest.raises(ValueError, match="NaN or infinity in row 1"):
        similarity_operator([[0.5], [np.nan]])


def test_sums_round_alike_in_every_run(kernels):
    X, v = random_bits(2, 1300, 60), np.random.default_rng(2).normal(size=1300)
    with thread_limit(3):
        assert len({(similarity_operator(X) @ v).tobytes() for _ in range(4)}) == 1


def test_scipys_solvers_take_the_operator():
    X, y = random_bits(3, 120, 60), np.random.default_rng(3).normal(size=120)
    K, scores = similarity_operator(X), bit_matrix(X, X, "tanimoto")
    weights, failed = linalg.cg(K + linalg.aslinearoperator(sparse.eye_array(120)), y, rtol=1e-12)
    assert not failed
    close(weights, np.linalg.solve(scores + np.eye(120), y), atol=1e-9)
    close(linalg.eigsh(K, 3)[0], np.linalg.eigvalsh(scores)[-3:])


@pytest.mark.parametrize("bins", [10, [0.1, 0.25, 1 / 3, 0.7], [0, 1e-9, 1]], ids=str)
def test_histograms_of_bits(engine, bins):
    X = some_bits(engine, 4)
    scores, edges = bit_matrix(X, X, "tanimoto"), np.arange(11) / 10 if bins == 10 else bins
    found = similarity_histogram(engine.asarray(X), bins=bins)
    assert all(isinstance(field, engine.ndarray) for field in found)
    same(to_host(found[0]), np.histogram(scores[np.triu_indices(len(X), 1)], edges)[0], strict=True)
    same(to_host(found[1]), edges)
    found = similarity_histogram(engine.asarray(X[:150]), X, bins=bins)
    same(to_host(found[0]), np.histogram(scores[:150], edges)[0])


@pytest.mark.parametrize(
    ("metric", "width", "bins"), [("tanimoto", 5242, 100), ("dice", 524, 1000), ("dice", 3000, 999)]
)
def test_every_fraction_falls_in_its_bin_up_to_the_limit_of_float32(kernels, metric, width, bins):
    sizes = np.arange(width + 1)
    wide = sizes[-300:, None]
    scores = (
        np.minimum(wide, sizes) / np.maximum(wide, sizes)
        if metric == "tanimoto"
        else 2 * np.minimum(wide, sizes) / (wide + sizes)
    )
    X = gpusim.Fingerprints.from_dense(np.tri(width + 1, width, -1, bool))
    same(
        similarity_histogram(X[-300:], X, bins=bins, metric=metric)[0],
        np.histogram(scores, np.arange(bins + 1) / bins)[0],
    )


def test_the_range_follows_the_data_and_the_formula(kernels):
    X = np.random.default_rng(5).normal(size=(150, 4)).astype(np.float32)
    for rows, low in (X, -1), (abs(X), 0), (sparse.csr_array(X), -1):
        counts, edges = similarity_histogram(rows, bins=8, metric="cosine")
        same(edges, np.linspace(low, 1, 9))
        scores = cosine_similarity(rows.astype(float))[np.triu_indices(150, 1)]
        same(counts, np.histogram(scores, edges)[0])


def test_the_range_of_a_users_formula():
    counts, edges = similarity_histogram(np.tri(3), bins=2, metric=Metric(lambda xy, xx, yy, n: xy - 2))
    assert (counts.tolist(), edges.tolist()) == ([2, 1], [-1, 0, 1])
    with pytest.raises(ValueError, match=r"outside \[-1, 1\]; give bins as the edges"):
        similarity_histogram(np.tri(3), metric=Metric(lambda xy, xx, yy, n: xy))
    assert similarity_histogram(np.ones((1, 3)), bins=2)[0].tolist() == [0, 0]


def test_compiled_bins_are_numpys():
    random, n_compiled = np.random.default_rng(6), 0
    for _ in range(200):
        edges = (random.integers(1, 40, random.integers(2, 30)).cumsum() - 99) * 10.0 ** random.uniform(-9, 9)
        edges += random.choice([0, 1e6, -1e15]) * np.ptp(edges)
        if np.diff(edges).all() and (cells := Bins.between(edges)):
            near = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [-np.inf, -1e300, 1e300]]
            scores = np.concatenate([*near, random.uniform(edges[0], edges[-1], 600)])
            same(cells.counts(scores), np.histogram(scores, edges)[0])
            n_compiled += 1
    assert n_compiled > 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 0}, "bins must be from 1"),
        ({"bins": 10**9}, "bins must be from 1"),
        ({"bins": 2.5}, "whole number or a sequence"),
        ({"bins": "auto"}, "whole number or a sequence"),
        ({"bins": [1, 0]}, "each above the one before"),
        ({"bins": [0, np.nan]}, "finite edges"),
        ({"metric": Tversky(1, 0)}, "without Y.* needs a symmetric metric"),
    ],
)
def test_bad_histograms(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        similarity_histogram(np.eye(3), **options)


@pytest.mark.parametrize("n_clusters", [2, 40, 900])
def test_silhouettes_equal_scikit_learns(engine, n_clusters):
    X, random = some_bits(engine, 7), np.random.default_rng(n_clusters)
    labels, distances = (n_clusters * random.random(len(X)) ** 3).astype(int), bit_distances(X)
    np.fill_diagonal(distances, 0)
    found = silhouette(engine.asarray(X), engine.asarray(labels))
    assert isinstance(found, engine.ndarray)
    close(to_host(found), silhouette_samples(distances, labels, metric="precomputed"), atol=1e-13)


def test_silhouettes_of_reals_and_other_forms_of_labels():
    X = np.random.default_rng(8).normal(size=(90, 5)).astype(np.float32)
    clusters = gpusim.butina(X, threshold=0.6, metric="cosine")
    expected = silhouette_samples(X.astype(float), clusters.labels, metric="cosine")
    for labels in clusters, clusters.groups, [f"c{label}" for label in clusters.labels]:
        close(found := silhouette(X, labels, metric="cosine"), expected, atol=1e-5)
    assert found.dtype == np.float32
    same(silhouette(np.ones((4, 3)), [0, 0, 1, 1]), np.zeros(4))
    same(silhouette(np.eye(3), [0, 1, 2]), np.zeros(3))
    for labels, message in ([0, 0, 0], "one cluster"), ([0, 1], "3 .* 2"):
        with pytest.raises(ValueError, match=message):
            silhouette(np.eye(3), labels)


def test_infinite_scores_are_refused_but_not_on_an_unused_diagonal():
    metric = Metric(lambda xy, xx, yy, n: 1 / (xx + yy - 2 * xy))
    assert similarity_histogram(np.tri(3), bins=2, metric=metric)[0].tolist() == [0, 3]
    unbounded = Metric(lambda xy, xx, yy, n: 1 - (xx + yy - 2 * xy) / xy)
    with pytest.raises(ValueError, match="no distance"):
        silhouette(np.eye(3), [0, 0, 1], metric=unbounded)
    for call in (
        lambda X: similarity_histogram(X, metric=metric),
        lambda X: similarity_operator(X, metric=metric) @ np.ones(3),
    ):
        with pytest.raises(ValueError, match="infinite or NaN"):
            call(np.ones((3, 2)))


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32])
def test_a_fraction_on_an_edge_opens_its_bin_whatever_holds_the_bits(dtype):
    X = (np.arange(10) < np.arange(1, 11)[:, None]).astype(dtype)  # the last row scores i/10 with the others
    assert similarity_histogram(X[-1], X, bins=10)[0].tolist() == [0, 1, 1, 1, 1, 1, 1, 1, 1, 2]


def test_a_negative_formula_takes_one_pass():
    metric, done = Metric(lambda xy, xx, yy, n: (2 * xy - xx - yy) / n), []
    similarity_histogram(random_bits(0, 300, 20), metric=metric, progress=done.append)
    assert done[len(done) * 3 // 4] < 0.99
