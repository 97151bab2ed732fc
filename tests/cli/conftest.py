import csv
import io
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from rdkit import Chem, DataStructs
from rdkit.Chem import AllChem

from gpusim.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "molecules.smi"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder that holds the example molecules as m.smi."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUSIM_DEVICE", "cpu")
    Path("m.smi").write_bytes(EXAMPLE.read_bytes())
    return tmp_path


@pytest.fixture(scope="session")
def drugs():
    """The example's names, and its Morgan fingerprints and Tanimoto matrix by RDKit alone."""
    smiles, names = zip(*(line.split() for line in EXAMPLE.read_text().splitlines()[1:]), strict=True)
    vectors = AllChem.GetMorganGenerator(radius=2).GetFingerprints(list(map(Chem.MolFromSmiles, smiles)))
    return names, vectors, np.array([DataStructs.BulkTanimotoSimilarity(one, vectors) for one in vectors])


def run(command, status=0, input=None):
    result = CliRunner().invoke(main, command, input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(command):
    """The rows that a command prints, header first. It must print nothing else."""
    result = run(command)
    assert result.stderr == ""
    return list(csv.reader(io.StringIO(result.stdout), delimiter="\t"))
