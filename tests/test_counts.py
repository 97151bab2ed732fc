"""Count fingerprints in every function, against RDKit and against Σ min in plain NumPy."""

import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs, RDConfig
from rdkit.Chem import rdFingerprintGenerator as generators
from rdkit.ML.Cluster import Butina
from scipy import sparse
from sklearn.metrics import silhouette_samples
from sklearn.metrics.pairwise import cosine_similarity

import gpusim
from gpusim import CountFingerprints, Metric, Tversky, pairwise_similarity, threshold_search, top_k
from gpusim.accelerators import counts as splitting
from gpusim.backend import to_host
from gpusim.runtime.pricing import engine_name

from .neighbors.test_pickers import plain_leader, plain_maxmin
from .neighbors.test_search import check_neighbors, check_top_k
from .oracle import bit_matrix

same, close = np.testing.assert_array_equal, np.testing.assert_allclose

MAKERS = {
    "morgan": generators.GetMorganGenerator(radius=2).GetSparseCountFingerprint,
    "folded": generators.GetMorganGenerator(radius=2, fpSize=512).GetCountFingerprint,
    "pairs": generators.GetAtomPairGenerator().GetSparseCountFingerprint,
    "torsions": generators.GetTopologicalTorsionGenerator().GetSparseCountFingerprint,
}


@cache
def counted(kind, n=600):
    lines = (Path(RDConfig.RDDataDir) / "NCI/first_5K.smi").read_text().splitlines()[:n]
    fps = [MAKERS[kind](mol) for line in lines if (mol := Chem.MolFromSmiles(line.split()[0]))]
    return fps, np.array([DataStructs.BulkTanimotoSimilarity(fp, fps) for fp in fps])


def on(engine, rows):
    return rows if engine is np else rows.to("cuda")


def random_counts(seed, n_rows, width=150, largest=90):
    """Families of near-copies, with common and rare features, small and large counts, and empty rows."""
    random = np.random.default_rng(seed)
    parents = (random.random((25, width)) < np.linspace(0.7, 0, width) ** 3) * random.geometric(0.4, (25, width))
    parents[0], parents[1, :3] = 0, largest
    noise = (random.random((n_rows, width)) < random.choice([0, 0.03], (n_rows, 1))) * random.integers(4, size=width)
    return parents[random.integers(25, size=n_rows)] + noise


def sums(X, Y):
    return np.array([np.minimum(row, Y).sum(axis=1) for row in X]), X.sum(axis=1)[:, None], Y.sum(axis=1)


def tanimoto(X, Y):
    xy, xx, yy = sums(X, Y)
    return xy / np.maximum(xx + yy - xy, 1)


def test_two_long_chains():
    a, b = (MAKERS["morgan"](Chem.MolFromSmiles(smiles)) for smiles in ("C" * 16 + "(=O)O", "C" * 16 + "N"))
    assert gpusim.tanimoto(a, b) == DataStructs.TanimotoSimilarity(a, b) == pytest.approx(0.695, abs=1e-3)
    assert gpusim.dice(a, b) == DataStructs.DiceSimilarity(a, b)


@pytest.mark.parametrize("kind", MAKERS)
def test_equals_rdkit(kernels, kind):
    fps, scores = counted(kind)
    rows = CountFingerprints.from_rdkit(fps)
    same(pairwise_similarity(fps), scores)
    check_top_k(top_k(fps[500:], rows[:500], k=5), scores[500:, :500], 5)  # with features that the library lacks
    check_top_k(top_k(fps[0], rows, k=5), scores[:1], 5)
    check_neighbors(threshold_search(rows, threshold=0.4), scores, 0.4, is_self=True)
    expected = Butina.ClusterData(1 - scores[np.tril_indices(len(fps), -1)], len(fps), 0.6 + 1e-9, isDistData=True)
    assert tuple(tuple(group.tolist()) for group in gpusim.butina(rows, threshold=0.4).groups) == expected


def test_other_metrics_equal_rdkits():
    fps = counted("morgan")[0][:40]
    same(pairwise_similarity(fps, metric="dice"), [DataStructs.BulkDiceSimilarity(fp, fps) for fp in fps])
    tversky = [DataStructs.BulkTverskySimilarity(fp, fps, 0.8, 0.2) for fp in fps]
    close(pairwise_similarity(fps, metric=Tversky(0.8, 0.2)), tversky, atol=1e-15)


@pytest.mark.parametrize("least_share", [1 / 1024, 0.2, 2], ids=["mostly head", "mixed", "all tail"])
def test_any_head_gives_the_same_scores(engine, least_share, monkeypatch):
    monkeypatch.setattr(splitting, "LEAST_SHARE", least_share)
    monkeypatch.setattr(splitting, "TASK_ENTRIES", 3000)
    monkeypatch.setattr(splitting, "PIECE_ROWS", 512)
    monkeypatch.setattr(splitting, "STEP_ENTRIES", 700)
    monkeypatch.setattr(splitting, "HOST_MATCHES", 50_000)
    monkeypatch.setattr("gpusim.accelerators.cpu.matches.MAX_TASK_MATCHES", 200_000)
    monkeypatch.setattr("gpusim.accelerators.cpu.tiles.MAX_COUNT_COLUMNS", 512)
    X = random_counts(0, 1100 if engine is np else 140)
    scores, rows = tanimoto(X, X), on(engine, CountFingerprints.from_dense(X))
    found = pairwise_similarity(rows)
    assert isinstance(found, engine.ndarray)
    same(to_host(found), scores)
    same(to_host(pairwise_similarity(rows[:3], rows, dtype="f4")), scores[:3].astype("f4"))
    close(to_host(gpusim.pairwise_distance(rows, condensed=True)), 1 - scores[np.triu_indices(len(X), 1)], atol=2e-16)
    check_top_k(top_k(rows, k=3), scores, 3, is_self=True)
    check_top_k(top_k(rows[100:], rows[:100], k=30), scores[100:, :100], 30)
    check_neighbors(threshold_search(rows, threshold=0.6), scores, 0.6, is_self=True)


@pytest.mark.parametrize("largest", [70_000, 2**31])
def test_large_counts_are_exact_and_not_spelled_out(engine, largest):
    X = random_counts(1, 100, largest=largest)
    rows, scores = on(engine, CountFingerprints.from_dense(X)), tanimoto(X, X)
    same(to_host(pairwise_similarity(rows, dtype="f4")), scores.astype("f4"))
    check_top_k(top_k(rows, k=4), scores, 4, is_self=True)
    tracemalloc.start()
    top_k(rows[::-1], k=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_a_thousand_atoms(kernels):
    peptides = [Chem.MolFromSequence("WFYRKHMDE" * 11 + end) for end in ("A", "WW")]
    fps = [*map(MAKERS["pairs"], peptides), *counted("pairs")[0][:30]]
    assert peptides[0].GetNumAtoms() > 950
    assert fps[0].GetTotalVal() > 2**16
    scores = np.array([DataStructs.BulkTanimotoSimilarity(fp, fps) for fp in fps])
    same(pairwise_similarity(fps), scores)
    check_top_k(top_k(fps, k=2), scores, 2, is_self=True)


def test_keys_of_64_bits():
    X = random_counts(2, 60)
    indptr, keys, values = CountFingerprints.from_dense(X).arrays
    far = np.where(keys < 100, keys, (keys - np.uint64(100) << np.uint64(32)) + np.uint64(2**64 - 2**38))
    rows = CountFingerprints.assemble((indptr, far, values), 2**63 - 1)
    same(pairwise_similarity(rows[:20], rows[20:]), tanimoto(X[:20], X[20:]))
    close(pairwise_similarity(rows[:20], rows[20:], metric="cosine"), cosine_similarity(X[:20], X[20:]), atol=1e-15)
    short = np.flatnonzero(~X[:, 100:].any(axis=1))[:1]  # its keys share their low halves with long ones
    same(pairwise_similarity(rows, rows[short]), tanimoto(X, X[short]))


def test_pickers_clusters_and_reductions(engine):
    X = random_counts(3, 150)
    rows, scores = on(engine, CountFingerprints.from_dense(X)), tanimoto(X, X)
    assert to_host(gpusim.maxmin(rows, k=40, first=1)).tolist() == plain_maxmin(scores, [1])[:40]
    assert to_host(gpusim.leader(rows, threshold=0.7)).tolist() == plain_leader(scores, 0.7)
    close(to_host(gpusim.similarity_operator(rows) @ engine.ones(150)), scores.sum(axis=1))
    counts = np.histogram(scores[np.triu_indices(150, 1)], np.arange(6) / 5)[0]
    same(to_host(gpusim.similarity_histogram(rows, bins=5)[0]), counts)
    labels, distances = np.arange(150) % 7, (1 - scores) * (1 - np.eye(150))
    close(to_host(gpusim.silhouette(rows, labels)), silhouette_samples(distances, labels, metric="precomputed"))


def test_copies_are_taken_as_one(monkeypatch):
    X = random_counts(4, 1100)
    scores, rows = tanimoto(X, X), CountFingerprints.from_dense(X)
    expected = Butina.ClusterData(1 - scores[np.tril_indices(1100, -1)], 1100, 0.2 + 1e-9, isDistData=True)
    sizes, search = [], gpusim.engines.threshold
    monkeypatch.setattr(gpusim.engines, "threshold", lambda job, *rest: sizes.append(len(job.x)) or search(job, *rest))
    assert tuple(tuple(group.tolist()) for group in gpusim.butina(rows, threshold=0.8).groups) == expected
    assert sizes[0] < 700


def test_a_users_formula_and_the_cosine():
    X = random_counts(5, 50)
    rows, (xy, xx, _) = CountFingerprints.from_dense(X, ids=range(50)), sums(X, X)
    close(pairwise_similarity(rows, metric=Metric(lambda xy, xx, yy, n: np.log(1 + xy) - xx)), np.log(1 + xy) - xx)
    close(pairwise_similarity(rows, metric="cosine"), cosine_similarity(X), atol=1e-15)
    hits = top_k(rows[:1], rows, k=3, metric="cosine")
    assert hits.ids == hits.indices.tolist()


def test_wide_sparse_bits_take_this_path(engine, monkeypatch):
    bits = random_counts(6, 90) > 0
    narrow, splits, split = sparse.csr_array(bits), [], splitting.Vocabulary.split
    monkeypatch.setattr(splitting.Vocabulary, "split", lambda *given: splits.append(1) or split(*given))
    X = sparse.csr_array((narrow.data, narrow.indices * 300, narrow.indptr), (90, 45_000))
    same(pairwise_similarity(X), bit_matrix(bits, bits, "tanimoto"))
    if engine is np:  # a card's kernels split nothing
        assert bool(splits) == (engine_name() != "gemm")  # without kernels, SciPy's product is faster
    dense = X[:4].toarray()
    same(pairwise_similarity(dense, X, metric="cosine"), bit_matrix(bits[:4], bits, "cosine"))
    same(pairwise_similarity(X[:4], metric="modified_tanimoto"), bit_matrix(dense, dense, "modified_tanimoto"))


def test_a_library_serves_other_queries_and_queries_other_libraries(kernels):
    X, Y = random_counts(7, 40), random_counts(8, 50)
    x, y = map(CountFingerprints.from_dense, (X, Y))
    for (a, A), (b, B) in ((x, X), (y, Y)), ((x, X), (x, X)), ((y, Y), (x, X)), ((x, X), (y, Y)):
        same(pairwise_similarity(a, b), tanimoto(A, B))
        check_top_k(top_k(a, b, k=2), tanimoto(A, B), 2)


def test_empty_rows_and_sides(kernels):
    nothing = CountFingerprints.from_dense(np.zeros((2, 5)))
    same(pairwise_similarity(nothing), np.zeros((2, 2)))
    assert top_k(nothing, k=1).indices.tolist() == [[1], [0]]
    assert pairwise_similarity(nothing, []).shape == pairwise_similarity(nothing, nothing[:0]).shape == (2, 0)


@pytest.mark.parametrize(
    ("other", "metric", "message"),
    [
        ([[1, 0]], "tanimoto", "X holds count fingerprints, but Y does not"),
        ([[3, 0]], "cosine", "X holds count fingerprints, but Y does not"),
        (None, "modified_tanimoto", "uses the number of features n"),
        (None, Metric(lambda xy, xx, yy, n: xy / n), "uses the number of features n"),
        (None, "continuous_dice", "X must hold only 0 and 1"),
        (CountFingerprints.from_dense([[1, 2, 3]]), "dice", "X has 2 features and Y has 3"),
    ],
    ids=str,
)
def test_what_has_no_meaning_is_refused(other, metric, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairwise_similarity(CountFingerprints.from_dense([[1, 2]]), other, metric=metric)
