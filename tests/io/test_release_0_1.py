"""The files in release_0_1/ were written by the commands of 0.1.0, from its molecules.smi. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import AllChem, MACCSkeys

import gpusim
from tests.cli.conftest import run, table

IDS = ["ibuprofen", "=naproxen", 'caféine "A"', "#4, theophylline", "007"]
MAKERS = {
    "morgan": AllChem.GetMorganGenerator(radius=2, fpSize=256).GetFingerprint,
    "path": AllChem.GetRDKitFPGenerator(fpSize=256).GetFingerprint,
    "maccs": MACCSkeys.GenMACCSKeys,
}


@pytest.fixture(autouse=True)
def smiles(monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name("release_0_1"))
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    return [line.split()[0] for line in Path("molecules.smi").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("kind", MAKERS)
def test_fps_files_open_whole_and_their_types_are_followed(kind, smiles):
    library, expected = gpusim.read_fps(f"{kind}.fps"), [MAKERS[kind](Chem.MolFromSmiles(text)) for text in smiles]
    assert list(library.ids) == IDS
    np.testing.assert_array_equal(library.to_dense(), [list(vector) for vector in expected])
    scores = [DataStructs.BulkTanimotoSimilarity(vector, expected) for vector in expected]
    np.testing.assert_array_equal(gpusim.pairwise_similarity(smiles, library), scores)


def test_a_matrix_opens_as_vectors():
    rows = np.load("matrix.npy")
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    found = np.array(table("matrix matrix.npy --metric cosine"))[1:, 1:].astype(float)
    np.testing.assert_allclose(found, rows @ rows.T)


@pytest.mark.parametrize("name", ["clusters.tsv", "clusters.csv"])
def test_clusters_are_matched_by_their_ids(name, tmp_path):
    lines = [f"{row_id}\t{label}\n" for row_id, label in zip(IDS, "aabbc", strict=True)]
    (tmp_path / "truth.tsv").write_text("".join(["id\tcluster\n", *reversed(lines)]), "utf-8")
    scores = json.loads(run(["compare", name, str(tmp_path / "truth.tsv"), "--json"]).stdout)
    assert scores["fowlkes_mallows"] == 1
    assert scores["fowlkes_mallows_expected"] == pytest.approx(2 / 10)  # of the 10 pairs of all five rows
