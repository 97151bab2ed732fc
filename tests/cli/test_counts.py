"""`--counts` in every command, against RDKit's values for count vectors."""

from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import AllChem
from rdkit.ML.Cluster import Butina
from rdkit.SimDivFilters import MaxMinPicker
from sklearn.metrics import silhouette_samples

from .conftest import EXAMPLE, run, table

MOLS = list(map(Chem.MolFromSmiles, EXAMPLE.read_text().splitlines()[1:]))
NAMES = [mol.GetProp("_Name") for mol in MOLS]
KINDS = {
    "--counts": AllChem.GetMorganGenerator(radius=2).GetCountFingerprints,
    "--counts --bits 0 --fingerprint atom_pair": AllChem.GetAtomPairGenerator().GetSparseCountFingerprints,
}


@pytest.fixture(params=KINDS)
def counted(request):
    """The options, and RDKit's matrix."""
    vectors = KINDS[request.param](MOLS)
    return request.param, np.array([DataStructs.BulkTanimotoSimilarity(one, list(vectors)) for one in vectors])


def test_matrix_and_histogram(xp, counted):
    options, scores = counted
    options += f" --device {'cpu' if xp is np else 'cuda'}"
    assert np.array_equal(np.array([row[1:] for row in table(f"matrix m.smi {options}")[1:]], float), scores)
    expected = np.histogram(scores[np.triu_indices(60, 1)], np.arange(11) / 10)[0]
    assert [int(row[2]) for row in table(f"histogram m.smi --bins 10 {options}")[1:]] == expected.tolist()


def test_search_of_molecules_and_of_a_saved_library(counted):
    options, scores = counted
    run(f"index m.smi -o a.gpusim {options}")
    run(f"fingerprint m.smi -o b.gpusim {options}")
    hits = np.argsort(-scores, axis=1, kind="stable")[:, :3]
    expected = [[NAMES[query], NAMES[hit], str(scores[query, hit])] for query in range(60) for hit in hits[query]]
    for library in (f"m.smi {options}", "a.gpusim", f"b.gpusim {options}"):
        assert table(f"search {library} --queries m.smi -k 3")[1:] == expected
    ranked = table(f"search a.gpusim --query {Chem.MolToSmiles(MOLS[5])} --ranked")[1:]
    assert [row[1] for row in ranked] == [NAMES[hit] for hit in np.argsort(-scores[5], kind="stable")]


def test_cluster_and_pick(counted):
    options, scores = counted
    result = run(f"cluster m.smi --threshold 0.4 --silhouette --plot c.png {options}")
    _, labels, _, values = zip(*(line.split("\t") for line in result.stdout.splitlines()[1:]), strict=True)
    groups = Butina.ClusterData(1 - scores, 60, 0.6 + 1e-9, isDistData=True)
    assert all(labels[row] == str(at) for at, group in enumerate(groups) for row in group)
    expected = silhouette_samples(1 - scores, labels, metric="precomputed")
    np.testing.assert_allclose(np.array(values, float), expected, atol=1e-12)
    lines = EXAMPLE.read_text().splitlines(keepends=True)[1:]
    Path("a.smi").write_text("".join(lines[:20]))
    Path("b.smi").write_text("".join(lines[20:]))
    picks = MaxMinPicker().LazyPick(lambda i, j: 1 - scores[i, j], 60, 26, firstPicks=list(range(20)))
    assert [row[0] for row in table(f"pick b.smi --owned a.smi -k 6 {options}")[1:]] == [NAMES[i] for i in picks][20:]


def test_counts_do_not_mix_with_bits():
    run("fingerprint m.smi -o m.fps")
    run("index m.smi --counts -o m.gpusim")
    assert "-o OUT.gpusim" in run("fingerprint m.smi --counts", 2).stderr
    assert "leave out the options that differ" in run("search m.fps --query CCO --counts -k 1", 1).stderr
    np.save("m.npy", np.ones((2, 2048)))
    for command in ("matrix m.fps m.gpusim", "search m.gpusim m.npy -k 1", "search m.gpusim --queries m.npy -k 1"):
        assert "m.gpusim holds count fingerprints, and m." in run(command, 1).stderr
    assert "with counts" in run("matrix m.smi --bits 0", 1).stderr
