"""`KNeighborsTransformer` in scikit-learn's checks and pipelines."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpusim import CountFingerprints, Fingerprints, Vectors, fingerprint_molecules
from gpusim.sklearn import KNeighborsTransformer
from tests.oracle import molecules

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(0, 3, 150)
BITS = (RANDOM.random((3, 200)) < 0.3)[CLASSES] ^ (RANDOM.random((150, 200)) < 0.05)
REALS = RANDOM.normal(size=(3, 8))[CLASSES] + RANDOM.normal(size=(150, 8))


@parametrize_with_checks([KNeighborsTransformer(), KNeighborsTransformer(2, metric="cosine")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        csr_array,
        pd.DataFrame,
        Fingerprints.from_dense,
        lambda rows: pl.DataFrame({"bits": rows}),
    ],
)
def test_the_graph_holds_the_nearest_jaccard_distances(convert):
    transformer = pickle.loads(pickle.dumps(KNeighborsTransformer(4).fit(convert(BITS[:100]))))
    graph, expected = transformer.transform(convert(BITS[90:])), cdist(BITS[90:], BITS[:100], "jaccard")
    assert (graph.shape, transformer.n_features_in_) == (expected.shape, 200)
    assert graph.data.tolist() == np.sort(expected)[:, :5].ravel().tolist()
    assert graph.indices.tolist() == np.argsort(expected, kind="stable")[:, :5].ravel().tolist()


def test_rows_on_a_gpu(gpu):
    graph = KNeighborsTransformer(2).fit_transform(gpu.asarray(BITS))
    assert graph.data.tolist() == np.sort(cdist(BITS, BITS, "jaccard"))[:, :3].ravel().tolist()


def test_rdkit_vectors():
    fps = molecules("morgan", 60)
    expected = np.sort(cdist(*[np.array(fps, bool)] * 2, "jaccard"))[:, :6].ravel()
    for given in (fps, pd.Series(fps)):
        np.testing.assert_array_equal(KNeighborsTransformer().fit_transform(given).data, expected)


@pytest.mark.parametrize("bits", [0, 1024])
def test_counts_give_rdkits_distances(bits):
    smiles, generator = ["C" * length + "O" for length in range(1, 12)], GetMorganGenerator(radius=2, fpSize=1024)
    make = generator.GetCountFingerprint if bits else generator.GetSparseCountFingerprint
    vectors = [make(Chem.MolFromSmiles(text)) for text in smiles]
    expected = np.sort([DataStructs.BulkTanimotoSimilarity(one, vectors, returnDistance=True) for one in vectors])
    counts = fingerprint_molecules(smiles, counts=True, bits=bits)
    for train, queries in ((counts, counts), (counts, smiles), (vectors, vectors)):
        graph = KNeighborsTransformer(3).fit(train).transform(queries)
        np.testing.assert_allclose(graph.data, expected[:, :4].ravel(), atol=1e-15)


@pytest.mark.parametrize("model", [KNeighborsClassifier, KNeighborsRegressor])
def test_a_pipeline_scores_as_scikit_learn_alone(model):
    pipeline = make_pipeline(KNeighborsTransformer(metric="cosine"), model(metric="precomputed", weights="distance"))
    expected = cross_val_score(model(metric="cosine", weights="distance"), REALS, CLASSES)
    np.testing.assert_allclose(cross_val_score(pipeline, Vectors(REALS), CLASSES, error_score="raise"), expected)


def test_fingerprints_through_a_split():
    train, test, known, unknown = train_test_split(Fingerprints.from_dense(BITS), CLASSES, random_state=0)
    pipeline = make_pipeline(KNeighborsTransformer(), KNeighborsClassifier(metric="precomputed"))
    assert pipeline.fit(train, known).predict(test).tolist() == unknown.tolist()


def test_dbscan_and_tsne():
    found = make_pipeline(KNeighborsTransformer(60), DBSCAN(0.3, metric="precomputed")).fit_predict(BITS)
    assert found.tolist() == DBSCAN(0.3, metric="jaccard").fit_predict(BITS).tolist()
    assert found.max() == 2
    tsne = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=250, random_state=0)
    points = make_pipeline(KNeighborsTransformer(16), tsne).fit_transform(BITS)
    assert cross_val_score(KNeighborsClassifier(1), points, CLASSES).mean() > 0.9


def test_the_training_rows_are_kept_as_they_were():
    rows = REALS.copy()
    transformer = KNeighborsTransformer(metric="cosine").fit(rows)
    rows[:] = 1
    assert transformer.transform(REALS).indices[::6].tolist() == list(range(150))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 1.5}, "n_neighbors must be a whole"),
        ({"metric": "l1"}, "unknown"),
    ],
)
def test_bad_options_are_refused_by_fit(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KNeighborsTransformer(**options).fit(BITS)


def test_counts_under_the_cosine_and_bits_only_metrics():
    X = np.random.default_rng(0).integers(1, 5, (9, 6))
    counts = CountFingerprints.from_dense(X)
    graph = KNeighborsTransformer(8, metric="cosine").fit_transform(counts)
    np.testing.assert_allclose(graph.toarray(), cdist(X, X, "cosine"), atol=1e-15)
    with pytest.raises(ValueError, match="only 0 and 1 for jaccard"):
        KNeighborsTransformer(metric="jaccard").fit(X)
