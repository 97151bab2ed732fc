"""Each recipe of the manual, run as it is printed, against RDKit, SciPy and scikit-learn."""

import re
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import Crippen, rdFingerprintGenerator
from sklearn import metrics
from sklearn.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.manifold import TSNE, Isomap
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor, NearestNeighbors

import gpusim
from gpusim.sklearn import KNeighborsTransformer

ROOT = Path(__file__).parents[1]
SECTIONS = {
    section.partition("\n")[0]: "".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL))
    for section in re.split(r"^#+ ", (ROOT / "docs/recipes.md").read_text(), flags=re.MULTILINE)[1:]
}
SPLIT = "Cross-validation"
OCTANOL, HEXADECANOL = "C" * 8 + "O", "C" * 16 + "O"
DRUGS = [line.split()[0] for line in (ROOT / "examples/molecules.smi").read_text().splitlines() if line[0] != "#"]
SMILES = [OCTANOL, HEXADECANOL, "O" + "C" * 8, *DRUGS]
MOLECULES = [Chem.MolFromSmiles(text) for text in SMILES]
BITS = rdFingerprintGenerator.GetMorganGenerator(radius=2).GetFingerprints(MOLECULES)
SCORES = np.array([DataStructs.BulkTanimotoSimilarity(bits, BITS) for bits in BITS])
Y = np.array([Crippen.MolLogP(molecule) for molecule in MOLECULES])
N = len(SMILES)


def run(*titles, **given):
    names = {"smiles": SMILES, "y": Y, **given}
    for title in ("Recipes", *titles):
        exec(SECTIONS[title], names)
    return names


def test_every_recipe_has_a_test():
    source = Path(__file__).read_text()
    assert [title for title in SECTIONS if f'"{title}"' not in source] == []


def test_screening():
    found = run("Virtual screening", actives=[SMILES[5], SMILES[40]])
    best = SCORES[[5, 40]].max(axis=0)
    assert found["ranked"].tolist() == sorted(range(N), key=lambda row: -best[row])


def test_generative_loop(monkeypatch):
    monkeypatch.setattr(gpusim.Fingerprints, "prepare", lambda rows: rows)  # it would compile every kernel
    starts = range(30, N, 3)
    found = run("A generative loop", smiles=SMILES[:30], batches=[SMILES[start : start + 3] for start in starts])
    for start, novelty in zip(starts, found["novelty"], strict=True):
        assert novelty == pytest.approx(1 - SCORES[start : start + 3, :start].max(axis=1))
    assert sum(map(len, found["memory"])) == N
    assert len(found["memory"]) <= 3


def test_cross_validation():
    smiles = ["C" * length + end for length in range(1, 7) for end in ("O", "N", "Cl", "Br", "S", "C#N", "C=O")]
    molecules = list(map(Chem.MolFromSmiles, smiles))
    bits = rdFingerprintGenerator.GetMorganGenerator(radius=2).GetFingerprints(molecules)
    X, y = np.array(bits), np.array(list(map(Crippen.MolLogP, molecules)))
    found, estimates = run(SPLIT, smiles=smiles, y=y), np.full(len(y), np.nan)
    assert len(found["kept"]) < len(y)
    for (train, test), error in zip(found["folds"], found["errors"], strict=True):
        assert max(DataStructs.TanimotoSimilarity(bits[i], bits[j]) for i in train for j in test) < 0.4
        estimates[test] = Ridge().fit(X[train], y[train]).predict(X[test])
        assert error == pytest.approx(abs(estimates - y)[test].mean())
    np.testing.assert_allclose(found["out_of_fold"], estimates[found["kept"]])


def test_new_molecules():
    found = run("Assigning new molecules to clusters", smiles=SMILES[::2], new=SMILES[1::2])
    scores = SCORES[1::2, ::2][:, found["clusters"].centroids]
    assert found["assigned"].tolist() == np.where(scores.max(axis=1) >= 0.35, scores.argmax(axis=1), -1).tolist()
    assert found["assigned"].min() < 0 < found["assigned"].max()


def test_false_singletons():
    found, others = run("Moving Butina's false singletons"), SCORES - np.eye(N)
    expected = gpusim.butina(BITS, threshold=0.4).labels
    moved = [row for row in range(N) if (expected == expected[row]).sum() == 1 and others[row].max() >= 0.4]
    expected[moved] = expected[others[moved].argmax(axis=1)]
    assert found["false_singletons"].tolist() == moved != []
    assert found["labels"].tolist() == expected.tolist()


def test_cliffs():
    expected = np.argwhere((SCORES >= 0.7) & (Y[:, None] - Y >= 2)).tolist()
    assert sorted(run("Activity cliffs")["cliffs"].tolist()) == expected
    assert [1, 0] in expected


def test_duplicates():
    found = run("Removing duplicates")
    assert found["distinct"].tolist() == [0, 1, *range(3, N)]
    assert found["distinguishable"].tolist() == [row for row in range(N) if SCORES[row, :row].max(initial=0) < 1]
    assert 1 not in found["distinguishable"]
    assert gpusim.leader(gpusim.fingerprint_molecules(SMILES[:3], counts=True), threshold=1).tolist() == [0, 1]
    for counts in False, True:  # an atom alone has no torsions
        fps = gpusim.fingerprint_molecules(["C", OCTANOL, "N", OCTANOL, "O"], fingerprint="torsion", counts=counts)
        exec(SECTIONS["Removing duplicates"], names := {**found, "fps": fps})
        assert names["distinguishable"].tolist() == [0, 1]


def test_diversity():
    found = run("Diversity and the medoid")
    assert found["diversity"] == pytest.approx(1 - SCORES[np.triu_indices(N, 1)].mean())
    assert found["medoid"] == SCORES.sum(axis=1).argmax()


def test_threshold():
    found, pairs = run("Choosing a Butina threshold"), SCORES[np.triu_indices(N, 1)]
    assert (pairs < found["background"]).mean() >= 0.99 > (pairs < found["background"] - 0.01).mean()
    expected = [metrics.silhouette_score(1 - SCORES, one.labels, metric="precomputed") for one in found["sweep"]]
    assert found["silhouettes"] == pytest.approx(expected)
    assert found["best"] == found["thresholds"][np.argmax(expected)]


def test_kernel_ridge():
    found = run(SPLIT, "Kernel ridge regression")
    train, test = found["folds"][0]
    model = KernelRidge(kernel="precomputed").fit(SCORES[np.ix_(train, train)], Y[train] - Y[train].mean())
    expected = model.predict(SCORES[np.ix_(test, train)]) + Y[train].mean()
    np.testing.assert_allclose(found["predicted"], expected, atol=1e-3)


def test_neighbour_models():
    found = run(SPLIT, "Nearest-neighbour models and t-SNE")
    for (train, test), error in zip(found["folds"], found["errors"], strict=True):
        nearest = train[np.argsort(-SCORES[np.ix_(test, train)], kind="stable")[:, :5]]
        assert error == pytest.approx(abs(Y[nearest].mean(axis=1) - Y[test]).mean())


def test_a_graph_of_neighbours():
    found = run("A graph for UMAP and Leiden")
    distances, _ = NearestNeighbors(n_neighbors=15, metric="precomputed").fit(1 - SCORES).kneighbors(1 - SCORES)
    np.testing.assert_allclose(found["knn"][1], distances)
    edges = np.zeros((N, N), bool)
    np.put_along_axis(edges, found["knn"][0][:, 1:], True, axis=1)
    np.testing.assert_array_equal(found["graph"].toarray(), SCORES * (edges | edges.T))
    copies = run("A graph for UMAP and Leiden", smiles=SMILES[:43] + [OCTANOL] * 20)
    assert copies["knn"][0][:, 0].tolist() == list(range(N))
    assert all(len(set(row)) == 15 for row in copies["knn"][0].tolist())
    assert not copies["graph"].diagonal().any()


def test_embeddings():
    random = np.random.default_rng(0)
    embeddings = np.repeat(random.standard_normal((50, 96)), 4, axis=0) + 0.3 * random.standard_normal((200, 96))
    questions, passages = embeddings[::20] + 0.3 * random.standard_normal((10, 96)), [f"text {n}" for n in range(200)]
    found = run("Semantic search", "Binary embeddings", embeddings=embeddings, questions=questions, passages=passages)
    best = np.argsort(-metrics.pairwise.cosine_similarity(questions, embeddings), axis=1)[:, :3]
    assert found["answers"] == np.array(passages)[best].tolist()
    np.testing.assert_array_equal(found["best"], best)
    differing = ((questions > 0)[:, None] != (embeddings > 0)).sum(axis=2)
    np.testing.assert_array_equal(found["hamming"], np.sort(differing)[:, :30])


def test_each_estimator_takes_what_the_manual_gives_it():
    fps, given = gpusim.fingerprint_molecules(SMILES), {"metric": "precomputed"}
    graph, distances = KNeighborsTransformer(16).fit_transform(fps), gpusim.pairwise_distance(fps)
    assert KNeighborsClassifier(1, **given).fit(graph, Y > 2).predict(graph).shape == (N,)
    assert LocalOutlierFactor(5, **given).fit_predict(graph).shape == (N,)
    for model in Isomap(n_neighbors=15, **given), TSNE(perplexity=5, init="random", max_iter=250, **given):
        assert np.isfinite(model.fit_transform(graph)).all()
    near = gpusim.threshold_search(fps, threshold=1 - 0.705).to_scipy(distance=True)
    for model, values in (
        (DBSCAN(0.705, min_samples=3, **given), near),
        (HDBSCAN(3, copy=True, **given), distances),
        (AgglomerativeClustering(8, linkage="average", **given), distances),
    ):
        assert metrics.adjusted_rand_score(model.fit_predict(values), model.fit_predict(1 - SCORES)) == 1


def test_the_advice_for_selector():
    from selector.measures.similarity import pairwise_similarity_bit
    from selector.methods.distance import MaxMin

    found = run("Diversity and the medoid")
    picks = gpusim.maxmin(found["fps"], k=10, first=found["medoid"])
    assert picks.tolist() == list(MaxMin().select(1 - SCORES, 10))
    paths = gpusim.fingerprint_molecules(DRUGS[:8], fingerprint="path")
    assert paths.counts.max() > 255
    expected = pairwise_similarity_bit(paths.to_dense().astype(int), "tanimoto")
    np.testing.assert_allclose(gpusim.pairwise_similarity(paths), expected)


def test_dice():
    volumes = np.random.default_rng(0).integers(0, 4, (2, 3, 4, 5, 6))
    volumes[:, 0][volumes[:, 0] == 1] = 0  # the first case lacks class 1
    volumes[1, 2][volumes[1, 2] == 3] = 0  # the last prediction misses class 3
    truth, prediction = (dict(zip("xyz", side, strict=True)) for side in volumes)
    masks, sure = (labels[:, None] == np.arange(4).reshape(4, 1, 1, 1) for labels in volumes)
    given = {"truth": truth, "prediction": prediction, "masks": masks, "probabilities": sure.astype(float)}
    found = run("The Dice of a cohort, as a table", **given)
    f1 = partial(metrics.f1_score, labels=range(4), average=None, zero_division=np.nan)
    expected = np.array([f1(a.ravel(), b.ravel()) for a, b in zip(*volumes, strict=True)])
    assert np.isnan(expected[0, 1])
    assert (list(found["dice"].index), list(found["dice"].columns)) == (list("xyz"), [1, 2, 3])
    np.testing.assert_allclose(found["dice"], expected[:, 1:])
    np.testing.assert_allclose(found["summary"].loc["mean"], np.nanmean(expected[:, 1:], axis=0))
    np.testing.assert_allclose(found["soft_dice"], np.nan_to_num(expected))


def test_stability_and_consensus():
    truth = np.arange(60) // 15
    clusterings = [np.roll(truth * (run + 1) % 7, shift) for run, shift in enumerate((0, 0, 0, 2, -3))]
    found = run("Stability and consensus of clusterings", clusterings=clusterings)
    scores = [
        metrics.adjusted_rand_score(*np.array([a, b])[:, (a >= 0) & (b >= 0)])
        for a, b in combinations(found["runs"], 2)
    ]
    assert found["stability"] == pytest.approx(np.mean(scores))
    assert metrics.adjusted_rand_score(truth, found["consensus"]) == 1
    apart = np.ones((N, N))
    for i, j in combinations(range(N), 2):
        votes = [labels[i] == labels[j] for labels in found["runs"] if min(labels[i], labels[j]) >= 0]
        apart[i, j] = apart[j, i] = 2 * sum(votes) <= len(votes)
    expected = DBSCAN(eps=0.5, min_samples=1, metric="precomputed").fit_predict(apart * (1 - np.eye(N)))
    assert 1 < len(set(expected)) < N
    assert metrics.adjusted_rand_score(expected, found["majority"]) == 1
